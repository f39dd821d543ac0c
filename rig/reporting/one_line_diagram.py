"""The one-line diagram of a study's network, with its CTs, VTs and fault locations."""

import textwrap
from collections import defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Circle

from rig.reporting.document import Plot
from rig.reporting.one_line_layout import Layout, compute_layout, name_star_point
from rig.reporting.plots import BLUE, GREY, ORANGE, RED, WIDTH_IN, create_figure, render_plot
from rig.simulation.network_analysis import ElementResult, NetworkAnalysis

type Point = tuple[float, float]

#: Lengths are in row heights, and y grows downwards.
_COLUMN_WIDTH = 1.5
_SYMBOL_RADIUS = 0.085
_SHUNT_LENGTH = 0.45
_LOOP_DEPTH = 0.66
_MAX_ROW_HEIGHT_IN = 0.8
_MAX_HEIGHT_IN = 8.2
_MAX_LABEL_LENGTH = 15
_MAX_ZOOM = 3
_BLACK = "#1c2430"
_SYMBOL_LETTERS = {"source": "~", "motor": "M", "inverter": "="}


class _Canvas:
    """Draws symbols on `axes`, with text and lines scaled by `scale`."""

    def __init__(self, axes: Axes, scale: float) -> None:
        self.axes, self.scale = axes, scale

    def draw_line(self, *points: Point, width: float = 1.0, color: str = _BLACK, **style: Any) -> None:
        self.axes.plot(*zip(*points, strict=True), lw=width * self.scale, color=color, **style)

    def draw_text(self, x: float, y: float, text: str, color: str = _BLACK, **style: Any) -> None:
        lines = textwrap.wrap(text.replace("_", "_ "), _MAX_LABEL_LENGTH)
        text = "\n".join(lines).replace("_ ", "_")
        self.axes.text(x, y, text, **{"size": 6.5 * self.scale**0.9, "color": color, "va": "center", **style})

    def draw_marker(self, x: float, y: float, marker: Any, size: float, color: str, fill: str = "") -> None:
        style: dict[str, Any] = {"mec": color, "mfc": fill or color, "mew": self.scale, "zorder": 5}
        self.axes.plot(x, y, marker=marker, ms=size * self.scale, **style)

    def draw_circles(self, *centres: Point, color: str = _BLACK, radius: float = _SYMBOL_RADIUS) -> None:
        for centre in centres:
            self.axes.add_patch(Circle(centre, radius, fc="white", ec="none", zorder=3))
            self.axes.add_patch(Circle(centre, radius, fc="none", ec=color, lw=self.scale, zorder=4))

    def draw_element(self, x: float, y: float, element: ElementResult) -> None:
        """Draw the symbol and the name of `element`. A type without a symbol is a circle with its initial."""
        if len(element.terminals) > 2:
            self.draw_circles((x, y - 0.06), (x - 0.06, y + 0.05), (x + 0.06, y + 0.05))
        elif element.type == "transformer":
            self.draw_circles((x, y - 0.055), (x, y + 0.055))
        elif element.type == "breaker":
            self.draw_marker(x, y, "s", 8, _BLACK, "white" if element.is_open else "")
        elif element.type == "load":
            self.draw_marker(x, y, "v", 7, _BLACK, "white" if element.is_open else "")
        elif element.type == "capacitor":
            self.draw_line((x - 0.1, y), (x + 0.1, y), width=1.6)
            self.draw_line((x - 0.1, y + 0.06), (x + 0.1, y + 0.06), width=1.6)
        elif element.type not in ("line", "cable"):
            self.draw_circles((x, y), radius=0.12)
            letter = _SYMBOL_LETTERS.get(element.type, element.type[0].upper())
            self.draw_text(x, y, letter, ha="center", zorder=5)
        self.draw_text(x + 0.17, y, element.name + (" (open)" if element.is_open else ""))


def _get_terminal(layout: Layout, bus: str, name: str) -> Point:
    busbar = layout.busbars[bus]
    return busbar.columns[name] * _COLUMN_WIDTH, busbar.row


def _get_link_segment(layout: Layout, link: str) -> tuple[Point, Point]:
    """Return the ends of the straight part of `link`, from its first bus to its second."""
    start, end = (_get_terminal(layout, bus, link) for bus in layout.links[link][1:])
    offset = _LOOP_DEPTH if link in layout.loop_links else 0
    return (start[0], start[1] + offset), (end[0], end[1] + offset)


def _interpolate_point(segment: tuple[Point, Point], fraction: float) -> Point:
    (start_x, start_y), (end_x, end_y) = segment
    return start_x + fraction * (end_x - start_x), start_y + fraction * (end_y - start_y)


def _draw_busbars(canvas: _Canvas, layout: Layout, analysis: NetworkAnalysis) -> None:
    voltages_kv = {bus.name: bus.voltage_kv for bus in analysis.buses}
    for name, busbar in layout.busbars.items():
        left, right = (select(busbar.columns.values()) * _COLUMN_WIDTH for select in (min, max))
        if name not in voltages_kv:
            canvas.draw_line((left, busbar.row), (right, busbar.row))
            continue
        canvas.draw_line((left - 0.2, busbar.row), (right + 0.2, busbar.row), width=3, solid_capstyle="butt")
        canvas.draw_text(left - 0.26, busbar.row - 0.02, name, ha="right", va="bottom", weight="bold")
        canvas.draw_text(
            left - 0.26, busbar.row + 0.02, f"{voltages_kv[name]:.4g} kV", GREY, ha="right", va="top"
        )


