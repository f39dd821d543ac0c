"""The layout of an event's measuring errors, and those that are applied ahead of the anti-alias filter."""

import cmath
import math
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from rig.events import Events, get_input_unit
from rig.jit import define_kernel

#: Negative orders are negative sequence. The third is zero sequence, and is added to voltages only.
HARMONIC_ORDERS = (3, -5, 7, -11, 13)
#: An input's protection diodes limit a spike, so that it never counts as clipping.
_SPIKE_CLAMP_FRACTION = 0.9
#: Without a known full scale, a spike is relative to this multiple of the pre-fault peak.
_FULL_SCALE_PER_PREFAULT_PEAK = 10


class DropoutMode(IntEnum):
    #: The lost samples read zero.
    ZERO = 0
    #: The last valid sample is repeated in their positions.
    HOLD = 1
    #: The last valid sample is repeated, and all later samples are delayed.
    SLIP = 2


def create_zero_errors(event_count: int, channel_count: int) -> NDArray[np.void]:
    """Return the value of `Events.measuring_errors` that changes nothing."""
    per_channel = (channel_count,)
    fields = [
        ("noise_seed", "u8"),
        ("noise_rms_lsb", "f8"),
        # Fractions of the signal, of the full scale and of the corner frequency.
        ("gain", "f8", per_channel),
        ("offset", "f8", per_channel),
        ("filter", "f8", per_channel),
        ("delay_s", "f8", per_channel),
        # Phasors relative to the fundamental.
        ("harmonics", "c16", (len(HARMONIC_ORDERS),)),
        ("current_harmonic_ratio", "f8"),
        ("unbalance", "c16"),
        ("spike_channel", "i8"),
        ("spike_start_s", "f8"),
        ("spike_duration_s", "f8"),
        ("spike_fraction", "f8"),
        # NaN if the study states none.
        ("spike_full_scale", "f8"),
        ("dropout_mode", "i8"),
        ("dropout_channels", "?", per_channel),
        ("dropout_start_s", "f8"),
        ("dropout_duration_s", "f8"),
        # A merging unit or recorder loses samples ahead of the relay's filter.
        ("dropout_before_filter", "?"),
    ]
    return np.zeros(event_count, fields)


def distort_waveforms(events: Events, full_scale: dict[str, float]) -> NDArray[np.float32]:
    """Return the waveforms of `events` with their harmonics, unbalance and spikes.

    `full_scale` has the relay's known input ranges. In another channel, a spike does not exceed the largest
    value of the event's channels of that unit, so that it needs no more of a generator than the event does.
    """
    errors, channels = events.measuring_errors, events.channels
    waveforms = np.array(events.waveforms, np.float32, order="C")
    if errors is None:
        return waveforms
    units = np.array([get_input_unit(name) for name in channels])
    phase_sets = [[name[:-1] + phase for phase in "abc"] for name in channels if name.endswith("a")]
    set_indices = np.array(
        [list(map(channels.index, names)) for names in phase_sets if set(names) <= set(channels)], np.int64
    ).reshape(-1, 3)
    _modulate_space_vectors(
        waveforms,
        set_indices,
        units[set_indices[:, 0]] == "V",
        2 * np.pi * events.frequency_hz / events.rate_hz,
        *(errors[name].copy() for name in ("harmonics", "current_harmonic_ratio", "unbalance")),
    )
    for index in np.flatnonzero(errors["spike_duration_s"]).tolist():
        error = errors[index]
        channel = int(error["spike_channel"])
        if channels[channel] in full_scale:
            scale = full_scale[channels[channel]]
            limit = _SPIKE_CLAMP_FRACTION * scale
        else:
            magnitudes = np.abs(events.waveforms[index, units == units[channel]])
            cycle_samples = round(events.rate_hz / events.frequency_hz[index])
            scale, limit = (
                _FULL_SCALE_PER_PREFAULT_PEAK * magnitudes[:, :cycle_samples].max(),
                magnitudes.max(),
            )
        amplitude = error["spike_fraction"] * np.nan_to_num(error["spike_full_scale"], nan=scale)
        span = _get_span(error["spike_start_s"], error["spike_duration_s"], events.rate_hz)
        values = waveforms[index, channel, span]
        values[:] = (values + amplitude).clip(np.minimum(values, -limit), np.maximum(values, limit))
    return waveforms


