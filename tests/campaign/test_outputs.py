"""Named outputs and their time windows. The relay's timers are exact, so every time is known beforehand."""

from xml.etree import ElementTree

import numpy as np
import pytest

import rig
from rig.bench.catalogue import load_bench
from rig.campaign.log import read_rows
from rig.errors import InputError, RigError
from rig.events import EdgeReference, Expectation, OutputEdge, TimeWindow
from rig.outcome import evaluate_outputs
from rig.properties.assertions import TestBench
from rig.reporting.terminal import format_summary_lines
from rig.simulation.study import load_study

# Each output closes a set time after the first sample above 500 A, which follows inception by under 3 ms.
RELAY = """
import numpy as np

def detect_fault(ia, *, rate_hz, trip_ms=40.0, high_a=4000.0, dead_ms=60.0, retrip=0.0, hold_ms=20.0):
    time_ms = np.arange(len(ia)) * 1000 / rate_hz
    start_ms = np.minimum.accumulate(np.where(np.abs(ia) > 500, time_ms, 1e9))
    age_ms = time_ms - start_ms + 1e-6
    reclose_ms = trip_ms + hold_ms + dead_ms
    return {
        "trip": ((age_ms >= trip_ms) & (age_ms < trip_ms + hold_ms)) | ((retrip > 0) & (age_ms >= 150)),
        "high": (age_ms >= 15) & (np.maximum.accumulate(np.abs(ia)) > high_a * 2**0.5),
        "reclose": (age_ms >= reclose_ms) & (age_ms < reclose_ms + 10),
        "start": age_ms >= 0,
    }
"""
STUDY = """
format = 1
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]

[settings]
record_ms = 260

[parameters]
inception_ms = 60
inception_deg = 90
nominal_ms = 40

[signals]
i = "wave(rms)"

[acquisition]
samples_per_cycle = 20
full_scale = {{ ia = 20000 }}

[kinds.fault]
condition = "fault"
{events}
states = [{{ rms = 100 }}, {{ at_ms = "inception_ms", rms = "fault_a" }}]

[kinds.fault.expect]
{expect}
"""
GRID = "grid = { fault_a = [2000, 3900, 6000] }"
RANDOM = "share = 1\nparameters = { fault_a = { uniform = [2000, 8000] } }"
EXPECT = """
trip = { min_operate_ms = "0.95 * nominal_ms", limit_ms = "1.05 * nominal_ms + 5" }
high = { expect_if = "fault_a > 4000", ignore_if = "3500 <= fault_a < 4500", limit_ms = 30 }
reclose = [{ after = "trip opening", min_operate_ms = 55, limit_ms = 65 }]
"""


@pytest.fixture
def write_study(tmp_path):
    (tmp_path / "relay.py").write_text(RELAY)

    def write_text(expect=EXPECT, events=GRID):
        (tmp_path / "study.toml").write_text(STUDY.format(expect=expect, events=events))
        return tmp_path / "study.toml"

    return write_text


@pytest.fixture
def run_relay(tmp_path):
    def run_source(source, settings=None, out="run", **options):
        options = {"report": False, "jobs": 1} | options
        return rig.run(source, relay=tmp_path / "relay.py", settings=settings, out=tmp_path / out, **options)

    return run_source


def test_correct_relay_passes_and_every_edge_is_logged(write_study, run_relay):
    run = run_relay(write_study(), baseline=None)
    rows = list(run.read_rows())
    assert run.verdict == "pass"
    assert [row["high_outcome"] for row in rows] == ["restrained", "", "tripped"]
    for row in rows:
        (start_ms,) = map(float, row["start_edges_ms"].split())
        assert 60 < start_ms <= 63
        assert list(map(float, row["trip_edges_ms"].split())) == [start_ms + 40, start_ms + 60]
        assert list(map(float, row["reclose_edges_ms"].split())) == [start_ms + 120, start_ms + 130]
        assert (row["earliest_ms"], row["allowed_ms"], row["reclose_operate_ms"]) == (
            "38.0000",
            "47.0000",
            "60.0000",
        )
    outputs = run.summary["outputs"]
    assert outputs["start"] == {"evaluated": False, "closed_shots": 3}
    assert (outputs["high"]["D"]["n"], outputs["high"]["F"]["n"], outputs["reclose"]["D"]["k"]) == (1, 1, 3)
    assert rig.verify(run.directory)["intact"]


