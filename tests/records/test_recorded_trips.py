"""The round trip through a test set: exporting events, and evaluating trips that were measured elsewhere."""

import csv
import json

import comtrade
import numpy as np
import pytest

import rig
from rig.errors import InputError
from rig.shipped import MODELS
from rig.simulation.study import load_study

TIME_S = np.arange(800) / 2000
HEADER = "record,expect,inception_ms,limit_ms"


def build_pulses(*edges_ms):
    return np.searchsorted(edges_ms, 1e3 * TIME_S + 1e-6) % 2 == 1


@pytest.fixture
def evaluate_rows(tmp_path, write_cfg):
    """Return a function that runs a plan on a fault at 100 ms: `r` lasts 400 ms, and `short` 130 ms."""
    angles = 2 * np.pi * (50 * TIME_S - np.arange(3)[:, None] / 3)
    currents = np.where(TIME_S < 0.1, 100, 2000) * np.sin(angles)
    digital = {
        "Pickup": build_pulses(105),
        "TRIP": build_pulses(125, 126, 127, 180, 300),
        "TRIP B": build_pulses(),
        "Latched": build_pulses(-1),
        "Healthy": ~build_pulses(140),
    }
    write_cfg(currents, TIME_S, digital=digital)
    write_cfg(currents[:, :260], TIME_S[:260], "short", digital={"TRIP": np.zeros(260, bool)})

    def run_plan(columns, *rows, **keywords):
        (tmp_path / "plan.csv").write_text("\n".join([f"{HEADER},{columns}", *rows]))
        return rig.run(
            tmp_path / "plan.csv", **{"bench": "recorded", "report": False, "out": None} | keywords
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        yield run_plan


def test_round_trip_gives_the_figures_of_a_direct_run(tmp_path):
    """The test set is a direct run of the relay, and its report has times from each record's trigger."""
    options = {"table": "overcurrent", "bench": "reference", "report": False}
    direct = rig.run("line-tap", shots=12, seed=3, out=tmp_path / "direct", **options)
    plan = rig.simulate("line-tap", events=12, seed=3, rate_hz=4000, out=tmp_path / "events").plan
    rows = list(csv.DictReader(plan.read_text("utf-8-sig").splitlines()))
    for row, shot in zip(rows, direct.read_rows(), strict=True):
        record = comtrade.load(str(plan.parent / row["record"]))
        assert 1 <= record.trigger_time == pytest.approx(float(row["inception_ms"]) / 1e3, abs=1e-5)
        row["recorded_trip_after_inception_ms"] = shot["operate_ms"] or "No trip"
    with plan.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)

    recorded = rig.run(
        plan, bench="recorded", baseline="overcurrent", out=tmp_path / "recorded", report=False
    )
    expected, actual = (run.columns("outcome", "operate_ms") for run in (direct, recorded))
    assert {"tripped", "restrained"} <= set(expected["outcome"])
    assert list(actual["outcome"]) == list(expected["outcome"])
    np.testing.assert_allclose(actual["operate_ms"], expected["operate_ms"], atol=1e-3)
    for name in ("D", "F"):
        assert recorded.summary[name]["value"] == direct.summary[name]["value"]
        # The baseline plays the exported records, with their longer pre-fault.
        assert recorded.summary["baseline"][name]["value"] == direct.summary[name]["value"]


def test_times_and_channels_give_every_outcome_and_the_report_disclaims_them(evaluate_rows):
    run = evaluate_rows(
        "recorded_trip_ms,recorded_trip_after_inception_ms,recorded_trip_channel",
        "r.cfg,trip,100,50,131.5,,",
        "r.cfg,trip,100,50,,0.06 s,",
        "r.cfg,trip,100,50,,-4,",
        "r.cfg,trip,100,50,no trip,,",
        "r.cfg,trip,100,50,125,25,trip",
        "r.cfg,trip,100,50,,,3 | -Healthy",
        "r.cfg,restrain,100,,,,2",
        "r.cfg,restrain,,,,,TRIP B",
        report=True,
    )
    shots = run.columns("outcome", "operate_ms", "uncertainty_us")
    assert " ".join(shots["outcome"]) == "tripped late early missed tripped tripped false_trip restrained"
    np.testing.assert_allclose(shots["operate_ms"], [31.5, 60, -4, np.nan, 25, 40, 25, np.nan])
    np.testing.assert_allclose(shots["uncertainty_us"][[0, 4]], [np.nan, 500])
    assert "rig did not measure these trips" in (run.directory / "report.html").read_text()
    assert "rig did not measure these trips" in str(rig.inspect(run.directory))
    assert json.loads((run.directory / "summary.json").read_text())["pacing"] == "recorded"
    rig.verify(run.directory)
    assert run.read_trace(4).outputs["trip"].any()


