"""The sources of a plan: a CSV file beside its records, or labelled arrays from Python."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rig.arguments import validate_arguments
from rig.errors import InputError
from rig.files import read_bytes
from rig.records.csv_layout import normalize_column_name
from rig.records.csv_syntax import encode_csv
from rig.records.plan_columns import EXPECTATION_BY_SPELLING
from rig.records.stores import ArrayStore, FileStore, RecordStore
from rig.reprs import format_repr
from rig.simulation.study import StudyReference

MAX_PLAN_BYTES = 50_000_000
#: A workbook counts as a plan, so that its error can advise CSV.
_PLAN_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")


@dataclass(frozen=True)
class PlanSource:
    #: Names the plan in messages.
    path: Path
    #: The rows as CSV.
    content: bytes = field(repr=False)
    store: RecordStore = field(repr=False)
    #: The absolute path that loads the plan again; None for arrays.
    reload_path: str | None

    __repr__ = format_repr

    def __str__(self) -> str:
        return str(self.path)


class DataSet(PlanSource):
    """Labelled waveforms in memory, which `rig.train`, `rig.run` and `rig.qualify` take like a plan.

    `waveforms` is an array (event, channel, sample) in primary amperes and volts, or a sequence of arrays
    (channel, sample) of any lengths. `channels` names the relay's inputs in that order. `expect` is "trip" or
    "restrain", or true for a trip. It, `inception_ms` and each of `columns` are the plan's columns of those
    names, with one value for each event or one for all.
    """

    @validate_arguments
    def __init__(
        self,
        waveforms: NDArray[Any] | Sequence[Any],
        *,
        rate_hz: float,
        channels: Sequence[str],
        expect: Any,
        inception_ms: Any = math.nan,
        name: str = "arrays",
        **columns: ArrayLike,
    ) -> None:
        channels = tuple(map(str, channels))
        input_columns = [normalize_column_name(channel) for channel in channels]
        if len({*input_columns} - {""}) < max(len(channels), 1):
            raise InputError(f"{name}: channels must be different input names, not {', '.join(channels)}.")
        if not 0 < rate_hz < math.inf:
            raise InputError(f"{name}: rate_hz must be above 0, not {rate_hz}.")
        arrays = {
            str(index): _convert_waveform(values, index, channels, name)
            for index, values in enumerate(waveforms)
        }
        if reserved_names := {"record", *input_columns} & set(map(normalize_column_name, columns)):
            raise InputError(f"{name}: {', '.join(reserved_names)} cannot be the name of a column.")
        fields = {
            key: _format_column(values, len(arrays), f"{name}: {key}")
            for key, values in {"expect": expect, "inception_ms": inception_ms, **columns}.items()
        }
        fields["expect"] = [EXPECTATION_BY_SPELLING.get(text.lower(), text) for text in fields["expect"]]
        numbers = range(1, len(channels) + 1)
        rows = ([*row, *numbers] for row in zip(arrays, *fields.values(), strict=True))
        content = encode_csv([["record", *fields, *channels], *rows])
        super().__init__(Path(name), content, ArrayStore(arrays, channels, float(rate_hz)), None)


def _convert_waveform(
    values: ArrayLike, index: int, channels: Sequence[str], name: str
) -> NDArray[np.float32]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name}: event {index} is not an array: {error}") from None
    if array.dtype.kind not in "iuf" or array.ndim != 2 or len(array) != len(channels) or array.shape[1] < 2:
        raise InputError(
            f"{name}: event {index} must be real numbers of shape ({len(channels)} channels, samples), "
            f"not {array.dtype} with the shape {array.shape}. waveforms is (event, channel, sample)."
        )
    if (np.abs(array) > 1e30).any():
        raise InputError(f"{name}: event {index} holds an infinite value. A missing sample is NaN.")
    return array.astype(np.float32, copy=False)


def _format_column(values: ArrayLike, event_count: int, location: str) -> list[str]:
    array = np.asarray(values, object)
    if array.shape not in ((), (event_count,)):
        raise InputError(
            f"{location} must have one value, or one for each of {event_count:,} events, not {array.shape}."
        )

    def format_value(value: Any) -> str:
        if isinstance(value, bool | np.bool_ | float | np.floating):
            return "" if np.isnan(value) else f"{float(value):.15g}"
        return "" if value is None else str(value)

    return [format_value(value) for value in np.broadcast_to(array, event_count)]


type PlanReference = str | Path | PlanSource
type StudyOrPlan = StudyReference | PlanSource


def is_plan(source: StudyOrPlan) -> TypeGuard[PlanReference]:
    """Return whether `source` is a plan or arrays, and not a study."""
    if isinstance(source, str | Path):
        return Path(source).suffix.lower() in _PLAN_SUFFIXES
    return isinstance(source, PlanSource)


def open_plan_source(source: PlanReference) -> PlanSource:
    """Return `source`, or the content of the plan file that it names."""
    if isinstance(source, PlanSource):
        return source
    path = Path(source)
    return PlanSource(
        path, read_bytes(path, MAX_PLAN_BYTES), FileStore(path.absolute().parent), str(path.resolve())
    )
