"""Fixed sessions for the states and times that a random search seldom reaches. `Session` judges each step.

A scenario may read the session between its steps. A step that the device cannot take is left out.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.bench.wire.protocol import ANALOG_LEAD_SAMPLES, HOST_TIMEOUT_S, MIN_EDGE_LOG_RECORDS, NEVER
from rig.properties.programs import build_sign_table
from rig.properties.session import Session
from rig.properties.shot_clock import MAX_COUNT
from rig.properties.steps import Step
from rig.relay.layout import MAX_INPUTS, MAX_OUTPUTS

type Steps = Iterator[Step]
type Scenario = Callable[[Session], Steps]

_FINISH, _STOP = Step(action="finish"), Step(action="stop")
#: This many divisions take a microcontroller more than 65,535 ticks.
_SLOW_DIVISION_COUNT = 1000


def _upload(session: Session, input_count: int = 2, **options: Any) -> Steps:
    if session.accepts_tables:
        output_count = min(input_count, len(session.device.identity.output_names))
        yield Step(action="upload", table=build_sign_table(input_count, output_count, **options))


def _start(marker_sample: int = NEVER, **options: Any) -> Step:
    return Step(action="start", sample=marker_sample, **options)


def _wait(session: Session, seconds: float, **options: Any) -> Step:
    return Step(action="wait", ticks=session.convert_to_ticks(seconds), **options)


def _create_codes(session: Session, sample_count: int, run_length: int = 9) -> NDArray[np.int16]:
    """Return samples that are quiet at first, and then change a relay's outputs.

    A sign table's trip closes at sample `run_length`, and its outputs change about that often.
    """
    assert session.chain
    samples, inputs = np.ogrid[:sample_count, : len(session.chain.channels)]
    if not session.table:
        samples_per_cycle = session.chain.rate_hz / session.device.identity.parse_acquisition()[1]
        wave = 30_000 * np.sin(2 * np.pi * (samples / samples_per_cycle - inputs / 3))
        # The first three inputs are taken for currents, which rise, and the others for voltages, which fall.
        is_fault = samples % (8 * samples_per_cycle) >= run_length
        return np.where(is_fault == (inputs < 3), wave, wave / 50).astype(np.int16)
    magnitudes = np.random.default_rng(sample_count).integers(16, 32768, (sample_count, inputs.size))
    return np.where(
        samples // (run_length * (1 + 2 * (inputs > 0)) + inputs) % 2, magnitudes, -magnitudes
    ).astype(np.int16)


def _send(session: Session, sample_count: int, run_length: int = 9, action: Any = "send") -> Step:
    return Step(action=action, codes=_create_codes(session, sample_count, run_length))


def _repeat_level(session: Session, level: int, count: int) -> Step:
    assert session.chain
    return Step(action="send", codes=np.full((1, len(session.chain.channels)), level), repeat=count)


def _alternate_levels(session: Session, pair_count: int) -> Step:
    """Return a step in which every sample changes every output of a sign table."""
    assert session.chain
    codes = np.tile([[20_000], [-20_000]], len(session.chain.channels))
    return Step(action="send", codes=codes, repeat=pair_count)


def send_inert_requests(session: Session) -> Steps:
    """Invalid and repeated requests in each state of the device."""
    sent = set()

    def send_new_requests() -> Steps:
        for label, request in session.list_inert_requests().items():
            if (key := (request, session.shot is None)) not in sent:
                sent.add(key)
                yield Step(action="request", label=label)

    yield from send_new_requests()
    yield from _upload(session, MAX_INPUTS)
    yield from send_new_requests()
    yield from _upload(session, 3, group_count=2)
    for start in (_start(1), _start(1, timed=True), _start(1, analog=True)):
        yield from (start, _send(session, 12))
        yield from send_new_requests()
        yield from (_send(session, 12), _FINISH)


def time_stepped_decisions(session: Session) -> Steps:
    """The marker on the very sample that trips, so that the pins give that decision's true time."""
    for division_count in (0, _SLOW_DIVISION_COUNT):
        yield from _upload(session, MAX_OUTPUTS, division_count=division_count)
        yield from (_start(9), _send(session, 20 if division_count else 160))
        if session.status and session.status.trip_sample != NEVER:
            marker_sample = session.status.trip_sample
            yield from (_FINISH, _start(marker_sample, end_at_trip=True), _send(session, marker_sample + 5))
        yield _FINISH


def count_overruns(session: Session) -> Steps:
    """Periods just below, at and above the time of the slowest decision, and one far below it."""
    for input_count in (1, 2):
        yield from _upload(session, input_count, division_count=20)
        yield from (_start(), _alternate_levels(session, 3))
        assert session.status
        worst_ticks = session.status.worst_ticks
        for period_ticks in (
            worst_ticks - 1,
            worst_ticks,
            worst_ticks + 1,
            1,
            worst_ticks + (1 << 16),
            NEVER,
        ):
            yield from (_start(period_ticks=max(period_ticks, 1)), _alternate_levels(session, 3), _FINISH)


