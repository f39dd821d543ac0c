"""The gateware against the reference and the firmware, bit for bit, and against its cycle count."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.bench.wire.device import RequestRejectedError
from rig.errors import InputError
from rig.properties.tables import build_full_tree, build_table, draw_raw_samples, tables
from rig.relay import layout
from rig.relay.boards import require_fit
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.registry import load_table
from rig.relay.table import SettingGroup
from rig.simulation.study import load_study
from tests.bench.wiring import assert_equals_reference, build_level_table, build_program, generate_noise

pytestmark = pytest.mark.slow

NO_TREES = [SettingGroup(Ensemble((), (0, 0)))]
SIX_INPUTS = build_level_table(0, inputs=6).program


def run_and_compare(device, table, codes, group=0):
    """Run `codes` through `table`, compare with the reference, and return the worst latency in cycles."""
    device.load(table)
    device.start(group=group)
    device.send_samples(codes)
    status = device.finish()
    features = assert_equals_reference(status, table, codes, group).features
    assert np.array_equal(device.probe(table.program.feature_count), features[0, -1])
    return status.worst_ticks


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.data())
def test_gateware_firmware_and_reference_agree_on_any_table_within_the_bound(board, device, nucleo, data):
    table = data.draw(tables())
    shot = (
        data.draw(draw_raw_samples(table.program.input_count)),
        data.draw(st.integers(0, len(table.groups) - 1)),
    )
    run_and_compare(nucleo, table, *shot)
    assert run_and_compare(device, table, *shot) <= board.count_worst_case_cycles(table)


@pytest.mark.parametrize("name", ["line-tap", "transformer"])
def test_gateware_firmware_and_reference_agree_on_shipped_study_events(board, device, nucleo, name):
    table = load_table(name)
    events = next(load_study(name).events("test", 1, 4).batches(range(4)))
    codes = np.concatenate(table.acquisition.sample_events(events).codes)
    run_and_compare(nucleo, table, codes)
    assert run_and_compare(device, table, codes) <= board.count_worst_case_cycles(table)


def build_const_instruction(cell, value):
    return (Op.CONST, 0, cell, value & 0xFFFF, value >> 16)


def check_operation(device, op, operands, shift=0):
    """Check `op` on each pair of 32-bit `operands`. Both halves of each result enter the digest."""
    code = [build_const_instruction(8, -32768), build_const_instruction(9, 65536)]
    for a, b in operands:
        code += [
            build_const_instruction(0, a),
            build_const_instruction(1, b),
            (op, shift, 2, 0, 1),
            (Op.OUTPUT, 16, 0, 2, 1),
        ]
        code += [(Op.SCALE, 16, 3, 2, 1), (Op.MUL, 0, 3, 3, 9), (Op.SUB, 0, 3, 2, 3)]
        code += [(Op.ADD, 0, 3, 3, 8), (Op.OUTPUT, 0, 1, 3, 1)]
    run_and_compare(device, build_table(build_program(code, 1, 2), NO_TREES), generate_noise(1, 1))


@pytest.mark.parametrize(
    "op", [Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.SQRT, Op.MIN, Op.MAX, Op.ABS, Op.GATE], ids=str
)
def test_each_operation_matches_the_reference_on_extreme_and_zero_operands(device, op):
    extreme_values = [-(2**31), -(2**31) + 1, -65536, -1, 0, 1, 32768, 2**30, 2**31 - 1]
    for shift in (0, 1, 15, 30, 31) if op == Op.MUL else (7,):
        check_operation(device, op, [(a, b) for a in extreme_values for b in extreme_values], shift)


def test_square_roots_and_quotients_are_exact_at_rounding_boundaries(device):
    random = np.random.default_rng(1)
    roots = [1, 2, math.isqrt(2**31), *random.integers(1, 46340, 50).tolist()]
    check_operation(device, Op.SQRT, [(root**2 - decrement, 0) for root in roots for decrement in (0, 1)])
    divisors = (random.integers(2**20, 2**31, 50) >> random.integers(0, 20, 50)).tolist()
    steps = [(-(-b * int(random.integers(32769)) // 32768), b) for b in divisors]
    check_operation(device, Op.DIV, steps + [(1 - a, b) for a, b in steps])


@pytest.mark.parametrize("cells", [3, 9, 1024])
def test_a_maximum_length_program_with_hazards_matches_the_reference_and_the_cycle_model(
    board, device, cells
):
    random = np.random.default_rng(cells)
    ops = random.choice([*Op, Op.INPUT, Op.DIV, Op.SQRT, Op.OUTPUT], layout.MAX_INSTRUCTIONS).tolist()
    dst, a, b = random.integers(0, cells, (3, len(ops))).tolist()
    code = [
        (
            op,
            k % 19,
            dst[k] % (127 if op == Op.OUTPUT else cells),
            a[k],
            b[k] % (8 if op == Op.INPUT else cells),
        )
        for k, op in enumerate(ops)
    ]
    table = build_table(build_program(code, 8, 127), NO_TREES, settle=99)
    assert run_and_compare(device, table, generate_noise(12, 8)) == board.count_program_cycles(
        table.program, 0
    )


def test_the_maximum_delay_is_correct_when_the_ring_wraps(device):
    code = [(Op.INPUT, 0, 5, 0, 0), (Op.OUTPUT, 0, 0, 4, 1)]
    run_and_compare(device, build_table(build_program(code, 1, 1), NO_TREES), generate_noise(1100, 1))


def build_forest(depths, classes):
    return Ensemble.from_nodes(
        [build_full_tree(depth, 6, classes, k) for k, depth in enumerate(depths)], [0] * classes
    )


@pytest.mark.parametrize("classes", [2, 5, 16])
@pytest.mark.parametrize("trees", [1, 9, 200])
def test_the_bound_is_reached_to_the_cycle_when_all_paths_are_equally_long(board, device, trees, classes):
    depths = np.random.default_rng(trees).integers(0, 5, trees).tolist()
    table = build_table(SIX_INPUTS, [SettingGroup(build_forest(depths, classes))])
    assert run_and_compare(device, table, generate_noise(5, 6)) == board.count_worst_case_cycles(table)


def test_no_mix_of_short_and_long_paths_takes_longer_than_all_long_ones(board, device):
    def build_chain_tree(feature, depth):
        return Split(feature, 0, Leaf({}), build_chain_tree(feature, depth - 1)) if depth else Leaf({1: 1})

    ensemble = Ensemble.from_nodes([build_chain_tree(k % 6, 1 + k * 7 % 23) for k in range(90)], (45, 0))
    table = build_table(SIX_INPUTS, [SettingGroup(ensemble)])
    input_combinations = (np.arange(64)[:, None] >> np.arange(6) & 1).astype(np.int16)
    assert (
        run_and_compare(device, table, input_combinations)
        == run_and_compare(device, table, input_combinations[-1:])
        == board.count_worst_case_cycles(table)
    )


@pytest.mark.parametrize(("depths", "limit"), [((8, 5, 2, 0), "words"), ((3, 1, 0), "bytes")])
def test_a_full_table_runs_and_one_more_tree_is_rejected_by_host_and_device(board, device, depths, limit):
    shapes = {depth: build_forest([depth], 3).trees for depth in depths}

    # The large tree makes its lane fill up while small ones are still bundled.
    first_group = SettingGroup(build_forest([10, 1], 3))

    def build_sized_table(trees):
        return build_table(SIX_INPUTS, [first_group, SettingGroup(Ensemble(trees, (0, 0, 0)))])

    def has_capacity(trees):
        return all(
            usage.needed <= usage.available for usage in board.evaluate_fit(build_sized_table(trees)).memory
        )

    trees = ()
    for shape in shapes.values():
        for count in (256, 32, 6, 1):
            while has_capacity(trees + shape * count):
                trees += shape * count
    assert run_and_compare(
        device, build_sized_table(trees), generate_noise(8, 6), group=1
    ) <= board.count_worst_case_cycles(build_sized_table(trees))
    with pytest.raises(InputError, match=f"does not fit.* {limit} "):
        require_fit(build_sized_table(trees + shapes[0]), board)
    with pytest.raises(RequestRejectedError, match="TOO_LARGE"):
        device.load(build_sized_table(trees + shapes[0]))


def test_scores_cover_the_full_32_bit_range(device):
    max_leaf_value = 2**23 - 1
    trees = [Split(0, 0, Leaf({}), Leaf({1: max_leaf_value}))] * 512
    for class_0_bias in (2**31 - 2, 2**31 - 1, -(2**31)):
        ensemble = Ensemble.from_nodes(trees, (class_0_bias, 2**31 - 1 - 512 * max_leaf_value))
        run_and_compare(device, build_table(SIX_INPUTS, [SettingGroup(ensemble)]), generate_noise(9, 6))
