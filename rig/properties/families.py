"""The families that play a study's events on a bench: the saved cases first, then a search for new ones."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from rig.bench.connection import DeviceSection, connect
from rig.bench.interface import BenchDescription
from rig.bench.streamed import StreamedBench
from rig.campaign.evidence import DEFECT_RULES
from rig.errors import InputError
from rig.properties.budget import Budget
from rig.properties.corpus import Corpus, SavedCase
from rig.properties.events import Case, SearchSpace, create_spaces
from rig.properties.explanation import format_event, format_response
from rig.properties.findings import Failure, FamilyResult
from rig.properties.groups import SettingGroup
from rig.properties.protection import CaseExecutor, Shot, find_misoperations
from rig.properties.transport import TRANSPORT_PROPERTY, FaultedShot, FaultSearch, format_fault
from rig.relay.interface import RelayUnderTest
from rig.relay.table import Table

_PROPERTY_BY_MUST_TRIP = {
    True: "The relay trips in time on a fault",
    False: "The relay never trips on an event that it must restrain on",
}


def get_device_section(bench: BenchDescription) -> DeviceSection | None:
    """Return the serial device of `bench`, if any. Firmware properties do not use its generators."""
    section = bench.device
    return None if section is None or section.emulator == "reference" else section


@dataclass(frozen=True)
class StressTest:
    """The inputs of one stress test. Without `corpus`, it only replays `cases`."""

    groups: Sequence[SettingGroup]
    relay: RelayUnderTest
    bench: BenchDescription
    cases: Mapping[Path, SavedCase]
    corpus: Corpus | None = None
    seed: int = 1
    beyond: float = 0.0
    arm: bool = False

    def prepare_device(self) -> None:
        """Reject a relay that the bench cannot run, and build any simulator before the time budget starts."""
        if section := get_device_section(self.bench):
            section.validate_arming(self.arm, self.bench.name)
            with (
                connect(section) as device,
                closing(StreamedBench(self.bench.name, section, device)) as bench,
            ):
                if isinstance(self.relay, Table):
                    device.validate_table_fit(self.relay)
                else:
                    bench.load(self.relay)
                bench.verify_link()

    def _create_protection_failure(
        self, group: SettingGroup, shot: Shot, path: Path, is_new: bool
    ) -> Failure:
        space = SearchSpace(group.study, group.study.kinds[shot.case.kind])
        typical = space.create_case(space.typical_point).values
        atypical_names = [
            name for name, value in shot.case.values.items() if not _is_same_value(value, typical.get(name))
        ]
        description = [format_event(shot.event, atypical_names)]
        if len(atypical_names) < len(typical):
            description.append("All other parameters are typical.")
        if not shot.as_record:
            description.append("It fails only with its own noise, so its record may pass.")
        if self._has_several_groups:
            description.append(f"The relay is in the setting group {group.name}.")
        finding = (
            format_response(shot.event, shot.response, shot.outcome) + f". {shot.fault_message}".rstrip()
        )
        property_text = _PROPERTY_BY_MUST_TRIP[bool(shot.event.must_trip[0])]
        return Failure(
            "protection", property_text, finding, description, path, is_new, shot, group=group.name
        )

    @property
    def _has_several_groups(self) -> bool:
        return len(self.relay.group_names) > 1

    def run_protection(self, budget: Budget, result: FamilyResult) -> None:
        """Search each setting group for misoperations, in an equal part of the remaining time."""
        spaces = {group.name: create_spaces(group.study, self.beyond) for group in self.groups}
        result.counts = {"shots": 0, "screened": 0, "refused": 0}
        with self.bench.open(arm=self.arm) as open_bench:
            for finished_count, group in enumerate(self.groups):
                group_budget = budget.split_time(len(self.groups) - finished_count)
                executor = CaseExecutor(group.study, self.bench, open_bench, self.relay, group.index)
                try:
                    open_bench.verify_trip_path()
                    self._replay_group(group, executor, result)
                    self._search_group(group, executor, spaces[group.name], group_budget, result)
                    open_bench.verify_trip_path()
                    if executor.last_rejection and not executor.played_count:
                        raise executor.last_rejection
                finally:
                    result.counts["shots"] += executor.played_count
                    result.counts["screened"] += executor.screened_count
                    result.counts["refused"] += executor.rejected_count
                    result.group_shot_counts[group.name] = executor.played_count
                if executor.last_rejection:
                    result.notes.append(
                        f"{executor.rejected_count} events were not played. "
                        f"The last: {executor.last_rejection}"
                    )
        result.has_trials = all(result.group_shot_counts.values())

    def _get_group_cases(self, family: str, group: SettingGroup) -> list[tuple[Path, SavedCase]]:
        """Return the saved cases of `group`. A case that names no group of the table belongs to the first."""
        return [
            (path, case)
            for path, case in self.cases.items()
            if case.family == family
            and group.name == (case.group if case.group in self.relay.group_names else self.groups[0].name)
        ]

    def run_process_bus(self, budget: Budget, result: FamilyResult) -> None:
        """Inject the bench's faults in each setting group, in an equal part of the remaining time."""
        with self.bench.open(arm=self.arm) as open_bench:
            for finished_count, group in enumerate(self.groups):
                group_budget = budget.split_time(len(self.groups) - finished_count)
                executor = CaseExecutor(group.study, self.bench, open_bench, self.relay, group.index)
                search = FaultSearch(executor, self.bench.transport_faults)
                open_bench.verify_trip_path()
                self._search_transport_faults(group, search, group_budget, result)
                open_bench.verify_trip_path()
                for kind, shot_count in search.shot_counts.items():
                    result.add_count(f"shots with {kind}", shot_count)
        result.has_trials = bool(result.counts)

    def _search_transport_faults(
        self, group: SettingGroup, search: FaultSearch, budget: Budget, result: FamilyResult
    ) -> None:
        def record_failure(faulted: FaultedShot, path: Path, is_new: bool) -> None:
            failure = self._create_protection_failure(group, faulted.shot, path, is_new)
            description = [format_fault(faulted.fault), format_event(faulted.shot.event, ())]
            failure = replace(
                failure, family="process-bus", property_text=TRANSPORT_PROPERTY, description=description
            )
            result.failures.setdefault(path, failure)

        for path, saved_case in self._get_group_cases("process-bus", group):
            assert saved_case.fault
            try:
                control = search.play_control(Case(saved_case.kind, saved_case.values, saved_case.noise or 0))
                if control is None:
                    raise InputError("the relay does not restrain on its event even without the fault.")
                if faulted := search.play_fault(control, saved_case.fault):
                    record_failure(faulted, path, is_new=False)
            except InputError as error:
                result.skip_case(path, error, is_replay=not self.corpus)
        if not self.corpus:
            return
        spaces = [space for space in create_spaces(group.study) if not space.kind.must_trip]
        for faulted in search.find_trips(spaces, self.seed, budget):
            case = faulted.shot.case
            saved_case = SavedCase(
                family="process-bus",
                group=group.name if self._has_several_groups else None,
                kind=case.kind,
                values=case.values,
                noise=case.number,
                fault=faulted.fault,
            )
            path = self.corpus.save_case(saved_case, transcript=faulted.shot.fault_message, pcap=faulted.pcap)
            record_failure(faulted, path, is_new=True)
        if untested := [kind for kind in search.kinds if not search.shot_counts[kind]]:
            result.coverage_gaps.append(
                f"No shot had {', '.join(untested)}: that needs an event on which the relay restrains."
            )

    def _replay_group(self, group: SettingGroup, executor: CaseExecutor, result: FamilyResult) -> None:
        for path, saved_case in self._get_group_cases("protection", group):
            try:
                shot = executor.play_case(
                    Case(saved_case.kind, saved_case.values, saved_case.noise or 0), saved_case.noise is None
                )
                if shot is None and executor.last_rejection:
                    raise executor.last_rejection
            except InputError as error:
                result.skip_case(path, error, is_replay=not self.corpus)
                continue
            if shot and shot.is_misoperation:
                result.failures[path] = self._create_protection_failure(group, shot, path, is_new=False)

    def _search_group(
        self,
        group: SettingGroup,
        executor: CaseExecutor,
        spaces: Sequence[SearchSpace],
        budget: Budget,
        result: FamilyResult,
    ) -> None:
        """Save the new misoperations of `group`, and record the kinds that the search left untested."""
        if not self.corpus:
            return
        prefix = f"Setting group {group.name}: " if self._has_several_groups else ""
        valid_spaces = []
        for space in spaces:
            defects = executor.find_kind_defects(space.kind.name)
            result.coverage_gaps += (
                f"{prefix}The kind {space.kind.name} is no valid test. {defect.message}" for defect in defects
            )
            # A relay that receives the wrong signal is not at fault for its response.
            if not any(DEFECT_RULES[defect.code].invalidates_failure for defect in defects):
                valid_spaces.append(space)
        for shot in find_misoperations(executor, valid_spaces, self.seed, budget):
            saved_case = SavedCase(
                family="protection",
                group=group.name if self._has_several_groups else None,
                kind=shot.case.kind,
                values=shot.case.values,
                noise=None if shot.as_record else shot.case.number,
            )
            path = self.corpus.save_case(saved_case, event=shot.event)
            result.failures.setdefault(path, self._create_protection_failure(group, shot, path, is_new=True))
        if untested := [
            space.kind.name for space in valid_spaces if space.kind.name not in executor.tested_kinds
        ]:
            remedy = "" if executor.last_rejection else " Raise --seconds or --shots."
            result.coverage_gaps.append(f"{prefix}No event was tested of: {', '.join(untested)}.{remedy}")
        elif valid_spaces and not executor.played_count:
            result.coverage_gaps.append(f"{prefix}The bench played no shot. Raise --seconds or --shots.")


def _is_same_value(value: float | str, typical: float | str | None) -> bool:
    if isinstance(value, float) and isinstance(typical, float):
        return abs(value - typical) <= 1e-9 * abs(typical)
    return value == typical
