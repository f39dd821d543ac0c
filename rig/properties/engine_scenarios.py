"""Fixed sessions that take a table engine to the edges of its arithmetic, its trees and its limits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from rig.properties.programs import ProgramBuilder
from rig.properties.session import Session
from rig.properties.steps import Step
from rig.properties.tables import (
    build_boundary_ensemble,
    build_dense_program,
    build_full_tree,
    build_table,
)
from rig.properties.timing_scenarios import Scenario, Steps
from rig.relay import layout
from rig.relay.ensemble import MAX_SCORE, Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.program import Program
from rig.relay.table import SettingGroup, Table

#: Slow enough for the longest program on a microcontroller.
_RATE_HZ = 250
_INT32_MAX = 2**31 - 1
_EDGE_OPERANDS = (
    0,
    1,
    -1,
    2,
    -2,
    3,
    32767,
    -32768,
    65535,
    65536,
    46341,
    2**30,
    _INT32_MAX,
    -_INT32_MAX,
    -(2**31),
)
_NO_TREES = SettingGroup(Ensemble((), (0, 0)))
_FILLER_TREE_WORDS = 200


def _play(table: Table, codes: NDArray[np.integer], groups: Iterable[int] = (0,)) -> Steps:
    yield Step(action="upload", table=table)
    for group in groups:
        yield from (
            Step(action="start", group=group),
            Step(action="send", codes=codes),
            Step(action="finish"),
        )


def _tests_full_memory(session: Session) -> bool:
    """Return whether the device executes a table in another way once its memory is full."""
    return session.device.identity.name == "nucleo" and not session.connection.has_slow_link


def _fill_memory(session: Session, table: Table, free_bytes: int) -> Table:
    """Return `table` with a further group of trees, which leaves `free_bytes` of the device's memory free."""
    classes = table.class_count
    empty_table = build_table(table.program, [*table.groups, SettingGroup(Ensemble((), (0,) * classes))])
    word_count = (session.device.identity.table_bytes - free_bytes - len(empty_table.image)) // 4
    while True:
        tree_count, remainder = divmod(word_count, _FILLER_TREE_WORDS)
        sizes = [_FILLER_TREE_WORDS - 1] * (tree_count - 1) + [_FILLER_TREE_WORDS - 1 + remainder]
        trees = tuple(np.full(size, layout.LEAF_FLAG, np.uint32) for size in sizes)
        groups = [*table.groups, SettingGroup(Ensemble(trees, (0,) * classes))]
        filled_table = build_table(table.program, groups, table.settling_samples, rate_hz=_RATE_HZ)
        # An FPGA's memory is divided, so it holds somewhat less than its size.
        if session.can_load(filled_table) or tree_count <= 1:
            return filled_table
        word_count -= word_count // 20


def _encode_operands(pairs: NDArray[np.int64]) -> NDArray[np.int16]:
    """Return three inputs for each 32-bit operand in `pairs`: its high half, and two parts of its low."""
    low = pairs & 0xFFFF
    first_part = np.minimum(low - 32768, 0)
    return (
        np.stack([pairs >> 16, first_part, low - 32768 - first_part], axis=2).reshape(-1, 6).astype(np.int16)
    )


def _build_operation_table(operations: Sequence[tuple[Op, int, int]]) -> Table:
    """Return a table that outputs every bit of each (op, shift, factor) on the operands in its inputs."""
    builder = ProgramBuilder(6)
    operands = []
    for first_input in (0, 3):
        high, first_part, second_part = builder.input_cells[first_input : first_input + 3]
        low = builder.add_operation(
            Op.ADD, builder.add_operation(Op.ADD, first_part, second_part), builder.half_cell
        )
        operands.append(
            builder.add_operation(Op.ADD, builder.add_operation(Op.MUL, high, builder.unit_cell), low)
        )
    a, b = operands
    for index, (op, shift, factor) in enumerate(operations):
        feature = 2 * index % (layout.MAX_FEATURES - 1)
        if op == Op.OUTPUT:
            builder.add_output(feature, a, factor, shift)
        else:
            second = factor if op == Op.SCALE else a if factor else b
            builder.add_full_output(feature, builder.add_operation(op, a, second, shift))
    return build_table(builder.build_program(), [_NO_TREES], rate_hz=_RATE_HZ)


