"""The chain from primary signals to a device's samples: anti-alias filter, sampler, noise and ADC."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rig.errors import InputError
from rig.events import Events
from rig.expressions import evaluate_expression
from rig.files import Section, validate_model
from rig.jit import define_kernel
from rig.settings import Settings
from rig.simulation.distortion import apply_dropouts, distort_waveforms

FULL_SCALE_CODE = 32767
#: A filter's tolerance is rounded to this fraction of its corner frequency, so that its taps can be cached.
_CUTOFF_STEP = 0.0025


@dataclass(frozen=True)
class Samples:
    """The ADC output for a batch of events."""

    #: (event, sample, channel). Sample 0 is taken at time 0.
    codes: NDArray[np.int16]
    #: (event,): whether any sample was beyond the ADC's range.
    clipped: NDArray[np.bool_]


class Acquisition(Section):
    """The acquisition chain of one device, with numeric values."""

    rate_hz: float = Field(gt=0, le=100_000)
    #: Corner of the second-order Butterworth filter.
    cutoff_hz: float = Field(gt=0)
    #: For each input in the device's order, the primary peak value that reads 32767.
    full_scale: dict[str, Annotated[float, Field(gt=0)]] = Field(min_length=1)
    #: The code of an ADC with fewer bits is left-aligned in 16 bits.
    bits: int = Field(16, ge=8, le=16)

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(self.full_scale)

    def sample_events(self, events: Events) -> Samples:
        """Filter, sample and quantise the waveforms of `events`, with their noise and measuring errors."""
        _, values = self._measure_events(events)
        codes = np.empty((len(events), values.shape[2], len(self.channels)), np.int16)
        clipped = np.zeros(len(events), np.bool_)
        _quantise_values(
            values, FULL_SCALE_CODE / self._full_scales, self._get_code_step(events), codes, clipped
        )
        return Samples(codes, clipped)

    @property
    def _full_scales(self) -> NDArray[np.float64]:
        return np.array(list(self.full_scale.values()))

    def _get_code_step(self, events: Events) -> int:
        return 1 << (16 - (events.adc_bits or self.bits))

    def _get_channel_indices(self, events: Events) -> NDArray[np.int64]:
        missing_channels = [name for name in self.channels if name not in events.channels]
        if missing_channels:
            raise InputError(
                f"The relay needs the inputs {', '.join(missing_channels)}, "
                f"but the events have only {', '.join(events.channels)}."
            )
        return np.array([events.channels.index(name) for name in self.channels])

    def _measure_events(self, events: Events) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Return the waveforms at the filter's input, and the values (event, input, sample) at the ADC's."""
        indices, errors = self._get_channel_indices(events), events.measuring_errors
        noise_rms, noise_seed = events.noise_rms[:, indices], events.noise_seed
        if errors is None:
            waveforms = np.ascontiguousarray(events.waveforms, np.float32)
            values = self._filter_and_sample(waveforms, events.rate_hz, indices)
        else:
            waveforms = distort_waveforms(events, self.full_scale)
            apply_dropouts(waveforms, events.rate_hz, errors, np.arange(len(events.channels)), True)
            values = self._filter_and_sample(waveforms, events.rate_hz, indices, errors)
            values *= 1 + errors["gain"][:, indices, None]
            values += (errors["offset"][:, indices] * self._full_scales)[:, :, None]
            lsb = self._get_code_step(events) * self._full_scales / FULL_SCALE_CODE
            noise_rms = np.hypot(noise_rms, errors["noise_rms_lsb"][:, None] * lsb)
            noise_seed = errors["noise_seed"]
        _add_noise(values, indices, np.array(noise_rms, np.float64, order="C"), noise_seed.astype(np.uint64))
        if errors is not None:
            apply_dropouts(values, self.rate_hz, errors, indices, False)
        return waveforms, values

    def _filter_and_sample(
        self,
        waveforms: NDArray[np.float32],
        rate_hz: float,
        channel_indices: NDArray[np.int64],
        errors: NDArray[np.void] | None = None,
    ) -> NDArray[np.float64]:
        """Return `waveforms` at the sampling instants, with the filter tolerance and skew of `errors`."""
        sample_count = int((waveforms.shape[2] - 1) * self.rate_hz / rate_hz + 1e-9) + 1
        values = np.empty((len(waveforms), len(channel_indices), sample_count))
        deviations, delays = np.zeros((2, *values.shape[:2]))
        if errors is not None:
            deviations[:] = errors["filter"][:, channel_indices]
            delays[:] = errors["delay_s"][:, channel_indices] * rate_hz
        steps, filter_indices = np.unique(np.rint(deviations / _CUTOFF_STEP), return_inverse=True)
        filters = [
            _compute_filter_taps(self.cutoff_hz * (1 + step * _CUTOFF_STEP) / rate_hz)
            for step in steps.tolist() or [0]
        ]
        tap_offsets = np.cumsum([0, *map(len, filters)])
        tap_ranges = np.stack([tap_offsets[filter_indices], tap_offsets[filter_indices + 1]], axis=2)
        stride = rate_hz / self.rate_hz
        _sample_waveforms(
            waveforms, channel_indices, np.concatenate(filters), tap_ranges, delays, stride, values
        )
        return values