def apply_dropouts(
    values: NDArray[np.floating],
    rate_hz: float,
    errors: NDArray[np.void],
    channel_indices: NDArray[np.int64],
    before_filter: bool,
) -> None:
    """Apply the dropouts of one stage to `values` (event, channel, sample), in place.

    `channel_indices` has the index in `errors` of each channel of `values`.
    """
    is_due = (errors["dropout_duration_s"] > 0) & (errors["dropout_before_filter"] == before_filter)
    for index in np.flatnonzero(is_due).tolist():
        error = errors[index]
        span = _get_span(error["dropout_start_s"], error["dropout_duration_s"], rate_hz)
        if not 0 < span.start < values.shape[2]:
            continue
        for row in np.flatnonzero(error["dropout_channels"][channel_indices]).tolist():
            samples = values[index, row]
            if error["dropout_mode"] == DropoutMode.SLIP:
                samples[span.stop :] = samples[span.start :][: len(samples[span.stop :])].copy()
            samples[span] = 0 if error["dropout_mode"] == DropoutMode.ZERO else samples[span.start - 1]


def _get_span(start_s: float, duration_s: float, rate_hz: float) -> slice:
    """Return the samples of an interval: at least one, and otherwise no more than fit in `duration_s`."""
    start = math.ceil(start_s * rate_hz)
    return slice(start, start + max(1, int(duration_s * rate_hz)))


@define_kernel(nogil=True, fastmath=True)
def _modulate_space_vectors(
    waveforms: NDArray[np.float32],
    set_indices: NDArray[np.int64],
    is_voltage: NDArray[np.bool_],
    radians_per_sample: NDArray[np.float64],
    harmonics: NDArray[np.complex128],
    current_harmonic_ratio: NDArray[np.float64],
    unbalance: NDArray[np.complex128],
) -> None:
    """Add harmonics and negative sequence to each three-phase set, in proportion to its space vector.

    A common factor commutes with a transformer's ratio and phase shift, so a through current stays one.
    """
    half_root_3 = math.sqrt(3) / 2
    for event in range(len(waveforms)):
        third, fifth, seventh, eleventh, thirteenth = harmonics[event]
        if fifth == 0 and unbalance[event] == 0:
            continue
        second, step = 1 + 0j, cmath.exp(2j * radians_per_sample[event])
        for sample in range(waveforms.shape[2]):
            sixth = second * second * second
            twelfth = sixth * sixth
            harmonic_factor = fifth * sixth.conjugate() + seventh * sixth
            harmonic_factor += eleventh * twelfth.conjugate() + thirteenth * twelfth
            unbalance_factor = unbalance[event] * second.conjugate()
            for index in range(len(set_indices)):
                a, b, c = set_indices[index, 0], set_indices[index, 1], set_indices[index, 2]
                x_a, x_b, x_c = (
                    waveforms[event, a, sample],
                    waveforms[event, b, sample],
                    waveforms[event, c, sample],
                )
                vector = complex((2 * x_a - x_b - x_c) * (1 / 3), (x_b - x_c) * (0.5 / half_root_3))
                ratio = 1.0 if is_voltage[index] else current_harmonic_ratio[event]
                change = vector * (unbalance_factor + ratio * harmonic_factor)
                zero_sequence = (vector * third * second).real if is_voltage[index] else 0.0
                common = zero_sequence - change.real / 2
                waveforms[event, a, sample] += zero_sequence + change.real
                waveforms[event, b, sample] += common + half_root_3 * change.imag
                waveforms[event, c, sample] += common - half_root_3 * change.imag
            second *= step
