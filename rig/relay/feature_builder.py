"""Builds a feature set from the shipped sets, a study's expressions and a Python function."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rig.errors import InputError
from rig.expressions import evaluate_expression
from rig.relay import filters, phasors, signals, timers
from rig.relay.features import FeatureFunction, FeatureSet, Inputs, Output
from rig.relay.library import get_feature_function
from rig.relay.table import FeatureChoice, FeatureRecipe
from rig.settings import Settings
from rig.simulation.acquisition import AcquisitionRule

EXPRESSION_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "max": signals.maximum,
    "min": signals.minimum,
    "sqrt": lambda x: math.sqrt(x) if isinstance(x, float) else signals.sqrt(x),
    "real": lambda phasor: phasor.real,
    "imag": lambda phasor: phasor.imag,
    "conj": lambda phasor: phasor.conjugate(),
    **{f.__name__: f for f in (signals.delay, signals.divide, signals.where, signals.within_range)},
    **{f.__name__: f for f in (filters.moving_sum, filters.moving_mean, filters.moving_max)},
    **{f.__name__: f for f in (filters.moving_min, filters.rms, filters.peak_hold, filters.lasting)},
    **{f.__name__: f for f in (filters.held, phasors.fourier, phasors.impedance)},
    **{f.__name__: f for f in (filters.filter_low_pass, timers.delay_pickup, timers.delay_dropout)},
    **{f.__name__: f for f in (timers.detect_rising_edge, timers.emit_pulse, timers.latch_condition)},
    **{f.__name__: f for f in (timers.count_edges, timers.integrate_signal)},
}


@dataclass
class _TrackedSettings(Mapping[str, Any]):
    """A mapping of settings that records which of them were accessed."""

    settings: Settings
    accessed: dict[str, float | str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> float | str:
        return self.accessed.setdefault(name, self.settings[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.settings)

    def __len__(self) -> int:
        return len(self.settings)


def build_features(
    choice: FeatureChoice,
    rule: AcquisitionRule,
    settings: Settings,
    location: str,
    define: FeatureFunction | None = None,
) -> FeatureSet:
    """Return the features of `choice`, followed by those of the Python function `define`.

    `rule` and `settings` give the acquisition chain, and `location` prefixes errors.
    """
    tracked_settings = _TrackedSettings(settings)
    inputs = Inputs(
        rule.resolve_settings(tracked_settings, location), tracked_settings, rule.samples_per_cycle
    )
    outputs: dict[str, Output] = {}
    try:
        for name in choice.sets:
            outputs |= get_feature_function(name)(inputs)
    except InputError as error:
        raise InputError(f"{location}: features.sets: {str(error).rstrip('.')}.") from None

    namespace: dict[str, Any] = {name: inputs[name] for name in inputs.acquisition.channels}
    namespace |= {"cycle": float(inputs.samples_per_cycle), "pi": math.pi} | {
        name: o.signal for name, o in outputs.items()
    }
    for name, definition in choice.define.items():
        key_location = f"{location}: features.define.{name}"
        if name in namespace:
            raise InputError(f"{key_location}: that name is already defined. Choose another.")
        scope = ChainMap(namespace, tracked_settings)  # type: ignore[arg-type]
        value = evaluate_expression(definition.value, scope, EXPRESSION_FUNCTIONS, key_location)
        outputs[name] = Output(value, definition.range, definition.unit)
        try:
            namespace[name] = outputs[name].signal
        except InputError as error:
            raise InputError(f"{key_location}: {error}.") from None
    if define:
        outputs |= define(inputs)
    if not outputs:
        raise InputError(f'{location}: features: none is defined. Add a set, such as sets = ["line"].')

    recipe = None if define else FeatureRecipe(acquisition=rule, features=choice)
    settling_samples = max(output.signal.history_length for output in outputs.values())
    return FeatureSet(outputs, inputs.acquisition, tracked_settings.accessed, settling_samples, recipe)
