"""Capacitor banks, and the earthing of a network's neutral through a coil or a resistor."""

import math
from typing import Annotated, Any

import numpy as np

from rig.simulation.circuit import EARTH
from rig.simulation.element import BuildContext, Element, Kilovolts, NonNegative, Quantity, Switched


class Capacitor(Switched):
    """A bank in star, behind a series reactor."""

    bus: str
    kv: Kilovolts
    mvar: Annotated[Any, Quantity(1e-4, 1e4)]
    r_ohm: NonNegative = 0.0
    x_ohm: NonNegative = 0.0
    earthed: bool = False

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit = context.circuit
        star_node = EARTH if self.earthed else circuit.add_nodes(1)[0]
        farads = self.mvar / self.kv**2 / circuit.rated_omega
        for node in circuit.get_or_add_bus(self.bus):
            circuit.stepped.capacitors.append((circuit.branch_count, farads))
            circuit.add_branch(
                [(node, 1), (star_node, -1)], self.r_ohm + 1j * self.x_ohm, **self.compute_switching_times()
            )


class NeutralEarthing(Element):
    """An ideal earthing transformer whose neutral has a coil and a resistor in parallel.

    Each is rated by the current that it draws at the rated voltage from phase to earth.
    """

    bus: str
    kv: Kilovolts
    coil_a: Annotated[Any, Quantity(0, 1e5)] = 0.0
    resistor_a: Annotated[Any, Quantity(0, 1e5)] = 0.0

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        if not np.any(self.coil_a + self.resistor_a):
            raise ValueError("needs coil_a or resistor_a above 0. For an isolated neutral, leave it out")
        terminals = [(node, 1 / 3) for node in context.circuit.get_or_add_bus(self.bus)]
        for current_a, direction in ((self.coil_a, 1j), (self.resistor_a, 1)):
            ohm = direction * self.kv * 1000 / math.sqrt(3) / np.maximum(current_a, 1e-6)
            context.circuit.add_branch(terminals, ohm, close_s=np.where(current_a > 0, -math.inf, math.inf))
