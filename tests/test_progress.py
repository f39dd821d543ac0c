"""Progress continues while a call blocks, names the innermost task, and stays out of standard output."""

import io
import sys
import threading
import time

import pytest
from rich.console import Console

from rig import progress
from rig.progress import track_progress


@pytest.fixture
def stderr(monkeypatch):
    """Return a stream for standard error, with the display sped up."""
    stream = io.StringIO()
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_S", 0.01)
    monkeypatch.setattr(progress, "_LOG_INTERVAL_S", 0.01)
    return stream


def wait_for_text(stream, text, count=1):
    deadline_s = time.monotonic() + 20
    while stream.getvalue().count(text) < count:
        assert time.monotonic() < deadline_s, stream.getvalue()
        time.sleep(0.005)


def test_a_log_gets_lines_for_the_innermost_task_while_nothing_advances(stderr, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr)
    with track_progress("Command"):
        with track_progress("Shots", 2000) as advance:
            advance(1500)
            wait_for_text(stderr, "Shots: 1,500 of 2,000, ", count=3)
        stderr.truncate(0)
        wait_for_text(stderr, "Command: ")


def test_a_terminal_gets_bars_and_results_stay_in_a_redirected_output(stderr, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "console", Console(file=stderr, force_terminal=True, markup=False))
    with track_progress("Compiling [relay].c"), track_progress("Shots", 4) as advance:
        advance(1)
        wait_for_text(stderr, "1 of 4")
        print("result")
    assert "Compiling [relay].c" in stderr.getvalue()
    assert capsys.readouterr().out == "result\n"


def test_the_display_ends_with_a_failed_task(capsys):
    threads = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), track_progress("Quick"):
        _ = 1 / 0
    assert set(threading.enumerate()) <= threads
    assert capsys.readouterr().err == ""
