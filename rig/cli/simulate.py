"""`rig simulate STUDY`."""

from pathlib import Path
from typing import Annotated

import typer

import rig
from rig.cli import _options as options


def command(
    study: options.Study,
    shots: Annotated[
        int | None,
        typer.Option(
            "--shots", "--events", min=1, help="Number of events. Default: 100, or all of a type test."
        ),
    ] = None,
    seed: options.Seed = 1,
    rate_hz: Annotated[float | None, typer.Option(help="Sample rate in Hz. Default: the study's.")] = None,
    out: Annotated[Path, typer.Option(help="A new or empty directory.")] = Path("events"),
    prefault_s: Annotated[
        float, typer.Option(help="The least healthy time before each inception, for the relay to settle.")
    ] = 1.0,
    ratio: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=RATIO", help="The relay's CT or VT ratio, like i=2000/5 or va=1100."),
    ] = None,
    set_: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Write a study's events as COMTRADE records, with the plan that replays them."""
    settings = options.parse_settings(set_)
    ratios = {name.strip(): value for name, _, value in (text.partition("=") for text in ratio or ())}
    result = rig.simulate(
        study,
        events=shots,
        seed=seed,
        rate_hz=rate_hz,
        settings=settings,
        out=out,
        prefault_s=prefault_s,
        ratios=ratios,
    )
    if as_json:
        options.print_json({"events": len(result), "plan": str(result.plan)})
    else:
        from rig.reporting.formatting import pluralize_count

        print(f"Wrote {pluralize_count(len(result), 'record')} and {result.plan}.")
        print(
            "For trips that a test set measures, add the column recorded_trip_after_inception_ms, then: "
            f"rig run {result.plan} --bench recorded"
        )
