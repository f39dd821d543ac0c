"""The base classes of network elements, the types of their keys, and the context in which they are built."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rig.files import Section
from rig.simulation.circuit import Circuit


@dataclass(frozen=True)
class Quantity:
    """Marks a key whose value may be a number, an expression or a distribution, and gives its range."""

    low: float = -1e9
    high: float = 1e9
    #: Whether each phase has its own value.
    per_phase: bool = False


@dataclass(frozen=True)
class Text:
    """Marks a key whose value is a word, or the name of a setting or parameter that holds one."""

    parse: Callable[[str], Any]


Number = Annotated[Any, Quantity()]
Positive = Annotated[Any, Quantity(1e-9)]
#: The upper limit is above every power system, and rejects most voltages that are given in volts.
Kilovolts = Annotated[Any, Quantity(1e-9, 2000)]
NonNegative = Annotated[Any, Quantity(0)]
Fraction = Annotated[Any, Quantity(0, 1)]
Gains = Annotated[Any, Quantity(-10, 10, per_phase=True)]
Pair = Annotated[list[str], Field(min_length=2, max_length=2)]
Triple = Annotated[list[str], Field(min_length=3, max_length=3)]


def _parse_phase_set(text: str) -> list[bool]:
    """Return whether `text` names A, B and C."""
    letters = text.strip().upper()
    if not letters or len(set(letters)) < len(letters) or not set(letters) <= set("ABC"):
        raise ValueError(f"{text!r} is not a set of phases such as A, BC or ABC")
    return [letter in letters for letter in "ABC"]


PhaseSet = Annotated[Any, Text(_parse_phase_set)]


class RatedVoltage(NamedTuple):
    """The key that gives an element's rated voltage at `bus`, and the key of a tap that scales it."""

    key: str
    bus: str
    tap_key: str | None = None


def expand_text_values(text: tuple[list[Any], Any]) -> NDArray[Any]:
    """Return the parsed value of a text key for each event. `text` is (distinct values, index by event)."""
    parsed_values, value_indices = text
    return np.array(parsed_values)[value_indices]


@dataclass
class BuildContext:
    """A circuit under construction, with the indices through which its elements refer to each other."""

    circuit: Circuit
    elements: dict[str, Element]
    #: The phase at time 0 of an EMF whose angle_deg is 0.
    phase_offset_rad: Any
    branches: dict[str, range] = field(default_factory=dict)
    cores: dict[str, range] = field(default_factory=dict)
    #: By fault: three nodes, from which all its current flows.
    fault_nodes: dict[str, Any] = field(default_factory=dict)
    #: By transformer: the node of its first leg.
    first_leg_nodes: dict[str, int] = field(default_factory=dict)
    #: By coupled line: the earth mode of each of its sections.
    earth_modes: dict[str, list[Any]] = field(default_factory=dict)
    _elements_by_type: dict[type, dict[str, Any]] = field(default_factory=dict)

    def find_elements[Found](self, element_type: type[Found]) -> dict[str, Found]:
        """Return the elements of `element_type`, by name."""
        if element_type not in self._elements_by_type:
            self._elements_by_type[element_type] = {
                name: element for name, element in self.elements.items() if isinstance(element, element_type)
            }
        return self._elements_by_type[element_type]

    def get_element(self, name: str, element_type: type[Element]) -> Any:
        """Return the element `name`. Raise ValueError unless it is an `element_type`."""
        if not isinstance(self.elements.get(name), element_type):
            raise ValueError(f"there is no {element_type.get_noun()} named {name!r}")
        return self.elements[name]

    def get_bus_nodes(self, name: str) -> NDArray[np.int64]:
        """Return the three nodes of the bus `name`. Raise ValueError if it does not exist."""
        if name not in self.circuit.buses:
            raise ValueError(f"there is no bus named {name!r}")
        return self.circuit.get_or_add_bus(name)


class Element(Section):
    """The keys of one network element."""

    #: Elements are built in this order, so that each finds those that it refers to.
    build_order: ClassVar[int] = 0
    #: Whether it joins its buses at one voltage level.
    is_conductor: ClassVar[bool] = False

    @classmethod
    def get_noun(cls) -> str:
        return re.sub(r"(?<=.)(?=[A-Z])", " ", cls.__name__).lower()

    @property
    def is_shunt(self) -> bool:
        """Whether current can leave its buses through it, other than along a conductor."""
        return not self.is_conductor

    def get_terminal_buses(self) -> list[str]:
        """Return the buses that the element creates. Faults and meters only refer to existing ones."""
        keys = vars(self)
        return [] if self.build_order else keys.get("buses", [keys["bus"]] if "bus" in keys else [])

    def list_rated_voltages(self) -> list[RatedVoltage]:
        return [RatedVoltage("kv", vars(self)["bus"])] if "kv" in vars(self) else []

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        """Add the branches of the element `name`, or raise ValueError with the cause.

        It is called on a copy whose keys hold the values of a batch of events.
        """
        raise NotImplementedError


class Timed(Element):
    """An element that takes effect once, during an event."""

    start_ms: NonNegative = "inception_ms"


class Switched(Element):
    """An element that can close and open during an event."""

    close_ms: NonNegative = None
    open_ms: NonNegative = None
    connected: Fraction = 1.0

    def compute_switching_times(self, is_present: Any = True, late_ms: Any = 0.0) -> dict[str, Any]:
        """Return `close_s` and `open_s` for a branch, delayed by `late_ms`.

        It never closes unless `is_present`.
        """
        if self.close_ms is not None and self.open_ms is not None and np.any(self.open_ms < self.close_ms):
            raise ValueError("open_ms comes before close_ms; to close again, add a second element beside it")
        close_s = -math.inf if self.close_ms is None else (self.close_ms + late_ms) / 1000
        return {
            "close_s": np.where((self.connected > 0) & is_present, close_s, math.inf),
            "open_s": math.inf if self.open_ms is None else (self.open_ms + late_ms) / 1000,
        }


class ShortCircuit(Switched):
    """A fault. It is de-energised while its current stays below `extinction_a`, a peak value."""

    close_ms: NonNegative = "inception_ms"
    deionisation_ms: Annotated[Any, Quantity(10, 60_000)] = None
    extinction_a: Annotated[Any, Quantity(1e-3, 1e4)] = 1.0
