"""The first release, extracted from this repository's history to run beside this checkout."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import select_size

#: A smoke run compares this checkout with itself, so that it needs no history.
RELEASE_COMMIT = select_size("455d3aa", smoke=None)
REPOSITORY = Path(__file__).parents[1]


@contextmanager
def extract_release() -> Iterator[Path]:
    """Yield a temporary checkout of the release."""
    if RELEASE_COMMIT is None:
        yield REPOSITORY
        return
    with tempfile.TemporaryDirectory() as directory:
        archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=REPOSITORY)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(directory, filter="data")
        yield Path(directory)


def write_release_study(path: Path, directory: Path) -> Path:
    """Write into `directory` a copy of the release's study at `path` that gives the same events here."""
    if RELEASE_COMMIT is None:
        return path
    text = path.read_text("utf-8") + "\n[measuring_chain]\nenabled = false\n"
    (directory / path.name).write_text(text, "utf-8")
    return directory / path.name


def start_python(
    checkout: Path, *arguments: object, environment: dict[str, str] | None = None, **options: Any
) -> subprocess.Popen[Any]:
    """Start Python with `arguments` and the package in `checkout`. `options` are those of Popen."""
    variables = os.environ | {"PYTHONPATH": str(checkout)} | (environment or {})
    return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=checkout, env=variables, **options)
