import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline

import rig
from rig.errors import InputError

RNG = np.random.default_rng(1)
#: More features than a device has inputs.
X = np.round(RNG.normal(size=(260, 14)) * np.geomspace(0.1, 1e4, 14), 3)
X[3::50, 13] = np.nan
Y = np.array(["inrush", "internal", "normal"])[(X[:, 0] > 0).astype(int) + (np.nan_to_num(X[:, 13]) > 0)]
MODEL = make_pipeline(SimpleImputer(), RandomForestClassifier(7, max_depth=4, random_state=0)).fit(
    X[60:], Y[60:]
)


@pytest.fixture
def rows_path(tmp_path):
    lines = [[*(f"f{index}" for index in range(14)), "Class"]]
    lines += [
        [*(f"{value:.4f}".replace(".", ",") for value in row), label]
        for row, label in zip(X[:60], Y, strict=False)
    ]
    (tmp_path / "rows.csv").write_text("\n".join(";".join(line) for line in lines))
    return tmp_path / "rows.csv"


@pytest.mark.parametrize(
    "bench", ["reference", "virtual-mcu", pytest.param("virtual-fpga", marks=pytest.mark.slow)]
)
def test_device_scores_rows_as_scikit_learn_does(rows_path, bench):
    result = rig.score(MODEL, rows_path, trip=["internal"], bench=bench)
    predicted, is_internal = MODEL.predict(X[:60]), Y[:60] == "internal"
    assert result.predictions == predicted.tolist()
    assert result.confusion == confusion_matrix(Y[:60], predicted).tolist()
    assert result.accuracy["value"] == np.mean(predicted == Y[:60]) < 1
    assert result.D["value"] == np.mean(predicted[is_internal] == "internal")
    assert result.F["value"] == np.mean(predicted[~is_internal] == "internal")
    assert result.decision_us is None if bench == "reference" else 0 < result.decision_us["max"] < 1000


def test_data_frame_with_groups_gets_wider_bounds():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X).assign(label=Y)
    independent, grouped = (
        rig.score(MODEL, rows, trip="internal", bench="reference").accuracy
        for rows in (frame, frame.assign(split_group=np.arange(len(X)) // 26))
    )
    assert grouped["k"] == independent["k"]
    assert grouped["low"] < independent["low"] - 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say which of them trip"),
        ({"trip": ["internal"], "features": ["f0"]}, "takes 14 features"),
        ({"trip": ["internal"], "bench": "virtual-analog"}, "streams samples"),
        (
            {"label": "f3", "features": [f"f{index}" for index in range(14)]},
            "takes the label f3 as a feature",
        ),
    ],
)
def test_invalid_options_are_rejected(rows_path, options, message):
    with pytest.raises(InputError, match=message):
        rig.score(MODEL, rows_path, **options)
