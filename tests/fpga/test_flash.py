"""`rig flash` for the FPGA boards, against a mock of openFPGALoader.

The mock follows the sources of openFPGALoader 0.10.0 and 1.1.1: ftdispi.cpp, ice40.cpp, spiFlash.cpp,
lattice.cpp and libusb_ll.cpp.
"""

import argparse
import shutil
import subprocess
from dataclasses import dataclass, field

import pytest

import rig
from rig.bench.toolchain.images import find_shipped_image
from rig.errors import InputError, RigError

FT2232, FT231X = "0x0403:0x6010", "0x0403:0x6015"
ECP5_25F, ECP5_85F = 0x41111043, 0x41113043


@dataclass
class Probe:
    serial: str
    address: int
    usb_id: str = FT2232
    idcode: int = ECP5_25F
    defect: str | None = None
    flashed_image: object = None


@dataclass
class MockLoader:
    probes: list = field(default_factory=list)

    def run(self, command, **_):
        parser = argparse.ArgumentParser()
        for option in ("--board", "--ftdi-serial", "--busdev-num"):
            parser.add_argument(option)
        for option in ("--write-flash", "--verify", "--scan-usb"):
            parser.add_argument(option, action="store_true")
        parser.add_argument("image", nargs="?")
        options = parser.parse_args(map(str, command[1:]))
        if options.scan_usb:
            return subprocess.CompletedProcess(command, 0, self.format_probes(), "")
        exit_status, errors = self.write_flash(options)
        return subprocess.CompletedProcess(command, exit_status, "Parse file DONE\n", errors)

    def format_probes(self):
        rows = ["Bus device vid:pid       probe type      manufacturer serial               product"]
        for probe in self.probes:
            description = f"1BitSquared  {probe.serial:20} Board V1.0e"
            rows.append(f"003 {probe.address:03}    {probe.usb_id} FTDI2232        {description}")
        return "\n".join(rows)

    def write_flash(self, options):
        uses_spi = options.board == "ice40_generic"
        probes = [probe for probe in self.probes if probe.usb_id == (FT2232 if uses_spi else FT231X)]
        if options.busdev_num:
            address = tuple(map(int, options.busdev_num.split(":")))
            probes = [probe for probe in probes if (3, probe.address) == address]
        elif options.ftdi_serial and not uses_spi:  # The SPI path ignores the serial number.
            probes = [probe for probe in probes if probe.serial == options.ftdi_serial]
        if not probes:
            return 1, "unable to open ftdi device: -3 (device not found)\n"
        probe = probes[0]
        if not uses_spi and probe.idcode != ECP5_25F:
            return 1, (
                "mismatch between target's idcode and bitstream idcode\n"
                f"\tbitstream has 0x{ECP5_25F:08X} hardware requires 0x{probe.idcode:08x}\n"
            )
        # The SPI path exits with 0 after a failed write, verification or restart.
        if probe.defect == "write":
            return (int(not uses_spi), "Fail\nVerification failed at 4096\n") if options.verify else (0, "")
        probe.flashed_image = options.image
        return 0, "Fail\n" if probe.defect == "restart" else ""


@pytest.fixture
def probes(monkeypatch):
    loader = MockLoader()
    monkeypatch.setattr(shutil, "which", str)
    monkeypatch.setattr(subprocess, "run", loader.run)
    return loader.probes


def test_a_missing_loader_gives_installation_instructions(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="apt install openfpgaloader"):
        rig.flash("ulx3s")


@pytest.mark.parametrize(("board", "usb_id"), [("icebreaker", FT2232), ("ulx3s", FT231X)])
def test_the_serial_number_selects_the_board(probes, board, usb_id):
    probes += [Probe("ib71", 8, usb_id), Probe("ib7", 19, usb_id)]
    rig.flash(board, to="ib7")
    assert [probe.flashed_image for probe in probes] == [None, str(find_shipped_image(board))]


def test_a_single_icebreaker_needs_no_serial_number(probes):
    probes += [Probe("K001", 4, FT231X), Probe("ib7", 9)]
    rig.flash("icebreaker")
    assert [bool(probe.flashed_image) for probe in probes] == [False, True]


@pytest.mark.parametrize("serial", [None, "ib", "ib9"])
def test_an_ambiguous_or_unknown_icebreaker_is_rejected_before_writing(probes, serial):
    probes += [Probe("ib7", 8), Probe("ib8", 9)]
    with pytest.raises(InputError, match=r"(?s)--to.*ib7.*ib8"):
        rig.flash("icebreaker", to=serial)
    assert not any(probe.flashed_image for probe in probes)


@pytest.mark.parametrize(
    ("board", "probe", "message"),
    [
        ("icebreaker", Probe("a", 8, defect="write"), "Verification failed at 4096"),
        ("icebreaker", Probe("a", 8, defect="restart"), "Fail"),
        ("icebreaker", Probe("a", 8, FT231X), "device not found"),
        ("ulx3s", Probe("a", 8, FT231X, defect="write"), "Verification failed at 4096"),
        ("ulx3s", Probe("a", 8, FT231X, ECP5_85F), "shipped bitstream is for the ECP5-25F"),
    ],
)
def test_a_failed_write_is_an_error_whatever_the_exit_status(probes, board, probe, message):
    probes.append(probe)
    with pytest.raises(RigError, match=message):
        rig.flash(board)
