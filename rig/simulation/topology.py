"""Validates how a kind's elements are connected: islands, voltage levels and CTs that carry no current."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from rig.errors import InputError
from rig.simulation.element import Element
from rig.simulation.elements import Ct, Fault, Meter, Source
from rig.simulation.parameters import Scope

#: Ratings on one level differ in practice, as a 121 kV winding does on a 110 kV system.
MAX_VOLTAGE_RATIO = 1.25

type Elements = Mapping[str, Element]


def _find_connected_buses(start_bus: str, elements: Iterable[Element]) -> set[str]:
    """Return the buses that `elements` connect to `start_bus`, itself included."""
    neighbours = defaultdict[str, set[str]](set)
    for buses in (element.get_terminal_buses() for element in elements):
        for bus in buses:
            neighbours[bus].update(buses)
    connected, pending = {start_bus}, [start_bus]
    while pending:
        new_buses = neighbours[pending.pop()] - connected
        connected |= new_buses
        pending += new_buses
    return connected


def validate_connectivity(elements: Elements, location: str) -> None:
    """Reject a network without a source, or with an island, which a misspelt bus name makes."""
    if not any(isinstance(element, Source) for element in elements.values()):
        raise InputError(f'{location}: the network has no source. Add an element of type "source".')
    terminals = {name: buses for name, element in elements.items() if (buses := element.get_terminal_buses())}
    for name, buses in terminals.items():
        if len(set(buses)) < len(buses):
            raise InputError(
                f"{location}: network.{name}: both ends are on the bus {max(buses, key=buses.count)!r}."
            )
    first_name = next(iter(terminals))
    connected = _find_connected_buses(terminals[first_name][0], elements.values())
    for name, buses in terminals.items():
        if buses[0] not in connected:
            raise InputError(
                f"{location}: network.{name}: nothing joins its bus {buses[0]!r} to {first_name}. "
                "Check the buses' names."
            )


@dataclass(frozen=True)
class _Rating:
    """The rated voltage of one terminal. Each array has one value per event, or one for all."""

    key: str
    bus: str
    rated_kv: Any
    #: What a tap changer makes of `rated_kv`. Its neighbours may be rated for either voltage.
    tap_pu: Any = 1.0


def _list_ratings(elements: Elements, scope: Scope, location: str) -> Iterator[_Rating]:
    for name, element in elements.items():
        keys, prefix = vars(element), f"{location}: network.{name}"
        for key, bus, tap_key in element.list_rated_voltages():
            tap_pu = scope.evaluate_number(keys[tap_key], prefix) if tap_key else 1.0
            yield _Rating(f"network.{name}.{key}", bus, scope.evaluate_number(keys[key], prefix), tap_pu)


def validate_voltage_levels(elements: Elements, scope: Scope, location: str) -> None:
    """Reject rated voltages that disagree between buses joined by lines and breakers, in any event."""
    conductors = [element for element in elements.values() if element.is_conductor]
    ratings = list(_list_ratings(elements, scope, location))
    levels: dict[str, set[str]] = {}
    for rating in ratings:
        if rating.bus not in levels:
            level = _find_connected_buses(rating.bus, conductors)
            levels |= dict.fromkeys(level, level)
    for lower, higher in permutations(ratings, 2):
        # A rating of zero or less is rejected by its own range.
        if higher.bus not in levels[lower.bus] or np.min(lower.rated_kv) <= 0:
            continue
        ratio = higher.rated_kv * np.minimum(higher.tap_pu, 1) / lower.rated_kv / np.maximum(lower.tap_pu, 1)
        if np.max(ratio) > MAX_VOLTAGE_RATIO:
            lower_kv, higher_kv = (
                np.broadcast_to(rating.rated_kv, np.shape(ratio)).flat[np.argmax(ratio)]
                for rating in (lower, higher)
            )
            raise InputError(
                f"{location}: {lower.key} is {lower_kv:g} kV at the bus {lower.bus!r} and {higher.key} is "
                f"{higher_kv:g} kV at the bus {higher.bus!r}, with no transformer between them. Ratings on "
                f"one voltage level may differ by a factor of {MAX_VOLTAGE_RATIO:g} at most. Give both in "
                "kV between phases, and list a transformer's high-voltage bus first."
            )


def _find_open_end(ct: Ct, elements: Elements) -> str | None:
    """Return the bus at which the branch of `ct` ends open, or None if current can flow through `ct`."""
    branch = elements[ct.into]
    if branch.is_shunt:
        return None
    others = [element for name, element in elements.items() if name != ct.into]
    shunt_buses: set[str] = set()
    for element in others:
        if element.is_shunt:
            shunt_buses.update(element.get_terminal_buses())
        if isinstance(element, Fault):
            shunt_buses.update([element.bus] if element.bus else [])
            for line_name in element.on:
                line_buses = elements[line_name].get_terminal_buses()
                shunt_buses.update(bus for bus in line_buses if line_name != ct.into or bus != ct.bus)
    for bus in branch.get_terminal_buses():
        side = _find_connected_buses(bus, others)
        if not side & shunt_buses:
            terminals = [name for element in elements.values() for name in element.get_terminal_buses()]
            return min(side, key=lambda name: (terminals.count(name), name))
    return None


def _is_misspelling(name: str, other_name: str) -> bool:
    """Return whether the names differ only in case, two adjacent letters swapped, or one inner letter."""
    shorter, longer = sorted((name.casefold(), other_name.casefold()), key=len)
    variants = {longer}
    for index in range(len(longer) - 1):
        first, second = longer[index], longer[index + 1]
        if len(longer) > 3 and not (first.isdigit() or second.isdigit()):
            variants.add(longer[:index] + second + first + longer[index + 2 :])
            variants.add(longer[:index] + longer[index + 1 :])
    return name != other_name and shorter in variants


def validate_measured_branches(elements: Elements, location: str) -> None:
    """Reject a CT on an open-ended branch if no meter measures anything, or the open bus is misspelt.

    With a VT such a branch is valid: it is an unloaded line with a fault behind the relay.
    """
    meters = {name: element for name, element in elements.items() if isinstance(element, Meter)}
    open_ends = {
        name: bus
        for name, meter in meters.items()
        if isinstance(meter, Ct) and (bus := _find_open_end(meter, elements))
    }
    bus_names = sorted({bus for element in elements.values() for bus in element.get_terminal_buses()})
    for name, bus in open_ends.items():
        similar_name = next((other for other in bus_names if _is_misspelling(bus, other)), None)
        if similar_name or len(open_ends) == len(meters):
            remedy = f"Did you mean {similar_name!r}?" if similar_name else "Check the name of that bus."
            raise InputError(
                f"{location}: network.{name} measures no current, because its branch ends at the bus "
                f"{bus!r}, where no source, load, transformer or fault is connected. {remedy}"
            )
