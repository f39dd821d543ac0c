"""The files of a C relay: finding them, and the flags and diagnostics of compiling copies of them."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rig.errors import InputError
from rig.files import read_bytes
from rig.progress import console
from rig.shipped import TARGETS

SUPPORT_DIRECTORY = TARGETS / "c_relay"
INTERFACE_HEADER = "rig_relay.h"
MAX_FILE_COUNT = 1000
MAX_FILE_BYTES = 32 << 20

#: The same for every processor, so that they compute the same results.
_LANGUAGE_FLAGS = (
    "-O2",
    "-ffunction-sections",
    "-fdata-sections",
    # A fused multiply-add rounds once instead of twice, and only some processors have one.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-funsigned-char",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-strict-float-cast-overflow",
    # The optimiser may otherwise delete an endless loop or an access through a null pointer.
    "-fno-finite-loops",
    "-fno-delete-null-pointer-checks",
    # An uninitialised local variable would otherwise hold a value from an earlier shot.
    "-ftrivial-auto-var-init=pattern",
    "-Werror=return-type",
    "-D_USE_MATH_DEFINES",
)
#: The directory of the copies, inside a build directory. Diagnostics get the original directory instead.
_COPY_DIRECTORY = "rig-relay-source"
_INCLUDE_PATTERN = re.compile(
    rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE
)
_UNDEFINED_SYMBOL_PATTERN = re.compile(r"undefined (?:hidden )?symbol: (?:rig_heap_)?(\w+)")
_MAX_DIAGNOSTIC_LINES = 60


@dataclass(frozen=True)
class CProject:
    """A relay's C files. All paths but `root` are POSIX paths relative to `root`."""

    #: The directory that contains all files, for messages.
    root: str
    files: Mapping[str, bytes] = field(repr=False)
    translation_units: tuple[str, ...]
    include_directories: tuple[str, ...]

    @property
    def location(self) -> str:
        """The path that prefixes messages about the relay as a whole."""
        is_single_file = len(self.translation_units) == 1
        return str(Path(self.root, self.translation_units[0])) if is_single_file else self.root

    def list_build_files(self) -> dict[str, bytes]:
        """Return the contents of the files and of the interface header, by path in a build directory."""
        copies = {f"{_COPY_DIRECTORY}/{path}": content for path, content in self.files.items()}
        return copies | {INTERFACE_HEADER: (SUPPORT_DIRECTORY / INTERFACE_HEADER).read_bytes()}

    def list_build_units(self) -> list[str]:
        """Return the paths of the translation units in a build directory."""
        return [f"{_COPY_DIRECTORY}/{path}" for path in self.translation_units]

    def list_compiler_flags(self) -> list[str]:
        return [*_LANGUAGE_FLAGS, *self.list_include_flags()]

    def list_include_flags(self) -> list[str]:
        return ["-I.", *(f"-I{_COPY_DIRECTORY}/{path}" for path in self.include_directories)]

    def restore_paths(self, text: str) -> str:
        """Replace each path of a copy in `text` by the path of the original."""
        prefix = "" if self.root == "." else os.path.join(self.root, "")  # noqa: PTH118
        return re.sub(rf"(?:[^\s\"'(]*[/\\])?{_COPY_DIRECTORY}[/\\](?:\.[/\\])?", lambda _: prefix, text)

    def report_diagnostics(self, process: subprocess.CompletedProcess[str], hint: str = "") -> None:
        """Raise InputError if the compiler or linker `process` failed, and print any warnings otherwise.

        `hint` is appended to a message about an undefined symbol.
        """
        diagnostics = "\n".join(self.restore_paths(process.stderr).splitlines()[:_MAX_DIAGNOSTIC_LINES])
        if not process.returncode:
            if diagnostics:
                console.print(diagnostics)
            return
        symbols = dict.fromkeys(_UNDEFINED_SYMBOL_PATTERN.findall(process.stderr))
        if not symbols:
            raise InputError(f"{self.location}: does not compile.\n{diagnostics}")
        raise InputError(
            "\n".join(f"{self._locate_identifier(symbol)}: {symbol} is not defined." for symbol in symbols)
            + "\nIf another file defines it, pass that file too, or the directory of all sources."
            + (hint and f" {hint}")
        )

    def _locate_identifier(self, identifier: str) -> str:
        """Return FILE:LINE of the first use of `identifier` in a translation unit, or else `location`."""
        for path in self.translation_units:
            if match := re.search(rf"\b{identifier}\b".encode(), self.files[path]):
                return f"{Path(self.root, path)}:{self.files[path].count(b'\n', 0, match.start()) + 1}"
        return self.location


def read_project(paths: Sequence[Path]) -> CProject:
    """Read the C files and directories in `paths`, and each file that they include by a relative path."""
    listed_paths = [path for argument in paths for path in _list_c_files(argument)]
    unit_paths = list(dict.fromkeys(path for path in listed_paths if path.suffix.lower() == ".c"))
    if not unit_paths:
        raise InputError(f"{paths[0]}: contains no .c file.")
    directories = [path.absolute() for path in paths if path.is_dir()]
    directories = list(dict.fromkeys(map(_normalise_path, [*directories, *(p.parent for p in listed_paths)])))

    contents: dict[Path, bytes] = {}
    included_paths, pending_paths = set(), list(listed_paths)
    while pending_paths:
        if (path := pending_paths.pop()) in contents or path.name == INTERFACE_HEADER:
            continue
        contents[path] = read_bytes(path, MAX_FILE_BYTES)
        if len(contents) > MAX_FILE_COUNT:
            raise InputError(f"{paths[0]}: has more than {MAX_FILE_COUNT:,} C files.")
        for name in _INCLUDE_PATTERN.findall(contents[path]):
            relative_path = name.decode(errors="replace").replace("\\", "/")
            candidates = (_normalise_path(base / relative_path) for base in (path.parent, *directories))
            if included_path := next(filter(os.path.isfile, candidates), None):
                included_paths.add(included_path)
                pending_paths.append(included_path)

    root = Path(os.path.commonpath([*directories, *(path.parent for path in contents)]))

    def make_relative(path: Path) -> str:
        return str(PurePosixPath(*path.relative_to(root).parts))

    return CProject(
        root=str(root) if paths[0].is_absolute() else os.path.relpath(root),
        files={make_relative(path): contents[path] for path in sorted(contents)},
        # A .c file that another includes is part of that translation unit.
        translation_units=tuple(make_relative(path) for path in unit_paths if path not in included_paths),
        include_directories=tuple(map(make_relative, directories)),
    )


def _normalise_path(path: Path) -> Path:
    """Return `path` as an absolute path without "..". Links stay, so that a file keeps its name."""
    return Path(os.path.normpath(path.absolute()))


def _list_c_files(path: Path) -> list[Path]:
    """Return `path` or, for a directory, the .c and .h files in it and below, apart from hidden ones."""
    if not path.is_dir():
        read_bytes(path, MAX_FILE_BYTES)
        return [_normalise_path(path)]
    c_paths = []
    for directory, subdirectory_names, file_names in _normalise_path(path).walk():
        subdirectory_names[:] = [name for name in subdirectory_names if not name.startswith(".")]
        c_paths += [
            directory / name
            for name in file_names
            if name.lower().endswith((".c", ".h")) and not name.startswith(".")
        ]
        if len(c_paths) > MAX_FILE_COUNT:
            raise InputError(f"{path}: has more than {MAX_FILE_COUNT:,} C files.")
    return sorted(c_paths)
