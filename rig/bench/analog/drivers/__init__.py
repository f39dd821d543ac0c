"""The registry of instrument drivers: those built in, and those that installed packages declare."""

from importlib.metadata import entry_points
from typing import Any

from rig.bench.analog.drivers.interface import (
    Capacity,
    Closing,
    Generator,
    Thresholds,
    TimingInstrument,
    Waveform,
)
from rig.bench.analog.drivers.keysight_33500 import Keysight33500
from rig.bench.analog.drivers.keysight_53200 import Keysight53200
from rig.bench.analog.drivers.rigol_dg1000z import RigolDG1000Z
from rig.bench.analog.drivers.rigol_ds1000z import RigolDS1000Z
from rig.errors import InputError

__all__ = ["Capacity", "Closing", "Generator", "Thresholds", "TimingInstrument", "Waveform", "find_driver"]

ENTRY_POINT_GROUP = "rig.instruments"
_BUILT_IN_DRIVERS = (Keysight33500, RigolDG1000Z, Keysight53200, RigolDS1000Z)


def find_driver[Kind: (Generator, TimingInstrument)](
    base_class: type[Kind], model: str, location: str
) -> type[Kind]:
    """Return the subclass of `base_class` that supports `model`. Installed drivers override built-in ones."""
    drivers: list[Any] = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            drivers.append(entry.load())
        except Exception as error:
            raise InputError(
                f"{location}: the installed driver {entry.value} does not load: {error}."
            ) from None
    drivers += _BUILT_IN_DRIVERS
    matching_drivers = [driver for driver in drivers if base_class in getattr(driver, "__mro__", ())]
    for driver in matching_drivers:
        if model in driver.models:
            return driver
    supported_models = ", ".join(name for driver in matching_drivers for name in driver.models)
    raise InputError(
        f"{location}: there is no driver for {model!r}. There are drivers for {supported_models}."
    )
