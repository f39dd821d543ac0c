"""Which sensor, and which of its terminals, observes each of the relay's outputs."""

import datetime
from dataclasses import dataclass, replace

from rig.bench.analog.drivers import TimingInstrument, find_driver
from rig.bench.analog.drivers.interface import MultiContactSensor, Terminal
from rig.bench.analog.drivers.modem_line import ModemLine
from rig.bench.analog.sections import DEVICE, MODEM_LINE, BenchFile, ContactSection
from rig.errors import InputError
from rig.events import TRIP

#: The input of an instrument on which its driver expects the first contact.
_FIRST_INPUT = 2


@dataclass(frozen=True)
class Contact:
    output: str
    terminal: Terminal
    section: ContactSection


@dataclass(frozen=True)
class SensorSetup:
    """One instrument or serial port. Its first contact is on input 2, or is the trip's modem line."""

    model: str
    address: str
    calibrated: datetime.date | None
    #: None for a serial port.
    driver: type[TimingInstrument] | None
    contacts: tuple[Contact, ...]

    @property
    def label(self) -> str:
        return f"{self.contacts[0].output} sensor"

    @property
    def terminals(self) -> tuple[Terminal, ...]:
        driver: type = self.driver or ModemLine
        return driver.terminals if issubclass(driver, MultiContactSensor) else (_FIRST_INPUT,)

    @property
    def records_every_edge(self) -> bool:
        return issubclass(self.driver or ModemLine, MultiContactSensor)


def assign_sensors(location: str, file: BenchFile) -> tuple[SensorSetup, ...]:
    """Return the sensors of `file`, starting with that of `trip`. Raise InputError for impossible wiring."""
    trip = file.trip
    if trip.sensor == DEVICE:
        return ()
    driver, terminal = None, trip.line if trip.sensor == MODEM_LINE else _FIRST_INPUT
    if trip.sensor != MODEM_LINE:
        key = f'{location}: trip.sensor (if not "{DEVICE}" or "{MODEM_LINE}")'
        driver = find_driver(TimingInstrument, trip.sensor, key)  # type: ignore[type-abstract]
    address = trip.address or trip.port or ""
    sensors = [SensorSetup(trip.sensor, address, trip.calibrated, driver, (Contact(TRIP, terminal, trip),))]
    for name, section in file.outputs.items():
        key, index = f"{location}: outputs.{name}", 0
        if section.sensor is not None:
            driver = find_driver(TimingInstrument, section.sensor, f"{key}.sensor")  # type: ignore[type-abstract]
            identities = [(sensor.model, sensor.address or None) for sensor in sensors]
            # Simulated instruments need no address, and each one without it is a separate unit.
            if section.address and (section.sensor, section.address) in identities:
                index = identities.index((section.sensor, section.address))
            else:
                index = len(sensors)
                sensors.append(
                    SensorSetup(section.sensor, section.address or "", section.calibrated, driver, ())
                )
        sensor, terminal = sensors[index], section.line or section.input
        used = [contact.terminal for contact in sensor.contacts]
        free = [item for item in sensor.terminals if item not in used] if used else [_FIRST_INPUT]
        if not free:
            raise InputError(
                f"{key}: the {sensor.model} has no free input. Give this output a sensor and an "
                "address of its own."
            )
        if terminal not in free:
            terminal_key = "line" if sensor.driver is None else "input"
            raise InputError(
                f"{key}: needs {terminal_key} = {' or '.join(map(repr, free))} on the {sensor.model}, "
                f"not {terminal!r}."
            )
        sensors[index] = replace(sensor, contacts=(*sensor.contacts, Contact(name, terminal, section)))
    return tuple(sensors)
