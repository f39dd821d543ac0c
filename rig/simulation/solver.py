"""The transient solver: computes the waveforms at the meters of one event's circuit.

Between two switchings the currents are a steady sinusoid plus decaying modes, which is exact at any rate.
Saturable cores drive those modes through their flux, found by Newton's method in each step. A switching
conserves the flux linked by every loop that remains.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rig.simulation.cores import (
    compute_core_current,
    compute_flux_derivatives,
    initialise_core_flux,
    solve_flux_change,
)
from rig.simulation.modes import Array, compute_weighted_dot, jit_entry_point, jit_internal
from rig.simulation.stage import (
    CLOSE_S,
    INDUCTANCE,
    OPEN_S,
    RESIDUAL,
    Stage,
    build_stage,
    evaluate_linear_stage,
)

ZERO_CURRENT_A = 1e-6


@jit_internal
def compute_emf_scale(ramp: Array, time_s: float) -> float:
    """Return the factor of every EMF at `time_s`. `ramp` is (start_s, end_s, final factor)."""
    return 1 + (ramp[2] - 1) * min(max((time_s - ramp[0]) / (ramp[1] - ramp[0]), 0.0), 1.0)


@jit_internal
def _compute_step_coefficients(
    stage: Stage, span_s: float, decay_factors: Array, flux_gains: Array, stiffness: Array
) -> None:
    """Fill the coefficients of a step of `span_s`.

    `decay_factors` scale each mode. `flux_gains` and `stiffness` give the effect of a flux change on the
    modes and on the core currents.
    """
    leg_count, mode_count = stage.linkage.shape
    for mode in range(mode_count):
        decay = stage.decay_rates[mode] * span_s
        decay_factors[mode] = math.exp(-decay)
        for leg in range(leg_count):
            flux_gains[leg, mode] = stage.linkage[leg, mode] * (
                (1 - decay_factors[mode]) / decay if decay > 1e-7 else 1.0
            )
    for leg in range(leg_count):
        for other_leg in range(leg_count):
            stiffness[leg, other_leg] = 0.0
            for mode in range(mode_count):
                stiffness[leg, other_leg] += stage.linkage[leg, mode] * flux_gains[other_leg, mode]


@jit_internal
def _open_poles_at_current_zero(
    shapes: Array,
    mode_currents: Array,
    pending_open: NDArray[np.bool_],
    previous_currents: Array,
    opened: NDArray[np.bool_],
) -> bool:
    """Mark in `opened` each branch of `pending_open` whose current crossed zero. Return whether any did.

    A pole opens at the end of the step that contains its zero. Conserving the flux then gives, to second
    order, the currents of an opening at the zero itself.
    """
    has_crossed = False
    for branch in range(len(pending_open)):
        if pending_open[branch]:
            current = 0.0
            for mode in range(len(mode_currents)):
                current += shapes[mode, branch] * mode_currents[mode]
            if abs(current) < ZERO_CURRENT_A or current * previous_currents[branch] < 0:
                opened[branch] = has_crossed = True
            previous_currents[branch] = current
    return has_crossed


@jit_internal
def _integrate_stage(
    stage: Stage,
    cores: Array,
    pending_open: NDArray[np.bool_],
    opened: NDArray[np.bool_],
    ramp: Array,
    transients: Array,
    flux: Array,
    peak_flux: Array,
    carrier: Array,
    output: NDArray[np.float32],
    sample: int,
    time_s: float,
    until_s: float,
    step_s: float,
    omega: float,
) -> tuple[int, float]:
    """Integrate until `until_s`, or a current zero of a branch in `pending_open`.

    Return the next sample index, which is -1 if the cores did not converge, and the time reached.
    """
    shapes, decay_rates, steady, linkage, meter_steady, meter_modes, meter_cores = stage
    leg_count, mode_count = linkage.shape
    decay_factors, flux_gains, stiffness = (
        np.zeros(mode_count),
        np.zeros((leg_count, mode_count)),
        np.zeros((leg_count, leg_count)),
    )
    system, flux_change, target_current, mode_derivatives = (
        np.zeros((leg_count, leg_count + 1)),
        np.zeros(leg_count),
        np.zeros(leg_count),
        np.zeros(mode_count),
    )
    residual_currents, previous_currents, mode_currents = (
        np.zeros(leg_count),
        np.zeros(len(pending_open)),
        np.zeros(mode_count),
    )
    for leg in range(leg_count):
        # The curve has no hysteresis, so the current at the residual flux is subtracted.
        residual_currents[leg] = compute_core_current(cores, leg, cores[RESIDUAL, leg])[0]
    has_pending_open = meters_depend_on_flux = False
    for branch in range(len(pending_open)):
        has_pending_open |= pending_open[branch]
    for channel in range(len(output)):
        for leg in range(leg_count):
            meters_depend_on_flux |= meter_cores[channel, leg] != 0

    emf_scale, cached_span_s, target_s = compute_emf_scale(ramp, time_s), -1.0, time_s
    while sample < output.shape[1]:
        span_s = target_s - time_s  # The first step has zero length: it solves the cores after switching.
        if abs(span_s - cached_span_s) > 1e-9 * step_s:
            _compute_step_coefficients(stage, span_s, decay_factors, flux_gains, stiffness)
            cached_span_s = span_s
        time_s, is_sample_time = target_s, target_s == sample * step_s
        cos = carrier[0, sample] if is_sample_time else math.cos(omega * time_s)
        sin = carrier[1, sample] if is_sample_time else math.sin(omega * time_s)

        scale_change = compute_emf_scale(ramp, time_s) - emf_scale
        emf_scale += scale_change
        for mode in range(mode_count):
            transients[mode] *= decay_factors[mode]
            if scale_change != 0:  # A ramp is approximated by a step at each midpoint.
                midpoint_angle = omega * (time_s - span_s / 2)
                jump = scale_change * (
                    steady[0, mode] * math.cos(midpoint_angle) + steady[1, mode] * math.sin(midpoint_angle)
                )
                transients[mode] -= jump * math.sqrt(decay_factors[mode])
            mode_currents[mode] = transients[mode] + emf_scale * (
                steady[0, mode] * cos + steady[1, mode] * sin
            )

        for leg in range(leg_count):
            current = residual_currents[leg]
            for mode in range(mode_count):
                current += linkage[leg, mode] * mode_currents[mode]
            target_current[leg] = current
        if not solve_flux_change(cores, stiffness, target_current, flux, flux_change, system):
            return -1, time_s
        for leg in range(leg_count):
            flux[leg] += flux_change[leg]
            peak_flux[leg] = max(peak_flux[leg], abs(flux[leg]))
            for mode in range(mode_count):
                transients[mode] -= flux_gains[leg, mode] * flux_change[leg]
                mode_currents[mode] -= flux_gains[leg, mode] * flux_change[leg]

        if (
            has_pending_open
            and _open_poles_at_current_zero(shapes, mode_currents, pending_open, previous_currents, opened)
        ) or time_s >= until_s:
            break

        if is_sample_time:
            if meters_depend_on_flux:
                for mode in range(mode_count):
                    steady_derivative = emf_scale * omega * (steady[1, mode] * cos - steady[0, mode] * sin)
                    mode_derivatives[mode] = steady_derivative - decay_rates[mode] * transients[mode]
                compute_flux_derivatives(stage, cores, flux, mode_derivatives, system)
            for channel in range(len(output)):
                value = emf_scale * (meter_steady[0, channel] * cos + meter_steady[1, channel] * sin)
                for mode in range(mode_count):
                    value += meter_modes[channel, mode] * transients[mode]
                for leg in range(leg_count if meters_depend_on_flux else 0):
                    value += meter_cores[channel, leg] * system[leg, leg_count]
                output[channel, sample] = value
            sample += 1
        target_s = min(sample * step_s, until_s)
    return sample, time_s


@jit_entry_point
def solve_event(
    incidence: Array,
    branches: Array,
    core_branches: NDArray[np.int64],
    cores: Array,
    meters: NDArray[np.int64],
    ramp: Array,
    omega: float,
    step_s: float,
    output: NDArray[np.float32],
    initial_sine: Array,
    peak_flux: Array | None,
) -> bool:
    """Fill `output` (channel, sample), from the steady state at time 0. Return whether the cores converged.

    A meter is (node, first branch, end branch): the current from the node into those branches or, where there
    are none, the node's voltage. `ramp` is (start, end, final factor) of every EMF. Without `peak_flux` there
    may be no core, ramp or opening, and numba then does not compile the integration.
    """
    sample_count, branch_count = output.shape[1], branches.shape[1]
    carrier = np.zeros((2, sample_count))
    cos, sin, step_cos, step_sin = 1.0, 0.0, math.cos(omega * step_s), math.sin(omega * step_s)
    for sample in range(sample_count):
        carrier[0, sample], carrier[1, sample] = cos, sin
        cos, sin = cos * step_cos - sin * step_sin, sin * step_cos + cos * step_sin

    closed, pending_open, opened = (
        np.zeros(branch_count, np.bool_),
        np.zeros(branch_count, np.bool_),
        np.zeros(branch_count, np.bool_),
    )
    currents, flux = np.zeros(branch_count), np.zeros(len(core_branches))
    sample, time_s, is_first_stage = (
        sample_count - sample_count,
        0.0,
        True,
    )  # A literal 0 would compile its callees twice.
    while 0 <= sample < sample_count:
        until_s = ramp[0] if time_s < ramp[0] else ramp[1] if time_s < ramp[1] else math.inf
        needs_integration = len(flux) > 0 or ramp[0] <= time_s < ramp[1]
        for branch in range(branch_count):
            closed[branch] = branches[CLOSE_S, branch] <= time_s and not opened[branch]
            pending_open[branch] = closed[branch] and branches[OPEN_S, branch] <= time_s
            needs_integration |= pending_open[branch]
            for column in range(CLOSE_S, OPEN_S + 1):
                if branches[column, branch] > time_s:
                    until_s = min(until_s, branches[column, branch])
        until_s = min(until_s, sample_count * step_s)

        stage = build_stage(incidence, branches, closed, core_branches, cores, meters, omega)
        transients, emf_scale = np.zeros(len(stage.decay_rates)), compute_emf_scale(ramp, time_s)
        cos, sin = emf_scale * math.cos(omega * time_s), emf_scale * math.sin(omega * time_s)
        if is_first_stage:
            for channel in range(len(initial_sine)):
                initial_sine[channel] = stage.meter_steady[1, channel]
            if peak_flux is not None:
                initialise_core_flux(stage, cores, omega, transients, flux, initial_sine)
        else:
            for mode in range(len(transients)):
                transients[mode] = compute_weighted_dot(
                    branches[INDUCTANCE], stage.mode_shapes[mode], currents
                )
                transients[mode] -= stage.steady[0, mode] * cos + stage.steady[1, mode] * sin
        is_first_stage = False

        if peak_flux is not None and needs_integration:
            sample, time_s = _integrate_stage(
                stage,
                cores,
                pending_open,
                opened,
                ramp,
                transients,
                flux,
                peak_flux,
                carrier,
                output,
                sample,
                time_s,
                until_s,
                step_s,
                omega,
            )
        else:
            stop = sample
            while stop * step_s < until_s:
                stop += 1
            evaluate_linear_stage(
                stage, transients, emf_scale, carrier, output, sample, stop, sample * step_s - time_s, step_s
            )
            for mode in range(len(transients)):
                transients[mode] *= math.exp(-stage.decay_rates[mode] * (until_s - time_s))
            sample, time_s = stop, until_s

        emf_scale = compute_emf_scale(ramp, time_s)
        cos, sin = emf_scale * math.cos(omega * time_s), emf_scale * math.sin(omega * time_s)
        currents = np.zeros(branch_count)
        for mode in range(len(transients)):
            value = transients[mode] + stage.steady[0, mode] * cos + stage.steady[1, mode] * sin
            for branch in range(branch_count):
                currents[branch] += stage.mode_shapes[mode, branch] * value
    return sample >= 0