def pace_samples(session: Session) -> Steps:
    """Shots around the size of the queue, an underrun, and ends of a shot while its clock runs."""
    yield from _upload(session, group_count=2)
    queue_count, period_ticks = session.device.identity.queue_samples, session.min_period_ticks
    start = _start(20, timed=True, period_ticks=period_ticks)
    yield from (start, _FINISH, start, _send(session, 1), _FINISH)
    yield from (start, Step(action="switch", group=1, sample=30), _send(session, queue_count - 1, 20))
    yield from (Step(action="wait", ticks=10 * period_ticks), _FINISH)
    yield from (start, _send(session, queue_count, 20), Step(action="wait", ticks=20 * period_ticks))
    yield from (Step(action="wait", ticks=(queue_count + 300) * period_ticks), _send(session, 30), _FINISH)
    yield from (_start(3, timed=True, end_at_trip=True), _send(session, 2 * queue_count + 9), _FINISH)
    for end in (_STOP, _start(timed=True), *_upload(session), Step(action="reset")):
        yield from (start, _send(session, queue_count + 12), end, Step(action="wait", ticks=9 * period_ticks))


def overflow_queue(session: Session) -> Steps:
    """The widest samples, for more than the queue and a window of frames can hold."""
    yield from _upload(session, MAX_INPUTS)
    queue_count = session.device.identity.queue_samples
    yield from (_start(queue_count + 40, timed=True), _send(session, queue_count + 150, 40), _FINISH)


def convert_samples(session: Session) -> Steps:
    """Analog shots: each input, a sync edge before START and a second one, and the end at the trip."""
    analog_input_count = session.device.identity.analog_input_count
    for input_count in sorted({1, min(analog_input_count, MAX_INPUTS)} - {0}):
        yield from _upload(session, input_count)
        sync, period_ticks = _send(session, 1, action="convert"), session.min_period_ticks
        yield from (sync, _start(9, analog=True, period_ticks=period_ticks))
        yield from (Step(action="wait", ticks=50 * period_ticks), _send(session, 100, action="convert"), sync)
        yield from (Step(action="wait", ticks=200 * period_ticks), _FINISH)
    yield from (_start(0, analog=True, end_at_trip=True), _send(session, 60, action="convert"), _FINISH)
    yield from (_start(analog=True), _STOP, _send(session, 1, action="convert"), _wait(session, 0.05))
    yield from (_start(0), _send(session, 12), _FINISH)


