"""Converts scikit-learn's tree classifiers to voters."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import ensemble, tree

from rig.errors import InputError
from rig.relay.float_model import FloatTree, Voter, expand_to_classes, make_unsupported_error

SUPPORTED_MODELS = (
    "Supported are scikit-learn's decision tree, bagging, random forest, extra trees, gradient boosting, "
    "AdaBoost and voting classifiers, XGBoost and LightGBM, alone, in a pipeline or in a fitted search."
)
#: Matches the modules of the grid, randomised and successive-halving searches.
SEARCH_MODULE_PREFIX = "sklearn.model_selection._search"

_TREE_TYPES = (tree.DecisionTreeClassifier, tree.ExtraTreeClassifier)
_FOREST_TYPES = (*_TREE_TYPES, ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)


def import_voters(estimator: Any) -> list[Voter]:
    """Return the one or two voters that reproduce the fitted `estimator`."""
    # Exact types only: a subclass can override predict.
    estimator_type = type(estimator)
    if estimator_type is ensemble.VotingClassifier:
        return _import_voting(estimator)
    if estimator_type not in _IMPORTERS:
        raise make_unsupported_error(estimator_type.__name__, SUPPORTED_MODELS)
    if getattr(estimator, "n_outputs_", 1) > 1:
        raise make_unsupported_error(
            f"A {estimator_type.__name__} with several outputs", "Train it on one label column."
        )
    _reject_categorical(estimator)
    return [_IMPORTERS[estimator_type](estimator, len(estimator.classes_))]


def make_categorical_error(class_name: str) -> InputError:
    return make_unsupported_error(
        f"A {class_name} with categorical features", "Train it with categorical_features=None."
    )


def make_refit_error(class_name: str) -> InputError:
    return make_unsupported_error(f"A {class_name} without best_estimator_", "Fit it with refit=True.")


def _reject_categorical(estimator: Any) -> None:
    if getattr(estimator, "is_categorical_", None) is not None:
        raise make_categorical_error(type(estimator).__name__)


def _import_tree(member: Any, values: NDArray[np.floating]) -> FloatTree:
    _reject_categorical(member)
    nodes = member.tree_
    return FloatTree(nodes.feature, nodes.threshold, nodes.children_left, nodes.children_right, values)


def _compute_node_probabilities(member: Any) -> NDArray[np.floating]:
    if type(member) not in _TREE_TYPES:
        raise make_unsupported_error(
            f"An ensemble of {type(member).__name__}", "Its members must be decision trees."
        )
    values = member.tree_.value[:, 0]
    return values / np.maximum(values.sum(axis=1, keepdims=True), 1e-300)


def _import_forest(estimator: Any, class_count: int) -> Voter:
    members = getattr(estimator, "estimators_", [estimator])
    trees = [_import_tree(member, _compute_node_probabilities(member) / len(members)) for member in members]
    return Voter(trees, np.zeros(class_count), "identity")


def _import_bagging(estimator: Any, class_count: int) -> Voter:
    trees = []
    for member, columns in zip(estimator.estimators_, estimator.estimators_features_, strict=True):
        # A member has only the classes and the columns of its bootstrap sample.
        probabilities = _compute_node_probabilities(member) @ np.eye(class_count)[member.classes_.astype(int)]
        member_tree = _import_tree(member, probabilities / len(estimator.estimators_))
        trees.append(replace(member_tree, feature=np.asarray(columns)[member_tree.feature.clip(0)]))
    return Voter(trees, np.zeros(class_count), "identity")


def _import_adaboost(estimator: Any, class_count: int) -> Voter:
    weights = estimator.estimator_weights_ / estimator.estimator_weights_.sum()
    trees = [
        _import_tree(member, np.eye(class_count)[_compute_node_probabilities(member).argmax(axis=1)] * weight)
        for member, weight in zip(estimator.estimators_, weights, strict=False)
    ]
    return Voter(trees, np.zeros(class_count), "identity")


def _expand_base_scores(raw_scores: NDArray[np.floating], class_count: int) -> NDArray[np.floating]:
    return np.r_[0.0, raw_scores.ravel()] if class_count == 2 else raw_scores.ravel()


def _import_boosting(estimator: Any, class_count: int) -> Voter:
    if estimator.init not in (None, "zero"):
        raise make_unsupported_error(
            "Gradient boosting with a custom init estimator", "Leave init at its default."
        )
    logit_scale = 2 if estimator.loss == "exponential" else 1
    trees = []
    for stage in estimator.estimators_:
        for class_index, member in enumerate(stage):
            logits = member.tree_.value[:, 0, 0] * estimator.learning_rate * logit_scale
            trees.append(_import_tree(member, expand_to_classes(logits, class_index, class_count)))
    base_scores = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_))) * logit_scale
    return Voter(trees, _expand_base_scores(base_scores, class_count), "logit", tie_selects_second=True)


def _import_hist_boosting(estimator: Any, class_count: int) -> Voter:
    trees = []
    for stage in estimator._predictors:
        for class_index, predictor in enumerate(stage):
            nodes = predictor.nodes
            left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
            values = expand_to_classes(nodes["value"], class_index, class_count)
            trees.append(
                FloatTree(nodes["feature_idx"], nodes["num_threshold"], left, nodes["right"], values)
            )
    return Voter(trees, _expand_base_scores(estimator._baseline_prediction, class_count), "logit", np.float64)


def _import_voting(estimator: Any) -> list[Voter]:
    for member in estimator.estimators_:
        if type(member) not in _IMPORTERS:
            raise make_unsupported_error(
                f"A VotingClassifier with a {type(member).__name__}",
                "Its members must be scikit-learn's trees, forests or boosting classifiers.",
            )
    voters = [voter for member in estimator.estimators_ for voter in import_voters(member)]
    all_weights = estimator.weights if estimator.weights is not None else [1] * len(estimator.estimators)
    weights = [
        w for w, (_, member) in zip(all_weights, estimator.estimators, strict=True) if member != "drop"
    ]
    if estimator.voting == "hard" and len(voters) == 2 and weights[0] != weights[1]:
        return [voters[int(np.argmax(weights))]]
    if estimator.voting == "hard" and len(voters) == len(estimator.classes_) == 2:
        return voters  # A tied vote selects the first class.
    averaging_types = (*_FOREST_TYPES, ensemble.BaggingClassifier)
    if estimator.voting == "soft" and all(
        type(member) in averaging_types for member in estimator.estimators_
    ):
        trees = [
            replace(member_tree, value=member_tree.value * weight / sum(weights))
            for voter, weight in zip(voters, weights, strict=True)
            for member_tree in voter.trees
        ]
        return [replace(voters[0], trees=trees)]
    raise make_unsupported_error(
        f'A VotingClassifier with voting="{estimator.voting}", {len(voters)} members and '
        f"{len(estimator.classes_)} classes",
        'A table sums leaf values, so it supports voting="hard" between two binary models, '
        'and voting="soft" among trees and forests.',
    )


_IMPORTERS = {
    **dict.fromkeys(_FOREST_TYPES, _import_forest),
    ensemble.BaggingClassifier: _import_bagging,
    ensemble.AdaBoostClassifier: _import_adaboost,
    ensemble.GradientBoostingClassifier: _import_boosting,
    ensemble.HistGradientBoostingClassifier: _import_hist_boosting,
}
