"""Keeping a trained table when a later step fails."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rig.errors import InputError
from rig.files import find_unused_path
from rig.progress import console
from rig.relay.table import Table


@contextmanager
def preserve_on_failure(table: Table, path: Path | None = None) -> Iterator[None]:
    """If the block raises, make sure that `table` is on disk, and add its location to the error.

    `path` is where the block or its caller saves the table. If the table is not there, it is saved in the
    current directory, or else in the temporary directory.
    """
    try:
        yield
    except BaseException as error:
        saved_path = path if path and _contains_table(path, table) else _save_copy(table)
        if saved_path:
            note = f"The trained table is kept as {saved_path}. To test it, give it as --table."
            if isinstance(error, Exception):
                error.add_note(note)
            else:
                console.print(note)  # An interrupt's notes are never printed.
        raise


def _contains_table(path: Path, table: Table) -> bool:
    try:
        return Table.read(path).sha256 == table.sha256
    except InputError:
        return False


def _save_copy(table: Table) -> Path | None:
    file_name = re.sub(r"[^\w-]+", "-", table.name)[:60] + "-recovered.table"
    for directory in (Path(), Path(tempfile.gettempdir())):
        with suppress(InputError, OSError):
            path = find_unused_path(directory / file_name)
            table.save(path)
            return path
    return None
