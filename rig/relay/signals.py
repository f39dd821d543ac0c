"""Signals in physical units, whose arithmetic compiles to the integer operations of a feature program.

Each signal carries its step and its magnitude bounds, from which scale factors and shifts are derived.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NoReturn

from rig.errors import InputError
from rig.relay.graph import Node
from rig.relay.layout import QUOTIENT_BITS, RING_CELLS, Op

INT32_LIMIT = 2.0**31
_MAX_MULTIPLIER = 32767


@dataclass(frozen=True, eq=False)
class Signal:
    """A fixed-point value for each sample. Scaling by a constant, or a delay, needs no instruction."""

    node: Node
    #: The physical value of one count. It may be negative.
    step: float
    #: The magnitude, in counts, up to which results must be correct. Beyond it they may saturate.
    valid_counts: float
    #: The magnitude, in counts, that no input can exceed.
    max_counts: float
    #: Samples in a power cycle; 0 for a constant.
    samples_per_cycle: int = 0
    #: The number of past samples that it depends on.
    history_length: int = 0
    lag: int = 0

    @property
    def range(self) -> float:
        return self.valid_counts * abs(self.step)

    def __add__(self, other: Value) -> Signal:
        a, b = _align_steps(self, as_signal(other), self.range + as_signal(other).range, signed=True)
        if a.step < 0 < b.step:
            a, b = b, a
        op = Op.ADD if (a.step > 0) == (b.step > 0) else Op.SUB
        return apply_operation(
            op, (a, b), a.step, a.valid_counts + b.valid_counts, a.max_counts + b.max_counts
        )

    def __mul__(self, other: Value) -> Signal:
        if not isinstance(other, int | float):
            return multiply(self, as_signal(other))
        return replace(self, step=self.step * _validate_finite(other)) if other else as_signal(0)

    def __truediv__(self, other: Value) -> Any:
        return self * (1 / other) if isinstance(other, int | float) else Ratio(self, as_signal(other))

    def __rtruediv__(self, other: float) -> Ratio:
        return Ratio(as_signal(other), self)

    def __pow__(self, power: float) -> Signal:
        if power == 0.5:
            return sqrt(self)
        if power not in (1, 2, 3, 4):
            raise InputError(f"a signal can be raised to 0.5, 1, 2, 3 or 4, not {power}")
        return reduce(multiply, [self] * int(power))

    def __abs__(self) -> Signal:
        return apply_operation(Op.ABS, (self,), abs(self.step), self.valid_counts, self.max_counts)

    def __neg__(self) -> Signal:
        return self * -1

    def __sub__(self, other: Value) -> Signal:
        return self + -as_signal(other)

    def __rsub__(self, other: float) -> Signal:
        return -self + other

    def __gt__(self, other: Value) -> Condition:
        if isinstance(other, int | float):
            # Counts are integers, so rounding the threshold down to a count keeps the comparison exact.
            counts = math.floor(_validate_finite(other) / abs(self.step) + 1e-9)
            return Condition(_make_step_positive(self - counts * abs(self.step) if counts else self))
        return Condition(_make_step_positive(self - other))

    def __lt__(self, other: Value) -> Condition:
        return -self > -other

    def __bool__(self) -> NoReturn:
        raise InputError("a signal has no single truth value: use where, maximum or minimum")

    __radd__ = __add__
    __rmul__ = __mul__


Value = Signal | float


@dataclass(frozen=True, eq=False)
class Condition:
    """The result of `>` or `<`. Combine with `&`, `|` and `~`."""

    #: Positive where the condition is true.
    margin: Signal

    def __and__(self, other: Condition) -> Condition:
        return self._combine_with(Op.MIN, other)

    def __or__(self, other: Condition) -> Condition:
        return self._combine_with(Op.MAX, other)

    def __invert__(self) -> Condition:
        return self.margin < self.margin.step

    def __bool__(self) -> NoReturn:
        raise InputError("a comparison of signals has no single truth value: use where, & or |")

    def _combine_with(self, op: Op, other: Condition) -> Condition:
        # Only signs matter, so the two need no common step.
        return Condition(
            apply_operation(
                op, (self.margin, _validate_condition(other).margin), 1.0, INT32_LIMIT / 2, INT32_LIMIT
            )
        )


@dataclass(frozen=True, eq=False)
class Ratio:
    """The quotient of two signals. Used as a complete feature, it takes that feature's range."""

    numerator: Signal
    denominator: Signal

    def _raise_missing_range(self, *_: object) -> NoReturn:
        raise InputError("a quotient inside a longer expression needs its range: write divide(a, b, range)")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _raise_missing_range
    __truediv__ = __rtruediv__ = __pow__ = __gt__ = __lt__ = __neg__ = __abs__ = _raise_missing_range


