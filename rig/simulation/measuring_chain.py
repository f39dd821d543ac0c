"""The `[measuring_chain]` section of a study, and the measuring errors that it draws for each event.

An event keeps its true waveforms. `Acquisition` applies the errors where a relay receives them.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rig.errors import InputError
from rig.events import EFFECTS_PARAMETER, Events
from rig.files import Section, read_bytes, validate_model
from rig.settings import Settings
from rig.simulation.distortion import HARMONIC_ORDERS, DropoutMode, create_zero_errors
from rig.simulation.parameters import draw_uniform, evaluate_constant

#: The resolution of the Nucleo's converter, the lowest of the supported boards.
DEFAULT_ADC_BITS = 12
#: The effects that reach a relay whose input stage is unknown. It has the others itself.
EXTERNAL_EFFECTS = ("frequency", "harmonics", "unbalance", "spike")
#: An analog bench repeats an event's first cycle as its lead-in, so no spike or dropout lies in it.
_UNDISTURBED_CYCLES = 1.25
#: Half of the spikes and dropouts lie in this range around inception, where a relay decides.
_DECISION_CYCLES = (-0.5, 1.5)
_SPIKE_DYNAMIC_RANGE = 100
_TIMED_EFFECTS = ("spike", "dropout")
_MAX_MANIFEST_BYTES = 64_000_000


class Effect(Section):
    #: The fraction of events that have the effect.
    share: float = Field(0.5, ge=0, le=1)


class NoiseEffect(Effect):
    max_rms_lsb: float = Field(1.0, ge=0, le=100)


class GainEffect(Effect):
    max_percent: float = Field(0.3, ge=0, le=20)


class OffsetEffect(Effect):
    #: Of the input's full scale.
    max_percent: float = Field(0.2, ge=0, le=20)


class FilterEffect(Effect):
    max_percent: float = Field(3.0, ge=0, le=50)


class SkewEffect(Effect):
    max_us: float = Field(50.0, ge=0, le=5000)


class SpikeEffect(Effect):
    share: float = Field(0.2, ge=0, le=1)
    max_ms: float = Field(1.0, gt=0, le=20)
    #: Of the input's full scale.
    max_percent: float = Field(100.0, gt=0, le=100)


class DropoutEffect(Effect):
    share: float = Field(0.1, ge=0, le=1)
    max_ms: float = Field(1.5, gt=0, le=100)


class FrequencyEffect(Effect):
    max_percent: float = Field(1.0, ge=0, le=20)


class HarmonicsEffect(Effect):
    max_thd_percent: float = Field(5.0, ge=0, le=30)


class UnbalanceEffect(Effect):
    max_percent: float = Field(2.0, ge=0, le=20)


class Effects(Section):
    """The fraction of events with each effect, and its range."""

    noise: NoiseEffect = NoiseEffect()
    gain: GainEffect = GainEffect()
    offset: OffsetEffect = OffsetEffect()
    filter: FilterEffect = FilterEffect()
    skew: SkewEffect = SkewEffect()
    spike: SpikeEffect = SpikeEffect()
    dropout: DropoutEffect = DropoutEffect()
    frequency: FrequencyEffect = FrequencyEffect()
    harmonics: HarmonicsEffect = HarmonicsEffect()
    unbalance: UnbalanceEffect = UnbalanceEffect()


EFFECT_NAMES = tuple(Effects.model_fields)


@dataclass(frozen=True)
class MeasuringChain:
    """The converter resolution and the effects that a study applies to its events."""

    effects: Effects
    adc_bits: int
    #: The study's full scale by channel, so that every relay gets the same spikes.
    full_scale: Mapping[str, float]
    #: Whether signals that are defined by formulas get the effects too.
    includes_signals: bool = False

    def get_provenance(self) -> dict[str, Any]:
        return {"bits": self.adc_bits, "includes_signals": self.includes_signals, **self.effects.model_dump()}

    def draw_frequency_pu(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        """Return the actual over the nominal frequency of the event of each of `keys`."""
        deviation = (2 * draw_uniform(keys, "chain frequency") - 1) * self.effects.frequency.max_percent / 100
        return 1 + deviation * self._draw_presence(keys, "frequency")

    def apply_to_records(
        self, records: Iterable[Events], keys: NDArray[np.uint64], channels: tuple[str, ...]
    ) -> Iterator[Events]:
        """Yield each of `records`, which are single events of `channels`, with the errors of its key.

        A record's frequency is changed by scaling its time axis.
        """
        factors = self.draw_frequency_pu(keys)
        errors, labels, time_draws = self._draw_errors(keys, channels, np.True_, factors != 1)
        for index, (record, factor) in enumerate(zip(records, factors.tolist(), strict=True)):
            scaled_record = replace(
                record,
                rate_hz=record.rate_hz * factor,
                frequency_hz=record.frequency_hz * factor,
                inception_s=record.inception_s / factor,
            )
            row = slice(index, index + 1)
            yield self._attach_drawn_errors(scaled_record, errors[row], labels[row], time_draws[..., row])

    def attach_errors(
        self,
        events: Events,
        keys: NDArray[np.uint64],
        is_affected: NDArray[np.bool_] | np.bool_,
        is_off_nominal: NDArray[np.bool_],
    ) -> Events:
        """Return `events` with errors drawn from `keys`, and a parameter that lists each one's effects.

        Events outside `is_affected` get only the resolution. `is_off_nominal` marks the frequency effect.
        """
        return self._attach_drawn_errors(
            events, *self._draw_errors(keys, events.channels, is_affected, is_off_nominal)
        )

    def _draw_errors(
        self,
        keys: NDArray[np.uint64],
        channels: tuple[str, ...],
        is_affected: NDArray[np.bool_] | np.bool_,
        is_off_nominal: NDArray[np.bool_],
    ) -> tuple[NDArray[np.void], list[str], NDArray[np.float64]]:
        """Return the errors of `keys` without their start times, and the names of each event's effects.

        The third result has the uniform values (effect, draw, event) for the times of `_TIMED_EFFECTS`.
        """
        presence = {name: self._draw_presence(keys, name) & is_affected for name in EFFECT_NAMES}
        presence["frequency"] = is_off_nominal
        errors, draws = create_zero_errors(len(keys), len(channels)), _Draws(keys)
        errors["noise_seed"] = keys
        self._draw_converter_errors(errors, draws, presence, channels)
        self._draw_source_distortion(errors, draws, presence)
        self._draw_spikes(errors, draws, presence["spike"], channels)
        self._draw_dropouts(errors, draws, presence["dropout"], channels)
        rows = np.column_stack(list(presence.values())).tolist()
        time_draws = [
            [draws.draw_scalar(f"{name} time"), draws.draw_scalar(f"{name} near inception")]
            for name in _TIMED_EFFECTS
        ]
        return errors, [" ".join(compress(EFFECT_NAMES, row)) for row in rows], np.array(time_draws)

    def _attach_drawn_errors(
        self, events: Events, errors: NDArray[np.void], labels: list[str], time_draws: NDArray[np.float64]
    ) -> Events:
        for name, (fraction, proximity) in zip(_TIMED_EFFECTS, time_draws, strict=True):
            errors[f"{name}_start_s"] = _compute_start_s(events, fraction, proximity < 0.5)
        return replace(
            events,
            adc_bits=self.adc_bits,
            measuring_errors=errors,
            parameters={**events.parameters, EFFECTS_PARAMETER: np.array(labels)},
        )

    def _draw_presence(self, keys: NDArray[np.uint64], name: str) -> NDArray[np.bool_]:
        return draw_uniform(keys, f"chain has {name}") < getattr(self.effects, name).share

    def _draw_converter_errors(
        self,
        errors: NDArray[np.void],
        draws: _Draws,
        presence: Mapping[str, NDArray[np.bool_]],
        channels: tuple[str, ...],
    ) -> None:
        effects, channel_count = self.effects, len(channels)
        errors["noise_rms_lsb"] = presence["noise"] * effects.noise.max_rms_lsb * draws.draw_scalar("noise")
        for name in ("gain", "offset", "filter"):
            limits = presence[name][:, None] * getattr(effects, name).max_percent / 100
            errors[name] = limits * (2 * draws.draw_vector(name, channel_count) - 1)
        # In half of the events the three phases of a set share a delay, as behind one merging unit.
        _, set_indices = np.unique([name[:-1] for name in channels], return_inverse=True)
        delays = draws.draw_vector("skew", channel_count)
        delays = np.where(draws.draw_scalar("skew by set")[:, None] < 0.5, delays[:, set_indices], delays)
        errors["delay_s"] = presence["skew"][:, None] * effects.skew.max_us * 1e-6 * delays

    def _draw_source_distortion(
        self, errors: NDArray[np.void], draws: _Draws, presence: Mapping[str, NDArray[np.bool_]]
    ) -> None:
        effects, order_count = self.effects, len(HARMONIC_ORDERS)
        amplitudes = draws.draw_vector("harmonic amplitude", order_count) / np.abs(HARMONIC_ORDERS)
        thd = presence["harmonics"] * effects.harmonics.max_thd_percent / 100 * draws.draw_scalar("thd")
        amplitudes *= (thd / np.linalg.norm(amplitudes, axis=1))[:, None]
        errors["harmonics"] = amplitudes * np.exp(2j * np.pi * draws.draw_vector("angle", order_count))
        errors["current_harmonic_ratio"] = draws.draw_scalar("current harmonics")
        unbalance = presence["unbalance"] * effects.unbalance.max_percent / 100 * draws.draw_scalar("ratio")
        errors["unbalance"] = unbalance * np.exp(2j * np.pi * draws.draw_scalar("unbalance angle"))

    def _draw_spikes(
        self,
        errors: NDArray[np.void],
        draws: _Draws,
        is_present: NDArray[np.bool_],
        channels: tuple[str, ...],
    ) -> None:
        spike = self.effects.spike
        channel_indices = (draws.draw_scalar("spike channel") * len(channels)).astype(int)
        errors["spike_channel"] = channel_indices
        errors["spike_duration_s"] = (
            is_present * spike.max_ms / 1000 * (1 - draws.draw_scalar("spike length"))
        )
        amplitude = spike.max_percent / 100 * _SPIKE_DYNAMIC_RANGE ** -draws.draw_scalar("spike amplitude")
        errors["spike_fraction"] = np.where(draws.draw_scalar("spike sign") < 0.5, amplitude, -amplitude)
        full_scales = np.array([self.full_scale.get(name, np.nan) for name in channels])
        errors["spike_full_scale"] = full_scales[channel_indices]

    def _draw_dropouts(
        self,
        errors: NDArray[np.void],
        draws: _Draws,
        is_present: NDArray[np.bool_],
        channels: tuple[str, ...],
    ) -> None:
        names = np.array(channels)
        selected_names = names[(draws.draw_scalar("dropout channel") * len(names)).astype(int)]
        extent = (draws.draw_scalar("dropout extent") * 3).astype(int)[:, None]
        is_same_set = np.strings.slice(selected_names, -1)[:, None] == np.strings.slice(names, -1)
        modes = (draws.draw_scalar("dropout mode") * len(DropoutMode)).astype(int)
        errors["dropout_mode"] = modes
        # One channel, one three-phase set, or all. A slip in only some would be a lasting skew.
        errors["dropout_channels"] = np.choose(extent, [selected_names[:, None] == names, is_same_set, True])
        errors["dropout_channels"] |= (modes == DropoutMode.SLIP)[:, None]
        duration_s = self.effects.dropout.max_ms / 1000 * (1 - draws.draw_scalar("dropout length"))
        errors["dropout_duration_s"] = is_present * duration_s
        errors["dropout_before_filter"] = draws.draw_scalar("dropout stage") < 0.5


@dataclass(frozen=True)
class _Draws:
    """Uniform values in [0, 1) that depend only on each event's key and on the name of the draw."""

    keys: NDArray[np.uint64]

    def draw_scalar(self, name: str) -> NDArray[np.float64]:
        return draw_uniform(self.keys, f"chain {name}")

    def draw_vector(self, name: str, length: int) -> NDArray[np.float64]:
        offsets = np.arange(length, dtype=np.uint64) * np.uint64(0xD1B54A32D192ED03)
        return draw_uniform(self.keys[:, None] ^ offsets, f"chain {name}")


