"""The code that a stress test executed, as a line for the terminal and as a section of its report."""

from collections.abc import Sequence

from rig.reporting.document import Block, DataTable, Heading, Section, Text
from rig.reporting.formatting import truncate_text
from rig.results import CoverageSummary, FileCoverage

_MAX_LOCATIONS_LENGTH = 160
_NO_LINES = "Put the image's ELF file beside it, with the same name, to see its lines."


def _format_counts(files: Sequence[FileCoverage]) -> tuple[str, str]:
    """Return the executed lines and the reached branch outcomes of `files`, each with its total."""
    line_count = sum(file["lines"] for file in files)
    executed_count = line_count - sum(len(file["unexecuted_lines"]) for file in files)
    reached_count = sum(file["reached_branch_outcomes"] for file in files)
    outcome_count = sum(file["branch_outcomes"] for file in files)
    return f"{executed_count:,} of {line_count:,}", f"{reached_count:,} of {outcome_count:,}"


def format_coverage(coverage: CoverageSummary) -> str:
    if not coverage["files"]:
        return f"{coverage['executed_bytes']:,} of {coverage['image_bytes']:,} bytes ran. {_NO_LINES}"
    relay_files = [file for file in coverage["files"] if file["is_relay_source"]]
    files = relay_files or coverage["files"]
    lines, outcomes = _format_counts(files)
    locations = "; ".join(
        f"{file['file']}:{', '.join(str(entry['line']) for entry in file['unexecuted_lines'])}"
        for file in files
        if file["unexecuted_lines"]
    )
    suffix = f" Never executed: {truncate_text(locations, _MAX_LOCATIONS_LENGTH)}" if locations else ""
    return f"{lines} lines and {outcomes} branch outcomes{' of the relay' * bool(relay_files)}.{suffix}"


def build_coverage_section(coverage: CoverageSummary) -> Section:
    files = coverage["files"]
    if not files:
        return Section("Coverage", [Text(format_coverage(coverage))])
    blocks: list[Block] = [
        DataTable(
            ("File", "Lines executed", "Branch outcomes reached", "Lines whose branch went only one way"),
            [
                (file["file"], *_format_counts([file]), ", ".join(map(str, file["one_way_lines"])))
                for file in files
            ],
            left_aligned=True,
        ),
        Text(
            "These count the optimised machine code in the emulator, during equivalence and robustness. "
            "A line that the compiler removed or merged into another is not counted.",
            note=True,
        ),
    ]
    rows = [
        (f"{file['file']}:{entry['line']}", entry["text"])
        for file in files
        for entry in file["unexecuted_lines"]
    ]
    if rows:
        blocks += (
            Heading("Lines that were never executed"),
            DataTable(("Line", "Source"), rows, left_aligned=True),
        )
    return Section("Coverage", blocks)
