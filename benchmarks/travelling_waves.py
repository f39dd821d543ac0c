"""A 200 km line with capacitance, beside DPsim's ten pi sections.

DPsim's own travelling-wave line has no earth mode, so it cannot run this earth fault. DPsim takes steps of
50 us and logs nothing. We take steps of 12.5 us, and keep six channels.
"""

import math
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import Row, select_size
from rig.simulation.study import Study, load_study

RATE_HZ = 20_000
RECORD_S = 0.2
INCEPTION_S = 0.05
SECTION_COUNT = 10
ROUND_COUNT = select_size(9, smoke=1)
RIG_EVENTS_PER_ROUND = select_size(500, smoke=20)
PEER_EVENTS_PER_ROUND = select_size(4, smoke=1)

_OMEGA = 2 * math.pi * 50
_STUDY = """
format = 1
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]
parameters = { inception_ms = 50, inception_deg = 90, position = { uniform = [0, 1] } }
kinds.earth_fault = { share = 1, condition = "fault" }

[network]
grid = { type = "source", bus = "s", kv = 230, short_circuit_mva = 8000, x_over_r = 15 }
remote = { type = "source", bus = "r", kv = 230, short_circuit_mva = 3000, x_over_r = 12, angle_deg = -10 }
fault = { type = "fault", on = ["line"], position = "position", phases = "AG", r_ohm = 2 }
ct = { type = "ct", bus = "s", into = "line", channels = ["ia", "ib", "ic"] }
vt = { type = "vt", bus = "s", channels = ["va", "vb", "vc"] }

[network.line]
type = "line"
buses = ["s", "r"]
length_km = 200
r_ohm_per_km = 0.06
x_ohm_per_km = 0.39
r0_ohm_per_km = 0.225
x0_ohm_per_km = 1.26
c_nf_per_km = 9.3
c0_nf_per_km = 4.9
"""


def _load_study(directory: str) -> Study:
    path = Path(directory, "line.toml")
    path.write_text(_STUDY)
    return load_study(path, measuring_chain=False)


def _build_phase_matrix(positive: complex, zero: complex) -> np.ndarray:
    return positive * np.eye(3) + (zero - positive) / 3


def _build_dpsim_simulation(fault_node: int) -> tuple[Any, Any]:
    """Return the fault at the end of section `fault_node` as a DPsim simulation in its steady state, and the
    attribute of the relay's current.
    """
    import dpsimpy

    three_phase, section_km = dpsimpy.emt.ph3, 200 / SECTION_COUNT
    ohm = _build_phase_matrix(0.06 + 0.39j, 0.225 + 1.26j) * section_km
    farads = _build_phase_matrix(9.3e-9, 4.9e-9) * section_km
    source_ohms = [230**2 / mva * np.exp(1j * math.atan(ratio)) for mva, ratio in ((8000, 15), (3000, 12))]
    emfs = 230e3 * np.exp(1j * (np.radians([0, -10]) - _OMEGA * INCEPTION_S))
    links = np.diff(np.eye(SECTION_COUNT + 1), axis=0)
    admittance = links.T @ links / (ohm[0, 0] - ohm[0, 1])
    admittance += np.diag(np.abs(links).sum(axis=0)) * 0.5j * _OMEGA * (farads[0, 0] - farads[0, 1])
    injections = np.zeros(SECTION_COUNT + 1, complex)
    admittance[[0, -1], [0, -1]] += np.reciprocal(source_ohms)
    injections[[0, -1]] = emfs / source_ohms
    voltages, phases = (
        np.linalg.solve(admittance, injections),
        np.exp(-2j * np.pi / 3 * np.arange(3))[:, None],
    )
    nodes, components, earth = [], [], dpsimpy.emt.SimNode.gnd

    def add_node(voltage: complex) -> Any:
        nodes.append(dpsimpy.emt.SimNode(f"node{len(nodes)}", dpsimpy.PhaseType.ABC))
        nodes[-1].set_initial_voltage(voltage * phases)
        return nodes[-1]

    def add_component(component_type: Any, ends: list[Any], *values: Any) -> Any:
        components.append(component_type(f"component{len(components)}", dpsimpy.LogLevel.off))
        components[-1].set_parameters(*values)
        components[-1].connect(ends)
        return components[-1]

    buses = [add_node(voltage) for voltage in voltages]
    for index in range(SECTION_COUNT):
        add_component(three_phase.PiLine, buses[index : index + 2], ohm.real, ohm.imag / _OMEGA, farads)
    inductors = []
    for index, emf, source_ohm in zip((0, -1), emfs, source_ohms, strict=True):
        start, middle = add_node(emf), add_node(emf + (voltages[index] - emf) * source_ohm.real / source_ohm)
        add_component(three_phase.VoltageSource, [earth, start], emf * phases, 50)
        add_component(three_phase.Resistor, [middle, start], source_ohm.real * np.eye(3))
        inductors.append(
            add_component(three_phase.Inductor, [buses[index], middle], source_ohm.imag / _OMEGA * np.eye(3))
        )
    open_ohm, closed_ohm = 1e9 * np.eye(3), np.diag([2, 1e9, 1e9])
    fault = add_component(three_phase.Switch, [earth, buses[fault_node]], open_ohm, closed_ohm, False)

    simulation = dpsimpy.Simulation("peer", dpsimpy.LogLevel.off)
    simulation.set_system(dpsimpy.SystemTopology(50, nodes, components))
    simulation.set_domain(dpsimpy.Domain.EMT)
    simulation.set_time_step(1 / RATE_HZ)
    simulation.set_final_time(RECORD_S)
    simulation.add_event(dpsimpy.event.SwitchEvent3Ph(INCEPTION_S, fault, True))
    return simulation, inductors[0].attr("i_intf")


