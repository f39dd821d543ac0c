"""The location of per-user caches, with a fallback for a read-only home directory."""

import os
import stat
import sys
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def _is_writable(directory: Path) -> bool:
    """Return whether `directory` is writable or can be created."""
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


@cache
def _create_private_directory() -> Path:
    """Return a temporary directory that only this user can write, and that their processes share."""
    if sys.platform == "win32":  # Each user has a temporary directory of their own.
        return Path(tempfile.gettempdir(), "relay-rig")
    directory = Path(tempfile.gettempdir(), f"relay-rig-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    # Caches hold native code, so one that another user could have written is never used.
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
        return directory
    return Path(tempfile.mkdtemp(prefix="relay-rig-"))


def get_cache_root() -> Path:
    """Return rig's per-user cache directory, or a private temporary one if that is read-only."""
    directory = platformdirs.user_cache_path("relay-rig")
    return directory if _is_writable(directory) else _create_private_directory()


def redirect_library_caches() -> None:
    """If the user's cache directory is read-only, point libraries at a private temporary directory.

    Without a writable cache, numba raises an error when a module with compiled functions is imported.
    """
    if _is_writable(platformdirs.user_cache_path()):
        return
    directory = _create_private_directory()
    for variable in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR", "YOWASP_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"):
        os.environ.setdefault(variable, str(directory / variable.lower()))
    if numba := sys.modules.get("numba"):
        numba.config.reload_config()
