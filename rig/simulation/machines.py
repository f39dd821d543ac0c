"""Elements whose EMF follows a control: an induction motor, an inverter and a swinging source."""

import math
from typing import Annotated, Any

import numpy as np

from rig.simulation.element import BuildContext, Element, Kilovolts, Positive, Quantity, Switched, Timed
from rig.simulation.elements import Source
from rig.simulation.stepped.controls import INVERTER, MOTOR, SWING
from rig.simulation.stepped.inverter import BRANCH_PU


class Motor(Switched):
    """A single-cage induction motor in unearthed star. With `close_ms` it starts from standstill.

    Its load torque rises with the square of the speed, and balances the motor's at `slip`.
    """

    bus: str
    kv: Kilovolts
    mva: Positive
    x_pu: Annotated[Any, Quantity(0.05, 1)] = 0.17
    r_pu: Annotated[Any, Quantity(0, 0.5)] = 0.015
    rotor_r_pu: Annotated[Any, Quantity(1e-3, 0.5)] = 0.012
    magnetising_x_pu: Annotated[Any, Quantity(0.5, 100)] = 3.0
    inertia_s: Annotated[Any, Quantity(0.05, 1000)] = 0.7
    slip: Annotated[Any, Quantity(0, 0.2)] = 0.01

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit, base_ohm = context.circuit, self.kv**2 / self.mva
        rotor_pu = 1 / (self.slip / self.rotor_r_pu + 1 / (1j * self.magnetising_x_pu))
        torque_pu = np.real(rotor_pu) / np.abs(self.r_pu + 1j * self.x_pu + rotor_pu) ** 2
        omega, watts = circuit.rated_omega, self.mva * 1e6
        circuit.stepped.controls[circuit.branch_count] = (
            MOTOR,
            self.rotor_r_pu * base_ohm,
            omega * self.rotor_r_pu / self.magnetising_x_pu,
            1 - self.slip if self.close_ms is None else 0.0,
            2 * self.inertia_s * watts / omega**2,
            torque_pu * watts / omega**3 / (1 - self.slip) ** 2,
        )
        (star_node,), ohm = circuit.add_nodes(1), (self.r_pu + self.rotor_r_pu + 1j * self.x_pu) * base_ohm
        for node in circuit.get_or_add_bus(self.bus):
            circuit.add_branch([(node, 1), (star_node, -1)], ohm, **self.compute_switching_times())


class Inverter(Element):
    """A grid-following, three-wire infeed that supports the voltage within its current limit."""

    bus: str
    kv: Kilovolts
    mva: Positive
    power_pu: Annotated[Any, Quantity(0, 1.5)] = 1.0
    current_limit_pu: Annotated[Any, Quantity(0.1, 3)] = 1.2
    reactive_gain: Annotated[Any, Quantity(0, 6)] = 2.0
    negative_sequence_gain: Annotated[Any, Quantity(0, 6)] = 2.0
    response_ms: Annotated[Any, Quantity(2, 100)] = 10.0

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit, base_ohm = context.circuit, self.kv**2 / self.mva
        peak_v = self.kv * 1000 * math.sqrt(2 / 3)
        circuit.stepped.controls[circuit.branch_count] = (
            INVERTER,
            peak_v,
            peak_v / base_ohm,
            self.power_pu,
            self.current_limit_pu,
            self.reactive_gain,
            self.negative_sequence_gain,
            self.response_ms / 1000,
        )
        (star_node,) = circuit.add_nodes(1)
        for node in circuit.get_or_add_bus(self.bus):
            circuit.add_branch([(star_node, 1), (node, -1)], BRANCH_PU * base_ohm)


class PowerSwing(Timed):
    """A source whose angle goes to `amplitude_deg` and back at `frequency_hz`, or without it slips poles."""

    build_order = 1
    source: str
    frequency_hz: Annotated[Any, Quantity(-10, 10)]
    amplitude_deg: Annotated[Any, Quantity(-180, 180)] = None

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        context.get_element(self.source, Source)
        stepped, first_branch = context.circuit.stepped, context.branches[self.source].start
        if first_branch in stepped.controls:
            raise ValueError(f"the source {self.source} has a power_swing already")
        emf, omega = context.circuit.get_emf(first_branch), 2 * math.pi * self.frequency_hz
        amplitude_rad = 0.0 if self.amplitude_deg is None else np.radians(self.amplitude_deg)
        stepped.controls[first_branch] = (
            SWING,
            self.start_ms / 1000,
            omega if self.amplitude_deg is None else omega * (amplitude_rad != 0),
            amplitude_rad,
            np.real(emf),
            np.imag(emf),
        )
        stepped.first_change_s = np.minimum(stepped.first_change_s, self.start_ms / 1000)
