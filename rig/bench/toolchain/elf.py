"""Reads the flash image and the memory use from a linked ELF executable.

`zig objcopy` would give the same image, but zig compiles that tool on first use, for 20 CPU seconds.
"""

from io import BytesIO
from typing import Any


def _list_load_segments(executable: bytes) -> list[Any]:
    from elftools.elf.elffile import ELFFile

    return list(ELFFile(BytesIO(executable)).iter_segments("PT_LOAD"))


def extract_flash_image(executable: bytes) -> bytes:
    """Return the contents of the segments of `executable` by load address, with zeros in any gaps."""
    contents = {
        segment["p_paddr"]: segment.data()
        for segment in _list_load_segments(executable)
        if segment["p_filesz"]
    }
    image, start_address = b"", min(contents, default=0)
    for address, content in sorted(contents.items()):
        image = image.ljust(address - start_address, b"\0") + content
    return image


def find_end_address(executable: bytes) -> int:
    """Return the address after the highest segment of `executable` at run time."""
    return int(max(segment["p_vaddr"] + segment["p_memsz"] for segment in _list_load_segments(executable)))