@pytest.mark.parametrize(
    ("settings", "column", "outcomes"),
    [
        ({"trip_ms": 30}, "outcome", ["early"] * 3),
        ({"trip_ms": 50}, "outcome", ["late"] * 3),
        ({"high_a": 1000}, "high_outcome", ["false_trip", "", "tripped"]),
        ({"high_a": 9000}, "high_outcome", ["restrained", "", "missed"]),
        ({"dead_ms": 50}, "reclose_outcome", ["early"] * 3),
        ({"dead_ms": 70}, "reclose_outcome", ["late"] * 3),
    ],
)
def test_one_incorrect_output_fails_the_run(write_study, run_relay, settings, column, outcomes):
    run = run_relay(write_study(), settings)
    assert (run.columns(column)[column].tolist(), run.verdict) == (outcomes, "fail")


@pytest.mark.parametrize(
    ("closings", "retrip", "outcome"),
    [
        ("", 0, "tripped"),
        ("", 1, "false_trip"),
        ('{ after = "reclose", min_operate_ms = 25, limit_ms = 35 }', 1, "tripped"),
        ('{ after = "reclose", min_operate_ms = 25, limit_ms = 35 }', 0, "missed"),
        ("{ min_operate_ms = 160, limit_ms = 170 }", 1, "early"),
    ],
)
def test_sequence_requires_exactly_its_closings(write_study, run_relay, closings, retrip, outcome):
    expect = f"trip = [{{ limit_ms = 50 }}, {closings}]\nreclose = {{ limit_ms = 130 }}"
    assert set(run_relay(write_study(expect), {"retrip": retrip}).columns("outcome")["outcome"]) == {outcome}


@pytest.mark.parametrize(
    ("criteria", "settings", "verdict"),
    [
        ("", {}, "inconclusive"),
        ("[criteria]\nd_min = 0.5", {}, "pass"),
        ("[criteria]\nd_min = 0.5", {"high_a": 5500}, "fail"),
        ("[criteria.output.high]\nd_min = 0.2", {"high_a": 5500}, "pass"),
        ("[criteria.output.high]\nd_min = 0.2", {"high_a": 1000}, "fail"),
        ("[criteria.output.high]\nd_min = 0.2", {"trip_ms": 30}, "fail"),
    ],
)
def test_listed_output_without_a_limit_allows_no_failure(write_study, run_relay, criteria, settings, verdict):
    assert run_relay(write_study(EXPECT + criteria, RANDOM), settings, shots=40).verdict == verdict


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ("zone9 = {}", "lists the output zone9, but the relay .* has only trip, high.* or remove its"),
        ("high = { limit_ms = 201 }", "ends 201 ms after inception, but the record ends 200"),
        ('high = { limit_ms = "fault_a / 29" }', "the record ends 200"),
        ('reclose = { after = "trip", limit_ms = 101 }', "ends 201 ms"),
        ("high = { min_operate_ms = 120 }", "min_operate_ms, 120, must be below limit_ms, 100"),
        ("high = { min_operate_ms = -1 }", "0 or more"),
        ("high = { expect_if = false, limit_ms = 30 }", "cannot fail"),
        ('high = { ignore_if = "fault_a > 0" }', "cannot fail"),
        ('high = { expect_if = "fault_a" }', "is no condition"),
        ('trip = { ignore_if = "fault_a > 3000" }', "condition decides"),
        ('high = { after = "reclose" }', "does not require"),
        ('high = { after = "reclose" }\nreclose = { after = "high" }', "can only follow it"),
        ("high = {}\n[criteria.output.high]\nf_max = 0.1", "cannot fail"),
        ("high = {}\n[criteria.output.high]\nd_min = 0", "cannot fail"),
        ("[criteria.output.high]\nd_min = 0.9", "no kind lists"),
    ],
)
def test_invalid_expectation_is_rejected_before_playing(write_study, run_relay, tmp_path, expect, message):
    with pytest.raises(InputError, match=message):
        run_relay(write_study(expect))
    assert not (tmp_path / "run" / "shots.csv").exists()


