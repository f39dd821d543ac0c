"""Dispatches to the kinds of control. Each sets the EMF of three branches from their earlier currents.

`parameters` is the control's row of the table, and vectors are space vectors.
"""

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array, jit_internal
from rig.simulation.stepped.inverter import initialise_inverter, step_inverter
from rig.simulation.stepped.motor import compute_motor_impedance, initialise_motor, step_motor
from rig.simulation.stepped.swing import compute_swing_emf

SWING, MOTOR, INVERTER = range(3)
CONTROL_STATE_SIZE = 8


@jit_internal
def compute_control_impedance(parameters: Array, omega: float) -> complex:
    """Return the part of the steady back EMF that is proportional to the current, over that current."""
    return compute_motor_impedance(parameters, omega) if parameters[0] == MOTOR else 0j


@jit_internal
def initialise_control(
    parameters: Array,
    state: NDArray[np.complex128],
    emf: complex,
    current: complex,
    omega: float,
    rotation: complex,
    step_s: float,
) -> complex:
    """Set `state` to a steady state. Return the part of its EMF that is not proportional to the current."""
    if parameters[0] == INVERTER:
        return initialise_inverter(parameters, state, emf, current, rotation)
    if parameters[0] == MOTOR:
        initialise_motor(parameters, state, current, omega, step_s)
    return 0j


@jit_internal
def step_control(
    parameters: Array,
    state: NDArray[np.complex128],
    current: complex,
    carrier: complex,
    rotation: complex,
    time_s: float,
    step_s: float,
) -> complex:
    """Return the EMF at `time_s`, from the `current` one step earlier.

    `carrier` is exp(j omega `time_s`) times the sources' ramp, and `rotation` is exp(j omega `step_s` / 2).
    """
    if parameters[0] == INVERTER:
        return step_inverter(parameters, state, current, rotation, step_s)
    if parameters[0] == MOTOR:
        return step_motor(parameters, state, current, step_s)
    return compute_swing_emf(parameters, carrier, time_s)
