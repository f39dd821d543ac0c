"""Training events beyond the study's own distribution, and the two-stage model."""

import numpy as np
import pytest

from rig.errors import InputError
from rig.relay.reference import compute_scores
from rig.simulation.study import load_study
from rig.training.fitting import fit_model
from rig.training.learners import Hyperparameters, apply_defaults, make_estimator
from rig.training.sampled import concatenate_field
from rig.training.sections import read_learner
from rig.training.training_data import build_study_features, sample_training_data
from rig.training.windows import ClassSet, TrainingRows


def sample_line_tap(**learner_keys):
    study = load_study("line-tap")
    learner = read_learner({"events": 200, "validation_events": 200, **learner_keys}, "test")
    return sample_training_data(study, learner, build_study_features(study), 1)


def test_kind_weights_change_only_the_training_split():
    data = sample_line_tap(kind_weights={"line_fault": 9})
    assert concatenate_field(data.training, "must_trip").mean() == pytest.approx(0.9, abs=0.07)
    assert concatenate_field(data.validation, "must_trip").mean() == pytest.approx(0.5, abs=0.1)


def test_extra_study_adds_training_events_with_its_settings():
    data = sample_line_tap(
        extra_studies=[{"study": "line-tap", "ratio": 0.5, "settings": {"record_ms": 300}}]
    )
    assert {batch.sample_count: len(batch) for batch in data.training} == {200: 200, 300: 100}
    assert [batch.sample_count for batch in data.validation] == [200]
    assert data.provenance["extra_studies"][0]["events"] == 100


def test_unknown_weighted_kind_is_rejected():
    with pytest.raises(InputError, match="kind_weights: there is no kind 'line_faults'"):
        sample_line_tap(kind_weights={"line_faults": 2})


@pytest.mark.parametrize("class_count", [3, 4])
def test_two_stage_table_trips_as_the_binary_model_and_names_the_conditions(class_count):
    values = np.random.default_rng(0).integers(-900, 900, (3000, 2)).astype(np.int16)
    labels = np.where(values[:, 0] > 300, 1, np.array([0, 2, class_count - 1])[(values[:, 1] + 900) // 600])
    classes = ClassSet(("normal", "fault", "inrush", "overexcitation"), ("fault",))
    parameters = Hyperparameters(trees=8, rate=0.5, condition_trees=4)
    model = fit_model("hist-boosting", parameters, TrainingRows(values, labels, labels), classes, 1)
    actual = compute_scores(model.ensemble, values).argmax(axis=1)
    binary_model = make_estimator("hist-boosting", parameters, 1).fit(values, labels == 1)
    np.testing.assert_array_equal(actual == 1, binary_model.predict(values))
    assert (actual == labels).mean() > 0.99


def test_vote_names_five_conditions_and_trips_only_where_both_voters_do():
    rng = np.random.default_rng(0)
    values = rng.integers(-900, 900, (4000, 3)).astype(np.int16)
    is_trip = values[:, 0] + values[:, 2] + 200 * rng.normal(size=len(values)) > 300
    labels = np.where(is_trip, 2, np.array([0, 1, 3, 4])[(values[:, 1] + 900) // 450])
    classes = ClassSet(("normal", "inrush", "fault", "overexcitation", "saturation"), ("fault",))
    parameters = apply_defaults("vote", Hyperparameters(trees=10), len(classes.names))
    model = fit_model("vote", parameters, TrainingRows(values, labels, labels), classes, 1)
    actual = np.array(model.labels)[compute_scores(model.ensemble, values).argmax(axis=1)]
    forest, boosting = make_estimator("vote", parameters, 1).fit(values, is_trip).estimators_
    margins = np.array([voter.predict_proba(values)[:, 1] - 0.5 for voter in (forest, boosting)])
    is_clear = (np.abs(margins) > 0.05).all(axis=0)  # The conditions' scores move each threshold a little.
    for vetoing_index in range(2):
        assert (is_clear & (margins[vetoing_index] < 0) & (margins[1 - vetoing_index] > 0)).any()
    np.testing.assert_array_equal(actual[is_clear] == "fault", (margins > 0).all(axis=0)[is_clear])
    is_restrained = ~is_trip & (actual != "fault")
    assert set(actual) == set(classes.names)
    assert (actual == np.array(classes.names)[labels])[is_restrained].mean() > 0.99
