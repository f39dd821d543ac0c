"""Exit signals unwind the stack once, and never interrupt cleanup."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from rig.shutdown import close_on_exit, handle_exit_signals

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"])
def test_exit_signal_closes_the_resource_and_sets_the_exit_status(name):
    if not hasattr(signal, name):
        pytest.skip(f"this platform has no {name}")
    signal_number, calls = getattr(signal, name), []

    def close():
        signal.raise_signal(signal_number)
        signal.raise_signal(signal.SIGTERM)
        calls.append("close")

    previous_handler = signal.signal(signal_number, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit) as raised, close_on_exit(SimpleNamespace(close=close)):
            signal.raise_signal(signal_number)
        assert signal.getsignal(signal_number) == signal.SIG_DFL
    finally:
        signal.signal(signal_number, previous_handler)
    assert (raised.value.code, calls) == (128 + signal_number, ["close"])


def test_signal_is_handled_again_after_the_program_catches_the_first():
    with handle_exit_signals():
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)


def test_ignored_signal_stays_ignored():
    previous_handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with handle_exit_signals():
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


WAITING_PROGRAM = """
import signal, time
for number in (signal.SIGHUP, signal.SIGTSTP):
    signal.signal(number, signal.SIG_DFL)
from rig.shutdown import handle_exit_signals
with handle_exit_signals():
    try:
        print("ready", flush=True)
        for _ in range(6000):  # A signal that arrives just before a sleep does not end it.
            time.sleep(0.01)
    finally:
        print("cleanup", flush=True)
"""


@posix_only
def test_cleanup_can_print_after_the_terminal_has_closed():
    controller, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", WAITING_PROGRAM], stdout=terminal, stderr=terminal
    ) as process:
        os.close(terminal)
        with os.fdopen(controller, "rb") as output:
            assert output.readline().strip() == b"ready"
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 128 + signal.SIGHUP


@posix_only
def test_ctrl_z_suspends_the_process():
    command = [sys.executable, "-c", WAITING_PROGRAM]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTSTP)
        _, status = os.waitpid(process.pid, os.WUNTRACED)
        process.kill()
    assert os.WIFSTOPPED(status)
