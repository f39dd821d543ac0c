"""Validates the switching times of a kind against its inception and the end of its record."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.simulation.element import Switched, Timed
from rig.simulation.elements import Breaker, Fault, Ramp, TurnFault
from rig.simulation.kinds import Kind
from rig.simulation.parameters import Scope

_ROUNDING_MS = 1e-6
#: A disturbance may follow inception by this much, which can only overstate the operate time.
MAX_ONSET_DELAY_MS = 1.0


@dataclass(frozen=True)
class Disturbance:
    """One change of the network or the injected signals. Each array has one value per event."""

    #: The key of the study file that gives `start_ms`.
    key: str
    cause: Literal["fault", "breaker", "other"]
    is_opening: bool
    #: NaN in an event that leaves the element out.
    start_ms: NDArray[np.float64]
    #: The length of a ramp; 0 for a step.
    transition_ms: Any = 0.0
    #: When a fault is cleared.
    end_ms: Any = np.inf

    def starts_at(self, time_ms: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether the step occurs at `time_ms`, or the ramp is in progress then."""
        return (self.start_ms <= time_ms + MAX_ONSET_DELAY_MS) & (
            self.start_ms + self.transition_ms >= time_ms - _ROUNDING_MS
        )


def _list_disturbances(kind: Kind, scope: Scope, event_count: int) -> Iterator[Disturbance]:
    def evaluate_rule(rule: float | str, key: str) -> NDArray[np.float64]:
        return np.broadcast_to(scope.evaluate_number(rule, f"{kind.location}: {key}"), event_count)

    # A ramp test is timed from where it enters its band, and not from inception_ms.
    states = kind.injection.states if kind.injection and not kind.injection.ramp else ()
    for number, state in enumerate(states[1:], 2):
        key = f"states[{number}].at_ms"
        ramp_ms = evaluate_rule(state.get("ramp_ms", 0), key)
        yield Disturbance(key, "other", False, evaluate_rule(state["at_ms"], key), ramp_ms)
    for name, element in kind.elements.items():
        prefix = f"network.{name}"
        if isinstance(element, Ramp):
            start_ms = evaluate_rule(element.start_ms, prefix)
            length_ms = evaluate_rule(element.length_ms, prefix)
            yield Disturbance(f"{prefix}.start_ms", "other", False, start_ms, length_ms)
        elif isinstance(element, Timed):
            yield Disturbance(f"{prefix}.start_ms", "other", False, evaluate_rule(element.start_ms, prefix))
        elif isinstance(element, Switched):
            is_connected = evaluate_rule(element.connected, prefix) > 0
            is_fault = isinstance(element, Fault | TurnFault)
            cause: Any = "breaker" if isinstance(element, Breaker) else "other"
            open_ms: Any = np.inf
            if element.open_ms is not None:
                open_ms = np.where(is_connected, evaluate_rule(element.open_ms, prefix), np.nan)
                yield Disturbance(f"{prefix}.open_ms", cause, True, open_ms)
            if element.close_ms is not None:
                close_ms = np.where(is_connected, evaluate_rule(element.close_ms, prefix), np.nan)
                cause = "fault" if is_fault else cause
                yield Disturbance(f"{prefix}.close_ms", cause, False, close_ms, end_ms=open_ms)


def validate_timing(kind: Kind, scope: Scope, event_count: int, limit_ms: float) -> None:
    """Reject a kind whose events in `scope` are not observed for `limit_ms`, or not timed from inception."""
    inception_ms = np.broadcast_to(scope["inception_ms"], event_count)
    disturbances = list(_list_disturbances(kind, scope, event_count))
    _validate_observation(kind, "inception_ms", inception_ms, limit_ms, scope["record_ms"])
    if not disturbances:
        return
    first_start_ms = np.fmin.reduce([disturbance.start_ms for disturbance in disturbances])
    for disturbance in disturbances:
        start_ms = disturbance.start_ms
        if not disturbance.is_opening:
            _validate_observation(kind, disturbance.key, start_ms, 0, scope["record_ms"])
        if not kind.must_trip:
            # Later switching, such as the clearing of a fault, may lie near the end of the record.
            is_tested = (start_ms == first_start_ms) | (disturbance.cause == "fault")
            tested_ms = np.where(is_tested, start_ms, np.nan)
            _validate_observation(kind, disturbance.key, tested_ms, limit_ms, scope["record_ms"])
    if not kind.must_trip:
        _validate_not_cleared(kind, disturbances, inception_ms)
    elif not (kind.injection and "inception_ms" in str(kind.injection.signals)):
        _validate_onset(kind, disturbances, inception_ms)


