"""`rig score MODEL ROWS`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import rig
from rig.cli import _options as options


def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A skops, XGBoost or LightGBM file.")],
    rows: Annotated[Path, typer.Argument(metavar="ROWS", help="A CSV file of features and classes.")],
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of true classes.")] = None,
    features: Annotated[
        str | None,
        typer.Option(metavar="COLUMN,...", help="The model's columns in order, if it does not name them."),
    ] = None,
    trip: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="A class that trips; repeat for each.")
    ] = None,
    bench: options.Bench = "virtual-mcu",
    encoding: options.Encoding = None,
    arm: options.Arm = False,
    as_json: options.Json = False,
) -> None:
    """Load your own model on a device, and classify the rows of your own feature table there."""
    from rig.reporting.formatting import align_columns, format_counts, format_proportion

    columns = [name.strip() for name in features.split(",")] if features else None
    result = rig.score(
        model, rows, label=label, features=columns, trip=trip or (), bench=bench, encoding=encoding, arm=arm
    )
    if as_json:
        options.print_json(asdict(result))
        return
    print(f"{result.accuracy['n']:,} rows on {result.bench}{' (simulated)' if result.simulated else ''}")
    rates = {
        "Accuracy": result.accuracy,
        "D": result.D,
        "F": result.F,
        "Model's own accuracy": result.model_accuracy,
    }
    lines = [(name, f"{format_proportion(rate)} ({format_counts(rate)})") for name, rate in rates.items()]
    lines.append(("Differs from the model", f"on {result.mismatch_count:,} rows, by rounding to 16 bits"))
    if times := result.decision_us:
        lines.append(("Decision time", f"median {times['median']:,.1f} us, at most {times['max']:,.1f} us"))
    counts = [
        (name, *(f"{count:,}" for count in row))
        for name, row in zip(result.classes, result.confusion, strict=True)
    ]
    print(*align_columns(lines), "", *align_columns([("True \\ device", *result.classes), *counts]), sep="\n")
    print("\nThe figures are a test only if the model was not trained on these rows.")
