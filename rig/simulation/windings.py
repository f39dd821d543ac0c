"""Vector groups of transformers, as IEC 60076-1 writes them, and the windings that make them."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from rig.simulation.circuit import Circuit


_NEXT_LEG = np.roll(np.eye(3), 1, axis=1)
#: How far a terminal's voltage leads that of its leg, in steps of 30 degrees.
_PHASE_LEAD_STEPS = {"y": 0, "d": -1, "z": 1}


@dataclass(frozen=True)
class Winding:
    #: "y" star, "d" delta (each coil from a phase to the next) or "z" zigzag.
    connection: str
    earthed: bool

    @property
    def coil_per_line_volt(self) -> float:
        return 1.0 if self.connection == "d" else 1 / math.sqrt(3)

    @property
    def turns(self) -> NDArray[np.float64]:
        """(coil, leg): how each coil is wound on the legs, for a coil voltage as large as a leg's."""
        return (np.eye(3) - _NEXT_LEG) / math.sqrt(3) if self.connection == "z" else np.eye(3)


#: A winding, and its turns by (coil, leg).
type Coils = tuple[Winding, NDArray[np.float64]]


@dataclass(frozen=True)
class VectorGroup:
    hv: Winding
    lv: Winding
    #: The low-voltage side lags by this many steps of 30 degrees.
    clock: int

    @property
    def lv_turns(self) -> NDArray[np.float64]:
        """The low-voltage coils, moved to other legs and reversed as the clock number needs."""
        shift_count = (
            _PHASE_LEAD_STEPS[self.lv.connection] - _PHASE_LEAD_STEPS[self.hv.connection] + self.clock
        ) // 2
        # Moving on by two legs and reversing lags by 60 degrees.
        return self.lv.turns @ np.linalg.matrix_power(-_NEXT_LEG @ _NEXT_LEG, shift_count % 6)

    @property
    def hv_coils(self) -> Coils:
        return self.hv, self.hv.turns

    @property
    def lv_coils(self) -> Coils:
        return self.lv, self.lv_turns


def add_winding(
    circuit: Circuit,
    phases: NDArray[np.int64],
    legs: NDArray[np.int64],
    coils: tuple[list[Coils], Any],
    voltages_kv: tuple[Any, Any],
    leg_ohm: Any,
    neutral_ohm: Any,
) -> None:
    """Add three coils between the nodes `phases`, wound on the nodes `legs`, and their neutral.

    `coils` is (distinct values, index by event). `voltages_kv` are the ratings of this winding and of the
    high-voltage one, to which the leakage impedance `leg_ohm` is referred.
    """
    (options, indices), (kv, hv_kv), (star_node,) = coils, voltages_kv, circuit.add_nodes(1)
    is_delta = np.array([winding.connection == "d" for winding, _ in options])[indices]
    is_earthed = np.array([winding.earthed for winding, _ in options])[indices]
    ratio = (
        np.array([winding.coil_per_line_volt for winding, _ in options])[indices] * math.sqrt(3) * kv / hv_kv
    )
    turns = np.array([matrix for _, matrix in options])[indices]
    for coil in range(3):
        coil_terminals = [(phases[coil], 1), (np.where(is_delta, phases[(coil + 1) % 3], star_node), -1)]
        leg_terminals = [
            (legs[k], -ratio * turns[..., coil, k]) for k in range(3) if turns[..., coil, k].any()
        ]
        circuit.add_branch([*coil_terminals, *leg_terminals], leg_ohm * ratio**2)
    circuit.add_branch([(star_node, 1)], neutral_ohm, close_s=np.where(is_earthed, -math.inf, math.inf))


@lru_cache
def parse_vector_group(text: str) -> VectorGroup:
    """Return the vector group that `text` names, or raise ValueError with the cause."""
    match = re.fullmatch(r"(d|yn?|zn?)(d|yn?|zn?)(1[01]|0?[0-9])", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a two-winding vector group such as YNd11, Dyn5 or Yy0")
    hv, lv = (Winding(side[0], side.endswith("n")) for side in match.groups()[:2])
    clock = int(match[3])
    if (_PHASE_LEAD_STEPS[lv.connection] - _PHASE_LEAD_STEPS[hv.connection] + clock) % 2:
        parity = "even" if clock % 2 else "odd"
        raise ValueError(
            f"the vector group {text} cannot be built: these windings need an {parity} clock number"
        )
    return VectorGroup(hv, lv, clock)
