"""The report section on a study: its network with the one-line diagram, its kinds and its distributions."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rig.errors import InputError
from rig.files import read_toml
from rig.reporting import formatting
from rig.reporting.document import Block, DataTable, Heading, Section, Text
from rig.reporting.labels import format_label, format_name, format_quantities, format_quantity, format_value
from rig.reporting.network_view import build_network_blocks
from rig.reporting.report_data import ReportData
from rig.reporting.results_section import MAX_LISTED_KINDS
from rig.reporting.setup_section import tabulate_in_two_columns
from rig.simulation.network_analysis import analyse_network, list_network_kinds
from rig.simulation.parameters import Choice, Distribution, LogUniform, Normal, Uniform
from rig.simulation.study import Study, load_study

_MAX_LISTED_ROWS = 120
_DISTRIBUTION_SUFFIXES = {Uniform: "", LogUniform: ", log-uniform", Normal: ", normal"}
_BUS_HEADER = (
    "Bus", "Voltage (kV)", "Angle (\u00b0)", "ABC (MVA)", "ABC (kA)", "BC (kA)", "AG (kA)", "Z1 (\u03a9)",
    "Z0 (\u03a9)",
)  # fmt: skip
_BUS_CAPTION = (
    "ABC, BC and AG are a three-phase, a phase-to-phase and a phase-to-earth fault at the bus. Z1 and Z0 are "
    "the positive- and zero-sequence impedances seen from it."
)
_TYPE_NAMES = {"ct": "CT", "vt": "VT", "cvt": "CVT"}


def _format_distribution(distribution: Distribution) -> str:
    if isinstance(distribution, Choice):
        return ", ".join(map(format_value, distribution.choices))
    bounds = dict.fromkeys(format_value(bound, 4) for bound in (distribution.low, distribution.high))
    return " to ".join(bounds) + _DISTRIBUTION_SUFFIXES[type(distribution)]


def _format_stated_value(value: Any) -> str:
    """Return an element's `value` as the study states it: a constant, an expression or a distribution."""
    if isinstance(value, Mapping):
        if bounds := value.get("uniform") or value.get("log_uniform"):
            return " to ".join(map(format_value, bounds))
        return "(random)" if value.keys() & {"normal", "choice"} else f"({format_quantities(value)})"
    return "/".join(map(_format_stated_value, value)) if isinstance(value, list) else format_value(value)


def _describe_element_data(keys: Mapping[str, Any], study: Study) -> str:
    """Return the data in `keys`. An expression gets the readable names of the variables of `study`."""
    random_names = {
        name
        for kind in study.kinds.values()
        for name in (*kind.parameters, *(kind.grid.values if kind.grid else ()))
    }
    names = {
        *study.settings,
        *random_names,
        *(name for kind in study.kinds.values() for name in kind.derived),
    }

    def describe_value(key: str, value: Any) -> str:
        if isinstance(value, str) and value in random_names:
            return f"{format_name(key)} varied"
        text = _format_stated_value(value)
        if isinstance(value, str):
            text = re.sub(
                r"\w+", lambda word: f"[{format_name(word[0])}]" if word[0] in names else word[0], text
            )
        return format_quantity(key, text)

    return "; ".join(
        describe_value(*item) for item in keys.items() if item[0] not in ("type", "bus", "buses")
    )


def _format_type(keys: Mapping[str, Any]) -> str:
    type_name = str(keys.get("type", formatting.MISSING_VALUE))
    return _TYPE_NAMES.get(type_name, type_name.replace("_", " "))


def _note_omitted_rows(row_count: int) -> str:
    is_complete = row_count <= _MAX_LISTED_ROWS
    return "" if is_complete else f" The first {_MAX_LISTED_ROWS} of {row_count:,} are listed."


def _tabulate_elements(elements: Mapping[str, Mapping[str, Any]], study: Study) -> DataTable:
    rows = [
        (
            name,
            _format_type(keys),
            ", ".join(map(str, keys.get("buses") or [keys.get("bus", formatting.MISSING_VALUE)])),
            _describe_element_data(keys, study),
        )
        for name, keys in elements.items()
    ]
    caption = "A name in brackets is a setting or a parameter. The ranges of varied values follow below."
    return DataTable(
        ("Element", "Type", "Buses", "Data"),
        rows[:_MAX_LISTED_ROWS],
        caption + _note_omitted_rows(len(rows)),
        left_aligned=True,
    )


