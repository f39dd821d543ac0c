"""Builds a C relay as a shared library for the host, and executes it."""

import _ctypes
import ctypes
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.c_compiler import build_cached_file, create_build_directory, hash_sources, run_zig
from rig.errors import RigError
from rig.progress import track_progress
from rig.relay.code.c.project import SUPPORT_DIRECTORY, CProject
from rig.relay.trace import ShotTrace

_LIBRARY_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
_NATIVE_FLAGS = (
    "-shared",
    "-s",
    # Computers with different processors may share one cache directory.
    "-mcpu=baseline",
    "-fvisibility=hidden",
    "-Wl,--gc-sections",
    "-Wl,--no-undefined",
    "-DRIG_NATIVE=1",
    # zig defines NDEBUG when it optimises.
    "-UNDEBUG",
)
_PlayShot = ctypes.CFUNCTYPE(
    ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p
)
_RestoreMemory = ctypes.CFUNCTYPE(ctypes.c_bool)


def build_library(project: CProject, build_files: Mapping[str, bytes]) -> Path:
    """Return the path of the shared library of `build_files`. Raise InputError if they do not compile."""
    files = {**build_files, "native.c": (SUPPORT_DIRECTORY / "native.c").read_bytes()}
    file_name = f"relay{_LIBRARY_SUFFIX}"
    units = (*project.list_build_units(), "rig_settings.c", "native.c")
    arguments = ("cc", *_NATIVE_FLAGS, *project.list_compiler_flags(), *units, "-lm", "-o", file_name)

    def compile_library() -> bytes:
        with track_progress(f"Compiling {project.location}"), create_build_directory(files) as directory:
            project.report_diagnostics(run_zig(directory, *arguments))
            return (directory / file_name).read_bytes()

    key = f"{sysconfig.get_platform()} {hash_sources(files)} {arguments}"
    return build_cached_file(key, _LIBRARY_SUFFIX, compile_library)


class _LoadedLibrary:
    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        self._handle = library._handle
        self.play_shot = _PlayShot(("rig_play_shot", library))
        self.restore_memory = _RestoreMemory(("rig_restore_memory", library))

    def unload(self) -> None:
        if sys.platform == "win32":
            _ctypes.FreeLibrary(self._handle)
        else:
            _ctypes.dlclose(self._handle)


@dataclass
class NativeAlgorithm:
    """Executes the relay in this process.

    Static variables get their initial values before each shot or, with `keeps_memory`, before each batch.
    """

    project: CProject
    build_files: Mapping[str, bytes]
    settings: NDArray[np.float32]
    output_names: tuple[str, ...]
    keeps_memory: bool
    _library: _LoadedLibrary | None = field(default=None, init=False)

    def process_shots(self, inputs: NDArray[np.float64], with_signals: bool) -> Iterator[ShotTrace]:
        output_bits = np.empty(inputs.shape[1], np.uint8)
        samples = np.empty(inputs.shape[1:], np.float32)
        arguments = (self.settings.ctypes.data, samples.ctypes.data, len(samples), output_bits.ctypes.data)
        masks = (1 << np.arange(len(self.output_names))).astype(np.uint8)[:, np.newaxis]
        for index, shot_inputs in enumerate(inputs):
            samples[:] = shot_inputs
            if self._library and self.keeps_memory and index:
                self._library.play_shot(*arguments)
            elif self._reset_library().play_shot(*arguments) != 1:
                raise RigError(f"{self._library_path}: the system did not unload the library after a shot.")
            yield ShotTrace(dict(zip(self.output_names, output_bits & masks != 0, strict=True)))

    @cached_property
    def _library_path(self) -> Path:
        return build_library(self.project, self.build_files)

    def _reset_library(self) -> _LoadedLibrary:
        """Return the library with the initial values in all its static variables."""
        if self._library:
            if self._library.restore_memory():
                return self._library
            self._library.unload()
        self._library = _LoadedLibrary(self._library_path)
        return self._library
