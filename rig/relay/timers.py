"""Timers, latches, counters and integrators, from which protection logic is built.

Each is inactive until the filters that feed it have settled, and none needs more than one past value.
"""

from rig.errors import InputError
from rig.relay.filters import held, lasting, make_feedback_signal
from rig.relay.layout import Op
from rig.relay.signals import (
    Condition,
    Signal,
    Value,
    apply_operation,
    as_signal,
    maximum,
    minimum,
    rescale_signal,
    where,
)

MAX_TIMER_SAMPLES = 2**29
#: The counts of a full integrator. One count is 1e-6 of the full value per second at 1 kHz.
_INTEGRATOR_COUNTS = 2**30


def delay_pickup(condition: Condition, samples: float) -> Condition:
    """Return a condition that becomes true `samples` samples after `condition`, and false with it."""
    return lasting(condition) > _round_sample_count(samples)


def delay_dropout(condition: Condition, samples: float) -> Condition:
    """Return a condition that becomes true with `condition`, and false `samples` samples after it."""
    return held(condition, _round_sample_count(samples) + 1)


def detect_rising_edge(condition: Condition) -> Condition:
    """Return a condition that is true on the first sample of each interval in which `condition` is true."""
    duration = lasting(condition)
    return (duration > 0) & (duration < 2)


def emit_pulse(condition: Condition, samples: float) -> Condition:
    """Return a condition that is true for `samples` samples, at least 1, from each rising edge."""
    return held(detect_rising_edge(condition), max(1, _round_sample_count(samples)))


def latch_condition(condition: Condition, reset: Condition) -> Condition:
    """Return a condition that is true from `condition` until `reset`. `reset` has priority."""
    return make_feedback_signal(lambda state: where((condition | (state > 0)) & ~reset, 1), 1, step=1) > 0


def count_edges(condition: Condition, reset: Condition) -> Signal:
    """Return the number of rising edges of `condition` since `reset` was last true."""
    edge = detect_rising_edge(condition)
    return make_feedback_signal(
        lambda count: where(~reset, count + rescale_signal(where(edge, 1), 1)), 2**16, step=1
    )


def integrate_signal(increment: Value, reset: Condition | None = None) -> Signal:
    """Return the sum of `increment` over the samples, saturating at 0 and 1. `reset` holds it at 0."""
    step = 1 / _INTEGRATOR_COUNTS

    def update_total(total: Signal) -> Signal:
        # `+` may choose another step. Converting `total` to it and back would leak on every sample.
        operands = (total, rescale_signal(as_signal(increment), step))
        total = apply_operation(Op.ADD, operands, step, _INTEGRATOR_COUNTS, 2 * _INTEGRATOR_COUNTS)
        total = minimum(maximum(total, 0), 1)
        return total if reset is None else where(~reset, total)

    return make_feedback_signal(update_total, 1, step)


def _round_sample_count(samples: float) -> int:
    if not (isinstance(samples, int | float) and 0 <= samples <= MAX_TIMER_SAMPLES):
        raise InputError(f"a timer's duration must be a constant from 0 to {MAX_TIMER_SAMPLES:,} samples")
    return round(samples)
