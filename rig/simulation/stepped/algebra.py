"""Linear algebra that skips zeros: lines with a delay decouple the buses, so most entries are zero."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array, jit_inline, jit_internal
from rig.simulation.stepped.simd import BLOCK_ROWS, GROUP_SIZE, allocate_aligned, multiply_block

type Phasors = NDArray[np.complex128]


@jit_internal
def compute_rotation(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


@jit_internal
def multiply_matrices(left: Array, right: Array) -> Array:
    product = np.zeros((left.shape[0], right.shape[1]))
    for row in range(left.shape[0]):
        for inner in range(left.shape[1]):
            factor = left[row, inner]
            if factor != 0:
                for column in range(right.shape[1]):
                    product[row, column] += factor * right[inner, column]
    return product


@jit_internal
def solve_augmented(system: NDArray[Any]) -> None:
    """Solve the augmented matrix `system` in place. The solutions replace the right-hand sides."""
    size, column_count = system.shape
    for pivot in range(size):
        best_row, best_magnitude = pivot, 0.0
        for row in range(pivot, size):
            magnitude = abs(system[row, pivot].real) + abs(system[row, pivot].imag)
            if magnitude > best_magnitude:
                best_row, best_magnitude = row, magnitude
        inverse = 1 / system[best_row, pivot] if best_magnitude > 0 else 0.0
        for column in range(pivot, column_count):
            value = system[best_row, column] * inverse
            system[best_row, column] = system[pivot, column]
            system[pivot, column] = value
        for row in range(pivot + 1, size):
            factor = system[row, pivot]
            if factor != 0:
                for column in range(pivot, column_count):
                    system[row, column] -= factor * system[pivot, column]
    # Eliminating above each pivot at once would fill in the upper triangle.
    for row in range(size - 1, -1, -1):
        for solved_row in range(row + 1, size):
            factor = system[row, solved_row]
            if factor != 0:
                for column in range(size, column_count):
                    system[row, column] -= factor * system[solved_row, column]


class BlockMatrix(NamedTuple):
    """A matrix as blocks of `BLOCK_ROWS` rows, without the columns that are zero in a block."""

    #: The first group of each block, and the number of groups.
    offsets: NDArray[np.uint64]
    #: For each entry of each group: its column, and its `BLOCK_ROWS` values.
    columns: NDArray[np.uint64]
    values: Array


@jit_internal
def compress_matrix(matrix: Array) -> BlockMatrix:
    row_count, column_count = matrix.shape
    block_count, entry = (row_count + BLOCK_ROWS - 1) // BLOCK_ROWS, 0
    max_entries = block_count * (column_count + GROUP_SIZE)
    offsets, columns = np.zeros(block_count + 1, np.uint64), np.zeros(max_entries, np.uint64)
    values = allocate_aligned(max_entries * BLOCK_ROWS)
    for block in range(block_count):
        for column in range(column_count):
            has_value = False
            for row in range(min(BLOCK_ROWS, row_count - block * BLOCK_ROWS)):
                values[entry * BLOCK_ROWS + row] = value = matrix[block * BLOCK_ROWS + row, column]
                has_value |= value != 0
            columns[entry] = column
            entry += has_value
        entry += -entry % GROUP_SIZE
        offsets[block + 1] = entry // GROUP_SIZE
    return BlockMatrix(offsets, columns, values)


@jit_inline
def multiply_blocks(
    offsets: NDArray[np.uint64], columns: NDArray[np.uint64], values: Array, vector: Array, product: Array
) -> None:
    """Write a `BlockMatrix` times `vector` into `product`, which has room for whole blocks."""
    for block in range(len(offsets) - 1):
        multiply_block(  # type: ignore[call-arg]  # numba passes the first argument.
            offsets[block], offsets[block + 1], columns, values, vector, product, block * BLOCK_ROWS
        )
