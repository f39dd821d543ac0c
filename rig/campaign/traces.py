"""The trace of a shot of a stored run: the relay's inputs, signals and outputs at each of its samples.

Events are simulated or read again, and tables are executed again. Code is executed only if the caller names
it. The outputs are always those of the shot log.
"""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.campaign.closed_loop import apply_logged_switching
from rig.campaign.edge_differences import find_causing_sample
from rig.campaign.manifest import BenchIdentity, Role
from rig.campaign.output_columns import EDGES_SUFFIX
from rig.campaign.rows import Row
from rig.campaign.run_directory import TRACES_FILE, Run
from rig.errors import InputError
from rig.events import TRIP, Events, EventSource
from rig.files import hash_bytes
from rig.relay.code.interface import AlgorithmConfiguration
from rig.relay.code.registry import CodeReference, is_code, load_code_factory
from rig.relay.code.relay import CodeRelay
from rig.relay.explanation import TableVotes
from rig.relay.interface import HostRelay, RelayUnderTest
from rig.relay.table import Table
from rig.relay.trace import RelayFaultError, ShotTrace
from rig.simulation.acquisition import FULL_SCALE_CODE, Acquisition, compute_played_events

TRIP_VOTE, CONFIRMATION_COUNT = "trip_vote", "confirmation_count"

_DIFFERENT_NOTE = (
    "The outputs are those that the bench logged. On the host, which computed the signals, {outputs} "
    "switched at other samples. A device behind its own converter receives slightly different inputs."
)
_NOT_STORED_NOTE = (
    "The run stored no signals for this shot, and opening a run executes no code. To compute them, name the "
    "relay with --relay."
)
_BLACK_BOX_NOTE = "The relay's own samples and signals are unknown. The inputs are the played waveforms."
_NO_EDGES_NOTE = "The shot did not finish, so the bench logged no edges."


@dataclass(frozen=True, eq=False)
class RelayTrace:
    """What one relay received and did in one shot. Each array has one value for each of its samples."""

    relay_name: str
    rate_hz: float
    #: From the first sample of the shot.
    time_s: NDArray[np.float64]
    #: In primary amperes and volts, after the acquisition chain.
    inputs: dict[str, NDArray[np.floating]]
    signals: dict[str, NDArray[np.floating]]
    outputs: dict[str, NDArray[np.bool_]]
    #: What the trace lacks, and where it differs from the host's execution.
    notes: tuple[str, ...] = ()
    #: Set if the relay is a table.
    table_votes: TableVotes | None = None

    def __repr__(self) -> str:
        return (
            f"<RelayTrace of {self.relay_name[:60]!r}: {len(self.time_s):,} samples at {self.rate_hz:g} Hz, "
            f"{len(self.inputs)} inputs, {len(self.signals)} signals, outputs {', '.join(self.outputs)}>"
        )


@dataclass(frozen=True)
class ObservedEdges:
    """The edges that a bench observed in one shot."""

    #: By output, alternately closing and opening. It is empty if the shot did not finish.
    times_s: Mapping[str, Sequence[float]] = field(default_factory=dict)
    #: The sample that caused the first trip, if the bench measured it.
    trip_sample: int | None = None

    def find_samples(self, name: str, rate_hz: float, sample_count: int, has_own_rate: bool) -> list[int]:
        """Return the sample that caused each edge of `name`, or without the relay's own rate the next one."""
        if has_own_rate:
            samples = [find_causing_sample(time_s, rate_hz) for time_s in self.times_s[name]]
        else:
            samples = [math.ceil(time_s * rate_hz - 1e-3) for time_s in self.times_s[name]]
        if name == TRIP and has_own_rate and self.trip_sample is not None:
            samples[:1] = [self.trip_sample]
        return [min(max(sample, 0), sample_count - 1) for sample in samples]


