"""A batch of events as one circuit: uncoupled R-L branches between weighted nodes, cores and meters.

Every value is a number or has one entry for each event. A node need not be electrical: where the weights
are turns, it balances the ampere-turns of a transformer's leg.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.simulation import solver
from rig.simulation.circuit_tables import CircuitTables, build_table
from rig.simulation.ct import apply_ct_phase_error, apply_ct_saturation
from rig.simulation.stage import (
    CLOSE_S,
    EMF_COS,
    EMF_SIN,
    INDUCTANCE,
    KNEE,
    LINEAR_SLOPE,
    OPEN_S,
    RATED_FLUX,
    RESISTANCE,
)
from rig.simulation.stepped.parts import SteppedParts

EARTH = -1
#: Every branch has at least this reactance, so that no loop is without inductance.
STRAY_OHM = 1e-6
#: Switching at time 0 still follows the steady state from which a record starts.
_MIN_SWITCHING_TIME_S = 1e-9

#: A node, and the fraction of the branch's current that leaves it.
Terminal = tuple[Any, Any]


@dataclass(frozen=True)
class ChannelFilter:
    """Changes a measured waveform in place."""

    #: Takes the waveform, one event's parameters, the sine coefficient of its steady state, omega and step_s.
    function: Callable[[NDArray[np.float32], NDArray[np.float64], float, float, float], None]
    parameters: tuple[Any, ...]


@dataclass(frozen=True)
class Channel:
    """One measured current or voltage."""

    name: str
    node: int
    #: The branches whose current is measured; empty for a voltage.
    branches: range
    gain: Any
    noise_rms: Any
    #: Ratio, saturation voltage, exponent, burden resistance and inductance, and remanence.
    ct: tuple[Any, ...] | None = None
    #: The phase error at the rated frequency.
    lead_deg: Any = 0.0
    #: Primary over secondary, if stated.
    ratio: Any = None
    #: Applied in this order, after the CT.
    filters: tuple[ChannelFilter, ...] = ()


@dataclass(frozen=True)
class PhasorModel:
    """One event's circuit at one frequency: impedance @ currents = incidence.T @ voltages + emf."""

    #: (node, branch), without the earth node. The column of an open branch is zero.
    incidence: NDArray[np.float64]
    #: (branch, branch), in ohms.
    impedance: NDArray[np.complex128]
    #: Peak phasors at time 0.
    emf: NDArray[np.complex128]


