"""The `[learner]` and `[baseline]` sections of a study."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, field_validator

from rig.errors import InputError
from rig.files import Section, validate_model
from rig.simulation.study import MAX_RECORD_MS
from rig.training.learners import LEARNER_TYPES, Hyperparameters

MAX_EVENTS = 1_000_000


class PerformanceTarget(Section):
    """The targets of the operating point on validation events. Each error rate is weighted by its target."""

    d: float = Field(0.995, gt=0, lt=1)
    f: float = Field(0.005, gt=0, lt=1)
    median_ms: float = Field(20.0, gt=0)


class ActivityThreshold(Section):
    """Windows in which `feature` is at most `above` are labelled healthy."""

    feature: str
    above: float


class ExtraStudy(Section):
    """Another study whose training events are added, so that a table is trained more widely than tested."""

    #: A shipped name, or a path relative to the study's file.
    study: str
    #: The number of its events, as a multiple of the learner's `events`.
    ratio: float = Field(gt=0, le=100)
    #: It has the study's settings of the same names, and then these.
    settings: dict[str, float | str] = Field(default_factory=dict)


class LearnerSection(Section):
    model: str = "hist-boosting"
    parameters: Hyperparameters = Hyperparameters()
    #: Feature sets of the study that only its own definitions and compiled models use.
    ignored_sets: tuple[str, ...] = ()
    #: False learns only "trip" and "restrain", which takes far fewer trees than one class a condition.
    conditions: bool = True
    events: int = Field(6000, ge=20, le=MAX_EVENTS)
    validation_events: int = Field(3000, ge=20, le=MAX_EVENTS)
    #: Training events may be longer than the study's, to show the late windows of a disturbance too.
    record_ms: float = Field(0, ge=0, le=MAX_RECORD_MS)
    #: Multiplies a kind's share of the training events, so that a rare and hard kind is learnt too.
    kind_weights: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    extra_studies: list[ExtraStudy] = Field(default_factory=list, max_length=20)
    #: The number of windows drawn for the first fit.
    rows: int = Field(60_000, ge=100, le=10_000_000)
    #: Each round adds the windows that the last fit found hardest, and fits again.
    mining_rounds: int = Field(1, ge=0, le=20)
    #: A must-trip event's windows are sampled from `skip_ms` until `watch_ms` after inception.
    skip_ms: float = Field(5.0, ge=0)
    watch_ms: float = Field(60.0, gt=0)
    active: ActivityThreshold | None = None
    aim: PerformanceTarget = PerformanceTarget()

    @field_validator("model")
    @classmethod
    def _validate_model(cls, model: str) -> str:
        if model not in LEARNER_TYPES:
            raise ValueError(f"there is no learner {model!r}; there are {', '.join(LEARNER_TYPES)}")
        return model


class BaselineSection(Section):
    relay: str
    #: Where tuning starts, and the values of the settings that are not tuned.
    settings: dict[str, float | str] = Field(default_factory=dict)
    tune: bool = True
    #: The maximum false-trip rate during tuning; by default the learner's aim.
    f: float | None = Field(None, gt=0, lt=1)
    #: The number of setting combinations evaluated.
    trials: int = Field(80, ge=1, le=100_000)


def read_learner(
    section: Mapping[str, Any], location: str, thorough: bool = False, model: str | None = None
) -> LearnerSection:
    """Validate the `[learner]` `section`, with the overrides of `thorough` and `model`.

    The section's parameters are dropped if `model` differs from the study's.
    """
    values = _apply_thorough_overrides(section, thorough, f"{location}: learner")
    learner = validate_model(LearnerSection, values, f"{location}: learner")
    if learner.watch_ms <= learner.skip_ms:
        raise InputError(
            f"{location}: learner: watch_ms ({learner.watch_ms:g}) must be above "
            f"skip_ms ({learner.skip_ms:g})."
        )
    if learner.parameters.condition_trees and learner.model not in ("hist-boosting", "vote"):
        raise InputError(
            f"{location}: learner.parameters.condition_trees needs the model hist-boosting or vote."
        )
    if model in (None, learner.model):
        return learner
    return validate_model(LearnerSection, {**values, "model": model, "parameters": {}}, "--model")


def read_baseline(section: Mapping[str, Any], location: str, thorough: bool = False) -> BaselineSection:
    return validate_model(
        BaselineSection,
        _apply_thorough_overrides(section, thorough, f"{location}: baseline"),
        f"{location}: baseline",
    )


def _apply_thorough_overrides(section: Mapping[str, Any], thorough: bool, location: str) -> dict[str, Any]:
    values = dict(section)
    overrides = values.pop("thorough", {})
    if not isinstance(overrides, Mapping):
        raise InputError(f"{location}: thorough must be a table of the keys that --thorough changes.")
    for key, value in overrides.items() if thorough else ():
        are_mappings = isinstance(value, Mapping) and isinstance(values.get(key), Mapping)
        values[key] = {**values[key], **value} if are_mappings else value
    return values
