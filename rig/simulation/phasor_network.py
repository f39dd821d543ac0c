"""The steady state of one event's circuit as phasors: node voltages, branch currents and fault currents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from rig.simulation.circuit import PhasorModel
from rig.simulation.lines import CLARKE

type Phasors = NDArray[np.complex128]

#: A conductance from every node to earth, which defines the voltage of an unearthed subnetwork.
_LEAKAGE_S = 1e-10


@dataclass(frozen=True)
class FaultCurrents:
    """The symmetrical rms currents of bolted faults at one bus, and the bus's Thevenin impedances."""

    three_phase_a: float
    phase_to_phase_a: float
    phase_to_earth_a: float
    z1_ohm: complex
    z0_ohm: complex


def _factorise_tableau(incidence: NDArray[np.float64], impedance: Phasors) -> SuperLU:
    """Factorise the equations for node voltages and branch currents, which allows a zero impedance."""
    leakage, terminals = _LEAKAGE_S * sparse.eye_array(len(incidence)), sparse.csc_array(incidence)
    tableau = sparse.block_array([[leakage, terminals], [-terminals.T, sparse.csc_array(impedance)]])
    return splu(sparse.csc_array(tableau, dtype=complex))


class PhasorNetwork:
    """The solution of a `PhasorModel`. Phasors are rms values.

    Each of `current_source_branches` keeps its current during a fault, and so adds nothing to it.
    """

    def __init__(self, model: PhasorModel, current_source_branches: Sequence[int] = ()) -> None:
        self._incidence = model.incidence
        self._node_count = len(model.incidence)
        self._factors = _factorise_tableau(model.incidence, model.impedance)
        sources = np.concatenate([np.zeros(self._node_count), model.emf / math.sqrt(2)]).astype(complex)
        self.voltages, self._currents = np.split(self._factors.solve(sources), [self._node_count])
        if current_source_branches:
            incidence = model.incidence.copy()
            incidence[:, list(current_source_branches)] = 0
            self._factors = _factorise_tableau(incidence, model.impedance)

    def compute_currents(self, nodes: NDArray[np.int64], branches: range) -> Phasors:
        """Return the current from each of `nodes` into `branches`."""
        return self._incidence[np.ix_(nodes, branches)] @ self._currents[branches]

    def compute_fault_currents(self, nodes: NDArray[np.int64]) -> FaultCurrents:
        """Return the currents of ABC, BC and AG faults at the bus whose phases are `nodes`."""
        injections = np.zeros((self._factors.shape[0], 3), complex)
        injections[nodes] = CLARKE.T
        # In Clarke components, the huge zero-sequence impedance of an unearthed bus leaves the others exact.
        impedance = CLARKE @ self._factors.solve(injections)[nodes]
        voltages, phase_a = CLARKE @ self.voltages[nodes], CLARKE[:, 0]
        three_phase = CLARKE[:2].T @ np.linalg.solve(impedance[:2, :2], voltages[:2])
        return FaultCurrents(
            three_phase_a=float(np.abs(three_phase).max()),
            phase_to_phase_a=float(abs(voltages[1] / impedance[1, 1]) / math.sqrt(2)),
            phase_to_earth_a=float(abs(phase_a @ voltages / (phase_a @ impedance @ phase_a))),
            z1_ohm=complex(np.trace(impedance[:2, :2]) / 2),
            z0_ohm=complex(impedance[2, 2]),
        )
