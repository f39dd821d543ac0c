import json
import statistics

import pytest
from scipy import stats
from typer.testing import CliRunner

import rig
from rig.bench.catalogue import load_bench
from rig.campaign.blocks import BlockScheduler
from rig.cli import build_application
from rig.relay.reference import execute_table
from rig.simulation.study import load_study


def test_log_and_summary_match_direct_table_execution(reference_run, read_csv):
    rows = read_csv(reference_run.directory / "shots.csv")
    assert list(rows[0])[:6] == ["shot", "kind", "expect", "outcome", "operate_ms", "trip_sample"]
    assert [row["shot"] for row in rows] == [str(shot) for shot in range(60)]

    table, events = (
        rig.load_table("mho"),
        next(load_study("line-tap").events("test", 1, 60).batches(range(60))),
    )
    samples = execute_table(table, table.acquisition.sample_events(events).codes).trip_sample
    assert [int(row["trip_sample"] or -1) for row in rows] == samples.tolist()
    assert [float(row["position"]) for row in rows] == pytest.approx(events.parameters["position"])
    times_ms = (samples / table.acquisition.rate_hz - events.inception_s)[
        events.must_trip & (samples >= 0)
    ] * 1e3

    summary = reference_run.summary
    k, n = int((samples[~events.must_trip] >= 0).sum()), int((~events.must_trip).sum())
    low, high = stats.binomtest(k, n).proportion_ci()
    assert 0 < k < n
    assert summary["F"] == pytest.approx({"k": k, "n": n, "value": k / n, "low": low, "high": high})
    assert (summary["D"]["k"], summary["accuracy"]["k"]) == (len(times_ms), len(times_ms) + n - k)
    expected = {"min": min, "max": max, "mean": statistics.mean, "median": statistics.median}
    for name, function in expected.items():
        assert summary["operate_ms"][name] == pytest.approx(function(times_ms), abs=1e-4)
    p95 = statistics.quantiles(times_ms, n=20, method="inclusive")[-1]
    assert summary["operate_ms"]["p95"] == pytest.approx(p95, abs=1e-4)
    assert summary["simulated"] is True
    assert summary["baseline"] is None


@pytest.mark.parametrize(
    ("criteria", "verdict", "status"),
    [
        ("d_min = 0.8\nf_max = 0.7", "pass", 0),
        ("d_min = 0.8\nf_max = 0.01", "fail", 1),
        ("d_min = 0.99", "inconclusive", 3),
        ("", "inconclusive", 3),
        ("operate = [{ percentile = 80, max_ms = 40 }]", "pass", 0),
        ("operate = [{ percentile = 80, max_ms = 6 }]", "fail", 1),
        ("d_min = 0.8\n[criteria.kind.tap_fault]\nf_max = 0.01", "fail", 1),
        ("[criteria.kind.tap_fault]\nd_min = 0.1", "inconclusive", 3),
    ],
)
def test_criteria_determine_verdict_and_exit_status(run_scripted, write_study, criteria, verdict, status):
    run = run_scripted(study=write_study(criteria))
    assert (run.verdict, run.exit_status) == (verdict, status)


def test_baseline_plays_the_same_shots(run_scripted, reference_run):
    run = run_scripted(table="overcurrent", baseline="mho")
    assert (run.directory / "baseline.csv").read_bytes() == (
        reference_run.directory / "shots.csv"
    ).read_bytes()
    assert run.summary["baseline"]["F"] == reference_run.summary["F"] != run.summary["F"]


def test_setting_applies_to_both_study_and_table(run_scripted):
    run = run_scripted(
        table="overcurrent", settings={"frequency_hz": "60", "pickup_a": "5000", "tap_fault_ohm": "2"}
    )
    settings = run.read_table().description.settings
    assert (settings["frequency_hz"], settings["pickup_a"]) == (60, 5000)
    assert run.load_source().study.settings["tap_fault_ohm"] == 2
    assert run.manifest.origin.frequency_hz == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"pick_up": 1}}, "--set pick_up: there is no such setting"),
        ({"table": "differential"}, "needs hv_ia"),
        ({"table": rig.load_table("mho", {"frequency_hz": 60})}, "set for 60 Hz, but line-tap is at 50"),
        ({"table": None}, "needs a table"),
        ({"group": "winter"}, "setting groups.* are default"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "one shot at a time"),
        ({"jobs": 0}, "--jobs must be from 1"),
        ({"shots": 0}, "from 1 to"),
        ({"study": "plan.csv"}, "Leave out --shots"),
        ({"criteria": "d_min = 98"}, "d_min: .* less than or equal to 1"),
        ({"criteria": "dmin = 0.9"}, "dmin: there is no such key"),
        ({"criteria": "[criteria.kind.tap]\nf_max = 0.1"}, "names no kind.*tap_fault"),
    ],
)
def test_invalid_input_is_rejected_without_output(run_scripted, write_study, tmp_path, options, message):
    if "criteria" in options:
        options = {"study": write_study(options["criteria"])}
    with pytest.raises(rig.InputError, match=message):
        run_scripted(**options)
    assert not (tmp_path / "run").exists()


def test_dry_run_reports_required_shots_without_output(run_scripted, write_study, tmp_path):
    estimate = run_scripted(study=write_study("d_min = 0.99\nf_max = 0.001"), shots=1000, dry_run=True)
    # Half of line-tap's events must trip, and each lasts 0.2 s.
    assert [requirement["events_needed"] for requirement in estimate["criteria"]] == [299, 2995]
    assert [requirement["failures_allowed"] for requirement in estimate["criteria"]] == [1, None]
    assert estimate["shots_needed"] == 2995 + stats.nbinom.ppf(0.99, 2995, 0.5)
    assert estimate["real_time_s"] == pytest.approx(200)
    assert not run_scripted.bench.played_shots
    assert not (tmp_path / "run").exists()


