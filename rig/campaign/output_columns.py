"""The columns of a shot log that hold each output's edges and, for a listed output, its evaluation."""

from collections.abc import Iterable, Mapping
from typing import Literal

from rig.events import TRIP
from rig.outcome import CORRECT_OUTCOMES

type ColumnType = Literal["number", "text"]

EDGES_SUFFIX = "_edges_ms"
#: The start of the window of `trip`. It has a value only where the event lists that output.
EARLIEST_COLUMN = "earliest_ms"
_EVALUATION_COLUMNS: dict[str, ColumnType] = {
    "expect": "text",
    "outcome": "text",
    "operate_ms": "number",
    EARLIEST_COLUMN: "number",
    "allowed_ms": "number",
}


def get_output_columns(observed: Iterable[str], listed: Iterable[str]) -> dict[str, ColumnType]:
    """Return the type of each column of the `listed` and the `observed` outputs."""
    columns: dict[str, ColumnType] = {}
    for name in listed:
        if name == TRIP:
            columns[EARLIEST_COLUMN] = "number"
        else:
            columns |= {f"{name}_{key}": column_type for key, column_type in _EVALUATION_COLUMNS.items()}
    return columns | {f"{name}{EDGES_SUFFIX}": "text" for name in observed}


def find_incorrect_outputs(row: Mapping[str, str], listed: Iterable[str]) -> dict[str, str]:
    """Return the outcome of each `listed` output, other than `trip`, that is not correct in `row`."""
    outcomes = {name: row[f"{name}_outcome"] for name in listed if name != TRIP}
    return {
        name: outcome for name, outcome in outcomes.items() if outcome and outcome not in CORRECT_OUTCOMES
    }
