"""Relays written in Python, from a file or as an object."""

import json

import numpy as np
import pytest

import rig
from rig.bench.catalogue import load_bench
from rig.campaign.run_directory import Run
from rig.properties.assertions import TestBench
from rig.simulation.study import load_study

CLASS_SOURCE = """
class Level:
    def __init__(self, *, rate_hz, pickup_a=1000.0):
        assert rate_hz == 1000
        self.pickup_a = pickup_a

    def process_sample(self, ia, ib, ic):
        return max(abs(ia), abs(ib), abs(ic)) > self.pickup_a
"""
FUNCTION_SOURCE = """
import numpy as np

def compute_level(*currents):
    return np.abs(currents).max(axis=0)

def detect_fault(ia, ib, ic, *, frequency_hz, pickup_a=1000):
    level = compute_level(ia, ib, ic)
    return {"trip": level > pickup_a, "start": level > pickup_a / 2, "trip_margin": level - pickup_a}
"""


@pytest.mark.parametrize("source", [CLASS_SOURCE, FUNCTION_SOURCE], ids=["class", "function"])
def test_relay_file_trips_at_the_closed_form_time(write_file, assert_level_detector, source):
    assert_level_detector(write_file("relay.py", source))


def test_inputs_are_passed_by_name_in_primary_units(run_relay, step_plan):
    def detect_fault(IC, ia):
        return {"trip": (np.abs(ia) > 4000) & (np.abs(IC) < 450)}

    assert run_relay(detect_fault, step_plan).verdict == "pass"


def test_settings_keep_the_type_of_their_default(run_relay, step_plan):
    class Relay:
        def __init__(self, level_a, count=1, enabled=False, mode="peak", taps=(1, 2)):
            assert (level_a, count, enabled, mode, taps) == (1000.0, 3, True, "rms", (1, 2))
            assert type(count) is int

        def process_sample(self, ia):
            return abs(ia) > 1000

    settings = {"level_a": "1000", "count": "3", "enabled": "True", "mode": "rms"}
    run = run_relay(Relay, step_plan, settings=settings)
    assert run.verdict == "pass"
    assert run.manifest.relays["relay"].settings["count"] == 3
    with pytest.raises(rig.InputError, match="level_a has no default"):
        run_relay(Relay, step_plan)


def test_a_reused_dict_is_read_on_each_sample(assert_level_detector):
    class Relay:
        def __init__(self, pickup_a=0.0):
            self.pickup_a, self.result = pickup_a, {}

        def process_sample(self, ia):
            self.result["trip"] = abs(ia) > self.pickup_a
            return self.result

    assert_level_detector(Relay)


@pytest.mark.parametrize(
    "expression",
    [
        "np.convolve(np.abs(ia), np.ones(5) / 5, mode='same') > 1500",
        "np.abs(np.gradient(ia)) > 800",
        "(np.abs(ia) > 1000) & (np.abs(ia[-20:]).max() > 1000)",
        "np.abs(np.roll(ia, -1)) > 1000",
    ],
)
def test_non_causal_function_is_rejected(run_relay, write_file, expression):
    path = write_file("relay.py", f"import numpy as np\ndef detect_fault(ia):\n    return {expression}\n")
    with pytest.raises(rig.InputError, match="is not causal"):
        run_relay(path)


def test_causal_fft_filter_is_accepted(run_relay, step_plan):
    from scipy.signal import fftconvolve

    def detect_fault(ia):
        return np.maximum.accumulate(fftconvolve(ia**2, np.ones(20) / 20)[: len(ia)] > 1000**2)

    assert run_relay(detect_fault, step_plan).verdict == "pass"


def test_state_shared_between_instances_is_rejected(run_relay):
    class Relay:
        peaks = [0.0]  # noqa: RUF012

        def process_sample(self, ia):
            self.peaks[0] = max(self.peaks[0], abs(ia))
            return self.peaks[0] > 3000

    with pytest.raises(rig.InputError, match="two results for the same shot"):
        run_relay(Relay)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "returned None for trip"),
        ("return abs(ia) / 1e5", "It must be True or False"),
        ("return {'start': True}", "returned None for trip"),
    ],
)
def test_invalid_result_never_counts_as_a_restraint(run_relay, write_file, body, message):
    path = write_file("relay.py", f"class Relay:\n    def process_sample(self, ia):\n        {body}\n")
    with pytest.raises(rig.InputError, match=message):
        run_relay(path)


def test_exception_fails_the_relay_and_names_the_shot_and_the_line(run_relay, write_file, step_plan, capsys):
    step_plan.write_text("record,expect,inception_ms,ia\nload.csv,restrain,,Ia\nfault.csv,trip,100,Ia")
    path = write_file(
        "relay.py",
        "class Relay:\n    def process_sample(self, ia):\n        return 1 / (abs(ia) < 1000) > 1\n",
    )
    run = run_relay(path, step_plan, report=True)
    assert (run.verdict, run.exit_status) == ("fail", 1)
    for text in (run.summary["reason"], capsys.readouterr().err):
        assert "hot 1" in text
        assert 'relay.py", line 3, in process_sample' in text
        assert "ZeroDivisionError" in text
        assert "python_algorithm" not in text
    assert rig.verify(run)["intact"]


