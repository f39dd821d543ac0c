"""Interpolation between a record's samples, with no delay and no pre-ringing ahead of a fault.

Adjacent samples are joined by the sinusoid of power frequency through both, which is exact for the
fundamental. A cubic term restores harmonics and DC. It depends on one later sample, so it is limited to the
distortion of earlier samples: an undistorted pre-fault waveform stays so, where a spline rings.
"""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]

_BLOCK_SIZE = 200_000


def interpolate(
    time: FloatArray, values: FloatArray, target_times: FloatArray, frequency_hz: float
) -> FloatArray:
    """Return `values`, of shape (channel, sample) or (sample,), at `target_times`.

    `time` may be uneven, with steps under half a cycle of `frequency_hz`.
    """
    omega = 2 * np.pi * frequency_hz
    steps = np.diff(time)
    sine, cosine = np.sin(omega * steps), np.cos(omega * steps)
    start_slopes = omega * (values[..., 1:] - values[..., :-1] * cosine) / sine
    end_slopes = omega * (values[..., 1:] * cosine - values[..., :-1]) / sine
    curvature = np.zeros_like(values)
    curvature[..., 1:-1] = 2 * (start_slopes[..., 1:] - end_slopes[..., :-1]) / (steps[1:] + steps[:-1])
    past_curvature = np.abs(curvature)
    for _ in range(2):
        past_curvature[..., 1:] = np.maximum(past_curvature[..., 1:], past_curvature[..., :-1])
    # The curvature over a solver's short steps must not be applied to an adjacent long step.
    padded_steps = np.pad(steps, 1, mode="edge")
    start_curvature = curvature[..., :-1] * np.minimum(padded_steps[:-2] / steps, 1)
    end_curvature = np.clip(
        curvature[..., 1:], -2 * past_curvature[..., :-1], 2 * past_curvature[..., :-1]
    ) * np.minimum(padded_steps[2:] / steps, 1)

    result = np.empty((*values.shape[:-1], len(target_times)))
    for start in range(0, len(target_times), _BLOCK_SIZE):
        times = target_times[start : start + _BLOCK_SIZE]
        interval = (np.searchsorted(time, times, side="right") - 1).clip(0, len(steps) - 1)
        fraction = (times - time[interval]) / steps[interval]
        cubic = _blend_columns(start_curvature, interval, 2 - fraction, end_curvature, interval, 1 + fraction)
        cubic *= steps[interval] ** 2 * fraction * (1 - fraction) / 6
        sinusoid = _evaluate_sinusoid(time, values, interval, times, omega)
        np.subtract(sinusoid, cubic, out=result[..., start : start + _BLOCK_SIZE])
    return result


def resample(
    time: FloatArray, values: FloatArray, target_times: FloatArray, frequency_hz: float, inception_s: float
) -> FloatArray:
    """Return `values`, of shape (channel, sample) or (sample,), at the evenly spaced `target_times`.

    Results up to `inception_s` depend only on earlier samples.
    """
    target_step_s = target_times[1] - target_times[0]
    if np.median(np.diff(time)) < 0.99 * target_step_s:
        # Decimation would alias the noise of a faster record, so each value is the mean of its interval.
        area = np.cumulative_sum(
            np.diff(time) * (values[..., 1:] + values[..., :-1]) / 2, axis=-1, include_initial=True
        )
        edges = np.append(target_times - target_step_s / 2, target_times[-1] + target_step_s / 2).clip(
            time[0], time[-1]
        )
        return np.diff(np.apply_along_axis(lambda row: np.interp(edges, time, row), -1, area)) / np.diff(
            edges
        )
    result = interpolate(time, values, target_times, frequency_hz)
    interval = int(np.searchsorted(time, inception_s - 1e-9)) - 1
    if 1 <= interval < len(time) - 1 and time[interval + 1] - time[interval] < 2 * (
        time[interval] - time[interval - 1]
    ):
        inception_interval = slice(
            *np.searchsorted(target_times, [time[interval], time[interval + 1] - 1e-9])
        )
        times = np.append(target_times[inception_interval], time[interval + 1])
        prefault_values = _evaluate_sinusoid(
            time, values, np.array([interval - 1]), times, 2 * np.pi * frequency_hz
        )
        ramp = (times - inception_s).clip(0) / max(time[interval + 1] - inception_s, 1e-9)
        step = values[..., interval + 1, None] - prefault_values[..., -1:]
        result[..., inception_interval] = (prefault_values + ramp * step)[..., :-1]
    return result


def _evaluate_sinusoid(
    time: FloatArray, values: FloatArray, interval: NDArray[np.intp], target_times: FloatArray, omega: float
) -> FloatArray:
    """Evaluate at `target_times` the sinusoid through the samples `interval` and `interval + 1`."""
    start_s, end_s = time[interval], time[interval + 1]
    left_weight, right_weight = (
        np.sin(omega * (end_s - target_times)),
        np.sin(omega * (target_times - start_s)),
    )
    result = _blend_columns(values, interval, left_weight, values, interval + 1, right_weight)
    result /= np.sin(omega * (end_s - start_s))
    return result


def _blend_columns(
    left: FloatArray,
    left_indices: NDArray[np.intp],
    left_weights: FloatArray,
    right: FloatArray,
    right_indices: NDArray[np.intp],
    right_weights: FloatArray,
) -> FloatArray:
    """Return the weighted sum of columns of `left` and `right`. `take` is faster than indexing."""
    result = left.take(left_indices, axis=-1) * left_weights
    result += right.take(right_indices, axis=-1) * right_weights
    return result
