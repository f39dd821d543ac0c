"""A saturating current transformer, after the IEEE PSRC model: a power-law core behind an R-L burden."""

import math

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import jit_entry_point

#: The rms exciting current at the saturation voltage.
_EXCITING_A = 10.0


@jit_entry_point
def apply_ct_saturation(
    current: NDArray[np.float32],
    ratio: float,
    saturation_v: float,
    exponent: float,
    burden_ohm: float,
    burden_h: float,
    remanence: float,
    rated_omega: float,
    initial_charge: float,
    disturbance_index: int,
    step_s: float,
) -> None:
    """Replace the primary `current`, in place, by the secondary current referred to the primary side.

    Flux is in per unit of its peak at `saturation_v`. `initial_charge` is the integral of the steady current
    at time 0. The curve has no hysteresis, so `remanence` is added at the sample `disturbance_index`.
    """
    mean_square = math.exp(math.lgamma(exponent + 0.5) - math.lgamma(exponent + 1)) / math.sqrt(math.pi)
    scale_a = _EXCITING_A / math.sqrt(mean_square)
    linear_flux_limit = math.exp(math.log(1e-7) / exponent)
    per_volt_second = rated_omega / (math.sqrt(2) * saturation_v)
    resistive, inductive = per_volt_second * burden_ohm * step_s / 2, per_volt_second * burden_h

    ideal_a, exciting_a = current[0] / ratio, 0.0
    flux = per_volt_second * (burden_ohm * initial_charge / ratio + burden_h * ideal_a)
    for sample in range(1, len(current)):
        next_ideal_a = current[sample] / ratio
        # The trapezoidal rule gives flux + weight x exciting_a(flux) = target.
        target = (
            flux
            + resistive * (ideal_a + next_ideal_a - exciting_a)
            + inductive * (next_ideal_a - ideal_a + exciting_a)
        )
        if sample == disturbance_index:
            target += remanence
        ideal_a, weight = next_ideal_a, resistive + inductive
        if abs(target) < linear_flux_limit:
            flux, exciting_a = target, 0.0
            continue
        # The curve is convex, so Newton's method converges from any initial value above the root.
        flux_magnitude = abs(target)
        if flux_magnitude > 1:
            flux_magnitude = min(
                flux_magnitude, math.exp(math.log(flux_magnitude / (weight * scale_a)) / exponent)
            )
        correction = math.inf
        while correction > 1e-4:
            exciting_a = scale_a * math.exp(exponent * math.log(flux_magnitude))
            slope = exponent * exciting_a / flux_magnitude
            correction = (flux_magnitude + weight * exciting_a - abs(target)) / (1 + weight * slope)
            flux_magnitude -= correction
            exciting_a -= slope * correction
        flux, exciting_a = math.copysign(flux_magnitude, target), math.copysign(exciting_a, target)
        current[sample] = (ideal_a - exciting_a) * ratio


@jit_entry_point
def apply_ct_phase_error(
    current: NDArray[np.float32], corner_omega: float, initial_charge: float, step_s: float
) -> None:
    """Subtract an unsaturated core's magnetising current from `current`, in place.

    This is a first-order high-pass filter at `corner_omega` rad/s.
    """
    half_step_gain, previous_current = corner_omega * step_s / 2, current[0]
    magnetising_current = corner_omega * initial_charge
    current[0] -= magnetising_current
    for sample in range(1, len(current)):
        magnetising_current = (
            magnetising_current * (1 - half_step_gain) + half_step_gain * (previous_current + current[sample])
        ) / (1 + half_step_gain)
        previous_current = current[sample]
        current[sample] -= magnetising_current
