"""Sweeps of a setting, against separate runs."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import rig
from rig.campaign import lockstep
from rig.reporting.sweep_report import format_sweep_lines
from rig.simulation.study import StudyEvents


def detect_fault(ia, ib, ic, *, pickup_a=900.0):
    if pickup_a == 13:
        raise ZeroDivisionError
    return np.max(np.abs([ia, ib, ic]), axis=0) > pickup_a


def test_each_value_equals_a_separate_run_and_events_are_simulated_once(tmp_path, monkeypatch):
    options = {"bench": "reference", "shots": 40}
    expected = rig.run(
        "line-tap", "mho", settings={"reach_ohm": 15}, out=tmp_path / "a", report=False, **options
    )
    batch_sizes, create_batches = [], StudyEvents.batches

    def create_small_batches(source, numbers):
        for start in range(0, len(numbers), 15):
            batch_sizes.append(len(numbers[start : start + 15]))
            yield from create_batches(source, numbers[start : start + 15])

    monkeypatch.setattr(StudyEvents, "batches", create_small_batches)
    monkeypatch.setattr(lockstep, "_MAX_BLOCK_BYTES", 1)
    sweep = rig.sweep_setting("line-tap", "mho", "reach_ohm", [60, "5", 15], out=tmp_path / "b", **options)
    assert [size for size in batch_sizes if size > 1] == [15, 15, 10]
    assert [point.value for point in sweep.points] == [5, 15, 60]
    assert list(sweep.points[1].run.read_rows()) == list(expected.read_rows())
    assert sweep.points[1].run.summary == expected.summary
    assert sweep.points[0].D["k"] < sweep.points[2].D["k"]
    assert rig.verify(sweep.points[0].run.directory)["intact"]
    assert json.loads((tmp_path / "b/sweep.json").read_text())["points"][1]["D"] == expected.summary["D"]


def test_passing_range_of_a_code_relay(write_study, tmp_path):
    study = write_study("d_min = 0.5\n")
    sweep = rig.sweep_setting(
        study, detect_fault, "pickup_a", np.array([13, 1000, 1100, 1e6]), shots=40, out=tmp_path / "sweep"
    )
    assert [point.verdict for point in sweep.points] == ["fail", "pass", "pass", "fail"]
    assert "ZeroDivisionError" in sweep.points[0].reason
    assert (sweep.passing_ranges, sweep.exit_status) == ([(1000, 1100)], 0)
    assert "pickup_a = 1000 to 1100 meets the criteria" in (tmp_path / "sweep/sweep.html").read_text()
    low, high = sweep.points[1:3]
    interrupted = replace(sweep, points=(low, replace(low, value=1050, verdict="inconclusive"), high))
    assert interrupted.passing_ranges == [(1000, 1000), (1100, 1100)]


def test_rig_error_ends_the_sweep_without_a_pass(run_scripted, tmp_path, monkeypatch):
    def disconnect_link(bench, shot, _):
        bench.is_link_down |= shot == 5

    bench = run_scripted.bench_class(disconnect_link)
    monkeypatch.setattr("rig.commands.run.load_bench", lambda _: bench)
    sweep = rig.sweep_setting("line-tap", "mho", "reach_ohm", [10, 20], shots=10, out=tmp_path / "sweep")
    assert (sweep.exit_status, sweep.passing_ranges, bench.is_open) == (4, [], False)
    assert "port: no answer" in (tmp_path / "sweep/sweep.html").read_text()


@pytest.mark.parametrize(
    ("name", "values", "settings", "message"),
    [
        ("line_fault_ohm", [1, 2], None, "no such setting"),
        ("reach_ohm", [10], None, "from 2 to 64 values"),
        ("reach_ohm", [10, "10.0"], None, "given twice"),
        ("reach_ohm", [10, "far"], None, "must be a number"),
        ("reach_ohm", [10, 20], {"reach_ohm": 5}, "--set gives"),
    ],
)
def test_invalid_sweep_is_rejected_before_anything_is_written(tmp_path, name, values, settings, message):
    with pytest.raises(rig.InputError, match=message):
        rig.sweep_setting("line-tap", "mho", name, values, settings=settings, out=tmp_path / "sweep")
    assert not list(tmp_path.iterdir())


def test_command_line_sweeps_a_choice(tmp_path):
    import typer

    from rig.cli.run import command

    app = typer.Typer()
    app.command()(command)
    arguments = ["line-tap", "--table", "overcurrent", "--bench", "reference", "--shots", "10"]
    arguments += ["--sweep", "curve=instantaneous, IEC very inverse", "--out", str(tmp_path / "sweep")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code in (1, 3)
    assert "iec-very-inverse" in result.stdout
    with pytest.raises(rig.InputError, match="cannot be combined with --resume"):
        CliRunner().invoke(app, [*arguments, "--resume"], catch_exceptions=False)


def test_failed_value_states_its_unmet_criterion(tmp_path):
    sweep = rig.sweep_setting(
        "line-tap", detect_fault, "pickup_a", [4e4, 5e4], shots=20, out=tmp_path / "out"
    )
    expected = "At 40000, 50000: Not met: D >= 98 %."
    assert expected in format_sweep_lines(sweep)
