"""Hypothesis strategies for valid tables, with programs and trees that reach the limits of the format."""

from collections.abc import Sequence

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from rig.relay import layout
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.program import Program
from rig.relay.reference import compute_features
from rig.relay.table import Feature, SettingGroup, Table, TableDescription
from rig.simulation.acquisition import Acquisition

#: Sixteen-bit values, often at the rails and around zero, where thresholds and inputs then meet exactly.
INT16_VALUES = st.sampled_from([0, 1, -1, 2, 32767, -32768, 32766]) | st.integers(-32768, 32767)
_INT32_VALUES = st.sampled_from([0, 1, -1, 2**31 - 1, -(2**31), 2**30, 2**16]) | st.integers(
    -(2**31), 2**31 - 1
)
_SHIFTS = st.sampled_from([0, 16]) | st.integers(0, 31)
_ARITHMETIC = [op for op in Op if op not in (Op.INPUT, Op.OUTPUT)]


@st.composite
def draw_program(draw: st.DrawFn, inputs: int | None = None, max_operations: int = 16) -> Program:
    """Draw operations on a few neighbouring cells, so that they read each other's current and past
    results.
    """
    inputs = inputs or draw(st.integers(1, layout.MAX_INPUTS))
    first_cell = draw(st.sampled_from([0, layout.RING_CELLS - 4]))
    written = [(first_cell + 2 * k) % layout.RING_CELLS for k in range(inputs)]
    code = [(Op.INPUT, 0, cell, 0, k) for k, cell in enumerate(written)]

    def draw_source_cell() -> int:
        cell = draw(st.sampled_from(written[::-1])) + draw(st.sampled_from([0, 0, 0, 1, 2]))
        return cell % layout.RING_CELLS

    for op in draw(st.lists(st.sampled_from(_ARITHMETIC), max_size=max_operations)):
        if op == Op.CONST:
            value = draw(_INT32_VALUES)
            a, b = value & 0xFFFF, value >> 16
        else:
            a, b = draw_source_cell(), draw(INT16_VALUES) if op == Op.SCALE else draw_source_cell()
        written.append((first_cell + draw(st.integers(0, 24))) % layout.RING_CELLS)
        code.append((op, draw(_SHIFTS) if op in (Op.MUL, Op.SCALE) else 0, written[-1], a, b))
    features = draw(st.integers(1, 6) | st.just(layout.MAX_FEATURES))
    # The low and the high half of the last results, and a few outputs at random.
    for number, cell in enumerate(written[::-1][:4] * 2):
        code.append((Op.OUTPUT, 16 * (number > 3), number % features, cell, 1))
    for _ in range(draw(st.integers(0, 3))):
        code.append(
            (
                Op.OUTPUT,
                draw(_SHIFTS),
                draw(_feature_index_strategy(features)),
                draw_source_cell(),
                draw(INT16_VALUES),
            )
        )
    setup = draw(st.just(0) | st.integers(0, len(code)))
    return Program(np.array(code, layout.INSTRUCTION), setup, inputs, features)


def _feature_index_strategy(features: int) -> st.SearchStrategy[int]:
    return st.integers(0, min(features, 6) - 1) | st.just(features - 1)


@st.composite
def draw_ensemble(draw: st.DrawFn, features: int, classes: int, max_trees: int = 6) -> Ensemble:
    """Draw small trees with ties and chains of leaves, and sometimes one so wide that it needs jumps."""
    max_leaf_value = (1 << layout.LEAF_BITS - layout.count_class_bits(classes)) - 1
    values = (
        st.integers(0, 3)
        | st.sampled_from([max_leaf_value, max_leaf_value + 1])
        | st.integers(0, max_leaf_value)
    )
    leaves = st.builds(Leaf, st.dictionaries(st.integers(int(classes == 2), classes - 1), values, max_size=2))
    numbers = _feature_index_strategy(features)
    nodes = st.recursive(
        leaves, lambda children: st.builds(Split, numbers, INT16_VALUES, children, children), max_leaves=8
    )
    roots = draw(st.lists(nodes, max_size=max_trees))
    if draw(st.integers(0, 7)) == 7:
        roots.append(build_full_tree(9, features, classes, draw(st.integers(0, 1000))))
    bias = (
        st.integers(-3, 3) | st.integers(-max_leaf_value, max_leaf_value) | st.sampled_from([-(2**31), 2**30])
    )
    return Ensemble.from_nodes(roots, draw(st.lists(bias, min_size=classes, max_size=classes)))


