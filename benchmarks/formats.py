"""Reading an SEL report beside pycev. Numpy, scipy and h5py read the samples of the other formats."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycev

import rig
from benchmarks import Row, select_size

_REPEAT_COUNT = select_size(5, smoke=1)
_CYCLE_COUNT, _SAMPLES_PER_CYCLE = 60, 8
_ANALOG_COUNT, _DIGITAL_COUNT = 18, 512


def _write_report(path: Path) -> None:
    digital_names = " ".join(f"D{index}" for index in range(_DIGITAL_COUNT))
    lines = [
        '"FID"',
        '"FID=SEL-421-R100-V0-Z001001-D20240101"',
        '"MONTH","DAY","YEAR","HOUR","MIN","SEC","MSEC"',
        "2,1,2024,10,0,0,104",
        '"FREQ","SAM/CYC_A","SAM/CYC_D","NUM_OF_CYC","EVENT"',
        f'50.00,{_SAMPLES_PER_CYCLE},{_SAMPLES_PER_CYCLE},{_CYCLE_COUNT},"AG"',
        "".join(f'"I{index}(A)",' for index in range(_ANALOG_COUNT)) + f'"TRIG","{digital_names}"',
    ]
    rng = np.random.default_rng(1)
    for index in range(_CYCLE_COUNT * _SAMPLES_PER_CYCLE):
        values = 1000 * np.sin(2 * np.pi * index / _SAMPLES_PER_CYCLE + np.arange(_ANALOG_COUNT))
        bits = rng.bytes(_DIGITAL_COUNT // 8).hex().upper()
        lines.append("".join(f"{value:.1f}," for value in values) + f'{">" if index == 40 else ""},"{bits}"')
    path.write_text(
        "".join(f'{line},"{sum(f"{line},".encode()) % 65536:04X}"\n' for line in [*lines, '"SETTINGS"'])
    )


def _measure_cpu_ms(function: Callable[[], object]) -> float:
    times_ms = []
    for _ in range(_REPEAT_COUNT):
        start_s = time.process_time()
        function()
        times_ms.append(1e3 * (time.process_time() - start_s))
    return min(times_ms)


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        path = Path(name, "report.cev")
        _write_report(path)
        record, peer = rig.read_record(path), pycev.Cev(file=str(path))
        np.testing.assert_allclose(record.analog, peer.analog_channels, rtol=1e-6)
        elapsed_ms = _measure_cpu_ms(lambda: rig.read_record(path).digital)
        peer_ms = _measure_cpu_ms(lambda: pycev.Cev(file=str(path)))
    yield Row(
        "read an SEL report of 60 cycles (peer: pycev), CPU ms",
        elapsed_ms,
        peer_ms,
        "<= 0.5 x",
        2 * elapsed_ms <= peer_ms,
    )
