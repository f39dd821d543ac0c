"""Detection of the inception: the time at which waveforms first leave their steady state.

The trigger stamp does not give it. Each sample is compared with the one a cycle before. The first large and
abrupt difference is traced back to where it exceeds the noise.
"""

import numpy as np

from rig.records.frequency import is_same_system, measure_frequency
from rig.records.interpolation import FloatArray, interpolate
from rig.records.signals import Signals

# The detection thresholds, as fractions of the steady peak and of the largest change in the record.
_MIN_FRACTION_OF_STEADY_PEAK = {"A": 0.2, "V": 0.08}
_MIN_FRACTION_OF_MAX_CHANGE = 0.06
_ONSET_FRACTION = 0.012
_NOISE_COUNTS = 3


def find_inception(signals: Signals, nominal_hz: float) -> float | None:
    """Return the inception time of `signals`, which must have no missing values.

    Return None if there is no disturbance, or if the currents are only interrupted.
    """
    time = signals.time
    measured_hz = measure_frequency(
        signals.slice_time(time[0], time[0] + 2.5 / nominal_hz), min_power_fraction=0.99
    )
    period_s = 1 / (measured_hz if measured_hz and is_same_system(measured_hz, nominal_hz) else nominal_hz)
    sides = np.array([name.rpartition("_")[0] for name in signals.names])

    def find_earliest_onset(unit: str) -> float | None:
        # Each side of a transformer has its own scale, and noise on one must not mask a change on the other.
        rows = signals.find_rows(unit)
        groups = (rows[sides[rows] == side] for side in set(sides[rows]))
        onsets = (
            _find_onset(
                time,
                signals.values[group],
                signals.step[group].max(),
                _MIN_FRACTION_OF_STEADY_PEAK[unit],
                period_s,
            )
            for group in groups
        )
        return min((onset_s for onset_s in onsets if onset_s is not None), default=None)

    current_onset_s, voltage_onset_s = find_earliest_onset("A"), find_earliest_onset("V")
    inception_s = voltage_onset_s if current_onset_s is None else current_onset_s
    if inception_s is None or _is_interruption(signals, inception_s, period_s):
        return None
    # A current through an inductance starts slowly, while the voltage steps.
    return (
        voltage_onset_s
        if voltage_onset_s is not None and 0 < inception_s - voltage_onset_s < period_s / 4
        else inception_s
    )


def _find_onset(
    time: FloatArray, values: FloatArray, step: float, min_fraction: float, period_s: float
) -> float | None:
    """Return when `values` first change by `min_fraction` of their steady peak, or None."""
    # Half-wave symmetry is used if the event begins within the first cycle.
    for cycles in (1.0, 0.5):
        change = _compute_cycle_difference(time, values, cycles, period_s)
        is_initial = time <= time[0] + (cycles + 0.2) * period_s
        steady_peak, noise_floor = (
            np.abs(values[:, is_initial]).max(),
            max(change[is_initial].max(), _NOISE_COUNTS * step),
        )
        if noise_floor <= max(0.15 * steady_peak, 0.1 * change.max()):
            break
    else:
        return None

    half_cycle_indices = ((time - time[0]) * 2 / period_s).astype(np.intp)
    half_cycle_maxima = np.pad(
        np.maximum.reduceat(change, np.flatnonzero(np.diff(half_cycle_indices, prepend=-1))), (3, 0)
    )
    # The noise is estimated half a cycle back, where a slow rise has not yet begun.
    noise = np.maximum(np.maximum(half_cycle_maxima[:-3], half_cycle_maxima[1:-2]), noise_floor)[
        half_cycle_indices
    ]
    threshold = max(min_fraction * steady_peak, _MIN_FRACTION_OF_MAX_CHANGE * change.max())
    area = np.cumsum(np.minimum(change, 2 * threshold) * np.diff(time, prepend=time[0]))
    exceeding_indices = np.flatnonzero((change > threshold) & (change > 4 * noise))
    ends = np.searchsorted(time, time[exceeding_indices] + period_s / 2).clip(max=len(time) - 1)
    # An isolated spike has too small an area.
    sustained_indices = np.flatnonzero(area[ends] - area[exceeding_indices] > 0.15 * threshold * period_s)
    if not len(sustained_indices):
        return None

    detection_index, end = exceeding_indices[sustained_indices[0]], ends[sustained_indices[0]]
    is_steady = change[:detection_index] <= max(
        1.6 * noise[detection_index], _ONSET_FRACTION * change[detection_index : end + 1].max()
    )
    # The change passes through zero twice a cycle, so the steady state must last longer than that.
    last_disturbed_s = np.maximum.accumulate(np.where(is_steady, -np.inf, time[:detection_index]))
    last_steady_index = np.flatnonzero(
        is_steady & (time[:detection_index] - last_disturbed_s > period_s / 12)
    )[-1]
    return float(time[last_steady_index] + time[last_steady_index + 1]) / 2


def _compute_cycle_difference(
    time: FloatArray, values: FloatArray, cycles: float, period_s: float
) -> FloatArray:
    """Return for each sample the largest difference of `values` from `cycles` periods earlier."""
    start = np.searchsorted(time, time[0] + cycles * period_s)
    delayed_values = interpolate(time, values, time[start:] - cycles * period_s, 1 / period_s)
    change = np.zeros(len(time))
    change[start:] = np.abs(values[:, start:] - np.cos(2 * np.pi * cycles) * delayed_values).max(axis=0)
    return change


def _is_interruption(signals: Signals, onset_s: float, period_s: float) -> bool:
    """Return whether the currents only fall at `onset_s`, as when a breaker clears an earlier fault."""
    rows = signals.find_rows("A")
    before, during, after = (
        np.abs(signals.slice_time(onset_s + start * period_s, onset_s + stop * period_s).values[rows]).max(
            axis=1, initial=0
        )
        for start, stop in ((-1, 0), (0, 2), (2, 3))
    )
    has_risen = (during > 1.2 * before) & (during > 0.05 * before.max(initial=0))
    has_stopped = signals.time[-1] > onset_s + 2.5 * period_s and after.max(initial=0) < 0.5 * before.max(
        initial=0
    )
    return bool(has_stopped and not has_risen.any())