def _compute_start_s(
    events: Events, fraction: NDArray[np.float64], is_near: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return a time in each of `events`: around inception if `is_near`, or anywhere after the first cycle."""
    first_cycle, last_cycle = _DECISION_CYCLES
    earliest_s = _UNDISTURBED_CYCLES / events.frequency_hz
    near_s = events.inception_s + (first_cycle + fraction * (last_cycle - first_cycle)) / events.frequency_hz
    anywhere_s = earliest_s + fraction * np.maximum(events.duration_s - earliest_s, 0)
    return np.where(is_near & (near_s >= earliest_s), near_s, anywhere_s)


def read_measuring_chain(
    section: Mapping[str, Any],
    settings: Settings,
    location: str,
    *,
    is_type_test: bool = False,
    adc_bits: int | None = None,
    full_scale: Mapping[str, float] | None = None,
) -> MeasuringChain | None:
    """Return the chain of the `[measuring_chain]` `section`, or None if it is disabled.

    `adc_bits` and `full_scale` are the values that the study's `[acquisition]` states.
    """
    location, values = f"{location}: measuring_chain", dict(section)
    enabled = values.pop("enabled", None)
    if not isinstance(enabled, bool | None):
        raise InputError(f"{location}.enabled: must be true or false, not {enabled!r}.")
    if is_type_test and enabled is None and values:
        raise InputError(f"{location}: a type test has no measuring chain unless it sets enabled = true.")
    for name, effect in values.items():
        if isinstance(effect, bool):
            values[name] = {} if effect else {"share": 0}
        elif isinstance(effect, dict):
            values[name] = {
                key: evaluate_constant(rule, settings, f"{location}.{name}.{key}")
                for key, rule in effect.items()
            }
        else:
            raise InputError(f"{location}: {name}: must be false, or a table such as {{ share = 0.5 }}.")
    effects = validate_model(Effects, values, location)
    if enabled is False or (is_type_test and not enabled):
        return None
    return MeasuringChain(effects, adc_bits or DEFAULT_ADC_BITS, full_scale or {}, bool(enabled))


def is_stored_without_chain(study_path: Path) -> bool:
    """Return whether `study_path` is the stored study of a run that had no measuring chain.

    A run from before the chain existed then still reproduces its shots from its own inputs.
    """
    manifest_path = study_path.absolute().parent.parent / "run.json"
    if study_path.absolute().parts[-2:] != ("inputs", "study.toml") or not manifest_path.is_file():
        return False
    try:
        provenance = json.loads(read_bytes(manifest_path, _MAX_MANIFEST_BYTES))["origin"]["provenance"]
        return "measuring_chain" not in provenance
    except KeyError, TypeError, ValueError:
        return False
