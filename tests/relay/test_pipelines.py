"""Pipelines with imputers, selectors and column transformers, against scikit-learn's own predictions."""

import numpy as np
import pytest
import skops.io
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import rig
from rig.errors import InputError
from rig.relay.importers.files import read_model

RNG = np.random.default_rng(3)
X = np.rint(RNG.normal(size=(300, 6)) * [10, 300, 50, 20, 1000, 5] + [0, 500, 0, -100, 0, 0])
Y = (X[:, 1] > 450).astype(int) + (X[:, 4] + 30 * X[:, 3] > -3000)
X_WITH_GAPS = np.where(RNG.random(X.shape) < 0.1, np.nan, X)


def make_tree():
    return DecisionTreeClassifier(random_state=0)


PIPELINES = {
    "impute and select": lambda: make_pipeline(
        SimpleImputer(), StandardScaler(), SelectKBest(k=3), make_tree()
    ),
    "impute after scaling": lambda: make_pipeline(
        MinMaxScaler(), SimpleImputer(strategy="median"), make_tree()
    ),
    "columns": lambda: make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        ColumnTransformer(
            [
                ("scaled", make_pipeline(StandardScaler(), VarianceThreshold()), [4, 1]),
                ("again", MinMaxScaler(), slice(3, 5)),
                ("unused", "drop", [0]),
            ],
            remainder="passthrough",
        ),
        RandomForestClassifier(5, random_state=0),
    ),
    "search": lambda: GridSearchCV(
        make_pipeline(SimpleImputer(), SelectKBest(), make_tree()), {"selectkbest__k": [1, 4]}, cv=2
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline_compiles_exactly_with_missing_values(name, tmp_path):
    model = PIPELINES[name]().fit(X_WITH_GAPS, Y)
    skops.io.dump(model, tmp_path / "model.skops")
    unseen_rows = RNG.permuted(X_WITH_GAPS, axis=0)
    for source in (model, read_model(tmp_path / "model.skops")):
        assert (
            rig.compile_trees(source, X_WITH_GAPS).predict(unseen_rows) == model.predict(unseen_rows)
        ).all()


def test_selector_reduces_more_inputs_than_a_table_holds():
    rows = np.hstack([RNG.integers(0, 9, (300, 150)), X])
    model = make_pipeline(SelectKBest(k=3), make_tree()).fit(rows, Y)
    assert (rig.compile_trees(model, rows).predict(rows) == model.predict(rows)).all()


def test_columns_are_selected_by_name_beside_a_column_of_text():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, columns=list("abcdef")).assign(station="north")
    columns = ColumnTransformer([("scaled", StandardScaler(), ["e", "b"]), ("kept", "passthrough", ["d"])])
    model = make_pipeline(columns, make_tree()).fit(frame, Y)
    assert (rig.compile_trees(model, frame).predict(frame.iloc[:, ::-1]) == model.predict(frame)).all()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (PCA(), "'prepare', a PCA"),
        (ColumnTransformer([("phases", OneHotEncoder(), [5])]), "'prepare__phases', a OneHotEncoder"),
        (SimpleImputer(missing_values=0), "'prepare', a SimpleImputer.*the number 0"),
    ],
)
def test_unsupported_step_is_rejected_by_name(step, message):
    with pytest.raises(InputError, match=message):
        rig.compile_trees(Pipeline([("prepare", step), ("tree", make_tree())]).fit(X, Y), X)
