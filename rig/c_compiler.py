"""Runs the C compiler of the `ziglang` package on sources that are held in memory."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from rig.errors import require_extra
from rig.files import hash_bytes, write_atomically
from rig.shipped import get_cache_directory


def require_compiler() -> None:
    require_extra("ziglang", "firmware", "Compiling C")


def build_zig_command(*arguments: str) -> list[str]:
    require_compiler()
    return [sys.executable, "-P", "-m", "ziglang", *arguments]


def get_zig_library_directory() -> Path:
    """Return the directory of the headers and library sources that come with the compiler."""
    require_compiler()
    return Path(str(files("ziglang"))) / "lib"


def list_cortex_m_include_flags() -> list[str]:
    """Return the flags that select musl's standard headers for 32-bit ARM, and none of the host's."""
    directories = ("libc/include/arm-linux-musl", "libc/include/generic-musl", "include")
    return ["-nostdinc", *(f"-isystem{get_zig_library_directory() / name}" for name in directories)]


def hash_sources(sources: Mapping[str, bytes]) -> str:
    """Return one SHA-256 of the names and contents in `sources`, independent of their order."""
    return hash_bytes("".join(f"{hash_bytes(sources[name])} {name}\n" for name in sorted(sources)).encode())


@contextmanager
def create_build_directory(sources: Mapping[str, bytes]) -> Iterator[Path]:
    """Yield a temporary directory that holds `sources` at their relative paths."""
    with TemporaryDirectory(prefix="rig-build-") as directory_name:
        directory = Path(directory_name)
        for path, content in sources.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(content)
        yield directory


def run_zig(directory: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run zig with `arguments` in `directory`, and capture its output."""
    return subprocess.run(
        build_zig_command(*arguments),
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"NO_COLOR": "1"},
    )


def build_cached_file(key: str, suffix: str, build: Callable[[], bytes]) -> Path:
    """Return the path of the cached result of `build`, which runs only if `key` is new to this compiler."""
    require_compiler()
    return cache_file(f"{version('ziglang')} {key}", suffix, build)


def cache_file(key: str, suffix: str, build: Callable[[], bytes]) -> Path:
    """Return the path of the cached result of `build`, which runs only if `key` is new."""
    name = hash_bytes(key.encode())[:32]
    path = get_cache_directory("c-builds") / f"{name}{suffix}"
    if not path.is_file():
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file():
                write_atomically(path, build())
    return path
