"""A complete bench in simulated time: loopback instruments, cables, amplifiers and the relay."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from rig.bench.analog.bursts import Channel
from rig.bench.analog.contacts import SensorSetup
from rig.bench.analog.drivers import Keysight33500, Keysight53200, RigolDG1000Z, RigolDS1000Z
from rig.bench.analog.drivers.interface import Terminal
from rig.bench.analog.instruments import Endpoints
from rig.bench.analog.sections import SOURCE_OHM
from rig.bench.analog.setup import BenchSetup
from rig.bench.analog.target import Target
from rig.bench.analog.virtual.generators import Simulated33500, SimulatedDG1000Z, SimulatedGenerator
from rig.bench.analog.virtual.relays import RATE_HZ, AnalogInputs, BlackBox, SimulatedRelay, StreamedPins
from rig.bench.analog.virtual.scpi import Instrument, Server
from rig.bench.analog.virtual.sensors import Simulated53200, SimulatedDS1000Z, SimulatedModemPort
from rig.bench.analog.virtual.wires import ContactWire, Wires
from rig.errors import InputError
from rig.events import TRIP

_STEPS_PER_BLOCK = 50_000


class VirtualBench:
    """The bench file's wiring, modified by `wires.wiring_faults`.

    Time advances only while the caller waits.
    """

    def __init__(self, setup: BenchSetup) -> None:
        bench_file = setup.file
        assert bench_file.virtual
        self._setup = setup
        self.wires = Wires(bench_file.virtual, {TRIP: bench_file.trip, **bench_file.outputs})
        self.wires.advance_time = self.sleep
        self.generators = {name: self._create_generator(name) for name in bench_file.generators}
        #: The instruments, by the first output that each observes.
        self.sensors = {
            sensor.contacts[0].output: self._create_sensor(sensor)
            for sensor in setup.sensors
            if sensor.driver
        }
        self._channels: Sequence[Channel] = ()
        self._relay: SimulatedRelay | None = None
        self._on_time_step: Callable[[], None] | None = None
        self.wires.listeners |= {name: unit.handle_trigger for name, unit in self.generators.items()}
        self.wires.listeners["sensor"] = self._trigger_sensors
        self._servers: list[Server] = []
        self.endpoints = Endpoints(
            self,
            {name: self._start_server(unit) for name, unit in self.generators.items()},
            {TRIP: "simulated"} | {name: self._start_server(unit) for name, unit in self.sensors.items()},
            lambda: SimulatedModemPort(self._get_contact_wires(setup.sensors[0])),
        )

    def connect_relay(self, channels: Sequence[Channel], target: Target | None) -> None:
        """Connect the relay, with one channel for each of its analog inputs."""
        self._channels = channels
        if target:
            self._relay = (AnalogInputs if channels else StreamedPins)(target, self.wires)
        elif section := self.wires.wiring_faults.relay:
            self._relay = BlackBox(section, [channel.name for channel in channels], self.wires)

    def now(self) -> float:
        return self.wires.now_s

    def sleep(self, seconds: float) -> None:
        step_count = math.ceil(seconds * RATE_HZ - 1e-6)
        with self.wires.lock:
            for first_step in range(0, max(step_count, 1), _STEPS_PER_BLOCK):
                block_length = min(step_count - first_step, _STEPS_PER_BLOCK)
                if self._relay:
                    self._relay.process_inputs(
                        self.compute_primary_values(self.now() + (np.arange(block_length) + 0.5) / RATE_HZ)
                    )
                self.wires.now_s += block_length / RATE_HZ
                if self._on_time_step:
                    self._on_time_step()

    def wait_for_instrument(self, seconds: float) -> None:
        # Only a black box runs during the wait, or an input filter that settles to an offset. Neither needs
        # samples while every output is off.
        is_running = isinstance(self._relay, BlackBox) or any(item.signal.idle_v for item in self._channels)
        if is_running and any(unit.outputs_on for unit in self.generators.values()):
            self.sleep(seconds)
        else:
            with self.wires.lock:
                self.wires.now_s += seconds

    @contextmanager
    def call_periodically(self, callback: Callable[[], None], interval_s: float) -> Iterator[None]:
        last_call_s = self.now()

        def call_if_due() -> None:
            nonlocal last_call_s
            if self.now() - last_call_s >= interval_s:
                last_call_s = self.now()
                callback()

        self._on_time_step = call_if_due
        try:
            yield
        finally:
            self._on_time_step = None

    def compute_primary_values(self, time_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the primary amperes and volts that the relay measures at `time_s`, shaped (input, time)."""
        wiring_faults, signals = self.wires.wiring_faults, self._setup.file.signals
        first, second = wiring_faults.swap or ("", "")
        values = np.zeros((len(self._channels), len(time_s)))
        for row, channel in zip(values, self._channels, strict=True):
            key = {first: second, second: first}.get(channel.key, channel.key)
            signal = signals[key]
            delay_s = signal.delay_s + wiring_faults.delay_s.get(key, 0.0)
            source_v = self.generators[signal.generator].compute_volts(signal.output, time_s - delay_s)
            terminal_fraction = signal.load_ohm / (signal.load_ohm + SOURCE_OHM) if signal.load_ohm else 1.0
            amplifier = signal.gain * signal.polarity * wiring_faults.gain.get(key, 1.0)
            # The relay reads zero at the level that the bench file gives its input.
            zero = channel.signal.idle_v * channel.signal.transfer
            row[:] = (source_v * terminal_fraction * amplifier - zero) * channel.ratio
        return values

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def _start_server(self, instrument: Instrument) -> str:
        self._servers.append(Server(instrument, self.wires.lock))
        return self._servers[-1].address

    def _create_generator(self, name: str) -> SimulatedGenerator:
        model = self._setup.file.generators[name].model
        if model in Keysight33500.models:
            max_points, bits = (1_000_000, 16) if model.endswith("B") else (4_000_000, 14)
            identity = f"Agilent Technologies,{model},SIMULATED,2.09"
            return Simulated33500(identity, int(model[4]), max_points, bits, self.wires)
        if model in RigolDG1000Z.models:
            max_points = 2_000_000 if model == "DG1022Z" else 8_000_000
            return SimulatedDG1000Z(
                f"Rigol Technologies,{model},SIMULATED,03.01.12  ", 2, max_points, 14, self.wires
            )
        raise self._make_unsupported_error(model)

    def _create_sensor(self, setup: SensorSetup) -> Simulated53200 | SimulatedDS1000Z:
        if setup.model in Keysight53200.models:
            return Simulated53200(setup.model, self.wires, self._get_contact_wires(setup))
        if setup.model in RigolDS1000Z.models:
            return SimulatedDS1000Z(setup.model, self.wires, self._get_contact_wires(setup))
        raise self._make_unsupported_error(setup.model)

    def _get_contact_wires(self, setup: SensorSetup) -> dict[Terminal, ContactWire]:
        return {contact.terminal: self.wires.contacts[contact.output] for contact in setup.contacts}

    def _trigger_sensors(self, at_s: float) -> None:
        for sensor in self.sensors.values():
            sensor.handle_trigger(at_s)

    def _make_unsupported_error(self, model: str) -> InputError:
        return InputError(f"{self._setup.location}: [virtual] has no simulation of the {model}.")
