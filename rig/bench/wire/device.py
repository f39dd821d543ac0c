"""The host's interface to a device: one method for each request of docs/protocol.md."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.bench.wire import frames, protocol
from rig.bench.wire.link import Link, Reply
from rig.bench.wire.protocol import NEVER, Capability, Request, Result, State
from rig.errors import InputError, RigError
from rig.events import TRIP
from rig.files import validate_model
from rig.relay.boards import list_boards, require_fit
from rig.relay.layout import MAX_OUTPUTS
from rig.relay.table import Table
from rig.simulation.acquisition import Acquisition

#: The time that a device may take to validate a table.
_COMMIT_TIMEOUT_S = 1.0
_NON_ACQUISITION_KEYS = ("name", "build", "analog_inputs", "adc_bits", "outputs")


@dataclass(frozen=True)
class Identity:
    """The device's reply to HELLO."""

    version: int
    capabilities: int
    tick_hz: int
    clock_ppm: int
    table_bytes: int
    window: int
    queue_samples: int
    #: The `key=value` pairs, in the order received.
    attributes: Mapping[str, str]

    @property
    def name(self) -> str:
        return self.attributes["name"]

    @property
    def build(self) -> str:
        return self.attributes["build"]

    @property
    def analog_input_count(self) -> int:
        return int(self.attributes.get("analog_inputs", 0))

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs, by bit number. Without an edge log, only the trip can be observed."""
        if not self.capabilities & Capability.EDGES:
            return (TRIP,)
        return tuple(self.attributes.get("outputs", TRIP).split(","))

    def parse_acquisition(self) -> tuple[Acquisition, float]:
        """Return the acquisition chain and power frequency declared by a device with its own algorithm."""
        attributes = {
            key: value for key, value in self.attributes.items() if key not in _NON_ACQUISITION_KEYS
        }
        location = f"The identity of {self.name}"
        try:
            frequency_hz = float(attributes.pop("frequency_hz", ""))
        except ValueError:
            raise InputError(f"{location}: needs frequency_hz, as a number.") from None
        rate_fields = {key: attributes.pop(key) for key in ("rate_hz", "cutoff_hz") if key in attributes}
        return validate_model(Acquisition, rate_fields | {"full_scale": attributes}, location), frequency_hz


@dataclass(frozen=True)
class Status:
    """The device's status for the current shot. A sample index of `protocol.NEVER` means never."""

    state: int
    received: int
    taken: int
    trip_sample: int
    trip_ticks: int
    release_sample: int
    worst_ticks: int
    sync_sample: int
    sync_ticks: int
    digest: int
    table_crc: int
    overruns: int
    underruns: int
    last_class: int
    group: int
    tallies: tuple[int, ...]


class EdgeRecord(NamedTuple):
    """A change of a device's outputs, `ticks` after the instant of `sample`."""

    sample: int
    ticks: int
    #: Bit k is set if output k is closed after the change.
    outputs: int


def parse_edge_records(content: bytes) -> list[EdgeRecord]:
    return [
        EdgeRecord(sample, word % (1 << protocol.EDGE_TICK_BITS), word >> protocol.EDGE_TICK_BITS)
        for sample, word in frames.LAYOUTS["edge"].iter_unpack(content)
    ]


class EdgeOverflowError(RigError):
    """The device's edge log was full, and it dropped an edge."""


class RequestRejectedError(RigError):
    """The device answered with a result other than OK."""

    def __init__(self, result: int, message: str) -> None:
        super().__init__(result, message)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[1])


