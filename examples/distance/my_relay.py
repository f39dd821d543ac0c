"""A two-zone distance relay for faults between phases, after the differential-equation method.

Each phase-to-phase loop obeys v = R i + L di/dt, also during the DC offset, so no phasor is needed.
A least-squares fit over half a cycle gives R and X.
"""

import numpy as np


def detect_fault(
    ia,
    ib,
    ic,
    va,
    vb,
    vc,
    *,
    rate_hz,
    frequency_hz,
    zone1_ohm=16.0,  # The reactive reach of each zone, in primary ohms.
    zone2_ohm=26.0,
    resistive_ohm=15.0,  # The resistive reach of both zones.
    min_current_a=400.0,
    zone1_delay_ms=12.0,  # Longer than the window, so that one corrupt sample cannot trip.
    zone2_delay_ms=150.0,
):
    """Return the outputs and the measured reactance for each sample of one shot."""
    cycle_samples = round(rate_hz / frequency_hz)
    window_samples = cycle_samples // 2
    voltages = np.array([va - vb, vb - vc, vc - va])
    currents = np.array([ia - ib, ib - ic, ic - ia])

    # The values midway between two samples. `slope` is di/dt over the angular frequency.
    voltage = (voltages[:, 1:] + voltages[:, :-1]) / 2
    current = (currents[:, 1:] + currents[:, :-1]) / 2
    slope = (currents[:, 1:] - currents[:, :-1]) * (0.5 / np.tan(np.pi / cycle_samples))

    products = np.array([current**2, current * slope, slope**2, voltage * current, voltage * slope])
    ii, is_, ss, vi, vs = _sum_windows(products, window_samples)
    determinant = ii * ss - is_**2
    determinant[(ii <= window_samples * min_current_a**2) | (determinant <= 0)] = np.nan
    resistances = (vi * ss - vs * is_) / determinant
    reactances = (vs * ii - vi * is_) / determinant
    is_measured = (resistances + reactances > 0) & (abs(resistances) < resistive_ohm)

    reactance = np.full(len(ia), np.nan)
    reactance[window_samples:] = np.fmin.reduce(np.where(is_measured, reactances, np.nan))
    zone1 = _count_consecutive(reactance < zone1_ohm) > zone1_delay_ms * rate_hz / 1000
    zone2 = _count_consecutive(reactance < zone2_ohm) > zone2_delay_ms * rate_hz / 1000
    return {"trip": zone1 | zone2, "zone1": zone1, "zone2": zone2, "reactance_ohm": reactance}


def _sum_windows(values, window_samples):
    """Return the sum of each complete window along the last axis of `values`."""
    totals = values.cumsum(axis=-1)
    sums = totals[..., window_samples - 1 :].copy()
    sums[..., 1:] -= totals[..., :-window_samples]
    return sums


def _count_consecutive(condition):
    """Return, for each sample, how many consecutive samples up to it meet `condition`."""
    numbers = np.arange(1, len(condition) + 1)
    return numbers - np.maximum.accumulate(np.where(condition, 0, numbers))
