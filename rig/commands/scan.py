"""`rig scan`: draft a plan from a directory of records."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from rig.errors import InputError
from rig.events import LINE_INPUTS, TRANSFORMER_INPUTS
from rig.files import require_new_file
from rig.progress import track_progress
from rig.records import read_record, write_plan
from rig.records.decoding import validate_encoding
from rig.records.labels import PathPattern, extract_directory_labels, find_expectation, get_label, split_label
from rig.records.plan import MAX_PLAN_ROWS
from rig.records.reading import find_record_files
from rig.records.survey import Survey, survey_record
from rig.records.units import parse_unit
from rig.reprs import format_repr

#: A record can have several files.
MAX_SCANNED_FILES = 10 * MAX_PLAN_ROWS


@dataclass(frozen=True)
class Scan:
    #: The plan's rows. None is a blank cell.
    rows: list[dict[str, Any]] = field(repr=False)
    #: Each file that is in no row, and why.
    unused: dict[str, str] = field(repr=False)
    plan: Path | None
    #: The number of rows of each label and its expectation, which is None if it is left blank.
    label_counts: dict[tuple[str, str | None], int]

    __repr__ = format_repr


def scan(
    directory: str | Path,
    *,
    out: str | Path | None = None,
    encoding: str | None = None,
    pattern: str | None = None,
    trip: str | Sequence[str] = (),
    restrain: str | Sequence[str] = (),
    units: str | Sequence[str] = (),
    inception_ms: float | None = None,
) -> Scan:
    """Survey every record in `directory`, recursively. Write the draft plan only if `out` is given.

    Each field of `pattern`, such as `{kind}_{split_group}_*`, fills the column of its name. Without it, the
    directories give `kind` and `split`. `trip` and `restrain` list the labels of each expectation. `units`,
    such as ("kA", "kV"), apply to channels that state none. `inception_ms` replaces the detected inception.
    """
    directory, plan = Path(directory), None if out is None else Path(out)
    if not directory.is_dir():
        raise InputError(f"{directory}: is not a directory.")
    if plan:
        require_new_file(plan)
    validate_encoding(encoding)
    if inception_ms is not None and not 0 < inception_ms < math.inf:
        raise InputError(f"--inception-ms must be above 0, not {inception_ms:g}.")
    trip, restrain, units = (
        [names] if isinstance(names, str) else names for names in (trip, restrain, units)
    )
    unit_factors = _parse_unit_factors(units)
    paths, unused = _list_candidate_files(directory)
    fields_by_path = _label_records(_select_records(paths, directory, unused), directory, pattern, unused)
    _validate_label_names([*trip, *restrain], {get_label(fields) for fields in fields_by_path.values()})

    surveys: dict[Path, Survey] = {}
    with track_progress("Scanning", len(fields_by_path)) as advance:
        for path in fields_by_path:
            try:
                surveys[path] = survey_record(read_record(path, encoding), unit_factors)
            except InputError as error:
                unused[path.relative_to(directory).as_posix()] = _format_cause(error, path)
            advance(1)
    if not surveys:
        causes = [f"  {name}: {cause}" for name, cause in unused.items()]
        raise InputError("\n".join([f"{directory}: holds no record that can be played.", *causes]))

    expectations = {path: find_expectation(fields_by_path[path], trip, restrain) for path in surveys}
    if not (pattern or any(expectations.values())):
        # The directories of an unlabelled archive name stations or dates, and no classes.
        fields_by_path = {path: {} for path in surveys}
    label_columns = dict.fromkeys(name for path in surveys for name in fields_by_path[path])
    has_transformer = any(TRANSFORMER_INPUTS[0] in result.inputs for result in surveys.values())
    input_names = LINE_INPUTS + TRANSFORMER_INPUTS if has_transformer else LINE_INPUTS
    rows = [
        {
            "record": _format_relative_path(path, plan.parent if plan else directory),
            "expect": None,
            "inception_ms": inception_ms or result.inception_ms,
            "limit_ms": None,
            **{name: result.inputs.get(name) for name in input_names},
            "recorded_trip_ms": result.recorded_trip_ms,
            "recorded_trip_channel": result.recorded_trip_channel,
            "frequency_hz": result.frequency_hz,
            **({"encoding": encoding} if encoding else {}),
            **{name: fields_by_path[path].get(name) for name in label_columns},
            "notes": "; ".join(result.notes),
        }
        | {"expect": expectations[path]}
        for path, result in surveys.items()
    ]
    if plan:
        write_plan(plan, rows)
    label_counts = Counter((get_label(fields_by_path[path]), expectations[path]) for path in surveys)
    return Scan(rows, dict(sorted(unused.items())), plan, dict(label_counts) if label_columns else {})


def _parse_unit_factors(units: Sequence[str]) -> dict[str, float]:
    factors: dict[str, float] = {}
    for text in units:
        unit = parse_unit(text)
        if not unit or unit.quantity not in ("A", "V") or unit.secondary or unit.quantity in factors:
            raise InputError(
                f"--units takes one unit of current and one of voltage, like kA,kV, not {text!r}."
            )
        factors[unit.quantity] = unit.factor
    return factors


def _select_records(paths: list[Path], directory: Path, unused: dict[str, str]) -> list[Path]:
    """Return the file that identifies each record among `paths`. Add the files of no record to `unused`."""
    records: dict[Path, None] = {}
    for path in paths:
        try:
            records[find_record_files(path)[1][0]] = None
        except InputError as error:
            unused[path.relative_to(directory).as_posix()] = _format_cause(error, path)
    if len(records) > MAX_PLAN_ROWS:
        raise InputError(f"{directory}: holds more than the limit of {MAX_PLAN_ROWS:,} records.")
    return list(records)


def _label_records(
    paths: list[Path], directory: Path, pattern: str | None, unused: dict[str, str]
) -> dict[Path, dict[str, str]]:
    """Return the label columns of each of `paths`. Add those that do not match `pattern` to `unused`."""
    extract_fields = extract_directory_labels if pattern is None else PathPattern(pattern).extract_fields
    fields_by_path = {}
    for path in paths:
        name = path.relative_to(directory).as_posix()
        if (fields := extract_fields(PurePosixPath(name))) is None:
            unused[name] = f"does not match --pattern {pattern}."
        else:
            fields_by_path[path] = fields
    if paths and not fields_by_path:
        raise InputError(f"{directory}: no record matches --pattern {pattern}. One is named {name}.")
    return fields_by_path


def _validate_label_names(names: Sequence[str], labels: set[str]) -> None:
    known_names = {name for label in labels for name in split_label(label)}
    if labels and (unknown := [name for name in names if name.lower() not in known_names]):
        raise InputError(
            f"No record has the label {', '.join(unknown)}. "
            + (
                f"The labels are {', '.join(sorted(filter(None, labels))[:30])}."
                if known_names
                else "Put the records in directories, or give a --pattern with the field {kind}."
            )
        )


def _format_cause(error: InputError, path: Path) -> str:
    return str(error).removeprefix(f"{path}: ").removeprefix(f"{path.parent}{os.sep}")


def _list_candidate_files(directory: Path) -> tuple[list[Path], dict[str, str]]:
    """Return the files below `directory` to read, and the cause for each entry that is skipped."""
    paths, unused = [], {}

    def mark_unused(path: str | Path, cause: str) -> None:
        unused[Path(path).relative_to(directory).as_posix().encode(errors="replace").decode()] = cause

    for parent, subdirectories, names in os.walk(
        directory, onerror=lambda error: mark_unused(error.filename, f"{error.strerror}.")
    ):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__MACOSX")))
        for link in filter(Path.is_symlink, (Path(parent, name) for name in subdirectories)):
            mark_unused(link, "is a link to a directory. Scan its target instead.")
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if str(path).encode(errors="replace").decode() != str(path):
                mark_unused(path, "its name is not Unicode, so a plan cannot hold it. Rename it.")
            else:
                paths.append(path)
        if len(paths) > MAX_SCANNED_FILES:
            raise InputError(f"{directory}: holds more than the limit of {MAX_SCANNED_FILES:,} files.")
    return paths, unused


def _format_relative_path(path: Path, start: Path) -> str:
    path, start = path.parent.resolve() / path.name, start.resolve()
    # On Windows no relative path leads to another drive.
    return Path(os.path.relpath(path, start) if path.anchor == start.anchor else path).as_posix()
