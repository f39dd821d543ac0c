"""Outputs need arming, stay within their limits, and go off on every exit."""

import json
import pickle
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

import rig
from rig.bench.analog.virtual.bench import VirtualBench
from rig.bench.analog.virtual.scpi import InjectedFault
from rig.bench.catalogue import load_bench
from rig.cli import build_application
from rig.errors import InputError, RigError
from rig.relay.interface import BuiltInRelay


@pytest.fixture
def addressed_bench(write_black_box_bench):
    """Yield a writer of bench files with addresses and no [virtual], and the instruments at those
    addresses.
    """
    with closing(VirtualBench(load_bench(write_black_box_bench()).setup)) as virtual_bench:
        endpoints = virtual_bench.endpoints
        edits = [
            (f"[generators.{name}]", f'[generators.{name}]\naddress = "{address}"')
            for name, address in endpoints.generators.items()
        ]
        edits.append(("[virtual.relay]\npickup_a = 1000\ndelay_s = 0.0237", ""))
        virtual_bench.heard = []
        for unit in (*virtual_bench.generators.values(), virtual_bench.sensors["trip"]):

            def record_command(line, block=None, execute=unit.execute):
                virtual_bench.heard.append(line.strip())
                return execute(line, block)

            unit.execute = record_command
        yield (
            lambda **keys: write_black_box_bench(
                *edits, trip=f'address = "{endpoints.sensors["trip"]}"', **keys
            ),
            virtual_bench,
        )


def test_physical_generators_require_arming(addressed_bench):
    bench_file, virtual_bench = addressed_bench
    with pytest.raises(InputError, match="--arm"), load_bench(bench_file()).open():
        pass
    assert virtual_bench.heard == []


def test_check_without_arming_only_identifies(addressed_bench):
    bench_file, virtual_bench = addressed_bench
    result = CliRunner().invoke(build_application(), ["check", str(bench_file()), "--json"])
    assert result.exit_code == 3
    assert "33522B" in json.loads(result.stdout)["identities"]["generator b"]
    assert virtual_bench.heard == ["*IDN?"] * 3


def test_unexpected_model_is_rejected_before_any_setting(addressed_bench):
    bench_file, virtual_bench = addressed_bench
    with pytest.raises(RigError, match=r"generator b .*33522B.*expects a DG1022Z"):
        rig.check(bench_file(b="DG1022Z"), arm=True)
    assert set(virtual_bench.heard) == {"*IDN?"}


def test_open_bench_locks_its_instruments(addressed_bench):
    description = load_bench(addressed_bench[0]())
    with description.open(arm=True), pytest.raises(RigError, match="in use by another run"):
        description.identify_instruments()
    assert description.identify_instruments()


def test_dry_run_lists_the_commands_of_a_shot_and_sends_none(addressed_bench, make_faults):
    bench_file, virtual_bench = addressed_bench
    description, events = load_bench(bench_file()), make_faults(500, 4000)
    dry_run = description.validate_run(BuiltInRelay(), [events])
    assert virtual_bench.heard == []
    assert dry_run["peak_v"] == {"ia": 2.83, "ib": 0.215, "ic": 0.215}
    assert dry_run["duration_s"] == pytest.approx(2 * (0.13 + 0.15 + 0.1 + 0.1), abs=0.01)

    with description.open(arm=True) as bench:
        bench.load(BuiltInRelay())
        list(bench.play(events[:1]))
    sent = [part.lstrip(":") for line in virtual_bench.heard for part in line.split(";") if "?" not in part]
    del sent[len(sent) - 1 - sent[::-1].index("ABOR")]  # The counter is aborted if the relay does not trip.
    assert [line.split(": ", 1)[1].split("<")[0] for line in dry_run["commands"]] == sent


@pytest.mark.parametrize(
    ("rms", "top", "message"),
    [
        (13_000, "", r"ia \(generator a, output 1\) would peak at 9.195 V on shot 1, above its limit of 9 V"),
        (np.nan, "", "ia is not a number on shot 1"),
        (500, "rate_hz = 1000000\nprefault_s = 0.5", "shot 1 needs 1,060,2.. points, but generator a holds"),
    ],
)
def test_shot_above_a_limit_is_rejected_and_not_clipped(addressed_bench, make_faults, rms, top, message):
    bench_file, virtual_bench = addressed_bench
    description, events = load_bench(bench_file(top=top)), make_faults(500, rms, duration_s=0.6)[1:]
    with pytest.raises(InputError, match=message):
        description.validate_run(BuiltInRelay(), [events])
    with description.open(arm=True) as bench:
        bench.load(BuiltInRelay())
        with pytest.raises(InputError, match=message):
            list(bench.play(events))
    assert not [line for line in virtual_bench.heard if "OUTP1 ON" in line or "DAC" in line]


def test_a_setting_changed_at_the_front_panel_stops_the_shot(write_black_box_bench, make_faults):
    with load_bench(write_black_box_bench()).open() as bench:
        bench.load(BuiltInRelay())
        bench.virtual_bench.generators["b"].execute("OUTP1:LOAD 50")
        with pytest.raises(RigError, match=r"generator b .*OUTP1:LOAD\? reads"):
            list(bench.play(make_faults(500)))
        assert not bench.virtual_bench.generators["b"].fired_s


