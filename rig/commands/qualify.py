"""`rig qualify`: train a relay for a study, and compare it with the conventional relay."""

import json
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

from rig.campaign.campaign import Campaign
from rig.campaign.event_set import build_study_event_set
from rig.campaign.execution import RunOptions, execute_campaign, open_benches
from rig.campaign.forecast import estimate_run
from rig.campaign.run_directory import MANIFEST_FILE, Run, acquire_run_directory
from rig.campaign.workers import connect_cluster
from rig.commands.run import select_bench
from rig.errors import InputError
from rig.files import hash_bytes, validate_model
from rig.output_directory import OutputDirectory
from rig.records.plan_source import StudyOrPlan
from rig.relay.ensemble import Ensemble
from rig.relay.feature_builder import build_features
from rig.relay.loading import RelayReference, load_factory, load_study_and_relays, select_factory
from rig.relay.registry import TableSource
from rig.relay.table import FeatureChoice, SettingGroup, Table
from rig.report_details import ReportSource, load_report_details
from rig.reporting.publishing import publish_run
from rig.results import RunEstimate
from rig.settings import Settings
from rig.shutdown import handle_exit_signals
from rig.simulation.study import Study, StudyReference


def _build_placeholder_table(study: Study) -> Table:
    """Build a table that never trips, with the acquisition chain of the table to be trained."""
    feature_selection = validate_model(FeatureChoice, study.features, f"{study.name}: [features]")
    features = build_features(feature_selection, study.acquisition, study.settings, study.name)
    return features.build_table(
        study.name, {"default": SettingGroup(Ensemble((), (0, 0)))}, ("restrain", "trip"), {}
    )


class QualifyKeywords(TypedDict, total=False):
    """The keyword parameters of `qualify` that do not change the type of its result."""

    template: StudyReference | None
    table: TableSource | None
    relay: RelayReference | None
    baseline: RelayReference | None
    model: str | None
    search: bool
    fit: str | None
    bench: str | Path | None
    shots: int | None
    seed: int
    out: str | Path | None
    settings: Settings | None
    resume: bool
    arm: bool
    jobs: int | None
    scheduler: str | None
    report: ReportSource | None


