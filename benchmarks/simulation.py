"""Waveforms of the tapped line, beside DPsim's electromagnetic transient solver.

DPsim gets the easier job: three-phase faults only, the network referred to 110 kV with no transformer, and no
logging. We draw the study's own events and keep all six channels.
"""

import itertools
import math
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import numpy as np

from benchmarks import Row, select_size
from rig.simulation.study import load_study

RATE_HZ = 20_000
RECORD_S = 0.2
RIG_EVENT_COUNT = select_size(10_000, smoke=100)
PEER_EVENT_COUNT = select_size(60, smoke=4)
#: The relative difference that the tests allow between rig's waveforms and those of ngspice.
TOLERANCE = 0.005

_OMEGA = 2 * math.pi * 50
_IMPEDANCE_RATIO = (115 / 38.5) ** 2


def _build_branches(parameters: Mapping[str, Any], on_feeder: bool) -> list[tuple[str, str, complex]]:
    """Return models/line-tap.toml as (start, end, impedance).

    A fault on the main line lies beyond the tap.
    """
    line, feeder = 0.12 + 0.4j, 20 * (0.12 + 0.38j) * _IMPEDANCE_RATIO
    grid, remote = (
        110**2 / parameters[mva] * np.exp(1j * math.atan(parameters[f"{name}_x_over_r"]))
        for name, mva in (("grid", "source_mva"), ("remote", "remote_mva"))
    )
    transformer = (0.0042 + 0.1049j) * 115**2 / 125
    load = 110**2 / (125 * parameters["load_pu"]) * np.exp(1j * math.acos(parameters["load_power_factor"]))
    to_remote, to_earth = 76 * line + remote, transformer + feeder + load
    to_fault = (
        transformer + parameters["position"] * feeder
        if on_feeder
        else (80 * parameters["position"] - 4) * line
    )
    return [
        ("grid", "station", grid),
        ("station", "tap", 4 * line),
        ("tap", "fault", to_fault),
        ("tap", "remote", to_remote) if on_feeder else ("fault", "remote", to_remote - to_fault),
        ("fault", "earth", to_earth - to_fault) if on_feeder else ("tap", "earth", to_earth),
    ]


def _solve_node_voltages(
    branches: list[tuple[str, str, complex]], fixed_voltages: dict[str, complex]
) -> dict[str, complex]:
    names = [*fixed_voltages, "station", "tap", "fault"]
    incidence = np.array([[(name == start) - (name == end) for name in names] for start, end, _ in branches])
    admittance = incidence.T @ np.diag([1 / ohm for *_, ohm in branches]) @ incidence
    fixed_count = len(fixed_voltages)
    solution = np.linalg.solve(
        admittance[fixed_count:, fixed_count:],
        -admittance[fixed_count:, :fixed_count] @ list(fixed_voltages.values()),
    )
    return fixed_voltages | dict(zip(names[fixed_count:], solution, strict=True))


