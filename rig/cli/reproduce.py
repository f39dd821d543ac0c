"""`rig reproduce`."""

from typing import Annotated

import typer

from rig.cli import _options


def command(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="line-tap or transformer.")],
    cases: Annotated[
        int | None, typer.Option(help="How many cases the paper's models are trained on.")
    ] = None,
    search: Annotated[
        bool,
        typer.Option("--search", help="Search the first paper's grids instead of using its parameters."),
    ] = False,
    shots: _options.Shots = None,
    out: _options.Out = None,
    seed: _options.Seed = 1,
    set_: _options.Set = None,
    json: _options.Json = False,
) -> None:
    """Run a paper's experiments, and report its figures beside ours."""
    from rig.commands.reproduce import reproduce
    from rig.reporting.paper_page import format_relay_rows

    settings = _options.parse_settings(set_)
    result = reproduce(study, out=out, cases=cases, shots=shots, search=search, seed=seed, settings=settings)
    if json:
        _options.print_json(result)
        return
    rows = format_relay_rows(result["relays"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"The paper's models as relays, on {result['shots']:,} simulated events:")
    for row in rows:
        print("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())
    print(f"The paper's figures are beside ours in {result['report']}")
