"""A bench file with its drivers and defaults resolved. Nothing here connects to an instrument."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from rig.bench.analog.contacts import SensorSetup, assign_sensors
from rig.bench.analog.drivers import Capacity, Generator, find_driver
from rig.bench.analog.sections import BenchFile
from rig.bench.pinouts import PINOUTS, Pinout
from rig.errors import InputError
from rig.events import TRIP, Events

_BLACK_BOX_PREFAULT_S = 1.0
_BLACK_BOX_REST_S = 0.1


@dataclass(frozen=True)
class BenchSetup:
    #: The name of the bench file in error messages.
    location: str
    file: BenchFile
    generator_drivers: Mapping[str, type[Generator]]
    #: The first observes `trip`. There are none if the device reports that.
    sensors: tuple[SensorSetup, ...]

    @classmethod
    def from_bench_file(cls, location: str, file: BenchFile) -> Self:
        drivers = {
            name: find_driver(Generator, unit.model, f"{location}: generators.{name}.model")  # type: ignore[type-abstract]
            for name, unit in file.generators.items()
        }
        setup = cls(location, file, drivers, assign_sensors(location, file))
        for name, signal in file.signals.items():
            if signal.output > (output_count := setup.get_capacity(signal.generator).outputs):
                raise InputError(
                    f"{location}: signals.{name}.output: is {signal.output}, but generator "
                    f"{signal.generator} ({file.generators[signal.generator].model}) has only {output_count}."
                )
            if signal.idle_v and not drivers[signal.generator].supports_offset:
                raise InputError(
                    f"{location}: signals.{name}.offset_v: the driver of the "
                    f"{file.generators[signal.generator].model} applies no offset."
                )
        return setup

    @property
    def pinout(self) -> Pinout | None:
        """That of the board that the bench file names; None for any other relay."""
        return PINOUTS.get(self.file.device.board_name or "") if self.file.device else None

    def select_pinout(self, device_name: str) -> Pinout | None:
        """Return the pinout of the connected device, which reports `device_name`."""
        reported = PINOUTS.get(device_name)
        if reported and self.pinout not in (None, reported):
            raise InputError(
                f"{self.location}: device.board names another board than the {device_name} that is "
                "connected. No output was switched on."
            )
        return reported or self.pinout

    def get_capacity(self, generator: str) -> Capacity:
        return self.generator_drivers[generator].models[self.file.generators[generator].model]

    def list_outputs(self, generator: str) -> list[int]:
        """Return the outputs of `generator` that are in use.

        A leader without signals needs output 1 to trigger.
        """
        return sorted(
            signal.output for signal in self.file.signals.values() if signal.generator == generator
        ) or [1]

    @property
    def leader(self) -> str | None:
        return self.file.trigger.leader if self.file.trigger else None

    @property
    def prefault_s(self) -> float:
        return self._apply_default(self.file.prefault_s, _BLACK_BOX_PREFAULT_S)

    @property
    def rest_s(self) -> float:
        return self._apply_default(self.file.rest_s, _BLACK_BOX_REST_S)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs that the bench file wires to a sensor."""
        return (TRIP, *self.file.outputs)

    def validate_expectations(self, events: Events) -> None:
        """Raise InputError if `events` need an edge of a black box that its sensor does not record."""
        if self.file.device or not events.listed_outputs:
            return
        required = set()
        for name, expectations in events.listed_outputs.items():
            for expectation in filter(None, expectations):
                required |= {name.lower()} if expectation.is_sequence else set()
                references = filter(None, (window.after for window in expectation.windows))
                required |= {
                    edge.output.lower() for edge in references if edge.number > 1 or not edge.is_rising
                }
        for sensor in self.sensors:
            if not sensor.records_every_edge and (output := sensor.contacts[0].output).lower() in required:
                raise InputError(
                    f"{self.location}: the {sensor.model} times only the first closing of {output}, but the "
                    "events evaluate later edges. Observe it with an oscilloscope or a modem line."
                )

    def _apply_default(self, configured_s: float | None, black_box_default_s: float) -> float:
        if configured_s is not None:
            return configured_s
        # A device clears its state for each shot, and its events include the prefault that it needs.
        return 0.0 if self.file.device else black_box_default_s
