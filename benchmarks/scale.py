"""A million shots on the reference bench, with the report, beside a hundred thousand. It takes minutes."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import Row, select_size
from benchmarks._commands import run_command

SHOTS = select_size(1_000_000, smoke=2000)


def measure(shots: int = SHOTS) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        run = ("run", "line-tap", "--table", "line-tap", "--bench", "reference", "--jobs", 2)
        # The first compiles, which takes memory that the others should not be charged with.
        _, tenth, whole = (
            run_command(*run, "--shots", count, "--out", Path(name, str(count)))
            for count in (100, shots // 10, shots)
        )
        report_mb = max(path.stat().st_size for path in Path(name, str(shots)).glob("report.*")) / 1e6
    yield Row(
        f"{shots:,} shots with the report, two cores, s", whole.wall_s, None, "<= 600", whole.wall_s <= 600
    )
    yield Row(
        f"{shots:,} shots beside {shots // 10:,}, all processes, MB",
        whole.peak_mb,
        tenth.peak_mb,
        "<= 1.5 x",
        whole.peak_mb <= 1.5 * tenth.peak_mb,
    )
    yield Row(f"The larger report of {shots:,} shots, MB", report_mb, None, "< 5", report_mb < 5)
