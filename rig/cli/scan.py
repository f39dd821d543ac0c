"""`rig scan DIRECTORY`."""

from pathlib import Path
from typing import Annotated

import typer

import rig
from rig.cli import _options as options


def command(
    directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="A directory of records.")],
    out: Annotated[Path, typer.Option(help="The plan to write. Nothing is ever overwritten.")] = Path(
        "plan.csv"
    ),
    pattern: Annotated[
        str | None,
        typer.Option(help="Columns from each path, like '{kind}/run{split_group}_R{fault_ohm}_*'."),
    ] = None,
    trip: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="A directory name or {kind} that must trip; repeat for each."),
    ] = None,
    restrain: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="A label that must restrain. By default all that do not trip."),
    ] = None,
    units: Annotated[
        str | None, typer.Option(metavar="kA,kV", help="The units of the channels that state none.")
    ] = None,
    inception_ms: Annotated[
        float | None, typer.Option(help="The inception of every record, instead of the detected one.")
    ] = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Draft a plan from a directory of records: channels, inception, labels and the recorded trip."""
    result = rig.scan(
        directory,
        out=out,
        encoding=encoding,
        pattern=pattern,
        trip=trip or (),
        restrain=restrain or (),
        units=units.split(",") if units else (),
        inception_ms=inception_ms,
    )
    if as_json:
        options.print_json({"plan": str(out), "rows": result.rows, "unused": result.unused})
        return
    if result.unused:
        print(f"Not used ({len(result.unused)}):")
        for name, cause in result.unused.items():
            print(f"  {name}: {cause}")
    from rig.reporting.formatting import pluralize_count

    inception_count = sum(row["inception_ms"] is not None for row in result.rows)
    unmapped_count = sum(row["ia"] is None for row in result.rows)
    records = pluralize_count(len(result.rows), "record")
    print(
        f"Wrote {out}: {records}, {inception_count:,} with an inception, {unmapped_count:,} lacking channels."
    )
    for (label, expectation), count in sorted(result.label_counts.items(), key=lambda item: item[0][0])[:50]:
        records = pluralize_count(count, "record")
        print(f"  {label or '(no label)'}: {records}, {expectation or 'expect left blank'}")
    if all(row["expect"] for row in result.rows):
        print(f"Read its notes, then: rig qualify {out}")
    else:
        print(f"Read its notes, fill in expect with trip or restrain, then: rig run {out} --table TABLE")
