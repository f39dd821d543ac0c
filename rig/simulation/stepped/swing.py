"""The angle of a source that swings against the others."""

import math

from rig.simulation.modes import Array, jit_internal

#: Parameters. An amplitude of 0 stands for a constant slip. The EMF is the source's phasor of phase A.
START_S, SWING_OMEGA, AMPLITUDE_RAD, EMF_REAL, EMF_IMAG = range(1, 6)


@jit_internal
def compute_swing_emf(parameters: Array, carrier: complex, time_s: float) -> complex:
    """Return what the swing adds to the source's EMF at `time_s`. `carrier` is exp(j omega `time_s`)."""
    angle = parameters[SWING_OMEGA] * max(time_s - parameters[START_S], 0.0)
    if parameters[AMPLITUDE_RAD] != 0:
        angle = parameters[AMPLITUDE_RAD] * (1 - math.cos(angle)) / 2
    emf = complex(parameters[EMF_REAL], parameters[EMF_IMAG])
    return emf * carrier * complex(math.cos(angle) - 1, math.sin(angle))
