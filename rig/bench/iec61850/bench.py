"""The bench that publishes events as Sampled Values, and times the relay's GOOSE messages."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rig import __version__
from rig.bench.findings import Finding, raise_on_faults
from rig.bench.iec61850.faults import inject_fault
from rig.bench.iec61850.goose import DisturbedShotError
from rig.bench.iec61850.port import Port, encode_pcap
from rig.bench.iec61850.sampled_values import StreamFrames, sample_streams
from rig.bench.iec61850.setup import BusSetup
from rig.bench.iec61850.shot import ShotPlayer
from rig.bench.iec61850.virtual import VirtualRelay
from rig.bench.interface import (
    BenchInfo,
    Response,
    TransportFault,
    reject_relay,
    requires_whole_shot,
    validate_group_index,
)
from rig.bench.proofs import ProofSection, list_unverified_output_pairs, list_unverified_signals
from rig.errors import InputError, RigError
from rig.events import Events
from rig.files import find_unused_path, write_atomically
from rig.outcome import CORRECT_OUTCOMES, evaluate_outputs
from rig.records.prefault import prepend_prefault
from rig.relay.interface import BuiltInRelay, HostRelay, RelayUnderTest
from rig.relay.table import Table
from rig.simulation.acquisition import compute_played_events

_logger = logging.getLogger(__name__)

MAX_PCAP_FILES = 100
_MIN_PROOF_PREFAULT_CYCLES = 2


def bind_setup(setup: BusSetup, relay: RelayUnderTest) -> BusSetup:
    """Return `setup` as it plays `relay`, or raise InputError if it cannot."""
    if setup.file.virtual:
        if not isinstance(relay, HostRelay):
            reject_relay(setup.path.stem, relay)
        return setup.complete_for_relay(relay)
    if not isinstance(relay, BuiltInRelay):
        raise InputError(
            f"{setup.path.name}: the relay is a black box, which takes no {relay.kind}. Omit --table and "
            f"--relay, or give --bench virtual-61850."
        )
    return setup


def sample_event(
    setup: BusSetup, relay: RelayUnderTest, event: Events
) -> tuple[Events, float, list[StreamFrames]]:
    """Return the one `event` as it is published, the duration of its added pre-fault, and its frames."""
    missing_s = setup.prefault_s - np.nan_to_num(event.inception_s.item(0))
    # Whole cycles keep the simulated relay's sampling instants where every other bench has them.
    assert setup.frequency_hz
    cycle_count = max(0, math.ceil(missing_s * setup.frequency_hz))
    lead_count = math.ceil(cycle_count * event.rate_hz / setup.frequency_hz)
    played = prepend_prefault(compute_played_events(event, relay.acquisition), lead_count)
    streams = sample_streams(
        setup, played.channels, played.waveforms[0], played.rate_hz, f"shot {event.number[0]}"
    )
    return played, lead_count / event.rate_hz, streams


class ProcessBusBench:
    """An open bench. `port` is None if the relay is simulated."""

    def __init__(self, name: str, setup: BusSetup, port: Port | None) -> None:
        self.name, self._unbound_setup, self._port = name, setup, port
        self._setup = setup
        self._relay: RelayUnderTest | None = None
        self._player = ShotPlayer(setup, port) if port else None
        self._pcap_count = 0

    def load(self, relay: RelayUnderTest) -> BenchInfo:
        setup = self._setup = bind_setup(self._unbound_setup, relay)
        self._relay, bus, virtual = relay, setup.file.process_bus, setup.file.virtual
        identities = {"device": "simulated IEC 61850 relay", "build": __version__}
        uncertainty_s = {}
        if virtual:
            clock = (
                "From the event's first sample to the GOOSE message, in virtual time. It includes the wait "
                f"for each frame and a receive buffer of {1e3 * virtual.buffer_s:g} ms, "
                "but no computing time."
            )
        else:
            identities = {"device": "black box", "interface": str(bus.interface), **self._list_unverified()}
            clock = (
                "From the nominal time of the event's first sample to the kernel's receive timestamp of the "
                "GOOSE message. It includes the wait for each frame, but no other delay of a merging unit. "
                "A shot with a late or lost frame was repeated."
            )
            uncertainty_s = {
                "frame lateness by kernel timestamps, at most": bus.max_lateness_s,
                "drivers, adapters and switches (assumed)": bus.link_latency_s,
            }
        if isinstance(relay, Table):
            identities["table_crc"] = f"{relay.crc:08x}"
        if setup.scl_identity:
            identities["SCL file"] = setup.scl_identity
        identities |= setup.describe_streams()
        for subscription in setup.subscriptions:
            for name, indices in subscription.members.items():
                identities[f"output {name}"] = f"{subscription.gocb_ref}, member {list(indices)}"
        return BenchInfo(
            name=self.name,
            simulated=virtual is not None,
            deterministic=virtual is not None,
            clock=clock,
            pacing="sampled-values",
            identities=identities,
            uncertainty_s=uncertainty_s,
            channels=relay.input_names if virtual else setup.signal_names,
            frequency_hz=setup.frequency_hz,
            outputs=setup.output_names,
        )

    def play(self, events: Events, *, group: int = 0, to_end: bool = False) -> Iterator[Response]:
        to_end = to_end or requires_whole_shot(self._setup.output_names, events)
        for index in range(len(events)):
            event = events[index : index + 1]
            try:
                response = self._play_event(event, group, to_end)
            except RigError:
                self._save_pcap(event, "rig_error")
                raise
            if self._setup.file.process_bus.pcap_directory:
                results = evaluate_outputs(
                    event.get_expectations(0), response.edges, event.inception_s.item(0), 0.0
                )
                if outcomes := [
                    item.outcome for item in results.values() if item.outcome not in CORRECT_OUTCOMES
                ]:
                    self._save_pcap(event, outcomes[0])
            yield response

    def play_with_fault(self, event: Events, fault: TransportFault, group: int) -> tuple[Response, bytes]:
        response = self._play_event(event, group, to_end=True, fault=fault)
        assert self._player
        return response, encode_pcap(self._player.frames)

    def recover_connection(self) -> None:
        """Forget the publishers' counters, which restart with the relay."""
        self._player = ShotPlayer(self._setup, self._port) if self._port else None

    def verify_trip_path(self) -> None:
        """Play the proofs. A simulated relay has none: it is built from the same streams and members."""
        raise_on_faults(*self.check_wiring())

    def check_publishers(self) -> Finding:
        """Wait for a valid message of every control block, without sending any frame."""
        assert self._player
        self._player.wait_for_publishers()
        return Finding("GOOSE", True, "every control block publishes, with a boolean for each output")

    def check_wiring(self) -> list[Finding]:
        proofs = enumerate(self._setup.file.proof, 1)
        findings = [
            finding for number, proof in proofs for finding in self._run_proof(f"proof {number}", proof)
        ]
        return findings + [Finding(names, None, text) for text, names in self._list_unverified().items()]

    def _list_unverified(self) -> dict[str, str]:
        proofs, setup = self._setup.file.proof, self._setup
        entries = {
            "signals whose subscription no proof shows": list_unverified_signals(proofs, setup.signal_names),
            "outputs that no proof distinguishes": list_unverified_output_pairs(proofs, setup.output_names),
        }
        return {text: ", ".join(names) for text, names in entries.items() if names and self._port}

    def _play_event(
        self, event: Events, group: int, to_end: bool, fault: TransportFault | None = None
    ) -> Response:
        relay, virtual_relay = self._relay, None
        if relay is None:
            raise InputError(f"{self.name}: load a relay before playing.")
        validate_group_index(relay, group)
        played, lead_s, streams = sample_event(self._setup, relay, event)
        if isinstance(relay, HostRelay):
            virtual_relay = VirtualRelay(self._setup, relay, group, played)
            self._player = ShotPlayer(self._setup, virtual_relay)
        streams = inject_fault(streams, fault, lead_s) if fault else streams
        response = self._play_streams(streams, lead_s, event.duration_s, to_end, f"Shot {event.number[0]}")
        return replace(response, clipped=bool(virtual_relay and virtual_relay.clipped))

    def _play_streams(
        self, streams: Sequence[StreamFrames], lead_s: float, duration_s: float, to_end: bool, label: str
    ) -> Response:
        """Play `streams` until an attempt has no late or lost frame."""
        assert self._player
        max_attempts, cause = self._setup.file.process_bus.max_attempts, ""
        for _ in range(max_attempts):
            try:
                return self._player.play_streams(streams, lead_s, duration_s, to_end)
            except DisturbedShotError as error:
                cause = str(error)
                _logger.info("%s is repeated: %s.", label, cause)
        raise RigError(
            f"{label} had a late or lost frame in each of {max_attempts} attempts. In the last, {cause}. "
            "Check the link, and give rig real-time priority (CAP_SYS_NICE) on an idle computer."
        )

    def _run_proof(self, label: str, proof: ProofSection) -> Iterator[Finding]:
        setup = self._setup
        assert setup.frequency_hz
        # No event has a shorter pre-fault, so a relay that has recovered for this one has for all.
        lead_count = math.ceil(
            max(setup.prefault_s, _MIN_PROOF_PREFAULT_CYCLES / setup.frequency_hz) * setup.rate_hz
        )
        waveforms = proof.compute_waveforms(setup.signal_names, setup.frequency_hz, setup.rate_hz, lead_count)
        streams = sample_streams(setup, setup.signal_names, waveforms, setup.rate_hz, label)
        edges = self._play_streams(streams, lead_count / setup.rate_hz, proof.duration_s, True, label).edges
        for name, expect in proof.expected.items():
            subject, closing = (
                f"{label} on {', '.join(proof.fault)}, output {name}",
                next(iter(edges[name]), None),
            )
            if closing is None and expect == "trip":
                causes = "the streams' addresses, smp_synch, prefault_s, the relay's test mode and LPHD.Sim"
                yield Finding(subject, False, f"stayed false. Check {causes}, and the member")
            elif closing is None:
                yield Finding(subject, True, "no trip, as expected")
            elif expect == "restrain" or closing.at_s < 0:
                yield Finding(
                    subject, False, "became true when it must restrain. Check the signals and the member"
                )
            else:
                yield Finding(subject, True, f"tripped after {closing.at_s * 1e3:.3f} ms")

    def _save_pcap(self, event: Events, outcome: str) -> None:
        """Write the last attempt's traffic to the bench file's pcap_directory, if it has one."""
        directory = self._setup.file.process_bus.pcap_directory
        if directory and self._player and self._relay and self._pcap_count < MAX_PCAP_FILES:
            self._pcap_count += 1
            relay_name = re.sub(r"[^\w.-]", "_", self._relay.name)[:40]
            path = self._setup.path.parent / directory / f"{relay_name}-shot-{event.number[0]}-{outcome}.pcap"
            write_atomically(find_unused_path(path), encode_pcap(self._player.frames))
