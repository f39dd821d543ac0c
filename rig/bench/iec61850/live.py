"""A Linux Ethernet port: frames are paced by a real-time thread, and timestamped by the kernel."""

import errno
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray
from open61850.capture import CapturedFrame, PacketCapture

from rig.bench.iec61850.sampled_values import Schedule
from rig.bench.ownership import lock_address
from rig.errors import InputError, RigError
from rig.shutdown import defer_signals, defer_suspend

_RING_BYTES = 32 << 20
_POLL_INTERVAL_S = 0.005
_MAX_BATCH_SIZE = 4096
_REAL_TIME_PRIORITY = 50
#: Linux's values. This module is imported only to open a port.
_CLOCK_MONOTONIC, _TIMER_ABSTIME, _MSG_DONTWAIT = 1, 1, 0x40
_EINTR = errno.EINTR

_sleep_until: Any = types.ExternalFunction(
    "clock_nanosleep", types.intc(types.intc, types.intc, types.uintp, types.uintp)
)
_send: Any = types.ExternalFunction("send", types.intp(types.intc, types.uintp, types.uintp, types.intc))


@numba.njit(cache=True, nogil=True)
def _send_frames(
    descriptor: int,
    content: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    deadlines: NDArray[np.long],
    stop_flag: NDArray[np.uint8],
) -> None:
    """Send each frame of `content` at its `struct timespec` in `deadlines`, until `stop_flag` is set.

    It holds no GIL, which any other thread could keep for 5 ms. A failed send shows as a lost frame.
    """
    for index in range(len(deadlines)):
        while _sleep_until(_CLOCK_MONOTONIC, _TIMER_ABSTIME, deadlines[index].ctypes.data, 0) == _EINTR:
            pass
        if stop_flag[0]:
            return
        _send(
            descriptor,
            content[offsets[index] :].ctypes.data,
            offsets[index + 1] - offsets[index],
            _MSG_DONTWAIT,
        )


def _run_sender(*arguments: object) -> None:
    with suppress(PermissionError):  # More shots are then repeated.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_REAL_TIME_PRIORITY))
    _send_frames(*arguments)  # type: ignore[arg-type]


class EthernetPort:
    """Opening it sends nothing. Frames leave only inside `publish_frames`, from a thread of this process."""

    def __init__(self, interface: str) -> None:
        if sys.platform != "linux":
            raise InputError("Live Sampled Values need Linux. The bench virtual-61850 runs on any system.")
        self._interface = interface
        try:
            with ExitStack() as stack:
                socket.if_nametoindex(interface)
                namespace = os.stat("/proc/self/ns/net").st_ino  # noqa: PTH116
                stack.enter_context(lock_address(f"ethernet://{namespace}/{interface}"))
                self._capture = stack.enter_context(
                    PacketCapture(interface, buffer_bytes=_RING_BYTES, timeout=1e-3, low_latency=True)
                )
                self._socket = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0))
                self._socket.bind((interface, 0))
                self._resources = stack.pop_all()
        except PermissionError:
            raise RigError(f"{interface}: raw Ethernet needs root or the capability CAP_NET_RAW.") from None
        except OSError as error:
            names = ", ".join(name for _, name in socket.if_nameindex())
            raise RigError(f"{interface}: cannot be opened: {error}. The interfaces are {names}.") from None
        # Compiling the sender must not delay a shot.
        self._create_sender(Schedule(np.empty(0), []), 0.0, np.ones(1, np.uint8), _send_frames).run()

    def close(self) -> None:
        self._resources.close()

    def get_time_s(self) -> float:
        return time.time()

    def receive_frames(self) -> list[CapturedFrame]:
        frames: list[CapturedFrame] = []
        start_s = time.time()
        while len(frames) < _MAX_BATCH_SIZE and (frame := self._capture.recv()):
            frames.append(frame)
            if frame.timestamp > start_s:
                break
        if not frames:
            time.sleep(_POLL_INTERVAL_S)  # Polling a port that is down returns at once.
        return frames

    def publish_frames(self, schedule: Schedule, start_s: float) -> Generator[list[CapturedFrame]]:
        stop_flag = np.zeros(1, np.uint8)
        sender = self._create_sender(schedule, start_s, stop_flag, _run_sender)
        with defer_suspend():
            try:
                sender.start()
                while sender.is_alive():
                    sender.join(_POLL_INTERVAL_S)
                    yield self.receive_frames()
            finally:
                stop_flag[0] = 1
                with defer_signals(), suppress(RuntimeError):  # A thread that has not started sees the flag.
                    sender.join()

    def _create_sender(
        self, schedule: Schedule, start_s: float, stop_flag: NDArray[np.uint8], target: Callable[..., None]
    ) -> threading.Thread:
        # A step of the system clock then cannot stall the sender, and shows as lateness.
        offset_ns = max(time.monotonic_ns() - time.time_ns() for _ in range(5))
        deadlines_ns = np.rint(schedule.times_s * 1e9).astype(np.int64) + (round(start_s * 1e9) + offset_ns)
        arguments = (
            self._socket.fileno(),
            np.frombuffer(b"".join(schedule.frames), np.uint8),
            np.cumsum([0, *map(len, schedule.frames)]),
            np.stack(np.divmod(deadlines_ns, 10**9), axis=1).astype(np.long),
            stop_flag,
        )
        return threading.Thread(target=target, args=arguments, name="sampled-values", daemon=True)
