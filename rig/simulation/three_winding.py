"""Three-winding transformers and autotransformers with a tertiary, as three single-phase star circuits."""

import re
from typing import Annotated, Any, NamedTuple

import numpy as np

from rig.simulation.element import (
    BuildContext,
    Element,
    Kilovolts,
    NonNegative,
    Positive,
    Quantity,
    RatedVoltage,
    Text,
    Triple,
)
from rig.simulation.windings import VectorGroup, add_winding, parse_vector_group

Reactance = Annotated[Any, Quantity(1e-3, 10)]
Resistance = Annotated[Any, Quantity(0, 1)]


class _Groups(NamedTuple):
    """The vector groups from the high-voltage winding to each of the others."""

    mv: VectorGroup
    lv: VectorGroup
    is_auto: bool


def _parse_groups(text: str) -> _Groups:
    match = re.fullmatch(r"(d|yn?|zn?)(a0?|(?:d|yn?|zn?)\d+)((?:d|yn?|zn?)\d+)", text.strip().lower())
    if not match or (match[2][0] == "a" and match[1][0] != "y"):
        raise ValueError(f"{text!r} is not a three-winding vector group such as YNyn0d11 or YNa0d1")
    hv, mv, lv = match.groups()
    is_auto = mv[0] == "a"
    return _Groups(
        parse_vector_group(hv + (f"{hv}0" if is_auto else mv)), parse_vector_group(hv + lv), is_auto
    )


class ThreeWindingTransformer(Element):
    """Its short-circuit impedances are between pairs of terminals, all in per unit of `mva`."""

    buses: Triple
    mva: Positive
    hv_kv: Kilovolts
    mv_kv: Kilovolts
    lv_kv: Kilovolts
    vector_group: Annotated[Any, Text(_parse_groups)]
    x_hm_pu: Reactance
    x_hl_pu: Reactance
    x_ml_pu: Reactance
    r_hm_pu: Resistance
    r_hl_pu: Resistance
    r_ml_pu: Resistance
    hv_neutral_ohm: NonNegative = 0.0
    mv_neutral_ohm: NonNegative = 0.0
    lv_neutral_ohm: NonNegative = 0.0

    def list_rated_voltages(self) -> list[RatedVoltage]:
        return list(map(RatedVoltage, ("hv_kv", "mv_kv", "lv_kv"), self.buses, strict=True))

    def _compute_star_ohm(self, is_auto: bool) -> tuple[Any, Any, Any]:
        """Return the impedance of each coil referred to a leg: for `is_auto`, series, common and tertiary."""
        hm, hl = self.r_hm_pu + 1j * self.x_hm_pu, self.r_hl_pu + 1j * self.x_hl_pu
        ml = self.r_ml_pu + 1j * self.x_ml_pu
        for part, letter in ((np.real, "r"), (np.imag, "x")):
            first, second = np.sqrt(part(hm)), np.sqrt(part(hl))
            low, high = np.broadcast_arrays((first - second) ** 2, (first + second) ** 2, part(ml))[:2]
            is_invalid = (part(ml) < 1.0001 * low) | (part(ml) > 0.9999 * high)
            if is_invalid.any():
                raise ValueError(
                    f"{letter}_ml_pu must lie between {low[is_invalid][0]:g} and {high[is_invalid][0]:g} "
                    f"with these {letter}_hm_pu and {letter}_hl_pu. Give all three in per unit of mva"
                )
        if is_auto:
            n = self.hv_kv / (self.hv_kv - self.mv_kv)
            hm, hl = n**2 * hm, n * (n - 1) * hm + n * hl - (n - 1) * ml
        half_base_ohm = self.hv_kv**2 / self.mva / 2
        return (hm + hl - ml) * half_base_ohm, (hm + ml - hl) * half_base_ohm, (hl + ml - hm) * half_base_ohm

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        circuit, (groups, indices) = context.circuit, self.vector_group
        is_auto = groups[0].is_auto
        if any(group.is_auto != is_auto for group in groups):
            raise ValueError("vector_group cannot be that of an autotransformer in some events only")
        if is_auto and (np.any(self.mv_kv > 0.99 * self.hv_kv) or np.any(self.mv_neutral_ohm)):
            raise ValueError("an autotransformer needs mv_kv below hv_kv, and its neutral is hv_neutral_ohm")
        legs, (hv_nodes, mv_nodes, lv_nodes) = circuit.add_nodes(3), map(circuit.get_or_add_bus, self.buses)
        hv_ohm, mv_ohm, lv_ohm = self._compute_star_ohm(is_auto)
        mv_neutral_ohm = self.hv_neutral_ohm if is_auto else self.mv_neutral_ohm
        windings = [
            (mv_nodes, [group.mv.lv_coils for group in groups], self.mv_kv, mv_ohm, mv_neutral_ohm),
            (lv_nodes, [group.lv.lv_coils for group in groups], self.lv_kv, lv_ohm, self.lv_neutral_ohm),
        ]
        if is_auto:
            ratio = 1 - self.mv_kv / self.hv_kv
            for start, end, leg in zip(hv_nodes, mv_nodes, legs, strict=True):
                circuit.add_branch([(start, 1), (end, -1), (leg, -ratio)], hv_ohm * ratio**2)
        else:
            hv_coils = [group.mv.hv_coils for group in groups]
            windings.append((hv_nodes, hv_coils, self.hv_kv, hv_ohm, self.hv_neutral_ohm))
        for nodes, coils, kv, ohm, neutral_ohm in windings:
            add_winding(circuit, nodes, legs, (coils, indices), (kv, self.hv_kv), ohm, neutral_ohm)