def test_named_outputs_and_sequences_use_every_edge_but_no_bounce(evaluate_rows):
    run = evaluate_rows(
        "closings,recorded_trip_channel,start_expect,start_limit_ms,recorded_start_ms",
        "r.cfg,trip,100,,0 to 40 | 100 to 130 after trip opening,TRIP,trip,10,105",
        "r.cfg,trip,100,,0 to 40,TRIP,trip,10,no trip",
    )
    rows = list(run.read_rows())
    assert [(row["outcome"], row["start_outcome"]) for row in rows] == [
        ("tripped", "tripped"),
        ("false_trip", "missed"),
    ]


@pytest.mark.parametrize(
    ("columns", "rows", "message"),
    [
        ("note", ["r.cfg,restrain,,,x"], "no column with the recorded response of trip"),
        ("recorded_trip_ms", ["r.cfg,restrain,,,"], "line 2 .*A blank is no evidence"),
        ("recorded_trip_ms", ["r.cfg,restrain,,,n/a"], "A blank is no evidence"),
        ("recorded_trip_ms", ["r.cfg,restrain,,,0"], "some test sets report for no trip"),
        (
            "recorded_trip_ms",
            ["r.cfg,trip,100,,25", "r.cfg,trip,100,,31"],
            "name the column recorded_trip_after",
        ),
        ("recorded_trip_ms", ["r.cfg,trip,100,,450"], "the record lasts 399.5 ms"),
        ("recorded_trip_after_inception_ms", ["r.cfg,trip,100,,0.025"], "If they are seconds"),
        ("recorded_trip_after_inception_ms", ["r.cfg,restrain,,,25"], "fill in inception_ms"),
        ("recorded_trip_channel", ["r.cfg,trip,100,,Latched"], "high from the first sample"),
        ("recorded_trip_channel", ["r.cfg,restrain,,,6"], "no digital channel '6'. It has 5"),
        ("recorded_trip_channel", ["r.cfg,restrain,,,Ia"], "no digital channel 'Ia'"),
        ("recorded_trip_channel", ["short.cfg,restrain,100,,TRIP"], " 29.5 ms after its inception"),
        ("recorded_trip_channel", ["short.cfg,trip,100,100,TRIP"], "stayed open for 100.0 ms"),
        ("recorded_trip_channel", ["short.cfg,restrain,200,,TRIP"], "before the inception"),
        ("recorded_trip_ms", ["r.cfg,trip,100,,390", "r.cfg,restrain,200,,no trip"], "open for 290.0 ms"),
        ("recorded_trip_ms,recorded_trip_channel", ["r.cfg,restrain,,,no trip,TRIP"], "Clear the wrong one"),
        ("recorded_trip_ms,closings", ["r.cfg,trip,100,,125,0 to 40"], "a time gives only the first"),
        ("recorded_trip_ms,start_expect", ["r.cfg,trip,100,,125,restrain"], "recorded response of start"),
    ],
)
def test_row_without_evidence_is_rejected(evaluate_rows, columns, rows, message):
    with pytest.raises(InputError, match=message):
        evaluate_rows(columns, *rows)


def test_inception_that_the_waveforms_contradict_cannot_pass(evaluate_rows):
    summary = evaluate_rows("recorded_trip_channel", "r.cfg,trip,120,10,TRIP").summary
    assert summary["verdict"] == "inconclusive"
    assert "starts at about 10" in summary["reason"]


def test_record_without_waveforms_is_evaluated_by_a_column_of_states(evaluate_rows, tmp_path):
    rows = np.column_stack([TIME_S, build_pulses(130)])
    np.savetxt(tmp_path / "states.csv", rows, "%.4f", ",", header="time,Trip", comments="")
    run = evaluate_rows(
        "recorded_trip_channel", "states.csv,trip,100,20,Trip", "r.cfg,trip,100,,2", report=True
    )
    np.testing.assert_allclose(run.columns("operate_ms")["operate_ms"], [30, 25])


def test_other_relays_and_sources_are_rejected(evaluate_rows):
    with pytest.raises(InputError, match="give the table as --baseline"):
        evaluate_rows("recorded_trip_ms", "r.cfg,trip,100,,125", table="overcurrent")
    with pytest.raises(InputError, match="rig simulate"):
        rig.run("line-tap", bench="recorded")


