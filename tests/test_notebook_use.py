"""The Python API as a notebook uses it: dicts, wrong types, reprs, DataFrames and figures."""

import annotationlib
import csv
import inspect
import json
import pickle
import tomllib
from html import escape
from pathlib import Path

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import rig
from rig.bench.catalogue import load_bench
from rig.properties.assertions import TestBench
from rig.shipped import MODELS

NOTEBOOK_PATH = Path(__file__).parents[1] / "examples" / "tour.ipynb"
OPTIONS = {"bench": "reference", "report": False, "jobs": 1}
KIND_NAME = "<script>tap"


def read_study_dict():
    return tomllib.loads((MODELS / "line-tap.toml").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    content = read_study_dict()
    content["kinds"][KIND_NAME] = content["kinds"].pop("tap_fault")
    content["criteria"]["kind"] = {KIND_NAME: {"f_max": 0.5}}
    return rig.run(content, "mho", shots=12, out=tmp_path_factory.mktemp("run"), **OPTIONS)


def test_dict_study_has_the_events_of_its_file():
    content = read_study_dict()
    content["settings"]["record_ms"] = np.int64(200)
    assert rig.load_study(content).digest == rig.load_study("line-tap").digest
    assert np.array_equal(*(rig.simulate(study, events=3).waveforms for study in (content, "line-tap")))


def test_run_of_a_dict_study_verifies_and_reloads(run):
    assert rig.verify(run)["intact"]
    assert next(run.load_source().batches(range(12))).kind.tolist() == run.columns("kind")["kind"].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"limit_ms": None}, "limit_ms is None"),
        ({"note": {1, 2}}, "of the type set"),
        ({"limits_ms": 5}, "study: limits_ms: there is no such key"),
    ],
)
def test_invalid_dict_study_names_the_cause(change, message):
    with pytest.raises(rig.InputError, match=message):
        rig.load_study(read_study_dict() | change)


def test_loaded_study_keeps_its_settings_and_disabled_chain():
    study = rig.load_study("line-tap", {"frequency_hz": 60}, measuring_chain=False)
    reloaded = rig.load_study(study)
    assert (reloaded.name, reloaded.settings["frequency_hz"], reloaded.measuring_chain) == (
        "line-tap",
        60,
        None,
    )


def test_run_plays_the_events_of_a_simulation(tmp_path):
    simulation = rig.simulate("line-tap", events=5, seed=7, settings={"frequency_hz": 60})
    run = rig.run(simulation, "mho", settings={"reach_ohm": 20}, out=tmp_path / "run", **OPTIONS)
    assert np.array_equal(next(run.load_source().batches(range(5))).waveforms, simulation.waveforms)
    assert (run.summary["shots"], run.read_table().frequency_hz) == (5, 60)
    for conflict in ({"seed": 1}, {"shots": 6}, {"settings": {"frequency_hz": 50}}):
        with pytest.raises(rig.InputError, match="A simulation fixes"):
            rig.run(simulation, "mho", **conflict)
    simulation.waveforms[0] *= 2
    with pytest.raises(rig.InputError, match="were modified"):
        rig.run(simulation, "mho")


def test_every_typed_parameter_rejects_a_wrong_type():
    values_by_name = {
        "model": None,
        "estimator": None,
        "rows": None,
        "values": [1],
        "waveforms": [],
        "rate_hz": 1,
    }
    values_by_name |= {"channels": ["ia"], "expect": True}
    checked_count = 0
    for function in (getattr(rig, name) for name in rig.__all__):
        if not (inspect.isfunction(function) or function in (rig.Run, rig.DataSet)):
            continue
        parameters = inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters
        named = {name: item for name, item in parameters.items() if item.kind is not item.VAR_KEYWORD}
        required = {
            name: values_by_name.get(name, "x") for name, item in named.items() if item.default is item.empty
        }
        for name in (name for name, item in named.items() if item.annotation != "Any"):
            with pytest.raises(rig.InputError, match=rf"rig\.{function.__name__}: {name} must be"):
                function(**required | {name: object()})
            checked_count += 1
    assert checked_count > 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shots": "100"}, "shots must be an integer or None, not the str '100'"),
        ({"shots": True}, "shots must be an integer"),
        ({"seed": 1.5}, "seed must be an integer"),
        ({"arm": "no"}, "arm must be True or False"),
        ({"settings": {"reach_ohm": [1]}}, r"settings must be a dict of \(a number or text\)"),
        ({"study_or_plan": np.zeros((2, 3, 4))}, r"rig\.DataSet"),
    ],
)
def test_type_error_names_the_parameter_and_what_it_takes(arguments, message):
    with pytest.raises(rig.InputError, match=message):
        rig.run(**{"study_or_plan": "line-tap", "table": "mho", **arguments})


