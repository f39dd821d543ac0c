"""The requests and assertions that conformance checks are written with."""

from functools import cache

import numpy as np

from rig.bench.wire import frames
from rig.bench.wire.frames import Frame
from rig.bench.wire.link import REPLY_TIMEOUT_S, Reply
from rig.bench.wire.protocol import (
    NEVER,
    Capability,
    Request,
    Result,
)
from rig.properties.connection import FaultyConnection
from rig.properties.tables import build_table
from rig.properties.violations import ViolationError, assert_equal
from rig.relay import layout
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.program import Program
from rig.relay.table import SettingGroup, Table

_DRAIN_COUNT = 3


@cache
def build_test_table(output_count: int = 1) -> Table:
    """Return a table with two inputs that trips on the first sample whose first input is above 1,000.

    Its other outputs are closed while that input is positive.
    """
    code = np.array([(Op.INPUT, 0, 0, 0, 0), (Op.OUTPUT, 0, 0, 0, 1)], layout.INSTRUCTION)
    ensemble = Ensemble.from_nodes([Split(0, 1000, Leaf({}), Leaf({1: 1}))], (0, 0))
    return build_table(
        Program(code, 0, 2, 1), [SettingGroup(ensemble)], output_features=[0] * (output_count - 1)
    )


class Checker:
    """Sends requests to a device, and raises ViolationError for `rule` on an unexpected reply."""

    def __init__(self, connection: FaultyConnection, rule: str) -> None:
        self.connection, self.device, self.rule = connection, connection.device, rule
        self.identity = connection.device.identity
        self.accepts_tables = bool(self.identity.capabilities & Capability.TABLES)

    def assert_true(self, condition: object, finding: str) -> None:
        if not condition:
            raise ViolationError(self.rule, f"{finding}.")

    def assert_equal(self, quantity: str, actual: object, expected: object) -> None:
        assert_equal(self.rule, quantity, actual, expected)

    def assert_reply(self, request: int, body: bytes, result: Result, count: int | None = None) -> Reply:
        """Send `request` with `body`, and assert that the reply has `result` and, if given, `count`."""
        reply = self.device.link.send_request(request, body, busy_s=REPLY_TIMEOUT_S)
        request_text = f"{getattr(request, 'name', f'type {request}')} with the body [{body[:12].hex(' ')}]"
        actual_result = next((member.name for member in Result if member == reply.result), reply.result)
        self.assert_equal(f"the result of {request_text}", actual_result, result.name)
        if count is not None:
            self.assert_equal(f"the count in the reply to {request_text}", reply.ack_count, count)
        return reply

    def load_relay(self) -> int:
        """Load the test table if the device accepts tables, and return its number of inputs."""
        if self.accepts_tables:
            self.device.load(build_test_table())
        chain = (
            build_test_table().acquisition if self.accepts_tables else self.identity.parse_acquisition()[0]
        )
        self.period_ticks = round(self.identity.tick_hz / chain.rate_hz)
        return len(chain.channels)

    def start_shot(self, result: Result = Result.OK, mode: int = 0, group: int = 0) -> Reply:
        period_ticks = self.identity.tick_hz // 1000
        body = frames.pack("start", mode=mode, group=group, period_ticks=period_ticks, marker_sample=NEVER)
        return self.assert_reply(Request.START, body, result)

    def exchange_bytes(self, content: bytes) -> list[Frame]:
        """Write `content` to the port, and return the frames received."""
        self.connection.port.write(frames.DELIMITER + content)
        return frames.Decoder().feed(b"".join(self.connection.drain_input() for _ in range(_DRAIN_COUNT)))
