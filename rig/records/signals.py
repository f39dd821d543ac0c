"""Conversion of a record's channels to a relay's inputs, in primary amperes and volts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import get_input_unit
from rig.records.decoding import format_encoding_hint
from rig.records.number_parsing import format_ambiguity, is_ambiguous_number
from rig.records.record import Record
from rig.records.units import parse_unit

MISSING_RATIO_NOTE = "secondary values with no ratio taken as they are"
_NO_UNIT_NOTE = "values without a unit taken as primary A and V"
_UNSCALED_NOTE = (
    "values of unknown scale: add the factor to primary to each channel, like *1000, or give --units"
)
UNSTATED_UNIT_NOTES = (_NO_UNIT_NOTE, _UNSCALED_NOTE)
SCALED_CHANNEL = re.compile(
    r"(.+)[*\N{MULTIPLICATION SIGN}] *(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)(?: */ *([1-9]\d*))?", re.I
)


@lru_cache
def _find_inputs(names: tuple[str, ...], unit: str) -> tuple[int, ...]:
    return tuple(index for index, name in enumerate(names) if get_input_unit(name) == unit)


@dataclass(frozen=True)
class Signals:
    names: tuple[str, ...]
    #: Seconds from the record's first sample.
    time: NDArray[np.float64]
    #: (input, sample). NaN for a missing sample.
    values: NDArray[np.float64]
    skew_s: NDArray[np.float64]
    #: The value of one count; 0 if unknown.
    step: NDArray[np.float64]
    #: The CT or VT ratio that the record states; NaN if none.
    ratios: NDArray[np.float64]
    #: The assumptions about units and ratios, and the record's own notes.
    notes: tuple[str, ...] = ()

    def slice_samples(self, start: int, stop: int) -> Self:
        return replace(self, time=self.time[start:stop], values=self.values[:, start:stop])

    def slice_time(self, start_s: float, stop_s: float) -> Self:
        return self.slice_samples(*np.searchsorted(self.time, [start_s, stop_s]))

    def find_rows(self, unit: str) -> NDArray[np.intp]:
        return np.array(_find_inputs(self.names, unit), np.intp)

    @property
    def peaks(self) -> NDArray[np.float64]:
        """For each input, the largest value among the inputs that share its unit."""
        channel_peaks = np.fmax.reduce(np.abs(self.values), axis=1, initial=0)
        for rows in map(self.find_rows, "AV"):
            channel_peaks[rows] = channel_peaks[rows].max(initial=0)
        return channel_peaks


def select_signals(record: Record, references: Mapping[str, str], *, require_primary: bool = True) -> Signals:
    """Return the channels of `record` that `references` gives for each input, in primary values.

    A reference is a channel's name or number. `-Ia` inverts, and `Ia*400` overrides unit and ratio. Without
    `require_primary`, per-unit and secondary values that need a factor are returned unscaled.
    """
    indices: list[int] = []
    factors, notes = [], list(record.notes)
    for name, reference in references.items():
        factor_match = None if reference in record.analog_names else SCALED_CHANNEL.fullmatch(reference)
        index, sign = record.find_channel(factor_match[1].strip() if factor_match else reference)
        if index in indices:
            other_input = list(references)[indices.index(index)]
            raise InputError(
                f"{record.path}: channel {index + 1} is given for both {other_input} and {name}."
            )
        if factor_match:
            # CT ratios are written 5,000/5 and 5.000/5, whatever the decimal mark of the plan.
            if is_ambiguous_number(factor_match[2]) and (
                "," in factor_match[2] or factor_match[3] or factor_match[2].endswith("00")
            ):
                raise InputError(
                    f"{record.path}: {name}: in {reference}, {format_ambiguity(factor_match[2])}"
                )
            factor, note = float(factor_match[2].replace(",", ".")) / float(factor_match[3] or 1), ""
            if not 0 < factor < 1e9:
                raise InputError(
                    f"{record.path}: {name}: the factor must be above 0 and below 1e9: {reference}."
                )
        else:
            factor, note = _get_primary_factor(record, index, name, require_primary)
        indices.append(index)
        factors.append(sign * factor * record.channels[index].peak_factor)
        notes.append(note)
    values = record.analog[indices] * np.array(factors)[:, None]
    for row, index in enumerate(indices):
        values[row, record.placeholders.get(index, [])] = np.nan
    channels = [record.channels[index] for index in indices]
    return Signals(
        tuple(references),
        record.time,
        values,
        skew_s=np.array([channel.skew_s for channel in channels]),
        step=np.abs(factors) * [channel.step for channel in channels],
        ratios=np.array([channel.ratio or np.nan for channel in channels]),
        notes=tuple(dict.fromkeys(filter(None, notes))),
    )


def _get_primary_factor(record: Record, index: int, name: str, require_primary: bool) -> tuple[float, str]:
    """Return the factor from channel `index` to primary values of input `name`, and a note."""
    channel, expected = record.channels[index], get_input_unit(name)
    label, unit = f"channel {index + 1} ({channel.name})", parse_unit(channel.unit)
    remedy = f"the factor to primary {expected}, like {index + 1}*400"
    if channel.unit and (unit is None or unit.quantity not in (expected, "pu")):
        problem = f"{record.path}: {name} needs {expected}, but {label} is in {channel.unit}."
        # A factor would replace the prefix of a garbled unit too, so it is not the first remedy.
        if unit is None and (hint := format_encoding_hint([channel.unit])):
            raise InputError(f"{problem}{hint} Otherwise choose another channel, or give its whole factor.")
        raise InputError(f"{problem} Choose another, or give {remedy}.")
    prefix = unit.factor if unit else 1.0
    is_per_unit = unit is not None and unit.quantity == "pu"
    if is_per_unit or channel.needs_factor:
        if is_per_unit or channel.secondary:
            scale = "per-unit" if is_per_unit else "secondary"
            if require_primary:
                raise InputError(f"{record.path}: {name}: {label} holds {scale} values. Give {remedy}.")
            return 1.0, f"{scale} values: add the factor to primary to each channel, like *400"
        if not require_primary:
            return 1.0, _UNSCALED_NOTE
        cause = f"has an unknown scale: {'; '.join(record.notes)}" if unit else "states no unit"
        raise InputError(
            f"{record.path}: {name}: {label} {cause}. Give the factor to primary {expected}: "
            f"{index + 1}*1 for values in {expected}, or {index + 1}*1000 for k{expected}."
        )
    if not channel.secondary:
        note = "" if channel.secondary is False else "values taken as primary, as the file does not say"
        return prefix, note if channel.unit else _NO_UNIT_NOTE
    ratio = channel.ratio or 1.0
    return prefix * ratio, MISSING_RATIO_NOTE if ratio == 1 else ""
