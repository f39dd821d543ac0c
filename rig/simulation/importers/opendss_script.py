"""Reduces an OpenDSS script to the commands that define passive elements.

A script can run shell commands, load libraries and write files. So OpenDSS never reads one: it receives
only commands that this module has rebuilt from a fixed set of verbs and element classes.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from rig.errors import InputError
from rig.files import read_bytes

MAX_SCRIPT_BYTES = 50_000_000
MAX_FILE_COUNT = 1000
MAX_NESTING = 20

#: None of these classes has a property that loads a library or writes a file.
_PASSIVE_CLASSES = {
    *("circuit", "vsource", "line", "transformer", "load", "capacitor", "reactor"),
    *("linecode", "linegeometry", "linespacing", "wiredata", "cndata", "tsdata", "xfmrcode"),
}
_OPTIONS = ("defaultbasefrequency", "basefrequency", "earthmodel", "loadmult")
#: Commands that compute or display results, and so change no element.
_OUTPUT_COMMANDS = (
    *("solve", "show", "export", "plot", "visualize", "summary", "clear", "clearall", "calcvoltagebases"),
    *("buscoords", "latlongcoords", "interpolate", "setkvbase", "makebuslist", "sample", "reset", "save"),
)
_COMMAND = re.compile(r"(~|[^\s=,]+)[\s,]*(.*)")
_OBJECT = re.compile(r"""(?:object\s*=\s*)?["']?(\w+)\.([^\s,"'@=]+)["']?(.*)""", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"""(\w+)\s*=\s*([^\s,]+)""")
#: References to time series and spectra, which the steady state at the rated frequency does not use.
_CURVE_PROPERTY = re.compile(r"\b(daily|yearly|duty|growth|spectrum|cvrcurve)\s*=\s*[^\s,]+", re.IGNORECASE)
_FILE_PROPERTY = re.compile(r"""[("'\[{]\s*(f|sng|dbl)\w*\s*=""", re.IGNORECASE)


@dataclass
class Script:
    #: Each command for OpenDSS, with the file and line that it came from.
    commands: list[tuple[str, str]] = field(default_factory=list)
    #: By reason: the elements and commands that were left out.
    omitted: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    file_count: int = 0
    byte_count: int = 0
    #: The element that a continuation line edits; None if it was left out.
    active_element: str | None = None

    def read_file(self, path: Path, depth: int = 0) -> None:
        content = read_bytes(path, MAX_SCRIPT_BYTES)
        self.file_count += 1
        self.byte_count += len(content)
        if depth > MAX_NESTING or self.file_count > MAX_FILE_COUNT or self.byte_count > MAX_SCRIPT_BYTES:
            raise InputError(
                f"{path}: Redirect and Compile exceed the limits of {MAX_NESTING} levels, {MAX_FILE_COUNT:,} "
                f"files and {MAX_SCRIPT_BYTES:,} bytes. Check for a file that includes itself."
            )
        is_in_comment = False
        for number, line in enumerate(content.decode("utf-8-sig", errors="replace").splitlines(), 1):
            is_in_comment |= line.lstrip().startswith("/*")
            text = "" if is_in_comment else re.split(r"!|//", line)[0].strip()
            is_in_comment &= "*/" not in line
            if not (match := _COMMAND.fullmatch(text)):
                continue
            verb, arguments, location = match[1].lower(), match[2], f"{path}, line {number}"
            if verb in ("redirect", "compile"):
                self.read_file(_find_included_file(path.parent, arguments, location), depth + 1)
            else:
                self._add_command(verb, arguments, location, f"{path.name} line {number}")

    def _add_command(self, verb: str, arguments: str, location: str, short_location: str) -> None:
        if verb.count(".") >= 2 and arguments.startswith("="):  # Class.name.property=value
            element, _, key = verb.rpartition(".")
            verb, arguments = "edit", f"{element} {key}{arguments}"
        if verb in ("~", "m", "more"):
            if self.active_element is None:
                return
            verb, arguments = "edit", f"{self.active_element} {arguments}"
        if verb == "set":
            for key, value in _ASSIGNMENT.findall(arguments):
                option = next((name for name in _OPTIONS if name.startswith(key.lower())), None)
                if option and len(key) >= 5 and re.fullmatch(r"[\w.+-]+", value):
                    self.commands.append((f"set {option}={value}", location))
        elif verb in ("new", "edit", "open", "close", "enable", "disable"):
            self._add_element_command(verb, arguments, location)
        elif not any(name.startswith(verb) for name in _OUTPUT_COMMANDS):
            self.omitted[f"the command {verb} is not executed"].append(short_location)

    def _add_element_command(self, verb: str, arguments: str, location: str) -> None:
        if not (match := _OBJECT.fullmatch(arguments)):
            raise InputError(f"{location}: {verb} needs an element as Class.name, not {arguments[:40]!r}.")
        class_name, name, properties = match[1].lower(), match[2], _CURVE_PROPERTY.sub("", match[3])
        self.active_element = None
        if class_name not in _PASSIVE_CLASSES:
            if verb == "new":
                self.omitted[f"the class {class_name} is not converted"].append(name)
            return
        if _FILE_PROPERTY.search(properties):
            raise InputError(
                f"{location}: a property reads its values from a file. Write them in the script."
            )
        self.active_element = "vsource.source" if class_name == "circuit" else f"{class_name}.{name}"
        self.commands.append((f"{verb} {class_name}.{name} {properties}", location))


def _find_included_file(directory: Path, argument: str, location: str) -> Path:
    """Return the file that `argument` names. Scripts come from Windows, where names ignore letter case."""
    path = directory
    for part in Path(argument.strip("\"'()[]{} ").replace("\\", "/")).parts:
        entries = path.iterdir() if path.is_dir() and not (path / part).exists() else ()
        path = next((entry for entry in entries if entry.name.lower() == part.lower()), path / part)
    if not path.is_file():
        raise InputError(f"{location}: the included file {path} does not exist.")
    return path
