"""Reads a network that `pandapower.to_json` wrote.

The file is parsed as plain JSON. pandapower's own loader imports the modules that a file names, and its
releases require older versions of numpy than this package does.
"""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig.errors import InputError
from rig.files import read_bytes
from rig.simulation.importers.imported_network import ImportedNetwork, make_unique_name

MAX_FILE_BYTES = 100_000_000
#: The ratio of zero- to positive-sequence impedance of a line without zero-sequence data.
_ASSUMED_LINE_Z0_OVER_Z1 = 3.0
_CONVERTED_TABLES = {"bus", "ext_grid", "line", "trafo", "trafo3w", "sgen", "load", "shunt", "switch"}
_NON_ELECTRICAL_TABLES = {"measurement", "pwl_cost", "poly_cost", "group", "bus_geodata", "line_geodata"}


class _Row(dict[str, Any]):
    """One row of a table, without its empty fields. Reading a missing field raises InputError."""

    def __init__(self, path: Path, table_name: str, index: int, fields: dict[str, Any]) -> None:
        if not isinstance(index, int):
            raise ValueError(f"the index of {table_name} must be integers")
        super().__init__(
            {key: value for key, value in fields.items() if value is not None and value == value}
        )
        self.index, self.location = index, f"{path}: {table_name} {index}"
        name = str(self.get("name", "")).strip()
        is_descriptive = name[:1].isalpha() and name.lower() not in ("none", "nan")
        self.label = name if is_descriptive else f"{table_name} {name if name[:1].isdigit() else index}"

    def __missing__(self, key: str) -> Any:
        raise InputError(f"{self.location}: has no {key}. Set it in pandapower, and save the network again.")

    def get_number(self, key: str, default: float | None = None) -> float:
        value = self[key] if default is None else self.get(key, default)
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise InputError(f"{self.location}: {key} must be a finite number, not {value!r}.")
        return float(value)

    def get_positive(self, key: str, default: float | None = None) -> float:
        if (value := self.get_number(key, default)) <= 0:
            raise InputError(f"{self.location}: {key} must be above 0, not {value:g}.")
        return value


def _read_tables(path: Path) -> tuple[dict[str, list[_Row]], float]:
    """Return the rows of each table, and the network's frequency."""
    content = read_bytes(path, MAX_FILE_BYTES)
    try:
        network, tables = json.loads(content)["_object"], {}
        for name, value in network.items():
            is_table = isinstance(value, dict) and str(value.get("_class")).endswith("DataFrame")
            if is_table and not name.startswith(("res_", "_")) and name not in _NON_ELECTRICAL_TABLES:
                table = json.loads(value["_object"])
                tables[name] = [
                    _Row(path, name, index, dict(zip(table["columns"], fields, strict=True)))
                    for index, fields in zip(table["index"], table["data"], strict=True)
                ]
        frequency = network["f_hz"]
        return tables, float(frequency["_object"] if isinstance(frequency, dict) else frequency)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: is not a network from pandapower.to_json: {cause}.") from None


def _read_leakage_pu(row: _Row, infix: str) -> complex:
    z_pu, r_pu = row.get_positive(f"vk{infix}_percent") / 100, row.get_number(f"vkr{infix}_percent") / 100
    if abs(r_pu) >= z_pu:
        raise InputError(f"{row.location}: vkr{infix}_percent must be below vk{infix}_percent.")
    return complex(r_pu, math.sqrt(z_pu**2 - r_pu**2))


