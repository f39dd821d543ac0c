"""A size-limited cache of prepared records in the user's cache directory, shared by all processes.

A key hashes the record's content, the request and the code that parses it, so an entry cannot be stale.
The cache only saves time: if it cannot be used, records are parsed.
"""

import hashlib
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from rig.cache import get_cache_root
from rig.errors import InputError
from rig.records.prepared import PreparedRecord, ReplayRequest

SIZE_VARIABLE = "RIG_RECORD_CACHE_MB"
DEFAULT_SIZE_MB = 2000

_BUSY_TIMEOUT_S = 2.0
_MAX_ENTRY_FRACTION = 0.05
_PAGE_BYTES = 4096
_EVICTION_COUNT = 64
_connections = threading.local()


@cache
def _hash_parser_code() -> str:
    package = Path(__file__).parent
    digest = hashlib.sha256(
        str([version(name) for name in ("numpy", "scipy", "chardet", "comtrade")]).encode()
    )
    for path in sorted([*package.rglob("*.py"), package.parent / "events.py"]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def compute_cache_key(files: Sequence[Path], sha256s: Sequence[str], request: ReplayRequest) -> bytes:
    suffixes = [path.suffix.lower() for path in files]
    return hashlib.sha256(json.dumps([_hash_parser_code(), suffixes, sha256s, request]).encode()).digest()


def _get_size_limit_bytes() -> int:
    text = os.environ.get(SIZE_VARIABLE) or str(DEFAULT_SIZE_MB)
    if not text.isdecimal():
        raise InputError(f"{SIZE_VARIABLE} must be a whole number of megabytes, or 0 for none, not {text!r}.")
    return int(text) * 1_000_000


def _get_connection() -> sqlite3.Connection:
    """Return this thread's connection, which is not shared with a forked process."""
    identity = (os.getpid(), get_cache_root() / "records.sqlite")
    if getattr(_connections, "identity", None) != identity:
        path = identity[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        connection = _Connection(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        connection.executescript(
            f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, crc INTEGER, content BLOB)"
        )
        _connections.identity, _connections.connection = identity, connection
    return _connections.connection


class _Connection(sqlite3.Connection):
    """Closes with the thread that owns it."""

    def __del__(self) -> None:
        with suppress(sqlite3.Error):
            self.close()


def read_cached_record(key: bytes) -> PreparedRecord | None:
    if _get_size_limit_bytes():
        with suppress(sqlite3.Error, OSError):
            row = (
                _get_connection().execute("SELECT crc, content FROM entries WHERE key = ?", [key]).fetchone()
            )
            if row and isinstance(row[1], bytes) and zlib.crc32(key + row[1]) == row[0]:
                return PreparedRecord.from_bytes(row[1])
    return None


def write_cached_record(key: bytes, prepared: PreparedRecord) -> None:
    """Store `prepared`, after deleting the oldest entries that would exceed the size limit."""
    limit_bytes = _get_size_limit_bytes()
    if prepared.replay.signals.values.nbytes > _MAX_ENTRY_FRACTION * limit_bytes:
        return
    content = prepared.to_bytes()
    with suppress(sqlite3.Error, OSError):
        connection = _get_connection()
        while (
            _count_used_bytes(connection) + len(content) > limit_bytes
            and connection.execute(
                "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT ?)",
                [_EVICTION_COUNT],
            ).rowcount
        ):
            pass
        connection.execute("REPLACE INTO entries VALUES (?, ?, ?)", [key, zlib.crc32(key + content), content])


def _count_used_bytes(connection: sqlite3.Connection) -> int:
    total, free = (
        connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count")
    )
    return int(total - free) * _PAGE_BYTES
