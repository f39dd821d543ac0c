"""The distribution of the training events, which may be wider than that of the validation and test events."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from rig.errors import InputError
from rig.simulation.acquisition import Acquisition
from rig.simulation.study import Study, list_shipped_studies, load_study
from rig.training.sampled import SampledBatch, sample_source
from rig.training.sections import ExtraStudy, LearnerSection


def adapt_for_training(study: Study, learner: LearnerSection) -> Study:
    """Return `study` with the record length and the kind weights of `learner`."""
    record_ms = max(learner.record_ms, float(study.settings["record_ms"]))
    weights = {
        name: kind.probability * learner.kind_weights.get(name, 1) for name, kind in study.kinds.items()
    }
    total_weight = sum(weights.values()) or 1
    kinds = {name: replace(study.kinds[name], probability=w / total_weight) for name, w in weights.items()}
    return replace(study, settings={**study.settings, "record_ms": record_ms}, kinds=kinds)


def load_extra_studies(study: Study, learner: LearnerSection) -> list[Study]:
    """Return the studies of `learner.extra_studies`, and check that each weighted kind exists."""
    extra_studies = [_load_extra_study(study, extra) for extra in learner.extra_studies]
    kind_names = {name: None for source in (study, *extra_studies) for name in source.kinds}
    if unknown_kinds := [name for name in learner.kind_weights if name not in kind_names]:
        raise InputError(
            f"{study.location}: learner.kind_weights: there is no kind {unknown_kinds[0]!r}. There are "
            f"{', '.join(kind_names)}."
        )
    return extra_studies


def _load_extra_study(study: Study, extra: ExtraStudy) -> Study:
    is_shipped = extra.study in list_shipped_studies()
    source = extra.study if is_shipped else Path(study.location).parent / extra.study
    shared_names = load_study(source).settings.keys() & study.settings.keys()
    return load_study(source, {name: study.settings[name] for name in shared_names} | extra.settings)


def sample_extra_studies(
    study: Study, learner: LearnerSection, acquisition: Acquisition, seed: int
) -> tuple[list[SampledBatch], dict[str, Any]]:
    """Return the training events of `learner.extra_studies`, and their entry in the model card."""
    batches, entries = [], []
    extra_studies = zip(learner.extra_studies, load_extra_studies(study, learner), strict=True)
    for index, (extra, extra_study) in enumerate(extra_studies, 1):
        event_count = math.ceil(extra.ratio * learner.events)
        # Another seed gives other parameters and measuring errors than the study's own events have.
        source = adapt_for_training(extra_study, learner).events("train", seed + index, event_count)
        batches += sample_source(source, acquisition, f"Sampling {extra_study.name}", keep_order=False)
        entries.append({"study": extra_study.name, "events": event_count, "settings": extra.settings})
    return batches, {"extra_studies": entries} if entries else {}
