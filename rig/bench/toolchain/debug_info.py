"""The source lines and the memory layout of a firmware image, from its ELF file."""

import io
import posixpath
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.elffile import ELFFile

from rig.errors import InputError
from rig.files import read_bytes
from rig.relay.boards.nucleo import FLASH_START, RAM_START

_MAX_ELF_BYTES = 200 << 20


class LineRange(NamedTuple):
    """The addresses from `start` up to `end` hold code of `line` in `file`. Line 0 is the compiler's own."""

    start: int
    end: int
    file: str
    line: int


@dataclass(frozen=True)
class DebugInfo:
    #: Sorted by address.
    lines: list[LineRange]
    #: The (start, end) addresses of instructions, without the constants between them.
    code_ranges: list[tuple[int, int]]
    #: The end of the variables below the stack; 0 if the stack is first in RAM, where an overflow faults.
    stack_limit: int

    def find_line(self, address: int) -> LineRange | None:
        index = bisect_right(self.lines, address, key=lambda entry: entry.start) - 1
        return self.lines[index] if index >= 0 and address < self.lines[index].end else None


def find_debug_info(image_path: Path) -> DebugInfo | None:
    """Read the ELF file of the same name beside `image_path`, if there is one and it holds that image."""
    path, image = image_path.with_suffix(".elf"), image_path.read_bytes()
    if not path.is_file():
        return None
    try:
        elf: Any = ELFFile(io.BytesIO(read_bytes(path, _MAX_ELF_BYTES)))
        sections = [section for section in elf.iter_sections() if section["sh_flags"] & 2]
        for section in sections:
            if FLASH_START <= section["sh_addr"] < RAM_START and section["sh_type"] == "SHT_PROGBITS":
                offset = section["sh_addr"] - FLASH_START
                if image[offset : offset + section["sh_size"]] != section.data():
                    return None
        code_end = FLASH_START + len(image)
        lines = sorted(
            entry for entry in _read_lines(elf) if FLASH_START <= entry.start < entry.end <= code_end
        )
        stack_top = int.from_bytes(image[:4], "little")
        variable_ends = (
            section["sh_addr"] + section["sh_size"]
            for section in sections
            if RAM_START <= section["sh_addr"] < stack_top and "stack" not in section.name
        )
        return DebugInfo(lines, _read_code_ranges(elf, code_end), max(variable_ends, default=0))
    except (ELFError, DWARFError) as error:
        raise InputError(f"{path}: is not a readable ELF file: {error}.") from None


def _read_lines(elf: Any) -> Iterator[LineRange]:
    if not elf.has_dwarf_info(strict=True):
        return
    dwarf = elf.get_dwarf_info()
    for program in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
        # Before DWARF 5, index 0 is implicit in both lists.
        implicit_count = program["version"] < 5
        directories = [b""] * implicit_count + list(program["include_directory"])
        files = [""] * implicit_count + [
            posixpath.normpath(
                posixpath.join(directories[entry.dir_index] if entry.dir_index else b"", entry.name)
                .decode(errors="replace")
                .replace("\\", "/")
            )
            for entry in program["file_entry"]
        ]
        for row, next_row in pairwise(entry.state for entry in program.get_entries() if entry.state):
            if not row.end_sequence:
                yield LineRange(row.address, next_row.address, files[row.file], row.line)


def _read_code_ranges(elf: Any, code_end: int) -> list[tuple[int, int]]:
    """Return the ranges from each of the Arm ABI's mapping symbols $t to the next $t or $d."""
    symbols = sorted(
        (symbol["st_value"], symbol.name[:2])
        for table in elf.iter_sections("SHT_SYMTAB")
        for symbol in table.iter_symbols()
        if symbol.name[:2] in ("$t", "$d") and FLASH_START <= symbol["st_value"] < code_end
    )
    return [(start, end) for (start, name), (end, _) in pairwise([*symbols, (code_end, "")]) if name == "$t"]
