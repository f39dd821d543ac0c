"""Segmentation of a record at missing values, splices, low sample rates and magnitude data."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rig.records.record import find_runs
from rig.records.signals import Signals

#: Relays store filtered events at four samples a cycle, and track the frequency as they do.
MIN_SAMPLES_PER_CYCLE = 3.6
# Below this, a steady positive value is a converter's offset on a dead input.
_OFFSET_COUNTS = 64
_MAX_OFFSET_FRACTION = 0.3


@dataclass(frozen=True)
class Parts:
    #: (part, 2): the first sample and the one after the last. Each part lasts a cycle or more.
    spans: NDArray[np.intp]
    #: The reasons for which the record is split.
    causes: tuple[str, ...]


def find_waveform_parts(signals: Signals, splices: tuple[int, ...], frequency_hz: float) -> Parts:
    """Return the spans of `signals` that are continuous waveforms of at least one cycle."""
    time = signals.time
    is_missing = np.isnan(signals.values).any(axis=0)
    is_magnitude = _detect_magnitudes(signals, np.arange(len(signals.names)), frequency_hz, 0.02)
    is_undersampled = np.diff(time) * frequency_hz * MIN_SAMPLES_PER_CYCLE > 1
    is_spliced = np.zeros_like(is_undersampled)
    is_spliced[np.array(splices, np.intp) - 1] = True
    is_invalid = is_missing | is_magnitude
    spans = find_runs(~(is_invalid[:-1] | is_invalid[1:] | is_undersampled | is_spliced))
    spans = spans[(time[spans[:, 1]] - time[spans[:, 0]]) * frequency_hz >= 1]
    causes = {
        "missing values": is_missing,
        "splices": is_spliced,
        "under 4 samples a cycle": is_undersampled & ~is_spliced,
        "magnitudes in place of samples": is_magnitude,
    }
    return Parts(spans + np.array([0, 1]), tuple(cause for cause, mask in causes.items() if mask.any()))


def find_magnitude_inputs(signals: Signals, frequency_hz: float) -> list[str]:
    """Return the inputs of `signals` that hold a magnitude throughout, as phasor channels do."""
    return [
        name
        for row, name in enumerate(signals.names)
        if _detect_magnitudes(signals, np.array([row]), frequency_hz, 0.1).mean() > 0.95
    ]


def _detect_magnitudes(
    signals: Signals, rows: NDArray[np.intp], frequency_hz: float, min_fraction: float
) -> NDArray[np.bool_]:
    """Return a mask of the samples at which `rows` of `signals` hold magnitudes.

    These are runs without negative values in which most cycles are flat above `min_fraction` of the peak.
    """
    time, values, step = signals.time, signals.values[rows], signals.step[rows, None]
    is_magnitude = np.zeros(len(time), np.bool_)
    spans = find_runs(np.all(values >= -2 * step, axis=0))
    spans = spans[(time[spans[:, 1] - 1] - time[spans[:, 0]]) * frequency_hz >= 2]
    if not len(spans):
        return is_magnitude
    peaks, nominal_step_s = signals.peaks[rows, None], np.quantile(np.diff(time), 0.1)
    is_current = np.isin(rows, signals.find_rows("A"))
    for start, stop in spans:
        cycle_starts = np.flatnonzero(
            np.diff(np.floor((time[start:stop] - time[start]) * frequency_hz), prepend=-1)
        )
        minima = np.minimum.reduceat(values[:, start:stop], cycle_starts, axis=1)
        maxima = np.maximum.reduceat(values[:, start:stop], cycle_starts, axis=1)
        # In a low-rate segment even a small constant value is a magnitude.
        is_low_rate = (time[stop - 1] - time[start]) / (stop - 1 - start) > 1.4 * nominal_step_s
        if not is_low_rate and _is_offset(signals.time, values, start, stop, frequency_hz):
            continue
        threshold = 2 * step if is_low_rate else np.maximum(_OFFSET_COUNTS * step, min_fraction * peaks)
        is_energised = maxima > threshold
        # Trapped charge also keeps an open line's voltages constant, but never its currents.
        is_conclusive = (
            is_energised if is_low_rate or not is_current.any() else is_energised[is_current]
        ).any(axis=0)
        is_flat = ((minima > 0.7 * maxima) | ~is_energised).all(axis=0) & is_conclusive
        is_magnitude[start:stop] = is_flat.sum() >= max(2, is_conclusive.sum() / 2)
    return is_magnitude


def _is_offset(
    time: NDArray[np.float64], values: NDArray[np.float64], start: int, stop: int, frequency_hz: float
) -> bool:
    """Return whether samples `start` to `stop` are the converter offset of a dead circuit.

    A magnitude continues the rms value of the adjacent waveform. An offset is far below it.
    """
    period_s = 1 / frequency_hz
    before, after = np.searchsorted(time, [time[start] - period_s, time[stop - 1] + period_s])
    adjacent = [cycle for cycle in (values[:, before:start], values[:, stop:after]) if cycle.shape[1] >= 3]
    if not adjacent:
        return False
    level = np.median(values[:, start:stop], axis=1)
    return bool(
        (level <= _MAX_OFFSET_FRACTION * np.min([cycle.std(axis=1) for cycle in adjacent], axis=0)).all()
    )
