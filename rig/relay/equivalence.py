"""Checks compiled trees against the `predict` of the library that fitted the model."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from rig.errors import InputError
from rig.relay.ensemble import Leaf, Split
from rig.relay.float_model import FloatModel, suppress_feature_name_warning

PROBE_ROW_COUNT = 4096


def generate_probe_rows(roots: Sequence[Split | Leaf], feature_count: int) -> NDArray[np.int64]:
    """Return reproducible rows of int16 counts that exercise the trees `roots`.

    A quarter are log-uniform over the int16 range, so they do not depend on how the model was read. The
    rest take values adjacent to thresholds, and each follows a random path through one tree.
    """
    rng = np.random.default_rng(0)
    shape = (PROBE_ROW_COUNT, feature_count)
    rows = (rng.choice([-1, 1], shape) * (2 ** rng.uniform(0, 15.5, shape) - 1)).astype(np.int64)
    rows = rows.clip(-32768, 32767)
    thresholds_by_feature: dict[int, list[int]] = {}
    nodes = list(roots)
    for node in nodes:
        if isinstance(node, Split):
            thresholds_by_feature.setdefault(node.feature, []).append(node.threshold)
            nodes += (node.at_most, node.above)
    boundary_rows = rows[PROBE_ROW_COUNT // 4 :]
    row_count = len(boundary_rows)
    for feature, thresholds in thresholds_by_feature.items():
        boundary_rows[:, feature] = rng.choice(thresholds, row_count) + rng.integers(0, 2, row_count)
    for row, root in zip(boundary_rows, cycle(roots)):
        node = root
        while isinstance(node, Split):
            if rng.random() < 0.5:
                row[node.feature], node = min(row[node.feature], node.threshold), node.at_most
            else:
                row[node.feature], node = max(row[node.feature], node.threshold + 1), node.above
    return rows


def verify_predictions(
    model: FloatModel, rows: NDArray[np.float64], table_labels: NDArray[Any], margin_bound: float
) -> NDArray[Any]:
    """Return the library's label for each of `rows`, after comparing it with `table_labels`.

    Raise `InputError` if they differ where the library's probabilities of the two labels are more than
    `margin_bound` apart, because rounding the leaves cannot cause that.
    """
    model_labels = model.predict_labels(rows)
    mismatches = np.flatnonzero(model_labels != table_labels)
    if not len(mismatches):
        return model_labels
    # +1 in the column of the model's label, -1 in that of the table's.
    signs = (model_labels[mismatches, None] == model.labels).astype(int)
    signs -= table_labels[mismatches, None] == model.labels
    with suppress_feature_name_warning():
        probabilities = _predict_voter_probabilities(model.classifier, model.format_rows(rows[mismatches]))
    margins = np.abs((probabilities * signs).sum(axis=2)).min(axis=0)
    if error_count := np.count_nonzero(~(margins <= margin_bound)):
        worst_index = mismatches[margins.argmax()]
        raise InputError(
            f"The table differs from the model's own predict on {error_count:,} of {len(rows):,} checked "
            f"rows by more than the rounding margin of {margin_bound:.1e}. For the features "
            f"[{', '.join(f'{value:.6g}' for value in rows[worst_index])}] the model predicts "
            f"{model_labels[worst_index]} with a probability margin of {margins.max():.2g}, and the table "
            f"{table_labels[worst_index]}. The model uses an option that rig cannot compile, so no table was "
            "made. Train it without its non-default prediction options."
        )
    return model_labels


def _predict_voter_probabilities(classifier: Any, rows: Any) -> NDArray[np.float64]:
    """Return shape (voter, row, class). A hard vote has no probabilities, so its members' are returned."""
    if hasattr(classifier, "predict_proba"):
        return np.array([classifier.predict_proba(rows)], np.float64)
    if isinstance(classifier, Pipeline):
        scaled_rows = classifier[:-1].transform(rows) if len(classifier) > 1 else rows
        return _predict_voter_probabilities(classifier[-1], scaled_rows)
    if hasattr(classifier, "best_estimator_"):
        return _predict_voter_probabilities(classifier.best_estimator_, rows)
    return np.array([member.predict_proba(rows) for member in classifier.estimators_], np.float64)