def read_observed_edges(row: Row, bench: BenchIdentity) -> ObservedEdges:
    """Return the edges that `row` logs for the outputs of `bench`."""
    if row["outcome"] == "rig_error" or row["device_fault"]:
        return ObservedEdges()
    # Format version 1 has no columns of edges.
    version_1_edges = f"{row['trip_at_ms']} {row['release_at_ms']}"
    fields = {name: row.get(f"{name}{EDGES_SUFFIX}", version_1_edges) for name in bench.outputs}
    return ObservedEdges(
        {name: [float(time_ms) / 1e3 for time_ms in text.split()] for name, text in fields.items()},
        int(row["trip_sample"]) if row["trip_sample"] else None,
    )


def build_trace(
    event: Events,
    relay_name: str,
    acquisition: Acquisition | None,
    edges: ObservedEdges,
    relay: HostRelay | None = None,
    group: int = 0,
    stored_trace: ShotTrace | None = None,
) -> RelayTrace:
    """Return the trace of the one `event`, with the signals of `relay` or else those of `stored_trace`."""
    notes, table_votes, executed = [], None, stored_trace
    if acquisition is None:
        rate_hz, values = event.rate_hz, compute_played_events(event, None).waveforms[0]
        inputs = dict(zip(event.channels, values, strict=True))
        notes.append(_BLACK_BOX_NOTE)
    else:
        rate_hz, codes = acquisition.rate_hz, acquisition.sample_events(event).codes
        values = (codes[0] * (np.array(list(acquisition.full_scale.values())) / FULL_SCALE_CODE)).T
        inputs = dict(zip(acquisition.channels, values, strict=True))
        if relay:
            try:
                executed = next(relay.process_shots(codes, group, with_signals=True))
            except RelayFaultError as error:
                notes.append(f"The relay's code failed ({error.fault}). {error}")
        elif executed is None:
            notes.append(_NOT_STORED_NOTE)
        if isinstance(relay, Table):
            table_votes = TableVotes(relay, group, codes[0])

    signals = dict(executed.signals) if executed else {}
    if table_votes:
        signals.setdefault(TRIP_VOTE, table_votes.votes)
        signals.setdefault(CONFIRMATION_COUNT, table_votes.confirmation_counts)
    sample_count = values.shape[1]
    outputs, different_names = {}, []
    for name in edges.times_s:
        samples = edges.find_samples(name, rate_hz, sample_count, acquisition is not None)
        outputs[name] = np.cumsum(np.bincount(np.array(samples, int), minlength=sample_count)) % 2 == 1
        if executed and name in executed.outputs:
            # A shot of a relay with one output ends at its trip, and the host's execution continues it.
            ends_at_trip = len(edges.times_s) == 1 and len(samples) == 1
            end = samples[0] + 1 if ends_at_trip else sample_count
            if np.array_equal(executed.outputs[name][:end], outputs[name][:end]):
                outputs[name] = executed.outputs[name]
            else:
                different_names.append(name)
    if different_names:
        notes.append(_DIFFERENT_NOTE.format(outputs=", ".join(different_names)))
    if not edges.times_s:
        notes.append(_NO_EDGES_NOTE)
    time_s = np.arange(sample_count) / rate_hz
    return RelayTrace(relay_name, rate_hz, time_s, inputs, signals, outputs, tuple(notes), table_votes)