def compute_played_events(events: Events, acquisition: Acquisition | None) -> Events:
    """Return `events` with their measuring errors in the waveforms, for a source that plays waveforms.

    Behind the filter of `acquisition` they give the samples of `sample_events`, noise included. A relay with
    an unknown input stage gets only the effects that arise outside it.
    """
    if events.measuring_errors is None:
        return events
    if acquisition is None:
        return replace(events, waveforms=distort_waveforms(events, {}), measuring_errors=None)
    from scipy.interpolate import CubicSpline

    waveforms, values = acquisition._measure_events(events)
    indices = acquisition._get_channel_indices(events)
    # What arises behind the filter is interpolated, and divided by the filter's transfer function.
    differences = values - acquisition._filter_and_sample(waveforms, events.rate_hz, indices)
    sample_times_s = np.arange(values.shape[2]) / acquisition.rate_hz
    spline = CubicSpline(sample_times_s, differences, axis=2, bc_type="clamped")
    time_s = np.minimum(np.arange(waveforms.shape[2]) / events.rate_hz, sample_times_s[-1])
    omega = 2 * math.pi * acquisition.cutoff_hz
    correction = spline(time_s) + math.sqrt(2) * spline(time_s, 1) / omega + spline(time_s, 2) / omega**2
    inputs = waveforms[:, indices]
    limits = np.maximum(np.abs(inputs).max(axis=2), acquisition._full_scales)[:, :, None]
    waveforms[:, indices] = (inputs + correction).clip(-limits, limits)
    return replace(events, waveforms=waveforms, measuring_errors=None, noise_rms=0 * events.noise_rms)


class AcquisitionRule(Section):
    """The `[acquisition]` section of a study: a chain whose values may depend on the settings."""

    samples_per_cycle: int = Field(20, ge=8, le=80, multiple_of=4)
    #: The filter's corner as a multiple of the power frequency.
    cutoff_harmonic: float = Field(7.0, gt=1)
    #: Numbers, or expressions over the settings.
    full_scale: dict[str, float | str] = Field(min_length=1)
    bits: int = Field(16, ge=8, le=16)

    def resolve_settings(self, settings: Settings, location: str) -> Acquisition:
        """Return the chain for `settings`. `location` prefixes any error message."""
        full_scale = {}
        for name, expression in self.full_scale.items():
            key_location = f"{location}: acquisition.full_scale.{name}"
            value = evaluate_expression(str(expression), settings, {"sqrt": math.sqrt}, key_location)
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise InputError(f"{key_location}: must be a positive number, not {value!r}.")
            full_scale[name] = float(value)
        frequency_hz = float(settings["frequency_hz"])
        chain_fields = {
            "rate_hz": self.samples_per_cycle * frequency_hz,
            "cutoff_hz": self.cutoff_harmonic * frequency_hz,
            "full_scale": full_scale,
            "bits": self.bits,
        }
        return validate_model(Acquisition, chain_fields, f"{location}: at frequency_hz = {frequency_hz:g}")


