"""The rotor of a single-cage induction motor, in the inverse-gamma model.

The branches hold the leakage inductance and both resistances. The rotor flux obeys
flux' = (j speed - 1 / T) flux + R_rotor i, and its first term is the branches' back EMF.
"""

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array, jit_internal

#: Parameters. Speeds are electrical, and the load torque is LOAD_COEFFICIENT x speed^2.
ROTOR_OHM, ROTOR_DECAY_RATE, INITIAL_SPEED_PU, INERTIA, LOAD_COEFFICIENT = range(1, 6)
_FLUX, _PREVIOUS_CURRENT, _SPEED, _LOAD_COEFFICIENT = range(4)


@jit_internal
def _compute_rotor_pole(parameters: Array, speed: float) -> complex:
    return complex(-parameters[ROTOR_DECAY_RATE], speed)


@jit_internal
def _compute_torque(flux: complex, current: complex) -> float:
    return 1.5 * (flux.conjugate() * current).imag


@jit_internal
def compute_motor_impedance(parameters: Array, omega: float) -> complex:
    """Return the back EMF over the current, in the steady state at the initial speed."""
    pole = _compute_rotor_pole(parameters, parameters[INITIAL_SPEED_PU] * omega)
    return pole * parameters[ROTOR_OHM] / (1j * omega - pole)


@jit_internal
def initialise_motor(
    parameters: Array, state: NDArray[np.complex128], current: complex, omega: float, step_s: float
) -> None:
    """Set `state` to the steady state with `current`. A running motor's load balances its torque."""
    speed = parameters[INITIAL_SPEED_PU] * omega
    flux = parameters[ROTOR_OHM] * current / (1j * omega - _compute_rotor_pole(parameters, speed))
    state[_FLUX], state[_SPEED] = flux, speed
    state[_PREVIOUS_CURRENT] = current * complex(1, -omega * step_s)
    state[_LOAD_COEFFICIENT] = (
        _compute_torque(flux, current) / speed**2 if speed > 0 else parameters[LOAD_COEFFICIENT]
    )


@jit_internal
def step_motor(parameters: Array, state: NDArray[np.complex128], current: complex, step_s: float) -> complex:
    """Advance `state` by one step from `current`, and return the branches' next EMF."""
    speed = state[_SPEED].real
    half_step = _compute_rotor_pole(parameters, speed) * step_s / 2
    torque = _compute_torque(state[_FLUX], current) - state[_LOAD_COEFFICIENT].real * speed * abs(speed)
    mean_current = 1.5 * current - 0.5 * state[_PREVIOUS_CURRENT]
    flux = ((1 + half_step) * state[_FLUX] + step_s * parameters[ROTOR_OHM] * mean_current) / (1 - half_step)
    speed += step_s * torque / parameters[INERTIA]
    state[_FLUX], state[_PREVIOUS_CURRENT], state[_SPEED] = flux, current, speed
    return -_compute_rotor_pole(parameters, speed) * flux
