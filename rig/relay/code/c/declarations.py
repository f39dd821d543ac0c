"""Reads a C relay's RIG_INPUTS, RIG_OUTPUTS and RIG_SETTING with the preprocessor. No code is executed."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rig.c_compiler import create_build_directory, list_cortex_m_include_flags, run_zig
from rig.errors import InputError
from rig.expressions import evaluate_expression
from rig.relay.code.c.project import INTERFACE_HEADER, CProject

MAX_OUTPUTS = 8
MAX_SETTINGS = 256

#: The rate is not yet known. In `#if` an undefined name is 0, and in a setting's default it is an error.
_READING_HEADER = b"""\
#define RIG_READING_DECLARATIONS
#define RIG_RATE_HZ (1000 + RIG_RATE_HZ)
#define RIG_FREQUENCY_HZ (50 + RIG_FREQUENCY_HZ)
#define RIG_SAMPLES_PER_CYCLE (20 + RIG_SAMPLES_PER_CYCLE)
#define RIG_INPUTS(...) @RIG_INPUTS@__FILE__@__LINE__@__VA_ARGS__@
#define RIG_OUTPUTS(...) @RIG_OUTPUTS@__FILE__@__LINE__@__VA_ARGS__@
#define RIG_SETTING(...) @RIG_SETTING@__FILE__@__LINE__@__VA_ARGS__@
"""
_DECLARATION_PATTERN = re.compile(r'@\s*(RIG_[A-Z]+)\s*@\s*("[^\n]*?")\s*@\s*(\d+)\s*@([^@]*)@')
_CAST_PATTERN = re.compile(r"\(\s*(?:float|double)\s*\)")
_LITERAL_PATTERN = re.compile(r"(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fFlLuU]+\b")


@dataclass(frozen=True)
class Declarations:
    input_names: tuple[str, ...]
    #: In the order of the bits that `rig_process_sample` returns.
    output_names: tuple[str, ...]
    default_settings: Mapping[str, float]


def read_declarations(project: CProject) -> Declarations:
    """Return the declarations in all translation units of `project`. Raise InputError if they are invalid."""
    with create_build_directory(
        project.list_build_files() | {"rig_configuration.h": _READING_HEADER}
    ) as directory:
        flags = ("--target=thumbv7em-none-eabihf", *list_cortex_m_include_flags(), "-E", "-P", "-w")
        process = run_zig(
            directory, "clang", *flags, *project.list_compiler_flags(), *project.list_build_units()
        )
    # An #error that depends on the rate does not stop the preprocessor. The build reports it, if it applies.
    if "fatal error:" in process.stderr:
        project.report_diagnostics(process)

    names: dict[str, tuple[str, ...]] = {}
    default_settings: dict[str, float] = {}
    for macro, quoted_path, line, text in _DECLARATION_PATTERN.findall(process.stdout):
        location = f"{project.restore_paths(json.loads(quoted_path))}:{line}: {macro}"
        arguments = [argument.strip() for argument in text.split(",")]
        if macro == "RIG_SETTING":
            name, value = _parse_setting(arguments, location)
            if default_settings.setdefault(name, value) != value:
                raise InputError(f"{location}: {name} already has the default {default_settings[name]:g}.")
        elif names.setdefault(macro, _parse_names(arguments, location)) != tuple(arguments):
            raise InputError(f"{location}: differs from the earlier {macro}({', '.join(names[macro])}).")
        elif macro == "RIG_OUTPUTS" and ("trip" not in arguments or len(arguments) > MAX_OUTPUTS):
            raise InputError(f"{location}: needs at most {MAX_OUTPUTS} names, of which one is trip.")

    for macro, example in (("RIG_INPUTS", "ia, ib, ic"), ("RIG_OUTPUTS", "trip")):
        if macro not in names:
            raise InputError(
                f'{project.location}: needs #include "{INTERFACE_HEADER}" and then a line such as '
                f"{macro}({example}). `rig init --relay c` writes a working relay."
            )
    if len(default_settings) > MAX_SETTINGS:
        raise InputError(
            f"{project.location}: has {len(default_settings)} settings, above the limit of {MAX_SETTINGS}."
        )
    return Declarations(names["RIG_INPUTS"], names["RIG_OUTPUTS"], default_settings)


def convert_setting(value: object, location: str) -> float:
    """Return `value` as a float. Raise InputError unless it is a number within the range of C's float."""
    if not isinstance(value, int | float) or not abs(value) <= float(np.finfo(np.float32).max):
        raise InputError(f"{location}: must be a finite number that fits a float, not {value!r}.")
    return float(value)


def _parse_names(arguments: Sequence[str], location: str) -> tuple[str, ...]:
    for index, name in enumerate(arguments):
        if not (name.isascii() and name.isidentifier()):
            raise InputError(f"{location}: takes names without quotes, separated by commas, not {name!r}.")
        if name in arguments[:index]:
            raise InputError(f"{location}: lists {name} twice.")
    return tuple(arguments)


def _parse_setting(arguments: Sequence[str], location: str) -> tuple[str, float]:
    if len(arguments) != 2:
        raise InputError(f"{location}: takes a name and a default, as in RIG_SETTING(pickup_a, 900).")
    (name,) = _parse_names(arguments[:1], location)
    expression = _LITERAL_PATTERN.sub(r"\1", _CAST_PATTERN.sub("", " ".join(arguments[1].split())))
    location = f"{location}: the default of {name}"
    try:
        value = evaluate_expression(expression, {}, {}, location)
    except InputError as error:
        raise InputError(f"{error} Use numbers, and macros that do not depend on the study.") from None
    return name, convert_setting(value, location)
