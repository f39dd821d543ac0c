"""An overcurrent relay with automatic reclosing, lockout and breaker-failure protection."""

from dataclasses import replace
from functools import reduce
from operator import or_
from typing import cast

from rig.relay.conventional import overcurrent
from rig.relay.features import Inputs, Output
from rig.relay.signals import Signal, where
from rig.relay.timers import count_edges, delay_dropout, delay_pickup, emit_pulse, latch_condition
from rig.simulation.acquisition import AcquisitionRule

_POSITION_INPUT = "cb_closed"
_DEBOUNCE_MS = 10
#: The trip outlasts the element by this time, which bridges its chatter at the pickup current.
_TRIP_HOLD_MS = 20
_CLOSE_PULSE_MS = 100
_TIMER_SETTINGS = {"dead_time_ms": 300.0, "reclaim_ms": 5000.0, "breaker_failure_ms": 150.0}


def _define_outputs(inputs: Inputs) -> dict[str, Output]:
    samples_per_ms = inputs.acquisition.rate_hz / 1000
    dead_samples, reclaim_samples, failure_samples = (
        inputs.get_numeric_setting(name) * samples_per_ms for name in _TIMER_SETTINGS
    )
    margins = overcurrent.define_overcurrent_margins(inputs).values()
    is_operating = reduce(or_, (cast(Signal, margin.value) > 0 for margin in margins))
    is_tripping = delay_dropout(is_operating, _TRIP_HOLD_MS * samples_per_ms)
    debounce_samples = _DEBOUNCE_MS * samples_per_ms
    is_open = delay_pickup(inputs[_POSITION_INPUT] < 0.5, debounce_samples)

    is_reclaimed = delay_pickup(~is_open & ~is_tripping, reclaim_samples)
    is_dead = is_open & latch_condition(is_tripping, reset=is_reclaimed)
    has_breaker_failed = is_operating & delay_pickup(is_tripping, failure_samples)
    is_exhausted = (
        count_edges(is_dead, reset=is_reclaimed) > inputs.get_numeric_setting("reclose_count") + 0.5
    )
    is_locked_out = latch_condition(is_exhausted | has_breaker_failed, reset=is_reclaimed)
    is_due = delay_pickup(is_dead & ~is_locked_out, dead_samples - debounce_samples)
    conditions = {
        "trip_command": is_tripping,
        "reclose": emit_pulse(is_due, _CLOSE_PULSE_MS * samples_per_ms) & ~is_tripping,
        "lockout": is_locked_out,
        "breaker_failure": delay_dropout(has_breaker_failed, _TRIP_HOLD_MS * samples_per_ms),
    }
    return {name: Output(where(condition, 1), 1) for name, condition in conditions.items()}


(_OVERCURRENT,) = overcurrent.RELAYS
RELAYS = [
    replace(
        _OVERCURRENT,
        name="recloser",
        summary="Trips on overcurrent, recloses after the dead time, and locks out after its last trip or if "
        "the breaker fails to interrupt the current.",
        settings={**_OVERCURRENT.settings, "release": 1.0, "reclose_count": 1.0, **_TIMER_SETTINGS},
        acquisition=AcquisitionRule(full_scale={**_OVERCURRENT.acquisition.full_scale, _POSITION_INPUT: 2}),
        define_margins=_define_outputs,
        tuning_ranges={"pickup_a": _OVERCURRENT.tuning_ranges["pickup_a"]},
        setting_limits={**_OVERCURRENT.setting_limits, **dict.fromkeys(_TIMER_SETTINGS, (20, 600_000))},
        setting_choices={**_OVERCURRENT.setting_choices, "reclose_count": (0, 1, 2, 3, 4)},
        output_names=("reclose", "lockout", "breaker_failure"),
    )
]
