"""The frames that the bench sends, and its handling of those that it receives."""

import math
import struct

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rig.bench.catalogue import load_bench
from rig.errors import InputError, RigError

BENCH = """
frequency_hz = 50
[process_bus]
interface = "rig-absent0"
prefault_s = 0.04
max_attempts = 3
[[streams]]
sv_id = "RIG_MU0101"
app_id = "4000"
mac = "01-0C-CD-04-00-01"
signals = { ia = "ia", ib = "ib", ic = "ic", va = "va" }
[outputs]
trip = { gocb_ref = "LD/LLN0$GO$cb", app_id = 1, member = 0, conf_rev = 1 }
[[proof]]
fault = { ia = [2000, 0] }
"""
TRUE, FALSE = b"\x83\x01\x01", b"\x83\x01\x00"


def encode_tlv(tag, content):
    return bytes([tag, 0x82]) + len(content).to_bytes(2) + content


def build_goose(st_num, sq_num, all_data, *, ttl_ms=100, conf_rev=1, nds_com=0, reference=b"LD/LLN0$GO$cb"):
    numbers = [value.to_bytes(4) for value in (st_num, sq_num)]
    fields = [reference, ttl_ms.to_bytes(2), b"LD/LLN0$set", b"id", bytes(8), *numbers]
    fields += [b"\0", bytes([conf_rev]), bytes([nds_com]), b"\1"]
    content = b"".join(encode_tlv(0x80 + number, field) for number, field in enumerate(fields))
    apdu = encode_tlv(0x61, content + encode_tlv(0xAB, all_data))
    return bytes.fromhex("010ccd010001 020000000002 88b8") + struct.pack(">4H", 1, 8 + len(apdu), 0, 0) + apdu


def encode_frames(path, waveforms, rate_hz, first_smp_cnt=0):
    from rig.bench.iec61850.sampled_values import encode_schedule, sample_streams

    setup = load_bench(path).setup
    streams = sample_streams(setup, ("ia", "ib", "ic", "va"), waveforms, rate_hz, "the test")
    return encode_schedule(setup, streams, first_smp_cnt)


def test_frame_has_the_9_2le_layout_scales_and_marks(write_bench):
    waveforms = np.array([[1.0], [-2.0], [4.0], [10.0]]).repeat(30, axis=1)
    schedule = encode_frames(write_bench(BENCH), waveforms, 12_000, first_smp_cnt=3999)
    assert schedule.frames[0] == bytes.fromhex(
        "010ccd040001 020000000001 81008000 88ba 4000 006c 8000 0000"
        "6062 800101 a25d 305b 800a5249475f4d5530313031 82020f9f 830400000001 850102 8740"
        "000003e8 00000800 fffff830 00000800 00000fa0 00000800 00000bb8 00002800"
        "000003e8 00000800 00000000 00000800 00000000 00000800 000003e8 00002800"
    )
    assert b"\x82\x02\x00\x00\x83" in schedule.frames[1]