class Circuit:
    """The branches, cores and channels of `event_count` events that share one topology."""

    def __init__(self, event_count: int, rated_hz: float) -> None:
        self.event_count, self.rated_omega = event_count, 2 * math.pi * rated_hz
        self.channels: list[Channel] = []
        #: Start, end and final level of a ramp of every EMF.
        self.ramp: tuple[Any, Any, Any] = (1e9, 2e9, 1.0)
        self.buses: dict[str, NDArray[np.int64]] = {}
        self.stepped = SteppedParts(event_count)
        self._node_count = 0
        self._branches: list[tuple[Any, ...]] = []
        self._terminals: list[tuple[int, Any, Any]] = []
        self._cores: list[tuple[Any, ...]] = []
        self._core_branches: list[int] = []

    @property
    def branch_count(self) -> int:
        return len(self._branches)

    @property
    def core_count(self) -> int:
        return len(self._cores)

    def add_nodes(self, count: int) -> NDArray[np.int64]:
        """Return the indices of `count` new nodes."""
        self._node_count += count
        return np.arange(self._node_count - count, self._node_count)

    def get_or_add_bus(self, name: str) -> NDArray[np.int64]:
        """Return the three nodes of the bus `name`, which is created on first use."""
        if name not in self.buses:
            self.buses[name] = self.add_nodes(3)
        return self.buses[name]

    def add_branch(
        self,
        terminals: Sequence[Terminal],
        ohm: Any = 0.0,
        *,
        emf: Any = 0.0,
        close_s: Any = -math.inf,
        open_s: Any = math.inf,
    ) -> None:
        """Add a branch between `terminals`, which opens at its first current zero from `open_s` on.

        `ohm` is the complex impedance at the rated frequency, and `emf` the peak phasor at time 0.
        """
        self._terminals += [(self.branch_count, node, weight) for node, weight in terminals]
        inductance = (np.imag(ohm) + STRAY_OHM) / self.rated_omega
        self._branches.append((np.real(ohm), inductance, np.real(emf), -np.imag(emf), close_s, open_s))

    def add_coupled_branches(
        self,
        starts: Any,
        ends: Any,
        z1_ohm: Any,
        z0_ohm: Any,
        emfs: Any = (0, 0, 0),
        return_node: int = EARTH,
    ) -> None:
        """Add three phases with the sequence impedances `z1_ohm` and `z0_ohm`.

        A fourth branch carries the sum of their currents through (Z0 - Z1) / 3 to `return_node`.
        """
        (sum_node,) = self.add_nodes(1)
        for start, end, emf in zip(starts, ends, emfs, strict=True):
            self.add_branch([(start, 1), (end, -1), (sum_node, -1)], z1_ohm, emf=emf)
        self.add_branch([(sum_node, 1), (return_node, -1)], (z0_ohm - z1_ohm) / 3)

    def add_wave_line(self, ends: Sequence[Sequence[Terminal]], ohm: Any, farads: Any) -> None:
        """Add one mode of a travelling-wave line between two `ends`, with the totals `ohm` and `farads`.

        Its losses are exact to first order in resistance over surge impedance. The term added to that
        impedance makes the series impedance exact at low frequencies, whatever the resistance.
        """
        resistance, first_port = np.real(ohm), len(self.stepped.line_ports)
        surge_ohm = np.sqrt(np.imag(ohm) / self.rated_omega / farads + resistance**2 / 6)
        reflection = resistance / (resistance + 2 * surge_ohm)
        for terminals, far_port in zip(ends, (first_port + 1, first_port), strict=True):
            port = (self.branch_count, far_port, 2 * surge_ohm, reflection, surge_ohm * farads)
            self.stepped.line_ports.append(port)
            self.add_branch(terminals, surge_ohm)

    def get_emf(self, branch: int) -> Any:
        """Return the peak phasor of the EMF of `branch` at time 0."""
        return self._branches[branch][EMF_COS] - 1j * self._branches[branch][EMF_SIN]

    def add_core(
        self, node: int, peak_v: Any, x_ohm: Any, saturated_ohm: Any, knee_pu: Any, residual_pu: Any
    ) -> None:
        """Add a saturable core at `node`, with the reactances `x_ohm` below its knee and `saturated_ohm`
        above.
        """
        flux = peak_v / self.rated_omega
        self._core_branches.append(self.branch_count)
        self._cores.append((flux, flux * peak_v / x_ohm, flux * peak_v / saturated_ohm, knee_pu, residual_pu))
        self.add_branch([(node, 1)])

    def _build_array(
        self, rows: Sequence[Sequence[Any]], column_count: int, dtype: type = np.float64
    ) -> NDArray[Any]:
        return build_table(rows, column_count, self.event_count, dtype)

    def build_tables(self) -> CircuitTables:
        branches = self._build_array(self._branches, 6)
        times_s = branches[:, CLOSE_S:]
        np.maximum(times_s, _MIN_SWITCHING_TIME_S, out=times_s, where=np.isfinite(times_s))
        # Row 0 of the incidence matrix is the earth node.
        flat_indices = [((node + 1) * self.branch_count + branch,) for branch, node, _ in self._terminals]
        meters = [(channel.node, channel.branches.start, channel.branches.stop) for channel in self.channels]
        return CircuitTables(
            node_count=self._node_count,
            incidence_indices=self._build_array(flat_indices, 1, np.int64)[:, 0],
            incidence_weights=self._build_array([(weight,) for *_, weight in self._terminals], 1)[:, 0],
            branches=branches,
            core_branches=np.array(self._core_branches, np.int64),
            cores=self._build_array(self._cores, 5),
            meters=np.array(meters, np.int64).reshape(-1, 3),
            ramps=self._build_array([self.ramp], 3)[:, :, 0],
        )

    def build_phasor_model(self, frequency_hz: float) -> PhasorModel:
        """Return the first event's circuit before its first switching, with each core below its knee.

        A machine is its EMF in that state, behind its transient impedance.
        """
        omega, tables = 2 * math.pi * frequency_hz, self.build_tables()
        branches, cores = tables.branches[0], tables.cores[0]
        ohms = branches[RESISTANCE] + 1j * omega * branches[INDUCTANCE]
        ohms[self._core_branches] += 1j * omega * cores[RATED_FLUX] ** 2 / cores[LINEAR_SLOPE]
        impedance, emf = np.diag(ohms), branches[EMF_COS] - 1j * branches[EMF_SIN]
        self.stepped.add_port_impedances(impedance, omega)
        if self.stepped.controls:
            emf[self.stepped.control_branches] += self.stepped.compute_control_emfs(tables, omega)
        is_closed = branches[CLOSE_S] == -math.inf
        return PhasorModel(tables.build_incidence(0) * is_closed, impedance, emf * is_closed)

    def solve_events(
        self,
        frequency_hz: NDArray[np.float64],
        rate_hz: float,
        substeps: int,
        outputs: Sequence[NDArray[np.float32]],
    ) -> NDArray[np.float64]:
        """Fill `outputs`, one array (channel, sample) per event. Return the peak flux over the knee flux, by
        (event, core).

        Raise ArithmeticError with the index of an event that has no solution.
        """
        tables = self.build_tables()
        gains = self._build_array([(channel.gain,) for channel in self.channels], 1, np.float32)
        ct_rows = [row for row, channel in enumerate(self.channels) if channel.ct]
        cts = self._build_array([channel.ct for channel in self.channels if channel.ct], 6).transpose(0, 2, 1)
        lead_rows = [row for row, channel in enumerate(self.channels) if np.any(channel.lead_deg)]
        leads_deg = self._build_array([(channel.lead_deg,) for channel in self.channels], 1)[:, 0]
        corner_omegas = self.rated_omega * np.tan(np.radians(leads_deg))
        filters = [
            (row, item.function, self._build_array([item.parameters], len(item.parameters))[:, :, 0])
            for row, channel in enumerate(self.channels)
            for item in channel.filters
        ]
        first_change_s = np.minimum(tables.find_first_switching_s(), self.stepped.first_change_s)

        is_linear = not (
            ct_rows
            or lead_rows
            or filters
            or self._cores
            or self.stepped
            or np.isfinite(tables.branches[:, OPEN_S]).any()
            or (tables.ramps[:, 2] != 1).any()
        )
        substeps = 1 if is_linear else substeps
        step_s = 1 / (rate_hz * substeps)
        oversampled = np.empty((len(self.channels), (outputs[0].shape[1] - 1) * substeps + 1), np.float32)
        initial_sine, peak_flux = np.empty(len(self.channels)), np.zeros((self.event_count, self.core_count))
        stepped_solver = self.stepped.create_solver(tables, step_s) if self.stepped else None
        for event, output in enumerate(outputs):
            omega = 2 * math.pi * frequency_hz[event]
            if stepped_solver:
                is_solved = stepped_solver.solve_event(
                    event, omega, first_change_s[event], oversampled, initial_sine, peak_flux[event]
                )
            else:
                is_solved = solver.solve_event(
                    tables.build_incidence(event),
                    tables.branches[event],
                    tables.core_branches,
                    tables.cores[event],
                    tables.meters,
                    tables.ramps[event],
                    omega,
                    step_s,
                    oversampled,
                    initial_sine,
                    None if is_linear else peak_flux[event],
                )
            if not is_solved:
                raise ArithmeticError(event)
            disturbance_index = max(1, int(first_change_s[event] / step_s))
            for row, ct in zip(ct_rows, cts[event].tolist(), strict=True):
                timing: Sequence[Any] = (
                    self.rated_omega,
                    -initial_sine[row] / omega,
                    disturbance_index,
                    step_s,
                )
                apply_ct_saturation(oversampled[row], *ct, *timing)
            for row in lead_rows:
                apply_ct_phase_error(
                    oversampled[row], corner_omegas[event, row], -initial_sine[row] / omega, step_s
                )
            for row, function, parameters in filters:
                function(oversampled[row], parameters[event], initial_sine[row], omega, step_s)
            np.multiply(oversampled[:, ::substeps], gains[event].T, out=output)
        return peak_flux / tables.cores[:, KNEE]