def test_unreachable_generator_is_named_and_the_others_switch_off(write_black_box_bench, make_faults):
    def reset_connection(line, block=None):
        raise ConnectionResetError

    with pytest.raises(RigError, match="outputs of generator a may still be on"):  # noqa: PT012, SIM117
        with load_bench(write_black_box_bench(top="timeout_s = 0.3")).open() as bench:
            bench.load(BuiltInRelay())
            generators = bench.virtual_bench.generators
            bench.instruments.read_closings = lambda window_s: setattr(
                generators["a"], "execute", reset_connection
            )
            list(bench.play(make_faults(500)))
    assert generators["b"].outputs_on == []


def test_upload_to_a_stalled_instrument_times_out(write_black_box_bench, monkeypatch):
    monkeypatch.setattr("rig.bench.analog.link._MIN_BYTES_PER_S", 1e12)
    with load_bench(write_black_box_bench(top="timeout_s = 1")).open() as bench:
        link = bench.instruments.generators["a"].link
        bench.virtual_bench.generators["a"].injected_fault = InjectedFault("late", "*CLS", delay_s=60)
        link._write_line("*CLS")
        with pytest.raises(RigError, match="generator a"):
            link.upload("DATA:ARB:DAC X,", bytes(40_000_000))


@pytest.mark.parametrize("signalled_commands", [("*TRG", "OUTP1 OFF"), ("OUTP1 OFF",)])
def test_signals_do_not_interrupt_switching_off(write_black_box_bench, make_faults, signalled_commands):
    with pytest.raises(SystemExit, match="143"), load_bench(write_black_box_bench()).open() as bench:  # noqa: PT012
        bench.load(BuiltInRelay())
        generators = bench.virtual_bench.generators.values()
        for driver in bench.instruments.generators.values():

            def send(*commands, send=driver.link.send):
                if commands[0] in signalled_commands and any(unit.outputs_on for unit in generators):
                    signal.raise_signal(signal.SIGTERM)
                send(*commands)

            driver.link.send = send
        list(bench.play(make_faults(500)))
    assert [unit.outputs_on for unit in generators] == [[], []]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_z_is_delivered_after_the_outputs_are_off(write_black_box_bench, make_faults):
    outputs_at_suspend = []
    previous_handler = signal.signal(
        signal.SIGTSTP, lambda *_: outputs_at_suspend.append([unit.outputs_on for unit in generators])
    )
    try:
        with load_bench(write_black_box_bench()).open() as bench:
            bench.load(BuiltInRelay())
            generators = bench.virtual_bench.generators.values()
            leader = bench.instruments.generators["a"]
            leader.fire = lambda fire=leader.fire: (fire(), signal.raise_signal(signal.SIGTSTP))
            (response,) = bench.play(make_faults(4000))
    finally:
        signal.signal(signal.SIGTSTP, previous_handler)
    assert outputs_at_suspend == [[[], []]]
    assert response.trip


def test_a_stray_trigger_does_not_repeat_a_keysight_burst(write_black_box_bench, make_faults):
    with load_bench(write_black_box_bench()).open() as bench:
        bench.load(BuiltInRelay())
        virtual_bench, signal_present = bench.virtual_bench, []

        def read_closings(window_s):
            for _ in range(2):
                time_s = virtual_bench.now() + np.arange(0, window_s, 1e-3)
                signal_present.append(virtual_bench.generators["b"].compute_volts(1, time_s).any())
                virtual_bench.sleep(1.0)
                virtual_bench.wires.send_trigger(virtual_bench.now())
            return {"trip": None}

        bench.instruments.read_closings = read_closings
        list(bench.play(make_faults(500)))
    assert signal_present == [True, False]


PLAY_SCRIPT = """
import pickle, sys
from pathlib import Path
from rig.bench.catalogue import load_bench
from rig.relay.interface import BuiltInRelay
with load_bench(sys.argv[1]).open(arm=True) as bench:
    bench.load(BuiltInRelay())
    list(bench.play(pickle.loads(Path(sys.argv[2]).read_bytes())))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGKILL"])
def test_process_terminated_during_a_burst_leaves_no_signal(addressed_bench, make_faults, tmp_path, name):
    bench_file, virtual_bench = addressed_bench
    (tmp_path / "events").write_bytes(pickle.dumps(make_faults(500)))
    command = [sys.executable, "-c", PLAY_SCRIPT, bench_file(top="prefault_s = 15"), tmp_path / "events"]
    generators = virtual_bench.generators.values()

    def restore_handlers():
        # A shell starts background jobs with these signals ignored, and children would inherit that.
        for signal_number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(signal_number, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=restore_handlers) as process:
        while "*TRG" not in virtual_bench.heard:
            assert process.poll() is None
            time.sleep(0.02)
        assert all(unit.compute_volts(1, np.arange(0, 1, 1e-3)).any() for unit in generators)
        process.send_signal(getattr(signal, name))
    assert [bool(unit.outputs_on) for unit in generators] == [name == "SIGKILL"] * 2
    assert not any(unit.compute_volts(1, np.arange(15.2, 60, 1e-3)).any() for unit in generators)
    assert load_bench(bench_file()).identify_instruments()


def test_connection_error_names_the_instrument(addressed_bench):
    bench_file, virtual_bench = addressed_bench
    virtual_bench.close()
    with pytest.raises(RigError, match=r"generator a \(TCPIP0::127.0.0.1::\d+::SOCKET\): .*\*IDN\?"):
        rig.check(bench_file(top="timeout_s = 1"))
