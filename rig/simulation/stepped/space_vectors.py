"""Amplitude-invariant space vectors, in which the controls work."""

import cmath
import math

from rig.simulation.modes import Array, jit_inline

#: The axis of phase B. That of phase C is its conjugate.
PHASE_B_AXIS = cmath.exp(2j * math.pi / 3)


@jit_inline
def compute_space_vector(values: Array, first_index: int) -> complex:
    """Return the space vector of the three phases in `values` from `first_index` on."""
    a, b, c = values[first_index], values[first_index + 1], values[first_index + 2]
    return complex((2 * a - b - c) / 3, (b - c) / math.sqrt(3))


@jit_inline
def write_phases(vector: complex, values: Array, first_index: int) -> None:
    """Write the three phases of `vector` into `values` from `first_index` on."""
    values[first_index] = vector.real
    values[first_index + 1] = (vector * PHASE_B_AXIS.conjugate()).real
    values[first_index + 2] = (vector * PHASE_B_AXIS).real
