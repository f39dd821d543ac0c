"""The wiring sheet of a bench, as a document and as text lines."""

import math
from collections.abc import Iterator
from pathlib import Path

from rig.bench.analog.connections import SignalPath, WiringPlan
from rig.bench.analog.input_stage import ScalingNetwork
from rig.errors import InputError
from rig.reporting.document import Banner, Block, Bullets, DataTable, Document, Section, Text, render_html
from rig.reporting.formatting import align_columns


def format_resistance(ohm: float) -> str:
    if math.isinf(ohm):
        return "omit"
    scale, prefix = (1e6, "M") if ohm >= 1e6 else (1e3, "k") if ohm >= 1e3 else (1, "")
    return f"{ohm / scale:.3g} {prefix}\u03a9"


def _format_range(values: tuple[float, float], unit: str) -> str:
    return f"{round(values[0], 6) + 0.0:.4g} to {values[1]:.4g} {unit}"


def _tabulate_connections(plan: WiringPlan) -> DataTable:
    connections = (*(path.connection for path in plan.signals), *plan.triggers, *plan.contacts, *plan.links)
    rows = [(item.signal, str(item.source), str(item.destination), item.note) for item in connections]
    return DataTable(("Signal", "From", "To", "Through, or setting"), rows, left_aligned=True)


def _tabulate_levels(plan: WiringPlan) -> DataTable:
    rows = [
        (
            path.connection.signal,
            f"{path.primary_per_v:,.6g} {path.primary_unit}/V" if path.primary_per_v else "-",
            f"{path.offset_v:g} V",
            f"\u00b1{path.full_scale_amplitude_v:.4g} V" if path.full_scale_amplitude_v else "-",
            f"\u00b1{path.max_amplitude_v:.4g} V",
            _format_range(path.input_range, path.input_unit),
            _format_range(path.rating_v, "V") if path.rating_v else "unknown",
        )
        for path in plan.signals
    ]
    return DataTable(
        ("Signal", "Primary scale", "Offset", "Full scale", "Largest swing", "At the relay", "Rating"),
        rows,
        "Peak values. Scale, offset and swings are the generator's, into an open circuit. A shot beyond the "
        "largest swing is rejected before any output is switched on.",
    )


def _describe_network(network: ScalingNetwork) -> str:
    parts = [("R1", network.input_ohm), ("R2", network.bias_ohm), ("R3", network.ground_ohm)]
    parts += [("R4", network.feedback_ohm), ("R5", network.ground_leg_ohm)]
    return ", ".join(f"{name} {format_resistance(ohm)}" for name, ohm in parts if 0 < ohm < math.inf)


def _iter_components(path: SignalPath) -> Iterator[tuple[str, str, str]]:
    """Yield each circuit of `path`, with its component values and what they give."""
    if divider := path.divider:
        series, shunt = map(format_resistance, (divider.input_ohm, divider.ground_ohm))
        values = f"{series} in series, {shunt} to ground"
        yield "Divider", values, f"{divider.gain:.4f} V/V, unloaded: buffer it"
    if network := path.network:
        result = f"{network.gain:.4f} V/V + {network.compute_output_v(0):.3f} V"
        yield "Input stage", _describe_network(network), result
    if low_pass := path.low_pass:
        values = (
            f"R6 and R7 {format_resistance(low_pass.series_ohm)}, C1 {1e9 * low_pass.feedback_farad:g} nF, "
            f"C2 {1e9 * low_pass.ground_farad:g} nF"
        )
        yield "Filter", values, f"Butterworth, {low_pass.cutoff_hz:.0f} Hz"


def _tabulate_components(plan: WiringPlan) -> DataTable:
    signals_by_circuit: dict[tuple[str, str, str], list[str]] = {}
    for path in plan.signals:
        for circuit in _iter_components(path):
            signals_by_circuit.setdefault(circuit, []).append(path.connection.signal)
    return DataTable(
        ("Circuit", "Values", "Gives", "One for each of"),
        [(*circuit, ", ".join(signals)) for circuit, signals in signals_by_circuit.items()],
        "Resistors are 1 % E96 values. Use capacitors of 2 % or better.",
        left_aligned=True,
    )


def _list_warnings(plan: WiringPlan) -> list[str]:
    """Return a warning if a generator would exceed a pin's rating without its input stage."""
    names = [
        path.connection.signal
        for path in plan.signals
        if path.network and path.rating_v and path.max_amplitude_v > min(map(abs, path.rating_v))
    ]
    text = (
        f"Never wire the generators for {', '.join(names)} straight to the pins: only the input stage keeps "
        "them within their rating. Once it is fitted on a physical board, set input_stage = true."
    )
    return [text] if names else []


def format_wiring_lines(plan: WiringPlan) -> list[str]:
    lines = [f"Bench {plan.bench}"]
    for table in (_tabulate_connections(plan), _tabulate_levels(plan), _tabulate_components(plan)):
        if table.rows:
            lines += ["", *align_columns([table.header, *([*map(str, row)] for row in table.rows)])]
    return [*lines, "", *_list_warnings(plan), *plan.notes]


def build_wiring_document(plan: WiringPlan) -> Document:
    from rig.reporting.wiring_diagram import draw_input_circuit, draw_wiring_diagram

    warnings: list[Block] = [Banner("INPUT STAGE", "warn", text, small=True) for text in _list_warnings(plan)]
    sections = [
        Section("", [*warnings, draw_wiring_diagram(plan), Bullets(plan.notes)]),
        Section("Connections", [_tabulate_connections(plan)]),
    ]
    if plan.signals:
        sections.append(Section("Scales and voltages", [_tabulate_levels(plan)]))
    if (components := _tabulate_components(plan)).rows:
        blocks: list[Block] = [components]
        if any(path.low_pass for path in plan.signals):
            supply = plan.pinout.converter.stage_supply if plan.pinout else "rails within the input's rating"
            blocks.insert(0, draw_input_circuit(any(path.network for path in plan.signals), supply))
        blocks.append(Text("These circuits are calculated, and have not been built.", note=True))
        sections.append(Section("Components", blocks))
    return Document("Wiring sheet", f"Bench: {plan.bench} \u00b7 {plan.relay}", sections)


def render_wiring_file(plan: WiringPlan, output_path: Path) -> bytes:
    """Return the sheet, or its diagram alone, in the format that the suffix of `output_path` names."""
    from rig.reporting.pdf import render_pdf
    from rig.reporting.wiring_diagram import draw_wiring_diagram

    match output_path.suffix.lower():
        case ".html" | ".htm":
            return render_html(build_wiring_document(plan))
        case ".pdf":
            return render_pdf(build_wiring_document(plan))
        case ".png":
            return draw_wiring_diagram(plan).png
    raise InputError(f"{output_path}: for a bench, the name of --out must end in .html, .pdf or .png.")