def build_full_tree(depth: int, features: int, classes: int, seed: int) -> Split | Leaf:
    """Return a random tree of 2^(`depth` + 1) - 1 words, for filling a memory."""
    rng = np.random.default_rng(seed)

    def build_subtree(levels: int) -> Split | Leaf:
        if levels == 0:
            return Leaf({int(rng.integers(classes == 2, classes)): int(rng.integers(1, 2**16))})
        threshold = int(rng.integers(-32768, 32768)) >> int(rng.integers(16))
        return Split(
            int(rng.integers(features)), threshold, build_subtree(levels - 1), build_subtree(levels - 1)
        )

    return build_subtree(depth)


def build_table(
    program: Program,
    groups: list[SettingGroup],
    settle: int = 0,
    output_features: Sequence[int] = (),
    rate_hz: float = 1000,
) -> Table:
    """Return a table of `program` and `groups`, with numbered names."""
    full_scale = {f"input_{k}": 32767.0 for k in range(program.input_count)}
    description = TableDescription(
        name="generated",
        acquisition=Acquisition(rate_hz=rate_hz, cutoff_hz=0.35 * rate_hz, full_scale=full_scale),
        frequency_hz=50,
        features=tuple(Feature(name=f"feature_{k}") for k in range(program.feature_count)),
        classes=tuple(f"class_{k}" for k in range(groups[0].ensemble.class_count)),
        groups=tuple(f"group_{k}" for k in range(len(groups))),
        auxiliary_outputs=tuple(f"output_{k + 1}" for k in range(len(output_features))),
    )
    return Table(program, tuple(groups), settle, description, tuple(output_features))


def _output_features_strategy(program: Program, max_outputs: int) -> st.SearchStrategy[list[int]]:
    return st.lists(_feature_index_strategy(program.feature_count), max_size=max_outputs - 1)


@st.composite
def tables(draw: st.DrawFn, inputs: int | None = None, max_groups: int = 3, max_outputs: int = 1) -> Table:
    """Draw a valid table with `inputs` inputs, up to `max_groups` groups and up to `max_outputs` outputs."""
    program = draw(draw_program(inputs))
    classes = draw(st.sampled_from([2, 3, 5, layout.MAX_CLASSES]))
    masks = st.sampled_from([2**classes - 2, 1, 2]) | st.integers(0, 2**classes - 1)
    group = st.builds(
        SettingGroup,
        draw_ensemble(program.feature_count, classes),
        masks,
        st.integers(1, 4),
        st.integers(0, 3),
    )
    return build_table(
        program,
        draw(st.lists(group, min_size=1, max_size=max_groups)),
        draw(st.integers(0, 3)),
        draw(_output_features_strategy(program, max_outputs)),
    )


@st.composite
def draw_raw_samples(draw: st.DrawFn, inputs: int, max_samples: int = 24) -> NDArray[np.int16]:
    """Draw an array (sample, input) of arbitrary 16-bit values."""
    row = st.lists(INT16_VALUES, min_size=inputs, max_size=inputs)
    return np.array(draw(st.lists(row, min_size=1, max_size=max_samples)), np.int16)


def build_dense_program(inputs: int, operations: int, seed: int, use_unreduced_operands: bool) -> Program:
    """Return a program in which every result is a feature. Fewer `operations` give a prefix of it.

    With `use_unreduced_operands`, addresses and shifts exceed their ranges, and the device must reduce them.
    """
    rng = np.random.default_rng(seed)

    def choose_value(*choices: int) -> int:
        return int(choices[rng.integers(len(choices))])

    def draw_integer(bits: int) -> int:
        top = 1 << bits - 1
        return choose_value(top - 1, -top, 1, -1, *rng.integers(-top, top, 4) >> rng.integers(0, bits, 4))

    first_cell = choose_value(0, layout.RING_CELLS - 1)
    cells = [first_cell + 3 * k for k in range(inputs)]
    code: list[tuple[int, ...]] = [(Op.INPUT, 0, cell, 0, k) for k, cell in enumerate(cells)]
    rails = [cells[-1] + 3, cells[-1] + 6]
    code += (Op.CONST, 0, rails[0], 0, -0x8000), (Op.CONST, 0, rails[1], 0xFFFF, 0x7FFF)
    code.append((Op.OUTPUT, 0, 0, first_cell + choose_value(0, 0, 1, 2), 1))
    for feature in range(1, operations + 1):
        op, dst = choose_value(*_ARITHMETIC, Op.CONST, Op.MUL), rails[1] + 3 * feature
        # Reading the cell after one's own is feedback, and the furthest cells hold wrapped values.
        a, b = (
            choose_value(*cells[:inputs], *cells[-6:], *rails, dst + 1)
            + choose_value(*[0] * 12, 1, 2, 255, 1023)
            for _ in "ab"
        )
        if op == Op.CONST:
            b, a = divmod(draw_integer(32), 1 << 16)
        elif op == Op.SCALE:
            b = draw_integer(16)
        shift = choose_value(0, 0, 31, *rng.integers(0, 32, 3))
        wrap_counts = rng.integers(0, 8, 3) * use_unreduced_operands
        if op != Op.CONST:
            a = a % layout.RING_CELLS + layout.RING_CELLS * wrap_counts[0]
        if op not in (Op.CONST, Op.SCALE):
            b = b % layout.RING_CELLS - layout.RING_CELLS * wrap_counts[1]
        code.append(
            (
                op,
                shift * (use_unreduced_operands or op in (Op.MUL, Op.SCALE)) + 32 * wrap_counts[2],
                dst,
                a,
                b,
            )
        )
        if choose_value(0, 1):
            code.append((Op.OUTPUT, 16, feature, dst, 1))
        code.append(
            (Op.OUTPUT, choose_value(0, 0, 8, 16), feature, dst, choose_value(1, 1, 1, draw_integer(16)))
        )
        cells.append(dst)
    setup = min(choose_value(0, 0, 0, inputs + 3), len(code))
    return Program(np.array(code, layout.INSTRUCTION), setup, inputs, operations + 1)


