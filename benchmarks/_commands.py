"""A whole `rig` command as a user runs it: its times and the memory of all its processes."""

import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise
from subprocess import PIPE, STDOUT
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    wall_s: float
    #: With that of its workers and compilers.
    cpu_s: float
    #: The longest time without any output.
    silence_s: float
    #: The largest sum of resident memory over the process and its workers.
    peak_mb: float
    exit_status: int


def run_command(*arguments: object, environment: Mapping[str, str] | None = None) -> Usage:
    """Run `rig` with `arguments`. A PYTHONPATH in `environment` selects another checkout."""
    command = [sys.executable, "-P", "-m", "rig", *map(str, arguments)]
    start_cpu_s, output_times_s, lines, peak_bytes = sum(os.times()[2:4]), [time.perf_counter()], [], 0
    variables = {**os.environ, **(environment or {})}
    with psutil.Popen(command, stdout=PIPE, stderr=STDOUT, env=variables) as process:

        def read_output() -> None:
            for line in process.stdout:
                lines.append(line)
                output_times_s.append(time.perf_counter())
            output_times_s.append(time.perf_counter())

        reader = threading.Thread(target=read_output)
        reader.start()
        while reader.is_alive():
            with suppress(psutil.NoSuchProcess):
                family = (process, *process.children(recursive=True))
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
            reader.join(0.1)
    if process.returncode not in (0, 1, 3):
        raise RuntimeError(f"{command} ended with exit status {process.returncode}: {b''.join(lines[-5:])!r}")
    return Usage(
        wall_s=output_times_s[-1] - output_times_s[0],
        cpu_s=sum(os.times()[2:4]) - start_cpu_s,
        silence_s=max(later - earlier for earlier, later in pairwise(output_times_s)),
        peak_mb=peak_bytes / 1e6,
        exit_status=process.returncode,
    )


def _read_cpu_time_s() -> float:
    """Return the CPU time of this process and of its children, both running and finished."""
    process = psutil.Process()
    times = process.cpu_times()
    running_s = sum(sum(child.cpu_times()[:2]) for child in process.children())
    return time.process_time() + times.children_user + times.children_system + running_s


def measure_cpu_time_s(function: Callable[[], object]) -> float:
    start_s = _read_cpu_time_s()
    function()
    return _read_cpu_time_s() - start_s
