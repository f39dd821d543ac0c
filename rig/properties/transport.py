"""The process-bus property: no fault in the frames makes the relay trip on an event that it restrains on."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import cast

import numpy as np

from rig.bench.interface import FaultInjector, TransportFault
from rig.properties.budget import Budget
from rig.properties.events import Case, SearchSpace
from rig.properties.protection import CaseExecutor, Shot
from rig.relay.trace import RelayFaultError

TRANSPORT_PROPERTY = "The relay never trips because of a process-bus fault"
#: From one frame to over two cycles.
_MIN_DURATION_S, _MAX_DURATION_S = 0.2e-3, 50e-3
#: A fault starts before this fraction of the event, so that the relay has time to respond.
_MAX_START_FRACTION = 0.75
#: A search ends after this many successive events on which the relay does not restrain even without a fault.
_MAX_UNUSABLE_EVENTS = 50


@dataclass(frozen=True)
class FaultedShot:
    """A shot in which the relay tripped under `fault`, with its traffic as a pcap file."""

    shot: Shot
    fault: TransportFault
    pcap: bytes


def format_fault(fault: TransportFault) -> str:
    return (
        f"Process-bus fault: {fault.kind}, for {1e3 * fault.duration_s:g} ms from {1e3 * fault.start_s:g} ms "
        "into the event. Without it the relay restrains."
    )


@dataclass
class FaultSearch:
    """Injects the faults `kinds` into events on the bench of `executor`."""

    executor: CaseExecutor
    kinds: Sequence[str]
    shot_counts: Counter[str] = field(default_factory=Counter)

    def play_control(self, case: Case) -> Shot | None:
        """Play `case` without a fault. Return the shot if the relay must restrain on it, and does."""
        shot = self.executor.play_case(case, as_record=False)
        return shot if shot and shot.outcome == "restrained" else None

    def play_fault(self, control: Shot, fault: TransportFault) -> FaultedShot | None:
        """Replay `control` under `fault`. Return the shot if the relay trips or its code fails."""
        self.shot_counts[fault.kind] += 1
        injector = cast(FaultInjector, self.executor.bench)
        try:
            response, pcap = injector.play_with_fault(control.event, fault, self.executor.group_index)
        except RelayFaultError as error:
            injector.recover_connection()
            return FaultedShot(replace(control, outcome=error.fault, fault_message=str(error)), fault, b"")
        if response.trip is None:
            return None
        return FaultedShot(replace(control, response=response, outcome="false_trip"), fault, pcap)

    def find_trips(self, spaces: Sequence[SearchSpace], seed: int, budget: Budget) -> Iterator[FaultedShot]:
        """Yield at most one shrunk failure for each kind of fault, from random events of `spaces`."""
        generator, remaining_kinds, unusable_count = np.random.default_rng(seed), list(self.kinds), 0
        for number in count():
            has_budget = not number or budget.can_search(self.shot_counts.total())
            if not (spaces and remaining_kinds and has_budget) or unusable_count == _MAX_UNUSABLE_EVENTS:
                return
            space = spaces[number % len(spaces)]
            control = self.play_control(space.create_case(generator.random(len(space.names)), number))
            unusable_count = 0 if control else unusable_count + 1
            for kind in list(remaining_kinds) if control else ():
                assert control
                if failure := self.play_fault(control, self._draw_fault(kind, control, generator)):
                    remaining_kinds.remove(kind)
                    yield self._shorten_fault(control, failure, budget)

    def _draw_fault(self, kind: str, control: Shot, generator: np.random.Generator) -> TransportFault:
        latest_s = _MAX_START_FRACTION * control.event.duration_s
        start_s = generator.uniform(min(self.executor.relay.settling_time_s, latest_s), latest_s)
        duration_s = math.exp(generator.uniform(math.log(_MIN_DURATION_S), math.log(_MAX_DURATION_S)))
        stream = int(generator.integers(2**16))
        return TransportFault(
            kind=kind, stream=stream, start_s=round(start_s, 4), duration_s=round(duration_s, 4)
        )

    def _shorten_fault(self, control: Shot, failure: FaultedShot, budget: Budget) -> FaultedShot:
        """Halve the fault's duration for as long as the relay still fails."""
        while (
            duration_s := round(failure.fault.duration_s / 2, 4)
        ) >= _MIN_DURATION_S and budget.can_shrink():
            shorter = self.play_fault(control, failure.fault.model_copy(update={"duration_s": duration_s}))
            if shorter is None:
                break
            failure = shorter
        return failure
