import pickle

import numpy as np
import pytest
import skops.io
from sklearn import ensemble as en
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import rig
from rig.errors import InputError
from rig.relay.importers.files import read_model

ALL_INT16_ROWS = np.arange(-32768, 32768)[:, None]


def make_dataset(class_count, row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(-12, 13, (row_count, 4)) * np.array([1, 1, 7, 2500])
    score = X[:, 0] + X[:, 1] * np.sign(X[:, 2]) + X[:, 3] / 5000 + rng.normal(0, 3, row_count)
    return X, np.digitize(score, np.quantile(score, np.arange(1, class_count) / class_count))


def make_boundary_rows(row_count=3000):
    """Return rows on and adjacent to every threshold that `make_dataset` can give, and at the int16
    limits.
    """
    rng = np.random.default_rng(9)
    midpoints = rng.integers(-26, 27, (row_count, 4)) * np.array([1, 1, 7, 2500]) // 2
    return np.r_[midpoints + rng.integers(-1, 2, (row_count, 4)), rng.choice([-32768, 0, 32767], (50, 4))]


def assert_same_classes(model, trees, X):
    assert 0 < trees.margin_bound <= 1e-3
    sorted_probabilities = np.sort(model.predict_proba(X), axis=1)
    is_outside_margin = sorted_probabilities[:, -1] - sorted_probabilities[:, -2] >= trees.margin_bound
    assert is_outside_margin.mean() > 0.8
    np.testing.assert_array_equal(trees.predict(X)[is_outside_margin], model.predict(X)[is_outside_margin])


LEARNERS = {
    "tree": lambda: DecisionTreeClassifier(max_depth=6),
    "forest": lambda: en.RandomForestClassifier(15, max_depth=5),
    "extra": lambda: en.ExtraTreesClassifier(15, min_samples_leaf=2),
    "bagging": lambda: en.BaggingClassifier(DecisionTreeClassifier(max_depth=5), 9, max_features=3),
    "adaboost": lambda: en.AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=15),
    "boosting": lambda: en.GradientBoostingClassifier(n_estimators=12),
    "hist": lambda: en.HistGradientBoostingClassifier(max_iter=12),
    "scaled": lambda: make_pipeline(
        preprocessing.StandardScaler(), en.RandomForestClassifier(9, max_depth=6)
    ),
    "soft": lambda: en.VotingClassifier(
        [("a", en.RandomForestClassifier(5, max_depth=4)), ("b", DecisionTreeClassifier(max_depth=4))],
        voting="soft",
        weights=[2, 1],
    ),
}


@pytest.fixture(autouse=True)
def seed_global_rng():
    np.random.seed(0)


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("learner", LEARNERS)
def test_compiled_trees_match_predict_at_thresholds(learner, class_count, tmp_path):
    X, y = make_dataset(class_count)
    model = LEARNERS[learner]().fit(X, y)
    skops.io.dump(model, tmp_path / "model.skops")
    trees = rig.compile_trees(read_model(tmp_path / "model.skops"), X)
    assert (trees.steps == 1).all()
    assert_same_classes(model, trees, make_boundary_rows())


@pytest.mark.parametrize("low", [10, -11, -1, -32768, 32766])
def test_threshold_separates_adjacent_integers(low):
    model = DecisionTreeClassifier().fit([[low], [low + 1]], [0, 1])
    trees = rig.compile_trees(model, [[low], [low + 1]])
    np.testing.assert_array_equal(trees.predict(ALL_INT16_ROWS), ALL_INT16_ROWS[:, 0] > low)


def test_inputs_are_cast_to_float32_as_in_scikit_learn():
    model = DecisionTreeClassifier().fit([[0.0], [1.0]], [0, 1])
    model.tree_.threshold[0] = 0.1 + 1e-10  # 0.1 is below it, but float32(0.1) is above.
    trees = rig.compile_trees(model, steps=[0.1])
    assert model.predict([[0.1]]) == trees.predict([[0.1]]) == 1


def test_forest_averages_probabilities_instead_of_hard_votes():
    X, y = make_dataset(2)
    model, rows = en.RandomForestClassifier(5, max_depth=2).fit(X, y), make_boundary_rows()
    hard_votes = np.mean([member.predict(rows) for member in model.estimators_], axis=0) > 0.5
    assert (hard_votes != model.predict(rows)).any()
    np.testing.assert_array_equal(rig.compile_trees(model, X).predict(rows), model.predict(rows))


@pytest.mark.parametrize("class_count", [2, 3])
def test_tied_votes_break_as_in_scikit_learn(class_count):
    X, y = make_dataset(class_count)
    model, rows = en.RandomForestClassifier(4).fit(X, y), make_boundary_rows()
    sorted_probabilities = np.sort(model.predict_proba(rows), axis=1)
    assert (sorted_probabilities[:, -1] == sorted_probabilities[:, -2]).sum() > 100
    np.testing.assert_array_equal(rig.compile_trees(model, X).predict(rows), model.predict(rows))


