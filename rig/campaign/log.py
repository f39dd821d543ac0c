"""The shot log and the attempt log. Both are append-only, so a crash can truncate only the last line.

The shot log holds one final row for each shot, in order, each with a CRC of its other fields.
The attempt log holds every attempt and its time of day. Both are read by their header.
"""

import csv
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from rig.campaign.rows import Row, escape_field, unescape_field
from rig.errors import InputError

ATTEMPT_COLUMNS = ("time", "relay", "shot", "result", "detail")
FAILURES = frozenset({"rig_error", "hang", "reset", "overrun"})
_MAX_INCIDENT_EXAMPLES = 20


@dataclass(frozen=True, slots=True)
class Attempt:
    shot: int
    #: `start`, `trip`, `no_trip`, `proof` (a trip path check), `control`, or one of `FAILURES`.
    result: str
    detail: str = ""


#: What the player yields: a finished attempt, or a shot's final row.
type Entry = Attempt | Row


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _compute_checksum(fields: Iterable[str]) -> str:
    # The prefix keeps spreadsheets from parsing 12e45678 as a number.
    return f"c{zlib.crc32(chr(31).join(fields).encode()):08x}"


def is_intact(header: Sequence[str], fields: Sequence[str], shot_number: int) -> bool:
    """Return whether `fields` is the row of `shot_number` and matches its checksum."""
    if len(fields) != len(header):
        return False
    row = dict(zip(header, fields, strict=True))
    checksum = row.pop("check", None)
    return row.get("shot") == str(shot_number) and checksum == _compute_checksum(row.values())


class LogWriter:
    """Writes each line unbuffered, so that it survives a crash of this process."""

    def __init__(self, file: BinaryIO, header: Sequence[str]) -> None:
        self._file = file
        self._blank_row = dict.fromkeys(header, "")
        self.write_fields = csv.writer(self, lineterminator="\n").writerow

    def append_shot(self, row: Row) -> None:
        """Write `row` in the order of the header, with its checksum in the last column."""
        ordered_row = self._blank_row | row
        del ordered_row["check"]
        self.write_fields([*ordered_row.values(), _compute_checksum(ordered_row.values())])

    def append_attempt(self, role: str, attempt: Attempt) -> None:
        row = {
            "time": get_timestamp(),
            "relay": role,
            "shot": str(attempt.shot),
            "result": attempt.result,
            "detail": escape_field(attempt.detail),
        }
        self.write_fields((self._blank_row | row).values())

    def write(self, line: str) -> None:
        """Write all of `line`. This is the file interface that `csv.writer` calls."""
        remaining = line.encode()
        while remaining:
            remaining = remaining[self._file.write(remaining) :]

    def sync_to_disk(self) -> None:
        """Make the written lines survive a power failure."""
        os.fsync(self._file.fileno())


@contextmanager
def open_log_writer(path: Path, header: Sequence[str], keep_bytes: int) -> Iterator[LogWriter]:
    """Truncate `path` to `keep_bytes` and open it for appending. An empty log receives `header`."""
    if keep_bytes and read_header(path) != list(header):
        raise InputError(f"{path}: its header was changed, so rows cannot be appended. Start a new run.")
    with path.open("ab", buffering=0) as file:
        file.truncate(keep_bytes)
        writer = LogWriter(file, header)
        if not keep_bytes:
            writer.write_fields(header)
        yield writer


def _read_complete_lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))


def count_complete_bytes(path: Path) -> int:
    """Return the size of `path` without a truncated last line."""
    return sum(map(len, _read_complete_lines(path)))


def _decode_lines(lines: Iterator[bytes]) -> Iterator[str]:
    """Yield `lines` as text. A chattering output's edges can exceed the csv module's limit on a field."""
    default_limit = csv.field_size_limit()
    for line in lines:
        if len(line) <= default_limit:
            yield line.decode(errors="replace")
            continue
        csv.field_size_limit(len(line))
        try:
            yield line.decode(errors="replace")
        finally:
            csv.field_size_limit(default_limit)


