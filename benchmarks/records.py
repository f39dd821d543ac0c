"""Benchmarks of loading a large record, scanning a large directory and rejecting a truncated file."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import comtrade
import numpy as np

import rig
from benchmarks import Row, select_size
from rig.records import read_record, write_record

_RECORD_COUNT = select_size(1000, smoke=5)


def _measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _write_large_record(path: Path, analog_count: int, digital_count: int) -> int:
    """Write a 100 MB record of 16-bit counts at `path`, and return its size in bytes."""
    row_dtype = np.dtype(
        [("n", "<u4"), ("t", "<u4"), ("a", "<i2", (analog_count,)), ("d", "<u2", (digital_count // 16,))]
    )
    rows = np.zeros(100_000_000 // row_dtype.itemsize, row_dtype)
    rows["n"] = np.arange(len(rows)) + 1
    rows["t"] = np.arange(len(rows)) * 250
    rows["a"] = (20_000 * np.sin(np.arange(len(rows)) * np.pi / 40))[:, None]
    rows.tofile(path.with_suffix(".dat"))
    lines = [
        "large,1,1999",
        f"{analog_count + digital_count},{analog_count}A,{digital_count}D",
        *(f"{index + 1},I{index},,,A,0.1,0,0,-32767,32767,1,1,P" for index in range(analog_count)),
        *(f"{index + 1},D{index},,,0" for index in range(digital_count)),
        "50",
        "1",
        f"4000,{len(rows)}",
        "01/01/2020,00:00:00.000000",
        "01/01/2020,00:00:00.000000",
        "BINARY",
        "1",
    ]
    path.write_text("\n".join(lines))
    return rows.nbytes


def _measure_loading(directory: Path) -> Iterator[Row]:
    path = directory / "large.cfg"
    size = _write_large_record(path, analog_count=16, digital_count=32)
    elapsed_s = _measure_seconds(lambda: read_record(path))
    peer_s = _measure_seconds(lambda: comtrade.load(str(path), use_numpy_arrays=True))
    yield Row(
        "load a 100 MB binary record (peer: the comtrade package), s",
        elapsed_s,
        peer_s,
        "<= 3",
        elapsed_s <= 3,
    )
    tracemalloc.start()
    read_record(path)
    ratio = tracemalloc.get_traced_memory()[1] / size
    tracemalloc.stop()
    yield Row("peak allocation for that, times the file's size", ratio, None, "<= 3", ratio <= 3)

    path.with_suffix(".dat").write_bytes(bytes(1000))

    def read_truncated_record() -> None:
        with suppress(rig.InputError):
            read_record(path)
            raise AssertionError("a truncated record was read")

    elapsed_s = _measure_seconds(read_truncated_record)
    yield Row("refuse 1 kB of data that are declared as 100 MB, s", elapsed_s, None, "<= 1", elapsed_s <= 1)


def _measure_scanning(directory: Path) -> Row:
    """Time a scan of line events of 1.5 s at 4 kHz, with twelve analog and 32 digital channels."""
    simulation = rig.simulate("line-tap", events=_RECORD_COUNT, rate_hz=4000, settings={"record_ms": 1500})
    events = simulation.events
    channels = (*events.channels, *(f"remote_{name}" for name in events.channels))
    time_s = np.arange(events.waveforms.shape[2]) / events.rate_hz
    digital = {f"Trip {index}": time_s > 0.1 + index / 100 for index in range(32)}
    for index in range(_RECORD_COUNT):
        event = events[index : index + 1]
        doubled = replace(
            event, channels=channels, waveforms=np.tile(event.waveforms, (1, 2, 1)), instrument_ratios=None
        )
        write_record(directory / f"{index}.cfg", doubled, digital)
    plan = directory / "plan.csv"
    elapsed_s = _measure_seconds(lambda: rig.scan(directory, out=plan))
    is_complete = len(plan.read_text().splitlines()) == _RECORD_COUNT + 1
    return Row("scan 1,000 records, s", elapsed_s, None, "< 60", elapsed_s < 60 and is_complete)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        yield from _measure_loading(Path(directory))
    with tempfile.TemporaryDirectory() as directory:
        yield _measure_scanning(Path(directory))
