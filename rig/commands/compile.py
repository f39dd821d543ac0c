"""`rig compile`: a table from the user's own model, or a C header from a table."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rig.bench.catalogue import DEFAULT_BENCH, load_bench
from rig.campaign.statistics import compute_proportion
from rig.commands.run import run
from rig.commands.train import get_output_paths, save_training_result
from rig.errors import InputError
from rig.files import require_new_file, write_atomically
from rig.records.study_loading import open_study
from rig.relay.boards import evaluate_boards
from rig.relay.features import FeatureFunction
from rig.relay.importers import describe_estimator
from rig.relay.importers.files import read_model
from rig.relay.registry import TableSource, load_table
from rig.relay.table import Table
from rig.reporting.training_page import build_compile_results_section
from rig.reprs import format_repr
from rig.settings import Settings
from rig.simulation.study import StudyReference
from rig.training.card import build_model_card
from rig.training.fitting import TrainedGroup, evaluate_on_validation
from rig.training.header import render_c_header
from rig.training.imported_model import compare_with_table, find_out_of_range_features, import_user_model
from rig.training.operating_point import CONFIRM_COUNTS, OutcomeCounts, count_outcomes
from rig.training.pipeline import DEFAULT_GROUP, assemble_table
from rig.training.sampled import sample_source
from rig.training.sections import read_learner
from rig.training.training_data import build_study_features, sample_study_events

DEFAULT_SHOTS = 1000
_LIMITS = "The model was trained elsewhere, so rig cannot tell which events it has met."


@dataclass(frozen=True)
class CompileResult:
    table: Table
    #: "float", "table" and "device" on the same test events, where they differ, and the fit on each board.
    results: dict[str, Any]

    __repr__ = format_repr


def compile(
    model: Any,
    study: StudyReference,
    *,
    out: str | Path | None = None,
    columns: Sequence[str] | None = None,
    study_units: bool = False,
    trip: Sequence[str] = (),
    confirm: int | None = None,
    bench: str | Path = DEFAULT_BENCH,
    shots: int | None = None,
    seed: int = 1,
    settings: Settings | None = None,
    features: FeatureFunction | None = None,
    arm: bool = False,
) -> CompileResult:
    """Compile `model`, a fitted classifier or its file, to a table, and test it on `study`.

    `columns` names the model's features in order, each with its unit, and `trip` its classes that trip.
    `confirm` is by default selected on validation events. `features` adds features written in Python. If the
    table differs from the model's `predict` beyond the rounding margin, `InputError` is raised and nothing is
    written.
    """
    for path in get_output_paths(out) if out is not None else ():
        require_new_file(path)
    is_file = isinstance(model, str | Path)
    location = str(model) if is_file else f"The {type(model).__name__}"
    estimator = read_model(model) if is_file else model
    load_bench(bench)
    loaded_study = open_study(study, settings)
    learner = read_learner(loaded_study.learner, loaded_study.location)
    imported = import_user_model(
        estimator,
        loaded_study,
        build_study_features(loaded_study, features),
        location,
        columns,
        study_units,
        trip,
    )
    acquisition = imported.features.acquisition

    validation = sample_study_events(loaded_study, "validation", seed, learner.validation_events, acquisition)
    confirms = CONFIRM_COUNTS if confirm is None else (confirm,)
    trade_off = evaluate_on_validation(
        imported.model, validation, imported.features, learner.aim, thresholds=[0], confirms=confirms
    )
    trained_groups = {DEFAULT_GROUP: TrainedGroup(imported.model, trade_off, row_count=0)}
    provenance = {"file": Path(model).name if is_file else "a model in memory"}
    if is_file:
        provenance["file_sha256"] = hashlib.sha256(Path(model).read_bytes()).hexdigest()
    card = build_model_card(
        loaded_study, learner, seed, trained_groups, {DEFAULT_GROUP: provenance}, None, simulated=False
    )
    model_notes = list(imported.float_model.notes)
    card |= {"model": describe_estimator(estimator), "model_notes": model_notes}
    card |= {"limits": f"{loaded_study.note} {_LIMITS}".strip()}
    name = Path(out).stem if out is not None else Path(model).stem if is_file else loaded_study.name
    training_result = assemble_table(name, imported.features, trained_groups, card, None)

    test_events = loaded_study.events("test", seed, shots or DEFAULT_SHOTS)
    shots, test_batches = len(test_events), sample_source(test_events, acquisition, "Sampling test events")
    try:
        comparison = compare_with_table(imported, training_result.table, test_batches)
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    with TemporaryDirectory() as run_directory:
        options: dict[str, Any] = {
            "bench": bench,
            "shots": shots,
            "seed": seed,
            "settings": settings,
            "arm": arm,
        }
        device_run = run(study, training_result.table, out=run_directory, report=False, **options)
        summary, device_trip_samples = device_run.summary, device_run.columns("trip_sample")["trip_sample"]
    trip_samples = comparison.trip_samples
    results: dict[str, Any] = {
        name: _summarize_counts(count_outcomes(test_batches, samples))
        for name, samples in trip_samples.items()
    }
    results["device"] = {
        key: summary[key] for key in ("D", "F", "bench", "simulated", "clock", "verdict", "reason")
    }
    results["device"]["median_ms"] = summary["operate_ms"]["median"]
    # A black box, or a device that samples on its own clock, reports no trip sample to compare.
    is_comparable = len(device_trip_samples) == shots and (
        np.isfinite(device_trip_samples).any() or not summary["D"]["k"]
    )
    mismatch_count = (
        int((np.nan_to_num(device_trip_samples, nan=-1) != trip_samples["table"]).sum())
        if is_comparable
        else None
    )
    results["differences"] = {
        "samples": comparison.sample_count,
        "float_and_table_samples": comparison.mismatch_count,
        "margin_bound": imported.model.trees.margin_bound,
        "shots": shots,
        "table_and_device_shots": mismatch_count,
        "beyond_range": find_out_of_range_features(imported),
    }
    results["model_notes"] = model_notes
    results["boards"] = evaluate_boards(training_result.table)
    if out is not None:
        save_training_result(training_result, out, [build_compile_results_section(results)])
    return CompileResult(training_result.table, results)


def export_header(table: TableSource, out: str | Path, settings: Settings | None = None) -> None:
    """Write `table` and its executor to the C header `out`, whose file name prefixes the identifiers."""
    require_new_file(Path(out))
    if Path(out).suffix.lower() != ".h":
        raise InputError(f"{out}: a C header's name ends in .h.")
    write_atomically(Path(out), render_c_header(load_table(table, settings), Path(out).stem).encode())


def _summarize_counts(counts: OutcomeCounts) -> dict[str, Any]:
    return {
        "D": compute_proportion(counts.tripped, counts.must_trip),
        "F": compute_proportion(counts.false_trips, counts.must_restrain),
        "median_ms": counts.median_ms,
    }
