"""A network between two switching operations: a steady sinusoid plus decaying modes, at each meter."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array, compute_weighted_dot, diagonalise_loops, find_loops, jit_internal

#: Columns of the table of branches, and of the table of cores.
RESISTANCE, INDUCTANCE, EMF_COS, EMF_SIN, CLOSE_S, OPEN_S = range(6)
RATED_FLUX, LINEAR_SLOPE, SATURATED_SLOPE, KNEE, RESIDUAL = range(5)


class Stage(NamedTuple):
    """The modal solution between two switching operations.

    A steady part has the shape (2, ...): the coefficients of cos(omega t) and sin(omega t).
    """

    mode_shapes: Array  # (mode, branch)
    decay_rates: Array  # (mode,)
    steady: Array  # (2, mode), at constant flux in every core
    linkage: Array  # (core, mode)
    meter_steady: Array  # (2, channel)
    meter_modes: Array  # (channel, mode)
    meter_cores: Array  # (channel, core), per unit of flux a second


@jit_internal
def list_voltage_probes(meters: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the node of each of `meters` that measures a voltage, and -1 for a current."""
    probes = np.empty(len(meters), np.int64)
    for channel in range(len(meters)):
        probes[channel] = meters[channel, 0] if meters[channel, 1] == meters[channel, 2] else -1
    return probes


@jit_internal
def build_stage(
    incidence: Array,
    branches: Array,
    closed: NDArray[np.bool_],
    core_branches: NDArray[np.int64],
    cores: Array,
    meters: NDArray[np.int64],
    omega: float,
) -> Stage:
    """Return the modal solution of the network with the `closed` branches, at the angular frequency
    `omega`.
    """
    shapes, paths = find_loops(incidence, closed, list_voltage_probes(meters))
    decay_rates = diagonalise_loops(shapes, branches[RESISTANCE], branches[INDUCTANCE])
    mode_count, channel_count, leg_count = len(decay_rates), len(meters), len(core_branches)

    steady, linkage = np.zeros((2, mode_count)), np.zeros((leg_count, mode_count))
    for mode in range(mode_count):
        cos = sin = 0.0
        for branch in range(len(closed)):
            cos += shapes[mode, branch] * branches[EMF_COS, branch]
            sin += shapes[mode, branch] * branches[EMF_SIN, branch]
        steady[0, mode] = (decay_rates[mode] * cos - omega * sin) / (decay_rates[mode] ** 2 + omega**2)
        steady[1, mode] = (decay_rates[mode] * sin + omega * cos) / (decay_rates[mode] ** 2 + omega**2)
        for leg in range(leg_count):
            linkage[leg, mode] = shapes[mode, core_branches[leg]] * cores[RATED_FLUX, leg]

    meter_steady, meter_modes = np.zeros((2, channel_count)), np.zeros((channel_count, mode_count))
    meter_cores = np.zeros((channel_count, leg_count))
    for channel in range(channel_count):
        for branch in range(len(closed)):
            meter_steady[0, channel] -= paths[channel, branch] * branches[EMF_COS, branch]
            meter_steady[1, channel] -= paths[channel, branch] * branches[EMF_SIN, branch]
        for leg in range(leg_count):
            meter_cores[channel, leg] = paths[channel, core_branches[leg]] * cores[RATED_FLUX, leg]
        for mode in range(mode_count):
            current_gain = compute_weighted_dot(branches[RESISTANCE], paths[channel], shapes[mode])
            derivative_gain = compute_weighted_dot(branches[INDUCTANCE], paths[channel], shapes[mode])
            for branch in range(meters[channel, 1], meters[channel, 2]):
                current_gain += incidence[meters[channel, 0], branch] * shapes[mode, branch]
            meter_steady[0, channel] += (
                current_gain * steady[0, mode] + derivative_gain * omega * steady[1, mode]
            )
            meter_steady[1, channel] += (
                current_gain * steady[1, mode] - derivative_gain * omega * steady[0, mode]
            )
            meter_modes[channel, mode] = current_gain - derivative_gain * decay_rates[mode]
            for leg in range(leg_count):
                meter_cores[channel, leg] -= derivative_gain * linkage[leg, mode]
    return Stage(shapes, decay_rates, steady, linkage, meter_steady, meter_modes, meter_cores)


@jit_internal
def evaluate_linear_stage(
    stage: Stage,
    transients: Array,
    emf_scale: float,
    carrier: Array,
    output: NDArray[np.float32],
    start: int,
    stop: int,
    offset_s: float,
    step_s: float,
) -> None:
    """Write the samples from `start` up to `stop` of a linear network into `output`.

    `transients` are the mode amplitudes `offset_s` before the first sample. `emf_scale` scales the sources.
    """
    cos, sin = carrier[0, start:stop], carrier[1, start:stop]
    for channel in range(len(output)):
        row = output[channel, start:stop]
        cos_gain, sin_gain = (
            emf_scale * stage.meter_steady[0, channel],
            emf_scale * stage.meter_steady[1, channel],
        )
        for sample in range(len(row)):
            row[sample] = cos_gain * cos[sample] + sin_gain * sin[sample]
    decay_curve = np.empty(stop - start, np.float32)
    for mode in range(len(transients)):
        value, factor = (
            math.exp(-stage.decay_rates[mode] * offset_s),
            math.exp(-stage.decay_rates[mode] * step_s),
        )
        length = 0
        while length < len(decay_curve) and value > 1e-9 and abs(transients[mode]) > 1e-12:
            decay_curve[length] = value
            value *= factor
            length += 1
        for channel in range(len(output)):
            row = output[channel, start:stop]
            weight = np.float32(stage.meter_modes[channel, mode] * transients[mode])
            for sample in range(length):
                row[sample] += weight * decay_curve[sample]
