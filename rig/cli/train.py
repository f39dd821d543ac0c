"""`rig train`."""

from pathlib import Path
from typing import Annotated

import typer

from rig.cli import _options
from rig.errors import InputError

_LEARNER_NAMES = "tree, tree-entropy, bagging, forest, extra-trees, boosting, hist-boosting, adaboost or vote"


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="STUDY", help="A study, a plan of records, or a CSV file of phasors or features."
        ),
    ],
    model: Annotated[
        str | None, typer.Option(metavar="KIND", help=f"{_LEARNER_NAMES}. By default the study's.")
    ] = None,
    search: Annotated[
        bool, typer.Option("--search", help="Search the learner's grid, cross-validated.")
    ] = False,
    metric: Annotated[str, typer.Option(help="What --search maximises: m or auc.")] = "m",
    fit: Annotated[
        str | None, typer.Option(metavar="BOARD", help="Find the best model that fits this board.")
    ] = None,
    events: Annotated[int | None, typer.Option(min=20, help="How many events to train on.")] = None,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Train at length, as the shipped tables were.")
    ] = False,
    group: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:SETTING=VALUE,...", help="A setting group; repeat for each. Or NAME:STUDY."
        ),
    ] = None,
    records: Annotated[
        Path | None, typer.Option(metavar="PLAN", help="Mix these labelled records in.")
    ] = None,
    study: Annotated[
        str | None, typer.Option(help="For a CSV file: the study whose features and learner to use.")
    ] = None,
    rows: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Only write the training rows as CSV, for a model of your own."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Of the CSV file and records, if not detected.")
    ] = None,
    out: _options.Out = None,
    seed: _options.Seed = 1,
    set_: _options.Set = None,
    json: _options.Json = False,
) -> None:
    """Train a table, and write it with its model card."""
    from rig.commands.train import export_rows, get_output_paths, train
    from rig.reporting.model_card import format_card_lines, format_size_lines

    settings = _options.parse_settings(set_)
    if rows:
        if model or search or fit or thorough or group or records or study or out:
            raise InputError("--rows trains nothing. It takes only --events, --seed and --set.")
        row_count = export_rows(source, rows, seed=seed, events=events, settings=settings)
        if json:
            _options.print_json({"file": str(rows), "rows": row_count})
        else:
            print(f"Wrote {row_count:,} rows to {rows}")
        return
    out = out or Path(f"{Path(source).stem}.table")
    table = train(
        source,
        model=model,
        search=search,
        metric=metric.lower(),
        fit=fit,
        out=out,
        seed=seed,
        events=events,
        thorough=thorough,
        settings=settings,
        groups=_parse_groups(group),
        records=records,
        study=study,
        encoding=encoding,
    )
    if json:
        _options.print_json({"table": str(out), "sha256": table.sha256, "card": table.description.card})
        return
    for label, text in (*format_card_lines(table.description.card), *format_size_lines(table)):
        print(f"{label + ':':<20} {text}")
    print(f"Wrote {', '.join(map(str, get_output_paths(out)))}")


def _parse_groups(texts: list[str] | None) -> dict[str, dict[str, str] | str]:
    groups: dict[str, dict[str, str] | str] = {}
    for text in texts or []:
        name, _, override = (part.strip() for part in text.partition(":"))
        if not name or "=" in name or name in groups:
            raise InputError(
                f"--group {text}: write NAME:SETTING=VALUE,... or NAME:STUDY, with a new name each time."
            )
        is_study = override and "=" not in override
        groups[name] = (
            override if is_study else _options.parse_settings(override.split(",") if override else [])
        )
    return groups