def _draw_operands(rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    """Return values of every magnitude, a third of them beside a power of two."""
    bit_counts = rng.integers(0, 32, count)
    powers = (1 << bit_counts) + rng.integers(-1, 2, count)
    values = np.where(rng.random(count) < 1 / 3, powers, rng.integers(0, 2**31, count) >> bit_counts)
    return (values * rng.choice([1, 1, -1], count)).clip(-(2**31), _INT32_MAX)


def _play_operations(
    session: Session, operations: Sequence[tuple[Op, int, int]], pairs: NDArray[np.int64]
) -> Steps:
    table, codes = _build_operation_table(operations), _encode_operands(pairs)
    yield from _play(table, codes)
    # With its memory full, a microcontroller interprets the program instead of translating it.
    if _tests_full_memory(session):
        yield from _play(_fill_memory(session, table, 0), codes)


def compute_edge_cases(session: Session) -> Steps:
    """Every operation at every shift, on the operands at which it rounds or saturates."""
    rng = np.random.default_rng(0)
    edge_pairs = np.array(list(product(_EDGE_OPERANDS, repeat=2)))
    pairs = np.vstack([edge_pairs, _draw_operands(rng, 200).reshape(-1, 2)])
    simple_ops = (Op.ADD, Op.SUB, Op.DIV, Op.SQRT, Op.MIN, Op.MAX, Op.ABS, Op.GATE)
    # A factor marks an operation whose operands are the same cell.
    operations = [(op, 0, is_same) for op in simple_ops for is_same in (0, 1)]
    operations += [(Op.MUL, shift, is_same) for shift in range(32) for is_same in (0, 1)]
    for shift in range(32):
        operations += [(Op.OUTPUT, shift, factor) for factor in (1, -1, 32767, -32768, 12345)]
    yield from _play_operations(session, operations, pairs)

    scalings = []
    for shift in range(32):
        powers = (sign << max(shift + offset, 0) for sign in (1, -1) for offset in (-1, 0, 1))
        factors = {32767, -32768, int(rng.integers(-32768, 32768)), *powers} | (
            {0, 3, -3} if shift < 3 else set()
        )
        scalings += [(Op.SCALE, shift, factor) for factor in sorted(factors) if -32768 <= factor <= 32767]
    values = np.append(_EDGE_OPERANDS, _draw_operands(rng, 60))
    for operations in (scalings[::2], scalings[1::2]):
        yield from _play_operations(session, operations, np.column_stack([values, values]))


def round_quotients_and_roots(session: Session) -> Steps:
    """Quotients and square roots that are whole numbers, or just beside one."""
    rng, count = np.random.default_rng(1), 600
    divisors = np.abs(_draw_operands(rng, count)).clip(1, _INT32_MAX)
    dividends = -(-divisors * rng.integers(0, 32769, count) >> layout.QUOTIENT_BITS) - rng.integers(
        0, 2, count
    )
    roots = np.append(
        rng.integers(1, 46341, count // 2),
        rng.integers(1, 46341, count // 2) >> rng.integers(0, 15, count // 2),
    )
    pairs = np.vstack(
        [
            np.column_stack([dividends * rng.choice([1, -1], count), divisors]),
            np.column_stack([roots**2 - rng.integers(0, 2, count), divisors]),
            np.abs(_draw_operands(rng, 2 * count)).clip(max=_INT32_MAX).reshape(-1, 2),
        ]
    )
    yield from _play(_build_operation_table([(Op.DIV, 0, 0), (Op.SQRT, 0, 0)]), _encode_operands(pairs))


def _build_input_program(input_count: int, feature_count: int) -> Program:
    builder = ProgramBuilder(input_count)
    for feature in range(feature_count):
        builder.add_output(feature, builder.input_cells[feature % input_count] + feature // input_count)
    return builder.build_program()


def traverse_trees(session: Session) -> Steps:
    """Trees of each depth and number, with thresholds that samples meet and scores that tie."""
    rng = np.random.default_rng(2)
    codes = rng.choice([-32768, -32767, -1, 0, 1, 255, 256, 32766, 32767], (50, 4))
    # One more group may fill the memory.
    program, group_count = _build_input_program(4, 4), layout.MAX_GROUPS - 1
    for classes in (2, 3, 5, layout.MAX_CLASSES):
        shapes = [(3, depth) for depth in range(14)]
        shapes += [(count, 2) for count in (0, 1, 2, 15, 16, 17, 33, 50, 100, 260)]
        ensembles = [
            build_boundary_ensemble(codes.astype(np.int16), classes, *shape, int(rng.integers(2**16)))
            for shape in shapes
        ]
        for first in range(0, len(ensembles), group_count):
            groups = [
                SettingGroup(ensemble, int(rng.integers(1, 2**classes)), 1, 1)
                for ensemble in ensembles[first : first + group_count]
            ]
            table = build_table(program, groups, rate_hz=_RATE_HZ)
            yield from _play_groups(table, codes)
            # With its memory full, a microcontroller traverses the trees without translating them.
            if _tests_full_memory(session) and classes in (2, 5):
                yield from _play_groups(_fill_memory(session, table, 0), codes)


def share_splits(session: Session) -> Steps:
    """Trees that begin with the same splits, with ever less memory for the code that shares them."""
    rng = np.random.default_rng(5)
    codes = rng.integers(-32768, 32768, (100, 4)).astype(np.int16)
    groups = [SettingGroup(build_boundary_ensemble(codes, 3, 24, 5, seed), 2, 1, 1) for seed in range(7)]
    table = build_table(_build_input_program(4, 4), groups, rate_hz=_RATE_HZ)
    yield from _play_groups(table, codes)
    for free_bytes in (3000, 5000, 8000) if _tests_full_memory(session) else ():
        yield from _play_groups(_fill_memory(session, table, free_bytes), codes[:40])


def _play_groups(table: Table, codes: NDArray[np.integer]) -> Steps:
    """Play `codes` in each group of `table`, in one shot."""
    yield from (Step(action="upload", table=table), Step(action="start"))
    for group in range(len(table.groups)):
        yield from (Step(action="switch", group=group), Step(action="send", codes=codes))
    yield Step(action="finish")


def _build_contest_group(
    classes: int, roots: list[Split | Leaf], first_bias: int, last_bias: int
) -> SettingGroup:
    """Return a group that trips while the last of `classes` has the highest score."""
    bias = [first_bias, *[min(first_bias, last_bias)] * (classes - 2), last_bias]
    return SettingGroup(Ensemble.from_nodes(roots, bias), 1 << classes - 1, 1, 1)


def score_extremes(session: Session) -> Steps:
    """The extremes of biases and leaves, leaves that add to several classes, and trees that need jumps."""
    rng = np.random.default_rng(3)
    codes = rng.integers(-32768, 32768, (60, 2)) >> rng.integers(0, 16, (60, 2))
    program = _build_input_program(2, 2)
    for classes in (2, 3, layout.MAX_CLASSES):
        top, max_value = classes - 1, (1 << layout.LEAF_BITS - layout.count_class_bits(classes)) - 1
        other_scores = {} if classes == 2 else {1: 1}
        create_group = partial(_build_contest_group, classes)
        stump = Split(0, 0, Leaf({top: max_value - 1}), Leaf({top: max_value}))
        chain = Split(1, -1, Leaf({top: 3 * max_value} | other_scores), Leaf({top: 3 * max_value + 1}))
        wide_trees = [build_full_tree(depth, 2, classes, depth) for depth in (7, 9)]
        groups = [
            create_group([stump], max_value - 1, 0),
            create_group(
                [stump],
                MAX_SCORE - max_value * (classes > 2) - 1,
                MAX_SCORE - max_value * (1 + (classes > 2)),
            ),
            create_group([stump], -(2**31) + max_value - 1, -(2**31)),
            create_group([stump] * 40, 40 * max_value - 21, -20),
            create_group([Leaf({}), stump], MAX_SCORE - max_value, -(2**31)),
            create_group([stump], -(2**31), 5),
            create_group([chain, chain, Leaf({top: 1})], 6 * max_value + 1, 0),
            create_group(wide_trees, 2**16 * (classes == 2), 0),
        ]
        yield from _play_groups(build_table(program, groups, rate_hz=_RATE_HZ), codes)


def skip_far(session: Session) -> Steps:
    """The longest skips of tests and leaves, and jumps of each size, over words that must not count."""
    codes, program = np.array([[-1], [0], [1]]), _build_input_program(1, 1)
    threshold_field, unused_leaf = 32767 << 8, 9 << 1 | layout.LEAF_FLAG

    def build_group(first_word: int, distance: int) -> SettingGroup:
        """Class 1 wins if the test selects its second child, at `distance` words after `first_word`."""
        test = [1 << layout.SKIP_SHIFT | threshold_field, layout.LEAF_FLAG, 1 << 1 | layout.LEAF_FLAG]
        words = [first_word, *[unused_leaf] * (distance - 1), *(test if first_word & 0xFF else test[1:])]
        return SettingGroup(Ensemble((np.array(words, np.uint32),), (0, 0)), 2, 1, 1)

    tests = [(skip << layout.SKIP_SHIFT | threshold_field, skip) for skip in (127, 128, 253, layout.MAX_SKIP)]
    leaves = [(skip << layout.SKIP_SHIFT | layout.LEAF_FLAG, skip) for skip in (1, 128, 255)]
    jumps = [(distance << 8 | layout.JUMP_TAG, distance) for distance in (1, 255, 256, 257, 513)]
    for first_words in (tests + leaves, jumps):
        table = build_table(program, [build_group(*entry) for entry in first_words], rate_hz=_RATE_HZ)
        yield from _play_groups(table, codes)


def decide_by_last_trees(session: Session) -> Steps:
    """Votes that only the first or only the last trees give, which an early end must not miscount."""
    tree_count, program = 48, _build_input_program(2, 2)
    # Tree k votes if the first input is above k, or the second above the number of later trees.
    counts = np.arange(tree_count + 1)
    codes = np.vstack([np.column_stack([counts, 0 * counts]), np.column_stack([0 * counts, counts])])
    for classes, value in ((2, 1), (2, 2**22), (3, 1), (5, 2**18)):
        vote = Leaf({classes - 1: value})
        roots: list[Split | Leaf] = [
            Split(0, k, Split(1, tree_count - 1 - k, Leaf({}), vote), vote) for k in range(tree_count)
        ]
        biases = (0, 5 * value, 12 * value - 1, 19 * value, 24 * value, 41 * value - 1, 48 * value - 1)
        groups = [_build_contest_group(classes, roots, bias, 0) for bias in biases]
        table = build_table(program, groups, rate_hz=_RATE_HZ)
        yield from _play_groups(table, codes)
        if _tests_full_memory(session) and value > 1:
            yield from _play_groups(_fill_memory(session, table, 0), codes)


def traverse_many_trees(session: Session) -> Steps:
    """So many trees that one further instruction in each exceeds the time bound. No vote ends early."""
    codes, program = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), _build_input_program(2, 2)
    for classes in (2, 5):
        rival = Leaf({} if classes == 2 else {0: 1})
        roots: list[Split | Leaf] = [
            Split(k % 2, -(k // 2 % 2), rival, Leaf({classes - 1: 1})) for k in range(1800)
        ]
        group = _build_contest_group(classes, roots, 900 * (classes == 2), 0)
        yield from _play(build_table(program, [group], rate_hz=_RATE_HZ), codes)


def traverse_deep_trees(session: Session) -> Steps:
    """Hundreds of trees of each depth in a full memory. A further step in each exceeds the time bound."""
    if not _tests_full_memory(session):
        return
    codes, program = np.array([[-1, -1], [1, -1], [-1, 1]]), _build_input_program(2, 2)
    for depths in ((1, 2, 3, 4, 5), (6, 7, 8), (9, 10)):
        groups = []
        for depth in depths:
            roots: list[Split | Leaf] = [Leaf({1: 1})] * 2
            for _ in range(depth):
                roots = [Split(feature, 0, Leaf({}), root) for feature, root in enumerate(roots)]
            pair = Ensemble.from_nodes(roots, (0, 0)).trees
            # Only the last tree decides the vote of the last sample.
            groups.append(SettingGroup(Ensemble(pair * 190, (189, 0)), 2, 1, 1))
        yield from _play_groups(_fill_memory(session, build_table(program, groups), 0), codes)


def fill_memory_with_trees(session: Session) -> Steps:
    """As many small trees as the device holds. The score is exact, so one lost or damaged tree shows."""
    if session.connection.has_slow_link:
        return
    codes, program = np.array([[0, 0], [0, 1]]), _build_input_program(2, 2)
    ladders: list[Split | Leaf] = [Leaf({1: 1})]
    for _ in range(9):
        ladders.append(Split(0, 0, ladders[-1], Leaf({1: 5})))
    *ladder_trees, deciding_tree = Ensemble.from_nodes(
        [*ladders, Split(1, 0, Leaf({}), Leaf({1: 1}))], (0, 0)
    ).trees

    def build_filled_table(depths: Sequence[int], count: int) -> Table:
        trees = (*(ladder_trees[depth] for depth in depths[:count]), deciding_tree)
        return build_table(program, [SettingGroup(Ensemble(trees, (count, 0)), 2, 1, 1)], rate_hz=_RATE_HZ)

    for seed in range(3):
        depths = np.random.default_rng(seed).integers(2 * seed, len(ladders), 4096).tolist()
        # The largest count that fits, found one bit at a time.
        count = 0
        for bit in reversed(range(12)):
            count += session.can_load(build_filled_table(depths, count + (1 << bit))) << bit
        yield from _play(build_filled_table(depths, count), codes)


def reach_limits(session: Session) -> Steps:
    """The most inputs, features, instructions and bytes, and the longest delays."""
    rng = np.random.default_rng(4)
    codes = rng.integers(-32768, 32768, (2 * layout.RING_CELLS + 300, layout.MAX_INPUTS))
    program = _build_input_program(layout.MAX_INPUTS, layout.MAX_FEATURES)
    stumps = [Split(feature, 0, Leaf({}), Leaf({1: 1})) for feature in range(layout.MAX_FEATURES)]
    group = SettingGroup(Ensemble.from_nodes(stumps, (layout.MAX_FEATURES // 2, 0)), 2, 1, 1)
    output_count = len(session.device.identity.output_names)
    output_features = [layout.MAX_FEATURES - 1 - 18 * index for index in range(output_count - 1)]
    yield from _play(build_table(program, [group], 2, output_features, _RATE_HZ), codes[:30], (0, 0))

    # Each cell is read before the first sample has written it, also in a second shot.
    builder = ProgramBuilder(1)
    for feature, delay in enumerate((0, 1, 7, 8, 255, 256, 257, 511, 1016, 1022, 1023)):
        builder.add_output(feature, builder.input_cells[0] + delay)
    feedback_program = np.array([(Op.INPUT, 0, 0, 0, 0), (Op.OUTPUT, 0, 0, 0, 1)][::-1], layout.INSTRUCTION)
    for program in (builder.build_program(), Program(feedback_program, 0, 1, 1)):
        yield from _play(build_table(program, [_NO_TREES]), codes[:, :1], (0, 0))

    for setup_count in (0, 300, layout.MAX_INSTRUCTIONS):
        program = build_dense_program(2, 60, setup_count, use_unreduced_operands=True)
        instructions = np.resize(program.instructions, layout.MAX_INSTRUCTIONS)
        program = replace(program, instructions=instructions, setup_count=setup_count)
        table = build_table(program, [_NO_TREES], rate_hz=_RATE_HZ)
        # A microcontroller translates as much of the program as its free memory holds.
        for free_bytes in (3000, 12_000) if _tests_full_memory(session) else (0,)[: setup_count == 0]:
            yield from _play(_fill_memory(session, table, free_bytes), codes[:8, :2])
        yield from _play(table, codes[:8, :2])
    empty_program = Program(np.empty(0, layout.INSTRUCTION), 0, 1, 0)
    yield from _play(build_table(empty_program, [_NO_TREES]), codes[:3, :1])


SCENARIOS: tuple[Scenario, ...] = (
    compute_edge_cases,
    round_quotients_and_roots,
    score_extremes,
    skip_far,
    decide_by_last_trees,
    share_splits,
    traverse_many_trees,
    reach_limits,
    traverse_trees,
    traverse_deep_trees,
    fill_memory_with_trees,
)
