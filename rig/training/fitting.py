"""Trains one setting group: samples windows, mines hard examples, fits, and selects the operating point."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rig.errors import InputError
from rig.progress import track_progress
from rig.relay.compiler import CompiledTrees, compile_trees
from rig.relay.ensemble import Ensemble
from rig.relay.equivalence import PROBE_ROW_COUNT
from rig.relay.features import FeatureSet
from rig.relay.reference import compute_score_margins
from rig.relay.table import SettingGroup
from rig.training.learners import Hyperparameters, apply_defaults, make_estimator
from rig.training.operating_point import TradeOff, sweep_operating_points
from rig.training.sampled import SampledBatch, map_in_threads
from rig.training.search import SearchResult, search_grid
from rig.training.sections import LearnerSection, PerformanceTarget
from rig.training.training_data import TrainingData
from rig.training.two_stage import fit_two_stage_trees
from rig.training.windows import ClassSet, TrainingRows, WindowSampler

#: Each round of mining adds this fraction of the rows first drawn.
_MINED_FRACTION = 0.15
#: The maximum tree count of a fit that is used only to find hard windows.
_MAX_MINING_TREES = 40


@dataclass(frozen=True)
class CompiledModel:
    """A fitted estimator compiled to integer trees, with its class labels."""

    parameters: Hyperparameters
    trees: CompiledTrees
    #: One for each class of the ensemble.
    labels: tuple[str, ...]
    tripping: Collection[str]

    @property
    def ensemble(self) -> Ensemble:
        return self.trees.ensemble

    @property
    def trip_mask(self) -> int:
        return sum(
            1 << class_index for class_index, label in enumerate(self.labels) if label in self.tripping
        )

    def compute_trip_probability(self, threshold: int) -> float | None:
        """Return the trip probability at the score margin `threshold`, or None above two classes."""
        if len(self.labels) > 2:
            return None
        link, scale = self.trees.scales[0]
        score_margin = threshold / scale
        return (1 + (math.tanh(score_margin / 2) if link == "logit" else score_margin)) / 2

    def build_group(self, threshold: int = 0, confirm: int = 1) -> SettingGroup:
        tripping_indices = [
            class_index for class_index, label in enumerate(self.labels) if label in self.tripping
        ]
        return SettingGroup(self.ensemble.shift_bias(tripping_indices, -threshold), self.trip_mask, confirm)


@dataclass(frozen=True)
class TrainedGroup:
    model: CompiledModel
    trade_off: TradeOff
    row_count: int
    search_result: SearchResult | None = None

    @property
    def group(self) -> SettingGroup:
        return self.model.build_group(
            self.trade_off.selected_point.threshold, self.trade_off.selected_point.confirm
        )


#: Takes a fitting function and the requested hyperparameters, and returns the candidate models.
type CandidateGenerator = Callable[
    [Callable[[Hyperparameters], CompiledModel], Hyperparameters], Sequence[CompiledModel]
]


def compile_estimator(
    estimator: Any, classes: ClassSet, parameters: Hyperparameters, check_rows: Any = None
) -> CompiledModel:
    """Compile `estimator`, fitted to integer features, and verify it on `check_rows` too."""
    trees = compile_trees(estimator, check_rows, steps=np.ones(estimator.n_features_in_))
    return _label_classes(trees, classes, parameters)


def _label_classes(trees: CompiledTrees, classes: ClassSet, parameters: Hyperparameters) -> CompiledModel:
    labels = tuple(classes.names[int(label)] for label in trees.labels)
    return CompiledModel(parameters, trees, labels, classes.tripping)


def _has_two_stages(parameters: Hyperparameters, rows: TrainingRows, classes: ClassSet) -> bool:
    return bool(parameters.condition_trees) and len(classes.tripping) == 1 and len(np.unique(rows.labels)) > 2


def fit_model(
    learner_name: str, parameters: Hyperparameters, rows: TrainingRows, classes: ClassSet, seed: int
) -> CompiledModel:
    if 0 not in rows.labels or not np.isin(rows.labels, classes.tripping_indices).any():
        raise InputError(
            f"The training rows do not show both {classes.names[0]!r} and {classes.tripping[0]!r}. Give more "
            "events, or check skip_ms, watch_ms and active under [learner]."
        )
    check_rows = rows.values[:: max(1, len(rows) // PROBE_ROW_COUNT)]
    with track_progress(f"Fitting {learner_name} to {len(rows):,} rows"):
        if _has_two_stages(parameters, rows, classes):
            trip_label = classes.tripping_indices[0]
            trees = fit_two_stage_trees(learner_name, parameters, rows, trip_label, seed, check_rows)
            return _label_classes(trees, classes, parameters)
        estimator = make_estimator(learner_name, parameters, seed).fit(rows.values, rows.labels)
    return compile_estimator(estimator, classes, parameters, check_rows)


def evaluate_on_validation(
    model: CompiledModel,
    validation: Sequence[SampledBatch],
    features: FeatureSet,
    target: PerformanceTarget,
    **sweep_options: Any,
) -> TradeOff:
    margins = map_in_threads(
        lambda batch: compute_score_margins(
            model.ensemble, model.trip_mask, features.compute_values(batch.codes)
        ),
        validation,
    )
    return sweep_operating_points(validation, margins, features.settling_samples, target, **sweep_options)


def mine_training_rows(
    training_data: TrainingData, features: FeatureSet, learner: LearnerSection, seed: int
) -> TrainingRows:
    sampler = WindowSampler(training_data.training, features, training_data.classes, learner)
    rows = sampler.draw_random_rows(learner.rows, seed)
    # Histogram boosting is the fastest to fit, and its hard windows are hard for the other learners too.
    base_parameters = learner.parameters if learner.model == "hist-boosting" else Hyperparameters()
    full_parameters = apply_defaults("hist-boosting", base_parameters)
    if apply_defaults(learner.model, learner.parameters, len(training_data.classes.names)).condition_trees:
        # The names of the conditions do not affect which windows are hard.
        full_parameters = full_parameters.copy_with(condition_trees=1)
    fast_parameters = full_parameters.copy_with(
        trees=min(full_parameters.trees or 1, _MAX_MINING_TREES), rate=max(full_parameters.rate or 0, 0.3)
    )
    mined_row_count = round(_MINED_FRACTION * len(rows))
    with track_progress("Mining hard windows", learner.mining_rounds) as advance:
        for round_index in range(learner.mining_rounds):
            model = fit_model(
                "hist-boosting",
                fast_parameters if round_index < 2 else full_parameters,
                rows,
                training_data.classes,
                seed + round_index,
            )
            rows = TrainingRows.concatenate(
                [rows, sampler.mine_hard_rows(model.ensemble, model.trip_mask, mined_row_count)]
            )
            advance(1)
    return rows


def select_best_model(
    rows: TrainingRows,
    classes: ClassSet,
    learner: LearnerSection,
    seed: int,
    evaluate_model: Callable[[CompiledModel], TradeOff],
    metric: str | None = None,
    generate_candidates: CandidateGenerator | None = None,
) -> TrainedGroup:
    """Return the candidate model with the lowest cost. With a `metric`, the grid is searched first."""
    parameters, search_result = apply_defaults(learner.model, learner.parameters, len(classes.names)), None
    if metric:
        search_rows, tripping = rows, classes.tripping_indices
        if parameters.condition_trees and len(tripping) == 1:  # The grid is that of the trip's model.
            search_rows, tripping = replace(rows, labels=np.isin(rows.labels, tripping).astype(np.int64)), [1]
        search_result = search_grid(learner.model, parameters, search_rows, tripping, metric, seed)
        parameters = search_result.parameters

    def fit_with_parameters(candidate_parameters: Hyperparameters) -> CompiledModel:
        return fit_model(learner.model, candidate_parameters, rows, classes, seed)

    models = (
        generate_candidates(fit_with_parameters, parameters)
        if generate_candidates
        else [fit_with_parameters(parameters)]
    )
    best = min(
        (TrainedGroup(model, evaluate_model(model), len(rows)) for model in models),
        key=lambda candidate: candidate.trade_off.cost,
    )
    return replace(best, search_result=search_result)


def train_group(
    training_data: TrainingData,
    features: FeatureSet,
    learner: LearnerSection,
    seed: int,
    metric: str | None = None,
    generate_candidates: CandidateGenerator | None = None,
) -> TrainedGroup:
    rows = mine_training_rows(training_data, features, learner, seed)

    def evaluate_model(model: CompiledModel) -> TradeOff:
        return evaluate_on_validation(model, training_data.validation, features, learner.aim)

    return select_best_model(
        rows, training_data.classes, learner, seed, evaluate_model, metric, generate_candidates
    )
