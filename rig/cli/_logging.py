"""The `-v` option and the progress display, which every command has."""

import inspect
import logging
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from rig.progress import track_progress

Verbosity = Annotated[
    int,
    typer.Option(
        "-v",
        "--verbose",
        count=True,
        show_default=False,
        metavar="",
        help="Log each step to standard error. -vv adds each request to a device or instrument.",
    ),
]


def configure_logging(verbosity: int) -> None:
    """Send the records of the logger `rig` to standard error: none for 0, INFO for 1, and DEBUG above."""
    if verbosity:
        logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
        logging.getLogger("rig").setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)


def wrap_command(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with the option `-v`, and with the progress task `name` around those of its steps."""

    @wraps(command)
    def run_command(verbosity: int, **arguments: Any) -> None:
        configure_logging(verbosity)
        with track_progress(f"rig {name}"):
            command(**arguments)

    signature = inspect.signature(command)
    option = inspect.Parameter("verbosity", inspect.Parameter.KEYWORD_ONLY, default=0, annotation=Verbosity)
    vars(run_command)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), option]
    )
    run_command.__annotations__ = {**command.__annotations__, "verbosity": Verbosity}
    return run_command
