"""The host's overhead for each shot of an analog bench, and the measurement error of a known delay.

The overhead is the wall time of a shot, minus simulated waits and binary block transfers. It includes every
other round trip and the simulated instruments' parsing. It excludes real instruments' processing time and the
waiting times in docs/analog-bench.md.
"""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import Row, select_size
from rig.bench.catalogue import load_bench
from rig.events import LINE_INPUTS, Events
from rig.relay.interface import BuiltInRelay

SHOTS = select_size(30, smoke=2)
_DELAY_S, _PICKUP_A, _RATE_HZ = 0.0237, 1000.0, 20_000


def measure() -> Iterator[Row]:
    for generator, sensor in (("33522B", "53230A"), ("DG1032Z", "53230A"), ("33522B", "DS1054Z")):
        added_ms, error_us = _measure_bench(generator, sensor)
        bench = f"three {generator} and a {sensor}, 6 channels of 1.2 s"
        yield Row(f"analog: host time added to a shot, {bench}, ms", added_ms, None, "<= 25", added_ms <= 25)
        yield Row(
            f"analog: worst error of a known delay, {bench}, us", error_us, None, "<= 50", error_us <= 50
        )


def _measure_bench(generator: str, sensor: str) -> tuple[float, float]:
    events, expected_times_s = _build_fault_events()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "bench.toml"
        path.write_text(_format_bench_file(generator, sensor))
        description = load_bench(path)
    with description.open() as opened:
        bench: Any = opened
        bench.load(BuiltInRelay())
        excluded_s = [0.0]
        bench.virtual_bench.sleep = _accumulate_time(bench.virtual_bench.sleep, excluded_s)
        for link in (
            unit.link for unit in (*bench.instruments.generators.values(), bench.instruments.sensor)
        ):
            link.upload, link.download_block = (
                _accumulate_time(link.upload, excluded_s),
                _accumulate_time(link.download_block, excluded_s),
            )
        added_s, errors_s = [], []
        responses = bench.play(events)
        for expected_s in expected_times_s:
            excluded_s[0], start_s = 0.0, time.perf_counter()
            trip = next(responses).trip
            added_s.append(time.perf_counter() - start_s - excluded_s[0])
            errors_s.append(abs(trip.at_s - expected_s))
    return statistics.median(added_s) * 1e3, max(errors_s) * 1e6


def _accumulate_time(function: Callable[..., Any], total_s: list[float]) -> Callable[..., Any]:
    def call_timed(*arguments: Any) -> Any:
        # Overwriting the total discards what nested timed calls added, such as a wait within an upload.
        previous_total_s, start_s = total_s[0], time.perf_counter()
        result = function(*arguments)
        total_s[0] = previous_total_s + time.perf_counter() - start_s
        return result

    return call_timed


def _build_fault_events() -> tuple[Events, list[float]]:
    """Return faults on phase a that start at a zero crossing, and their analytic trip times."""
    random = np.random.default_rng(1)
    rms, inception_s = random.uniform(1100, 10_000, SHOTS), random.uniform(0.06, 0.08, SHOTS)
    time_from_inception_s = np.arange(0.28 * _RATE_HZ) / _RATE_HZ - inception_s[:, None]
    sine = math.sqrt(2) * np.sin(2 * np.pi * 50 * time_from_inception_s)
    waveforms = np.repeat(300 * sine[:, None], len(LINE_INPUTS), axis=1)
    waveforms[:, 0] = np.where(time_from_inception_s < 0, 300, rms[:, None]) * sine
    events = Events(
        channels=LINE_INPUTS,
        rate_hz=_RATE_HZ,
        waveforms=waveforms.astype(np.float32),
        number=np.arange(SHOTS),
        kind=np.full(SHOTS, "fault"),
        condition=np.full(SHOTS, "fault"),
        must_trip=np.full(SHOTS, True),
        inception_s=inception_s,
        limit_s=np.full(SHOTS, 0.1),
        frequency_hz=np.full(SHOTS, 50.0),
        noise_rms=np.zeros(waveforms.shape[:2]),
        noise_seed=np.zeros(SHOTS, np.uint64),
    )
    return events, (inception_s + np.arcsin(_PICKUP_A / rms) / (2 * np.pi * 50) + _DELAY_S).tolist()


def _format_bench_file(generator: str, sensor: str) -> str:
    lines = ["frequency_hz = 50", 'trigger.leader = "g0"', f'trip.sensor = "{sensor}"']
    lines += (f'generators.g{unit}.model = "{generator}"' for unit in range(3))
    lines += (
        f'signals.{name} = {{ generator = "g{index // 2}", '
        f"output = {index % 2 + 1}, ratio = 2000, limit_v = 9 }}"
        for index, name in enumerate(LINE_INPUTS)
    )
    lines += ["proof = [{ fault = { ia = [2000, 0] } }]"]
    lines += [f"virtual.relay = {{ pickup_a = {_PICKUP_A}, delay_s = {_DELAY_S} }}"]
    return "\n".join(lines)