@pytest.mark.parametrize("value", [3, None, "text", [1.5], {"a": 1}])
def test_untyped_parameters_reject_wrong_values(value):
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    calls = [
        lambda: rig.compile_trees(value, [[0]]),
        lambda: rig.compile_trees(model, value),
        lambda: rig.compile(value, "line-tap"),
        lambda: rig.score(value, {"a": [0], "label": [0]}, bench="reference"),
        lambda: rig.score(model, value, bench="reference"),
    ]
    for call in calls:
        with pytest.raises(rig.InputError):
            call()


def test_numpy_scalars_and_integral_floats_are_accepted(tmp_path):
    settings = {"reach_ohm": np.float32(20)}
    run = rig.run("line-tap", "mho", shots=2.0, seed=np.int64(3), settings=settings, out=tmp_path, **OPTIONS)
    assert json.loads((tmp_path / "run.json").read_text())["origin"]["arguments"]["seed"] == 3
    assert rig.inspect(run).metadata["shots"] == 2
    assert pickle.loads(pickle.dumps(rig.run)) is rig.run


def test_reprs_are_short(run, tmp_path):
    simulation = rig.simulate("transformer", events=2, out=tmp_path / "records")
    events, rows = simulation.events, np.random.default_rng(0).integers(0, 99, (300, 40))
    model = DecisionTreeClassifier().fit(rows, rows[:, 0] > 50)
    with load_bench("reference").open() as opened:
        bench = TestBench(opened)
        bench.load("differential")
        responses = bench.play(events[:1])
    objects = [
        *(run, run.read_table(), run.read_trace(0), rig.compare(run, run), rig.verify(run), rig.inspect(run)),
        *(rig.load_study("transformer"), simulation, events, events[:1], responses[0]),
        rig.read_record(next((tmp_path / "records").glob("*.cfg"))),
        rig.scan(tmp_path / "records"),
        rig.inspect("line-tap"),
        rig.compile_trees(model, rows),
        rig.DataSet(events.waveforms, rate_hz=events.rate_hz, channels=events.channels, expect=False),
        rig.run("line-tap", "mho", bench="reference", dry_run=True),
    ]
    assert {type(item).__name__: len(repr(item)) for item in objects if len(repr(item)) >= 500} == {}
    assert "(2, " in repr(events)
    assert str(rig.verify(run)) == str(dict(rig.verify(run)))


def test_html_reprs_show_results_and_escape_names(run):
    study = run.load_source().study
    for item in (run, study):
        assert escape(KIND_NAME) in item._repr_html_()
        assert "<script" not in item._repr_html_()
    assert f"{run.summary['D']['k']} of {run.summary['D']['n']}" in run._repr_html_()
    assert "nucleo" in run.read_table()._repr_html_()


def test_dataframe_equals_the_log(run, need):
    need(module="pandas")
    with (run.directory / "shots.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    frame = run.to_dataframe()
    assert frame.index.tolist() == list(range(12))
    assert frame["position"].tolist() == [float(row["position"]) for row in rows]
    assert frame["outcome"].tolist() == [row["outcome"] for row in rows]
    with pytest.raises(rig.InputError, match="no baseline"):
        run.to_dataframe("baseline")


def test_figures_are_those_of_the_report(run):
    figures = run.create_figures()
    assert {"Network and events", "Waveforms"} <= figures.keys()
    assert figures["Operate time"].axes[0].get_xlabel() == "Operate time (ms)"
    assert figures["Operate time"]._repr_png_().startswith(b"\x89PNG")


def test_example_notebook_stores_no_outputs():
    cells = json.loads(NOTEBOOK_PATH.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_example_notebook_executes(tmp_path, need):
    need(module="nbclient")
    import nbclient
    import nbformat

    notebook = nbformat.read(NOTEBOOK_PATH, as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {"text/html", "image/png"} <= {name for output in outputs for name in output.get("data", ())}
