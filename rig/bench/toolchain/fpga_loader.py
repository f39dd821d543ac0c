"""Writing a bitstream to an FPGA board's flash with openFPGALoader."""

import re
import shutil
import subprocess
from pathlib import Path

from rig.errors import InputError, RigError
from rig.relay.boards.fpga import Fpga

#: The loader reaches this board's flash over SPI instead of JTAG.
_SPI_LOADER_BOARD = "ice40_generic"
#: A row of `--scan-usb` for an FT2232. The description holds the manufacturer, serial number and product.
_FT2232_ROW = re.compile(r"^(?P<bus>\d+) +(?P<device>\d+) +0x0403:0x6010 +\S+ +(?P<description>.*)$", re.M)
#: For an iCE40 the loader exits with 0 after a failed write, verification or restart, but prints this.
_FAILURE_TEXT = re.compile(r"\b(Fail|FAIL|Failed to|Verification failed)\b")
_IDCODE_MISMATCH_TEXT = "mismatch between target's idcode"


def write_flash(board: Fpga, image: Path, serial_number: str | None) -> None:
    """Write `image` to the flash of `board` and verify it. `serial_number` selects the USB bridge."""
    arguments = ["--board", board.loader_board, "--write-flash", "--verify"]
    if board.loader_board == _SPI_LOADER_BOARD:
        arguments += _select_ft2232(serial_number)
    elif serial_number:
        arguments.append(f"--ftdi-serial={serial_number}")
    image_path = str(image.absolute())
    exit_status, output = _run_loader(*arguments, image_path)
    if _IDCODE_MISMATCH_TEXT in output:
        raise RigError(
            f"{image}: was built for a different FPGA than the one on this {board.name}. The shipped "
            f"bitstream is for the ECP5-25F; boards with a 12F, 45F or 85F are not supported.\n{output}"
        )
    if exit_status or _FAILURE_TEXT.search(output.replace(image_path, "")):
        raise RigError(f"openFPGALoader could not write the {board.name}:\n{output}")


def _select_ft2232(serial_number: str | None) -> list[str]:
    """Return the loader arguments that select the FT2232 with `serial_number`, or the only one connected.

    The loader's SPI path ignores --ftdi-serial and opens the first FT2232, so the USB address is used.
    """
    _, listing = _run_loader("--scan-usb")
    rows = list(_FT2232_ROW.finditer(listing))
    if serial_number:
        rows = [row for row in rows if f" {serial_number} " in f" {row['description']} "]
    elif not rows:
        return []  # The loader then reports why it cannot open the board.
    if len(rows) != 1:
        cause = f"have the serial number {serial_number!r}" if serial_number else "are connected"
        raise InputError(
            f"{len(rows)} FT2232 USB bridges {cause}, so nothing was written. Give the iCEBreaker's serial "
            f"number with --to, or disconnect the other bridges. openFPGALoader lists:\n{listing}"
        )
    return [f"--busdev-num={int(rows[0]['bus'])}:{int(rows[0]['device'])}"]


def _run_loader(*arguments: str) -> tuple[int, str]:
    """Run openFPGALoader with `arguments`, and return its exit status and output."""
    loader = shutil.which("openFPGALoader")
    if loader is None:
        raise InputError(
            "Flashing an FPGA needs openFPGALoader on the PATH. Install it with "
            "`apt install openfpgaloader`, `brew install openfpgaloader`, "
            "or from https://github.com/trabucayre/openFPGALoader."
        )
    process = subprocess.run([loader, *arguments], capture_output=True, text=True, errors="replace")
    return process.returncode, f"{process.stdout}\n{process.stderr}".strip()
