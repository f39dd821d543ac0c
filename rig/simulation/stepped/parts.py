"""The parts of a batch's circuit that need time steps. Every value is a number or has one entry per event."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.simulation.circuit_tables import CircuitTables, build_table
from rig.simulation.modes import Array
from rig.simulation.stage import RESISTANCE
from rig.simulation.stepped.solver import solve_stepped_event
from rig.simulation.stepped.tables import (
    CONTROL_PARAMETER_COUNT,
    DELAY_STEPS,
    FAR_PORT,
    PORT_BRANCH,
    REFLECTION,
    WAVE_OHM,
    SteppedCircuit,
)

#: The trapezoidal rule detunes a line's ringing by the square of the step. This keeps voltages within 2 %.
MAX_STEP_S = 14e-6
#: Slightly above the trapezoidal rule, so that a shorted capacitor does not oscillate from step to step.
#: At 50 Hz it adds a loss factor of 0.00002, a tenth of a real capacitor's.
_CAPACITOR_THETA = 0.504
#: Likewise for the voltage of a core that leaves saturation.
_CORE_THETA = 0.55


@dataclass(frozen=True)
class SteppedSolver:
    """Solves the events of one batch. The first axis of each table is the event."""

    tables: CircuitTables
    ports: Array
    driven_branches: NDArray[np.int64]
    arcs: Array
    controls: Array
    step_s: float
    steps_per_sample: int
    #: The steady EMF phasors of the controls' branches in the event solved last.
    control_emfs: NDArray[np.complex128]

    def solve_event(
        self,
        event: int,
        omega: float,
        first_change_s: float,
        output: NDArray[np.float32],
        initial_sine: Array,
        peak_flux: Array,
    ) -> bool:
        """Call `solve_stepped_event` for `event`, and return whether it converged."""
        tables = self.tables
        circuit = SteppedCircuit(
            tables.build_incidence(event),
            tables.branches[event],
            tables.meters,
            self.ports[event],
            self.driven_branches,
            tables.cores[event],
            self.arcs[event],
            self.controls[event],
            tables.ramps[event],
            float(omega),
            self.step_s,
            _CORE_THETA if len(tables.core_branches) else 0.5,
        )
        return solve_stepped_event(
            circuit, first_change_s, self.steps_per_sample, output, initial_sine, peak_flux, self.control_emfs
        )


@dataclass
class SteppedParts:
    event_count: int
    #: Rows of the table of ports, with the delay in seconds.
    line_ports: list[tuple[Any, ...]] = field(default_factory=list)
    #: The branch and the capacitance in farads.
    capacitors: list[tuple[int, Any]] = field(default_factory=list)
    #: By branch: its row of the table of arcs.
    arcs: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    #: By the first of three branches: its row of the table of controls.
    controls: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    #: The earliest time at which a control departs from the steady state of its own accord.
    first_change_s: Any = math.inf

    def __bool__(self) -> bool:
        return bool(self.line_ports or self.capacitors or self.arcs or self.controls)

    @property
    def control_branches(self) -> list[int]:
        return [first + phase for first in self.controls for phase in range(3)]

    def create_solver(self, tables: CircuitTables, sample_period_s: float) -> SteppedSolver:
        """Return the solver of the circuit `tables`, whose step divides `sample_period_s`."""
        steps_per_sample = math.ceil(sample_period_s / MAX_STEP_S - 1e-9)
        step_s, branches = sample_period_s / steps_per_sample, tables.branches.copy()
        port_rows = [(*row[:-1], row[-1] / step_s) for row in self.line_ports]
        for branch, farads in self.capacitors:
            branches[:, RESISTANCE, branch] += _CAPACITOR_THETA * step_s / farads
            port_rows.append((branch, len(port_rows), step_s / farads, 0, 1))
        return SteppedSolver(
            replace(tables, branches=branches),
            build_table(port_rows, DELAY_STEPS + 1, self.event_count),
            np.array([*tables.core_branches, *self.arcs, *self.control_branches], np.int64),
            build_table(list(self.arcs.values()), 3, self.event_count),
            build_table(list(self.controls.values()), 1 + CONTROL_PARAMETER_COUNT, self.event_count),
            step_s,
            steps_per_sample,
            np.zeros(len(self.control_branches), complex),
        )

    def compute_control_emfs(self, tables: CircuitTables, omega: float) -> NDArray[np.complex128]:
        """Return the steady EMF phasors of `control_branches` in the first event."""
        solver, output = self.create_solver(tables, MAX_STEP_S), np.empty((len(tables.meters), 1), np.float32)
        if not solver.solve_event(
            0, omega, 0.0, output, np.empty(len(output)), np.zeros(tables.cores.shape[2])
        ):
            raise ArithmeticError(0)
        return solver.control_emfs

    def add_port_impedances(self, impedance: NDArray[np.complex128], omega: float) -> None:
        """Add the first event's capacitors and line ends to the branch `impedance` matrix at `omega`."""
        for branch, farads in self.capacitors:
            impedance[branch, branch] += 1 / (1j * omega * np.ravel(farads)[0])
        ports = build_table(self.line_ports, DELAY_STEPS + 1, self.event_count)[0]
        for port in range(0, ports.shape[1], 2):
            angle, reflection = omega * ports[DELAY_STEPS, port], ports[REFLECTION, port]
            own, far = reflection * np.sinc(angle / np.pi), 1 - reflection
            transfer = np.array([[own, far], [far, own]]) * np.exp(-1j * angle)
            ends = ports[PORT_BRANCH, [port, int(ports[FAR_PORT, port])]].astype(int)
            impedance[np.ix_(ends, ends)] += np.linalg.solve(
                np.eye(2) - transfer, transfer * ports[WAVE_OHM, port]
            )
