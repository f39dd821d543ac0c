"""`rig init`."""

from pathlib import Path
from typing import Annotated

import typer

import rig
from rig.cli import _options
from rig.errors import InputError


def command(
    directory: Annotated[
        Path | None, typer.Argument(help="Output directory. Default: the current one.")
    ] = None,
    relay: Annotated[
        str | None,
        typer.Option(metavar="LANGUAGE", help="Also write a working relay and its tests: python or c."),
    ] = None,
    study: Annotated[
        str | None,
        typer.Option(help="The shipped study to start from. Default: line-tap, or the relay's own."),
    ] = None,
    bench: Annotated[str | None, typer.Option(help="A shipped bench to start from.")] = None,
    network: Annotated[
        Path | None, typer.Option(help="Build the study from a pandapower .json or an OpenDSS .dss file.")
    ] = None,
    line: Annotated[
        str | None, typer.Option(help="With --network: the line that the relay protects.")
    ] = None,
    out: _options.Out = None,
    as_json: _options.Json = False,
) -> None:
    """Write a commented study and bench to edit, and optionally a relay."""
    from rig.commands.init import init

    if network and (study or relay):
        raise InputError("--network writes its own study. Leave out --study and --relay.")
    if network:
        _import_network(network, out or directory or Path(), line, bench, as_json)
        return
    if line:
        raise InputError("--line needs --network.")
    paths = init(out or directory or Path(), study=study, bench=bench, relay=relay)
    path_by_role = dict(zip(("study", "bench", "relay", "tests", "pytest"), map(str, paths), strict=False))
    if as_json:
        _options.print_json(path_by_role)
        return
    relay_option = f" --relay {path_by_role['relay']}" if relay else ""
    print(f"Wrote {', '.join(map(str, paths[:-1]))} and {paths[-1]}. Edit them, then run:")
    print(f"  rig qualify {path_by_role['study']}{relay_option} --bench {path_by_role['bench']}")


def _import_network(file: Path, directory: Path, line: str | None, bench: str | None, as_json: bool) -> None:
    result = rig.import_network(file, directory, line=line, bench=bench)
    if as_json:
        paths = {"study": str(result.study_path), "bench": str(result.bench_path)}
        _options.print_json({**paths, "changes": result.changes})
        return
    for change in result.changes:
        print(change)
    print(f"Wrote {result.study_path} and {result.bench_path}. Check the network, then edit and run them:")
    print(f"  rig inspect {result.study_path} --out network.html")
    print(f"  rig qualify {result.study_path} --bench {result.bench_path}")
