"""A binary trip model and a small model that names the restraining conditions, as one set of trees.

One boosted model of five classes spends four fifths of a table on distinctions that do not affect the trip.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from rig.relay.compiler import CompiledTrees, compile_float_model
from rig.relay.float_model import FloatModel, Voter
from rig.relay.importers import import_model
from rig.training.learners import Hyperparameters, make_estimator
from rig.training.windows import TrainingRows

#: Scales the conditions' logits, so that they rank the conditions but hardly move the trip threshold.
_CONDITION_WEIGHT = 1 / 32
_CONDITION_PARAMETERS = Hyperparameters(depth=6, leaves=16, leaf_rows=15, rate=0.5, feature_share=0.5)
_MAX_CONDITION_ROWS = 100_000
#: Logits for one unit of a voting forest's probability margin. The trip threshold applies to both voters, and
#: this keeps the forest's near a majority, as in a vote between two classes.
_FOREST_WEIGHT = 16


@dataclass(frozen=True)
class _TwoStageClassifier:
    """The reference for the compiled trees, computed by scikit-learn's own decision functions."""

    estimators: tuple[Any, ...]
    #: For each estimator, the weight of each of its classes in each class of the table.
    class_matrices: tuple[NDArray[np.float64], ...]

    def predict_proba(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        scores = np.zeros((len(rows), self.class_matrices[0].shape[1]))
        for estimator, matrix in zip(self.estimators, self.class_matrices, strict=True):
            is_boosting = hasattr(estimator, "decision_function")
            values = estimator.decision_function(rows) if is_boosting else estimator.predict_proba(rows)
            values = values.reshape(len(rows), -1)
            scores += values @ matrix[-values.shape[1] :]  # Two classes have only the second one's logit.
        return softmax(scores, axis=1)

    def predict(self, rows: NDArray[Any]) -> NDArray[np.int64]:
        return self.predict_proba(rows).argmax(axis=1)


def _weigh_trip_estimator(
    estimator: Any, labels: NDArray[np.int64], trip_label: int
) -> tuple[NDArray[np.int64], list[Any], list[NDArray[np.float64]]]:
    """Return the label of each class of the table, and the members of `estimator` with their class matrices.

    A vote has each restraining condition twice. Each voter lowers one set by its margin for the trip, so the
    trip has the highest score only if both margins are positive.
    """
    if not hasattr(estimator, "voting"):
        return labels, [estimator], [np.outer([0.0, 1.0], labels == trip_label)]
    table_labels = np.concatenate([labels[labels != trip_label], labels])
    is_forest_class = np.arange(len(table_labels)) < len(labels) - 1
    is_boosting_class = ~is_forest_class & (table_labels != trip_label)
    return (
        table_labels,
        [estimator.named_estimators_[name] for name in ("forest", "boosting")],
        [_FOREST_WEIGHT * np.outer([1.0, -1.0], is_forest_class), np.outer([0.0, -1.0], is_boosting_class)],
    )


def fit_two_stage_trees(
    learner_name: str,
    parameters: Hyperparameters,
    rows: TrainingRows,
    trip_label: int,
    seed: int,
    check_rows: NDArray[np.int16],
) -> CompiledTrees:
    """Fit `learner_name` with `parameters` to the trip, and `condition_trees` for each other class.

    The learner is hist-boosting or vote. `rows` must have at least two classes besides `trip_label`.
    The compiled trees are verified on `check_rows` too.
    """
    is_trip = rows.labels == trip_label
    restraining_rows = rows[~is_trip]
    restraining_rows = restraining_rows[
        np.arange(0, len(restraining_rows), len(restraining_rows) // _MAX_CONDITION_ROWS + 1)
    ]
    condition_parameters = _CONDITION_PARAMETERS.copy_with(trees=parameters.condition_trees)
    trip_estimator = make_estimator(learner_name, parameters, seed).fit(rows.values, is_trip)
    condition_estimator = make_estimator("hist-boosting", condition_parameters, seed).fit(
        restraining_rows.values, restraining_rows.labels
    )
    labels, estimators, class_matrices = _weigh_trip_estimator(
        trip_estimator, np.unique(rows.labels), trip_label
    )
    estimators.append(condition_estimator)
    class_matrices.append(_CONDITION_WEIGHT * (condition_estimator.classes_[:, None] == labels))
    trees, base_scores = [], np.zeros(len(labels))
    for estimator, matrix in zip(estimators, class_matrices, strict=True):
        (voter,) = import_model(estimator).voters
        trees += [replace(tree, value=tree.value @ matrix) for tree in voter.trees]
        base_scores += voter.base_scores @ matrix
    model = FloatModel(
        _TwoStageClassifier(tuple(estimators), tuple(class_matrices)),
        [Voter(trees, base_scores, "logit", voter.input_type)],
        np.arange(len(labels)),
        rows.values.shape[1],
        None,
    )
    return replace(compile_float_model(model, check_rows, np.ones(model.feature_count)), labels=labels)
