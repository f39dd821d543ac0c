"""From the solver's steps to the samples of a record.

Point samples of a wave front would alias, so the steps pass through a Catmull-Rom kernel that spans two
samples on either side. It loses about 1 % at a sixth of the sample rate, and has no delay.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import jit_internal
from rig.simulation.stepped.algebra import Phasors, compute_rotation

KERNEL_RADIUS = 2


@jit_internal
def _compute_kernel(distance: float) -> float:
    if distance < 1:
        return (1.5 * distance - 2.5) * distance**2 + 1
    return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2


@jit_internal
def decimate_steps(
    readings: NDArray[np.float32],
    phasors: Phasors,
    start_s: float,
    step_s: float,
    steps_per_sample: int,
    omega: float,
    output: NDArray[np.float32],
) -> None:
    """Fill `output` (channel, sample) from `readings` (channel, step), whose first step is at `start_s`.

    Earlier samples are the steady state `phasors`, which refer to time 0.
    """
    tap_count, origin = 2 * KERNEL_RADIUS * steps_per_sample, -start_s / step_s
    first_step = math.floor(origin) + 1 - tap_count // 2  # That of sample 0.
    steady_count = min(max(-(first_step // steps_per_sample), 0), output.shape[1])
    carrier, rotation = 1 + 0j, compute_rotation(omega * step_s * steps_per_sample)
    for sample in range(steady_count):
        for channel in range(len(output)):
            output[channel, sample] = (phasors[channel] * carrier).real
        carrier *= rotation

    filtered_count = output.shape[1] - steady_count
    polyphase = np.zeros(filtered_count + 2 * KERNEL_RADIUS - 1, np.float32)
    for channel in range(len(output) if filtered_count else 0):
        row = output[channel, steady_count:]
        for sample in range(filtered_count):
            row[sample] = 0
        for phase in range(steps_per_sample):
            source = readings[channel, first_step + steady_count * steps_per_sample + phase :]
            for sample in range(len(polyphase)):
                polyphase[sample] = source[np.uint64(sample * steps_per_sample)]
            for tap in range(2 * KERNEL_RADIUS):
                distance = abs(first_step + phase - origin + tap * steps_per_sample) / steps_per_sample
                weight, shifted = np.float32(_compute_kernel(distance) / steps_per_sample), polyphase[tap:]
                for sample in range(filtered_count):
                    row[sample] += weight * shifted[sample]
