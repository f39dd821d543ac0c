import numpy as np
import pytest

from rig.errors import InputError
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.table import Feature
from rig.training import search as searching
from rig.training.learners import LEARNER_TYPES, Hyperparameters, apply_defaults, make_estimator
from rig.training.sampled import SampledBatch
from rig.training.sections import LearnerSection
from rig.training.training_data import select_holdout
from rig.training.windows import ClassSet, TrainingRows, WindowSampler

CLASSES = ClassSet(("normal", "inrush", "fault"), ("fault",))


class IndexFeatures:
    """A fake feature set, in which a window's features are its sample index and its event index."""

    features = (Feature(name="sample"), Feature(name="event"))
    settling_samples = 10

    def compute_values(self, codes):
        return codes


def make_sampler(**learner):
    codes = np.indices((3, 100), np.int16)[::-1].transpose(1, 2, 0)
    conditions = np.array(["inrush", "fault", ""])
    inception_s = np.array([0.0295, 0.0295, np.inf])
    batch = SampledBatch(
        codes, 1000.0, inception_s, np.full(3, 0.1), conditions == "fault", conditions, np.arange(3)
    )
    return WindowSampler([batch], IndexFeatures(), CLASSES, LearnerSection(skip_ms=5, watch_ms=40, **learner))


def get_sample_indices(rows, event, label):
    return rows.values[(rows.split_group == event) & (rows.labels == label), 0].tolist()


def test_restrain_event_yields_all_windows_and_trip_event_only_skip_to_watch():
    rows = make_sampler().draw_random_rows(10**6, seed=1)
    assert get_sample_indices(rows, 0, 0) == get_sample_indices(rows, 1, 0) == list(range(10, 30))
    assert get_sample_indices(rows, 0, 1) == list(range(30, 100))
    assert get_sample_indices(rows, 1, 2) == list(range(35, 70))
    assert get_sample_indices(rows, 2, 0) == list(range(10, 100))


def test_windows_below_activity_threshold_are_labelled_healthy():
    rows = make_sampler(active={"feature": "sample", "above": 49}).draw_random_rows(10**6, seed=1)
    assert get_sample_indices(rows, 0, 1) == list(range(50, 100))
    with pytest.raises(InputError, match="no feature 'peak'"):
        make_sampler(active={"feature": "peak", "above": 1})


def test_mining_selects_restrain_windows_that_vote_to_trip():
    misclassifying_tree = Split(0, 79, Leaf({}), Split(0, 82, Leaf({1: 9}), Leaf({})))
    rows = make_sampler().mine_hard_rows(Ensemble.from_nodes([misclassifying_tree], (5, 0)), 0b10, 9)
    assert sorted(get_sample_indices(rows, 0, 1)) == sorted(get_sample_indices(rows, 2, 0)) == [80, 81, 82]


def test_holdout_keeps_groups_intact_and_both_outcomes_in_each_split():
    split_group = np.repeat(np.arange(9), 3)
    holdout_mask = select_holdout(split_group, split_group < 2, seed=4)
    assert not set(split_group[holdout_mask]) & set(split_group[~holdout_mask])
    assert {*(split_group[holdout_mask] < 2)} == {*(split_group[~holdout_mask] < 2)} == {True, False}


def test_search_does_not_leak_events_between_folds():
    rng = np.random.default_rng(0)
    split_group = np.repeat(np.arange(300), 10)
    rows = TrainingRows(
        rng.integers(-999, 999, (300, 3), np.int16)[split_group],
        rng.integers(0, 2, 300)[split_group],
        split_group,
    )
    result = searching.search_grid("tree", Hyperparameters(), rows, [1], "auc", seed=1)
    assert result.candidate_count == 7 * 4
    assert result.score < 0.62  # Folds that shared events would score near 1.


@pytest.mark.parametrize("metric", ["m", "auc"])
def test_search_finds_depth_required_by_checkerboard(metric):
    values = np.random.default_rng(0).integers(0, 400, (12_000, 2), np.int16)
    rows = TrainingRows(values, (values // [130, 90]).sum(axis=1) % 2, np.arange(len(values)))
    result = searching.search_grid("tree", Hyperparameters(), rows, [1], metric, seed=1)
    assert result.parameters.depth > 3
    assert result.score > 0.97


@pytest.mark.parametrize("kind", [name for name, kind in LEARNER_TYPES.items() if "trees" in kind.grid])
def test_staged_probabilities_match_separately_fitted_ensemble(kind):
    rng = np.random.default_rng(0)
    values = rng.integers(-99, 99, (200, 4)).astype(np.float32)
    labels = (values[:, 0] * values[:, 1] + 900 * rng.normal(size=200) > 0).astype(int)
    large, small = (
        make_estimator(kind, apply_defaults(kind, Hyperparameters(trees=trees, depth=3)), 1).fit(
            values, labels
        )
        for trees in (6, 3)
    )
    staged = searching._predict_staged_probabilities(large, values, [3, 6])[0]
    assert ((staged[:, 1] > 0.5 + 1e-9) == small.predict(values)).mean() > 0.99
