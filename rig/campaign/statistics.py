"""Exact binomial bounds and tests, valid for any sample size."""

import math
from bisect import bisect_right
from collections.abc import Collection
from typing import TypedDict

import scipy  # It imports `special` on first use.

#: The significance level.
ALPHA = 0.05


class Proportion(TypedDict):
    k: int
    n: int
    value: float | None
    low: float | None
    high: float | None


def compute_lower_bound(k: float, n: float, alpha: float = ALPHA) -> float:
    """Return the one-sided lower Clopper-Pearson bound for `k` successes in `n` trials."""
    return float(scipy.special.betaincinv(k, n - k + 1, alpha)) if k else 0.0


def compute_upper_bound(k: float, n: float, alpha: float = ALPHA) -> float:
    """Return the one-sided upper Clopper-Pearson bound for `k` successes in `n` trials."""
    return float(scipy.special.betaincinv(k + 1, n - k, 1 - alpha)) if k < n else 1.0


def compute_design_effect(group_sizes: Collection[int]) -> float:
    """Return how many trials count as one independent trial, if those of a group may all agree.

    This is Kish's design effect at a correlation of 1. The correlation is not estimated, since a sample with
    few failures cannot show it. Groups of one size then count as one trial each.
    """
    return sum(size * size for size in group_sizes) / sum(group_sizes) if group_sizes else 1.0


def compute_proportion(k: int, n: int, has_bounds: bool = True, design_effect: float = 1.0) -> Proportion:
    """Return `k` / `n`, with its two-sided 95 % interval if `has_bounds` is set."""
    return Proportion(
        k=k,
        n=n,
        value=k / n if n else None,
        low=compute_lower_bound(k / design_effect, n / design_effect, ALPHA / 2) if has_bounds else None,
        high=compute_upper_bound(k / design_effect, n / design_effect, ALPHA / 2) if has_bounds else None,
    )


def compute_required_events(max_failure_fraction: float, failure_count: float = 0) -> int | None:
    """Return how many events with `failure_count` failures show `max_failure_fraction`; None for 0."""
    if max_failure_fraction <= 0:
        return None
    counts = range(math.floor(failure_count) + 1, 2**62)
    return counts[
        bisect_right(
            counts,
            False,
            key=lambda n: compute_upper_bound(failure_count, n) <= max_failure_fraction,
            hi=math.ceil(min((2 * failure_count + 10) / max_failure_fraction, 2**61)),
        )
    ]


def compute_required_shots(event_count: int, fraction: float) -> int:
    """Return how many shots include `event_count` events of probability `fraction` in 99 % of runs."""
    shot_counts = range(event_count, math.ceil((2 * event_count + 10) / fraction))
    return shot_counts[
        bisect_right(
            shot_counts,
            False,
            key=lambda n: scipy.special.betainc(event_count, n - event_count + 1, min(fraction, 1)) >= 0.99,
        )
    ]


def compute_allowed_failures(n: int, max_failure_fraction: float) -> int | None:
    """Return the most failures in `n` events that meet `max_failure_fraction`; None if `n` is too low."""
    first_failing_count = (
        bisect_right(range(n + 1), max_failure_fraction, key=lambda k: compute_upper_bound(k, n)) if n else 0
    )
    return first_failing_count - 1 if first_failing_count else None


def compute_mcnemar_p_value(worse_count: int, better_count: int, design_effect: float = 1.0) -> float:
    """Return McNemar's exact two-sided p-value for the two counts of discordant pairs."""
    worse_count, better_count = round(worse_count / design_effect), round(better_count / design_effect)
    discordant_count = worse_count + better_count
    return (
        min(1.0, 2 * float(scipy.special.bdtr(min(worse_count, better_count), discordant_count, 0.5)))
        if discordant_count
        else 1.0
    )
