"""Converts the steps before a pipeline's classifier to a `ColumnMap`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import feature_selection, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from rig.errors import InputError
from rig.relay.column_map import ColumnMap
from rig.relay.float_model import make_unsupported_error, suppress_feature_name_warning

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_SELECTORS = (
    feature_selection.SelectKBest,
    feature_selection.SelectPercentile,
    feature_selection.SelectFpr,
    feature_selection.SelectFdr,
    feature_selection.SelectFwe,
    feature_selection.GenericUnivariateSelect,
    feature_selection.VarianceThreshold,
    feature_selection.SelectFromModel,
    feature_selection.RFE,
    feature_selection.RFECV,
    feature_selection.SequentialFeatureSelector,
)


def import_steps(steps: Sequence[tuple[str, Any]], input_count: int, prefix: str = "") -> ColumnMap:
    """Return the map of the named, fitted `steps`. `prefix` is the path of their pipeline, for errors."""

    def append_step(column_map: ColumnMap, named_step: tuple[str, Any]) -> ColumnMap:
        name, step = named_step
        return column_map.compose(_import_step(step, prefix + name, len(column_map.sources)))

    return reduce(append_step, steps, ColumnMap.select_columns(range(input_count)))


def _import_step(step: Any, name: str, input_count: int) -> ColumnMap:
    if (
        step is None
        or step == "passthrough"
        or (type(step) is preprocessing.FunctionTransformer and not step.func)
    ):
        return ColumnMap.select_columns(range(input_count))
    # Exact types only: a subclass can override transform.
    if type(step) not in _IMPORTERS:
        raise _make_step_error(
            step,
            name,
            "A step can be a standard, min-max, max-abs or robust scaler, a SimpleImputer, a feature "
            "selector, or a ColumnTransformer or Pipeline of these. Compute other features first.",
        )
    return _IMPORTERS[type(step)](step, name, input_count)


def _make_step_error(step: Any, name: str, advice: str) -> InputError:
    return make_unsupported_error(f"The pipeline's step {name!r}, a {type(step).__name__},", advice)


def _import_scaler(step: Any, name: str, input_count: int) -> ColumnMap:
    def transform_rows(rows: NDArray[np.float64]) -> NDArray[np.float64]:
        with suppress_feature_name_warning():
            return np.asarray(step.transform(rows.copy()))

    with suppress_feature_name_warning():
        offsets, units = np.asarray(step.inverse_transform(np.outer([0.0, 1.0], np.ones(input_count))))
    identity = ColumnMap.select_columns(range(input_count))
    return replace(identity, transform_rows=transform_rows, gains=units - offsets, offsets=offsets)


def _import_selector(step: Any, name: str, input_count: int) -> ColumnMap:
    return ColumnMap.select_columns(step.get_support(indices=True))


def _import_imputer(step: Any, name: str, input_count: int) -> ColumnMap:
    if isinstance(step.missing_values, int | float | np.number) and np.isfinite(step.missing_values):
        advice = f"No threshold can replace the number {step.missing_values}. Mark missing values as NaN."
        raise _make_step_error(step, name, advice)
    if step.add_indicator and len(step.indicator_.features_):
        raise _make_step_error(step, name, "A device cannot tell a missing value. Set add_indicator=False.")
    try:
        statistics = np.asarray(step.statistics_, np.float64)
    except TypeError, ValueError:
        raise _make_step_error(step, name, "It fills in text, and a table takes only numbers.") from None
    # The imputer drops a column that was empty in training.
    columns = np.flatnonzero(~np.isnan(statistics) | step.keep_empty_features)
    return replace(ColumnMap.select_columns(columns), fill_values=statistics[columns])


def _import_column_transformer(step: Any, name: str, input_count: int) -> ColumnMap:
    if step.transformer_weights:
        raise _make_step_error(step, name, "Leave out transformer_weights, which do not affect trees.")
    maps = []
    for member_name, member, _ in step.transformers_:
        columns = step._transformer_to_input_indices[member_name]
        if member != "drop" and len(columns):
            member_map = _import_step(member, f"{name}__{member_name}", len(columns))
            maps.append(ColumnMap.select_columns(columns).compose(member_map))
    return ColumnMap.concatenate(maps)


def selects_by_name(step: Any) -> bool:
    """Return whether `step` contains a ColumnTransformer that needs its rows as a data frame."""
    if type(step) is Pipeline:
        return any(selects_by_name(member) for _, member in step.steps)
    return type(step) is ColumnTransformer and hasattr(step, "feature_names_in_")


_IMPORTERS: dict[type, Callable[[Any, str, int], ColumnMap]] = {
    **dict.fromkeys(_SCALERS, _import_scaler),
    **dict.fromkeys(_SELECTORS, _import_selector),
    SimpleImputer: _import_imputer,
    ColumnTransformer: _import_column_transformer,
    Pipeline: lambda step, name, input_count: import_steps(step.steps, input_count, f"{name}__"),
}
