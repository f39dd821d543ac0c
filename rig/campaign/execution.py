"""Executing a campaign: open the bench, start or resume the run, and log every shot."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig.bench.interface import Bench, BenchDescription
from rig.campaign import log
from rig.campaign import run_directory as run_files
from rig.campaign.campaign import Campaign
from rig.campaign.manifest import Manifest, RelayIdentity, Role, get_relay_files
from rig.campaign.player import Player, is_last_row
from rig.campaign.rows import Row, get_parameter_columns
from rig.campaign.run_directory import Run
from rig.campaign.verification import require_intact
from rig.campaign.workers import WorkerSetup, connect_cluster, play_blocks
from rig.errors import InputError, RigError
from rig.expectations import validate_listed_outputs
from rig.progress import console, track_progress
from rig.relay.trace import RELAY_FAULTS

_logger = logging.getLogger(__name__)

MAX_JOBS = 256
_PROGRESS_LABELS = {"relay": "Shots", "baseline": "Baseline"}


@dataclass(frozen=True)
class RunOptions:
    """The execution options of a run, which do not change its result."""

    arm: bool = False
    #: The process count. None selects it from the core count and the run's duration.
    jobs: int | None = None
    scheduler: str | None = None

    def validate_for_bench(self, bench: BenchDescription) -> None:
        """Raise InputError if the options conflict with each other or with `bench`."""
        if self.jobs is not None and not 1 <= self.jobs <= MAX_JOBS:
            raise InputError(f"--jobs must be from 1 to {MAX_JOBS}, not {self.jobs}.")
        if self.jobs and self.scheduler:
            raise InputError("Give --jobs or --scheduler, not both: a cluster has its own workers.")
        if not bench.parallel and self.scheduler:
            raise InputError(f"The bench {bench.name} plays one shot at a time. Leave out --scheduler.")
        if not bench.parallel and (self.jobs or 1) > 1:
            console.print(f"The bench {bench.name} plays one shot at a time, so --jobs has no effect.")


def start_or_resume_run(run_directory: Path, campaign: Campaign, benches: Mapping[Role, Bench]) -> Run:
    """Write the manifest and inputs to `run_directory`, or check that its stored run matches them."""
    event_set = campaign.event_set
    manifest = Manifest(
        started=log.get_timestamp(),
        origin=event_set.origin,
        criteria=event_set.criteria,
        parameters=get_parameter_columns(campaign.first_event),
        listed_outputs=tuple(campaign.first_event.listed_outputs),
        relays={
            role: RelayIdentity.from_relay(relay, role, campaign.get_group(role), benches[role].load(relay))
            for role, relay in campaign.relays.items()
        },
        bench_sha256=hashlib.sha256(campaign.bench.text.encode()).hexdigest(),
        training=campaign.training,
    )
    device = manifest.relays["relay"].bench
    campaign.validate_relay_inputs("The device", device.channels, device.frequency_hz)
    validate_listed_outputs(campaign.first_event, device.outputs, event_set.origin.name)
    if (run_directory / run_files.MANIFEST_FILE).exists():
        if differences := Run(run_directory).manifest.list_differences(manifest):
            lines = [
                f"{run_directory}: cannot be resumed, and was left as it is:",
                *(difference[:400] for difference in differences[:8]),
            ]
            raise InputError("\n  ".join(lines))
        require_intact(Run(run_directory))
    else:
        inputs = {
            event_set.origin.source_kind.stored_file: event_set.file_content,
            run_files.BENCH_FILE: campaign.bench.text.encode(),
        }
        for role, relay in campaign.relays.items():
            inputs |= get_relay_files(relay, role)
        run_files.initialize_run_directory(run_directory, manifest, inputs)
    return Run(run_directory)


def append_entries(
    entries: Iterable[log.Entry],
    role: Role,
    shot_log: log.LogWriter,
    attempt_log: log.LogWriter,
    advance: Callable[[int], None],
) -> Row | None:
    """Log one block's `entries`. Return its last row if that ends the run."""
    last_row = None
    for entry in entries:
        if isinstance(entry, log.Attempt):
            attempt_log.append_attempt(role, entry)
            level = logging.INFO if entry.detail else logging.DEBUG
            _logger.log(level, "Shot %d: %s. %s", entry.shot, entry.result, entry.detail)
            if entry.result in RELAY_FAULTS:
                console.print(f"Shot {entry.shot}: {entry.detail}")
        else:
            shot_log.append_shot(entry)
            last_row = entry if is_last_row(entry) else None
            advance(1)
    shot_log.sync_to_disk()
    return last_row


