"""The size and the cost of the threaded code that the Cortex-M4 firmware builds from an ensemble.

It follows targets/mcu/table/threaded.c, which describes the blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.relay.ensemble import MAX_SCORE, Ensemble
from rig.relay.layout import LEAF_FLAG, SKIP_SHIFT

#: Consecutive trees evaluate equal splits once, down to this many levels from the root.
SHARED_LEVELS = 3
HEADER_BYTES, TREE_BYTES, BLOCK_BYTES = 28, 8, 24
#: The trees between two checks for an early exit: the minimum, plus the tree count over the divisor.
MIN_CHECK_INTERVAL, BINARY_CHECK_DIVISOR, MULTICLASS_CHECK_DIVISOR = 4, 128, 10

#: For each of more than two classes: setting its score to its bias, and one search for the highest score.
SCORE_RESET_COST, ARGMAX_COST = 5, 14
_STEP_COST, _BRANCH_COST = 4, 4


class ThreadedCode(NamedTuple):
    size_bytes: int
    #: The maximum number of instructions of one classification.
    instruction_count: int


@dataclass(frozen=True)
class _Costs:
    fixed: int
    block: int
    #: A tree, apart from its steps. The first step is already decoded, which saves one instruction.
    tree: int
    check: int


@dataclass(frozen=True)
class _Planner:
    words: Sequence[int]
    step_counts: Sequence[int]
    costs: _Costs
    first_checked_tree: int
    check_interval: int

    def measure_list(self, word_indices: dict[int, int], level: int, shared_levels: int) -> tuple[int, int]:
        """Return the block count and maximum cost of consecutive trees, from their `word_indices` on."""

        def get_condition(tree: int) -> int:
            """Return the split's feature and threshold if it can be shared, else a unique key."""
            word = self.words[word_indices[tree]]
            can_share = level < shared_levels and self.step_counts[tree] > level + 1 and not word & LEAF_FLAG
            return word % (1 << SKIP_SHIFT) if can_share else ~tree

        block_count = cost = 0
        traversals: list[list[int]] = []
        for _, group in groupby(reversed(word_indices), get_condition):
            run = list(group)[::-1]
            if len(run) > 1:
                low = {
                    tree: word_indices[tree] + (self.words[word_indices[tree]] >> SKIP_SHIFT) for tree in run
                }
                high = {tree: index + 1 for tree, index in low.items()}
                block_counts, costs = zip(
                    *(self.measure_list(side, level + 1, shared_levels) for side in (low, high)), strict=True
                )
                block_count += 1 + sum(block_counts)
                cost += _BRANCH_COST + max(costs)
            elif (
                traversals[-1:] == [[run[0] + 1]] and self.step_counts[run[0]] == self.step_counts[run[0] + 1]
            ):
                traversals[-1].insert(0, run[0])
            else:
                traversals.append(run)
        for trees in traversals:
            has_check = trees[0] >= self.first_checked_tree and trees[-1] % self.check_interval < len(trees)
            tree_cost = self.costs.tree + _STEP_COST * (self.step_counts[trees[0]] - level)
            block_count += 1 + has_check
            cost += self.costs.block + len(trees) * tree_cost + has_check * self.costs.check
        return block_count, cost


def _find_first_binary_check(ensemble: Ensemble, max_scores: NDArray[np.int64]) -> int | None:
    """Return the first tree before which the class can be certain, or None if the biases decide it."""
    total, winning_sum = max_scores.sum(), 2 * (ensemble.bias[0] - ensemble.bias[1] + 1) + len(max_scores)
    if ensemble.bias[1] > ensemble.bias[0] or winning_sum > total:
        return None
    earlier_scores = np.cumsum(max_scores) - max_scores
    return int(((earlier_scores < winning_sum) & (total - earlier_scores >= winning_sum)).sum())


def list_threaded_codes(ensemble: Ensemble, step_counts: NDArray[np.int64]) -> list[ThreadedCode]:
    """Return the forms of `ensemble` in the order that the firmware tries them: most shared levels first.

    `step_counts` has the length of each tree's branch-free traversal. The list is empty if the firmware
    builds no threaded code for such scores.
    """
    tree_count, max_scores = len(ensemble.trees), ensemble.traversal_bounds[1]
    if ensemble.class_count == 2:
        max_scores = 2 * max_scores + 1
        costs, divisor = _Costs(fixed=22, block=2, tree=-1, check=3), BINARY_CHECK_DIVISOR
        first_checked_tree = _find_first_binary_check(ensemble, max_scores)
    else:
        check_cost = 23 + ARGMAX_COST * ensemble.class_count
        fixed_cost = 21 + SCORE_RESET_COST * ensemble.class_count + check_cost
        costs, divisor = _Costs(fixed_cost, block=1, tree=3, check=check_cost), MULTICLASS_CHECK_DIVISOR
        first_checked_tree = tree_count // 2 + 1
    if first_checked_tree is None or not tree_count or max_scores.sum() > MAX_SCORE:
        return []
    planner = _Planner(
        ensemble.words.tolist(),
        np.maximum(step_counts, 1).tolist(),
        costs,
        first_checked_tree,
        MIN_CHECK_INTERVAL + tree_count // divisor,
    )
    roots, codes = dict(enumerate(ensemble.tree_offsets[:-1].tolist())), []
    for shared_levels in range(SHARED_LEVELS, -1, -1):
        block_count, cost = planner.measure_list(roots, 0, shared_levels)
        size_bytes = HEADER_BYTES + TREE_BYTES * tree_count + BLOCK_BYTES * (block_count + 1)
        codes.append(ThreadedCode(size_bytes, costs.fixed + cost))
    return codes
