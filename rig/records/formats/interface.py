"""The interface of a record format, which each module of this package implements."""

from pathlib import Path
from typing import Protocol

from rig.records.record import Record


class RecordFormat(Protocol):
    #: The suffixes of its files, in lower case.
    SUFFIXES: tuple[str, ...]

    def find_files(self, path: Path) -> tuple[Path, ...]:
        """Return every file that the record at `path` is read from, or () if `path` has another format.

        The first file identifies the record, whichever of them `path` names.
        """

    def read_files(self, files: tuple[Path, ...], encoding: str | None) -> Record:
        """Parse `files`, as `find_files` returned them. `encoding` overrides the detected text encoding."""
