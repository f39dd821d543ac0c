"""The sections of a study file, and the reading and validation of its kinds of event."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field

from rig.errors import InputError
from rig.events import Expectation
from rig.files import Section
from rig.report_details import ReportDetails
from rig.settings import Settings
from rig.simulation.acquisition import AcquisitionRule
from rig.simulation.expectations import ExpectSection, OutputRules
from rig.simulation.feedback import list_position_channels
from rig.simulation.grid import Grid
from rig.simulation.injection import Injection, Ramp, Rule, expand_phases
from rig.simulation.kinds import Kind, read_network
from rig.simulation.parameters import (
    Choice,
    Scope,
    compute_event_keys,
    draw_uniform,
    evaluate_constant,
    read_distribution,
)
from rig.simulation.timing import validate_timing
from rig.simulation.topology import validate_measured_branches, validate_voltage_levels

DEFAULT_SETTINGS = {"frequency_hz": 50.0, "record_ms": 200.0}
_TRIAL_COUNT = 64
_CORNER_COUNT = 512
_EXPECTATION_SAMPLE_COUNT = 2048
_MAX_SAMPLED_GRID_POINTS = 100_000


class KindSection(Section):
    share: Rule | None = None
    condition: str
    if_saturated: str | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    network: dict[str, dict[str, Any]] = Field(default_factory=dict)
    signals: dict[str, Rule] = Field(default_factory=dict)
    states: list[dict[str, Rule]] = Field(default_factory=list)
    ramp: Ramp | None = None
    grid: dict[str, list[Rule]] = Field(default_factory=dict, max_length=20)
    repeats: Rule | None = None
    quiet: bool = False
    expect: ExpectSection = Field(default_factory=dict)

    @property
    def has_grid(self) -> bool:
        return bool(self.grid) or self.repeats is not None


class SharedSections(Section):
    """The sections of every study, whether its events are simulated or recorded."""

    format: Literal[1]
    note: str = ""
    report: ReportDetails = ReportDetails()
    conditions: list[str] = Field(min_length=2, max_length=16)
    trip_conditions: list[str] = Field(min_length=1)
    limit_ms: Rule = 100.0
    settings: dict[str, float | str] = Field(default_factory=dict)
    acquisition: AcquisitionRule | None = None
    measuring_chain: dict[str, Any] = Field(default_factory=dict)
    features: dict[str, Any] = Field(default_factory=dict)
    learner: dict[str, Any] = Field(default_factory=dict)
    baseline: dict[str, Any] = Field(default_factory=dict)
    criteria: dict[str, Any] = Field(default_factory=dict)

    @property
    def stated_adc_bits(self) -> int | None:
        rule = self.acquisition
        return rule.bits if rule and "bits" in rule.model_fields_set else None

    def read_shared_fields(self, settings: Settings, location: str) -> dict[str, Any]:
        """Validate the conditions and `limit_ms`, and return the fields of a `Study` that need no events."""
        has_duplicates = len(set(self.conditions)) < len(self.conditions)
        if has_duplicates or not set(self.trip_conditions) <= set(self.conditions[1:]):
            raise InputError(
                f"{location}: conditions must all differ, and trip_conditions be among those after the first."
            )
        limit_ms = evaluate_constant(self.limit_ms, settings, f"{location}: limit_ms")
        if limit_ms <= 0:
            raise InputError(f"{location}: limit_ms must be above 0, not {limit_ms:g}.")
        return {
            "location": location,
            "settings": settings,
            "conditions": tuple(self.conditions),
            "trip_conditions": tuple(self.trip_conditions),
            "note": " ".join(self.note.split()),
            "limit_ms": limit_ms,
            "learner": self.learner,
            "baseline": self.baseline,
            "criteria": self.criteria,
            "stated_adc_bits": self.stated_adc_bits,
        }


class StudyFile(SharedSections):
    parameters: dict[str, Any] = Field(default_factory=dict)
    network: dict[str, dict[str, Any]] = Field(default_factory=dict)
    signals: dict[str, Rule] = Field(default_factory=dict)
    noise_rms: dict[str, Rule] = Field(default_factory=dict)
    ratios: dict[str, Rule] = Field(default_factory=dict)
    kinds: dict[str, KindSection] = Field(min_length=1, max_length=100)


def read_ratios(
    rules: Mapping[str, Rule], channels: Collection[str], settings: Settings, location: str
) -> dict[str, float]:
    """Return the CT or VT ratio of each of `channels` that `rules` gives one. A key such as i names three."""
    ratios = {}
    for name, rule in expand_phases(rules).items():
        if name not in channels:
            raise InputError(f"{location}: there is no channel {name}, only {', '.join(channels)}.")
        ratios[name] = evaluate_constant(rule, settings, f"{location}: {name}")
        if not 0 < ratios[name] < 1e9:
            raise InputError(f"{location}: {name} must be above 0 and below 1e9, not {ratios[name]:g}.")
    return ratios


def read_kinds(file: StudyFile, settings: Settings, location: str) -> dict[str, Kind]:
    """Return the kinds of `file` by name, with their shares normalised to probabilities."""
    is_type_test = any(kind.has_grid for kind in file.kinds.values())
    for name, kind in file.kinds.items():
        if is_type_test and not kind.has_grid:
            raise InputError(f"{location}: kinds.{name}: needs grid or repeats, since another kind has them.")
        if not is_type_test and kind.share is None:
            raise InputError(f"{location}: kinds.{name}.share: is missing.")
    weights = {
        name: evaluate_constant(kind.share or 0, settings, f"{location}: kinds.{name}.share")
        for name, kind in file.kinds.items()
    }
    if min(weights.values()) < 0 or not (is_type_test or any(weights.values())):
        raise InputError(f"{location}: no kind's share can be negative, and one must be above 0.")
    total_weight = sum(weights.values()) or 1
    return {
        name: _read_kind(file, name, weights[name] / total_weight, settings, location) for name in file.kinds
    }


def _read_kind(
    file: StudyFile, name: str, probability: float, settings: Settings, study_location: str
) -> Kind:
    kind, location = file.kinds[name], f"{study_location}, kind {name}"
    must_trip = kind.condition in file.trip_conditions
    if kind.condition not in file.conditions:
        raise InputError(
            f"{location}: the condition {kind.condition!r} is not one of {', '.join(file.conditions)}."
        )
    if kind.ramp and not (must_trip and kind.has_grid):
        raise InputError(f"{location}: a ramp needs a condition that must trip, and grid or repeats.")
    if kind.quiet and (must_trip or not kind.has_grid):
        raise InputError(f"{location}: quiet needs a condition that must restrain, and grid or repeats.")
    outputs = OutputRules(kind.expect, location)
    outputs.validate_trip_section(must_trip, is_ramp=kind.ramp is not None)
    injection, network = None, None
    if kind.signals or kind.states or kind.ramp or (file.signals and not kind.network):
        if kind.network or not (signals := file.signals | kind.signals):
            raise InputError(
                f"{location}: states and ramps need signals, and a kind with signals has no network."
            )
        injection = Injection(signals, file.noise_rms, tuple(kind.states), kind.ramp, location)
    else:
        network = file.network | {
            key: file.network.get(key, {}) | overrides for key, overrides in kind.network.items()
        }
    parameters = file.parameters | kind.parameters
    distributions, derived, elements = read_network(parameters, network, settings, location)

    grid = (
        Grid.from_section(kind.grid, 1 if kind.repeats is None else kind.repeats, settings, location)
        if kind.has_grid
        else None
    )
    expression_text = str(
        [list(parameters.values()), network, injection and [injection.signals, kind.states, kind.ramp]]
    )
    expression_text += str([section.model_dump(exclude_unset=True) for section in kind.expect.values()])
    for key, values in grid.values.items() if grid else ():
        if key in settings:
            raise InputError(f"{location}: grid.{key}: is a setting, and a grid sweeps parameters.")
        if key not in distributions and key not in derived:
            # A misspelt name would leave the intended parameter random.
            if not re.search(rf"\b{re.escape(key)}\b(?!':)", expression_text):
                raise InputError(f"{location}: grid.{key}: nothing in this kind uses that name.")
            distributions[key] = read_distribution({"choice": values}, settings, location)
    return Kind(
        name,
        probability,
        kind.condition,
        must_trip,
        distributions,
        derived,
        elements,
        kind.if_saturated,
        location,
        injection,
        grid,
        kind.quiet,
        outputs,
    )


def _sample_trials(kind: Kind, settings: Settings) -> Scope:
    """Return events of `kind` at the lower ends of its ranges, at the upper ends, and at random."""
    keys = compute_event_keys("search", 0, np.arange(_TRIAL_COUNT - 2))
    sampled_values = {
        name: rule.compute_quantile([0, 1, *draw_uniform(keys, name)])
        for name, rule in kind.parameters.items()
    }
    for name, values in kind.grid.values.items() if kind.grid else ():
        sampled_values[name] = np.array(values)[
            [0, -1, *(draw_uniform(keys, name) * len(values)).astype(int)]
        ]
    return Scope({**settings, **sampled_values}, kind.derived, kind.location)


def _sample_corners(kind: Kind, settings: Settings) -> Scope:
    """Return events that combine the ends of the kind's ranges, its choices and its grid values.

    Half of the events lie inside the ranges. Weights are ignored, so that a rare choice occurs too.
    """
    keys = compute_event_keys("search", 0, np.arange(_CORNER_COUNT))
    options: dict[str, Any] = {}
    values = {}
    for name, distribution in kind.parameters.items():
        if isinstance(distribution, Choice):
            options[name] = distribution.choices
        else:
            quantiles = draw_uniform(keys, name)
            quantiles[::2] = quantiles[::2].round()
            values[name] = distribution.compute_quantile(quantiles)
    for name, choices in {**options, **(kind.grid.values if kind.grid else {})}.items():
        ranks = draw_uniform(keys, name).argsort()
        values[name] = np.array(choices)[
            np.linspace(0, len(choices) - 1, _CORNER_COUNT).round().astype(int)[ranks]
        ]
    return Scope({**settings, **values}, kind.derived, kind.location)


def _evaluate_expectations(
    kind: Kind, scope: Scope, event_count: int, limit_ms: float
) -> dict[str, list[Expectation | None]]:
    available_ms = np.broadcast_to(scope["record_ms"] - scope["inception_ms"], event_count)
    # A ramp's inception and limit follow from its signals, so only its simulation validates them.
    if kind.injection and kind.injection.ramp:
        available_ms, limit_ms = np.full(event_count, np.inf), scope["record_ms"]
    return kind.outputs.evaluate_expectations(
        scope, np.full(event_count, kind.must_trip), np.full(event_count, limit_ms), available_ms
    )


def sample_expectations(
    kind: Kind, settings: Settings, limit_ms: float
) -> dict[str, list[Expectation | None]]:
    """Return the validated expectations of random events of `kind`, at each point of any grid."""
    if not kind.outputs.sections:
        return {}
    point_count = min(kind.grid.size // kind.grid.repeats, _MAX_SAMPLED_GRID_POINTS) if kind.grid else 1
    numbers = np.arange(max(point_count, _EXPECTATION_SAMPLE_COUNT))
    keys = compute_event_keys("search", 0, numbers)
    values = {name: rule.compute_quantile(draw_uniform(keys, name)) for name, rule in kind.parameters.items()}
    if kind.grid:
        values |= kind.grid.get_points(numbers * kind.grid.size // len(numbers))
    scope = Scope({**settings, **values}, kind.derived, kind.location)
    return _evaluate_expectations(kind, scope, len(numbers), limit_ms)


def compute_min_inception_ms(kind: Kind, settings: Settings) -> float:
    return float(np.min(_sample_trials(kind, settings)["inception_ms"]))


def validate_kinds(kinds: Mapping[str, Kind], settings: Settings, limit_ms: float) -> tuple[str, ...]:
    """Build and validate sample events of each of `kinds`, and return their common channels."""
    channels: tuple[str, ...] = ()
    is_text_by_name: dict[str, bool] = {}
    for kind in kinds.values():
        scope = _sample_trials(kind, settings)
        for name in (*kind.parameters, *kind.derived):
            is_text = np.asarray(scope[name]).dtype.kind == "U"
            if is_text_by_name.setdefault(name, is_text) != is_text or is_text != kind.is_text(name):
                raise InputError(
                    f"{kind.location}: parameter {name}: is text in one place and a number in another."
                )
        corners = _sample_corners(kind, settings)
        validate_voltage_levels(kind.elements, corners, kind.location)
        if kind.injection:
            kind_channels = kind.injection.channels
            for event in range(8):
                kind.injection.generate_event(
                    scope.select_event(event), np.linspace(0, scope["record_ms"], 50)
                )
        else:
            kind_channels = tuple(
                channel.name for channel in kind.build_circuit(scope, _TRIAL_COUNT).circuit.channels
            )
            kind_channels += tuple(list_position_channels(kind))
            validate_measured_branches(kind.elements, kind.location)
        validate_timing(kind, corners, _CORNER_COUNT, 0 if kind.outputs.has_trip_limit else limit_ms)
        _evaluate_expectations(kind, corners, _CORNER_COUNT, limit_ms)
        channels = channels or kind_channels
        if not kind_channels or kind_channels != channels or len(set(kind_channels)) < len(kind_channels):
            raise InputError(
                f"{kind.location}: every kind needs the same channels in one order, each named once."
            )
    return channels
