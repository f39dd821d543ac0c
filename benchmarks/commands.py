"""Whole commands beside the first release on its study, first runs with empty caches, and their silences.

`RIG_BENCHMARK_COMMANDS=compile,search` selects the measurements whose names contain one of those words.
"""

import os
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import skops.io
from sklearn.ensemble import RandomForestClassifier

import rig
from benchmarks import Row, select_size
from benchmarks._commands import Usage, run_command
from benchmarks._release import RELEASE_COMMIT, REPOSITORY, extract_release, write_release_study

_MAX_SILENCE_S = 2
_FEATURES = ("x_ab_ohm", "excess_ab_ohm", "i_max_A", "v_min_V")
_TINY_SHOT_COUNT = select_size((), smoke=("--shots", 20))


class Checkouts:
    """Runs a command in this checkout and in the release, on the same events of the release's `line-tap`."""

    def __init__(self, release: Path, directory: Path) -> None:
        self.release, self.directory = release, directory
        self.table = release / "models" / "line-tap.table"
        study = self.table.with_suffix(".toml")
        self.studies = {REPOSITORY: write_release_study(study, directory), release: study}

    def run_in_checkout(self, checkout: Path, *arguments: object, is_first_run: bool = False) -> Usage:
        """Run a command, with the checkout's study for STUDY and a new path for OUT."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        paths = {"STUDY": self.studies[checkout], "OUT": directory / "out"}
        environment = {"PYTHONPATH": str(checkout)}
        if is_first_run and RELEASE_COMMIT:
            names = ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR", "YOWASP_CACHE_DIR")
            environment |= {name: str(directory / name) for name in names}
        return run_command(*(paths.get(str(value), value) for value in arguments), environment=environment)

    def compare_command(
        self, name: str, speed_up: float, *arguments: object, is_first_run: bool = False
    ) -> Iterator[Row]:
        actual, release = (
            self.run_in_checkout(checkout, *arguments, is_first_run=is_first_run)
            for checkout in (REPOSITORY, self.release)
        )
        is_met = speed_up * actual.cpu_s <= release.cpu_s
        yield Row(f"{name}, CPU s", actual.cpu_s, release.cpu_s, f">= {speed_up} x as fast", is_met)
        yield _create_silence_row(name, actual)


def _create_silence_row(name: str, usage: Usage) -> Row:
    is_met = usage.silence_s <= _MAX_SILENCE_S
    return Row(f"{name}, longest silence, s", usage.silence_s, None, f"<= {_MAX_SILENCE_S}", is_met)


def measure_reference(checkouts: Checkouts) -> Iterator[Row]:
    arguments = ("run", "STUDY", "--table", checkouts.table, "--bench", "reference", "--jobs", 1)
    for checkout in checkouts.studies:  # This compiles the kernels.
        checkouts.run_in_checkout(checkout, *arguments, "--shots", 20, "--out", "OUT")
    shot_count = select_size(50_000, smoke=20)
    name = f"rig run on reference, {shot_count:,} shots"
    yield from checkouts.compare_command(name, 1.5, *arguments, "--shots", shot_count, "--out", "OUT")


def measure_qualify(checkouts: Checkouts) -> Iterator[Row]:
    tiny_options = select_size((), smoke=("--table", "line-tap", *_TINY_SHOT_COUNT))
    arguments = ("qualify", "STUDY", *tiny_options, "--out", "OUT")
    yield from checkouts.compare_command("rig qualify, first run", 1.5, *arguments, is_first_run=True)
    for checkout in select_size(checkouts.studies, smoke=()):
        checkouts.run_in_checkout(checkout, *arguments)
    yield from checkouts.compare_command("rig qualify, later run", 1.5, *arguments)


def measure_compile(checkouts: Checkouts) -> Iterator[Row]:
    rows_path, model_path = checkouts.directory / "rows.csv", checkouts.directory / "forest.skops"
    event_count = select_size(1000, smoke=100)
    run_command("train", checkouts.studies[REPOSITORY], "--events", event_count, "--rows", rows_path)
    rows = np.genfromtxt(rows_path, delimiter=",", names=True, dtype=None, encoding="utf-8-sig")
    values = np.column_stack([rows[name] for name in _FEATURES])
    model = RandomForestClassifier(30, max_depth=9, random_state=0).fit(values, rows["expect"])
    skops.io.dump(model, model_path)
    options = ("--study", "STUDY", "--features", ",".join(_FEATURES), *_TINY_SHOT_COUNT, "--out", "OUT")
    arguments = ("compile", model_path, *options)
    yield from checkouts.compare_command("rig compile, first run", 2, *arguments, is_first_run=True)
    yield from checkouts.compare_command("rig compile, later run", 2, *arguments)


def measure_firmware_build(checkouts: Checkouts) -> Iterator[Row]:
    arguments = ("build", "nucleo", "--out", "OUT")
    yield from checkouts.compare_command("rig build nucleo, first run", 2, *arguments, is_first_run=True)


def measure_gateware_build(checkouts: Checkouts) -> Iterator[Row]:
    options = ("--table", checkouts.table, "--bench", "virtual-fpga", "--shots", 10, "--out", "OUT")
    usage = checkouts.run_in_checkout(REPOSITORY, "run", "STUDY", *options, is_first_run=True)
    name = "rig run on virtual-fpga, first run"
    yield Row(f"{name}, CPU s", usage.cpu_s, None, "<= 60", usage.cpu_s <= 60)
    yield _create_silence_row(name, usage)


def measure_search(checkouts: Checkouts) -> Iterator[Row]:
    options = ("--model", "bagging", "--search", *select_size((), smoke=("--events", 30)), "--out", "OUT")
    usage = checkouts.run_in_checkout(REPOSITORY, "train", "STUDY", *options)
    name = "rig train --model bagging --search"
    yield Row(f"{name}, s", usage.wall_s, None, "<= 180", usage.wall_s <= 180)
    yield _create_silence_row(name, usage)


def measure_answers(checkouts: Checkouts) -> Iterator[Row]:
    run = checkouts.directory / "run"
    rig.run("line-tap", "line-tap", bench="reference", shots=select_size(2000, smoke=20), out=run)
    for name, arguments in (
        ("--help", ["--help"]),
        ("inspect of a table", ["inspect", checkouts.table]),
        ("inspect of a run", ["inspect", run]),
        ("verify", ["verify", run]),
    ):
        start = partial(run_command, *arguments)
        wall_s = statistics.median(start().wall_s for _ in range(select_size(7, smoke=1)))
        yield Row(f"rig {name}, s", wall_s, None, "<= 0.5", wall_s <= 0.5)


def measure() -> Iterator[Row]:
    words = os.environ.get("RIG_BENCHMARK_COMMANDS", "").split(",")
    with extract_release() as release, tempfile.TemporaryDirectory() as directory:
        checkouts = Checkouts(release, Path(directory))
        for function in (
            *(measure_answers, measure_reference, measure_qualify, measure_compile),
            *(measure_firmware_build, measure_gateware_build, measure_search),
        ):
            if any(word in function.__name__ for word in words):
                yield from function(checkouts)
