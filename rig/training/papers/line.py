"""The experiments of Kulikov, Loskutov, Bezdushniy and Petrov, Energies 2023, 16, 5563, on steady cases."""

import cmath
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.progress import track_progress
from rig.relay.boards import Board
from rig.relay.conventional import RELAYS
from rig.relay.feature_builder import build_features
from rig.relay.features import FeatureSet
from rig.relay.table import FeatureChoice
from rig.simulation.study import Study
from rig.training.learners import Hyperparameters, make_estimator
from rig.training.papers.compared_models import ComparedModel, RelayBuilder
from rig.training.sampled import concatenate_field, map_in_threads
from rig.training.search import search_grid
from rig.training.sections import read_learner
from rig.training.training_data import sample_study_events
from rig.training.windows import TRIP_OR_RESTRAIN, TrainingRows

#: Two thirds of the 13,600 cases that the paper's error rates imply.
TRAINING_CASES = 9112
SWEPT_SETTING, SWEPT_OHMS = "tap_fault_ohm", (0.1, 0.3, 0.5, 1.0, 2.0)
_LOOPS = ("ab", "bc", "ca")


@dataclass(frozen=True)
class ConfusionMatrix:
    """A binary confusion matrix. The paper's are given as percentages, stored as counts out of 100."""

    tripped: float
    missed: float
    false_trips: float
    restrained: float

    @classmethod
    def from_predictions(cls, must_trip: NDArray, trips: NDArray) -> ConfusionMatrix:
        must_trip, trips = must_trip.astype(bool), trips.astype(bool)
        return cls(*(int((a & b).sum()) for a in (must_trip, ~must_trip) for b in (trips, ~trips)))

    @classmethod
    def from_percentages(cls, d: float, f: float) -> ConfusionMatrix:
        return cls(d, 100 - d, f, 100 - f)

    @property
    def d(self) -> float:
        return self.tripped / (self.tripped + self.missed)

    @property
    def f(self) -> float:
        return self.false_trips / (self.false_trips + self.restrained)

    @property
    def h(self) -> float:
        """The fraction of correct operations: the paper's equation 1."""
        return self.tripped / (self.tripped + self.missed + self.false_trips)

    @property
    def m(self) -> float:
        """The paper's equation 13, which is the F1 score."""
        return 2 * self.tripped / (2 * self.tripped + self.missed + self.false_trips)


@dataclass(frozen=True)
class Method:
    name: str
    learner_name: str
    #: The result of the paper's search, and its metric.
    parameters: Hyperparameters
    metric: str | None
    published: ConfusionMatrix


METHODS = (
    Method(
        "Shallow tree",
        "tree",
        Hyperparameters(depth=3),
        None,
        ConfusionMatrix.from_percentages(98.708, 2.005),
    ),
    Method(
        "Tuned tree",
        "tree",
        Hyperparameters(depth=9, leaf_rows=3),
        "m",
        ConfusionMatrix.from_percentages(99.242, 1.381),
    ),
    Method(
        "Forest",
        "forest",
        Hyperparameters(trees=100, depth=9),
        "auc",
        ConfusionMatrix.from_percentages(99.465, 0.847),
    ),
    Method(
        "Boosting",
        "boosting",
        Hyperparameters(trees=100, depth=7, leaf_rows=15, rate=0.1),
        "auc",
        ConfusionMatrix.from_percentages(99.51, 1.203),
    ),
)
PUBLISHED_ZONES = {
    "sensitive": ConfusionMatrix.from_percentages(100, 26.15),
    "selective": ConfusionMatrix.from_percentages(35.25, 0),
}


@dataclass(frozen=True)
class FittedMethod:
    method: Method
    parameters: Hyperparameters
    estimator: Any
    #: The probability of a trip for each test case.
    scores: NDArray[np.float64]
    errors: ConfusionMatrix


@dataclass(frozen=True)
class MhoMeasurements:
    """For each case, the loop impedance closest to a mho zone and the minimum reach that includes it."""

    impedance_ohm: NDArray[np.complex128]
    reach_ohm: NDArray[np.float64]


@dataclass(frozen=True)
class LineResults:
    features: FeatureSet
    training: TrainingRows
    test: TrainingRows
    line_angle_deg: float
    distance: MhoMeasurements
    #: The reach of each zone, set on the training cases, and its errors on the test cases.
    zones: Mapping[str, tuple[float, ConfusionMatrix]]
    fitted: tuple[FittedMethod, ...]
    #: For each largest fault resistance behind the transformer, the errors of each relay set up for it.
    sweep: Mapping[float, Mapping[str, ConfusionMatrix]]
    compared_models: list[ComparedModel]


