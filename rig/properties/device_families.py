"""Equivalence and robustness: the saved cases, then a fixed suite, then a search that coverage guides."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

from rig.bench.connection import DeviceSection
from rig.bench.firmware import compute_source_hash
from rig.bench.relay_device import find_firmware
from rig.bench.streamed import StreamedBench
from rig.bench.toolchain.images import find_shipped_image
from rig.errors import InputError, RigError
from rig.progress import console, track_progress
from rig.properties import c_relay, conformance, engine_scenarios, sanitizers, timing_scenarios
from rig.properties.budget import Budget
from rig.properties.connection import FaultyConnection
from rig.properties.corpus import Corpus, Family, SavedCase
from rig.properties.findings import Failure, FamilyResult
from rig.properties.firmware import DeviceSearch
from rig.properties.guidance import InputPool
from rig.properties.monitor import ImageMonitor
from rig.properties.runner import Counterexample, SessionRunner
from rig.properties.steps import Step
from rig.relay.code.relay import CodeRelay
from rig.relay.interface import RelayUnderTest
from rig.relay.table import Table
from rig.simulation.study import Study

#: The names that `--only` takes. Conformance is the fixed suite of robustness.
DEVICE_FAMILIES = ("equivalence", "robustness", "conformance")
#: With a device, the search for state that survives a reset gets one of this many parts of the time.
_RESET_TIME_PARTS = 5
#: A broken device fails most checks, and each of its timeouts takes seconds.
_MAX_FAILED_CHECKS = 5

type _Shrinker = Callable[[Counterexample], Counterexample]


def _get_saved_family(family: str) -> Family:
    return "equivalence" if family == "equivalence" else "robustness"


def announce_finding(finding: str, elapsed_s: float) -> None:
    console.print(f"Found after {elapsed_s:.1f} s: {finding}")


@dataclass
class DeviceStress:
    """The device `section`, if any, and the `relay` that it runs. Without `corpus`, only `cases` run."""

    section: DeviceSection | None
    relay: RelayUnderTest
    study: Study
    #: The sources of the table firmware. They are used if the device declares their hash as its build.
    firmware_sources: Mapping[str, bytes]
    cases: Mapping[Path, SavedCase]
    corpus: Corpus | None
    seed: int
    _start_s: float = field(default_factory=time.monotonic)
    _pools: dict[tuple[Family, bool], InputPool] = field(default_factory=dict)

    @cached_property
    def monitor(self) -> ImageMonitor | None:
        if not self.section or self.section.emulator != "unicorn":
            return None
        image_path = self.section.find_image() or find_shipped_image("nucleo")
        if firmware := find_firmware(self.relay):
            return ImageMonitor(image_path, firmware.files, firmware.source.project.restore_paths)
        has_sources = self._build_id.encode() in image_path.read_bytes()
        return ImageMonitor(image_path, self.firmware_sources if has_sources else {})

    def run_fixed_suite(self, family: str, budget: Budget, result: FamilyResult) -> None:
        """Play the saved cases and the scenarios of `family`. Only the shrinking counts against `budget`."""
        saved_family = _get_saved_family(family)
        cases = {path: case.steps for path, case in self.cases.items() if case.family == saved_family}
        if relay := c_relay.find_c_relay(self.relay):
            shot_cases = {path: cases.pop(path) for path in list(cases) if cases[path][0].action == "shot"}
            if shot_cases and family != "conformance":
                with self._open_shot_search(saved_family, relay, result) as search:
                    self._replay_cases(saved_family, shot_cases, search.replay_steps, result)
        if self.section is None or (relay and family == "equivalence" and not cases):
            return
        with self._open_runner(result) as runner:
            self._replay_cases(saved_family, cases, runner.replay_steps, result, runner)
            if self.corpus and saved_family == "robustness":
                self._run_conformance_checks(runner, result)
            if self.corpus and not result.failures:
                self._run_scenarios(saved_family, runner, budget, result)

    def run_search(self, family: Family, budget: Budget, result: FamilyResult) -> None:
        """Search for one more failure of `family`."""
        if not self.corpus:
            return
        if relay := c_relay.find_c_relay(self.relay):
            has_sessions = self.section is not None and family == "robustness"
            shot_budget = budget.split_time(_RESET_TIME_PARTS if has_sessions else 1)
            with self._open_shot_search(family, relay, result) as search:
                counterexample = search.find_counterexample(
                    self.study, self._list_kept_inputs(family, is_shot=True), self.seed, shot_budget
                )
                result.counts["shots"], result.has_trials = search.shot_count, True
                if counterexample:
                    shrink = partial(search.shrink_counterexample, budget=budget)
                    self._save_failure(family, counterexample, shrink, result)
            if not has_sessions:
                return
        with self._open_runner(result) as runner:
            self._search_sessions(family, runner, budget, result)

    @cached_property
    def _build_id(self) -> str:
        return compute_source_hash(sources=self.firmware_sources)[:12]

    def _get_pool(self, family: Family, is_shot: bool = False) -> InputPool:
        def save_input(steps: Sequence[Step]) -> None:
            if self.corpus:
                self.corpus.save_input(SavedCase(version=2, family=family, steps=list(steps)))

        pool = self._pools.setdefault((family, is_shot), InputPool(self.monitor, save_input))
        # Whatever has run since this pool's last input is no merit of its next.
        pool.offer_input(())
        return pool

    def _list_kept_inputs(self, family: Family, is_shot: bool) -> list[Sequence[Step]]:
        inputs = (case.steps for case in (self.corpus.inputs if self.corpus else ()) if case.family == family)
        return [steps for steps in inputs if (steps[0].action == "shot") == is_shot]

    def _can_sanitize(self, result: FamilyResult) -> bool:
        if not (is_available := sanitizers.are_sanitizers_available()):
            result.add_note(sanitizers.UNAVAILABLE_NOTE)
        return is_available

    @contextmanager
    def _open_runner(self, result: FamilyResult) -> Iterator[SessionRunner]:
        assert self.section
        with closing(FaultyConnection(self.section, self.monitor)) as connection:
            has_core = connection.device.identity.build == self._build_id and self._can_sanitize(result)
            build_core = cache(partial(sanitizers.build_sanitized_core, self.firmware_sources))
            yield SessionRunner(connection, build_core if has_core else None)

    @contextmanager
    def _open_shot_search(
        self, family: Family, relay: CodeRelay, result: FamilyResult
    ) -> Iterator[c_relay.ShotSearch]:
        checks: list[c_relay.Check] = []
        try:
            if self._can_sanitize(result):
                checks.append(sanitizers.create_relay_check(relay))
        except InputError:
            result.add_note(f"The sanitizers were not run: cc does not compile {relay.name}.")
        pool = self._get_pool(family, is_shot=True)
        with ExitStack() as stack:
            if family == "equivalence":
                assert self.section
                bench = stack.enter_context(closing(StreamedBench("The device", self.section)))
                checks.append(c_relay.create_agreement_check(relay, bench, self.monitor, pool))
            else:
                checks.append(c_relay.create_reset_check(relay))
                # The inputs that reached rare code on the device are also those most worth resetting after.
                pool.inputs += self._get_pool("equivalence", is_shot=True).inputs
            yield c_relay.ShotSearch(relay, checks, pool)

    def _replay_cases(
        self,
        family: Family,
        cases: Mapping[Path, Sequence[Step]],
        replay_steps: Callable[[Sequence[Step]], Counterexample | None],
        result: FamilyResult,
        runner: SessionRunner | None = None,
    ) -> None:
        for path, steps in cases.items():
            try:
                counterexample = replay_steps(steps)
            except InputError as error:
                result.skip_case(path, error, is_replay=not self.corpus)
                continue
            result.has_trials = True
            result.add_count("saved cases")
            if counterexample:
                self._record_failure(family, counterexample, path, None, result, runner)

    def _run_conformance_checks(self, runner: SessionRunner, result: FamilyResult) -> None:
        with track_progress("Conformance checks", len(conformance.CHECKS)) as advance:
            for check in conformance.CHECKS:
                if len(result.failures) >= _MAX_FAILED_CHECKS:
                    break
                if counterexample := runner.replay_steps([Step(action="conform", label=check)]):
                    self._save_failure("robustness", counterexample, lambda found: found, result, runner)
                result.has_trials = True
                result.add_count("conformance checks")
                advance(1)

    def _run_scenarios(
        self, family: Family, runner: SessionRunner, budget: Budget, result: FamilyResult
    ) -> None:
        """Run the scenarios of `family` up to the first that fails."""
        scenarios = timing_scenarios.SCENARIOS
        if family == "equivalence":
            scenarios = engine_scenarios.SCENARIOS if runner.connection.device.identity.table_bytes else ()
        pool = self._get_pool(family)
        with track_progress(f"Scenarios of {family}", len(scenarios)) as advance:
            for scenario in scenarios:
                steps, counterexample = runner.run_scenario(scenario)
                result.has_trials = True
                result.add_count("scenarios")
                if counterexample:
                    shrink = partial(runner.shrink_counterexample, budget=budget.restart())
                    self._save_failure(family, counterexample, shrink, result, runner)
                    return
                pool.offer_input(steps, is_saved=False)
                advance(1)

    def _search_sessions(
        self, family: Family, runner: SessionRunner, budget: Budget, result: FamilyResult
    ) -> None:
        table = self.relay if isinstance(self.relay, Table) else None
        search = DeviceSearch(runner, self._get_pool(family), table, self.seed, budget)
        search_family = search.search_equivalence if family == "equivalence" else search.search_robustness
        counterexample = search_family(self._list_kept_inputs(family, is_shot=False))
        result.counts["sessions"] = search.session_count
        result.has_trials |= search.session_count > 0
        if counterexample:
            shrink = partial(runner.shrink_counterexample, budget=budget)
            self._save_failure(family, counterexample, shrink, result, runner)
        elif not search.session_count:
            result.coverage_gaps.append("Time ran out before the first session. Raise --seconds.")

    def _save_failure(
        self,
        family: Family,
        counterexample: Counterexample,
        shrink: _Shrinker,
        result: FamilyResult,
        runner: SessionRunner | None = None,
    ) -> None:
        assert self.corpus
        found_after_s = time.monotonic() - self._start_s
        announce_finding(counterexample.violation.finding, found_after_s)
        counterexample = shrink(counterexample)
        case = SavedCase(version=2, family=family, steps=list(counterexample.steps))
        path = self.corpus.save_case(case, transcript=counterexample.transcript)
        self._record_failure(family, counterexample, path, found_after_s, result, runner)

    def _record_failure(
        self,
        family: Family,
        counterexample: Counterexample,
        path: Path,
        found_after_s: float | None,
        result: FamilyResult,
        runner: SessionRunner | None,
    ) -> None:
        """Confirm the saved `counterexample`, since a faulty link also causes timeouts, and record it."""
        try:
            if runner:
                runner.confirm_timeout(counterexample)
        except RigError as error:
            raise RigError(f"{error} The session that timed out is {path}.") from None
        violation, description = counterexample.violation, [str(step) for step in counterexample.steps]
        is_new = found_after_s is not None
        failure = Failure(
            family,
            violation.property_text,
            violation.finding,
            description,
            path,
            is_new,
            counterexample,
            found_after_s,
        )
        result.failures.setdefault(path, failure)
