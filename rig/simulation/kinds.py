"""One kind of event in a study: its parameters and network as read from the file, and as a circuit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from rig.errors import InputError
from rig.files import validate_model
from rig.settings import Settings
from rig.simulation.catalogue import ELEMENTS
from rig.simulation.circuit import Circuit
from rig.simulation.element import BuildContext, Element, Quantity, Text
from rig.simulation.expectations import OutputRules
from rig.simulation.grid import Grid
from rig.simulation.injection import Injection
from rig.simulation.parameters import Choice, Distribution, Scope, read_distribution
from rig.simulation.topology import validate_connectivity

MAX_ELEMENTS = 300
MAX_PARAMETERS = 300

#: Parameters that every event has, unless the study says otherwise.
_DEFAULT_PARAMETERS = {
    "inception_ms": {"uniform": [40, 60]},
    "inception_deg": {"uniform": [0, 360]},
    "frequency_pu": 1.0,
}


@dataclass(frozen=True)
class Kind:
    name: str
    #: The fraction of the study's random events that are of this kind.
    probability: float
    condition: str
    must_trip: bool
    #: The distribution of each random parameter.
    parameters: Mapping[str, Distribution]
    #: Parameters that are fixed, or follow from others.
    derived: Mapping[str, float | str]
    elements: Mapping[str, Element]
    #: The transformer whose core must pass its knee for an event to have `condition`.
    if_saturated: str | None
    location: str
    #: Injected signals, which replace a network.
    injection: Injection | None
    #: The parameter combinations of a type test.
    grid: Grid | None
    #: Whether it is a stretch of healthy service, whose false trips are counted per hour.
    quiet: bool
    outputs: OutputRules

    def is_text(self, name: str) -> bool:
        """Return whether the parameter `name` is a choice of strings."""
        rule = self.parameters.get(name)
        return isinstance(rule, Choice) and isinstance(rule.choices[0], str)

    def create_solver_error(self, event_number: int) -> InputError:
        return InputError(
            f"{self.location}: event {event_number} has no solution. Check the cores' data, or lower the "
            "inverters' mva."
        )

    def build_circuit(self, scope: Scope, event_count: int) -> BuildContext:
        """Build the circuit of `event_count` events whose values are in `scope`, and return its context."""
        return self.connect_elements(self.evaluate_elements(scope), scope, event_count)

    def evaluate_elements(self, scope: Scope) -> dict[str, Element]:
        """Return the elements with their validated values in `scope`, in the order of their construction."""
        _validate_range(scope["frequency_pu"], Quantity(0.5, 1.5), f"{self.location}: parameter frequency_pu")
        inception_limits = Quantity(0, scope["record_ms"] - 1)
        _validate_range(
            scope["inception_ms"],
            inception_limits,
            f"{self.location}: parameter inception_ms, within record_ms",
        )
        return {
            name: _evaluate_element(element, scope, f"{self.location}: network.{name}")
            for name, element in sorted(self.elements.items(), key=lambda item: item[1].build_order)
        }

    def connect_elements(self, elements: dict[str, Element], scope: Scope, event_count: int) -> BuildContext:
        """Build the circuit of `elements`, which were evaluated in `scope`, and return its context."""
        rated_hz = scope["frequency_hz"]
        inception_phase_rad = 2 * math.pi * rated_hz * scope["frequency_pu"] * scope["inception_ms"] / 1000
        circuit = Circuit(event_count, rated_hz)
        # inception_deg is the angle of a sine, and a phasor's is that of a cosine.
        context = BuildContext(
            circuit, elements, np.radians(scope["inception_deg"] - 90) - inception_phase_rad
        )
        for name, element in elements.items():
            first_branch, first_core = circuit.branch_count, circuit.core_count
            try:
                element.add_to_circuit(name, context)
            except ValueError as error:
                raise InputError(f"{self.location}: network.{name}: {error}.") from None
            context.branches[name] = range(first_branch, circuit.branch_count)
            context.cores[name] = range(first_core, circuit.core_count)
        if self.if_saturated is not None and not context.cores.get(self.if_saturated):
            raise InputError(f"{self.location}: if_saturated must name a transformer that has knee_pu.")
        return context


@cache
def _get_key_type(element: type[Element], key: str) -> Quantity | Text | None:
    """Return the `Quantity` or `Text` annotation of `key`, or None for a plain key."""
    metadata = element.model_fields[key].metadata if key in element.model_fields else []
    return next((item for item in metadata if isinstance(item, Quantity | Text)), None)


def _validate_range(values: Any, limits: Quantity, location: str) -> Any:
    values = np.asarray(values)
    if values.dtype.kind != "f":
        raise InputError(f"{location}: must be a number.")
    if values.min() < limits.low or values.max() > limits.high:
        invalid_value = values.min() if values.min() < limits.low else values.max()
        raise InputError(
            f"{location}: must be from {limits.low:g} to {limits.high:g}, but can be {invalid_value:g}."
        )
    return values


def _evaluate_element(element: Element, scope: Scope, location: str) -> Element:
    """Return a copy of `element` evaluated in `scope`.

    A quantity becomes an array, and a text becomes (distinct parsed values, index by event).
    """
    values: dict[str, Any] = {}
    for key, rule in element:
        key_type, key_location = _get_key_type(type(element), key), f"{location}.{key}"
        if isinstance(key_type, Text):
            texts, value_indices = np.unique(np.asarray(scope.get(rule, rule)), return_inverse=True)
            try:
                values[key] = [key_type.parse(str(text)) for text in texts], value_indices
            except ValueError as error:
                raise InputError(f"{key_location}: {error}.") from None
        elif key_type and rule is not None:
            rules = rule if isinstance(rule, list) else [rule] * (3 if key_type.per_phase else 1)
            numbers = [
                _validate_range(scope.evaluate_number(phase_rule, key_location), key_type, key_location)
                for phase_rule in rules
            ]
            values[key] = numbers if key_type.per_phase else numbers[0]
    return element.model_copy(update=values)


def _is_rule(value: Any) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def _read_element(name: str, table: Mapping[str, Any], rules: dict[str, Any], location: str) -> Element:
    """Return the element that `table` describes.

    An inline distribution is added to `rules` as a parameter named after its element and key.
    """
    values = dict(table)
    type_name = values.pop("type", "")
    model = ELEMENTS.get(str(type_name).lower())
    if model is None:
        raise InputError(f"{location}: needs a type, one of {', '.join(ELEMENTS)}, not {type_name!r}.")
    for key, value in values.items():
        key_type = _get_key_type(model, key)
        per_phase = isinstance(key_type, Quantity) and key_type.per_phase
        if key_type and isinstance(value, dict):
            names = [f"{name}_{key}_{phase}" for phase in "abc"] if per_phase else [f"{name}_{key}"]
            if duplicate_names := rules.keys() & names:
                raise InputError(
                    f"{location}.{key}: its draws would be named {min(duplicate_names)}, as a parameter is."
                )
            rules |= dict.fromkeys(names, value)
            values[key] = names if per_phase else names[0]
        elif key_type:
            is_phase_list = per_phase and isinstance(value, list) and len(value) == 3
            if not all(map(_is_rule, value if is_phase_list else [value])):
                allowed_forms = "a number, an expression or a distribution"
                if per_phase:
                    allowed_forms += ", or a list of three"
                raise InputError(f"{location}.{key}: must be {allowed_forms}.")
    return validate_model(model, values, location)


def read_network(
    parameters: Mapping[str, Any],
    network: Mapping[str, Mapping[str, Any]] | None,
    settings: Settings,
    location: str,
) -> tuple[dict[str, Distribution], dict[str, float | str], dict[str, Element]]:
    """Return the distributions, the derived parameters and the elements.

    `network` is None for a kind with injected signals.
    """
    if len(network or {}) > MAX_ELEMENTS or len(parameters) > MAX_PARAMETERS:
        raise InputError(
            f"{location}: the limits are {MAX_ELEMENTS} elements and {MAX_PARAMETERS} parameters."
        )
    rules = {
        **{name: rule for name, rule in _DEFAULT_PARAMETERS.items() if name not in settings},
        **parameters,
    }
    elements = {
        name: _read_element(name, table, rules, f"{location}: network.{name}")
        for name, table in (network or {}).items()
    }
    distributions, derived = {}, {}
    for name, rule in rules.items():
        key_location = f"{location}: parameter {name}"
        if name in settings:
            raise InputError(f"{key_location}: a setting has that name already.")
        if isinstance(rule, dict):
            distributions[name] = read_distribution(rule, settings, key_location)
        elif _is_rule(rule):
            derived[name] = rule
        else:
            raise InputError(
                f"{key_location}: must be a number, an expression, or a distribution "
                "such as { uniform = [1, 2] }."
            )
    if network is not None:
        validate_connectivity(elements, location)
    return distributions, derived, elements
