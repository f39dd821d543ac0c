"""The notation and validation of outputs' time windows, which studies and plans share."""

import math
import re
from collections.abc import Collection, Mapping

from rig.errors import InputError
from rig.events import TRIP, Defect, EdgeReference, Events, Expectation, TimeWindow
from rig.outcome import TIME_TOLERANCE_S, OutputResult, find_output_name

MAX_LISTED_OUTPUTS = 32
MAX_CLOSINGS = 16
OUTPUT_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")

_EDGE_REFERENCE = re.compile(
    rf"({OUTPUT_NAME.pattern})(?:\s+(closing|opening)(?:\s+([1-9][0-9]?))?)?", re.IGNORECASE
)


def parse_edge_reference(text: str) -> EdgeReference:
    """Parse `trip`, `trip opening` or `trip closing 2`. Raise ValueError for any other form of `text`."""
    if not (match := _EDGE_REFERENCE.fullmatch(text.strip())):
        raise ValueError(f'{text[:80]!r} names no edge. Write "trip", "trip opening" or "trip closing 2"')
    return EdgeReference(match[1], (match[2] or "").lower() != "opening", int(match[3] or 1))


def format_edge_reference(reference: EdgeReference) -> str:
    return f"{reference.output} {'closing' if reference.is_rising else 'opening'} {reference.number}"


def validate_windows(expected: Mapping[str, Expectation], available_s: float) -> None:
    """Raise ValueError unless each window of one event can be both met and missed.

    `available_s` is the time from the event's inception to its end.
    """
    ends_s: dict[tuple[str, int], float] = {}

    def compute_end_s(name: str, number: int) -> float:
        """Return the latest correct time, from inception, of the closing `number` of the output `name`."""
        subject = f"closing {number} of {name}" if expected[name].is_sequence else name
        if (name, number) in ends_s:
            if math.isnan(ends_s[name, number]):
                raise ValueError(f"{subject}: its window counts from an edge that can only follow it")
            return ends_s[name, number]
        ends_s[name, number] = math.nan
        min_operate_s, limit_s, after = expected[name].windows[number - 1]
        if min_operate_s >= limit_s:
            raise ValueError(
                f"{subject}: min_operate_ms, {1e3 * min_operate_s:g}, must be below limit_ms, "
                f"{1e3 * limit_s:g}"
            )
        if number > 1:
            compute_end_s(name, number - 1)
            if after is None and limit_s <= expected[name].windows[number - 2].min_operate_s:
                raise ValueError(f"{subject}: its window ends before that of the previous closing starts")
        end_s = limit_s
        if after:
            if (name, number) == (TRIP, 1):
                raise ValueError("the first closing of trip counts from inception, so it takes no after")
            if after.number > len(expected.get(after.output, Expectation()).windows):
                raise ValueError(
                    f"{subject}: counts from {format_edge_reference(after)}, which the event does not require"
                )
            end_s += compute_end_s(after.output, after.number)
        if end_s > available_s + TIME_TOLERANCE_S:
            raise ValueError(
                f"{subject}: its window ends {1e3 * end_s:g} ms after inception, but the record ends "
                f"{1e3 * available_s:g} ms after it"
            )
        ends_s[name, number] = end_s
        return end_s

    for name, expectation in expected.items():
        if expectation.windows:
            compute_end_s(name, len(expectation.windows))


def validate_listed_outputs(events: Events, output_names: Collection[str], location: str) -> None:
    """Raise InputError unless every output that `events` lists is one of the observed `output_names`."""
    required_names = dict.fromkeys([*events.listed_outputs, *events.control_outputs])
    if missing := [name for name in required_names if not find_output_name(name, output_names)]:
        raise InputError(
            f"{location}: lists the output {', '.join(missing)}, but the relay on this bench has only "
            f"{', '.join(output_names)}. Add the output to the relay, or to [outputs] in a black box's bench "
            "file, or remove its expectations and criteria from the study or plan."
        )


def describe_window(window: TimeWindow) -> str:
    """Return `window` as the end of a sentence, such as `within 100 ms of inception`."""
    start = format_edge_reference(window.after) if window.after else "inception"
    if window.min_operate_s:
        return f"{1e3 * window.min_operate_s:g} to {1e3 * window.limit_s:g} ms after {start}"
    return f"within {1e3 * window.limit_s:g} ms of {start}"


def describe_result(name: str, expectation: Expectation, result: OutputResult) -> str:
    """Return what the output `name` did, and what `expectation` required, without a full stop."""
    windows, index = expectation.windows, result.closing_index
    time = "" if math.isnan(result.closing_s) else f" at {1e3 * result.closing_s:.1f} ms"
    action = "did not occur" if result.outcome in ("missed", "restrained") else f"occurred{time}"
    if index < len(windows):
        requirement = f"is required {describe_window(windows[index])}"
    else:
        requirement = f"the sequence has only {len(windows)}" if windows else f"{name} must stay open"
    return f"closing {index + 1} of {name} {action}, and {requirement}"


def find_truncated_windows(
    expected: Mapping[str, Expectation], results: Mapping[str, OutputResult], duration_s: float
) -> list[Defect]:
    """Return a defect for each closing that is `missed` although its window ends after `duration_s`.

    A window that counts from an incorrect closing, or from its opening, is no defect: the relay has failed.
    """
    defects = []
    for name, result in results.items():
        if result.outcome != "missed":
            continue
        window = expected[name].windows[result.closing_index]
        if math.isinf(window.limit_s) or result.start_s + window.limit_s <= duration_s + TIME_TOLERANCE_S:
            continue
        if window.after:
            reference = results.get(find_output_name(window.after.output, results) or "")
            if reference and reference.outcome != "tripped" and reference.closing_index < window.after.number:
                continue
        cause = (
            f"{1e3 * (result.start_s + window.limit_s - duration_s):.1f} ms before that window does"
            if math.isfinite(result.start_s)
            else "before that edge"
        )
        message = (
            f"Closing {result.closing_index + 1} of {name} is required {describe_window(window)}, but the "
            f"record ends {cause}. Use a longer record, as with record_ms."
        )
        defects.append(Defect("truncated_window", message))
    return defects
