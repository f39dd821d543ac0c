"""The C library of a relay on the Cortex-M4F: math.h, complex.h, string.h and software double arithmetic.

It is compiled once from the sources in the `ziglang` package. Letting zig link musl would compile all of
musl, which takes ten times as long.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from rig.c_compiler import (
    build_cached_file,
    create_build_directory,
    get_zig_library_directory,
    list_cortex_m_include_flags,
    run_zig,
)
from rig.errors import RigError
from rig.progress import console, track_progress

CORTEX_M4F_FLAGS = (
    "--target=thumbv7em-none-eabihf",
    "-mcpu=cortex-m4",
    "-mfpu=fpv4-sp-d16",
    "-fomit-frame-pointer",
)
_SECTION_FLAGS = ("-ffunction-sections", "-fdata-sections", "-fno-unwind-tables", "-fno-builtin")
_ZIG_FLAGS = ("-mcpu=cortex_m4+vfp4d16sp", "-OReleaseFast", "-fstrip", "-fsingle-threaded", *_SECTION_FLAGS)
_MUSL_FLAGS = ("-O2", "-w", "-std=c99", "-D_XOPEN_SOURCE=700", "-ffp-contract=off", *_SECTION_FLAGS)
_MUSL_INCLUDE_DIRECTORIES = ("arch/arm", "arch/generic", "src/include", "src/internal")
_MUSL_SOURCES = ("src/math/*.c", "src/complex/*.c", "src/fenv/fenv.c")
_FILES_PER_COMMAND = 16


def build_c_library() -> Path:
    """Return the path of the static library, which the first call on a computer compiles."""
    return build_cached_file(
        repr((CORTEX_M4F_FLAGS, _ZIG_FLAGS, _MUSL_FLAGS, _MUSL_SOURCES)), ".a", _compile_library
    )


def _compile_library() -> bytes:
    console.print("Compiling the C library for the Cortex-M4. This is done once, and takes about 10 s.")
    library_directory = get_zig_library_directory()
    commands = [
        ("build-obj", str(library_directory / source), "-target", target, *options, *_ZIG_FLAGS)
        for source, target, options in (
            ("compiler_rt.zig", "thumb-freestanding-eabihf", ["--name", "zig-runtime"]),
            # The functions that zig has taken over from musl.
            ("c.zig", "thumb-linux-musleabihf", ["--name", "zig-libc", "-lc"]),
        )
    ]
    with (
        create_build_directory({}) as directory,
        ThreadPoolExecutor(4) as executor,
    ):
        futures = [
            executor.submit(_run_command, directory, command)
            for command in (*commands, *_list_musl_commands(library_directory / "libc" / "musl"))
        ]
        with track_progress("Compiling the C library", len(futures)) as advance:
            for future in as_completed(futures):
                future.result()
                advance(1)
        object_names = sorted(path.name for path in directory.glob("*.o"))
        _run_command(directory, ("ar", "rcs", "--format=gnu", "library.a", *object_names))
        return (directory / "library.a").read_bytes()


def _list_musl_commands(musl_directory: Path) -> Iterable[Sequence[str]]:
    paths = [str(path) for pattern in _MUSL_SOURCES for path in musl_directory.glob(pattern)]
    include_flags = [f"-I{musl_directory / name}" for name in _MUSL_INCLUDE_DIRECTORIES]
    flags = (*CORTEX_M4F_FLAGS, *_MUSL_FLAGS, *include_flags, *list_cortex_m_include_flags())
    for start in range(0, len(paths), _FILES_PER_COMMAND):
        yield ("clang", "-c", *flags, *paths[start : start + _FILES_PER_COMMAND])


def _run_command(directory: Path, arguments: Sequence[str]) -> None:
    process = run_zig(directory, *arguments)
    if process.returncode:
        raise RigError(f"The C library does not compile with this version of ziglang:\n{process.stderr}")
