"""Numba kernels of the reference execution: the feature program, the trees and the trip logic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.jit import define_kernel
from rig.relay.layout import DIGEST_ROTATION, JUMP_TAG, LEAF_BITS, QUOTIENT_BITS, RING_CELLS, SKIP_SHIFT, Op

#: Shots executed in lockstep, so that each instruction is decoded once and vectorised.
LANE_COUNT = 64
#: Trees traversed in lockstep, so that their memory loads overlap.
TREE_BLOCK_SIZE = 128

_INT32_MIN, _INT32_MAX = -(2**31), 2**31 - 1
# numba's int() would keep a word unsigned, and mixing that with signed numbers gives floats.
_to_int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
_CELL_MASK = RING_CELLS - 1
_PAYLOAD_MASK = (1 << LEAF_BITS) - 1
_INPUT, _CONST, _ADD, _SUB, _MUL, _SCALE, _DIV, _SQRT, _MIN, _MAX, _ABS, _GATE, _OUTPUT = map(int, Op)


@define_kernel()
def _saturate(value: int) -> int:
    return min(max(value, _INT32_MIN), _INT32_MAX)


@define_kernel(nogil=True, error_model="numpy")
def run_program(
    instructions: NDArray[np.int64], setup_count: int, codes: NDArray[np.int16], features: NDArray[np.int16]
) -> None:
    """Execute `instructions` (instruction, field) on `codes`, and write the result to `features`.

    `codes` is (shot, sample, input) and `features` is (shot, sample, feature).
    """
    ring = np.empty((RING_CELLS, LANE_COUNT), np.int32)
    latched_features = np.empty((features.shape[2], LANE_COUNT), np.int16)
    for first_shot in range(0, len(codes), LANE_COUNT):
        lanes = range(min(LANE_COUNT, len(codes) - first_shot))
        ring[:] = 0
        latched_features[:] = 0
        for sample in range(codes.shape[1]):
            for instruction in range(setup_count if sample else 0, len(instructions)):
                op, shift = instructions[instruction, 0], instructions[instruction, 1] & 31
                dst, a = instructions[instruction, 2], instructions[instruction, 3]
                b = _to_int64(np.int32(instructions[instruction, 4]))
                x, y, z = a - sample & _CELL_MASK, b - sample & _CELL_MASK, dst - sample & _CELL_MASK
                if op == _ADD:
                    for k in lanes:
                        ring[z, k] = _saturate(_to_int64(ring[x, k]) + ring[y, k])
                elif op == _SUB:
                    for k in lanes:
                        ring[z, k] = _saturate(_to_int64(ring[x, k]) - ring[y, k])
                elif op == _MUL:
                    for k in lanes:
                        ring[z, k] = _saturate(_to_int64(ring[x, k]) * ring[y, k] >> shift)
                elif op == _SCALE:
                    for k in lanes:
                        ring[z, k] = _saturate(ring[x, k] * b >> shift)
                elif op == _OUTPUT:
                    for k in lanes:
                        latched_features[dst, k] = min(max(ring[x, k] * b >> shift, -32768), 32767)
                elif op == _DIV:
                    # Exact in floating point: an unsaturated quotient is an integer or 2^-31 or more off.
                    for k in lanes:
                        quotient = ring[x, k] * 2.0**QUOTIENT_BITS / max(ring[y, k], 1)
                        ring[z, k] = np.int32(min(max(quotient, -32767.0), 32767.0)) * (ring[y, k] > 0)
                elif op == _SQRT:
                    for k in lanes:
                        ring[z, k] = np.int32(math.sqrt(float(max(ring[x, k], 0))))
                elif op == _MIN:
                    for k in lanes:
                        ring[z, k] = min(ring[x, k], ring[y, k])
                elif op == _MAX:
                    for k in lanes:
                        ring[z, k] = max(ring[x, k], ring[y, k])
                elif op == _ABS:
                    for k in lanes:
                        ring[z, k] = _saturate(abs(_to_int64(ring[x, k])))
                elif op == _GATE:
                    for k in lanes:
                        ring[z, k] = ring[x, k] * (ring[y, k] > 0)
                elif op == _INPUT:
                    for k in lanes:
                        ring[z, k] = codes[first_shot + k, sample, b]
                else:
                    for k in lanes:
                        ring[z, k] = b * 65536 + a
            for k in lanes:
                for feature in range(len(latched_features)):
                    features[first_shot + k, sample, feature] = latched_features[feature, k]


@define_kernel(nogil=True)
def add_scores(
    words: NDArray[np.uint32], trees: NDArray[np.uint32], rows: NDArray[np.int16], scores: NDArray[np.int64]
) -> None:
    """Add the trees' leaf values for `rows` (row, feature) to `scores` (row, class).

    `words` and `trees` are `Ensemble.traversal_arrays`.
    """
    class_bits = 0 if scores.shape[1] == 2 else math.ceil(math.log2(scores.shape[1]))
    scratch = np.zeros(256 + TREE_BLOCK_SIZE, np.uint32)
    # Indexed by a split word's low byte. Adding it carries into the skip if feature > threshold.
    addend, word_indices = scratch[:256], scratch[256:]
    split_words = words[1]
    for row in range(len(rows)):
        for feature in range(rows.shape[1]):
            addend[2 * feature] = rows[row, feature] + 32768 << 8
        for first_tree in range(0, trees.shape[1], TREE_BLOCK_SIZE):
            tree_count, step_count = min(TREE_BLOCK_SIZE, trees.shape[1] - first_tree), 0
            for k in range(tree_count):
                word_indices[k], step_count = (
                    trees[0, first_tree + k],
                    max(step_count, _to_int64(trees[1, first_tree + k])),
                )
            for _ in range(step_count):
                for k in range(tree_count):
                    bits = np.uint64(split_words[word_indices[k]])
                    word_indices[k] += bits + addend[bits & np.uint64(0xFF)] >> np.uint64(SKIP_SHIFT)
            for k in range(tree_count):
                word_index, skip = np.uint64(word_indices[k]), 1
                while skip:
                    word = _to_int64(words[0, word_index])
                    if word & 1:
                        payload = word >> 1 & _PAYLOAD_MASK
                        class_index = payload & (1 << class_bits) - 1 if class_bits else 1
                        scores[row, np.uint64(class_index)] += payload >> class_bits
                        skip = word >> SKIP_SHIFT
                    elif word & 0xFF == JUMP_TAG:
                        skip = word >> 8
                    else:
                        skip = word + addend[word & 0xFF] >> SKIP_SHIFT
                    word_index += np.uint64(skip)


@define_kernel(nogil=True)
def classify_rows(
    words: NDArray[np.uint32],
    trees: NDArray[np.uint32],
    bias: NDArray[np.int64],
    steps: NDArray[np.float64],
    values: NDArray[np.number],
) -> NDArray[np.intp]:
    """Return the class of each row of `values`, rounded to multiples of `steps`.

    A row with NaN gets the class count, which is an invalid index.
    """
    classes = np.zeros(len(values), np.intp)
    rows = np.empty((min(len(values), 256), len(steps)), np.int16)
    scores = np.empty((len(rows), len(bias)), np.int64)
    for first_row in range(0, len(values), 256):
        row_count = min(256, len(values) - first_row)
        for k in range(row_count):
            for class_index in range(len(bias)):
                scores[k, class_index] = bias[class_index]
            for feature in range(len(steps)):
                counts = np.rint(values[first_row + k, feature] / steps[feature])
                if np.isnan(counts):
                    classes[first_row + k] = len(bias)
                rows[k, feature] = min(max(counts, -32768.0), 32767.0)
        add_scores(words, trees, rows[:row_count], scores)
        for k in range(row_count):
            if classes[first_row + k] == 0:
                for class_index in range(len(bias)):
                    if scores[k, class_index] > scores[k, classes[first_row + k]]:
                        classes[first_row + k] = class_index
    return classes


@define_kernel(nogil=True)
def run_trip_logic(
    classes: NDArray[np.uint8],
    sample_count: int,
    logic: NDArray[np.int64],
    settling_samples: int,
    trip_output: NDArray[np.bool_],
) -> None:
    """Compute the first `sample_count` samples of `trip_output` from `classes`, both (shot, sample).

    `logic` holds each sample's trip mask, confirm count and release count.
    """
    for shot in range(len(classes)):
        trip_vote_count = restrain_vote_count = 0
        is_closed = False
        for sample in range(settling_samples, sample_count):
            if logic[sample, 0] >> classes[shot, sample] & 1:
                trip_vote_count, restrain_vote_count = trip_vote_count + 1, 0
            else:
                trip_vote_count, restrain_vote_count = 0, restrain_vote_count + 1
            if trip_vote_count >= logic[sample, 1]:
                is_closed = True
            elif 0 < logic[sample, 2] <= restrain_vote_count:
                is_closed = False
            trip_output[shot, sample] = is_closed


@define_kernel()
def compute_digest(values: NDArray[np.uint16]) -> int:
    total = 0
    for value in values:
        total = (total << DIGEST_ROTATION | total >> 32 - DIGEST_ROTATION) + value & 0xFFFFFFFF
    return total
