"""Formats an event and a relay's response as text."""

import math
from collections.abc import Iterable

from rig.bench.interface import Response
from rig.events import Events
from rig.expectations import describe_result
from rig.outcome import CORRECT_OUTCOMES
from rig.properties.margins import evaluate_response

_UNITS = {"ohm": "ohm", "deg": "deg", "ms": "ms", "mva": "MVA", "kv": "kV", "pu": "pu", "a": "", "v": "V"}
_PARAMETER_FORMATS = {
    "phases": "phases {}",
    "position": "at {:.1%} of the line",
    "fault_ohm": "through {:.4g} ohm",
    "inception_deg": "inception at {:.4g} deg",
}
_DEVICE_FAULT_TEXTS = {"hang": "hung", "reset": "reset itself", "overrun": "missed a sample's deadline"}


def _format_parameter(name: str, value: float | str) -> str:
    if isinstance(value, str):
        return f"{name} {value}"
    if name in _PARAMETER_FORMATS and (name != "position" or 0 <= value <= 1):
        return _PARAMETER_FORMATS[name].format(value)
    stem, _, suffix = name.rpartition("_")
    unit = _UNITS.get(suffix) if stem else None
    return f"{(stem if unit else name).replace('_', ' ')} {value:.4g} {unit or ''}".rstrip()


def format_event(event: Events, names: Iterable[str] | None = None) -> str:
    """Return the kind and the fault parameters of `event`, then the parameters `names`, by default all."""
    listed_names = dict.fromkeys([*_PARAMETER_FORMATS, *(event.parameters if names is None else names)])
    values = {name: event.parameters[name][0].item() for name in listed_names if name in event.parameters}
    terms = (
        _format_parameter(name, value) for name, value in values.items() if value == value and value != ""
    )
    return ", ".join([str(event.kind[0]).replace("_", " "), *terms])


def format_response(event: Events, response: Response, outcome: str) -> str:
    """Return what the relay did in `response`, and what `event` required."""
    if outcome in _DEVICE_FAULT_TEXTS:
        return f"the relay {_DEVICE_FAULT_TEXTS[outcome]}, three times out of three"
    if event.listed_outputs and response.edges:
        expected = event.get_expectations(0)
        if descriptions := [
            describe_result(name, expected[name], result)
            for name, result in evaluate_response(event, response).items()
            if result.outcome not in CORRECT_OUTCOMES
        ]:
            return "; ".join(descriptions)
    limit = f"within {event.limit_s[0] * 1e3:g} ms"
    expectation = f"must trip {limit}" if event.must_trip[0] else "must restrain"
    if response.trip is None:
        return f"the relay did not trip, and {expectation}"
    if math.isnan(event.inception_s[0]):
        return f"the relay tripped {response.trip.at_s * 1e3:.1f} ms into the record, and {expectation}"
    after_ms = (response.trip.at_s - event.inception_s[0]) * 1e3
    side = "before" if after_ms < 0 else "after"
    return f"the relay tripped {abs(after_ms):.1f} ms {side} inception, and {expectation}"
