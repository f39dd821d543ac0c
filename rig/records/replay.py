"""Validation of a record's channels for replay, and their resampling to the fine rate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import Defect
from rig.records.frequency import (
    detect_system_frequency,
    is_mains_frequency,
    is_same_system,
    measure_frequency,
)
from rig.records.interpolation import resample
from rig.records.omissions import find_omission
from rig.records.parts import Parts, find_magnitude_inputs, find_waveform_parts
from rig.records.prefault import MIN_PREFAULT_CYCLES
from rig.records.record import Record
from rig.records.signals import MISSING_RATIO_NOTE, Signals, select_signals

#: The fine rate is a multiple of this, and therefore of every common relay sample rate.
FINE_SAMPLES_PER_CYCLE = 400
MAX_FINE_MULTIPLE = 5
MAX_PLAYED_SAMPLES = 12_000_000

_MAX_JOINT_VALUES = 1_000_000


@dataclass(frozen=True)
class Replay:
    """The part of one record that is played. Times count from the record's first sample."""

    signals: Signals
    inception_s: float
    #: As measured before the inception, or else the nominal one.
    frequency_hz: float
    rate_hz: float
    #: The fine samples that every channel covers, counted from the record's first sample.
    samples: range
    description: str
    #: Set if omitted samples or a missing ratio could have changed the relay's response.
    defect: Defect | None

    def resample_waveforms(self) -> NDArray[np.float32]:
        signals, target_times = self.signals, np.arange(self.samples.start, self.samples.stop) / self.rate_hz
        waveforms = np.empty((len(signals.names), len(target_times)), np.float32)
        # Channels with one skew share the work on the time axis, unless that takes too much memory.
        is_short = max(waveforms.size, signals.values.size) <= _MAX_JOINT_VALUES
        keys = signals.skew_s if is_short else np.arange(len(waveforms))
        for rows in (np.flatnonzero(keys == key) for key in np.unique(keys)):
            time = signals.time + signals.skew_s[rows[0]]
            waveforms[rows] = resample(
                time, signals.values[rows], target_times, self.frequency_hz, self.inception_s
            )
        return waveforms


