"""`rig report`."""

import rig
from rig.cli import _options as options
from rig.cli import _runs as runs


def command(run: runs.RunDirectory, report: options.Report = None, as_json: options.Json = False) -> None:
    """Render a run's HTML, PDF and JUnit reports again."""
    runs.print_run(rig.report(run, report=report), as_json)