def _build_dpsim_simulation(parameters: Mapping[str, Any], on_feeder: bool) -> tuple[Any, Any]:
    """Return the event as a DPsim simulation in its steady state, and the attribute of the relay's
    current.
    """
    import dpsimpy

    three_phase, identity, phases = (
        dpsimpy.emt.ph3,
        np.eye(3),
        np.exp(-2j * np.pi / 3 * np.arange(3))[:, None],
    )
    start = math.radians(parameters["inception_deg"] - 90) - _OMEGA * parameters["inception_ms"] / 1000
    emfs = {
        name: 110e3 * parameters[f"{name}_emf_pu"] * np.exp(1j * (start + math.radians(lead_deg)))
        for name, lead_deg in (("grid", 0), ("remote", parameters["remote_angle_deg"]))
    }
    branches = _build_branches(parameters, on_feeder)
    voltages = _solve_node_voltages(branches, {**emfs, "earth": 0})
    nodes, components = {"earth": dpsimpy.emt.SimNode.gnd}, {}

    def add_component(component_type: Any, name: str, ends: tuple[str, str], *values: Any) -> Any:
        for end in set(ends) - nodes.keys():
            nodes[end] = dpsimpy.emt.SimNode(end, dpsimpy.PhaseType.ABC)
            nodes[end].set_initial_voltage(voltages[end] * phases)
        components[name] = component = component_type(name, dpsimpy.LogLevel.off)
        component.set_parameters(*values)
        component.connect([nodes[end] for end in ends])
        return component

    for name, emf in emfs.items():
        add_component(three_phase.VoltageSource, name, ("earth", name), emf * phases, 50)
    for first, last, ohm in branches:
        middle = f"{first}_{last}"
        voltages[middle] = voltages[first] + (voltages[last] - voltages[first]) * ohm.real / ohm
        add_component(three_phase.Resistor, f"r_{middle}", (middle, first), ohm.real * identity)
        add_component(three_phase.Inductor, f"l_{middle}", (last, middle), ohm.imag / _OMEGA * identity)
    fault_ohm = parameters["fault_ohm"] * (_IMPEDANCE_RATIO if on_feeder else 1)
    fault = add_component(
        three_phase.Switch, "fault", ("earth", "fault"), 1e9 * identity, fault_ohm * identity, False
    )

    simulation = dpsimpy.Simulation("peer", dpsimpy.LogLevel.off)
    buses = [node for name, node in nodes.items() if name != "earth"]
    simulation.set_system(dpsimpy.SystemTopology(50, buses, list(components.values())))
    simulation.set_domain(dpsimpy.Domain.EMT)
    simulation.set_time_step(1 / RATE_HZ)
    simulation.set_final_time(RECORD_S)
    simulation.add_event(dpsimpy.event.SwitchEvent3Ph(parameters["inception_ms"] / 1000, fault, True))
    return simulation, components["l_station_tap"].attr("i_intf")


def _generate_cases() -> Iterator[tuple[dict[str, Any], bool, np.ndarray]]:
    """Yield each event's parameters, whether the fault is on the feeder, and rig's phase A current.

    The trapezoidal rule puts a switching in the middle of its step, so these faults begin there.
    """
    count = PEER_EVENT_COUNT // 2
    values = {"phases": "ABC", "position": np.linspace(0.06, 0.99, count), "inception_ms": 50 + 500 / RATE_HZ}
    for kind in ("line_fault", "tap_fault"):
        events = load_study("line-tap").realise(kind, values | {"ct_gain_a": 1}, rate_hz=RATE_HZ)
        for k in range(count):
            parameters = {name: column[k] for name, column in events.parameters.items()}
            yield parameters, kind == "tap_fault", events.waveforms[k, 0]


def _compute_relative_error(parameters: Mapping[str, Any], on_feeder: bool, actual: np.ndarray) -> float:
    simulation, current = _build_dpsim_simulation(parameters, on_feeder)
    simulation.start()
    expected = []
    for _ in actual[1:]:
        simulation.next()
        expected.append(current.get()[0, 0])
    simulation.stop()
    return float(np.abs(expected - actual[1:]).max() / np.abs(actual).max())


def _run_peer(directory: str) -> tuple[float, float]:
    """Return DPsim's records per CPU second, and the largest relative error.

    Run it in its own process, because DPsim's output cannot be disabled.
    """
    os.chdir(directory)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    cases = list(_generate_cases())
    difference = max(itertools.starmap(_compute_relative_error, cases[::10]))
    start_time = time.process_time()
    for parameters, on_feeder, _ in cases:
        _build_dpsim_simulation(parameters, on_feeder)[0].run()
    return len(cases) / (time.process_time() - start_time), difference


def measure() -> Iterator[Row]:
    source = load_study("line-tap").events("test", 1, RIG_EVENT_COUNT, RATE_HZ)
    next(source.batches([0]))  # Compiles the solver, or reads it from the cache.
    start_time = time.process_time()
    for _ in source.batches(range(RIG_EVENT_COUNT)):
        pass
    rig_rate = RIG_EVENT_COUNT / (time.process_time() - start_time)

    name = "Tapped line at 20 kHz, 0.2 s records a CPU second"
    if find_spec("dpsimpy") is None:
        yield Row(name, rig_rate, None, ">= 50 x DPsim, which the benchmark extra installs on Linux", False)
        return
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        peer_rate, difference = pool.submit(_run_peer, directory).result()
    is_accurate = difference <= TOLERANCE
    yield Row(name, rig_rate, peer_rate, ">= 50 x", is_accurate and rig_rate >= 50 * peer_rate)
    yield Row("Their largest difference, % of the peak", 100 * difference, None, "<= 0.5", is_accurate)
