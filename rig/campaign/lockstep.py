"""Playing several relays on the same events, which are simulated or read only once."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from rig.bench.interface import Bench, BenchDescription
from rig.campaign import log
from rig.campaign.campaign import Campaign
from rig.campaign.execution import append_entries, start_or_resume_run
from rig.campaign.player import Player
from rig.campaign.run_directory import ATTEMPTS_FILE, LOG_FILES, Run
from rig.events import Events, EventSource
from rig.progress import track_progress

_MAX_BLOCK_BYTES = 64_000_000


class _BlockCache:
    """An event source that holds one block of another's events at a time."""

    def __init__(self, source: EventSource) -> None:
        self._source = source
        self._batches: list[Events] = []
        self.random, self.to_end = source.random, source.to_end

    def __len__(self) -> int:
        return len(self._source)

    def get_provenance(self) -> dict[str, Any]:
        return self._source.get_provenance()

    def load_blocks(self) -> Iterator[range]:
        """Load each block in turn, and yield its event numbers."""
        start = byte_count = 0
        for events in self._source.batches(range(len(self))):
            self._batches.append(events)
            stop, byte_count = events.number.item(-1) + 1, byte_count + events.waveforms.nbytes
            if byte_count >= _MAX_BLOCK_BYTES or stop == len(self):
                yield range(start, stop)
                self._batches, start, byte_count = [], stop, 0

    def batches(self, numbers: Sequence[int]) -> Iterator[Events]:
        """Yield the events `numbers`, which must be consecutive and in the current block."""
        for events in self._batches:
            first_number = events.number.item(0)
            start, stop = max(0, numbers[0] - first_number), min(len(events), numbers[-1] + 1 - first_number)
            if start < stop:
                yield events[start:stop]


def execute_in_lockstep(directories: Sequence[Path], campaigns: Sequence[Campaign], arm: bool) -> list[Run]:
    """Play each block of the shared events on the relay of each of `campaigns`, and log one run for each.

    A relay whose code fails drops out. A rig error ends all runs.
    """
    for campaign in campaigns:
        campaign.validate_bench_limits()
    cache, runs, active_runs = _BlockCache(campaigns[0].event_set.source), [], []
    open_benches: list[tuple[BenchDescription, Bench]] = []
    with ExitStack() as stack:
        for directory, campaign in zip(directories, campaigns, strict=True):
            description = campaign.benches["relay"]
            # Equipment can be opened only once, but an emulator's image may depend on the relay.
            bench = next((b for d, b in open_benches if d == description or not d.parallel), None)
            if bench is None:
                bench = stack.enter_context(description.open(arm=arm))
                open_benches.append((description, bench))
            directory.mkdir()
            run = start_or_resume_run(directory, campaign, {"relay": bench})
            shot_log, attempt_log = (
                stack.enter_context(log.open_log_writer(directory / name, list(columns), 0))
                for name, columns in (
                    (LOG_FILES["relay"], run.manifest.columns),
                    (ATTEMPTS_FILE, log.ATTEMPT_COLUMNS),
                )
            )
            attempt_log.append_attempt("relay", log.Attempt(0, "start"))
            job = replace(campaign.create_job("relay", run.manifest.relays["relay"].bench), source=cache)
            runs.append(run)
            active_runs.append((bench, job, shot_log, attempt_log))
        advance = stack.enter_context(track_progress("Shots", len(cache) * len(campaigns)))
        for block in cache.load_blocks():
            for active_run in list(active_runs):
                bench, job, shot_log, attempt_log = active_run
                bench.load(job.relay)
                entries = Player(bench, job).play_shots(block)
                if last_row := append_entries(entries, "relay", shot_log, attempt_log, advance):
                    active_runs.remove(active_run)
                    if last_row["outcome"] == "rig_error" or not active_runs:
                        return runs
    return runs
