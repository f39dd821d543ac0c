"""The basic elements of a study's network: their keys, and the branches that each one becomes."""

import math
import re
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator

from rig.events import POSITION_SUFFIX
from rig.expectations import OUTPUT_NAME
from rig.simulation.circuit import EARTH, Channel, ChannelFilter, Circuit
from rig.simulation.element import (
    BuildContext,
    Element,
    Fraction,
    Gains,
    Kilovolts,
    NonNegative,
    Number,
    Pair,
    Positive,
    Quantity,
    RatedVoltage,
    ShortCircuit,
    Switched,
    Text,
    Timed,
    Triple,
    expand_text_values,
)
from rig.simulation.lines import LinePoint
from rig.simulation.windings import add_winding, parse_vector_group

_ROTATION = np.exp(-2j * np.pi / 3 * np.arange(3))


class Source(Element):
    bus: str
    kv: Kilovolts
    short_circuit_mva: Positive
    x_over_r: Positive
    z0_over_z1: Positive = 1.0
    emf_pu: Annotated[Any, Quantity(0, 5)] = 1.0
    angle_deg: Number = 0.0
    earthed: bool = True

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit = context.circuit
        ohm = self.kv**2 / self.short_circuit_mva * np.exp(1j * np.arctan(self.x_over_r))
        peak_v = self.emf_pu * self.kv * 1000 * math.sqrt(2 / 3)
        angle = np.radians(self.angle_deg) + context.phase_offset_rad
        star_node = EARTH if self.earthed else circuit.add_nodes(1)[0]
        emfs = [peak_v * np.exp(1j * (angle + np.angle(rotation))) for rotation in _ROTATION]
        circuit.add_coupled_branches(
            [star_node] * 3, circuit.get_or_add_bus(self.bus), ohm, ohm * self.z0_over_z1, emfs
        )


class Load(Switched):
    bus: str
    kv: Kilovolts
    mva: Positive
    power_factor: Fraction
    earthed: bool = False
    #: Scales each phase's admittance.
    phase_pu: Annotated[Any, Quantity(0, 10, per_phase=True)] = 1.0

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        ohm = self.kv**2 / self.mva * np.exp(1j * np.arccos(self.power_factor))
        star_node = EARTH if self.earthed else context.circuit.add_nodes(1)[0]
        for node, scale in zip(context.circuit.get_or_add_bus(self.bus), self.phase_pu, strict=True):
            switching_times = self.compute_switching_times(scale > 0)
            context.circuit.add_branch(
                [(node, 1), (star_node, -1)], ohm / np.maximum(scale, 1e-6), **switching_times
            )


def _parse_phase(text: str) -> int:
    if text.upper() not in ("A", "B", "C"):
        raise ValueError(f"{text!r} is not A, B or C")
    return "ABC".index(text.upper())


