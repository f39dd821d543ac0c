"""The shipped image against the host reference, bit for bit, and against its own time bound."""

import math
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.bench.connection import DeviceSection, connect
from rig.bench.wire.device import RequestRejectedError
from rig.bench.wire.protocol import BAUD, Result, State
from rig.errors import InputError
from rig.properties.tables import build_full_tree, build_table, draw_raw_samples, tables
from rig.relay import layout
from rig.relay.boards import nucleo
from rig.relay.compaction import group_trees
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.registry import load_table
from rig.relay.table import SettingGroup, Table
from rig.relay.threaded_code import list_threaded_codes
from tests.bench.wiring import (
    FilteredBoard,
    assert_equals_reference,
    build_level_table,
    build_program,
    generate_noise,
)


@pytest.fixture(scope="module")
def device():
    return FilteredBoard().device


def run_and_compare(device, table, codes):
    device.load(table)
    device.start()
    device.send_samples(codes)
    status = device.finish()
    trace = assert_equals_reference(status, table, codes)
    assert device.probe(table.program.feature_count).tolist() == trace.features[0, -1].tolist()
    instruction_count = status.worst_ticks // nucleo.CYCLES_PER_INSTRUCTION
    assert instruction_count <= nucleo.count_decision_instructions(table)
    return instruction_count


def fill_memory(table, free_words=0):
    """Return `table` with an unused setting group that leaves `free_words` for machine code."""
    word_count = (nucleo.TABLE_BYTES - len(table.image)) // 4 - free_words - 3 - table.class_count
    filler = Ensemble((np.full(word_count, layout.LEAF_FLAG, np.uint32),), (0,) * table.class_count)
    groups = [*table.groups, SettingGroup(filler)]
    return build_table(table.program, groups, table.settling_samples, table.output_features)


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data())
def test_any_table_matches_the_reference_within_its_instruction_bound(device, data):
    table = data.draw(tables(max_outputs=layout.MAX_OUTPUTS))
    if data.draw(st.integers(0, 7)) == 7:
        table = fill_memory(table, data.draw(st.integers(0, 200)))
    run_and_compare(device, table, data.draw(draw_raw_samples(table.program.input_count)))


def build_32_bit_table(op, shift=0, repeat=1):
    """Return a table that applies `op` to two 32-bit operands, and outputs both halves of the result."""
    code = [(Op.INPUT, 0, k, 0, k) for k in range(4)] + [(Op.CONST, 0, 4, 0, 1)]
    for high in (0, 2):
        code += [(Op.MUL, 0, high, high, 4), (Op.ADD, 0, high, high, high + 1)]
    code += [(op, shift, 5, 0, 2)] * repeat
    code += [(Op.OUTPUT, 16, 0, 5, 1), (Op.SCALE, 16, 6, 5, 1), (Op.MUL, 0, 6, 6, 4), (Op.SUB, 0, 6, 5, 6)]
    code += [(Op.OUTPUT, 1, 1, 6, 1), (Op.OUTPUT, 0, 2, 6, 1)]
    return build_table(build_program(code, 4, 6), [SettingGroup(Ensemble((), (0, 0)))])


def split_into_16_bit_inputs(a, b):
    low = np.column_stack([a, b]).astype(np.int16)
    high = (np.column_stack([a, b]) - low >> 16).clip(-32768, 32767)
    return np.column_stack([high[:, 0], low[:, 0], high[:, 1], low[:, 1]]).astype(np.int16)


def test_square_roots_are_exact_around_every_fourth_square(device):
    squares = np.arange(46340, 0, -4) ** 2
    values = np.concatenate([squares, squares - 1, 2 ** np.arange(31), 2 ** np.arange(32) - 1])
    run_and_compare(device, build_32_bit_table(Op.SQRT), split_into_16_bit_inputs(values, values))


