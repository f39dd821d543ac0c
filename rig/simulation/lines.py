"""Transposed lines and cables, the coupling of parallel ones, and the points at which they are divided.

Without capacitance a section is a series impedance. With it, each Clarke mode is a travelling-wave line.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rig.simulation.circuit import EARTH, Circuit
from rig.simulation.element import (
    BuildContext,
    Element,
    Fraction,
    NonNegative,
    Pair,
    PhaseSet,
    Positive,
    Quantity,
    Timed,
    expand_text_values,
)

#: The orthonormal Clarke transform: alpha, beta and zero by phase.
CLARKE = np.array([[2, -1, -1], [0, 1, -1], [1, 1, 1]]) / np.sqrt([[6], [2], [3]])
_LIGHT_KM_PER_S = 299_792
#: Data for 50 Hz in a study at 60 Hz give 1.2 times the speed of light. A wrong unit gives 30 times.
_MAX_SPEED_OVER_LIGHT = 2
_MAX_TRAVEL_TIME_S = 0.02
#: A travelling-wave section needs a delay, so a fault at a bus is this far from it.
_MIN_SECTION_KM = 1e-3

Capacitance = Annotated[Any, Quantity(1, 5000)]


class EarthMode(NamedTuple):
    """Where a coupling attaches to the earth mode of one section."""

    #: With capacitance, the mode's voltage at each end. Without, one node that the residual current enters.
    nodes: NDArray[np.int64]
    length_km: Any


class LinePoint(Element):
    """An element that lies along lines, which are divided there."""

    build_order = 1
    #: Lines that follow each other, each from its first bus to its second.
    on: list[str] = Field(default_factory=list)
    position: Fraction = None

    def compute_distances_km(self, context: BuildContext) -> dict[str, Any]:
        """Return the point's distance from the first bus of each of its lines, by line name."""
        lines = [context.get_element(name, Line) for name in self.on]
        if self.position is None:
            raise ValueError(f"a {self.get_noun()} on it needs a position, from 0 to 1")
        distance_km, distances = self.position * sum(line.length_km for line in lines), {}
        for k, (name, line) in enumerate(zip(self.on, lines, strict=True)):
            if k and lines[k - 1].buses[1] != line.buses[0]:
                raise ValueError(
                    f"a {self.get_noun()} is on {self.on[k - 1]} and {name}, but the second does not follow "
                    "the first"
                )
            distances[name] = distance_km
            distance_km = distance_km - line.length_km
        return distances


class BrokenConductor(LinePoint, Timed):
    """Conductors that part at a current zero, and touch nothing."""

    phases: PhaseSet

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        if not self.on:
            raise ValueError("needs on, a list of lines, and position")
        circuit, distances_km = context.circuit, self.compute_distances_km(context)
        line_index = sum(distance_km >= 0 for distance_km in distances_km.values()) - 1
        for index, line in enumerate(distances_km):
            sides = circuit.buses[f"{name} on {line}"], circuit.buses[f"{name} on {line}, far side"]
            for start, end, is_broken in zip(*sides, expand_text_values(self.phases).T, strict=True):
                open_s = np.where(is_broken & (line_index == index), self.start_ms / 1000, math.inf)
                circuit.add_branch([(start, 1), (end, -1)], open_s=open_s)


