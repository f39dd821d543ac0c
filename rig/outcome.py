"""The outcome rule, which runs, training, `rig stress` and the pytest fixtures all apply."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from rig.errors import RigError
from rig.events import EdgeReference, EdgesByOutput, Expectation, OutputEdge

type Outcome = Literal["tripped", "restrained", "missed", "late", "early", "false_trip", "rig_error"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome.__value__)
CORRECT_OUTCOMES = frozenset({"tripped", "restrained"})
INCORRECT_OUTCOMES = frozenset({"missed", "late", "early", "false_trip"})
TRIPPED, RESTRAINED, MISSED, LATE, EARLY, FALSE_TRIP = range(6)

#: Nominally equal times can differ by floating-point rounding.
TIME_TOLERANCE_S = 1e-9
#: A relay's last sample precedes the end of the event by up to one sample period, at 100 Hz or more.
_MAX_UNOBSERVED_S = 0.01

#: Indexed by the bits (must close, has closed, is early, is late).
_DECISION_TABLE = np.array(
    [*[RESTRAINED] * 4, *[FALSE_TRIP] * 4, *[MISSED] * 4, TRIPPED, LATE, EARLY, EARLY], np.int8
)


def classify_closings(
    must_close: Any, inception_s: Any, earliest_s: Any, latest_s: Any, at_s: Any, sample_at_s: Any = None
) -> Any:
    """Return the index in `OUTCOMES` of each closing. The arguments are numbers or arrays that broadcast.

    All times count from the event's first sample. `earliest_s` and `latest_s` bound the window, and `at_s` is
    NaN where the output stayed open. `sample_at_s` is the time of the sample that caused the closing.
    """
    # A sample at or before inception contains no fault signal, however late its decision is output.
    is_early = (at_s if sample_at_s is None else sample_at_s) <= inception_s + TIME_TOLERANCE_S
    is_early = is_early | (at_s < earliest_s - TIME_TOLERANCE_S)
    is_late, has_closed = at_s > latest_s + TIME_TOLERANCE_S, at_s == at_s
    return _DECISION_TABLE[8 * must_close + 4 * has_closed + 2 * is_early + is_late]


class OutputResult(NamedTuple):
    """The evaluation of one output in one shot. Each time counts from the start of its closing's window."""

    outcome: Outcome
    #: The time of the first closing. NaN if there is none, or nothing to count it from.
    operate_s: float
    #: The index and the time of the closing that decided the outcome.
    closing_index: int
    closing_s: float
    #: The start of that closing's window, from the first sample. Infinite if its edge did not occur.
    start_s: float


def find_output_name(name: str, available_names: Collection[str]) -> str | None:
    """Return the one of `available_names` that equals `name`, if necessary in another letter case."""
    if name in available_names:
        return name
    return next((other for other in available_names if other.lower() == name.lower()), None)


def _find_edge_time_s(reference: EdgeReference, edges: EdgesByOutput) -> float:
    """Return the time of the edge `reference`, or infinity if it did not occur."""
    output_edges = edges.get(find_output_name(reference.output, edges) or "", ())
    index = 2 * reference.number - 1 - reference.is_rising
    return output_edges[index].at_s if index < len(output_edges) else math.inf


def _evaluate_output(
    expectation: Expectation, closings: tuple[OutputEdge, ...], edges: EdgesByOutput, inception_s: float
) -> OutputResult:
    """Classify each of `closings` against its window in `expectation`, up to the first incorrect one."""
    windows = expectation.windows
    # The closing after the last window of a sequence must not occur.
    closing_count = max(1, min(len(windows) + expectation.is_sequence, max(len(windows), len(closings))))
    for index in range(closing_count):
        min_operate_s, limit_s, after = windows[index] if index < len(windows) else (0.0, 0.0, None)
        start_s = inception_s if after is None else _find_edge_time_s(after, edges)
        at_s, sample_at_s = (
            (closings[index].at_s, closings[index].sample_at_s) if index < len(closings) else (math.nan, None)
        )
        outcome = OUTCOMES[
            classify_closings(
                index < len(windows),
                inception_s,
                start_s + min_operate_s,
                start_s + limit_s,
                at_s,
                sample_at_s,
            )
        ]
        closing_s = at_s - start_s if math.isfinite(start_s) else math.nan
        if index == 0:
            operate_s = closing_s
        if outcome != "tripped":
            break
    return OutputResult(outcome, operate_s, index, closing_s, start_s)


def evaluate_outputs(
    expected: Mapping[str, Expectation],
    edges: EdgesByOutput,
    inception_s: float,
    unobserved_s: float,
) -> dict[str, OutputResult]:
    """Return the result of each output in `expected` for one shot with `edges`.

    `unobserved_s` is the duration at the end of the event in which the outputs were not observed. Raise
    RigError if a result would rest on an output, or a time, that was not observed.
    """
    results = {}
    for name, expectation in expected.items():
        observed_name = find_output_name(name, edges)
        if observed_name is None:
            raise RigError(f"The bench did not observe the output {name}, only {', '.join(edges) or 'none'}.")
        result = _evaluate_output(expectation, edges[observed_name][::2], edges, inception_s)
        needs_whole_event = result.outcome in ("restrained", "missed") or (
            result.outcome == "tripped" and expectation.is_sequence
        )
        if needs_whole_event and unobserved_s > _MAX_UNOBSERVED_S + TIME_TOLERANCE_S:
            raise RigError(
                f"The bench did not observe the output {name} in the last {1e3 * unobserved_s:.1f} ms of the "
                "event, so a closing may have been lost."
            )
        results[name] = result
    return results
