"""The drawings of a wiring sheet: the block diagram, and the circuit in front of an analog pin."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Polygon, Rectangle

from rig.bench.analog.connections import Terminal, WiringPlan
from rig.reporting.document import Plot
from rig.reporting.formatting import truncate_text
from rig.reporting.plots import BLUE, GREY, ORANGE, RED, WIDTH_IN, create_figure, render_plot

_ROW_HEIGHT_IN = 0.19
#: The left and right edge of each column of units, in percent of the width.
_GENERATOR_X, _RELAY_X, _SENSOR_X = (4, 23), (53, 72), (80, 97)
_INK, _FILL = "#1c2430", "#eef2f7"

type _Point = tuple[float, float]


def _draw_wire(axes: Axes, points: Iterable[_Point], colour: str = _INK) -> None:
    axes.plot(*zip(*points, strict=True), color=colour, lw=0.9, solid_joinstyle="miter")


def _draw_junction(axes: Axes, point: _Point, colour: str = _INK) -> None:
    axes.plot(*point, "o", ms=2.5, color=colour)


def _write_label(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    axes.text(x, y, text, **{"ha": "center", "va": "center", "fontsize": 6, "color": _INK, **style})


def _assign_rows(terminals: Sequence[Terminal], first_row: int = 0) -> dict[Terminal, int]:
    """Return a row for each of `terminals`, grouped by unit, with rows between units for their titles."""
    rows, row = {}, first_row
    for unit in dict.fromkeys(terminal.unit for terminal in terminals):
        for terminal in dict.fromkeys(terminal for terminal in terminals if terminal.unit == unit):
            rows[terminal] = row = row + 1
        row += 2
    return rows


def _draw_units(
    axes: Axes, rows: dict[Terminal, int], x_range: tuple[int, int], right_terminals: Sequence[Terminal]
) -> None:
    """Draw a box for each unit of `rows`. `right_terminals` are on its right side."""
    left, right = x_range
    for unit, items in groupby(rows.items(), key=lambda item: item[0].unit):
        unit_rows = dict(items)
        top, bottom = min(unit_rows.values()) - 1.6, max(unit_rows.values()) + 0.7
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fc=_FILL, ec=GREY, lw=0.8))
        _write_label(
            axes, (left + right) / 2, top + 0.65, truncate_text(unit, 26), weight="bold", fontsize=5.6
        )
        for terminal, row in unit_rows.items():
            x, alignment = (right - 0.6, "right") if terminal in right_terminals else (left + 0.6, "left")
            _write_label(axes, x, row, truncate_text(terminal.connector, 26), ha=alignment)


def draw_wiring_diagram(plan: WiringPlan) -> Plot:
    """Draw the generators, the relay and the sensors from left to right, with every wire between them."""
    signals = [path.connection for path in plan.signals]
    triggers = list(dict.fromkeys(end for item in plan.triggers for end in (item.source, item.destination)))
    sensor_units = {item.destination.unit for item in plan.contacts}
    generator_terminals = [item.source for item in signals]
    generator_terminals += [item for item in triggers if item.unit not in (plan.relay, *sensor_units)]
    generator_rows = _assign_rows(generator_terminals)
    # Each input is level with its output, so that no signal wires cross.
    relay_rows = {item.destination: generator_rows[item.source] for item in signals}
    last_row = max(generator_rows.values(), default=0)
    sensor_rows = _assign_rows(
        [
            *(item.destination for item in plan.contacts),
            *(item for item in triggers if item.unit in sensor_units),
        ],
        last_row,
    )
    relay_rows |= {item.source: sensor_rows[item.destination] for item in plan.contacts}
    relay_rows |= {item: max(relay_rows.values()) + 1 for item in triggers if item.unit == plan.relay}
    bus_row = max([*generator_rows.values(), *relay_rows.values(), *sensor_rows.values()]) + 1.8

    with create_figure(_ROW_HEIGHT_IN * (bus_row + 2)) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 100), ylim=(bus_row + 1, -1))
        figure.set_layout_engine("none")
        axes.set_axis_off()
        _draw_units(axes, generator_rows, _GENERATOR_X, [item.source for item in signals])
        _draw_units(axes, relay_rows, _RELAY_X, [item.source for item in plan.contacts])
        _draw_units(axes, sensor_rows, _SENSOR_X, triggers)
        for connections, rows, start_x, end_x, colour in (
            (signals, generator_rows, _GENERATOR_X[1], _RELAY_X[0], BLUE),
            (plan.contacts, relay_rows, _RELAY_X[1], _SENSOR_X[0], RED),
        ):
            for item in connections:
                row = rows[item.source]
                _draw_wire(axes, [(start_x, row), (end_x, row)], colour)
                _write_label(
                    axes, start_x + 0.5, row - 0.35, truncate_text(item.signal, 10), ha="left", color=colour
                )
        for path in plan.signals:
            if path.stages:
                text = " + ".join(
                    stage if len(path.stages) == 1 else stage.split(",")[0] for stage in path.stages
                )
                box = {"boxstyle": "square,pad=0.25", "fc": "white", "ec": BLUE, "lw": 0.6}
                _write_label(axes, 40, generator_rows[path.connection.source], text, bbox=box, fontsize=5.5)
        risers_x = []
        for rows, edge_x, riser_x in (
            (generator_rows, _GENERATOR_X[0], 1.5),
            (relay_rows, _RELAY_X[0], _RELAY_X[0] - 2.5),
            (sensor_rows, _SENSOR_X[1], 99),
        ):
            for row in (row for terminal, row in rows.items() if terminal in triggers):
                _draw_wire(axes, [(edge_x, row), (riser_x, row), (riser_x, bus_row)], ORANGE)
                _draw_junction(axes, (riser_x, row), ORANGE)
                _draw_junction(axes, (riser_x, bus_row), ORANGE)
                risers_x.append(riser_x)
        if risers_x:
            _draw_wire(axes, [(min(risers_x), bus_row), (max(risers_x), bus_row)], ORANGE)
            text = f"trigger, from {plan.triggers[0].source}"
            _write_label(axes, min(risers_x) + 1, bus_row + 0.5, text, ha="left", color=ORANGE)
        return render_plot(
            figure, "Signals are blue, the trigger is orange, and the relay's outputs are red."
        )


def _draw_component(axes: Axes, start: _Point, end: _Point, name: str) -> None:
    """Draw the resistor or capacitor `name` in the middle of a horizontal or vertical wire."""
    x, y, is_horizontal = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2, start[1] == end[1]
    length, width = (0.8, 3.0) if name.startswith("C") else (4.0, 1.5)
    size_x, size_y = (length, width) if is_horizontal else (width, length)
    _draw_wire(axes, [start, end])
    corner, outline = (x - size_x / 2, y - size_y / 2), "none" if name.startswith("C") else _INK
    axes.add_patch(Rectangle(corner, size_x, size_y, fc="white", ec=outline, lw=0.9, zorder=3))
    for side in (-0.5, 0.5) if name.startswith("C") else ():
        plate = [(side * length, -width / 2), (side * length, width / 2)]
        _draw_wire(axes, [(x + a, y + b) if is_horizontal else (x + b, y + a) for a, b in plate])
    _write_label(axes, *((x, y + size_y / 2 + 1.1) if is_horizontal else (x + size_x / 2 + 1.6, y)), name)


def _draw_grounded(axes: Axes, start: _Point, name: str) -> None:
    x, y = start[0], start[1] - 8
    _draw_component(axes, start, (x, y), name)
    _draw_junction(axes, start)
    for step in range(3):
        _draw_wire(axes, [(x - 1.2 + 0.45 * step, y - 0.5 * step), (x + 1.2 - 0.45 * step, y - 0.5 * step)])


def _draw_amplifier(axes: Axes, x: float, y: float, name: str, feedback_name: str = "") -> _Point:
    """Draw a non-inverting amplifier whose input is at (`x`, `y`), and return its output."""
    axes.add_patch(Polygon([(x, y + 2), (x, y - 6), (x + 7, y - 2)], fc=_FILL, ec=_INK, lw=0.9, zorder=3))
    for offset_x, offset_y, text in ((1, 0, "+"), (1, -4, "\u2212"), (3.2, -2, name)):
        _write_label(axes, x + offset_x, y + offset_y, text, zorder=4)
    _draw_wire(axes, [(x, y - 4), (x - 2, y - 4), (x - 2, y - 9)])
    _draw_wire(axes, [(x + 7, y - 2), (x + 9, y - 2), (x + 9, y - 9)])
    if feedback_name:
        _draw_component(axes, (x - 2, y - 9), (x + 9, y - 9), feedback_name)
    else:
        _draw_wire(axes, [(x - 2, y - 9), (x + 9, y - 9)])
    _draw_junction(axes, (x + 9, y - 2))
    return x + 9, y - 2


def draw_input_circuit(has_input_stage: bool, supply: str) -> Plot:
    """Draw the anti-alias filter and, with `has_input_stage`, the scaling network in front of it."""
    with create_figure(WIDTH_IN * 0.32) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 100), ylim=(0, 32))
        figure.set_layout_engine("none")
        axes.set_axis_off()
        caption = f"One for each input. Supply the amplifiers from {supply}."
        _write_label(axes, *((7, 20) if has_input_stage else (38, 18)), "signal ", ha="right", color=BLUE)
        if has_input_stage:
            _draw_component(axes, (7, 20), (18, 20), "R1")
            _draw_component(axes, (18, 29), (18, 20), "R2")
            _write_label(axes, 18, 30.3, "board's 3.3 V")
            _draw_grounded(axes, (18, 20), "R3")
            _draw_wire(axes, [(18, 20), (29, 20)])
            _draw_amplifier(axes, 29, 20, "U1", "R4")
            _draw_grounded(axes, (27, 11), "R5")
            caption += (
                " Omit a resistor that has no value below, and replace a missing R4 by a wire. Clamp the + "
                "input of U1 to its supplies with Schottky diodes."
            )
        _draw_component(axes, (38, 18), (52, 18), "R6")
        _draw_component(axes, (52, 18), (64, 18), "R7")
        _draw_grounded(axes, (64, 18), "C2")
        _draw_wire(axes, [(64, 18), (73, 18)])
        output = _draw_amplifier(axes, 73, 18, "U2")
        _draw_junction(axes, (52, 18))
        _draw_wire(axes, [(52, 18), (52, 26)])
        _draw_component(axes, (52, 26), (output[0], 26), "C1")
        _draw_wire(axes, [(output[0], 26), output, (90, output[1])])
        _write_label(axes, 90, output[1], " analog pin", ha="left", color=BLUE)
        return render_plot(figure, caption)