def test_reports_and_comparison_name_the_incorrect_output(write_study, run_relay):
    study = write_study()
    good, bad = run_relay(study, out="good"), run_relay(study, {"high_a": 1000}, report=True)
    assert "output high" in "\n".join(format_summary_lines(bad.summary))
    assert "and high must stay open" in (bad.directory / "report.html").read_text(encoding="utf-8")
    failures = ElementTree.parse(bad.directory / "junit.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failures] == ["verdict", "output high: stays open wherever it must"]
    comparison = rig.compare(good.directory, bad.directory)
    assert (comparison["regression"], comparison["outputs"]["high"]["worse"]) == (True, 1)


def test_pytest_fixture_applies_windows(write_study, tmp_path):
    study, relay = write_study(events=RANDOM), tmp_path / "relay.py"
    events = load_study(study).realise("fault", {"fault_a": np.array([2000, 6000])})
    with load_bench("reference").open() as opened_bench:
        bench = TestBench(opened_bench)
        bench.load(relay, study=study)
        bench.assert_outcomes(events)
        bench.load(relay, study=study, trip_ms=20)
        with pytest.raises(AssertionError, match="required 38 to 100 ms after inception"):
            bench.assert_trips_within(events, 100)


def test_unobserved_output_or_interval_is_never_restraint():
    expected = {"zone1": Expectation()}
    assert evaluate_outputs(expected, {"zone1": ()}, 0.05, 0.0)["zone1"].outcome == "restrained"
    with pytest.raises(RigError, match="did not observe the output zone1"):
        evaluate_outputs(expected, {"trip": ()}, 0.05, 0.0)
    with pytest.raises(RigError, match=r"last 80\.0 ms"):
        evaluate_outputs(expected, {"zone1": ()}, 0.05, 0.08)


def test_closing_without_its_reference_edge_is_early():
    window = TimeWindow(0.0, 0.1, EdgeReference("trip", is_rising=False, number=1))
    edges = {"trip": (OutputEdge(0.06),), "reclose": (OutputEdge(0.07),)}
    assert (
        evaluate_outputs({"reclose": Expectation((window,))}, edges, 0.05, 0.0)["reclose"].outcome == "early"
    )


def test_exported_plan_has_the_same_outcomes_as_its_study(write_study, run_relay, tmp_path):
    study, settings = write_study(), {"high_a": 1000, "trip_ms": 30}
    plan = rig.simulate(study, out=tmp_path / "records").plan
    names = ("outcome", "earliest_ms", "allowed_ms", "high_outcome", "reclose_outcome", "reclose_allowed_ms")
    run = run_relay(plan, settings, study=study, report=True)
    for actual, expected in zip(
        run.read_rows(), run_relay(study, settings, "study").read_rows(), strict=True
    ):
        assert [actual[name] for name in names] == [expected[name] for name in names]
    assert "high: false_trip" in (run.directory / "junit.xml").read_text(encoding="utf-8")
    assert rig.verify(run.directory)["intact"]


def test_resumed_run_logs_the_same_edges(write_study, run_relay):
    run = run_relay(write_study())
    log = run.directory / "shots.csv"
    content = log.read_bytes()
    (run.directory / "SHA256SUMS").unlink()
    (run.directory / "summary.json").unlink()
    (run.directory / "waveforms.npz").unlink(missing_ok=True)
    log.write_bytes(content[:-40])
    run_relay(write_study(), resume=True)
    assert log.read_bytes() == content


def test_edges_of_a_chattering_output_exceed_the_default_csv_field_limit(tmp_path):
    edges = " ".join(map(str, range(60_000)))
    (tmp_path / "shots.csv").write_text(f"shot,trip_edges_ms\n0,{edges}\n1,\n")
    assert [row["trip_edges_ms"] for row in read_rows(tmp_path / "shots.csv", ())] == [edges, ""]


def test_stress_finds_an_incorrect_output(write_study, tmp_path):
    options = {"relay": tmp_path / "relay.py", "only": "protection", "shots": 24, "seconds": 20}
    study = write_study(events=RANDOM)
    summary = rig.stress(study, settings={"high_a": 7000}, out=tmp_path / "stress", **options)
    assert summary["verdict"] == "fail"
    assert "closing 1 of high did not occur" in str(summary["failures"])


@pytest.mark.parametrize(
    ("settings", "verdict", "defects"),
    [
        ({"hold_ms": 150}, "inconclusive", "truncated_window"),  # The record ends inside the dead time,
        ({"hold_ms": 900}, "inconclusive", "truncated_window"),  # or before the opening.
        ({"dead_ms": 900}, "fail", ""),  # The whole window was observed.
        ({"trip_ms": 170}, "fail", ""),  # The window is cut off only because the trip was late.
    ],
)
def test_window_that_outlasts_the_record_is_no_miss(write_study, run_relay, settings, verdict, defects):
    run = run_relay(write_study(), settings)
    assert (run.verdict, {row["defects"] for row in run.read_rows()}) == (verdict, {defects})
    assert ("record_ms" in run.summary["reason"]) == bool(defects)
