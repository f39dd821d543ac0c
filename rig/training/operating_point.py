"""Sweeps thresholds and confirmation counts for D, F and operate time, and selects the operating point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rig.outcome import FALSE_TRIP, TRIPPED, classify_closings
from rig.training.sampled import SampledBatch, concatenate_field

if TYPE_CHECKING:
    from rig.training.sections import PerformanceTarget

CONFIRM_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 14, 20)
_THRESHOLD_COUNT = 120
#: Selection bias: a point performs slightly worse on test events than on the validation events.
_F_SAFETY_FACTOR, _TIME_SAFETY_FACTOR = 0.85, 0.97


@dataclass(frozen=True)
class OutcomeCounts:
    """A relay's outcomes on a set of events. Times are sample times, without a device's computing time."""

    tripped: int
    must_trip: int
    false_trips: int
    must_restrain: int
    #: None if nothing tripped in time, or for steady cases.
    median_ms: float | None

    @property
    def d(self) -> float:
        return self.tripped / max(self.must_trip, 1)

    @property
    def f(self) -> float:
        return self.false_trips / max(self.must_restrain, 1)


def count_outcomes(batches: Sequence[SampledBatch], trip_samples: NDArray[np.int64]) -> OutcomeCounts:
    """Count the outcomes of `batches`. `trip_samples` has each event's first tripping sample, or -1."""
    return _count_outcomes_per_threshold(batches, trip_samples[:, None])[0]


def _count_outcomes_per_threshold(
    batches: Sequence[SampledBatch], trip_samples: NDArray[np.int64]
) -> list[OutcomeCounts]:
    must_trip = concatenate_field(batches, "must_trip")
    inception_s, limit_s = (concatenate_field(batches, name)[:, None] for name in ("inception_s", "limit_s"))
    min_operate_s = np.concatenate([np.broadcast_to(batch.min_operate_s, len(batch)) for batch in batches])
    at_s = np.where(trip_samples >= 0, trip_samples / batches[0].rate_hz, np.nan)
    outcomes = classify_closings(
        must_trip[:, None], inception_s, inception_s + min_operate_s[:, None], inception_s + limit_s, at_s
    )
    operate_s, is_in_time = (at_s - inception_s)[must_trip], outcomes[must_trip] == TRIPPED
    false_trips, is_timed = (outcomes == FALSE_TRIP).sum(axis=0), not np.isnan(inception_s).any()
    return [
        OutcomeCounts(
            tripped=int(is_correct.sum()),
            must_trip=len(is_correct),
            false_trips=int(false_trip_count),
            must_restrain=int((~must_trip).sum()),
            median_ms=1000 * float(np.median(times[is_correct])) if is_timed and is_correct.any() else None,
        )
        for times, is_correct, false_trip_count in zip(operate_s.T, is_in_time.T, false_trips, strict=True)
    ]


@dataclass(frozen=True)
class OperatingPoint:
    #: The offset subtracted from the tripping classes' scores.
    threshold: int
    confirm: int
    counts: OutcomeCounts


@dataclass(frozen=True)
class TradeOff:
    #: A row for each confirmation count, in ascending order of threshold.
    curves: tuple[tuple[OperatingPoint, ...], ...]
    selected_point: OperatingPoint
    #: Lower is better; comparable between models on the same events.
    cost: float


