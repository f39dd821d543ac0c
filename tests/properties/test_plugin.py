"""The pytest plugin, tested in pytest subprocesses."""

import os
import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import hypothesis
import pytest

from rig.bench.catalogue import load_bench
from rig.errors import InputError
from rig.properties.assertions import TestBench
from rig.simulation.study import load_study

ROOT = Path(__file__).parents[2]
PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]["rig"]


def run_pytest(directory, source, *options):
    (directory / "test_mine.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN, *options]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_documented_example_passes(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "stress.md").read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) <= 10
    assert "1 passed" in run_pytest(tmp_path, example, "--rig-bench", "virtual-mcu")


def test_unused_plugin_imports_nothing_and_missing_bench_is_an_error(tmp_path):
    source = (
        "import sys\n"
        "def test_other(): assert not {'numpy', 'hypothesis', 'rig.bench'} & set(sys.modules)\n"
        "def test_relay(rig_bench): pass\n"
    )
    output = run_pytest(tmp_path, source)
    assert "1 passed, 1 error" in output
    assert "needs a bench" in output


@pytest.mark.slow
def test_nonexistent_bench_file_is_an_error(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nrig_bench = gone.toml\n")
    output = run_pytest(tmp_path, "def test_relay(rig_bench): pass\n")
    assert "1 error" in output
    assert "gone.toml: is neither" in output


@pytest.fixture
def bench(tmp_path):
    with load_bench("reference").open() as opened:
        bench = TestBench(opened, lambda: tmp_path)
        bench.load("overcurrent", pickup_a=3000)
        yield bench


def simulate_fault(position, **settings):
    values = {"position": position, "phases": "BC", "fault_ohm": 2, "inception_deg": 45}
    return load_study("line-tap", settings).realise("line_fault", values)


def test_assertions_pass_for_near_and_far_faults(bench):
    bench.assert_trips_within(simulate_fault(0.05), ms=30)
    bench.assert_restrains(simulate_fault(0.95))


def test_assertion_message_describes_the_shot(bench):
    shot = r"line fault, phases BC, at 95.0% of the line, through 2 ohm, inception at 45 deg"
    shot += r".*\nView: "
    with pytest.raises(
        AssertionError, match=f"(?s)did not trip, and must trip within 30 ms.*{shot}.*1 of the 2"
    ):
        bench.assert_trips_within(simulate_fault([0.05, 0.95]), ms=30)
    with pytest.raises(
        AssertionError, match=r"tripped \d+\.\d ms after inception, and must trip within 1 ms"
    ):
        bench.assert_trips_within(simulate_fault(0.05), ms=1)
    with pytest.raises(AssertionError, match="must restrain"):
        bench.assert_restrains(simulate_fault(0.05))


def test_vacuous_assertion_is_rejected(bench):
    with pytest.raises(InputError, match="no events"):
        bench.assert_restrains(simulate_fault(0.95)[:0])


def scale_waveforms(events, factor):
    return replace(events, waveforms=events.waveforms * factor)


def test_events_that_are_no_evidence_neither_pass_nor_fail(bench):
    far_fault = simulate_fault(0.95)
    with pytest.raises(InputError, match="no_signal"):
        bench.assert_restrains(scale_waveforms(far_fault, 0))
    with pytest.raises(InputError, match="prefault_over_range"):  # The relay trips, but is not at fault.
        bench.assert_restrains(scale_waveforms(far_fault, 1000))
    with pytest.raises(InputError, match="short_observation"):
        bench.assert_restrains(replace(far_fault, inception_s=far_fault.inception_s * 0 + 0.195))
    with pytest.raises(InputError, match="truncated_window"):
        bench.assert_trips_within(far_fault, ms=500)
    assert bench.play(scale_waveforms(far_fault, 0))[0].defects[0].code == "no_signal"


def test_hypothesis_discards_an_example_that_is_no_evidence(bench):
    far_fault, counted_factors = simulate_fault(0.95), set()

    def run_property(factors):
        @hypothesis.settings(deadline=None, database=None)
        @hypothesis.given(hypothesis.strategies.sampled_from(factors))
        def check_restraint(factor):
            bench.assert_restrains(scale_waveforms(far_fault, factor))
            counted_factors.add(factor)

        check_restraint()

    run_property([0, 1])
    assert counted_factors == {1}
    with pytest.raises(hypothesis.errors.Unsatisfiable):
        run_property([0, 1e-9])


def test_relay_takes_the_frequency_of_the_events_unless_it_was_stated(bench):
    for frequency_hz in (60, 50):
        bench.assert_trips_within(simulate_fault(0.05, frequency_hz=frequency_hz), ms=30)
        assert bench.info.frequency_hz == frequency_hz
    bench.load("overcurrent", study=load_study("line-tap", {"frequency_hz": 60}))
    assert bench.info.frequency_hz == 60
    bench.load("overcurrent", frequency_hz=50)
    with pytest.raises(InputError, match="set for 50 Hz"):
        bench.assert_restrains(simulate_fault(0.95, frequency_hz=60))


def test_code_relay_takes_the_frequency_of_the_events(bench):
    def trip_at_60_hz(ib, *, frequency_hz):
        return (abs(ib) > 3000) & (frequency_hz == 60)

    bench.load(trip_at_60_hz)
    bench.assert_trips_within(simulate_fault(0.05, frequency_hz=60), ms=30)


@pytest.mark.slow
def test_failed_property_prints_parameters_and_one_view_but_no_arrays(tmp_path):
    source = (
        "from hypothesis import given, settings\n"
        "from rig.properties.events import events\n"
        "@settings(deadline=None, max_examples=1)\n"
        "@given(fault=events('line-tap', must_trip=True))\n"
        "def test_relay(rig_bench, fault):\n"
        "    rig_bench.load('overcurrent', pickup_a=40000)\n"
        "    rig_bench.assert_trips_within(fault, ms=40)\n"
    )
    output = run_pytest(tmp_path, source, "--rig-bench", "reference", "--basetemp", tmp_path / "temp")
    (view_path,) = (tmp_path / "temp" / "rig-views0").iterdir()
    assert f"View: {view_path}" in output
    assert "of the line, through" in output
    assert "array(" not in output
