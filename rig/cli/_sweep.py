"""The option `--sweep` of `rig run`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from rig.cli._options import print_json
from rig.errors import InputError

if TYPE_CHECKING:
    from rig.campaign.sweep import Sweep

SweepOption = Annotated[
    list[str] | None,
    typer.Option("--sweep", metavar="NAME=V1,V2", help="Play the same shots at each value of a setting."),
]


def parse_sweep(texts: list[str], unsupported_options: Mapping[str, object]) -> tuple[str, list[str]]:
    """Return the name and values in `texts`. Reject any of `unsupported_options` that has a value."""
    if given_options := [option for option, value in unsupported_options.items() if value]:
        raise InputError(f"--sweep cannot be combined with {given_options[0]}. Leave out one of them.")
    if len(texts) > 1:
        raise InputError("--sweep: give one setting to sweep, and fix the others with --set.")
    name, separator, values = texts[0].partition("=")
    if not (separator and name.strip()):
        raise InputError(f"--sweep {texts[0]}: write NAME=V1,V2, such as pickup_a=400,600,800.")
    return name.strip(), [value.strip() for value in values.split(",") if value.strip()]


def print_sweep(sweep: Sweep, as_json: bool) -> NoReturn:
    """Print `sweep`, and exit with its verdict's status."""
    from rig.campaign.sweep import SWEEP_PAGE_FILE
    from rig.reporting.sweep_report import format_sweep_lines

    if as_json:
        print_json(sweep.summary)
    else:
        print("\n".join([*format_sweep_lines(sweep), f"Plot: {sweep.directory / SWEEP_PAGE_FILE}"]))
    raise typer.Exit(sweep.exit_status)
