"""The simulated IEC 61850 relay: a subscriber, any relay that the host executes, and a GOOSE publisher.

It sees an event's signals only as frames, and runs in virtual time.
"""

import math
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from open61850 import data, goose, sv
from open61850.capture import CapturedFrame

from rig.bench.iec61850.sampled_values import (
    ASDU_TYPE,
    QUALITY_VALIDITY_MASK,
    UNITS_PER_COUNT,
    Schedule,
    compute_departure_s,
)
from rig.bench.iec61850.sections import SLOTS, VirtualSection
from rig.bench.iec61850.setup import BusSetup, Subscription
from rig.events import Events
from rig.relay.interface import HostRelay

_HEARTBEAT_S = 0.5
_TIME_ALLOWED_TO_LIVE_MS = 1500
_SOURCE_MAC, _DEFAULT_MAC = "02:00:00:00:00:02", "01:0c:cd:01:00:01"


class _ReceivedStream(NamedTuple):
    #: (sample, slot) in primary amperes and volts.
    values: NDArray[np.float64]
    #: The number of samples before the first that must not be used.
    usable_count: int


class _Arrivals(NamedTuple):
    """The ASDUs of one stream, in order of arrival."""

    times_s: NDArray[np.float64]
    #: Of `ASDU_TYPE`.
    asdus: NDArray[np.void]


def _find_variable_bytes(frame: bytes, pdu: sv.SvPDU) -> NDArray[np.bool_]:
    """Return a mask of the bytes of `frame`, which decodes to `pdu`, that hold the fields of `ASDU_TYPE`."""
    inverted_asdus = [
        replace(
            asdu,
            smp_cnt=asdu.smp_cnt ^ 0xFFFF,
            smp_synch=asdu.smp_synch ^ 0xFF,
            sample=bytes(byte ^ 0xFF for byte in asdu.sample),
        )
        for asdu in pdu.asdus
    ]
    inverted_frame = frame.replace(sv.encode_sv_pdu(pdu), sv.encode_sv_pdu(sv.SvPDU(inverted_asdus)))
    return np.frombuffer(frame, np.uint8) != np.frombuffer(inverted_frame, np.uint8)


def decode_streams(schedule: Schedule) -> dict[str, _Arrivals]:
    """Return the ASDUs in `schedule` by svID.

    The library decodes one frame of each stream. The others differ from it only in the fields of `ASDU_TYPE`.
    """
    lengths, streams = np.array([len(frame) for frame in schedule.frames]), {}
    for length in np.unique(lengths).tolist():
        indices = np.flatnonzero(lengths == length)
        content = b"".join([schedule.frames[index] for index in indices.tolist()])
        matrix, times_s = np.frombuffer(content, np.uint8).reshape(-1, length), schedule.times_s[indices]
        while len(matrix):
            decoded = sv.decode_sv_frame(frame := matrix[0].tobytes())
            assert decoded
            pdu = decoded[1]
            is_variable = _find_variable_bytes(frame, pdu)
            is_member = ((matrix == matrix[0]) | is_variable).all(axis=1)
            asdus = np.frombuffer(matrix[is_member].compress(is_variable, axis=1).tobytes(), ASDU_TYPE)
            streams[pdu.asdus[0].sv_id] = _Arrivals(times_s[is_member].repeat(len(pdu.asdus)), asdus)
            matrix, times_s = matrix[~is_member], times_s[~is_member]
    return streams


def _receive_stream(
    arrivals: _Arrivals | None,
    first_smp_cnt: int,
    deadlines_s: NDArray[np.float64],
    rate_hz: int,
    settings: VirtualSection,
) -> _ReceivedStream:
    """Return one sample for each of `deadlines_s` from `arrivals`. Times count from the first sample."""
    sample_count = len(deadlines_s)
    if not arrivals:
        return _ReceivedStream(np.zeros((sample_count, len(SLOTS))), 0)
    times_s, asdus = arrivals
    channels, counts, synchs = asdus["channels"], asdus["smp_cnt"].astype(np.int64), asdus["smp_synch"]
    values = channels["value"] * UNITS_PER_COUNT
    if not settings.supervision:
        # Each step takes the next sample in the queue, or repeats the last one while the queue is empty.
        steps = np.arange(sample_count)
        newest = np.searchsorted(times_s, deadlines_s, side="right") - 1
        taken = steps + np.minimum.accumulate(np.minimum(newest - steps, 0))
        return _ReceivedStream(values[taken.clip(0)], sample_count)

    # smpCnt wraps each second. The time of arrival gives the second.
    indices = counts - first_smp_cnt
    indices = (indices + rate_hz * np.rint(times_s - indices / rate_hz)).astype(np.int64)
    is_in_time = (indices >= 0) & (indices < sample_count)
    is_in_time &= times_s <= deadlines_s[indices.clip(0, sample_count - 1)]
    received, rows = np.unique(indices[is_in_time], return_index=True)
    if not len(received):
        return _ReceivedStream(np.zeros((sample_count, len(SLOTS))), 0)
    rows = np.flatnonzero(is_in_time)[rows]
    is_invalid = (channels["quality"][rows] & QUALITY_VALIDITY_MASK).any(axis=1) | (synchs[rows] == 0)
    bounds = np.concatenate([[-1], received, [sample_count]])
    gap_starts = bounds[:-1][np.diff(bounds) - 1 > settings.max_gap_s * rate_hz + 1e-9] + 1
    aligned = np.stack([np.interp(np.arange(sample_count), received, column) for column in values[rows].T], 1)
    return _ReceivedStream(aligned, int(min([sample_count, *received[is_invalid], *gap_starts])))


