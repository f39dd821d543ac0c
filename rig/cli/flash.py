from pathlib import Path
from typing import Annotated

import typer

from rig.cli import _options


def command(
    board: _options.Board,
    to: Annotated[str | None, typer.Option("--to", help="A Nucleo's drive, or an FPGA's programmer.")] = None,
    image: Annotated[
        Path | None, typer.Option("--image", help="An image to use instead of the shipped one.")
    ] = None,
    json: _options.Json = False,
) -> None:
    """Put the shipped firmware image or bitstream on a board."""
    from rig.commands.flash import flash

    message = flash(board, to=to, image=image)
    if json:
        _options.print_json({"board": board.lower(), "done": message})
    else:
        print(message)
