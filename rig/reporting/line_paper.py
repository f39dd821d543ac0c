"""Report sections that compare the line paper's published results with the measured ones."""

from typing import Any

import numpy as np
from matplotlib.patches import Circle, ConnectionPatch

from rig.campaign.statistics import Proportion, compute_proportion
from rig.reporting.document import Bullets, DataTable, Plot, Section, Text
from rig.reporting.plots import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, create_figure, render_plot
from rig.reporting.training_page import format_with_interval
from rig.training.papers.line import PUBLISHED_ZONES, ConfusionMatrix, LineResults, get_feature_column

CITATION = "Kulikov, Loskutov, Bezdushniy and Petrov, Energies 2023, 16, 5563"
_CLASSES = ((1, "On the line: trip", BLUE), (0, "Behind the transformer: restrain", ORANGE))
_MAX_SCATTER_POINTS = 5000


def build_line_sections(results: LineResults) -> list[Section]:
    introduction = Text(
        "The paper does not specify its network, so its methods are applied to rig's, whose parameters were "
        "chosen to give a mho relay about the paper's error rate. A better result than the paper's is "
        "therefore weak evidence. A case is the last one-cycle window of an event, as the device's 22 "
        f"integer features, with noise and ratio errors: {len(results.training):,} cases for training and "
        f"{len(results.test):,} others for testing. As in the paper, every case is a fault: no model is "
        "given healthy load."
    )
    zone_rows = [
        (f"{name.capitalize()}, {reach:.1f} ohm", *_format_comparison(PUBLISHED_ZONES[name], errors))
        for name, (reach, errors) in results.zones.items()
    ]
    header = ("D, paper", "D, ours (95 % interval)", "F, paper", "F, ours (95 % interval)")
    model_rows = [
        (model.method.name, *_format_comparison(model.method.published, model.errors))
        for model in results.fitted
    ]
    return [
        Section("What is compared", [introduction]),
        Section(
            "The distance relay",
            [
                _plot_impedances(results),
                DataTable(("Zone", *header), zone_rows, "Each reach is an extreme of the training cases."),
            ],
        ),
        Section("The tree of depth 3", [_plot_tree(results)], new_page=True),
        Section(
            "The four models",
            [
                DataTable(("Model", *header), model_rows),
                _tabulate_error_matrices(results),
                _tabulate_scores(results),
                _plot_roc_curves(results),
                Bullets(_describe_shortfalls(results)),
            ],
        ),
        Section("Fault resistance behind the transformer", _build_sweep_blocks(results)),
    ]


def summarize_line_results(results: LineResults) -> dict[str, Any]:
    def to_metrics(errors: ConfusionMatrix) -> dict[str, float]:
        return {"D": errors.d, "F": errors.f, "h": errors.h, "M": errors.m}

    pairs = {f"Mho, {name}": (PUBLISHED_ZONES[name], errors) for name, (_, errors) in results.zones.items()}
    pairs |= {model.method.name: (model.method.published, model.errors) for model in results.fitted}
    return {
        "cases": {
            name: {"paper": to_metrics(published), "ours": to_metrics(measured)}
            for name, (published, measured) in pairs.items()
        },
        "sweep": {
            f"{ohm:g}": {name: to_metrics(errors) for name, errors in row.items()}
            for ohm, row in results.sweep.items()
        },
    }