def _validate_observation(
    kind: Kind, key: str, start_ms: NDArray[np.float64], duration_ms: float, record_ms: float
) -> None:
    """Reject times `start_ms` that leave less than `duration_ms` of the record. NaN is ignored."""
    latest_ms = np.fmax.reduce(start_ms)
    if latest_ms >= record_ms:
        raise InputError(
            f"{kind.location}: {key} can be {latest_ms:g}, but record_ms is {record_ms:g}, so the record "
            f"ends first. Lower {key} or raise record_ms."
        )
    if latest_ms + duration_ms > record_ms + _ROUNDING_MS:
        expectation = "trip" if kind.must_trip else "restrain"
        raise InputError(
            f"{kind.location}: {key} can be {latest_ms:g}, and an event that must {expectation} is observed "
            f"for limit_ms, {duration_ms:g}, after that, but record_ms is {record_ms:g}. Lower {key}, or "
            f"raise record_ms to {latest_ms + duration_ms:g} or more."
        )


def _validate_not_cleared(
    kind: Kind, disturbances: list[Disturbance], inception_ms: NDArray[np.float64]
) -> None:
    """Reject events in which everything is over before inception, when a relay may not be ready yet."""
    closings = [disturbance for disturbance in disturbances if not disturbance.is_opening]
    if not closings:
        return
    end_ms = np.fmax.reduce(
        [np.where(np.isnan(closing.start_ms), np.nan, closing.end_ms) for closing in closings]
    )
    if (is_cleared := end_ms < inception_ms - _ROUNDING_MS).any():
        index = is_cleared.argmax()
        raise InputError(
            f"{kind.location}: the disturbance can end at open_ms = {end_ms[index]:g}, before inception_ms, "
            f'{inception_ms[index]:g}. Set {closings[0].key} = "inception_ms", and open_ms after it.'
        )


def _validate_onset(kind: Kind, disturbances: list[Disturbance], inception_ms: NDArray[np.float64]) -> None:
    """Reject events that must trip if their cause does not start at inception, where operate time starts.

    The cause is a fault that closes, or a breaker that switches while a fault is on. Without a fault it
    is any disturbance. An external fault may come first, as in an evolving fault.
    """
    faults = [disturbance for disturbance in disturbances if disturbance.cause == "fault"]
    has_fault, is_fault_on, has_onset = np.zeros((3, len(inception_ms)), np.bool_)
    for fault in faults:
        has_fault |= ~np.isnan(fault.start_ms)
        is_fault_on |= (fault.start_ms <= inception_ms) & (fault.end_ms > inception_ms)
    for disturbance in disturbances:
        is_cause = ~has_fault | (disturbance.cause == "fault")
        if disturbance.cause == "breaker":
            is_cause |= is_fault_on
        has_onset |= is_cause & disturbance.starts_at(inception_ms)
    if has_onset.all():
        return
    index = has_onset.argmin()
    candidates = faults if has_fault[index] else disturbances
    offsets_ms = [abs(candidate.start_ms[index] - inception_ms[index]) for candidate in candidates]
    if np.isnan(offsets_ms).all():
        raise InputError(
            f"{kind.location}: {candidates[0].key.rpartition('.')[0]}.connected can be 0, which leaves an "
            "event that must trip without a disturbance. Give such events a kind that must restrain."
        )
    nearest = candidates[int(np.nanargmin(offsets_ms))]
    raise InputError(
        f"{kind.location}: {nearest.key} can be {nearest.start_ms[index]:g} when inception_ms is "
        f"{inception_ms[index]:g}. Operate time counts from inception, so they must be equal. "
        f'Set {nearest.key} = "inception_ms", and give the time as the parameter inception_ms.'
    )