@lru_cache
def _compute_filter_taps(cutoff_per_sample: float) -> NDArray[np.float32]:
    """Return the FIR taps, oldest first, of the analog filter's exact response to a piecewise linear input.

    `cutoff_per_sample` is the corner frequency over the input rate. Only the device's sampling instants are
    needed, so one dot product each is cheaper than running the filter.
    """
    decay = math.sqrt(2) * math.pi * cutoff_per_sample
    sample_indices = np.arange(-1, math.ceil(18 / decay) + 2).clip(0)
    ramp_response = (
        sample_indices - (1 - np.exp(-decay * sample_indices) * np.cos(decay * sample_indices)) / decay
    )
    return np.diff(ramp_response, 2)[::-1].astype(np.float32)


@define_kernel(fastmath=True)
def _compute_filter_output(waveform: NDArray[np.float32], taps: NDArray[np.float32], index: int) -> float:
    """Return the output of the FIR filter `taps` at sample `index` of `waveform`."""
    tap_count = min(len(taps), index + 1)
    window, weights = waveform[index + 1 - tap_count : index + 1], taps[len(taps) - tap_count :]
    total = np.float32(0)
    for k in range(tap_count):
        total += weights[k] * window[k]
    for k in range(len(taps) - tap_count):
        total += taps[k] * waveform[0]  # The input is constant before the record.
    return float(total)


@define_kernel()
def _generate_gaussian(seed: np.uint64, counter: int) -> float:
    """Return a standard normal value that depends only on `seed` and `counter` (SplitMix64, Box-Muller)."""
    state = seed + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(31)
    radius = math.sqrt(-2 * math.log((float(state >> np.uint64(32)) + 0.5) / 2.0**32))
    return radius * math.cos(2 * math.pi * float(state & np.uint64(0xFFFFFFFF)) / 2.0**32)


@define_kernel(nogil=True)
def _sample_waveforms(
    waveforms: NDArray[np.float32],
    channel_indices: NDArray[np.int64],
    taps: NDArray[np.float32],
    tap_ranges: NDArray[np.int64],
    delays: NDArray[np.float64],
    stride: float,
    values: NDArray[np.float64],
) -> None:
    """Fill `values` (event, input, sample) from the channels `channel_indices` of `waveforms`.

    `tap_ranges` (event, input, 2) has the start and stop of each filter in `taps`. `delays` (event, input)
    and `stride`, the device's sample period, are in samples of `waveforms`.
    """
    for event in range(values.shape[0]):
        for channel in range(len(channel_indices)):
            waveform = waveforms[event, channel_indices[channel]]
            channel_taps = taps[tap_ranges[event, channel, 0] : tap_ranges[event, channel, 1]]
            for sample in range(values.shape[2]):
                position = max(sample * stride - delays[event, channel], 0.0)
                index = int(position + 1e-6)
                value = _compute_filter_output(waveform, channel_taps, index)
                if position - index > 1e-6 and index + 1 < len(waveform):
                    next_value = _compute_filter_output(waveform, channel_taps, index + 1)
                    value += (position - index) * (next_value - value)
                values[event, channel, sample] = value


@define_kernel(nogil=True)
def _add_noise(
    values: NDArray[np.float64],
    channel_indices: NDArray[np.int64],
    noise_rms: NDArray[np.float64],
    noise_seed: NDArray[np.uint64],
) -> None:
    """Add noise to `values` (event, input, sample). A channel's noise is the same for every relay."""
    for event in range(values.shape[0]):
        for channel in range(len(channel_indices)):
            for sample in range(values.shape[2] if noise_rms[event, channel] > 0 else 0):
                values[event, channel, sample] += noise_rms[event, channel] * _generate_gaussian(
                    noise_seed[event], sample * 64 + channel_indices[channel]
                )


@define_kernel(nogil=True)
def _quantise_values(
    values: NDArray[np.float64],
    codes_per_unit: NDArray[np.float64],
    code_step: int,
    codes: NDArray[np.int16],
    clipped: NDArray[np.bool_],
) -> None:
    """Fill `codes` and `clipped` from `values` (event, input, sample). `code_step` is one LSB."""
    for event in range(values.shape[0]):
        for channel in range(values.shape[1]):
            for sample in range(values.shape[2]):
                code = (
                    np.rint(values[event, channel, sample] * codes_per_unit[channel] / code_step) * code_step
                )
                clamped_code = min(max(code, -32768.0), 32768.0 - code_step)
                clipped[event] |= clamped_code != code
                codes[event, sample, channel] = clamped_code
