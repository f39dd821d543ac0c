"""A library-independent form of a tree classifier: a base score per class, plus one leaf of each tree."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.relay.column_map import ColumnMap


@dataclass(frozen=True)
class FloatTree:
    """One tree as arrays indexed by node. Node 0 is the root, and a leaf has a negative `left`."""

    feature: NDArray[np.integer]
    #: A value at or below the threshold selects the left child.
    threshold: NDArray[np.floating]
    left: NDArray[np.integer]
    right: NDArray[np.integer]
    #: Shape (node, class).
    value: NDArray[np.floating]

    def list_reachable_nodes(self) -> list[int]:
        """Return the indices of the nodes reachable from the root, in breadth-first order."""
        left, right, order = self.left.tolist(), self.right.tolist(), [0]
        for node in order:
            if len(order) > len(left) or not 0 <= node < len(left):
                raise InputError("The model is corrupt: a tree has a cycle or an invalid child index.")
            if left[node] >= 0:
                order += (left[node], right[node])
        return order


@dataclass(frozen=True)
class Voter:
    """An additive ensemble: its score for each class is `base_scores` plus one leaf of each tree."""

    trees: list[FloatTree]
    base_scores: NDArray[np.floating]
    #: Whether the scores are probabilities that sum to 1, or logits.
    link: Literal["identity", "logit"]
    #: The type to which the library casts an input before comparing it with a threshold.
    input_type: type[np.floating] = np.float32
    #: Upper bound on the rounding error of the library's floating-point sums.
    sum_error: float = 1e-9
    #: With two classes, whether equal scores select the second.
    tie_selects_second: bool = False


@dataclass(frozen=True)
class FloatModel:
    """The trees of a fitted classifier, and the classifier itself to verify a table against."""

    #: The library's object. Its `predict` takes unscaled rows and returns labels.
    classifier: Any
    #: One voter, or two binary voters that must both select the second class for it to be predicted.
    voters: list[Voter]
    labels: NDArray[Any]
    feature_count: int
    feature_names: tuple[str, ...] | None
    #: The steps before the trees; None if they test the inputs themselves.
    preprocessing: ColumnMap | None = None
    #: Sentences for the user that say which part of the model was compiled.
    notes: tuple[str, ...] = ()
    #: Whether `classifier` selects its inputs by name, and so takes only a data frame.
    needs_data_frame: bool = False

    @property
    def column_map(self) -> ColumnMap:
        return self.preprocessing or ColumnMap.select_columns(range(self.feature_count))

    @property
    def used_inputs(self) -> NDArray[np.intp]:
        """The indices of the inputs that the preprocessing keeps."""
        return np.unique(self.column_map.sources)

    def format_rows(self, rows: NDArray[np.float64]) -> Any:
        """Return a copy of `rows` in the form that `classifier` takes."""
        if not self.needs_data_frame:
            return rows.copy()
        if find_spec("pandas") is None:
            raise InputError("The model selects columns by name, so checking it needs: pip install pandas")
        import pandas

        return pandas.DataFrame(rows, columns=self.feature_names, copy=True)

    def predict_labels(self, rows: NDArray[np.float64]) -> NDArray[Any]:
        """Return the library's own prediction for each of `rows`."""
        with suppress_feature_name_warning():
            labels = np.asarray(self.classifier.predict(self.format_rows(rows)))
        # XGBClassifier returns one-hot rows for two classes with the objective multi:softprob.
        return self.labels[labels.argmax(axis=1)] if labels.ndim == 2 else labels


@contextmanager
def suppress_feature_name_warning() -> Iterator[None]:
    """Let an estimator that was fitted to a data frame take an array without a warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield


def expand_to_classes(
    values: NDArray[np.floating], class_index: int, class_count: int
) -> NDArray[np.float64]:
    """Return shape (node, class) with `values` in column `class_index`, or in column 1 of two classes."""
    class_values = np.zeros((len(values), class_count))
    class_values[:, class_index + (class_count == 2)] = values
    return class_values


def make_unsupported_error(description: str, advice: str = "") -> InputError:
    return InputError(f"{description} cannot be turned into a table. {advice}".strip())
