"""The Nucleo-F401RE and F446RE: the firmware's table memory, and its worst-case time for one sample.

Costs are worst-case instruction counts of the shipped image. Tests check them against an emulator's counts.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rig.relay.boards import BoardFit, MemoryUsage
from rig.relay.ensemble import Ensemble
from rig.relay.layout import JUMP_TAG, LEAF_FLAG, SKIP_SHIFT, Op
from rig.relay.table import Table
from rig.relay.threaded_code import ARGMAX_COST, SCORE_RESET_COST, list_threaded_codes

FLASH_START, FLASH_BYTES = 0x0800_0000, 512 * 1024
RAM_START, RAM_BYTES = 0x2000_0000, 96 * 1024
TICK_HZ = 84_000_000
CYCLES_PER_INSTRUCTION = 2
TABLE_BYTES = 80 * 1024
#: Without threaded code, the trees form this many stages. Up to this depth, a traversal has no branch.
STAGE_COUNT = 16
UNROLLED_STEPS = 10
#: Entering and leaving a handler; and one conversion, 27 cycles of a quarter of the clock.
INTERRUPT_TICKS = 24
CONVERSION_TICKS = 108

#: The cost of each operation in the interpreter.
OP_INSTRUCTIONS = {
    **{Op.INPUT: 8, Op.CONST: 7, Op.ADD: 12, Op.SUB: 11, Op.MUL: 22, Op.SCALE: 20, Op.DIV: 37},
    **{Op.SQRT: 29, Op.MIN: 13, Op.MAX: 14, Op.ABS: 20, Op.GATE: 12, Op.OUTPUT: 24},
}
#: The most instructions and bytes of each operation as machine code, which follows the image in memory.
NATIVE_OP_INSTRUCTIONS = {
    **{Op.INPUT: 2, Op.CONST: 3, Op.ADD: 4, Op.SUB: 4, Op.MUL: 9, Op.SCALE: 9, Op.DIV: 35},
    **{Op.SQRT: 28, Op.MIN: 6, Op.MAX: 6, Op.ABS: 5, Op.GATE: 6, Op.OUTPUT: 11},
}
NATIVE_OP_BYTES = {
    **{Op.INPUT: 8, Op.CONST: 12, Op.ADD: 16, Op.SUB: 16, Op.MUL: 34, Op.SCALE: 34, Op.DIV: 14},
    **{Op.SQRT: 10, Op.MIN: 18, Op.MAX: 18, Op.ABS: 20, Op.GATE: 18, Op.OUTPUT: 42},
}
_NATIVE_RETURN_BYTES = 6
#: The free bytes that the firmware needs to translate one more operation: the largest, and the return.
NATIVE_RESERVE_BYTES = max(NATIVE_OP_BYTES.values()) + _NATIVE_RETURN_BYTES
#: Evaluating one auxiliary output, and its share of driving their pins.
_AUXILIARY_OUTPUT_INSTRUCTIONS = 22
#: From a sample's instant to the trip pin, apart from the program and the trees.
_DECISION_INSTRUCTIONS = 190
#: After the decision: the status, and moving the ring, which falls on one sample in 256.
_POST_DECISION_INSTRUCTIONS = 1500
#: The link's work for one sample and for each of its bytes, with their part of the frame and the reply.
_LINK_SAMPLE_INSTRUCTIONS, _LINK_BYTE_INSTRUCTIONS = 400, 100
#: The longest piece of link work in a shot that a sample on the timer can wait for; and six conversions.
_MAX_BLOCKING_INSTRUCTIONS, _CONVERSION_INSTRUCTIONS = 1000, 400
#: The fraction of processor time that the receive interrupt takes while bytes arrive without a pause.
_INTERRUPT_LOAD = 0.1


@dataclass(frozen=True)
class _TraversalCosts:
    fixed: int
    stage: int
    tree: int
    #: A leaf word in a stage that is not unrolled.
    leaf: int


_BINARY_COSTS, _MULTICLASS_COSTS = _TraversalCosts(30, 13, 6, 11), _TraversalCosts(65, 24, 9, 14)
_UNROLLED_STEP_COST, _LOOPED_STEP_COST, _LOOPED_TREE_COST = 4, 8, 5


def _compute_worst_paths(words: list[int], leaf_cost: int) -> NDArray[np.int64]:
    """Return for each word the maximum cost of a path from it, and its unrolled step count."""
    costs, step_counts = [0] * len(words), [0] * len(words)
    for index in reversed(range(len(words))):
        word = words[index]
        low = index + (word >> SKIP_SHIFT)
        if word & LEAF_FLAG:
            costs[index] = leaf_cost + costs[low]
            step_counts[index] = 0 if low == index else UNROLLED_STEPS + 1
        elif word & 0xFF == JUMP_TAG:
            costs[index] = _LOOPED_STEP_COST + costs[index + (word >> 8)]
            step_counts[index] = UNROLLED_STEPS + 1
        else:
            costs[index] = _LOOPED_STEP_COST + max(costs[low], costs[low + 1])
            step_counts[index] = 1 + max(step_counts[low], step_counts[low + 1])
    return np.array([costs, step_counts], np.int64).T


def count_tree_instructions(ensemble: Ensemble, free_bytes: int) -> int:
    """Return the maximum instruction count of `ensemble`, with at least `free_bytes` for threaded code."""
    costs = _BINARY_COSTS if ensemble.class_count == 2 else _MULTICLASS_COSTS
    worst_paths = _compute_worst_paths(ensemble.words.tolist(), costs.leaf)[ensemble.tree_offsets[:-1]]
    step_counts, max_cost = worst_paths[:, 1], 0
    if (step_counts <= UNROLLED_STEPS).all():
        # The firmware may have more memory, and so select an earlier form.
        for code in list_threaded_codes(ensemble, step_counts):
            max_cost = max(max_cost, code.instruction_count)
            if code.size_bytes <= free_bytes:
                return max_cost
    return max(max_cost, _count_staged_instructions(ensemble, costs, worst_paths))


def _count_staged_instructions(
    ensemble: Ensemble, costs: _TraversalCosts, worst_paths: NDArray[np.int64]
) -> int:
    trees_per_stage = max(1, math.ceil(len(worst_paths) / STAGE_COUNT))
    stage_offsets, total = range(0, len(worst_paths), trees_per_stage), costs.fixed
    if ensemble.class_count > 2:
        argmax_count = 1 + sum(
            2 * stage_index >= len(stage_offsets) for stage_index in range(0, len(stage_offsets), 2)
        )
        total += (SCORE_RESET_COST + argmax_count * ARGMAX_COST) * ensemble.class_count
    for offset in stage_offsets:
        stage = worst_paths[offset : offset + trees_per_stage]
        steps = max(1, int(stage[:, 1].max()))
        if steps <= UNROLLED_STEPS:
            total += costs.stage + len(stage) * (costs.tree + _UNROLLED_STEP_COST * steps)
        else:
            total += costs.stage + len(stage) * _LOOPED_TREE_COST + int(stage[:, 0].sum())
    return total


def _plan_program(table: Table) -> tuple[NDArray[np.int64], int]:
    """Return the maximum cost of each operation, and the minimum bytes that their machine code leaves free.

    Operations are machine code while memory lasts, and then interpreted.
    """
    native_bytes, native_costs, interpreted_costs = (
        np.array([values[op] for op in Op])[table.program.instructions["op"]]
        for values in (NATIVE_OP_BYTES, NATIVE_OP_INSTRUCTIONS, OP_INSTRUCTIONS)
    )
    free_bytes = TABLE_BYTES - len(table.image) - (np.cumsum(native_bytes) - native_bytes)
    return (
        np.where(free_bytes >= NATIVE_RESERVE_BYTES, native_costs, interpreted_costs),
        TABLE_BYTES - len(table.image) - int(native_bytes.sum()) - _NATIVE_RETURN_BYTES,
    )


def count_decision_instructions(table: Table) -> int:
    """Return the maximum instructions from a sample instant to the trip pin, without interrupts."""
    costs, free_bytes = _plan_program(table)
    bytes_per_group = free_bytes // 4 // len(table.groups) * 4
    tree_cost = max(count_tree_instructions(group.ensemble, bytes_per_group) for group in table.groups)
    # The first sample runs the setup too, but it reaches the trees only if nothing has to settle.
    first_sample_cost, later_sample_cost = int(costs.sum()), int(costs[table.program.setup_count :].sum())
    fixed_cost = _DECISION_INSTRUCTIONS + _AUXILIARY_OUTPUT_INSTRUCTIONS * len(table.output_features)
    return fixed_cost + max(
        first_sample_cost + tree_cost * (table.settling_samples == 0), later_sample_cost + tree_cost
    )


@dataclass(frozen=True)
class Nucleo:
    name: str = "nucleo"
    toolchain_module: str = "rig.bench.firmware"

    def evaluate_fit(self, table: Table) -> BoardFit:
        instruction_s = CYCLES_PER_INSTRUCTION / TICK_HZ / (1 - _INTERRUPT_LOAD)
        decision_cost = count_decision_instructions(table)
        link_cost = max(
            _MAX_BLOCKING_INSTRUCTIONS,
            _LINK_SAMPLE_INSTRUCTIONS + 2 * table.program.input_count * _LINK_BYTE_INSTRUCTIONS,
        )
        return BoardFit(
            board=self.name,
            memory=(MemoryUsage(len(table.image), TABLE_BYTES, "bytes"),),
            latency_s=(decision_cost + _MAX_BLOCKING_INSTRUCTIONS + _CONVERSION_INSTRUCTIONS) * instruction_s,
            busy_s=(decision_cost + _POST_DECISION_INSTRUCTIONS + link_cost) * instruction_s,
            period_s=1 / table.acquisition.rate_hz,
            basis=f"at {TICK_HZ // 10**6} MHz and {CYCLES_PER_INSTRUCTION} cycles an instruction",
        )


BOARDS = (Nucleo(),)
