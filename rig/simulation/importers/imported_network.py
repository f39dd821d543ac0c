"""A network read from another program, as the element tables of a study, with what the conversion changed."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

#: One and a half times the speed of light, which allows for rounded data.
_MAX_WAVE_KM_PER_S = 450_000


def get_buses(keys: dict[str, Any]) -> list[str]:
    return keys.get("buses") or [keys["bus"]]


def make_unique_name(text: str, used_names: Any) -> str:
    """Return `text` as a lower-case identifier that is not in `used_names`."""
    stem = re.sub(r"[\W_]+", "_", text.lower()).strip("_") or "unnamed"
    name, number = stem, 1
    while name in used_names:
        number += 1
        name = f"{stem}_{number}"
    return name


@dataclass
class ImportedNetwork:
    frequency_hz: float
    elements: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: By reason: the elements that the study does not contain.
    omitted: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    #: By description: the elements whose data was assumed or simplified.
    approximated: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    has_zero_sequence_data: bool = True

    def add_element(self, label: str, type_name: str, **keys: Any) -> str:
        """Add an element named after `label`, and return its name."""
        name = make_unique_name(label, self.elements)
        self.elements[name] = {"type": type_name, **keys}
        return name

    def add_line(self, label: str, **keys: Any) -> None:
        """Add a line. Programs default to capacitances that no real line has, and those are left out."""
        for sequence in ("", "0") if "c_nf_per_km" in keys else ():
            nf_per_km = keys[f"c{sequence}_nf_per_km"]
            henries_per_km = keys[f"x{sequence}_ohm_per_km"] / (2 * math.pi * self.frequency_hz)
            is_too_fast = henries_per_km * nf_per_km * 1e-9 < _MAX_WAVE_KM_PER_S**-2
            if is_too_fast or not 1 <= nf_per_km <= 5000:
                self.approximated["without its capacitance, which is not that of a real line"].append(label)
                del keys["c_nf_per_km"], keys["c0_nf_per_km"]
                break
        self.add_element(label, "line", **keys)

    def add_shunt(self, label: str, bus: str, kv: float, power_mva: complex, earthed: bool) -> None:
        """Add the constant impedance that draws `power_mva` at `kv`: a load, a capacitor or both."""
        if power_mva.real < 0:
            self.omitted["a load that generates active power"].append(label)
            return
        if power_mva == 0:
            self.omitted["its power is zero"].append(label)
        if power_mva.imag < 0:
            self.add_element(label, "capacitor", bus=bus, kv=kv, mvar=-power_mva.imag, earthed=earthed)
            power_mva = complex(power_mva.real)
        if mva := abs(power_mva):
            self.add_element(
                label, "load", bus=bus, kv=kv, mva=mva, power_factor=power_mva.real / mva, earthed=earthed
            )

    def add_source(
        self,
        label: str,
        bus: str,
        kv: float,
        z1_ohm: complex,
        z0_ohm: complex,
        emf_pu: float,
        angle_deg: float,
    ) -> None:
        if z0_ohm and abs(math.atan2((z0_ohm / z1_ohm).imag, (z0_ohm / z1_ohm).real)) > math.radians(1):
            self.approximated["the zero-sequence impedance has the positive sequence's angle"].append(label)
        self.add_element(
            label,
            "source",
            bus=bus,
            kv=kv,
            short_circuit_mva=kv**2 / abs(z1_ohm),
            x_over_r=z1_ohm.imag / max(z1_ohm.real, 1e-6 * z1_ohm.imag),
            z0_over_z1=abs(z0_ohm / z1_ohm),
            emf_pu=emf_pu,
            angle_deg=angle_deg,
        )

    def list_energised_buses(self) -> list[str]:
        """Return the buses that closed elements connect to the first source, nearest first."""
        neighbours: dict[str, list[str]] = defaultdict(list)
        for keys in self.elements.values():
            for bus in get_buses(keys) if keys.get("connected", 1) else ():
                neighbours[bus] += get_buses(keys)
        queue = [next(keys["bus"] for keys in self.elements.values() if keys["type"] == "source")]
        visited = set(queue)
        for bus in queue:
            new_buses = [other for other in dict.fromkeys(neighbours[bus]) if other not in visited]
            visited.update(new_buses)
            queue += new_buses
        return queue

    def remove_islands(self) -> None:
        """Omit every element that has a bus without a path to the first source."""
        energised_buses = set(self.list_energised_buses())
        for name, keys in list(self.elements.items()):
            if not energised_buses.issuperset(get_buses(keys)):
                self.omitted["no imported, closed element connects it to the first source"].append(name)
                del self.elements[name]

    def list_changes(self) -> list[str]:
        """Return one sentence for each reason to omit or approximate elements, with all their names."""
        return [
            "".join(filter(str.isprintable, f"{prefix} ({reason}): {', '.join(labels)}."))
            for prefix, changes in (("Omitted", self.omitted), ("Approximated", self.approximated))
            for reason, labels in changes.items()
        ]
