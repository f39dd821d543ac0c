"""The properties of a device, and the error that reports a violation with its first difference."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from rig.bench.wire.protocol import NEVER

EQUIVALENCE_PROPERTY = "Features, classes and trips equal the reference's"
REPEATABILITY_PROPERTY = "The same samples give the same result"
DEADLINE_PROPERTY = "No sample misses its deadline"
TABLE_VALIDITY_PROPERTY = "Only a complete and valid table becomes active"
OUTPUT_PROPERTY = "The outputs follow the shot and nothing else"
LIVENESS_PROPERTY = "The device answers, and always comes back"
REQUEST_PROPERTY = "An invalid or repeated request gets its result and has no effect"
TIMESTAMP_PROPERTY = "Reported times equal those at the pins"
CLOCK_PROPERTY = "Samples are taken on the clock, and each late or missing one is counted"
HOST_TIMEOUT_PROPERTY = "A shot ends when the host has been silent for the timeout, and no sooner"
MEMORY_PROPERTY = "No memory fault or undefined behaviour occurs"

_VALUE_LABELS = {repr(NEVER): "never", "True": "on", "False": "off", "None": "absent"}


class Difference(NamedTuple):
    quantity: str
    actual: str
    expected: str


class ViolationError(AssertionError):
    """A device violated a property. `is_timeout` marks a missing reply, which a faulty link also causes."""

    def __init__(
        self, property_text: str, finding: str, is_timeout: bool = False, difference: Difference | None = None
    ) -> None:
        super().__init__(f"{property_text}: {finding}")
        self.property_text, self.finding, self.is_timeout = property_text, finding, is_timeout
        self.difference = difference


def create_violation(property_text: str, quantity: str, actual: object, expected: object) -> ViolationError:
    """Return the violation in which `quantity` is `actual` instead of `expected`."""
    difference = Difference(quantity, *(_VALUE_LABELS.get(repr(v), str(v)) for v in (actual, expected)))
    finding = f"{quantity} is {difference.actual} and should be {difference.expected}."
    return ViolationError(property_text, finding, difference=difference)


def assert_equal(property_text: str, quantity: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise create_violation(property_text, quantity, actual, expected)


def assert_within(property_text: str, quantity: str, actual: float, low: float, high: float) -> None:
    if not low <= actual <= high:
        if high == float("inf"):
            expected = f"at least {low:,.0f}"
        elif low == -float("inf"):
            expected = f"at most {high:,.0f}"
        else:
            expected = f"{low:,.0f}" if low == high else f"from {low:,.0f} to {high:,.0f}"
        raise create_violation(property_text, quantity, f"{actual:,.0f}", expected)


def assert_fields_equal(
    property_text: str, actual: Mapping[str, Any], expected: Mapping[str, Any], prefix: str = ""
) -> None:
    """Assert that `actual` has each value of `expected`. `prefix` precedes the name of a field."""
    for name, value in expected.items():
        assert_equal(property_text, prefix + name, actual[name], value)


def assert_items_equal(property_text: str, item: str, actual: Sequence[Any], expected: Sequence[Any]) -> None:
    """Assert that both sequences are equal. `item` names one element, with {} for its number from 1."""
    if actual != expected:
        for number, values in enumerate(zip_longest(actual, expected), 1):
            assert_equal(property_text, item.format(number), *values)