def _compare_last_cycle(study: Study) -> float:
    """Return the largest difference of the two fault currents over their peak, after the ringing."""
    actual = study.realise("earth_fault", {"position": 0.4}, rate_hz=RATE_HZ).waveforms[0, 0]
    simulation, current = _build_dpsim_simulation(4)
    simulation.start()
    expected = []
    for _ in actual[1:]:
        simulation.next()
        expected.append(current.get()[0, 0])
    simulation.stop()
    return float(np.abs(expected - actual[1:])[-400:].max() / np.abs(actual).max())


def _time_rounds(directory: str, has_peer: bool) -> tuple[float, float | None, float]:
    """Return the records per CPU second of rig and of DPsim, which take turns, and their difference.

    Run it in its own process, because DPsim's output cannot be disabled.
    """
    os.chdir(directory)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    study = _load_study(directory)
    source = study.events("test", 1, ROUND_COUNT * RIG_EVENTS_PER_ROUND, RATE_HZ)
    next(source.batches([0]))  # Compiles the solver, or reads it from the cache.
    difference, rig_s, peer_s = _compare_last_cycle(study) if has_peer else 0.0, 0.0, 0.0
    for index in range(ROUND_COUNT):
        start_time = time.process_time()
        for _ in source.batches(range(index * RIG_EVENTS_PER_ROUND, (index + 1) * RIG_EVENTS_PER_ROUND)):
            pass
        middle_time = time.process_time()
        for _ in range(PEER_EVENTS_PER_ROUND if has_peer else 0):
            _build_dpsim_simulation(index + 1)[0].run()
        rig_s, peer_s = rig_s + middle_time - start_time, peer_s + time.process_time() - middle_time
    return len(source) / rig_s, ROUND_COUNT * PEER_EVENTS_PER_ROUND / peer_s if has_peer else None, difference


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        has_peer = find_spec("dpsimpy") is not None
        rig_rate, peer_rate, difference = pool.submit(_time_rounds, directory, has_peer).result()
    name = "200 km line with capacitance at 20 kHz, 0.2 s records a CPU second"
    if peer_rate is None:
        yield Row(name, rig_rate, None, ">= 100 x DPsim, which the benchmark extra installs on Linux", False)
        return
    is_accurate = difference <= 0.02
    yield Row(name, rig_rate, peer_rate, ">= 100 x", is_accurate and rig_rate >= 100 * peer_rate)
    yield Row(
        "Their currents' difference in the last cycle, % of the peak",
        100 * difference,
        None,
        "<= 2",
        is_accurate,
    )
