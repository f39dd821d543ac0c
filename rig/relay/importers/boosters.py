"""Converts XGBoost and LightGBM classifiers to float models."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import is_classifier

from rig.relay.float_model import FloatModel, FloatTree, Voter, expand_to_classes, make_unsupported_error

_XGBOOST_OBJECTIVES = ("binary:logistic", "multi:softprob", "multi:softmax")
_LIGHTGBM_OBJECTIVES = ("binary", "multiclass")
_NUMERIC_FEATURES_ADVICE = "Train it on numeric features."


@dataclass(frozen=True)
class XGBoostAdapter:
    """Gives the first `round_count` rounds of an XGBoost `Booster` the methods of a classifier."""

    booster: Any
    round_count: int

    def predict_logits(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the library's raw scores with shape (row, class). A binary model's first column is 0."""
        logits = self.booster.inplace_predict(
            rows, iteration_range=(0, self.round_count), predict_type="margin", validate_features=False
        ).astype(np.float64)
        return logits if logits.ndim == 2 else np.column_stack([np.zeros(len(logits)), logits])

    def predict_proba(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        return softmax(self.predict_logits(rows), axis=1)

    def predict(self, rows: NDArray[np.float64]) -> NDArray[np.intp]:
        return self.predict_logits(rows).argmax(axis=1)


@dataclass(frozen=True)
class LightGBMAdapter:
    """Gives a LightGBM `Booster` the methods of a classifier."""

    booster: Any

    def predict_proba(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        probabilities = self.booster.predict(rows)
        return (
            probabilities if probabilities.ndim == 2 else np.column_stack([1 - probabilities, probabilities])
        )

    def predict(self, rows: NDArray[np.float64]) -> NDArray[np.intp]:
        return self.predict_proba(rows).argmax(axis=1)


def count_best_rounds(booster: Any) -> int:
    """Return the rounds of an XGBoost `booster` that `XGBClassifier.predict` uses after early stopping."""
    best_iteration = booster.attr("best_iteration")
    return int(booster.num_boosted_rounds() if best_iteration is None else int(best_iteration) + 1)


def _describe_rounds(used_count: int, best_count: int, total_count: int) -> tuple[str, ...]:
    if used_count < total_count:
        return (f"The best iteration of early stopping was taken: {used_count} of {total_count} rounds.",)
    if best_count < total_count:
        return (
            f"All {total_count} rounds were taken, as in Booster.predict. For the best iteration of early "
            f"stopping, compile booster[:{best_count}].",
        )
    return ()


def _reject_non_classifier(estimator: Any, classifier_name: str) -> None:
    if not is_classifier(estimator):
        raise make_unsupported_error(type(estimator).__name__, f"Train an {classifier_name}.")


def import_xgboost(model: Any) -> FloatModel:
    """Convert an `XGBClassifier`, a `Booster` or an adapter, with the rounds that its `predict` uses."""
    if hasattr(model, "get_booster"):
        _reject_non_classifier(model, "XGBClassifier")
        if model.missing is not None and not np.isnan(model.missing):
            raise make_unsupported_error(
                f"An XGBoost model with missing={model.missing}", "Leave missing at its default, NaN."
            )
        adapter = XGBoostAdapter(model.get_booster(), count_best_rounds(model.get_booster()))
    elif isinstance(model, XGBoostAdapter):
        adapter = model
    else:
        model = adapter = XGBoostAdapter(model, model.num_boosted_rounds())
    booster = adapter.booster
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, booster_type = learner["objective"]["name"], learner["gradient_booster"]["name"]
    if booster_type != "gbtree":
        raise make_unsupported_error(f"An XGBoost {booster_type} model", 'Train it with booster="gbtree".')
    if objective not in _XGBOOST_OBJECTIVES:
        raise make_unsupported_error(
            f"An XGBoost model with the objective {objective}", f"Use {', '.join(_XGBOOST_OBJECTIVES)}."
        )
    parameters, forest = learner["learner_model_param"], learner["gradient_booster"]["model"]
    if int(parameters["num_target"]) > 1:
        raise make_unsupported_error("An XGBoost model with several targets", "Train it on one label column.")
    class_count, is_binary = max(2, int(parameters["num_class"])), objective == "binary:logistic"
    # The meaning of the stored base score depends on the version, so it is derived from one prediction.
    base_scores = adapter.predict_logits(np.zeros((1, booster.num_features())))[0]
    # Dropout (DART) gives each tree a weight.
    weights = forest.get("weight_drop") or [1.0] * len(forest["trees"])
    trees = []
    for index in range(forest["iteration_indptr"][adapter.round_count]):
        class_index = 1 if is_binary else forest["tree_info"][index]
        tree = _import_xgboost_tree(forest["trees"][index], weights[index], class_index, class_count)
        trees.append(tree)
        node = 0
        while tree.left[node] >= 0:
            node = (tree.left if tree.threshold[node] >= 0 else tree.right)[node]
        base_scores -= tree.value[node]
    return FloatModel(
        classifier=model,
        voters=[Voter(trees, base_scores, "logit", sum_error=5e-5)],
        labels=getattr(model, "classes_", np.arange(class_count)),
        feature_count=booster.num_features(),
        feature_names=tuple(booster.feature_names) if booster.feature_names else None,
        notes=_describe_rounds(adapter.round_count, count_best_rounds(booster), booster.num_boosted_rounds()),
    )


def _import_xgboost_tree(
    tree: dict[str, Any], weight: float, class_index: int, class_count: int
) -> FloatTree:
    if any(tree["split_type"]):
        raise make_unsupported_error("An XGBoost model with categorical splits", _NUMERIC_FEATURES_ADVICE)
    conditions = np.array(tree["split_conditions"], np.float32)
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    values = np.zeros((len(left), class_count))
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        # A vector leaf stores its row of leaf_weights as its right child.
        values[left < 0] = np.array(tree["leaf_weights"], np.float32).reshape(-1, class_count)[
            right[left < 0]
        ]
    else:
        # A scalar leaf stores its value as its split condition.
        values[:, class_index] = conditions
    # XGBoost selects the left child where x < condition.
    thresholds = np.nextafter(conditions, np.float32(-np.inf))
    return FloatTree(np.array(tree["split_indices"]), thresholds, left, right, values * weight)


def import_lightgbm(model: Any) -> FloatModel:
    """Convert an `LGBMClassifier` or a `Booster`, with the rounds that its `predict` uses."""
    if hasattr(model, "booster_"):
        _reject_non_classifier(model, "LGBMClassifier")
        booster = model.booster_
    else:
        booster, model = model, LightGBMAdapter(model)
    dump = booster.dump_model()
    objective = dump.get("objective", "custom")
    if objective.split()[0] not in _LIGHTGBM_OBJECTIVES:
        raise make_unsupported_error(
            f"A LightGBM model with the objective {objective}", f"Use {' or '.join(_LIGHTGBM_OBJECTIVES)}."
        )
    # Even an ordered category reaches the trees as its code, not as its value.
    if booster.pandas_categorical:
        raise make_unsupported_error("A LightGBM model with categorical columns", _NUMERIC_FEATURES_ADVICE)
    class_count, trees_per_round = max(2, dump["num_class"]), dump["num_tree_per_iteration"]
    round_count = len(dump["tree_info"]) // trees_per_round
    sigmoid_match = re.search(r"sigmoid:(\S+)", objective)
    scale = float(sigmoid_match[1]) if sigmoid_match else 1.0
    if dump["average_output"]:
        scale /= round_count
    trees = []
    for index, tree_info in enumerate(dump["tree_info"]):
        nodes, node_rows = [tree_info["tree_structure"]], []
        for node in nodes:
            _validate_lightgbm_node(node)
            if "left_child" in node:
                node_rows.append((node["split_feature"], node["threshold"], len(nodes), 0.0))
                nodes += (node["left_child"], node["right_child"])
            else:
                node_rows.append((0, 0.0, -1, node["leaf_value"] * scale))
        features, thresholds, left, values = map(np.array, zip(*node_rows, strict=True))
        class_values = expand_to_classes(
            values, index % trees_per_round - (trees_per_round == 2), class_count
        )
        trees.append(FloatTree(features, thresholds, left, left + 1, class_values))
    feature_names = tuple(dump["feature_names"])
    has_default_names = feature_names == tuple(f"Column_{index}" for index in range(len(feature_names)))
    return FloatModel(
        classifier=model,
        voters=[Voter(trees, np.zeros(class_count), "logit", np.float64)],
        labels=getattr(model, "classes_", np.arange(class_count)),
        feature_count=len(feature_names),
        feature_names=None if has_default_names else feature_names,
        notes=_describe_rounds(round_count, round_count, booster.current_iteration()),
    )


def _validate_lightgbm_node(node: dict[str, Any]) -> None:
    if node.get("decision_type", "<=") != "<=":
        raise make_unsupported_error("A LightGBM model with categorical splits", _NUMERIC_FEATURES_ADVICE)
    if node.get("missing_type") == "Zero":
        raise make_unsupported_error("A LightGBM model with zero_as_missing", "Train it without that option.")
    if "leaf_const" in node:
        raise make_unsupported_error("A LightGBM model with linear leaves", "Train it without linear_tree.")
