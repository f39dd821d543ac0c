"""Options and printing that `run`, `qualify` and `report` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rig.cli._options import print_json

if TYPE_CHECKING:
    from rig.campaign.run_directory import Run
    from rig.results import RunEstimate

RunDirectory = Annotated[Path, typer.Argument(metavar="RUN", help="The run directory.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out, or else the latest one.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Estimate shot count and duration. Outputs stay off.")
]
Jobs = Annotated[
    int | None, typer.Option("--jobs", help="Worker processes for a virtual bench. Default: all cores.")
]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run the shots on this Dask cluster.")
]


def print_run(run: Run, as_json: bool) -> None:
    from rig.campaign.training_range import list_range_warnings
    from rig.progress import console
    from rig.reporting.failure_analysis import format_finding_lines
    from rig.reporting.terminal import format_incident_lines, format_plan_lines, format_summary_lines

    if as_json:
        print_json(run.summary)
    else:
        print(
            "\n".join(
                [*format_plan_lines(run), *format_summary_lines(run.summary, format_finding_lines(run))]
            )
        )
    lines = [*list_range_warnings(run), *format_incident_lines(run)]
    if run.verdict == "rig_error":
        if as_json:
            lines.append(run.summary["reason"])
        lines.append("The finished shots are kept. Repeat the run's command with --resume to continue.")
    elif run.verdict == "inconclusive" and any(
        criterion["verdict"] == "inconclusive" for criterion in run.summary["criteria"]
    ):
        lines.append("Add --dry-run to the command to see how many shots the criteria need.")
    for line in [*lines, f"Report: {run.directory / 'report.html'} (and report.pdf)"]:
        if as_json or run.verdict == "rig_error":
            console.print(line)
        else:
            print(line)


def print_result(result: Run | RunEstimate, as_json: bool) -> None:
    """Print a run and exit with its verdict's status, or print a dry run's estimate."""
    from rig.reporting.terminal import format_estimate_lines

    if not isinstance(result, dict):
        print_run(result, as_json)
        raise typer.Exit(result.exit_status)
    if as_json:
        print_json(result)
    else:
        print("\n".join(format_estimate_lines(result)))
