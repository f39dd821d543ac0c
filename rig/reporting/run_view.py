"""A run's summary or one shot as metadata and text lines."""

from typing import Any

from rig.campaign.run_directory import Run
from rig.reporting.failure_analysis import format_finding_lines
from rig.reporting.formatting import align_columns
from rig.reporting.terminal import format_incident_lines, format_summary_lines


def describe_run(run: Run) -> tuple[dict[str, Any], list[str]]:
    if not run.has_checksums:
        logged_count, planned_count = sum(1 for _ in run.read_rows()), run.manifest.origin.shots
        line = (
            f"{run.directory}: unfinished, with {logged_count:,} of {planned_count:,} shots. "
            "Continue it with --resume."
        )
        return {"shots": logged_count, "unplayed": planned_count - logged_count, "verdict": None}, [line]
    return run.summary, format_summary_lines(run.summary, format_finding_lines(run)) + format_incident_lines(
        run
    )


def describe_shot(run: Run, shot: int) -> tuple[dict[str, Any], list[str]]:
    row = run.read_row(shot)
    return row, align_columns([(name, cell) for name, cell in row.items() if cell and name != "check"])
