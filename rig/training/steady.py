"""Trains on a CSV file of steady-state cases from another simulator, given as phasors or as features."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import Events
from rig.progress import console
from rig.records import read_rows
from rig.records.rows import CsvTable as CsvRows
from rig.relay.boards import find_board
from rig.relay.features import FeatureSet
from rig.relay.reference import compute_score_margins
from rig.simulation.acquisition import FULL_SCALE_CODE
from rig.simulation.study import Study
from rig.training.board_budget import make_candidate_generator
from rig.training.card import build_model_card
from rig.training.columns import match_column, reject_duplicate_columns
from rig.training.fitting import CompiledModel, select_best_model
from rig.training.operating_point import TradeOff, sweep_operating_points
from rig.training.pipeline import DEFAULT_GROUP, TrainingResult, assemble_table
from rig.training.sampled import SampledBatch
from rig.training.search import validate_metric
from rig.training.sections import read_learner
from rig.training.training_data import select_holdout
from rig.training.windows import TRIP_OR_RESTRAIN, TrainingRows

_OUTCOMES = {"trip": 1, "1": 1, "restrain": 0, "0": 0}
_OVERSAMPLING_FACTOR = 8
_CASES_PER_BATCH = 2000
#: A column whose values all lie within this many counts of zero is taken to be in the wrong unit.
_MIN_PEAK_COUNTS = 16
#: Sequence components that balanced cases do not have.
_UNBALANCE_FEATURE_PATTERN = re.compile(r"_[02](_|$)")
_LIMITS = (
    "It was learnt from steady cases and has met no transient, so it waits until its filters have been "
    "filled anew before it trips. Its validation figures count cases, not events: test it on waveforms."
)


@dataclass(frozen=True)
class SteadyCases:
    #: The features that `rows` holds.
    features: FeatureSet
    rows: TrainingRows


def read_cases(
    path: Path, features: FeatureSet, phasor_features: FeatureSet, encoding: str | None = None
) -> SteadyCases:
    """Read the cases at `path`: columns of `features`, or phasors converted to `phasor_features`."""
    csv = read_rows(path, encoding, expected_columns=["expect"])
    if csv.names.count("expect") > 1:
        raise InputError(f"{path}: more than one column holds expect.")
    lines = list(csv)
    if not lines:
        raise InputError(f"{path}: has a header but no rows.")
    channels = features.acquisition.channels
    phasor_units = {
        f"{channel}_{part}": "deg" if part == "deg" else "V" if channel.split("_")[-1][0] == "v" else "A"
        for channel in channels
        for part in ("re", "im", "rms", "deg")
    }
    feature_columns = _read_columns(csv, lines, {feature.name: feature.unit for feature in features.features})
    if phasors := _read_columns(csv, lines, phasor_units):
        features = phasor_features
        values = _compute_phasor_features(
            np.column_stack([_assemble_phasor(phasors, name, path) for name in channels]),
            phasor_features,
            path,
        )
    elif feature_columns:
        features = features.select_features(list(feature_columns))
        values = np.column_stack(
            [
                _convert_to_counts(feature_columns[f.name], f.step, f.name, f.unit, path)
                for f in features.features
            ]
        )
    else:
        raise InputError(
            f"{path}: has neither phasors, such as {channels[0]}_re and {channels[0]}_im, nor any of the "
            f"features {', '.join(features.outputs)}. A plan of records needs a column for each input."
        )
    units = phasor_units if phasors else {feature.name: feature.unit for feature in features.features}
    if ignored := [
        text
        for text, name in zip(csv.header, csv.names, strict=True)
        if name not in ("", "expect", "record") and not match_column(text, units, str(path))
    ]:
        console.print(f"{path}: not learning from the columns {', '.join(ignored)}.")
    return SteadyCases(
        features, TrainingRows(values, _read_labels(csv, lines), _assign_split_groups(csv, lines, values))
    )


type NumberedLines = Sequence[tuple[int, list[str]]]


def _read_columns(
    csv: CsvRows, lines: NumberedLines, units: Mapping[str, str]
) -> dict[str, NDArray[np.float64]]:
    """Return the columns named in `units`, converted to those units. These are also the defaults."""
    matched = {
        column_index: column
        for column_index, text in enumerate(csv.header)
        if (column := match_column(text, units, str(csv.path)))
    }
    reject_duplicate_columns(list(matched.values()), str(csv.path))
    return {
        column.name: (column.factor or 1.0)
        * np.array(
            [
                csv.parse_field(fields[column_index], f"line {line}, {csv.header[column_index]}")
                for line, fields in lines
            ]
        )
        for column_index, column in matched.items()
    }


def _read_labels(csv: CsvRows, lines: NumberedLines) -> NDArray[np.int64]:
    column_index = csv.names.index("expect")
    for line, fields in lines:
        if fields[column_index].lower() not in _OUTCOMES:
            raise InputError(
                f"{csv.path}: line {line}, expect: must be trip or restrain, "
                f"not {fields[column_index][:40]!r}."
            )
    return np.array([_OUTCOMES[fields[column_index].lower()] for _, fields in lines])


def _assign_split_groups(csv: CsvRows, lines: NumberedLines, values: NDArray[np.int16]) -> NDArray[np.int64]:
    """Return each row's split group: by the `record` column or, without one, by equal `values`."""
    if "record" not in csv.names:
        return np.unique(values, axis=0, return_inverse=True)[1].ravel()
    column_index = csv.names.index("record")
    if blank_line := next((line for line, fields in lines if not fields[column_index]), None):
        raise InputError(
            f"{csv.path}: line {blank_line}, record: is blank. Name the record or case of every row."
        )
    return np.unique([fields[column_index].lower() for _, fields in lines], return_inverse=True)[1]