def _build_all_data(states: Mapping[tuple[int, ...], bool]) -> list[Any]:
    """Return a data set with each of `states` at its indices, and false in all other positions."""
    members: list[Any] = []
    for index in range(max(indices[0] for indices in states) + 1):
        nested = {indices[1:]: state for indices, state in states.items() if indices[0] == index}
        is_structure = nested and () not in nested
        members.append(
            data.StructureData(_build_all_data(nested))
            if is_structure
            else data.BoolData(nested.get((), False))
        )
    return members


class _GoosePublisher:
    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._states = dict.fromkeys(subscription.members, False)
        self._st_num, self._sq_num, self._changed_s = 1, 0, 0.0

    def publish_states(self, time_s: float, states: Mapping[str, bool]) -> CapturedFrame:
        subscription = self._subscription
        new_states = {name: states.get(name, False) for name in subscription.members}
        self._sq_num += 1
        if new_states != self._states:
            self._states, self._st_num, self._sq_num, self._changed_s = (
                new_states,
                self._st_num + 1,
                0,
                time_s,
            )
        all_data = _build_all_data({subscription.members[name]: state for name, state in new_states.items()})
        pdu = goose.GoosePDU(
            gocb_ref=subscription.gocb_ref,
            time_allowed_to_live=_TIME_ALLOWED_TO_LIVE_MS,
            dat_set=f"{subscription.gocb_ref.partition('$')[0]}$Outputs",
            go_id=None,
            timestamp=datetime.fromtimestamp(self._changed_s, UTC),
            st_num=self._st_num,
            sq_num=self._sq_num,
            simulation=False,
            conf_rev=1 if subscription.conf_rev is None else subscription.conf_rev,
            nds_com=False,
            num_dat_set_entries=len(all_data),
            all_data=all_data,
        )
        frame = goose.encode_goose_frame(
            pdu, dst_mac=subscription.mac or _DEFAULT_MAC, src_mac=_SOURCE_MAC, app_id=subscription.app_id
        )
        return CapturedFrame(time_s, frame, False)


class VirtualRelay:
    """A `Port` for one shot, with `relay` at its far end. Its clock starts at 0.

    `event` supplies only the properties of the relay's converter: its noise and resolution.
    """

    def __init__(self, setup: BusSetup, relay: HostRelay, group: int, event: Events) -> None:
        assert setup.file.virtual
        self._setup, self._settings = setup, setup.file.virtual
        self._relay, self._group, self._event = relay, group, event
        self._publishers = [_GoosePublisher(subscription) for subscription in setup.subscriptions]
        self._time_s, self._states = 0.0, dict[str, bool]()
        #: Whether a signal exceeded the relay's input range.
        self.clipped = False

    def get_time_s(self) -> float:
        return self._time_s

    def receive_frames(self) -> list[CapturedFrame]:
        return self._publish_states(self._time_s + _HEARTBEAT_S)

    def publish_frames(self, schedule: Schedule, start_s: float) -> Generator[list[CapturedFrame]]:
        times_s = (start_s + schedule.times_s).tolist()
        frames = [CapturedFrame(*item, True) for item in zip(times_s, schedule.frames, strict=True)]
        for time_s, states in self._iter_state_changes(schedule, start_s):
            frames += self._publish_heartbeats(time_s)
            self._states = states
            frames += self._publish_states(time_s)
        yield frames + self._publish_heartbeats(times_s[-1])

    def _publish_heartbeats(self, until_s: float) -> list[CapturedFrame]:
        frames = []
        while self._time_s + _HEARTBEAT_S < until_s:
            frames += self.receive_frames()
        return frames

    def _publish_states(self, time_s: float) -> list[CapturedFrame]:
        self._time_s = time_s
        return [publisher.publish_states(time_s, self._states) for publisher in self._publishers]

    def _iter_state_changes(
        self, schedule: Schedule, start_s: float
    ) -> Iterator[tuple[float, dict[str, bool]]]:
        """Execute the relay on the frames of `schedule`. Yield the time and states of each output change."""
        setup, acquisition, event = self._setup, self._relay.acquisition, self._event
        arrivals = decode_streams(schedule)
        sample_count = math.ceil((event.waveforms.shape[2] - 1) * setup.rate_hz / event.rate_hz - 1e-9) + 1
        deadlines_s = compute_departure_s(np.arange(sample_count), setup) + self._settings.buffer_s + 1e-9
        waveforms, usable_count = np.zeros((1, len(event.channels), sample_count), np.float32), sample_count
        first_smp_cnt = round(start_s * setup.rate_hz) % setup.rate_hz
        for stream in setup.streams:
            received = _receive_stream(
                arrivals.get(stream.sv_id or ""), first_smp_cnt, deadlines_s, setup.rate_hz, self._settings
            )
            usable_count = min(usable_count, received.usable_count)
            for slot, name in stream.signals.items():
                waveforms[0, event.channels.index(name)] = received.values[:, SLOTS.index(slot)]

        samples = acquisition.sample_events(replace(event, waveforms=waveforms, rate_hz=setup.rate_hz))
        self.clipped = bool(samples.clipped[0])
        trace = next(self._relay.process_shots(samples.codes, self._group))
        # A decision waits for the first stream sample at or after its own. An unusable one blocks the relay.
        steps = np.arange(samples.codes.shape[1]) * (setup.rate_hz / acquisition.rate_hz)
        needed = np.minimum(np.ceil(steps - 1e-6).astype(np.int64), sample_count - 1)
        states = np.array(list(trace.outputs.values())) & (needed < usable_count)
        for index in np.flatnonzero(np.diff(states, prepend=False).any(axis=0)).tolist():
            time_s = start_s + deadlines_s.item(needed[index])
            yield time_s, dict(zip(trace.outputs, states[:, index].tolist(), strict=True))
