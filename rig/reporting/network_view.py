"""A study's load flow and fault levels, as text lines and as blocks of a document."""

import textwrap
from pathlib import Path

from rig.errors import InputError
from rig.reporting.document import Block, DataTable, Document, Section, Text, render_html
from rig.reporting.formatting import align_columns
from rig.simulation.network_analysis import NetworkAnalysis


def _format_number(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}"


def _format_impedance(ohm: tuple[float, float] | None) -> str:
    if ohm is None:
        return "-"
    return f"{round(ohm[0], 5):z.4g} {'-' if ohm[1] < 0 else '+'} j{abs(ohm[1]):.4g}"


def describe_operating_point(analysis: NetworkAnalysis) -> str:
    return (
        f"The network of the kind {analysis.kind} before its event, at {analysis.frequency_hz:g} Hz, with "
        "each random parameter at its median. Loads are constant impedances. Faults are bolted, and their "
        "currents are symmetrical rms values at the pre-fault voltage."
    )


def build_bus_table(analysis: NetworkAnalysis) -> DataTable:
    return DataTable(
        ("Bus", "kV", "Degrees", "ABC, MVA", "ABC, kA", "BC, kA", "AG, kA", "Z1, ohm", "Z0, ohm"),
        [
            (
                bus.name,
                _format_number(bus.voltage_kv, 3),
                _format_number(bus.angle_deg, 2),
                _format_number(bus.three_phase_mva, 1),
                _format_number(bus.three_phase_ka, 3),
                _format_number(bus.phase_to_phase_ka, 3),
                _format_number(bus.phase_to_earth_ka, 3),
                _format_impedance(bus.z1_ohm),
                _format_impedance(bus.z0_ohm),
            )
            for bus in analysis.buses
        ],
        "Bus voltages and fault levels",
    )


def build_flow_table(analysis: NetworkAnalysis) -> DataTable:
    return DataTable(
        ("Element", "Type", "From bus", "A", "MW", "Mvar"),
        [
            (
                element.name,
                f"{element.type} (open)" if element.is_open else element.type,
                terminal.bus,
                _format_number(terminal.current_a, 1),
                _format_number(terminal.p_mw, 3),
                _format_number(terminal.q_mvar, 3),
            )
            for element in analysis.elements
            for terminal in element.terminals
        ],
        "Load flow from each bus into each element",
    )


def format_network_lines(analysis: NetworkAnalysis) -> list[str]:
    lines = [f"Study {analysis.study}", *textwrap.wrap(describe_operating_point(analysis), 100)]
    for table in (build_flow_table(analysis), build_bus_table(analysis)):
        lines += [
            "",
            table.caption,
            *align_columns([table.header, *([*map(str, row)] for row in table.rows)]),
        ]
    return lines


def build_network_blocks(analysis: NetworkAnalysis) -> list[Block]:
    """Return the one-line diagram and the fault levels, for any document."""
    from rig.reporting.one_line_diagram import draw_one_line_diagram

    return [
        draw_one_line_diagram(analysis),
        build_bus_table(analysis),
        Text(describe_operating_point(analysis), note=True),
    ]


def build_network_document(analysis: NetworkAnalysis) -> Document:
    sections = [
        Section("One-line diagram and fault levels", build_network_blocks(analysis)),
        Section("Load flow", [build_flow_table(analysis)]),
    ]
    if analysis.parameters:
        rows = [
            (name, value if isinstance(value, str) else f"{value:.5g}")
            for name, value in analysis.parameters.items()
        ]
        sections.append(Section("Random parameters", [DataTable(("Parameter", "Value used"), rows)]))
    return Document(f"Network of {analysis.study}", f"Kind {analysis.kind}", sections)


def render_network_file(analysis: NetworkAnalysis, output_path: Path) -> bytes:
    """Return the document, or the diagram alone, in the format that the suffix of `output_path` names."""
    from rig.reporting.one_line_diagram import draw_one_line_diagram
    from rig.reporting.pdf import render_pdf

    match output_path.suffix.lower():
        case ".html" | ".htm":
            return render_html(build_network_document(analysis))
        case ".pdf":
            return render_pdf(build_network_document(analysis))
        case ".png":
            return draw_one_line_diagram(analysis).png
    raise InputError(f"{output_path}: for a study, the name of --out must end in .html, .pdf or .png.")
