import re
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import rig
from rig.errors import InputError
from rig.simulation.study import list_shipped_suites, load_study

RAMP_STUDY_TEXT = re.findall(
    r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/type-tests.md").read_text("utf-8"), re.S
)[1]


def write_study_file(directory, text=RAMP_STUDY_TEXT, *changes):
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (directory / "mine.toml").write_text(text)
    return directory / "mine.toml"


def run_study(directory, study, table, **options):
    return rig.run(
        study, table, out=directory / "run", **{"bench": "reference", "jobs": 1, "report": False} | options
    )


def test_grid_repeats_every_parameter_combination():
    study = load_study("distance-timing", {"repeats": 2, "reach_ohm": 5})
    shots = [
        (kind, *point)
        for events in study.events("test", 1, study.grid_shots).batches(range(600, 900))
        for kind, *point in zip(
            events.kind,
            *map(events.parameters.get, ("position", "sir", "phases", "inception_deg")),
            strict=True,
        )
    ]
    grid = product(["beyond_zone"], [1.05, 1.1], [5, 10, 30, 50], ["AG", "BC", "BCG", "ABC"], [0, 30, 60, 90])
    assert Counter(shot for shot in shots if shot[0] == "beyond_zone") == dict.fromkeys(grid, 2)


def test_states_step_and_ramp_with_continuous_phase(tmp_path):
    text = """
        format = 1
        conditions = ["healthy", "fault"]
        trip_conditions = ["fault"]
        parameters = { inception_ms = 0, inception_deg = 0 }
        [kinds.sequence]
        condition = "healthy"
        repeats = 1
        signals = { v = "wave(volts)" }
        states = [{ volts = 1, frequency_pu = 1 }, { at_ms = 50.05, volts = 3 },
                  { at_ms = 100, ramp_ms = 100, frequency_pu = 1.2 }]
    """
    time_s = np.arange(2000) / 10_000
    turns = 50 * time_s + 50 * np.maximum(time_s - 0.1, 0) ** 2
    expected = (
        np.where(time_s > 0.05, 3, 1) * 2**0.5 * np.sin(2 * np.pi * (turns - np.arange(3)[:, None] / 3))
    )
    actual = rig.simulate(write_study_file(tmp_path, text), rate_hz=10_000).waveforms
    np.testing.assert_allclose(actual, expected[None], atol=1e-4)


@pytest.mark.parametrize(
    ("pickup_a", "outcome"), [(1000, "tripped"), (900, "early"), (1100, "late"), (1300, "missed")]
)
def test_ramp_measures_the_pickup_and_is_judged_by_its_band(tmp_path, pickup_a, outcome):
    summary = run_study(
        tmp_path, write_study_file(tmp_path), "overcurrent", settings={"pickup_a": pickup_a}
    ).summary
    ramp = summary["ramps"]["pickup"]
    assert summary["outcomes"][outcome] == 2
    assert summary["verdict"] == ("pass" if outcome == "tripped" else "fail")
    assert summary["D"]["low"] is None
    assert summary["operate_ms"]["n"] == 0
    if outcome != "missed":
        # The ramp moves by 0.4 A a millisecond. A one-cycle filter lags by 10 ms, and the release by 10 more.
        assert ramp["pickup"]["median"] == pytest.approx(pickup_a + 4, abs=2)
        assert ramp["dropoff"]["median"] == pytest.approx(pickup_a - 8, abs=2)


@pytest.mark.parametrize(
    ("suite", "table"),
    [("distance-reach", "quadrilateral"), ("differential-characteristic", "differential")],
)
def test_conventional_relays_pick_up_at_their_settings(tmp_path, suite, table):
    run = run_study(tmp_path, suite, table, settings={"frequency_hz": 60})
    assert run.verdict == "pass"
    assert all(abs(ramp["error"]["median"]) < 0.015 for ramp in run.summary["ramps"].values())


def test_false_trip_rate_uses_the_observation_time(tmp_path):
    settings = {"minutes": 12, "record_ms": 3000, "pickup_a": 450}
    run = run_study(tmp_path, "line-quiet", "overcurrent", settings=settings, report=True)
    trip_ms = run.columns("trip_at_ms")["trip_at_ms"]
    trip_count, hours = np.isfinite(trip_ms).sum(), np.nan_to_num(trip_ms, nan=3000).sum() / 3.6e6
    assert 0 < trip_count < 12
    assert run.summary["quiet"]["service"]["per_hour"] == pytest.approx(trip_count / hours)
    assert "per hour" in (run.directory / "report.html").read_text("utf-8")


@pytest.mark.parametrize("suite", list_shipped_suites())
def test_suite_rejects_training_and_a_shot_count(tmp_path, suite):
    with pytest.raises(InputError, match="plays all its"):
        run_study(tmp_path, suite, "mho", shots=5)
    with pytest.raises(InputError, match="type test"):
        load_study(suite).events("train", 1, 10)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0, 0.2] }", "[0, 0.2], inception_degs = [0] }", "nothing in this kind uses"),
        ("[0, 0.2]", "[]", "at least one value"),
        ("grid =", "repeats = 1e9\ngrid =", "above the limit"),
        ("[950, 1050]", "[950, 1250]", "no ramp of current_a crosses"),
        ("at_ms = 1300", "at_ms = 900", r"states\[3\]: changes current_a at 900"),
        ("at_ms = 1300", "at_ms = 2300", "within record_ms"),
        ("{ current_a = 800 },\n", "{ other = 1 },\n", "starting value"),
        ("wave(current_a)", "wave(amps)", "signals.ia: .* no name 'amps'"),
    ],
)
def test_invalid_type_test_error_names_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"mine\.toml.*{message}"):
        load_study(write_study_file(tmp_path, RAMP_STUDY_TEXT, (old, new)))


def test_operate_time_criterion_excludes_ramps(tmp_path):
    step = """
        [kinds.step]
        condition = "fault"
        repeats = 3
        signals = { i = "wave(current_a)" }
        states = [{ current_a = 0 }, { at_ms = "inception_ms", current_a = 5000 }]
        [criteria]
        operate = [{ percentile = 100, max_ms = 20 }]
    """
    (result,) = run_study(
        tmp_path, write_study_file(tmp_path, RAMP_STUDY_TEXT + step), "overcurrent"
    ).summary["criteria"]
    assert (result["k"], result["n"], result["verdict"]) == (3, 3, "pass")


def test_higher_pickup_within_the_band_is_no_operate_time_regression(tmp_path):
    study = write_study_file(tmp_path)
    run_a, run_b = (
        run_study(tmp_path / str(pickup_a), study, "overcurrent", settings={"pickup_a": pickup_a})
        for pickup_a in (1000, 1010)
    )
    result = rig.compare(run_a, run_b)
    assert (result["regression"], result["operate_ms"]["n"]) == (False, 0)