def cross_timer_wrap(session: Session) -> Steps:
    """Shots in each pacing while the timer passes 2^31 and 2^32."""
    if not session.connection.emulator:
        return
    for boundary in (1 << 31, 1 << 32):
        yield from _upload(session)
        period_ticks = 4 * session.min_period_ticks if session.table else session.nominal_period_ticks
        lead_ticks = session.convert_to_ticks(0.005)
        yield Step(action="wrap", ticks=boundary - lead_ticks - 40 * period_ticks)
        yield from (_start(5, timed=True, period_ticks=period_ticks), _send(session, 100), _FINISH)
        # The boundary comes between the sync edge and the first sample.
        yield Step(action="wrap", ticks=boundary - 3 * lead_ticks)
        yield from (
            _start(5, analog=True, period_ticks=lead_ticks // 5),
            _send(session, 20, action="convert"),
        )
        yield from (_FINISH, Step(action="wrap", ticks=boundary - session.convert_to_ticks(1.5)))
        yield from (_start(0), _send(session, 12), _wait(session, HOST_TIMEOUT_S - 0.05))
        yield from (_STOP, Step(action="wrap", ticks=boundary - session.convert_to_ticks(1.5)))
        yield from (_start(0), _send(session, 12), _wait(session, HOST_TIMEOUT_S + 0.2))
        # Here it is likely to come within a decision.
        yield from _upload(session, division_count=_SLOW_DIVISION_COUNT)
        yield from (
            Step(action="wrap", ticks=boundary - lead_ticks),
            _start(0),
            _alternate_levels(session, 8),
        )
        yield _FINISH


def leave_host_silent(session: Session) -> Steps:
    """Silence for just under and over the host timeout in each pacing, with KEEP_ALIVE and with noise."""
    yield from _upload(session)
    margin_s = 1.5 * session.connection.latency_ticks / session.device.identity.tick_hz
    under_s, over_s = HOST_TIMEOUT_S - margin_s, HOST_TIMEOUT_S + 0.1 + margin_s
    yield from (_start(0), _send(session, 12), _wait(session, under_s))
    if session.device.identity.version > 1:
        yield _wait(session, 2 * under_s, keep_alive=True)
    yield from (_wait(session, over_s, content=b"\x09noise\0"), Step(action="request", label="SAMPLES"))
    yield from (_start(0, timed=True), _send(session, 12), _wait(session, over_s))
    yield from (_start(0, analog=True), _wait(session, over_s), _send(session, 1, action="convert"))
    if session.table:
        period_ticks, queue_count = session.convert_to_ticks(0.01), session.device.identity.queue_samples
        yield from (_start(0, timed=True, period_ticks=period_ticks), _repeat_level(session, 9, queue_count))
        yield from (_wait(session, over_s), _start(0, analog=True, period_ticks=period_ticks))
        yield from (_send(session, 12, action="convert"), _wait(session, over_s))


def use_long_periods(session: Session) -> Steps:
    """Periods that outlast a watchdog or the host timeout, in sum or alone."""
    if not session.accepts_tables:
        return
    yield from _upload(session)
    period_ticks = session.convert_to_ticks(3 / (ANALOG_LEAD_SAMPLES + 8))
    yield from (_start(1, analog=True, period_ticks=period_ticks), _send(session, 6, 1, "convert"), _FINISH)
    # A gateware simulator computes every cycle while a reply is held back.
    if session.connection.microcontroller or not session.connection.emulator:
        period_ticks = session.convert_to_ticks(0.7)
        yield from (_start(1, timed=True, period_ticks=period_ticks), _send(session, 9, 1), _FINISH)


def fall_behind_clock(session: Session) -> Steps:
    """A clock that is too fast for the device: ever later decisions, and underruns until they saturate."""
    yield from _upload(session, 1, division_count=_SLOW_DIVISION_COUNT)
    queue_count = session.device.identity.queue_samples
    yield from (_start(0, timed=True, period_ticks=1), _send(session, 20), _FINISH)
    if session.connection.microcontroller:
        # The last decisions are later than an edge record can tell.
        yield from (_start(0, timed=True, period_ticks=1), _send(session, 300, 280), _FINISH)
    yield from _upload(session, 1)
    yield from (_start(3, analog=True, period_ticks=2), _send(session, 1, action="convert"), _FINISH)
    yield from (_start(timed=True, period_ticks=1), _repeat_level(session, -9, queue_count))
    for _ in range(30):
        is_saturated = session.status and session.status.underruns == MAX_COUNT
        yield _wait(session, 0.01 if is_saturated else 0.04)
        if is_saturated:
            break
    yield from (_send(session, 20), _FINISH)


def fill_edge_log(session: Session) -> Steps:
    """As many edges as the log must hold, again and again, and then far more."""
    yield from _upload(session, 1)
    yield _start()
    yield from (_alternate_levels(session, MIN_EDGE_LOG_RECORDS // 2) for _ in range(5))
    for pair_count in (33, 64, 65, 140):
        yield from (_start(), _alternate_levels(session, pair_count), _FINISH)
    yield from (_start(), _send(session, 12), _FINISH)


def answer_during_shot(session: Session) -> Steps:
    """The longest replies while the clock runs at its shortest period. No sample may be late."""
    yield from _upload(session, min(session.device.identity.analog_input_count or 1, MAX_INPUTS))
    codes = _alternate_levels(session, 30).model_copy(update={"action": "convert"})
    for offset in range(0, 500, 100):
        yield from (_start(analog=True, period_ticks=session.min_period_ticks + offset), codes)
        yield from (Step(action="request", label="HELLO"), _FINISH)


def play_long_shot(session: Session) -> Steps:
    """More samples than 16 bits count, with every event of a shot after them."""
    if session.connection.has_slow_link:
        return
    yield from _upload(session, group_count=2, release=3)
    yield _start(MAX_COUNT + 30, period_ticks=1)
    yield from (
        Step(action="switch", group=1, sample=MAX_COUNT + 50),
        _repeat_level(session, -9, MAX_COUNT - 5),
    )
    yield from (_repeat_level(session, -9, 20), _send(session, 200))
    if session.shot:
        yield Step(action="request", label="SAMPLES from 0")
    yield _FINISH


def count_long_votes(session: Session) -> Steps:
    """The largest counts of confirming, releasing and settling samples, which 8 or 16 bits must not wrap."""
    if not session.accepts_tables:
        return
    yield from _upload(session, 1, confirm=257, release=256, settle=258)
    yield from (_start(), _repeat_level(session, 9, 514), _repeat_level(session, 9, 1))
    yield from (_repeat_level(session, -9, 255), _repeat_level(session, -9, 1), _FINISH)
    if session.connection.has_slow_link:
        return
    yield from _upload(session, 1, confirm=MAX_COUNT, release=0)
    yield from (_start(), _repeat_level(session, 9, MAX_COUNT - 1), _repeat_level(session, 9, 300), _FINISH)


#: The cheapest come first, so that most faults are found soon.
SCENARIOS: tuple[Scenario, ...] = (
    time_stepped_decisions,
    count_overruns,
    convert_samples,
    pace_samples,
    send_inert_requests,
    fill_edge_log,
    answer_during_shot,
    use_long_periods,
    leave_host_silent,
    overflow_queue,
    cross_timer_wrap,
    play_long_shot,
    fall_behind_clock,
    count_long_votes,
)
