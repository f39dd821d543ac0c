"""The firmware, both emulators and `reference` beside the first release, on its tables and studies.

Each version runs in its own process. They alternate shot by shot, so that other load affects both alike.
"""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import numpy as np
from numpy.typing import NDArray

from benchmarks import Row, select_size
from benchmarks._release import REPOSITORY, extract_release, start_python, write_release_study
from rig.relay.boards.nucleo import CYCLES_PER_INSTRUCTION, TICK_HZ, count_decision_instructions
from rig.relay.table import Table
from rig.simulation.study import load_study

TABLE_NAMES = select_size(("line-tap-full", "transformer"), smoke=("line-tap-full",))
SHOT_COUNTS = select_size({"virtual-mcu": 200, "virtual-fpga": 40}, smoke={"virtual-mcu": 2})

_PLAY_SCRIPT = """
import json, sys, time, numpy, rig
from rig.bench.catalogue import load_bench
bench_name, table_path, codes_path = sys.argv[1:]
shots = numpy.load(codes_path)
with load_bench(bench_name).open() as bench:
    bench.load(rig.load_table(table_path))
    play_samples = getattr(bench, "play_samples", None) or bench.shoot  # Its name in the release.
    play_samples(shots[0])
    for line in sys.stdin:
        start_s = time.process_time()
        status = play_samples(shots[int(line)])
        print(json.dumps([time.process_time() - start_s, status.worst_ticks, status.digest]), flush=True)
"""

_REFERENCE_SCRIPT = """
import json, sys, time, rig
from rig.bench.catalogue import load_bench
from rig.simulation.study import load_study
table_path, study_path = sys.argv[1:]
is_release = not hasattr(rig, "sweep_setting")  # It rejects the section that turns the measuring chain off.
study = load_study(table_path.removesuffix("table") + "toml" if is_release else study_path)
with load_bench("reference").open() as bench:
    bench.load(rig.load_table(table_path))
    list(bench.play(next(study.events("test", 0, 1).batches([0]))))
    for line in sys.stdin:
        batches = list(study.events("test", int(line), 256).batches(range(256)))
        start_s = time.process_time()
        trips = [response.trip for events in batches for response in bench.play(events)]
        elapsed_s = (time.process_time() - start_s) / len(trips)
        print(json.dumps([elapsed_s, 0, sum(trip.sample for trip in trips if trip)]), flush=True)
"""


def play_alternately(
    checkouts: Sequence[Path], script: str, shot_count: int, *arguments: object
) -> NDArray[np.float64]:
    """Return the CPU seconds, the worst ticks and a checksum, shaped (those three, checkout, shot)."""
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                start_python(checkout, "-c", script, *arguments, stdin=PIPE, stdout=PIPE, text=True)
            )
            for checkout in checkouts
        ]
        results = np.empty((3, len(checkouts), shot_count))
        for shot_index in range(shot_count):
            for process_index, process in enumerate(processes):
                print(shot_index, file=process.stdin, flush=True)
                results[:, process_index, shot_index] = json.loads(process.stdout.readline())
    return results


def compare_table(name: str, release: Path, codes_path: Path) -> Iterator[Row]:
    table_path, event_count = release / "models" / f"{name}.table", max(SHOT_COUNTS.values())
    table = Table.read(table_path)
    batches = (
        load_study(table_path.with_suffix(".toml")).events("test", 1, event_count).batches(range(event_count))
    )
    np.save(codes_path, np.concatenate([table.acquisition.sample_events(events).codes for events in batches]))
    for bench, shot_count in SHOT_COUNTS.items():
        cpu_s, ticks, digests = play_alternately(
            (REPOSITORY, release), _PLAY_SCRIPT, shot_count, bench, table_path, codes_path
        )
        assert np.array_equal(*digests), f"{name} on {bench} gives other features or classes"
        shot_ms, release_shot_ms = 1e3 * cpu_s.mean(axis=1)
        label = f"{bench}, {name}, CPU ms a shot"
        yield Row(label, shot_ms, release_shot_ms, "<= 0.5 x the release", 2 * shot_ms <= release_shot_ms)
        if bench == "virtual-mcu":
            worst, release_worst = ticks.max(axis=1) / CYCLES_PER_INSTRUCTION
            label = f"Slowest decision seen at {TICK_HZ // 10**6} MHz, {name}, instructions"
            yield Row(label, worst, release_worst, "<= 0.7 x the release", worst <= 0.7 * release_worst)
            bound = count_decision_instructions(table)
            yield Row(f"Its computed bound, {name}, instructions", bound, worst, ">= that", bound >= worst)


def compare_reference(name: str, release: Path, directory: Path) -> Iterator[Row]:
    table_path = release / "models" / f"{name}.table"
    study_path = write_release_study(table_path.with_suffix(".toml"), directory)
    cpu_s, _, checksums = play_alternately(
        (REPOSITORY, release), _REFERENCE_SCRIPT, select_size(10, smoke=1), table_path, study_path
    )
    assert np.array_equal(*checksums), f"{name} on reference trips at other samples"
    shot_ms, release_shot_ms = 1e3 * cpu_s.mean(axis=1)
    is_met = 1.5 * shot_ms <= release_shot_ms
    yield Row(f"reference, {name}, CPU ms a shot", shot_ms, release_shot_ms, ">= 1.5 x as fast", is_met)


def measure() -> Iterator[Row]:
    with extract_release() as release, tempfile.TemporaryDirectory() as directory:
        for name in TABLE_NAMES:
            yield from compare_reference(name, release, Path(directory))
            yield from compare_table(name, release, Path(directory, "codes.npy"))