def as_signal(value: object) -> Signal:
    if isinstance(value, Signal):
        return value
    if isinstance(value, Ratio):
        value._raise_missing_range()
    if not isinstance(value, int | float):
        advice = "use where(condition, a, b)" if isinstance(value, Condition) else "use abs, real or imag"
        raise InputError(f"a {type(value).__name__.lower()} was given where a number is required: {advice}")
    return _make_constant(_validate_finite(value), abs(value) / 2**30 or 1.0)


def apply_operation(
    op: Op, operands: tuple[Signal, ...], step: float, valid_counts: float, max_counts: float, **fields: Any
) -> Signal:
    """Return the signal that `op` computes from `operands`. `fields` are passed to its `Node`."""
    node = Node(op, tuple((s.node, s.lag) for s in operands), **fields)
    samples_per_cycle, history_length = (
        max(s.samples_per_cycle for s in operands),
        max(s.history_length for s in operands),
    )
    return Signal(
        node,
        step,
        min(valid_counts, INT32_LIMIT),
        min(max_counts, INT32_LIMIT),
        samples_per_cycle,
        history_length,
    )


def rescale_signal(x: Signal, step: float, op: Op = Op.SCALE) -> Signal:
    """Return `x` converted to counts of `step`, by the instruction `op`."""
    factor = x.step / step
    if op == Op.SCALE and math.isclose(factor, 1, rel_tol=1e-9):
        return x
    if op == Op.SCALE and x.node.op == Op.CONST:
        return _make_constant(x.node.immediate * x.step, step)
    if abs(factor) > _MAX_MULTIPLIER:
        return rescale_signal(rescale_signal(x, x.step / 2**14), step, op)
    shift = min(31, math.floor(math.log2(_MAX_MULTIPLIER / abs(factor))))
    valid_counts, max_counts = x.valid_counts * abs(factor), x.max_counts * abs(factor) * 1.001 + 1
    return apply_operation(
        op, (x,), step, valid_counts, max_counts, immediate=round(factor * 2**shift), shift=shift
    )


def within_range(x: Signal, range: float) -> Signal:
    """Return `x` declared valid only up to `range`, which gives later operations more precision."""
    return replace(x, valid_counts=min(x.max_counts, _validate_range(range) / abs(x.step)))


def delay(x: Value, samples: float) -> Signal:
    """Return `x` delayed by `samples` samples."""
    x, sample_count = as_signal(x), validate_sample_count(samples, 0)
    return replace(x, lag=x.lag + sample_count, history_length=x.history_length + sample_count)


def multiply(a: Signal, b: Signal, bits: int = 30) -> Signal:
    shift = min(31, max(0, math.ceil(math.log2(max(a.valid_counts * b.valid_counts, 1)) - bits)))
    valid_counts, max_counts = (
        a.valid_counts * b.valid_counts / 2**shift,
        a.max_counts * b.max_counts / 2**shift + 1,
    )
    return apply_operation(Op.MUL, (a, b), a.step * b.step * 2**shift, valid_counts, max_counts, shift=shift)


def divide(a: Value, b: Value, range: float) -> Signal:
    """Return `a` / `b`, clamped to +-`range`. The result is 0 where `b` is not positive."""
    a, b = as_signal(a), _make_step_positive(as_signal(b))
    denominator_step = abs(a.step) / _validate_range(range)
    if denominator_step < b.step and b.range / denominator_step <= INT32_LIMIT:
        b = rescale_signal(b, denominator_step)
    else:
        a = rescale_signal(a, math.copysign(b.step * range, a.step))
    counts = 2**QUOTIENT_BITS
    return apply_operation(Op.DIV, (a, b), a.step / b.step / counts, counts, counts)


