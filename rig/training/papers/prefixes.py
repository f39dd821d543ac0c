"""Finds the fewest first trees of an ensemble that classify as accurately as all of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.training.windows import TrainingRows


@dataclass(frozen=True)
class SufficientPrefix:
    #: Trees of a forest, or rounds of boosting.
    tree_count: int
    #: For each test row, whether the prefix misclassifies it, and whether the complete ensemble does.
    prefix_errors: NDArray[np.bool_]
    full_errors: NDArray[np.bool_]


def find_sufficient_prefix(ensemble: Any, validation: TrainingRows, test: TrainingRows) -> SufficientPrefix:
    """Select a prefix of the forest or boosting `ensemble` on `validation`, and evaluate it on `test`."""
    tree_count = _select_tree_count(_compute_staged_errors(ensemble, validation))
    test_errors = _compute_staged_errors(ensemble, test)
    return SufficientPrefix(tree_count, test_errors[tree_count - 1], test_errors[-1])


def _compute_staged_errors(ensemble: Any, rows: TrainingRows) -> NDArray[np.bool_]:
    """Return shape (prefix, row): whether each prefix of `ensemble` misclassifies each of `rows`."""
    if hasattr(ensemble, "staged_predict"):
        return np.array([labels != rows.labels for labels in ensemble.staged_predict(rows.values)])
    votes, errors = np.zeros((len(rows), len(ensemble.classes_))), []
    for tree in ensemble.estimators_:
        votes += tree.predict_proba(rows.values)
        errors.append(ensemble.classes_[votes.argmax(axis=1)] != rows.labels)
    return np.array(errors)


def _select_tree_count(staged_errors: NDArray[np.bool_]) -> int:
    """Return the shortest prefix with no more errors than the longest.

    Among hundreds, a short one can meet that by chance. So no longer prefix may exceed the longest one's
    error rate by more than its standard error.
    """
    rates = staged_errors.mean(axis=1)
    standard_error = np.sqrt(rates[-1] * (1 - rates[-1]) / staged_errors.shape[1])
    max_later_rates = np.maximum.accumulate(rates[::-1])[::-1]
    return int(((rates <= rates[-1]) & (max_later_rates <= rates[-1] + standard_error)).argmax()) + 1
