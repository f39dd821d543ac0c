"""The validation step of every run: whether a shot is evidence about the relay, whatever its event source.

`find_defects` checks each batch of events as it is played, and the shot log stores the result.
`find_blocking_defects` decides from the logged counts whether the run may pass.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.events import INCEPTION_TOLERANCE_S, Defect, Events, get_input_unit
from rig.relay.interface import RelayUnderTest
from rig.simulation.acquisition import FULL_SCALE_CODE


class DefectRule(NamedTuple):
    #: The fraction of a study kind's shots that may have the defect. No record of a plan may have it.
    max_fraction: float
    #: Whether the relay got the wrong signal or too little time, so that a misoperation is not its fault.
    invalidates_failure: bool


#: A study draws extreme events on purpose, so what is inferred from a waveform must affect most of a kind.
DEFECT_RULES = {
    "no_signal": DefectRule(0.5, invalidates_failure=True),
    "missing_ratio": DefectRule(0.0, invalidates_failure=True),
    "prefault_over_range": DefectRule(0.0, invalidates_failure=True),
    "reversed_rotation": DefectRule(0.5, invalidates_failure=True),
    "no_disturbance": DefectRule(0.5, invalidates_failure=False),
    "inception_mismatch": DefectRule(0.5, invalidates_failure=False),
    "short_observation": DefectRule(0.0, invalidates_failure=False),
    "disturbance_at_end": DefectRule(0.5, invalidates_failure=False),
    "loop_not_converged": DefectRule(0.0, invalidates_failure=True),
    "truncated_window": DefectRule(0.0, invalidates_failure=True),
    "incomplete_event": DefectRule(0.0, invalidates_failure=False),
}

_POINTS_PER_CYCLE = 16
#: A cycle-to-cycle change is a disturbance from this fraction of the pre-fault peak, by unit,
_DISTURBANCE_FRACTIONS = {"A": 0.2, "V": 0.15, "": 0.5}
#: from this fraction of the event's largest change, and from this many ADC counts.
_LARGEST_CHANGE_FRACTION = 0.06
_MIN_DISTURBANCE_COUNTS = 20
#: Below this fraction of the disturbance threshold, a waveform is in steady state.
_STEADY_LEVEL = 0.1
#: In amperes or volts, the resolution assumed for a device whose acquisition chain is unknown.
_DEFAULT_RESOLUTION = 0.01

type _Floats = NDArray[np.floating]
type _Findings = Iterator[tuple[int, Defect]]


@dataclass(frozen=True)
class RelayInputs:
    """The properties of a relay that decide whether an event tests it."""

    #: Empty if they are unknown, so that every channel of an event counts.
    channels: tuple[str, ...]
    #: The primary peak value at which each channel clips. None if unknown.
    full_scale: tuple[float, ...] | None = None
    #: The delay that the trip logic adds to a decision.
    confirm_s: float = 0.0

    @classmethod
    def from_relay(cls, relay: RelayUnderTest, group: int, device_channels: tuple[str, ...]) -> RelayInputs:
        """Describe `relay`. `device_channels` apply if its acquisition chain is inside the equipment."""
        if relay.acquisition is None:
            return cls(device_channels)
        full_scale = tuple(relay.acquisition.full_scale.values())
        return cls(relay.input_names, full_scale, relay.get_confirmation_time_s(group))


class _Waveforms:
    """The relay's inputs at about 16 points a cycle, in ADC counts, and their change over one cycle."""

    def __init__(self, events: Events, relay: RelayInputs) -> None:
        self.events, self.relay = events, relay
        self.period_s = 1 / events.frequency_hz
        periods = np.rint(events.rate_hz * self.period_s).astype(np.intp)
        stride = max(1, int(periods.min()) // _POINTS_PER_CYCLE)
        self.time_s = np.arange(0, events.waveforms.shape[2], stride) / events.rate_hz
        self.resolution = (
            np.array(relay.full_scale, np.float32) / FULL_SCALE_CODE
            if relay.full_scale
            else np.full(len(relay.channels), _DEFAULT_RESOLUTION, np.float32)
        )
        channel_indices = [events.channels.index(name) for name in relay.channels]
        #: (event, channel, point)
        self.counts = events.waveforms[:, channel_indices, ::stride] / self.resolution[:, None]
        self.cycle_points = -(-int(periods.max()) // stride)
        #: (event, channel)
        self.prefault_peak = np.abs(self.counts[:, :, : self.cycle_points]).max(axis=2)
        units = np.array([get_input_unit(name) for name in relay.channels])
        self.unit_indices = {str(unit): np.flatnonzero(units == unit) for unit in np.unique(units)}

        change = np.zeros_like(self.counts)
        for period in np.unique(periods).tolist():
            selected, first_point = np.flatnonzero(periods == period), -(-period // stride)
            point_count = max(0, len(self.time_s) - first_point)
            delayed = events.waveforms[:, :, first_point * stride - period :: stride][selected]
            delayed = delayed[:, channel_indices, :point_count] / self.resolution[:, None]
            change[selected, :, first_point:] = np.abs(self.counts[selected, :, first_point:] - delayed)
        #: (event, channel, point): the absolute difference from one cycle earlier.
        self.change = change
        #: (event, point): the largest change over its threshold. Above 1 it is a disturbance.
        self.level = np.zeros((len(events), len(self.time_s)), np.float32)
        for unit, indices in self.unit_indices.items():
            unit_change = change[:, indices].max(axis=1)
            threshold = np.maximum(
                _DISTURBANCE_FRACTIONS[unit] * self.prefault_peak[:, indices].max(axis=1),
                _LARGEST_CHANGE_FRACTION * unit_change.max(axis=1),
            ).clip(_MIN_DISTURBANCE_COUNTS)
            self.level = np.maximum(self.level, unit_change / threshold[:, None])

    def compute_max_level(self, start_s: _Floats | float, stop_s: _Floats | float) -> _Floats:
        """Return each event's highest disturbance level from `start_s` up to `stop_s`."""
        start, stop = np.reshape(start_s, (-1, 1)), np.reshape(stop_s, (-1, 1))
        return (self.level * ((self.time_s >= start) & (self.time_s < stop))).max(axis=1)


def _check_amplitude(waveforms: _Waveforms) -> _Findings:
    """Find events that are below the relay's resolution, or beyond its range before any disturbance."""
    relay, counts = waveforms.relay, waveforms.counts
    for index in np.flatnonzero(waveforms.prefault_peak.max(axis=1) < 1).tolist():
        if np.abs(counts[index]).max() < 1:
            message = f"The relay receives no signal: {', '.join(relay.channels)} stay below one ADC count."
            yield index, Defect("no_signal", f"{message} Check the channels, units and bus names.")
    if relay.full_scale is None:
        return
    for index in np.flatnonzero(waveforms.prefault_peak.max(axis=1) > FULL_SCALE_CODE).tolist():
        channel = waveforms.prefault_peak[index].argmax()
        name, peak = relay.channels[channel], waveforms.prefault_peak[index, channel]
        message = (
            f"The pre-fault peak of {name} is {peak * waveforms.resolution[channel]:,.0f} "
            f"{get_input_unit(name)}, above the input's full scale of {relay.full_scale[channel]:,.0f} "
            f"{get_input_unit(name)}. Check its unit and ratio."
        )
        yield index, Defect("prefault_over_range", message)


def _check_rotation(waveforms: _Waveforms) -> _Findings:
    """Find events whose first cycle is negative sequence, if the relay compares three-phase sets."""
    channels = waveforms.relay.channels
    phase_sets = [[name[:-1] + phase for phase in "abc"] for name in channels if name.endswith("a")]
    phase_sets = [names for names in phase_sets if set(names) <= set(channels)]
    if len(phase_sets) < 2:
        return
    # Voltages show the rotation reliably. A light load current can have any sequence.
    phase_sets = [names for names in phase_sets if get_input_unit(names[0]) == "V"] or phase_sets
    time_s = waveforms.time_s[: waveforms.cycle_points]
    kernel = np.exp(-2j * np.pi * time_s / waveforms.period_s[:, None]) * 2 / len(time_s)
    phasors = np.einsum("ecp,ep->ec", waveforms.counts[:, :, : len(time_s)], kernel)
    operator = np.exp(2j * np.pi / 3 * np.arange(3)) / 3
    reversed_sets: dict[int, list[str]] = {}
    for names in phase_sets:
        phases = phasors[:, [channels.index(name) for name in names]]
        positive, negative = np.abs(phases @ operator), np.abs(phases @ operator.conj())
        for index in np.flatnonzero(negative > np.maximum(3 * positive, _MIN_DISTURBANCE_COUNTS)).tolist():
            reversed_sets.setdefault(index, []).extend(names)
    for index, names in reversed_sets.items():
        message = f"The pre-fault phase rotation of {', '.join(names)} is ACB, but the relay expects ABC."
        yield index, Defect("reversed_rotation", f"{message} Exchange phases B and C.")


def _has_new_disturbance(waveforms: _Waveforms, index: int, onset_s: float) -> bool:
    """Return whether a second disturbance starts at the inception of event `index`, as in an evolving fault.

    `onset_s` is the start of the first one.
    """
    period_s, tolerance_s = waveforms.period_s[index], INCEPTION_TOLERANCE_S
    inception_s, counts = waveforms.events.inception_s[index], waveforms.counts[index]
    offset_s = waveforms.time_s - inception_s

    def compute_peaks(values: _Floats, start_s: float, stop_s: float) -> _Floats:
        return values[:, (offset_s >= start_s) & (offset_s < stop_s)].max(axis=1, initial=0)

    # Either a channel that had settled changes again,
    change = waveforms.change[index]
    before = compute_peaks(change, -tolerance_s - period_s, -tolerance_s)
    after = compute_peaks(change, -tolerance_s, period_s)
    is_significant = after > np.maximum(_MIN_DISTURBANCE_COUNTS, 0.02 * np.abs(counts).max(axis=1))
    max_ratio = 0.5 if onset_s < inception_s - tolerance_s - period_s else 0.05
    if (is_significant & (before < max_ratio * after)).any():
        return True
    # or its slope steps, which a notch filter at the power frequency shows at once.
    gain = 2 * math.cos(2 * math.pi * waveforms.time_s[1] / period_s)
    residual = np.pad(np.abs(counts[:, 2:] - gain * counts[:, 1:-1] + counts[:, :-2]), ((0, 0), (2, 0)))
    before = compute_peaks(residual, -period_s, -tolerance_s / 3)
    return bool(
        (is_significant & (compute_peaks(residual, -tolerance_s / 3, tolerance_s) > 2 * before)).any()
    )


def _check_inception(waveforms: _Waveforms) -> _Findings:
    """Find must-trip events whose disturbance does not start at the inception, which times the trip."""
    events, period_s = waveforms.events, waveforms.period_s
    inception_s, earliest_s = events.inception_s, events.inception_s - INCEPTION_TOLERANCE_S
    # A ramp has no disturbance: its inception is where it enters its accepted band.
    is_timed = events.must_trip & (events.parameters.get("ramp", np.array("")).astype(str) == "")
    is_disturbed = waveforms.level > 1
    onset_s = np.where(is_disturbed.any(axis=1), waveforms.time_s[is_disturbed.argmax(axis=1)], np.inf)
    level_after = waveforms.compute_max_level(earliest_s, inception_s + period_s)
    # A simulated fault may start under a much larger one, so any change at its inception is accepted.
    # Its study, or the trigger stamp of its exported record, has already confirmed that time.
    is_simulated = events.noise_seed != 0
    starts_early = is_timed & (onset_s < earliest_s) & ~(is_simulated & (level_after > _STEADY_LEVEL))
    for index in np.flatnonzero(starts_early).tolist():
        starts_early[index] = not _has_new_disturbance(waveforms, index, onset_s[index])
    starts_late = (level_after < _STEADY_LEVEL) & np.isfinite(onset_s) & (onset_s > inception_s)
    lead_in_ms = np.broadcast_to(events.parameters.get("lead_in_ms", 0.0), len(events))
    for index in np.flatnonzero(is_timed & (starts_early | starts_late)).tolist():
        actual_ms, stated_ms = (
            1e3 * times_s[index] - lead_in_ms[index] for times_s in (onset_s, inception_s)
        )
        message = f"The disturbance starts at about {actual_ms:.0f} ms, but inception_ms is {stated_ms:.1f}."
        yield index, Defect("inception_mismatch", f"{message} Operate times count from inception_ms.")
    for index in np.flatnonzero(is_timed & (waveforms.level.max(axis=1) < _STEADY_LEVEL)).tolist():
        message = "The event must trip, but the relay's inputs are in steady state throughout."
        yield index, Defect("no_disturbance", message)


def _check_observation_time(waveforms: _Waveforms) -> _Findings:
    """Find must-restrain events that end before the relay could have tripped."""
    events, period_s = waveforms.events, waveforms.period_s
    # A disturbance that was cleared needs no time for the trip logic to confirm it.
    currents = waveforms.unit_indices.get("A", np.arange(len(waveforms.relay.channels)))
    final_peak = np.abs(waveforms.counts[:, currents, -waveforms.cycle_points :]).max(axis=(1, 2))
    is_cleared = final_peak <= 1.2 * waveforms.prefault_peak[:, currents].max(axis=1)
    required_s = period_s + np.where(is_cleared, 0, waveforms.relay.confirm_s)
    observed_s, latest_s = events.duration_s - events.inception_s, events.duration_s - required_s

    def create_defect(code: str, index: int, start: str, actual_s: float) -> Defect:
        return Defect(
            code,
            f"The event ends {1e3 * max(actual_s, 0):.1f} ms after {start}, but the relay needs "
            f"{1e3 * required_s[index]:.1f} ms to trip, so its restraint was not tested.",
        )

    is_short = observed_s < required_s - 1e-9
    for index in np.flatnonzero(~events.must_trip & is_short).tolist():
        yield index, create_defect("short_observation", index, "its inception", observed_s[index])
    threshold = np.maximum(1, 4 * waveforms.compute_max_level(0, latest_s))
    # An event that is cut off where a breaker opens has a last disturbance that needs no observation.
    has_late_rise = ~is_cleared & (waveforms.compute_max_level(latest_s, math.inf) > threshold)
    for index in np.flatnonzero(~events.must_trip & ~is_short & has_late_rise).tolist():
        onset_s = waveforms.time_s[(waveforms.level[index] > threshold[index]).argmax()]
        yield index, create_defect("disturbance_at_end", index, "a disturbance", events.duration_s - onset_s)


def find_defects(events: Events, relay: RelayInputs) -> list[tuple[Defect, ...]]:
    """Return, for each of `events`, the reasons why playing it is no valid test of `relay`."""
    defects: list[tuple[Defect, ...]] = [()] * len(events)
    if events.source_defects is not None:
        defects = [(defect,) if defect else () for defect in events.source_defects]
    if not events.channels:
        return defects
    waveforms = _Waveforms(events, replace(relay, channels=relay.channels or events.channels))
    input_checks = (_check_amplitude, _check_rotation) if relay.channels else ()
    for check in (*input_checks, _check_inception, _check_observation_time):
        for index, defect in check(waveforms):
            defects[index] += (defect,)
    return defects


def find_blocking_defects(
    defect_counts: Mapping[tuple[str, str], int], shot_counts: Mapping[str, int], is_plan: bool
) -> list[tuple[str, str]]:
    """Return the (kind, defect code) keys of `defect_counts` that keep a run from passing.

    `shot_counts` is the number of shots of each kind.
    """
    return [
        (kind, code)
        for (kind, code), count in defect_counts.items()
        if is_plan or code not in DEFECT_RULES or count > DEFECT_RULES[code].max_fraction * shot_counts[kind]
    ]
