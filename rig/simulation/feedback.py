"""The simulation of one event whose breakers follow a relay's outputs, and whose faults may deionise.

Each closing of a pole is a branch of its own, in parallel with the others, so the solver needs no support.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rig.events import EdgesByOutput, SwitchedWaveforms, SwitchingSchedule
from rig.outcome import find_output_name
from rig.simulation.circuit import Channel
from rig.simulation.element import BuildContext, Element, ShortCircuit
from rig.simulation.elements import Breaker
from rig.simulation.kinds import Kind
from rig.simulation.parameters import Scope


def needs_feedback(kind: Kind) -> bool:
    """Return whether the events of `kind` must be simulated one by one, as a `FeedbackEvent`."""
    return any(
        (isinstance(element, Breaker) and (element.control_outputs or element.position_channel))
        or (isinstance(element, ShortCircuit) and element.deionisation_ms is not None)
        for element in kind.elements.values()
    )


def list_control_outputs(kind: Kind) -> tuple[str, ...]:
    breakers = (element for element in kind.elements.values() if isinstance(element, Breaker))
    return tuple(dict.fromkeys(name for breaker in breakers for name in breaker.control_outputs))


def list_position_channels(kind: Kind) -> list[str]:
    """Return the breaker position channels of `kind`, which follow its measured channels."""
    breakers = (element for element in kind.elements.values() if isinstance(element, Breaker))
    return [name for breaker in breakers for name in breaker.position_channel]


def _get_scalar(value: Any) -> float:
    return float(np.squeeze(value))


class _OperatedBreaker(Breaker):
    #: By pole: the times at which its contacts close and part, alternately.
    pole_times_s: Any

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        starts, ends = map(context.circuit.get_or_add_bus, self.buses)
        for start, end, times_s in zip(starts, ends, self.pole_times_s, strict=True):
            for close_s, open_s in _list_closed_intervals(times_s) or [(math.inf, math.inf)]:
                context.circuit.add_branch([(start, 1), (end, -1)], close_s=close_s, open_s=open_s)


def _list_closed_intervals(times_s: tuple[float, ...]) -> list[tuple[float, float]]:
    return [(pair[0], (*pair, math.inf)[1]) for pair in batched(times_s, 2, strict=False)]


def _get_edge_times_s(edges: EdgesByOutput, output_names: list[str], pole: int) -> tuple[float, ...]:
    """Return the edge times of the output that operates `pole`: the only one, or one of three."""
    name = find_output_name(output_names[pole % len(output_names)], edges) if output_names else None
    return tuple(edge.at_s for edge in edges[name]) if name else ()


class _PoleMechanism(NamedTuple):
    """The constants of one pole of a breaker."""

    #: The operations that the study itself states.
    close_s: float
    open_s: float
    closing_delay_s: float
    opening_delay_s: float
    is_stuck: bool

    @classmethod
    def from_breaker(cls, breaker: Breaker, pole: int) -> Self:
        late_ms = breaker.compute_late_ms(pole)
        fixed_times_s = breaker.compute_switching_times(late_ms=late_ms)
        return cls(
            _get_scalar(fixed_times_s["close_s"]),
            _get_scalar(fixed_times_s["open_s"]),
            _get_scalar(breaker.closing_delay_ms + late_ms) / 1000,
            _get_scalar(breaker.opening_delay_ms + late_ms) / 1000,
            bool(np.any(breaker.stuck[pole])),
        )


def _plan_pole(
    breaker: Breaker, pole: int, mechanism: _PoleMechanism, edges: EdgesByOutput
) -> Iterator[float]:
    """Yield the times at which the contacts of `pole` close and part, alternately.

    The mechanism is trip-free: it opens again if it closes during a trip command. It does not pump: only the
    rising edge of a close command acts, and only on an open pole.
    """
    fixed_close_s, fixed_open_s, closing_delay_s, opening_delay_s, is_stuck = mechanism
    trip_commands = _list_closed_intervals(_get_edge_times_s(edges, breaker.trip_output, pole))
    closings = [
        (at_s + closing_delay_s, at_s) for at_s in _get_edge_times_s(edges, breaker.close_output, pole)[::2]
    ]
    open_s = -math.inf
    for close_s, command_s in sorted([(fixed_close_s,) * 2, *closings]):
        if command_s < open_s or close_s == math.inf:
            continue
        yield close_s
        candidates_s = [
            max(start_s, close_s) + opening_delay_s for start_s, end_s in trip_commands if end_s > close_s
        ]
        candidates_s.append(fixed_open_s if fixed_open_s >= close_s else math.inf)
        if is_stuck or (open_s := min(candidates_s)) == math.inf:
            return
        yield open_s


def _find_dead_intervals(is_conducting: NDArray[np.bool_], first_sample: int) -> list[tuple[int, int]]:
    """Return the first and the end sample of each interval from `first_sample` on without conduction."""
    changes = np.flatnonzero(np.diff(is_conducting[first_sample:], prepend=True, append=True)) + first_sample
    return list(zip(changes[::2].tolist(), changes[1::2].tolist(), strict=True))


@dataclass(frozen=True)
class FeedbackEvent:
    """One event of `kind` with the values in `scope`, as a `ClosedLoopEvent`."""

    kind: Kind
    scope: Scope
    number: int
    rate_hz: float
    substeps: int
    sample_count: int

    @cached_property
    def _elements(self) -> Mapping[str, Element]:
        return self.kind.evaluate_elements(self.scope)

    @cached_property
    def _breakers(self) -> dict[str, Breaker]:
        """The breakers that a relay operates or monitors, in the order of their position channels."""
        return {
            name: element
            for name, element in self._elements.items()
            if isinstance(element, Breaker) and (element.control_outputs or element.position_channel)
        }

    @cached_property
    def _mechanisms(self) -> dict[str, list[_PoleMechanism]]:
        return {
            name: [_PoleMechanism.from_breaker(breaker, pole) for pole in range(3)]
            for name, breaker in self._breakers.items()
        }

    @property
    def _frequency_hz(self) -> float:
        return _get_scalar(self.scope["frequency_pu"] * self.scope["frequency_hz"])

    @cached_property
    def tolerance_s(self) -> float:
        return min(
            _get_scalar(time_ms) / 1000
            for breaker in self._breakers.values()
            if breaker.control_outputs
            for time_ms in (breaker.replay_tolerance_ms, breaker.opening_delay_ms, breaker.closing_delay_ms)
        )

    def plan_switching(self, edges: EdgesByOutput) -> SwitchingSchedule:
        return {
            f"{name}.{phase}": tuple(_plan_pole(breaker, pole, self._mechanisms[name][pole], edges))
            for name, breaker in self._breakers.items()
            for pole, phase in enumerate("ABC")
        }

    def simulate_switching(self, schedule: SwitchingSchedule) -> SwitchedWaveforms:
        elements, positions = dict(self._elements), []
        time_s = np.arange(self.sample_count) / self.rate_hz
        for name, breaker in self._breakers.items():
            pole_times_s = [schedule[f"{name}.{phase}"] for phase in "ABC"]
            elements[name] = _OperatedBreaker.model_construct(
                **dict(elements[name]), pole_times_s=pole_times_s
            )
            is_closed = np.zeros((3, self.sample_count), np.bool_)
            for pole, times_s in enumerate(pole_times_s):
                for interval_s in _list_closed_intervals(times_s):
                    is_closed[pole, slice(*time_s.searchsorted(interval_s))] = True
            channel_count = len(breaker.position_channel)
            positions += list(is_closed if channel_count == 3 else [is_closed.all(axis=0)] * channel_count)
        transient_faults = {
            name: fault
            for name, fault in self._elements.items()
            if isinstance(fault, ShortCircuit) and fault.deionisation_ms is not None
        }
        while True:
            waveforms, conduction = self._solve_circuit(elements)
            extinctions = [
                (extinction_s, name)
                for name, fault in transient_faults.items()
                if (extinction_s := self._find_deionisation_s(fault, conduction[name])) is not None
            ]
            if not extinctions:
                break
            # Removing a fault can change the later current of the others, so only the first is removed.
            extinction_s, name = min(extinctions)
            elements[name] = elements[name].model_copy(update={"open_ms": 1000 * extinction_s})
            del transient_faults[name]
        return SwitchedWaveforms(
            np.vstack([waveforms, *positions], dtype=np.float32),
            self._compute_clearing_time_s(
                np.any([np.zeros(self.sample_count, np.bool_), *conduction.values()], axis=0)
            ),
        )

    def _solve_circuit(
        self, elements: dict[str, Element]
    ) -> tuple[NDArray[np.float32], dict[str, NDArray[np.bool_]]]:
        """Return the measured channels of `elements`, and for each fault the samples at which it conducts."""
        context = self.kind.connect_elements(elements, self.scope, 1)
        circuit, meter_count = context.circuit, len(context.circuit.channels)
        faults = {name: item for name, item in context.elements.items() if isinstance(item, ShortCircuit)}
        for name in faults:
            circuit.channels += [
                Channel(name, int(np.squeeze(node)), context.branches[name], 1.0, 0.0)
                for node in context.fault_nodes[name]
            ]
        output = np.empty((len(circuit.channels), self.sample_count), np.float32)
        try:
            circuit.solve_events(np.array([self._frequency_hz]), self.rate_hz, self.substeps, [output])
        except ArithmeticError:
            raise self.kind.create_solver_error(self.number) from None
        currents = np.abs(output[meter_count:]).reshape(len(faults), 3, self.sample_count).max(axis=1)
        return output[:meter_count], {
            name: current > _get_scalar(fault.extinction_a)
            for (name, fault), current in zip(faults.items(), currents, strict=True)
        }

    def _find_deionisation_s(self, fault: ShortCircuit, is_conducting: NDArray[np.bool_]) -> float | None:
        """Return when `fault` deionises, or None if it does not or would never conduct again anyway."""
        duration_s = _get_scalar(fault.deionisation_ms) / 1000
        first_sample = math.ceil(_get_scalar(fault.close_ms) * self.rate_hz / 1000)
        for start, end in _find_dead_intervals(is_conducting, first_sample):
            if end < self.sample_count and end - 1 - start >= duration_s * self.rate_hz:
                return start / self.rate_hz + duration_s
        return None

    def _compute_clearing_time_s(self, is_conducting: NDArray[np.bool_]) -> float | None:
        """Return the time from inception until the fault current first stops for half a cycle or more."""
        inception_s = _get_scalar(self.scope["inception_ms"]) / 1000
        inception_sample = math.ceil(inception_s * self.rate_hz)
        if not is_conducting[inception_sample:].any():
            return None
        first_sample = inception_sample + int(is_conducting[inception_sample:].argmax())
        for start, end in _find_dead_intervals(is_conducting, first_sample):
            if end - start >= self.rate_hz / self._frequency_hz / 2:
                return start / self.rate_hz - inception_s
        return None
