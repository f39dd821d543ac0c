"""A run's directory: creating and locking it, reading it, and writing its checksums."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count, islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rig.arguments import validate_arguments
from rig.campaign.criteria import EXIT_STATUS
from rig.campaign.log import Incidents, read_header, read_incidents, read_rows
from rig.campaign.log_search import find_row
from rig.campaign.manifest import Manifest, Role
from rig.campaign.output_columns import ColumnType, get_output_columns
from rig.campaign.rows import REQUIRED_COLUMNS, Row
from rig.campaign.source_kinds import SOURCE_KINDS
from rig.errors import InputError, require_extra
from rig.events import EventSource
from rig.files import (
    hash_file,
    read_bytes,
    read_toml,
    require_replaceable,
    require_writable_directory,
    validate_model,
)
from rig.output_directory import OutputDirectory, is_empty, lock_directory, read_checksums
from rig.relay.table import Table
from rig.report_details import ReportDetails
from rig.results import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from rig.campaign.traces import RelayTrace
    from rig.relay.code.registry import CodeReference

MANIFEST_FILE = "run.json"
SUMMARY_FILE = "summary.json"
ATTEMPTS_FILE = "attempts.csv"
WAVEFORMS_FILE = "waveforms.npz"
TRACES_FILE = "traces.npz"
VIEWS_FILE = "misoperations.html"
CHECKSUMS_FILE = "SHA256SUMS"
LOG_FILES: dict[Role, str] = {"relay": "shots.csv", "baseline": "baseline.csv"}
TABLE_FILES: dict[Role, str] = {"relay": "inputs/relay.table", "baseline": "inputs/baseline.table"}
BENCH_FILE = "inputs/bench.toml"
#: The keys that --report gave, which replace those of the study.
DETAILS_FILE = "inputs/report.json"
#: The files that `rig report` renders from the others.
REPORT_FILES = ("report.html", "report.pdf", "junit.xml")
_DERIVED_FILES = (CHECKSUMS_FILE, SUMMARY_FILE, WAVEFORMS_FILE, TRACES_FILE, VIEWS_FILE, *REPORT_FILES)
_MAX_JSON_BYTES = 100_000_000
_BLOCK_ROWS = 4096


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path, _MAX_JSON_BYTES))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is corrupt: {error}.") from None


class Run:
    """A finished or unfinished run, stored in `directory`."""

    directory: Path

    @validate_arguments
    def __init__(self, directory: str | PathLike[str]) -> None:
        self.directory = Path(directory)
        if not ((self.directory / MANIFEST_FILE).is_file() or (self.directory / CHECKSUMS_FILE).is_file()):
            raise InputError(
                f"{directory}: is not a run: it has no {MANIFEST_FILE}. Give the directory that rig wrote."
            )
        for path in (self.directory / name for name in (*LOG_FILES.values(), ATTEMPTS_FILE, *_DERIVED_FILES)):
            if path.exists() and not path.is_file():
                raise InputError(f"{path}: is a directory, a device or a pipe, not a regular file.")

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        return f"Run({str(self.directory)[-400:]!r})"

    def _repr_html_(self) -> str:
        from rig.reporting.notebook import render_run_fragment

        return render_run_fragment(self)

    @cached_property
    def manifest(self) -> Manifest:
        return validate_model(
            Manifest, _read_json(self.directory / MANIFEST_FILE), self.directory / MANIFEST_FILE
        )

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return _read_json(self.directory / SUMMARY_FILE)

    @property
    def verdict(self) -> Verdict:
        return self.summary["verdict"]

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @cached_property
    def incidents(self) -> Incidents:
        return read_incidents(self.directory / ATTEMPTS_FILE)

    def read_table(self, role: Role = "relay") -> Table | None:
        """Return the stored table of `role`, or None if it has none."""
        relay = self.manifest.relays.get(role)
        return Table.read(self.directory / TABLE_FILES[role]) if relay and relay.table else None

    def _read_given_details(self) -> ReportDetails:
        path = self.directory / DETAILS_FILE
        return validate_model(ReportDetails, _read_json(path) if path.exists() else {}, path)

    def read_report_details(self) -> ReportDetails:
        """Return the `[report]` section of the run's study, with the keys that --report has given."""
        kind = self.manifest.origin.source_kind
        path = self.directory / kind.stored_file
        stated = validate_model(
            ReportDetails, read_toml(path).get("report", {}) if kind.is_study else {}, path
        )
        return stated.apply_overrides(self._read_given_details())

    def store_report_details(self, details: ReportDetails) -> None:
        """Store the keys that `details` states, and keep the others."""
        merged = self._read_given_details().apply_overrides(details)
        self.output.write_file(
            DETAILS_FILE, merged.model_dump_json(indent=2, exclude_unset=True).encode() + b"\n"
        )

    def load_source(self) -> EventSource:
        """Load the run's event source. Shot i is event i."""
        from rig.campaign.event_set import reload_source

        return reload_source(self.manifest.origin, self.directory)

    def read_column_types(self, role: Role = "relay") -> dict[str, ColumnType]:
        """Return the type of each column in the header of the shot log. An unknown column is text."""
        known_types = self.manifest.columns
        header = read_header(self.directory / LOG_FILES[role]) or known_types
        return {name: known_types.get(name, "text") for name in header}

    def read_rows(self, role: Role = "relay") -> Iterator[Row]:
        """Yield the fields of each shot of `role`, by column name."""
        manifest = self.manifest
        required = (*REQUIRED_COLUMNS, *manifest.parameters, *get_output_columns((), manifest.listed_outputs))
        return read_rows(self.directory / LOG_FILES[role], required)

    def find_row(self, shot_index: int, role: Role = "relay") -> Row | None:
        """Return the fields of one shot of `role` without scanning the log, or None if it was not played."""
        return find_row(self.directory / LOG_FILES[role], shot_index)

    def read_row(self, shot_index: int, role: Role = "relay") -> Row:
        """Return the fields of one shot of `role`. Raise InputError if the run has no such shot."""
        if not isinstance(shot_index, int | np.integer):
            raise InputError(f"shot_index must be an integer, not {shot_index!r:.60}.")
        if role not in self.manifest.relays:
            raise InputError(f"{self.directory}: has no {role!r}, only {' and '.join(self.manifest.relays)}.")
        shot_count = self.manifest.origin.shots
        if not 0 <= shot_index < shot_count:
            raise InputError(
                f"{self.directory}: has {shot_count:,} shots, numbered from 0, and no shot {shot_index}."
            )
        if (row := self.find_row(int(shot_index), role)) is None:
            raise InputError(f"{self.directory}: its {LOG_FILES[role]} ends before shot {shot_index}.")
        return row

    @validate_arguments
    def read_trace(
        self, shot_index: int, *, role: Role = "relay", relay: CodeReference | None = None
    ) -> RelayTrace:
        """Return the inputs, signals and outputs of `role` at each of its samples in one shot.

        No code is executed unless `relay` names the code that was tested. Without it, the signals of such a
        relay exist only for the misoperations that the report lists.
        """
        from rig.campaign.traces import TraceReader
        from rig.campaign.verification import require_intact_inputs

        require_intact_inputs(self)
        row, reader = self.read_row(shot_index, role), TraceReader(self, relay)
        return reader.build_trace(next(reader.iter_events([int(shot_index)])), row, role)

    def convert_to_arrays(self, rows: Iterator[Row], names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return the columns `names` of `rows`, as strings or as floats with NaN for a blank."""
        types = self.manifest.columns
        chunks = {name: [np.empty(0, float if types.get(name) == "number" else str)] for name in names}
        while block := list(islice(rows, _BLOCK_ROWS)):
            for name, column_chunks in chunks.items():
                if types.get(name) == "number":
                    column_chunks.append(np.array([float(row[name] or "nan") for row in block]))
                else:
                    column_chunks.append(np.array([row[name] for row in block]))
        return {name: np.concatenate(chunks.pop(name)) for name in list(chunks)}

    @validate_arguments
    def columns(self, *names: str, role: Role = "relay") -> dict[str, NDArray[Any]]:
        """Return the columns `names` of the shot log of `role`, or all its columns if none is named."""
        column_types = self.read_column_types(role)
        if unknown_names := [name for name in names if name not in column_types]:
            raise InputError(f"{self.directory / LOG_FILES[role]}: has no column {unknown_names[0]!r}.")
        return self.convert_to_arrays(self.read_rows(role), names or list(column_types))

    @validate_arguments
    def to_dataframe(self, role: Role = "relay") -> DataFrame:
        """Return the shot log of `role` as a pandas DataFrame, indexed by shot."""
        require_extra("pandas", "notebook", "Run.to_dataframe")
        import pandas as pd

        if role not in self.manifest.relays:
            raise InputError(f"{self.directory}: the run has no {role}.")
        names = [name for name in self.read_column_types(role) if name != "check"]
        return pd.DataFrame(self.columns(*names, role=role)).astype({"shot": int}).set_index("shot")

    def create_figures(self) -> dict[str, Figure]:
        """Return the plots of the report as matplotlib figures, by the title of their section."""
        from rig.reporting.notebook import iter_report_figures

        return dict(iter_report_figures(self))

    @property
    def has_checksums(self) -> bool:
        return (self.directory / CHECKSUMS_FILE).exists()

    def list_files(self) -> list[str]:
        """Return the names of the run's files that exist."""
        inputs = dict.fromkeys(
            (*(kind.stored_file for kind in SOURCE_KINDS.values()), BENCH_FILE, *TABLE_FILES.values())
        )
        with suppress(InputError):  # Verification reports a corrupt manifest itself.
            inputs |= dict.fromkeys(path for relay in self.manifest.relays.values() for path in relay.files)
        names = (
            MANIFEST_FILE,
            *inputs,
            DETAILS_FILE,
            *LOG_FILES.values(),
            ATTEMPTS_FILE,
            WAVEFORMS_FILE,
            TRACES_FILE,
            SUMMARY_FILE,
            VIEWS_FILE,
            *REPORT_FILES,
        )
        return [name for name in names if (self.directory / name).is_file()]

    @cached_property
    def output(self) -> OutputDirectory:
        """The writer of the derived files. Call `require_intact` first: that validates SHA256SUMS."""
        checksums = read_checksums(self.directory / CHECKSUMS_FILE)
        if checksums:
            checksums.append((CHECKSUMS_FILE, hash_file(self.directory / CHECKSUMS_FILE)))
        return OutputDirectory(self.directory, checksums)

    def require_replaceable(self) -> None:
        """Raise InputError if a user added or edited a file that resuming or reporting would replace."""
        self.output.require_replaceable(_DERIVED_FILES)

    def write_checksums(self) -> None:
        """Write every file's SHA-256, in the format that `sha256sum -c` checks."""
        lines = [f"{hash_file(self.directory / name)}  {name}\n" for name in self.list_files()]
        self.output.write_file(CHECKSUMS_FILE, "".join(lines).encode())

    def delete_derived_files(self) -> None:
        """Delete the derived files, which more shots would make stale."""
        self.require_replaceable()
        # Appending through a link would change a file outside the run.
        for path in filter(
            Path.is_symlink, (self.directory / name for name in (*LOG_FILES.values(), ATTEMPTS_FILE))
        ):
            require_replaceable(path)
        for name in _DERIVED_FILES:
            self.output.delete_file(name)


def _select_default_directory(name: str, resume: bool) -> Path:
    """Return `runs/NAME-N`: the latest if `resume` is set and one exists, otherwise a new one."""
    parent_directory, stem = Path("runs"), re.sub(r"[^\w-]+", "-", name)[:60]
    parent_directory.mkdir(exist_ok=True)
    matches = (re.fullmatch(rf"{stem}-([0-9]+)", path.name) for path in parent_directory.iterdir())
    latest_number = max((int(match[1]) for match in matches if match), default=0)
    if resume and latest_number:
        return parent_directory / f"{stem}-{latest_number}"
    for number in count(latest_number + 1):
        with suppress(FileExistsError):
            (parent_directory / f"{stem}-{number}").mkdir()
            break
    return parent_directory / f"{stem}-{number}"


def _validate_unoccupied(directory: Path, resume: bool) -> None:
    """Raise InputError unless `directory` is empty, or holds a run and `resume` is set."""
    if is_empty(directory):
        return
    # Without a manifest, rig's files are a trained table or the inputs of a run that did not start.
    if not (directory / MANIFEST_FILE).exists() and any(OutputDirectory(directory).list_unrecorded_files()):
        raise InputError(f"{directory}: is not empty, and was left as it is. Give another --out.")
    if not resume:
        raise InputError(
            f"{directory}: holds a run already, and was left as it is. "
            "Add --resume to continue it, or give another --out."
        )


@contextmanager
def acquire_run_directory(out: str | Path | None, name: str, resume: bool) -> Iterator[Path]:
    """Create and lock a run's directory. A new one that stays empty is removed."""
    require_writable_directory(Path("runs" if out is None else out))
    existed = out is not None and Path(out).exists()
    directory = _select_default_directory(name, resume) if out is None else Path(out)
    directory.mkdir(parents=True, exist_ok=True)
    _validate_unoccupied(directory, resume)
    with lock_directory(directory, remove_if_empty=not existed):
        _validate_unoccupied(
            directory, resume
        )  # Another process may have written a run since the first check.
        yield directory


def initialize_run_directory(directory: Path, manifest: Manifest, inputs: dict[str, bytes]) -> None:
    """Write `inputs` by file name, then the manifest, so a directory with a manifest has its inputs."""
    output = OutputDirectory(directory)
    for name, content in inputs.items():
        output.write_file(name, content)
    output.write_file(MANIFEST_FILE, manifest.model_dump_json(indent=2).encode() + b"\n")
