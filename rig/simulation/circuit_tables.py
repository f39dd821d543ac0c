"""A batch's circuit as the arrays that both solvers take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array
from rig.simulation.stage import CLOSE_S


def build_table(
    rows: Sequence[Sequence[Any]], column_count: int, event_count: int, dtype: type = np.float64
) -> NDArray[Any]:
    """Return `rows`, whose values are scalars or per-event arrays, as an array (event, column, row)."""
    table: NDArray[Any] = np.zeros((column_count, len(rows), event_count), dtype)
    for index, row in enumerate(rows):
        for column, value in enumerate(row):
            table[column, index] = value
    return np.ascontiguousarray(table.transpose(2, 0, 1))


@dataclass(frozen=True)
class CircuitTables:
    """The first axis is the event, except in `core_branches` and `meters`."""

    node_count: int
    #: Each terminal's flat index in the incidence matrix, whose row 0 is the earth node, and its weight.
    incidence_indices: NDArray[np.int64]
    incidence_weights: Array
    branches: Array
    core_branches: NDArray[np.int64]
    cores: Array
    meters: NDArray[np.int64]
    ramps: Array

    def build_incidence(self, event: int) -> NDArray[Any]:
        """Return the matrix (node, branch) of `event`, without the earth node."""
        branch_count = self.branches.shape[2]
        size = (self.node_count + 1) * branch_count
        flat = np.bincount(self.incidence_indices[event], self.incidence_weights[event], size)
        return flat.reshape(-1, branch_count)[1:]

    def find_first_switching_s(self) -> Array:
        """Return the time of each event's first switching, or of the start of its ramp."""
        return np.minimum(np.abs(self.branches[:, CLOSE_S:]).min(axis=(1, 2)), self.ramps[:, 0])
