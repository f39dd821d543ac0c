"""Watches an image in the microcontroller emulator: the code that it has executed, and its memory faults."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from rig.bench.emulators.coverage import NOT_TAKEN, TAKEN, CoverageMap
from rig.bench.emulators.microcontroller import Microcontroller
from rig.bench.firmware import read_image
from rig.bench.toolchain.debug_info import DebugInfo, find_debug_info
from rig.properties.violations import MEMORY_PROPERTY, ViolationError
from rig.relay.boards.nucleo import FLASH_START
from rig.results import CoverageSummary, FileCoverage


class ImageMonitor:
    """Monitors the image at `image_path`, whose `sources` are given by their paths in the build, if known.

    `restore_path` turns such a path into the user's.
    """

    def __init__(
        self, image_path: Path, sources: Mapping[str, bytes], restore_path: Callable[[str], str] = str
    ) -> None:
        self.image = read_image(image_path)
        self._debug_info = find_debug_info(image_path)
        self._sources, self._restore_path = sources, restore_path
        self._coverage = CoverageMap(self.image, self._debug_info.stack_limit if self._debug_info else 0)
        if self._debug_info:
            self._watch_conditional_lines(self._debug_info)

    @property
    def reached_count(self) -> int:
        return self._coverage.reached_count

    def attach_emulator(self, microcontroller: Microcontroller) -> None:
        self._coverage.attach_processor(microcontroller.processor)

    def check_faults(self, microcontroller: Microcontroller) -> None:
        """Raise ViolationError for a stack overflow or a processor fault since the last call."""
        fault, microcontroller.fault = microcontroller.fault, None
        if address := self._coverage.take_stack_overflow():
            finding = f"the stack overflowed into the variables before {self._locate_address(address)}."
        elif fault:
            finding = f"the processor faulted on {fault.cause}, at {self._locate_address(fault.address)}."
        else:
            return
        raise ViolationError(MEMORY_PROPERTY, finding) from None

    def summarise_coverage(self) -> CoverageSummary:
        """Return the coverage of each source file. The user's own files come first."""
        executed_mask, debug_info = self._coverage.compute_executed_mask(), self._debug_info
        executed_lines: defaultdict[str, dict[int, bool]] = defaultdict(dict)
        outcomes: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for start, end, file, line in debug_info.lines if debug_info else ():
            if line:
                is_executed = executed_mask[(start - FLASH_START) // 2 : (end - FLASH_START) // 2].any()
                executed_lines[file][line] = executed_lines[file].get(line) or bool(is_executed)
        for code_range in debug_info.code_ranges if debug_info else ():
            assert debug_info
            for address, bits in self._coverage.list_branch_outcomes(*code_range).items():
                if location := debug_info.find_line(address):
                    outcomes[location.file].append((location.line, bits))
        files: list[FileCoverage] = []
        for file in sorted(executed_lines, key=lambda file: (self._restore_path(file) == file, file)):
            text_lines = self._sources.get(file, b"").decode(errors="replace").split("\n")
            lines = sorted(executed_lines[file].items())
            files.append(
                {
                    "file": self._restore_path(file),
                    "is_relay_source": self._restore_path(file) != file,
                    "lines": len(lines),
                    "branch_outcomes": 2 * len(outcomes[file]),
                    "reached_branch_outcomes": sum(bits.bit_count() for _, bits in outcomes[file]),
                    "unexecuted_lines": [
                        {"line": line, "text": "".join(text_lines[line - 1 : line]).strip()}
                        for line, is_executed in lines
                        if not is_executed
                    ],
                    "one_way_lines": sorted(
                        {line for line, bits in outcomes[file] if line and bits in (TAKEN, NOT_TAKEN)}
                    ),
                }
            )
        return {
            "image_bytes": len(self.image),
            "executed_bytes": 2 * int(executed_mask.sum()),
            "files": files,
        }

    def _watch_conditional_lines(self, debug_info: DebugInfo) -> None:
        """Watch the lines that have only conditional instructions, which a block passes without a branch."""
        line_bytes = Counter[tuple[str, int]]()
        for start, end, file, line in debug_info.lines:
            line_bytes[file, line] += end - start
        instructions: defaultdict[tuple[str, int], list[range]] = defaultdict(list)
        for code_range in debug_info.code_ranges:
            for addresses in self._coverage.list_conditional_instructions(*code_range):
                if location := debug_info.find_line(addresses.start):
                    instructions[location.file, location.line].append(addresses)
        for key, line_instructions in instructions.items():
            if sum(map(len, line_instructions)) == line_bytes[key]:
                for addresses in line_instructions:
                    self._coverage.watch_instruction(addresses)

    def _locate_address(self, address: int) -> str:
        location = self._debug_info and self._debug_info.find_line(address)
        if location and location.line:
            return f"{self._restore_path(location.file)}:{location.line} ({address:#010x})"
        return f"{address:#010x}"
