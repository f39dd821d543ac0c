"""Cross-validated grid search by successive halving. All windows of an event stay in the same fold."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.progress import track_progress
from rig.training.learners import LEARNER_TYPES, Hyperparameters, make_estimator
from rig.training.sampled import map_in_threads
from rig.training.windows import TrainingRows

METRICS = {"m": "M", "auc": "area under the ROC curve"}
FOLD_COUNT = 3
_MAX_ROWS = 24_000
#: For each round: the fraction of the rows, the number of folds scored, and the candidates that survive.
_ROUNDS = ((1 / 16, 1, 9), (1 / 4, FOLD_COUNT, 3), (1, FOLD_COUNT, 1))
_MIN_ROWS = 600


@dataclass(frozen=True)
class SearchResult:
    parameters: Hyperparameters
    metric: str
    score: float
    candidate_count: int


def validate_metric(metric: str) -> None:
    if metric not in METRICS:
        raise InputError(f"There is no metric {metric!r}. There are {', '.join(METRICS)}.")


def assign_folds(
    split_group: NDArray[np.int64], seed: int, fold_count: int = FOLD_COUNT
) -> NDArray[np.int64]:
    """Return each row's fold index. Rows with the same `split_group` get the same fold."""
    groups, group_indices = np.unique(split_group, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(groups))[group_indices] % fold_count


def search_grid(
    learner_name: str,
    base_parameters: Hyperparameters,
    rows: TrainingRows,
    tripping: Sequence[int],
    metric: str,
    seed: int,
) -> SearchResult:
    """Return the parameters in the grid of `learner_name` that maximise `metric` on `rows`.

    Parameters outside the grid come from `base_parameters`, except that the leaf count is unlimited.
    """
    grid = dict(LEARNER_TYPES[learner_name].grid)
    tree_counts = [int(tree_count) for tree_count in grid.pop("trees", ())]
    candidates = [
        base_parameters.copy_with(leaves=None, **dict(zip(grid, values, strict=True)))
        for values in itertools.product(*grid.values())
    ]
    candidate_count = len(candidates) * max(len(tree_counts), 1)
    rows = rows[np.random.default_rng(seed).permutation(len(rows))[:_MAX_ROWS]]
    row_folds = assign_folds(rows.split_group, seed)
    compute_score = _make_scorer(metric, tripping)
    for round_number, (row_fraction, scored_fold_count, survivor_count) in enumerate(_ROUNDS, 1):
        is_used = np.arange(len(rows)) < max(row_fraction * len(rows), _MIN_ROWS)
        # Only fitting is expensive, so even a small fit is scored on its complete fold.
        splits = [
            (rows[is_used & (row_folds != fold_index)], rows[row_folds == fold_index])
            for fold_index in range(scored_fold_count)
        ]
        _require_both_outcomes(splits, tripping)
        # Where trees are only averaged, the smallest ensemble is enough to rank the candidates.
        round_tree_counts = (
            tree_counts[:1] if base_parameters.rate is None and round_number < len(_ROUNDS) else tree_counts
        )
        with track_progress(
            f"Search, round {round_number} of {len(_ROUNDS)}", len(candidates) * scored_fold_count
        ) as advance:
            scores = map_in_threads(
                partial(_evaluate_candidate, learner_name, round_tree_counts, seed, compute_score, advance),
                itertools.product(candidates, splits),
            )
        means = np.reshape(scores, (len(candidates), scored_fold_count, -1)).mean(axis=1)
        results = [
            (
                float(mean.max()),
                parameters.copy_with(trees=round_tree_counts[mean.argmax()] if round_tree_counts else None),
            )
            for parameters, mean in zip(candidates, means, strict=True)
        ]
        results.sort(key=lambda result: -result[0])
        candidates = [parameters for _, parameters in results[:survivor_count]]
    return SearchResult(candidates[0], metric, results[0][0], candidate_count)


def _require_both_outcomes(
    splits: Sequence[tuple[TrainingRows, TrainingRows]], tripping: Sequence[int]
) -> None:
    if any(len(np.unique(np.isin(rows.labels, tripping))) < 2 for split in splits for rows in split):
        raise InputError(
            f"--search: each of {FOLD_COUNT} folds needs an event that must trip and one that must restrain. "
            "Give more events, or train without --search."
        )


type Scorer = Callable[[NDArray, NDArray, NDArray], float]


def _make_scorer(metric: str, tripping: Sequence[int]) -> Scorer:
    """Return a function that scores the binary trip decision by `metric`. M is the F1 score."""
    from sklearn.metrics import f1_score, roc_auc_score

    def compute_score(labels: NDArray, classes: NDArray, probabilities: NDArray) -> float:
        must_trip, is_tripping_class = np.isin(labels, tripping), np.isin(classes, tripping)
        if metric == "auc":
            return float(roc_auc_score(must_trip, probabilities[:, is_tripping_class].sum(axis=1)))
        return float(f1_score(must_trip, is_tripping_class[probabilities.argmax(axis=1)]))

    return compute_score


def _evaluate_candidate(
    learner_name: str,
    tree_counts: Sequence[int],
    seed: int,
    compute_score: Scorer,
    advance: Callable[[int], None],
    trial: tuple[Hyperparameters, tuple[TrainingRows, TrainingRows]],
) -> list[float]:
    """Return the score at each of `tree_counts`. Smaller ensembles are prefixes of one fit."""
    parameters, (train, validation) = trial
    estimator = make_estimator(learner_name, parameters.copy_with(trees=max(tree_counts, default=None)), seed)
    model = estimator.fit(train.values, train.labels)
    values = validation.values.astype(np.float32)
    stages = (
        _predict_staged_probabilities(model, values, tree_counts)
        if tree_counts
        else [model.predict_proba(values)]
    )
    advance(1)
    return [compute_score(validation.labels, model.classes_, probabilities) for probabilities in stages]


def _predict_staged_probabilities(
    model: Any, values: NDArray[np.float32], tree_counts: Sequence[int]
) -> list[NDArray]:
    if hasattr(model, "voting"):
        # Both voters must predict a trip, so the pair's probability is the lower of the two.
        min_probabilities = np.min(
            [_predict_staged_probabilities(member, values, tree_counts) for member in model.estimators_],
            axis=0,
        )[..., 1]
        return list(np.stack([1 - min_probabilities, min_probabilities], axis=-1))
    if hasattr(model, "staged_predict_proba"):
        stages, probabilities = [], None
        for tree_count, probabilities in enumerate(model.staged_predict_proba(values), 1):
            if tree_count in tree_counts:
                stages.append(probabilities)
        return stages + [probabilities] * (len(tree_counts) - len(stages))  # AdaBoost stops at a perfect fit.
    total, stages = np.zeros((len(values), len(model.classes_))), []
    for tree_count, tree in enumerate(model.estimators_, 1):
        total += tree.predict_proba(values)
        if tree_count in tree_counts:
            stages.append(total / tree_count)
    return stages
