"""`rig inspect FILE`."""

from pathlib import Path
from typing import Annotated

import typer

import rig
from rig.cli import _options as options


def command(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A record, table, study, bench or run directory.")
    ],
    shot: Annotated[int | None, typer.Option(min=0, help="Index of a shot in the run.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .png for the plot; for a study or bench also an .html or .pdf; for a shot, an .html, "
            "a .cfg, or a directory to get a plan too."
        ),
    ] = None,
    kind: Annotated[
        str | None, typer.Option(help="The kind whose network is solved. Default: the first.")
    ] = None,
    relay: Annotated[
        list[str] | None,
        typer.Option(help="The code that the run tested. It is executed to plot the shot's signals."),
    ] = None,
    table: Annotated[
        str | None, typer.Option(help="For a bench: the table that gives a device its inputs and scales.")
    ] = None,
    set_: options.Set = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Describe and plot a record, table, network or bench, summarise a run, or plot or export a shot."""
    settings = options.parse_settings(set_)
    result = rig.inspect(
        file,
        shot=shot,
        out=out,
        settings=settings,
        encoding=encoding,
        plot=not as_json,
        kind=kind,
        relay=relay or None,
        table=table,
    )
    if as_json:
        options.print_json(result.metadata)
    else:
        print(f"{result}\n\nWrote {result.output_path}." if result.output_path else result)
