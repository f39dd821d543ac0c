"""Conventional relays as tables. Each module in this package lists its relays in `RELAYS`."""

import pkgutil
from importlib import import_module

from rig.relay.conventional_relay import ConventionalRelay

RELAYS: dict[str, ConventionalRelay] = {
    relay.name: relay
    for module in pkgutil.iter_modules(__path__)
    for relay in import_module(f"{__name__}.{module.name}").RELAYS
}
