"""The directory of saved cases. A case's files are named by a hash of their content, and never modified."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from rig.bench.interface import TransportFault
from rig.errors import InputError
from rig.events import Events
from rig.files import Section, find_unused_path, hash_file, read_bytes, require_writable_directory
from rig.output_directory import JOURNAL_NAME, OutputDirectory, lock_directory
from rig.properties.steps import Step
from rig.records import read_rows, write_events, write_plan

type Family = Literal["protection", "equivalence", "robustness", "process-bus"]
PLAN_NAME, REPORT_NAME, SUMMARY_NAME = "plan.csv", "report.html", "stress.json"
MAX_CASE_BYTES = 20_000_000
_CASE_PATTERN, _INPUT_PATTERN = "case-*.json", "input-*.json"
_MAX_INPUT_COUNT = 500


class SavedCase(Section):
    """An event of the study, or the steps of a session with a device."""

    #: Version 2 has further kinds of step, and further fields in them.
    version: Literal[1, 2] = 1
    family: Family
    #: The setting group that misoperated, if the table has several.
    group: str | None = None
    kind: str = ""
    values: dict[str, float | str] = Field(default_factory=dict)
    #: The event number that seeds its noise. None plays it like its record, without noise.
    noise: int | None = Field(None, ge=0, lt=2**62)
    steps: list[Step] = Field(default_factory=list, max_length=1000)
    fault: TransportFault | None = None

    @model_validator(mode="after")
    def _validate_required_fields(self) -> Self:
        if self.family == "process-bus":
            if not (self.kind and self.fault):
                raise ValueError("a process-bus case needs its kind and its fault")
        elif not (self.kind if self.family == "protection" else self.steps):
            raise ValueError("a protection case needs its kind, and any other its steps")
        return self

    @property
    def content(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode() + b"\n"

    @property
    def name(self) -> str:
        return f"case-{self.family}-{hashlib.sha256(self.content).hexdigest()[:8]}"


def read_case(path: Path) -> SavedCase:
    try:
        return SavedCase.model_validate_json(read_bytes(path, MAX_CASE_BYTES).removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise InputError(
            f"{path}: is not a case that `rig stress` saved: {key + ': ' if key else ''}{first_error['msg']}."
        ) from None


class Corpus:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.cases = {path: read_case(path) for path in sorted(directory.glob(_CASE_PATTERN))}
        #: The inputs that reached new code in earlier searches.
        self.inputs = [read_case(path) for path in sorted(directory.glob(_INPUT_PATTERN))]
        self._input_count = len(self.inputs)
        self._unverified_names = self._list_unverified_results()
        # A plan that only repeats the cases' own rows is rig's, also without the journal.
        checksums = [(PLAN_NAME, hash_file(directory / PLAN_NAME))] if self._has_generated_plan() else []
        self._output = OutputDirectory(directory, checksums)
        self._output.require_replaceable(
            name for name in (PLAN_NAME, REPORT_NAME, SUMMARY_NAME) if name not in self._unverified_names
        )

    def save_case(
        self, case: SavedCase, event: Events | None = None, transcript: str = "", pcap: bytes = b""
    ) -> Path:
        """Write `case` with its record, pcap or byte log. Its JSON file comes last, and marks it complete."""
        path = self.directory / f"{case.name}.json"
        if path in self.cases:
            return path
        if event:
            with TemporaryDirectory() as temporary_name:
                plan = write_events(temporary_name, [event], [case.name])
                for exported in Path(temporary_name).iterdir():
                    suffix = ".csv" if exported == plan else exported.suffix
                    self._output.write_file(case.name + suffix, exported.read_bytes())
        elif pcap:
            self._output.write_file(f"{case.name}.pcap", pcap)
        else:
            self._output.write_file(f"{case.name}.log", transcript.encode())
        self._output.write_file(path.name, case.content)
        self.cases[path] = case
        return path

    def save_input(self, case: SavedCase) -> None:
        name = f"input-{case.name.removeprefix('case-')}.json"
        if self._input_count < _MAX_INPUT_COUNT and not (self.directory / name).exists():
            self._output.write_file(name, case.content)
            self._input_count += 1

    def save_test(self, case_path: Path, source: str) -> Path:
        """Write the pytest module of the case at `case_path`, unless a user may have edited one."""
        path = case_path.with_suffix(".py")
        if not path.exists():
            self._output.write_file(path.name, source.encode())
        return path

    def write_results(self, results: Mapping[str, bytes]) -> None:
        """Write `results` by file name, and the plan of every record in the directory."""
        while self._unverified_names:
            path = self.directory / self._unverified_names.pop()
            path.rename(find_unused_path(path))
        if rows := self._read_case_rows():
            with TemporaryDirectory() as temporary_name:
                write_plan(Path(temporary_name, PLAN_NAME), rows)
                self._output.write_file(PLAN_NAME, Path(temporary_name, PLAN_NAME).read_bytes())
        else:
            self._output.delete_file(PLAN_NAME)
        for name, content in results.items():
            self._output.write_file(name, content)

    def _read_case_rows(self) -> list[dict[str, str]]:
        plans = (path.with_suffix(".csv") for path in sorted(self.cases))
        return [row for plan in plans if plan.exists() for row in _read_plan_rows(plan)]

    def _has_generated_plan(self) -> bool:
        try:
            actual, expected = _read_plan_rows(self.directory / PLAN_NAME), self._read_case_rows()
        except InputError:
            return False
        return bool(expected) and _drop_empty_cells(actual) == _drop_empty_cells(expected)

    def _list_unverified_results(self) -> list[str]:
        """Return the result files of a search that left no journal. `publish` keeps them under new names."""
        if (self.directory / JOURNAL_NAME).exists():
            return []
        try:
            summary = json.loads(read_bytes(self.directory / SUMMARY_NAME, MAX_CASE_BYTES))
        except ValueError, RecursionError:
            return []
        if not (isinstance(summary, dict) and {"families", "table_sha256"} <= summary.keys()):
            return []
        return [name for name in (REPORT_NAME, SUMMARY_NAME) if (self.directory / name).exists()]


def _read_plan_rows(path: Path) -> list[dict[str, str]]:
    """Return the cells of each row of the plan at `path`, by column name."""
    rows = read_rows(path, expected_columns=["record", "expect"])
    return [dict(zip(rows.header, cells, strict=False)) for _, cells in rows]


def _drop_empty_cells(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    return [{name: cell for name, cell in row.items() if cell} for row in rows]


@contextmanager
def open_corpus(directory: Path) -> Iterator[Corpus]:
    """Lock a new or empty directory, or one with saved cases. A new one that stays empty is removed."""
    require_writable_directory(directory)
    existed = directory.exists()
    is_corpus = (
        (directory / SUMMARY_NAME).exists()
        or (directory / JOURNAL_NAME).exists()
        or any(directory.glob(_CASE_PATTERN))
    )
    if not is_corpus and any(directory.glob("[!.]*")):
        raise InputError(f"{directory}: holds other things, and was left as it is. Give another --out.")
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory, remove_if_empty=not existed):
        yield Corpus(directory)
