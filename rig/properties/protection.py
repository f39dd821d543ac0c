"""The protection properties: no trip on an event that must be restrained, and a timely one on a fault."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rig.bench.interface import Bench, BenchDescription, Response
from rig.campaign.campaign import Campaign
from rig.campaign.event_set import build_study_event_set
from rig.campaign.evidence import RelayInputs, find_blocking_defects, find_defects
from rig.campaign.retries import RetryingBench, ShotFault
from rig.errors import InputError
from rig.events import Defect, Events
from rig.expectations import find_truncated_windows, validate_listed_outputs
from rig.outcome import CORRECT_OUTCOMES
from rig.properties.budget import Budget
from rig.properties.events import Case, SearchSpace, simulate_cases
from rig.properties.margins import (
    classify_response,
    compute_host_margins,
    compute_response_margin,
    evaluate_response,
)
from rig.properties.search import Hit, Search
from rig.properties.shrinking import minimise_margin, simplify_case
from rig.records.plan import DEFAULT_PREFAULT_S
from rig.records.prefault import prepend_prefault
from rig.relay.interface import HostRelay, RelayUnderTest
from rig.simulation.study import Study

#: One search saves no more misoperations than this.
MAX_CASES = 25
#: The bench repeats the closest pass only of a batch of at least this size.
_MIN_NEAR_MISS_BATCH = 4
#: How many random events of a kind are validated before it is searched.
_VALIDATION_EVENT_COUNT = 16


@dataclass(frozen=True)
class Shot:
    """A case as the bench played it."""

    case: Case
    #: Whether it was played like its record: without noise, and after a steady lead-in.
    as_record: bool
    event: Events
    response: Response
    #: One of a run's outcomes, or else the name of a `ShotFault`.
    outcome: str
    fault_message: str = ""

    @property
    def is_misoperation(self) -> bool:
        return self.outcome not in CORRECT_OUTCOMES


def _convert_to_record(events: Events, frequency_hz: float) -> Events:
    """Return `events` as their records would be replayed: without noise, and with a lead-in."""
    cycles = math.ceil((DEFAULT_PREFAULT_S - np.nan_to_num(events.inception_s).min()) * frequency_hz)
    noiseless = replace(events, noise_rms=np.zeros_like(events.noise_rms))
    return prepend_prefault(noiseless, cycles * round(events.rate_hz / frequency_hz))


class CaseExecutor:
    """Plays a study's cases on an open bench. A relay with a trip margin is screened on the host first."""

    def __init__(
        self,
        study: Study,
        description: BenchDescription,
        bench: Bench,
        relay: RelayUnderTest,
        group_index: int = 0,
    ) -> None:
        self.study, self.bench, self.relay, self.group_index = study, bench, relay, group_index
        self._description, self._retrying_bench = description, RetryingBench(bench, group_index)
        campaign, info = Campaign(build_study_event_set(study, 0, 1), description, relay), bench.load(relay)
        campaign.validate_relay_inputs("The device", info.channels, info.frequency_hz)
        validate_listed_outputs(campaign.first_event, info.outputs, study.name)
        self._relay_inputs = RelayInputs.from_relay(relay, group_index, info.channels or study.channels)
        #: The relay that screens events. None once it has shown that it has no trip margin.
        self._screening_relay = relay if isinstance(relay, HostRelay) else None
        #: Events that the reference executed, that the bench played, and that could not be played at all.
        self.screened_count = self.played_count = self.rejected_count = 0
        self.last_fault: ShotFault | None = None
        self.last_rejection: InputError | None = None
        #: The kinds of which a searched event got a result.
        self.tested_kinds: set[str] = set()

    def find_kind_defects(self, kind: str) -> list[Defect]:
        """Return the defects that would keep a run from passing, from random events of `kind`.

        The search's own events would not do: it seeks out the extremes of each range.
        """
        events = self.study.realise(kind, {}, numbers=range(_VALIDATION_EVENT_COUNT))
        defects = [
            defect for event_defects in find_defects(events, self._relay_inputs) for defect in event_defects
        ]
        counts = Counter((kind, defect.code) for defect in defects)
        blocking = find_blocking_defects(counts, {kind: _VALIDATION_EVENT_COUNT}, is_plan=False)
        return [next(defect for defect in defects if defect.code == code) for _, code in blocking]

    def _simulate_cases(self, cases: Sequence[Case], as_record: bool) -> Events:
        events = next(simulate_cases(self.study, cases))
        return _convert_to_record(events, float(self.study.settings["frequency_hz"])) if as_record else events

    def _record_rejection(self, error: InputError) -> None:
        self.rejected_count, self.last_rejection = self.rejected_count + 1, error

    def _play_event(self, event: Events) -> tuple[Response, str] | None:
        """Return the response to `event` and its outcome, retrying after a rig error.

        Return None if the event exceeds the bench's limits, so is not played, or ends within a window.
        """
        try:
            self._description.validate_run(self.relay, [event])
        except InputError as error:
            self._record_rejection(error)
            return None
        self.played_count += 1
        result = self._retrying_bench.play_shot(event)
        if isinstance(result, ShotFault):
            self.last_fault = result
            return Response({}, 0.0), result.name
        results = evaluate_response(event, result)
        for defect in find_truncated_windows(event.get_expectations(0), results, event.duration_s):
            self._record_rejection(InputError(defect.message))
            return None
        return result, classify_response(event, result)

    def play_case(self, case: Case, as_record: bool) -> Shot | None:
        """Play `case` on the bench. A misoperation is returned only after the trip path is verified."""
        event = self._simulate_cases([case], as_record)
        if not (result := self._play_event(event)):
            return None
        fault_message = (
            self.last_fault.message if self.last_fault and self.last_fault.name == result[1] else ""
        )
        shot = Shot(case, as_record, event, *result, fault_message)
        if shot.is_misoperation:
            self.bench.verify_trip_path()
        return shot

    def compute_margins(
        self,
        cases: Sequence[Case],
        as_record: bool = False,
        screen: bool = False,
        can_continue: Callable[[], bool] = lambda: True,
    ) -> NDArray[np.float64]:
        """Return the margin of each of `cases`: negative for a misoperation, NaN if it was not played.

        A relay with a trip margin runs on the host first. Unless `screen` is set, the bench repeats the
        failures and the closest pass, while `can_continue` returns true.
        """
        try:
            events = self._simulate_cases(cases, as_record)
        except InputError as error:
            if len(cases) > 1:
                return np.concatenate(
                    [self.compute_margins([case], as_record, screen, can_continue) for case in cases]
                )
            self._record_rejection(error)
            return np.array([np.nan])
        relay = self._screening_relay
        host_margins = compute_host_margins(relay, events, self.group_index) if relay else None
        if host_margins is not None:
            margins = host_margins
            self.screened_count += len(cases)
            is_closest_pass = (np.arange(len(cases)) == margins.argmin()) & (
                len(cases) >= _MIN_NEAR_MISS_BATCH
            )
            needs_bench = ((margins < 0) | is_closest_pass) & (not screen)
        else:
            self._screening_relay = None
            margins, needs_bench = np.ones(len(cases)), np.ones(len(cases), np.bool_)
        for index in np.flatnonzero(needs_bench):
            event = events[index : index + 1]
            if can_continue() and (result := self._play_event(event)):
                magnitude = (
                    abs(
                        margins[index] if self._screening_relay else compute_response_margin(event, result[0])
                    )
                    + 1e-6
                )
                margins[index] = magnitude if result[1] in CORRECT_OUTCOMES else -magnitude
            else:
                margins[index] = np.nan
        self.tested_kinds.update(events.kind[~np.isnan(margins)].tolist())
        return margins

    def shrink_hit(self, hit: Hit, budget: Budget) -> Shot | None:
        """Return the simplest variant of `hit` that fails on the bench, preferably also as a record."""
        max_played_count = self.played_count + budget.max_trials

        def can_continue() -> bool:
            return self.played_count < max_played_count and budget.can_shrink()

        for as_record in (True, False):
            evaluate_margins = partial(
                self.compute_margins, as_record=as_record, screen=True, can_continue=can_continue
            )
            case, margin = (
                minimise_margin(hit, evaluate_margins, can_continue)
                if as_record
                else (hit.case, evaluate_margins([hit.case])[0])
            )
            simplified_cases = (
                [simplify_case(hit, case, margin, evaluate_margins, can_continue)] if margin < 0 else []
            )
            for candidate in (*simplified_cases, hit.case):
                if (shot := self.play_case(candidate, as_record)) and shot.is_misoperation:
                    return shot
        return None


def find_misoperations(
    executor: CaseExecutor, spaces: Sequence[SearchSpace], seed: int, budget: Budget
) -> Iterator[Shot]:
    """Yield distinct, shrunk misoperations in `spaces` until `budget` ends."""
    search, found_count, previous_count = (
        Search(spaces, partial(executor.compute_margins, can_continue=budget.can_shrink), seed),
        0,
        -1,
    )
    while (
        found_count < MAX_CASES
        and search.evaluated_count > previous_count
        and budget.can_search(previous_count := search.evaluated_count)
    ):
        for hit in search.run_round():
            # Confirming a case can be slow, so only the first is confirmed after the time has run out.
            if found_count == MAX_CASES or (found_count and not budget.can_shrink()):
                return
            if shot := executor.shrink_hit(hit, budget):
                found_count += 1
                yield shot
