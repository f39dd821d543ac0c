"""Compiles a fitted tree model to integer trees that give the same class for every int16 input."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.relay import kernels, layout
from rig.relay.compaction import group_trees, merge_trees
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.equivalence import generate_probe_rows, verify_predictions
from rig.relay.float_model import FloatModel, FloatTree, Voter
from rig.relay.importers import import_model
from rig.relay.program import validate_count
from rig.reprs import format_repr

MAX_MARGIN = 1e-3
#: Half of a score's range. The rest is left for a probability threshold.
_SCORE_BUDGET = 2**30
#: Counts for one tree's vote. They are divisible by small integers, so that tied votes stay tied.
_VOTE_COUNTS = (720_720, 360_360, 55_440, 27_720, 5_040, 2_520)
_INT16_VALUES = np.arange(-32768.0, 32768.0)


@dataclass(frozen=True, eq=False)
class CompiledTrees:
    ensemble: Ensemble
    #: The model's label for each class of the ensemble. Two voters take three classes for two labels.
    labels: NDArray[Any]
    #: The value of one count of each feature.
    steps: NDArray[np.float64]
    #: The class can differ from the model's only where its two highest probabilities are closer than this.
    margin_bound: float
    #: The features' names, if the model was trained with them.
    feature_names: tuple[str, ...] | None
    #: For each class: its voter's link, and the counts in one unit of that voter's score.
    scales: tuple[tuple[str, float], ...]
    #: For each feature of the ensemble, the index of the model's input. A pipeline can drop inputs.
    columns: NDArray[np.intp]
    #: For each input, the value that the model's imputer gives a missing one, or NaN.
    fill_values: NDArray[np.float64]

    __repr__ = format_repr

    @cached_property
    def _is_preprocessed(self) -> bool:
        return len(self.columns) < len(self.steps) or not np.isnan(self.fill_values).all()

    def _select_values(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        return np.where(np.isnan(rows), self.fill_values, rows)[:, self.columns]

    def convert_to_counts(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the ensemble's features for `rows` of the model's inputs. A missing one is NaN."""
        return np.rint(self._select_values(rows) / self.steps[self.columns]).clip(-32768, 32767)

    @cached_property
    def _kernel_arguments(self) -> tuple[Any, Any, Any, Any]:
        return (
            *self.ensemble.traversal_arrays,
            np.array(self.ensemble.bias, np.int64),
            self.steps[self.columns],
        )

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the table's label for each row of `X`, after rounding its values to counts."""
        if not (type(X) is np.ndarray and X.shape[1:] == self.steps.shape and X.dtype.char in "dfhilq"):
            X = _convert_rows(X, len(self.steps), self.feature_names, self.columns)
        if self._is_preprocessed:
            X = self._select_values(X)
        classes = kernels.classify_rows(*self._kernel_arguments, X)
        try:
            return self.labels[classes]
        except IndexError:
            raise InputError(
                f"Row {classes.argmax()} of X holds NaN, which no device can represent."
            ) from None


def compile_trees(
    estimator: Any, X: Any = None, steps: Sequence[float] | NDArray[Any] | None = None
) -> CompiledTrees:
    """Compile the fitted classifier `estimator` to integer trees.

    `X` determines each feature's step: a column of integers within int16 gets a step of 1. Alternatively,
    `steps` gives the value of one count of each feature. The result is verified against `estimator.predict`,
    on the rows of `X` and on generated rows. A difference beyond its `margin_bound` raises `InputError`.
    """
    return compile_float_model(import_model(estimator), X, steps)


