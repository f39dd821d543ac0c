"""`rig qualify`."""

from typing import Annotated

import typer

import rig
from rig.cli import _options as options
from rig.cli import _runs as runs


def command(
    study: options.Study,
    template: Annotated[
        str | None, typer.Option("--study", help="For a plan: the study that gives all but the events.")
    ] = None,
    table: Annotated[str | None, typer.Option(help="Test this table instead of training one.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="KIND", help="The model type, as for `rig train`.")
    ] = None,
    search: Annotated[bool, typer.Option("--search", help="Search for the best hyperparameters.")] = False,
    fit: Annotated[str | None, typer.Option(metavar="BOARD", help="Train a model that fits a board.")] = None,
    relay: options.Relay = None,
    baseline: options.Baseline = None,
    bench: options.RunBench = None,
    shots: options.Shots = None,
    seed: options.Seed = 1,
    out: options.Out = None,
    set_: options.Set = None,
    resume: runs.Resume = False,
    dry_run: runs.DryRun = False,
    arm: options.Arm = False,
    jobs: runs.Jobs = None,
    scheduler: runs.Scheduler = None,
    report: options.Report = None,
    as_json: options.Json = False,
) -> None:
    """Train a relay, compare it with the conventional relay, and report."""
    result = rig.qualify(
        study,
        template=template,
        table=table,
        model=model,
        search=search,
        fit=fit,
        relay=relay or None,
        baseline=baseline,
        bench=bench,
        shots=shots,
        seed=seed,
        out=out,
        settings=options.parse_settings(set_),
        resume=resume,
        dry_run=dry_run,
        arm=arm,
        jobs=jobs,
        scheduler=scheduler,
        report=report,
    )
    runs.print_result(result, as_json)