def build_boundary_ensemble(
    rows: NDArray[np.int16], classes: int, trees: int, depth: int, seed: int
) -> Ensemble:
    """Return trees whose thresholds are values of `rows` (sample, feature), and whose scores often tie."""
    rng = np.random.default_rng(seed)
    varying = np.flatnonzero(np.ptp(rows.astype(int), axis=0) > 0).tolist() or [0]
    leaf_value_limit = int(rng.choice([2, 4, 1 << layout.LEAF_BITS - layout.count_class_bits(classes)]))
    # A device may evaluate a split once for all trees that start with it.
    repeat_probability, repeated_splits = rng.choice([0, 0.8]), dict[str, tuple[int, int]]()
    scores = np.zeros((len(rows), classes), np.int64)

    def build_subtree(levels: int, samples: NDArray[np.intp], path: str) -> Split | Leaf:
        """`samples` are those that reach this node, and `path` is its position in the tree."""
        if levels == 0:
            class_index, value = int(rng.integers(classes == 2, classes)), int(rng.integers(leaf_value_limit))
            scores[samples, class_index] += value
            return Leaf({class_index: value})
        feature = varying[rng.integers(len(varying))]
        threshold = int(rows[samples[rng.integers(len(samples))] if len(samples) else 0, feature])
        if rng.random() < repeat_probability:
            feature, threshold = repeated_splits.setdefault(path, (feature, threshold))
        is_high = rows[samples, feature] > threshold
        # Most samples go on to the deepest leaf. The other side is shallow, so that a deep tree is small.
        depths = levels - 1, min(levels - 1, int(rng.integers(3)))
        low_levels, high_levels = depths[:: -1 if 2 * is_high.sum() > len(samples) else 1]
        low = build_subtree(low_levels, samples[~is_high], f"{path}0")
        return Split(feature, threshold, low, build_subtree(high_levels, samples[is_high], f"{path}1"))

    roots = [build_subtree(depth, np.arange(len(rows)), "") for _ in range(trees)]
    # On one sample all classes tie, or nearly.
    return Ensemble.from_nodes(roots, (rng.integers(2, size=classes) - rng.choice(scores)).tolist())


@st.composite
def tables_for(draw: st.DrawFn, codes: NDArray[np.int16], max_outputs: int = 1) -> Table:
    """Draw a table for which `codes` (sample, input) meet thresholds exactly, overflow and change
    the class.
    """
    seeds = st.integers(0, 2**16)
    program = build_dense_program(
        codes.shape[1], min(draw(st.integers(0, 120)), 60), draw(seeds), draw(st.booleans())
    )
    rows = compute_features(program, codes[None])[0]
    classes = draw(st.sampled_from([2, 3, 2, 5, layout.MAX_CLASSES]))
    ensemble = st.builds(
        build_boundary_ensemble,
        st.just(rows),
        st.just(classes),
        st.integers(1, 4) | st.integers(0, 36),
        st.integers(1, 3) | st.integers(0, 12),
        seeds,
    )
    masks = st.sampled_from([2, 1, 2**classes - 2]) | st.integers(0, 2**classes - 1)
    confirms = st.integers(1, 4) | st.integers(1, len(codes) + 1)
    groups = st.lists(
        st.builds(SettingGroup, ensemble, masks, confirms, st.integers(0, 3)), min_size=1, max_size=3
    )
    return build_table(
        program, draw(groups), draw(st.integers(0, 3)), draw(_output_features_strategy(program, max_outputs))
    )
