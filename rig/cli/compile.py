"""`rig compile`."""

from pathlib import Path
from typing import Annotated

import typer

from rig.cli import _options
from rig.errors import InputError, RigError


def command(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A skops, XGBoost or LightGBM file; or a table, with --out FILE.h."
        ),
    ],
    study: Annotated[str | None, typer.Option(help="The study whose features the model uses.")] = None,
    out: _options.Out = None,
    features: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_UNIT,...", help="The model's features in order, if it does not name them."
        ),
    ] = None,
    study_units: Annotated[
        bool, typer.Option("--study-units", help="Features named without a unit are in the study's units.")
    ] = False,
    trip: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="A class that trips; repeat for each.")
    ] = None,
    confirm: Annotated[
        int | None,
        typer.Option(
            min=1, max=65535, help="Votes in a row that trip. By default chosen on validation events."
        ),
    ] = None,
    bench: _options.Bench = "virtual-mcu",
    shots: _options.Shots = None,
    seed: _options.Seed = 1,
    set_: _options.Set = None,
    arm: _options.Arm = False,
    json: _options.Json = False,
) -> None:
    """Turn your own model into a table and test it, or a table into a C header."""
    from rig.commands.compile import compile, export_header
    from rig.commands.train import get_output_paths
    from rig.relay.importers.files import read_model
    from rig.reporting.model_card import describe_board_fit, format_card_lines
    from rig.reporting.training_page import format_result_notes, format_result_rows

    settings = _options.parse_settings(set_)
    if out and out.suffix.lower() == ".h":
        if study:
            raise InputError(f"{out}: a header is made from a table. Compile the model to a table first.")
        export_header(model, out, settings)
        if json:
            _options.print_json({"header": str(out)})
        else:
            print(f"Wrote {out}")
        return
    if study is None:
        read_model(model)  # An error in the file is the more useful message.
        raise InputError(f"{model}: name the study whose features it uses, as in --study line-tap.")
    out = out or Path(f"{Path(model).stem}.table")
    compiled = compile(
        model,
        study,
        out=out,
        columns=[name.strip() for name in features.split(",")] if features else None,
        study_units=study_units,
        trip=trip or (),
        confirm=confirm,
        bench=bench,
        shots=shots,
        seed=seed,
        settings=settings,
        arm=arm,
    )
    results = compiled.results
    if json:
        _options.print_json({"file": str(out), "sha256": compiled.table.sha256, **results})
    else:
        print(f"Trip logic: {dict(format_card_lines(compiled.table.description.card))['Trip logic']}.")
        for row in format_result_rows(results):
            print("{:<22}{:<32}{:<30}{}".format(*row))
        board_lines = [f"{fit['board']}: the table {describe_board_fit(fit)}." for fit in results["boards"]]
        print(*format_result_notes(results), *board_lines, sep="\n")
        print(f"Wrote {', '.join(map(str, get_output_paths(out)))}")
    if results["device"]["verdict"] == "rig_error":
        raise RigError(results["device"]["reason"])
