"""The grid of a type test: every combination of some parameters' values, each repeated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.settings import Settings
from rig.simulation.parameters import evaluate_constant

MAX_SHOTS = 10_000_000


@dataclass(frozen=True)
class Grid:
    #: The last parameter changes fastest.
    values: Mapping[str, list[float] | list[str]]
    repeats: int

    @classmethod
    def from_section(
        cls, table: Mapping[str, list[Any]], repeats: float | str, settings: Settings, location: str
    ) -> Self:
        """Return the grid of a kind's `grid` table and `repeats`, evaluated with `settings`."""
        values: dict[str, list[float] | list[str]] = {}
        for name, items in table.items():
            if not items:
                raise InputError(f"{location}: grid.{name}: needs at least one value.")
            if all(isinstance(item, str) and item.isidentifier() and item not in settings for item in items):
                values[name] = items
            else:
                values[name] = [
                    evaluate_constant(item, settings, f"{location}: grid.{name}") for item in items
                ]
        repeat_count = evaluate_constant(repeats, settings, f"{location}: repeats")
        if repeat_count < 1 or repeat_count % 1:
            raise InputError(f"{location}: repeats must be a whole number from 1, not {repeat_count:g}.")
        grid = cls(values, int(repeat_count))
        if grid.size > MAX_SHOTS:
            raise InputError(
                f"{location}: its grid has {grid.size:,} shots, above the limit of {MAX_SHOTS:,}."
            )
        return grid

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values())) * self.repeats

    def get_points(self, shot_indices: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        """Return each parameter's values for the shots `shot_indices`, which count within this grid."""
        *axis_indices, _ = np.unravel_index(shot_indices, [*map(len, self.values.values()), self.repeats])
        return {
            name: np.array(items)[indices]
            for (name, items), indices in zip(self.values.items(), axis_indices, strict=True)
        }
