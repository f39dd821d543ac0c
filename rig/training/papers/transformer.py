"""The experiments of Khatib and Arar, Mathematical Problems in Engineering 2020, 1269367, on raw samples."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.progress import track_progress
from rig.relay.boards import Board
from rig.relay.feature_builder import build_features
from rig.relay.features import FeatureSet
from rig.relay.table import FeatureChoice
from rig.simulation.study import Study
from rig.training.learners import Hyperparameters, make_estimator
from rig.training.papers.compared_models import ComparedModel, RelayBuilder
from rig.training.papers.prefixes import SufficientPrefix, find_sufficient_prefix
from rig.training.sampled import SampledBatch, concatenate_field, map_in_threads
from rig.training.sections import read_learner
from rig.training.training_data import sample_study_events
from rig.training.windows import ClassSet, TrainingRows

DEFAULT_CASE_COUNT = 2000
#: The paper seems to have had 20 cases of each class.
PUBLISHED_CASES_PER_CLASS = 20
TREE_COUNT = 701
WINDOW_LENGTHS = (16, 12, 8, 4)
#: The window length that the paper selects.
SELECTED_WINDOW_LENGTH = 12
TRAINING_FRACTIONS = (0.8, 0.6)
#: A window starts at the first differential sample above this.
PICKUP_PU = 0.15
HIDDEN_UNITS = 32
BOOSTING = Hyperparameters(trees=TREE_COUNT, depth=3, rate=0.1)


@dataclass(frozen=True)
class OutOfBagResults:
    #: The error after each tree.
    errors: NDArray[np.float64]
    #: With all trees: true classes in rows, voted ones in columns.
    confusion: NDArray[np.int64]
    #: For each sample of the window: the mean decrease in accuracy, and in Gini impurity.
    mda: NDArray[np.float64]
    mdg: NDArray[np.float64]


@dataclass(frozen=True)
class TransformerResults:
    classes: ClassSet
    #: Complete cycles, in counts of `step_pu`.
    cases: TrainingRows
    step_pu: float
    windows: Mapping[int, OutOfBagResults]
    #: The forest on as few cases as the paper had.
    small_sample: OutOfBagResults
    #: For each training fraction and model, the confusion matrix of the test cases.
    splits: Mapping[float, Mapping[str, NDArray[np.int64]]]
    #: For the forest and boosting of the first training fraction.
    prefixes: Mapping[str, SufficientPrefix]
    compared_models: list[ComparedModel]


def run_transformer_experiments(study: Study, board: Board, seed: int, case_count: int) -> TransformerResults:
    choice = FeatureChoice(sets=("transformer-samples",))
    features = build_features(choice, study.acquisition, study.settings, study.location)
    if len(features.outputs) != WINDOW_LENGTHS[0]:
        raise InputError(
            f"{study.location}: the paper has {WINDOW_LENGTHS[0]} samples a cycle, not "
            f"{len(features.outputs)}."
        )
    classes = ClassSet(study.conditions, study.trip_conditions)
    class_count = len(classes.names)
    batches = sample_study_events(study, "train", seed, case_count, features.acquisition)
    rows = _extract_windows(batches, features, classes)

    with track_progress("Growing forests", len(WINDOW_LENGTHS) + 1) as advance:

        def evaluate_forest(window_rows: TrainingRows) -> OutOfBagResults:
            results = _evaluate_out_of_bag(_fit_forest(window_rows, seed), window_rows, class_count, seed)
            advance(1)
            return results

        windows = {width: evaluate_forest(rows[width]) for width in WINDOW_LENGTHS}
        full_cycle_rows = rows[WINDOW_LENGTHS[0]]
        first_indices = [
            np.flatnonzero(full_cycle_rows.labels == class_index)[:PUBLISHED_CASES_PER_CLASS]
            for class_index in range(class_count)
        ]
        small_sample = evaluate_forest(full_cycle_rows[np.concatenate(first_indices)])

    splits, models, selected_rows = {}, {}, rows[SELECTED_WINDOW_LENGTH]
    with track_progress("Fitting to each split", len(TRAINING_FRACTIONS)) as advance:
        for training_fraction in TRAINING_FRACTIONS:
            # Events are drawn independently, so the first ones are a random part.
            is_training = np.arange(len(selected_rows)) < training_fraction * len(selected_rows)
            training, test = selected_rows[is_training], selected_rows[~is_training]
            models[training_fraction] = {
                "Forest": _fit_forest(training, seed),
                "Boosting": make_estimator("boosting", BOOSTING, seed).fit(training.values, training.labels),
                "Neural network": _fit_neural_network(training, features.features[0].step, seed),
            }
            splits[training_fraction] = {
                name: _compute_confusion_matrix(test.labels, model.predict(test.values), class_count)
                for name, model in models[training_fraction].items()
            }
            advance(1)

    validation_rows, test_rows = (
        _extract_windows(
            sample_study_events(study, split, seed, case_count, features.acquisition), features, classes
        )[SELECTED_WINDOW_LENGTH]
        for split in ("validation", "test")
    )
    ensembles = {name: models[TRAINING_FRACTIONS[0]][name] for name in ("Forest", "Boosting")}
    with track_progress("Evaluating each ensemble's first trees"):
        prefixes = {
            name: find_sufficient_prefix(ensemble, validation_rows, test_rows)
            for name, ensemble in ensembles.items()
        }

    validation = sample_study_events(
        study, "validation", seed, max(case_count // 4, 100), features.acquisition
    )
    window_features = features.select_features(list(features.outputs)[-SELECTED_WINDOW_LENGTH:])
    builder = RelayBuilder(
        window_features, classes, validation, read_learner(study.learner, study.location).aim, board
    )
    compared_models = [
        compared_model
        for name, ensemble in ensembles.items()
        for compared_model in builder.build_compared_models(
            f"{name} of {TREE_COUNT}", ensemble, prefixes[name].tree_count
        )
    ]
    return TransformerResults(
        classes,
        full_cycle_rows,
        features.features[0].step,
        windows,
        small_sample,
        splits,
        prefixes,
        compared_models,
    )


def _extract_windows(
    batches: Sequence[SampledBatch], features: FeatureSet, classes: ClassSet
) -> dict[int, TrainingRows]:
    """Return one window per event for each window length, as the device holds it when it is complete.

    A window starts when the differential current first exceeds the pickup or, if it never does, at inception.
    """

    def process_batch(batch: SampledBatch) -> list[NDArray[np.int16]]:
        values, is_after_inception = features.compute_values(batch.codes), batch.age_s >= 0
        is_above_pickup = is_after_inception & (
            np.abs(values[..., -1] * features.features[-1].step) > PICKUP_PU
        )
        start_indices = np.where(
            is_above_pickup.any(axis=1), is_above_pickup.argmax(axis=1), is_after_inception.argmax(axis=1)
        )
        start_indices = np.minimum(start_indices, values.shape[1] - WINDOW_LENGTHS[0])
        return [values[np.arange(len(batch)), start_indices + width - 1, -width:] for width in WINDOW_LENGTHS]

    parts = zip(*map_in_threads(process_batch, batches), strict=True)
    labels, split_group = (
        np.concatenate([classes.label_events(batch) for batch in batches]),
        concatenate_field(batches, "split_group"),
    )
    return {
        width: TrainingRows(np.concatenate(part), labels, split_group)
        for width, part in zip(WINDOW_LENGTHS, parts, strict=True)
    }


def _fit_forest(rows: TrainingRows, seed: int) -> Any:
    """Fit unpruned trees with the square root of the features per split, as R's randomForest does."""
    forest = make_estimator("forest", Hyperparameters(trees=TREE_COUNT), seed).set_params(max_features="sqrt")
    return forest.fit(rows.values, rows.labels)


