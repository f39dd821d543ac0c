"""`rig qualify` on 20,000 CSV records beside 2,000, and again with the records cached. It takes minutes."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import rig
from benchmarks import Row, select_size
from benchmarks._commands import run_command
from rig.records.replay_cache import SIZE_VARIABLE

RECORD_COUNT = select_size(20_000, smoke=200)

_RATE_HZ = 1000
_RECORDS_PER_GROUP = 4
_STUDY = """format = 1
limit_ms = 50
records = { plan = "plan.csv" }
learner = { rows = 20000 }
criteria = { d_min = 0.95, f_max = 0.05 }
"""


def write_data_set(directory: Path, record_count: int, seed: int = 1) -> Path:
    """Write `record_count` line events of 170 ms as CSV files, with their plan. Return the study's path."""
    study = rig.load_study("line-tap", {"record_ms": 170}, measuring_chain=False)
    header = ",".join(["time", *(f"{name} ({'A' if name[0] == 'i' else 'V'})" for name in study.channels)])
    lines = [f"record,expect,inception_ms,kind,split_group,{','.join(study.channels)}"]
    directory.mkdir()
    for events in study.events("test", seed, record_count, _RATE_HZ).batches(range(record_count)):
        time_s = np.arange(events.waveforms.shape[2]) / _RATE_HZ
        for index, number in enumerate(events.number):
            rows = np.vstack([time_s, events.waveforms[index]]).T
            np.savetxt(directory / f"{number}.csv", rows, "%.6g", ",", header=header, comments="")
            expect, inception_ms = (
                "trip" if events.must_trip[index] else "restrain",
                events.inception_s[index] * 1e3,
            )
            group = number // _RECORDS_PER_GROUP
            lines.append(f"{number}.csv,{expect},{inception_ms:.2f},{events.kind[index]},{group},1,2,3,4,5,6")
    (directory / "plan.csv").write_text("\n".join(lines))
    (directory / "study.toml").write_text(_STUDY)
    return directory / "study.toml"


def _measure_qualify(study: Path, name: str, cache_directory: Path) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of one `rig qualify`."""
    before = os.times()
    environment = {"XDG_CACHE_HOME": str(cache_directory), SIZE_VARIABLE: "", "OMP_NUM_THREADS": "1"}
    options = ("--bench", "reference", "--jobs", 1, "--out", study.with_name(name))
    usage = run_command("qualify", study, *options, environment=environment)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system,
        usage.peak_mb,
    )


def measure() -> Iterator[Row]:
    small_count = RECORD_COUNT // 10
    with TemporaryDirectory() as name:
        small, large = (
            write_data_set(Path(name, str(count)), count) for count in (small_count, RECORD_COUNT)
        )
        small_s, small_mb = _measure_qualify(small, "first", Path(name, "small cache"))
        cached_s, _ = _measure_qualify(small, "second", Path(name, "small cache"))
        yield Row(
            f"{small_count:,} records again, beside the first run, CPU s",
            cached_s,
            small_s,
            "< 1 x",
            cached_s < small_s,
        )
        large_s, large_mb = _measure_qualify(large, "first", Path(name, "large cache"))
    label = f"qualify on {RECORD_COUNT:,} records beside {small_count:,}"
    yield Row(f"{label}, CPU s", large_s, small_s, "<= 10 x", large_s <= 10 * small_s)
    yield Row(f"{label}, MB", large_mb, small_mb, "<= 1.25 x", large_mb <= 1.25 * small_mb)
