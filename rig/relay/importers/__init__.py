"""Converts a fitted classifier of any supported library to a `FloatModel`."""

from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rig.errors import InputError
from rig.relay.float_model import FloatModel
from rig.relay.importers import boosters, scikit
from rig.relay.importers.preprocessing import import_steps, selects_by_name


def import_model(estimator: Any) -> FloatModel:
    """Return the trees of `estimator`, or raise `InputError` naming what a table cannot represent."""
    if isinstance(estimator, BaseEstimator):
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise InputError(f"The {type(estimator).__name__} has not been fitted.") from None
    if type(estimator).__module__.startswith(scikit.SEARCH_MODULE_PREFIX):
        if not hasattr(estimator, "best_estimator_"):
            raise scikit.make_refit_error(type(estimator).__name__)
        return import_model(estimator.best_estimator_)
    if isinstance(estimator, boosters.XGBoostAdapter) or get_library_name(estimator) == "xgboost":
        return boosters.import_xgboost(estimator)
    if get_library_name(estimator) == "lightgbm":
        return boosters.import_lightgbm(estimator)
    feature_names = tuple(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None
    if type(estimator) is Pipeline:
        return _import_pipeline(estimator)
    voters = scikit.import_voters(estimator)
    return FloatModel(estimator, voters, estimator.classes_, estimator.n_features_in_, feature_names)


def get_library_name(estimator: Any) -> str:
    return str(type(estimator).__module__.partition(".")[0])


def describe_estimator(estimator: Any) -> str:
    """Return the library and the class name of `estimator`, for a model card."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, boosters.XGBoostAdapter):
        estimator = estimator.booster
    return f"{get_library_name(estimator)} {type(estimator).__name__}"


def _import_pipeline(pipeline: Pipeline) -> FloatModel:
    steps = [(name, step) for name, step in pipeline.steps[:-1] if step not in (None, "passthrough")]
    if not steps:
        return replace(import_model(pipeline[-1]), classifier=pipeline)
    first_step = steps[0][1]
    feature_count = getattr(first_step, "n_features_in_", 0)
    column_map, final_model = import_steps(steps, feature_count), import_model(pipeline[-1])
    feature_names = tuple(first_step.feature_names_in_) if hasattr(first_step, "feature_names_in_") else None
    return replace(
        final_model,
        classifier=pipeline,
        feature_count=feature_count,
        feature_names=feature_names,
        preprocessing=column_map.compose(final_model.column_map),
        needs_data_frame=bool(feature_names) and (final_model.needs_data_frame or selects_by_name(pipeline)),
    )
