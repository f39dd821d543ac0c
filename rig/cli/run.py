"""`rig run`."""

from typing import Annotated, Any

import typer

import rig
from rig.cli import _options as options
from rig.cli import _runs as runs
from rig.cli._sweep import SweepOption, parse_sweep, print_sweep
from rig.errors import InputError


def command(
    study_or_plan: Annotated[
        str, typer.Argument(metavar="STUDY_OR_PLAN", help="A study, a shipped name, or a plan (.csv).")
    ],
    table: options.Table = None,
    baseline: options.Baseline = None,
    study: Annotated[
        str | None,
        typer.Option(help="With a plan or suite: the study that gives --relay its rate and ranges."),
    ] = None,
    relay: options.Relay = None,
    bench: options.RunBench = None,
    shots: options.Shots = None,
    seed: options.Seed = 1,
    out: options.Out = None,
    set_: options.Set = None,
    group: Annotated[str, typer.Option(help="The table's setting group: a name, or a number from 0.")] = "0",
    sweep: SweepOption = None,
    resume: runs.Resume = False,
    dry_run: runs.DryRun = False,
    arm: options.Arm = False,
    jobs: runs.Jobs = None,
    scheduler: runs.Scheduler = None,
    encoding: options.Encoding = None,
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Play a study's events or a plan's records on a relay, and report."""
    shared_options: dict[str, Any] = {
        "study": study,
        "bench": bench,
        "shots": shots,
        "seed": seed,
        "out": out,
        "settings": options.parse_settings(set_),
        "group": group,
        "arm": arm,
        "encoding": encoding,
    }
    if sweep:
        unsupported_options = {
            "--baseline": baseline,
            "--resume": resume,
            "--dry-run": dry_run,
            "--jobs": (jobs or 1) != 1,
            "--scheduler": scheduler,
            "--report": report,
        }
        name, values = parse_sweep(sweep, unsupported_options)
        if not (swept_relay := table or relay) or (table and relay):
            raise InputError("--sweep needs either --table or --relay: the relay whose setting it changes.")
        print_sweep(rig.sweep_setting(study_or_plan, swept_relay, name, values, **shared_options), as_json)
    result = rig.run(
        study_or_plan,
        table,
        relay=relay or None,
        baseline=baseline,
        resume=resume,
        dry_run=dry_run,
        jobs=jobs,
        scheduler=scheduler,
        report=report or True,
        **shared_options,
    )
    runs.print_result(result, as_json)