def _load_tested_code(run: Run, reference: CodeReference) -> dict[Role, HostRelay]:
    """Return the code `reference` in each role that it had in `run`, with the run's settings and chain."""
    if not is_code(reference):
        raise InputError(f"--relay {reference}: is not a relay's code. A run's tables need no --relay.")
    source = load_code_factory(reference).source
    sha256s = sorted(map(hash_bytes, source.source_files.values()))
    relays: dict[Role, HostRelay] = {}
    for role, identity in run.manifest.relays.items():
        acquisition = identity.acquisition
        if acquisition and (identity.name, sorted(identity.files.values())) == (source.name, sha256s):
            configuration = AlgorithmConfiguration(
                acquisition.channels, acquisition.rate_hz, run.manifest.origin.frequency_hz, identity.settings
            )
            relays[role] = CodeRelay(
                source=source,
                configuration=configuration,
                algorithm=source.create_algorithm(configuration),
                acquisition=acquisition,
                output_names=identity.bench.outputs,
                default_bench=identity.bench.name,
            )
    if not relays:
        identity = run.manifest.relays["relay"]
        raise InputError(
            f"--relay: {source.name} is not the relay that was tested: its name or SHA-256 differs. "
            f"{run.directory} tested the {identity.kind} {identity.name}, stored as "
            f"{', '.join(identity.files) or 'no file'}."
        )
    return relays


class TraceReader:
    """Builds the traces of `run`. `relay` is the code that was tested, and `source` the run's events."""

    def __init__(
        self, run: Run, relay: CodeReference | None = None, source: EventSource | None = None
    ) -> None:
        self.run, self._source = run, source
        self._relays: dict[Role, HostRelay] = {
            role: table for role in run.manifest.relays if (table := run.read_table(role))
        }
        if relay is not None:
            self._relays |= _load_tested_code(run, relay)

    def iter_events(self, shot_indices: Sequence[int]) -> Iterator[Events]:
        """Yield the event of each of `shot_indices`, before any relay has operated a breaker."""
        if self._source is None:
            self._source = self.run.load_source()
        for events in self._source.batches(shot_indices):
            yield from (events[index : index + 1] for index in range(len(events)))

    def build_trace(self, event: Events, row: Row, role: Role) -> RelayTrace:
        """Return the trace of `role` in `event`, whose row in that role's log is `row`."""
        identity, relay = self.run.manifest.relays[role], self._relays.get(role)
        return build_trace(
            apply_logged_switching(event, row),
            identity.name,
            relay.acquisition if relay else identity.acquisition,
            read_observed_edges(row, identity.bench),
            relay,
            identity.group,
            None if relay else self._read_stored_trace(f"{role}/{row['shot']}"),
        )

    def _read_stored_trace(self, prefix: str) -> ShotTrace | None:
        if not (self.run.directory / TRACES_FILE).exists():
            return None
        with np.load(self.run.directory / TRACES_FILE, allow_pickle=False) as archive:
            if f"{prefix}/outputs" not in archive:
                return None
            outputs, signals = (
                dict(zip(archive[f"{prefix}/{key}_names"].tolist(), archive[f"{prefix}/{key}s"], strict=True))
                for key in ("output", "signal")
            )
        return ShotTrace(outputs, signals)


def store_traces(
    run: Run, source: EventSource, relays: Mapping[Role, RelayUnderTest], shot_indices: Sequence[int]
) -> None:
    """Store the traces of `shot_indices` for those of `relays` that are code which only the host runs."""
    arrays: dict[str, Any] = {}
    for role, relay in relays.items():
        if not (isinstance(relay, CodeRelay) and relay.default_bench == "reference"):
            continue
        events = TraceReader(run, source=source).iter_events(shot_indices)
        for shot_index, event in zip(shot_indices, events, strict=True):
            row = run.find_row(shot_index, role)
            if row is None or row["device_fault"]:
                continue
            codes = relay.acquisition.sample_events(apply_logged_switching(event, row)).codes
            # A signal that cannot be computed must not cost a finished run its report.
            with suppress(RelayFaultError, InputError):
                trace = next(relay.process_shots(codes, with_signals=True))
                for key, values in (("output", trace.outputs), ("signal", trace.signals)):
                    arrays[f"{role}/{shot_index}/{key}_names"] = np.array(list(values), str)
                    arrays[f"{role}/{shot_index}/{key}s"] = np.array(list(values.values()))
    if arrays:
        content = io.BytesIO()
        np.savez_compressed(content, **arrays)
        run.output.write_file(TRACES_FILE, content.getvalue())