def test_scanned_directory_is_evaluated_by_its_own_trip_channels(tmp_path, write_cfg):
    angles = 2 * np.pi * (50 * TIME_S - np.arange(3)[:, None] / 3)
    for label, edges_ms in (("internal", (122,)), ("external", ())):
        (tmp_path / "records" / label).mkdir(parents=True)
        digital = {"Start": build_pulses(104), "Trip A": build_pulses(), "Trip B": build_pulses(*edges_ms)}
        write_cfg(
            np.where(TIME_S < 0.1, 100, 900) * np.sin(angles), TIME_S, f"records/{label}/1", digital=digital
        )
    scan = rig.scan(tmp_path / "records", trip=["internal"], out=tmp_path / "plan.csv")
    assert [row["recorded_trip_channel"] for row in scan.rows] == ["Trip A | Trip B", "Trip B"]
    run = rig.run(scan.plan, bench="recorded", out=tmp_path / "run", report=False)
    assert run.summary["verdict"] == "pass"
    assert run.summary["operate_ms"]["median"] == pytest.approx(22, abs=0.5)


def test_public_record_is_evaluated_by_its_own_trip_channel(public_records, evaluate_rows):
    """Its relay tripped at 998 ms, on a fault at 971.5 ms."""
    record = public_records / "yonwoo9+go-comtrade" / "test1.cfg"
    run = evaluate_rows("recorded_trip_channel", f"{record},trip,971.5,100,6")
    assert run.summary["verdict"] == "pass"
    assert run.summary["operate_ms"]["median"] == pytest.approx(26.5)


def test_inception_is_checked_on_a_public_transformer_record(public_records, evaluate_rows):
    """Its fault starts at 586.5 ms."""
    record = public_records / "selkovevgeny+RelayLab" / "transformer_short_circuit_out_zone.cfg"
    run = evaluate_rows("recorded_trip_ms", f"{record},trip,700,,720")
    assert run.read_row(0)["defects"] == "inception_mismatch"


def test_exported_shot_has_every_edge_of_every_output(evaluate_rows, tmp_path):
    run = evaluate_rows(
        "recorded_trip_channel,start_expect,recorded_start_channel", "r.cfg,trip,100,,TRIP,trip,1"
    )
    rig.inspect(run.directory, shot=0, out=tmp_path / "shot")
    record = comtrade.load(str(tmp_path / "shot" / "shot-0.cfg"))
    edges_ms = {
        name: (1e3 * np.array(record.time)[1:][np.diff(states) != 0]).round(2).tolist()
        for name, states in zip(record.status_channel_ids, record.status, strict=True)
    }
    assert edges_ms == {"INCEPTION": [100], "TRIP": [125, 180, 300], "START": [105]}
    again = rig.run(tmp_path / "shot" / "plan.csv", bench="recorded", report=False)
    assert again.read_row(0)["trip_edges_ms"] == run.read_row(0)["trip_edges_ms"]


@pytest.mark.parametrize("path", sorted(MODELS.rglob("*.toml")), ids=lambda path: path.stem)
def test_shipped_study_gives_each_channel_one_ratio(path):
    study = load_study(path)
    if study.ratios.keys() != set(study.channels):
        events = next(study.events("test", 1, study.grid_shots or 3, 2000).batches(range(3)))
        ratios = events.instrument_ratios[:, [not name.endswith("_closed") for name in study.channels]]
        assert (ratios > 1).all()
        assert (ratios == ratios[0]).all()


def test_stated_ratios_reach_the_records_and_leave_the_digest(tmp_path):
    text = (MODELS / "line-tap.toml").read_text()
    (tmp_path / "own.toml").write_text(f"{text}\n[ratios]\nv = 1000\ni = 100\n")
    assert load_study(tmp_path / "own.toml").digest == load_study("line-tap").digest
    rig.simulate(tmp_path / "own.toml", events=1, out=tmp_path / "out", ratios={"ib": "2000/5"})
    channels = comtrade.load(str(tmp_path / "out" / "event-00000.cfg")).cfg.analog_channels
    assert [channel.primary / channel.secondary for channel in channels] == [100, 400, 100, 1000, 1000, 1000]
    with pytest.raises(InputError, match="no channel hv_ia"):
        rig.simulate("line-tap", events=1, ratios={"hv_i": 5})
