"""Finds the largest models, for several tree sizes, that fit a board's memory and sample period."""

from collections.abc import Callable

from rig.errors import InputError
from rig.relay.boards import Board, BoardFit
from rig.relay.features import FeatureSet
from rig.training.fitting import CandidateGenerator, CompiledModel
from rig.training.learners import Hyperparameters

#: Fractions of the requested leaf count to try: many small trees often outperform a few large ones.
_LEAF_FRACTIONS = (1.0, 0.5, 0.25)
_MAX_ATTEMPTS = 8


def make_candidate_generator(board: Board, features: FeatureSet, group_count: int) -> CandidateGenerator:
    """Return a generator of models that fit `board` with `group_count` equally sized groups."""

    def evaluate_fit(model: CompiledModel) -> BoardFit:
        setting_groups = {str(index): model.build_group() for index in range(group_count)}
        return board.evaluate_fit(features.build_table("candidate", setting_groups, model.labels))

    def generate_candidates(
        train_model: Callable[[Hyperparameters], CompiledModel], requested_parameters: Hyperparameters
    ) -> list[CompiledModel]:
        initial_model = train_model(requested_parameters)
        fitting_models, problems = [], evaluate_fit(initial_model).problems
        if not problems:
            return [initial_model, *_try_larger_ensemble(initial_model, train_model, evaluate_fit)]
        leaves = requested_parameters.leaves or max(map(len, initial_model.ensemble.trees)) // 2
        for leaf_fraction in _LEAF_FRACTIONS if requested_parameters.trees else _LEAF_FRACTIONS[:1]:
            model = (
                initial_model
                if leaf_fraction == 1
                else train_model(requested_parameters.copy_with(leaves=max(2, int(leaves * leaf_fraction))))
            )
            for _ in range(_MAX_ATTEMPTS):
                fit = evaluate_fit(model)
                reduced_parameters = _scale_parameters(model, 0.95 / _compute_utilization(fit))
                if not fit.problems or reduced_parameters == model.parameters:
                    break
                model = train_model(reduced_parameters)
            problems = evaluate_fit(model).problems
            fitting_models += [] if problems else [model]
        if not fitting_models:
            raise InputError(
                f"No model of this kind fits the {board.name}. Of the smallest, {'; '.join(problems)}. "
                "Use fewer features, classes or setting groups, or fewer samples a cycle."
            )
        return fitting_models

    return generate_candidates


def _try_larger_ensemble(
    model: CompiledModel,
    train_model: Callable[[Hyperparameters], CompiledModel],
    evaluate_fit: Callable[[CompiledModel], BoardFit],
) -> list[CompiledModel]:
    """Return `model` retrained with up to twice as many trees, if the board has capacity for it."""
    growth_factor = min(2.0, 0.95 / _compute_utilization(evaluate_fit(model)))
    if growth_factor < 1.25 or not model.parameters.trees:
        return []
    larger_model = train_model(_scale_parameters(model, growth_factor))
    return [] if evaluate_fit(larger_model).problems else [larger_model]


def _compute_utilization(fit: BoardFit) -> float:
    return max(fit.busy_s / fit.period_s, *(usage.needed / usage.available for usage in fit.memory))


def _scale_parameters(model: CompiledModel, factor: float) -> Hyperparameters:
    """Return the parameters of `model` with its tree count, or a single tree's leaves, times `factor`."""
    parameters = model.parameters
    if parameters.trees and (parameters.trees > 1 or factor > 1):
        return parameters.copy_with(trees=max(1, int(parameters.trees * factor)))
    leaves = min(parameters.leaves or 2**31, max(map(len, model.ensemble.trees)) // 2 + 1)
    return parameters.copy_with(leaves=max(2, int(leaves * factor)))
