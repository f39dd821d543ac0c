"""The periodic solution of the stepped equations, from which a record starts without a transient."""

import math

import numpy as np

from rig.simulation.modes import Array, jit_internal
from rig.simulation.stage import LINEAR_SLOPE, RATED_FLUX
from rig.simulation.stepped.algebra import Phasors, compute_rotation, solve_augmented
from rig.simulation.stepped.controls import compute_control_impedance, initialise_control
from rig.simulation.stepped.delays import Delays, compute_port_gains
from rig.simulation.stepped.space_vectors import PHASE_B_AXIS
from rig.simulation.stepped.tables import FAR_PORT, SteppedCircuit

_MAX_ITERATIONS = 200
_RELAXATION = 0.5


@jit_internal
def _build_system(
    circuit: SteppedCircuit, controls: Array, step: Array, delays: Delays, carrier: complex
) -> Phasors:
    """Return the equations of the state vector's phasors.

    The right-hand sides are the sources, and then a positive-sequence EMF of 1 V in each control.
    """
    (row_count, size), port_count = step.shape, circuit.ports.shape[1]
    step_angle, first_driven = circuit.omega * circuit.step_s, port_count + 2
    core_count, driven_count = circuit.cores.shape[1], len(circuit.driven_branches)
    first_control = driven_count - 3 * len(controls)
    system = np.zeros((size, size + 1 + len(controls)), np.complex128)
    system[port_count, size], system[port_count + 1, size] = carrier, -1j * carrier
    for unknown in range(size):
        # The unknown equals `gain` times the `row` of the step's result.
        row, gain, driven = unknown, 0j, unknown - first_driven
        if unknown < port_count:
            gain, far_gain = compute_port_gains(delays, unknown, step_angle)
            for column in range(size):
                system[unknown, column] = -far_gain * step[int(circuit.ports[FAR_PORT, unknown]), column]
        elif driven >= driven_count:
            row, gain = row_count - size + unknown, compute_rotation(-step_angle)
        elif driven >= 0:
            row = port_count + len(circuit.meters) + driven
            if driven < core_count:
                inductance = circuit.cores[RATED_FLUX, driven] ** 2 / circuit.cores[LINEAR_SLOPE, driven]
                gain = -1j * circuit.omega * inductance
            elif driven >= first_control:
                control, phase = divmod(driven - first_control, 3)
                gain = -compute_control_impedance(controls[control], circuit.omega)
                system[unknown, size + 1 + control] = compute_rotation(-2 * math.pi / 3 * phase)
        system[unknown, unknown] += 1.0
        for column in range(size if gain != 0 else 0):
            system[unknown, column] -= gain * step[row, column]
    return system


@jit_internal
def _compute_positive_sequence(phasors: Phasors, first_index: int) -> complex:
    a, b, c = phasors[first_index], phasors[first_index + 1], phasors[first_index + 2]
    return (a + b * PHASE_B_AXIS + c * PHASE_B_AXIS.conjugate()) / 3


@jit_internal
def solve_steady_state(
    circuit: SteppedCircuit,
    controls: Array,
    control_states: Phasors,
    step: Array,
    delays: Delays,
    start_s: float,
) -> tuple[Phasors, Phasors, bool]:
    """Return the phasors at `start_s` of the state vector and of the result of `step`, and whether the load
    flow of the controls converged. Initialise `control_states`.
    """
    system = _build_system(circuit, controls, step, delays, compute_rotation(circuit.omega * start_s))
    solve_augmented(system)
    (row_count, size), port_count = step.shape, circuit.ports.shape[1]
    first_control = len(circuit.driven_branches) - 3 * len(controls)
    rotation = compute_rotation(circuit.omega * circuit.step_s / 2)
    state, result = np.zeros(size, np.complex128), np.zeros(row_count, np.complex128)
    control_emfs = np.zeros(len(controls), np.complex128)
    for _ in range(_MAX_ITERATIONS):
        for column in range(size):
            state[column] = system[column, size]
            for control in range(len(controls)):
                state[column] += system[column, size + 1 + control] * control_emfs[control]
        for row in range(row_count):
            total = 0j
            for column in range(size):
                total += step[row, column] * state[column]
            result[row] = total
        has_converged = True
        for control in range(len(controls)):
            driven = first_control + 3 * control
            emf = initialise_control(
                controls[control],
                control_states[control],
                _compute_positive_sequence(state, port_count + 2 + driven),
                _compute_positive_sequence(result, port_count + len(circuit.meters) + driven),
                circuit.omega,
                rotation,
                circuit.step_s,
            )
            has_converged &= abs(emf - control_emfs[control]) <= 1e-7 * abs(emf)
            control_emfs[control] += _RELAXATION * (emf - control_emfs[control])
        if has_converged:
            return state, result, True
    return state, result, False
