"""Trains a table with its model card, from a study, records, or both."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rig.errors import InputError
from rig.records.data_study import DataSetStudy
from rig.relay import layout
from rig.relay.boards import find_board, require_fit
from rig.relay.feature_builder import build_features
from rig.relay.features import FeatureSet
from rig.relay.program import validate_count
from rig.relay.table import FeatureChoice, Table
from rig.simulation.study import Study
from rig.training.baseline import tune_baseline
from rig.training.board_budget import make_candidate_generator
from rig.training.card import build_model_card
from rig.training.fitting import TrainedGroup, train_group
from rig.training.operating_point import TradeOff
from rig.training.recovery import preserve_on_failure
from rig.training.search import validate_metric
from rig.training.sections import LearnerSection, read_baseline, read_learner
from rig.training.training_data import build_study_features, sample_training_data

DEFAULT_GROUP = "default"


@dataclass(frozen=True)
class TrainingResult:
    table: Table
    #: For each setting group, the results of every operating point on validation events.
    trade_offs: Mapping[str, TradeOff]


def train_table(
    study: Study,
    *,
    seed: int = 1,
    model: str | None = None,
    search: bool = False,
    metric: str = "m",
    board: str | None = None,
    events: int | None = None,
    thorough: bool = False,
    features: FeatureSet | None = None,
    groups: Mapping[str, Study] | None = None,
    records: DataSetStudy | None = None,
    name: str | None = None,
    command: str | None = None,
) -> TrainingResult:
    """Train a table with the features and learner of `study`.

    Each setting group is trained on the events of its study in `groups`, by default `study`. `records` are
    added to every group's events.
    """
    validate_metric(metric)
    learner = resolve_learner(study, model, events, thorough)
    if study.baseline:
        read_baseline(study.baseline, study.location, thorough)
    features = _drop_ignored_sets(features or build_study_features(study), study, learner)
    groups = groups or {DEFAULT_GROUP: study}
    validate_count("setting groups", len(groups), 1, layout.MAX_GROUPS)
    for group, group_study in groups.items():
        _require_same_program(study, group_study, group)
        if group_study is not study:  # An invalid network fails here, before any group is trained.
            next(group_study.events("train", seed, 1).batches([0]))
    generate_candidates = (
        make_candidate_generator(find_board(board), features, len(groups)) if board else None
    )

    trained_groups: dict[str, TrainedGroup] = {}
    provenances: dict[str, dict[str, Any]] = {}
    baseline = None
    for group, group_study in groups.items():
        training_data = sample_training_data(group_study, learner, features, seed, records)
        if group_study is study:
            baseline = tune_baseline(study, seed, training_data.own_validation, thorough)
        trained_groups[group] = train_group(
            training_data, features, learner, seed, metric if search else None, generate_candidates
        )
        kind_names = {name for batch in training_data.training for name in batch.kind_names}
        provenances[group] = training_data.provenance | {"training_kinds": sorted(kind_names)}

    is_simulated = any("training_events" in provenance for provenance in provenances.values())
    card = build_model_card(
        study, learner, seed, trained_groups, provenances, command, baseline, is_simulated
    )
    return assemble_table(name or study.name, features, trained_groups, card, board)


def _drop_ignored_sets(features: FeatureSet, study: Study, learner: LearnerSection) -> FeatureSet:
    """Return `features` without those that are only in `learner.ignored_sets`."""
    if not learner.ignored_sets:
        return features

    def list_names(set_names: Iterable[str]) -> set[str]:
        choices = (FeatureChoice(sets=(name,)) for name in set_names)
        return {
            name
            for choice in choices
            for name in build_features(choice, study.acquisition, study.settings, study.location).outputs
        }

    study_sets = set(study.features.get("sets", ()))
    kept_sets = study_sets - set(learner.ignored_sets)
    if study_sets and not kept_sets:
        raise InputError(
            f"{study.location}: learner.ignored_sets names every set of features.sets. Remove ignored_sets."
        )
    ignored_names = list_names(study_sets - kept_sets) - list_names(kept_sets)
    return features.select_features([name for name in features.outputs if name not in ignored_names])


def resolve_learner(study: Study, model: str | None, events: int | None, thorough: bool) -> LearnerSection:
    """Return the learner of `study`. `events` also scales its validation event and row counts."""
    learner = read_learner(study.learner, study.location, thorough, model)
    if events is None:
        return learner
    scale = events / learner.events
    sizes = {
        "events": events,
        "validation_events": min(max(20, round(learner.validation_events * scale)), 1_000_000),
        "rows": min(max(2000, round(learner.rows * scale)), 2_000_000),
    }
    return read_learner(learner.model_dump() | sizes, "--events")


def assemble_table(
    name: str,
    features: FeatureSet,
    trained_groups: Mapping[str, TrainedGroup],
    card: dict[str, Any],
    board: str | None,
) -> TrainingResult:
    labels = {trained_group.model.labels for trained_group in trained_groups.values()}
    if len(labels) > 1:
        raise InputError(
            "The setting groups were trained on different conditions, but a table has one set of classes. "
            "Give more events, or set conditions = false under [learner]."
        )
    table = features.build_table(
        name,
        {group: trained_group.group for group, trained_group in trained_groups.items()},
        labels.pop(),
        card,
    )
    if board:
        with preserve_on_failure(table):
            require_fit(table, find_board(board))
    return TrainingResult(
        table, {group: trained_group.trade_off for group, trained_group in trained_groups.items()}
    )


def _require_same_program(study: Study, group_study: Study, group: str) -> None:
    if group_study is study:
        return
    expected_features, group_features = build_study_features(study), build_study_features(group_study)
    is_same_program = (
        expected_features.program.instructions.tobytes() == group_features.program.instructions.tobytes()
    )
    if expected_features.acquisition != group_features.acquisition or not is_same_program:
        raise InputError(
            f"The setting group {group} changes the acquisition chain or the features, which all groups of a "
            "table share. A group may change only the network and its events."
        )