def parse_lines(path: Path, lines: Iterator[bytes]) -> Iterator[list[str]]:
    """Yield the fields of each of `lines`, which are from the log at `path`."""
    reader = csv.reader(_decode_lines(lines))
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num} is corrupt: {error}.") from None


def read_raw_lines(path: Path) -> Iterator[list[str]]:
    """Yield the fields of each complete line of `path` as stored, starting with the header."""
    return parse_lines(path, _read_complete_lines(path))


def read_header(path: Path) -> list[str]:
    """Return the column names of the log at `path`, or none if it is absent or empty."""
    return next(read_raw_lines(path), [])


def read_rows(path: Path, required_columns: Iterable[str]) -> Iterator[Row]:
    """Yield the unescaped fields of each row of `path`, by the names in its header."""
    lines = read_raw_lines(path)
    header = next(lines, None)
    if header is None:
        return
    if missing := [name for name in required_columns if name not in header]:
        raise InputError(f"{path}: its header has no column {missing[0]!r}.")
    for line_number, fields in enumerate(lines, 2):
        if len(fields) != len(header):
            raise InputError(f"{path}: line {line_number} has {len(fields)} fields, not {len(header)}.")
        if "'" in "".join(fields):
            fields = list(map(unescape_field, fields))
        yield dict(zip(header, fields, strict=True))


def count_verified_shots(attempts_path: Path, role: str) -> int:
    """Return the number of shots of `role` that precede its last trip path check."""
    checks = (
        row
        for row in read_rows(attempts_path, ATTEMPT_COLUMNS)
        if row["relay"] == role and row["result"] in ("proof", "control")
    )
    return max((int(row["shot"]) + 1 for row in checks if row["shot"].isdecimal()), default=0)


def find_resume_point(path: Path, max_shot_count: int | None = None) -> tuple[int, int]:
    """Return the number of finished shots in the log at `path`, and the byte offset after the last."""
    offset = 0

    def read_and_count_lines() -> Iterator[bytes]:
        nonlocal offset
        for line in _read_complete_lines(path):
            offset += len(line)
            yield line

    lines = parse_lines(path, read_and_count_lines())
    header = next(lines, [])
    shot_count, keep_bytes = 0, offset
    for fields in islice(lines, max_shot_count):
        if not is_intact(header, fields, shot_count):
            raise InputError(f"{path}: the row of shot {shot_count} was changed or damaged. Start a new run.")
        if dict(zip(header, fields, strict=True)).get("outcome") == "rig_error":
            break  # A run stops at a rig error, so only rig errors follow.
        shot_count, keep_bytes = shot_count + 1, offset
    return shot_count, keep_bytes


@dataclass
class Incidents:
    """The counts and first failures in a run's attempt log."""

    results: Counter[str] = field(default_factory=Counter)
    #: The first failed attempts, each with its fields in the order of `ATTEMPT_COLUMNS`.
    examples: list[list[str]] = field(default_factory=list)
    #: How many times the run was resumed.
    resumed: int = 0
    #: The timestamp of the last attempt.
    ended: str = ""

    @property
    def failures(self) -> dict[str, int]:
        return {result: count for result, count in sorted(self.results.items()) if result in FAILURES}


def read_incidents(path: Path) -> Incidents:
    """Summarize the attempt log at `path`."""
    incidents, started_roles = Incidents(), set()
    for row in read_rows(path, ATTEMPT_COLUMNS):
        incidents.ended, role, result = row["time"], row["relay"], row["result"]
        incidents.results[result] += 1
        if result == "start":
            incidents.resumed += role in started_roles
            started_roles.add(role)
        elif result in FAILURES and len(incidents.examples) < _MAX_INCIDENT_EXAMPLES:
            incidents.examples.append([row[name] for name in ATTEMPT_COLUMNS])
    return incidents
