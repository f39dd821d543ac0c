"""`rig verify`."""

import typer

import rig
from rig.cli import _options as options
from rig.cli import _runs as runs


def command(run: runs.RunDirectory, as_json: options.Json = False) -> None:
    """Recompute a run's figures and check its hashes. Exit status 1 if anything was changed."""
    result = rig.verify(run)
    if as_json:
        options.print_json(result)
    elif result["intact"]:
        file_count = len(result["files"])
        print(f"{run}: intact. {file_count} files match their hashes, and all figures match the log.")
    else:
        print("\n  ".join([f"{run}: differs from what rig wrote:", *result["problems"]]))
    raise typer.Exit(0 if result["intact"] else 1)
