"""The interface of a module that builds and flashes a board's images."""

from importlib import import_module
from pathlib import Path
from typing import Protocol

from rig.bench.toolchain.images import Manifest
from rig.relay.boards import find_board


class Toolchain(Protocol):
    def build_image(self, board: str, out: Path) -> Manifest: ...

    def flash_image(self, board: str, image: Path, to: str | None) -> str: ...


def find_toolchain(board: str) -> Toolchain:
    """Return the toolchain module that the description of `board` names."""
    toolchain: Toolchain = import_module(find_board(board).toolchain_module)
    return toolchain
