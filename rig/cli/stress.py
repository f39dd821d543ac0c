"""`rig stress`."""

from pathlib import Path
from typing import Annotated

import typer

import rig
from rig.cli import _options as options

_FAMILIES = "protection, equivalence, robustness, conformance or process-bus"


def command(
    study: options.Study,
    table: options.Table = None,
    relay: options.Relay = None,
    bench: options.RunBench = None,
    seconds: Annotated[
        float, typer.Option(help="How long to search and shrink, after the fixed suite.")
    ] = 60,
    only: Annotated[list[str] | None, typer.Option(metavar="FAMILY", help=f"{_FAMILIES}.")] = None,
    shots: Annotated[
        int | None, typer.Option(min=1, help="End a family's search after this many events or sessions.")
    ] = None,
    seed: options.Seed = 1,
    beyond: Annotated[
        float, typer.Option(metavar="FRACTION", help="Widen the study's ranges at both ends, as by 0.2.")
    ] = 0.0,
    out: Annotated[
        Path | None, typer.Option(help="The directory of saved cases, which run first. [runs/stress-STUDY]")
    ] = None,
    set_: options.Set = None,
    group: Annotated[
        str | None, typer.Option(help="Test only this setting group: a name, or a number from 0. [all]")
    ] = None,
    replay: Annotated[Path | None, typer.Option(metavar="CASE", help="Only play this saved case.")] = None,
    firmware: Annotated[
        Path | None,
        typer.Option(
            metavar="DIRECTORY", help="Build and test your changed copy of the table firmware's sources."
        ),
    ] = None,
    arm: options.Arm = False,
    as_json: options.Json = False,
) -> None:
    """Search for misoperations and firmware faults, and save the smallest case of each."""
    from hypothesis.configuration import set_hypothesis_home_dir

    from rig.campaign.criteria import EXIT_STATUS
    from rig.shipped import get_cache_directory

    # Otherwise Hypothesis creates a directory wherever the command is run.
    set_hypothesis_home_dir(get_cache_directory("hypothesis"))
    result = rig.stress(
        study,
        table,
        relay=relay or None,
        bench=bench,
        seconds=seconds,
        only=only,
        shots=shots,
        seed=seed,
        beyond=beyond,
        out=out,
        settings=options.parse_settings(set_),
        group=group,
        replay=replay,
        arm=arm,
        firmware=firmware,
    )
    if as_json:
        options.print_json(result)
    else:
        from rig.properties.corpus import REPORT_NAME
        from rig.reporting.stress_report import format_summary_lines

        print(*format_summary_lines(result, REPORT_NAME), sep="\n")
    raise typer.Exit(EXIT_STATUS[result["verdict"]])
