"""`rig flash`: write an image to a board."""

from pathlib import Path

from rig.bench.toolchain.images import find_shipped_image
from rig.bench.toolchain.interface import find_toolchain


def flash(board: str, *, to: str | Path | None = None, image: str | Path | None = None) -> str:
    """Write `image`, or the shipped image, to `board`, and return a status message.

    `to` is a Nucleo's drive, or the serial number of an FPGA board's USB bridge.
    """
    board = board.lower()
    toolchain = find_toolchain(board)
    return toolchain.flash_image(
        board, Path(image) if image else find_shipped_image(board), str(to) if to else None
    )