class Line(Element):
    is_conductor = True
    buses: Pair
    length_km: Positive
    r_ohm_per_km: NonNegative
    x_ohm_per_km: Positive
    r0_ohm_per_km: NonNegative
    x0_ohm_per_km: Positive
    c_nf_per_km: Capacitance = None
    c0_nf_per_km: Capacitance = None

    @property
    def z1_ohm_per_km(self) -> Any:
        return self.r_ohm_per_km + 1j * self.x_ohm_per_km

    @property
    def z0_ohm_per_km(self) -> Any:
        return self.r0_ohm_per_km + 1j * self.x0_ohm_per_km

    @property
    def is_shunt(self) -> bool:
        return self.c_nf_per_km is not None

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit = context.circuit
        self._validate_capacitance(circuit.rated_omega)
        couplings = [item for item in context.find_elements(Coupling).values() if name in item.lines]
        if len(couplings) > 1:
            raise ValueError("can be in one coupling only")
        sections = self._divide_at_points(name, couplings[0].lines if couplings else [name], context)
        for starts, ends, length_km in sections:
            nodes = circuit.add_nodes(2 if self.is_shunt else 1) if couplings else None
            if nodes is not None:
                context.earth_modes.setdefault(name, []).append(EarthMode(nodes, length_km))
            if self.is_shunt:
                self._add_wave_section(circuit, (starts, ends), length_km, nodes)
            else:
                z1_ohm, z0_ohm = self.z1_ohm_per_km * length_km, self.z0_ohm_per_km * length_km
                return_node = EARTH if nodes is None else nodes[0]
                circuit.add_coupled_branches(starts, ends, z1_ohm, z0_ohm, return_node=return_node)

    def _validate_capacitance(self, rated_omega: float) -> None:
        if (self.c_nf_per_km is None) != (self.c0_nf_per_km is None):
            raise ValueError("give both c_nf_per_km and c0_nf_per_km, or neither")
        for sequence in ("", "0") if self.is_shunt else ():
            x_key, c_key = f"x{sequence}_ohm_per_km", f"c{sequence}_nf_per_km"
            seconds_per_km = np.sqrt(dict(self)[x_key] / rated_omega * dict(self)[c_key] * 1e-9)
            if (speed := 1 / np.min(seconds_per_km) / _LIGHT_KM_PER_S) > _MAX_SPEED_OVER_LIGHT:
                raise ValueError(
                    f"{x_key} and {c_key} can give waves of {speed:.1f} times the speed of light. Their "
                    f"product must be at least {rated_omega * 1e9 / (2 * _LIGHT_KM_PER_S) ** 2:.2g}"
                )
            if np.max(seconds_per_km * self.length_km) > _MAX_TRAVEL_TIME_S:
                raise ValueError(
                    f"length_km must be at most {_MAX_TRAVEL_TIME_S / np.max(seconds_per_km):.0f} with these "
                    f"{x_key} and {c_key}, a travel time of {1000 * _MAX_TRAVEL_TIME_S:g} ms"
                )

    def _divide_at_points(
        self, name: str, line_names: list[str], context: BuildContext
    ) -> list[tuple[Any, Any, Any]]:
        """Return the start nodes, end nodes and length of each section, divided at the points on any of
        `line_names`. A point that lies on another of its lines divides this one at an end.
        """
        circuit = context.circuit
        points = [
            (key, point, line_name)
            for key, point in context.find_elements(LinePoint).items()
            for line_name in line_names
            if line_name in point.on
        ]
        split_km = np.empty((len(points), circuit.event_count))
        for row, (_, point, line_name) in zip(split_km, points, strict=True):
            row[:] = np.clip(point.compute_distances_km(context)[line_name], 0, self.length_km)
        nodes = [
            circuit.get_or_add_bus(self.buses[0]),
            *(circuit.add_nodes(3) for _ in points),
            circuit.get_or_add_bus(self.buses[1]),
        ]
        starts, ranks = nodes[:-1], split_km.argsort(axis=0, kind="stable").argsort(axis=0)
        for (key, point, line_name), rank in zip(points, ranks, strict=True):
            if line_name != name:
                continue
            circuit.buses[f"{key} on {name}"] = np.array(nodes)[rank + 1].T
            if isinstance(point, BrokenConductor):
                far_side = circuit.get_or_add_bus(f"{key} on {name}, far side")[:, None]
                starts = [
                    np.where(rank + 1 == index, far_side, start.reshape(3, -1))
                    for index, start in enumerate(starts)
                ]
        boundaries_km = [0.0, *np.sort(split_km, axis=0), self.length_km]
        lengths_km = [boundaries_km[k + 1] - boundaries_km[k] for k in range(len(starts))]
        return list(zip(starts, nodes[1:], lengths_km, strict=True))

    def _add_wave_section(
        self, circuit: Circuit, ends: tuple[Any, Any], length_km: Any, coupling_nodes: Any
    ) -> None:
        modes = [[list(zip(nodes, weights, strict=True)) for nodes in ends] for weights in CLARKE]
        for terminals in modes[:2]:
            _add_wave_mode(circuit, terminals, self.z1_ohm_per_km, self.c_nf_per_km, length_km)
        if coupling_nodes is None:
            _add_wave_mode(circuit, modes[2], self.z0_ohm_per_km, self.c0_nf_per_km, length_km)
        else:
            for end_terminals, node in zip(modes[2], coupling_nodes, strict=True):
                circuit.add_branch([*end_terminals, (node, -1)])


