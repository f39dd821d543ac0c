"""One time step of a circuit between two switching operations, folded into one matrix.

A mode obeys q' = u - r q, and is integrated as q[n+1] = q[n] + h (theta q'[n+1] + (1 - theta) q'[n]).
The trapezoidal rule reflects a wave without loss. Where r h is above 2 it would oscillate, so theta rises
there until the mode settles in one step.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array, diagonalise_loops, find_loops, jit_internal
from rig.simulation.stage import EMF_COS, EMF_SIN, INDUCTANCE, RESISTANCE, list_voltage_probes
from rig.simulation.stepped.algebra import multiply_matrices, solve_augmented
from rig.simulation.stepped.tables import (
    FAR_PORT,
    PORT_BRANCH,
    WAVE_OHM,
    SteppedCircuit,
)

#: A mode whose decay rate times the step is above this follows its input at once, and needs no state.
_ALGEBRAIC_DECAY = 1e4


class SteppedStage(NamedTuple):
    """Matrices whose columns are the entries of the state vector."""

    #: Rows: each port's wave, the meters, the currents of the monitored branches, and each mode's next
    #: history term.
    step: Array
    #: The branch currents half a step later, where a switching takes place.
    midpoint_currents: Array
    #: (state mode, branch): the history terms that conserve the flux of such currents.
    flux_projection: Array


@jit_internal
def _compute_mode_currents(
    shapes: Array, emfs: Array, input_gains: Array, state_columns: NDArray[np.int64]
) -> tuple[Array, Array]:
    """Return the input u and the current q of each mode, as rows over the state vector."""
    inputs = multiply_matrices(shapes, emfs)
    mode_currents = np.zeros(inputs.shape)
    for mode in range(len(shapes)):
        for column in range(inputs.shape[1]):
            mode_currents[mode, column] = input_gains[mode] * inputs[mode, column]
        if state_columns[mode] >= 0:
            mode_currents[mode, state_columns[mode]] += 1.0
    return inputs, mode_currents


@jit_internal
def _compute_waves(ports: Array, emfs: Array, currents: Array, waves: Array) -> None:
    """Write the wave that each port sends into `waves`."""
    for port in range(ports.shape[1]):
        branch = int(ports[PORT_BRANCH, port])
        for column in range(emfs.shape[1]):
            waves[port, column] = ports[WAVE_OHM, port] * currents[branch, column] - emfs[branch, column]


@jit_internal
def _add_implicit_waves(ports: Array, implicit_taps: Array, currents: Array, emfs: Array) -> None:
    """Add to each port's row of `emfs` the part of its wave that arrives within the same step."""
    port_count, column_count = ports.shape[1], emfs.shape[1]
    waves = np.zeros((port_count, column_count))
    _compute_waves(ports, emfs, currents, waves)
    system = np.zeros((port_count, port_count + column_count))
    for port in range(port_count):
        far_port = int(ports[FAR_PORT, port])
        system[port, port] = system[port, port_count + port] = 1.0
        for column in range(column_count):
            if column < port_count:
                system[port, column] -= implicit_taps[port] * waves[far_port, column]
            else:
                system[port, port_count + column] = implicit_taps[port] * waves[far_port, column]
    solve_augmented(system)
    for port in range(port_count):
        for column in range(column_count):
            emfs[int(ports[PORT_BRANCH, port]), column] = -system[port, port_count + column]


@jit_internal
def _build_emfs(circuit: SteppedCircuit, column_count: int) -> Array:
    """Return each branch's EMF as a row over the state vector."""
    branches, port_count = circuit.branches, circuit.ports.shape[1]
    emfs = np.zeros((branches.shape[1], column_count))
    for branch in range(len(emfs)):
        emfs[branch, port_count] = branches[EMF_COS, branch]
        emfs[branch, port_count + 1] = branches[EMF_SIN, branch]
    for port in range(port_count):
        emfs[int(circuit.ports[PORT_BRANCH, port]), port] = -1.0
    for index in range(len(circuit.driven_branches)):
        emfs[circuit.driven_branches[index], port_count + 2 + index] = 1.0
    return emfs


