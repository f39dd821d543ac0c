"""A user's code as a relay under test: its inputs, settings and acquisition chain."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import TRIP
from rig.relay.code.interface import Algorithm, AlgorithmConfiguration, RelaySource, SettingValue
from rig.relay.interface import SingleGroupRelay
from rig.relay.trace import RelayFaultError, ShotTrace
from rig.settings import Settings, apply_overrides
from rig.simulation.acquisition import FULL_SCALE_CODE, Acquisition
from rig.simulation.study import Study, StudyReference, load_study

_BOOLEAN_SPELLINGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_PROBE_CYCLES = 15


@dataclass(frozen=True, eq=False)
class CodeRelay(SingleGroupRelay):
    source: RelaySource = field(repr=False)
    configuration: AlgorithmConfiguration
    algorithm: Algorithm = field(repr=False)
    acquisition: Acquisition = field(repr=False)
    output_names: tuple[str, ...]
    default_bench: str = field(repr=False)

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def kind(self) -> str:
        return self.source.language

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.acquisition.channels

    @property
    def frequency_hz(self) -> float:
        return self.configuration.frequency_hz

    @property
    def settings(self) -> Settings:
        return self.configuration.settings

    def get_stored_files(self, stem: str) -> Mapping[str, bytes]:
        return {f"{stem}/{path}": content for path, content in self.source.source_files.items()}

    def process_shots(
        self, codes: NDArray[np.int16], group: int = 0, with_signals: bool = False, until_trip: bool = False
    ) -> Iterator[ShotTrace]:
        inputs = codes * (np.array(list(self.acquisition.full_scale.values())) / FULL_SCALE_CODE)
        output_names = set(self.output_names)
        for trace in self.algorithm.process_shots(inputs, with_signals):
            if trace.outputs.keys() != output_names:
                raise InputError(
                    f"{self.name}: returned the outputs {', '.join(trace.outputs)}, but earlier "
                    f"{', '.join(self.output_names)}. Return every output in every shot, as a boolean."
                )
            yield trace


@dataclass(frozen=True)
class CodeRelayFactory:
    source: RelaySource
    default_bench: str
    #: The study whose `[acquisition]` applies if the tested study has none, as a type-test suite.
    acquisition_study: StudyReference | None = None

    @property
    def default_settings(self) -> Mapping[str, SettingValue | None]:
        return self.source.default_settings

    @property
    def default_study(self) -> str:
        has_windings = any(name.lower().startswith("hv_") for name in self.source.input_names or ())
        return "transformer" if has_windings else "line-tap"

    def build_relay(self, overrides: Settings, study: Study | None) -> CodeRelay:
        assert study
        acquisition = self._select_inputs(study)
        configuration = AlgorithmConfiguration(
            input_names=acquisition.channels,
            rate_hz=acquisition.rate_hz,
            frequency_hz=float(study.settings["frequency_hz"]),
            settings={
                name: self._convert_setting(name, overrides, study.settings) for name in self.default_settings
            },
        )
        algorithm = self.source.create_algorithm(configuration)
        output_names = self.source.output_names or _probe_outputs(algorithm, acquisition, configuration)
        return CodeRelay(
            source=self.source,
            configuration=configuration,
            algorithm=algorithm,
            acquisition=acquisition,
            output_names=(TRIP, *(name for name in output_names if name != TRIP)),
            default_bench=self.default_bench,
        )

    def _select_inputs(self, study: Study) -> Acquisition:
        """Return the acquisition chain of `study`, reduced to the relay's inputs in their order."""
        settings = study.settings
        if not study.has_acquisition:
            study = load_study(self.acquisition_study or self.default_study)
        acquisition = study.acquisition.resolve_settings({**study.settings, **settings}, study.location)
        channel_by_name = {channel.lower(): channel for channel in acquisition.channels}
        full_scale = {}
        for name in self.source.input_names or acquisition.channels:
            if name.lower() not in channel_by_name:
                raise InputError(
                    f"{self.source.name}: takes the input {name}, but [acquisition] in {study.location} has "
                    f"{', '.join(acquisition.channels)}. Rename the input, or add it to full_scale."
                )
            channel = channel_by_name[name.lower()]
            full_scale[channel] = acquisition.full_scale[channel]
        return acquisition.model_copy(update={"full_scale": full_scale})

    def _convert_setting(self, name: str, overrides: Settings, study_settings: Settings) -> SettingValue:
        """Return the setting `name` in the type of its default. Without a default, the study's applies."""
        default, location = self.default_settings[name], self.source.name
        value = overrides.get(name, study_settings.get(name) if default is None else default)
        if value is None:
            raise InputError(f"{location}: the setting {name} has no default. Give --set {name}=VALUE.")
        if name not in overrides:
            return value
        if isinstance(default, bool):
            if str(value).lower() not in _BOOLEAN_SPELLINGS:
                raise InputError(f"{location}: the setting {name} must be true or false, not {value!r}.")
            return _BOOLEAN_SPELLINGS[str(value).lower()]
        try:
            converted = apply_overrides({name: 0.0 if default is None else default}, {name: value}, location)[
                name
            ]
        except InputError:
            if default is None:
                return value
            raise
        # A count must stay an int to index or to repeat, and `pickup_a=900` must still accept 912.5.
        is_count = not isinstance(default, float | str) and float(converted).is_integer()
        return int(converted) if is_count else converted


def _probe_outputs(
    algorithm: Algorithm, acquisition: Acquisition, configuration: AlgorithmConfiguration
) -> tuple[str, ...]:
    """Return the outputs that `algorithm` gives on a synthetic three-phase load followed by a fault."""
    angle = 2 * math.pi * np.arange(0, _PROBE_CYCLES, configuration.frequency_hz / acquisition.rate_hz)
    is_faulted = angle > 2 * math.pi * _PROBE_CYCLES / 3
    columns = []
    for name, full_scale in acquisition.full_scale.items():
        is_voltage = name.rpartition("_")[2].startswith("v")
        level = np.where(is_faulted, 0.2, 0.5) if is_voltage else np.where(is_faulted, 0.3, 0.005)
        columns.append(full_scale * level * np.sin(angle + 0.3 - 2 * math.pi / 3 * "abc".find(name[-1])))
    # A relay that fails here fails on a shot too, where the report can name that shot.
    with suppress(RelayFaultError):
        return tuple(next(algorithm.process_shots(np.column_stack(columns)[None], False)).outputs)
    return (TRIP,)
