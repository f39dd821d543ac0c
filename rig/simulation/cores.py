"""Saturable transformer cores: the magnetising curve, and the flux that a network's modes drive."""

import math

import numpy as np

from rig.simulation.modes import Array, jit_inline, jit_internal
from rig.simulation.stage import KNEE, LINEAR_SLOPE, RESIDUAL, SATURATED_SLOPE, Stage

KNEE_ROUNDING_PU = 0.02
_FLUX_TOLERANCE_PU = 5e-4  # Newton's last correction; the remaining error is about its square.
_MAX_ITERATIONS = 50


@jit_inline
def solve_in_place(system: Array) -> None:
    """Solve the positive definite augmented matrix `system`. The solution replaces its last column."""
    size = len(system)
    for pivot in range(size):
        inverse = 1 / system[pivot, pivot]
        for column in range(pivot + 1, size + 1):
            system[pivot, column] *= inverse
            for row in range(size):
                if row != pivot:
                    system[row, column] -= system[row, pivot] * system[pivot, column]


@jit_inline
def compute_core_current(cores: Array, leg: int, flux: float) -> tuple[float, float]:
    """Return the magnetising current of core `leg` at `flux`, and its derivative.

    The curve is two straight lines joined by a hyperbola.
    """
    linear_slope, saturated_slope, knee = (
        cores[LINEAR_SLOPE, leg],
        cores[SATURATED_SLOPE, leg],
        cores[KNEE, leg],
    )
    upper_distance = math.sqrt((flux - knee) ** 2 + KNEE_ROUNDING_PU**2)
    lower_distance = math.sqrt((flux + knee) ** 2 + KNEE_ROUNDING_PU**2)
    current = linear_slope * flux + saturated_slope * (flux + (upper_distance - lower_distance) / 2)
    return current, linear_slope + saturated_slope * (
        1 + ((flux - knee) / upper_distance - (flux + knee) / lower_distance) / 2
    )


@jit_internal
def initialise_core_flux(
    stage: Stage, cores: Array, omega: float, transients: Array, flux: Array, initial_sine: Array
) -> None:
    """Set `flux` to the steady state of the unsaturated cores, and add their current to `transients`.

    `initial_sine` is the sine coefficient of each meter's steady state, and is corrected too.
    """
    leg_count = len(flux)
    system = np.zeros((2 * leg_count, 2 * leg_count + 1))
    for leg in range(leg_count):
        system[leg, leg] = system[leg_count + leg, leg_count + leg] = cores[LINEAR_SLOPE, leg]
        for mode in range(len(transients)):
            system[leg, 2 * leg_count] += stage.linkage[leg, mode] * stage.steady[0, mode]
            system[leg_count + leg, 2 * leg_count] += stage.linkage[leg, mode] * stage.steady[1, mode]
            gain = stage.linkage[leg, mode] * omega / (stage.decay_rates[mode] ** 2 + omega**2)
            for other_leg in range(leg_count):
                system[leg, other_leg] += gain * omega * stage.linkage[other_leg, mode]
                system[leg_count + leg, leg_count + other_leg] += (
                    gain * omega * stage.linkage[other_leg, mode]
                )
                system[leg, leg_count + other_leg] += (
                    gain * stage.decay_rates[mode] * stage.linkage[other_leg, mode]
                )
                system[leg_count + leg, other_leg] -= (
                    gain * stage.decay_rates[mode] * stage.linkage[other_leg, mode]
                )
    solve_in_place(system)
    for leg in range(leg_count):
        cos, sin = system[leg, 2 * leg_count], system[leg_count + leg, 2 * leg_count]
        flux[leg] = cos + cores[RESIDUAL, leg]
        for mode in range(len(transients)):
            rate = stage.decay_rates[mode]
            gain = stage.linkage[leg, mode] * omega / (rate**2 + omega**2)
            transients[mode] -= gain * (omega * cos + rate * sin)
            for channel in range(len(initial_sine)):
                initial_sine[channel] -= stage.meter_modes[channel, mode] * gain * (omega * sin - rate * cos)


@jit_inline
def solve_flux_change(
    cores: Array, stiffness: Array, target_current: Array, flux: Array, flux_change: Array, system: Array
) -> bool:
    """Solve core_current(flux + flux_change) + stiffness x flux_change = target_current by Newton's method.

    `flux_change` holds the initial estimate and the result; `system` is scratch. Return whether it converged.
    """
    leg_count = len(flux)
    for _ in range(_MAX_ITERATIONS):
        for leg in range(leg_count):
            current, slope = compute_core_current(cores, leg, flux[leg] + flux_change[leg])
            for other_leg in range(leg_count):
                system[leg, other_leg] = stiffness[leg, other_leg]
                current += stiffness[leg, other_leg] * flux_change[other_leg]
            system[leg, leg] += slope
            system[leg, leg_count] = target_current[leg] - current
        solve_in_place(system)
        correction = 0.0
        for leg in range(leg_count):
            flux_change[leg] += system[leg, leg_count]
            correction += abs(system[leg, leg_count]) / leg_count
        if correction < _FLUX_TOLERANCE_PU:
            return True
    return False


@jit_internal
def compute_flux_derivatives(
    stage: Stage, cores: Array, flux: Array, mode_derivatives: Array, system: Array
) -> None:
    """Write the time derivative of each core's `flux` into the last column of `system`.

    `mode_derivatives` are the modes' derivatives at constant flux.
    """
    leg_count, mode_count = stage.linkage.shape
    for leg in range(leg_count):
        for other_leg in range(leg_count + 1):
            system[leg, other_leg] = 0.0
        system[leg, leg] = compute_core_current(cores, leg, flux[leg])[1]
        for mode in range(mode_count):
            system[leg, leg_count] += stage.linkage[leg, mode] * mode_derivatives[mode]
            for other_leg in range(leg_count):
                system[leg, other_leg] += stage.linkage[leg, mode] * stage.linkage[other_leg, mode]
    solve_in_place(system)
