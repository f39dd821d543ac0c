"""Progress display on standard error, so that standard output contains only results.

A thread writes it, so that it continues while one long call runs. A terminal shows bars, and a log shows a
periodic line for the innermost task.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from rich.console import Console, RenderableType

_logger = logging.getLogger(__name__)

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

#: Work that ends sooner shows no progress. Start-up adds up to 1 s on a loaded host, and the sum must stay
#: below 2 s.
_DISPLAY_DELAY_S = 0.9
#: A notebook keeps every line in its file.
_LOG_INTERVAL_S = 10.0 if console.is_jupyter else 1.5


@dataclass(eq=False)
class _Task:
    label: str
    total: int | None
    completed_count: int = 0
    start_s: float = field(default_factory=time.monotonic)

    def add_completed(self, count: int) -> None:
        self.completed_count += count

    def format_status(self) -> str:
        elapsed = f"{time.monotonic() - self.start_s:,.0f} s"
        if self.total:
            return f"{self.completed_count:,} of {self.total:,}, {elapsed}"
        return f"{self.completed_count:,}, {elapsed}" if self.completed_count else elapsed


class _Display:
    """Shows the open tasks of this process, for as long as there is one."""

    def __init__(self) -> None:
        self._tasks: list[_Task] = []
        self._lock = threading.Lock()

    @contextmanager
    def show_task(self, task: _Task) -> Iterator[None]:
        with self._lock:
            if not self._tasks:
                self._stop_event = threading.Event()
                self._thread = threading.Thread(target=self._run, args=(self._stop_event,), daemon=True)
                self._thread.start()
            self._tasks.append(task)
        try:
            yield
        finally:
            with self._lock:
                self._tasks.remove(task)
                if not self._tasks:
                    self._stop_event.set()
                    self._thread.join()

    def _run(self, stop_event: threading.Event) -> None:
        if stop_event.wait(_DISPLAY_DELAY_S):
            return
        with suppress(OSError):  # The pipe or the terminal has been closed.
            if console.is_terminal and not console.is_dumb_terminal:
                self._draw_bars(stop_event)
            else:
                self._write_lines(stop_event)

    def _write_lines(self, stop_event: threading.Event) -> None:
        while not stop_event.is_set():
            for task in self._tasks[-1:]:
                print(f"{task.label}: {task.format_status()}\n", end="", file=sys.stderr, flush=True)
            stop_event.wait(_LOG_INTERVAL_S)

    def _draw_bars(self, stop_event: threading.Event) -> None:
        from rich.live import Live

        # Live prints standard output above the bars, which would take it away from a file or a pipe.
        with Live(
            console=console,
            get_renderable=self._render_bars,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        ):
            stop_event.wait()

    def _render_bars(self) -> RenderableType:
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        grid = Table.grid(padding=(0, 1))
        for task in self._tasks.copy():
            bar = ProgressBar(task.total or None, task.completed_count, width=30)
            grid.add_row(task.label, bar, task.format_status() + _format_remaining_time(task))
        return grid


def _format_remaining_time(task: _Task) -> str:
    if not task.total or not 0 < task.completed_count < task.total:
        return ""
    remaining_s = (time.monotonic() - task.start_s) * (task.total / task.completed_count - 1)
    return f", about {remaining_s:,.0f} s left"


_display = _Display()


@contextmanager
def track_progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show the task `label` while the block runs. Yield a callback that adds to its completed count."""
    _logger.info("%s: started%s", label, f", {total:,} in all" if total else "")
    task = _Task(label, total)
    with _display.show_task(task):
        yield task.add_completed
    _logger.info("%s: finished after %.2f s", label, time.monotonic() - task.start_s)
