"""The command line, which parses arguments and prints results.

Each public module defines the `command` of its name, and imports the library lazily inside it.
"""

import atexit
import gc
import io
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from rig import __version__
from rig.cli._logging import wrap_command
from rig.errors import Error, RigError

_COLLECTION_THRESHOLD = 50_000


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"rig {__version__}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def build_application() -> typer.Typer:
    app = typer.Typer(
        help="Hardware-in-the-loop test rig controller for protection relays.\n\n"
        "Exit status: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 rig error.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_parse_global_options)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            command = import_module(f"{__name__}.{module.name}").command
            app.command(module.name)(wrap_command(module.name, command))
    return app


def _print_error(message: str, error: Exception) -> None:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)


def main() -> None:
    # Collecting among the objects that numba and scipy create on import, and again at exit, frees nothing.
    gc.set_threshold(_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # On Windows a pipe has a code page, which cannot encode every character.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        build_application()(prog_name="rig")
    except Error as error:
        _print_error(str(error), error)
        sys.exit(error.exit_status)
    except OSError as error:
        _print_error(f"{error.filename or 'rig'}: {error.strerror or error}.", error)
        sys.exit(RigError.exit_status)
    except Exception:
        # Python would exit with 1, which means that the relay failed.
        sys.excepthook(*sys.exc_info())
        sys.exit(RigError.exit_status)
