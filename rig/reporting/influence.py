"""Selection of the event parameters that most influence misoperations or the operate time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_BINS = 10
_SHOTS_PER_BIN = 15
_MAX_CATEGORIES = 16


def has_value(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of the `values` that are set. An event has no value for another kind's parameters."""
    return np.isfinite(values) if values.dtype.kind == "f" else values != ""


@dataclass(frozen=True)
class Bins:
    """Bin edges of a continuous parameter, or the distinct values of a categorical one."""

    edges_or_categories: NDArray[Any]
    continuous: bool
    logarithmic: bool = False

    def __len__(self) -> int:
        return len(self.edges_or_categories) - 1 if self.continuous else len(self.edges_or_categories)

    def _find_bin_indices(self, values: NDArray[Any]) -> NDArray[np.intp]:
        """Return the bin index of each of `values`, or `len(self)` for a value that is in no bin."""
        has_bin = has_value(values) if self.continuous else np.isin(values, self.edges_or_categories)
        return np.where(
            has_bin,
            np.searchsorted(
                self.edges_or_categories[1:-1] if self.continuous else self.edges_or_categories, values
            ),
            len(self),
        )

    def sum_by_bin(
        self, values: NDArray[Any], weights: NDArray[np.float64] | None = None
    ) -> NDArray[np.float64]:
        return np.bincount(self._find_bin_indices(values), weights, len(self) + 1)[:-1].astype(float)

    def compute_bin_effects(self, values: NDArray[Any], weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return, for each of `values`, the mean of `weights` in its bin minus the overall mean."""
        sums, counts = self.sum_by_bin(values, weights), self.sum_by_bin(values)
        return np.append(sums / counts.clip(1) - sums.sum() / counts.sum(), 0)[self._find_bin_indices(values)]

    @property
    def centres(self) -> NDArray[Any]:
        if not self.continuous:
            return self.edges_or_categories
        low, high = self.edges_or_categories[:-1], self.edges_or_categories[1:]
        return np.sqrt(low * high) if self.logarithmic else (low + high) / 2


def build_bins(values: NDArray[Any]) -> Bins | None:
    """Return bins for `values`, or None if they are constant or are text with too many distinct values."""
    values = values[has_value(values)]
    distinct = np.unique(values)
    is_categorical = values.dtype.kind != "f" or len(values) >= 2 * len(distinct)
    if 1 < len(distinct) <= _MAX_CATEGORIES and is_categorical:
        return Bins(distinct, continuous=False)
    if len(distinct) <= 1 or values.dtype.kind != "f":
        return None
    low, high = distinct[0], distinct[-1]
    logarithmic = bool(0 < 10 * low <= high and np.median(values) < low + (high - low) / 5)
    bin_count = min(max(len(values) // _SHOTS_PER_BIN, 2), _MAX_BINS)
    return Bins((np.geomspace if logarithmic else np.linspace)(low, high, bin_count + 1), True, logarithmic)


def select_influential_parameters(
    columns: Mapping[str, NDArray[Any]], target: NDArray[Any], kinds: NDArray[np.str_], max_count: int
) -> dict[str, Bins]:
    """Select up to `max_count` of `columns` that best explain `target`, by forward stepwise selection.

    The mean of each of `kinds` is subtracted first, so that a parameter that only identifies a kind is not
    selected.
    """
    candidates = {name: bins for name, values in columns.items() if (bins := build_bins(values)) is not None}
    selected: dict[str, Bins] = {}
    residuals = target - target.mean()
    residuals = residuals - Bins(np.unique(kinds), continuous=False).compute_bin_effects(kinds, residuals)
    while candidates and len(selected) < max_count and residuals.var() > 1e-12:
        fits = {name: bins.compute_bin_effects(columns[name], residuals) for name, bins in candidates.items()}
        # The z-score of each chi-square statistic, if the parameter had no effect.
        scores = {
            name: (fit @ fit / residuals.var() - len(candidates[name]) + 1)
            / math.sqrt(2 * len(candidates[name]) - 2)
            for name, fit in fits.items()
        }
        best_name = max(scores, key=scores.__getitem__)
        selected[best_name], residuals = candidates.pop(best_name), residuals - fits[best_name]
    return selected
