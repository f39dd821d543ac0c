"""Builds the Nucleo image in which a user's C relay runs behind the firmware core."""

import json
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.bench.firmware import LINE_TABLE_FLAGS, read_sources
from rig.bench.toolchain.c_library import CORTEX_M4F_FLAGS, build_c_library
from rig.bench.toolchain.elf import extract_flash_image, find_end_address
from rig.bench.toolchain.images import Manifest, write_image
from rig.bench.wire import relay_requests
from rig.c_compiler import (
    build_cached_file,
    create_build_directory,
    hash_sources,
    list_cortex_m_include_flags,
    run_zig,
)
from rig.errors import InputError
from rig.progress import track_progress
from rig.relay.boards.nucleo import FLASH_BYTES, RAM_BYTES, RAM_START
from rig.relay.code.c import CSource
from rig.relay.code.c.project import SUPPORT_DIRECTORY
from rig.relay.code.interface import AlgorithmConfiguration
from rig.relay.layout import MAX_INPUTS
from rig.simulation.acquisition import FULL_SCALE_CODE, Acquisition

STACK_BYTES = 16 * 1024
#: The length that remains for the relay's words in the reply to HELLO.
_MAX_WORDS_LENGTH = 160
_SUPPORT_FILES = ("algorithm.c", "meter.h", "supervisor.c", "supervisor.h", "nucleo.ld", "runtime.c")
_COMMON_FLAGS = (
    "-c",
    "-w",
    "-fno-unwind-tables",
    "-fno-stack-protector",
    *CORTEX_M4F_FLAGS,
    *LINE_TABLE_FLAGS,
)
#: The core starts before the FPU is enabled, so it must not use that unit's registers.
_CORE_FLAGS = (
    *(
        "-std=c99",
        "-O2",
        "-ffreestanding",
        "-fno-strict-aliasing",
        "-fno-unroll-loops",
        "-mno-implicit-float",
    ),
    *("-ffp-contract=off", "-fno-math-errno", "-I.", "-Icore"),
)
#: These link, but need an operating system. Renaming leaves them undefined.
_NO_HEAP_FLAGS = tuple(
    f"-D{name}=rig_heap_{name}" for name in ("malloc", "calloc", "realloc", "aligned_alloc")
)
_START_UP_SYMBOLS = ("reset", "stack_top", "data_in_flash", "data_start", "data_end", "bss_start", "bss_end")
_DECLARATION_PATTERN = re.compile(r"^(?!static)\w[\w *]*?\b(\w+)(?:\([^{;]*\))?;", re.MULTILINE)
_OVERFLOW_PATTERN = re.compile(r"region '(RAM|FLASH)': overflowed by (\d+) bytes")
_LINK_HINT = (
    "The microcontroller has no heap, files or console: put such calls between #ifdef RIG_NATIVE and #endif."
)


@dataclass(frozen=True)
class RelayImage:
    path: Path
    flash_bytes: int
    #: Static variables of the relay and the core, without the stack.
    ram_bytes: int


