"""The margin of a relay on each event: its distance from a misoperation, negative if it misoperated."""

import math

import numpy as np
from numpy.typing import NDArray

from rig.bench.interface import Response
from rig.events import TRIP, Events, Expectation, find_edges
from rig.outcome import (
    CORRECT_OUTCOMES,
    EARLY,
    FALSE_TRIP,
    TRIPPED,
    OutputResult,
    classify_closings,
    evaluate_outputs,
)
from rig.relay.interface import HostRelay
from rig.relay.trace import TRIP_MARGIN, RelayFaultError

#: Beyond any trip margin.
_SCORE_BOUND = 2.0**33
_MIN_MAGNITUDE = 1e-12


def compute_host_margins(relay: HostRelay, events: Events, group: int = 0) -> NDArray[np.float64] | None:
    """Return the margin of `relay` on each of `events`, in the unit of its trip margin signal.

    Return None if the relay has no such signal, or if its code fails on an event.
    """
    try:
        traces = list(
            relay.process_shots(relay.acquisition.sample_events(events).codes, group, with_signals=True)
        )
    except RelayFaultError:
        return None
    if any(TRIP_MARGIN not in trace.signals for trace in traces):
        return None
    signal = np.array([trace.signals[TRIP_MARGIN] for trace in traces], np.float64)
    signal = np.nan_to_num(signal, nan=-_SCORE_BOUND, neginf=-_SCORE_BOUND, posinf=_SCORE_BOUND)
    # The output decides the sign, since a relay's own margin may ignore its timers.
    is_closed = np.array([trace.outputs[TRIP] for trace in traces])
    confirmed = np.where(is_closed, np.maximum(signal, _MIN_MAGNITUDE), np.minimum(signal, -_MIN_MAGNITUDE))

    # The outcome that a first closing on each sample would have.
    rate_hz, inception_s = relay.acquisition.rate_hz, events.inception_s[:, None]
    outcomes = classify_closings(
        events.must_trip[:, None],
        inception_s,
        inception_s + events.min_operate_s[:, None],
        inception_s + events.limit_s[:, None],
        np.arange(signal.shape[1]) / rate_hz,
    )
    forbidden_score = confirmed.max(
        axis=1, where=np.isin(outcomes, (EARLY, FALSE_TRIP)), initial=-_SCORE_BOUND
    )
    timely_score = confirmed.max(axis=1, where=outcomes == TRIPPED, initial=-_SCORE_BOUND)
    margins = np.where(events.must_trip & (forbidden_score < 0), timely_score, -forbidden_score)
    # The signal measures only the first trip, so any other incorrect closing decides just the sign.
    for index, trace in enumerate(traces if events.listed_outputs else ()):
        edges = {name: find_edges(is_closed, rate_hz) for name, is_closed in trace.outputs.items()}
        results = evaluate_outputs(events.get_expectations(index), edges, events.inception_s[index], 0.0)
        if any(result.outcome not in CORRECT_OUTCOMES for result in results.values()):
            margins[index] = -abs(margins[index])
    return margins


def evaluate_response(event: Events, response: Response) -> dict[str, OutputResult]:
    """Return the result of each output that `event` evaluates, starting with `trip`."""
    return evaluate_outputs(
        event.get_expectations(0),
        response.edges,
        event.inception_s.item(0),
        event.duration_s - response.observed_s,
    )


def classify_response(event: Events, response: Response) -> str:
    """Return the outcome of the first incorrect output in `response`, or else that of `trip`."""
    outcomes = [result.outcome for result in evaluate_response(event, response).values()]
    return next((outcome for outcome in outcomes if outcome not in CORRECT_OUTCOMES), outcomes[0])


def _compute_time_margin(result: OutputResult, expectation: Expectation, default_limit_s: float) -> float:
    is_correct = result.outcome in CORRECT_OUTCOMES
    if result.outcome in ("missed", "restrained") or math.isnan(result.operate_s):
        return 1.0 if is_correct else -1.0
    min_operate_s, limit_s, _ = (
        expectation.windows[0] if expectation.windows else (0.0, default_limit_s, None)
    )
    fraction = float(np.clip(result.operate_s / limit_s, 0.01, 0.99))
    if is_correct and min_operate_s:
        fraction = min(max(fraction, min_operate_s / result.operate_s), 0.99)
    return -math.log(fraction) if is_correct else fraction - 1


def compute_response_margin(event: Events, response: Response) -> float:
    """Return the lowest margin of any output from its operate time, for a relay without a trip margin.

    A correct closing near an end of its window has a small margin, and a fast false one a large negative one.
    """
    if not response.edges:  # The relay did not finish the shot.
        return -1.0
    expected = event.get_expectations(0)
    return min(
        _compute_time_margin(result, expected[name], event.limit_s.item(0))
        for name, result in evaluate_response(event, response).items()
    )
