"""`rig check`."""

from typing import Annotated

import typer

from rig.cli import _options
from rig.errors import InputError, RigError

_EXIT_STATUS = {"pass": 0, "inconclusive": 3, "rig_error": RigError.exit_status}
_FINDING_LABELS = {True: "ok", False: "FAULT", None: "not shown"}


def command(
    bench: Annotated[
        str | None, typer.Argument(metavar="BENCH", help="A bench file, or a shipped name.")
    ] = None,
    table: _options.Table = None,
    set_: _options.Set = None,
    arm: _options.Arm = False,
    list_: Annotated[
        bool, typer.Option("--list", help="List serial ports and VISA resources. This searches the network.")
    ] = False,
    json: _options.Json = False,
) -> None:
    """Identify a bench's equipment and test its wiring."""
    if list_ == (bench is not None):
        raise InputError("Give either a bench, such as virtual-analog, or --list.")
    from rig.commands.check import check, list_equipment

    if bench is None:
        equipment = list_equipment()
        if json:
            _options.print_json(equipment)
        else:
            for kind, names in equipment.items():
                print(f"{kind}:", *(names or ["none"]), sep="\n  ")
        return

    result = check(bench, table=table, settings=_options.parse_settings(set_), arm=arm)
    if json:
        _options.print_json(result)
    else:
        for name, identity in result["identities"].items():
            print(f"{name}: {identity}")
        for finding in result["findings"]:
            print(f"{_FINDING_LABELS[finding['sound']]:<9} {finding['what']}: {finding['text']}")
        if result["loop_delay_us"] is not None:
            print(
                f"loop delay: {result['loop_delay_us']:.0f} us, with the input filter and without the relay"
            )
        simulated = " (simulated)" if result["simulated"] else ""
        print(f"{result['bench']}{simulated}: {result['verdict'].replace('_', ' ')}")
    raise typer.Exit(_EXIT_STATUS[result["verdict"]])