def sweep_operating_points(
    batches: Sequence[SampledBatch],
    margins: Sequence[NDArray[np.float64]],
    settling_samples: int,
    target: PerformanceTarget,
    thresholds: Sequence[int] | None = None,
    confirms: Sequence[int] = CONFIRM_COUNTS,
) -> TradeOff:
    """Evaluate each of `thresholds` with each of `confirms`, and select the point of lowest cost.

    `margins` has one (event, sample) array for each of `batches`.
    """
    levels = (
        _choose_thresholds(batches, margins, settling_samples) if thresholds is None else np.array(thresholds)
    )
    exceeded_counts = [np.searchsorted(levels, margin).astype(np.int16) for margin in margins]
    curves, costs = [], []
    for confirm in confirms:
        trip_samples = np.concatenate(
            [
                find_trip_samples(batch_counts, len(levels), settling_samples, confirm)
                for batch_counts in exceeded_counts
            ]
        )
        outcome_counts = _count_outcomes_per_threshold(batches, trip_samples)
        curves.append(
            tuple(
                OperatingPoint(int(t), confirm, counts)
                for t, counts in zip(levels, outcome_counts, strict=True)
            )
        )
        costs.append(_compute_costs(outcome_counts, target))
    # Of equally good thresholds, the middle one is furthest from both kinds of error.
    cost = np.array(costs)
    confirm_index = int(cost.min(axis=1).argmin())
    best_indices = np.flatnonzero(cost[confirm_index] <= cost[confirm_index].min() + 1e-9)
    return TradeOff(
        tuple(curves), curves[confirm_index][best_indices[len(best_indices) // 2]], float(cost.min())
    )


def _choose_thresholds(
    batches: Sequence[SampledBatch], margins: Sequence[NDArray[np.float64]], settling_samples: int
) -> NDArray:
    """Return thresholds between the median peak margins of must-restrain and must-trip events."""
    peaks = np.concatenate([margin[:, settling_samples:].max(axis=1) for margin in margins])
    must_trip = concatenate_field(batches, "must_trip")
    low, high = sorted((np.quantile(peaks[~must_trip], 0.5), np.quantile(peaks[must_trip], 0.5)))
    return np.unique(np.floor(np.linspace(low, high, _THRESHOLD_COUNT)).astype(np.int64))


def find_trip_samples(
    exceeded_counts: NDArray[np.int16], threshold_count: int, settling_samples: int, confirm: int
) -> NDArray[np.int64]:
    """Return the tripping sample, or -1, with shape (event, threshold).

    `exceeded_counts` (event, sample) is the number of thresholds that each sample's margin exceeds.
    """
    event_count, first_sample = len(exceeded_counts), settling_samples + confirm - 1
    if exceeded_counts.shape[1] <= first_sample:
        return np.full((event_count, threshold_count), -1)
    confirmed_counts = exceeded_counts[:, first_sample:].copy()
    for lag in range(1, confirm):
        np.minimum(confirmed_counts, exceeded_counts[:, first_sample - lag : -lag], out=confirmed_counts)
    bin_indices = (
        np.maximum.accumulate(confirmed_counts, axis=1)
        + (threshold_count + 1) * np.arange(event_count)[:, None]
    )
    counts = np.bincount(bin_indices.ravel(), minlength=event_count * (threshold_count + 1)).reshape(
        event_count, threshold_count + 1
    )
    delays = counts.cumsum(axis=1)[:, :-1]
    return np.where(delays < confirmed_counts.shape[1], first_sample + delays, -1)


def _compute_costs(outcome_counts: Sequence[OutcomeCounts], target: PerformanceTarget) -> NDArray[np.float64]:
    """Return each point's cost: error rates relative to `target`, plus a penalty for operate time."""
    misses = _smooth_rates([1 - counts.d for counts in outcome_counts]) / (1 - target.d)
    false_trips = _smooth_rates([counts.f for counts in outcome_counts]) / target.f
    time = np.array([counts.median_ms or target.median_ms for counts in outcome_counts]) / target.median_ms
    excess_f = np.maximum(false_trips - _F_SAFETY_FACTOR, 0)
    excess_time = np.maximum(time - _TIME_SAFETY_FACTOR, 0)
    return np.hypot(misses, false_trips) + 0.25 * time + 10 * excess_f + 5 * excess_time


def _smooth_rates(rates: Sequence[float]) -> NDArray[np.float64]:
    """Return a moving average of `rates`, whose steps are sampling noise of a few events."""
    weights = np.array([1, 2, 3, 4, 3, 2, 1]) / 16
    return np.convolve(np.pad(rates, len(weights) // 2, mode="edge"), weights, mode="valid")
