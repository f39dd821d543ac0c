"""Saturable cores and arcs, whose voltages are solved together in each step by Newton's method.

An arc follows Kizilcay's primary-arc equation: its conductance relaxes towards |i| / (u0 x length).
The state of a core is its flux, extrapolated like a mode's history term, and that of an arc its conductance
times its length.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rig.simulation.cores import compute_core_current, solve_in_place
from rig.simulation.modes import Array, jit_inline, jit_internal
from rig.simulation.stage import RATED_FLUX, RESIDUAL
from rig.simulation.stepped.algebra import Phasors
from rig.simulation.stepped.tables import ARC_LENGTH_M, ARC_TIME_CONSTANT_S, ARC_V_PER_M, SteppedCircuit

#: Rows of the table of nonlinear states. The constant is a core's current at its residual flux, or the
#: fraction by which an arc relaxes in a step.
_STATE, _VOLTAGE, _CONSTANT = range(3)
#: In siemens metres. An arc starts as a hot channel of 0.1 ohm a metre, and never becomes an open circuit.
_INITIAL_CONDUCTANCE, _MIN_CONDUCTANCE = 10.0, 1e-4
_MIN_ARC_LENGTH_M = 1e-6
_FLUX_TOLERANCE_PU = 1e-4
_MAX_ITERATIONS = 50


@jit_internal
def initialise_nonlinear_states(circuit: SteppedCircuit, state_phasors: Phasors) -> Array:
    """Return the table of nonlinear states, with the cores in the steady state of `state_phasors`."""
    cores, core_count = circuit.cores, circuit.cores.shape[1]
    states = np.zeros((3, core_count + circuit.arcs.shape[1]))
    for leg in range(core_count):
        voltage = -state_phasors[circuit.ports.shape[1] + 2 + leg]
        flux = voltage.imag / circuit.omega - circuit.theta * circuit.step_s * voltage.real
        states[_STATE, leg] = flux / cores[RATED_FLUX, leg] + cores[RESIDUAL, leg]
        states[_VOLTAGE, leg] = voltage.real
        states[_CONSTANT, leg] = compute_core_current(cores, leg, cores[RESIDUAL, leg])[0]
    for arc in range(circuit.arcs.shape[1]):
        states[_STATE, core_count + arc] = _INITIAL_CONDUCTANCE
        states[_CONSTANT, core_count + arc] = 1 - math.exp(
            -circuit.step_s / circuit.arcs[ARC_TIME_CONSTANT_S, arc]
        )
    return states


@jit_inline
def solve_nonlinear_branches(
    cores: Array,
    arcs: Array,
    active: NDArray[np.int64],
    current_rows: Array,
    first_column: int,
    states: Array,
    state_vector: Array,
    system: Array,
    free_currents: Array,
    theta: float,
    step_s: float,
) -> bool:
    """Write the EMFs of the `active` nonlinear branches into `state_vector`. Return whether they converged.

    `current_rows` give their currents, and their EMFs start at `first_column`. `system` and `free_currents`
    are scratch.
    """
    count, core_count = len(active), cores.shape[1]
    for row in range(count):
        state_vector[first_column + active[row]] = 0.0
    for row in range(count):
        current = 0.0
        for column in range(len(state_vector)):
            current += current_rows[active[row], column] * state_vector[column]
        free_currents[row] = current

    iteration, correction = 0, math.inf
    while correction > _FLUX_TOLERANCE_PU and iteration < _MAX_ITERATIONS:
        for row in range(count):
            index = active[row]
            voltage = states[_VOLTAGE, index]
            if index < core_count:
                flux_per_volt = theta * step_s / cores[RATED_FLUX, index]
                current, slope = compute_core_current(
                    cores, index, states[_STATE, index] + flux_per_volt * voltage
                )
                current = (current - states[_CONSTANT, index]) / cores[RATED_FLUX, index]
                slope *= flux_per_volt / cores[RATED_FLUX, index]
            else:
                slope = states[_STATE, index] / max(arcs[ARC_LENGTH_M, index - core_count], _MIN_ARC_LENGTH_M)
                current = slope * voltage
            for column in range(count):
                system[row, column] = current_rows[index, first_column + active[column]]
                current += system[row, column] * states[_VOLTAGE, active[column]]
            system[row, row] += slope
            system[row, count] = free_currents[row] - current
        solve_in_place(system)
        iteration, correction = iteration + 1, 0.0
        for row in range(count):
            index = active[row]
            states[_VOLTAGE, index] += system[row, count]
            if index < core_count:
                correction += abs(system[row, count]) * step_s / cores[RATED_FLUX, index]

    for row in range(count):
        index = active[row]
        voltage = states[_VOLTAGE, index]
        state_vector[first_column + index] = -voltage
        if index < core_count:
            states[_STATE, index] += step_s * voltage / cores[RATED_FLUX, index]
        else:
            arc = index - core_count
            overvoltage = abs(voltage) / (
                max(arcs[ARC_LENGTH_M, arc], _MIN_ARC_LENGTH_M) * arcs[ARC_V_PER_M, arc]
            )
            conductance = states[_STATE, index] * (1 + states[_CONSTANT, index] * (overvoltage - 1))
            states[_STATE, index] = max(conductance, _MIN_CONDUCTANCE)
    return correction <= _FLUX_TOLERANCE_PU


@jit_inline
def get_core_flux(states: Array, leg: int) -> float:
    return states[_STATE, leg]
