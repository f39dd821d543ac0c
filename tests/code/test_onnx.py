"""ONNX models, built with the onnx package or exported by skl2onnx."""

import numpy as np
import pytest

import rig
from rig.relay.loading import load_factory, load_study_and_relays


@pytest.mark.parametrize(
    ("options", "settings", "expected_ms"),
    [
        ({}, {}, 2),
        ({"shape": (1, 4, 1)}, {"confirm": 3}, 4),
        ({"shape": (7, "window", 1)}, {"window": 8}, 2),
        ({"save_as_external_data": True, "location": "peak.onnx.data", "size_threshold": 0}, {}, 2),
    ],
)
def test_model_trips_at_the_closed_form_time(
    write_model, run_relay, step_plan, options, settings, expected_ms
):
    run = run_relay(write_model(**options), step_plan, settings={"threshold": 1000, **settings})
    assert run.verdict == "pass"
    assert run.summary["operate_ms"]["median"] == pytest.approx(expected_ms)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "is no probability"),
        ({"inputs": ""}, "takes 1 inputs, but would get ia, ib, ic, va, vb, vc"),
        ({"shape": ("batch", "window", 1)}, "window has no default"),
    ],
)
def test_ambiguous_model_is_rejected(write_model, run_relay, options, message):
    with pytest.raises(rig.InputError, match=message):
        run_relay(write_model(**options))


def test_exported_model_gives_the_predictions_of_scikit_learn(onnx, need, tmp_path, monkeypatch):
    need(module="skl2onnx")
    # skl2onnx 1.20 imports two estimators that scikit-learn 1.10 has removed.
    for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
        monkeypatch.setattr(f"sklearn.linear_model.{name}", type(name, (), {}), raising=False)
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression

    generator = np.random.default_rng(0)
    rows = generator.normal(0, 5000, (200, 6)).astype(np.float32)
    classifier = LogisticRegression().fit(rows, rows[:, 4] - rows[:, 1] > 0)
    model = to_onnx(classifier, rows, options={"zipmap": False}, target_opset=17)
    # The exporter takes flat rows, so a Flatten node turns (batch, 3 samples, 2 inputs) into them.
    model.graph.node.insert(0, onnx.helper.make_node("Flatten", ["window"], [model.graph.input[0].name]))
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("window", 1, [None, 3, 2]))
    del model.graph.output[0]
    onnx.helper.set_model_props(model, {"inputs": "ia,ib"})
    onnx.save(model, tmp_path / "model.onnx")

    (relay,) = load_study_and_relays("line-tap", [load_factory(tmp_path / "model.onnx")], {})[1]
    codes = generator.integers(-8000, 8000, (1, 100, 2), np.int16)
    currents = codes[0] * relay.acquisition.full_scale["ia"] / 32767
    expected = classifier.predict([currents[stop - 3 : stop].ravel() for stop in range(3, 101)])
    assert next(relay.process_shots(codes)).outputs["trip"].tolist() == [False, False, *expected.tolist()]


@pytest.mark.slow
def test_model_can_be_swept_and_viewed(write_model, assert_views_and_sweep):
    traces = assert_views_and_sweep(write_model(), "threshold")
    for trace, threshold in zip(traces, (3000, 5000), strict=True):
        margin = np.nanmax(trace.signals["trip_margin"])
        assert margin == pytest.approx(np.abs(trace.inputs["ia"]).max() - threshold, abs=0.01)
