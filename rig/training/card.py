"""Builds a table's model card: its provenance, validation results and limits, as JSON values."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import rig

if TYPE_CHECKING:
    from rig.simulation.study import Study
    from rig.training.fitting import TrainedGroup
    from rig.training.sections import LearnerSection

CARD_VERSION = 1

_SIMULATION_LIMITS = (
    "It was learnt from simulated events, and is known to work only within the study's ranges."
)
_RECORD_LIMITS = "Playing the records that it was trained or tuned on is no test of it."


def build_model_card(
    study: Study,
    learner: LearnerSection,
    seed: int,
    trained_groups: Mapping[str, TrainedGroup],
    provenances: Mapping[str, Mapping[str, Any]],
    command: str | None,
    baseline: Mapping[str, Any] | None = None,
    simulated: bool = True,
) -> dict[str, Any]:
    limits = [study.note, _SIMULATION_LIMITS] if simulated else []
    limits += [_RECORD_LIMITS] if any("plan" in provenance for provenance in provenances.values()) else []
    return {
        "version": CARD_VERSION,
        "model": learner.model,
        "study": study.name,
        "study_sha256": hashlib.sha256(study.text.encode()).hexdigest(),
        "seed": seed,
        "command": command,
        "versions": {"rig": rig.__version__, "scikit-learn": version("scikit-learn")},
        "groups": {
            name: {**provenances[name], **_build_group_entry(group)} for name, group in trained_groups.items()
        },
        "baseline": baseline,
        "limits": " ".join(" ".join(filter(None, limits)).split()),
    }


def _build_group_entry(trained_group: TrainedGroup) -> dict[str, Any]:
    point, search_result = trained_group.trade_off.selected_point, trained_group.search_result
    return {
        "parameters": trained_group.model.parameters.to_dict(),
        "rows": trained_group.row_count,
        "search": search_result
        and {
            "metric": search_result.metric,
            "score": search_result.score,
            "candidates": search_result.candidate_count,
        },
        "margin_bound": trained_group.model.trees.margin_bound,
        "threshold": point.threshold,
        "probability": trained_group.model.compute_trip_probability(point.threshold),
        "confirm": point.confirm,
        "validation": asdict(point.counts),
    }
