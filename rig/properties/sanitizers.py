"""Runs native builds of the firmware core and of a C relay under the address and undefined-behaviour
sanitizers, on the inputs that a device has received.
"""

import os
import re
import struct
import subprocess
import sysconfig
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.bench.firmware import list_host_arguments, read_host_sources, run_compiler
from rig.c_compiler import cache_file, hash_sources
from rig.errors import InputError
from rig.progress import track_progress
from rig.properties.violations import MEMORY_PROPERTY, ViolationError
from rig.relay.code.c import CSource
from rig.relay.code.relay import CodeRelay
from rig.shipped import TARGETS
from rig.simulation.acquisition import FULL_SCALE_CODE

UNAVAILABLE_NOTE = "The sanitizers were not run: they need a gcc or clang that has them on the PATH as cc."
_FLAGS = (
    *("-Og", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    # rig defines this conversion as saturating in both builds of a relay.
    "-fno-sanitize=float-cast-overflow",
)
_RELAY_FLAGS = ("-w", "-funsigned-char", "-ffp-contract=off", "-DRIG_NATIVE=1", "-D_USE_MATH_DEFINES")
_TIMEOUT_S = 5
_UNDEFINED_PATTERN = re.compile(r"^(.+?:\d+)(?::\d+)?: runtime error: (.*)", re.MULTILINE)
_ADDRESS_PATTERN = re.compile(r"ERROR: AddressSanitizer: ([\w-]+).*\n(?:(READ|WRITE) of size (\d+))?")
_FRAME_PATTERN = re.compile(r"#\d+ \w+ in \w+ (?:.*rig-build-\w+[/\\])?((?!\.\.).+?:\d+)")


@dataclass
class SanitizedProgram:
    path: Path
    restore_path: Callable[[str], str] = str
    #: An endless loop is for other properties to report, and would cost the timeout at every input.
    _has_hung: bool = False

    def run_input(self, content: bytes) -> tuple[str, ViolationError | None]:
        """Return the program's standard error for the standard input `content`, and any finding in it."""
        if self._has_hung:
            return "", None
        try:
            report = subprocess.run(
                [self.path],
                input=content,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
                timeout=_TIMEOUT_S,
            ).stderr.decode(errors="replace")
        except subprocess.TimeoutExpired:
            self._has_hung = True
            return "", None
        if match := _UNDEFINED_PATTERN.search(report):
            location, cause = match[1], match[2].strip()
        elif match := _ADDRESS_PATTERN.search(report):
            location = next(iter(_FRAME_PATTERN.findall(report)), "an unknown line")
            cause = match[1] + (f", in a {match[2].lower()} of {match[3]} bytes" if match[2] else "")
        else:
            return report, None
        finding = f"the sanitizers stopped the native build at {self.restore_path(location)}: {cause}."
        return report, ViolationError(MEMORY_PROPERTY, finding)


def _build_program(files: Mapping[str, bytes], arguments: Sequence[str], label: str) -> Path:
    command = ("cc", *_FLAGS, *arguments, "-o", "program.exe")

    def compile_program() -> bytes:
        with track_progress(f"Compiling {label} with the sanitizers"):
            return run_compiler(files, command, "program.exe")

    path = cache_file(f"{sysconfig.get_platform()} {hash_sources(files)} {command}", ".exe", compile_program)
    path.chmod(0o755)
    return path


@cache
def _is_overflow_found(*flags: str) -> bool:
    """Return whether `cc` with `flags` builds a program whose sanitizers find a write beyond an array."""
    source = b"int values[1]; int main(int count, char **_) { int *volatile p = values; p[count] = 1; }"
    try:
        program = SanitizedProgram(_build_program({"probe.c": source}, [*flags, "probe.c"], "a probe"))
        return program.run_input(b"")[1] is not None
    except InputError, OSError:
        return False


def are_sanitizers_available() -> bool:
    return _is_overflow_found()


def _list_bounds_flags() -> list[str]:
    """Only with this flag does gcc check an array at the end of a struct. clang lacks and needs none."""
    return list(filter(_is_overflow_found, ["-fsanitize=bounds-strict"]))


def build_sanitized_core(sources: Mapping[str, bytes]) -> SanitizedProgram:
    files = read_host_sources(sources)
    return SanitizedProgram(
        _build_program(files, [*_list_bounds_flags(), *list_host_arguments(files)], "the firmware core")
    )


def check_received_bytes(core: SanitizedProgram, chunks: Iterable[bytes]) -> None:
    """Pass `chunks` to the serial port of `core`, and raise any finding of the sanitizers."""
    if violation := core.run_input(b"".join(struct.pack("<I", len(chunk)) + chunk for chunk in chunks))[1]:
        raise violation


def create_relay_check(relay: CodeRelay) -> Callable[[NDArray[np.int16]], tuple[int, ViolationError] | None]:
    """Return a function that plays shots, and returns the index and the finding of the first to fail.

    Raise InputError if `cc` does not compile the C relay `relay`.
    """
    source = relay.source
    assert isinstance(source, CSource)
    project = source.project
    files = source.list_build_files(relay.configuration) | {"main.c": (TARGETS / "host/relay.c").read_bytes()}
    units = (*project.list_build_units(), "rig_settings.c", "main.c")
    arguments = (*_RELAY_FLAGS, *_list_bounds_flags(), *project.list_include_flags(), *units, "-lm")
    program = SanitizedProgram(_build_program(files, arguments, project.location), project.restore_paths)
    settings = source.pack_settings(relay.configuration).tobytes() + bytes(4)
    scales = np.array(list(relay.acquisition.full_scale.values())) / FULL_SCALE_CODE

    def check_shots(shots: NDArray[np.int16]) -> tuple[int, ViolationError] | None:
        inputs = (shots * scales).astype(np.float32)
        report, violation = program.run_input(
            struct.pack("=II", *shots.shape[:2]) + settings + inputs.tobytes()
        )
        return (max(report.count("rig-shot") - 1, 0), violation) if violation else None

    return check_shots
