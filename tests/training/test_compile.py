import json
import pickle
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

import rig
from rig.cli import build_application
from rig.commands.compile import export_header
from rig.errors import InputError
from rig.relay.equivalence import PROBE_ROW_COUNT
from rig.relay.reference import execute_table
from rig.simulation.study import load_study
from rig.training.training_data import sample_study_events

COLUMNS = ["i_max_kA", "v_min_kV"]
#: Trips above 5 kA, whatever the voltage.
X = np.array([[4.9, 20], [5.1, 20], [4.9, 60], [5.1, 60]] * 30)
Y = (X[:, 0] > 5).astype(int)


@pytest.fixture
def compile_model(small_study):
    def compile_with_defaults(model, **options):
        return rig.compile(
            model, small_study, **{"bench": "reference", "shots": 60, "columns": COLUMNS, **options}
        )

    return compile_with_defaults


def assert_trips_above_5_ka(table, study, features):
    codes = sample_study_events(load_study(study), "test", 2, 60, table.acquisition)[0].codes
    max_current_feature = features.select_features(["i_max"])
    amperes = (
        max_current_feature.compute_values(codes)[:, table.settling_samples :, 0]
        * max_current_feature.features[0].step
    )
    votes = table.groups[0].trip_mask >> execute_table(table, codes).classes[:, table.settling_samples :] & 1
    assert votes[amperes > 5110].all()
    assert not votes[amperes < 4890].any()
    assert 0.05 < votes.mean() < 0.95


def test_scaled_model_in_other_units_keeps_physical_threshold(compile_model, small_study, line_features):
    result = compile_model(
        make_pipeline(StandardScaler(), RandomForestClassifier(5, max_features=None)).fit(X, Y)
    )
    assert_trips_above_5_ka(result.table, small_study, line_features)
    results = result.results
    assert results["float"]["D"] == results["table"]["D"] == results["device"]["D"]
    assert (
        results["differences"]["float_and_table_samples"]
        == results["differences"]["table_and_device_shots"]
        == 0
    )


@pytest.mark.parametrize("min_row_count", [0, PROBE_ROW_COUNT + 1], ids=["probe rows", "test events"])
def test_difference_from_library_predict_writes_no_table(compile_model, tmp_path, min_row_count):
    model = DecisionTreeClassifier().fit(X, Y)
    original_predict = model.predict
    model.predict = lambda rows: original_predict(rows) * (len(rows) < min_row_count)
    with pytest.raises(InputError, match="differs from the model's own predict"):
        compile_model(model, out=tmp_path / "model.table")
    assert not list(tmp_path.iterdir())


def test_results_and_card_state_best_iteration(need, compile_model, tmp_path):
    need(module="xgboost")
    import xgboost

    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(X, Y), 5)
    booster.best_iteration = 1
    booster.save_model(tmp_path / "model.json")
    results = compile_model(tmp_path / "model.json", out=tmp_path / "model.table").results
    assert "2 of 5 rounds" in results["model_notes"][0]
    assert "2 of 5 rounds" in (tmp_path / "model.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("library", ["skops", "xgboost", "lightgbm"])
def test_model_file_compiles_and_runs_on_firmware(need, library, small_study, line_features, tmp_path):
    need(module=library)
    path, options = tmp_path / "model.json", []
    if library == "skops":
        import skops.io

        skops.io.dump(DecisionTreeClassifier().fit(X, Y), path)
        options = ["--features", ",".join(COLUMNS)]
    elif library == "xgboost":
        import xgboost

        xgboost.train(
            {"objective": "binary:logistic"}, xgboost.DMatrix(X, Y, feature_names=COLUMNS), 3
        ).save_model(path)
    else:
        import lightgbm

        lightgbm.train(
            {"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, Y, feature_name=COLUMNS), 3
        ).save_model(path)
    arguments = [
        "compile",
        path,
        "--study",
        small_study,
        "--shots",
        30,
        "--out",
        tmp_path / "mine.table",
        "--json",
    ]
    results = json.loads(
        CliRunner()
        .invoke(build_application(), [*map(str, arguments), *options], catch_exceptions=False)
        .stdout
    )
    assert results["device"]["bench"] == "virtual-mcu"
    assert results["device"]["median_ms"] > results["table"]["median_ms"] == results["float"]["median_ms"]
    assert_trips_above_5_ka(rig.load_table(tmp_path / "mine.table"), small_study, line_features)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": None}, "does not name its 2 features"),
        ({"columns": ["i_max_A"]}, "has 2 features, but --features names 1"),
        ({"columns": ["i_max", "v_min_V"]}, "does not give the unit of i_max"),
        ({"columns": ["current_A", "v_min_V"]}, "no feature current_A"),
        ({"columns": ["i_max (V)", "v_min_V"]}, "is in V, but i_max is in A"),
        ({"columns": ["i_max_A", "i_max_kA"]}, "more than one column"),
        ({"trip": ["2"]}, "has no class 2"),
        ({"trip": ["0", "1"]}, "some must not"),
    ],
)
def test_ambiguous_features_or_classes_are_rejected(compile_model, options, message):
    with pytest.raises(InputError, match=message):
        compile_model(DecisionTreeClassifier().fit(X, Y), **options)


