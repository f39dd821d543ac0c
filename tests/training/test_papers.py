import json

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import f1_score

import rig
from rig.errors import InputError
from rig.relay.conventional import RELAYS
from rig.relay.reference import execute_table
from rig.simulation.study import load_study
from rig.training.papers import line, prefixes, transformer
from rig.training.training_data import sample_study_events
from rig.training.windows import TrainingRows


def test_h_and_m_follow_their_definitions():
    must_trip, trips = np.array([1] * 10 + [0] * 10), np.array([1] * 8 + [0] * 9 + [1] * 3)
    errors = line.ConfusionMatrix.from_predictions(must_trip, trips)
    assert (errors.d, errors.f, errors.h) == (0.8, 0.3, 8 / 13)
    assert errors.m == pytest.approx(f1_score(must_trip, trips))


def test_out_of_bag_results_match_scikit_learn_and_noise_has_no_importance():
    rng = np.random.default_rng(0)
    values = rng.integers(-999, 999, (400, 3), np.int16)
    labels = np.digitize(values[:, 1] + 200 * rng.normal(size=400), [-300, 300])
    forest = RandomForestClassifier(40, oob_score=True, random_state=0).fit(values, labels)
    results = transformer._evaluate_out_of_bag(
        forest, TrainingRows(values, labels, np.arange(400)), 3, seed=0
    )
    assert results.errors[-1] == pytest.approx(1 - forest.oob_score_)
    assert results.mdg / results.mdg.sum() == pytest.approx(forest.feature_importances_, abs=0.002)
    assert results.mda[1] > 0.3
    assert np.abs(results.mda[[0, 2]]).max() < 0.03


@pytest.mark.parametrize("reach_ohm", [13, 25])
def test_mho_zone_of_experiment_agrees_with_mho_relay_table(small_study, line_features, reach_ohm):
    study = load_study(small_study)
    rows = line._sample_steady_rows(study, line_features, "test", 1, 200)
    is_in_zone = line._compute_mho_measurements(rows, line_features, 73.3).reach_ohm <= reach_ohm
    # The table tests the distance from the circle's centre where the experiment solves for the reach.
    mho = RELAYS["mho"].build_table({"reach_ohm": reach_ohm}, study.acquisition, study.settings)
    (batch,) = sample_study_events(study, "test", 1, 200, mho.acquisition)
    phase_loop_margins = execute_table(mho, batch.codes).features[:, -1, :3]
    assert 0.1 < is_in_zone.mean() < 0.9
    assert np.count_nonzero(is_in_zone != (phase_loop_margins > 0).any(axis=1)) <= 1


@pytest.mark.parametrize(
    ("error_counts", "expected"),
    [
        ([400, 300, 200, 210, 200], 3),
        ([150, 400, 210, 199, 200], 4),  # The first is below the full ensemble's only by chance.
        ([400, 201, 201, 200], 4),
        ([200], 1),
    ],
)
def test_selected_prefix_is_as_accurate_as_the_ensemble_and_stays_so(error_counts, expected):
    # One standard error of 200 errors in 1,000 cases is 12.6.
    assert prefixes._select_tree_count(np.arange(1000) < np.array(error_counts)[:, None]) == expected


@pytest.mark.parametrize("estimator_type", [RandomForestClassifier, GradientBoostingClassifier])
def test_prefix_errors_are_those_of_an_ensemble_fitted_with_that_many_trees(estimator_type):
    rng = np.random.default_rng(0)
    values = rng.integers(-999, 999, (900, 3), np.int16)
    rows = TrainingRows(
        values, 2 * np.digitize(values[:, 1] + 200 * rng.normal(size=900), [-300, 300]), values[:, 0]
    )
    training, validation, test = (rows[np.arange(start, start + 300)] for start in (0, 300, 600))

    def fit_ensemble(tree_count):
        return estimator_type(n_estimators=tree_count, random_state=0).fit(training.values, training.labels)

    ensemble = fit_ensemble(30)
    prefix = prefixes.find_sufficient_prefix(ensemble, validation, test)
    small_ensemble = fit_ensemble(prefix.tree_count)
    assert prefix.tree_count < 30
    assert small_ensemble.score(validation.values, validation.labels) >= ensemble.score(
        validation.values, validation.labels
    )
    assert (prefix.prefix_errors == (small_ensemble.predict(test.values) != test.labels)).all()
    assert (prefix.full_errors == (ensemble.predict(test.values) != test.labels)).all()


def test_study_without_paper_is_rejected():
    with pytest.raises(InputError, match="has no paper"):
        rig.reproduce("line-tap-full")


@pytest.mark.slow
def test_line_paper_findings_are_reproduced(tmp_path):
    result = rig.reproduce("line-tap", out=tmp_path, cases=600, shots=30)
    assert result == json.loads((tmp_path / "figures.json").read_text())
    reproduced = {name: figures["ours"] for name, figures in result["cases"].items()}
    # The network was fitted to the paper's two mho error rates, so only its other findings are checked.
    assert reproduced["Mho, sensitive"]["D"] > 0.98
    assert reproduced["Mho, selective"]["F"] < 0.02
    best_mho_score = max(reproduced["Mho, sensitive"]["M"], reproduced["Mho, selective"]["M"])
    assert (
        best_mho_score
        < reproduced["Shallow tree"]["M"]
        < min(reproduced["Forest"]["M"], reproduced["Boosting"]["M"])
    )
    assert reproduced["Forest"]["M"] > 0.96
    assert result["sweep"]["2"]["Tuned tree"]["F"] > 2 * result["sweep"]["0.1"]["Tuned tree"]["F"]
    times_us = {relay["model"]: relay["compute_us"] for relay in result["relays"]}
    assert 0 < times_us["Shallow tree"] < times_us["Forest"] < 1000
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("data:image/png") == 4


@pytest.mark.slow
def test_transformer_paper_is_reproduced_and_oversized_model_is_not_timed(tmp_path):
    result = rig.reproduce("transformer", out=tmp_path, cases=200, shots=20)
    assert 0.03 < result["out_of_bag_error"]["16"] < result["out_of_bag_error"]["4"] < 0.6
    assert set(result["test_error"]) == {"80/20", "60/40"}
    full_model, truncated_model = result["relays"][:2]
    assert (bool(full_model["problems"]), full_model["compute_us"]) == (True, None)
    assert (truncated_model["problems"], truncated_model["compute_us"] > 0) == ([], True)