def test_file_with_several_relays_needs_a_name(run_relay, write_file, step_plan):
    path = write_file(
        "relay.py", CLASS_SOURCE + CLASS_SOURCE.replace("Level", "Blind").replace("1000.0", "1e6")
    )
    with pytest.raises(rig.InputError, match=r"any of Level, Blind.*relay\.py:Level"):
        run_relay(path, step_plan)
    assert run_relay(f"{path}:Level", step_plan).verdict == "pass"
    assert run_relay(f"{path}:Blind", step_plan).verdict == "fail"


def test_unsupported_combinations_name_the_supported_one(run_relay, write_file):
    path = write_file("relay.py", CLASS_SOURCE)
    with pytest.raises(rig.InputError, match=r"cannot run the Python class Level\. Give --bench reference"):
        run_relay(path, bench="virtual-fpga")
    with pytest.raises(rig.InputError, match="Give it with --relay"):
        run_relay(None, table=path)
    with pytest.raises(rig.InputError, match="takes the input ix"):
        run_relay(write_file("other.py", CLASS_SOURCE.replace("ic", "ix").replace("pixk", "pick")))


def test_run_stores_every_source_file_and_opening_it_executes_none(run_relay, write_file, tmp_path):
    marker = tmp_path / "executed"
    write_file("limits.py", "PICKUP_A = 1000.0\n")
    source = f"import limits\nopen({str(marker)!r}, 'w').close()\n" + CLASS_SOURCE.replace(
        "1000.0", "limits.PICKUP_A"
    )
    path = write_file("relay.py", source)
    directory = run_relay(path, report=True).directory
    marker.unlink()

    assert (directory / "inputs/relay/relay.py").read_text() == source
    assert rig.verify(directory)["intact"]
    rig.report(directory)
    rig.inspect(directory)
    assert not marker.exists()

    write_file("limits.py", "PICKUP_A = 1000.0  # Edited.\n")
    with pytest.raises(rig.InputError, match=r"SHA-256 of inputs/relay/limits\.py"):
        run_relay(path, out=directory, resume=True)
    (directory / "inputs/relay/limits.py").write_text("")
    assert any("limits.py" in problem for problem in rig.verify(directory)["problems"])


def test_manifest_cannot_name_a_file_outside_the_run(run_relay, write_file):
    directory = run_relay(write_file("relay.py", CLASS_SOURCE), shots=2).directory
    manifest = json.loads((directory / "run.json").read_text())
    manifest["relays"]["relay"]["files"] = {"inputs/../../relay.py": "0"}
    (directory / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(rig.InputError, match="is not inside inputs/"):
        _ = Run(directory).manifest


@pytest.mark.slow
def test_workers_get_a_class_that_no_module_holds(run_relay):
    namespace = {"__name__": "__main__"}
    exec(CLASS_SOURCE, namespace)  # As in a notebook.
    logs = [
        (run_relay(namespace["Level"], shots=3000, jobs=jobs).directory / "shots.csv").read_bytes()
        for jobs in (1, 2)
    ]
    assert logs[0] == logs[1]


def test_code_is_a_baseline_for_a_black_box(run_relay, write_file):
    run = run_relay(None, baseline=write_file("relay.py", CLASS_SOURCE), bench="virtual-black-box", shots=2)
    assert [relay.bench.name for relay in run.manifest.relays.values()] == ["virtual-black-box", "reference"]
    assert sum(run.summary["baseline"]["outcomes"].values()) == 2


def test_stress_search_is_guided_by_the_trip_margin(write_file, tmp_path):
    path = write_file("relay.py", FUNCTION_SOURCE)
    result = rig.stress("line-tap", relay=path, shots=40, out=tmp_path / "cases")
    assert result["verdict"] == "fail"
    assert result["families"]["protection"]["counts"]["screened"] > 0
    assert f"--relay {path}" in result["failures"][0]["replay"]


def test_pytest_fixture_loads_code(write_file):
    fault = load_study("line-tap").realise("line_fault", {"position": [0.1], "phases": "ABC"})
    with load_bench("reference").open() as bench:
        test_bench = TestBench(bench)
        test_bench.load(write_file("relay.py", CLASS_SOURCE), pickup_a=3000)
        test_bench.assert_trips_within(fault, ms=10)
        test_bench.load(write_file("relay.py", CLASS_SOURCE), pickup_a=1e6)
        with pytest.raises(AssertionError):
            test_bench.assert_trips_within(fault, ms=10)


def test_type_test_measures_the_pickup_of_code_at_the_rate_of_its_study(run_relay):
    def detect_fault(ia, ib, ic, *, rate_hz, frequency_hz, pickup_a=1000.0):
        window = np.ones(round(rate_hz / frequency_hz)) * frequency_hz / rate_hz
        mean_squares = [np.convolve(current**2, window)[: len(current)] for current in (ia, ib, ic)]
        return np.max(mean_squares, axis=0) > pickup_a**2

    study = load_study("line-tap").to_dict()
    study["acquisition"]["samples_per_cycle"] = 32
    for options, rate_hz in (({}, 1000), ({"study": study}, 1600)):
        run = run_relay(detect_fault, "overcurrent-ramps", settings={"pickup_a": 2000}, **options)
        assert run.manifest.relays["relay"].acquisition.rate_hz == rate_hz
        for ramp in run.summary["ramps"].values():
            assert ramp["pickup"]["max"] == pytest.approx(2000, rel=0.02)