@dataclass(frozen=True, eq=False)
class RelayFirmware:
    """The firmware of `source`. With `embeds_settings`, it starts with the settings of `configuration`."""

    source: CSource
    configuration: AlgorithmConfiguration
    acquisition: Acquisition
    embeds_settings: bool = False

    board = "nucleo"

    @cached_property
    def setting_words(self) -> NDArray[np.uint32]:
        """The bit patterns of the settings, in the order of their declaration."""
        return self.source.pack_settings(self.configuration).view("<u4")

    @cached_property
    def source_sha256(self) -> str:
        """The hash of all that determines the image's behaviour, apart from the values of the settings."""
        flags = (*_COMMON_FLAGS, *_CORE_FLAGS, *_NO_HEAP_FLAGS, *self.source.project.list_compiler_flags())
        return hash_sources({**self.files, "flags": " ".join(flags).encode()})

    @property
    def build_id(self) -> str:
        """The build in the identity of a device that runs this firmware."""
        return self.source_sha256[:12]

    def build_image(self) -> RelayImage:
        """Return the image, from the cache if possible. Raise InputError if it cannot be built."""
        default_words = np.array(list(self.source.default_settings.values()), "<f4").view("<u4")
        initial_words = (self.setting_words if self.embeds_settings else default_words).tolist()
        key = f"{self.source_sha256} {initial_words}"
        elf_path = build_cached_file(key, ".elf", lambda: self._compile_executable(initial_words))
        executable = elf_path.read_bytes()
        path = build_cached_file(key, ".bin", lambda: extract_flash_image(executable))
        return RelayImage(path, path.stat().st_size, find_end_address(executable) - RAM_START - STACK_BYTES)

    def write_image(self, output_directory: Path) -> Manifest:
        """Write the image and its manifest into `output_directory`."""
        image = self.build_image()
        resources = {
            "relay": self.source.name,
            "rate_hz": self.acquisition.rate_hz,
            "settings": dict(self.configuration.settings),
            "flash_bytes": image.flash_bytes,
            "static_ram_bytes": image.ram_bytes,
        }
        return write_image(
            output_directory,
            self.board,
            f"{self.board}.bin",
            image.path.read_bytes(),
            self.source_sha256,
            f"zig {version('ziglang')}",
            resources,
            image.path.with_suffix(".elf").read_bytes(),
        )

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The sources of the image, by their paths in the build."""
        core_files = {
            path: content
            for path, content in read_sources().items()
            if path.startswith("core/") or path in ("nucleo.c", "constants.h")
        }
        return {
            **core_files,
            **{name: (SUPPORT_DIRECTORY / name).read_bytes() for name in _SUPPORT_FILES},
            **self.source.list_build_files(self.configuration),
            "relay_constants.h": self._generate_constants().encode(),
        }

    def _generate_constants(self) -> str:
        if len(self.acquisition.channels) > MAX_INPUTS:
            raise InputError(
                f"{self.source.project.location}: has {len(self.acquisition.channels)} inputs, and the "
                f"microcontroller takes {MAX_INPUTS}. Give --bench reference."
            )
        scales = np.array(list(self.acquisition.full_scale.values())) / FULL_SCALE_CODE
        high_parts = scales.astype(np.float32)
        scale_pairs = (
            f"{{{float(high).hex()}f, {float(np.float32(scale - high)).hex()}f}}"
            for scale, high in zip(scales, high_parts, strict=True)
        )
        constants = {
            "IDENTITY_WORDS": json.dumps(self._format_identity_words()),
            "INPUT_SCALES": f"{{{', '.join(scale_pairs)}}}",
            "DIGEST_MULTIPLIER": f"{relay_requests.DIGEST_MULTIPLIER}u",
            **{f"REQUEST_{member.name}": member.value for member in relay_requests.RelayRequest},
            **{f"FAULT_{member.name}": member.value for member in relay_requests.Fault},
        }
        lines = [f"#define {name} {value}" for name, value in constants.items()]
        lines += (
            f"struct __attribute__((packed)) {name} {{ uint32_t {', '.join(fields)}; }};"
            for name, fields in relay_requests.BODIES.items()
        )
        return "\n".join(["#pragma once", "#include <stdint.h>", *lines, ""])

    def _format_identity_words(self) -> str:
        """Return the outputs and, if it fits, the chain, which lets the image run without its source."""
        acquisition = self.acquisition
        chain = {
            "rate_hz": acquisition.rate_hz,
            "frequency_hz": self.configuration.frequency_hz,
            "cutoff_hz": acquisition.cutoff_hz,
            **acquisition.full_scale,
        }
        output_word = f"outputs={','.join(self.source.output_names)}"
        if len(output_word) > _MAX_WORDS_LENGTH:
            raise InputError(
                f"{self.source.project.location}: the names in RIG_OUTPUTS have {len(output_word)} "
                f"characters, and a device's identity holds {_MAX_WORDS_LENGTH}. Shorten them."
            )
        words = " ".join([*(f"{name}={value:.9g}" for name, value in chain.items()), output_word])
        return words if len(words) <= _MAX_WORDS_LENGTH else output_word

    def _compile_executable(self, initial_words: Sequence[int]) -> bytes:
        project, files = self.source.project, self.files
        library_path = build_c_library()
        core_flags = (
            *_CORE_FLAGS,
            *_list_renaming_flags(files),
            f'-DBUILD="{self.build_id}"',
            f"-DINITIAL_SETTING_WORDS={{{','.join(f'{word}u' for word in (*initial_words, 0))}}}",
        )
        core_units = ["nucleo.c", "algorithm.c", "supervisor.c", *sorted(filter(_is_core_unit, files))]
        relay_units = [*project.list_build_units(), "rig_settings.c", "runtime.c"]
        # The linker script selects the core's variables by the names of these files.
        arguments_by_object = {
            f"{prefix}-{index}.o": (*_COMMON_FLAGS, *list_cortex_m_include_flags(), *flags, unit)
            for prefix, flags, units in (
                ("core", core_flags, core_units),
                ("relay", (*project.list_compiler_flags(), *_NO_HEAP_FLAGS), relay_units),
            )
            for index, unit in enumerate(units)
        }
        with (
            track_progress(f"Compiling {project.location} for the Cortex-M4"),
            create_build_directory(files) as directory,
            ThreadPoolExecutor(4) as executor,
        ):
            for process in executor.map(
                lambda name: run_zig(directory, "clang", *arguments_by_object[name], "-o", name),
                arguments_by_object,
            ):
                project.report_diagnostics(process)
            process = run_zig(
                directory,
                *("ld.lld", "--gc-sections", f"--defsym=rig_stack_bytes={STACK_BYTES}", "-T", "nucleo.ld"),
                *(*arguments_by_object, str(library_path), "-o", "image.elf"),
            )
            if overflows := _OVERFLOW_PATTERN.findall(process.stderr):
                raise _create_overflow_error(project.location, overflows)
            project.report_diagnostics(process, _LINK_HINT)
            return (directory / "image.elf").read_bytes()


def _is_core_unit(path: str) -> bool:
    return path.startswith("core/") and path.endswith(".c")


def _list_renaming_flags(files: Mapping[str, bytes]) -> list[str]:
    """Return flags that prefix the core's global symbols, so that a relay may use any of their names."""
    headers = (content.decode() for path, content in files.items() if re.fullmatch(r"core/\w+\.h", path))
    names = {name for header in headers for name in _DECLARATION_PATTERN.findall(header)}
    return [f"-D{name}=rig_core_{name}" for name in sorted({*names, *_START_UP_SYMBOLS})]


def _create_overflow_error(location: str, overflows: Sequence[tuple[str, str]]) -> InputError:
    region = overflows[0][0]
    excess_bytes = max(int(count) for name, count in overflows if name == region)
    memory = (
        f"{RAM_BYTES // 1024} KB of RAM, of which the stack has {STACK_BYTES // 1024} KB. Shrink its "
        "variables, or declare constant tables const"
        if region == "RAM"
        else f"{FLASH_BYTES // 1024} KB of flash. Shrink its code and tables"
    )
    return InputError(
        f"{location}: needs {excess_bytes:,} bytes more than the microcontroller's {memory}, "
        "or give --bench reference."
    )
