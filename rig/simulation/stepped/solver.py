"""Steps one event's circuit from switching to switching.

A switching takes place midway between two steps, and conserves the flux of every loop that remains. The steps
are aligned so that this is exact for the first switching; a later one is within half a step.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array, jit_entry_point, jit_internal, jit_loop
from rig.simulation.solver import ZERO_CURRENT_A, compute_emf_scale
from rig.simulation.stage import CLOSE_S, OPEN_S
from rig.simulation.stepped.algebra import (
    BlockMatrix,
    Phasors,
    compress_matrix,
    compute_rotation,
    multiply_blocks,
)
from rig.simulation.stepped.controls import CONTROL_STATE_SIZE, step_control
from rig.simulation.stepped.decimation import KERNEL_RADIUS, decimate_steps
from rig.simulation.stepped.delays import (
    Delays,
    compute_delays,
    initialise_history,
    read_port_emfs,
    record_waves,
)
from rig.simulation.stepped.nonlinear import (
    get_core_flux,
    initialise_nonlinear_states,
    solve_nonlinear_branches,
)
from rig.simulation.stepped.simd import BLOCK_ROWS, allocate_aligned
from rig.simulation.stepped.space_vectors import compute_space_vector, write_phases
from rig.simulation.stepped.stage import SteppedStage, build_stepped_stage
from rig.simulation.stepped.steady_state import solve_steady_state
from rig.simulation.stepped.tables import SteppedCircuit


class _Memory(NamedTuple):
    """What outlasts a switching."""

    history: Array
    nonlinear_states: Array
    control_states: Phasors
    #: By branch: when it opened, and its current in the last step while it waits to open.
    opening_times_s: Array
    previous_currents: Array
    peak_flux: Array
    #: (channel, step)
    readings: NDArray[np.float32]


class _Workspace(NamedTuple):
    """What the steps of one stage need besides its matrices."""

    matrix: BlockMatrix
    #: The indices of the closed nonlinear branches, their currents over the state vector, and scratch.
    active: NDArray[np.int64]
    current_rows: Array
    system: Array
    free_currents: Array
    #: The product of `matrix`, and the state vector of the stage's last step.
    result: Array
    last_state: Array


@jit_internal
def _create_workspace(circuit: SteppedCircuit, step: Array, closed: NDArray[np.bool_]) -> _Workspace:
    active, count = np.zeros(len(circuit.driven_branches), np.int64), 0
    for index in range(circuit.cores.shape[1] + circuit.arcs.shape[1]):
        if closed[circuit.driven_branches[index]]:
            active[count] = index
            count += 1
    return _Workspace(
        compress_matrix(step),
        active[:count],
        step[circuit.ports.shape[1] + len(circuit.meters) :],
        np.zeros((count, count + 1)),
        np.zeros(count),
        allocate_aligned(len(step) + BLOCK_ROWS),
        np.zeros(step.shape[1]),
    )


@jit_loop
def _run_stage(
    circuit: SteppedCircuit,
    controls: Array,
    workspace: _Workspace,
    delays: Delays,
    memory: _Memory,
    monitored_branches: NDArray[np.int64],
    state: Array,
    start_s: float,
    first_index: int,
    stop_index: int,
) -> int:
    """Take the steps from `first_index` up to `stop_index`, or until a branch opens at a current zero.

    Return the next index, which is -1 if the cores did not converge. `state` becomes that of that step.
    """
    history, nonlinear_states, control_states, opening_times_s, previous_currents, peak_flux, readings = (
        memory
    )
    cores, arcs, branches, ramp = circuit.cores, circuit.arcs, circuit.branches, circuit.ramp
    step_s, theta = circuit.step_s, circuit.theta
    port_count, driven_count = circuit.ports.shape[1], len(circuit.driven_branches)
    first_current_row, first_driven = port_count + len(readings), port_count + 2
    first_state_row, first_state = first_current_row + len(monitored_branches), first_driven + driven_count
    first_control = driven_count - 3 * len(controls)

    (offsets, columns, values), active, current_rows, system, free_currents, result, last_state = workspace
    mode_states, next_mode_states = state[first_state:], result[first_state_row:]
    meter_values, monitored_currents = result[port_count:], result[first_current_row:]
    history_row, has_ramp = first_index % delays.free_rows, ramp[2] != 1
    half_rotation = compute_rotation(circuit.omega * step_s / 2)
    rotation = half_rotation * half_rotation
    carrier = compute_rotation(circuit.omega * (start_s + first_index * step_s))

    for index in range(first_index, stop_index):
        time_s = start_s + index * step_s
        read_port_emfs(delays, history, history_row, state)
        scale = compute_emf_scale(ramp, time_s) if has_ramp else 1.0
        state[port_count], state[port_count + 1] = scale * carrier.real, scale * carrier.imag
        carrier *= rotation
        if len(active):
            if not solve_nonlinear_branches(
                cores,
                arcs,
                active,
                current_rows,
                first_driven,
                nonlinear_states,
                state,
                system,
                free_currents,
                theta,
                step_s,
            ):
                return -1
            for leg in range(len(peak_flux)):
                peak_flux[leg] = max(peak_flux[leg], abs(get_core_flux(nonlinear_states, leg)))

        multiply_blocks(offsets, columns, values, state, result)
        history_row = record_waves(delays, history, history_row, result)
        for channel in range(len(readings)):
            readings[channel, np.uint64(index)] = meter_values[channel]

        is_last_step = index + 1 == stop_index
        for monitor in range(driven_count, len(monitored_branches)):
            branch, current = monitored_branches[monitor], monitored_currents[monitor]
            previous_current, previous_currents[branch] = previous_currents[branch], current
            # The zero is extrapolated, so that the pole opens within half a step of it.
            if time_s + step_s >= branches[OPEN_S, branch] and (
                abs(current) < ZERO_CURRENT_A
                or current * (2 * current - previous_current) < 0
                or (current * previous_current < 0 and time_s - step_s >= branches[OPEN_S, branch])
            ):
                opening_times_s[branch], is_last_step = time_s + step_s / 2, True
        if is_last_step:
            for column in range(len(state)):
                last_state[column] = state[column]

        for mode in range(len(mode_states)):
            mode_states[mode] = next_mode_states[mode]
        for control in range(len(controls)):
            driven = first_control + 3 * control
            emf_vector = step_control(
                controls[control],
                control_states[control],
                compute_space_vector(monitored_currents, driven),
                scale * carrier,
                half_rotation,
                time_s + step_s,
                step_s,
            )
            write_phases(emf_vector, state, first_driven + driven)
        if is_last_step:
            return index + 1
    return stop_index


@jit_internal
def _set_switches(
    circuit: SteppedCircuit, opening_times_s: Array, time_s: float, closed: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], float]:
    """Fill `closed` for the step at `time_s`. Return the monitored branches and the next closing time.

    Those branches are the driven ones, and then the closed ones that will open.
    """
    branches, count = circuit.branches, len(circuit.driven_branches)
    monitored_branches, next_closing_s = np.zeros(count + len(closed), np.int64), math.inf
    for index in range(count):
        monitored_branches[index] = circuit.driven_branches[index]
    for branch in range(len(closed)):
        closed[branch] = branches[CLOSE_S, branch] <= time_s and opening_times_s[branch] == math.inf
        if branches[CLOSE_S, branch] > time_s:
            next_closing_s = min(next_closing_s, branches[CLOSE_S, branch])
        if closed[branch] and branches[OPEN_S, branch] < math.inf:
            monitored_branches[count] = branch
            count += 1
    return monitored_branches[:count], next_closing_s


@jit_internal
def _carry_state(
    stage: SteppedStage, last_state: Array, next_state: Array, next_stage: SteppedStage
) -> Array:
    """Return the state vector of `next_stage`, from those of the last step of `stage` and of the next."""
    state = np.zeros(next_stage.step.shape[1])
    first_state = len(state) - len(next_stage.flux_projection)
    for column in range(first_state):
        state[column] = next_state[column]
    for branch in range(len(stage.midpoint_currents)):
        current = 0.0
        for column in range(len(last_state)):
            current += stage.midpoint_currents[branch, column] * last_state[column]
        for mode in range(len(next_stage.flux_projection)):
            state[first_state + mode] += next_stage.flux_projection[mode, branch] * current
    return state


@jit_entry_point
def solve_stepped_event(
    circuit: SteppedCircuit,
    first_change_s: float,
    steps_per_sample: int,
    output: NDArray[np.float32],
    initial_sine: Array,
    peak_flux: Array,
    control_emfs: Phasors,
) -> bool:
    """Fill `output` (channel, sample), from the steady state at time 0. Return whether it converged.

    Nothing switches, ramps or swings before `first_change_s`. `initial_sine` receives the sine coefficient of
    each meter's steady state, and `control_emfs` the EMF phasors of the controls' branches.
    """
    step_s, omega, port_count = circuit.step_s, circuit.omega, circuit.ports.shape[1]
    margin = KERNEL_RADIUS * steps_per_sample + 1
    end_s = (output.shape[1] * steps_per_sample + margin) * step_s
    first_change_s = min(first_change_s, end_s)
    # Driven branches are only linearised in the steady state, so their circuit is stepped from time 0.
    lead_steps = 2 * margin
    for index in range(len(circuit.driven_branches)):
        if circuit.branches[CLOSE_S, circuit.driven_branches[index]] < 0:
            lead_steps = math.ceil(first_change_s / step_s) + margin
    start_s = first_change_s - (lead_steps + 0.5) * step_s
    step_count = math.ceil((end_s - start_s) / step_s)

    controls = np.zeros((circuit.controls.shape[1], len(circuit.controls)))
    for control in range(len(controls)):
        for column in range(controls.shape[1]):
            controls[control, column] = circuit.controls[column, control]
    control_states = np.zeros((len(controls), CONTROL_STATE_SIZE), np.complex128)
    delays, closed = compute_delays(circuit.ports), np.zeros(circuit.branches.shape[1], np.bool_)
    opening_times_s = np.full(len(closed), math.inf)
    monitored_branches, next_closing_s = _set_switches(circuit, opening_times_s, start_s, closed)
    stage = build_stepped_stage(circuit, closed, monitored_branches, delays.implicit_taps)
    state_phasors, result_phasors, has_converged = solve_steady_state(
        circuit, controls, control_states, stage.step, delays, start_s
    )
    if not has_converged:
        return False
    state, meter_phasors = np.zeros(len(state_phasors)), np.zeros(len(output), np.complex128)
    for column in range(len(state)):
        state[column] = state_phasors[column].real
    for channel in range(len(output)):
        meter_phasors[channel] = result_phasors[port_count + channel] * compute_rotation(-omega * start_s)
        initial_sine[channel] = -meter_phasors[channel].imag
    for index in range(len(control_emfs)):
        column = port_count + 2 + len(circuit.driven_branches) - len(control_emfs) + index
        control_emfs[index] = state_phasors[column] * compute_rotation(-omega * start_s)
    memory = _Memory(
        initialise_history(delays, result_phasors, omega * step_s),
        initialise_nonlinear_states(circuit, state_phasors),
        control_states,
        opening_times_s,
        np.zeros(len(closed)),
        peak_flux,
        np.empty((len(output), step_count), np.float32),
    )

    index = step_count - step_count  # A literal 0 would compile its callees twice.
    while True:
        stop_index = max(index + 1, math.ceil((min(next_closing_s, end_s) - start_s) / step_s))
        workspace = _create_workspace(circuit, stage.step, closed)
        index = _run_stage(
            circuit,
            controls,
            workspace,
            delays,
            memory,
            monitored_branches,
            state,
            start_s,
            index,
            stop_index,
        )
        if not 0 <= index < step_count:
            break
        time_s = start_s + index * step_s
        monitored_branches, next_closing_s = _set_switches(circuit, opening_times_s, time_s, closed)
        next_stage = build_stepped_stage(circuit, closed, monitored_branches, delays.implicit_taps)
        stage, state = next_stage, _carry_state(stage, workspace.last_state, state, next_stage)
    decimate_steps(memory.readings, meter_phasors, start_s, step_s, steps_per_sample, omega, output)
    return index >= 0
