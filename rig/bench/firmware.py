"""Building the microcontroller firmware for the Nucleo or for the host, and flashing it."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from rig.bench.toolchain.elf import extract_flash_image
from rig.bench.toolchain.firmware_header import generate_constants_header
from rig.bench.toolchain.images import Manifest, write_image
from rig.c_compiler import build_cached_file, build_zig_command, create_build_directory, hash_sources
from rig.errors import InputError, RigError
from rig.files import find_unused_path, read_bytes
from rig.relay.boards import nucleo
from rig.relay.boards.nucleo import FLASH_BYTES, FLASH_START, RAM_BYTES, RAM_START
from rig.shipped import TARGETS

SOURCE_DIRECTORY = TARGETS / "mcu"

CORTEX_M4_FLAGS = (
    "-target",
    "thumb-freestanding-eabi",
    "-mcpu=cortex_m4",
    "-O2",
    "-fomit-frame-pointer",
    "-ffreestanding",
    "-nostdlib",
    "-fno-unwind-tables",
    "-fno-stack-protector",
)
_CORE_FLAGS = ("-std=c99", "-Wall", "-Wextra", "-fno-strict-aliasing", "-I.", "-Icore")
#: They add the source lines to the ELF file, with relative paths, and leave the code as it is.
LINE_TABLE_FLAGS = ("-gline-tables-only", "-fdebug-compilation-dir=.")
_NUCLEO_FLAGS = (*CORTEX_M4_FLAGS, *_CORE_FLAGS, *LINE_TABLE_FLAGS, "-fno-unroll-loops", "-Wl,-T,nucleo.ld")


def read_sources(directory: Path = SOURCE_DIRECTORY, algorithm: str = "table") -> dict[str, bytes]:
    """Return the firmware's files in `directory` by relative path, with the generated header.

    `algorithm` is the subdirectory that implements core/algorithm.h.
    """
    patterns = ("core/*.[ch]", f"{algorithm}/*.[ch]", "*.[ch]", "*.ld")
    paths = [path for pattern in patterns for path in directory.glob(pattern)]
    sources = {path.relative_to(directory).as_posix(): path.read_bytes() for path in sorted(paths)}
    return sources | {"constants.h": generate_constants_header().encode()}


def compute_source_hash(board: str = "nucleo", sources: Mapping[str, bytes] | None = None) -> str:
    return hash_sources({**(sources or read_sources()), "flags": " ".join(_NUCLEO_FLAGS).encode()})


def run_compiler(sources: Mapping[str, bytes], command: Sequence[str], output_file: str) -> bytes:
    """Run `command` in a temporary directory that holds `sources`, and return `output_file`."""
    with create_build_directory(sources) as directory:
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
        if process.returncode:
            raise InputError(f"The firmware does not compile:\n{process.stderr.strip()}")
        return (directory / output_file).read_bytes()


def _build_compile_arguments(sources: Mapping[str, bytes]) -> list[str]:
    build_define = f'-DBUILD="{compute_source_hash(sources=sources)[:12]}"'
    return [build_define, *sorted(name for name in sources if name.endswith(".c"))]


def compile_executable(sources: Mapping[str, bytes] | None = None) -> bytes:
    """Compile `sources` for the Nucleo, and return the ELF file."""
    sources = sources or read_sources()
    command = build_zig_command("cc", *_NUCLEO_FLAGS, *_build_compile_arguments(sources), "-o", "image.elf")
    return run_compiler(sources, command, "image.elf")


def compile_image(sources: Mapping[str, bytes] | None = None) -> bytes:
    """Compile `sources` for the Nucleo, and return the flash image."""
    return extract_flash_image(compile_executable(sources))


def build_cached_image(sources: Mapping[str, bytes]) -> Path:
    """Return the path of the flash image of `sources`, which has its ELF file beside it."""
    key = compute_source_hash(sources=sources)
    executable = build_cached_file(key, ".elf", lambda: compile_executable(sources)).read_bytes()
    return build_cached_file(key, ".bin", lambda: extract_flash_image(executable))


def read_host_sources(sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return `sources` with a board that consists of standard input and output."""
    files = {name: content for name, content in sources.items() if name != "nucleo.c"}
    return files | {"host.c": (TARGETS / "host" / "core.c").read_bytes()}


def list_host_arguments(files: Mapping[str, bytes]) -> list[str]:
    """Return the compiler's arguments for the `files` of `read_host_sources`."""
    return [*_CORE_FLAGS, *_build_compile_arguments(files)]


def build_image(board: str, output_directory: Path) -> Manifest:
    executable = compile_executable()
    image = extract_flash_image(executable)
    resources = {"flash_bytes": len(image), "table_bytes": nucleo.TABLE_BYTES}
    return write_image(
        output_directory,
        board,
        f"{board}.bin",
        image,
        compute_source_hash(),
        f"zig {version('ziglang')}",
        resources,
        executable,
    )


def read_image(path: Path) -> bytes:
    """Read the flash image at `path`, and validate its initial stack pointer and entry point."""
    image = read_bytes(path, FLASH_BYTES)
    stack_pointer, entry_point = (int.from_bytes(image[offset : offset + 4], "little") for offset in (0, 4))
    if not (
        RAM_START < stack_pointer <= RAM_START + RAM_BYTES
        and entry_point % 2
        and 0 < entry_point - FLASH_START < len(image)
    ):
        raise InputError(
            f"{path}: is not a raw flash image for {FLASH_START:#010x} with its stack in the first "
            f"{RAM_BYTES // 1024} KB of RAM. From an ELF or HEX file, make one with `objcopy -O binary`."
        )
    return image


def flash_image(board: str, image: Path, to: str | None) -> str:
    """Copy `image` to the ST-Link's drive `to`. The ST-Link then programs the board."""
    content = read_image(image)
    if to is None:
        raise InputError(
            "Name the board's drive with --to, such as E:\\, /Volumes/NODE_F401RE or /media/you/NODE_F401RE."
        )
    drive = Path(to)
    if not any((drive / name).is_file() for name in ("MBED.HTM", "DETAILS.TXT")):
        raise InputError(f"{drive}: is not a Nucleo's drive: it has neither MBED.HTM nor DETAILS.TXT.")
    try:
        # The ST-Link programs any new .bin file, so a temporary name and a rename cannot be used.
        with find_unused_path(drive / "rig.bin").open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise RigError(f"{drive}: cannot be written: {error.strerror}.") from None
    return (
        f"Copied {image.name} ({len(content):,} bytes) to {drive}. The ST-Link programs it, and leaves "
        "FAIL.TXT there if it cannot. `rig check` shows the build that then runs."
    )
