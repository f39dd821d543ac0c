"""The languages of relays that are code. Only a relay that the user names is loaded here."""

import re
from collections.abc import Callable, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rig.errors import InputError

if TYPE_CHECKING:
    from rig.relay.code.relay import CodeRelayFactory

#: A file, `file.py:Name`, several files or a directory; or in Python a class or function.
type CodeReference = str | PathLike[str] | Sequence[str | PathLike[str]] | Callable[..., Any]


class Language(NamedTuple):
    #: It has `read_source(paths) -> RelaySource`, and is imported on demand.
    module_name: str
    default_bench: str = "reference"
    accepts_several_paths: bool = False


_C = Language("rig.relay.code.c", "virtual-mcu", accepts_several_paths=True)
#: By file suffix. The empty suffix stands for a directory.
LANGUAGES = {
    ".py": Language("rig.relay.code.python_source"),
    ".c": _C,
    "": _C,
    ".fmu": Language("rig.relay.code.fmu"),
    ".onnx": Language("rig.relay.code.onnx"),
}


def split_member_name(path: Path) -> tuple[Path, str | None]:
    """Split `relay.py:Name` into the file's path and the name, which is None if `path` has none."""
    match = re.fullmatch(r"(.+\.py):(\w+)", str(path), re.IGNORECASE)
    return (Path(match[1]), match[2]) if match else (path, None)


def _get_paths(reference: object) -> list[Path]:
    items = reference if isinstance(reference, list | tuple) else [reference]
    return [Path(item) for item in items if isinstance(item, str | PathLike)]


def _find_language(path: Path) -> Language | None:
    suffix = split_member_name(path)[0].suffix.lower()
    return LANGUAGES.get("") if path.is_dir() else LANGUAGES.get(suffix) if suffix else None


def is_code(reference: object) -> bool:
    """Return whether `reference` names code, as against a table."""
    return callable(reference) or any(map(_find_language, _get_paths(reference)))


def load_code_factory(reference: CodeReference) -> CodeRelayFactory:
    """Read the code that `reference` names. A Python file is executed."""
    from rig.relay.code.relay import CodeRelayFactory

    if callable(reference):
        from rig.relay.code.python_source import read_object

        return CodeRelayFactory(read_object(reference), LANGUAGES[".py"].default_bench)
    paths = _get_paths(reference)
    language = next(filter(None, map(_find_language, paths)))
    if len(paths) > 1 and not language.accepts_several_paths:
        raise InputError(f"--relay: name one relay, not {', '.join(map(str, paths))}.")
    return CodeRelayFactory(import_module(language.module_name).read_source(paths), language.default_bench)
