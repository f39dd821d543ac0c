"""Merged and grouped trees give the scores of the original trees."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier

import rig
from rig.relay import layout
from rig.relay.compaction import group_trees, merge_trees
from rig.relay.ensemble import Leaf, Split


def compute_scores(roots, row, class_count):
    scores = np.zeros(class_count, int)
    for node in roots:
        while isinstance(node, Split):
            node = node.at_most if row[node.feature] <= node.threshold else node.above
        for class_index, value in node.scores.items():
            scores[class_index] += value
    return scores.tolist()


@pytest.mark.parametrize("class_count", [2, 5])
def test_compaction_keeps_every_score(class_count):
    random = np.random.default_rng(0)

    def build_subtree(depth, class_index):
        if depth == 0:
            return Leaf({class_index: int(random.integers(1, 2**18))} if random.random() < 0.7 else {})
        children = (build_subtree(random.integers(depth), class_index) for _ in range(2))
        return Split(*random.integers(2, size=2).tolist(), *children)

    roots = [build_subtree(2, int(random.integers(class_count == 2, class_count))) for _ in range(300)]
    compact_roots = group_trees(merge_trees(roots, class_count))
    assert len(compact_roots) < 0.9 * len(roots)
    for row in np.ndindex(3, 3):
        assert compute_scores(compact_roots, row, class_count) == compute_scores(roots, row, class_count)


def test_trees_stay_apart_where_a_leaf_would_need_two_words():
    def build_stump(low, high):
        return Split(0, 0, Leaf(low), Leaf(high))

    half = 2 ** (layout.LEAF_BITS - 1)
    large = [build_stump({}, {1: half}), build_stump({}, {1: half})]
    assert merge_trees(large, 2) == large
    assert merge_trees([large[0], build_stump({1: 3}, {1: half - 1})], 2) == [
        build_stump({1: 3}, {1: 2 * half - 1})
    ]
    two_classes = [build_stump({0: 1}, {2: 1}), build_stump({2: 1}, {0: 1})]
    assert merge_trees(two_classes, 3) == two_classes


def test_a_group_has_the_position_of_its_first_tree():
    roots = [
        Split(feature, 0, Leaf({}), Leaf({1: index + 1})) for index, feature in enumerate([7, 3, 7, 5, 3])
    ]
    assert group_trees(roots) == [roots[index] for index in (0, 2, 1, 4, 3)]


def test_boosted_stumps_compile_to_fewer_trees_with_the_same_classes():
    random = np.random.default_rng(0)
    rows = random.integers(0, 6, (200, 2))
    labels = (rows.sum(axis=1) + random.integers(3, size=len(rows))) // 5
    model = GradientBoostingClassifier(n_estimators=60, max_depth=1, random_state=0).fit(rows, labels)
    trees = rig.compile_trees(model, rows)
    assert len(trees.ensemble.trees) < model.estimators_.size / 2
    assert (trees.predict(rows) == model.predict(rows)).all()
