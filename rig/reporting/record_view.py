"""Description of a record as JSON values, as lines of text and as a plot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.records.record import Record, find_runs
from rig.records.survey import Survey, survey_record
from rig.reporting.document import Plot
from rig.reporting.formatting import align_columns, truncate_text

_MAX_PANELS = 24
_MAX_DIGITAL_TRACES = 40
_MAX_PLOT_POINTS = 3000


def describe_record(record: Record) -> dict[str, Any]:
    """Return the channels, timing and survey of `record` as JSON values."""
    try:
        result, error_message = survey_record(record), None
    except InputError as error:
        result, error_message = Survey({}), str(error).removeprefix(f"{record.path}: ")
    rates = 1 / np.quantile(np.diff(record.time), [0.99, 0.01]) if len(record.time) > 1 else np.empty(0)
    return {
        "record": str(record.path),
        "format": record.format,
        "station": record.station,
        "started": record.started,
        "frequency_hz": record.frequency_hz,
        "samples": len(record.time),
        "duration_ms": float(record.time[-1] * 1e3),
        "rates_hz": sorted({float(f"{rate:.4g}") for rate in rates}),
        "splices_ms": [float(record.time[sample] * 1e3) for sample in record.splices],
        "analog": [_describe_analog_channel(record, index) for index in range(len(record.channels))],
        "digital": [_describe_digital_channel(record, index) for index in range(len(record.digital_names))],
        "inputs": result.inputs,
        "inception_ms": result.inception_ms,
        "recorded_trip_ms": result.recorded_trip_ms,
        "notes": [f"cannot be played: {error_message}", *record.notes]
        if error_message
        else list(result.notes),
    }


def _describe_analog_channel(record: Record, index: int) -> dict[str, Any]:
    channel, values = record.channels[index], record.analog[index]
    valid_values = values[~np.isnan(values)].astype(np.float64)
    return {
        "number": index + 1,
        "name": channel.name,
        "phase": channel.phase,
        "unit": channel.unit,
        "secondary": channel.secondary,
        "ratio": channel.ratio,
        "rms": float(np.sqrt(np.mean(valid_values**2))) if len(valid_values) else None,
        "peak": float(np.abs(valid_values).max()) if len(valid_values) else None,
        "missing": len(values) - len(valid_values) + len(record.placeholders.get(index, ())),
    }


def _describe_digital_channel(record: Record, index: int) -> dict[str, Any]:
    bits = record.unpack_digital_channel(index)
    changes = np.flatnonzero(bits[1:] != bits[:-1]) + 1
    first_ms = float(record.time[changes[0]] * 1e3) if len(changes) else None
    return {"name": record.digital_names[index], "changes": len(changes), "first_change_ms": first_ms}


def format_record_lines(metadata: Mapping[str, Any]) -> list[str]:
    """Format the `metadata` of `describe_record` for the terminal."""

    def format_number(value: float | None, unit: str = "") -> str:
        return "" if value is None else f"{value:.6g}{unit}"

    def format_scale(channel: Mapping[str, Any]) -> str:
        if channel["secondary"] is None:
            return ""
        return f"secondary x {format_number(channel['ratio'] or 1)}" if channel["secondary"] else "primary"

    rates = " to ".join(map(format_number, metadata["rates_hz"]))
    summary = {
        "station": metadata["station"],
        "started": metadata["started"],
        "system": format_number(metadata["frequency_hz"], " Hz"),
        "samples": f"{metadata['samples']:,} over {metadata['duration_ms']:.3f} ms"
        + (rates and f", at {rates} Hz"),
        "splices": ", ".join(format_number(marker_ms, " ms") for marker_ms in metadata["splices_ms"][:10]),
        "inputs": ", ".join(f"{name} = {reference}" for name, reference in metadata["inputs"].items()),
        "inception": format_number(metadata["inception_ms"], " ms"),
        "recorded trip": format_number(metadata["recorded_trip_ms"], " ms"),
        "notes": "; ".join(metadata["notes"]),
    }
    analog = [
        (
            str(channel["number"]),
            channel["name"],
            channel["phase"],
            channel["unit"],
            format_scale(channel),
            format_number(channel["rms"]),
            format_number(channel["peak"]),
            format_number(channel["missing"] or None),
        )
        for channel in metadata["analog"]
    ]
    digital_rows = [
        (channel["name"], format_number(channel["first_change_ms"], " ms"), str(channel["changes"]))
        for channel in metadata["digital"]
        if channel["changes"]
    ]
    return [
        f"{metadata['record']}: {metadata['format']}",
        *align_columns([row for row in summary.items() if row[1]]),
        "",
        f"{len(analog)} analog channels, as recorded",
        *align_columns([("", "name", "phase", "unit", "values", "rms", "peak", "missing"), *analog]),
        "",
        f"{len(metadata['digital'])} digital channels, of which {len(digital_rows)} change",
        *(align_columns([("name", "first change", "changes"), *digital_rows]) if digital_rows else []),
    ]


def plot_record(record: Record, metadata: Mapping[str, Any]) -> Plot:
    """Plot `record` with a panel for each group of channels, and a zoomed view of the inception."""
    from rig.reporting.plots import GREY, RED, create_figure, render_plot

    panels = _group_into_panels(record)
    digital_indices = [i for i, channel in enumerate(metadata["digital"]) if channel["changes"]][
        :_MAX_DIGITAL_TRACES
    ]
    visible_panels = panels[:_MAX_PANELS]
    heights = [1.15] * len(visible_panels)
    if digital_indices or not visible_panels:
        heights.append(0.3 + 0.11 * len(digital_indices))
    time_ms, inception_ms = record.time * 1e3, metadata["inception_ms"]
    windows = [slice(None)]
    if inception_ms is not None and time_ms[-1] > 300:
        windows.append(slice(*np.searchsorted(time_ms, [inception_ms - 30, inception_ms + 70])))
    with create_figure(sum(heights) + 0.7) as figure:
        grid = figure.subplots(
            len(heights), len(windows), sharex="col", sharey="row", squeeze=False,
            height_ratios=heights, width_ratios=[2, 1][: len(windows)],
        )  # fmt: skip
        for column, window in zip(grid.T, windows, strict=True):
            for axes, indices in zip(column, visible_panels, strict=False):
                for index in indices:
                    values = record.analog[index].copy()
                    values[record.placeholders.get(index, [])] = np.nan
                    label = f"{index + 1} {truncate_text(record.channels[index].name, 18)}"
                    axes.plot(*_decimate_min_max(time_ms[window], values[window]), linewidth=0.5, label=label)
            for position, index in enumerate(digital_indices):
                times = time_ms[window]
                edges = times[
                    find_runs(record.unpack_digital_channel(index)[window] > 0)[:_MAX_PLOT_POINTS].clip(
                        max=len(times) - 1
                    )
                ]
                column[-1].broken_barh([(on, off - on) for on, off in edges], (position - 0.3, 0.6))
            markers = [(inception_ms, GREY, "--"), (metadata["recorded_trip_ms"], RED, "--")]
            for marker_ms, colour, style in markers + [
                (marker_ms, GREY, ":") for marker_ms in metadata["splices_ms"][:50]
            ]:
                if marker_ms is not None and time_ms[window][0] <= marker_ms <= time_ms[window][-1]:
                    for axes in column:
                        axes.axvline(marker_ms, color=colour, linestyle=style, linewidth=0.7)
            column[-1].set_xlabel("ms from the first sample")
        for axes, indices in zip(grid[:, 0], visible_panels, strict=False):
            axes.set_ylabel(truncate_text(record.channels[indices[0]].unit, 10))
            legend_spacing = {"borderpad": 0, "columnspacing": 1, "handlelength": 1}
            axes.legend(loc="lower left", bbox_to_anchor=(0, 0.95), ncols=4, fontsize=5.5, **legend_spacing)
        if digital_indices:
            names = [truncate_text(record.digital_names[index], 18) for index in digital_indices]
            grid[-1, 0].set_yticks(range(len(digital_indices)), names, fontsize=5)
            grid[-1, 0].set_ylim(len(digital_indices) - 0.5, -0.5)
        omitted_count = sum(map(len, panels[_MAX_PANELS:]))
        figure.suptitle(
            f"{truncate_text(record.path.name, 50)}   (grey: inception; red: recorded trip; dotted: splice"
            + (f"; {omitted_count} channels omitted)" if omitted_count else ")"),
            fontsize=8,
        )
        return render_plot(figure)


def _group_into_panels(record: Record) -> list[list[int]]:
    by_unit: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, channel in enumerate(record.channels):
        by_unit[channel.unit, channel.circuit].append(index)
    panels = []
    for indices in by_unit.values():
        # A fourth trace is the neutral, unless the channels come in threes.
        size = 3 if len(indices) % 3 == 0 and len(indices) % 4 else 4
        panels += [indices[start : start + size] for start in range(0, len(indices), size)]
    return sorted(panels)


def _decimate_min_max(time: NDArray[Any], values: NDArray[Any]) -> Sequence[NDArray[Any]]:
    """Decimate `values` to the minimum and maximum of each block, which preserves the peaks."""
    if len(time) <= 2 * _MAX_PLOT_POINTS:
        return time, values
    starts = np.linspace(0, len(time), _MAX_PLOT_POINTS, endpoint=False).astype(np.intp)
    extremes = np.column_stack([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)])
    return np.repeat(time[starts], 2), extremes.ravel()