def _play_remaining_shots(
    run: Run, role: Role, bench: Bench, worker_setup: WorkerSetup, options: RunOptions, cluster: Any
) -> bool:
    """Append the missing shots of `role` to its log. Return False if the run cannot continue."""
    path, attempts_path = run.directory / run_files.LOG_FILES[role], run.directory / run_files.ATTEMPTS_FILE
    player = Player(bench, worker_setup.job)
    # A signal wire may have been disconnected for the shots after the last trip path check.
    is_verified = worker_setup.job.bench.trip_verifies_inputs
    verified_count = None if is_verified else log.count_verified_shots(attempts_path, role)
    finished_count, keep_bytes = log.find_resume_point(path, verified_count)
    shot_numbers = range(finished_count, len(worker_setup.job.source))
    if not shot_numbers:
        return True
    run.delete_derived_files()
    if len(run.manifest.relays) > 1:
        bench.load(worker_setup.job.relay)
    with (
        log.open_log_writer(path, list(run.manifest.columns), keep_bytes) as shot_log,
        log.open_log_writer(
            attempts_path, log.ATTEMPT_COLUMNS, log.count_complete_bytes(attempts_path)
        ) as attempt_log,
        track_progress(_PROGRESS_LABELS[role], len(worker_setup.job.source)) as advance,
        closing(play_blocks(player, worker_setup, shot_numbers, options.jobs, cluster)) as blocks,
    ):
        advance(finished_count)
        attempt_log.append_attempt(role, log.Attempt(finished_count, "start"))
        for block in blocks:
            if append_entries(block, role, shot_log, attempt_log, advance):
                return False
    return True


@contextmanager
def open_benches(campaign: Campaign, arm: bool) -> Iterator[dict[Role, Bench]]:
    """Open the bench of each relay. Two relays on the same bench share one connection."""
    with ExitStack() as stack:
        benches: dict[Role, Bench] = {}
        for role, description in campaign.benches.items():
            is_shared = benches and description == campaign.benches["relay"]
            benches[role] = benches["relay"] if is_shared else stack.enter_context(description.open(arm=arm))
        yield benches


def execute_campaign(run_directory: Path, campaign: Campaign, options: RunOptions) -> Run:
    """Play the shots that `run_directory` lacks. A rig error that persists after retries ends the log."""
    campaign.validate_bench_limits()
    with ExitStack() as stack:
        cluster = stack.enter_context(connect_cluster(options.scheduler)) if options.scheduler else None
        benches = stack.enter_context(open_benches(campaign, options.arm))
        run = start_or_resume_run(run_directory, campaign, benches)
        resume_hint = (
            f"The finished shots are kept in {run_directory}. Repeat the command with --resume to continue."
        )
        try:
            for role, relay in run.manifest.relays.items():
                _logger.info("%s: %s on %s, %s", role, relay.name, relay.bench.name, relay.bench.identities)
                job = campaign.create_job(role, relay.bench)
                worker_setup = WorkerSetup(job, relay.bench.identities)
                if not _play_remaining_shots(run, role, benches[role], worker_setup, options, cluster):
                    break
        except OSError as error:
            raise RigError(
                f"{error.filename or run_directory}: {error.strerror or error}. {resume_hint}"
            ) from None
        except RigError as error:
            raise RigError(f"{error} {resume_hint}") from None
        except KeyboardInterrupt, SystemExit:
            console.print(f"Interrupted. {resume_hint}")
            raise
    return run
