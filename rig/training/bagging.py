"""Bagged CART trees that share one sort of each feature.

scikit-learn sorts every feature again at every node, which is most of the time of a bagging search.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.jit import define_kernel
from rig.training.sampled import map_in_threads

#: The columns of a node. It holds the sorted rows from _START up to _END.
_START, _END, _DEPTH, _FEATURE, _LOW_VALUE, _HIGH_VALUE, _LEFT_CHILD = range(7)


@define_kernel(nogil=True)
def _find_split(
    columns: Any, orders: Any, labels: Any, weights: Any, totals: Any, features: Any, min_leaf_rows: int
) -> tuple[int, int]:
    """Return the feature and the row count of the left child with the lowest Gini impurity; 0 rows if none.

    `orders` has the node's rows, sorted by each feature. A tie selects the earlier of `features`.
    """
    best_score, best_feature, best_count = -1.0, 0, 0
    for feature in features:
        rows, values, left_totals = orders[feature], columns[feature], np.zeros_like(totals)
        left_weight, right_weight, left_squares, right_squares = 0, totals.sum(), 0, (totals**2).sum()
        for count in range(1, len(rows) - min_leaf_rows + 1):
            row = rows[count - 1]
            label, weight = labels[row], weights[row]
            left_squares += weight * (2 * left_totals[label] + weight)
            right_squares -= weight * (2 * (totals[label] - left_totals[label]) - weight)
            left_totals[label] += weight
            left_weight += weight
            right_weight -= weight
            numerator = float(left_squares) * right_weight + float(right_squares) * left_weight
            is_better = numerator > best_score * left_weight * right_weight
            if is_better and count >= min_leaf_rows and values[row] != values[rows[count]]:
                best_score, best_feature, best_count = numerator / left_weight / right_weight, feature, count
    return best_feature, best_count


@define_kernel(nogil=True)
def _partition_rows(orders: Any, is_left: Any, right_rows: Any) -> None:
    """Move the left child's rows to the front of each of `orders`, and keep both children sorted."""
    for rows in orders:
        left_count = right_count = 0
        for row in rows:
            rows[left_count] = right_rows[right_count] = row
            left_count += is_left[row]
            right_count += 1 - is_left[row]
        for index in range(right_count):
            rows[left_count + index] = right_rows[index]


@define_kernel(nogil=True)
def _grow_nodes(
    columns: Any, orders: Any, labels: Any, weights: Any, seed: int, max_depth: int, min_leaf_rows: int
) -> tuple[Any, Any]:
    """Return a tree's nodes, and the weight of each class in each."""
    np.random.seed(seed)  # numba keeps this state for each thread.
    row_count = orders.shape[1]
    nodes = np.zeros((2 * row_count, 7), np.int64)
    totals = np.zeros((len(nodes), labels.max() + 1), np.int64)
    is_left, right_rows = np.zeros(len(labels), np.uint8), np.empty(row_count, orders.dtype)
    nodes[0, _END], index, node_count = row_count, -1, 1
    while (index := index + 1) < node_count:
        node = nodes[index]
        node_orders = orders[:, node[_START] : node[_END]]
        for row in node_orders[0]:
            totals[index, labels[row]] += weights[row]
        if node[_DEPTH] == max_depth or np.count_nonzero(totals[index]) == 1:
            continue
        features = np.random.permutation(len(columns))
        feature, count = _find_split(
            columns, node_orders, labels, weights, totals[index], features, min_leaf_rows
        )
        if count == 0:
            continue
        rows = node_orders[feature]
        node[_FEATURE], node[_LEFT_CHILD] = feature, node_count
        node[_LOW_VALUE], node[_HIGH_VALUE] = columns[feature, rows[count - 1]], columns[feature, rows[count]]
        for position, row in enumerate(rows):
            is_left[row] = position < count
        _partition_rows(node_orders, is_left, right_rows)
        left, right = nodes[node_count], nodes[node_count + 1]
        left[_START], right[_END] = node[_START], node[_END]
        left[_END] = right[_START] = node[_START] + count
        left[_DEPTH] = right[_DEPTH] = node[_DEPTH] + 1
        node_count += 2
    return nodes[:node_count], totals[:node_count]


def _convert_to_estimator(nodes: NDArray[np.int64], totals: NDArray[np.int64], feature_count: int) -> Any:
    from sklearn.tree import DecisionTreeClassifier

    # A stump sets every attribute of the estimator, and its root is the template of a node.
    classes = np.arange(totals.shape[1])
    estimator = DecisionTreeClassifier(max_depth=1).fit(np.tile(classes[:, None], feature_count), classes)
    tree_type, arguments, state = estimator.tree_.__reduce__()
    children = nodes[:, _LEFT_CHILD]
    records = state["nodes"][:1].repeat(len(nodes))
    records["left_child"], records["right_child"] = np.where(children, [children, children + 1], -1)
    records["feature"] = nodes[:, _FEATURE]
    records["threshold"] = (nodes[:, _LOW_VALUE] + nodes[:, _HIGH_VALUE]) / 2
    state |= {"max_depth": nodes[:, _DEPTH].max(), "node_count": len(nodes), "nodes": records}
    estimator.tree_ = tree_type(*arguments)
    estimator.tree_.__setstate__(state | {"values": (totals / totals.sum(axis=1, keepdims=True))[:, None]})
    return estimator


@dataclass(frozen=True)
class PresortedBagging:
    tree_count: int
    max_depth: int
    min_leaf_rows: int
    seed: int

    def fit(self, values: NDArray[np.int16], labels: NDArray[Any]) -> Any:
        """Return a RandomForestClassifier whose trees each learnt from a bootstrap sample of the rows."""
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(self.tree_count)
        forest.classes_, class_indices = np.unique(labels, return_inverse=True)
        forest.n_features_in_, forest.n_outputs_, forest.n_classes_ = values.shape[1], 1, len(forest.classes_)
        columns = np.ascontiguousarray(values.T.astype(np.int16, casting="safe"))
        orders = columns.argsort(axis=1, kind="stable").astype(np.uint32)

        def fit_tree(seed: int) -> Any:
            weights = draw_bootstrap_weights(len(labels), seed)
            sampled_orders = orders[(weights > 0)[orders]].reshape(len(columns), -1)
            limits = self.max_depth, self.min_leaf_rows
            tree = _grow_nodes(
                columns, sampled_orders, class_indices.astype(np.uint8), weights, seed, *limits
            )
            return _convert_to_estimator(*tree, len(columns))

        seeds = np.random.SeedSequence(self.seed).generate_state(self.tree_count)
        forest.estimators_ = map_in_threads(fit_tree, seeds.tolist())
        return forest


def draw_bootstrap_weights(row_count: int, seed: int) -> NDArray[np.int16]:
    """Return how often each row is among `row_count` draws."""
    draws = np.random.default_rng(seed).integers(row_count, size=row_count)
    return np.bincount(draws, minlength=row_count).astype(np.int16)
