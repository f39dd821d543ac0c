"""The reference execution against an independent implementation of docs/table-format.md."""

import math
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.errors import InputError
from rig.properties.tables import build_full_tree, build_table, draw_raw_samples, tables
from rig.relay import layout
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.program import Program
from rig.relay.reference import compute_scores, execute_table
from rig.relay.registry import load_table
from rig.relay.table import SettingGroup, Table


def saturate_to_bits(value, bits):
    return min(max(value, -(1 << bits - 1)), (1 << bits - 1) - 1)


def evaluate_op(op, shift, a, b, A, B):
    return [
        None,
        b * 65536 + a,
        A + B,
        A - B,
        A * B >> shift,
        A * b >> shift,
        0 if B <= 0 else min(abs(A) * 32768 // B, 32767) * (1 if A > 0 else -1),
        math.isqrt(max(A, 0)),
        min(A, B),
        max(A, B),
        abs(A),
        A if B > 0 else 0,
    ][op]


def classify_features(ensemble, features):
    scores, bits = list(ensemble.bias), layout.count_class_bits(ensemble.class_count)
    for tree in ensemble.trees:
        index, skip = 0, 1
        while skip:
            word = int(tree[index])
            skip = word >> 24
            if word & 1:
                payload = word >> 1 & 0x7FFFFF
                scores[payload % 2**bits if bits else 1] += payload >> bits
            elif word >> 1 & 127 == 127:
                skip = word >> 8
            else:
                skip += features[word >> 1 & 127] > 32767 - (word >> 8 & 0xFFFF)
            index += skip
    return scores.index(max(scores))


def execute_per_specification(table, samples):
    ring, features, digest, group = [0] * 1024, [0] * table.program.feature_count, 0, table.groups[0]
    votes, rows, is_closed = "", [], False
    for sample_index, sample in enumerate(samples.tolist()):
        ring, outputs = ring[-1:] + ring[:-1], []
        for op, shift, dst, a, b in table.program.instructions.tolist()[
            table.program.setup_count if sample_index else 0 :
        ]:
            A, B = ring[a % 1024], ring[b % 1024]
            if op == Op.OUTPUT:
                features[dst] = saturate_to_bits(A * b >> shift, 16)
                outputs.append(features[dst])
            else:
                ring[dst] = saturate_to_bits(
                    sample[b] if op == Op.INPUT else evaluate_op(op, shift, a, b, A, B), 32
                )
        class_index = 0
        if sample_index >= table.settling_samples:
            class_index = classify_features(group.ensemble, features)
            votes += str(group.trip_mask >> class_index & 1)
            is_released = group.release and votes.endswith("0" * group.release)
            is_closed = votes.endswith("1" * group.confirm) or (is_closed and not is_released)
        for value in [*outputs, class_index]:
            digest = ((digest << 5 | digest >> 27) + value % 65536) % 2**32
        rows.append((list(features), class_index, is_closed))
    return rows, digest


@pytest.mark.slow
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_table_matches_specification_after_serialization_round_trip(data):
    table = data.draw(tables())
    samples = data.draw(draw_raw_samples(table.program.input_count))
    trace = execute_table(Table.from_bytes(table.to_bytes()), samples[None])
    rows = list(
        zip(*(a[0].tolist() for a in (trace.features, trace.classes, trace.trip_output)), strict=True)
    )
    assert (rows, trace.compute_digest(0)) == execute_per_specification(table, samples)


def test_tree_beyond_skip_range_reaches_every_leaf_through_jumps():
    root = build_full_tree(11, 3, 2, seed=1)
    ensemble = Ensemble.from_nodes([root], (0, 0))
    assert (ensemble.words & 0xFF == layout.JUMP_TAG).any()
    rng = np.random.default_rng(0)
    rows = (rng.integers(-32768, 32768, (3000, 3)) >> rng.integers(0, 16, (3000, 3))).astype(np.int16)
    for row, scores in zip(rows, compute_scores(ensemble, rows), strict=True):
        node = root
        while isinstance(node, Split):
            node = node.at_most if row[node.feature] <= node.threshold else node.above
        assert scores[1] == node.scores[1]


def make_threshold_group(threshold, **logic):
    return SettingGroup(Ensemble.from_nodes([Split(0, threshold, Leaf({}), Leaf({1: 1}))], (0, 0)), **logic)


IDENTITY_PROGRAM = Program(
    np.array([(Op.INPUT, 0, 0, 0, 0), (Op.OUTPUT, 0, 0, 0, 1)], layout.INSTRUCTION), 0, 1, 1
)


@pytest.mark.parametrize(("release", "expected_output"), [(0, "00000111111"), (2, "00000111100")])
def test_output_closes_on_consecutive_votes_and_latches_or_releases(release, expected_output):
    samples = np.array([int(vote) for vote in "11011101000"], np.int16).reshape(1, -1, 1)
    trace = execute_table(
        build_table(IDENTITY_PROGRAM, [make_threshold_group(0, confirm=3, release=release)]), samples
    )
    assert "".join(str(int(c)) for c in trace.trip_output[0]) == expected_output


def test_group_change_applies_from_next_sample():
    table = build_table(IDENTITY_PROGRAM, [make_threshold_group(100), make_threshold_group(10)])
    assert execute_table(table, np.full((1, 9, 1), 50, np.int16), np.arange(9) // 6).trip_sample == 6


def test_bit_flip_or_truncation_at_any_offset_is_rejected():
    content = build_table(IDENTITY_PROGRAM, [make_threshold_group(5)]).to_bytes()
    for index in range(len(content)):
        flipped = content[:index] + bytes([content[index] ^ 1 << index % 8]) + content[index + 1 :]
        for corrupt_content in (flipped, content[:index]):
            with pytest.raises(InputError, match=r"^x\.table: "):
                Table.from_bytes(corrupt_content, "x.table")


def test_out_of_bounds_skip_is_rejected_despite_valid_checksum():
    table = build_table(IDENTITY_PROGRAM, [make_threshold_group(5)])
    image = bytearray(table.image[:-4])
    image[-9] = 2
    with pytest.raises(InputError, match="leads out of its tree"):
        Table.from_bytes(
            bytes(image) + struct.pack("<I", zlib.crc32(image)) + table.to_bytes()[len(image) + 4 :]
        )


def test_possible_score_overflow_is_rejected():
    with pytest.raises(InputError, match="beyond 32 bits"):
        replace(make_threshold_group(0).ensemble, bias=(0, 2**31 - 1))


def test_saving_never_overwrites(tmp_path):
    (tmp_path / "mine.table").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        load_table("mho").save(tmp_path / "mine.table")
    assert (tmp_path / "mine.table").read_text() == "mine"