def run_line_experiments(
    study: Study,
    load_swept_study: Callable[[float], Study],
    board: Board,
    seed: int,
    case_count: int,
    use_search: bool,
) -> LineResults:
    """Run the paper's experiments with `case_count` training and twice as many test cases.

    `load_swept_study` returns the study for a value of `SWEPT_SETTING`.
    """
    features = build_features(
        FeatureChoice(sets=("line-paper",)), study.acquisition, study.settings, study.location
    )
    angle_deg = float(RELAYS["mho"].defaults["line_angle_deg"])
    training, test = (
        _sample_steady_rows(study, features, "train", seed, case_count),
        _sample_steady_rows(study, features, "test", seed, 2 * case_count),
    )
    distance = _compute_mho_measurements(test, features, angle_deg)
    required_reach_ohm = _compute_mho_measurements(training, features, angle_deg).reach_ohm
    reaches = {
        "sensitive": required_reach_ohm[training.labels == 1].max(),
        "selective": required_reach_ohm[training.labels == 0].min() * 0.9999,
    }
    zones = {
        name: (float(r), ConfusionMatrix.from_predictions(test.labels, distance.reach_ohm <= r))
        for name, r in reaches.items()
    }

    fitted = []
    with track_progress("Fitting the paper's models", len(METHODS)) as advance:
        for method in METHODS:
            parameters = method.parameters
            if use_search and method.metric:
                parameters = search_grid(
                    method.learner_name, parameters, training, [1], method.metric, seed
                ).parameters
            fitted.append(_fit_method(method, parameters, training, test, seed))
            advance(1)

    sweep = {}
    with track_progress("Sweeping the fault resistance", len(SWEPT_OHMS)) as advance:
        for ohm in SWEPT_OHMS:
            splits = [
                _sample_steady_rows(load_swept_study(ohm), features, split, seed, case_count)
                for split in ("train", "test")
            ]
            sweep[ohm] = {
                "Tuned tree": _fit_method(
                    METHODS[1], METHODS[1].parameters, splits[0], splits[1], seed
                ).errors,
                "Histogram boosting": _fit_method(
                    _HIST_BOOSTING_METHOD, _HIST_BOOSTING_METHOD.parameters, splits[0], splits[1], seed
                ).errors,
            }
            advance(1)

    validation = sample_study_events(
        study, "validation", seed, max(case_count // 4, 100), features.acquisition
    )
    builder = RelayBuilder(
        features, TRIP_OR_RESTRAIN, validation, read_learner(study.learner, study.location).aim, board
    )
    compared_models = [
        model
        for fitted_method in fitted
        for model in builder.build_compared_models(fitted_method.method.name, fitted_method.estimator)
    ]
    return LineResults(
        features, training, test, angle_deg, distance, zones, tuple(fitted), sweep, compared_models
    )


#: The paper's boosting, with the learner that fits ten times as fast.
_HIST_BOOSTING_METHOD = Method(
    "Histogram boosting", "hist-boosting", METHODS[3].parameters, None, METHODS[3].published
)


def _sample_steady_rows(
    study: Study, features: FeatureSet, split: str, seed: int, event_count: int
) -> TrainingRows:
    """Return each event's last window, in which its transients have decayed."""
    batches = sample_study_events(study, split, seed, event_count, features.acquisition)
    values = map_in_threads(lambda batch: features.compute_values(batch.codes)[:, -1].copy(), batches)
    return TrainingRows(
        np.concatenate(values),
        concatenate_field(batches, "must_trip").astype(np.int64),
        concatenate_field(batches, "split_group"),
    )


def get_feature_column(rows: TrainingRows, features: FeatureSet, name: str) -> NDArray[np.floating]:
    """Return the feature `name` of `rows`, in its physical unit."""
    feature_index = list(features.outputs).index(name)
    return rows.values[:, feature_index] * features.features[feature_index].step


def _compute_mho_measurements(rows: TrainingRows, features: FeatureSet, angle_deg: float) -> MhoMeasurements:
    loops = np.column_stack(
        [
            get_feature_column(rows, features, f"r_{loop}")
            + 1j * get_feature_column(rows, features, f"x_{loop}")
            for loop in _LOOPS
        ]
    )
    projections = (loops * cmath.rect(1, -math.radians(angle_deg))).real
    reach = np.where(projections > 0, np.abs(loops) ** 2 / np.maximum(projections, 1e-9), np.inf)
    return MhoMeasurements(loops[np.arange(len(loops)), reach.argmin(axis=1)], reach.min(axis=1))


def _fit_method(
    method: Method, parameters: Hyperparameters, training: TrainingRows, test: TrainingRows, seed: int
) -> FittedMethod:
    estimator = make_estimator(method.learner_name, parameters, seed)
    if method.learner_name == "boosting":
        estimator.set_params(subsample=1.0)  # The paper fits each tree to all cases.
    scores = estimator.fit(training.values, training.labels).predict_proba(test.values)[:, 1]
    return FittedMethod(
        method, parameters, estimator, scores, ConfusionMatrix.from_predictions(test.labels, scores > 0.5)
    )