def sqrt(x: Value) -> Signal:
    """Return the square root of `x`, or 0 where `x` is negative."""
    x = _make_step_positive(as_signal(x))
    if 0 < x.valid_counts < 2**26:
        x = rescale_signal(x, x.step / 2 ** math.floor(30 - math.log2(x.valid_counts)))
    return apply_operation(
        Op.SQRT, (x,), math.sqrt(x.step), math.sqrt(x.valid_counts), math.sqrt(x.max_counts)
    )


def maximum(*values: Value) -> Signal:
    return reduce(lambda a, b: _apply_min_or_max(Op.MAX, a, b), map(as_signal, values))


def minimum(*values: Value) -> Signal:
    return reduce(lambda a, b: _apply_min_or_max(Op.MIN, a, b), map(as_signal, values))


def where(condition: Condition, then: Value, otherwise: Value = 0.0) -> Signal:
    a, b = as_signal(then), as_signal(otherwise)
    if b.range == 0:
        a = rescale_signal(a, a.range / 2**16) if a.node.op == Op.CONST and a.range else a
        return apply_operation(
            Op.GATE, (a, _validate_condition(condition).margin), a.step, a.valid_counts, a.max_counts
        )
    a, b = _align_steps(a, b, a.range + b.range)
    difference = a - b
    gated = apply_operation(
        Op.GATE,
        (difference, _validate_condition(condition).margin),
        difference.step,
        difference.valid_counts,
        difference.max_counts,
    )
    return replace(gated + b, valid_counts=max(a.valid_counts, b.valid_counts))


def validate_sample_count(samples: float, min_count: int) -> int:
    """Return `samples` as an integer, or raise `InputError` if it is fractional or out of range."""
    if not isinstance(samples, int | float) or abs(samples - round(samples)) > 1e-9:
        raise InputError("a sample count must be a constant whole number")
    if not min_count <= samples < RING_CELLS:
        raise InputError(
            f"{samples:g} samples requested, but only {min_count} to {RING_CELLS - 1} are possible"
        )
    return round(samples)


def _validate_finite(number: float) -> float:
    if not math.isfinite(number):
        raise InputError(f"{number} is not a finite number")
    return number


def _validate_range(range: float) -> float:
    if not (isinstance(range, int | float) and 0 < range < math.inf):
        raise InputError("a range must be a positive number")
    return range


def _validate_condition(value: object) -> Condition:
    if not isinstance(value, Condition):
        raise InputError("a comparison of signals, such as ia > 100, is needed here")
    return value


def _make_constant(value: float, step: float) -> Signal:
    counts = min(max(round(value / step), -(2**31)), 2**31 - 1)
    return Signal(Node(Op.CONST, immediate=counts), step, abs(counts), abs(counts))


def _make_step_positive(x: Signal) -> Signal:
    return rescale_signal(x, abs(x.step))


def _align_steps(a: Signal, b: Signal, range: float, signed: bool = False) -> tuple[Signal, Signal]:
    """Return `a` and `b` with a common step at which `range` fits in 32 bits.

    With `signed`, either step may stay negative.
    """
    steps = sorted(abs(x.step) for x in (a, b) if x.node.op != Op.CONST) or [range / 2**30 or 1.0]
    step = next((s for s in steps if range / s <= INT32_LIMIT * (1 + 1e-9)), None)
    if step is None:
        step = steps[-1] * 2 ** math.ceil(math.log2(range / steps[-1] / INT32_LIMIT))
    step_ratios = [(x.range if x.node.op == Op.CONST else abs(x.step)) / step for x in (a, b)]
    if range / step < 2**14 and any(abs(ratio - round(ratio)) > 1e-6 for ratio in step_ratios):
        step /= 2**8

    def convert_step(x: Signal) -> Signal:
        is_unchanged = signed and math.isclose(-x.step, step, rel_tol=1e-9)
        return x if is_unchanged else rescale_signal(x, step)

    return convert_step(a), convert_step(b)


def _apply_min_or_max(op: Op, a: Signal, b: Signal) -> Signal:
    a, b = _align_steps(a, b, max(a.range, b.range))
    return apply_operation(
        op, (a, b), a.step, max(a.valid_counts, b.valid_counts), max(a.max_counts, b.max_counts)
    )