@jit_internal
def build_stepped_stage(
    circuit: SteppedCircuit,
    closed: NDArray[np.bool_],
    monitored_branches: NDArray[np.int64],
    implicit_taps: Array,
) -> SteppedStage:
    """Return the matrices of the network with the `closed` branches."""
    branches, meters, ports, step_s = circuit.branches, circuit.meters, circuit.ports, circuit.step_s
    shapes, paths = find_loops(circuit.incidence, closed, list_voltage_probes(meters))
    decay_rates = diagonalise_loops(shapes, branches[RESISTANCE], branches[INDUCTANCE])
    (mode_count, branch_count), port_count = shapes.shape, ports.shape[1]

    first_state_column = column_count = port_count + 2 + len(circuit.driven_branches)
    thetas, input_gains = np.zeros(mode_count), np.zeros(mode_count)
    state_columns, transposed_shapes = np.zeros(mode_count, np.int64), np.zeros((branch_count, mode_count))
    for mode in range(mode_count):
        decay = decay_rates[mode] * step_s
        if decay > _ALGEBRAIC_DECAY:
            thetas[mode], input_gains[mode], state_columns[mode] = 1.0, 1 / decay_rates[mode], -1
        else:
            thetas[mode] = max(circuit.theta, 1 - 1 / max(decay, 1.0))
            input_gains[mode] = thetas[mode] * step_s / (1 + thetas[mode] * decay)
            state_columns[mode] = column_count
            column_count += 1
        for branch in range(branch_count):
            transposed_shapes[branch, mode] = shapes[mode, branch]

    emfs = _build_emfs(circuit, column_count)
    _, mode_currents = _compute_mode_currents(shapes, emfs, input_gains, state_columns)
    _add_implicit_waves(ports, implicit_taps, multiply_matrices(transposed_shapes, mode_currents), emfs)
    inputs, mode_currents = _compute_mode_currents(shapes, emfs, input_gains, state_columns)
    currents = multiply_matrices(transposed_shapes, mode_currents)

    state_count = column_count - first_state_column
    first_state_row = port_count + len(meters) + len(monitored_branches)
    step, flux_projection = (
        np.zeros((first_state_row + state_count, column_count)),
        np.zeros((state_count, branch_count)),
    )
    derivatives = np.zeros((mode_count, column_count))
    for mode in range(mode_count):
        state = state_columns[mode] - first_state_column
        if state >= 0:
            history_gain = input_gains[mode] / (thetas[mode] * step_s)
            for column in range(column_count):
                derivative = inputs[mode, column] - decay_rates[mode] * mode_currents[mode, column]
                derivatives[mode, column] = derivative
                mode_currents[mode, column] += (1 - thetas[mode]) * step_s * derivative
                step[first_state_row + state, column] = history_gain * mode_currents[mode, column]
            for branch in range(branch_count):
                flux_projection[state, branch] = (
                    history_gain * branches[INDUCTANCE, branch] * shapes[mode, branch]
                )

    _compute_waves(ports, emfs, currents, step)
    drops = multiply_matrices(transposed_shapes, derivatives)
    for branch in range(branch_count):
        for column in range(column_count):
            drops[branch, column] = (
                branches[INDUCTANCE, branch] * drops[branch, column]
                + branches[RESISTANCE, branch] * currents[branch, column]
                - emfs[branch, column]
            )
    voltages = multiply_matrices(paths, drops)
    for column in range(column_count):
        for channel in range(len(meters)):
            value = voltages[channel, column]
            for branch in range(meters[channel, 1], meters[channel, 2]):
                value += circuit.incidence[meters[channel, 0], branch] * currents[branch, column]
            step[port_count + channel, column] = value
        for index in range(len(monitored_branches)):
            step[port_count + len(meters) + index, column] = currents[monitored_branches[index], column]
    return SteppedStage(step, multiply_matrices(transposed_shapes, mode_currents), flux_projection)
