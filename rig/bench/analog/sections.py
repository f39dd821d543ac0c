"""The schema of a bench file with instruments. See docs/analog-bench.md."""

import datetime
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from pyvisa import rname

from rig.bench.connection import DeviceSection
from rig.bench.proofs import ProofSection
from rig.events import TRIP
from rig.expectations import OUTPUT_NAME
from rig.files import Section

DEVICE = "device"
MODEM_LINE = "modem-line"
#: The output impedance of every generator, regardless of its load setting.
SOURCE_OHM = 50.0
MAX_SIGNALS = 32
MAX_OUTPUTS = 16


def _parse_visa_address(text: str) -> str:
    try:
        return rname.to_canonical_name(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not a VISA address such as TCPIP::192.0.2.10::5025::SOCKET") from None


Address = Annotated[str, AfterValidator(_parse_visa_address)]
Positive = Annotated[float, Field(gt=0, le=1e9)]
Delay = Annotated[float, Field(ge=0, le=0.05)]


class GeneratorSection(Section):
    model: str
    address: Address | None = None
    calibrated: datetime.date | None = None


class SignalSection(Section):
    generator: str
    output: int = Field(ge=1)
    #: The maximum open-circuit peak voltage of the generator output.
    limit_v: Positive
    #: Primary amperes or volts for each one at the relay's input.
    ratio: Positive | None = None
    #: In place of `ratio`: the value at the device's input that it reads as full scale.
    full_scale_v: Positive | None = None
    #: Amperes or volts at the relay's input for each volt at the generator's terminals.
    gain: Positive = 1.0
    delay_s: Delay = 0.0
    #: -1 if the amplifier or the wiring inverts.
    polarity: Literal[1, -1] = 1
    #: The generator's load resistance. None is a high impedance.
    load_ohm: Positive | None = None
    #: The generator's open-circuit DC level. If it is given, no input stage shifts, scales or limits.
    offset_v: float | None = Field(None, ge=-10, le=10)
    #: Confirms that the wiring sheet's input stage is fitted, whose supply limits the voltage at the pin.
    input_stage: bool = False

    @property
    def idle_v(self) -> float:
        return self.offset_v or 0.0

    @property
    def transfer(self) -> float:
        """Amperes or volts at the relay's input for each open-circuit volt of the generator."""
        return self.polarity * self.gain / (1 + SOURCE_OHM / self.load_ohm if self.load_ohm else 1)

    @model_validator(mode="after")
    def _validate_scaling(self) -> Self:
        if (self.ratio is None) == (self.full_scale_v is None):
            raise ValueError("give either ratio or full_scale_v")
        if self.input_stage and self.offset_v is not None:
            raise ValueError("give offset_v or input_stage, not both: the input stage adds the offset")
        if abs(self.idle_v) >= self.limit_v:
            raise ValueError("limit_v includes offset_v, so it must be larger than that")
        return self


class TriggerSection(Section):
    #: The generator whose trigger output starts the others, the sensor and the device.
    leader: str


class ContactSection(Section):
    address: Address | None = None
    calibrated: datetime.date | None = None
    level_v: float = Field(1.5, ge=0.1, le=20)
    closed: Literal["high", "low"] = "high"
    #: The delay of an isolator between contact and sensor, subtracted from every measurement.
    delay_s: Delay = 0.0


class OutputSection(ContactSection):
    """The wiring of an output other than `trip`."""

    #: An instrument's model. None is the sensor of `trip`.
    sensor: str | None = None
    input: int = 2
    line: Literal["cts", "dsr", "cd"] | None = None

    @model_validator(mode="after")
    def _validate_sensor_keys(self) -> Self:
        if self.sensor in (DEVICE, MODEM_LINE):
            raise ValueError(f'only [trip] takes sensor = "{self.sensor}". Omit it to share that sensor')
        if self.sensor is None and (keys := sorted(self.model_fields_set & {"address", "calibrated"})):
            raise ValueError(f"{keys[0]} needs a sensor")
        if self.line and (keys := sorted(self.model_fields_set & {"input", "level_v"})):
            raise ValueError(f"a modem line takes no {keys[0]}")
        return self


class TripSection(ContactSection):
    #: An instrument's model, "modem-line" or "device".
    sensor: str
    start_level_v: float = Field(1.5, ge=0.1, le=20)
    #: The timeout for the relay to reset.
    reset_s: float = Field(5.0, ge=0, le=600)
    port: str | None = Field(None, min_length=1)
    line: Literal["cts", "dsr", "cd"] = "cts"
    #: The maximum latency with which the serial adapter reports the line.
    latency_s: Delay = 0.016

    @model_validator(mode="after")
    def _validate_sensor_keys(self) -> Self:
        modem_keys, visa_keys = (
            {"port", "line", "latency_s"},
            {"address", "calibrated", "level_v", "start_level_v"},
        )
        unsupported_keys = {
            DEVICE: modem_keys | visa_keys | {"closed", "delay_s"},
            MODEM_LINE: visa_keys,
        }.get(self.sensor, modem_keys)
        if invalid_keys := sorted(unsupported_keys & self.model_fields_set):
            raise ValueError(f'sensor = "{self.sensor}" takes no {", ".join(invalid_keys)}')
        return self


class VirtualElementSection(Section):
    """An output of the simulated black box, which closes `delay_s` after a current passes the pickup."""

    pickup_a: Positive
    inputs: tuple[str, ...] = ("ia", "ib", "ic")
    delay_s: float = Field(0.025, ge=0, le=10)
    #: It stays closed for this long after the current has gone.
    hold_s: float = Field(0.05, ge=0.02)
    bounce_s: float = Field(0.0, ge=0, le=0.005)


class VirtualRelaySection(VirtualElementSection):
    """The element that drives `trip`, and those of the other outputs."""

    outputs: dict[str, VirtualElementSection] = Field(default_factory=dict)


class VirtualSection(Section):
    """Selects simulated instruments. The keys other than `relay` inject wiring faults."""

    relay: VirtualRelaySection | None = None
    trip_wire: Literal["whole", "cut", "stuck"] = "whole"
    output_wires: dict[str, Literal["whole", "cut", "stuck"]] = Field(default_factory=dict)
    swap: tuple[str, str] | None = None
    #: By signal: -1 is inverted, 2 doubled and 0 cut.
    gain: dict[str, float] = Field(default_factory=dict)
    delay_s: dict[str, Delay] = Field(default_factory=dict)
    #: The generators, or "sensor" or "device", that the trigger edge does not reach.
    untriggered: tuple[str, ...] = ()


class BenchFile(Section):
    version: Literal[1] = 1
    #: None for a black box.
    device: DeviceSection | None = None
    generators: dict[str, GeneratorSection] = Field(default_factory=dict, max_length=MAX_SIGNALS)
    #: By the signal's name, or by the number of the device's input.
    signals: dict[str, SignalSection] = Field(default_factory=dict, max_length=MAX_SIGNALS)
    trigger: TriggerSection | None = None
    trip: TripSection
    outputs: dict[str, OutputSection] = Field(default_factory=dict, max_length=MAX_OUTPUTS)
    proof: tuple[ProofSection, ...] = Field((), max_length=MAX_SIGNALS)
    virtual: VirtualSection | None = None
    #: The black box's power frequency.
    frequency_hz: float | None = Field(None, ge=10, le=500)
    prefault_s: float | None = Field(None, ge=0, le=60)
    #: The minimum time from the end of a burst to the next.
    rest_s: float | None = Field(None, ge=0, le=600)
    rate_hz: int = Field(50_000, ge=10_000, le=1_000_000)
    #: pyvisa-py, or the VISA library that a vendor's software has installed.
    visa: Literal["@py", "@ivi"] = "@py"
    timeout_s: float = Field(5.0, ge=0.05, le=600)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        self._validate_device()
        if self.generators or self.signals:
            self._validate_source()
        elif self.device is None:
            raise ValueError("has neither a [device] nor [generators], so nothing can be played")
        elif self.trip.sensor in (DEVICE, MODEM_LINE):
            raise ValueError(
                "trip.sensor: without generators, the sensor must be a counter or an oscilloscope"
            )
        elif self.trigger or self.proof:
            raise ValueError("[trigger] and [[proof]] need generators")
        self._validate_outputs()
        if self.virtual:
            self._validate_virtual(self.virtual)
        else:
            self._validate_addresses()
        return self

    def _validate_device(self) -> None:
        if self.device is None:
            if self.trip.sensor == DEVICE:
                raise ValueError("trip.sensor: a black box has no timestamp of its own. Name a sensor")
            if self.signals and not self.proof:
                raise ValueError("a black box needs a [[proof]]: a fault on which it is certain to trip")
            if self.signals and not self.frequency_hz:
                raise ValueError("a black box needs frequency_hz, above the first [section]")
            for name, signal in self.signals.items():
                if name.isdecimal() or signal.ratio is None:
                    raise ValueError(f"signals.{name}: a black box's signals need a name and a ratio")
        elif self.device.emulator in ("reference", "qemu"):
            raise ValueError(f'device.emulator: "{self.device.emulator}" has no pins to wire')
        elif self.frequency_hz:
            raise ValueError("frequency_hz is for a black box. A device's table gives its own")
        elif self.device.pacing and (self.generators or self.device.pacing == "stepped"):
            raise ValueError("device.pacing: with instruments the device always runs on its own timer")
        elif (self.device.emulator is None) != (self.virtual is None):
            raise ValueError("[virtual] is required with device.emulator and not allowed with device.port")

    def _validate_source(self) -> None:
        if not self.signals:
            raise ValueError("has generators but no [signals]")
        if self.trigger is None:
            raise ValueError("needs a [trigger] whose leader is the generator that starts the others")
        generators_by_key = {
            f"signals.{name}.generator": signal.generator for name, signal in self.signals.items()
        }
        generators_by_key["trigger.leader"] = self.trigger.leader
        for key, generator in generators_by_key.items():
            if generator not in self.generators:
                raise ValueError(f"{key}: there is no generator {generator!r}")
        if unused_generators := sorted(set(self.generators) - set(generators_by_key.values())):
            raise ValueError(f"generators.{unused_generators[0]}: no signal uses it")
        (generator, output), signal_count = Counter(
            (signal.generator, signal.output) for signal in self.signals.values()
        ).most_common(1)[0]
        if signal_count > 1:
            raise ValueError(f"{signal_count} signals use output {output} of generator {generator}")
        if self.proof and all(proof.expect == "restrain" for proof in self.proof):
            raise ValueError('needs a [[proof]] with expect = "trip"')
        for number, proof in enumerate(self.proof, 1):
            self._validate_signal_names(f"proof[{number}]", *proof.healthy, *proof.fault)

    def _validate_outputs(self) -> None:
        for name in self.outputs:
            if name.lower() == TRIP or not OUTPUT_NAME.fullmatch(name):
                raise ValueError(f"outputs.{name}: needs a name of letters, digits and _, other than trip")
            if self.trip.sensor == DEVICE or not self.generators:
                raise ValueError(
                    f"outputs.{name}: on this bench the device reports its outputs. Omit [outputs]"
                )
            if self.device is None and not any(proof.outputs.get(name) == "trip" for proof in self.proof):
                raise ValueError(
                    f'outputs.{name}: needs a [[proof]] with outputs = {{ {name} = "trip" }}. Without one, '
                    "a cut wire would read as restraint"
                )
        names_by_key: dict[str, Iterable[str]] = {
            f"proof[{number}].outputs": proof.outputs for number, proof in enumerate(self.proof, 1)
        }
        if self.virtual:
            names_by_key["virtual.output_wires"] = self.virtual.output_wires
            names_by_key["virtual.relay.outputs"] = self.virtual.relay.outputs if self.virtual.relay else ()
        for key, names in names_by_key.items():
            if unknown_names := set(names) - set(self.outputs):
                raise ValueError(f"{key}: [outputs] has no {min(unknown_names)!r}")

    def _validate_virtual(self, virtual: VirtualSection) -> None:
        if (self.device is None) == (virtual.relay is None):
            raise ValueError("a virtual bench needs either [virtual.relay] or an emulated [device]")
        self._validate_signal_names("virtual", *(virtual.swap or ()), *virtual.gain, *virtual.delay_s)
        self._validate_signal_names("virtual.relay.inputs", *(virtual.relay.inputs if virtual.relay else ()))
        for name, element in virtual.relay.outputs.items() if virtual.relay else ():
            self._validate_signal_names(f"virtual.relay.outputs.{name}.inputs", *element.inputs)
        if unknown_names := set(virtual.untriggered) - {*self.generators, "sensor", DEVICE}:
            raise ValueError(f"virtual.untriggered: there is no generator {min(unknown_names)!r}")

    def _validate_addresses(self) -> None:
        addresses_by_key = {
            f"generators.{name}.address": unit.address for name, unit in self.generators.items()
        }
        if self.trip.sensor == MODEM_LINE:
            addresses_by_key["trip.port"] = self.trip.port
        elif self.trip.sensor != DEVICE:
            addresses_by_key["trip.address"] = self.trip.address
        sensors = {(self.trip.sensor, self.trip.address)}
        for name, output in self.outputs.items():
            if output.sensor and (output.sensor, output.address) not in sensors:
                addresses_by_key[f"outputs.{name}.address"] = output.address
                sensors.add((output.sensor, output.address))
        keys_by_address = (
            {self.device.port.upper(): "device.port"} if self.device and self.device.port else {}
        )
        for key, address in addresses_by_key.items():
            if address is None:
                raise ValueError(f"{key}: is missing")
            if (first_key := keys_by_address.setdefault(address.upper(), key)) != key:
                raise ValueError(f"{key}: is the same as {first_key}")

    def _validate_signal_names(self, key: str, *names: str) -> None:
        for name in names:
            if name not in self.signals:
                raise ValueError(f"{key}: there is no signal {name!r}")
