"""The bench with no device: the host executes the relay."""

from collections.abc import Iterator

from rig import __version__
from rig.bench.interface import BenchInfo, Response, reject_relay, requires_whole_shot, validate_group_index
from rig.errors import InputError
from rig.events import TRIP, Events, find_edges
from rig.relay.interface import HostRelay, RelayUnderTest
from rig.relay.table import Table


class ReferenceBench:
    def __init__(self, name: str = "reference") -> None:
        self.name = name
        self.relay: HostRelay | None = None

    def load(self, relay: RelayUnderTest) -> BenchInfo:
        if not isinstance(relay, HostRelay):
            reject_relay(self.name, relay)
        self.relay = relay
        identities = {"device": "host reference", "build": __version__}
        if isinstance(relay, Table):
            identities["table_crc"] = f"{relay.crc:08x}"
        return BenchInfo(
            name=self.name,
            simulated=True,
            deterministic=True,
            clock="The time of the tripping sample, on the host's reference execution. "
            "It includes no computing time.",
            pacing="stepped",
            identities=identities,
            channels=relay.input_names,
            frequency_hz=relay.frequency_hz,
            outputs=relay.output_names,
        )

    def play(self, events: Events, *, group: int = 0, to_end: bool = False) -> Iterator[Response]:
        relay = self.relay
        if relay is None:
            raise InputError(f"{self.name}: load a relay before playing.")
        validate_group_index(relay, group)
        to_end = to_end or requires_whole_shot(relay.output_names, events)
        samples, rate_hz = relay.acquisition.sample_events(events), relay.acquisition.rate_hz
        for trace, clipped in zip(
            relay.process_shots(samples.codes, group, until_trip=not to_end),
            samples.clipped.tolist(),
            strict=True,
        ):
            edges = {name: find_edges(is_closed, rate_hz) for name, is_closed in trace.outputs.items()}
            sample_count, observed_s = samples.codes.shape[1], events.duration_s
            if edges[TRIP] and not to_end:
                trip = edges[TRIP][0]
                edges, sample_count, observed_s = {TRIP: (trip,)}, (trip.sample or 0) + 1, trip.at_s
            yield Response(edges, observed_s, trace.count_classes(sample_count), clipped)

    def recover_connection(self) -> None:
        """Do nothing: this bench has no link."""

    def verify_trip_path(self) -> None:
        """Do nothing: the host reads each decision directly."""
