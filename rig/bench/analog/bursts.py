"""Conversion of events in primary amperes and volts to generator waveforms, validated against every limit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rig.bench.analog.drivers import Waveform
from rig.bench.analog.pin_ratings import assign_pins
from rig.bench.analog.sections import SignalSection
from rig.bench.analog.setup import BenchSetup
from rig.bench.pinouts import Pinout
from rig.bench.proofs import ProofSection
from rig.bench.wire.protocol import ANALOG_LEAD_SAMPLES
from rig.errors import InputError
from rig.events import Events
from rig.records.prefault import prepend_prefault
from rig.simulation.acquisition import Acquisition, compute_played_events

#: Generators accept four significant digits, so above 10 Vpp the peak has this resolution.
_PEAK_STEP_V = 0.005


@dataclass(frozen=True)
class Channel:
    """One input of the relay, and the output that feeds it."""

    name: str
    #: Its key under [signals].
    key: str
    signal: SignalSection
    #: Primary amperes or volts for each one at the relay's input.
    ratio: float

    @property
    def volts_per_unit(self) -> float:
        """The generator's open-circuit volts for one primary ampere or volt."""
        return 1 / (self.ratio * self.signal.transfer)

    @property
    def output_label(self) -> str:
        return f"generator {self.signal.generator}, output {self.signal.output}"


@dataclass(frozen=True)
class Burst:
    """The waveforms of one shot. Times are measured from the trigger edge."""

    #: By the channel's name.
    waveforms: Mapping[str, Waveform]
    #: When the event's first and last samples reach the relay.
    start_s: float
    end_s: float
    duration_s: float


