"""`rig run`: play a study's events or a plan's records on a bench."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

from rig.bench.catalogue import DEFAULT_BENCH, load_bench
from rig.bench.interface import BenchDescription
from rig.campaign.campaign import Campaign
from rig.campaign.event_set import (
    EventSet,
    build_study_event_set,
    load_plan_event_set,
    load_recorded_event_set,
)
from rig.campaign.execution import RunOptions, execute_campaign
from rig.campaign.forecast import estimate_run
from rig.campaign.run_directory import Run, acquire_run_directory
from rig.commands.simulate import Simulation
from rig.errors import InputError
from rig.records.plan_source import PlanReference, StudyOrPlan, is_plan
from rig.records.reading import is_record
from rig.relay.interface import RecordedRelay, RelayFactory, RelayUnderTest
from rig.relay.loading import (
    RelayReference,
    find_group_index,
    load_factory,
    load_study_and_relays,
    select_factory,
)
from rig.relay.registry import TableSource
from rig.report_details import ReportSource, load_report_details
from rig.reporting.publishing import publish_run
from rig.results import RunEstimate
from rig.settings import Settings
from rig.shutdown import handle_exit_signals
from rig.simulation.study import Study, StudyReference, normalize_study


def select_bench(bench: str | Path | None, relay: RelayUnderTest | None) -> BenchDescription:
    """Load `bench`, or else the default bench of `relay`."""
    return load_bench(bench or (relay.default_bench if relay else DEFAULT_BENCH))


def _load_plan_events(
    source: PlanReference, relays: Sequence[RelayUnderTest], encoding: str | None
) -> tuple[EventSet, RelayUnderTest]:
    """Load the plan `source` with the inputs of all `relays`, at the frequency of the first that has one.

    Return it with the first relay. A recorded one gets its outputs from the plan.
    """
    channels = tuple(dict.fromkeys(name for relay in relays for name in relay.input_names))
    if isinstance(relays[0], RecordedRelay):
        event_set, output_names = load_recorded_event_set(source, channels, relays[-1].frequency_hz, encoding)
        return event_set, replace(relays[0], output_names=output_names)
    if relays[0].frequency_hz is None:
        raise InputError(
            f"{relays[0].default_bench}: to play a plan, the bench file must give the relay's frequency_hz."
        )
    return load_plan_event_set(source, channels, relays[0].frequency_hz, encoding), relays[0]


def prepare_campaign(
    study_or_plan: StudyOrPlan,
    factories: Sequence[RelayFactory | None],
    run_options: RunOptions,
    *,
    study: StudyReference | None,
    bench: str | Path | None,
    shots: int | None,
    seed: int,
    settings: Settings | None,
    group: int | str,
    encoding: str | None,
) -> tuple[Campaign, Study | None]:
    """Return the campaign of the relay and the baseline in `factories`, and the study that built them."""
    source_is_plan = is_plan(study_or_plan)
    if not source_is_plan and (path := Path(str(study_or_plan))).suffix and is_record(path):
        raise InputError(f"{study_or_plan}: is a record. A plan says how to play it: see `rig scan`.")
    if source_is_plan and shots is not None:
        raise InputError(f"{study_or_plan}: a plan plays all its records. Leave out --shots.")
    if source_is_plan and study is None:
        study = next(filter(None, (factory.default_study for factory in factories if factory)), None)
    loaded_study, (tested_relay, baseline_relay) = load_study_and_relays(
        study if source_is_plan else study_or_plan, factories, settings
    )
    if study is not None and not source_is_plan and loaded_study and loaded_study.has_acquisition:
        raise InputError(f"--study gives a relay its [acquisition], but {loaded_study.name} has its own.")
    bench_description = select_bench(bench, tested_relay)
    run_options.validate_for_bench(bench_description)
    if is_plan(study_or_plan):
        tested_relay = tested_relay or bench_description.connect_built_in_relay()
        bench_description.bind_relay(tested_relay)  # Reject the combination before the records are read.
        relays = [tested_relay, baseline_relay] if baseline_relay else [tested_relay]
        event_set, tested_relay = _load_plan_events(study_or_plan, relays, encoding)
    else:
        assert loaded_study
        tested_relay = tested_relay or bench_description.get_built_in_relay()
        event_set = build_study_event_set(loaded_study, seed, shots)
    campaign = Campaign(
        event_set, bench_description, tested_relay, baseline_relay, find_group_index(tested_relay, group)
    )
    return campaign, loaded_study


class RunKeywords(TypedDict, total=False):
    """The keyword parameters of `run` that do not change the type of its result."""

    relay: RelayReference | None
    baseline: RelayReference | None
    study: StudyReference | None
    bench: str | Path | None
    shots: int | None
    seed: int | None
    out: str | Path | None
    settings: Settings | None
    group: int | str
    resume: bool
    arm: bool
    jobs: int | None
    scheduler: str | None
    encoding: str | None
    report: bool | ReportSource


@overload
def run(
    study_or_plan: StudyOrPlan | Simulation,
    table: TableSource | None = None,
    *,
    dry_run: Literal[False] = False,
    **keywords: Unpack[RunKeywords],
) -> Run: ...
@overload
def run(
    study_or_plan: StudyOrPlan | Simulation,
    table: TableSource | None = None,
    *,
    dry_run: Literal[True],
    **keywords: Unpack[RunKeywords],
) -> RunEstimate: ...
@overload
def run(
    study_or_plan: StudyOrPlan | Simulation,
    table: TableSource | None = None,
    *,
    dry_run: bool,
    **keywords: Unpack[RunKeywords],
) -> Run | RunEstimate: ...
def run(
    study_or_plan: StudyOrPlan | Simulation,
    table: TableSource | None = None,
    *,
    relay: RelayReference | None = None,
    baseline: RelayReference | None = None,
    study: StudyReference | None = None,
    bench: str | Path | None = None,
    shots: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    settings: Settings | None = None,
    group: int | str = 0,
    resume: bool = False,
    dry_run: bool = False,
    arm: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    encoding: str | None = None,
    report: bool | ReportSource = True,
) -> Run | RunEstimate:
    """Play every shot and return the `Run`; with `dry_run`, return an estimate as a dict.

    Give `table`, or code as `relay`, or neither for a relay that is built into `bench`. `baseline` is a
    second relay for the same shots. With a plan or a suite, `study` gives code its rate and ranges.
    `report` is a file or dict with the keys of `[report]`, or False to write no reports. `seed` is 1 by
    default. A `Simulation` gives the study, the seed and the number of shots.
    """
    details = None if isinstance(report, bool) else load_report_details(report)
    if isinstance(study_or_plan, Simulation):
        study_or_plan.validate_replay(shots, seed, settings)
        shots, seed, study_or_plan = len(study_or_plan), study_or_plan.source.seed, study_or_plan.source.study
    study_or_plan, seed = normalize_study(study_or_plan), 1 if seed is None else seed
    with handle_exit_signals():
        run_options = RunOptions(arm, jobs, scheduler)
        factories = [
            select_factory(table, relay, study),
            None if baseline is None else load_factory(baseline, study),
        ]
        campaign, _ = prepare_campaign(
            study_or_plan,
            factories,
            run_options,
            study=study,
            bench=bench,
            shots=shots,
            seed=seed,
            settings=settings,
            group=group,
            encoding=encoding,
        )
        event_set = campaign.event_set
        if dry_run:
            return estimate_run(campaign, len(campaign.relays))
        with acquire_run_directory(out, event_set.origin.name, resume) as run_directory:
            completed_run: Run = execute_campaign(run_directory, campaign, run_options)
            publish_run(completed_run, event_set.source, report is not False, campaign.relays, details)
        return completed_run
