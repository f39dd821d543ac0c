"""The report section with the waveforms of selected shots."""

import math
from typing import Any

from rig.campaign.excerpts import Excerpt, read_excerpts
from rig.events import get_input_unit
from rig.outcome import CORRECT_OUTCOMES
from rig.reporting import formatting
from rig.reporting.document import Block, Section, Text
from rig.reporting.plots import GREEN, RED, create_figure, render_plot
from rig.reporting.report_data import ReportData
from rig.reporting.results_section import format_outcome_cell

_SHOTS_PER_PLOT = 2
#: The plots start this long before the first of inception and trip, and end this long after the last.
_CYCLES_BEFORE, _CYCLES_AFTER = 1, 2
#: Without a trip, they show this long after inception.
_CYCLES_WITHOUT_TRIP = 4
_QUANTITY_NAMES = {"A": "Current", "V": "Voltage"}


def group_channels_by_signal(channels: tuple[str, ...]) -> dict[str, list[int]]:
    """Return the indices of `channels` for up to three signals.

    A signal's phases differ in the last letter.
    """
    indices_by_signal: dict[str, list[int]] = {}
    for index, name in enumerate(channels):
        indices_by_signal.setdefault(name[:-1] if name[-1] in "abcn" else name, []).append(index)
    return dict(list(indices_by_signal.items())[:3])


def format_signal_label(channel: str) -> tuple[str, float]:
    """Return the axis label of the signal that `channel` belongs to, and the factor to the label's unit."""
    unit, side = get_input_unit(channel), formatting.truncate_text(channel.rpartition("_")[0], 10)
    if unit not in _QUANTITY_NAMES:
        return formatting.truncate_text(channel, 14), 1.0
    return f"{_QUANTITY_NAMES[unit]}{f'\n{side.upper()}' if side else ''} (k{unit})", 1e-3


def compute_zoom_window_ms(
    inception_ms: float | None, trip_ms: float | None, frequency_hz: float
) -> tuple[float, float]:
    """Return the start and end of the time range around the inception and the trip, where there are any."""
    markers_ms, cycle_ms = [time for time in (inception_ms, trip_ms) if time is not None], 1e3 / frequency_hz
    if not markers_ms:
        return -math.inf, math.inf
    cycles_after = _CYCLES_WITHOUT_TRIP if trip_ms is None else _CYCLES_AFTER
    return min(markers_ms) - _CYCLES_BEFORE * cycle_ms, max(markers_ms) + cycles_after * cycle_ms


def _draw_shot(axes_column: Any, excerpt: Excerpt, frequency_hz: float) -> None:
    cells = excerpt.row
    inception_ms, trip_ms = (
        float(cells[name]) if cells[name] else None for name in ("inception_at_ms", "trip_at_ms")
    )
    start_ms, end_ms = compute_zoom_window_ms(inception_ms, trip_ms, frequency_hz)
    is_visible = (excerpt.time_ms >= start_ms) & (excerpt.time_ms <= end_ms)
    # Without an inception, a record keeps its original time axis, which has no lead-in.
    lead_in_ms = float(cells.get("lead_in_ms") or 0) if "record" in cells else 0
    offset_ms = lead_in_ms if inception_ms is None else inception_ms
    for axes, channel_indices in zip(
        axes_column, group_channels_by_signal(excerpt.channels).values(), strict=False
    ):
        label, factor = format_signal_label(excerpt.channels[channel_indices[0]])
        values = excerpt.values[channel_indices][:, is_visible]
        axes.plot(excerpt.time_ms[is_visible] - offset_ms, values.T * factor, lw=0.7)
        axes.set_ylabel(label)
        for name, style in (
            ("inception_at_ms", {"color": "black", "ls": "--"}),
            ("trip_at_ms", {"color": RED}),
        ):
            if cells[name]:
                axes.axvline(float(cells[name]) - offset_ms, lw=0.9, **style)
        axes.margins(x=0.01)
    outcome = format_outcome_cell(cells["outcome"], cells["device_fault"]).text
    if cells["operate_ms"]:
        outcome += f" at {float(cells['operate_ms']):+.1f} ms"
    name = formatting.truncate_text(
        cells.get("record", cells["kind"]).replace("\\", "/").rpartition("/")[2], 28
    )
    axes_column[0].set_title(
        f"Shot {excerpt.shot}, {name}: {outcome}",
        color=GREEN if cells["outcome"] in CORRECT_OUTCOMES else RED,
    )
    axes_column[-1].set_xlabel("Time (ms)" if inception_ms is None else "Time from inception (ms)")


def build_waveform_section(report_data: ReportData) -> Section | None:
    excerpts = [excerpt for excerpt in read_excerpts(report_data.run) if excerpt.channels]
    if not excerpts:
        return None
    shown_count = sum(excerpt.row["outcome"] not in CORRECT_OUTCOMES for excerpt in excerpts)
    count_text = (
        "every misoperation"
        if shown_count == report_data.misoperation_count
        else f"{shown_count} of {report_data.misoperation_count:,} misoperations"
    )
    selection_texts = [count_text] if shown_count else []
    if shown_count < len(excerpts):
        selection_texts.append(
            "the first records"
            if report_data.manifest.origin.source_kind.is_itemised
            else "the slowest correct trip"
        )
    blocks: list[Block] = [
        Text(
            f"Shown: {', and '.join(selection_texts)}. Primary values before the relay's filter; phases A, "
            "B and C are blue, orange and green. The dashed line is inception and the red line is the trip."
        )
    ]
    panel_count = max(len(group_channels_by_signal(excerpt.channels)) for excerpt in excerpts)
    for start_index in range(0, len(excerpts), _SHOTS_PER_PLOT):
        height_in = 0.75 * panel_count + 0.65
        with create_figure(height_in) as figure:
            # A fixed layout renders three times faster than a constrained one.
            figure.set_layout_engine("none")
            margins = {"left": 0.09, "right": 0.99, "top": 1 - 0.22 / height_in, "bottom": 0.4 / height_in}
            grid = figure.subplots(
                panel_count,
                _SHOTS_PER_PLOT,
                sharex="col",
                squeeze=False,
                gridspec_kw={**margins, "wspace": 0.26},
            )
            pair = excerpts[start_index : start_index + _SHOTS_PER_PLOT]
            for axes_column, excerpt in zip(grid.T, pair, strict=False):
                _draw_shot(axes_column, excerpt, report_data.manifest.origin.frequency_hz)
            for axes in grid[:, len(pair) :].flat:
                axes.remove()
            blocks.append(render_plot(figure))
    return Section("Waveforms", blocks)
