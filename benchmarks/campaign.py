"""Runs on the host: the reference bench against real time, two processes against one, and the main job."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import rig
from benchmarks import Row, select_size
from benchmarks._commands import run_command

SHOTS = select_size(200_000, smoke=200)


def _timed(out: Path, shots: int, jobs: int) -> tuple[float, float, float]:
    """Wall time, this process's CPU time and the time played. Simulation, logs, summary and hashes count."""
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    run = rig.run("line-tap", "line-tap", bench="reference", shots=shots, jobs=jobs, out=out, report=False)
    return time.perf_counter() - wall_s, time.process_time() - cpu_s, run.summary["played_s"]


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        _timed(folder / "compiling", 100, 1)
        one_s, cpu_s, played_s = _timed(folder / "one", SHOTS, 1)
        speed = played_s / cpu_s
        yield Row(
            "reference bench, line-tap: seconds played a CPU second", speed, 1, ">= 200 x", speed >= 200
        )

        two_s, _, _ = _timed(folder / "two", SHOTS, 2)
        same = (folder / "one/shots.csv").read_bytes() == (folder / "two/shots.csv").read_bytes()
        name = f"{SHOTS:,} shots with --jobs 2, beside --jobs 1, s"
        yield Row(name, two_s, one_s, ">= 1.7 x faster, same shots", same and one_s / two_s >= 1.7)

        cold = select_size({"NUMBA_CACHE_DIR": str(folder / "cache")}, smoke={})
        options = select_size((), smoke=("--table", "line-tap", "--shots", "20"))
        used = run_command("qualify", "line-tap", *options, "--out", folder / "qualify", environment=cold)
        in_time = used.wall_s <= 120 and used.exit_status == 0
        yield Row("rig qualify line-tap, first run, s", used.wall_s, None, "<= 120, and passes", in_time)
        yield Row(
            "rig qualify line-tap, all processes, MB", used.peak_mb, None, "<= 1500", used.peak_mb <= 1500
        )
