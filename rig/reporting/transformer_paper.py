"""Report sections that compare the transformer paper's published results with the measured ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.campaign.statistics import Proportion, compute_proportion
from rig.reporting import formatting
from rig.reporting.document import Bullets, DataTable, Plot, Section, Text
from rig.reporting.plots import BLUE, GREY, create_figure, render_plot
from rig.reporting.training_page import format_with_interval
from rig.training.papers.transformer import (
    BOOSTING,
    HIDDEN_UNITS,
    PICKUP_PU,
    SELECTED_WINDOW_LENGTH,
    TREE_COUNT,
    WINDOW_LENGTHS,
    TransformerResults,
)

CITATION = "Khatib and Arar, Mathematical Problems in Engineering 2020, 1269367"

# The paper's figures, from its text.
_RAW_CLASS_ERRORS = {
    "normal": 40,
    "inrush": 55,
    "overexcitation": 30,
    "ct_saturation": 25,
    "internal_fault": 15,
}
_WINDOW_ERRORS = {16: "0 %", 12: "0 %", 8: "almost 1 %", 4: "2 %"}
_SPLIT_ERRORS = {(0.8, "Forest"): "1.25 %", (0.6, "Forest"): "5 %", (0.6, "Boosting"): "0 %"}
_EXAMPLES_PER_CLASS = 12


def build_transformer_sections(results: TransformerResults) -> list[Section]:
    introduction = Text(
        f"The paper's data is not public, so these are its methods on {len(results.cases):,} events of ours, "
        "each on another transformer. A case is the raw differential current of the strongest phase, from "
        f"when it first exceeds {PICKUP_PU} pu or, if it never does, from inception. The paper's forest "
        "misclassified about a third of its raw cases. It reached its published figures after the samples "
        "were weighted in a way that appears to depend on the class, which a relay cannot know. No such "
        "weighting is used here."
    )
    return [
        Section("What is compared", [introduction, _plot_examples(results)]),
        Section(
            "The forest, out of bag",
            [
                _tabulate_class_errors(results),
                _plot_out_of_bag_errors(results),
                _tabulate_window_errors(results),
                _plot_importance(results),
            ],
        ),
        Section("Forest, boosting and a neural network on test cases", _build_split_blocks(results)),
        Section("The smallest ensembles of equal accuracy", _build_prefix_blocks(results)),
    ]


def summarize_transformer_results(results: TransformerResults) -> dict[str, Any]:
    return {
        "out_of_bag_error": {
            str(width): float(out_of_bag.errors[-1]) for width, out_of_bag in results.windows.items()
        },
        "test_error": {
            _format_split(training_fraction): {
                name: _compute_error_rate(matrix) for name, matrix in models.items()
            }
            for training_fraction, models in results.splits.items()
        },
        "smallest_ensembles": {
            name: {
                "trees": prefix.tree_count,
                "test_error": _compute_error_fraction(prefix.prefix_errors),
                "full_test_error": _compute_error_fraction(prefix.full_errors),
            }
            for name, prefix in results.prefixes.items()
        },
    }


def _compute_error_rate(confusion: NDArray[np.int64]) -> Proportion:
    return compute_proportion(int(confusion.sum() - confusion.trace()), int(confusion.sum()))


def _compute_error_fraction(is_error: NDArray[np.bool_]) -> Proportion:
    return compute_proportion(int(is_error.sum()), len(is_error))


def _build_prefix_blocks(results: TransformerResults) -> list[Text | DataTable]:
    text = Text(
        "A board may not hold or traverse all the trees. These are the fewest first trees, or rounds of "
        "boosting, that err on no more validation cases than the complete ensemble, while every longer "
        f"prefix stays within one standard error of it. The errors are those of {len(results.cases):,} "
        "further test cases, which took no part in that choice."
    )
    rows = [
        (
            name,
            str(prefix.tree_count),
            *(
                format_with_interval(_compute_error_fraction(errors))
                for errors in (prefix.prefix_errors, prefix.full_errors)
            ),
        )
        for name, prefix in results.prefixes.items()
    ]
    return [
        text,
        DataTable(("Model", "Trees", "Error (95 % interval)", f"Error with all {TREE_COUNT}"), rows),
    ]


def _format_split(training_fraction: float) -> str:
    return f"{100 * training_fraction:.0f}/{100 * (1 - training_fraction):.0f}"


def _plot_examples(results: TransformerResults) -> Plot:
    with create_figure(1.7) as figure:
        for class_index, axes in enumerate(figure.subplots(1, len(results.classes.names))):
            waveforms = (
                results.cases.values[results.cases.labels == class_index][:_EXAMPLES_PER_CLASS]
                * results.step_pu
            )
            axes.plot(np.arange(1, WINDOW_LENGTHS[0] + 1), waveforms.T, color=BLUE, lw=0.6, alpha=0.6)
            axes.set(title=results.classes.names[class_index], xlabel="Sample", xticks=(1, 8, 16))
        figure.axes[0].set_ylabel("pu")
        return render_plot(figure, f"The first {_EXAMPLES_PER_CLASS} cases of each class.")


def _tabulate_class_errors(results: TransformerResults) -> DataTable:
    rows = []
    for class_index, name in enumerate(results.classes.names):
        confusion_rows = [
            out_of_bag.confusion[class_index]
            for out_of_bag in (results.small_sample, results.windows[WINDOW_LENGTHS[0]])
        ]
        error_rates = [
            compute_proportion(int(row.sum() - row[class_index]), int(row.sum())) for row in confusion_rows
        ]
        published_raw = (
            f"{_RAW_CLASS_ERRORS[name]} %" if name in _RAW_CLASS_ERRORS else formatting.MISSING_VALUE
        )
        rows.append((name, published_raw, "0 %", *map(formatting.format_proportion, error_rates)))
    size_headers = (
        f"Ours, {out_of_bag.confusion.sum():,} cases"
        for out_of_bag in (results.small_sample, results.windows[WINDOW_LENGTHS[0]])
    )
    return DataTable(
        ("Class", "Paper, raw", "Paper, weighted", *size_headers),
        rows,
        f"The error in each class, with {TREE_COUNT} trees and {WINDOW_LENGTHS[0]} samples. The paper seems "
        "to have had 100 cases.",
    )


def _plot_out_of_bag_errors(results: TransformerResults) -> Plot:
    with create_figure(2.4) as figure:
        axes = figure.subplots()
        tree_counts = np.arange(1, TREE_COUNT + 1)
        for width, out_of_bag in results.windows.items():
            axes.plot(tree_counts, 100 * out_of_bag.errors, label=f"{width} samples")
        axes.plot(
            tree_counts,
            100 * results.small_sample.errors,
            color=GREY,
            lw=0.7,
            label=f"{WINDOW_LENGTHS[0]} samples, {results.small_sample.confusion.sum()} cases",
        )
        axes.set(xlabel="Trees", ylabel="Out-of-bag error (%)", ylim=(0, None))
        figure.legend(loc="outside right center")
        return render_plot(figure, "Out-of-bag error against the number of trees (its figure 3).")


def _tabulate_window_errors(results: TransformerResults) -> DataTable:
    rows = [
        (
            f"{width} samples",
            _WINDOW_ERRORS[width],
            format_with_interval(_compute_error_rate(out_of_bag.confusion)),
        )
        for width, out_of_bag in results.windows.items()
    ]
    return DataTable(
        ("Window", "Paper, weighted", "Ours (95 % interval)"),
        rows,
        "Out-of-bag error as the window shortens.",
    )


def _plot_importance(results: TransformerResults) -> Plot:
    with create_figure(3.0) as figure:
        grid = figure.subplots(
            2, len(WINDOW_LENGTHS), sharex="col", width_ratios=[width + 2 for width in WINDOW_LENGTHS]
        )
        for (mda_axes, mdg_axes), (width, out_of_bag) in zip(grid.T, results.windows.items(), strict=True):
            samples = np.arange(1, width + 1)
            mda_axes.bar(samples, 100 * out_of_bag.mda)
            mdg_axes.bar(samples, out_of_bag.mdg)
            mda_axes.set_title(f"{width} samples")
            mdg_axes.set(xlabel="Sample", xticks=samples[:: 2 if width > 4 else 1])
        grid[0, 0].set_ylabel("MDA (points)")
        grid[1, 0].set_ylabel("MDG")
        first_half_mda, second_half_mda = (
            100 * half.mean() for half in np.split(results.windows[WINDOW_LENGTHS[0]].mda, 2)
        )
        return render_plot(
            figure,
            "Mean decrease in accuracy and in Gini impurity (its figures 4 and 5). The paper finds early "
            "samples a little more important. Here a sample of the first half cycle is worth "
            f"{first_half_mda:.1f} points, and one of the second {second_half_mda:.1f}.",
        )


def _build_split_blocks(results: TransformerResults) -> list[Text | DataTable | Bullets]:
    is_trip_class = np.isin(np.arange(len(results.classes.names)), results.classes.tripping_indices)
    rows, matrices = [], []
    for training_fraction, models in results.splits.items():
        for name, matrix in models.items():
            d, f = (
                compute_proportion(
                    int(matrix[class_mask][:, is_trip_class].sum()), int(matrix[class_mask].sum())
                )
                for class_mask in (is_trip_class, ~is_trip_class)
            )
            published_error = _SPLIT_ERRORS.get((training_fraction, name), "not in its text")
            rows.append(
                (
                    name,
                    _format_split(training_fraction),
                    published_error,
                    format_with_interval(_compute_error_rate(matrix)),
                    formatting.format_proportion(d),
                    formatting.format_proportion(f),
                )
            )
        counts = [
            (name, *map(str, row)) for name, row in zip(results.classes.names, models["Forest"], strict=True)
        ]
        matrices.append(
            DataTable(
                ("True class", *results.classes.names),
                counts,
                f"The forest's classes for the test cases of the {_format_split(training_fraction)} split.",
            )
        )
    text = Text(
        f"All take the first {SELECTED_WINDOW_LENGTH} samples, as the paper chooses. Boosting has "
        f"{TREE_COUNT} rounds of depth {BOOSTING.depth} on half the cases each, at a rate of "
        f"{BOOSTING.rate}. The network has {HIDDEN_UNITS} hidden units and compressed inputs. The paper "
        "reports no incorrect trip decision, and takes its networks' figures from earlier work, calling "
        "them about as accurate as its boosting."
    )
    header = ("Model", "Split", "Error, paper", "Error, ours (95 % interval)", "D, ours", "F, ours")
    min_lower_bound = min(
        _compute_error_rate(matrix)["low"] or 0
        for models in results.splits.values()
        for matrix in models.values()
    )
    reasons = [
        "Our errors exceed the paper's weighted figures. Only its raw figures are comparable with ours.",
        "One phase's first samples look alike for inrush, a saturating CT and an internal fault. The through "
        "current, which separates them, is not among the inputs.",
        "Our events include small turn faults, energising onto a fault, inrush with little second harmonic "
        "and internal faults that saturate a CT, which must trip. The paper counts all CT saturation as no "
        "trip.",
    ]
    blocks: list[Text | DataTable | Bullets] = [text, DataTable(header, rows), *matrices]
    if min_lower_bound > 0:
        blocks.append(Bullets(reasons))
    return blocks
