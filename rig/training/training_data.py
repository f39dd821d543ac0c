"""The training and validation data of one setting group: a study's events, a plan's records, or both."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rig.errors import InputError
from rig.files import validate_model
from rig.records.data_study import DataSetStudy
from rig.relay.feature_builder import build_features
from rig.relay.features import FeatureFunction, FeatureSet
from rig.relay.layout import MAX_CLASSES
from rig.relay.table import FeatureChoice
from rig.simulation.acquisition import Acquisition
from rig.simulation.study import Study
from rig.training.event_mix import adapt_for_training, sample_extra_studies
from rig.training.sampled import SampledBatch, concatenate_field, sample_source
from rig.training.sections import LearnerSection
from rig.training.windows import TRIP_OR_RESTRAIN, ClassSet

#: One case in this many is held out to select the operating point.
_HOLDOUT_STRIDE = 3
#: Mixed with a study, records are drawn more densely than its events, up to this fraction of all windows.
_RECORD_WINDOW_FRACTION = 0.2
#: A model card names the records of a split up to this count.
_MAX_LISTED_RECORDS = 1000
#: Training records get this much steady state beyond the settling time of the features.
_STEADY_S = 0.06


@dataclass(frozen=True)
class TrainingData:
    training: list[SampledBatch]
    validation: list[SampledBatch]
    classes: ClassSet
    #: For the model card, as JSON values.
    provenance: dict[str, Any] = field(default_factory=dict)
    #: The validation events of the study itself, without those that were mixed in.
    own_validation: list[SampledBatch] = field(default_factory=list)


def build_study_features(study: Study, define: FeatureFunction | None = None) -> FeatureSet:
    choice = validate_model(FeatureChoice, study.features, f"{study.location}: features")
    return build_features(choice, study.acquisition, study.settings, study.location, define)


def sample_study_events(
    study: Study, split: str, seed: int, event_count: int, acquisition: Acquisition
) -> list[SampledBatch]:
    batches = _sample_split(study, split, seed, event_count, acquisition)
    _require_both_outcomes(batches, study, split)
    return batches


def _sample_split(
    study: Study, split: str, seed: int, event_count: int, acquisition: Acquisition
) -> list[SampledBatch]:
    source = study.events(split, seed, event_count)
    return sample_source(source, acquisition, f"Sampling {split} events", keep_order=False)


def _require_both_outcomes(batches: list[SampledBatch], study: Study, split: str) -> None:
    if not batches or len(np.unique(concatenate_field(batches, "must_trip"))) < 2:
        remedy = (
            " That takes at least two different records or groups of each. Add records, or "
            "mix them with a study: rig train STUDY --records PLAN."
        )
        raise InputError(
            f"{study.location}: its {sum(map(len, batches)):,} {split} events all have the same outcome. "
            "A relay is trained and tuned on events that must trip and events that must restrain."
            + (remedy if isinstance(study, DataSetStudy) else "")
        )


def sample_training_data(
    study: Study,
    learner: LearnerSection,
    features: FeatureSet,
    seed: int,
    records: DataSetStudy | None = None,
) -> TrainingData:
    """Return the training and validation splits of `study` and of the events that are mixed with it."""
    if isinstance(study, DataSetStudy):
        simulated_study, records = study.simulated_study, study
    else:
        simulated_study = study
    parts = [_sample_simulated_data(simulated_study, learner, features, seed)] if simulated_study else []
    if records:
        parts.append(_sample_record_data(records, learner, features, seed, parts[0] if parts else None))
    training, validation = (
        [batch for part in parts for batch in getattr(part, name)] for name in ("training", "validation")
    )
    _require_both_outcomes(training, study, "train")
    _require_both_outcomes(validation, study, "validation")
    # A vote's table has one tripping class, and two classes for each other condition.
    can_name_conditions = len(study.trip_conditions) == 1 and 2 * len(study.conditions) - 1 <= MAX_CLASSES
    has_classes = learner.conditions and (learner.model != "vote" or can_name_conditions)
    has_classes &= any(np.isin(batch.condition, study.conditions).any() for batch in training)
    return TrainingData(
        training,
        validation,
        ClassSet(tuple(study.conditions), tuple(study.trip_conditions)) if has_classes else TRIP_OR_RESTRAIN,
        {key: value for part in parts for key, value in part.provenance.items()},
        parts[0].validation if study is simulated_study else validation,
    )


def _sample_simulated_data(
    study: Study, learner: LearnerSection, features: FeatureSet, seed: int
) -> TrainingData:
    acquisition = features.acquisition
    extra_batches, extra_entry = sample_extra_studies(study, learner, acquisition, seed)
    counts = {"training_events": learner.events, "validation_events": learner.validation_events}
    return TrainingData(
        _sample_split(adapt_for_training(study, learner), "train", seed, learner.events, acquisition)
        + extra_batches,
        _sample_split(study, "validation", seed, learner.validation_events, acquisition),
        TRIP_OR_RESTRAIN,
        counts | extra_entry | {"settings": dict(study.settings), "events_sha256": study.digest},
    )


def _sample_record_data(
    study: DataSetStudy,
    learner: LearnerSection,
    features: FeatureSet,
    seed: int,
    simulated_data: TrainingData | None,
) -> TrainingData:
    """Return the records of `study`, weighted to keep their influence beside `simulated_data`."""
    acquisition, plan = features.acquisition, study.plan
    prefault_s = features.settling_samples / acquisition.rate_hz + _STEADY_S
    training = _sample_split(
        replace(study, plan=replace(plan, prefault_s=prefault_s)), "train", seed, learner.events, acquisition
    )
    validation = _sample_split(study, "validation", seed, learner.validation_events, acquisition)

    def count_windows(batches: Sequence[SampledBatch]) -> int:
        return sum(len(batch) * batch.sample_count for batch in batches)

    if simulated_data and training:
        weight = _RECORD_WINDOW_FRACTION * count_windows(simulated_data.training) / count_windows(training)
        training = [replace(batch, weight=max(1.0, weight)) for batch in training]
    provenance: dict[str, Any] = {"plan": plan.path.name}
    hashes = set()
    for split, key in (("train", "training"), ("validation", "validation")):
        rows = [plan.rows[index] for index in study.list_rows(split, seed)]
        provenance[f"{key}_record_count"] = len(rows)
        provenance[f"{key}_records"] = [row.record for row in rows[:_MAX_LISTED_RECORDS]]
        hashes |= {row.data_sha256[:16] for row in rows}
        hashes |= {f"{row.summary.event_key:016x}" for row in rows if row.summary.event_key}
    # A run uses these hashes to detect training records and events, whatever their file names.
    return TrainingData(training, validation, TRIP_OR_RESTRAIN, provenance | {"met": sorted(hashes)})


def select_holdout(split_group: np.ndarray, must_trip: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of validation rows: about a third of each outcome's groups, never its only one."""
    groups, first_indices = np.unique(split_group, return_index=True)
    rng = np.random.default_rng(seed)
    holdout_groups = [
        rng.permutation(groups[must_trip[first_indices] == outcome])[1::_HOLDOUT_STRIDE]
        for outcome in (False, True)
    ]
    return np.isin(split_group, np.concatenate(holdout_groups))
