"""Stateful signals: sliding windows, low-pass filters, peak holds and durations."""

import math
from collections.abc import Callable
from dataclasses import replace

from rig.relay.graph import Node
from rig.relay.layout import Op
from rig.relay.signals import (
    INT32_LIMIT,
    Condition,
    Signal,
    Value,
    apply_operation,
    as_signal,
    delay,
    maximum,
    rescale_signal,
    sqrt,
    validate_sample_count,
    where,
)


def moving_sum(x: Value, samples: float) -> Signal:
    """Return the sum of the last `samples` values of `x`. The integer accumulator cannot drift."""
    x, sample_count = as_signal(x), validate_sample_count(samples, 1)
    if sample_count <= 2:
        return x if sample_count == 1 else x + delay(x, 1)
    if x.max_counts * sample_count >= INT32_LIMIT:
        x = rescale_signal(
            x, x.step * 2 ** math.ceil(math.log2(x.max_counts * sample_count / INT32_LIMIT * 1.01))
        )
    difference = apply_operation(
        Op.SUB, (x, delay(x, sample_count)), x.step, 2 * x.valid_counts, 2 * x.max_counts
    )
    loop = Node(None, key="sum")
    total = apply_operation(
        Op.ADD,
        (replace(x, node=loop, lag=1), difference),
        x.step,
        sample_count * x.valid_counts,
        sample_count * x.max_counts,
    )
    loop.operands = ((total.node, 0), (difference.node, 0))
    return replace(total, history_length=x.history_length + sample_count - 1)


def moving_mean(x: Value, samples: float) -> Signal:
    return moving_sum(x, samples) / samples


def moving_max(x: Value, samples: float) -> Signal:
    x, sample_count, window_length = as_signal(x), validate_sample_count(samples, 1), 1
    while window_length < sample_count:
        extension = min(window_length, sample_count - window_length)
        x, window_length = maximum(x, delay(x, extension)), window_length + extension
    return x


def moving_min(x: Value, samples: float) -> Signal:
    return -moving_max(-as_signal(x), samples)


def rms(x: Signal, cycles: float = 1) -> Signal:
    """Return the true rms value of `x` over `cycles` cycles, harmonics and offset included."""
    return sqrt(moving_mean(x * x, as_signal(x).samples_per_cycle * cycles))


def make_periodic_signal(values: list[float]) -> Signal:
    """Return a signal that repeats `values`, each within +-1. It may be delayed by half their count."""
    counts = [round(value * 2**15) for value in values]
    period, sign = next(
        (n, sign)
        for n in range(1, len(counts) + 1)
        for sign in (1, -1)
        if counts[n:] + counts[:n] == [sign * count for count in counts]
    )
    history = tuple(counts[-lag] for lag in range(1, max(period, len(counts) // 2) + 1))
    loop = Node(None, key=history)
    node = Node(Op.SCALE, ((loop, period),), immediate=sign, history=history)
    loop.operands = ((node, 0),)
    return Signal(node, 2**-15, 2**15, 2**15)


def make_feedback_signal(
    update: Callable[[Signal], Signal], range: float, step: float | None = None
) -> Signal:
    """Return a state variable within +-`range`, whose next value is `update` of its previous value.

    It stays 0 until its input filters have settled, so the start of a shot does not affect it.
    """
    step = step or range / 2**24
    loop = Node(None)
    state = rescale_signal(update(Signal(loop, step, range / step, INT32_LIMIT, lag=1)), step)
    if state.history_length:
        state = where(_make_sample_counter() > state.history_length, state)
    loop.operands = ((state.node, state.lag),)
    return replace(state, valid_counts=range / step)


def peak_hold(x: Signal, fade_samples: float) -> Signal:
    """Return the non-negative peak of `x`, decaying with the time constant `fade_samples`."""
    x = as_signal(x)
    return make_feedback_signal(lambda previous: maximum(x, previous * math.exp(-1 / fade_samples)), x.range)


def filter_low_pass(x: Signal, time_constant_samples: float) -> Signal:
    """Return `x` through a first-order low-pass filter, which starts at the first settled value of `x`."""
    x = as_signal(x)
    decay, is_started = math.exp(-1 / time_constant_samples), _make_sample_counter() > x.history_length + 1
    step = x.range / 2**24
    x = rescale_signal(x, step)
    return make_feedback_signal(
        lambda previous: x + where(is_started, rescale_signal((previous - x) * decay, step)), x.range, step
    )


def lasting(condition: Condition) -> Signal:
    """Return the number of consecutive samples for which `condition` has been true."""
    return make_feedback_signal(lambda previous: where(condition, previous + 1), 2**16, step=1)


def held(condition: Condition, samples: float) -> Condition:
    """Return whether `condition` was true on any of the last `samples` samples."""
    return (
        make_feedback_signal(
            lambda remaining: where(condition, round(samples), maximum(remaining - 1, 0)), samples, step=1
        )
        > 0
    )


def _make_sample_counter() -> Signal:
    loop = Node(None, key="samples")
    count = Signal(loop, 1, 2**16, INT32_LIMIT, lag=1) + 1
    loop.operands = ((count.node, 0),)
    return count