@pytest.mark.parametrize("learner", ["tree", "boosting", "hist"])
def test_single_leaf_trees_match_predict_on_exact_tie(learner):
    X = np.zeros((40, 1))
    model = LEARNERS[learner]().fit(X, [0, 1] * 20)
    np.testing.assert_array_equal(rig.compile_trees(model, X).predict(X), model.predict(X))


def test_more_than_255_unanimous_trees_do_not_overflow():
    X = np.arange(40)[:, None]
    model = en.ExtraTreesClassifier(300).fit(X, X[:, 0] > 19)
    assert rig.compile_trees(model, X).predict([[0], [39]]).tolist() == [False, True]


@pytest.mark.slow
def test_tree_with_more_than_65535_nodes_compiles_exactly():
    y = np.random.default_rng(0).integers(0, 3, len(ALL_INT16_ROWS))
    X = np.c_[ALL_INT16_ROWS, np.random.default_rng(1).permutation(ALL_INT16_ROWS)]
    model = DecisionTreeClassifier(splitter="random").fit(X, y)
    trees = rig.compile_trees(model, X)
    assert len(trees.ensemble.words) > 65535
    np.testing.assert_array_equal(trees.predict(X), y)


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_boosting_base_score_is_included(loss):
    X, y = make_dataset(10)
    model = en.GradientBoostingClassifier(n_estimators=2, loss=loss).fit(X, y > 0)
    assert model.predict(X).all()  # The leaves alone would put the rare class ahead on some rows.
    assert rig.compile_trees(model, X).predict(X).all()


@pytest.mark.parametrize("labels", [[-1, 7, 300], ["trip", "inrush", "load"]])
def test_arbitrary_labels_are_preserved(labels):
    X, y = make_dataset(3)
    model = en.GradientBoostingClassifier(n_estimators=5).fit(X, np.array(labels)[y])
    assert_same_classes(model, rig.compile_trees(model, X), make_boundary_rows())


@pytest.mark.parametrize("learner", ["forest", "hist"])
def test_model_trained_with_nan_compiles_and_nan_row_is_rejected(learner):
    X, y = make_dataset(2)
    X = np.where((y == 1)[:, None] & (X % 3 == 0), np.nan, X)
    model = LEARNERS[learner]().fit(X, y)
    trees = rig.compile_trees(model, X)
    assert_same_classes(model, trees, make_boundary_rows())
    with pytest.raises(InputError, match="Row 1 of X holds NaN"):
        trees.predict([[0, 0, 0, 0], [0, np.nan, 0, 0]])


def test_outlier_does_not_increase_float_feature_step():
    X, y = make_dataset(2)
    X = X * np.array([1e-6, 0.37, 1e5, 1.1])
    model = en.RandomForestClassifier(9, max_depth=5).fit(X, y)
    trees = rig.compile_trees(model, np.r_[X, [[1e9, 1e9, 1e15, 1e12]]])
    assert_same_classes(
        model, trees, np.random.default_rng(0).integers(-32768, 32768, (3000, 4)) * trees.steps
    )
    assert (trees.predict(X) == model.predict(X)).mean() > 0.99


def test_hard_vote_of_forest_and_boosting_matches_predict():
    X, y = make_dataset(2)
    members = [("forest", LEARNERS["forest"]()), ("boosting", LEARNERS["boosting"]())]
    model, rows = en.VotingClassifier(members).fit(X, y), make_boundary_rows()
    assert (model.estimators_[0].predict(rows) != model.estimators_[1].predict(rows)).any()
    np.testing.assert_array_equal(rig.compile_trees(model, X).predict(rows), model.predict(rows))


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("file_name", ["model.json", "model.ubj", "model.txt"])
def test_native_booster_file_matches_predict(file_name, class_count, tmp_path, need):
    X, y = make_dataset(class_count)
    y[:150] = 0
    need(module="lightgbm" if file_name == "model.txt" else "xgboost")
    if file_name == "model.txt":
        import lightgbm

        model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(X, y)
        (tmp_path / file_name).write_bytes(model.booster_.model_to_string().replace("\n", "\r\n").encode())
    else:
        import xgboost

        model = xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(X, y)
        model.save_model(tmp_path / file_name)
    loaded = read_model(tmp_path / file_name)
    for source in (model, loaded):
        assert_same_classes(model, rig.compile_trees(source, X), make_boundary_rows())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(max_iter=5000), "LogisticRegression"),
        (DecisionTreeRegressor(), "DecisionTreeRegressor"),
        (make_pipeline(PCA(), DecisionTreeClassifier()), "PCA"),
        (en.BaggingClassifier(en.RandomForestClassifier(2), 2), "RandomForestClassifier"),
        (en.VotingClassifier([(n, LEARNERS[n]()) for n in ("tree", "boosting")], voting="soft"), "soft"),
    ],
)
def test_unsupported_model_is_rejected_by_name(model, message):
    X, y = make_dataset(2)
    with pytest.raises(InputError, match=message):
        rig.compile_trees(model.fit(X, y), X)


def test_pickle_is_rejected_without_loading_and_error_gives_conversion_command(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "model.bin").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(InputError, match=r"skops\.io\.dump"):
        read_model(tmp_path / "model.bin")
    assert not (tmp_path / "ran").exists()
