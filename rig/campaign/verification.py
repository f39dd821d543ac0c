"""Verifying a run's files against its checksums, and its summary against its shot log."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from rig.campaign import run_directory as run_files
from rig.campaign.criteria import Criteria
from rig.campaign.log import is_intact, read_raw_lines
from rig.campaign.manifest import Role
from rig.campaign.run_directory import Run
from rig.campaign.summary import build_summary, tally_all_relays
from rig.errors import InputError
from rig.files import hash_file, read_toml, validate_model
from rig.output_directory import read_checksums

_MAX_REPORTED_PROBLEMS = 20
_RENDERED_FILES = (*run_files.REPORT_FILES, run_files.VIEWS_FILE)


def _verify_checksums(run: Run, skipped_names: tuple[str, ...]) -> Iterator[str]:
    """Yield a message for each missing, unlisted or changed file, except `skipped_names`."""
    checksums = dict(read_checksums(run.directory / run_files.CHECKSUMS_FILE))
    existing_names = run.list_files()
    for name in dict.fromkeys([*existing_names, *checksums]):
        if name in skipped_names:
            continue
        if name not in checksums:
            yield f"{name}: is not listed in {run_files.CHECKSUMS_FILE}."
        elif name not in existing_names:
            yield f"{name}: is missing."
        elif hash_file(run.directory / name) != checksums[name]:
            yield f"{name}: was changed: its SHA-256 is not the one in {run_files.CHECKSUMS_FILE}."


def _describe_missing_shots(name: str, start: int, stop: int) -> str:
    return f"{name}: shot {start} is missing" + f", and all to shot {stop - 1}" * (stop > start + 1) + "."


def _verify_rows(run: Run, role: Role) -> Iterator[str]:
    """Yield a message for each changed, missing or repeated row in the shot log of `role`."""
    name, expected_shot = run_files.LOG_FILES[role], 0
    lines = read_raw_lines(run.directory / name)
    header = next(lines, [])
    for fields in lines:
        shot = dict(zip(header, fields, strict=False)).get("shot", "")
        actual_shot = int(shot) if shot.isdecimal() and len(shot) < 12 else expected_shot
        if not is_intact(header, fields, actual_shot):
            yield f"{name}: shot {expected_shot} was changed."
            actual_shot = expected_shot
        elif actual_shot > expected_shot:
            yield _describe_missing_shots(name, expected_shot, actual_shot)
        elif actual_shot < expected_shot:
            yield f"{name}: shot {actual_shot} is repeated or out of order."
        expected_shot = max(expected_shot, actual_shot + 1)
    with suppress(InputError, AttributeError, KeyError, TypeError):  # Another check reports a bad summary.
        figures = run.summary if role == "relay" else run.summary[role]
        if expected_shot < (summary_shot_count := sum(figures["outcomes"].values())):
            yield _describe_missing_shots(name, expected_shot, summary_shot_count)


def _verify_table(run: Run, role: Role) -> Iterator[str]:
    """Yield a message if the stored table of `role` differs from the one that was tested."""
    relay, table = run.manifest.relays[role], run.read_table(role)
    if table is None or relay.table is None:
        return
    if table.sha256 != relay.table.sha256:
        yield f"{run_files.TABLE_FILES[role]}: is not the table that was tested."
    elif (device_crc := relay.bench.identities.get("table_crc")) not in (None, f"{table.crc:08x}"):
        file_name = run_files.TABLE_FILES[role]
        yield f"{file_name}: has the CRC {table.crc:08x}, but the device read back {device_crc}."


def _verify_inputs(run: Run) -> Iterator[str]:
    """Yield each mismatch between the manifest and the stored inputs. This needs no checksum file."""
    manifest = run.manifest
    source_name = manifest.origin.source_kind.stored_file
    relay_files = [
        item for relay in manifest.relays.values() if not relay.table for item in relay.files.items()
    ]
    for name, sha256 in (
        (source_name, manifest.origin.sha256),
        (run_files.BENCH_FILE, manifest.bench_sha256),
        *relay_files,
    ):
        if not (run.directory / name).is_file():
            yield f"{name}: is missing."
        elif hash_file(run.directory / name) != sha256:
            yield f"{name}: is not the file that was played."
        elif name == source_name:
            stated_criteria = (
                read_toml(run.directory / name).get("criteria", {})
                if manifest.origin.source_kind.is_study
                else {}
            )
            if validate_model(Criteria, stated_criteria, name) != manifest.criteria:
                yield f"{run_files.MANIFEST_FILE}: its criteria are not those of {name}."


def _compare_values(stored: Any, computed: Any, key: str) -> Iterator[str]:
    """Yield a message for each difference between the JSON values `stored` and `computed` at `key`."""
    if isinstance(stored, list) and isinstance(computed, list):
        stored, computed = dict(enumerate(stored)), dict(enumerate(computed))
    if isinstance(stored, dict) and isinstance(computed, dict):
        for name in stored | computed:
            yield from _compare_values(stored.get(name), computed.get(name), f"{key}.{name}".lstrip("."))
        return
    # Special functions differ in their last digits from one platform to another.
    both_floats = isinstance(stored, float) and isinstance(computed, float)
    if not (math.isclose(stored, computed, rel_tol=1e-9) if both_floats else stored == computed):
        yield f"{run_files.SUMMARY_FILE}: {key} is {stored!r:.100}, but the shot log gives {computed!r:.100}."


def _strip_escapes(value: Any) -> Any:
    """Remove leading apostrophes from the keys and strings of the JSON `value`."""
    if isinstance(value, dict):
        return {_strip_escapes(key): _strip_escapes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strip_escapes, value))
    return value.lstrip("'") if isinstance(value, str) else value


def _verify_summary(run: Run) -> Iterator[str]:
    """Yield each difference between the stored summary and one recomputed from the shot log."""
    stored, computed = run.summary, build_summary(run, tally_all_relays(run))
    if run.manifest.version == 1:  # Its summary has the spreadsheet escapes of the shot log.
        stored, computed = _strip_escapes(stored), _strip_escapes(computed)
    yield from _compare_values(stored, computed, "")


def _collect_problems(problems: Iterator[str]) -> list[str]:
    """Return the first of `problems`, a count of the rest, and any error raised while finding them."""
    messages: list[str] = []
    try:
        for problem in islice(problems, _MAX_REPORTED_PROBLEMS):
            messages.append(problem)
        if remaining_count := sum(1 for _ in problems):
            messages.append(f"And {remaining_count:,} more like these.")
    except InputError as error:
        messages.append(str(error))
    except ValueError as error:
        messages.append(f"The figures cannot be recomputed from the shot log: {error}.")
    return messages


def find_integrity_problems(run: Run, include_reports: bool = False) -> list[str]:
    """Return the changes to the logs and inputs of `run`, and to its reports if `include_reports`."""
    problems = (
        _collect_problems(_verify_checksums(run, () if include_reports else _RENDERED_FILES))
        if run.has_checksums
        else []
    )
    try:
        roles = list(run.manifest.relays)
    except InputError as error:
        return [*problems, str(error)]
    problems += _collect_problems(_verify_inputs(run))
    for role in roles:
        problems += _collect_problems(_verify_rows(run, role)) + _collect_problems(_verify_table(run, role))
    return list(dict.fromkeys(problems))


def find_all_problems(run: Run) -> list[str]:
    """Return every difference between `run` and what rig wrote, including its reports and summary."""
    problems = find_integrity_problems(run, include_reports=True)
    if not run.has_checksums:
        problems.append(
            f"{run_files.CHECKSUMS_FILE}: is missing. The run did not finish, or the file was removed."
        )
    if (run.directory / run_files.SUMMARY_FILE).exists():
        problems += _collect_problems(_verify_summary(run))
    return list(dict.fromkeys(problems))


def _reject_problems(run: Run, problems: list[str]) -> None:
    if problems:
        raise InputError("\n  ".join([f"{run.directory}: was modified after rig wrote it:", *problems]))


def require_intact(run: Run) -> None:
    """Raise InputError if the logs or inputs of `run` were changed."""
    _reject_problems(run, find_integrity_problems(run))


def require_intact_inputs(run: Run) -> None:
    """Raise InputError if a file of `run` was changed, except its reports and its logs, which may be long."""
    skipped_names = (*_RENDERED_FILES, *run_files.LOG_FILES.values(), run_files.ATTEMPTS_FILE)
    problems = chain(
        _verify_checksums(run, skipped_names) if run.has_checksums else (),
        _verify_inputs(run),
        *(_verify_table(run, role) for role in run.manifest.relays),
    )
    _reject_problems(run, _collect_problems(problems))