class Device:
    """A device on `link`.

    `clock` describes what its timer counts. `tick_hz` overrides the timer rate that it declares.
    """

    def __init__(self, link: Link, clock: str = "the device's own timer", tick_hz: int | None = None) -> None:
        self.link = link
        self.clock = clock
        self._tick_hz = tick_hz
        self._is_shot_started = False
        self._sent_sample_count = 0
        self._until_state = 0
        self._period_s = 0.0
        self._edge_records: list[EdgeRecord] = []
        self.identity = self.hello()

    def hello(self) -> Identity:
        """Send HELLO, and validate and return the device's identity."""
        fields, attribute_bytes = self._unpack_reply("identity", self._send_request(Request.HELLO))
        if not protocol.MIN_VERSION <= fields["version"] <= protocol.VERSION:
            raise RigError(
                f"{self.link.name}: the device speaks protocol version {fields['version']}, "
                f"but this rig speaks {protocol.MIN_VERSION} to {protocol.VERSION}. Run `rig flash`."
            )
        attributes = dict(
            pair.partition("=")[::2] for pair in attribute_bytes.decode("ascii", "replace").split()
        )
        fields["tick_hz"] = self._tick_hz or fields["tick_hz"]
        for key in ("name", "build", "tick_hz", "window"):
            if not (attributes.get(key) if key in ("name", "build") else fields[key]):
                raise RigError(f"{self.link.name}: the device's identity gives no {key}.")
        identity = Identity(**fields, attributes=attributes)
        names = identity.output_names
        if names[0] != TRIP or len(set(names)) != len(names) or not all(names) or len(names) > MAX_OUTPUTS:
            raise RigError(
                f"{self.link.name}: the device declares outputs={attributes['outputs']}. Expected up to "
                f"{MAX_OUTPUTS} distinct names, of which the first is {TRIP}."
            )
        self.identity = identity
        return identity

    def validate_table_fit(self, table: Table) -> None:
        """Raise InputError if `table` exceeds the device's memory, or a known board's sample period."""
        identity = self.identity
        if not identity.capabilities & Capability.TABLES:
            raise InputError(f"{identity.name} runs its own algorithm and takes no table. Leave out --table.")
        if len(table.output_names) > len(identity.output_names):
            raise InputError(
                f"The table {table.name} has the outputs {', '.join(table.output_names)}, but "
                f"{identity.name} (protocol version {identity.version}) has only "
                f"{', '.join(identity.output_names)}. Update the device with `rig flash`."
            )
        if board := list_boards().get(identity.name):
            require_fit(table, board)
        if len(table.image) > identity.table_bytes:
            raise InputError(
                f"The table {table.name} has {len(table.image):,} bytes and {identity.name} has room for "
                f"{identity.table_bytes:,}. Use fewer or shallower trees."
            )

    def load(self, table: Table) -> int:
        """Upload and activate `table`, and return the CRC that the device computed."""
        crc = self.load_image(table.image)
        if crc != table.crc:
            raise RigError(f"{self.link.name}: the table has CRC {table.crc:08x}, but {crc:08x} came back.")
        return crc

    def load_image(self, image: bytes) -> int:
        """Upload and commit `image`, and return its CRC. Raise RequestRejectedError if it is invalid."""
        # Reset the upload first: if the first frame were lost, an earlier upload's count would be accepted.
        self._send_request(Request.LOAD, frames.pack("load", offset=0))
        if reply := self.link.stream_content(Request.LOAD, image, window=self.identity.window):
            self._validate_reply(Request.LOAD, reply)
        return self._send_request(Request.COMMIT, busy_s=_COMMIT_TIMEOUT_S).ack_count

    def start(
        self, mode: int = 0, group: int = 0, period_ticks: int = NEVER, marker_sample: int = NEVER
    ) -> None:
        body = frames.pack(
            "start", mode=mode, group=group, period_ticks=period_ticks, marker_sample=marker_sample
        )
        self._send_request(Request.START, body)
        self._is_shot_started = True
        self._edge_records = []
        self._sent_sample_count = 0
        self._until_state = State.TRIP.value if mode & protocol.Mode.END_AT_TRIP else 0
        self._period_s = period_ticks / self.identity.tick_hz if mode & protocol.Mode.TIMED else 0.0

    def send_samples(self, codes: NDArray[np.int16]) -> None:
        """Send the shot's next `codes`, shaped (sample, input). With END_AT_TRIP, return at the trip."""
        sample_bytes = 2 * codes.shape[1]
        reply = self.link.stream_content(
            Request.SAMPLES,
            codes.astype("<i2", copy=False).tobytes(),
            window=self.identity.window,
            unit_bytes=sample_bytes,
            first=self._sent_sample_count,
            until_state=self._until_state,
            busy_s=self._period_s * frames.MAX_BODY_BYTES / sample_bytes,
        )
        if reply and not reply.state & self._until_state:
            self._validate_reply(Request.SAMPLES, reply)
        self._sent_sample_count += len(codes)

    def finish(self) -> Status:
        return self._parse_status(
            self._send_request(Request.FINISH, busy_s=self._period_s * self.identity.queue_samples)
        )

    def status(self) -> Status:
        return self._parse_status(self._send_request(Request.STATUS))

    def stop(self) -> None:
        self._is_shot_started = False
        self._send_request(Request.STOP)

    def read_edges(self) -> tuple[EdgeRecord, ...]:
        """Return the edge records since START, and free their space in the device's log.

        Raise EdgeOverflowError if the device dropped one.
        """
        records = self._edge_records
        while True:
            reply = self._send_request(Request.EDGES, frames.pack("edges", first=len(records)))
            if reply.state & State.EDGE_OVERFLOW:
                raise EdgeOverflowError(
                    f"{self.link.name}: the outputs changed faster than the host read them, and the "
                    f"device's edge log overflowed after {reply.ack_count:,} changes."
                )
            if len(records) == reply.ack_count and not reply.payload:
                return tuple(records)
            count, remainder = divmod(len(reply.payload), frames.LAYOUTS["edge"].size)
            if remainder or not 0 < count <= reply.ack_count - len(records):
                raise RigError(
                    f"{self.link.name}: the reply to EDGES from record {len(records):,} of "
                    f"{reply.ack_count:,} has {len(reply.payload)} bytes."
                )
            records += parse_edge_records(reply.payload)

    def switch_group(self, group: int, at_sample: int = 0) -> None:
        """Select the setting group `group` from sample `at_sample` on; by default from the next sample."""
        self._send_request(Request.GROUP, frames.pack("group", at_sample=at_sample, group=group))

    def probe(self, count: int = 2 * protocol.PROBE_FEATURES) -> NDArray[np.int16]:
        """Return the first `count` features of the last sample."""
        content = b""
        for first_index in range(0, count, protocol.PROBE_FEATURES):
            content += self._send_request(Request.PROBE, frames.pack("probe", first=first_index)).payload
        if len(content) < 2 * count:
            raise RigError(f"{self.link.name}: the device's reply to PROBE is too short.")
        return np.frombuffer(content, "<i2", count)

    def _send_request(self, request: Request, body: bytes = b"", busy_s: float = 0.0) -> Reply:
        return self._validate_reply(request, self.link.send_request(request, body, busy_s=busy_s))

    def _validate_reply(self, request: Request, reply: Reply) -> Reply:
        if reply.result == Result.NOT_RUNNING and self._is_shot_started:
            raise RequestRejectedError(
                reply.result,
                f"{self.link.name}: the device ended the shot before {request.name} (NOT_RUNNING). It does "
                "so when it receives no request for some seconds: the host was suspended or overloaded, or "
                "the link was interrupted.",
            )
        if reply.result != Result.OK:
            result_name = next((member.name for member in Result if member == reply.result), reply.result)
            raise RequestRejectedError(
                reply.result, f"{self.link.name}: the device refused {request.name}: {result_name}."
            )
        return reply

    def _unpack_reply(self, body_name: str, reply: Reply) -> tuple[dict[str, int], bytes]:
        try:
            return frames.unpack(body_name, reply.payload)
        except struct.error:
            raise RigError(f"{self.link.name}: the device's {body_name} is too short.") from None

    def _parse_status(self, reply: Reply) -> Status:
        fields, count_bytes = self._unpack_reply("status", reply)
        class_counts = struct.unpack_from(f"<{len(count_bytes) // 2}H", count_bytes)
        return Status(state=reply.state, received=reply.ack_count, **fields, tallies=class_counts)
