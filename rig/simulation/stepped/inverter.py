"""The control of a grid-following inverter with a current limit, in per unit of its peak ratings.

Its branches hold the filter reactance, and a resistance that stands for the proportional gain of the current
controller. Their EMF is the filtered terminal voltage plus the drop of the commanded current.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array, jit_internal
from rig.simulation.stepped.space_vectors import PHASE_B_AXIS

PEAK_V, PEAK_A, POWER_PU, LIMIT_PU, REACTIVE_GAIN, NEGATIVE_GAIN, RESPONSE_S = range(1, 8)
_V1, _V2, _I1, _I2, _DIRECTION, _PREVIOUS_EMF, _PREVIOUS_CURRENT, _EMF = range(8)

#: The impedance of the branches: the controller's gain and the filter's reactance.
BRANCH_PU = 5 + 0.15j
_DEAD_BAND_PU = 0.1
#: The largest converter voltage that the DC link allows.
_MAX_VOLTAGE_PU = 1.4
#: The bandwidths of the sequence filter and of the phase-locked loop at rated voltage, over omega.
_FILTER_BANDWIDTH, _PLL_BANDWIDTH = 0.7, 0.25


@jit_internal
def _compute_reference(
    parameters: Array, magnitude: float, direction: complex, negative_voltage: complex
) -> tuple[complex, complex]:
    """Return the positive- and negative-sequence currents, with no phase above the limit.

    `magnitude` and `direction` are those of the positive-sequence voltage. Active current gives way first.
    """
    deviation, limit = 1 - magnitude, parameters[LIMIT_PU]
    excess = math.copysign(max(abs(deviation) - _DEAD_BAND_PU, 0.0), deviation)
    positive = -1j * parameters[REACTIVE_GAIN] * excess * direction
    negative = -1j * parameters[NEGATIVE_GAIN] * negative_voltage
    axes = (1 + 0j, PHASE_B_AXIS, PHASE_B_AXIS.conjugate())
    largest = limit
    for axis in axes:
        largest = max(largest, abs(positive + (negative * axis).conjugate()))
    positive, negative = positive * limit / largest, negative * limit / largest
    active = parameters[POWER_PU] / max(magnitude, 1e-3)
    for axis in axes:
        phase = (positive + (negative * axis).conjugate()) * direction.conjugate()
        active = min(active, math.sqrt(max(limit**2 - phase.imag**2, 0.0)) - phase.real)
    return positive + max(active, 0.0) * direction, negative


@jit_internal
def _limit_emf(emf: complex, current: complex) -> complex:
    converter_voltage = emf - BRANCH_PU.real * current
    return emf - converter_voltage * (1 - _MAX_VOLTAGE_PU / max(abs(converter_voltage), _MAX_VOLTAGE_PU))


@jit_internal
def initialise_inverter(
    parameters: Array, state: NDArray[np.complex128], emf: complex, current: complex, rotation: complex
) -> complex:
    """Set `state` to the balanced steady state with `emf` and `current`. Return the EMF that it commands.

    `rotation` is exp(j omega h / 2). Filters and commands are half a step behind the branches.
    """
    emf, current = emf / parameters[PEAK_V], current / parameters[PEAK_A]
    voltage = emf - BRANCH_PU * current
    direction = voltage / abs(voltage) if abs(voltage) > 1e-6 else 1 + 0j
    command, _ = _compute_reference(parameters, abs(voltage), direction, 0j)
    state[_V1], state[_I1], state[_DIRECTION] = voltage / rotation, command / rotation, direction / rotation
    state[_PREVIOUS_EMF], state[_PREVIOUS_CURRENT] = emf / rotation**2, current / rotation**2
    state[_EMF] = emf
    return _limit_emf(voltage + BRANCH_PU * command, current) * parameters[PEAK_V]


@jit_internal
def step_inverter(
    parameters: Array, state: NDArray[np.complex128], current: complex, rotation: complex, step_s: float
) -> complex:
    """Advance `state` by one step from the injected `current`, and return the branches' next EMF."""
    current, step_angle = current / parameters[PEAK_A], 2 * rotation.imag
    voltage = (
        (state[_EMF] + state[_PREVIOUS_EMF] - BRANCH_PU.real * (current + state[_PREVIOUS_CURRENT])) / 2
    ) - BRANCH_PU.imag * (current - state[_PREVIOUS_CURRENT]) / step_angle
    correction = _FILTER_BANDWIDTH * step_angle * (voltage - state[_V1] - state[_V2])
    v1, v2 = state[_V1] + correction, state[_V2] + correction
    direction = state[_DIRECTION]
    direction *= complex(1, _PLL_BANDWIDTH * step_angle * (v1 * direction.conjugate()).imag)
    direction /= abs(direction)
    i1, i2 = _compute_reference(parameters, abs(v1), direction, v2)
    lag = step_s / (parameters[RESPONSE_S] + step_s)
    i1, i2 = state[_I1] + lag * (i1 - state[_I1]), state[_I2] + lag * (i2 - state[_I2])

    forward = rotation * rotation
    backward = forward.conjugate()
    state[_V1], state[_I1], state[_DIRECTION] = v1 * forward, i1 * forward, direction * forward
    state[_V2], state[_I2] = v2 * backward, i2 * backward
    emf = (state[_V1] + BRANCH_PU * state[_I1]) * rotation
    emf += (state[_V2] + BRANCH_PU.conjugate() * state[_I2]) * rotation.conjugate()
    state[_PREVIOUS_EMF], state[_PREVIOUS_CURRENT] = state[_EMF], current
    state[_EMF] = _limit_emf(emf, current)
    return state[_EMF] * parameters[PEAK_V]
