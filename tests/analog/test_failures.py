"""An equipment failure is a rig error that names the instrument, with outputs off and finished shots kept."""

import json

import pytest

import rig
from rig.bench.analog.bench import AnalogBench
from rig.bench.analog.virtual.scpi import InjectedFault
from rig.bench.catalogue import load_bench
from rig.errors import RigError
from rig.records import write_events
from rig.relay.interface import BuiltInRelay


def get_instrument(virtual_bench, instrument_name):
    return virtual_bench.generators.get(instrument_name, virtual_bench.sensors["trip"])


def list_enabled_outputs(virtual_bench):
    return [output for unit in virtual_bench.generators.values() for output in unit.outputs_on]


@pytest.mark.parametrize(
    ("instrument_name", "injected_fault", "message"),
    [
        ("sensor", InjectedFault("silence", "FETC?"), r"trip sensor 53230A .*no reply to FETC\?"),
        ("sensor", InjectedFault("late", "FETC?", delay_s=1.1), r"trip sensor 53230A .*no reply to FETC\?"),
        ("a", InjectedFault("drop", "*TRG"), "generator a "),
        ("b", InjectedFault("error", "OUTP1 ON"), 'generator b .*-240,"Hardware error" after :OUTP1 ON'),
        ("b", InjectedFault("error", "DAC16"), "generator b .*-240.*DAC16"),
    ],
)
def test_instrument_failure_names_the_instrument_and_recovers(
    write_black_box_bench, make_faults, instrument_name, injected_fault, message
):
    with load_bench(write_black_box_bench(b="DG1022Z", top="timeout_s = 1\nprefault_s = 0")).open() as bench:
        bench.load(BuiltInRelay())
        (first_response,) = bench.play(make_faults(1100))
        get_instrument(bench.virtual_bench, instrument_name).injected_fault = injected_fault
        with pytest.raises(RigError, match=message):
            list(bench.play(make_faults(9000)))
        assert list_enabled_outputs(bench.virtual_bench) == []
        bench.recover_connection()
        bench.verify_trip_path()
        assert next(bench.play(make_faults(1100))).trip.at_s == pytest.approx(
            first_response.trip.at_s, abs=1e-9
        )


@pytest.fixture
def run_with_fault(make_faults, tmp_path, monkeypatch):
    """Return a function that runs four shots, calling `inject_fault` before each from `fault_index` on."""

    def run_plan(bench, inject_fault, fault_index=2, rms=(3000, 3000, 500, 500), **options):
        plan = write_events(tmp_path / "plan", [make_faults(*rms)])
        play, virtual_benches = AnalogBench.play, []

        def play_with_fault(self, events, **play_options):
            virtual_benches.append(self.virtual_bench)
            if len(virtual_benches) > fault_index:
                inject_fault(self.virtual_bench)
            return play(self, events, **play_options)

        monkeypatch.setattr(AnalogBench, "play", play_with_fault)
        result = rig.run(plan, bench=bench, out=tmp_path / "run", report=False, **options)
        assert result.verdict == "rig_error"
        assert list_enabled_outputs(virtual_benches[0]) == []
        return list(result.columns("outcome")["outcome"]), json.dumps(result.summary)

    return run_plan


def make_wiring_fault(**wiring_faults):
    def inject_fault(virtual_bench):
        virtual_bench.wires.wiring_faults = virtual_bench.wires.wiring_faults.model_copy(update=wiring_faults)

    return inject_fault


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["silence", "late", "drop", "error"])
def test_permanent_instrument_failure_keeps_finished_shots(write_black_box_bench, run_with_fault, kind):
    def inject_fault(virtual_bench):
        virtual_bench.generators["a"].injected_fault = InjectedFault(kind, "*TRG", delay_s=1.1)

    outcomes, summary = run_with_fault(
        write_black_box_bench(top="timeout_s = 1\nprefault_s = 0"), inject_fault
    )
    assert outcomes == ["tripped", "tripped", "rig_error"]
    assert "generator a" in summary


@pytest.mark.parametrize("trip_wire", ["cut", "stuck"])
def test_trip_wire_fault_during_a_run_never_counts_as_restraint(
    write_black_box_bench, run_with_fault, trip_wire
):
    outcomes, summary = run_with_fault(write_black_box_bench(), make_wiring_fault(trip_wire=trip_wire))
    assert "restrained" not in outcomes
    assert outcomes[-1] == "rig_error"
    assert "trip sensor 53230A" in summary


@pytest.mark.slow
@pytest.mark.parametrize(
    "wiring_fault", [{"swap": ("1", "2")}, {"gain": {"1": -1.0}}, {"gain": {"1": 2.0}}, {"gain": {"1": 0.0}}]
)
def test_signal_wire_fault_during_a_run_logs_no_incorrect_outcome(run_with_fault, wiring_fault):
    outcomes, summary = run_with_fault(
        "virtual-analog", make_wiring_fault(**wiring_fault), rms=(3000, 3000, 700, 3000), table="overcurrent"
    )
    assert set(outcomes) <= {"tripped", "rig_error"}
    assert outcomes[-1] == "rig_error"
    assert "generator a, output 1" in summary
