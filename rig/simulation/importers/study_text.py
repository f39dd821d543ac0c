"""The study file of an imported network: its elements, a relay location, and example kinds of event."""

import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from rig.errors import InputError
from rig.simulation.importers.imported_network import ImportedNetwork, make_unique_name
from rig.simulation.kinds import MAX_ELEMENTS
from rig.simulation.network_analysis import NetworkAnalysis, analyse_network
from rig.simulation.study import load_study

#: The two meters, and the element that each kind adds.
_ADDED_ELEMENT_COUNT = 3
_PHASE_FAULTS = ["ABC", "AB", "BC", "CA"]
_EARTH_FAULTS = ["AG", "BG", "CG"]

_TEMPLATE = """\
{header}

format = 1
note = {note}
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]
limit_ms = 100

[settings]
frequency_hz = {frequency_hz}

[network]
{elements}

# The relay measures here. Move the CT and the VT, and the kinds below, to protect something else.
{meters}

[kinds.feeder_fault]
share = 2
condition = "fault"
parameters.position = {{ uniform = [0, 1] }}
parameters.phases = {{ choice = {phases} }}
network.{event_name} = {feeder_fault}

[kinds.fault_behind_relay]
share = 1
condition = "healthy"
parameters.phases = {{ choice = {phases} }}
network.{event_name} = {reverse_fault}

[kinds.load_step]
share = 1
condition = "healthy"
network.{event_name} = {load_step}

[acquisition]
full_scale = {full_scale}

[features]
sets = ["line"]

[baseline]
relay = "overcurrent"
settings = {{ pickup_a = {pickup_a} }}

[criteria]
d_min = 0.98
f_max = 0.02
"""


def _format_value(value: Any) -> str:
    """Return `value` as inline TOML, with numbers rounded to seven significant digits."""
    if isinstance(value, dict):
        return f"{{ {', '.join(_format_assignment(*item) for item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    return f"{value:.7g}" if isinstance(value, float) else tomlkit.item(value).as_string()


def _format_assignment(key: str, value: Any) -> str:
    return f"{tomlkit.key(key).as_string()} = {_format_value(value)}"


def _round_estimate(value: float) -> float:
    return float(f"{value:.2g}")


def _find_protected_lines(network: ImportedNetwork, first_line: str | None, path: Path) -> list[str]:
    """Turn each line away from the source, and return the longest run of lines from `first_line`.

    By default it starts at whichever line gives the longest run.
    """
    ranks = {bus: rank for rank, bus in enumerate(network.list_energised_buses())}
    lines = {name: keys for name, keys in network.elements.items() if keys["type"] == "line"}
    for keys in lines.values():
        keys["buses"] = sorted(keys["buses"], key=ranks.__getitem__)
    runs: dict[str, tuple[float, list[str]]] = {}
    for name, keys in sorted(lines.items(), key=lambda item: -ranks[item[1]["buses"][0]]):
        length_km, names = max(
            (run for other, run in runs.items() if lines[other]["buses"][0] == keys["buses"][1]),
            default=(0.0, []),
        )
        runs[name] = (keys["length_km"] + length_km, [name, *names])
    if not runs:
        raise InputError(f"{path}: has no three-phase line in service for the relay to protect.")
    if first_line is None:
        return max(runs.values())[1]
    for name in (make_unique_name(first_line, ()), make_unique_name(f"line {first_line}", ())):
        if name in runs:
            return runs[name][1]
    raise InputError(f"{path}: has no line {first_line!r} in service. It has {', '.join(lines)}.")


@dataclass(frozen=True)
class _Estimates:
    """Input ranges, a pickup current and event sizes. The defaults only make a study valid."""

    current_range_a: float = 1.0
    voltage_range_v: float = 1.0
    pickup_a: float = 1.0
    fault_ohm: float = 1.0
    step_mva: float = 1.0
    can_detect_earth_faults: bool = False


def _estimate_values(analysis: NetworkAnalysis, lines: list[str]) -> _Estimates:
    """Return the values that suit the protected `lines`."""
    buses = {bus.name: bus for bus in analysis.buses}
    terminals = {element.name: element.terminals for element in analysis.elements}
    flow = terminals[lines[0]][0]
    start, end = buses[flow.bus], buses[terminals[lines[-1]][1].bus]
    pickup_a = _round_estimate(max(500 * end.phase_to_phase_ka, 1.5 * flow.current_a))
    return _Estimates(
        # A fully offset current peaks at 2.83 times its symmetrical rms value.
        current_range_a=_round_estimate(3200 * max(start.three_phase_ka, start.phase_to_earth_ka)),
        voltage_range_v=_round_estimate(2000 * start.voltage_kv),
        pickup_a=pickup_a,
        fault_ohm=_round_estimate(0.1 * end.voltage_kv**2 / end.three_phase_mva),
        step_mva=_round_estimate(0.03 * end.three_phase_mva),
        can_detect_earth_faults=1000 * end.phase_to_earth_ka > pickup_a,
    )