def prepare_replay(
    record: Record,
    references: Mapping[str, str],
    nominal_hz: float,
    inception_s: float,
    must_trip: bool,
    lists_outputs: bool = False,
) -> Replay:
    """Validate the channels that `references` selects from `record`, and return their replay.

    `inception_s` is NaN for a record without a disturbance. With `lists_outputs`, samples that are omitted
    after the trip matter too.
    """
    complete_signals = select_signals(record, references)
    notes = list(complete_signals.notes)
    if (stated_hz := record.frequency_hz) and not is_same_system(stated_hz, nominal_hz):
        actual_hz = detect_system_frequency(complete_signals)
        if not actual_hz or is_same_system(actual_hz, stated_hz) or not is_same_system(actual_hz, nominal_hz):
            raise _build_frequency_error(record, f"states {stated_hz:g} Hz", nominal_hz)
        notes.append(f"states {stated_hz:g} Hz, but has waveforms of {actual_hz:.1f} Hz")
    if names := find_magnitude_inputs(complete_signals, nominal_hz):
        raise InputError(
            f"{record.path}: the channel for {', '.join(names)} holds magnitudes, not a waveform."
        )
    parts = find_waveform_parts(complete_signals, record.splices, nominal_hz)
    played_span = select_part(record, parts, nominal_hz, inception_s)
    signals = complete_signals.slice_samples(*played_span)
    time = signals.time
    start_s, end_s = time[0] + max(signals.skew_s.max(), 0), time[-1] + min(signals.skew_s.min(), 0)
    if (end_s - start_s) * nominal_hz < 0.5:
        raise InputError(f"{record.path}: its channels' skews leave no time that they all cover.")

    steady_hz = measure_frequency(signals if math.isnan(inception_s) else signals.slice_time(0, inception_s))
    measured_hz = steady_hz or detect_system_frequency(signals)
    measured_hz = measured_hz or measure_frequency(
        signals.slice_time(np.nan_to_num(inception_s), math.inf), 0.5
    )
    # Only the other system's frequency overrides a stated one; a harmonic or a machine's run-down does not.
    if (
        measured_hz
        and not is_same_system(measured_hz, nominal_hz)
        and (not record.frequency_hz or is_mains_frequency(measured_hz))
    ):
        raise _build_frequency_error(record, f"has waveforms of {measured_hz:.1f} Hz", nominal_hz)
    frequency_hz = steady_hz if steady_hz and is_same_system(steady_hz, nominal_hz) else nominal_hz

    before_ms, after_ms = (inception_s - start_s) * 1e3, (end_s - inception_s) * 1e3
    min_prefault_ms = 1e3 * MIN_PREFAULT_CYCLES / frequency_hz + 0.1
    if must_trip and before_ms < min_prefault_ms:
        raise InputError(
            f"{record.path}: has {max(before_ms, 0):.1f} ms of waveform before the inception, "
            f"and {min_prefault_ms:.1f} ms are needed to continue the pre-fault state."
        )
    if must_trip and after_ms < 1e3 / nominal_hz:
        raise InputError(
            f"{record.path}: has {max(after_ms, 0):.1f} ms of waveform after the inception, "
            "and a relay must be given a cycle at least."
        )

    base_hz = FINE_SAMPLES_PER_CYCLE * nominal_hz
    rate_hz = base_hz * min(math.ceil(0.999 / np.quantile(np.diff(time), 0.1) / base_hz), MAX_FINE_MULTIPLE)
    samples = range(math.ceil(start_s * rate_hz - 1e-6), math.floor(end_s * rate_hz + 1e-6) + 1)
    if len(samples) > MAX_PLAYED_SAMPLES:
        raise InputError(
            f"{record.path}: lasts {end_s - start_s:,.0f} s, above the limit of "
            f"{MAX_PLAYED_SAMPLES / rate_hz:,.0f} s for a replay at {rate_hz:,.0f} Hz."
        )
    description = "; ".join([describe_part(record, signals, parts), *notes])
    defect = find_omission(
        complete_signals, parts, played_span, frequency_hz, must_trip and not lists_outputs
    )
    if MISSING_RATIO_NOTE in signals.notes:
        defect = Defect(
            "missing_ratio",
            "The record holds secondary values and no ratio. Give each channel its factor to primary values, "
            "such as Ia*400, or Ia*1 to play it as recorded.",
        )
    return Replay(signals, inception_s, frequency_hz, rate_hz, samples, description, defect)


def select_part(record: Record, parts: Parts, nominal_hz: float, inception_s: float) -> tuple[int, int]:
    """Return the span of `parts` that contains `inception_s` or, if that is NaN, the longest."""
    time, causes = record.time, " and ".join(parts.causes)
    if not len(parts.spans):
        raise InputError(
            f"{record.path}: has no whole cycle of waveform at {nominal_hz:g} Hz: it has "
            + (f"{causes} in " if causes else "")
            + f"{len(time):,} samples over {time[-1] * 1e3:,.6g} ms."
        )
    starts, ends = time[parts.spans[:, 0]], time[parts.spans[:, 1] - 1]
    if math.isnan(inception_s):
        return tuple(parts.spans[np.argmax(np.round(ends - starts, 6))])
    if inception_s > time[-1]:
        raise InputError(
            f"{record.path}: ends at {time[-1] * 1e3:,.1f} ms, "
            f"before the inception at {inception_s * 1e3:,.1f} ms."
        )
    matching_parts = np.flatnonzero((starts <= inception_s) & (inception_s <= ends))
    if not len(matching_parts):
        raise InputError(
            f"{record.path}: has no waveform at {inception_s * 1e3:,.1f} ms, because of {causes}."
        )
    return tuple(parts.spans[matching_parts[0]])


def describe_part(record: Record, part: Signals, parts: Parts) -> str:
    """Return the time range of `part` within `record`, and why the rest is omitted."""
    if len(part.time) == len(record.time):
        return "the whole record"
    return (
        f"only {part.time[0] * 1e3:.1f} to {part.time[-1] * 1e3:.1f} ms of {record.time[-1] * 1e3:.1f} ms, "
        f"because of {' and '.join(parts.causes)}"
    )


def _build_frequency_error(record: Record, finding: str, nominal_hz: float) -> InputError:
    return InputError(
        f"{record.path}: {finding}, but the relay is set for {nominal_hz:g} Hz. "
        "Use a table for the record's system, or --set frequency_hz."
    )
