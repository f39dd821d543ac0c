"""Each library option compiles exactly or is rejected by name. The library gives the expected labels."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import sklearn
import skops.io
from sklearn import ensemble, model_selection
from sklearn.metrics import make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.tree import DecisionTreeClassifier

import rig
from rig.errors import InputError
from rig.relay.compiler import compile_float_model
from rig.relay.equivalence import verify_predictions
from rig.relay.importers import import_model
from rig.relay.importers.files import read_model

RNG = np.random.default_rng(3)
X = np.column_stack([RNG.integers(0, 8, 400), RNG.integers(-20, 20, 400)]).astype(float)
SCORES = 12 * np.isin(X[:, 0], [1, 4, 6]) + X[:, 1] + RNG.normal(0, 6, 400)
LABELS = {2: (SCORES > 9).astype(int), 3: np.digitize(SCORES, [-3, 9])}
GRID = np.mgrid[0:8, -21:21].reshape(2, -1).T.astype(float)


@pytest.fixture
def make_booster(need):
    def make(class_path, **options):
        library_name, class_name = class_path.split(".")
        need(module=library_name)
        options |= {"verbose": -1} if library_name == "lightgbm" else {}
        return getattr(import_module(library_name), class_name)(n_estimators=8, n_jobs=1, **options)

    return make


def save_and_read(model, directory):
    if hasattr(model, "save_model"):
        model.save_model(path := directory / "model.json")
    elif hasattr(model, "booster_"):
        model.booster_.save_model(path := directory / "model.txt")
    else:
        skops.io.dump(model, path := directory / "model.skops")
    return read_model(path)


def assert_compiles_exactly(model, expected_labels):
    assert len(set(expected_labels)) > 1
    np.testing.assert_array_equal(rig.compile_trees(model, X).predict(GRID), expected_labels)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("class_path", "options"),
    [
        ("xgboost.XGBClassifier", {"rate_drop": 0.5, "one_drop": 1}),
        ("xgboost.XGBClassifier", {"multi_strategy": "multi_output_tree"}),
        ("xgboost.XGBClassifier", {"base_score": 0.8, "num_parallel_tree": 2, "subsample": 0.7}),
        ("xgboost.XGBClassifier", {"tree_method": "exact", "gamma": 3}),
        ("lightgbm.LGBMClassifier", {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0}),
        ("lightgbm.LGBMClassifier", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
        ("lightgbm.LGBMClassifier", {"class_weight": "balanced", "sigmoid": 2.5}),
    ],
)
def test_booster_option_compiles_exactly(make_booster, class_path, options, class_count, tmp_path):
    model = make_booster(class_path, **options).fit(X, LABELS[class_count])
    for source in (model, save_and_read(model, tmp_path)):
        assert_compiles_exactly(source, model.predict(GRID))


@pytest.mark.parametrize(
    ("class_path", "options", "message"),
    [
        ("xgboost.XGBClassifier", {"missing": 0}, "missing=0"),
        ("xgboost.XGBClassifier", {"objective": "binary:logitraw"}, "binary:logitraw"),
        ("xgboost.XGBClassifier", {"feature_types": ["c", "q"], "enable_categorical": True}, "categorical"),
        ("xgboost.XGBRegressor", {"objective": "binary:logistic"}, "XGBRegressor"),
        ("lightgbm.LGBMClassifier", {"linear_tree": True}, "linear leaves"),
        ("lightgbm.LGBMClassifier", {"zero_as_missing": True}, "zero_as_missing"),
        ("lightgbm.LGBMRegressor", {"objective": "binary"}, "LGBMRegressor"),
    ],
)
def test_booster_option_is_rejected_by_name(make_booster, class_path, options, message):
    with pytest.raises(InputError, match=message):
        rig.compile_trees(make_booster(class_path, **options).fit(X, LABELS[2]), X)


def test_early_stopped_booster_uses_same_rounds_as_its_predict(make_booster, tmp_path):
    model = make_booster("xgboost.XGBClassifier", learning_rate=1).fit(X, LABELS[2])
    booster = model.get_booster()
    booster.best_iteration = 0
    all_round_labels = booster.inplace_predict(GRID) > 0.5
    assert (all_round_labels != model.predict(GRID)).any()
    assert_compiles_exactly(booster, all_round_labels)
    assert "booster[:1]" in import_model(booster).notes[0]
    for source in (model, save_and_read(model, tmp_path)):
        assert_compiles_exactly(source, model.predict(GRID))
        assert "1 of 8 rounds" in import_model(source).notes[0]


@pytest.mark.parametrize("class_path", ["xgboost.XGBClassifier", "lightgbm.LGBMClassifier"])
def test_booster_in_skops_file_is_rejected_with_save_model_advice(make_booster, class_path, tmp_path):
    skops.io.dump(make_booster(class_path).fit(X, LABELS[2]), tmp_path / "model.skops")
    with pytest.raises(InputError, match="save_model"):
        read_model(tmp_path / "model.skops")


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(categorical_features=[0]),
        ensemble.ExtraTreesClassifier(2, categorical_features=[0]),
        ensemble.HistGradientBoostingClassifier(max_iter=2, categorical_features=[0]),
        ensemble.BaggingClassifier(DecisionTreeClassifier(categorical_features=[0]), 2),
        ensemble.AdaBoostClassifier(DecisionTreeClassifier(categorical_features=[0]), n_estimators=2),
    ],
)
def test_categorical_features_are_rejected_by_name(model, tmp_path):
    model.fit(X, LABELS[2])
    with pytest.raises(InputError, match="with categorical features"):
        rig.compile_trees(model, X)
    with pytest.raises(InputError, match="with categorical features"):
        save_and_read(model, tmp_path)


def test_custom_decision_threshold_is_rejected_by_name(tmp_path):
    model = model_selection.FixedThresholdClassifier(DecisionTreeClassifier(), threshold=0.9).fit(
        X, LABELS[2]
    )
    with pytest.raises(InputError, match="FixedThresholdClassifier"):
        save_and_read(model, tmp_path)


def test_class_weights_and_monotonic_constraints_compile_exactly():
    model = ensemble.RandomForestClassifier(
        3, max_depth=4, class_weight={0: 1, 1: 3}, monotonic_cst=[0, 1], random_state=0
    )
    assert_compiles_exactly(model.fit(X, LABELS[2]), model.predict(GRID))


def compute_accuracy(expected, actual):
    return np.mean(expected == actual)


@pytest.mark.parametrize("is_outermost", [True, False])
def test_search_compiles_best_estimator_without_loading_its_scorer(is_outermost, tmp_path):
    options = {"scoring": make_scorer(compute_accuracy), "cv": 2}
    tree = DecisionTreeClassifier(random_state=0)
    if is_outermost:
        grid = {"decisiontreeclassifier__max_depth": [1, 4]}
        model = model_selection.RandomizedSearchCV(
            make_pipeline(MinMaxScaler(), tree), grid, n_iter=2, **options
        )
    else:
        model = make_pipeline(
            MinMaxScaler(), model_selection.GridSearchCV(tree, {"max_depth": [1, 4]}, **options)
        )
    model.fit(X, LABELS[3])
    for source in (model, save_and_read(model, tmp_path)):
        assert_compiles_exactly(source, model.predict(GRID))


def test_search_without_refit_is_rejected(tmp_path):
    model = model_selection.GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1]}, refit=False, cv=2)
    with pytest.raises(InputError, match="refit=True"):
        rig.compile_trees(model.fit(X, LABELS[2]), X)
    with pytest.raises(InputError, match="refit=True"):
        save_and_read(model, tmp_path)


@pytest.mark.filterwarnings("error")
def test_only_another_minor_release_of_sklearn_is_rejected(monkeypatch, tmp_path):
    model = DecisionTreeClassifier(max_depth=3).fit(X, LABELS[2])
    major, minor = sklearn.__version__.split(".")[:2]
    for file_name, version in (("minor.skops", "1.4.2"), ("patch.skops", f"{major}.{minor}.99")):
        with monkeypatch.context() as patch:
            patch.setattr("sklearn.base.__version__", version)
            skops.io.dump(model, tmp_path / file_name)
    assert_compiles_exactly(read_model(tmp_path / "patch.skops"), model.predict(GRID))
    with pytest.raises(InputError, match=f"1.4.2.*pip install scikit-learn=={sklearn.__version__}"):
        read_model(tmp_path / "minor.skops")


@pytest.mark.parametrize("is_hard_vote", [False, True])
def test_threshold_misread_by_one_count_is_detected_without_user_rows(is_hard_vote):
    model = DecisionTreeClassifier(max_depth=4, random_state=0)
    if is_hard_vote:
        model = make_pipeline("passthrough", ensemble.VotingClassifier([("a", model), ("b", model)]))
    float_model = import_model(model.fit(X * 100, LABELS[2]))
    voters = [
        replace(voter, trees=[replace(tree, threshold=tree.threshold + 1) for tree in voter.trees])
        for voter in float_model.voters
    ]
    with pytest.raises(InputError, match="differs from the model's own predict"):
        compile_float_model(replace(float_model, voters=voters), steps=[1, 1])


def test_difference_is_accepted_only_within_margin_bound():
    # One leaf, whose probabilities are 0.4999 and 0.5001.
    model = import_model(DecisionTreeClassifier().fit([[0], [0]], [0, 1], sample_weight=[4999, 5001]))
    rows, table_labels = np.zeros((1, 1)), np.array([0])
    assert verify_predictions(model, rows, table_labels, margin_bound=2.1e-4) == [1]
    with pytest.raises(InputError, match="1 of 1 checked rows"):
        verify_predictions(model, rows, table_labels, margin_bound=1.9e-4)
