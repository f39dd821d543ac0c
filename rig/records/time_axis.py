"""Construction of a record's time axis from its sample rates or time stamps, and splice detection."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError

_BLOCK_SIZE = 250_000
# Beside a stated rate, stamps are often rounded to the millisecond.
_ROUNDING_S = 1.1e-3


def build_time_axis(
    stamps: NDArray[np.float64], stamp_unit_s: float, rates: Sequence[tuple[float, int]], path: Path
) -> tuple[NDArray[np.float64], tuple[int, ...]]:
    """Return the sample times and the splice indices, and overwrite `stamps` with the times.

    `rates` pairs each sample rate with the number of its last sample.
    """
    span = np.fmax.reduce(stamps) - np.fmin.reduce(stamps)
    modulus = 2.0**16 if span < 2**16 else 2.0**31 if span < 2**31 else 2.0**32
    ends = np.array([end for _, end in rates])
    has_stated_rates = bool(rates) and all(
        rate > 0
        for (rate, _), sample_count in zip(rates, np.diff(ends, prepend=0), strict=True)
        if sample_count
    )
    splices: list[int] = []
    previous, stamps[0] = stamps[0], 0.0
    for start in range(1, len(stamps), _BLOCK_SIZE):
        block = stamps[start : start + _BLOCK_SIZE]
        stamp_steps, previous = np.diff(block, prepend=previous), block[-1]
        stamp_steps[stamp_steps < -modulus / 2] += modulus
        if has_stated_rates:
            segments = np.searchsorted(ends, np.arange(start, start + len(block)), side="right")
            steps = 1 / np.array([rate for rate, _ in rates])[segments]
            _correct_steps_at_rate_changes(steps, stamp_steps * stamp_unit_s)
            jumps = _find_stamp_jumps(stamp_steps, steps)
        else:
            steps = stamp_steps * stamp_unit_s
            if not (steps > 0).all():
                sample = start + int(np.argmin(steps > 0)) + 1
                raise InputError(
                    f"{path}: states no sample rate, and the time of sample {sample:,} "
                    "is missing or not after the one before."
                )
            jumps = find_gaps(steps)
        splices += (start + jumps).tolist()
        block[:] = stamps[start - 1] + np.cumsum(steps)
    return stamps, tuple(splices)


def remove_time_rounding(
    stated: NDArray[np.float64], analog: NDArray[np.float32], precision: float = 0.0
) -> NDArray[np.float64]:
    """Return the `stated` times from 0, evenly spaced if they deviate from that only by their rounding.

    `precision` is the resolution of the binary format that held them, if it is known.
    """
    time, indices = stated - stated[0], np.arange(len(stated))
    centred_indices = indices - indices[-1] / 2
    uniform = indices * (centred_indices @ time / (centred_indices @ centred_indices))
    deviation, steps = np.ptp(time - uniform), np.diff(time)
    if deviation < max(0.05 * uniform[1], 2 * precision):
        return uniform
    # Rounding makes the step alternate repeatedly between neighbouring multiples of the last digit.
    resolution = np.ptp(steps)
    alternation_count = np.count_nonzero(np.abs(steps - np.median(steps)) > resolution / 2)
    if alternation_count < 3 or deviation > 1.2 * resolution or abs(np.log10(resolution) % 1 - 0.5) < 0.45:
        return uniform if deviation < 0.3 * uniform[1] and alternation_count >= 3 else time
    if steps.min() > 0 and resolution > 0.4 * uniform[1]:
        # Dropped samples give the same pattern. The true time axis is the one with the smoother waveforms.
        roughness = [np.nansum(np.abs(np.diff(np.diff(analog) / np.diff(axis)))) for axis in (uniform, time)]
        return uniform if roughness[0] <= roughness[1] else time
    return uniform


def find_gaps(steps: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the indices of `steps` that far exceed both neighbours, which a change of rate does not."""
    padded = np.pad(steps, 1, mode="reflect")
    return np.flatnonzero(steps > 1.9 * np.maximum(padded[:-2], padded[2:]))


def _correct_steps_at_rate_changes(steps: NDArray[np.float64], stamp_steps_s: NDArray[np.float64]) -> None:
    """Set the first of each segment's `steps` to the previous rate's if `stamp_steps_s` shows that.

    Manufacturers differ on which rate applies to that step.
    """
    previous_steps, next_steps = steps[:-1], steps[1:]
    changes = np.flatnonzero(
        (np.maximum(previous_steps, next_steps) > 1.5 * np.minimum(previous_steps, next_steps))
        & (previous_steps + next_steps < 0.01)
    )
    delayed_changes = changes[np.abs(stamp_steps_s[changes + 1] / previous_steps[changes] - 1) < 0.05]
    steps[delayed_changes + 1] = steps[delayed_changes]


def _find_stamp_jumps(stamp_steps: NDArray[np.float64], steps: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the indices at which `stamp_steps` contradict the stated `steps`.

    The unit of the stamps is often misstated, so it is estimated from the data.
    """
    advancing_indices = np.flatnonzero(stamp_steps > 0)
    if len(advancing_indices) < len(stamp_steps) / 100 + 2:
        return advancing_indices[:0]
    elapsed = np.diff(np.cumsum(steps)[advancing_indices])
    counts_per_s = np.median(stamp_steps[advancing_indices[1:]] / elapsed)
    error_s = np.abs(stamp_steps / counts_per_s - steps)
    tick_s = stamp_steps[advancing_indices].min() / counts_per_s
    rounding_s = _ROUNDING_S if np.quantile(np.nan_to_num(error_s / steps), 0.98) > 0.25 else 0.0
    return np.flatnonzero(error_s > np.maximum(0.9 * steps, max(rounding_s, 0.9 * tick_s + rounding_s)))
