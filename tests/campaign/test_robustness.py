"""What a run reports about its measuring chain, and about a table's training range."""

import numpy as np
import pytest

import rig
from rig.campaign.training_range import list_range_warnings
from rig.reporting.terminal import format_summary_lines
from rig.shipped import MODELS

SENSITIVE_PICKUP = {"pickup_a": 4500, "confirm": 1}


def write_line_study(directory, acquisition="", chain=""):
    text = (
        (MODELS / "line-tap.toml").read_text().replace("[acquisition]\n", f"[acquisition]\n{acquisition}\n")
    )
    (directory / "study.toml").write_text(f"{text}\n[measuring_chain]\n{chain}\n")
    return directory / "study.toml"


def run_on_reference(study, table, directory, shots=10, **keywords):
    keywords.setdefault("report", False)
    return rig.run(study, table, bench="reference", shots=shots, jobs=1, out=directory / "run", **keywords)


def test_figures_of_each_effect_match_the_shot_logs(tmp_path):
    run = run_on_reference(
        "line-tap", "line-tap", tmp_path, 200, baseline="overcurrent", settings=SENSITIVE_PICKUP, report=True
    )
    for role, figures in (("relay", run.summary), ("baseline", run.summary["baseline"])):
        rows = list(run.read_rows(role))
        assert len(figures["effects"]) == 10
        for name, entry in figures["effects"].items():
            selected = [row for row in rows if name in row["chain_effects"].split()]
            assert entry["D"]["k"] == sum(row["outcome"] == "tripped" for row in selected)
            assert entry["F"]["k"] == sum(row["outcome"] == "false_trip" for row in selected)
            assert entry["D"]["n"] + entry["F"]["n"] == len(selected)
    assert "worst effect" in "\n".join(format_summary_lines(run.summary))
    report = (run.directory / "report.html").read_text("utf-8")
    assert "A spike of up to 1 ms" in report
    # The overcurrent table itself has 16 bits.
    assert (report.count(">12 bits<"), report.count(">16 bits<")) == (2, 0)
    assert rig.verify(run.directory)["problems"] == []


def test_stated_resolution_is_applied_to_a_table_file(tmp_path):
    rig.load_table("overcurrent").save(tmp_path / "relay.table")
    run = run_on_reference(write_line_study(tmp_path, "bits = 9"), tmp_path / "relay.table", tmp_path)
    assert run.summary["adc_bits"] == 9


def test_run_without_a_chain_has_no_effects(tmp_path):
    run = run_on_reference(write_line_study(tmp_path, chain="enabled = false"), "overcurrent", tmp_path)
    assert "effects" not in run.summary


@pytest.mark.slow
def test_serial_and_analog_benches_trip_on_the_same_samples(tmp_path):
    study = write_line_study(tmp_path, chain="spike = { share = 1 }\ndropout = { share = 1 }")
    serial, analog = (
        rig.run(study, "line-tap", bench=bench, shots=8, jobs=1, out=tmp_path / bench, report=False)
        for bench in ("reference", "virtual-analog")
    )
    assert analog.summary["adc_bits"] == 12
    for name in ("outcome", "trip_sample"):
        np.testing.assert_array_equal(analog.columns()[name], serial.columns()[name])


@pytest.mark.parametrize(
    ("study", "table", "settings", "expected"),
    [
        ("transformer", "transformer", {"vector_group": "Dyn5", "mva": 10}, None),
        ("transformer", "transformer-yy", {"vector_group": "Yy0"}, None),
        ("transformer", "transformer", {"vector_group": "Yy0"}, "The shipped table transformer-yy covers it"),
        ("transformer", "transformer-yy", {}, "transformer --thorough --set vector_group=YNd11 --out"),
        ("line-tap", "line-tap", {"record_ms": 300}, None),
        ("line-tap", "line-tap", {"tap_fault_ohm": 2}, "with tap_fault_ohm = 0.3, and this run has 2"),
        ("line-tap", "mho", {"tap_fault_ohm": 2}, None),
    ],
)
def test_use_outside_the_training_range_is_reported(tmp_path, study, table, settings, expected):
    warnings = list_range_warnings(run_on_reference(study, table, tmp_path, 2, settings=settings))
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_table_of_another_network_is_reported(tmp_path):
    study = write_line_study(tmp_path)
    study.write_text(study.read_text().replace("length_km = 76", "length_km = 30"))
    run = run_on_reference(study, "line-tap", tmp_path, 2, report=True)
    assert "rig train study.toml --thorough" in (run.directory / "report.html").read_text("utf-8")