def test_feature_order_conflicting_with_model_names_is_rejected(compile_model):
    model = DecisionTreeClassifier().fit(X, Y)
    model.feature_names_in_ = np.array(COLUMNS[::-1], object)
    with pytest.raises(InputError, match="puts i_max where the model has v_min_kV"):
        compile_model(model)


def test_custom_class_labels_require_trip_option(compile_model, small_study, line_features):
    model = DecisionTreeClassifier().fit(X, np.where(Y, "alpha", "beta"))
    with pytest.raises(InputError, match="Say which of them trip"):
        compile_model(model)
    assert_trips_above_5_ka(compile_model(model, trip=["alpha"]).table, small_study, line_features)


def test_threshold_outside_device_range_is_reported(compile_model):
    result = compile_model(DecisionTreeClassifier().fit(X * 1000, Y))
    assert result.results["differences"]["beyond_range"] == ["i_max"]


def test_pickle_and_unsupported_model_are_rejected(compile_model, tmp_path):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(DecisionTreeClassifier().fit(X, Y)))
    with pytest.raises(InputError, match=r"(?s)is a pickle.*skops\.io\.dump"):
        compile_model(tmp_path / "model.pkl", out=tmp_path / "model.table")
    with pytest.raises(InputError, match="LogisticRegression cannot be turned into a table"):
        compile_model(LogisticRegression().fit(X, Y))
    assert [path.name for path in tmp_path.iterdir()] == ["model.pkl"]


@pytest.mark.parametrize(
    ("file_names", "is_distinct"),
    [(("ρελέ.h", "γραμμή.h"), True), (("zone-α.h", "zone-β.h"), True), (("zone-1.h", "zone_1.h"), False)],  # noqa: RUF001
)
def test_second_header_is_never_skipped_silently(need, tmp_path, file_names, is_distinct):
    need(program="cc")
    for table_name, file_name in zip(("overcurrent", "mho"), file_names, strict=True):
        export_header(table_name, tmp_path / file_name)
    (tmp_path / "both.c").write_text("".join(f'#include "{name}"\n' for name in file_names * 2), "utf-8")
    result = subprocess.run([shutil.which("cc"), "-E", "both.c"], cwd=tmp_path, capture_output=True)
    if is_distinct:
        assert result.returncode == 0
        assert result.stdout.count(b"_state {") == 2
    else:
        assert b"Two different tables have the prefix zone_1" in result.stderr


HARNESS = """
#include <stdio.h>
#include "my-relay.h"
int main(void)
{
    static struct my_relay_state state;
    int16_t sample[MY_RELAY_INPUTS];
    for (unsigned at = 0; fread(sample, sizeof sample, 1, stdin); at++) {
        if (at % SAMPLES == 0)
            my_relay_reset(&state);
        putchar(my_relay_step(&state, sample, at % SAMPLES >= 100 ? MY_RELAY_GROUPS - 1 : 0));
        putchar(state.condition);
        fwrite(state.features, sizeof state.features, 1, stdout);
    }
}
"""


@pytest.mark.parametrize("name", ["line-tap", "transformer"])
def test_c_header_matches_reference_bit_for_bit(need, name, tmp_path):
    need(program="cc")
    shipped = rig.load_table(name)
    second_group = replace(shipped.groups[0], confirm=1, release=2, trip_mask=1)
    description = shipped.description.model_copy(update={"groups": ("a", "*/ b"), "name": "*/\n#error"})
    table = replace(shipped, groups=(*shipped.groups, second_group), description=description)
    codes = sample_study_events(load_study(name), "test", 1, 30, table.acquisition)[0].codes
    codes[0] = np.random.default_rng(0).integers(-32768, 32768, codes.shape[1:])
    export_header(table, tmp_path / "my-relay.h")
    (tmp_path / "main.c").write_text(HARNESS)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-DSAMPLES={codes.shape[1]}"]
    subprocess.run([shutil.which("cc"), *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    output = subprocess.run(
        [tmp_path / "main"], input=codes.tobytes(), capture_output=True, check=True
    ).stdout
    fields = [("closed", "?"), ("classes", "u1"), ("features", "i2", (table.program.feature_count,))]
    actual = np.frombuffer(output, fields).reshape(codes.shape[:2])
    expected = execute_table(table, codes, (np.arange(codes.shape[1]) >= 100).astype(int))
    np.testing.assert_array_equal(actual["closed"], expected.trip_output)
    np.testing.assert_array_equal(actual["classes"], expected.classes)
    np.testing.assert_array_equal(actual["features"], expected.features)
    assert (expected.release_sample > 0).any()
