"""Users' own relays on the reference bench beside a table, and the time from an edit to the first shot."""

import math
import operator
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import Row, select_size
from benchmarks._commands import measure_cpu_time_s
from rig.bench.catalogue import load_bench
from rig.relay.loading import RelayReference, load_factory, load_study_and_relays
from rig.shipped import EXAMPLES
from rig.simulation.acquisition import FULL_SCALE_CODE
from rig.simulation.study import load_study

SHOT_COUNT = select_size(5000, smoke=20)
CLASS_SHOT_COUNT = select_size(500, smoke=10)
REPEAT_COUNT = select_size(5, smoke=1)
EXAMPLE = EXAMPLES / "distance"


class FourierOvercurrent:
    """A small per-sample relay: a recursive full-cycle Fourier filter for each phase, and a counter."""

    def __init__(self, *, rate_hz: float, frequency_hz: float, pickup_a: float = 900.0) -> None:
        self.cycle_samples = round(rate_hz / frequency_hz)
        self.weights = [
            complex(math.cos(angle), -math.sin(angle)) * math.sqrt(2) / self.cycle_samples
            for angle in (2 * math.pi * index / self.cycle_samples for index in range(self.cycle_samples))
        ]
        self.windows = [[0.0] * self.cycle_samples for _ in range(3)]
        self.phasors = [0j] * 3
        self.pickup_a, self.index, self.pickup_count = pickup_a, 0, 0

    def process_sample(self, ia: float, ib: float, ic: float) -> bool:
        for phase, current in enumerate((ia, ib, ic)):
            window = self.windows[phase]
            self.phasors[phase] += (current - window[self.index]) * self.weights[self.index]
            window[self.index] = current
        self.index = (self.index + 1) % self.cycle_samples
        self.pickup_count = self.pickup_count + 1 if max(map(abs, self.phasors)) > self.pickup_a else 0
        return self.pickup_count >= 3


class DistanceRelay:
    """The example's algorithm and default settings as a per-sample class, with running sums."""

    def __init__(self, *, rate_hz: float, frequency_hz: float) -> None:
        cycle_samples = round(rate_hz / frequency_hz)
        self.window_samples, self.slope_gain = cycle_samples // 2, 0.5 / math.tan(math.pi / cycle_samples)
        self.totals = [deque([(0.0,) * 5], self.window_samples + 1) for _ in range(3)]
        self.previous_values = [(0.0, 0.0)] * 3
        self.samples_per_ms, self.zone1_count, self.zone2_count = rate_hz / 1000, 0, 0

    def process_sample(
        self, ia: float, ib: float, ic: float, va: float, vb: float, vc: float
    ) -> dict[str, bool]:
        loop_values = [(va - vb, ia - ib), (vb - vc, ib - ic), (vc - va, ic - ia)]
        reactance = math.inf
        for totals, (v1, i1), (v0, i0) in zip(self.totals, loop_values, self.previous_values, strict=True):
            voltage, current, slope = (v1 + v0) / 2, (i1 + i0) / 2, (i1 - i0) * self.slope_gain
            products = (current * current, current * slope, slope * slope, voltage * current, voltage * slope)
            totals.append(tuple(map(operator.add, totals[-1], products, strict=False)))
            ii, is_, ss, vi, vs = map(operator.sub, totals[-1], totals[0], strict=False)
            determinant = ii * ss - is_ * is_
            if len(totals) > self.window_samples and ii > self.window_samples * 400**2 and determinant > 0:
                r, x = (vi * ss - vs * is_) / determinant, (vs * ii - vi * is_) / determinant
                if r + x > 0 and abs(r) < 15:
                    reactance = min(reactance, x)
        self.previous_values = loop_values
        self.zone1_count = self.zone1_count + 1 if reactance < 16 else 0
        self.zone2_count = self.zone2_count + 1 if reactance < 26 else 0
        zone1, zone2 = (
            self.zone1_count > 12 * self.samples_per_ms,
            self.zone2_count > 150 * self.samples_per_ms,
        )
        return {"trip": zone1 or zone2, "zone1": zone1, "zone2": zone2}


def _create_player(
    reference: RelayReference, shot_count: int, bench_name: str = "reference"
) -> Callable[[], None]:
    """Return a function that plays `shot_count` simulated line-tap events on a bench with `reference`."""
    study = load_study("line-tap")
    batches = list(study.events("test", 1, shot_count).batches(range(shot_count)))
    (relay,) = load_study_and_relays("line-tap", [load_factory(reference)], {})[1]
    assert relay
    description = load_bench(bench_name).bind_relay(relay)

    def play_shots() -> None:
        with description.open() as bench:
            bench.load(relay)
            for events in batches:
                list(bench.play(events))

    return play_shots


def _compare_cpu_times_s(*functions: Callable[[], object]) -> list[float]:
    """Return the least CPU time of each of `functions`. They alternate, so that all meet the same load."""
    times_s = [list(map(measure_cpu_time_s, functions)) for _ in range(REPEAT_COUNT + 1)]
    return np.min(times_s, axis=0).tolist()


def _measure_examples() -> Iterator[Row]:
    references = ("line-tap", EXAMPLE / "my_relay.c", EXAMPLE / "my_relay.py")
    times_s = _compare_cpu_times_s(*(_create_player(reference, SHOT_COUNT) for reference in references))
    table_rate, *rates = (SHOT_COUNT / time_s for time_s in times_s)
    for language, rate, min_ratio in zip(("C", "vectorised Python"), rates, (1, 0.5), strict=True):
        name = f"Example in {language} on reference, beside the line-tap table, shots per CPU second"
        yield Row(name, rate, table_rate, f">= {min_ratio} x", rate >= min_ratio * table_rate)


def _measure_class_overhead(relay_class: type) -> Row:
    study, (relay,) = load_study_and_relays("line-tap", [load_factory(relay_class)], {})
    assert study
    assert relay
    acquisition = relay.acquisition
    assert acquisition
    scales = np.array(list(acquisition.full_scale.values())) / FULL_SCALE_CODE
    shots = [
        shot
        for events in study.events("test", 1, CLASS_SHOT_COUNT).batches(range(CLASS_SHOT_COUNT))
        for shot in (acquisition.sample_events(events).codes * scales).tolist()
    ]

    def call_class() -> None:
        for samples in shots:
            list(starmap(relay_class(rate_hz=1000, frequency_hz=50).process_sample, samples))

    bench_s, class_s = _compare_cpu_times_s(_create_player(relay_class, CLASS_SHOT_COUNT), call_class)
    name = f"The class {relay_class.__name__} on reference, beside a bare loop over it, CPU us per shot"
    factor = 1e6 / CLASS_SHOT_COUNT
    return Row(name, bench_s * factor, class_s * factor, "<= 1.3 x", bench_s <= 1.3 * class_s)


def _measure_edit(bench_name: str) -> Row:
    with TemporaryDirectory() as directory_name:
        path = Path(directory_name, "my_relay.c")

        def play_edited_relay() -> None:
            path.write_bytes((EXAMPLE / "my_relay.c").read_bytes() + f"/* {time.time_ns()} */".encode())
            _create_player(path, 1, bench_name)()

        (time_s,) = _compare_cpu_times_s(play_edited_relay)
    return Row(
        f"From an edit of a C relay to its first shot on {bench_name}, CPU s",
        time_s,
        None,
        "<= 3",
        time_s <= 3,
    )


def measure() -> Iterator[Row]:
    yield from _measure_examples()
    yield from map(_measure_class_overhead, (DistanceRelay, FourierOvercurrent))
    yield from map(_measure_edit, ("reference", "virtual-mcu"))
