"""A directory whose files rig replaces on later commands: a run, or the saved cases of `rig stress`.

A journal in the directory records the hash of each file before it is written. That tells rig's files,
also after a crash, from those that a user added or edited.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.errors import InputError
from rig.files import (
    delete_file,
    hash_bytes,
    read_bytes,
    require_replaceable,
    require_writable_directory,
    write_atomically,
)

JOURNAL_NAME = ".rig-journal"
LOCK_NAME = ".lock"
_MAX_JOURNAL_BYTES = 100_000_000
_EMPTY_FILE_SHA256 = hash_bytes(b"")


def read_checksums(path: Path) -> list[tuple[str, str]]:
    """Return (file name, SHA-256) for each line of `path`, in `sha256sum` format; none if it is absent."""
    if not os.path.lexists(path):
        return []
    lines = read_bytes(path, _MAX_JOURNAL_BYTES).decode(errors="replace").splitlines()
    return [(name, sha256) for sha256, _, name in (line.partition("  ") for line in lines)]


class OutputDirectory:
    """Writes and deletes files in `path` by their relative names.

    `checksums` gives (file name, SHA-256) of files that rig is known to have written, beside the journal's.
    """

    def __init__(self, path: Path, checksums: Iterable[tuple[str, str]] = ()) -> None:
        self.path = path
        self._journal_path = path / JOURNAL_NAME
        if self._journal_path.is_symlink():
            require_replaceable(self._journal_path)
        self._sha256s_by_name: defaultdict[str, set[str]] = defaultdict(set)
        for name, sha256 in (*checksums, *read_checksums(self._journal_path)):
            self._sha256s_by_name[name].add(sha256)

    def require_replaceable(self, names: Iterable[str]) -> None:
        """Raise InputError if a user added or edited any of the files `names`."""
        for name in names:
            require_replaceable(self.path / name, self._sha256s_by_name[name])

    def list_unrecorded_files(self) -> Iterator[str]:
        """Yield the name of each file, in subdirectories too, that rig has no record of writing."""
        for directory, _, file_names in self.path.walk():
            for file_name in file_names:
                name = (directory / file_name).relative_to(self.path).as_posix()
                is_internal = name == LOCK_NAME or file_name.startswith(".rig-")
                if not (is_internal or self._sha256s_by_name.get(name)):
                    yield name

    def write_file(self, name: str, content: bytes) -> None:
        """Record `content` in the journal, then write it atomically as the file `name`."""
        sha256 = hash_bytes(content)
        if sha256 not in self._sha256s_by_name[name]:
            try:
                with self._journal_path.open("ab") as journal:
                    # The leading newline ends a line that a crash left incomplete.
                    journal.write(f"\n{sha256}  {name}".encode())
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self.path / name)) from None
            self._sha256s_by_name[name].add(sha256)
        write_atomically(self.path / name, content, self._sha256s_by_name[name])

    def delete_file(self, name: str) -> None:
        """Delete the file `name` if it exists. Raise InputError if a user added or edited it."""
        delete_file(self.path / name, self._sha256s_by_name[name])


@contextmanager
def lock_directory(directory: Path, remove_if_empty: bool = False) -> Iterator[None]:
    """Exclude other rig processes from `directory`. The operating system releases a dead process's lock.

    If the directory ends up empty, the lock file is deleted, and with `remove_if_empty` the directory too.
    """
    import filelock

    require_writable_directory(directory)
    require_replaceable(directory / LOCK_NAME, [_EMPTY_FILE_SHA256])
    lock = filelock.FileLock(directory / LOCK_NAME)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{directory}: another process is writing to this directory.") from None
    try:
        yield
    finally:
        lock.release()
        if is_empty(directory):
            delete_file(directory / LOCK_NAME, [_EMPTY_FILE_SHA256])
            if remove_if_empty:
                directory.rmdir()


def is_empty(directory: Path) -> bool:
    """Return whether `directory` contains nothing but the lock file."""
    return all(path.name == LOCK_NAME for path in directory.iterdir())