def _format_study(network: ImportedNetwork, path: Path, lines: list[str], values: _Estimates) -> str:
    bus, end_bus = network.elements[lines[0]]["buses"][0], network.elements[lines[-1]]["buses"][1]
    ct_name, vt_name, event_name = (
        make_unique_name(name, network.elements) for name in ("ct", "vt", "event")
    )
    meters = {
        ct_name: {"type": "ct", "bus": bus, "into": lines[0], "channels": ["ia", "ib", "ic"]},
        vt_name: {"type": "vt", "bus": bus, "channels": ["va", "vb", "vc"]},
    }
    fault = {"phases": "phases", "r_ohm": {"log_uniform": [values.fault_ohm / 100, values.fault_ohm]}}
    load = {
        "bus": end_bus,
        "kv": _find_rated_kv(network, lines[0]),
        "mva": {"uniform": [values.step_mva / 10, values.step_mva]},
    }
    has_earth_faults = network.has_zero_sequence_data and values.can_detect_earth_faults
    changes = network.list_changes()
    omitted_count, approximated_count = (
        len({label for labels in items.values() for label in labels})
        for items in (network.omitted, network.approximated)
    )
    summary = (
        f"Imported from {path.name}. Loads are constant impedances at their rated voltage. "
        f"Omitted: {omitted_count}; approximated: {approximated_count}."
    )
    header_lines = [
        line
        for paragraph in (summary, *changes)
        for line in textwrap.wrap("".join(filter(str.isprintable, paragraph)), 110, subsequent_indent="  ")
    ]
    inline_values = {
        "note": f"{summary} The study file lists them." if changes else summary,
        "frequency_hz": network.frequency_hz,
        "phases": _PHASE_FAULTS + (_EARTH_FAULTS if has_earth_faults else []),
        "feeder_fault": {"type": "fault", "on": lines, "position": "position", **fault},
        "reverse_fault": {"type": "fault", "bus": bus, **fault},
        "load_step": {"type": "load", **load, "power_factor": 0.8, "close_ms": "inception_ms"},
        "full_scale": dict.fromkeys(("ia", "ib", "ic"), values.current_range_a)
        | dict.fromkeys(("va", "vb", "vc"), values.voltage_range_v),
        "pickup_a": values.pickup_a,
    }
    return _TEMPLATE.format(
        header="\n".join(f"# {line}" for line in header_lines),
        elements="\n".join(_format_assignment(*item) for item in network.elements.items()),
        meters="\n".join(_format_assignment(*item) for item in meters.items()),
        event_name=event_name,
        **{name: _format_value(value) for name, value in inline_values.items()},
    )


def _analyse_text(text: str, path: Path) -> NetworkAnalysis:
    with tempfile.TemporaryDirectory() as directory:
        study_path = Path(directory) / "study.toml"
        study_path.write_text(text, encoding="utf-8")
        try:
            return analyse_network(load_study(study_path))
        except InputError as error:
            raise InputError(str(error).replace(str(study_path), f"{path}, as a study")) from None


def build_study_text(network: ImportedNetwork, path: Path, first_line: str | None) -> str:
    """Return a valid study of `network`, which was read from `path`, with a relay on `first_line`."""
    if not any(keys["type"] == "source" for keys in network.elements.values()):
        raise InputError(f"{path}: has no three-phase source or external grid in service.")
    network.remove_islands()
    if len(network.elements) > MAX_ELEMENTS - _ADDED_ELEMENT_COUNT:
        raise InputError(
            f"{path}: has {len(network.elements):,} elements, above the limit of "
            f"{MAX_ELEMENTS - _ADDED_ELEMENT_COUNT}. Reduce distant parts of it to loads and sources."
        )
    lines = _find_protected_lines(network, first_line, path)
    # The first pass finds the fault levels, from which the second sizes the input ranges and the events.
    analysis = _analyse_text(_format_study(network, path, lines, _Estimates()), path)
    return _format_study(network, path, lines, _estimate_values(analysis, lines))


def _find_rated_kv(network: ImportedNetwork, line: str) -> float:
    """Return the rated voltage of the nearest element on the voltage level of `line`."""
    buses = list(network.elements[line]["buses"])
    for bus in buses:
        for keys in network.elements.values():
            if keys.get("bus") == bus:
                return float(keys["kv"])
            if bus in keys.get("buses", ()):
                if "hv_kv" in keys:
                    winding_kv = [keys[key] for key in ("hv_kv", "mv_kv", "lv_kv") if key in keys]
                    return float(winding_kv[keys["buses"].index(bus)])
                buses += [other for other in keys["buses"] if other not in buses]
    raise AssertionError("An energised line has a source or a transformer on its level.")