def _add_wave_mode(circuit: Circuit, ends: Any, ohm_per_km: Any, nf_per_km: Any, length_km: Any) -> None:
    length_km = np.maximum(length_km, _MIN_SECTION_KM)
    circuit.add_wave_line(ends, ohm_per_km * length_km, nf_per_km * 1e-9 * length_km)


class Cable(Line):
    """A line whose capacitance must be given."""

    c_nf_per_km: Capacitance
    c0_nf_per_km: Capacitance


class Coupling(Element):
    """The zero-sequence coupling of two lines along their whole length."""

    build_order = 1
    lines: Pair
    r0m_ohm_per_km: NonNegative
    x0m_ohm_per_km: NonNegative
    c0m_nf_per_km: Annotated[Any, Quantity(0, 5000)] = 0.0

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit, (first, second) = context.circuit, (context.get_element(key, Line) for key in self.lines)
        self._validate_lines(first, second)
        mutual_ohm = self.r0m_ohm_per_km + 1j * self.x0m_ohm_per_km
        for own, other in zip(*(context.earth_modes[key] for key in self.lines), strict=True):
            if first.is_shunt:
                # The sum and the difference of the two earth modes travel independently.
                for sign in (1, -1):
                    ends = [
                        [(node, math.sqrt(0.5)), (other_node, sign * math.sqrt(0.5))]
                        for node, other_node in zip(own.nodes, other.nodes, strict=True)
                    ]
                    nf_per_km = first.c0_nf_per_km - sign * self.c0m_nf_per_km
                    ohm_per_km = first.z0_ohm_per_km + sign * mutual_ohm
                    _add_wave_mode(circuit, ends, ohm_per_km, nf_per_km, own.length_km)
            else:
                (shared_node,), ohm = circuit.add_nodes(1), mutual_ohm * own.length_km / 3
                for mode in (own, other):
                    circuit.add_branch([(mode.nodes[0], 1), (shared_node, -1)], -ohm)
                circuit.add_branch([(shared_node, 1)], ohm)

    def _validate_lines(self, first: Line, second: Line) -> None:
        if first is second:
            raise ValueError("lines must name two different lines")
        if first.buses[0] == second.buses[1] or first.buses[1] == second.buses[0]:
            raise ValueError("both lines must list their buses in the same direction")
        keys = ["length_km"]
        if first.is_shunt or second.is_shunt:
            keys += ["c0_nf_per_km", "r0_ohm_per_km", "x0_ohm_per_km"]
        elif np.any(self.c0m_nf_per_km):
            raise ValueError("c0m_nf_per_km needs lines with c_nf_per_km and c0_nf_per_km")
        for key in keys:
            if np.any(dict(first)[key] != dict(second)[key]):
                raise ValueError(f"{self.lines[0]} and {self.lines[1]} must have the same {key}")
        for line in (first, second):
            for key in ("r0_ohm_per_km", "x0_ohm_per_km", "c0_nf_per_km")[: 2 + line.is_shunt]:
                mutual_key, limit = key.replace("0", "0m"), 0.99 * dict(line)[key]
                if np.any(dict(self)[mutual_key] > limit):
                    raise ValueError(
                        f"{mutual_key} must be from 0 to {np.min(limit):g}, which is 99 % of the lines' {key}"
                    )
