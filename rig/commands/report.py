"""`rig report`: render a run's reports again from its log."""

from pathlib import Path

from rig.campaign.run_directory import Run
from rig.campaign.verification import require_intact
from rig.output_directory import lock_directory
from rig.report_details import ReportSource, load_report_details
from rig.reporting.publishing import publish_run


def report(run: str | Path | Run, *, report: ReportSource | None = None) -> Run:
    """Write report.html, report.pdf and junit.xml. Raise InputError if any file of `run` was modified.

    `report` is a file or dict with keys of `[report]`, which the run then keeps.
    """
    run, details = Run(run), load_report_details(report)
    with lock_directory(run.directory):
        require_intact(run)
        publish_run(run, details=details)
    return run
