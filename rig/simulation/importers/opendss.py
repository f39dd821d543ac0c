"""Reads a network from an OpenDSS script, through OpenDSSDirect.py."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rig.errors import InputError, require_extra
from rig.simulation.importers.imported_network import ImportedNetwork
from rig.simulation.importers.opendss_script import Script

#: By OpenDSS's code of a length unit. 0 is no unit.
_KM_PER_UNIT = (1.0, 1.609344, 0.3048, 1.0, 1e-3, 3.048e-4, 2.54e-5, 1e-5, 1e-6)
_MAX_SWITCH_OHM = 0.002
_PHASE_NODES = [1, 2, 3]


def _compute_sequence_values(matrix: Any) -> tuple[Any, Any]:
    """Return the positive- and zero-sequence value of the 3 x 3 phase `matrix`, as if transposed."""
    self_value, mutual_value = np.trace(matrix) / 3, (matrix.sum() - np.trace(matrix)) / 6
    return self_value - mutual_value, self_value + 2 * mutual_value


class _Converter:
    """Converts the circuit of the OpenDSS context `dss`. Its methods read the active element."""

    def __init__(self, dss: Any) -> None:
        self.dss, self.network = dss, ImportedNetwork(dss.Solution.Frequency())

    def _activate_elements(self, class_name: str) -> Iterator[str]:
        for full_name in self.dss.Circuit.AllElementNames():
            if full_name.lower().startswith(f"{class_name}."):
                self.dss.Circuit.SetActiveElement(full_name)
                if self.dss.CktElement.Enabled():
                    yield full_name
                else:
                    self.network.omitted["it is disabled"].append(full_name)

    def _get_buses(self) -> list[str]:
        return [bus.partition(".")[0].lower() for bus in self.dss.CktElement.BusNames()]

    def _get_nodes(self) -> list[list[int]]:
        """Return the nodes of each terminal."""
        return np.reshape(self.dss.CktElement.NodeOrder(), (self.dss.CktElement.NumTerminals(), -1)).tolist()

    def _get_number(self, property_name: str) -> float:
        return float(self.dss.Properties.Value(property_name))

    def _is_open(self) -> bool:
        element = self.dss.CktElement
        return any(element.IsOpen(terminal + 1, 0) for terminal in range(element.NumTerminals()))

    def _require_three_phases(self, label: str) -> bool:
        """Return whether the element joins equal phases of three-phase buses. If not, list it."""
        first, *others = self._get_nodes()
        is_valid = sorted(first) == _PHASE_NODES and all(nodes in (first, [0, 0, 0]) for nodes in others)
        if not is_valid:
            self.network.omitted["it does not have exactly three conductors in phase order"].append(label)
        return is_valid

    def convert_sources(self) -> None:
        for label in self._activate_elements("vsource"):
            if self._require_three_phases(label):
                kv, r1, x1, r0, x0, emf_pu, angle_deg = map(
                    self._get_number, ("basekv", "r1", "x1", "r0", "x0", "pu", "angle")
                )
                self.network.add_source(
                    label, self._get_buses()[0], kv, complex(r1, x1), complex(r0, x0), emf_pu, angle_deg
                )

    def _add_line(
        self, label: str, length_km: float, z1_ohm: complex, z0_ohm: complex, **keys: float
    ) -> None:
        """Add a line with the total impedances `z1_ohm` and `z0_ohm`, behind a breaker if it is open."""
        buses = self._get_buses()
        if self._is_open():
            outer_bus, buses[1] = buses[1], f"{label.lower()} end"
            self.network.add_element(f"{label} switch", "breaker", buses=[buses[1], outer_bus], connected=0)
        self.network.add_line(
            label,
            buses=buses,
            length_km=length_km,
            r_ohm_per_km=z1_ohm.real / length_km,
            x_ohm_per_km=max(z1_ohm.imag / length_km, 1e-9),
            r0_ohm_per_km=z0_ohm.real / length_km,
            x0_ohm_per_km=max(z0_ohm.imag / length_km, 1e-9),
            **keys,
        )

    def convert_lines(self) -> None:
        lines = self.dss.Lines
        for label in self._activate_elements("line"):
            lines.Name(label.partition(".")[2])
            if not self._require_three_phases(label):
                continue
            # R1, X1 and C1 keep their defaults for a matrix line code, so only the matrices are reliable.
            resistance, reactance, capacitance = (
                np.reshape(matrix, (3, 3)) * lines.Length()
                for matrix in (lines.RMatrix(), lines.XMatrix(), lines.CMatrix())
            )
            base_hz = self.network.frequency_hz if lines.Geometry() else self._get_number("basefreq")
            impedance = resistance + 1j * reactance * self.network.frequency_hz / base_hz
            z1_ohm, z0_ohm = _compute_sequence_values(impedance)
            if lines.IsSwitch() and abs(z1_ohm) < _MAX_SWITCH_OHM:
                state = {"connected": 0} if self._is_open() else {}
                self.network.add_element(label, "breaker", buses=self._get_buses(), **state)
                continue
            if not np.allclose(impedance, np.roll(impedance, (1, 1), (0, 1)), atol=1e-3 * abs(z1_ohm)):
                self.network.approximated["transposed"].append(label)
            if not lines.Units():
                self.network.approximated["its length has no unit, and is taken as km"].append(label)
            length_km = lines.Length() * _KM_PER_UNIT[lines.Units()]
            c1_nf, c0_nf = _compute_sequence_values(capacitance)
            keys = {"c_nf_per_km": c1_nf / length_km, "c0_nf_per_km": (c0_nf or c1_nf) / length_km}
            if c1_nf and not c0_nf:
                self.network.approximated["C0 is zero, so C0 = C1"].append(label)
            self._add_line(label, length_km, z1_ohm, z0_ohm, **(keys if c1_nf else {}))

    def convert_reactors(self) -> None:
        for label in self._activate_elements("reactor"):
            if not self._require_three_phases(label):
                continue
            is_shunt = self._get_nodes()[-1] == [0, 0, 0]
            if len(self._get_nodes()) == 1 or self._is_open():
                self.network.omitted["a reactor that is open or in delta"].append(label)
                continue
            admittance = np.array(self.dss.CktElement.YPrim()).view(complex).reshape(6, 6)[:3, :3]
            y1, y0 = _compute_sequence_values(admittance)
            if is_shunt:
                kv = self._get_number("kv")
                self.network.add_shunt(label, self._get_buses()[0], kv, kv**2 * y1.conjugate(), True)
            else:
                self._add_line(label, 1.0, 1 / y1, 1 / y0)

    def _read_transformer(self, label: str) -> dict[str, Any]:
        """Return the keys of the two-winding transformer `label`. A single-phase unit counts as a bank."""
        transformers, windings = self.dss.Transformers, []
        is_single_phase = self.dss.CktElement.NumPhases() == 1
        for index, (bus, nodes) in enumerate(zip(self._get_buses(), self._get_nodes(), strict=True)):
            transformers.Wdg(index + 1)
            is_earthed = not transformers.IsDelta() and (nodes[-1] == 0 or transformers.Rneut() >= 0)
            if is_earthed and nodes[-1] and transformers.Xneut():
                self.network.approximated["without its neutral reactance"].append(label)
            windings.append(
                {
                    "bus": bus,
                    "kv": transformers.kV() * transformers.Tap() * (math.sqrt(3) if is_single_phase else 1),
                    "connection": "d" if transformers.IsDelta() else "yn" if is_earthed else "y",
                    "neutral_ohm": transformers.Rneut() if is_earthed and nodes[-1] else 0,
                    "mva": transformers.kVA() / 1000 * (3 if is_single_phase else 1),
                    "r_pu": transformers.R() / 100,
                }
            )
        if self._get_number("%imag") or self._get_number("%noloadloss"):
            self.network.approximated["without its magnetising branch"].append(label)
        hv, lv = sorted(windings, key=lambda winding: -round(math.log(winding["kv"] / windings[0]["kv"], 2)))
        is_lagging = self.dss.Properties.Value("leadlag").lower() in ("lag", "ansi")
        clock = (1 if is_lagging else 11) if (hv["connection"] == "d") != (lv["connection"] == "d") else 0
        return {
            "buses": [hv["bus"], lv["bus"]],
            "mva": windings[0]["mva"],
            "hv_kv": hv["kv"],
            "lv_kv": lv["kv"],
            "vector_group": f"{hv['connection'].upper()}{lv['connection']}{clock}",
            "x_pu": transformers.Xhl() / 100,
            "r_pu": hv["r_pu"] + lv["r_pu"],
            **{
                f"{side}_neutral_ohm": winding["neutral_ohm"]
                for side, winding in (("hv", hv), ("lv", lv))
                if winding["neutral_ohm"]
            },
        }

    def convert_transformers(self) -> None:
        banks: dict[tuple[str, ...], list[tuple[int, str, dict[str, Any]]]] = defaultdict(list)
        for label in self._activate_elements("transformer"):
            self.dss.Transformers.Name(label.partition(".")[2])
            nodes = self._get_nodes()
            if len(nodes) > 2 or self._is_open():
                self.network.omitted["a transformer that is open or has three or more windings"].append(label)
            elif nodes[0][:3] == nodes[1][:3] == _PHASE_NODES and self.dss.CktElement.NumPhases() == 3:
                self.network.add_element(label, "transformer", **self._read_transformer(label))
            elif nodes[0] == nodes[1] and nodes[0][1:] == [0]:
                banks[*self._get_buses()].append((nodes[0][0], label, self._read_transformer(label)))
            else:
                self.network.omitted["it does not have exactly three conductors in phase order"].append(label)
        for bank in banks.values():
            phases, labels, units = zip(*bank, strict=True)
            if sorted(phases) != _PHASE_NODES:
                self.network.omitted["a single-phase transformer outside a three-phase bank"] += labels
                continue
            self.network.approximated["joined into a bank with their mean ratio and impedance"] += labels
            means = {
                key: np.mean([unit[key] for unit in units])
                for key in ("mva", "hv_kv", "lv_kv", "x_pu", "r_pu")
            }
            self.network.add_element(labels[0], "transformer", **(units[0] | means))

    def _add_shunt(self, label: str, kv: float, power_kva: complex, is_delta: bool) -> None:
        """Add a load or capacitor. One with fewer than three phases is spread over all three."""
        phase_count, nodes = self.dss.CktElement.NumPhases(), self._get_nodes()
        neutral_node = nodes[-1][-1]
        if self._is_open() or len(set(self._get_buses())) > 1:
            self.network.omitted["it is open or in series"].append(label)
            return
        if phase_count < 3:
            self.network.approximated["spread evenly over three phases"].append(label)
        is_between_phases = is_delta or neutral_node in _PHASE_NODES
        line_kv = kv * math.sqrt(3) if phase_count == 1 and not is_between_phases else kv
        is_earthed = not is_between_phases and neutral_node == 0
        self.network.add_shunt(label, self._get_buses()[0], line_kv, power_kva / 1000, is_earthed)

    def convert_shunts(self) -> None:
        loads, capacitors = self.dss.Loads, self.dss.Capacitors
        for label in self._activate_elements("load"):
            loads.Name(label.partition(".")[2])
            factor = self.dss.Solution.LoadMult() if loads.Status() == 0 else 1.0
            self._add_shunt(label, loads.kV(), complex(loads.kW(), loads.kvar()) * factor, loads.IsDelta())
        for label in self._activate_elements("capacitor"):
            capacitors.Name(label.partition(".")[2])
            kvar = capacitors.kvar() * float(np.mean(capacitors.States()))
            self._add_shunt(label, capacitors.kV(), complex(0, -kvar), capacitors.IsDelta())


def read_opendss_network(path: Path) -> ImportedNetwork:
    require_extra("opendssdirect", "opendss", "Importing an OpenDSS script")
    import opendssdirect

    script = Script()
    script.read_file(path)
    if not any(command.startswith("new circuit.") for command, _ in script.commands):
        raise InputError(f"{path}: has no New Circuit command. Give the master file of the OpenDSS model.")
    with contextlib.chdir(Path.cwd()):  # A new context changes to the directory in which it was imported.
        dss = opendssdirect.NewContext()
    location = str(path)
    try:
        for command, location in [*script.commands, ("makebuslist", str(path))]:  # noqa: B007
            dss.Text.Command(command)
        dss.Solution.BuildYMatrix(2, True)  # This computes the impedances of lines with a geometry.
        converter = _Converter(dss)
        converter.convert_sources()
        converter.convert_transformers()
        converter.convert_reactors()
        converter.convert_lines()
        converter.convert_shunts()
    except opendssdirect.DSSException as error:
        raise InputError(f"{location}: OpenDSS reports: {' '.join(error.args[-1].split())}") from None
    converter.network.omitted.update(script.omitted)
    return converter.network
