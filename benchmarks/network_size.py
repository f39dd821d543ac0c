"""The time and memory of one event on a chain of 50 buses, ten times as many as a shipped study has."""

import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Row, select_size
from rig.simulation.study import load_study

USUAL_BUS_COUNT = 5
LARGE_BUS_COUNT = select_size(50, smoke=8)
EVENT_COUNT = select_size(10, smoke=1)

_STUDY = """
format = 1
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]
kinds.earth_fault = { share = 1, condition = "fault" }

[network]
grid = { type = "source", bus = "bus0", kv = 230, short_circuit_mva = 8000, x_over_r = 15 }
fault = { type = "fault", on = ["line2"], position = { uniform = [0, 1] }, phases = "AG", r_ohm = 2 }
ct = { type = "ct", bus = "bus0", into = "line1", channels = ["ia", "ib", "ic"] }
vt = { type = "vt", bus = "bus0", channels = ["va", "vb", "vc"] }
"""
_IMPEDANCES = "r_ohm_per_km = 0.06, x_ohm_per_km = 0.39, r0_ohm_per_km = 0.225, x0_ohm_per_km = 1.26"


def _measure_chain(bus_count: int, line_keys: str) -> tuple[float, float]:
    """Return the CPU milliseconds of one event, and the peak megabytes that it allocates."""
    text = _STUDY
    for bus in range(1, bus_count):
        text += f'line{bus} = {{ type = "line", buses = ["bus{bus - 1}", "bus{bus}"], '
        text += f"length_km = {20 + bus % 7}, {line_keys} }}\n"
        text += f'load{bus} = {{ type = "load", bus = "bus{bus}", kv = 230, mva = 5, power_factor = 0.9 }}\n'
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "chain.toml")
        path.write_text(text)
        study = load_study(path)
    study.realise("earth_fault", {})  # Compiles the solver, or reads it from the cache.
    start_time = time.process_time()
    study.realise("earth_fault", {}, numbers=range(EVENT_COUNT))
    duration_ms = 1000 * (time.process_time() - start_time) / EVENT_COUNT
    tracemalloc.start()
    study.realise("earth_fault", {})
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return duration_ms, peak_bytes / 1e6


def measure() -> Iterator[Row]:
    for label, keys in (("without", ""), ("with", ", c_nf_per_km = 9.3, c0_nf_per_km = 4.9")):
        for bus_count in (USUAL_BUS_COUNT, LARGE_BUS_COUNT):
            duration_ms, peak_mb = _measure_chain(bus_count, _IMPEDANCES + keys)
            name = f"{bus_count} buses {label} capacitance"
            yield Row(f"{name}, CPU ms an event", duration_ms, None, "<= 1000", duration_ms <= 1000)
            yield Row(f"{name}, MB an event", peak_mb, None, "<= 100", peak_mb <= 100)
