"""The presorted trees of a bagging search, against scikit-learn's on the same bootstrap samples."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

import rig
from rig.training.bagging import PresortedBagging, draw_bootstrap_weights


def make_rows(class_count, scale):
    values, labels = make_classification(4000, 6, n_informative=4, n_classes=class_count, random_state=0)
    return np.rint(values * scale).astype(np.int16), 2 * labels + 1


@pytest.mark.parametrize(("class_count", "scale", "depth", "leaf_rows"), [(2, 1000, 4, 60), (5, 4, 5, 25)])
def test_each_tree_is_the_one_that_scikit_learn_grows(class_count, scale, depth, leaf_rows):
    """The leaves are large, so that no two splits tie. A scale of 4 gives many equal values."""
    values, labels = make_rows(class_count, scale)
    forest = PresortedBagging(3, depth, leaf_rows, seed=7).fit(values, labels)
    expected = []
    for seed in np.random.SeedSequence(7).generate_state(3):
        tree = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=leaf_rows, random_state=0)
        tree.fit(values, labels, draw_bootstrap_weights(len(labels), seed))
        expected.append(tree.predict_proba(values))
    assert forest.classes_.tolist() == tree.classes_.tolist()
    np.testing.assert_allclose(forest.predict_proba(values), np.mean(expected, axis=0))


def test_deep_trees_repeat_with_their_seed_and_compile():
    values, labels = make_rows(3, 1000)
    first, second = (PresortedBagging(9, 40, 1, seed=3).fit(values, labels) for _ in range(2))
    assert np.array_equal(first.predict_proba(values + 7), second.predict_proba(values + 7))
    assert (rig.compile_trees(first, values).predict(values) == labels).mean() > 0.98