def test_default_directories_are_numbered_and_resume_selects_the_latest(run_scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory_names = [
        run_scripted(out=None, shots=2, resume=resume).directory.name for resume in (True, False, True)
    ]
    assert directory_names == ["line-tap-1", "line-tap-2", "line-tap-2"]


def test_command_prints_the_summary_and_returns_the_exit_status(tmp_path):
    arguments = ["run", "line-tap", "--table", "mho", "--bench", "reference", "--shots", "40"]
    result = CliRunner().invoke(build_application(), [*arguments, "--out", str(tmp_path), "--json"])
    assert result.exit_code == 1
    assert json.loads(result.stdout) == json.loads((tmp_path / "summary.json").read_text())
    assert CliRunner().invoke(build_application(), ["verify", str(tmp_path)]).exit_code == 0
    assert "149" in CliRunner().invoke(build_application(), [*arguments, "--dry-run"]).stdout


@pytest.mark.parametrize(
    ("pickup_a", "weak_fault", "verdict"), [(1000, "restrained", "pass"), (500, "false_trip", "fail")]
)
def test_public_records_give_expected_outcomes_on_the_firmware(
    public_records, tmp_path, pickup_a, weak_fault, verdict
):
    def find_record(name):
        (path,) = (path for path in public_records.glob(f"{name}.*") if path.suffix.lower() == ".cfg")
        return path

    plan = tmp_path / "plan.csv"
    plan.write_text(
        "record,expect,inception_ms,ia,ib,ic\n"
        f"{find_record('selkovevgeny+RelayLab/two_phase_fault')},trip,175.3,4,5,6\n"
        f"{find_record('yonwoo9+go-comtrade/test1')},trip,971.5,1,2,3\n"
        f"{find_record('Esticonv+Wisp.Comtrade/3')},restrain,461.5,1,2,3\n"
        f"{find_record('drewsilcock+comtrade/real_1999_bin')},restrain,,1,2,3\n"
    )
    run = rig.run(plan, "overcurrent", settings={"pickup_a": pickup_a}, out=tmp_path / "run", report=False)
    shots = run.columns("outcome", "operate_ms")
    assert shots["outcome"].tolist() == ["tripped", "tripped", weak_fault, "restrained"]
    assert run.verdict == verdict
    # The times at which a one-cycle Fourier filter crosses, plus the filter and the confirming samples.
    for shot, crossing_ms in ((0, 3), (1, 12)) if pickup_a == 1000 else ((2, 15),):
        assert crossing_ms - 1 < shots["operate_ms"][shot] < crossing_ms + 5


@pytest.mark.slow
def test_qualify_trains_once_and_outperforms_the_baseline(tmp_path, monkeypatch):
    run = rig.qualify("line-tap", out=tmp_path, bench="reference")
    summary = run.summary
    assert summary["verdict"] == "pass"
    assert summary["accuracy"]["low"] > summary["baseline"]["accuracy"]["high"]
    assert rig.verify(run)["intact"]

    monkeypatch.setattr("rig.training.pipeline.train_table", None)
    assert rig.qualify("line-tap", out=tmp_path, bench="reference", resume=True).summary == summary
    with pytest.raises(rig.InputError, match="the training was"):
        rig.qualify("line-tap", out=tmp_path, bench="reference", resume=True, model="tree")


def test_qualify_dry_run_checks_generator_limits_without_training():
    estimate = rig.qualify("line-tap", bench="virtual-analog", shots=3, dry_run=True)["generators"]
    assert all(0 < peak_v < estimate["limit_v"][channel] for channel, peak_v in estimate["peak_v"].items())
    assert len(estimate["peak_v"]) == 6


def test_qualify_detects_a_missing_device_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr("rig.training.pipeline.train_table", None)
    (tmp_path / "bench.toml").write_text(f"[device]\nport = '{tmp_path / 'absent'}'\n")
    with pytest.raises(rig.RigError, match="absent"):
        rig.qualify("line-tap", bench=tmp_path / "bench.toml", arm=True, out=tmp_path / "run")


def test_blocks_cover_every_shot_and_recover_from_one_slow_block():
    scheduler, taken_blocks = BlockScheduler(range(5, 5000), load_bench("reference")), []
    while scheduler.remaining_shots:
        taken_blocks.append(scheduler.take_block())
        scheduler.update_block_size(
            len(taken_blocks[-1]), 10.0 if len(taken_blocks) == 3 else 0.001 * len(taken_blocks[-1])
        )
    assert [shot for block in taken_blocks for shot in block] == list(range(5, 5000))
    assert (len(taken_blocks[3]), len(taken_blocks[-2])) == (1, 500)


def test_inception_before_filter_settling_is_rejected(run_scripted, tmp_path):
    def write_early_study(earliest_ms):
        text = load_study("line-tap").text.replace("[40, 60]", f"[{earliest_ms}, 60]", 1)
        (tmp_path / "soon.toml").write_text(text, "utf-8")
        return tmp_path / "soon.toml"

    with pytest.raises(rig.InputError, match=r"19 ms into a shot, but inception_ms in soon can be 5\."):
        run_scripted(study=write_early_study(5))
    assert run_scripted(study=write_early_study(20), shots=2).summary["accuracy"]["n"] == 2
