"""Reading of a record in any registered format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.errors import InputError
from rig.records.decoding import validate_encoding
from rig.records.formats import FORMATS
from rig.records.formats.interface import RecordFormat
from rig.records.record import Record

SUFFIXES = tuple(dict.fromkeys(suffix for record_format in FORMATS for suffix in record_format.SUFFIXES))
#: A COMTRADE record can be named without its suffix.
_OPTIONAL_SUFFIXES = (".cfg", ".cff")


def read_record(path: str | Path, encoding: str | None = None) -> Record:
    """Read the record that the file at `path` belongs to. `encoding` overrides the detected one."""
    validate_encoding(encoding)
    record_format, files = find_record_files(Path(path))
    with report_read_errors(Path(path)):
        return record_format.read_files(files, encoding)


def find_record_files(path: Path) -> tuple[RecordFormat, tuple[Path, ...]]:
    """Return the format of the record at `path`, and all the files that it is read from."""
    with report_read_errors(path):
        path = resolve_record_path(path)
        for record_format in FORMATS:
            if path.suffix.lower() in record_format.SUFFIXES and (files := record_format.find_files(path)):
                return record_format, files
    raise InputError(f"{path}: is not a record ({' '.join(SUFFIXES)}).")


@contextmanager
def report_read_errors(path: Path) -> Iterator[None]:
    """Convert an OSError from reading the record at `path` to an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror}.") from None


def is_record(path: Path) -> bool:
    """Return whether `path` has a record's suffix, or names a .cfg without its suffix."""
    return path.suffix.lower() in SUFFIXES or (not path.exists() and Path(f"{path}.cfg").exists())


def resolve_record_path(path: Path) -> Path:
    """Return the file that `path` names, also with another letter case or without its COMTRADE suffix."""
    if path.is_file():
        return path
    names = [path.name.lower() + suffix for suffix in ("", *_OPTIONAL_SUFFIXES)]
    siblings = path.parent.iterdir() if path.parent.is_dir() else ()
    matches = [sibling for sibling in siblings if sibling.name.lower() in names and sibling.is_file()]
    if len(matches) != 1:
        raise InputError(f"{path}: " + ("is a directory." if path.is_dir() else "there is no such file."))
    return matches[0]