@pytest.mark.parametrize(
    ("profile", "frequency_hz", "rate_hz", "asdu_count"),
    [
        ("9-2LE", 50, 4000, 1),
        ("9-2LE", 60, 4800, 1),
        ("9-2LE-256", 50, 12_800, 8),
        ("9-2LE-256", 60, 15_360, 8),
        ("61869-9", 50, 4800, 2),
        ("61869-9", 60, 4800, 2),
        ("61869-9-14400", 60, 14_400, 6),
    ],
)
def test_profile_samples_a_sinusoid_in_phase(write_bench, profile, frequency_hz, rate_hz, asdu_count):
    from open61850 import sv

    text = BENCH.replace("= 50", f"= {frequency_hz}").replace("max_attempts = 3", f'profile = "{profile}"')
    waveform = 1000 * np.sin(2 * np.pi * frequency_hz * np.arange(481) / 12_000)
    schedule = encode_frames(write_bench(text), np.tile(waveform, (4, 1)), 12_000)
    asdus = [asdu for frame in schedule.frames for asdu in sv.decode_sv_frame(frame)[1].asdus]
    assert [asdu.smp_cnt for asdu in asdus] == list(range(len(schedule.frames) * asdu_count))
    assert np.diff(schedule.times_s) == pytest.approx(asdu_count / rate_hz)
    assert schedule.times_s[0] > (asdu_count - 1) / rate_hz
    indices = np.arange(rate_hz // 25 + 1)
    actual = [int.from_bytes(asdus[index].sample[:4], signed=True) / 1000 for index in indices]
    assert actual == pytest.approx(1000 * np.sin(2 * np.pi * frequency_hz * indices / rate_hz), abs=0.5)


@pytest.mark.parametrize("value", [2.2e6, math.nan])
def test_value_beyond_32_bits_is_rejected(write_bench, value):
    with pytest.raises(InputError, match="ia of RIG_MU0101 would peak"):
        encode_frames(write_bench(BENCH), np.full((4, 30), value), 12_000)


class ScriptedPort:
    """Each attempt is (GOOSE frames by time, lateness by time). Times count from the proof's inception."""

    def __init__(self, *attempts):
        self.attempts, self.time_s, self.is_idle, self.idle_count = list(attempts), 0.0, True, 0

    def get_time_s(self):
        return self.time_s

    def receive_frames(self):
        from open61850.capture import CapturedFrame

        self.time_s += 0.01
        if not self.is_idle:
            self.is_idle = self.time_s > self.end_s + 6
            return []
        self.idle_count += 1
        return [CapturedFrame(self.time_s, build_goose(1, 1000 + self.idle_count, FALSE, ttl_ms=200), False)]

    def publish_frames(self, schedule, start_s):
        from open61850.capture import CapturedFrame

        messages, lateness_s = self.attempts.pop(0)
        frames = [CapturedFrame(start_s + 0.04 + at_s, frame, False) for at_s, frame in messages]
        for at_s, frame in zip(schedule.times_s, schedule.frames, strict=True):
            if (late_s := lateness_s.get(math.floor((at_s - 0.04) * 4000), 0.0)) < math.inf:
                frames.append(CapturedFrame(start_s + at_s + late_s, frame, True))
        self.time_s = self.end_s = start_s + 0.3
        self.is_idle = bool(self.attempts)
        yield frames


def trip_at(at_s, st_num=2, sq_num=0):
    times_s = (at_s, 0.08, 0.15, 0.21)
    return [(time_s, build_goose(st_num, sq_num + index, TRUE)) for index, time_s in enumerate(times_s)]


@pytest.fixture
def play_proof(write_bench):
    def play(*attempts):
        from rig.bench.iec61850.bench import ProcessBusBench

        description, port = load_bench(write_bench(BENCH)), ScriptedPort(*attempts)
        bench = ProcessBusBench("bench", description.setup, port)
        bench.load(description.get_built_in_relay())
        finding = bench.check_wiring()[0]
        assert not port.attempts
        return finding

    return play


@pytest.mark.parametrize(
    "disturbed_attempt",
    [
        (trip_at(0.002), {4: 300e-6}),
        (trip_at(0.002), {4: math.inf}),
        (trip_at(0.002), {-100: 0.006}),
        (trip_at(0.002, sq_num=1), {}),
        (trip_at(0.002, st_num=4), {}),
    ],
    ids=["late", "lost", "stall in the pre-fault", "first message lost", "pulse lost"],
)
def test_disturbed_shot_is_repeated_and_never_scored(play_proof, disturbed_attempt):
    # Another frame content than the first attempt's, which would count as its duplicate.
    messages = [(at_s, frame.replace(b"id", b"ID")) for at_s, frame in trip_at(0.02)]
    assert (
        play_proof(disturbed_attempt, (messages, {4: 200e-6, -100: 0.001})).text == "tripped after 20.000 ms"
    )


def test_persistent_lateness_is_a_rig_error(play_proof):
    attempts = [
        ([(at_s, frame.replace(b"id", b"i%d" % k)) for at_s, frame in trip_at(0.02)], {4: 0.001})
        for k in range(3)
    ]
    with pytest.raises(RigError, match=r"each of 3 attempts.*1,000 us late"):
        play_proof(*attempts)


@pytest.mark.parametrize("times_s", [(), (0.0, 0.09, 0.18), (0.0, 0.15, 0.21)], ids=["none", "end", "gap"])
def test_goose_silence_is_a_rig_error(play_proof, times_s):
    with pytest.raises(RigError, match="GOOSE is silent"):
        play_proof(([(at_s, build_goose(1, index + 1, FALSE)) for index, at_s in enumerate(times_s)], {}))


def test_relay_that_ignores_the_streams_fails_its_proof(play_proof):
    finding = play_proof(([(0.07 * index, build_goose(1, index + 1, FALSE)) for index in range(4)], {}))
    assert finding.sound is False
    assert "LPHD.Sim" in finding.text


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (build_goose(1, 1, FALSE, conf_rev=2), "confRev 2, not 1"),
        (build_goose(1, 1, FALSE, nds_com=1), "needs commissioning"),
        (build_goose(1, 1, b"\x85\x01\x01"), "not a boolean"),
        (build_goose(1, 1, b""), "missing"),
    ],
    ids=["revision", "commissioning", "type", "missing"],
)
def test_other_goose_configuration_is_a_rig_error(play_proof, frame, message):
    with pytest.raises(RigError, match=message):
        play_proof(([(0.0, frame)], {}))


def test_duplicates_and_other_publishers_change_no_time(play_proof):
    messages = trip_at(0.02)
    messages.insert(2, (0.081, messages[0][1]))
    messages.insert(0, (0.01, build_goose(2, 0, TRUE, reference=b"LD/LLN0$GO$other")))
    assert play_proof((messages, {})).text == "tripped after 20.000 ms"


def nest_structures(depth):
    content = TRUE
    for _ in range(depth):
        content = encode_tlv(0xA2, content)
    return content


@st.composite
def mutate_frames(draw):
    all_data = draw(
        st.sampled_from([TRUE, FALSE]) | st.builds(encode_tlv, st.integers(0x80, 0xA2), st.binary())
    )
    frame = bytearray(build_goose(draw(st.integers(0, 3)), draw(st.integers(0, 2)), all_data))
    for _ in range(draw(st.integers(0, 3))):
        index = draw(st.integers(0, len(frame)))
        frame[index : index + draw(st.sampled_from([1, 1, 1, 0, 5]))] = draw(
            st.binary(min_size=1, max_size=1)
        )
    return bytes(frame[: draw(st.none() | st.integers(0, len(frame)))])


@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(mutate_frames() | st.binary(), max_size=4))
@example([build_goose(2, 0, nest_structures(depth)) for depth in (2000, 300)])
def test_any_received_frames_give_valid_changes_or_a_rig_error(frames):
    from rig.bench.iec61850.goose import GooseMonitor
    from rig.bench.iec61850.setup import Subscription

    monitor = GooseMonitor(Subscription("LD/LLN0$GO$cb", 1, None, 1, {"trip": (0,)}))
    try:
        for index, frame in enumerate([build_goose(1, 9, FALSE), *frames, build_goose(1, 10, FALSE)]):
            monitor.receive_frame(index / 1000, frame)
        _, changes = monitor.read_changes(0.0, (len(frames) + 1) / 1000)
    except RigError:
        return
    # The publisher's last message repeats its first state, so no frame in between can have been its change.
    assert changes == {"trip": []}
