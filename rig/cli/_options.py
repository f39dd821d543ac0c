"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from rig.errors import InputError

Study = Annotated[
    str, typer.Argument(metavar="STUDY", help="A study file, or a shipped name such as line-tap.")
]
Board = Annotated[str, typer.Argument(metavar="BOARD", help="nucleo, icebreaker or ulx3s.")]
Bench = Annotated[str, typer.Option("--bench", help="A bench file, or a shipped name.")]
Table = Annotated[str | None, typer.Option("--table", help="A table file, or a shipped name.")]
RunBench = Annotated[
    str | None,
    typer.Option(
        "--bench",
        help="A bench file or shipped name. Default: virtual-mcu, or reference for host-only code.",
    ),
]
Relay = Annotated[
    list[str] | None,
    typer.Option(
        "--relay",
        help="Your own relay: FILE.py[:Name], FILE.c (repeat for more), a directory, FILE.fmu or FILE.onnx.",
    ),
]
Baseline = Annotated[
    str | None, typer.Option("--baseline", help="A second relay, table or code, tested on the same shots.")
]
Shots = Annotated[int | None, typer.Option("--shots", min=1, help="Number of events to play.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Random seed.")]
Out = Annotated[Path | None, typer.Option("--out", help="Output path. Your own files are never overwritten.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a setting of the study or relay."),
]
Arm = Annotated[bool, typer.Option("--arm", help="Allow physical outputs to be switched on.")]
Encoding = Annotated[
    str | None,
    typer.Option("--encoding", help="The records' text encoding, such as cp1251, if not as detected."),
]
Report = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="FILE", help="A TOML file with the report's customer, project and so on."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")]


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    """Parse the `--set` options in `pairs`. Values stay strings: the study or table converts them."""
    overrides = {}
    for pair in pairs or []:
        name, separator, value = pair.partition("=")
        if not (separator and name.strip() and value.strip()):
            raise InputError(f"--set {pair}: write NAME=VALUE, such as pickup_a=1000.")
        overrides[name.strip().lower()] = value.strip()
    return overrides


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))
