"""`rig score`: classify the rows of a feature table on a device, with the user's own model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.bench.catalogue import DEFAULT_BENCH, load_bench
from rig.bench.interface import BenchInfo, Response
from rig.campaign.statistics import Proportion, compute_design_effect, compute_proportion
from rig.errors import InputError, RigError
from rig.progress import track_progress
from rig.relay.compiler import compile_float_model
from rig.relay.importers import import_model
from rig.relay.importers.files import read_model
from rig.relay.table import Table
from rig.reprs import format_repr
from rig.shutdown import handle_exit_signals
from rig.training.feature_table import FeatureTable, format_label, read_feature_table
from rig.training.imported_model import resolve_classes
from rig.training.row_relay import build_row_events, build_row_table


@dataclass(frozen=True)
class Score:
    """The device's results. `D` and `F` count its trip output, and the others its classes."""

    bench: str
    simulated: bool
    accuracy: Proportion
    D: Proportion
    F: Proportion
    classes: list[str]
    #: The row counts by true class, and then by the device's class.
    confusion: list[list[int]] = field(repr=False)
    #: The median and the maximum time from a sample to its decision. None on a bench without a device.
    decision_us: dict[str, float] | None
    #: The accuracy of the model's own `predict`, and the number of rows on which the device differs from it.
    model_accuracy: Proportion = field(repr=False)
    mismatch_count: int
    #: The device's class for each row.
    predictions: list[str] = field(repr=False)

    __repr__ = format_repr


def score(
    model: Any,
    rows: Any,
    *,
    label: str | None = None,
    features: Sequence[str] | None = None,
    trip: str | Sequence[str] = (),
    bench: str | Path = DEFAULT_BENCH,
    encoding: str | None = None,
    arm: bool = False,
) -> Score:
    """Load `model`, a fitted classifier or its file, on `bench`, and classify each of `rows` there.

    `rows` is a CSV file or a data frame, and `label` its column of true classes. `features` lists the model's
    columns in order, if it does not name them. `trip` lists the classes that trip.
    """
    is_file = isinstance(model, str | Path)
    location = str(model) if is_file else f"The {type(model).__name__}"
    float_model = import_model(read_model(model) if is_file else model)
    data = read_feature_table(rows, float_model, label, features, encoding)
    trees = compile_float_model(float_model, data.values)
    counts = trees.convert_to_counts(data.values)
    if np.isnan(counts).any():
        raise InputError(
            f"{data.row_names[int(np.isnan(counts).any(axis=1).argmax())].capitalize()} lacks a value, which "
            "no device can represent. Fill it in, or start the pipeline with a SimpleImputer."
        )
    labels = [format_label(value) for value in trees.labels]
    names, tripping_names = resolve_classes(
        labels, (), (), [trip] if isinstance(trip, str) else list(map(format_label, trip)), location
    )
    tripping = {text for text, name in zip(labels, names, strict=True) if name in tripping_names}
    classes = list(dict.fromkeys(labels))
    expected = _match_labels(data, classes)

    table = build_row_table(trees, "rows", labels, tripping)
    info, responses = _play_rows(table, counts.astype(np.int16), bench, arm)
    actual = np.array([labels[int(np.argmax(response.class_counts))] for response in responses])
    has_tripped = np.array([response.trip is not None for response in responses])
    host_labels = np.array([format_label(value) for value in trees.predict(data.values)])
    if (is_corrupt := (actual != host_labels) | (has_tripped != np.isin(actual, list(tripping)))).any():
        raise RigError(
            f"{info.name}: the device differs from the host's execution of the same table on "
            f"{is_corrupt.sum():,} rows, first on {data.row_names[is_corrupt.argmax()]}."
        )
    model_labels = np.array([format_label(value) for value in float_model.predict_labels(data.values)])
    must_trip, groups = np.isin(expected, list(tripping)), np.array(data.groups or range(len(expected)))

    def compute_rate(is_counted: NDArray[np.bool_], selection: NDArray[np.bool_] | slice) -> Proportion:
        design_effect = compute_design_effect(Counter(groups[selection].tolist()).values())
        selected = is_counted[selection]
        return compute_proportion(int(selected.sum()), len(selected), design_effect=design_effect)

    pair_counts = Counter(zip(expected.tolist(), actual.tolist(), strict=True))
    times_us = [response.worst_compute_s * 1e6 for response in responses if response.worst_compute_s]
    return Score(
        bench=info.name,
        simulated=info.simulated,
        accuracy=compute_rate(actual == expected, slice(None)),
        D=compute_rate(has_tripped, must_trip),
        F=compute_rate(has_tripped, ~must_trip),
        classes=classes,
        confusion=[[pair_counts[true_class, name] for name in classes] for true_class in classes],
        decision_us={"median": float(np.median(times_us)), "max": max(times_us)} if times_us else None,
        model_accuracy=compute_rate(model_labels == expected, slice(None)),
        mismatch_count=int((model_labels != actual).sum()),
        predictions=actual.tolist(),
    )


def _match_labels(data: FeatureTable, classes: Sequence[str]) -> NDArray[np.str_]:
    """Return the labels of `data` in the spelling of `classes`."""
    spellings = {name.casefold(): name for name in classes} | {f"{name}.0": name for name in classes}
    spellings |= {name: name for name in classes}
    matches = [spellings.get(text, spellings.get(text.casefold())) for text in data.labels]
    if None in matches:
        index = matches.index(None)
        raise InputError(
            f"{data.row_names[index].capitalize()} has the label {data.labels[index][:40]!r}, but the "
            f"model's classes are {', '.join(classes)}. Give the column that it was trained on with --label."
        )
    return np.array(matches)


def _play_rows(
    table: Table, counts: NDArray[np.int16], bench: str | Path, arm: bool
) -> tuple[BenchInfo, list[Response]]:
    description, responses = load_bench(bench), []
    if not description.trip_verifies_inputs:
        raise InputError(
            f"{description.name}: plays analog signals, which cannot carry a row of features exactly. "
            "Give a bench that streams samples, such as virtual-mcu or virtual-fpga."
        )
    with handle_exit_signals(), description.bind_relay(table).open(arm=arm) as opened:
        info = opened.load(table)
        with track_progress("Rows", len(counts)) as advance:
            for response in opened.play(build_row_events(counts), to_end=True):
                responses.append(response)
                advance(1)
    return info, responses
