"""The merging unit: conversion of an event's waveforms to timed Sampled Values frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from open61850 import ethernet, sv

from rig.bench.iec61850.sections import SLOTS, StreamSection
from rig.bench.iec61850.setup import BusSetup
from rig.errors import InputError

#: 1 mA and 10 mV of the primary signal for each count.
UNITS_PER_COUNT = np.array([1e-3] * 4 + [1e-2] * 4)
QUALITY_VALIDITY_MASK = 0x3
QUALITY_INVALID = 0x2
QUALITY_TEST = 0x800
QUALITY_DERIVED = 0x2000
_HEADER_SIMULATION = 0x8000
MAX_COUNT = 2**31 - 1
CHANNEL_TYPE = np.dtype([("value", ">i4"), ("quality", ">u4")])
#: The fields that differ between the ASDUs of a stream, in their order on the wire.
ASDU_TYPE = np.dtype([("smp_cnt", ">u2"), ("smp_synch", "u1"), ("channels", CHANNEL_TYPE, len(SLOTS))])


@dataclass(frozen=True)
class StreamFrames:
    """The frames of one stream in one shot, before encoding."""

    #: (frame, ASDU) of `ASDU_TYPE`. smpCnt counts from the shot's first sample.
    asdus: NDArray[np.void]
    #: When each frame leaves, from the shot's first sample.
    times_s: NDArray[np.float64]


@dataclass(frozen=True)
class Schedule:
    """Encoded frames in order of time, which counts from the shot's first sample."""

    times_s: NDArray[np.float64]
    frames: Sequence[bytes]


def compute_departure_s(sample_index: NDArray[np.int64], setup: BusSetup) -> NDArray[np.float64]:
    """Return when the frame with each sample leaves: once its last sample's averaging interval has ended."""
    asdu_count = setup.profile.asdu_count
    return ((sample_index // asdu_count + 1) * asdu_count - 0.5) / setup.rate_hz


def _average_intervals(values: NDArray[np.floating], stride: float, sample_count: int) -> NDArray[np.float64]:
    """Return the mean of `values` (channel, sample) over intervals of `stride` samples, centred on each
    multiple of `stride`. This is the anti-alias filter; it has no phase error.
    """
    margin = int(stride * 10) + 2  # The last frame is filled up with at most 7 samples.
    padded = np.pad(values.astype(np.float64), ((0, 0), (margin, margin)), "reflect", reflect_type="odd")
    integrals = np.cumsum(padded, axis=1) - padded / 2
    fractions, whole = np.modf((np.arange(sample_count + 1) - 0.5) * stride + margin)
    indices = whole.astype(np.int64)
    left, right = padded[:, indices], padded[:, indices + 1]
    return np.diff(integrals[:, indices] + fractions * (left + fractions * (right - left) / 2)) / stride


def sample_streams(
    setup: BusSetup, channels: Sequence[str], waveforms: NDArray[np.floating], rate_hz: float, label: str
) -> list[StreamFrames]:
    """Return the frames of each stream for `waveforms` (channel, sample). `label` names them in errors."""
    if missing_names := [name for name in setup.signal_names if name not in channels]:
        raise InputError(
            f"{setup.path.name}: publishes {', '.join(missing_names)}, but {label} has only "
            f"{', '.join(channels)}."
        )
    bus, asdu_count, stride = setup.file.process_bus, setup.profile.asdu_count, rate_hz / setup.rate_hz
    frame_count = int((waveforms.shape[1] - 1) / stride - 1e-9 + 1) // asdu_count + 1
    indices = np.arange(frame_count * asdu_count)
    samples = dict(zip(channels, _average_intervals(waveforms, stride, len(indices)), strict=True))
    streams = []
    for stream in setup.streams:
        values = np.zeros((len(indices), len(SLOTS)))
        qualities = np.full(len(SLOTS), QUALITY_TEST if bus.test else 0)
        for column, slot in enumerate(SLOTS):
            if slot in stream.signals:
                values[:, column] = samples[stream.signals[slot]]
            elif slot.endswith("n"):
                values[:, column] = values[:, column - 3 : column].sum(axis=1)
                qualities[column] |= QUALITY_DERIVED
        counts = np.rint(values / UNITS_PER_COUNT)
        if len(columns := np.flatnonzero(~(np.abs(counts) <= MAX_COUNT).all(axis=0))):
            raise InputError(
                f"{setup.path.name}: {SLOTS[columns[0]]} of {stream.sv_id} would peak at "
                f"{np.abs(values[:, columns[0]]).max():.4g} in {label}, above the "
                f"{MAX_COUNT * UNITS_PER_COUNT[columns[0]]:.4g} that a sample can carry."
            )
        asdus = np.zeros(len(indices), ASDU_TYPE)
        asdus["smp_cnt"], asdus["smp_synch"] = indices % setup.rate_hz, bus.smp_synch
        asdus["channels"]["value"], asdus["channels"]["quality"] = counts, qualities
        times_s = compute_departure_s(indices[::asdu_count], setup)
        streams.append(StreamFrames(asdus.reshape(frame_count, asdu_count), times_s))
    return streams


def _encode_uniform_frame(setup: BusSetup, stream: StreamSection, fill: int) -> NDArray[np.uint8]:
    """Return a frame of `stream` in which every byte of the fields in `ASDU_TYPE` is `fill`."""
    sample = bytes([fill]) * (CHANNEL_TYPE.itemsize * len(SLOTS))
    asdu = sv.SvAsdu(str(stream.sv_id), fill * 0x101, stream.conf_rev, fill, sample)
    bus = setup.file.process_bus
    frame = ethernet.build_frame(
        dst_mac=str(stream.mac),
        src_mac=bus.source_mac,
        ethertype=ethernet.ETHERTYPE_SV,
        app_id=stream.app_id or 0,
        apdu=sv.encode_sv_pdu(sv.SvPDU([asdu] * setup.profile.asdu_count)),
        vlan_id=stream.vlan_id,
        vlan_priority=stream.vlan_priority,
        reserved1=_HEADER_SIMULATION if bus.simulation else 0,
    )
    return np.frombuffer(frame, np.uint8)


def encode_schedule(setup: BusSetup, streams: Sequence[StreamFrames], first_smp_cnt: int) -> Schedule:
    """Encode `streams`, whose first sample has the count `first_smp_cnt`, and merge them by time."""
    frames: list[bytes] = []
    for section, stream in zip(setup.streams, streams, strict=True):
        # All frames of a stream have one layout. Two encodings differ exactly in the variable fields.
        template = _encode_uniform_frame(setup, section, 0)
        is_variable = template != _encode_uniform_frame(setup, section, 0xFF)
        asdus = stream.asdus.copy()
        asdus["smp_cnt"] = (asdus["smp_cnt"].astype(np.int64) + first_smp_cnt) % setup.rate_hz
        matrix = np.tile(template, (len(asdus), 1))
        matrix[:, is_variable] = asdus.view(np.uint8)
        frames += matrix.view(f"V{len(template)}")[:, 0].tolist()
    times_s = np.concatenate([stream.times_s for stream in streams])
    order = np.argsort(times_s, kind="stable")
    return Schedule(times_s[order], [frames[index] for index in order.tolist()])