def compile_float_model(
    model: FloatModel, X: Any = None, steps: Sequence[float] | NDArray[Any] | None = None
) -> CompiledTrees:
    """Quantise `model` and verify the result. `X` and `steps` are as for `compile_trees`."""
    column_map, columns = model.column_map, model.used_inputs
    validate_count("features", len(columns), 1, layout.MAX_FEATURES)
    validate_count("classes", len(model.labels), 2, layout.MAX_CLASSES)
    validate_count("trees", sum(len(voter.trees) for voter in model.voters), 0, layout.MAX_TREES)
    if X is None and steps is not None:
        X = np.empty((0, model.feature_count))
    rows = _convert_rows(X, model.feature_count, model.feature_names, columns)
    steps = _choose_steps(model, rows) if steps is None else np.array(steps, float)
    if steps.shape != (model.feature_count,) or not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError(f"The model needs a positive step for each of its {model.feature_count} features.")
    input_grid = np.concatenate(
        [column_map.transform_rows(counts[:, None] * steps) for counts in np.split(_INT16_VALUES, 4)]
    )
    feature_indices = np.searchsorted(columns, column_map.sources)

    has_two_voters = len(model.voters) == 2
    labels = np.asarray(model.labels)[[0, 0, 1]] if has_two_voters else np.asarray(model.labels)
    roots, bias, scales, margin_bound = [], np.zeros(len(labels), np.int64), [], 0.0
    for voter_index, voter in enumerate(model.voters):
        # With two voters, each has a separate class, whose score is its margin against the second label.
        class_matrix = (
            np.outer([1, -1], np.eye(3, dtype=int)[voter_index])
            if has_two_voters
            else np.eye(len(labels), dtype=int)
        )
        if len(labels) == 2:
            class_matrix = np.array([[0, -1], [0, 1]])
        scale, error = _choose_score_scale(voter, class_matrix, _SCORE_BUDGET // len(model.voters))
        inputs = np.ascontiguousarray(input_grid.T.astype(voter.input_type), np.float64)
        for tree in voter.trees:
            root, tree_bias = _quantize_tree(
                tree, inputs, feature_indices, np.rint(tree.value * scale).astype(np.int64) @ class_matrix
            )
            roots += [root] if root != Leaf({}) else []
            bias += tree_bias
        bias += np.rint(voter.base_scores * scale).astype(np.int64) @ class_matrix
        bias += class_matrix[1] if voter.tie_selects_second and len(model.labels) == 2 else 0
        scales += [(voter.link, scale)] * (voter_index + 1 if has_two_voters else len(labels))
        margin_bound = max(margin_bound, error)
    trees = CompiledTrees(
        Ensemble.from_nodes(group_trees(merge_trees(roots, len(labels))), bias.tolist()),
        labels,
        steps,
        margin_bound,
        model.feature_names,
        tuple(scales),
        columns,
        column_map.get_input_fill_values(model.feature_count),
    )
    row_counts = trees.convert_to_counts(rows)
    counts = np.concatenate(
        [row_counts[~np.isnan(row_counts).any(axis=1)], generate_probe_rows(roots, len(columns))]
    )
    probe_rows = np.zeros((len(counts), model.feature_count))
    probe_rows[:, columns] = counts * steps[columns]
    verify_predictions(model, probe_rows, trees.predict(probe_rows), margin_bound)
    return trees


def _convert_rows(
    X: Any, feature_count: int, feature_names: tuple[str, ...] | None, used_inputs: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return `X` as (row, input). Inputs besides `used_inputs` can hold text, and become 0."""
    if feature_names and hasattr(X, "columns"):
        # LightGBM stores a column's name as text, with underscores for its spaces.
        columns = {str(column).replace(" ", "_"): column for column in X.columns}
        columns |= {column: column for column in X.columns}
        if missing := [name for name in feature_names if name not in columns]:
            raise InputError(f"X lacks the model's features {', '.join(missing)}.")
        X = X[[columns[name] for name in feature_names]]
    try:
        if len(used_inputs) < feature_count and np.shape(X)[1:] == (feature_count,):
            X = np.where(np.isin(np.arange(feature_count), used_inputs), np.asarray(X, object), 0)
        rows = np.asarray(X, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must hold numbers: {error}.") from None
    if rows.shape[1:] != (feature_count,):
        raise InputError(f"X must have the shape (row, {feature_count}), not {rows.shape}.")
    return rows


def _choose_steps(model: FloatModel, rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return for each feature the smallest power of two at which its thresholds fit in int16.

    Saturation beyond the outermost threshold changes no decision.
    """
    rows = np.where(np.isnan(rows), model.column_map.get_input_fill_values(model.feature_count), rows)
    rows = np.where(np.isfinite(rows), rows, 0)
    column_map = model.column_map
    extremes = np.zeros((2, len(column_map.sources)))
    for tree in (tree for voter in model.voters for tree in voter.trees):
        is_split = (tree.left >= 0) & (np.abs(tree.threshold) < 1e38)
        np.minimum.at(extremes[0], tree.feature[is_split], tree.threshold[is_split])
        np.maximum.at(extremes[1], tree.feature[is_split], tree.threshold[is_split])
    max_magnitude = np.median(np.abs(rows), axis=0) / 16 if len(rows) else np.zeros(model.feature_count)
    np.maximum.at(
        max_magnitude,
        column_map.sources,
        np.abs(extremes * column_map.gains + column_map.offsets).max(axis=0),
    )
    steps = 2 ** np.ceil(np.log2(np.where(max_magnitude > 0, max_magnitude, 1) / 32766))
    is_int16 = (rows == np.rint(rows).clip(-32768, 32767)).all(axis=0)
    return np.where(is_int16 & (len(rows) > 0), 1.0, steps)


def _choose_score_scale(
    voter: Voter, class_matrix: NDArray[np.int64], score_budget: int
) -> tuple[float, float]:
    """Return the counts per unit of score, and the maximum rounding error of a probability margin."""
    leaves = [tree.value[tree.left < 0] for tree in voter.trees] + [voter.base_scores[None]]
    if not all(np.isfinite(values).all() for values in leaves):
        raise InputError("The model has a leaf whose value is not a number.")
    max_leaf_range = max(np.ptp(values @ class_matrix, axis=0).max() for values in leaves)
    max_score = 2.0 * sum(np.abs(values @ class_matrix).max() for values in leaves)
    candidate_scales: list[float] = [2.0**k for k in range(24, -1, -1)]
    if voter.link == "identity":
        max_score /= 2
        candidate_scales = [float(scale * len(voter.trees)) for scale in _VOTE_COUNTS]
    candidate_scales = [scale for scale in candidate_scales if scale * max_score < score_budget] or [
        score_budget / max_score
    ]
    max_word_value = 2.0 ** (layout.LEAF_BITS - layout.count_class_bits(class_matrix.shape[1])) - 2
    # A scale that overflows one word needs chained leaves, so it is used only if the bound requires it.
    single_word_scales = [scale for scale in candidate_scales if scale * max_leaf_range < max_word_value]
    for scale in (
        single_word_scales[:1] + candidate_scales[: len(candidate_scales) - len(single_word_scales)][::-1]
    ):
        class_errors = sum(np.abs(values - np.rint(values * scale) / scale).max(axis=0) for values in leaves)
        margin_error = np.sort(class_errors)[-2:].sum() + voter.tie_selects_second / scale
        # Two probabilities differ by at most half the difference of their logits.
        error = float(margin_error / (2 if voter.link == "logit" else 1)) + voter.sum_error
        if error <= MAX_MARGIN:
            return scale, error
    raise InputError(
        f"The model's leaves reach {max_leaf_range:.3g}, so 32-bit scores could move a probability "
        f"by {error:.2g}, "
        f"above the limit of {MAX_MARGIN:g}. Train it with fewer trees or with regularisation."
    )


def _quantize_tree(
    tree: FloatTree, inputs: NDArray[np.float64], feature_indices: NDArray[np.intp], values: NDArray[np.int64]
) -> tuple[Split | Leaf, NDArray[np.int64]]:
    """Return `tree` with integer thresholds and non-negative leaves, and its part of the bias.

    `inputs` is (feature, count): the value that the model compares for each int16 count.
    `feature_indices` gives the ensemble's feature for each of its rows.
    """
    order = tree.list_reachable_nodes()
    is_split = tree.left >= 0
    if not ((tree.feature[is_split] >= 0) & (tree.feature[is_split] < len(inputs))).all():
        raise InputError("The model is corrupt: a tree tests a feature that does not exist.")
    bias = values[~is_split].min(axis=0)
    values = values - bias
    # Only differences between the classes matter.
    scores = (values - values.min(axis=1, keepdims=True)).tolist()
    max_left_counts = np.zeros(len(is_split), np.int64)
    for feature in np.unique(tree.feature[is_split]):
        uses_feature = is_split & (tree.feature == feature)
        max_left_counts[uses_feature] = (
            np.searchsorted(inputs[feature], tree.threshold[uses_feature], side="right") - 32769
        )

    left, right, features, thresholds = (
        a.tolist()
        for a in (
            tree.left,
            tree.right,
            feature_indices[np.where(is_split, tree.feature, 0)],
            max_left_counts,
        )
    )
    integer_nodes: dict[int, Split | Leaf] = {}
    for node in reversed(order):
        if left[node] < 0:
            integer_nodes[node] = Leaf(
                {class_index: score for class_index, score in enumerate(scores[node]) if score}
            )
            continue
        low, high = integer_nodes[left[node]], integer_nodes[right[node]]
        if thresholds[node] >= 32767 or (isinstance(low, Leaf) and low == high):
            integer_nodes[node] = low
        elif thresholds[node] < -32768:
            integer_nodes[node] = high
        else:
            integer_nodes[node] = Split(features[node], thresholds[node], low, high)
    return integer_nodes[0], bias
