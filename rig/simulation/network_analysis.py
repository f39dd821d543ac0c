"""A study's network before the event: its layout, load flow and fault levels."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.simulation.catalogue import ELEMENTS
from rig.simulation.element import BuildContext, Switched
from rig.simulation.elements import Ct, Fault, Meter, TurnFault
from rig.simulation.kinds import Kind
from rig.simulation.machines import Inverter
from rig.simulation.parameters import Choice, Scope, compute_event_keys, draw_uniform
from rig.simulation.phasor_network import PhasorNetwork
from rig.simulation.study import Study

_TYPE_NAMES = {element_type: name for name, element_type in ELEMENTS.items()}
_POSITIVE_SEQUENCE = np.exp(2j * np.pi / 3 * np.arange(3)) / 3
_DEAD_BUS_V = 1.0
#: A larger Thevenin impedance means that there is no path for the current.
_MAX_IMPEDANCE_OHM = 1e6
_FAULT_SAMPLE_COUNT = 256


@dataclass(frozen=True)
class BusResult:
    """The positive-sequence voltage of a bus, and its bolted-fault currents as symmetrical rms values."""

    name: str
    voltage_kv: float
    angle_deg: float
    three_phase_mva: float
    three_phase_ka: float
    phase_to_phase_ka: float
    phase_to_earth_ka: float
    #: Resistance and reactance. None where no current of that sequence can flow.
    z1_ohm: tuple[float, float] | None
    z0_ohm: tuple[float, float] | None


@dataclass(frozen=True)
class TerminalFlow:
    """The flow from `bus` into an element. `current_a` is that of the most loaded phase."""

    bus: str
    current_a: float
    p_mw: float
    q_mvar: float


@dataclass(frozen=True)
class ElementResult:
    name: str
    type: str
    terminals: tuple[TerminalFlow, ...]
    is_open: bool


@dataclass(frozen=True)
class MeterLocation:
    name: str
    bus: str
    #: The element whose current a CT measures. None for a VT.
    into: str | None
    channels: tuple[str, ...]


@dataclass(frozen=True)
class FaultLocation:
    """Where the faults of one kind lie: at `bus`, or along elements."""

    kind: str
    must_trip: bool
    bus: str | None
    #: By element: the first and last position, as fractions from its first bus.
    spans: Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class NetworkAnalysis:
    study: str
    kind: str
    frequency_hz: float
    #: The value at which each random parameter was fixed.
    parameters: Mapping[str, float | str] = field(repr=False)
    buses: tuple[BusResult, ...] = field(repr=False)
    elements: tuple[ElementResult, ...] = field(repr=False)
    meters: tuple[MeterLocation, ...] = field(repr=False)
    faults: tuple[FaultLocation, ...] = field(repr=False)


def list_network_kinds(study: Study) -> list[str]:
    """Return the names of the kinds that have a network. Injected signals and records have none."""
    return [name for name, kind in study.kinds.items() if kind.elements]


def analyse_network(study: Study, kind_name: str | None = None) -> NetworkAnalysis:
    """Solve the network of `kind_name`, by default the first kind, before its first switching.

    Each random parameter is at its median, and each choice at its most probable value.
    """
    kind_names = list_network_kinds(study)
    if not kind_names:
        raise InputError(f"{study.location}: has no [network], so there is no load flow to show.")
    if kind_name is not None and kind_name not in kind_names:
        raise InputError(
            f"{study.location}: has no kind {kind_name!r} with a network. It has {', '.join(kind_names)}."
        )
    kind = study.kinds[kind_name or kind_names[0]]
    values = {
        name: np.array([rule.choices[int(np.argmax(rule.weights))]])
        if isinstance(rule, Choice)
        else rule.compute_quantile([0.5])
        for name, rule in kind.parameters.items()
    }
    scope = Scope({**study.settings, **values}, kind.derived, kind.location)
    context = kind.build_circuit(scope, 1)
    frequency_hz = float(np.squeeze(scope["frequency_hz"] * scope["frequency_pu"]))
    inverter_branches = [
        branch for name in context.find_elements(Inverter) for branch in context.branches[name]
    ]
    try:
        network = PhasorNetwork(context.circuit.build_phasor_model(frequency_hz), inverter_branches)
    except ArithmeticError:
        raise InputError(
            f"{kind.location}: the load flow does not converge. Lower the inverters' mva or power_pu."
        ) from None
    elements = tuple(_list_element_results(context, network))
    bus_names = dict.fromkeys(terminal.bus for element in elements for terminal in element.terminals)
    return NetworkAnalysis(
        study=study.name,
        kind=kind.name,
        frequency_hz=frequency_hz,
        parameters={name: value.item() for name, value in values.items()},
        buses=tuple(_solve_bus(name, context, network) for name in bus_names),
        elements=elements,
        meters=tuple(
            MeterLocation(name, meter.bus, meter.into if isinstance(meter, Ct) else None, (*meter.channels,))
            for name, meter in context.elements.items()
            if isinstance(meter, Meter)
        ),
        faults=tuple(
            location for name in kind_names for location in _locate_faults(study, study.kinds[name])
        ),
    )


def _list_element_results(context: BuildContext, network: PhasorNetwork) -> Iterator[ElementResult]:
    for name, element in context.elements.items():
        if not element.get_terminal_buses():
            continue
        terminals = []
        for bus in element.get_terminal_buses():
            nodes = context.get_bus_nodes(bus)
            currents = network.compute_currents(nodes, context.branches[name])
            power_mva = np.vdot(currents, network.voltages[nodes]) / 1e6
            terminals.append(
                TerminalFlow(bus, float(np.abs(currents).max()), float(power_mva.real), float(power_mva.imag))
            )
        is_open = isinstance(element, Switched) and (
            element.close_ms is not None or not np.any(element.connected)
        )
        yield ElementResult(name, _TYPE_NAMES[type(element)], tuple(terminals), is_open)


def _solve_bus(name: str, context: BuildContext, network: PhasorNetwork) -> BusResult:
    nodes = context.get_bus_nodes(name)
    voltage = _POSITIVE_SEQUENCE @ network.voltages[nodes]
    if np.abs(network.voltages[nodes]).max() < _DEAD_BUS_V:
        return BusResult(name, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, None, None)
    currents = network.compute_fault_currents(nodes)
    z1_ohm, z0_ohm = (
        (ohm.real, ohm.imag) if abs(ohm) < _MAX_IMPEDANCE_OHM else None
        for ohm in (currents.z1_ohm, currents.z0_ohm)
    )
    return BusResult(
        name=name,
        voltage_kv=float(abs(voltage)) * math.sqrt(3) / 1000,
        angle_deg=np.angle(voltage * np.exp(-1j * context.phase_offset_rad), deg=True).item(),
        three_phase_mva=3 * float(abs(voltage)) * currents.three_phase_a / 1e6,
        three_phase_ka=currents.three_phase_a / 1000,
        phase_to_phase_ka=currents.phase_to_phase_a / 1000,
        phase_to_earth_ka=currents.phase_to_earth_a / 1000 if z0_ohm else 0.0,
        z1_ohm=z1_ohm,
        z0_ohm=z0_ohm,
    )


def _sample_parameters(kind: Kind) -> dict[str, NDArray[np.generic]]:
    """Return parameter values that cover each range, with its ends, and each axis of the kind's grid."""
    keys = compute_event_keys("search", 0, np.arange(_FAULT_SAMPLE_COUNT - 2))
    values = {
        name: rule.compute_quantile([0, 1, *draw_uniform(keys, name)])
        for name, rule in kind.parameters.items()
    }
    for name, axis in kind.grid.values.items() if kind.grid else ():
        values[name] = np.resize(axis, _FAULT_SAMPLE_COUNT)
    return values


def _locate_faults(study: Study, kind: Kind) -> Iterator[FaultLocation]:
    scope = Scope({**study.settings, **_sample_parameters(kind)}, kind.derived, kind.location)
    context = kind.build_circuit(scope, _FAULT_SAMPLE_COUNT)
    for fault in context.elements.values():
        if not isinstance(fault, Fault | TurnFault) or not np.any(fault.connected):
            continue
        if isinstance(fault, TurnFault):
            yield FaultLocation(kind.name, kind.must_trip, None, {fault.transformer: (0.5, 0.5)})
            continue
        spans = {}
        for name, distance_km in fault.compute_distances_km(context).items() if fault.on else ():
            position = distance_km / dict(context.elements[name])["length_km"]
            if np.max(position) >= 0 and np.min(position) <= 1:
                spans[name] = (max(float(np.min(position)), 0.0), min(float(np.max(position)), 1.0))
        yield FaultLocation(kind.name, kind.must_trip, fault.bus, spans)
