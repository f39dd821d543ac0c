"""The section `[kinds.K.expect]` of a study: what each output must do, as rules over the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rig.errors import InputError
from rig.events import TRIP, Expectation, TimeWindow
from rig.expectations import (
    MAX_CLOSINGS,
    MAX_LISTED_OUTPUTS,
    OUTPUT_NAME,
    parse_edge_reference,
    validate_windows,
)
from rig.files import Section
from rig.simulation.parameters import Scope


def _validate_time_rule(rule: Any) -> Any:
    if isinstance(rule, bool) or not isinstance(rule, int | float | str):
        raise ValueError("must be a number or an expression")
    if not isinstance(rule, str) and rule < 0:
        raise ValueError(f"must be 0 or more, not {rule:g}")
    return rule


def _validate_edge_reference(text: str) -> str:
    parse_edge_reference(text)
    return text


_TimeRule = Annotated[float | str, BeforeValidator(_validate_time_rule)]


class WindowSection(Section):
    min_operate_ms: _TimeRule | None = None
    limit_ms: _TimeRule | None = None
    #: The edge from which the times count, in place of inception.
    after: Annotated[str, AfterValidator(_validate_edge_reference)] | None = None

    @property
    def has_window_keys(self) -> bool:
        return not self.model_fields_set.isdisjoint(WindowSection.model_fields)


class OutputSection(WindowSection):
    expect_if: bool | str = True
    ignore_if: bool | str = False
    closings: tuple[WindowSection, ...] | None = Field(None, min_length=1, max_length=MAX_CLOSINGS)

    @model_validator(mode="before")
    @classmethod
    def _expand_sequence(cls, value: Any) -> Any:
        if not isinstance(value, dict | list):
            raise ValueError("must be a table such as { limit_ms = 40 }, or a list of them")
        return {"closings": value} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if self.closings and self.has_window_keys:
            raise ValueError("with closings, give min_operate_ms, limit_ms and after inside each closing")
        if self.expect_if is False and (self.closings or self.has_window_keys):
            raise ValueError("expect_if = false requires no closing, so its window cannot fail")
        return self

    @property
    def windows(self) -> tuple[WindowSection, ...]:
        return self.closings or (self,)


def _validate_output_names(sections: dict[str, OutputSection]) -> dict[str, OutputSection]:
    for name in sections:
        if not OUTPUT_NAME.fullmatch(name):
            raise ValueError(f"{name[:80]!r} is no output name. Use letters, digits and _")
        if name != TRIP and name.lower() == TRIP:
            raise ValueError(f"write {name} as {TRIP}")
    return sections


ExpectSection = Annotated[
    dict[str, OutputSection], Field(max_length=MAX_LISTED_OUTPUTS), AfterValidator(_validate_output_names)
]


@dataclass(frozen=True)
class OutputRules:
    """The outputs that one kind lists."""

    sections: Mapping[str, OutputSection]
    location: str

    def validate_trip_section(self, must_trip: bool, is_ramp: bool) -> None:
        """Raise InputError if the section of `trip` contradicts the kind's condition or ramp."""
        section, prefix = self.sections.get(TRIP), f"{self.location}: expect.{TRIP}"
        if section is None:
            return
        if keys := sorted(section.model_fields_set & {"expect_if", "ignore_if"}):
            raise InputError(f"{prefix}: takes no {keys[0]}. The kind's condition decides whether it closes.")
        if section.model_fields_set and not must_trip:
            raise InputError(f"{prefix}: the kind's condition must restrain, so this window cannot fail.")
        if section.model_fields_set and is_ramp:
            raise InputError(f"{prefix}: takes no window in a ramp test, whose accepted band times the trip.")

    @property
    def has_trip_limit(self) -> bool:
        return TRIP in self.sections and self.sections[TRIP].windows[0].limit_ms is not None

    def evaluate_expectations(
        self,
        scope: Scope,
        must_trip: NDArray[np.bool_],
        default_limit_ms: NDArray[np.float64],
        available_ms: NDArray[np.float64],
    ) -> dict[str, list[Expectation | None]]:
        """Return, by output, the expectation of each event in `scope`. Raise InputError for an invalid one.

        `available_ms` is each event's time from inception to the end of its record.
        """
        expected = {
            name: self._evaluate_output(name, scope, must_trip, default_limit_ms) for name in self.sections
        }
        for index, event_available_ms in enumerate(available_ms.tolist() if expected else ()):
            trip_windows = (TimeWindow(0.0, default_limit_ms[index] / 1e3),) if must_trip[index] else ()
            event_expected = {TRIP: Expectation(trip_windows)} | {
                name: expectation for name, column in expected.items() if (expectation := column[index])
            }
            try:
                validate_windows(event_expected, event_available_ms / 1e3)
            except ValueError as error:
                remedy = " Raise record_ms." if "the record ends" in str(error) else ""
                raise InputError(f"{self.location}: expect: {error}.{remedy}") from None
        return expected

    def _evaluate_output(
        self, name: str, scope: Scope, must_trip: NDArray[np.bool_], default_limit_ms: NDArray[np.float64]
    ) -> list[Expectation | None]:
        section, location = self.sections[name], f"{self.location}: expect.{name}"

        def evaluate_condition(key: str) -> list[bool]:
            values = scope.evaluate_number(rule := getattr(section, key), f"{location}.{key}")
            if not np.isin(values, (0, 1)).all():
                raise InputError(f'{location}.{key}: {rule!r} is no condition such as "position < 0.8".')
            return np.broadcast_to(values > 0, len(must_trip)).tolist()

        def evaluate_time_s(window: WindowSection, key: str, default_ms: Any) -> list[float]:
            rule = getattr(window, key)
            times_ms = default_ms if rule is None else scope.evaluate_number(rule, f"{location}.{key}")
            # An expression such as `nominal_ms - 30` may fall below 0, which means no minimum.
            return np.broadcast_to(np.maximum(times_ms, 0) / 1e3, len(must_trip)).tolist()

        window_columns = []
        for window in section.windows:
            after = parse_edge_reference(window.after) if window.after else None
            times_s = zip(
                evaluate_time_s(window, "min_operate_ms", 0.0),
                evaluate_time_s(window, "limit_ms", default_limit_ms),
                strict=True,
            )
            window_columns.append([TimeWindow(min_s, limit_s, after) for min_s, limit_s in times_s])
        must_close = must_trip.tolist() if name == TRIP else evaluate_condition("expect_if")
        closing_forbidden, is_sequence = Expectation(), section.closings is not None
        return [
            None if is_ignored else Expectation(windows, is_sequence) if is_required else closing_forbidden
            for is_ignored, is_required, windows in zip(
                evaluate_condition("ignore_if"), must_close, zip(*window_columns, strict=True), strict=True
            )
        ]
