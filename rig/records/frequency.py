"""Measurement of the power frequency of waveforms, independent of the stated one."""

import numpy as np

from rig.records.signals import Signals

#: The maximum relative deviation from a system's frequency. 50 Hz and 60 Hz are 17 % apart.
FREQUENCY_TOLERANCE = 0.101

_WINDOW_S = 0.2
_SHORT_WINDOW_S = 0.06
_SHORT_WINDOW_COUNT = 6
_POINT_COUNT = 512


def is_same_system(frequency_hz: float, nominal_hz: float) -> bool:
    return abs(frequency_hz / nominal_hz - 1) <= FREQUENCY_TOLERANCE


def round_to_nominal(frequency_hz: float) -> float:
    """Return 50 or 60 if `frequency_hz` is within tolerance of it, or else round to 0.1 Hz."""
    nearest_hz = 50.0 if frequency_hz < 55 else 60.0
    return nearest_hz if is_same_system(frequency_hz, nearest_hz) else round(frequency_hz, 1)


def detect_system_frequency(signals: Signals) -> float | None:
    """Return the first frequency from 45 to 66 Hz that a short window of `signals` shows, or None.

    A window of three cycles fits before or after a fault that dominates a longer one.
    """
    start_s, end_s = signals.time[0], max(signals.time[-1] - _SHORT_WINDOW_S, signals.time[0])
    for window_s in np.linspace(start_s, end_s, _SHORT_WINDOW_COUNT):
        frequency_hz = measure_frequency(signals.slice_time(window_s, window_s + _SHORT_WINDOW_S))
        if frequency_hz and is_mains_frequency(frequency_hz):
            return frequency_hz
    return None


def is_mains_frequency(frequency_hz: float) -> bool:
    return 45 < frequency_hz < 66


def measure_frequency(signals: Signals, min_power_fraction: float = 0.9) -> float | None:
    """Return the frequency of the first 0.2 s of `signals`.

    Return None unless a sinusoid of 1.4 cycles or more holds `min_power_fraction` of the power.
    """
    if len(signals.time) < 8:
        return None
    signals = signals.slice_time(signals.time[0], signals.time[0] + _WINDOW_S)
    peaks = signals.peaks
    is_energised = peaks > 8 * signals.step
    if len(signals.time) < 8 or not is_energised.any():
        return None
    time_s = np.linspace(0, signals.time[-1] - signals.time[0], _POINT_COUNT)
    waveforms = np.array(
        [np.interp(time_s + signals.time[0], signals.time, values) for values in signals.values[is_energised]]
    )
    waveforms = (waveforms - waveforms.mean(axis=1, keepdims=True)) / peaks[is_energised, None]
    power = np.sum(waveforms**2)
    if not power > 1e-6:
        return None

    spectrum = np.sum(np.abs(np.fft.rfft(waveforms, 4 * _POINT_COUNT)) ** 2, axis=0)
    best_hz, search_radius_hz = (
        float(np.argmax(spectrum[4:]) + 4) / (4 * _POINT_COUNT * time_s[1]),
        0.4 / time_s[-1],
    )
    for _ in range(5):
        candidates_hz = best_hz + search_radius_hz * np.linspace(-1, 1, 9)
        # Each candidate's phasors follow from the previous one's, which is cheaper than an exponential.
        phasors = np.empty((len(candidates_hz), _POINT_COUNT), np.complex128)
        phasors[0], phasors[1:] = np.exp(
            2j * np.pi * np.outer([candidates_hz[0], search_radius_hz / 4], time_s)
        )
        phasors = phasors.cumprod(axis=0)
        phasors -= phasors.mean(axis=1, keepdims=True)
        # The least-squares fit of a real sinusoid, in terms of the complex projections.
        projections = phasors @ waveforms.T
        norm, asymmetry = np.vecdot(phasors, phasors).real, np.vecdot(phasors.conj(), phasors)
        explained_power = (
            2
            * (
                norm * np.vecdot(projections, projections).real
                - (asymmetry.conj() * (projections**2).sum(axis=1)).real
            )
            / np.maximum(norm**2 - np.abs(asymmetry) ** 2, 1e-9)
        )
        best_hz, search_radius_hz = float(candidates_hz[np.argmax(explained_power)]), search_radius_hz / 4
    return (
        best_hz
        if explained_power.max() >= min_power_fraction * power and best_hz * time_s[-1] >= 1.4
        else None
    )
