"""Size-limited reading and validation of input files, and writing that never replaces a user's file."""

import hashlib
import os
import secrets
import stat
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from rig.errors import InputError

MAX_TOML_BYTES = 1_000_000


class Section(BaseModel):
    """Base class of a validated file section. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass
class _Rollback:
    """The files and directories created inside a `roll_back_on_failure` block."""

    sha256_by_path: dict[Path, str] = field(default_factory=dict)
    directories: list[Path] = field(default_factory=list)


_active_rollback: ContextVar[_Rollback | None] = ContextVar("active_rollback", default=None)


def hash_bytes(content: bytes) -> str:
    """Return the SHA-256 of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path` in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    """Return the content of `path`. Raise InputError unless it is a regular file within `limit_bytes`."""
    try:
        status = path.stat()
        # A device can be endless, and opening a pipe blocks until it has a writer.
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            raise InputError(
                f"{path}: is a device or a pipe. Give a regular file within the limit of "
                f"{limit_bytes:,} bytes."
            )
        if status.st_size > limit_bytes:
            raise InputError(f"{path}: has {status.st_size:,} bytes, above the limit of {limit_bytes:,}.")
        with path.open("rb") as file:
            content = file.read(status.st_size + 1)
            if len(content) > status.st_size:  # A growing file, or one in /proc, has more than it declares.
                content += file.read(limit_bytes - status.st_size)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(content) > limit_bytes:
        raise InputError(f"{path}: is larger than the limit of {limit_bytes:,} bytes.")
    return content


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the UTF-8 TOML file at `path`."""
    content = read_bytes(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}.") from None


def validate_model[Model: BaseModel](
    model: type[Model], values: Mapping[str, Any], location: str | Path
) -> Model:
    """Build `model` from `values`, or raise InputError that names each invalid key after `location`.

    List entries are numbered from 1.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = []
        for detail in error.errors()[:10]:
            key = "".join(
                f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in detail["loc"]
            ).lstrip(".")
            cause = detail["msg"].removeprefix("Value error, ").rstrip(".")
            if detail["type"] == "extra_forbidden":
                cause = "there is no such key"
            elif detail["type"] != "value_error" and isinstance(detail["input"], str | int | float):
                cause += f", not {detail['input']!r}"
            lines.append(f"{location}: {key + ': ' if key else ''}{cause}.")
        raise InputError("\n".join(lines)) from None


def require_replaceable(path: Path, recorded_sha256s: Collection[str] = ()) -> None:
    """Raise InputError unless rig may overwrite or delete `path`. Every write and delete checks this.

    That is allowed if `path` does not exist, or if it is a regular file whose hash is in
    `recorded_sha256s`, the hashes of what rig wrote there. A symbolic link is never replaced or followed.
    """
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError, NotADirectoryError:
        return
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None
    if not (recorded_sha256s and stat.S_ISREG(mode)):
        raise InputError(f"{path}: exists already, and was not changed. Move it or give another --out.")
    if hash_file(path) not in recorded_sha256s:
        raise InputError(
            f"{path}: differs from the file that rig wrote, so it is not replaced. "
            "Move or rename it, and repeat the command."
        )


def require_new_file(path: Path) -> None:
    """Raise InputError unless a new file can be created at `path`. Call it before long work."""
    require_replaceable(path)
    require_writable_directory(path.parent)


def require_writable_directory(directory: Path) -> None:
    """Raise InputError unless `directory` accepts new files, or can be created."""
    existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"{existing}: is a file or a broken link, not a directory. Give another --out.")
    probe_path = _make_temporary_path(existing)
    try:
        probe_path.touch(exist_ok=False)
    except OSError as error:
        raise InputError(f"{existing}: cannot be written: {error.strerror}.") from None
    probe_path.unlink()


def find_unused_path(path: Path) -> Path:
    """Return `path`, or the first of NAME-2.EXT, NAME-3.EXT, ... that does not exist."""
    numbered_paths = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(candidate for candidate in chain([path], numbered_paths) if not os.path.lexists(candidate))


def write_atomically(path: Path, content: bytes, recorded_sha256s: Collection[str] = ()) -> None:
    """Write `content` to `path`, which after a crash has either its old content or the new one.

    An existing file is replaced only as `require_replaceable` allows for `recorded_sha256s`.
    """
    temporary_path = _make_temporary_path(path.parent)
    rollback = _active_rollback.get()
    try:
        if rollback:
            rollback.directories += [parent for parent in reversed(path.parents) if not parent.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as file:
            file.write(content)
        require_replaceable(path, recorded_sha256s)
        if rollback and not path.exists():
            rollback.sha256_by_path[path] = hash_bytes(content)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def delete_file(path: Path, recorded_sha256s: Collection[str]) -> None:
    """Delete `path`, if it exists, as `require_replaceable` allows for `recorded_sha256s`."""
    require_replaceable(path, recorded_sha256s)
    path.unlink(missing_ok=True)


@contextmanager
def roll_back_on_failure() -> Iterator[None]:
    """If the block raises, delete the files and directories that `write_atomically` created in it."""
    rollback = _Rollback()
    token = _active_rollback.set(rollback)
    try:
        yield
    except BaseException:
        for path, sha256 in rollback.sha256_by_path.items():
            with suppress(InputError, OSError):
                delete_file(path, [sha256])
        for directory in reversed(rollback.directories):
            with suppress(OSError):
                directory.rmdir()
        raise
    finally:
        _active_rollback.reset(token)


def _make_temporary_path(directory: Path) -> Path:
    return directory / f".rig-{secrets.token_hex(8)}.tmp"
