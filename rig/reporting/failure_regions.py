"""The search for regions of the parameter space in which shots fail more often than chance allows.

Each condition passes Fisher's exact test, with a Bonferroni correction for every condition that was tried.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # It imports `special` on first use.
from numpy.typing import NDArray

from rig.reporting.influence import has_value

type Columns = Mapping[str, NDArray[Any]]
type Mask = NDArray[np.bool_]

_QUANTILES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
#: The log-likelihood that a second bound must add. Chance alone seldom adds as much.
_MIN_SECOND_BOUND_GAIN = 6.0
#: The fraction of a parameter's significance level that its ranges with two bounds share.
_TWO_BOUND_WEIGHT = 0.2
_MAX_CATEGORIES = 64
_MAX_REGIONS = _MAX_CONDITIONS = 3


@dataclass(frozen=True)
class Condition:
    """The column `name` is one of `categories`, or else from `low` to `high` inclusive."""

    name: str
    categories: tuple[str | bool, ...] = ()
    low: float = -math.inf
    high: float = math.inf

    def match_shots(self, columns: Columns) -> Mask:
        values = columns[self.name]
        if self.categories:
            return np.isin(values, self.categories)
        return (self.low <= values) & (values <= self.high)


#: The shots that meet all of these conditions.
type Region = tuple[Condition, ...]


def match_region(region: Region, columns: Columns) -> Mask:
    return np.logical_and.reduce([condition.match_shots(columns) for condition in region])


def _compute_log_binomial(n: Any, k: Any) -> Any:
    return scipy.special.gammaln(n + 1) - scipy.special.gammaln(k + 1) - scipy.special.gammaln(n - k + 1)


@np.errstate(under="ignore")  # Importing emlearn makes an underflow an error.
def compute_fisher_p_value(strata: Iterable[tuple[int, int, int, int]]) -> float:
    """Return the probability of at least as many failures inside, if failures are random in each stratum.

    A stratum is (failures inside, shots inside, all failures, all shots).
    """
    distribution, excess = np.ones(1), 0
    for inside_failures, inside_shots, failures, shots in strata:
        k = np.arange(max(0, inside_shots + failures - shots), min(inside_shots, failures) + 1)
        log_probabilities = (
            _compute_log_binomial(failures, k)
            + _compute_log_binomial(shots - failures, inside_shots - k)
            - _compute_log_binomial(shots, inside_shots)
        )
        distribution = np.convolve(distribution, np.exp(log_probabilities))
        excess += inside_failures - k[0]
    return float(distribution[excess:].sum())


def count_stratum(is_inside: Mask, has_failed: Mask) -> tuple[int, int, int, int]:
    """Return the counts that `compute_fisher_p_value` takes."""
    return int(has_failed[is_inside].sum()), int(is_inside.sum()), int(has_failed.sum()), len(has_failed)


def _compute_likelihoods(inside_failures: Any, inside_shots: Any, has_failed: Mask) -> NDArray[np.float64]:
    """Return the log-likelihood of one failure rate inside and a lower one outside; else minus infinity."""
    failures, shots = has_failed.sum(), len(has_failed)
    likelihoods = sum(
        scipy.special.xlogy(k, k) + scipy.special.xlogy(n - k, n - k) - scipy.special.xlogy(n, n)
        for k, n in ((inside_failures, inside_shots), (failures - inside_failures, shots - inside_shots))
    )
    return np.where(inside_failures * shots > failures * inside_shots, likelihoods, -np.inf)


def _round_bound(inside: float, outside: float, value_range: float) -> float:
    """Return a short number that separates the adjacent values `inside` and `outside` as `inside` does."""
    rounding = math.floor if outside < inside else math.ceil
    decimals = 1 - math.floor(math.log10(min(value_range, abs(inside) or value_range)))
    for digits in range(decimals, decimals + 9):
        bound = round(rounding(round(inside * 10.0**digits, 6)) / 10.0**digits, digits)
        if bound != outside and min(inside, outside) <= bound <= max(inside, outside):
            return bound
    return inside


def _find_range(name: str, values: NDArray[np.float64], has_failed: Mask) -> tuple[float, Condition] | None:
    """Return the corrected p-value of the best range between quantiles, and that range with fitted bounds."""
    distinct, indices = np.unique(values, return_inverse=True)
    if (end := len(distinct)) < 2:
        return None
    shots, failures = (np.r_[0, np.bincount(indices, weights).cumsum()] for weights in (None, has_failed))

    def score_ranges(starts: Any, stops: Any) -> NDArray[np.float64]:
        return _compute_likelihoods(
            failures[stops] - failures[starts], shots[stops] - shots[starts], has_failed
        )

    cuts = np.searchsorted(shots, np.multiply(_QUANTILES, len(values))).clip(1, end - 1)
    cuts = np.r_[0, np.arange(1, end) if end <= len(_QUANTILES) else np.unique(cuts), end]
    starts, stops = (cuts[index] for index in np.triu_indices(len(cuts), 1))
    has_two_bounds = (starts > 0) & (stops < end)
    best = (score_ranges(starts, stops) - _MIN_SECOND_BOUND_GAIN * has_two_bounds).argmax()
    start, stop = starts[best], stops[best]
    weight = _TWO_BOUND_WEIGHT if has_two_bounds[best] else 1 - _TWO_BOUND_WEIGHT
    p_value = compute_fisher_p_value([count_stratum((start <= indices) & (indices < stop), has_failed)])
    p_value *= (has_two_bounds == has_two_bounds[best]).sum() / weight
    low, high, value_range = -math.inf, math.inf, float(distinct[-1] - distinct[0])
    if start > 0:
        start = 1 + score_ranges(np.arange(1, stop), stop).argmax()
        low = _round_bound(distinct.item(start), distinct.item(start - 1), value_range)
    if stop < end:
        stop = start + 1 + score_ranges(start, np.arange(start + 1, end)).argmax()
        high = _round_bound(distinct.item(stop - 1), distinct.item(stop), value_range)
    return p_value, Condition(name, low=low, high=high)


def _find_categories(name: str, values: NDArray[Any], has_failed: Mask) -> tuple[float, Condition] | None:
    """Return the corrected p-value of the best set of categories, and that set."""
    categories, indices = np.unique(values, return_inverse=True)
    if not 1 < len(categories) <= _MAX_CATEGORIES:
        return None
    if values.dtype == bool:
        return compute_fisher_p_value([count_stratum(values, has_failed)]), Condition(name, (True,))
    shots, failures = np.bincount(indices), np.bincount(indices, has_failed)
    order = np.argsort(-failures / shots, kind="stable")
    size = 1 + int(_compute_likelihoods(failures[order].cumsum(), shots[order].cumsum(), has_failed).argmax())
    p_value = compute_fisher_p_value([count_stratum(np.isin(indices, order[:size]), has_failed)])
    # Each size of set has an equal part of the significance level, which its sets share.
    p_value *= (len(categories) - 1) * math.comb(len(categories), size)
    return p_value, Condition(name, tuple(sorted(categories[order[:size]].tolist())))


def _find_condition(columns: Columns, has_failed: Mask, alpha: float) -> Condition | None:
    """Return the most significant condition on one of `columns`, or None if none reaches `alpha`."""
    if has_failed.all() or not has_failed.any():
        return None
    candidates = []
    for name, values in columns.items():
        is_set = has_value(values) if values.dtype != bool else np.ones_like(values)
        find_candidate = _find_range if values.dtype.kind == "f" else _find_categories
        if candidate := find_candidate(name, values[is_set], has_failed[is_set]):
            candidates.append(candidate)
    if not candidates:
        return None
    # P-values underflow to 0 in a large run, where the likelihood then decides.
    p_value, condition = min(
        candidates,
        key=lambda item: (
            item[0],
            -_compute_likelihoods(*count_stratum(item[1].match_shots(columns), has_failed)[:2], has_failed),
        ),
    )
    return condition if p_value * len(candidates) <= alpha else None


def find_failure_regions(columns: Columns, has_failed: Mask, alpha: float) -> list[Region]:
    """Return regions with an excess of failures. Each is sought among the shots outside the earlier ones.

    If the failures do not depend on `columns`, the probability of any region is at most `alpha`. A column of
    booleans is tested only for True.
    """
    regions: list[Region] = []
    is_remaining = np.ones(len(has_failed), bool)
    while len(regions) < _MAX_REGIONS:
        conditions: dict[str, Condition] = {}
        is_inside = is_remaining.copy()
        while len(conditions) < _MAX_CONDITIONS:
            unused = {name: values[is_inside] for name, values in columns.items() if name not in conditions}
            if (condition := _find_condition(unused, has_failed[is_inside], alpha)) is None:
                break
            conditions[condition.name] = condition
            is_inside &= condition.match_shots(columns)
        if not conditions:
            break
        regions.append(tuple(conditions.values()))
        is_remaining &= ~is_inside
    return regions
