"""The fraction of mechanical mutants of the firmware and the gateware that `rig stress` finds.

`python -m benchmarks.mutation PART HALF [KEY ...]` runs one half of a part, or the mutants of these keys.
"""

import multiprocessing
import os
import shutil
import statistics
import sys
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest import mock

import rig
from benchmarks import Row, select_size
from benchmarks._mutants import HALVES, KINDS, Mutant, list_mutants
from rig.bench import firmware
from rig.bench.emulators.gateware import build_simulator
from rig.bench.toolchain import fpga_tools
from rig.errors import InputError, RigError
from rig.shipped import TARGETS

#: Of each kind in each half.
MUTANT_COUNTS = {"firmware": 32, "gateware": 5}
#: The two thirds of the default minute that these two families get.
STRESS_OPTIONS: dict[str, Any] = {"only": ("equivalence", "robustness"), "seconds": 40}
_BUILD_TIMEOUT_S = 90
EQUIVALENTS_PATH = Path(__file__).with_name("equivalent_mutants.toml")


@dataclass(frozen=True)
class Trial:
    mutant: Mutant
    #: None if the mutant passed.
    finding: str | None
    seconds: float


class _Found(BaseException):
    """Ends a stress test at its first finding, before the shrinking."""


def _read_cpu_time_s() -> float:
    """A stress test runs in one thread, so this is its time on a computer that does nothing else."""
    return sum(os.times()[:4])


def read_equivalents() -> dict[str, str]:
    """Return why each listed mutant, by key, behaves as the protocol and the table format require."""
    return {key: entry["reason"] for key, entry in tomllib.loads(EQUIVALENTS_PATH.read_text("utf-8")).items()}


def _compile_machine_code(directory: Path) -> bytes:
    sources = firmware.read_sources(directory)
    build_id = firmware.compute_source_hash(sources=sources)[:12].encode()
    return firmware.build_cached_image(sources).read_bytes().replace(build_id, b"")


@cache
def _describe_original(part: str) -> object:
    if part == "mcu":
        return _compile_machine_code(TARGETS / part)
    return fpga_tools.compute_source_hash("icebreaker")


def _build_simulator(sources: Path) -> Path | None:
    is_original = fpga_tools.compute_source_hash("icebreaker", sources) == _describe_original("fpga")
    return None if is_original else build_simulator(sources=sources)


def _build_mutant(mutant: Mutant, directory: Path) -> dict[str, Path] | None:
    """Return the options of `rig.stress` for `mutant`; None if it does not build, or builds the original."""
    part = mutant.file.partition("/")[0]
    sources = shutil.copytree(TARGETS / part, directory / part, ignore=shutil.ignore_patterns("__py*"))
    (directory / mutant.file).write_bytes(mutant.source)
    if part == "mcu":
        try:
            return (
                None if _compile_machine_code(sources) == _describe_original(part) else {"firmware": sources}
            )
        except InputError:
            return None
    # A mutated generator can raise anything, or never end.
    with multiprocessing.Pool(1) as pool:
        try:
            simulator = pool.apply_async(_build_simulator, (sources,)).get(_BUILD_TIMEOUT_S)
        except Exception:
            return None
    if simulator is None:
        return None
    (directory / "bench.toml").write_text(
        f"[device]\nemulator = 'gateware'\nimage = '{simulator}'\n", "utf-8"
    )
    return {"bench": directory / "bench.toml"}


def find_first_failure(out: Path, **options: Any) -> tuple[str | None, float]:
    """Return the first finding of a stress test with `options`, if any, and the CPU seconds until then."""

    def raise_finding(finding: str, _: float) -> None:
        raise _Found(finding)

    start_s = _read_cpu_time_s()
    with (
        mock.patch("rig.properties.device_families.announce_finding", raise_finding),
        mock.patch("rig.properties.budget.time", SimpleNamespace(monotonic=_read_cpu_time_s)),
    ):
        try:
            result = rig.stress("line-tap", "line-tap", out=out, **STRESS_OPTIONS | options)
            errors = (family["error"] for family in result["families"].values())
            finding = next((f"Rig error: {error}" for error in errors if error), None)
        except RigError as error:
            finding = f"Rig error: {error}"
        except InputError as error:
            finding = f"The device was rejected: {error}"
        except _Found as found:
            finding = str(found)
    return finding, _read_cpu_time_s() - start_s


def run_trial(mutant: Mutant, **options: Any) -> Trial | None:
    """Stress `mutant`. Return None if it does not build, or is the same machine code or netlist."""
    with TemporaryDirectory() as name:
        if (bench_options := _build_mutant(mutant, Path(name))) is None:
            return None
        trial = Trial(mutant, *find_first_failure(Path(name, "cases"), **bench_options, **options))
    outcome = trial.finding or ("equivalent" if mutant.key in read_equivalents() else "MISSED")
    print(f"    {mutant.key} {mutant.file}:{mutant.line} {mutant.change}")
    print(f"        {trial.seconds:.1f} s: {outcome}", flush=True)
    return trial


def run_sample(
    part: str, half: str, count_per_kind: int, kinds: Sequence[str] = KINDS, **options: Any
) -> list[Trial]:
    """Run the first `count_per_kind` mutants that build, of each of `kinds` in `half`."""
    mutants, trials = list_mutants(part), list[Trial]()
    for kind in kinds:
        candidates = (mutant for mutant in mutants if (mutant.kind, mutant.half) == (kind, half))
        trials += islice(
            filter(None, (run_trial(mutant, **options) for mutant in candidates)), count_per_kind
        )
    return trials


def summarise_trials(label: str, trials: Sequence[Trial]) -> Iterator[Row]:
    equivalents = read_equivalents()
    found_times_s = [trial.seconds for trial in trials if trial.finding]
    missed_count = sum(not trial.finding and trial.mutant.key not in equivalents for trial in trials)
    distinct_count = len(found_times_s) + missed_count
    percent = 100 * len(found_times_s) / max(distinct_count, 1)
    label = f"{label}: {distinct_count} mutants, and {len(trials) - distinct_count} equivalent"
    yield Row(f"{label}; found, %", percent, None, ">= 95", percent >= 95)
    median_s = statistics.median(found_times_s + [float("inf")] * missed_count or [0])
    yield Row(f"{label}; median time to find one, CPU s", median_s, None, "<= 10", median_s <= 10)


def measure() -> Iterator[Row]:
    for part, count in select_size(MUTANT_COUNTS, smoke={"firmware": 1}).items():
        for half in HALVES:
            trials = run_sample(part, half, count, select_size(KINDS, smoke=KINDS[:1]))
            yield from summarise_trials(f"The {part}'s {half} half", trials)
    seeds, failed_count = range(1, select_size(21, smoke=2)), 0
    for seed in seeds:
        with TemporaryDirectory() as name:
            failed_count += bool(
                find_first_failure(Path(name), seed=seed, seconds=select_size(40, smoke=1))[0]
            )
    yield Row(
        f"Of {len(seeds)} seeds, those that fail the shipped firmware, seeds",
        failed_count,
        None,
        "0",
        not failed_count,
    )


if __name__ == "__main__":
    part, half, *keys = sys.argv[1:]
    selected = [mutant for mutant in list_mutants(part) if mutant.key in keys]
    results = (
        list(filter(None, map(run_trial, selected))) if keys else run_sample(part, half, MUTANT_COUNTS[part])
    )
    for row in summarise_trials(f"The {part}'s {half} half", results):
        print(f"{row.name}: {row.ours:.3g}")
