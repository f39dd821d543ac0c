"""The state machine that sends a device requests in any order, in every pacing, and with link faults."""

from typing import TYPE_CHECKING, Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from numpy.typing import NDArray

from rig.bench.wire.protocol import HOST_TIMEOUT_S
from rig.properties.cable import link_faults
from rig.properties.flaws import corrupt_images
from rig.properties.session import Session
from rig.properties.shot_clock import MAX_COUNT
from rig.properties.steps import Step
from rig.properties.streams import streams
from rig.properties.tables import tables, tables_for
from rig.relay.layout import MAX_INPUTS
from rig.relay.table import Table

if TYPE_CHECKING:
    from rig.properties.firmware import DeviceSearch

#: Without a fault, a step is checked more strictly.
_FAULTS, _ONE_FAULT = (link_faults(0) | link_faults(count) for count in (3, 1))


@st.composite
def draw_table_and_codes(
    draw: st.DrawFn, session: Session, user_table: Table | None, max_samples: int
) -> tuple[Any, NDArray[np.int16]]:
    """Draw a table that fits the device, or None if it accepts none, and up to `max_samples` samples."""
    source = draw(st.sampled_from(["close", "close", "small", "close", "close", "close", "small", "own"]))
    if user_table and source == "own":
        samples_per_cycle = user_table.acquisition.rate_hz / user_table.frequency_hz
        return user_table, draw(streams(user_table.program.input_count, max_samples, samples_per_cycle))
    if not session.accepts_tables:
        chain, frequency_hz = session.device.identity.parse_acquisition()
        return None, draw(streams(len(chain.channels), max_samples, chain.rate_hz / frequency_hz))
    codes = draw(streams(draw(st.integers(1, 3) | st.integers(1, MAX_INPUTS)), max_samples))
    max_outputs = len(session.device.identity.output_names)
    table = draw(
        tables(codes.shape[1], max_outputs=max_outputs)
        if source == "small"
        else tables_for(codes, max_outputs)
    )
    hypothesis.assume(session.can_load(table))
    return table, codes


def group_index_strategy(table: Table | None) -> st.SearchStrategy[int]:
    return st.integers(0, len(table.groups) - 1 if table else 0)


def _accepts_tables(machine: DeviceMachine) -> bool:
    return machine.session.accepts_tables


def _is_shot_running(machine: DeviceMachine) -> bool:
    return machine.session.shot is not None