def _format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with three decimals, as the paper does."""
    return f"{100 * fraction:.3f} %"


def _compute_proportions(measured: ConfusionMatrix) -> tuple[Proportion, Proportion]:
    return (
        compute_proportion(int(measured.tripped), int(measured.tripped + measured.missed)),
        compute_proportion(int(measured.false_trips), int(measured.false_trips + measured.restrained)),
    )


def _format_comparison(published: ConfusionMatrix, measured: ConfusionMatrix) -> tuple[str, ...]:
    d, f = _compute_proportions(measured)
    return (
        _format_percent(published.d),
        format_with_interval(d),
        _format_percent(published.f),
        format_with_interval(f),
    )


def _plot_impedances(results: LineResults) -> Plot:
    labels, impedance = results.test.labels, results.distance.impedance_ohm
    current_ka = (
        np.max([get_feature_column(results.test, results.features, f"i_{phase}") for phase in "abc"], axis=0)
        / 1000
    )
    with create_figure(3.4) as figure:
        impedance_axes, current_axes = figure.subplots(1, 2, width_ratios=(3, 2))
        for label, name, colour in _CLASSES:
            points = impedance[labels == label][:_MAX_SCATTER_POINTS]
            impedance_axes.plot(points.real, points.imag, ".", color=colour, ms=2, alpha=0.5, mew=0)
            bins = np.linspace(0, current_ka.max(), 60)
            current_axes.hist(current_ka[labels == label], bins, color=colour, alpha=0.6, label=name)
        for (name, (reach, _)), colour in zip(results.zones.items(), (RED, GREEN), strict=True):
            centre = reach / 2 * np.exp(1j * np.radians(results.line_angle_deg))
            impedance_axes.add_patch(
                Circle(
                    (centre.real, centre.imag),
                    reach / 2,
                    fill=False,
                    color=colour,
                    label=f"{name.capitalize()} zone",
                )
            )
        max_ohm = 1.3 * results.zones["sensitive"][0]
        impedance_axes.set(xlabel="R (ohm)", ylabel="X (ohm)", aspect="equal")
        impedance_axes.set(xlim=(-0.45 * max_ohm, 0.85 * max_ohm), ylim=(-0.1 * max_ohm, max_ohm))
        impedance_axes.legend(loc="upper left")
        current_axes.set(xlabel="Largest phase current (kA rms)", ylabel="Cases")
        current_axes.legend()
        return render_plot(
            figure,
            "The nearest loop's impedance around both mho zones, and the currents (its figures 2 and 3).",
        )


def _plot_tree(results: LineResults) -> Plot:
    estimator, rows = results.fitted[0].estimator, results.training
    tree, paths = estimator.tree_, estimator.decision_path(rows.values).toarray().astype(bool)
    with create_figure(5.6) as figure:
        grid = figure.add_gridspec(4, 16, height_ratios=(3, 3, 3, 1.3), hspace=0.25)

        def draw_node(node: int, depth: int, left: int) -> Any:
            span, node_rows = 16 >> depth, rows[paths[:, node]]
            is_leaf = tree.children_left[node] < 0
            half_width = 1 if is_leaf else 2
            axes = figure.add_subplot(
                grid[depth, left + span // 2 - half_width : left + span // 2 + half_width]
            )
            if is_leaf:
                fraction = node_rows.labels.mean()
                decision = "trip" if fraction > 0.5 else "restrain"
                text = f"{decision}\n{len(node_rows):,} cases\n{100 * fraction:.1f} % line"
                box = {"boxstyle": "round", "fc": BLUE if fraction > 0.5 else ORANGE, "alpha": 0.25, "lw": 0}
                axes.text(0.5, 0.95, text, ha="center", va="top", bbox=box, size=6.5, in_layout=False)
                axes.set_axis_off()
                return axes
            feature = results.features.features[tree.feature[node]]
            scale, unit = (1e-6, f"M{feature.unit}") if feature.unit in ("W", "var") else (1, feature.unit)
            values = get_feature_column(node_rows, results.features, feature.name) * scale
            threshold = tree.threshold[node] * feature.step * scale
            low, high = np.percentile(values, (0.5, 99.5))
            bins = np.linspace(min(low, threshold), max(high, threshold), 40)
            for label, _, colour in _CLASSES:
                axes.hist(values[node_rows.labels == label], list(bins), color=colour, alpha=0.65)
            axes.axvline(threshold, color=RED, lw=0.9)
            axes.set_title(f"{feature.name} <= {threshold:.4g} {unit}", loc="center", size=7)
            axes.set_yticks([])
            axes.locator_params(axis="x", nbins=4)
            for side, child in enumerate((tree.children_left[node], tree.children_right[node])):
                child_axes = draw_node(child, depth + 1, left + side * span // 2)
                top = 1.0 if tree.children_left[child] < 0 else 1.2
                arrow_arguments = (
                    (0.3 + 0.4 * side, -0.22),
                    (0.5, top),
                    axes.transAxes,
                    child_axes.transAxes,
                )
                figure.add_artist(ConnectionPatch(*arrow_arguments, arrowstyle="->", color=GREY, lw=0.8))
            return axes

        draw_node(0, 0, 0)
        return render_plot(
            figure,
            "Each node with the training cases that reach it: faults on the line in blue, those behind the "
            "transformer in orange. At or below the red threshold a case goes left (its figures 6 to 10).",
        )


def _tabulate_error_matrices(results: LineResults) -> DataTable:
    rows = []
    for model in results.fitted:
        compared_errors = (model.method.published, model.errors)
        rows.append(
            (
                model.method.name,
                "Behind the transformer",
                *(
                    _format_percent(fraction)
                    for errors in compared_errors
                    for fraction in (1 - errors.f, errors.f)
                ),
            )
        )
        rows.append(
            (
                "",
                "On the line",
                *(
                    _format_percent(fraction)
                    for errors in compared_errors
                    for fraction in (1 - errors.d, errors.d)
                ),
            )
        )
    header = ("Model", "Fault", "Paper: restrain", "Paper: trip", "Ours: restrain", "Ours: trip")
    return DataTable(header, rows, "The error matrices (its tables 2, 4, 6 and 8).")


def _tabulate_scores(results: LineResults) -> DataTable:
    rows = []
    for model in results.fitted:
        published, measured = model.method.published, model.errors
        parameters = ", ".join(f"{name} {value:g}" for name, value in model.parameters.to_dict().items())
        rows.append(
            (
                model.method.name,
                parameters,
                _format_percent(published.h),
                _format_percent(measured.h),
                f"{published.m:.4f}",
                f"{measured.m:.4f}",
            )
        )
    return DataTable(
        ("Model", "Our parameters", "h, paper", "h, ours", "M, paper", "M, ours"),
        rows,
        "The fraction of correct actions h and the metric M. The paper prints neither for its models; its "
        "columns follow from its error matrices, for classes of equal size.",
    )


def _plot_roc_curves(results: LineResults) -> Plot:
    from sklearn.metrics import roc_curve

    curves = {"Mho": (-results.distance.reach_ohm.clip(max=1e6), GREY)}
    colours = (ORANGE, PURPLE, BLUE, GREEN)
    curves |= {
        model.method.name: (model.scores, colour)
        for model, colour in zip(results.fitted, colours, strict=True)
    }
    published = [(errors, GREY) for errors in PUBLISHED_ZONES.values()]
    published += [
        (model.method.published, colour) for model, colour in zip(results.fitted, colours, strict=True)
    ]
    with create_figure(2.9) as figure:
        full_axes, zoomed_axes = figure.subplots(1, 2)
        for axes in (full_axes, zoomed_axes):
            for name, (scores, colour) in curves.items():
                f, d, _ = roc_curve(results.test.labels, scores)
                axes.plot(100 * f, 100 * d, color=colour, label=name)
            for errors, colour in published:
                axes.plot(100 * errors.f, 100 * errors.d, "D", color=colour, mfc="white", ms=4)
            axes.set(xlabel="F (%)", ylabel="D (%)")
        full_axes.set(xlim=(-1, 40), ylim=(30, 101))
        zoomed_axes.set(xlim=(-0.05, 3), ylim=(94, 100.1))
        full_axes.legend(loc="lower right")
        return render_plot(
            figure,
            "ROC curves, and their corner enlarged. Diamonds are the paper's points (its figures 4, 11, 13 "
            "and 15).",
        )


def _describe_shortfalls(results: LineResults) -> list[str]:
    notes = []
    for model in results.fitted:
        (d, f), published = _compute_proportions(model.errors), model.method.published
        is_worse = {"D": (d["high"] or 1) < published.d, "F": (f["low"] or 0) > published.f}
        worse_metrics = [metric for metric in is_worse if is_worse[metric]]
        if worse_metrics:
            cause = (
                "The class boundary is a slanted line in the R-X plane of each of three loops, and seven "
                "tests on single features cannot follow it."
                if model is results.fitted[0]
                else "The classes overlap where a bolted fault far along the line looks like a resistive one "
                "just behind the transformer, and few training cases fall there."
            )
            notes.append(
                f"{model.method.name}: worse than the paper in {' and '.join(worse_metrics)}. {cause}"
            )
    return notes or ["No model is worse than the paper's by more than the 95 % interval."]


def _build_sweep_blocks(results: LineResults) -> list[Text | Plot | DataTable]:
    ohms, names = list(results.sweep), list(next(iter(results.sweep.values())))
    with create_figure(2.4) as figure:
        missed_axes, false_trip_axes = figure.subplots(1, 2, sharex=True)
        for name in names:
            missed_axes.plot(
                ohms, [100 * (1 - row[name].d) for row in results.sweep.values()], "o-", label=name
            )
            false_trip_axes.plot(ohms, [100 * row[name].f for row in results.sweep.values()], "o-")
        for axes, label in ((missed_axes, "Missed, 100 - D (%)"), (false_trip_axes, "F (%)")):
            axes.set(
                xlabel="Largest fault resistance behind the transformer (ohm)", ylabel=label, ylim=(0, None)
            )
        missed_axes.legend()
        plot = render_plot(figure, "Each model is retrained and retested for each resistance.")
    rows = [
        (
            f"{ohm:g} ohm",
            *(_format_percent(fraction) for errors in row.values() for fraction in (errors.d, errors.f)),
        )
        for ohm, row in results.sweep.items()
    ]
    text = Text(
        "The paper has no such sweep, and does not give its fault resistances. They determine the errors "
        "of any relay that uses only steady-state phasors: referred through the transformer, they make its "
        "faults overlap with line faults."
    )
    return [
        text,
        plot,
        DataTable(("Up to", *(f"{name}: {figure}" for name in names for figure in "DF")), rows),
    ]
