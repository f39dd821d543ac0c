"""The guided search beside random sampling, the planted faults, and a million inputs to the parsers."""

import math
import statistics
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import rig
from benchmarks import Row, select_size
from benchmarks.mutation import find_first_failure
from rig.bench.catalogue import load_bench
from rig.properties.events import SearchSpace, create_spaces
from rig.properties.margins import compute_host_margins
from rig.properties.protection import CaseExecutor
from rig.properties.search import Search
from rig.relay.table import Table
from rig.simulation.study import Study, load_study
from tests.fuzz import fuzzing
from tests.planted.faults import FAULTS

STUDIES = ("line-tap", "line-tap-full", "transformer")
SEEDS = range(101, select_size(106, smoke=102))
TARGET_HIT_COUNT = 10
#: Random sampling stops here, which can only lower its shot count.
MAX_SHOTS = select_size(40_000, smoke=1000)
FUZZ_INPUTS = select_size(1_000_000, smoke=1000)


def count_guided_shots(study: Study, table: Table, seed: int) -> int:
    """Return the shots that the guided search needs. An event that the bench repeats counts twice."""
    description = load_bench("reference")
    with description.open() as bench:
        executor = CaseExecutor(study, description, bench, table)
        search, hit_count = Search(create_spaces(study), executor.compute_margins, seed), 0
        while hit_count < TARGET_HIT_COUNT and executor.screened_count < MAX_SHOTS:
            hit_count += len(search.run_round())
    return executor.screened_count + executor.played_count


def count_random_shots(study: Study, table: Table, seed: int) -> int:
    """Return the shots that the study's own distribution needs, up to the last required misoperation."""
    rng, spaces = np.random.default_rng(seed), create_spaces(study)
    hit_points: dict[SearchSpace, list[np.ndarray]] = {space: [] for space in spaces}
    for first in count(0, 1000):
        kinds, misoperations = (
            rng.choice(len(spaces), 1000, p=[space.kind.probability for space in spaces]),
            [],
        )
        for number, space in enumerate(spaces):
            shots = first + np.flatnonzero(kinds == number)
            points = rng.random((len(shots), len(space.names)))
            events = study.realise(space.kind.name, space.compute_values(points), seed=seed, numbers=shots)
            misoperations += (
                (shots[index], space, points[index])
                for index in np.flatnonzero(compute_host_margins(table, events) < 0)
            )
        for shot, space, point in sorted(misoperations, key=lambda entry: entry[0]):
            if space.is_distinct(point[None], np.reshape(hit_points[space], (-1, len(point))))[0]:
                hit_points[space].append(point)
            if sum(map(len, hit_points.values())) == TARGET_HIT_COUNT:
                return int(shot) + 1
        if first + 1000 >= MAX_SHOTS:
            break
    return MAX_SHOTS


def measure_searches() -> Iterator[Row]:
    for name in STUDIES:
        study, table = load_study(name), rig.load_table(name)
        guided_mean, random_mean = (
            statistics.mean(count_shots(study, table, seed) for seed in SEEDS)
            for count_shots in (count_guided_shots, count_random_shots)
        )
        label = (
            f"Finding {TARGET_HIT_COUNT} distinct misoperations of {name}, mean of {len(SEEDS)} seeds, shots"
        )
        yield Row(label, guided_mean, random_mean, "<= 0.2 x random sampling", 5 * guided_mean <= random_mean)


def measure_injected_faults() -> Iterator[Row]:
    for part, is_gateware in (("firmware", False), ("gateware", True)):
        times_s = []
        names = [name for name, fault in FAULTS.items() if fault.is_gateware == is_gateware]
        for name in select_size(names, smoke=names[:1]):
            with TemporaryDirectory() as directory:
                bench = FAULTS[name].build_bench(directory)
                finding, time_s = find_first_failure(Path(directory) / "cases", bench=bench)
            print(f"    {name}, {time_s:.1f} s: {finding or 'MISSED'}", flush=True)
            times_s.append(time_s if finding else math.inf)
        found_count, slowest_s = sum(map(math.isfinite, times_s)), max(times_s)
        label = f"Planted faults found in the {part}, faults"
        yield Row(label, found_count, None, f"all {len(times_s)}", found_count == len(times_s))
        label = f"Slowest planted fault to be found in the {part}, CPU s"
        yield Row(label, slowest_s, None, "<= 60", slowest_s <= 60)


def measure_fuzzing() -> Iterator[Row]:
    """Fuzz the parsers. A crash, a hang or a disagreement with the host raises an exception."""
    program = fuzzing.build_host_firmware()
    fuzzing.fuzz_frames(program, FUZZ_INPUTS // 2, seed=2)
    inputs = FUZZ_INPUTS // 2 + fuzzing.fuzz_tables(program, FUZZ_INPUTS // 2, seed=2).total()
    fuzzing.fuzz_table_files(FUZZ_INPUTS // 10, seed=2)
    yield Row(
        "Fuzzed without a fault under the sanitizers, inputs", inputs, None, ">= 1,000,000", inputs >= 10**6
    )


def measure() -> Iterator[Row]:
    yield from measure_searches()
    yield from measure_injected_faults()
    yield from measure_fuzzing()
