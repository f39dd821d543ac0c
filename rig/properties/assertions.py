"""The object of the `rig_bench` fixture: a bench with assertions that describe a failed shot."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import hypothesis
import numpy as np

from rig.bench.interface import Bench, BenchInfo, Response
from rig.campaign.evidence import DEFECT_RULES, RelayInputs, find_blocking_defects, find_defects
from rig.campaign.retries import RetryingBench, ShotFault
from rig.errors import InputError, RigError
from rig.events import Defect, Events
from rig.expectations import find_truncated_windows, validate_listed_outputs
from rig.files import hash_bytes
from rig.outcome import CORRECT_OUTCOMES
from rig.properties.explanation import format_event, format_response
from rig.properties.margins import classify_response, evaluate_response
from rig.records.frequency import is_same_system, round_to_nominal
from rig.relay.interface import BuiltInRelay, RelayUnderTest
from rig.relay.loading import RelayReference, load_factory, load_study_and_relays
from rig.relay.registry import is_shipped_table
from rig.simulation.study import StudyReference


def _require_evidence(events: Events, defects: Sequence[Sequence[Defect]]) -> None:
    """Raise InputError if `defects`, which has those of each of `events`, would keep a run from passing.

    Hypothesis draws extreme events on purpose, so an example with a defect that a study tolerates is
    discarded instead. It fails a test whose examples are nearly all discarded.
    """
    __tracebackhide__ = True
    kinds, has_field_records = events.kind.tolist(), not events.noise_seed.all()
    counts = Counter(
        (kind, code) for kind, items in zip(kinds, defects, strict=True) for code in {x.code for x in items}
    )
    blocking = find_blocking_defects(counts, Counter(kinds), has_field_records)
    if not blocking:
        return
    index, defect = next(
        (index, defect)
        for index, event_defects in enumerate(defects)
        for defect in event_defects
        if (kinds[index], defect.code) in blocking
    )
    is_tolerated = not has_field_records and all(DEFECT_RULES[code].max_fraction for _, code in blocking)
    if is_tolerated and hypothesis.currently_in_test_context():
        hypothesis.event(f"no valid test: {defect.code}")
        hypothesis.reject()
    raise InputError(
        f"Event {events.number[index]} is no valid test ({defect.code}): "
        f"{format_event(events[index : index + 1])}.\n{defect.message}"
    )


class TestBench:
    """A bench for pytest. A rig failure raises RigError, and only a relay failure raises AssertionError."""

    __test__ = False

    def __init__(
        self,
        bench: Bench,
        create_view_directory: Callable[[], str | Path] = tempfile.mkdtemp,
    ) -> None:
        """`create_view_directory` is called at the first failed assertion."""
        self.bench = bench
        self._create_view_directory = create_view_directory
        self._relay: RelayUnderTest = BuiltInRelay()
        #: Loads the relay again with a `frequency_hz`; None if its frequency is fixed or was stated.
        self._reload: Callable[..., None] | None = None
        self.info: BenchInfo | None = None
        self._retrying_bench = RetryingBench(bench)
        #: The identity of the loaded relay; None if there is none.
        self._loaded_key: object = None

    def load(
        self,
        table: RelayReference | None = None,
        *,
        study: StudyReference | None = None,
        **settings: float | str,
    ) -> None:
        """Load a table, or a relay that is code, with `settings`. A built-in relay needs no call.

        `study` gives code its sample rate and ranges, and a shipped table its settings. Without it and
        `frequency_hz`, both take the nominal frequency of the events that are played.
        """
        factory = None if table is None else load_factory(table)
        default_study = factory.default_study if factory else None
        is_adjustable = factory and (
            default_study or (is_shipped_table(table) and "frequency_hz" in factory.default_settings)
        )

        def load_relay(**frequency: float) -> None:
            _, (relay,) = load_study_and_relays(study or default_study, [factory], settings | frequency)
            self._upload_relay(relay or BuiltInRelay())

        load_relay()
        self._reload = load_relay if is_adjustable and not study and "frequency_hz" not in settings else None

    def _upload_relay(self, relay: RelayUnderTest) -> None:
        key = (
            relay.name,
            relay.get_stored_files("relay"),
            relay.settings,
            relay.acquisition,
            relay.frequency_hz,
        )
        if key != self._loaded_key:
            if self._retrying_bench.needs_recovery:
                self.bench.recover_connection()
            self._loaded_key, self._retrying_bench.needs_recovery = None, True
            self.info = self.bench.load(relay)
            self._relay, self._loaded_key, self._retrying_bench.needs_recovery = relay, key, False

    def play(self, events: Events, *, group: int = 0) -> list[Response]:
        """Play `events` in the setting group `group`, verify the trip path, and return the responses.

        A response's `defects` are the reasons why it is no evidence about the relay.
        """
        __tracebackhide__ = True
        if self._loaded_key is None:
            self.load()
        assert self.info
        if not len(events):
            raise InputError("There are no events to play, so nothing would be tested.")
        frequency_pu = np.nan_to_num(events.parameters.get("frequency_pu", [1])[0], nan=1)
        event_hz = round_to_nominal(float(events.frequency_hz[0] / frequency_pu))
        if self._reload and not is_same_system(event_hz, self._relay.frequency_hz or event_hz):
            self._reload(frequency_hz=event_hz)
        relay_hz = self.info.frequency_hz
        if relay_hz and not is_same_system(event_hz, relay_hz):
            raise InputError(
                f"The relay is set for {relay_hz:g} Hz, but the events are at {event_hz:.3g} Hz."
            )
        validate_listed_outputs(events, self.info.outputs, "The events' source")
        self._retrying_bench.group = group
        responses = []
        relay_inputs = RelayInputs.from_relay(self._relay, group, self.info.channels)
        for index in range(len(events)):
            event = events[index : index + 1]
            result = self._retrying_bench.play_shot(event)
            if isinstance(result, ShotFault):
                raise AssertionError(f"Event {event.number[0]}: {format_event(event)}.\n{result.message}")
            defects = (*find_defects(event, relay_inputs)[0], *result.defects)
            responses.append(replace(result, defects=defects))
        try:
            self.bench.verify_trip_path()
        except RigError:
            self._retrying_bench.needs_recovery = True
            raise
        return responses

    @cached_property
    def _view_directory(self) -> Path:
        return Path(self._create_view_directory())

    def _write_view(self, event: Events, response: Response, group: int) -> Path:
        """Write the view of a failed shot. It replaces the same test's last one, as Hypothesis shrinks."""
        from rig.reporting.shot_view import write_event_view

        test_id = os.environ.get("PYTEST_CURRENT_TEST", "shot").removesuffix(" (call)")
        stem = re.sub(r"[^A-Za-z0-9]+", "-", test_id.rpartition("::")[2])[:60].strip("-")
        path = self._view_directory / f"{stem}-{hash_bytes(test_id.encode())[:6]}.html"
        path.unlink(missing_ok=True)
        write_event_view(path, event, self._relay, response.edges, group=group)
        return path

    def assert_trips_within(self, events: Events, ms: float, *, group: int = 0) -> None:
        """Assert that each of `events` trips the relay after its inception, and at most `ms` later."""
        __tracebackhide__ = True
        if np.isnan(events.inception_s).any():
            raise InputError("An event has no inception, so it has no operate time.")
        must_trip = np.ones(len(events), np.bool_)
        self.assert_outcomes(replace(events, must_trip=must_trip, limit_s=must_trip * ms / 1e3), group=group)

    def assert_restrains(self, events: Events, *, group: int = 0) -> None:
        """Assert that none of `events` trips the relay at any time."""
        __tracebackhide__ = True
        self.assert_outcomes(replace(events, must_trip=np.zeros(len(events), np.bool_)), group=group)

    def assert_outcomes(self, events: Events, *, group: int = 0) -> None:
        """Assert that every output does what `events` require of it, inside its time windows."""
        __tracebackhide__ = True
        defects, incorrect_shots = [], {}
        for index, response in enumerate(self.play(events, group=group)):
            event = events[index : index + 1]
            results = evaluate_response(event, response)
            truncated_windows = find_truncated_windows(event.get_expectations(0), results, event.duration_s)
            defects.append((*response.defects, *truncated_windows))
            if any(result.outcome not in CORRECT_OUTCOMES for result in results.values()):
                incorrect_shots[index] = (event, response)
        failed_shots = [
            shot
            for index, shot in incorrect_shots.items()
            if not any(DEFECT_RULES[defect.code].invalidates_failure for defect in defects[index])
        ]
        if not failed_shots:
            _require_evidence(events, defects)
            # As in a run, a defect that is tolerated excuses no misoperation.
            failed_shots = list(incorrect_shots.values())
        if failed_shots and self.info:
            event, response = failed_shots[0]
            explanation = format_response(event, response, classify_response(event, response))
            lines = [
                f"On {self.info.name}, {explanation}.",
                f"Event {event.number[0]}: {format_event(event)}.",
                f"View: {self._write_view(event, response, group)}",
            ]
            if len(events) > 1:
                lines.append(f"{len(failed_shots)} of the {len(events)} events failed.")
            raise AssertionError("\n".join(lines))
