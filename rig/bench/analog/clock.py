"""The time source of a bench. A virtual bench uses simulated time, so its waits take no host time."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

_MAX_SLEEP_S = 0.1


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...

    def wait_for_instrument(self, seconds: float) -> None:
        """Sleep while an instrument settles and no signal plays. A virtual bench pauses its emulator."""

    def call_periodically(
        self, callback: Callable[[], None], interval_s: float
    ) -> AbstractContextManager[None]:
        """Call `callback` every `interval_s` of this clock's time, until the context exits."""


class HostClock:
    def now(self) -> float:
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        # On Windows, Ctrl-Break does not interrupt a sleep: its handler runs only afterwards.
        deadline_s = self.now() + seconds
        while (remaining_s := deadline_s - self.now()) > 0:
            time.sleep(min(remaining_s, _MAX_SLEEP_S))

    def wait_for_instrument(self, seconds: float) -> None:
        self.sleep(seconds)

    @contextmanager
    def call_periodically(self, callback: Callable[[], None], interval_s: float) -> Iterator[None]:
        # A thread, because the caller can block in an instrument query for longer than `interval_s`.
        stop_event = threading.Event()

        def call_until_stopped() -> None:
            while not stop_event.wait(interval_s):
                callback()

        thread = threading.Thread(target=call_until_stopped, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


class DryRunClock(HostClock):
    """Adds up the requested delays without waiting."""

    def __init__(self) -> None:
        self._elapsed_s = 0.0

    def now(self) -> float:
        return self._elapsed_s

    def sleep(self, seconds: float) -> None:
        self._elapsed_s += seconds
