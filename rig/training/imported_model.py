"""Compiles a model that the user trained, and compares the table with it on events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.relay.compiler import compile_float_model
from rig.relay.equivalence import verify_predictions
from rig.relay.features import FeatureSet
from rig.relay.float_model import FloatModel
from rig.relay.importers import import_model
from rig.relay.reference import execute_table
from rig.relay.table import Table
from rig.simulation.study import Study
from rig.training.columns import Column, format_column_name, match_column, reject_duplicate_columns
from rig.training.feature_table import format_label
from rig.training.fitting import CompiledModel
from rig.training.learners import Hyperparameters
from rig.training.operating_point import find_trip_samples
from rig.training.sampled import SampledBatch

_BINARY_LABEL_NAMES = {"0": "restrain", "false": "restrain", "1": "trip", "true": "trip"}


@dataclass(frozen=True)
class ImportedModel:
    float_model: FloatModel
    #: The inputs that the model's preprocessing keeps, in its order.
    features: FeatureSet
    #: The value of one count of each input of the model, in the unit that it was trained in.
    steps: NDArray[np.float64]
    model: CompiledModel


def import_user_model(
    estimator: Any,
    study: Study,
    features: FeatureSet,
    location: str,
    columns: Sequence[str] | None = None,
    study_units: bool = False,
    trip: Sequence[str] = (),
) -> ImportedModel:
    """Compile `estimator` for the `features` of `study`. The options are those of `rig.compile`."""
    float_model = import_model(estimator)
    matched = _match_features(float_model, columns, features, study_units, location)
    features = features.select_features([column.name for column in matched])
    steps = np.ones(float_model.feature_count)
    steps[float_model.used_inputs] = [
        f.step / (column.factor or 1) for f, column in zip(features.features, matched, strict=True)
    ]
    try:
        trees = compile_float_model(float_model, steps=steps)
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    names, tripping = resolve_classes(
        [format_label(label) for label in trees.labels],
        study.conditions,
        study.trip_conditions,
        trip,
        location,
    )
    return ImportedModel(
        float_model, features, steps, CompiledModel(Hyperparameters(), trees, names, tripping)
    )


def _match_features(
    model: FloatModel,
    user_names: Sequence[str] | None,
    features: FeatureSet,
    study_units: bool,
    location: str,
) -> list[Column]:
    model_names, feature_count = model.feature_names, model.feature_count
    example = ",".join(format_column_name(feature) for feature in features.features[:2])
    names = user_names or model_names
    if not names:
        raise InputError(
            f"{location}: does not name its {feature_count} features. List them in its order, "
            "each with its unit: "
            f"--features {example},..."
        )
    if len(names) != feature_count:
        raise InputError(f"{location}: has {feature_count} features, but --features names {len(names)}.")
    names = [names[index] for index in model.used_inputs]
    model_names = model_names and tuple(model_names[index] for index in model.used_inputs)
    units = {feature.name: feature.unit for feature in features.features}
    matches = [match_column(str(name), units, location) for name in names]
    if unknown := [str(name) for name, column in zip(names, matches, strict=True) if column is None]:
        raise InputError(
            f"{location}: the study has no feature {', '.join(unknown)}. Name the model's features with "
            "--features, or define them under [features.define]. It has "
            f"{', '.join(map(format_column_name, features.features))}. To test it on your own table of "
            "features, use rig score."
        )
    matched = [column for column in matches if column]
    reject_duplicate_columns(matched, location)
    for model_name, column in zip(model_names if user_names and model_names else (), matched, strict=False):
        model_column = match_column(str(model_name), units, location)
        if model_column and (
            model_column.name != column.name or model_column.factor not in (None, column.factor or 1)
        ):
            raise InputError(
                f"{location}: --features puts {column.name} where the model has {model_name}, "
                "or in another unit."
            )
    if (unitless_names := [column.name for column in matched if column.factor is None]) and not study_units:
        raise InputError(
            f"{location}: does not give the unit of {', '.join(unitless_names)}. "
            f"Add each with --features {example},... "
            f"or, if they are in {', '.join(sorted({units[name] for name in unitless_names}))} "
            "as the study's are, give --study-units."
        )
    return matched


def resolve_classes(
    labels: Sequence[str],
    conditions: Sequence[str],
    trip_conditions: Sequence[str],
    trip: Sequence[str],
    location: str,
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the name of each class in `labels`, and the names of the classes that trip."""
    label_list = ", ".join(dict.fromkeys(labels))
    if trip:
        if unknown := [name for name in trip if name not in labels]:
            raise InputError(f"{location}: has no class {', '.join(unknown)}. It has {label_list}.")
        names, tripping = tuple(labels), tuple(trip)
    else:
        names = tuple(_BINARY_LABEL_NAMES.get(name.lower(), name.lower()) for name in labels)
        if not set(names) <= {"trip", "restrain", *conditions}:
            raise InputError(
                f"{location}: its classes are {label_list}. Say which of them trip: --trip {labels[-1]}."
            )
        tripping = tuple(name for name in names if name in ("trip", *trip_conditions))
    if set(tripping) in (set(), set(names)):
        raise InputError(
            f"{location}: of its classes {label_list}, some must trip and some must not. Use --trip."
        )
    return names, tripping


