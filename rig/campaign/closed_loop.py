"""The closed loop: a shot is replayed until the network's breakers follow the relay's own outputs.

A breaker acts after its command, so a replay changes nothing before the operation that it corrects. On a
deterministic bench the result is therefore exactly that of simulating the relay and the network together.
"""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest

from rig.bench.interface import Bench, Response
from rig.events import ClosedLoopEvent, Defect, Events, SwitchingSchedule
from rig.expectations import MAX_CLOSINGS

MAX_PLAYS = 50
_MAX_POLE_OPERATIONS = 2 * (MAX_CLOSINGS + 1)
_ROUNDING_S = 1e-9


def play_events(bench: Bench, events: Events, group: int, to_end: bool) -> Iterator[Response]:
    """Play `events` as `Bench.play` does, and close the loop of those whose network the relay controls."""
    if events.closed_loops is None:
        yield from bench.play(events, group=group, to_end=to_end)
        return
    for index, loop in enumerate(events.closed_loops):
        event = events[index : index + 1]
        if loop is None:
            yield from bench.play(event, group=group, to_end=to_end)
        else:
            yield _replay_until_consistent(bench, event, loop, group)


def format_schedule(schedule: SwitchingSchedule) -> str:
    """Return `schedule` as the field `switching_ms` of a shot log."""
    return json.dumps(
        {pole: [round(1e3 * time_s, 6) for time_s in times_s] for pole, times_s in schedule.items()}
    )


def apply_logged_switching(event: Events, row: Mapping[str, str]) -> Events:
    """Return the one `event` as it was finally played in the shot that `row` of a shot log describes."""
    if event.closed_loops is None or not row.get("switching_ms"):
        return event
    logged = json.loads(row["switching_ms"])
    schedule = {pole: tuple(time_ms / 1e3 for time_ms in times_ms) for pole, times_ms in logged.items()}
    waveforms, _ = event.closed_loops[0].simulate_switching(schedule)
    return replace(event, waveforms=waveforms[None], closed_loops=None)


def _correct_schedule(
    applied: SwitchingSchedule, planned: SwitchingSchedule, settled_s: float, tolerance_s: float
) -> tuple[SwitchingSchedule, float]:
    """Return `applied` with each pole's times replaced by `planned` from its first difference on, and the
    time of the earliest difference.

    The waveforms are final up to `settled_s`. An operation that they caused may differ by `tolerance_s`. A
    later one was planned from other waveforms, and must be equal.
    """
    corrected, first_difference_s = dict(applied), math.inf
    for pole, applied_times_s in applied.items():
        for index, (applied_s, planned_s) in enumerate(
            zip_longest(applied_times_s, planned[pole], fillvalue=math.inf)
        ):
            allowed_s = _ROUNDING_S + (tolerance_s if applied_s <= settled_s + tolerance_s else 0)
            if applied_s != planned_s and abs(applied_s - planned_s) > allowed_s:
                corrected[pole] = (*applied_times_s[:index], *planned[pole][index:])[:_MAX_POLE_OPERATIONS]
                first_difference_s = min(first_difference_s, applied_s, planned_s)
                break
    return corrected, first_difference_s


def _replay_until_consistent(bench: Bench, event: Events, loop: ClosedLoopEvent, group: int) -> Response:
    schedule, settled_s = loop.plan_switching({}), -math.inf
    switched = None
    for play_count in range(1, MAX_PLAYS + 1):
        (response,) = bench.play(event, group=group, to_end=True)
        planned = loop.plan_switching(response.edges)
        corrected, difference_s = _correct_schedule(schedule, planned, settled_s, loop.tolerance_s)
        if difference_s >= event.duration_s:
            _, clearing_time_s = switched or loop.simulate_switching(schedule)
            return replace(response, switching=schedule, clearing_time_s=clearing_time_s)
        # Trying again until a relay repeats itself would discard its misoperations.
        if difference_s <= settled_s or play_count == MAX_PLAYS:
            break
        schedule, settled_s = corrected, difference_s
        waveforms, _ = switched = loop.simulate_switching(schedule)
        # Copying the earlier samples keeps rounding in the solver from changing any of the relay's inputs.
        unchanged_count = max(0, math.floor(difference_s * event.rate_hz))
        waveforms[:, :unchanged_count] = event.waveforms[0, :, :unchanged_count]
        event = replace(event, waveforms=waveforms[None])
    message = (
        f"The closed loop did not converge in {play_count} plays: the relay's outputs did not repeat the "
        f"breaker operation at {1e3 * difference_s:.1f} ms within replay_tolerance_ms, "
        f"{1e3 * loop.tolerance_s:g}, or operated a pole over {_MAX_POLE_OPERATIONS} times."
    )
    return replace(response, switching=schedule, defects=(Defect("loop_not_converged", message),))
