"""Signal handling, such that every exit of the process switches the bench's outputs off.

An exit signal becomes an exception, so `with` blocks unwind. Further signals are ignored while that exception
propagates. Python handles signals in the main thread only; in other threads these contexts do nothing.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Protocol


def _find_signals(*names: str) -> frozenset[int]:
    """Return the numbers of those signals in `names` that this platform has."""
    return frozenset(getattr(signal, name) for name in names if hasattr(signal, name))


_EXIT_SIGNALS = _find_signals("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK", "SIGXCPU")
_SUSPEND_SIGNALS = _find_signals("SIGTSTP")
_HANGUP_SIGNALS = _find_signals("SIGHUP")


class TerminationRequest(KeyboardInterrupt):
    """Raised for an exit signal whose default action would end the process without cleanup.

    It is not a SystemExit, because pytest and Hypothesis record that as a failure and start the next shot.
    """

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


class Closeable(Protocol):
    def close(self) -> None: ...


@dataclass
class _HandlerState:
    context_count: int = 0
    previous_handlers: dict[int, Callable[[int, FrameType | None], object] | int] = field(
        default_factory=dict
    )
    deferred_signals: frozenset[int] = frozenset()
    pending_signals: set[int] = field(default_factory=set)


_state = _HandlerState()


@contextmanager
def handle_exit_signals() -> Iterator[None]:
    """Turn exit signals into exceptions. Contexts may nest or overlap.

    Ctrl-C raises KeyboardInterrupt. Other signals leave the outermost context as SystemExit(128 + number).
    A signal that is ignored, as under nohup, stays ignored, and a program's own handler is still called.
    """
    if not _is_main_thread():
        yield
        return
    _state.context_count += 1
    try:
        if _state.context_count == 1:
            _install_handlers()
        yield
    except TerminationRequest as request:
        if _state.context_count > 1:
            raise
        raise SystemExit(128 + request.signal_number) from None
    finally:
        _state.context_count -= 1
        if _state.context_count == 0 and _is_main_thread():
            _restore_handlers()


def defer_signals() -> AbstractContextManager[None]:
    """Delay exit signals and Ctrl-Z until the block ends. All I/O in the block must have a timeout."""
    return _defer(_EXIT_SIGNALS | _SUSPEND_SIGNALS)


def defer_suspend() -> AbstractContextManager[None]:
    """Delay Ctrl-Z until the block ends, so that the process is never suspended with an output on."""
    return _defer(_SUSPEND_SIGNALS)


@contextmanager
def close_on_exit[Resource: Closeable](resource: Resource) -> Iterator[Resource]:
    """Like `contextlib.closing`, but `resource` is also closed on an exit signal, uninterrupted."""
    with handle_exit_signals():
        try:
            yield resource
        finally:
            with defer_signals():
                resource.close()


@contextmanager
def _defer(signal_numbers: frozenset[int]) -> Iterator[None]:
    if not _is_main_thread():
        yield
        return
    outer_signals = _state.deferred_signals
    try:
        _state.deferred_signals = outer_signals | signal_numbers
        yield
    finally:
        _state.deferred_signals = outer_signals
        due_signals = _state.pending_signals - outer_signals
        _state.pending_signals -= due_signals
        for signal_number in sorted(due_signals, key=_SUSPEND_SIGNALS.__contains__):
            _handle_signal(signal_number, None)


def _install_handlers() -> None:
    _state.previous_handlers.clear()
    for signal_number in _EXIT_SIGNALS | _SUSPEND_SIGNALS:
        handler = signal.getsignal(signal_number)
        # None is a handler that was installed outside Python, which could not be restored.
        if handler is not None and handler not in (signal.SIG_IGN, _handle_signal):
            _state.previous_handlers[signal_number] = handler
            signal.signal(signal_number, _handle_signal)


def _restore_handlers() -> None:
    for signal_number, handler in _state.previous_handlers.items():
        if signal.getsignal(signal_number) is _handle_signal:
            signal.signal(signal_number, handler)


def _handle_signal(signal_number: int, frame: FrameType | None) -> None:
    if signal_number in _HANGUP_SIGNALS:
        _redirect_closed_terminal()
    if _is_unwinding():
        return
    handler = _state.previous_handlers.get(signal_number)
    if signal_number in _state.deferred_signals:
        _state.pending_signals.add(signal_number)
    elif callable(handler):
        handler(signal_number, frame)
    elif signal_number in _SUSPEND_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
        try:
            signal.raise_signal(signal_number)  # Returns when the process is resumed.
        finally:
            signal.signal(signal_number, _handle_signal)
    else:
        raise TerminationRequest(signal_number)


def _is_unwinding() -> bool:
    """Return whether the interrupted code is cleaning up after an earlier exit signal."""
    exception = sys.exception()
    while exception is not None and not isinstance(exception, KeyboardInterrupt | SystemExit):
        exception = exception.__context__
    return exception is not None


def _redirect_closed_terminal() -> None:
    """Point stdout and stderr at the null device if their terminal is gone: a write would abort cleanup."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            with Path(os.devnull).open("wb") as null_device:
                os.dup2(null_device.fileno(), descriptor)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