def _fit_neural_network(rows: TrainingRows, step_pu: float, seed: int) -> Any:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    # Currents span three decades, so they are compressed before the neural network.
    compress = FunctionTransformer(lambda counts: np.arcsinh(counts * step_pu / PICKUP_PU))
    network = MLPClassifier(
        (HIDDEN_UNITS,), solver="lbfgs", alpha=1.0, max_iter=1000, random_state=seed % 2**32
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return make_pipeline(compress, network).fit(rows.values, rows.labels)


def _compute_confusion_matrix(expected: NDArray, predicted: NDArray, class_count: int) -> NDArray[np.int64]:
    return np.bincount(expected * class_count + predicted, minlength=class_count**2).reshape(
        class_count, class_count
    )


def _evaluate_out_of_bag(forest: Any, rows: TrainingRows, class_count: int, seed: int) -> OutOfBagResults:
    """Evaluate each tree of `forest` on its out-of-bag `rows`, also with each feature permuted."""
    rng, width = np.random.default_rng(seed), rows.values.shape[1]
    votes, errors = np.zeros((len(rows), class_count), np.int64), []
    mda, mdg = np.zeros(width), np.zeros(width)
    for tree, bootstrap_indices in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        out_of_bag_indices = np.flatnonzero(np.bincount(bootstrap_indices, minlength=len(rows)) == 0)
        copies = np.repeat(rows.values[None, out_of_bag_indices], width + 1, axis=0).astype(np.float32)
        for sample in range(width):
            rng.shuffle(copies[sample + 1, :, sample])
        predictions = forest.classes_[tree.predict(copies.reshape(-1, width)).astype(int)].reshape(
            width + 1, -1
        )
        accuracy = (predictions == rows.labels[out_of_bag_indices]).mean(axis=1)
        mda += accuracy[0] - accuracy[1:]
        mdg += tree.tree_.compute_feature_importances(normalize=False) * len(bootstrap_indices)
        votes[out_of_bag_indices, predictions[0]] += 1
        has_votes = votes.any(axis=1)
        errors.append((votes[has_votes].argmax(axis=1) != rows.labels[has_votes]).mean())
    tree_count = len(forest.estimators_)
    return OutOfBagResults(
        np.array(errors),
        _compute_confusion_matrix(rows.labels, votes.argmax(axis=1), class_count),
        mda / tree_count,
        mdg / tree_count,
    )
