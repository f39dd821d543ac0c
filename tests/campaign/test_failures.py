"""A rig failure is never counted as a restraint, and a relay failure never as a rig error."""

import pytest

import rig
from rig.bench.emulators.microcontroller import Microcontroller
from rig.bench.interface import DeviceFaultError
from rig.errors import RigError


def read_shot_log(run):
    return (run.directory / "shots.csv").read_bytes()


def read_outcomes(run):
    return run.columns("outcome")["outcome"].tolist()


@pytest.mark.parametrize("error", [RigError("port: garbled."), DeviceFaultError("reset", "port: reset.")])
def test_transient_failure_is_retried_and_logged(run_scripted, reference_run, read_csv, error):
    failing_shots = {0, 7, 24, 59}

    def fail_once(bench, shot, is_zero):
        if shot in failing_shots:
            failing_shots.remove(shot)
            raise error

    run = run_scripted(fail_once)
    assert (read_shot_log(run), run.summary) == (read_shot_log(reference_run), reference_run.summary)
    failed_shots = [
        row["shot"] for row in read_csv(run.directory / "attempts.csv") if row["detail"] == str(error)
    ]
    assert failed_shots == ["0", "7", "24", "59"]


def test_link_failure_is_a_rig_error_and_keeps_finished_shots(run_scripted, reference_run, write_study):
    run = run_scripted(
        lambda bench, shot, _: setattr(bench, "is_link_down", shot >= 40), study=write_study("d_min = 0.1")
    )
    assert (run.verdict, run.exit_status) == ("rig_error", 4)
    assert "port: no answer" in run.summary["reason"]
    last_trip = max(shot for shot in range(40) if read_outcomes(reference_run)[shot] != "restrained")
    assert read_outcomes(run) == read_outcomes(reference_run)[: last_trip + 1] + ["rig_error"] * (
        40 - last_trip
    )
    assert run.summary["accuracy"]["n"] == last_trip + 1
    assert not run_scripted.bench.is_open


def test_open_trip_wire_gives_rig_errors_not_restraints(run_scripted, reference_run):
    run = run_scripted(lambda bench, shot, _: setattr(bench, "is_trip_wire_open", shot >= 30))
    assert run.verdict == "rig_error"
    assert set(read_outcomes(run)[30:]) == {"rig_error"}
    assert "counter: saw no trip" in run.summary["reason"]
    resumed = run_scripted(resume=True)
    assert (read_shot_log(resumed), resumed.summary) == (read_shot_log(reference_run), reference_run.summary)


def test_shots_before_a_failed_trip_path_check_are_replayed(run_scripted, reference_run):
    def open_trip_wire_until_check(bench, shot, is_zero):
        if shot == 30 and 30 not in bench.played_shots:
            bench.is_trip_wire_open = True
            verify_trip_path = bench.verify_trip_path

            def reject_wiring():
                try:
                    verify_trip_path()
                finally:
                    bench.is_trip_wire_open = False

            bench.verify_trip_path = reject_wiring

    assert read_shot_log(run_scripted(open_trip_wire_until_check)) == read_shot_log(reference_run)


def test_failed_check_invalidates_the_block_if_trips_do_not_verify_wiring(run_scripted):
    def disconnect_signal_wire(bench, shot, is_zero):
        def reject_wiring():
            raise RigError("generator: va does not arrive.")

        bench.trip_verifies_inputs = False
        if shot == 40:
            bench.verify_trip_path = reject_wiring

    assert read_outcomes(run_scripted(disconnect_signal_wire))[25:] == ["rig_error"] * 25


@pytest.mark.parametrize("fault", ["hang", "reset", "overrun"])
def test_repeated_device_fault_over_a_working_link_fails_the_relay(
    run_scripted, reference_run, write_study, fault
):
    shots = [read_outcomes(reference_run).index(outcome, 10) for outcome in ("tripped", "restrained")]

    def raise_device_fault(bench, shot, is_zero):
        if shot in shots and not is_zero:
            raise DeviceFaultError(fault, "port: stopped.")

    run = run_scripted(raise_device_fault, study=write_study("d_min = 0.1"))
    assert run.verdict == "fail"
    assert run.summary["device_faults"] == {fault: 2}
    assert (
        run.summary["accuracy"] | {"k": reference_run.summary["accuracy"]["k"] - 2, "n": 60}
        == run.summary["accuracy"]
    )
    assert run.columns("device_fault")["device_fault"][shots].tolist() == [fault] * 2


@pytest.mark.parametrize(("fault", "verdict"), [("hang", "rig_error"), ("overrun", "fail")])
def test_fault_on_the_control_shot_is_a_rig_error_unless_it_is_an_overrun(run_scripted, fault, verdict):
    def raise_device_fault(bench, shot, is_zero):
        if shot == 5:
            raise DeviceFaultError(fault, "port: stopped.")

    assert run_scripted(raise_device_fault).verdict == verdict


def test_rig_error_in_the_baseline_prevents_a_pass(run_scripted, write_study):
    def disconnect_baseline(bench, shot, is_zero):
        bench.is_link_down = bench.relay.name == "overcurrent"

    assert (
        run_scripted(disconnect_baseline, baseline="overcurrent", study=write_study("d_min = 0.1")).verdict
        == "rig_error"
    )


@pytest.mark.parametrize(
    "corrupt", [lambda content: b"", lambda content: content[::-1]], ids=["silent", "garbled"]
)
def test_firmware_link_failure_during_a_run_is_a_rig_error(tmp_path, monkeypatch, reference_run, corrupt):
    read, shots = Microcontroller.read, tmp_path / "shots.csv"

    def read_corrupted(device):
        is_past_shot_5 = shots.exists() and shots.read_bytes().count(b"\n") > 5
        return corrupt(read(device)) if is_past_shot_5 else read(device)

    monkeypatch.setattr(Microcontroller, "read", read_corrupted)
    run = rig.run("line-tap", "mho", shots=20, out=tmp_path, jobs=1, report=False)
    assert (run.verdict, read_outcomes(run)[:5], read_outcomes(run)[-1]) == (
        "rig_error",
        read_outcomes(reference_run)[:5],
        "rig_error",
    )
    monkeypatch.undo()
    run = rig.run("line-tap", "mho", shots=20, out=tmp_path, resume=True, report=False)
    assert read_outcomes(run) == read_outcomes(reference_run)[:20]


def test_unverified_analog_shots_are_logged_and_replayed_on_resume(run_scripted, reference_run, monkeypatch):
    def disconnect_link(bench, shot, _):
        bench.is_link_down = shot == 40

    monkeypatch.setattr(run_scripted.bench_class, "trip_verifies_inputs", False)
    assert read_outcomes(run_scripted(disconnect_link))[:35] == read_outcomes(reference_run)[:35]
    assert read_outcomes(run_scripted(resume=True)) == read_outcomes(reference_run)
    assert run_scripted.bench.played_shots == list(range(25, 60))