def _parse_pole_names(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or len(names) not in (1, 3):
        raise ValueError("must be a name, or a list of three: one for each pole")
    for name in names:
        if not (isinstance(name, str) and OUTPUT_NAME.fullmatch(name)):
            raise ValueError(f"{name!r:.80} is not a name of letters, digits and _")
    return names


_PoleNames = Annotated[list[str], BeforeValidator(_parse_pole_names), Field(default_factory=list)]


class Breaker(Switched):
    is_conductor = True
    buses: Pair
    late_ms: Annotated[Any, Quantity(0, per_phase=True)] = 0.0
    first_pole: Annotated[Any, Text(_parse_phase)] = "A"
    #: The keys of the closed loop, which `rig.simulation.feedback` applies.
    trip_output: _PoleNames
    close_output: _PoleNames
    position_channel: _PoleNames
    opening_delay_ms: Annotated[Any, Quantity(0, 10_000)] = 40.0
    closing_delay_ms: Annotated[Any, Quantity(0, 10_000)] = 60.0
    stuck: Annotated[Any, Quantity(0, 1, per_phase=True)] = 0.0
    replay_tolerance_ms: Annotated[Any, Quantity(0, 100)] = 2.0

    @model_validator(mode="after")
    def _validate_control_keys(self) -> Self:
        for key, has_output, output_key in (
            ("opening_delay_ms", self.trip_output, "trip_output"),
            ("stuck", self.trip_output, "trip_output"),
            ("closing_delay_ms", self.close_output, "close_output"),
        ):
            if key in self.model_fields_set and not has_output:
                raise ValueError(f"{key} has no effect without {output_key}")
        if not all(name.endswith(POSITION_SUFFIX) for name in self.position_channel):
            raise ValueError(f"position_channel must end in {POSITION_SUFFIX}, as cb{POSITION_SUFFIX} does")
        return self

    @property
    def control_outputs(self) -> list[str]:
        return [*self.trip_output, *self.close_output]

    def compute_late_ms(self, pole: int) -> Any:
        return np.where(expand_text_values(self.first_pole) == pole, 0, self.late_ms[pole])

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        for pole, (start, end) in enumerate(
            zip(*map(context.circuit.get_or_add_bus, self.buses), strict=True)
        ):
            late_ms = self.compute_late_ms(pole)
            context.circuit.add_branch(
                [(start, 1), (end, -1)], **self.compute_switching_times(late_ms=late_ms)
            )


class Transformer(Element):
    buses: Pair
    mva: Positive
    hv_kv: Kilovolts
    lv_kv: Kilovolts
    vector_group: Annotated[Any, Text(parse_vector_group)]
    x_pu: Positive
    r_pu: NonNegative
    tap_pu: Annotated[Any, Quantity(0.5, 2)] = 1.0
    hv_neutral_ohm: NonNegative = 0.0
    lv_neutral_ohm: NonNegative = 0.0
    knee_pu: Annotated[Any, Quantity(0.5, 5)] = None
    air_core_pu: Positive = None
    magnetising_pu: Annotated[Any, Quantity(1e-6, 1)] = 0.003
    residual_pu: Fraction = 0.0
    residual_deg: Number = 0.0

    @property
    def leg_ohm(self) -> Any:
        """The base impedance of a leg, whose voltage counts as that of a high-voltage phase to neutral."""
        return self.hv_kv**2 / self.mva

    def list_rated_voltages(self) -> list[RatedVoltage]:
        return [RatedVoltage("hv_kv", self.buses[0]), RatedVoltage("lv_kv", self.buses[1], "tap_pu")]

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit, (groups, group_indices) = context.circuit, self.vector_group
        legs = circuit.add_nodes(3)
        context.first_leg_nodes[name] = legs[0]
        sides = (
            ([group.hv_coils for group in groups], self.hv_kv, self.hv_neutral_ohm),
            ([group.lv_coils for group in groups], self.lv_kv * self.tap_pu, self.lv_neutral_ohm),
        )
        ohm = (self.r_pu + 1j * self.x_pu) / 2 * self.leg_ohm
        for bus, (coils, kv, neutral_ohm) in zip(self.buses, sides, strict=True):
            phases = circuit.get_or_add_bus(bus)
            add_winding(circuit, phases, legs, (coils, group_indices), (kv, self.hv_kv), ohm, neutral_ohm)
        if self.knee_pu is not None:
            self._build_core(legs, circuit)
        elif self.air_core_pu is not None or np.any(self.residual_pu):
            raise ValueError(
                "air_core_pu and residual_pu describe a saturable core, which also needs knee_pu"
            )

    def _build_core(self, legs: NDArray[np.int64], circuit: Circuit) -> None:
        saturated_pu = (2 * self.x_pu if self.air_core_pu is None else self.air_core_pu) - self.x_pu / 2
        if np.any(saturated_pu <= 0):
            raise ValueError("air_core_pu must be above half of x_pu")
        for leg, rotation in zip(legs, _ROTATION, strict=True):
            residual_pu = self.residual_pu * np.cos(np.radians(self.residual_deg) + np.angle(rotation))
            peak_v, ohm = self.hv_kv * 1000 * math.sqrt(2 / 3), self.leg_ohm
            circuit.add_core(
                leg, peak_v, ohm / self.magnetising_pu, ohm * saturated_pu, self.knee_pu, residual_pu
            )


def _parse_phases(text: str) -> list[bool]:
    """Return whether the fault type `text` involves A, B, C and earth."""
    letters = re.sub("[EN]", "G", text.strip().upper())
    if len(letters) < 2 or len(set(letters)) < len(letters) or not set(letters) <= set("ABCG"):
        raise ValueError(f"{text!r} is not a fault type such as AG, BC, CAG or ABC")
    return [letter in letters for letter in "ABCG"]


class Fault(LinePoint, ShortCircuit):
    bus: str | None = None
    phases: Annotated[Any, Text(_parse_phases)]
    r_ohm: NonNegative = 0.0
    x_ohm: NonNegative = 0.0
    earth_ohm: NonNegative = 0.0
    arc_length_m: Annotated[Any, Quantity(0, 50)] = None
    arc_v_per_m: Annotated[Any, Quantity(100, 1e4)] = 1300.0
    arc_time_constant_ms: Annotated[Any, Quantity(0.1, 100)] = 1.0

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit = context.circuit
        if self.bus is not None and not self.on and self.position is None:
            nodes = context.get_bus_nodes(self.bus)
        elif self.bus is None and self.on:
            nodes = np.zeros((3, circuit.event_count), np.int64)
            for line, distance_km in self.compute_distances_km(context).items():
                nodes = np.where(distance_km >= 0, circuit.buses[f"{name} on {line}"], nodes)
        else:
            raise ValueError("give either bus, or on and position")
        (star_node,) = circuit.add_nodes(1)
        context.fault_nodes[name] = nodes
        involved = expand_text_values(self.phases).T
        for node, is_involved in zip(nodes, involved[:3], strict=True):
            if self.arc_length_m is not None:
                arc = (self.arc_length_m, self.arc_v_per_m, self.arc_time_constant_ms / 1000)
                circuit.stepped.arcs[circuit.branch_count] = arc
            circuit.add_branch(
                [(node, 1), (star_node, -1)],
                self.r_ohm + 1j * self.x_ohm,
                **self.compute_switching_times(is_involved),
            )
        circuit.add_branch(
            [(star_node, 1)], self.earth_ohm, close_s=np.where(involved[3], -math.inf, math.inf)
        )


class TurnFault(ShortCircuit):
    build_order = 1
    transformer: str
    leg: Annotated[Any, Text(_parse_phase)]
    fraction: Annotated[Any, Quantity(1e-4, 1)]
    arc_pu: NonNegative = 0.0
    leakage_pu: NonNegative

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        transformer, fraction = context.get_element(self.transformer, Transformer), self.fraction
        impedance_pu = (
            transformer.r_pu / (2 * fraction)
            + self.arc_pu / fraction**2
            + 1j * self.leakage_pu * (1 - fraction) ** 2 / fraction
        )
        context.fault_nodes[name] = context.first_leg_nodes[self.transformer] + np.arange(3)
        node = context.first_leg_nodes[self.transformer] + expand_text_values(self.leg)
        context.circuit.add_branch(
            [(node, 1)], impedance_pu * transformer.leg_ohm, **self.compute_switching_times()
        )


class Ramp(Timed):
    length_ms: Positive
    factor: NonNegative

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        if sum(isinstance(element, Ramp) for element in context.elements.values()) > 1:
            raise ValueError("an event can have only one ramp")
        context.circuit.ramp = (self.start_ms / 1000, (self.start_ms + self.length_ms) / 1000, self.factor)


class Meter(Element):
    build_order = 2
    bus: str
    channels: Triple
    gain: Gains = 1.0
    noise_rms: NonNegative = 0.0
    ratio: Positive = None


class Vt(Meter):
    def build_filters(self, context: BuildContext) -> tuple[ChannelFilter, ...]:
        return ()

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        filters = self.build_filters(context)
        for channel, node, gain in zip(
            self.channels, context.get_bus_nodes(self.bus), self.gain, strict=True
        ):
            context.circuit.channels.append(
                Channel(channel, node, range(0), gain, self.noise_rms, ratio=self.ratio, filters=filters)
            )


class Ct(Meter):
    into: str
    saturation_v: Positive = None
    burden_ohm: Annotated[Any, Quantity(1e-3, per_phase=True)] = None
    burden_x_ohm: NonNegative = 0.0
    exponent: Annotated[Any, Quantity(2, 100)] = 22.0
    lead_deg: Annotated[Any, Quantity(0, 5)] = 0.0
    remanence_pu: Annotated[Any, Quantity(-1, 1, per_phase=True)] = 0.0

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        element = context.get_element(self.into, Element)
        if isinstance(element, Meter) or self.bus not in getattr(
            element, "buses", [getattr(element, "bus", "")]
        ):
            raise ValueError(f"{self.into} carries no current from a bus named {self.bus!r}")
        has_core_values = [value is not None for value in (self.ratio, self.saturation_v, self.burden_ohm)]
        if not all(has_core_values) and (any(has_core_values[1:]) or any(map(np.any, self.remanence_pu))):
            raise ValueError("a CT that saturates needs ratio, saturation_v and burden_ohm")
        for phase, node in enumerate(context.get_bus_nodes(self.bus)):
            ct = None
            if all(has_core_values):
                burden = (self.burden_ohm[phase], self.burden_x_ohm / context.circuit.rated_omega)
                ct = (self.ratio, self.saturation_v, self.exponent, *burden, self.remanence_pu[phase])
            channel = Channel(
                self.channels[phase],
                node,
                context.branches[self.into],
                self.gain[phase],
                self.noise_rms,
                ct,
                self.lead_deg,
                self.ratio,
            )
            context.circuit.channels.append(channel)
