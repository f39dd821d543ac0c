"""`rig compare`."""

from pathlib import Path
from typing import Annotated

import typer

import rig
from rig.cli import _options as options


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="The run before the change.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="The run after the change.")],
    strict: Annotated[bool, typer.Option("--strict", help="Any new misoperation is a regression.")] = False,
    slower_ms: Annotated[float, typer.Option(help="Allowed increase in mean operate time, in ms.")] = 0.5,
    slower_compute_percent: Annotated[
        float | None, typer.Option(help="Allowed increase in the longest compute time. Default: any.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare two runs of the same events, shot by shot. Exit status 1 if B is worse."""
    from rig.reporting.terminal import format_comparison_lines

    result = rig.compare(
        a, b, strict=strict, slower_ms=slower_ms, slower_compute_percent=slower_compute_percent
    )
    if as_json:
        options.print_json(result)
    else:
        print("\n".join(format_comparison_lines(result)))
    raise typer.Exit(1 if result["regression"] else 0)
