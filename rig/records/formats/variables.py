"""Construction of a record from named arrays, as a MATLAB or numpy file holds them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.records.formats.columns import build_record
from rig.records.record import MAX_CHANNELS, MAX_SAMPLES, Channel, Record
from rig.records.units import is_time_heading, parse_unit, split_heading

#: Each value is an array, a string, a structure, or a list of these.
type Variables = Mapping[str, Any]

_RATE_NAME = re.compile(r"rate_hz|fs|sampl(e|ing)_?(rate|frequency)(_hz)?", re.I)
#: ATP's names end in the phase of a node.
_ATP_PHASE_NAME = re.compile(r"[iv][A-Z0-9_]\w*[abc]")
_NAME_LISTS = ("channels", "names", "columns")
_MAX_LISTED_NAMES = 12
_MIN_SAMPLE_COUNT = 8


class _Axis(NamedTuple):
    name: str
    time: NDArray[Any]
    scale_s: float = 1.0


class _Column(NamedTuple):
    axis: _Axis | None
    name: str
    unit: str
    values: NDArray[Any]


def build_record_from_variables(
    path: Path, format_name: str, variables: Variables, units: Mapping[str, str], notes: tuple[str, ...] = ()
) -> Record:
    """Return the record of the arrays in `variables` that share the time axis with the most channels.

    `units` gives the unit that the format itself defines for a variable.
    """
    columns = list(_find_columns(path, variables, "", None))
    groups: dict[tuple[bytes, float], list[_Column]] = {}
    axes = {id(column.axis): column.axis for column in columns if column.axis}
    keys = {key: (axis.time.tobytes(), axis.scale_s) for key, axis in axes.items()}
    for column in columns:
        if column.axis:
            groups.setdefault(keys[id(column.axis)], []).append(column)
    if not groups:
        found = _format_names([column.name for column in columns] or list(variables))
        raise InputError(
            " ".join(
                [
                    f"{path}: holds no waveforms with a time axis; it has {found or 'no array'}.",
                    *(f"{note[0].upper()}{note[1:]}." for note in notes),
                    "Save a vector named time, in seconds, beside vectors or matrices of the same length.",
                ]
            )
        )
    selected = max(groups.values(), key=len)
    selected_ids, axis = set(map(id, selected)), selected[0].axis
    assert axis
    if len(selected) > MAX_CHANNELS:
        raise InputError(f"{path}: has {len(selected):,} channels, above the limit of {MAX_CHANNELS:,}.")
    if omitted := [column.name for column in columns if id(column) not in selected_ids]:
        notes += (
            f"not read, since they are no real values at the times of {axis.name}: {_format_names(omitted)}",
        )
    return build_record(
        (path,),
        format_name,
        [_build_channel(column.name, column.unit or units.get(column.name, "")) for column in selected],
        axis.time,
        [column.values for column in selected],
        lambda index: f"{path}: {axis.name}, sample {index + 1:,}",
        axis.scale_s,
        frequency_hz=_get_positive_scalar(variables.get("frequency_hz")),
        notes=notes,
    )


def _find_columns(path: Path, scope: Variables, owner: str, outer_axis: _Axis | None) -> Iterator[_Column]:
    """Yield the channels of the structure `scope`, named `owner`. An unusable array has no axis."""
    for key, value in scope.items():
        if isinstance(value, np.ndarray) and max(value.shape, default=0) > MAX_SAMPLES:
            raise InputError(f"{path}: {key} has more than the limit of {MAX_SAMPLES:,} samples.")
    own_axis = _find_time_vector(path, scope, owner)
    axis = own_axis or outer_axis
    rate_hz = next((_get_positive_scalar(scope[name]) for name in scope if _RATE_NAME.fullmatch(name)), None)
    for key, value in scope.items():
        # Simulink's structures name a signal by their variable, or by its label.
        is_payload = owner and key.lower() in ("signals", "values", "data")
        label = scope.get("label") if key == "values" else None
        name = (
            label
            if isinstance(label, str) and label
            else owner
            if is_payload
            else f"{owner}.{key}".lstrip(".")
        )
        members = value if isinstance(value, list) else [value]
        for index, member in enumerate(members):
            member_name = f"{name}{{{index + 1}}}" if len(members) > 1 else name
            if isinstance(member, Mapping):
                yield from _find_columns(path, member, member_name, axis)
            elif _is_series(member) and not (own_axis and is_time_heading(key) and _is_axis(member)):
                yield from _split_array(scope, member_name, np.squeeze(member), axis, rate_hz)


def _split_array(
    scope: Variables, name: str, array: NDArray[Any], axis: _Axis | None, rate_hz: float | None
) -> Iterator[_Column]:
    """Yield a column for each channel of `array`, on `axis` or on the times that it holds itself."""
    if array.ndim > 2 or array.dtype.kind == "c" or (array.ndim == 2 and min(array.shape) > MAX_CHANNELS):
        yield _Column(None, f"{name} {array.shape}", "", array)
        return
    matrix = array.reshape(len(array), -1)
    sample_count = len(axis.time) if axis and len(axis.time) in matrix.shape else max(matrix.shape)
    rows = matrix.T if len(matrix) == sample_count else matrix
    names, units = (
        next((texts for key in keys if len(texts := _get_texts(scope.get(key))) == len(rows)), None)
        for keys in (_NAME_LISTS, ("units",))
    )
    first_index = 0
    if axis and len(axis.time) == sample_count:
        first_index = int(len(rows) > 1 and np.array_equal(rows[0], axis.time))
    elif len(rows) > 1 and _is_axis(rows[0]) and not (rate_hz and (np.diff(rows[0]) % 1 == 0).all()):
        # A first column that counts samples states no time.
        is_counter = (np.diff(rows[0]) == 1).all()
        unit = parse_unit(units[0] if units else split_heading(names[0], is_time=True).unit if names else "")
        axis, first_index = None if is_counter else _Axis(name, rows[0], unit.factor if unit else 1.0), 1
    else:
        axis = _Axis("the stated rate", np.arange(sample_count) / rate_hz) if rate_hz else None
    if axis is None:
        yield _Column(None, name, "", array)
        return
    for index in range(first_index, len(rows)):
        default_name = f"{name}({index + 1 - first_index})" if len(rows) > first_index + 1 else name
        yield _Column(
            axis, names[index] if names else default_name, units[index] if units else "", rows[index]
        )


def _find_time_vector(path: Path, scope: Variables, owner: str) -> _Axis | None:
    for key, value in scope.items():
        if is_time_heading(key) and _is_series(value) and value.size == max(value.shape):
            name, unit_text = f"{owner}.{key}".lstrip("."), split_heading(key, is_time=True).unit
            if value.dtype.kind == "c" or (unit_text and not parse_unit(unit_text)):
                raise InputError(f"{path}: {name} must hold real numbers in s, ms, us or ns.")
            unit = parse_unit(unit_text)
            # Names such as T_motor match too, so only `t`, `time` and `tout` are times unconditionally.
            if _is_axis(value) or key in ("t", "time", "Time", "tout"):
                return _Axis(name, value.ravel(), unit.factor if unit else 1.0)
    return None


def _is_series(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc" and value.size >= _MIN_SAMPLE_COUNT


def _is_axis(array: NDArray[Any]) -> bool:
    """Return whether `array` is a real vector that never falls and mostly rises."""
    if array.size != max(array.shape) or array.dtype.kind not in "iuf":
        return False
    values = array.ravel()
    return bool((values[1:] >= values[:-1]).all() and (values[1:] > values[:-1]).mean() > 0.5)


def _get_positive_scalar(value: Any) -> float | None:
    array = np.asarray(value if isinstance(value, np.ndarray | int | float) else [])
    return float(array.item()) if array.size == 1 and array.dtype.kind in "iuf" and 0 < array < 1e12 else None


def _get_texts(value: Any) -> list[str]:
    items = value.ravel().tolist() if isinstance(value, np.ndarray) and value.dtype.kind == "U" else value
    is_text_list = isinstance(items, list) and all(isinstance(item, str) for item in items)
    return [item.strip() for item in items] if is_text_list else []


def _build_channel(name: str, stated_unit: str) -> Channel:
    heading = split_heading(name)
    unit = stated_unit or (heading.unit if parse_unit(heading.unit) else "")
    is_secondary = heading.secondary or bool((parsed := parse_unit(unit)) and parsed.secondary)
    phase = name[-1] if _ATP_PHASE_NAME.fullmatch(name) else ""
    return Channel(name, unit, phase, secondary=is_secondary or None, needs_factor=is_secondary or not unit)


def _format_names(names: list[str]) -> str:
    return ", ".join(name[:40] for name in names[:_MAX_LISTED_NAMES]) + (
        " ..." if len(names) > _MAX_LISTED_NAMES else ""
    )
