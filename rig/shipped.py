"""Paths of the shipped studies, tables, images, examples and target sources, and of the cache."""

from pathlib import Path

from rig.cache import get_cache_root

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel carries these directories inside the package; a checkout has them next to it.
_DATA_DIRECTORY = (
    _PACKAGE_DIRECTORY / "_shipped"
    if (_PACKAGE_DIRECTORY / "_shipped").is_dir()
    else _PACKAGE_DIRECTORY.parent
)

MODELS = _DATA_DIRECTORY / "models"
BITSTREAMS = _DATA_DIRECTORY / "bitstreams"
EXAMPLES = _DATA_DIRECTORY / "examples"
TARGETS = _DATA_DIRECTORY / "targets"


def get_cache_directory(name: str) -> Path:
    """Create and return the per-user cache directory `name`."""
    directory = get_cache_root() / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory
