"""The currents of a two-winding transformer in per unit, compensated for its phase shift and for errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from rig.errors import InputError
from rig.relay.features import Inputs
from rig.relay.filters import (
    lasting,
    make_feedback_signal,
)
from rig.relay.signals import (
    Signal,
    delay,
    divide,
    maximum,
    minimum,
    rescale_signal,
    where,
    within_range,
)
from rig.simulation.windings import parse_vector_group

type Phases = Sequence[Signal]

#: One count of a per-unit current. It is independent of the rating, and so are the later instructions.
STEP_PU = 2.0**-14
#: The largest ratio error that a tap changer and the CTs can cause.
_MAX_RATIO_ERROR = 0.13
#: Products must be correct only up to this current.
PRODUCT_RANGE_PU = 16
#: In radians, the largest phase error that CTs and skew can cause.
_MAX_PHASE_ERROR = 0.1
_ESTIMATE_CYCLES = 2
#: The largest change of an offset estimate in one cycle.
_OFFSET_SLEW_PU = 0.01


@dataclass(frozen=True)
class WindingCurrents:
    """The currents into each side, in phase with each other and free of zero sequence.

    Each is the difference between two legs of the core, as the terminals of a delta winding carry it.
    """

    hv: Phases
    lv: Phases
    #: The larger of the two sides' zero-sequence currents, in magnitude.
    zero_sequence: Signal

    @classmethod
    def from_inputs(cls, inputs: Inputs) -> Self:
        try:
            group = parse_vector_group(str(inputs.settings.get("vector_group", "")))
        except ValueError as error:
            raise InputError(f"the setting vector_group: {error}") from None
        hv_lag = 11 if group.hv.connection == "y" else 0
        hv, hv_zero = _compensate_phase_shift(inputs, "hv", hv_lag)
        lv, lv_zero = _compensate_phase_shift(inputs, "lv", hv_lag - group.clock)
        return cls(hv, lv, maximum(abs(hv_zero), abs(lv_zero)))

    @property
    def differential(self) -> Phases:
        return [hv + lv for hv, lv in zip(self.hv, self.lv, strict=True)]

    @property
    def through(self) -> Phases:
        return [(hv - lv) / 2 for hv, lv in zip(self.hv, self.lv, strict=True)]


def _compensate_phase_shift(inputs: Inputs, side: str, lag: int) -> tuple[Phases, Signal]:
    """Return the currents of `side` lagged by `lag` times 30 degrees, and their zero sequence."""
    mva, kv = inputs.get_numeric_setting("mva"), inputs.get_numeric_setting(f"{side}_kv")
    if min(mva, kv) <= 0:
        raise InputError(f"the settings mva and {side}_kv must be above 0")
    currents = [inputs[f"{side}_i{phase}"] / (1000 * math.sqrt(2 / 3) * mva / kv) for phase in "abc"]
    total = currents[0] + currents[1] + currents[2]
    if lag % 2:
        currents = [(currents[k] - currents[k - 1]) / math.sqrt(3) for k in range(3)]
    else:
        currents = [current - rescale_signal(total / 3, STEP_PU) for current in currents]
    # The preceding phase, inverted, lags by 60 degrees.
    rotation_count = lag % 12 // 2
    rotated_currents = [
        rescale_signal(currents[(k - rotation_count) % 3] * (-1) ** rotation_count, STEP_PU) for k in range(3)
    ]
    return rotated_currents, rescale_signal(total / 3, STEP_PU)


def compute_max_magnitude(phases: Phases) -> Signal:
    return maximum(*map(abs, phases))


def compute_increments(phases: Phases, samples: int) -> Phases:
    return [phase - delay(phase, samples) for phase in phases]


def compute_dot_product(left: Phases, right: Phases) -> Signal:
    first, *others = (a * b for a, b in zip(left, right, strict=True))
    return sum(others, first)


def clamp_signal(x: Signal, limit: float) -> Signal:
    return within_range(maximum(minimum(x, limit), -limit), limit)


def compensate_ratio_error(windings: WindingCurrents) -> Phases:
    """Return the differential current minus the estimated ratio error's contribution.

    The estimate is slew-limited, so that a current pulse does not affect it.
    """
    differential, through = windings.differential, windings.through
    limited_currents = [
        [within_range(phase, PRODUCT_RANGE_PU) for phase in phases] for phases in (differential, through)
    ]
    measured_error = divide(
        compute_dot_product(*limited_currents),
        compute_dot_product(limited_currents[1], limited_currents[1]) + 0.002,
        1,
    )
    max_slew = 0.16 / differential[0].samples_per_cycle
    ratio_error = make_feedback_signal(
        lambda previous: clamp_signal(
            previous + clamp_signal((measured_error - previous) / 2, max_slew), _MAX_RATIO_ERROR
        ),
        0.25,
    )
    return [rescale_signal(d - t * ratio_error, STEP_PU) for d, t in zip(differential, through, strict=True)]


def compensate_measuring_errors(windings: WindingCurrents) -> Phases:
    """Return the differential current minus the estimated ratio error, skew and converter offsets.

    Ratio error and skew are recursive least-squares estimates over about two cycles, so they follow a rising
    through current at once. All three are slew-limited, so that a current pulse does not affect them.
    """
    differential = windings.differential
    cycle = differential[0].samples_per_cycle
    through = [within_range(phase, PRODUCT_RANGE_PU) for phase in windings.through]
    # The derivative by the phase angle at the newest sample, which is exact for the fundamental.
    angle = 2 * math.pi / cycle
    quadrature = [
        replace(within_range((x * math.cos(angle) - delay(x, 1)) / math.sin(angle), 16), history_length=0)
        for x in through
    ]
    power = compute_dot_product(through, through)
    energy = make_feedback_signal(
        lambda previous: previous * (1 - 1 / (_ESTIMATE_CYCLES * cycle)) + power, 16_384, 2.0**-14
    )
    # The offsets are acquired during the first cycles after a reset, and only drift afterwards.
    offset_slew = where(lasting(power > -1) < 1.75 * cycle, 0.4 / cycle, _OFFSET_SLEW_PU / cycle)
    residuals: list[Signal] = []

    def update_offset(phase: Signal, offset: Signal) -> Signal:
        residuals.append(rescale_signal(phase - offset, STEP_PU))
        return offset + maximum(minimum(residuals[-1] * (2.5 / cycle), offset_slew), -offset_slew)

    def update_estimate(estimate: Signal, regressor: Phases, limit: float) -> Signal:
        limited_residuals = [within_range(x, PRODUCT_RANGE_PU) for x in residuals]
        change = divide(compute_dot_product(limited_residuals, regressor), energy + 0.05, 0.25 / cycle)
        return clamp_signal(estimate + change, limit)

    def update_skew(ratio_error: Signal, skew: Signal) -> Signal:
        for d, t, q in zip(differential, through, quadrature, strict=True):
            make_feedback_signal(partial(update_offset, d - t * ratio_error - q * skew), 32, STEP_PU / 64)
        return update_estimate(skew, quadrature, _MAX_PHASE_ERROR)

    def update_ratio_error(ratio_error: Signal) -> Signal:
        make_feedback_signal(partial(update_skew, ratio_error), 0.25)
        return update_estimate(ratio_error, through, _MAX_RATIO_ERROR)

    make_feedback_signal(update_ratio_error, 0.25)
    return residuals
