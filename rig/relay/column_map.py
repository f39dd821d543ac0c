"""The preprocessing of a model as a map from its input columns to the columns that its trees test."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Rows = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """Each output is a non-decreasing function of one input. Every array has one value for each output."""

    #: The index of the input.
    sources: NDArray[np.intp]
    #: From (row, input) to (row, output), with the library's own arithmetic.
    transform_rows: Callable[[Rows], Rows]
    #: The input is about `gains` times the output plus `offsets`.
    gains: NDArray[np.float64]
    offsets: NDArray[np.float64]
    #: The input value that replaces a missing one, or NaN if nothing imputes it.
    fill_values: NDArray[np.float64]

    @classmethod
    def select_columns(cls, indices: Iterable[int]) -> ColumnMap:
        sources = np.fromiter(indices, np.intp)
        count = len(sources)
        return cls(
            sources, lambda rows: rows[:, sources], np.ones(count), np.zeros(count), np.full(count, np.nan)
        )

    @classmethod
    def concatenate(cls, maps: Sequence[ColumnMap]) -> ColumnMap:
        """Return the map whose outputs are those of all `maps`, which have the same inputs."""
        return cls(
            sources=np.concatenate([part.sources for part in maps]),
            transform_rows=lambda rows: np.hstack([part.transform_rows(rows) for part in maps]),
            gains=np.concatenate([part.gains for part in maps]),
            offsets=np.concatenate([part.offsets for part in maps]),
            fill_values=np.concatenate([part.fill_values for part in maps]),
        )

    def compose(self, later: ColumnMap) -> ColumnMap:
        """Return this map followed by `later`."""
        gains, offsets, fill_values = (
            array[later.sources] for array in (self.gains, self.offsets, self.fill_values)
        )
        return ColumnMap(
            sources=self.sources[later.sources],
            transform_rows=lambda rows: later.transform_rows(self.transform_rows(rows)),
            gains=gains * later.gains,
            offsets=gains * later.offsets + offsets,
            fill_values=np.where(np.isnan(fill_values), gains * later.fill_values + offsets, fill_values),
        )

    def get_input_fill_values(self, input_count: int) -> NDArray[np.float64]:
        """Return the fill value of each input: NaN unless all its outputs impute the same value."""
        low, high = np.full(input_count, np.inf), np.full(input_count, -np.inf)
        with np.errstate(invalid="ignore"):
            np.minimum.at(low, self.sources, self.fill_values)
            np.maximum.at(high, self.sources, self.fill_values)
        return np.where(np.isclose(low, high, rtol=1e-9, atol=0), low, np.nan)