class DeviceMachine(RuleBasedStateMachine):
    """`Session` compares the device with its model after every step."""

    def __init__(self, search: DeviceSearch) -> None:
        super().__init__()
        self.search, self.session = search, search.start_session()

    def execute_step(self, action: Any, **fields: Any) -> None:
        step, shot = Step(action=action, **fields), self.session.shot
        # A fault costs seconds of retries, and a fast converter takes as long to emulate as a whole search.
        if step.faults and shot and shot.model.start.analog and shot.model.start.period_ticks:
            step = step.model_copy(update={"faults": []})
        if self.session.can_execute(step):
            with self.search.capture_violation(self.session):
                self.session.execute_step(step)

    def teardown(self) -> None:
        self.search.end_session(self.session)

    @initialize(data=st.data())
    def start_first_shot(self, data: st.DataObject) -> None:
        # Most faults need a shot under way, which rules in a random order would seldom reach.
        self.table, self.codes = data.draw(draw_table_and_codes(self.session, None, 60))
        if self.table:
            self.execute_step("upload", table=self.table)
        self._start_shot(data, [])

    @precondition(_accepts_tables)
    @rule(data=st.data(), faults=_FAULTS, another=st.booleans())
    def upload_table(self, data: st.DataObject, faults: Any, another: bool) -> None:
        if another:
            self.table, self.codes = data.draw(draw_table_and_codes(self.session, self.search.table, 60))
        self.execute_step("upload", table=self.table, faults=faults)

    @precondition(_accepts_tables)
    @rule(data=st.data(), faults=_ONE_FAULT, committed=st.booleans())
    def upload_unusable_image(self, data: st.DataObject, faults: Any, committed: bool) -> None:
        if committed:
            defect, image = data.draw(corrupt_images(self.table))
            self.execute_step("corrupt", content=image, label=defect, faults=faults)
        else:
            words = data.draw(st.integers(1, len(self.table.image) // 4))
            self.execute_step("abandon", content=self.table.image[: 4 * words], faults=faults)

    @precondition(lambda machine: machine.session.chain is not None)
    @rule(data=st.data(), faults=_ONE_FAULT)
    def start_shot(self, data: st.DataObject, faults: Any) -> None:
        self._start_shot(data, faults)

    def _start_shot(self, data: st.DataObject, faults: Any) -> None:
        session = self.session
        pacing = data.draw(st.sampled_from([{}, {"timed": True}, {"analog": True}, {}]))
        min_ticks = session.min_period_ticks
        periods = st.none() | st.integers(min_ticks, 2 * min_ticks) | st.integers(1, min_ticks)
        self.execute_step(
            "start",
            group=data.draw(group_index_strategy(session.table)),
            sample=data.draw(st.integers(0, 40)),
            end_at_trip=data.draw(st.sampled_from([False, False, True])),
            period_ticks=data.draw(periods),
            faults=faults,
            **pacing,
        )
        if session.shot:
            self._stream_samples(data, [])

    @precondition(_is_shot_running)
    @rule(data=st.data(), faults=_FAULTS, finish=st.booleans())
    def stream_samples(self, data: st.DataObject, faults: Any, finish: bool) -> None:
        self._stream_samples(data, faults)
        if finish:
            self.execute_step("finish", faults=data.draw(_ONE_FAULT))

    def _stream_samples(self, data: st.DataObject, faults: Any) -> None:
        session = self.session
        assert session.shot
        model, input_count = session.shot.model, session.shot.model.codes.shape[1]
        matching_codes = st.just(self.codes) if self.codes.shape[1] == input_count else st.nothing()
        codes = data.draw(matching_codes | streams(input_count, 40))
        if model.start.analog:
            self.execute_step("convert", codes=codes if session.shot.clock.is_sustainable else codes[:1])
            return
        # A timed shot needs a full queue to start its clock.
        queue_count = session.device.identity.queue_samples
        sample_counts = [1, queue_count] if model.start.timed else [1] * 40 + [queue_count] * 10
        if session.connection.microcontroller and not model.start.timed and codes.size <= 4 and not faults:
            sample_counts.append(MAX_COUNT)
        repeat = -(-data.draw(st.sampled_from(sample_counts)) // len(codes))
        self.execute_step("send", codes=codes, repeat=repeat, faults=faults)

    @precondition(lambda machine: _is_shot_running(machine) and _accepts_tables(machine))
    @rule(data=st.data(), faults=_ONE_FAULT, at=st.integers(0, 80))
    def switch_group(self, data: st.DataObject, faults: Any, at: int) -> None:
        group = data.draw(group_index_strategy(self.session.table))
        self.execute_step("switch", group=group, sample=at, faults=faults)

    @precondition(_is_shot_running)
    @rule(
        period_count=st.integers(1, 200),
        is_silent=st.sampled_from([False, False, True]),
        keep_alive=st.booleans(),
    )
    def wait(self, period_count: int, is_silent: bool, keep_alive: bool) -> None:
        session = self.session
        assert session.shot
        clock = session.shot.clock
        ticks = period_count * max(clock.period_ticks, session.min_period_ticks)
        if is_silent and session.connection.emulator and not clock.origin:
            ticks = session.convert_to_ticks(HOST_TIMEOUT_S * (0.9 + period_count / 150))
        self.execute_step("wait", ticks=ticks, keep_alive=keep_alive and session.device.identity.version > 1)

    @precondition(lambda machine: machine.session.chain is not None and not _is_shot_running(machine))
    @rule(data=st.data(), boundary=st.sampled_from([1 << 31, 1 << 32]), lead_ms=st.integers(1, 60))
    def cross_timer_wrap(self, data: st.DataObject, boundary: int, lead_ms: int) -> None:
        self.execute_step("wrap", ticks=boundary - self.session.convert_to_ticks(lead_ms / 1000))
        self._start_shot(data, [])

    @rule(data=st.data(), faults=_ONE_FAULT)
    def send_inert_request(self, data: st.DataObject, faults: Any) -> None:
        label = data.draw(st.sampled_from(list(self.session.list_inert_requests())))
        self.execute_step("request", label=label, faults=faults)

    @rule(action=st.sampled_from(["stop", "reconnect", "reset"]))
    def interrupt_session(self, action: str) -> None:
        self.execute_step(action)

    @rule(content=st.binary(min_size=1, max_size=12), times=st.sampled_from([1, 30, 100]))
    def send_noise(self, content: bytes, times: int) -> None:
        self.execute_step("noise", content=content * times)
