"""Every connection of a bench with instruments, with its scale factors and voltages, for the wiring sheet."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rig.bench.analog.bursts import BurstBuilder, Channel
from rig.bench.analog.contacts import Contact, SensorSetup
from rig.bench.analog.description import InstrumentedDescription
from rig.bench.analog.input_stage import (
    LowPassFilter,
    ScalingNetwork,
    design_low_pass_filter,
    design_scaling_network,
)
from rig.bench.analog.sections import SOURCE_OHM
from rig.bench.analog.setup import BenchSetup
from rig.bench.interface import BenchDescription
from rig.bench.pinouts import LOGIC_V, Pinout
from rig.errors import InputError
from rig.events import TRIP, get_input_unit
from rig.relay.interface import RelayUnderTest
from rig.simulation.acquisition import Acquisition, AcquisitionRule

_DEFAULT_FREQUENCY_HZ = 50.0


class Terminal(NamedTuple):
    unit: str
    connector: str

    def __str__(self) -> str:
        return f"{self.unit}: {self.connector}"


@dataclass(frozen=True)
class Connection:
    signal: str
    source: Terminal
    destination: Terminal
    note: str = ""


@dataclass(frozen=True)
class SignalPath:
    """One analog signal. Generator voltages are into an open circuit."""

    connection: Connection
    #: The primary amperes or volts for one volt of the generator; None if they follow an unknown table.
    primary_per_v: float | None
    primary_unit: str
    offset_v: float
    limit_v: float
    #: The largest swing of the generator around `offset_v`.
    max_amplitude_v: float
    #: The generator's swing at the relay's full scale, if that is known.
    full_scale_amplitude_v: float | None
    #: The range at the pin or terminal under `max_amplitude_v`, in `input_unit`.
    input_range: tuple[float, float]
    input_unit: str
    rating_v: tuple[float, float] | None
    #: What stands between the generator and the relay, in order.
    stages: tuple[str, ...]
    #: A passive divider for a `gain` below 1, the input stage's network, and the anti-alias filter.
    divider: ScalingNetwork | None
    network: ScalingNetwork | None
    low_pass: LowPassFilter | None


@dataclass(frozen=True)
class WiringPlan:
    bench: str
    relay: str
    pinout: Pinout | None
    signals: tuple[SignalPath, ...]
    triggers: tuple[Connection, ...]
    contacts: tuple[Connection, ...]
    #: The host's links, and those to an external converter.
    links: tuple[Connection, ...]
    notes: tuple[str, ...]


class _Planner:
    def __init__(self, setup: BenchSetup, relay: RelayUnderTest | None) -> None:
        self.setup, self.file, self.relay, self.pinout = setup, setup.file, relay, setup.pinout
        self.relay_unit = self.pinout.title if self.pinout else "Device" if self.file.device else "Relay"

    def get_generator_unit(self, name: str) -> str:
        return f"Generator {name} ({self.file.generators[name].model})"

    def get_sensor_unit(self, sensor: SensorSetup) -> str:
        return f"{sensor.label[0].upper()}{sensor.label[1:]} ({sensor.model})"

    def select_acquisition(self) -> Acquisition | None:
        """Return the relay's chain, or for numbered signals without a table the default one of unit scale."""
        if self.relay or not self.file.device:
            return self.relay.acquisition if self.relay else None
        if any(signal.ratio or not key.isdecimal() for key, signal in self.file.signals.items()):
            raise InputError(
                f"{self.setup.location}: its signals' order and scales follow a table. Give --table."
            )
        rule = AcquisitionRule(full_scale={f"input {n}": 1.0 for n in range(1, len(self.file.signals) + 1)})
        return rule.resolve_settings({"frequency_hz": _DEFAULT_FREQUENCY_HZ}, self.setup.location)

    def iter_signal_paths(self) -> Iterator[SignalPath]:
        if self.file.signals:
            builder = BurstBuilder(self.setup, self.select_acquisition(), self.pinout)
            for number, channel in enumerate(builder.channels, 1):
                yield self._build_signal_path(builder, channel, number)

    def _build_signal_path(self, builder: BurstBuilder, channel: Channel, number: int) -> SignalPath:
        signal, pin, acquisition = channel.signal, builder.pins.get(channel.name), builder.acquisition
        unit, amplitude_v = get_input_unit(channel.name), builder.get_max_amplitude_v(channel)
        is_voltage_input = bool(acquisition) or unit == "V"
        stages, divider, network = [], None, None
        if signal.gain < 1 and signal.polarity == 1 and is_voltage_input and not signal.load_ohm:
            divider = design_scaling_network(signal.gain, 0.0, SOURCE_OHM)
            stages.append(f"divider, {signal.gain:g} V/V")
        elif signal.gain != 1 or signal.polarity != 1:
            gain_unit = "V" if is_voltage_input else "A"
            stages.append(f"amplifier, {signal.gain * signal.polarity:g} {gain_unit}/V")
        if signal.load_ohm:
            stages.insert(0, f"{signal.load_ohm:g} \u03a9 load")
        if pin and pin.has_input_stage:
            network = design_scaling_network(
                pin.stage_gain, pin.converter.zero_v, 0 if stages else SOURCE_OHM
            )
            stages.append(f"input stage, {pin.stage_gain:.3g} V/V + {pin.converter.zero_v:g} V")
        if acquisition:
            stages.append(f"filter, {acquisition.cutoff_hz:g} Hz")
        if pin and not pin.has_input_stage:
            # A burst beyond the pin's rating is rejected.
            headroom_v = min(
                pin.converter.max_v - pin.converter.zero_v, pin.converter.zero_v - pin.converter.min_v
            )
            amplitude_v = min(amplitude_v, headroom_v / abs(signal.transfer))
        centre, swing = signal.idle_v * signal.transfer, amplitude_v * abs(signal.transfer)
        connector = pin.name if pin else f"analog input {number}" if acquisition else f"input {channel.name}"
        return SignalPath(
            Connection(
                channel.name,
                Terminal(self.get_generator_unit(signal.generator), f"output {signal.output}"),
                Terminal(self.relay_unit, connector),
                "; ".join(stages) or "direct",
            ),
            primary_per_v=None if acquisition and not self.relay else 1 / channel.volts_per_unit,
            primary_unit=unit,
            offset_v=signal.idle_v,
            limit_v=builder.get_limit_v(channel),
            max_amplitude_v=amplitude_v,
            full_scale_amplitude_v=acquisition.full_scale[channel.name] * abs(channel.volts_per_unit)
            if acquisition
            else None,
            input_range=pin.compute_range_v(amplitude_v) if pin else (centre - swing, centre + swing),
            input_unit="V" if is_voltage_input else "A",
            rating_v=(pin.converter.min_v, pin.converter.max_v) if pin else None,
            stages=tuple(stages),
            divider=divider,
            network=network,
            low_pass=design_low_pass_filter(acquisition.cutoff_hz) if acquisition else None,
        )

    def iter_triggers(self) -> Iterator[Connection]:
        setup, pinout = self.setup, self.pinout
        source = Terminal(self.relay_unit, pinout.marker if pinout else "inception marker")
        connectors = [
            Terminal(self.get_generator_unit(name), connector)
            for name in sorted(self.file.generators, key=lambda name: name != setup.leader)
            for connector in setup.generator_drivers[name].list_trigger_connectors(setup.list_outputs(name))
        ]
        if connectors:
            source = connectors[0]
            yield from (Connection("trigger", source, terminal, "rising edge") for terminal in connectors[1:])
            if self.file.device:
                sync = Terminal(self.relay_unit, pinout.sync if pinout else "sync input")
                yield Connection("trigger", source, sync, f"at most {LOGIC_V:g} V: measure the edge first")
        for sensor in setup.sensors:
            if sensor.driver:
                terminal = Terminal(self.get_sensor_unit(sensor), "input 1")
                yield Connection("trigger", source, terminal, f"threshold {self.file.trip.start_level_v:g} V")

    def iter_contacts(self) -> Iterator[Connection]:
        for sensor in self.setup.sensors:
            for contact in sensor.contacts:
                section = contact.section
                if sensor.driver:
                    connector = f"input {contact.terminal}"
                    note = f"closed is {section.closed}, threshold {section.level_v:g} V"
                else:
                    connector, note = str(contact.terminal).upper(), "a dry contact from RTS to this line"
                if section.delay_s:
                    note += f"; through an isolator of {1e3 * section.delay_s:g} ms"
                yield Connection(
                    contact.output,
                    Terminal(self.relay_unit, self._get_output_connector(contact)),
                    Terminal(self.get_sensor_unit(sensor), connector),
                    note,
                )

    def _get_output_connector(self, contact: Contact) -> str:
        if not self.file.device:
            return f"{contact.output} contact"
        if self.pinout is None:
            return f"{contact.output} pin"
        output_names = self.relay.output_names if self.relay else (TRIP,)
        if contact.output not in output_names:
            raise InputError(
                f"{self.setup.location}: outputs.{contact.output}: its pin follows the order of a table's "
                "outputs. Give --table with a table that has this output."
            )
        return self.pinout.outputs[output_names.index(contact.output)]

    def iter_links(self) -> Iterator[Connection]:
        addresses = {
            self.get_generator_unit(name): unit.address for name, unit in self.file.generators.items()
        }
        addresses |= {self.get_sensor_unit(sensor): sensor.address for sensor in self.setup.sensors}
        if self.file.device:
            addresses[self.relay_unit] = self.file.device.port
        for unit, address in addresses.items():
            yield Connection(
                "control",
                Terminal("Host", address or "simulated"),
                Terminal(unit, "serial port" if unit == self.relay_unit else "interface"),
            )
        for name, pin in self.pinout.converter_pins if self.pinout and self.file.signals else ():
            yield Connection("converter", Terminal(self.relay_unit, pin), Terminal("AD7606", name))

    def iter_notes(self) -> Iterator[str]:
        yield "Join all signal grounds. Isolate the trip circuit from any breaker and any station battery."
        if self.file.signals and self.pinout is None:
            yield (
                "rig knows no rating for this relay's inputs: set each limit_v from its manual."
                + (" For a supported board, give board under [device]." if self.file.device else "")
            )
        if self.file.signals and self.file.device and not self.relay:
            yield "No --table was given, so primary scales are omitted and the filter is the default one."
        if self.file.device and not self.setup.sensors:
            yield "The device times its own outputs, so they need no wire."
        if any(signal.idle_v for signal in self.file.signals.values()):
            yield "An offset is present only while the outputs are on. Between shots they are off."
        yield from self.pinout.notes if self.pinout else ()


def plan_wiring(bench: BenchDescription, relay: RelayUnderTest | None) -> WiringPlan:
    """Return the connections of `bench`. `relay` gives a device its inputs, scales and outputs."""
    if not isinstance(bench, InstrumentedDescription):
        raise InputError(
            f"{bench.name}: has no generator, counter or oscilloscope, so there is nothing to wire. "
            "`rig init --bench virtual-analog` writes a bench file that has."
        )
    planner = _Planner(bench.bind_relay(relay).setup if relay else bench.setup, relay)
    return WiringPlan(
        bench.name,
        planner.relay_unit,
        planner.pinout,
        tuple(planner.iter_signal_paths()),
        tuple(planner.iter_triggers()),
        tuple(planner.iter_contacts()),
        tuple(planner.iter_links()),
        tuple(planner.iter_notes()),
    )