class BurstBuilder:
    """Builds the bursts of one bench. `acquisition` and `pinout` are the device's, if they are known."""

    def __init__(self, setup: BenchSetup, acquisition: Acquisition | None, pinout: Pinout | None) -> None:
        self.setup, self.acquisition = setup, acquisition
        self.channels = _assign_channels(setup, acquisition)
        #: By the channel's name.
        self.pins = assign_pins(pinout, self.channels, acquisition, setup)

    def build_event_burst(self, event: Events) -> Burst:
        """Return the burst for `event`, a batch of one event, extended to the bench's prefault time."""
        names = [channel.name for channel in self.channels]
        if missing_names := [name for name in names if name not in event.channels]:
            raise InputError(
                f"{self.setup.location}: plays {', '.join(missing_names)}, "
                f"but the events have only {', '.join(event.channels)}."
            )
        event = compute_played_events(event, self.acquisition)
        added_prefault_s = max(0.0, self.setup.prefault_s - float(np.nan_to_num(event.inception_s[0])))
        start_s = self._compute_start_s(added_prefault_s)
        added_sample_count = math.ceil(start_s * event.rate_hz) if added_prefault_s or self.acquisition else 0
        primary_values = prepend_prefault(event, added_sample_count).waveforms[
            0, [event.channels.index(name) for name in names]
        ]
        return self.build_burst(
            primary_values, event.rate_hz, start_s, added_sample_count, f"shot {event.number[0]}"
        )

    def build_proof_burst(self, proof: ProofSection, frequency_hz: float, label: str) -> Burst:
        """Return the burst for `proof`, whose `start_s` is the inception. `label` names it in errors."""
        rate_hz = self.setup.file.rate_hz
        start_s = self._compute_start_s(max(self.setup.prefault_s, 5 / frequency_hz))
        prefault_sample_count = math.ceil(start_s * rate_hz)
        keys = [channel.key for channel in self.channels]
        primary_values = proof.compute_waveforms(keys, frequency_hz, rate_hz, prefault_sample_count)
        return self.build_burst(primary_values, rate_hz, start_s, prefault_sample_count, label)

    def build_burst(
        self,
        primary_values: NDArray[np.floating],
        input_rate_hz: float,
        start_s: float,
        start_index: int,
        label: str,
    ) -> Burst:
        """Resample `primary_values`, shaped (channel, sample), to the generators' rate and scale.

        Sample `start_index` reaches the relay `start_s` after the trigger edge.
        """
        rate_hz = max(self.setup.file.rate_hz, math.ceil(input_rate_hz))
        end_s = start_s + (primary_values.shape[1] - 1 - start_index) / input_rate_hz
        point_count = math.ceil(end_s * rate_hz) + 3
        input_times_s = start_s + (np.arange(primary_values.shape[1]) - start_index) / input_rate_hz
        # A generator holds each point, so the signal is sampled at the middle of each hold interval.
        output_times_s = (np.arange(point_count) + 0.5) / rate_hz
        waveforms = {}
        for channel, channel_values in zip(self.channels, primary_values, strict=True):
            peak_v = self._compute_valid_peak_v(channel, channel_values, point_count, label)
            volts = np.interp(
                output_times_s + channel.signal.delay_s,
                input_times_s,
                channel_values * channel.volts_per_unit,
            )
            volts[0] = volts[-1] = 0.0  # The output idles at its offset whichever end point is held.
            waveforms[channel.name] = Waveform(volts, peak_v, float(rate_hz), channel.signal.idle_v)
        return Burst(waveforms, start_s, end_s, point_count / rate_hz)

    def exceeds_input_range(self, event: Events) -> bool:
        """Return whether `event` exceeds the full scale of a device input."""
        full_scales = self.acquisition.full_scale if self.acquisition else {}
        return any(
            np.abs(event.waveforms[0, event.channels.index(name)]).max() > full_scale
            for name, full_scale in full_scales.items()
        )

    def get_limit_v(self, channel: Channel) -> float:
        return min(channel.signal.limit_v, self.setup.get_capacity(channel.signal.generator).peak_v)

    def get_max_amplitude_v(self, channel: Channel) -> float:
        """Return the largest swing of `channel` around its offset."""
        return self.get_limit_v(channel) - abs(channel.signal.idle_v)

    def _compute_start_s(self, added_prefault_s: float) -> float:
        if self.acquisition:
            # Whole periods, so that the device samples the event where a serial run would.
            rate_hz = self.acquisition.rate_hz
            return (ANALOG_LEAD_SAMPLES + math.ceil(added_prefault_s * rate_hz - 1e-6)) / rate_hz
        return (
            added_prefault_s
            + max(channel.signal.delay_s for channel in self.channels)
            + 2 / self.setup.file.rate_hz
        )

    def _compute_valid_peak_v(
        self, channel: Channel, channel_values: NDArray[np.floating], point_count: int, label: str
    ) -> float:
        """Return the peak voltage setting for `channel`, or raise InputError if a limit is exceeded."""
        location, limit_v = self.setup.location, self.get_limit_v(channel)
        if point_count > (max_points := self.setup.get_capacity(channel.signal.generator).points):
            raise InputError(
                f"{location}: {label} needs {point_count:,} points, but generator "
                f"{channel.signal.generator} holds {max_points:,}. Lower rate_hz or prefault_s, or shorten "
                "the event. It was not played."
            )
        peak_v = float(np.abs(channel_values).max()) * abs(channel.volts_per_unit)
        if not math.isfinite(peak_v):
            raise InputError(f"{location}: {channel.name} is not a number on {label}. It was not played.")
        # The tolerance covers float32 rounding, and is far below one code of any generator.
        setting_v = round(max(math.ceil(peak_v / _PEAK_STEP_V * (1 - 1e-6)), 1) * _PEAK_STEP_V, 3)
        # A generator may reach its amplitude setting in both directions, as the Keysight's last points do.
        if channel.name in self.pins:
            self.pins[channel.name].validate_amplitude(setting_v, location, label)
        if (total_v := round(setting_v + abs(channel.signal.idle_v), 6)) > limit_v:
            is_signal_limit = limit_v == channel.signal.limit_v
            raise InputError(
                f"{location}: {channel.name} ({channel.output_label}) would peak at {total_v:g} V on "
                f"{label}, above {'its limit' if is_signal_limit else 'the full range'} of {limit_v:g} V. "
                "Use more amplifier gain or smaller events"
                f"{', or raise limit_v' if is_signal_limit else ''}. It was not played."
            )
        return setting_v


def _assign_channels(setup: BenchSetup, acquisition: Acquisition | None) -> tuple[Channel, ...]:
    """Map each relay input to its entry in [signals]."""
    signals = setup.file.signals
    if acquisition is None:
        return tuple(Channel(name, name, signal, signal.ratio or 1.0) for name, signal in signals.items())
    channels = []
    for number, (name, full_scale) in enumerate(acquisition.full_scale.items(), 1):
        keys = [key for key in (name, str(number)) if key in signals]
        if len(keys) != 1:
            raise InputError(
                f"{setup.location}: the relay has {len(acquisition.channels)} inputs, and {name} needs one "
                f"output: [signals.{name}] or [signals.{number}]. The bench has {', '.join(signals)}."
            )
        signal = signals[keys[0]]
        channels.append(
            Channel(name, keys[0], signal, signal.ratio or full_scale / (signal.full_scale_v or 1))
        )
    return tuple(channels)