class _Converter:
    def __init__(self, tables: dict[str, list[_Row]], frequency_hz: float) -> None:
        self.tables, self.network = tables, ImportedNetwork(frequency_hz)
        self.buses = {row.index: row for row in tables.get("bus", [])}
        self.used_bus_names: set[str] = set()
        self.bus_names = {index: self._add_bus_name(row.label) for index, row in self.buses.items()}
        self.open_ends = {
            (str(row["et"]), row.get_number("element"), row.get_number("bus")): row
            for row in tables.get("switch", [])
            if not row["closed"] and row["et"] != "b"
        }

    def _add_bus_name(self, label: str) -> str:
        self.used_bus_names.add(name := make_unique_name(label, self.used_bus_names))
        return name

    def _list_rows_in_service(self, table_name: str, *bus_keys: str) -> Iterator[_Row]:
        for row in self.tables.get(table_name, []):
            if table_name == "switch" and row["et"] != "b":
                continue
            for key in bus_keys:
                if row.get_number(key) not in self.buses:
                    raise InputError(f"{row.location}: {key} is {row[key]}, which is not in the bus table.")
            if all(item.get("in_service", True) for item in (row, *(self.buses[row[k]] for k in bus_keys))):
                yield row
            else:
                self.network.omitted["it or its bus is out of service"].append(row.label)

    def _connect_ends(self, row: _Row, switch_type: str, *bus_keys: str) -> list[str]:
        """Return the buses of a branch. An end whose switch is open gets a bus behind an open breaker."""
        buses = []
        for key in bus_keys:
            bus = self.bus_names[row[key]]
            if switch := self.open_ends.get((switch_type, row.index, row[key])):
                outer_bus, bus = bus, self._add_bus_name(f"{bus} {switch.label}")
                self.network.add_element(switch.label, "breaker", buses=[bus, outer_bus], connected=0)
            buses.append(bus)
        return buses

    def _assume_zero_sequence(self, row: _Row, description: str) -> None:
        self.network.has_zero_sequence_data = False
        self.network.approximated[f"no zero-sequence data, so {description}"].append(row.label)

    def convert_grids(self) -> None:
        for row in self._list_rows_in_service("ext_grid", "bus"):
            if "s_sc_max_mva" not in row or "rx_max" not in row:
                raise InputError(
                    f"{row.location}: has no s_sc_max_mva or no rx_max, on which fault currents depend. "
                    "Set both in pandapower, and save the network again."
                )
            kv, r_over_x = self.buses[row["bus"]].get_positive("vn_kv"), row.get_number("rx_max")
            x_ohm = kv**2 / row.get_positive("s_sc_max_mva") / math.hypot(1, r_over_x)
            if "x0x_max" not in row:
                self._assume_zero_sequence(row, "Z0 = Z1")
            self.network.add_source(
                row.label,
                self.bus_names[row["bus"]],
                kv,
                x_ohm * complex(r_over_x, 1),
                x_ohm * row.get_positive("x0x_max", 1) * complex(row.get_number("r0x0_max", r_over_x), 1),
                row.get_number("vm_pu"),
                row.get_number("va_degree", 0),
            )

    def convert_lines(self) -> None:
        for row in self._list_rows_in_service("line", "from_bus", "to_bus"):
            count = row.get_positive("parallel", 1)
            keys = {f"{part}_ohm_per_km": row.get_number(f"{part}_ohm_per_km") / count for part in "rx"}
            has_zero_sequence = row.get_number("x0_ohm_per_km", 0) > 0
            if not has_zero_sequence:
                self._assume_zero_sequence(row, f"Z0 = {_ASSUMED_LINE_Z0_OVER_Z1:g} Z1")
            for part in "rx":
                keys[f"{part}0_ohm_per_km"] = (
                    row.get_number(f"{part}0_ohm_per_km") / count
                    if has_zero_sequence
                    else _ASSUMED_LINE_Z0_OVER_Z1 * keys[f"{part}_ohm_per_km"]
                )
            if capacitance := row.get_number("c_nf_per_km", 0):
                if not row.get_number("c0_nf_per_km", 0):
                    self._assume_zero_sequence(row, "C0 = C1")
                keys["c_nf_per_km"] = capacitance * count
                keys["c0_nf_per_km"] = (row.get_number("c0_nf_per_km", 0) or capacitance) * count
            if row.get("g_us_per_km"):
                self.network.approximated["without its shunt conductance"].append(row.label)
            buses = self._connect_ends(row, "l", "from_bus", "to_bus")
            self.network.add_line(row.label, buses=buses, length_km=row.get_positive("length_km"), **keys)

    def _find_vector_group(self, row: _Row, *shift_keys: str) -> str:
        """Return the vector group of a transformer whose lower windings lag by the angles at `shift_keys`."""
        shifts_deg = [row.get_number(key, 0) for key in shift_keys]
        clocks = [round(shift_deg / 30) % 12 for shift_deg in shifts_deg]
        hv, *windings = re.findall("d|yn?|zn?|[a-z]", str(row.get("vector_group", "")).lower()) or [""]
        if not hv:
            hv = "d" if clocks[0] % 2 else "yn"
            windings = ["yn" if clock % 2 == clocks[0] % 2 else "d" for clock in clocks]
            self._assume_zero_sequence(row, f"the windings are {hv.upper()}{''.join(windings)}")
        if len(windings) != len(clocks):
            raise InputError(
                f"{row.location}: vector_group must name {len(clocks) + 1} windings, as Dyn names 2."
            )
        group = hv.upper()
        for winding, clock, shift_deg in zip(windings, clocks, shifts_deg, strict=True):
            is_odd = (hv[0] == "y") != (winding[0] == "y")
            possible_clock = (clock - (is_odd != clock % 2)) % 12
            if (30 * possible_clock - shift_deg) % 360:
                self.network.approximated[
                    f"its windings cannot shift by {shift_deg:g} degrees, so by {30 * possible_clock}"
                ].append(row.label)
            group += f"{winding}{possible_clock}"
        return group

    def _read_winding_voltages(self, row: _Row, *sides: str) -> dict[str, float]:
        """Return the rated voltage of each of `sides` at the present tap. List what the model leaves out."""
        rated_kv = {f"{side}_kv": row.get_positive(f"vn_{side}_kv") for side in sides}
        tap_steps = row.get_number("tap_pos") - row.get_number("tap_neutral", 0) if "tap_pos" in row else 0
        if tap_steps and (key := f"{row.get('tap_side')}_kv") in rated_kv:
            rated_kv[key] *= 1 + tap_steps * row.get_number("tap_step_percent", 0) / 100
        for description, applies in {
            "without its magnetising branch": row.get("i0_percent") or row.get("pfe_kw"),
            "Z0 is the leakage impedance, with an infinite magnetising impedance": any(
                key.startswith(("mag0", "vk0")) for key in row
            ),
            "without its neutral impedance": row.get("xn_ohm") or row.get("rn_ohm"),
            "its tap changes only the ratio": tap_steps
            and (row.get("tap_step_degree") or row.get("tap_at_star_point")),
            "without its second tap changer or tap table": row.get("tap2_pos")
            or row.get("tap_dependency_table"),
        }.items():
            if applies:
                self.network.approximated[description].append(row.label)
        return rated_kv

    def convert_transformers(self) -> None:
        for row in self._list_rows_in_service("trafo", "hv_bus", "lv_bus"):
            impedance_pu = _read_leakage_pu(row, "")
            self.network.add_element(
                row.label,
                "transformer",
                buses=self._connect_ends(row, "t", "hv_bus", "lv_bus"),
                mva=row.get_positive("sn_mva") * row.get_positive("parallel", 1),
                **self._read_winding_voltages(row, "hv", "lv"),
                vector_group=self._find_vector_group(row, "shift_degree"),
                x_pu=impedance_pu.imag,
                r_pu=impedance_pu.real,
            )
        for row in self._list_rows_in_service("trafo3w", "hv_bus", "mv_bus", "lv_bus"):
            ratings_mva = {side[0]: row.get_positive(f"sn_{side}_mva") for side in ("hv", "mv", "lv")}
            impedances: dict[str, float] = {}
            for pair, infix in (("hm", "_hv"), ("ml", "_mv"), ("hl", "_lv")):
                # Each pair's impedance is on the lower of its two ratings.
                impedance_pu = (
                    _read_leakage_pu(row, infix) * ratings_mva["h"] / min(ratings_mva[side] for side in pair)
                )
                impedances |= {f"x_{pair}_pu": impedance_pu.imag, f"r_{pair}_pu": impedance_pu.real}
            roots = [math.sqrt(abs(impedances[key])) for key in ("r_hm_pu", "r_hl_pu")]
            min_pu, max_pu = 1.001 * (roots[0] - roots[1]) ** 2, 0.999 * sum(roots) ** 2
            if not min_pu <= impedances["r_ml_pu"] <= max_pu:
                impedances["r_ml_pu"] = min(max(impedances["r_ml_pu"], min_pu), max_pu)
                self.network.approximated["vkr_mv_percent is limited, so that no loss is negative"].append(
                    row.label
                )
            self.network.add_element(
                row.label,
                "three_winding_transformer",
                buses=self._connect_ends(row, "t3", "hv_bus", "mv_bus", "lv_bus"),
                mva=ratings_mva["h"],
                **self._read_winding_voltages(row, "hv", "mv", "lv"),
                vector_group=self._find_vector_group(row, "shift_mv_degree", "shift_lv_degree"),
                **impedances,
            )

    def convert_static_generators(self) -> None:
        for row in self._list_rows_in_service("sgen", "bus"):
            power_mw = row.get_number("p_mw") * row.get_number("scaling", 1)
            mva = max(row.get_number("sn_mva", 0), power_mw)
            if power_mw < 0 or not mva or not row.get("current_source", True):
                self.network.omitted["a static generator that is no inverter infeed"].append(row.label)
                continue
            self.network.approximated["an inverter with default controls and no reactive power"].append(
                row.label
            )
            bus, kv = self.bus_names[row["bus"]], self.buses[row["bus"]].get_positive("vn_kv")
            self.network.add_element(row.label, "inverter", bus=bus, kv=kv, mva=mva, power_pu=power_mw / mva)

    def convert_shunts(self) -> None:
        for table_name, factor_key in (("load", "scaling"), ("shunt", "step")):
            for row in self._list_rows_in_service(table_name, "bus"):
                kv = row.get_positive("vn_kv", self.buses[row["bus"]].get_positive("vn_kv"))
                power_mva = complex(row.get_number("p_mw"), row.get_number("q_mvar"))
                # pandapower's short-circuit calculation gives loads no zero-sequence path.
                self.network.add_shunt(
                    row.label,
                    self.bus_names[row["bus"]],
                    kv,
                    power_mva * row.get_number(factor_key, 1),
                    False,
                )

    def convert_switches(self) -> None:
        for row in self._list_rows_in_service("switch", "bus", "element"):
            if row.get("z_ohm"):
                self.network.approximated["without its impedance"].append(row.label)
            buses = [self.bus_names[row["bus"]], self.bus_names[row["element"]]]
            state = {} if row["closed"] else {"connected": 0}
            self.network.add_element(row.label, "breaker", buses=buses, **state)


def read_pandapower_network(path: Path) -> ImportedNetwork:
    tables, frequency_hz = _read_tables(path)
    converter = _Converter(tables, frequency_hz)
    converter.convert_grids()
    converter.convert_transformers()
    converter.convert_lines()
    converter.convert_switches()
    converter.convert_shunts()
    converter.convert_static_generators()
    for name, rows in tables.items():
        if rows and name not in _CONVERTED_TABLES:
            converter.network.omitted[f"the table {name} is not converted"] += [row.label for row in rows]
    return converter.network