def _build_network_blocks(study: Study, content: Mapping[str, Any]) -> Iterator[Block]:
    if not list_network_kinds(study):
        yield Text("The study has no network. Its currents and voltages are formulas of time.")
        return
    try:
        analysis = analyse_network(study)
    except InputError as error:
        yield Text(f"The network has no one-line diagram: {str(error).removeprefix(f'{study.location}: ')}")
    else:
        meter_count = formatting.pluralize_count(len(analysis.meters), "instrument transformer")
        yield Text(
            f"A simulated {analysis.frequency_hz:g} Hz network of {len(analysis.buses)} "
            f"{'bus' if len(analysis.buses) == 1 else 'buses'}, with {meter_count}."
        )
        diagram, bus_table, note = build_network_blocks(analysis)
        assert isinstance(bus_table, DataTable)
        yield from (
            diagram,
            Heading("Voltages and fault levels"),
            replace(bus_table, header=_BUS_HEADER, caption=_BUS_CAPTION),
            note,
        )
    if elements := content.get("network"):
        yield Heading("Elements")
        yield _tabulate_elements(elements, study)


def _tabulate_kinds(study: Study, content: Mapping[str, Any]) -> DataTable:
    rows = []
    for name, kind in list(study.kinds.items())[:MAX_LISTED_KINDS]:
        if study.grid_shots:
            amount = formatting.pluralize_count(kind.grid.size if kind.grid else 0, "shot")
        else:
            amount = f"{100 * kind.probability:.3g} %"
        expectation = "trip" if kind.must_trip else "restrain"
        changes = [
            f"{element}{'' if keys.get('type', element) == element else f' ({_format_type(keys)})'}: "
            f"{_describe_element_data(keys, study)}"
            for element, keys in content["kinds"][name].get("network", {}).items()
        ]
        rows.append((name, amount, expectation, ". ".join(changes) or formatting.MISSING_VALUE))
    return DataTable(("Kind", "Events", "Must", "Change to the network"), rows, left_aligned=True)


def _list_distributions(study: Study) -> Iterator[tuple[str, str]]:
    """Yield each random parameter with its range, which names its kinds unless all that have it agree."""
    kinds_by_range: dict[str, dict[str, list[str]]] = {}
    for kind in study.kinds.values():
        ranges = {name: _format_distribution(distribution) for name, distribution in kind.parameters.items()}
        for name, values in kind.grid.values.items() if kind.grid else ():
            ranges[name] = formatting.truncate_text(", ".join(map(format_value, values)), 120)
        for name, text in ranges.items():
            kinds_by_range.setdefault(name, {}).setdefault(text, []).append(kind.name)
    for name, ranges_of_name in kinds_by_range.items():
        for text, kind_names in ranges_of_name.items():
            suffix = f", in {', '.join(kind_names)}" if len(ranges_of_name) > 1 else ""
            yield format_label(name) + formatting.truncate_text(suffix, 80), text


def build_network_section(report_data: ReportData) -> Section | None:
    origin = report_data.manifest.origin
    if origin.source_kind.has_records:
        return None
    path, title = report_data.run.directory / origin.source_kind.stored_file, "Network and events"
    try:
        study = load_study(path, origin.arguments["settings"])
    except InputError:
        text = f"This release no longer loads the study. {origin.source_kind.stored_file} describes it."
        return Section(title, [Text(text)])
    content = read_toml(path)
    blocks = [*_build_network_blocks(study, content), Heading("Events"), _tabulate_kinds(study, content)]
    blocks.append(Text(f"Settings of the study: {format_quantities(study.settings)}."))
    if distributions := list(_list_distributions(study)):
        caption = "A range is uniform unless it is marked. A normal one ends at three standard deviations."
        caption += _note_omitted_rows(len(distributions))
        table = tabulate_in_two_columns(("Parameter", "Range"), distributions[:_MAX_LISTED_ROWS], caption)
        blocks += [Heading("Parameter ranges"), table]
    return Section(title, blocks)
