"""Tunes a study's conventional relay on the same validation events as the learned relay."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from rig.errors import InputError
from rig.relay.conventional import RELAYS
from rig.relay.conventional_relay import ConventionalRelay
from rig.relay.reference import execute_table
from rig.relay.table import Table
from rig.settings import Settings, apply_overrides
from rig.simulation.study import Study
from rig.training.operating_point import OutcomeCounts, count_outcomes
from rig.training.sampled import SampledBatch, map_in_threads
from rig.training.sections import BaselineSection, read_baseline, read_learner
from rig.training.training_data import sample_study_events
from rig.training.tuning import tune_settings


def build_baseline_table(study: Study, *, seed: int = 1, table: Table | None = None) -> Table | None:
    """Return the tuned baseline relay of `study`, or None if it has no `[baseline]`.

    If the model card of `table` has settings tuned for this study, they are reused.
    """
    if not study.baseline:
        return None
    section = read_baseline(study.baseline, study.location)
    tuning_entry = table.description.card.get("baseline") if table else None
    if not (isinstance(tuning_entry, dict) and tuning_entry.get("tuned_for") == _compute_tuning_key(study)):
        tuning_entry = tune_baseline(study, seed)
    if tuning_entry is None:
        return None
    baseline = _build_table(study, _get_relay(study, section), tuning_entry["settings"])
    if "trials" not in tuning_entry:
        return baseline
    tuning = (
        f"Tuned in {tuning_entry['trials']} trials for the highest D with F at most "
        f"{100 * tuning_entry['f']:g} %, on the study's validation events."
    )
    card = baseline.description.card | {"tuning": tuning}
    return replace(baseline, description=baseline.description.model_copy(update={"card": card}))


def tune_baseline(
    study: Study, seed: int, validation: Sequence[SampledBatch] | None = None, thorough: bool = False
) -> dict[str, Any] | None:
    """Return the tuned settings and their validation results, as JSON values for a model card."""
    if not study.baseline:
        return None
    section = read_baseline(study.baseline, study.location, thorough)
    relay = _get_relay(study, section)
    study_settings = {name: value for name, value in study.settings.items() if name in relay.defaults}
    settings = apply_overrides(
        relay.defaults, {**study_settings, **section.settings}, f"{study.location}: baseline.settings"
    )
    entry = {"relay": relay.name, "settings": settings, "tuned_for": _compute_tuning_key(study)}
    if not section.tune:
        return entry
    learner = read_learner(study.learner, study.location, thorough)
    if validation is None:
        acquisition = study.acquisition.resolve_settings(study.settings, study.location)
        validation = sample_study_events(study, "validation", seed, learner.validation_events, acquisition)
    max_f = section.f or learner.aim.f

    def evaluate_settings(trial_settings: Settings, event_fraction: float) -> OutcomeCounts:
        trip_only = {"auxiliary_outputs": 0} if "auxiliary_outputs" in relay.defaults else {}
        return evaluate_table(
            _build_table(study, relay, {**trial_settings, **trip_only}),
            validation[: math.ceil(event_fraction * len(validation))],
        )

    settings, counts = tune_settings(
        evaluate_settings, settings, relay.get_tuning_ranges(settings), max_f, section.trials, seed
    )
    return entry | {"settings": settings, "trials": section.trials, "f": max_f, "validation": asdict(counts)}


def evaluate_table(table: Table, batches: Sequence[SampledBatch]) -> OutcomeCounts:
    trip_samples = map_in_threads(lambda batch: execute_table(table, batch.codes).trip_sample, batches)
    return count_outcomes(batches, np.concatenate(trip_samples))


def _get_relay(study: Study, section: BaselineSection) -> ConventionalRelay:
    if section.relay not in RELAYS:
        raise InputError(
            f"{study.location}: baseline.relay: there is no relay {section.relay!r}. There are "
            f"{', '.join(RELAYS)}."
        )
    return RELAYS[section.relay]


def _build_table(study: Study, relay: ConventionalRelay, settings: Settings) -> Table:
    return relay.build_table(settings, study.acquisition, study.settings)


def _compute_tuning_key(study: Study) -> str:
    """Return a hash of everything in `study` that tuning depends on: events, acquisition and targets."""
    parts: list[Any] = [study.digest, study.acquisition.model_dump(), study.baseline]
    parts += [dict(study.settings), study.learner.get("aim")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
