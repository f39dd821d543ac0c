"""Whether the samples that a replay omits could have changed the relay's response."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rig.events import Defect
from rig.records.parts import Parts
from rig.records.record import find_runs
from rig.records.signals import Signals

#: Omitted cycles equal played ones if their channel products differ by less, as a fraction of the peaks.
_PRODUCT_TOLERANCE = 0.05
_MAX_PEAK_RATIO = 1.2
_MAX_GAP_CYCLES = 0.5
#: Noise is at least this many recorder counts, and this fraction of the played part's peak.
_NOISE_COUNTS = 8
_NOISE_FRACTION = 0.01
_POINTS_PER_CYCLE = 16


def find_omission(
    signals: Signals, parts: Parts, played_span: tuple[int, int], frequency_hz: float, must_trip: bool
) -> Defect | None:
    """Return a defect unless the samples outside `played_span` only continue its steady state.

    Samples after the played part cannot undo a trip, so they are ignored if `must_trip` is set.
    """
    (start, stop), sample_count = played_span, len(signals.time)
    played, period_s = signals.slice_samples(start, stop), 1 / frequency_hz
    omitted_spans = [(0, start, played.time[0])]
    if not must_trip:
        omitted_spans.append((stop, sample_count, played.time[-1] - period_s))
    for first, last, reference_s in omitted_spans:
        if first == last:
            continue
        omitted, reference = (
            signals.slice_samples(first, last),
            played.slice_time(reference_s, reference_s + period_s),
        )
        noise = np.maximum(_NOISE_COUNTS * signals.step, _NOISE_FRACTION * played.peaks)
        scale = np.maximum(reference.peaks, noise).clip(1e-9)[:, None]
        expected = _compute_cycle_products(played, np.array([reference_s]), period_s, scale)
        omitted_parts = (signals.slice_samples(*span) for span in parts.spans if first <= span[0] < last)
        if (
            (np.abs(omitted.values) > _MAX_PEAK_RATIO * scale).any()
            or max(_iter_gap_durations_s(omitted, signals), default=0) > _MAX_GAP_CYCLES * period_s
            or any(_differs_from(expected, part, period_s, scale) for part in omitted_parts)
        ):
            return Defect(
                "incomplete_event",
                f"{omitted.time[0] * 1e3:.1f} to {omitted.time[-1] * 1e3:.1f} ms of the record was not "
                f"played because of {' and '.join(parts.causes)}, and is not a continuation of the played "
                "steady state. Repair the record, or split it into one record for each part.",
            )
    return None


def _iter_gap_durations_s(omitted: Signals, signals: Signals) -> Iterator[float]:
    """Yield the duration of each run of missing values in `omitted`, a slice of `signals`.

    Rows without any value before the first or after the last sample are padding, and no gap.
    """
    recorded_s = signals.time[~np.isnan(signals.values).all(axis=0)]
    is_recorded = (omitted.time >= recorded_s[0]) & (omitted.time <= recorded_s[-1])
    for start, stop in find_runs(np.isnan(omitted.values).any(axis=0) & is_recorded):
        yield omitted.time[stop - 1] - omitted.time[start]


def _differs_from(
    expected: NDArray[np.float64], part: Signals, period_s: float, scale: NDArray[np.float64]
) -> bool:
    """Return whether any cycle of `part` has other channel products than `expected`."""
    last_start_s = part.time[-1] - period_s
    cycle_count = math.ceil((last_start_s - part.time[0]) / period_s) + 1
    starts_s = np.linspace(part.time[0], last_start_s, max(cycle_count, 1))
    actual = _compute_cycle_products(part, starts_s, period_s, scale)
    return bool(np.abs(actual - expected).max() > _PRODUCT_TOLERANCE)


def _compute_cycle_products(
    part: Signals, starts_s: NDArray[np.float64], period_s: float, scale: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return (cycle, channel, channel) mean products, which hold magnitudes and relative phase angles."""
    time_s = starts_s[:, None] + period_s * np.arange(_POINTS_PER_CYCLE) / _POINTS_PER_CYCLE
    cycles = np.stack([np.interp(time_s, part.time, values) for values in part.values / scale], axis=1)
    return cycles @ cycles.transpose(0, 2, 1) / _POINTS_PER_CYCLE
