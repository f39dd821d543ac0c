"""Executes native code in a child process, so that a crash or an endless loop fails only that relay."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import Error, RigError
from rig.relay.code.interface import Algorithm
from rig.relay.trace import RelayFaultError, ShotTrace

#: A shot may take this long, plus the time below for each sample, before it counts as an endless loop.
SHOT_TIMEOUT_S = 5.0
_SAMPLE_TIMEOUT_S = 1e-3
#: Loading a library is slow on a busy computer, and is no fault of the relay.
_FIRST_SHOT_TIMEOUT_S = 15.0
#: Restarting the watchdog starts a thread, which costs as much as a shot.
_WATCHDOG_INTERVAL_S = 0.5
#: The exit status with which faulthandler's watchdog ends a process.
_TIMEOUT_STATUS = 1


class IsolatedAlgorithm:
    """`algorithm` in a child process, which starts at the first shot and again after a fault."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._process: subprocess.Popen[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._algorithm,)

    def process_shots(self, inputs: NDArray[np.float64], with_signals: bool) -> Iterator[ShotTrace]:
        process, self._process = self._process or self._start_process(), None
        assert process.stdin
        assert process.stdout
        traces: list[ShotTrace] = []
        try:
            pickle.dump((inputs, with_signals), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            # Reading every reply first keeps the pipe in step if the caller abandons this iterator.
            while len(traces) < len(inputs) and isinstance(reply := pickle.load(process.stdout), ShotTrace):
                traces.append(reply)
        except EOFError, OSError, pickle.UnpicklingError:
            reply = _describe_exit(process.wait())
        except BaseException:
            _stop_process(process)
            raise
        if len(traces) == len(inputs):
            self._process = process
            yield from traces
        else:
            _stop_process(process)
            yield from traces
            raise reply

    def _start_process(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve_requests; serve_requests()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"},
        )
        weakref.finalize(self, _stop_process, process)
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(self._algorithm, process.stdin)
            process.stdin.flush()
            pickle.load(process.stdout)
        except EOFError, OSError:
            raise RigError(f"The relay's process did not start: exit status {process.wait()}.") from None
        return process


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError, ValueError):
        process.communicate()


def _describe_exit(status: int) -> RelayFaultError:
    if status == _TIMEOUT_STATUS:
        return RelayFaultError(
            "timeout", f"The relay did not finish the shot within {SHOT_TIMEOUT_S:g} s, or called exit(1)."
        )
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status:#x}"
    return RelayFaultError("crash", f"The relay's process ended during the shot: {cause}.")


def serve_requests() -> None:
    """Run in the child process: answer each batch on standard input until that pipe closes."""
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Whatever the relay prints must not reach the replies, or rig's own standard output.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def send_reply(reply: object) -> None:
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    algorithm: Algorithm = pickle.load(requests)
    send_reply("ready")
    base_timeout_s = _FIRST_SHOT_TIMEOUT_S
    with open(os.devnull, "w") as discarded, suppress(EOFError, BrokenPipeError):  # noqa: PTH123
        while True:
            inputs, with_signals = pickle.load(requests)
            traces, restart_at_s = algorithm.process_shots(inputs, with_signals), 0.0
            try:
                for _ in inputs:
                    if time.monotonic() > restart_at_s:
                        restart_at_s = time.monotonic() + _WATCHDOG_INTERVAL_S
                        timeout_s = (
                            base_timeout_s + _WATCHDOG_INTERVAL_S + _SAMPLE_TIMEOUT_S * inputs.shape[1]
                        )
                        faulthandler.dump_traceback_later(timeout_s, file=discarded, exit=True)
                    send_reply(next(traces))
                    base_timeout_s = SHOT_TIMEOUT_S
            except Error as error:
                send_reply(error)
            faulthandler.cancel_dump_traceback_later()
