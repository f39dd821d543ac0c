"""Control of a bench's generators and trip sensor as a group: identify, load, trigger and switch off."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import serial

from rig.bench.analog.bursts import Burst, Channel
from rig.bench.analog.clock import Clock, HostClock
from rig.bench.analog.contacts import SensorSetup
from rig.bench.analog.drivers import Thresholds, Waveform
from rig.bench.analog.drivers.interface import MultiContactSensor, TripSensor
from rig.bench.analog.drivers.modem_line import ModemLine, Port
from rig.bench.analog.link import Link
from rig.bench.analog.sensors import Closings, Sensor
from rig.bench.analog.setup import BenchSetup
from rig.errors import RigError
from rig.events import TRIP
from rig.shutdown import defer_signals, defer_suspend

_RESET_POLL_S = 0.02
_ZERO_WAVEFORM_POINTS = 64


@dataclass(frozen=True)
class Endpoints:
    """The instrument addresses and the clock of a physical or a virtual bench."""

    clock: Clock
    generators: Mapping[str, str]
    #: By the first output that each observes.
    sensors: Mapping[str, str]
    open_port: Callable[[], Port]

    @classmethod
    def from_setup(cls, setup: BenchSetup) -> Self:
        bench_file = setup.file
        return cls(
            HostClock(),
            {name: unit.address or "" for name, unit in bench_file.generators.items()},
            {sensor.contacts[0].output: sensor.address for sensor in setup.sensors},
            lambda: serial.serial_for_url(bench_file.trip.port or "", exclusive=True),
        )


class Instruments:
    """The drivers of one bench.

    `create_link` takes a display name and an address. Construction sends nothing.
    """

    def __init__(
        self, setup: BenchSetup, endpoints: Endpoints, create_link: Callable[[str, str], Link]
    ) -> None:
        self.setup, self.clock = setup, endpoints.clock
        # The leader is first, so that a spurious edge during its set-up finds no follower armed.
        self.generators = {
            name: setup.generator_drivers[name](
                create_link(f"generator {name}", endpoints.generators[name]),
                setup.list_outputs(name),
                name == setup.leader,
            )
            for name in sorted(setup.file.generators, key=lambda name: name != setup.leader)
        }
        sections = setup.file.generators
        self._expected_models = {
            f"generator {name}": (unit.link, sections[name].model, sections[name].calibrated)
            for name, unit in self.generators.items()
        }
        self.sensors = [self._create_sensor(sensor, endpoints, create_link) for sensor in setup.sensors]
        self._identities: dict[str, str] = {}
        self._enabled_generators: set[str] = set()
        self._last_burst_end_s = self.clock.now()

    def _create_sensor(
        self, setup: SensorSetup, endpoints: Endpoints, create_link: Callable[[str, str], Link]
    ) -> Sensor:
        trip, (first, *others) = self.setup.file.trip, setup.contacts
        name, address = f"{setup.label} {setup.model}", endpoints.sensors[first.output]
        closed_is_high = first.section.closed == "high"
        driver: TripSensor
        if setup.driver:
            link = create_link(name, address)
            driver = setup.driver(link, Thresholds(trip.start_level_v, first.section.level_v, closed_is_high))
            self._expected_models[setup.label] = (link, setup.model, setup.calibrated)
        else:
            driver = ModemLine(
                f"{name} ({address})",
                endpoints.open_port,
                trip.line,
                closed_is_high,
                trip.latency_s,
                self.clock,
            )
        for contact in others:
            assert isinstance(driver, MultiContactSensor)
            driver.add_contact(contact.terminal, contact.section.level_v, contact.section.closed == "high")
        return Sensor(f"{name} ({address})", driver, setup.contacts)

    def find_sensor(self, output: str) -> Sensor | None:
        """Return the sensor that observes `output`, if any."""
        return next(
            (
                sensor
                for sensor in self.sensors
                if any(contact.output == output for contact in sensor.contacts)
            ),
            None,
        )

    @property
    def sensor(self) -> TripSensor | None:
        """The driver that observes `trip`."""
        return self.sensors[0].driver if self.sensors else None

    @property
    def sensor_name(self) -> str:
        return self.sensors[0].name if self.sensors else "the device"

    def read_identities(self) -> dict[str, str]:
        """Query each instrument's identity, and raise RigError if its model is not the expected one."""
        for key, (link, model, calibrated) in self._expected_models.items():
            reply = link.ask("*IDN?")
            if [field.strip().upper() for field in reply.split(",")[1:2]] != [model.upper()]:
                raise link.make_error(f"is {reply[:100]!r}, but {self.setup.location} expects a {model}")
            identity = reply + (f", calibrated {calibrated}" if calibrated else ", no calibration date given")
            if self._identities.setdefault(key, identity) != identity:
                raise link.make_error(f"was {self._identities[key]} and is now {identity}")
        modem_identity = {"trip sensor": self.sensor_name} if isinstance(self.sensor, ModemLine) else {}
        return self._identities | modem_identity

    def reset_all(self) -> None:
        # The leader is last: a killed run leaves followers on, and a reset may emit a trigger edge.
        for generator in reversed(self.generators.values()):
            generator.prepare()
        for sensor in self.sensors:
            sensor.driver.prepare()

    def reconnect_all(self) -> None:
        self.close()
        self.read_identities()
        self.reset_all()

    def load_burst(self, channels: Sequence[Channel], burst: Burst) -> None:
        self.disable_outputs()
        waveforms_by_output = {
            (channel.signal.generator, channel.signal.output): burst.waveforms[channel.name]
            for channel in channels
        }
        zero_waveform = Waveform(
            np.zeros(_ZERO_WAVEFORM_POINTS), 0.005, burst.waveforms[channels[0].name].rate_hz
        )
        for name, generator in self.generators.items():
            for output in generator.outputs:
                generator.load(output, waveforms_by_output.get((name, output), zero_waveform))

    def wait_for_relay_reset(self) -> None:
        """Wait for `rest_s`, then up to `trip.reset_s` for every contact to open."""
        self.clock.sleep(max(0.0, self._last_burst_end_s + self.setup.rest_s - self.clock.now()))
        reset_s = self.setup.file.trip.reset_s
        deadline_s = self.clock.now() + reset_s
        for sensor in self.sensors:
            while output := sensor.find_closed_output():
                if self.clock.now() >= deadline_s:
                    closed_key = "trip.closed" if output == TRIP else f"outputs.{output}.closed"
                    raise RigError(
                        f"{sensor.name}: the {output} contact is still closed after {reset_s:g} s with no "
                        f"signal. The {output} wire is stuck, or the relay does not reset: check for a "
                        f"latch, an undervoltage element, and {closed_key} and trip.reset_s."
                    )
                self.clock.sleep(_RESET_POLL_S)

    def play_burst(self, window_s: float) -> Closings:
        """Play the loaded burst and capture the contacts for `window_s`. Outputs are on only in this call."""
        with defer_suspend():
            try:
                self.start_burst(window_s)
                closings = self.read_closings(window_s)
            except BaseException as error:
                self.disable_outputs(error)
                raise
            self.disable_outputs()
        return closings

    def start_burst(self, window_s: float) -> None:
        for name, generator in self.generators.items():
            self._enabled_generators.add(name)
            generator.switch(True)
        self.clock.wait_for_instrument(max(unit.output_delay_s for unit in self.generators.values()))
        self.arm_sensors(window_s)
        next(iter(self.generators.values())).fire()

    def arm_sensors(self, window_s: float) -> None:
        # A modem line can only be the first, and it takes the time of arming as that of the start edge.
        for sensor in reversed(self.sensors):
            sensor.arm_capture(window_s)

    def read_closings(self, window_s: float) -> Closings:
        """Wait for `window_s`, and return the first closing of each observed output."""
        if not self.sensors:
            self.clock.sleep(window_s)
        return {
            name: closing
            for sensor in self.sensors
            for name, closing in sensor.read_closings(window_s).items()
        }

    def disable_outputs(self, cause: BaseException | None = None) -> None:
        """Switch every generator off, even if one fails. `cause` is the exception that ended the shot."""
        with defer_signals():
            self._disable_generators(cause)

    def _disable_generators(self, cause: BaseException | None) -> None:
        errors: list[str] = []
        for name in sorted(self._enabled_generators):
            # The second attempt uses a new connection.
            for _ in range(2):
                try:
                    self.generators[name].switch(False)
                except RigError as error:
                    errors.append(str(error))
                else:
                    self._enabled_generators.discard(name)
                    break
            self._last_burst_end_s = self.clock.now()
        errors += (
            f"The outputs of generator {name} may still be on and idle. Switch them off by hand."
            for name in sorted(self._enabled_generators)
        )
        if self._enabled_generators or (errors and cause is None):
            if cause is None or isinstance(cause, Exception):
                raise RigError("\n".join(dict.fromkeys([str(cause), *errors] if cause else errors)))
            cause.add_note(errors[-1])  # Preserve the interrupt. `close` retries.

    def close(self) -> None:
        try:
            self.disable_outputs()
        finally:
            for link, _, _ in self._expected_models.values():
                link.close()
            if isinstance(self.sensor, ModemLine):
                self.sensor.close()
