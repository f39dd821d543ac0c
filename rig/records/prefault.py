"""Extension of an event's pre-fault state, in phase, so that a relay's filters settle before it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import Events

#: The shortest pre-fault interval to which a sinusoid can be fitted.
MIN_PREFAULT_CYCLES = 0.25


def prepend_prefault(events: Events, sample_count: int) -> Events:
    """Return `events` with `sample_count` pre-fault samples prepended and `inception_s` shifted to match."""
    if sample_count <= 0:
        return events
    waveforms = np.pad(events.waveforms, ((0, 0), (0, 0), (sample_count, 0)))
    for index, channels in enumerate(events.waveforms):
        period_samples = events.rate_hz / events.frequency_hz[index]
        steady_count = np.fmin(events.inception_s[index] * events.rate_hz, channels.shape[1] - 1)
        if steady_count < MIN_PREFAULT_CYCLES * period_samples:
            if events.must_trip[index]:
                raise InputError(
                    f"Event {events.number[index]} has {steady_count / events.rate_hz * 1e3:.1f} ms before "
                    "its inception. A quarter of a cycle is needed to continue the pre-fault state."
                )
            steady_count = channels.shape[1] - 1
        # The inception is uncertain by one recorded sample, so the samples just before it are excluded.
        if steady_count >= 1.1 * period_samples:
            waveforms[index, :, :sample_count] = _repeat_first_cycle(channels, period_samples, sample_count)
        else:
            waveforms[index, :, :sample_count] = _extrapolate_fundamental(
                channels[:, : max(int(0.85 * steady_count), 2)], period_samples, sample_count
            )
    return replace(
        events, waveforms=waveforms, inception_s=events.inception_s + sample_count / events.rate_hz
    )


def _repeat_first_cycle(
    channels: NDArray[np.float32], period_samples: float, sample_count: int
) -> NDArray[np.float64]:
    """Return `sample_count` samples of the first cycle of `channels`, detrended to be periodic."""
    positions = np.append(np.arange(-sample_count, 0) % period_samples, period_samples)
    cycle = channels[:, : int(period_samples) + 2]
    values = np.array([np.interp(positions, np.arange(len(channel)), channel) for channel in cycle])
    return (values - (values[:, -1:] - channels[:, :1]) * positions / period_samples)[:, :-1]


def _extrapolate_fundamental(
    channels: NDArray[np.float32], period_samples: float, sample_count: int
) -> NDArray[np.float64]:
    """Return `sample_count` samples of the fundamental fitted to less than a cycle of `channels`.

    The residual at the junction is ramped in over one cycle.
    """
    cycles = np.arange(-sample_count, channels.shape[1]) / period_samples
    basis = np.stack([np.cos(2 * np.pi * cycles), np.sin(2 * np.pi * cycles)], axis=1)
    values = (basis @ np.linalg.lstsq(basis[sample_count:], channels.T)[0]).T
    return values[:, :sample_count] + (channels[:, :1] - values[:, sample_count, None]) * (
        1 + cycles[:sample_count]
    ).clip(0)
