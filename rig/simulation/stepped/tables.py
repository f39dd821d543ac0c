"""The input of the stepped solver for one event, and the layout of its state vector."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array

#: Columns of the table of ports. A port is a resistive branch with the back EMF e, and sends the wave
#: a = e + WAVE_OHM x i. Then e = (1 - REFLECTION) x (a of FAR_PORT, delayed by DELAY_STEPS) + REFLECTION x
#: (the mean of its own a over twice that delay): a resistance that is spread along a line reflects like this.
PORT_BRANCH, FAR_PORT, WAVE_OHM, REFLECTION, DELAY_STEPS = range(5)
#: Columns of the table of arcs.
ARC_LENGTH_M, ARC_V_PER_M, ARC_TIME_CONSTANT_S = range(3)
#: The table of controls has the kind in column 0, and then up to this many parameters.
CONTROL_PARAMETER_COUNT = 7


class SteppedCircuit(NamedTuple):
    """One event's circuit. Tables have the shape (column, row).

    The state vector is: the delayed EMF of each port, cos(omega t) and sin(omega t), the EMF of each driven
    branch, and the history term of each mode that is not algebraic.
    """

    incidence: Array
    branches: Array
    meters: NDArray[np.int64]
    ports: Array
    #: The branches of the cores, then those of the arcs, then three for each control.
    driven_branches: NDArray[np.int64]
    cores: Array
    arcs: Array
    controls: Array
    #: Start, end and final factor of every source's EMF.
    ramp: Array
    omega: float
    step_s: float
    #: The weight of the new derivative in an integration step: 0.5 is the trapezoidal rule.
    theta: float
