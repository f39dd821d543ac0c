"""The reference model of a shot's timing: its sample clock, its counters and its timestamps.

All times are in the device's ticks. They come from outside the device: from an emulator's own count, or
from the host's clock.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from rig.bench.wire.device import Status
from rig.properties.violations import (
    CLOCK_PROPERTY,
    DEADLINE_PROPERTY,
    TIMESTAMP_PROPERTY,
    assert_equal,
    assert_within,
)

MAX_COUNT = 0xFFFF
#: The most by which a reported time may differ from that of its pin.
TIMESTAMP_TOLERANCE_S = 2e-6
#: The most by which the marker may follow its sample's instant: in stepped pacing, and on a clock.
STEPPED_MARKER_DELAY_S, CLOCKED_MARKER_DELAY_S = 5e-6, 50e-6
#: However far it lags, a device counts a sample or an underrun in this time beyond its slowest decision.
_PROGRESS_S = 2e-3


class Interval(NamedTuple):
    start: float
    end: float


class PinEvent(NamedTuple):
    """A change of an output or of the marker, which `sample` caused."""

    sample: int
    label: str
    pin_ticks: float
    #: From the sample's instant to the pin, according to the device. None for the marker.
    reported_ticks: int | None


@dataclass
class ShotClock:
    tick_hz: int
    period_ticks: int
    #: Whether a sample's instant comes from the clock, and not from its arrival.
    is_clocked: bool
    #: Whether the period is long enough for the device to keep.
    is_sustainable: bool
    #: The relative error of the times that the model is given.
    drift: float
    #: Bounds on the instant of sample 0, once the clock has started.
    origin: Interval | None = None
    _history: list[tuple[Status, Interval]] = field(default_factory=list)

    @property
    def last_status(self) -> Status | None:
        return self._history[-1][0] if self._history else None

    def check_instant_count(self, status: Status, observed: Interval, has_ended: bool) -> None:
        """Check the samples and underruns in `status`, which was read within `observed`.

        `has_ended` tells that the clock may have stopped since it started.
        """
        previous, previous_observed = self._history[-1] if self._history else (status, observed)
        self._history.append((status, observed))
        for name in ("taken", "overruns", "underruns", "worst_ticks"):
            assert_within(CLOCK_PROPERTY, name, getattr(status, name), getattr(previous, name), math.inf)
        if self.origin is None:
            assert_equal(CLOCK_PROPERTY, "with no clock running, underruns", status.underruns, 0)
            if self.is_clocked:
                assert_equal(CLOCK_PROPERTY, "before the clock has started, taken", status.taken, 0)
            return
        if status.underruns == MAX_COUNT:
            return
        longest_ticks = observed.end - self.origin.start
        margin_ticks = CLOCKED_MARKER_DELAY_S * self.tick_hz + self.drift * abs(longest_ticks)
        max_count = max(0, (longest_ticks + margin_ticks) // self.period_ticks + 1)
        min_count = 0.0
        if self.is_sustainable and not has_ended:
            min_count = max(0, (observed.start - self.origin.end - margin_ticks) // self.period_ticks)
        elif not has_ended:
            idle_ticks = observed.start - max(previous_observed.end, self.origin.end)
            if idle_ticks > self.period_ticks + status.worst_ticks + _PROGRESS_S * self.tick_hz:
                min_count = previous.taken + previous.underruns + 1
        quantity = f"{longest_ticks / self.period_ticks:,.1f} periods after the start, taken + underruns"
        assert_within(CLOCK_PROPERTY, quantity, status.taken + status.underruns, min_count, max_count)

    def check_overruns(self, status: Status, decision_ticks: Sequence[int], has_all_decisions: bool) -> None:
        """Check overruns and worst_ticks against the logged `decision_ticks`, one for each sample with edges.

        With `has_all_decisions`, those are the times of all the shot's decisions.
        """
        period_ticks = self.period_ticks
        if self.is_sustainable and status.worst_ticks > period_ticks:
            quantity = "the time of the slowest decision, in us,"
            worst_us, period_us = (1e6 * ticks / self.tick_hz for ticks in (status.worst_ticks, period_ticks))
            assert_within(DEADLINE_PROPERTY, quantity, worst_us, -math.inf, period_us)
        slowest_ticks = max(decision_ticks, default=0)
        max_worst_ticks = slowest_ticks if has_all_decisions else math.inf
        assert_within(CLOCK_PROPERTY, "worst_ticks", status.worst_ticks, slowest_ticks, max_worst_ticks)
        late_count = sum(ticks > period_ticks for ticks in decision_ticks)
        if status.worst_ticks <= period_ticks:
            low, high = 0, 0
        elif period_ticks <= 1:
            low, high = status.taken, status.taken
        else:
            low = max(1, late_count)
            high = late_count if has_all_decisions else status.taken
        quantity = (
            f"with a period of {period_ticks:,} ticks and worst_ticks of {status.worst_ticks:,}, overruns"
        )
        assert_within(CLOCK_PROPERTY, quantity, status.overruns, min(low, MAX_COUNT), min(high, MAX_COUNT))

    def check_timestamps(self, events: Sequence[PinEvent], start_ticks: float) -> None:
        """Check that one instant for each sample explains all `events`. The shot began at `start_ticks`."""
        tolerance = TIMESTAMP_TOLERANCE_S * self.tick_hz
        marker_delay = self.tick_hz * (CLOCKED_MARKER_DELAY_S if self.is_clocked else STEPPED_MARKER_DELAY_S)
        if self.is_clocked and not self.is_sustainable:
            marker_delay = math.inf
        origin, previous_ticks = self.origin, start_ticks
        ordered = sorted(events, key=lambda event: (event.sample, event.reported_ticks is not None))
        for sample, group in groupby(ordered, attrgetter("sample")):
            sample_events = list(group)
            offset = Interval(0, 0)
            if origin:
                first = sample_events[0]
                offset = self._bound_offset(sample, origin, first.pin_ticks - (first.reported_ticks or 0))
                low, high = origin.start + offset.start, origin.end + offset.end
            else:
                low, high = previous_ticks - tolerance, math.inf
            for _, label, pin_ticks, reported_ticks in sample_events:
                if reported_ticks is None:
                    quantity = f"the time from the start to {label}, in ticks,"
                    earliest, latest = max(low, previous_ticks) - tolerance, high + marker_delay
                    times = (ticks - start_ticks for ticks in (pin_ticks, earliest, latest))
                    assert_within(TIMESTAMP_PROPERTY, quantity, *times)
                    low, high = max(low, pin_ticks - marker_delay), min(high, pin_ticks + tolerance)
                else:
                    quantity = f"the reported time of {label}, in ticks after the sample's instant,"
                    bounds = pin_ticks - high - tolerance, pin_ticks - low + tolerance
                    assert_within(TIMESTAMP_PROPERTY, quantity, reported_ticks, *bounds)
                    instant = pin_ticks - reported_ticks
                    low, high = max(low, instant - tolerance), min(high, instant + tolerance)
            previous_ticks = max(event.pin_ticks for event in sample_events)
            if origin:
                origin = Interval(max(origin.start, low - offset.end), min(origin.end, high - offset.start))

    def _bound_offset(self, sample: int, origin: Interval, estimated_instant: float) -> Interval:
        """Return bounds on the time from `origin` to the instant of `sample`, which each underrun delays."""
        statuses = [status for status, _ in self._history]
        low: float = max((status.underruns for status in statuses if status.received <= sample), default=0)
        high: float = min(status.underruns for status in statuses if status.taken > sample)
        if high == MAX_COUNT:
            high = math.inf
        if self.is_sustainable and origin.end - origin.start < self.period_ticks / 4:
            nearest = round((estimated_instant - origin.start) / self.period_ticks) - sample
            low = high = min(max(nearest, low), high)
        return Interval((sample + low) * self.period_ticks, (sample + high) * self.period_ticks)