def find_out_of_range_features(imported: ImportedModel) -> list[str]:
    """Return the names of the features that have a threshold outside the device's 16-bit range."""
    float_model = imported.float_model
    column_map = float_model.column_map
    limits = column_map.transform_rows(np.array([[-32768.0], [32767.0]]) * imported.steps)
    feature_indices: set[int] = set()
    for tree in (tree for voter in float_model.voters for tree in voter.trees):
        feature, threshold = tree.feature[tree.left >= 0], tree.threshold[tree.left >= 0]
        feature_indices.update(
            feature[(threshold < limits[0, feature]) | (threshold > limits[1, feature])].tolist()
        )
    indices = np.searchsorted(float_model.used_inputs, np.unique(column_map.sources[sorted(feature_indices)]))
    return [imported.features.features[index].name for index in indices]


@dataclass(frozen=True)
class ModelComparison:
    #: Each event's first tripping sample or -1, by "float" and "table".
    trip_samples: Mapping[str, NDArray[np.int64]]
    sample_count: int
    #: The number of samples on which their classes differ.
    mismatch_count: int


def compare_with_table(
    imported: ImportedModel, table: Table, batches: Sequence[SampledBatch]
) -> ModelComparison:
    """Run the library's `predict` and `table` on `batches`, with the same features and trip logic.

    Raise `InputError` if they differ on any sample by more than the rounding margin.
    """
    model, settling_samples = imported.model, table.settling_samples
    model_labels = list(model.trees.labels)
    float_trip_samples, table_trip_samples, sample_count, mismatch_count = [], [], 0, 0
    for batch in batches:
        values = imported.features.compute_values(batch.codes)[:, settling_samples:]
        trace = execute_table(table, batch.codes)
        rows = np.zeros((values[..., 0].size, len(imported.steps)))
        rows[:, imported.float_model.used_inputs] = values.reshape(-1, values.shape[2])
        predicted = verify_predictions(
            imported.float_model,
            rows * imported.steps,
            model.trees.labels[trace.classes[:, settling_samples:].ravel()],
            model.trees.margin_bound,
        )
        labels, label_indices = np.unique(predicted, return_inverse=True)
        names = np.array([model.labels[model_labels.index(label)] for label in labels])[
            label_indices
        ].reshape(values.shape[:2])
        votes = np.pad(np.isin(names, list(model.tripping)), ((0, 0), (settling_samples, 0))).astype(np.int16)
        float_trip_samples.append(
            find_trip_samples(votes, 1, settling_samples, table.groups[0].confirm)[:, 0]
        )
        table_trip_samples.append(trace.trip_sample)
        sample_count += names.size
        mismatch_count += int((np.array(model.labels)[trace.classes[:, settling_samples:]] != names).sum())
    return ModelComparison(
        {"float": np.concatenate(float_trip_samples), "table": np.concatenate(table_trip_samples)},
        sample_count,
        mismatch_count,
    )
