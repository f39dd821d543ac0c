"""The two inner loops of a time step as LLVM vector code, because numba does not vectorise loops this short.

LLVM splits the vectors for the processor at hand.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rig.simulation.modes import Array, jit_internal

#: The values in one vector, which fill a cache line.
LANE_COUNT = 8
#: The rows of a block of a matrix, and the columns of a group. Each has its own sum, so that none waits.
BLOCK_ROWS, GROUP_SIZE = 3 * LANE_COUNT, 2
TAP_COUNT = 4

_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_INDEX = ir.IntType(64)


@jit_internal
def allocate_aligned(size: int) -> Array:
    """Return `size` zeros that start on a cache line."""
    buffer = np.zeros(size + LANE_COUNT)
    start = -np.int64(buffer.ctypes.data) // 8 % LANE_COUNT
    return buffer[start : start + size]


class _VectorBuilder:
    """Emits code on contiguous arrays. An address is an offset plus (index, constant factor) terms."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        self._builder = builder
        #: The data pointer of each array, and each other argument as it is.
        self.arguments = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def locate(self, data: Any, *terms: tuple[Any, int], offset: int = 0) -> Any:
        index = _INDEX(offset)
        for value, factor in terms:
            index = self._builder.add(index, self._builder.mul(value, _INDEX(factor)))
        return self._builder.gep(data, [index])

    def load_vector(self, address: Any) -> Any:
        return self._builder.load(self._builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    def store_vector(self, vector: Any, address: Any) -> None:
        self._builder.store(vector, self._builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    def broadcast_value(self, address: Any) -> Any:
        vector = self._builder.insert_element(_VECTOR(None), self._builder.load(address), ir.IntType(32)(0))
        return self._builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))

    def add_product(self, total: Any, left: Any, right: Any) -> Any:
        product = self._builder.fmul(left, right, flags=("contract",))
        return self._builder.fadd(total, product, flags=("contract",))


@intrinsic
def multiply_block(
    _: Any, start: Any, stop: Any, columns: Any, values: Any, vector: Any, product: Any, row: Any
) -> Any:
    """Write the groups `start` up to `stop` of a `BlockMatrix`, times `vector`, at `row` of `product`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _VectorBuilder(context, builder, signature, arguments)
        start, stop, columns, values, vector, product, row = code.arguments
        offsets = range(0, BLOCK_ROWS, LANE_COUNT)
        sums = [
            [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in offsets] for _ in range(GROUP_SIZE)
        ]
        with cgutils.for_range(builder, stop, start=start) as group:
            for member, totals in enumerate(sums):
                column = builder.load(code.locate(columns, (group.index, GROUP_SIZE), offset=member))
                factor = code.broadcast_value(code.locate(vector, (column, 1)))
                entry = code.locate(
                    values, (group.index, GROUP_SIZE * BLOCK_ROWS), offset=member * BLOCK_ROWS
                )
                for offset, total in zip(offsets, totals, strict=True):
                    entries = code.load_vector(code.locate(entry, offset=offset))
                    builder.store(code.add_product(builder.load(total), entries, factor), total)
        for offset, first, second in zip(offsets, *sums, strict=True):
            result = builder.fadd(builder.load(first), builder.load(second))
            code.store_vector(result, code.locate(product, (row, 1), offset=offset))

    return types.void(start, stop, columns, values, vector, product, row), generate_code


@intrinsic
def filter_waves(
    _: Any, waves: Any, weights: Any, history: Any, row_start: Any, width: Any, port: Any
) -> Any:
    """Append the `waves` of `LANE_COUNT` ports from `port` on to the row of `history` at `row_start`.

    A row has three parts of `width` values: the waves, their filter by the first `TAP_COUNT` rows of
    `weights`, and their running sum weighted by the last row.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _VectorBuilder(context, builder, signature, arguments)
        waves, weights, history, row_start, width, port = code.arguments
        present, wave = (
            code.locate(history, (row_start, 1), (port, 1)),
            code.load_vector(code.locate(waves, (port, 1))),
        )
        *taps, mean_weight = (
            code.load_vector(code.locate(weights, (port, 1), (width, tap))) for tap in range(TAP_COUNT + 1)
        )
        filtered = _VECTOR(None)
        for lag in range(1, TAP_COUNT):
            filtered = code.add_product(
                filtered, taps[lag], code.load_vector(code.locate(present, (width, -3 * lag)))
            )
        previous_sum = code.load_vector(code.locate(present, (width, -1)))
        parts = (
            wave,
            code.add_product(filtered, taps[0], wave),
            code.add_product(previous_sum, mean_weight, wave),
        )
        for index, part in enumerate(parts):
            code.store_vector(part, code.locate(present, (width, index)))

    return types.void(waves, weights, history, row_start, width, port), generate_code