def _assemble_phasor(
    columns: Mapping[str, NDArray[np.float64]], name: str, path: Path
) -> NDArray[np.inexact]:
    if f"{name}_re" in columns and f"{name}_im" in columns:
        return columns[f"{name}_re"] + 1j * columns[f"{name}_im"]
    if f"{name}_rms" in columns and f"{name}_deg" in columns:
        return columns[f"{name}_rms"] * np.exp(1j * np.radians(columns[f"{name}_deg"]))
    raise InputError(f"{path}: needs the columns {name}_re and {name}_im, or {name}_rms and {name}_deg.")


def _convert_to_counts(
    values: NDArray[np.float64], step: float, name: str, unit: str, path: Path
) -> NDArray[np.int16]:
    counts = np.rint(values / step)
    magnitudes = np.abs(counts)
    if (
        values.any() and magnitudes.max() < _MIN_PEAK_COUNTS and not _UNBALANCE_FEATURE_PATTERN.search(name)
    ) or magnitudes.min() > FULL_SCALE_CODE:
        raise InputError(
            f"{path}: {name} reaches {np.abs(values).max():g} {unit}, but the device measures it from "
            f"{step:.3g} to {step * FULL_SCALE_CODE:.3g} {unit}. Put the unit in the header, as in "
            "i_a (kA), or change the study's full scales."
        )
    return counts.clip(-FULL_SCALE_CODE - 1, FULL_SCALE_CODE).astype(np.int16)


def _compute_phasor_features(
    phasors: NDArray[np.complex128], features: FeatureSet, path: Path
) -> NDArray[np.int16]:
    """Return the `features` of each case, sampled as a sinusoid by the acquisition chain."""
    acquisition, frequency_hz = features.acquisition, float(features.settings["frequency_hz"])
    for (name, full_scale), column in zip(acquisition.full_scale.items(), np.abs(phasors).T, strict=True):
        _convert_to_counts(
            column, full_scale / np.sqrt(2) / FULL_SCALE_CODE, name, "V" if "v" in name[:1] else "A", path
        )
    rate_hz = acquisition.rate_hz * _OVERSAMPLING_FACTOR
    sample_count = features.settling_samples + round(acquisition.rate_hz / frequency_hz)
    rotation = np.exp(2j * np.pi * frequency_hz * np.arange(sample_count * _OVERSAMPLING_FACTOR) / rate_hz)
    batch_values = []
    for start in range(0, len(phasors), _CASES_PER_BATCH):
        batch_phasors = phasors[start : start + _CASES_PER_BATCH]
        zeros, empty_labels = np.zeros(len(batch_phasors)), np.full(len(batch_phasors), "")
        events = Events(
            channels=acquisition.channels,
            rate_hz=rate_hz,
            waveforms=(np.sqrt(2) * batch_phasors[..., None] * rotation).real.astype(np.float32),
            number=np.arange(len(batch_phasors)),
            kind=empty_labels,
            condition=empty_labels,
            must_trip=zeros > 0,
            inception_s=zeros,
            limit_s=zeros,
            frequency_hz=zeros + frequency_hz,
            noise_rms=np.zeros(batch_phasors.shape),
            noise_seed=zeros.astype(np.uint64),
        )
        batch_values.append(features.compute_values(acquisition.sample_events(events).codes)[:, -1])
    return np.concatenate(batch_values)


def train_on_cases(
    path: Path,
    cases: SteadyCases,
    study: Study,
    *,
    seed: int,
    model: str | None,
    metric: str | None,
    board: str | None,
    thorough: bool,
    name: str,
    command: str,
) -> TrainingResult:
    """Train a table on `cases` with the learner of `study`. With a `metric`, search its grid."""
    validate_metric(metric or "m")
    learner = read_learner(study.learner, study.location, thorough, model)
    features, rows = cases.features, cases.rows
    holdout_mask = select_holdout(rows.split_group, rows.labels == 1, seed)
    training, validation = rows[~holdout_mask], rows[holdout_mask]
    if any(len(np.unique(split.labels)) < 2 for split in (training, validation)):
        raise InputError(
            f"{path}: needs at least two different cases that must trip and two that must restrain."
        )
    # For threshold selection, a case is an event with one sample and no inception.
    zeros = np.zeros(len(validation))
    events = SampledBatch(
        stored_codes=np.zeros((len(validation), 1, 0), np.int16),
        rate_hz=1.0,
        inception_s=zeros + np.nan,
        limit_s=zeros,
        must_trip=validation.labels == 1,
        condition=np.full(len(validation), ""),
        split_group=validation.split_group,
    )

    def evaluate_model(fitted_model: CompiledModel) -> TradeOff:
        margins = compute_score_margins(
            fitted_model.ensemble, fitted_model.trip_mask, validation.values[:, None]
        )
        trade_off = sweep_operating_points([events], [margins], 0, learner.aim, confirms=(1,))
        return replace(
            trade_off, selected_point=replace(trade_off.selected_point, confirm=features.settling_samples + 1)
        )

    generate_candidates = make_candidate_generator(find_board(board), features, 1) if board else None
    trained_groups = {
        DEFAULT_GROUP: select_best_model(
            training, TRIP_OR_RESTRAIN, learner, seed, evaluate_model, metric, generate_candidates
        )
    }
    provenance = {"file": path.name, "file_sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    card = build_model_card(
        study, learner, seed, trained_groups, {DEFAULT_GROUP: provenance}, command, simulated=False
    )
    return assemble_table(name, features, trained_groups, card | {"limits": _LIMITS}, board)
