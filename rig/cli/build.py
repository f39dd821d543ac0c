from pathlib import Path
from typing import Annotated

import typer

from rig.cli import _options


def command(
    board: _options.Board,
    out: Annotated[Path, typer.Option("--out", help="The output directory.")] = Path("build"),
    replace: Annotated[bool, typer.Option("--replace", help="Replace an earlier build there.")] = False,
    relay: Annotated[
        list[str] | None,
        typer.Option("--relay", help="Build this C relay in: FILE.c (repeat for more) or a directory."),
    ] = None,
    study: Annotated[
        str | None, typer.Option("--study", help="The study that gives the relay its sample rate and ranges.")
    ] = None,
    settings: _options.Set = None,
    verilog: Annotated[
        bool, typer.Option("--verilog", help="Write an FPGA's core as plain Verilog.")
    ] = False,
    lanes: Annotated[int | None, typer.Option("--lanes", help="The Verilog core's comparator lanes.")] = None,
    clock_mhz: Annotated[float | None, typer.Option("--clock-mhz", help="The Verilog core's clock.")] = None,
    as_json: _options.Json = False,
) -> None:
    """Build a board's firmware image or bitstream from its sources."""
    from rig.commands.build import build

    manifest = build(
        board,
        out=out,
        replace=replace,
        relay=relay or None,
        study=study,
        settings=_options.parse_settings(settings),
        verilog=verilog,
        lanes=lanes,
        clock_mhz=clock_mhz,
    )
    if as_json:
        _options.print_json(manifest.model_dump())
        return
    print(f"Wrote {out / manifest.file}, build {manifest.source_sha256[:12]}, with {manifest.toolchain}.")
    for name, value in manifest.resources.items():
        text = ", ".join(f"{key}={item}" for key, item in value.items()) if isinstance(value, dict) else value
        print(f"  {name}: {text}")
