"""Generation of a run's derived files from its log: the summary, the reports and the hashes."""

import json
from collections.abc import Mapping

from rig.campaign.excerpts import store_excerpts
from rig.campaign.listed_shots import select_listed_shots
from rig.campaign.manifest import Role
from rig.campaign.run_directory import REPORT_FILES, SUMMARY_FILE, VIEWS_FILE, Run
from rig.campaign.summary import build_summary, tally_all_relays
from rig.campaign.traces import TraceReader, store_traces
from rig.errors import InputError, RigError
from rig.events import EventSource
from rig.progress import console, track_progress
from rig.relay.interface import RelayUnderTest
from rig.report_details import ReportDetails


def _write_views(run: Run, source: EventSource | None, shot_indices: list[int]) -> None:
    """Write the views of `shot_indices`, unless the run has them or its events are no longer available."""
    from rig.reporting.shot_view import MAX_REPORT_VIEW_SAMPLES, render_run_views

    if not shot_indices or (run.directory / VIEWS_FILE).exists():
        return
    try:
        page = render_run_views(TraceReader(run, source=source), shot_indices, MAX_REPORT_VIEW_SAMPLES)
    except InputError as error:
        console.print(f"The report has no views of its misoperations. {error}")
    else:
        run.output.write_file(VIEWS_FILE, page)


def publish_run(
    run: Run,
    source: EventSource | None = None,
    reports: bool = True,
    relays: Mapping[Role, RelayUnderTest] | None = None,
    details: ReportDetails | None = None,
) -> None:
    """Write the summary and hashes of `run`, and its reports if `reports` is set.

    If `source` is given, the waveforms that the reports show are stored first, and the traces that only
    executing `relays` gives. `details` replace those keys of the study's `[report]`.
    """
    run.require_replaceable()
    try:
        with track_progress("Report"):
            if details is not None:
                run.store_report_details(details)
            tallies = tally_all_relays(run)
            summary = build_summary(run, tallies)
            run.output.write_file(SUMMARY_FILE, json.dumps(summary, indent=2).encode() + b"\n")
            listed_shots = select_listed_shots(tallies["relay"])
            if source is not None:
                store_excerpts(run, tallies["relay"], source)
                store_traces(run, source, relays or {}, listed_shots)
            if reports:
                _write_views(run, source, listed_shots)
                # Imported lazily: matplotlib and fpdf2 take a second to load.
                from rig.reporting.document import render_html
                from rig.reporting.junit import render_junit
                from rig.reporting.pdf import render_pdf
                from rig.reporting.report_data import ReportData
                from rig.reporting.run_report import build_run_report

                document = build_run_report(ReportData(run, summary, tallies))
                contents = (render_html(document), render_pdf(document), render_junit(run, summary))
                for name, content in zip(REPORT_FILES, contents, strict=True):
                    run.output.write_file(name, content)
            run.write_checksums()
    except OSError as error:
        raise RigError(
            f"{error.filename or run.directory}: {error.strerror or error}. The shots are kept in "
            f"{run.directory}. Repeat the run's command with --resume to write its reports."
        ) from None
