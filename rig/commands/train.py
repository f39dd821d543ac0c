"""`rig train`: a table and its model card, from a study, a plan of records or a file of cases."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from rig.errors import InputError
from rig.events import LINE_INPUTS, TRANSFORMER_INPUTS
from rig.files import require_new_file, write_atomically
from rig.records import encode_csv
from rig.records.data_study import DataSetStudy
from rig.records.plan_source import PlanReference, PlanSource, StudyOrPlan, is_plan, open_plan_source
from rig.records.rows import parse_rows, read_rows
from rig.records.study_loading import attach_records, find_standard_inputs, open_study
from rig.relay.feature_builder import build_features
from rig.relay.features import FeatureFunction, FeatureSet
from rig.relay.table import FeatureChoice, Table
from rig.reporting.document import Section
from rig.reporting.model_card import render_card_markdown
from rig.settings import Settings
from rig.simulation.study import Study, StudyReference, normalize_study
from rig.training.columns import format_column_name
from rig.training.fitting import mine_training_rows
from rig.training.pipeline import TrainingResult, resolve_learner, train_table
from rig.training.recovery import preserve_on_failure
from rig.training.steady import read_cases, train_on_cases
from rig.training.training_data import build_study_features, sample_training_data


def train(
    source: StudyOrPlan,
    *,
    model: str | None = None,
    search: bool = False,
    metric: str = "m",
    fit: str | None = None,
    out: str | Path | None = None,
    seed: int = 1,
    events: int | None = None,
    thorough: bool = False,
    settings: Settings | None = None,
    groups: Mapping[str, Settings | str | Path] | None = None,
    records: PlanReference | None = None,
    study: StudyReference | None = None,
    features: FeatureFunction | None = None,
    encoding: str | None = None,
) -> Table:
    """Train on a study, a plan or `DataSet` of labelled records, or a CSV file of phasors or features.

    `groups` gives each setting group its changes of the study's settings, or a study file of its own.
    `records` mixes a plan with the study. `study` gives the features and the learner where `source` is a
    CSV file. `features` adds features written in Python. With `out`, the table is written there, and its
    model card beside it as `.md` and, with plots, as `.html`.
    """
    source, study = normalize_study(source), normalize_study(study)
    if out is not None:
        for path in get_output_paths(out):
            require_new_file(path)
    flags: dict[str, Any] = {
        "model": model,
        "search": search,
        "metric": metric if search else None,
        "fit": fit,
    }
    flags |= {
        "events": events,
        "thorough": thorough,
        "records": records,
        "study": study,
        "encoding": encoding,
    }
    is_rebuildable = not features and all(
        isinstance(item, str | Path | None) for item in (source, records, study)
    )
    command = (
        None
        if not is_rebuildable
        else _format_rebuild_command(source, {**flags, "seed": seed}, settings, groups)
    )
    options: dict[str, Any] = {"seed": seed, "model": model, "board": fit, "thorough": thorough}
    options |= {"command": command, "name": Path(str(source) if out is None else out).stem}

    is_csv = is_plan(source)
    if is_csv and (groups or records or events):
        raise InputError(f"{source}: --group, --records and --events are for training on a study.")
    if study and not is_csv:
        raise InputError(f"--study is for training on a CSV file, but {source} is a study itself.")
    columns: tuple[str, ...] = ()
    if isinstance(source, PlanSource):
        columns = parse_rows(source.content, source.path, expected_columns=["expect"]).names
    elif is_csv:
        columns = read_rows(str(source), encoding, expected_columns=["expect"]).names
    plan = cast(PlanReference, source)  # Used only if `is_csv`.
    if study or not is_csv:
        base_study = open_study(study or source, settings)
    elif {*LINE_INPUTS, *TRANSFORMER_INPUTS} & {*columns} and _needs_own_ranges(open_plan_source(plan)):
        base_study = open_study(source, settings)
    else:
        has_transformer_inputs = any(name.startswith(TRANSFORMER_INPUTS) for name in columns)
        base_study = open_study("transformer" if has_transformer_inputs else "line-tap", settings)
    if records and isinstance(base_study, DataSetStudy):
        raise InputError(f"{source}: has [records] already. Add the rows of {records} to its plan.")
    feature_set = build_study_features(base_study, features)

    if is_csv and not {*LINE_INPUTS, *TRANSFORMER_INPUTS, *feature_set.acquisition.channels} & set(columns):
        cases = read_cases(
            Path(str(source)), feature_set, _build_steady_features(base_study, feature_set), encoding
        )
        result = train_on_cases(
            Path(str(source)), cases, base_study, metric=metric if search else None, **options
        )
    else:
        result = train_table(
            attach_records(base_study, plan, encoding) if is_csv else base_study,
            search=search,
            metric=metric,
            events=events,
            features=feature_set,
            groups={
                name: _load_group_study(base_study, source, settings, override)
                for name, override in (groups or {}).items()
            },
            records=attach_records(base_study, records, encoding) if records else None,
            **options,
        )
    if out is not None:
        save_training_result(result, out)
    return result.table


def export_rows(
    study: StudyReference,
    out: str | Path,
    *,
    seed: int = 1,
    events: int | None = None,
    settings: Settings | None = None,
    features: FeatureFunction | None = None,
) -> int:
    """Write the training rows of `study` to the CSV file `out`, and return their count."""
    require_new_file(Path(out))
    loaded_study = open_study(study, settings)
    learner, feature_set = (
        resolve_learner(loaded_study, None, events, False),
        build_study_features(loaded_study, features),
    )
    training_data = sample_training_data(loaded_study, learner, feature_set, seed)
    rows, classes = mine_training_rows(training_data, feature_set, learner, seed), training_data.classes
    values = rows.values * [feature.step for feature in feature_set.features]
    lines = [["record", "expect", "condition", *map(format_column_name, feature_set.features)]]
    for split_group, class_index, row in zip(rows.split_group, rows.labels, values, strict=True):
        expect = "trip" if class_index in classes.tripping_indices else "restrain"
        lines.append([split_group, expect, classes.names[class_index], *(f"{value:.7g}" for value in row)])
    write_atomically(Path(out), encode_csv(lines))
    return len(rows)


def get_output_paths(out: str | Path) -> tuple[Path, Path, Path]:
    """Return the paths of the table `out`, its Markdown card and its HTML page."""
    out = Path(out)
    if out.suffix.lower() in (".md", ".html") or out.is_dir():
        raise InputError(
            f"{out}: give the table a file name such as relay.table. Its card is written beside it."
        )
    return out, out.with_suffix(".md"), out.with_suffix(".html")


def save_training_result(result: TrainingResult, out: str | Path, results: Sequence[Section] = ()) -> None:
    """Write the table to `out`, then its card and page. The table is kept whichever of these fails."""
    with preserve_on_failure(result.table, Path(out)):
        table_path, card_path, page_path = get_output_paths(out)
        result.table.save(table_path)
        write_atomically(card_path, render_card_markdown(result.table).encode())
        from rig.reporting.training_page import render_training_page

        write_atomically(page_path, render_training_page(result, results))


def _needs_own_ranges(source: PlanSource) -> bool:
    """Return whether no shipped study suits `source`: it is arrays, or it has currents and no voltages."""
    return source.reload_path is None or find_standard_inputs(source) == LINE_INPUTS[:3]


def _build_steady_features(study: Study, features: FeatureSet) -> FeatureSet:
    """Return the features for steady-state cases, in which half-cycle features are redundant."""
    if set(features.acquisition.channels) != set(LINE_INPUTS):
        return features
    return build_features(
        FeatureChoice(sets=("line-paper",)), study.acquisition, study.settings, study.location
    )


def _load_group_study(
    base_study: Study, source: StudyOrPlan, settings: Settings | None, override: Settings | str | Path
) -> Study:
    if isinstance(override, str | Path):
        return open_study(override, settings)
    return open_study(source, {**(settings or {}), **override}) if override else base_study


def _format_rebuild_command(
    source: StudyOrPlan,
    flags: Mapping[str, Any],
    settings: Settings | None,
    groups: Mapping[str, Settings | str | Path] | None,
) -> str:
    arguments = ["rig", "train", str(source)]
    for name, value in flags.items():
        if value is True:
            arguments.append(f"--{name}")
        elif value is not None and value is not False:
            arguments += [f"--{name}", str(value)]
    for name, value in (settings or {}).items():
        arguments += ["--set", f"{name}={value}"]
    for name, override in (groups or {}).items():
        override_text = (
            str(override)
            if isinstance(override, str | Path)
            else ",".join(f"{key}={value}" for key, value in override.items())
        )
        arguments += ["--group", f"{name}:{override_text}".removesuffix(":")]
    return shlex.join(arguments)