def test_quotients_are_exact_at_rounding_boundaries(device):
    random = np.random.default_rng(0)
    denominators = random.integers(1, 2**31, 5000) >> random.integers(0, 20, 5000)
    numerators = -(-denominators * random.integers(0, 32770, 5000) // 32768)
    run_and_compare(
        device,
        build_32_bit_table(Op.DIV),
        split_into_16_bit_inputs(np.r_[numerators, 1 - numerators], np.r_[denominators, denominators]),
    )


EXTREME_VALUES = np.array([-(2**31), -(2**30), -1, 0, 1, 2**20, 2**31 - 1])
EXTREME_CODES = split_into_16_bit_inputs(
    np.repeat(EXTREME_VALUES, len(EXTREME_VALUES)), np.tile(EXTREME_VALUES, len(EXTREME_VALUES))
)


@pytest.mark.parametrize(
    "is_native",
    [pytest.param(True, id="native"), pytest.param(False, id="interpreted", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("op", list(Op), ids=lambda op: op.name)
def test_the_instruction_count_of_each_operation_matches_the_board_model(device, op, is_native):
    tables = [build_32_bit_table(op, 3, repeat) for repeat in (100, 300)]
    short_count, long_count = (
        run_and_compare(device, table if is_native else fill_memory(table), EXTREME_CODES) for table in tables
    )
    costs = nucleo.NATIVE_OP_INSTRUCTIONS if is_native else nucleo.OP_INSTRUCTIONS
    assert costs[op] == math.ceil((long_count - short_count) / 200 - 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("op", list(Op), ids=lambda op: op.name)
def test_the_bound_holds_where_machine_code_fills_the_memory(device, op):
    table = fill_memory(build_32_bit_table(op, 3, 600), free_words=1000)
    instruction_count = run_and_compare(device, table, EXTREME_CODES)
    assert instruction_count > 0.95 * nucleo.count_decision_instructions(table)


@pytest.mark.parametrize("shift", [0, 1, 2, 7, 13, 14, 15, 16, 17, 31])
def test_machine_code_multiplies_exactly(device, shift):
    # The powers of two around a gain of 1 have their own instruction sequences.
    gains = [sign * (1 << shift << 1 >> k) for sign in (1, -1) for k in range(3)]
    factors = {-32768, -3, 0, 1, 32767, *(gain for gain in gains if -32768 <= gain < 32768)}
    code = build_32_bit_table(Op.MUL, shift).program.instructions.tolist()
    results = code[-6:]
    for factor in sorted(factors):
        code += [(Op.SCALE, shift, 5, 0, factor), *results, (Op.OUTPUT, shift, 3, 0, factor)]
    code += [(Op.MUL, shift, 5, 0, 0), *results]
    operands = generate_noise(60, 2, shift).astype(np.int64) * generate_noise(60, 2, shift + 32)
    codes = np.vstack([EXTREME_CODES, split_into_16_bit_inputs(*operands.T)])
    run_and_compare(
        device, build_table(build_program(code, 4, 6), [SettingGroup(Ensemble((), (0, 0)))]), codes
    )


def build_forest_table(depth, trees, classes, bias=None):
    ensemble = Ensemble.from_nodes(
        [build_full_tree(depth, 6, classes, k) for k in range(trees)], [0] * classes
    )
    ensemble = replace(ensemble, bias=bias or ensemble.bias)
    return build_table(build_level_table(0, inputs=6).program, [SettingGroup(ensemble)])


@pytest.mark.parametrize("classes", [2, 5, 16])
@pytest.mark.parametrize(("depth", "trees"), [(1, 900), (4, 100), (7, 50), (9, 17), (11, 4)])
def test_early_exit_does_not_change_the_class(device, depth, trees, classes):
    table = build_forest_table(depth, trees, classes, (trees * 2**15, 0) if classes == 2 else None)
    run_and_compare(device, table, generate_noise(150, 6))
    if depth <= 4:
        staged_group = SettingGroup(disable_threaded_code(table.groups[0].ensemble))
        run_and_compare(device, build_table(table.program, [staged_group]), generate_noise(150, 6))


def build_chain_tree(depth, leaf):
    """Return a tree of `depth` splits that reaches `leaf` only if input 0 is above 0."""
    for level in range(depth):
        leaf = Split(0, -level, Leaf({}), leaf)
    return leaf


def disable_threaded_code(ensemble):
    """Return `ensemble` with a first tree that adds nothing, and has no branch-free traversal."""
    leaf_chain = np.array([1 << layout.SKIP_SHIFT | layout.LEAF_FLAG, layout.LEAF_FLAG], np.uint32)
    return replace(ensemble, trees=(leaf_chain, *ensemble.trees))


@pytest.mark.parametrize("is_threaded", [True, False])
@pytest.mark.parametrize("classes", [2, 3, 16])
def test_worst_case_traversals_approach_the_instruction_bound(device, classes, is_threaded):
    # The last tree's large maximum score prevents an early exit, although it adds nothing.
    last, chain = Split(0, 99, Leaf({}), Leaf({1: 2**18})), Leaf({1: 2**23})
    shapes = [(depth, 47, Leaf({1: 1})) for depth in range(1, 14)] + [(2, 20, chain)]
    for depth, trees, leaf in shapes + [(1, trees, Leaf({1: 1})) for trees in range(18)]:
        bias = (trees * leaf.scores[1] + 1, *[0] * (classes - 1))
        ensemble = Ensemble.from_nodes(
            [build_chain_tree(depth, leaf)] * trees + [build_chain_tree(depth - 1, last)], bias
        )
        ensemble = ensemble if is_threaded else disable_threaded_code(ensemble)
        table = build_table(build_level_table(0).program, [SettingGroup(ensemble, trip_mask=1)])
        instruction_count = run_and_compare(device, table, np.arange(1, -14, -1, dtype=np.int16)[:, None])
        assert instruction_count > 0.9 * nucleo.count_decision_instructions(table) - 40 - 15 * classes


def build_shared_split_ensemble(classes, seed, tree_count=40):
    """Return trees of mixed depths with few distinct splits, and with scores that often tie."""
    random = np.random.default_rng(seed)

    def build_subtree(level, depth):
        if level == depth or random.random() < 0.05:
            return Leaf({int(random.integers(classes == 2, classes)): int(random.integers(3))})
        feature, threshold = (
            (level, 0) if random.random() < 0.8 else random.integers((0, -1), (6, 2)).tolist()
        )
        return Split(feature, threshold, build_subtree(level + 1, depth), build_subtree(level + 1, depth))

    roots = [build_subtree(0, random.choice([1, 2, 3, 5, 5, 5])) for _ in range(tree_count)]
    return Ensemble.from_nodes(group_trees(roots), (tree_count, 0) if classes == 2 else (0,) * classes)


SMALL_CODES = np.random.default_rng(0).integers(-1, 3, (300, 6)).astype(np.int16)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("seed", range(3))
def test_shared_splits_give_the_same_classes_in_fewer_instructions(device, classes, seed):
    ensemble, program = build_shared_split_ensemble(classes, seed), build_level_table(0, inputs=6).program
    threaded_count, staged_count = (
        run_and_compare(device, build_table(program, [SettingGroup(variant)]), SMALL_CODES)
        for variant in (ensemble, disable_threaded_code(ensemble))
    )
    assert threaded_count < 0.8 * staged_count


@pytest.mark.parametrize("classes", [2, 5])
def test_the_bound_of_threaded_code_is_exact_for_trees_that_all_run(device, classes):
    program, differences = build_level_table(0, inputs=6).program, set()
    for tree_count in (2, 3, 4, 9, 30, 131):
        subtrees = [build_chain_tree(index // 9 % 3, Leaf({1: 1})) for index in range(tree_count)]
        roots = [Split(1, k // 7, *[Split(2, k // 3, tree, tree)] * 2) for k, tree in enumerate(subtrees)]
        # The last tree's large maximum score prevents an early exit.
        roots.append(Split(5, 99, Leaf({}), Leaf({1: 2**18})))
        ensemble = Ensemble.from_nodes(roots, (1000, *[0] * (classes - 1)))
        table = build_table(program, [SettingGroup(ensemble, trip_mask=0)])
        differences.add(
            nucleo.count_decision_instructions(table) - run_and_compare(device, table, SMALL_CODES[:9])
        )
    assert max(differences) - min(differences) <= (0 if classes == 2 else 6)  # At most 1 for each check.


@pytest.mark.slow
def test_threaded_code_shares_fewer_levels_as_memory_shrinks(device):
    ensemble = build_shared_split_ensemble(2, 0)
    table = build_table(build_level_table(0, inputs=6).program, [SettingGroup(ensemble)])
    sizes = [code.size_bytes for code in list_threaded_codes(ensemble, ensemble.traversal_bounds[0] - 1)]
    program_bytes = 6 + sum(nucleo.NATIVE_OP_BYTES[op] for op in table.program.instructions["op"])
    # Two groups divide the free memory.
    counts = [
        run_and_compare(device, fill_memory(table, (2 * size + program_bytes + 3) // 4), SMALL_CODES)
        for size in (*sizes, sizes[-1] // 2)
    ]
    assert counts == sorted(set(counts))


@pytest.mark.parametrize("tree_count", [127, 128, 129, 255])
@pytest.mark.parametrize("fraction", [0, 0.5, 1])
def test_binary_scores_near_32_bits_do_not_wrap(device, tree_count, fraction):
    max_value = 2**layout.LEAF_BITS - 1
    roots = [Split(0, index, Leaf({}), Leaf({1: max_value})) for index in range(tree_count)]
    bias_margin = max(round(fraction * tree_count) * max_value - 1, 0)
    table = build_table(
        build_level_table(0).program, [SettingGroup(Ensemble.from_nodes(roots, (bias_margin, 0)))]
    )
    run_and_compare(device, table, np.arange(tree_count + 1, dtype=np.int16)[:, None])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["line-tap-full", "transformer"])
def test_qemu_and_unicorn_count_the_same_slowest_decision(need, name):
    need(program="qemu-system-arm")
    table, statuses = load_table(name), []
    codes = generate_noise(table.settling_samples + 40, table.program.input_count)
    for emulator in ("unicorn", "qemu"):
        with connect(DeviceSection(emulator=emulator)) as emulated:
            emulated.load(table)
            emulated.start()
            # One frame at a time, so that no receive interrupt adds to a decision in QEMU.
            for start in range(0, len(codes), 16):
                emulated.send_samples(codes[start : start + 16])
            statuses.append(emulated.finish())
        assert_equals_reference(statuses[-1], table, codes)
    assert statuses[0].worst_ticks == statuses[1].worst_ticks


def test_the_maximum_delay_is_correct_across_ring_relocations(device):
    code = [(Op.INPUT, 0, 1000, 0, 0), (Op.OUTPUT, 0, 0, 999, 1), (Op.OUTPUT, 0, 1, 1024 + 30, 1)]
    run_and_compare(
        device,
        build_table(build_program(code, 1, 2), [SettingGroup(Ensemble((), (0, 0)))]),
        generate_noise(3000, 1),
    )


def test_a_group_switch_applies_at_its_sample_and_keeps_the_vote_count(device):
    table, codes = build_level_table(10, 100, confirm=5, release=2), np.full((40, 1), 50, np.int16)
    device.load(table)
    device.start(group=1)
    device.switch_group(0, at_sample=13)
    device.send_samples(codes[:30])
    device.switch_group(1)
    device.send_samples(codes[30:])
    status = device.finish()
    assert (status.trip_sample, status.release_sample, status.group) == (17, 31, 1)
    assert_equals_reference(status, table, codes, np.array([1] * 13 + [0] * 17 + [1] * 10))


@pytest.mark.slow
def test_host_and_device_reject_the_same_corrupt_images_with_a_valid_crc(device):
    table, random, outcomes = build_forest_table(2, 3, 3), np.random.default_rng(0), set()
    body, description = table.image[:-4], table.to_bytes()[len(table.image) :]
    # Skip the input count, feature count and description CRC, which only the host can validate.
    for offset in sorted(set(range(len(body))) - {5, 6, *range(20, 24)}):
        for value in (0, 255, body[offset] + 1 & 255, body[offset] ^ 1 << random.integers(8)):
            corrupt_body = body[:offset] + bytes([value]) + body[offset + 1 :]
            image = corrupt_body + struct.pack("<I", zlib.crc32(corrupt_body))
            try:
                valid = Table.from_bytes(image + description)
            except InputError as error:
                if "beyond 32 bits" in str(error):
                    continue
                with pytest.raises(RequestRejectedError) as rejection:
                    device.load_image(image)
                assert rejection.value.result == Result.BAD_TABLE
                outcomes.add("rejected")
            else:
                assert device.load_image(image) == zlib.crc32(corrupt_body)
                device.start()
                device.send_samples(generate_noise(4, 6))
                assert_equals_reference(device.finish(), valid, generate_noise(4, 6))
                outcomes.add("accepted")
    assert len(outcomes) == 2


@pytest.mark.parametrize("length", [4, 8, 28, 244, 248, -4])
def test_a_truncated_upload_leaves_no_table_active(device, length):
    table = load_table("mho")
    device.load(table)
    with pytest.raises(RequestRejectedError):
        device.load_image(table.image[:length])
    status = device.status()
    assert (status.table_crc, status.state & State.TABLE) == (0, 0)
    with pytest.raises(RequestRejectedError, match="NO_TABLE"):
        device.start()


def test_an_oversized_table_is_rejected_by_host_and_device(device):
    table = build_forest_table(9, 21, 2)
    with pytest.raises(InputError, match=f"{len(table.image):,} bytes .* {nucleo.TABLE_BYTES:,}"):
        device.validate_table_fit(table)
    with pytest.raises(RequestRejectedError, match="TOO_LARGE"):
        device.load(table)


def replace_sample_rate(table, rate_hz):
    acquisition = table.acquisition.model_copy(update={"rate_hz": rate_hz})
    return replace(table, description=table.description.model_copy(update={"acquisition": acquisition}))


def test_a_table_that_exceeds_the_sample_period_is_rejected_with_both_times():
    with pytest.raises(InputError, match=r"can take \d+ us and the sample period is 100 us"):
        FilteredBoard().create_bench(replace_sample_rate(load_table("mho"), 10_000))


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [1, layout.MAX_INPUTS])
def test_a_table_at_the_highest_rate_that_fits_meets_every_deadline_with_the_link_running(inputs):
    stumps = [Split(0, k, Leaf({}), Leaf({1: 1})) for k in range(800)]
    undecided = Ensemble.from_nodes([*stumps, Split(0, 0, Leaf({}), Leaf({1: 2000}))], (1000, 0))
    table = build_table(build_level_table(0, inputs=inputs).program, [SettingGroup(undecided)])
    fit, codes = nucleo.Nucleo().evaluate_fit(table), generate_noise(900 // inputs + 300, inputs)
    status = (
        FilteredBoard(baud=BAUD)
        .create_bench(replace_sample_rate(table, 0.999 / fit.busy_s), "timed")
        .play_samples(codes, to_end=True)
    )
    assert_equals_reference(status, table, codes)
    assert 0.7 * fit.latency_s < status.worst_ticks / nucleo.TICK_HZ <= fit.latency_s


def test_splits_that_share_a_leaf_match_the_reference(device):
    one = Leaf({1: 1})
    root = Split(0, 0, Split(1, 5, one, Leaf({1: 3})), Split(1, 0, Leaf({1: 2}), one))
    ensemble = Ensemble.from_nodes([root], (1, 0))
    assert len(ensemble.words) == 6
    run_and_compare(
        device,
        build_table(build_level_table(0, inputs=2).program, [SettingGroup(ensemble)]),
        generate_noise(100, 2),
    )