def _draw_elements(canvas: _Canvas, layout: Layout, analysis: NetworkAnalysis) -> None:
    open_names = {element.name for element in analysis.elements if element.is_open}
    for link, (name, *buses) in layout.links.items():
        start, end = (_get_terminal(layout, bus, link) for bus in buses)
        is_open_tie = link in layout.loop_links and name in open_names
        style: dict[str, Any] = {"ls": "--", "color": GREY, "zorder": 0} if is_open_tie else {}
        canvas.draw_line(start, *_get_link_segment(layout, link), end, **style)
    for element in analysis.elements:
        if len(element.terminals) > 2:
            busbar = layout.busbars[name_star_point(element.name)]
            x, y = min(busbar.columns.values()) * _COLUMN_WIDTH, float(busbar.row)
        elif len(element.terminals) == 2:
            x, y = _interpolate_point(_get_link_segment(layout, element.name), 0.5)
        else:
            bus = element.terminals[0].bus
            x, row = _get_terminal(layout, bus, element.name)
            y = row + (-_SHUNT_LENGTH if element.name in layout.busbars[bus].incoming else _SHUNT_LENGTH)
            canvas.draw_line((x, row), (x, y))
        canvas.draw_element(x, y, element)


def _draw_meters(canvas: _Canvas, layout: Layout, analysis: NetworkAnalysis) -> None:
    ct_names: dict[Point, list[str]] = defaultdict(list)
    for meter in analysis.meters:
        if meter.into is None:
            x, row = _get_terminal(layout, meter.bus, meter.name)
            canvas.draw_line((x, row), (x, row + 0.3), color=BLUE)
            canvas.draw_circles((x, row + 0.3), (x, row + 0.38), color=BLUE, radius=0.06)
            canvas.draw_text(x + 0.13, row + 0.34, meter.name, BLUE)
            continue
        busbar = layout.busbars[meter.bus]
        for name in busbar.columns.keys() & {meter.into, f"{name_star_point(meter.into)} {meter.bus}"}:
            x, row = _get_terminal(layout, meter.bus, name)
            ct_names[x, row + (-0.18 if name in busbar.incoming else 0.18)].append(meter.name)
    for (x, y), names in ct_names.items():
        canvas.axes.add_patch(Circle((x, y), 0.07, fc="none", ec=BLUE, lw=1.3 * canvas.scale, zorder=6))
        canvas.draw_text(x + 0.13, y, ", ".join(names), BLUE)


def _draw_faults(canvas: _Canvas, layout: Layout, analysis: NetworkAnalysis) -> list[str]:
    """Mark each fault location with the number of its kind, and return the legend of those numbers."""
    kind_numbers: dict[str, int] = {}
    labels: dict[Point, dict[str, str]] = defaultdict(dict)
    for fault in analysis.faults:
        color, points = RED if fault.must_trip else ORANGE, []
        if fault.bus in layout.busbars:
            busbar = layout.busbars[fault.bus]
            points.append((max(busbar.columns.values()) * _COLUMN_WIDTH + 0.2, float(busbar.row)))
        for name, span in fault.spans.items():
            if name not in layout.links:
                continue
            ends = [_interpolate_point(_get_link_segment(layout, name), fraction) for fraction in span]
            canvas.draw_line(*ends, width=6, color=color, alpha=0.35, solid_capstyle="butt", zorder=1)
            points.append(_interpolate_point((ends[0], ends[1]), 0.5))
        for point in points:
            labels[point][f"F{kind_numbers.setdefault(fault.kind, len(kind_numbers) + 1)}"] = color
    bus_rows = {busbar.row for busbar in layout.busbars.values()}
    for (x, y), colors in labels.items():
        side = 1 if y in bus_rows and x % _COLUMN_WIDTH else -1
        canvas.draw_marker(x, y, "X", 7, RED if RED in colors.values() else ORANGE)
        for index, (label, color) in enumerate(colors.items()):
            canvas.draw_text(x + side * (0.27 + 0.27 * index), y, label, color, ha="center", weight="bold")
    return [f"F{number} {kind}" for kind, number in kind_numbers.items()]


def draw_one_line_diagram(analysis: NetworkAnalysis) -> Plot:
    layout = compute_layout(analysis)
    x_limits = (-1.5, layout.column_count * _COLUMN_WIDTH + 0.2)
    y_limits = (max(busbar.row for busbar in layout.busbars.values()) + 0.8, -0.7)
    height = y_limits[0] - y_limits[1]
    row_height_in = min(_MAX_ROW_HEIGHT_IN, _MAX_HEIGHT_IN / height, WIDTH_IN / (x_limits[1] - x_limits[0]))
    with create_figure(height * row_height_in) as figure:
        # A large network gets more pixels than the page shows, so that a reader can zoom in.
        zoom = min(max(0.6 * _MAX_ROW_HEIGHT_IN / row_height_in, 1), _MAX_ZOOM)
        figure.set_size_inches(*(zoom * figure.get_size_inches()))
        axes = figure.add_axes((0, 0, 1, 1), xlim=x_limits, ylim=y_limits, aspect="equal")
        figure.set_layout_engine("none")
        axes.set_axis_off()
        canvas = _Canvas(axes, zoom * row_height_in / _MAX_ROW_HEIGHT_IN)
        _draw_busbars(canvas, layout, analysis)
        _draw_elements(canvas, layout, analysis)
        _draw_meters(canvas, layout, analysis)
        caption = "One-line diagram. CTs (rings) and VTs are blue."
        if legend := _draw_faults(canvas, layout, analysis):
            caption += (
                f" Faults are red where the relay must trip, and otherwise orange: {', '.join(legend)}."
            )
        return render_plot(figure, caption)
