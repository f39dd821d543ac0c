"""The learner types, as scikit-learn estimators with one common set of hyperparameter names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import Field

from rig.files import Section
from rig.training.bagging import PresortedBagging


class Hyperparameters(Section):
    """A learner's hyperparameters. None selects the learner's default."""

    trees: int | None = Field(None, ge=1, le=10_000)
    depth: int | None = Field(None, ge=1, le=64)
    #: The maximum number of leaves in one tree.
    leaves: int | None = Field(None, ge=2)
    #: The minimum number of training rows in one leaf.
    leaf_rows: int | None = Field(None, ge=1)
    rate: float | None = Field(None, gt=0, le=2)
    #: The fraction of the features that one split may choose from.
    feature_share: float | None = Field(None, gt=0, le=1)
    #: For hist-boosting and vote: `trees` decide the trip, and this many name each restraining condition.
    condition_trees: int | None = Field(None, ge=1, le=1000)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def copy_with(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class LearnerType:
    title: str
    make_estimator: Callable[[Hyperparameters, int], Any]
    defaults: Hyperparameters
    #: The values that `--search` evaluates.
    grid: Mapping[str, tuple[float, ...]]
    #: The defaults that differ with more than two classes.
    multiclass_defaults: Hyperparameters = field(default_factory=Hyperparameters)


def _get_tree_arguments(parameters: Hyperparameters, seed: int) -> dict[str, Any]:
    return {
        "max_depth": parameters.depth,
        "max_leaf_nodes": parameters.leaves,
        "min_samples_leaf": parameters.leaf_rows or 1,
        "max_features": parameters.feature_share or 1.0,
        "random_state": seed,
    }


def _make_tree(parameters: Hyperparameters, seed: int, criterion: str = "gini") -> Any:
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(criterion=criterion, **_get_tree_arguments(parameters, seed))


def _make_forest(parameters: Hyperparameters, seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(parameters.trees, n_jobs=-1, **_get_tree_arguments(parameters, seed))


def _make_bagging(parameters: Hyperparameters, seed: int) -> Any:
    # Only a search grows trees without a limit on their leaves, and it grows thousands.
    if parameters.trees and parameters.depth and not (parameters.leaves or parameters.feature_share):
        return PresortedBagging(parameters.trees, parameters.depth, parameters.leaf_rows or 1, seed)
    return _make_forest(parameters, seed)


def _make_extra_trees(parameters: Hyperparameters, seed: int) -> Any:
    from sklearn.ensemble import ExtraTreesClassifier

    return ExtraTreesClassifier(parameters.trees, n_jobs=-1, **_get_tree_arguments(parameters, seed))


def _make_boosting(parameters: Hyperparameters, seed: int) -> Any:
    from sklearn.ensemble import GradientBoostingClassifier

    return GradientBoostingClassifier(
        n_estimators=parameters.trees,
        learning_rate=parameters.rate,
        subsample=0.5,
        **_get_tree_arguments(parameters, seed),
    )


def _make_hist_boosting(parameters: Hyperparameters, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    # Early stopping would hold out windows, not events. Without a penalty, pure leaves grow without bound.
    return HistGradientBoostingClassifier(
        max_iter=parameters.trees,
        learning_rate=parameters.rate,
        early_stopping=False,
        l2_regularization=1.0,
        **_get_tree_arguments(parameters, seed),
    )


def _make_adaboost(parameters: Hyperparameters, seed: int) -> Any:
    from sklearn.ensemble import AdaBoostClassifier

    return AdaBoostClassifier(
        _make_tree(parameters, seed),
        n_estimators=parameters.trees,
        learning_rate=parameters.rate,
        random_state=seed,
    )


def _make_voting(parameters: Hyperparameters, seed: int) -> Any:
    from sklearn.ensemble import VotingClassifier

    return VotingClassifier(
        [("forest", _make_forest(parameters, seed)), ("boosting", _make_hist_boosting(parameters, seed))]
    )


# Tables 3, 5 and 7 of Kulikov et al., Energies 2023, 16, 5563.
_TREE_GRID = {"depth": (3, 5, 7, 9, 11, 13, 15), "leaf_rows": (1, 3, 5, 10)}
_FOREST_GRID = {**_TREE_GRID, "leaf_rows": (1, 3, 5, 10, 15), "trees": (50, 100, 150)}
_BOOSTING_GRID = {**_FOREST_GRID, "rate": (0.01, 0.05, 0.1)}

_TREE_DEFAULTS = Hyperparameters(depth=11, leaf_rows=3)
_FOREST_DEFAULTS = Hyperparameters(trees=30, depth=14, leaves=128, leaf_rows=3, feature_share=0.2)
_BOOSTING_DEFAULTS = Hyperparameters(trees=60, depth=7, leaves=32, leaf_rows=15, rate=0.2, feature_share=0.15)

LEARNER_TYPES = {
    "tree": LearnerType("decision tree (Gini)", _make_tree, _TREE_DEFAULTS, _TREE_GRID),
    "tree-entropy": LearnerType(
        "decision tree (entropy)",
        lambda parameters, seed: _make_tree(parameters, seed, "entropy"),
        _TREE_DEFAULTS,
        _TREE_GRID,
    ),
    # Bagged trees are a forest whose splits see every feature.
    "bagging": LearnerType(
        "bagged trees", _make_bagging, _FOREST_DEFAULTS.copy_with(trees=15, feature_share=None), _FOREST_GRID
    ),
    "forest": LearnerType("random forest", _make_forest, _FOREST_DEFAULTS, _FOREST_GRID),
    "extra-trees": LearnerType(
        "extra trees", _make_extra_trees, _FOREST_DEFAULTS.copy_with(feature_share=0.5), _FOREST_GRID
    ),
    "boosting": LearnerType("gradient boosting", _make_boosting, _BOOSTING_DEFAULTS, _BOOSTING_GRID),
    "hist-boosting": LearnerType(
        "histogram gradient boosting",
        _make_hist_boosting,
        _BOOSTING_DEFAULTS.copy_with(feature_share=0.5),
        _BOOSTING_GRID,
    ),
    "adaboost": LearnerType(
        "AdaBoost (SAMME)",
        _make_adaboost,
        _BOOSTING_DEFAULTS.copy_with(trees=40, rate=0.5),
        {**_FOREST_GRID, "depth": (3, 5, 7, 9)},
    ),
    "vote": LearnerType(
        "a random forest and gradient boosting voting together",
        _make_voting,
        _BOOSTING_DEFAULTS.copy_with(trees=40, depth=10, leaves=64, feature_share=0.2),
        {**_FOREST_GRID, "depth": (5, 7, 9, 11), "leaf_rows": (1, 15)},
        # A leaf then takes a word for each restraining condition.
        Hyperparameters(leaves=32, condition_trees=8),
    ),
}


def apply_defaults(learner_name: str, parameters: Hyperparameters, class_count: int = 2) -> Hyperparameters:
    defaults = LEARNER_TYPES[learner_name].defaults
    if class_count > 2:
        defaults = defaults.copy_with(**LEARNER_TYPES[learner_name].multiclass_defaults.to_dict())
    unused = [name for name in ("trees", "rate") if getattr(defaults, name) is None]
    return defaults.copy_with(**{**parameters.to_dict(), **dict.fromkeys(unused)})


def make_estimator(learner_name: str, parameters: Hyperparameters, seed: int) -> Any:
    return LEARNER_TYPES[learner_name].make_estimator(parameters, seed % 2**32)
