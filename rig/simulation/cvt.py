"""A capacitor voltage transformer, as a linear filter on a VT's channels.

On the intermediate side, the divider's capacitance, the tuning reactor and a resistance are in series. They
feed the burden in parallel with a ferroresonance suppressor: a resistor in series with a parallel L-C tank.
"""

import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from rig.simulation.circuit import ChannelFilter
from rig.simulation.element import BuildContext, Fraction, Quantity, Text, expand_text_values
from rig.simulation.elements import Vt
from rig.simulation.modes import Array, jit_entry_point

#: The suppressor's resistance, and the reactance of its tank's coil. A passive one has no tank.
_SUPPRESSOR_OHM = {"active": (80e3, 125.7e3), "passive": (330e3, 0.0)}


def _parse_suppressor(text: str) -> tuple[float, float]:
    if text.lower() not in _SUPPRESSOR_OHM:
        raise ValueError(f"{text!r} is not active or passive")
    return _SUPPRESSOR_OHM[text.lower()]


@jit_entry_point
def _apply_cvt(
    voltage: NDArray[np.float32], parameters: Array, initial_sine: float, omega: float, step_s: float
) -> None:
    """Filter `voltage` in place by the trapezoidal rule, from its steady state, with a rated gain of 1."""
    is_capacitive, rated_omega, series_x, series_r, burden_r, suppressor_r, tank_x, rated_gain = parameters
    if not is_capacitive:
        return
    # Each coil and capacitor is a resistance, of its reactance times or over `ratio`, and a history EMF.
    ratio, warped = 2 / (step_s * rated_omega), 2j * math.tan(omega * step_s / 2) / (step_s * rated_omega)
    tank_ohm = tank_x * warped / (1 + warped * warped + 1e-12)
    load_ohm = 1 / (1 / burden_r + 1 / (suppressor_r + tank_ohm))
    current = complex(voltage[0], -initial_sine) / (series_r + series_x * (warped + 1 / warped) + load_ohm)
    tank_v = current * load_ohm * tank_ohm / (suppressor_r + tank_ohm)
    coil_emf = (current * series_x * (warped - ratio)).real
    capacitor_emf = (current * series_x * (1 / warped - 1 / ratio)).real
    tank_coil_emf, tank_capacitor_emf = (
        (tank_v * (1 - ratio / warped)).real,
        (tank_v * (1 - warped / ratio)).real,
    )

    series_g, tank_r = 1 / (series_r + series_x * (ratio + 1 / ratio)), tank_x / (ratio + 1 / ratio)
    suppressor_g, coil_fraction = 1 / (suppressor_r + tank_r), 1 / (1 + ratio * ratio)
    node_r = 1 / (series_g + 1 / burden_r + suppressor_g)
    for sample in range(len(voltage)):
        drive = voltage[sample] - coil_emf - capacitor_emf
        tank_emf = coil_fraction * tank_coil_emf + (1 - coil_fraction) * tank_capacitor_emf
        output = node_r * (drive * series_g + tank_emf * suppressor_g)
        series_a, tank_voltage = (
            (drive - output) * series_g,
            tank_emf + (output - tank_emf) * suppressor_g * tank_r,
        )
        coil_emf = -coil_emf - 2 * series_x * ratio * series_a
        capacitor_emf += 2 * series_x / ratio * series_a
        tank_coil_emf, tank_capacitor_emf = (
            tank_coil_emf - 2 * tank_voltage,
            2 * tank_voltage - tank_capacitor_emf,
        )
        voltage[sample] = output / rated_gain


class Cvt(Vt):
    suppressor: Annotated[Any, Text(_parse_suppressor)] = "active"
    capacitance_nf: Annotated[Any, Quantity(10, 2000)] = 100.0
    series_ohm: Annotated[Any, Quantity(0, 1e5)] = 3e3
    burden_ohm: Annotated[Any, Quantity(1e4, 1e9)] = 1e6
    #: 0 makes it an inductive VT in that event.
    capacitive: Fraction = 1.0

    def build_filters(self, context: BuildContext) -> tuple[ChannelFilter, ...]:
        omega, (suppressor_ohm, tank_ohm) = context.circuit.rated_omega, expand_text_values(self.suppressor).T
        # At the rated frequency the series branch and a tank are both in resonance.
        load_siemens = 1 / self.burden_ohm + np.where(tank_ohm == 0, 1 / suppressor_ohm, 0)
        parameters = (
            self.capacitive,
            omega,
            1e9 / (omega * self.capacitance_nf),
            self.series_ohm,
            self.burden_ohm,
            suppressor_ohm,
            tank_ohm,
            1 / (1 + self.series_ohm * load_siemens),
        )
        return (ChannelFilter(_apply_cvt, parameters),)
