"""The edges of each output in one shot, from a device's edge log or its status."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rig.bench.wire.device import Device, EdgeRecord, Status
from rig.bench.wire.protocol import EDGE_TICK_BITS, NEVER, Capability
from rig.errors import RigError


class DeviceEdge(NamedTuple):
    output_index: int
    is_rising: bool
    sample: int
    #: From the sample's instant to the pin.
    ticks: int


class ShotEdges(NamedTuple):
    edges: tuple[DeviceEdge, ...]
    #: No edge is missing among this many samples.
    observed_sample_count: int


def read_shot_edges(device: Device, status: Status, output_count: int) -> ShotEdges:
    """Return the edges of the first `output_count` outputs, in the samples that `status` covers."""
    is_status_complete = output_count == 1 and status.release_sample == NEVER
    if is_status_complete or not device.identity.capabilities & Capability.EDGES:
        records = [
            EdgeRecord(status.trip_sample, status.trip_ticks, 1),
            EdgeRecord(status.release_sample, 0, 0),
        ]
        edges = _split_records([record for record in records if record.sample != NEVER], 1)
        # The status has no edge after the first release.
        return ShotEdges(tuple(edges), min(status.taken, status.release_sample + 1))

    if status.worst_ticks >> EDGE_TICK_BITS:
        raise RigError(
            f"{device.link.name}: a decision took {status.worst_ticks:,} ticks, and an edge record holds "
            f"at most {(1 << EDGE_TICK_BITS) - 1:,}."
        )
    records = [record for record in device.read_edges() if record.sample < status.taken]
    logged_trip_sample = next((record.sample for record in records if record.outputs & 1), NEVER)
    if logged_trip_sample != status.trip_sample < status.taken:
        raise RigError(
            f"{device.link.name}: its status has a trip at sample {status.trip_sample:,}, "
            "but its edge log does not."
        )
    return ShotEdges(tuple(_split_records(records, output_count)), status.taken)


def _split_records(records: Sequence[EdgeRecord], output_count: int) -> Iterator[DeviceEdge]:
    previous_outputs = 0
    for sample, ticks, outputs in records:
        for index in range(output_count):
            if (outputs ^ previous_outputs) >> index & 1:
                yield DeviceEdge(index, bool(outputs >> index & 1), sample, ticks)
        previous_outputs = outputs