@overload
def qualify(
    study: StudyOrPlan, *, dry_run: Literal[False] = False, **keywords: Unpack[QualifyKeywords]
) -> Run: ...
@overload
def qualify(
    study: StudyOrPlan, *, dry_run: Literal[True], **keywords: Unpack[QualifyKeywords]
) -> RunEstimate: ...
@overload
def qualify(
    study: StudyOrPlan, *, dry_run: bool, **keywords: Unpack[QualifyKeywords]
) -> Run | RunEstimate: ...
def qualify(
    study: StudyOrPlan,
    *,
    template: StudyReference | None = None,
    table: TableSource | None = None,
    relay: RelayReference | None = None,
    baseline: RelayReference | None = None,
    model: str | None = None,
    search: bool = False,
    fit: str | None = None,
    bench: str | Path | None = None,
    shots: int | None = None,
    seed: int = 1,
    out: str | Path | None = None,
    settings: Settings | None = None,
    resume: bool = False,
    dry_run: bool = False,
    arm: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    report: ReportSource | None = None,
) -> Run | RunEstimate:
    """Train, compile, load, run and report. Return the `Run`; with `dry_run`, an estimate as a dict.

    Nothing is trained if `table` or `relay` is given, or if the bench has a black box. `baseline` replaces
    the study's tuned conventional relay. `study` can be a plan or a `DataSet`, whose records are then split;
    the study `template` gives all its other sections. `report` is a file or dict with the keys of `[report]`.
    """
    details = load_report_details(report)
    with handle_exit_signals():
        factories = [select_factory(table, relay), None if baseline is None else load_factory(baseline)]
        loaded_study, (given_relay, given_baseline) = load_study_and_relays(
            study, factories, settings, template
        )
        assert loaded_study is not None
        bench_description, run_options = select_bench(bench, given_relay), RunOptions(arm, jobs, scheduler)
        run_options.validate_for_bench(bench_description)
        if bench_description.device is None:
            given_relay = given_relay or bench_description.get_built_in_relay()
        if given_relay and (model or search or fit):
            raise InputError(
                f"--model, --search and --fit are for training, but the {given_relay.kind} is tested as it "
                "is. Leave them out."
            )
        trial_campaign = Campaign(
            build_study_event_set(loaded_study, seed, shots),
            bench_description,
            given_relay or _build_placeholder_table(loaded_study),
            given_baseline or _build_untuned_baseline(loaded_study),
            training=None if given_relay else {"model": model, "search": search, "board": fit},
        )
        if dry_run:
            return estimate_run(
                replace(trial_campaign, baseline=None), len(trial_campaign.relays), given_relay is not None
            )

        from rig.training.baseline import build_baseline_table
        from rig.training.recovery import preserve_on_failure

        with acquire_run_directory(out, loaded_study.name, resume) as run_directory, ExitStack() as stack:
            training_key = json.dumps(
                [
                    loaded_study.text,
                    loaded_study.digest,
                    dict(loaded_study.settings),
                    seed,
                    trial_campaign.training,
                ],
                sort_keys=True,
            )
            trained_path = run_directory / f"trained-{hash_bytes(training_key.encode())[:8]}.table"
            if (run_directory / MANIFEST_FILE).exists():
                previous_run = Run(run_directory)
                tested_relay = given_relay or previous_run.read_table() or trial_campaign.relay
                baseline_relay = given_baseline or previous_run.read_table("baseline")
            else:
                tested_relay = trial_campaign.relay
                if trial_campaign.training:
                    _validate_bench(trial_campaign, run_options)
                    tested_relay = _train_or_reuse(loaded_study, seed, trial_campaign.training, trained_path)
                    stack.enter_context(preserve_on_failure(tested_relay, trained_path))
                    OutputDirectory(run_directory).write_file(trained_path.name, tested_relay.to_bytes())
                # A table's card may hold the baseline's tuned settings.
                card_table = tested_relay if isinstance(tested_relay, Table) else None
                baseline_relay = given_baseline or build_baseline_table(
                    loaded_study, seed=seed, table=card_table
                )
            campaign = replace(trial_campaign, relay=tested_relay, baseline=baseline_relay)
            completed_run = execute_campaign(run_directory, campaign, run_options)
            publish_run(completed_run, campaign.event_set.source, True, campaign.relays, details)
            with suppress(InputError):  # The run has its own copy in inputs/.
                completed_run.output.delete_file(trained_path.name)
        return completed_run


def _build_untuned_baseline(study: Study) -> Table | None:
    """Build the conventional relay of `study` with its initial settings; None if the study has none."""
    if not study.baseline:
        return None
    from rig.training.baseline import build_baseline_table

    return build_baseline_table(replace(study, baseline={**study.baseline, "tune": False}))


def _validate_bench(trial_campaign: Campaign, run_options: RunOptions) -> None:
    """Check before training that the bench, its generators and the cluster can run `trial_campaign`."""
    trial_campaign.validate_bench_limits()
    with ExitStack() as stack:
        if run_options.scheduler:
            stack.enter_context(connect_cluster(run_options.scheduler))
        benches = stack.enter_context(open_benches(trial_campaign, run_options.arm))
        try:
            for role, relay in trial_campaign.relays.items():
                benches[role].load(relay)
        except InputError as table_error:
            try:
                benches["relay"].load(trial_campaign.bench.get_built_in_relay())
            except InputError:
                raise table_error from None
            raise InputError(
                f"{trial_campaign.bench.name}: the device runs its own algorithm, so there is no table to "
                "train. Test it with `rig run`, giving the same study and --bench."
            ) from None


def _train_or_reuse(study: Study, seed: int, training_options: dict[str, Any], trained_path: Path) -> Table:
    """Return the table that an interrupted command left at `trained_path`, or else train one."""
    if trained_path.exists():
        return Table.read(trained_path)
    from rig.training.pipeline import train_table

    return train_table(study, seed=seed, **training_options).table
