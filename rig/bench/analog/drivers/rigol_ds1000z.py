"""Rigol DS1000Z oscilloscopes, recording up to three contacts. See the MSO1000Z/DS1000Z Programming Guide."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rig.bench.analog.drivers.interface import (
    Closing,
    MultiContactSensor,
    Terminal,
    Thresholds,
    TimingInstrument,
)
from rig.bench.analog.link import Link

_DIVISIONS = 12
_DIVISIONS_BEFORE_START = 0.1
#: The memory depths available with two channels on, and with three or four.
_TWO_CHANNEL_DEPTHS = (6_000, 60_000, 600_000, 6_000_000)
_FOUR_CHANNEL_DEPTHS = (3_000, 30_000, 300_000, 3_000_000, 6_000_000)
_MAX_SAMPLE_INTERVAL_S = 20e-6
_CHUNK_POINTS = 250_000
_LEVEL_CHECK_WINDOW_S = 1e-3
_STATUS_LAG_S = 1.0
# Users report that commands in quick succession are dropped on port 5555.
_SETTLING_TIME_S = 0.02


class RigolDS1000Z(TimingInstrument, MultiContactSensor):
    models: ClassVar[Sequence[str]] = (
        "DS1054Z",
        "DS1074Z",
        "DS1104Z",
        "DS1074Z Plus",
        "DS1104Z Plus",
        "MSO1074Z",
        "MSO1104Z",
    )
    method = "an oscilloscope's record of the trip contact, triggered by the start edge"
    resolution_s = _MAX_SAMPLE_INTERVAL_S / 2
    clock_ppm = 25.0
    terminals = (2, 3, 4)

    def __init__(self, link: Link, thresholds: Thresholds) -> None:
        super().__init__(link, thresholds)
        #: The threshold of each contact, and whether a closed one is above it, by channel.
        self._contacts: dict[Terminal, tuple[float, bool]] = {
            2: (thresholds.trip_v, thresholds.closed_is_high)
        }

    def add_contact(self, terminal: Terminal, level_v: float, closed_is_high: bool) -> None:
        self._contacts[terminal] = level_v, closed_is_high

    def prepare(self) -> None:
        self.link.settling_time_s = _SETTLING_TIME_S
        self.link.send("*CLS", "*RST")
        for channel, (level_v, _) in ({1: (self.thresholds.start_v, True)} | self._contacts).items():
            self.link.set(
                {
                    f"CHAN{channel}:DISP": "ON",
                    f"CHAN{channel}:PROB": 1,  # It is 10 after a reset.
                    f"CHAN{channel}:COUP": "DC",
                    f"CHAN{channel}:SCAL": _round_up_to_125_step(level_v / 2),
                    f"CHAN{channel}:OFFS": 0.0,
                }
            )
        self.link.set(
            {
                "TRIG:MODE": "EDGE",
                "TRIG:EDGE:SOUR": "CHAN1",
                "TRIG:EDGE:SLOP": "POS",
                "TRIG:EDGE:LEV": self.thresholds.start_v,
            }
        )

    def read_contacts(self) -> list[bool]:
        self.arm(_LEVEL_CHECK_WINDOW_S)
        self.link.send("TFOR")
        self._wait_for_record()
        return [
            bool(self._read_channel(channel, _LEVEL_CHECK_WINDOW_S)[1].any()) for channel in self._contacts
        ]

    def arm(self, window_s: float) -> None:
        self._scale_s = _round_up_to_125_step(window_s / (_DIVISIONS - _DIVISIONS_BEFORE_START - 0.1))
        depths = _TWO_CHANNEL_DEPTHS if len(self._contacts) == 1 else _FOUR_CHANNEL_DEPTHS
        sufficient_depths = (
            depth for depth in depths if _DIVISIONS * self._scale_s / depth <= _MAX_SAMPLE_INTERVAL_S
        )
        self._depth = next(sufficient_depths, depths[-1])
        # The depth can be changed only while it runs.
        self.link.send("RUN")
        self.link.set(
            {
                "TIM:MAIN:SCAL": self._scale_s,
                "TIM:MAIN:OFFS": (_DIVISIONS / 2 - _DIVISIONS_BEFORE_START) * self._scale_s,
                "ACQ:MDEP": self._depth,
            }
        )
        self.link.send("SING")
        # Until the pre-trigger buffer is full, it ignores edges and may report a stale STOP.
        self.link.clock.sleep(_DIVISIONS_BEFORE_START * self._scale_s)
        self.link.wait_for_reply(":TRIG:STAT?", ["WAIT"], _DIVISIONS * self._scale_s)

    def watch_contacts(self, window_s: float) -> list[Closing | None]:
        self._wait_for_record()
        return [self._read_closing(channel, window_s) for channel in self._contacts]

    def _read_closing(self, channel: Terminal, window_s: float) -> Closing | None:
        time_s, closed = self._read_channel(channel, window_s)
        if closed[time_s <= 0].any():
            raise self.link.make_error(f"saw the contact on channel {channel} closed before the shot began")
        half_interval_s = float(time_s[1] - time_s[0]) / 2
        edges_s = time_s[1:][closed[1:] != closed[:-1]] - half_interval_s
        return Closing.from_edges(edges_s, time_s[-1], half_interval_s)

    def _wait_for_record(self) -> None:
        link = self.link
        link.clock.sleep((_DIVISIONS - _DIVISIONS_BEFORE_START) * self._scale_s)
        if link.ask(":TRIG:STAT?") == "WAIT":
            # Its status lags behind the trigger.
            link.clock.sleep(_STATUS_LAG_S)
            if link.ask(":TRIG:STAT?") == "WAIT":
                raise link.make_error("saw no start edge on channel 1. Check that cable")
        link.wait_for_reply(":TRIG:STAT?", ["STOP"])

    def _read_channel(
        self, channel: Terminal, window_s: float
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return each point's time from the trigger, up to `window_s`, and whether the contact was closed."""
        link, (level_v, closed_is_high) = self.link, self._contacts[channel]
        link.set({"WAV:SOUR": f"CHAN{channel}", "WAV:MODE": "RAW", "WAV:FORM": "BYTE"})
        *_, interval_s, first_s, _, step_v, origin, reference = link.query_numbers(":WAV:PRE?", 10)
        point_count = math.ceil((window_s - first_s) / interval_s) + 1 if interval_s > 0 else 0
        if first_s >= 0 or not 1 < point_count <= self._depth:
            raise link.make_error(f"its record does not cover the {window_s:g} s from the start edge")
        chunks = []
        for start in range(0, point_count, _CHUNK_POINTS):
            link.set({"WAV:STAR": start + 1, "WAV:STOP": min(start + _CHUNK_POINTS, point_count)})
            chunks.append(link.download_block(":WAV:DATA?"))
        codes = np.frombuffer(b"".join(chunks), np.uint8)
        if len(codes) != point_count:
            raise link.make_error(f"sent {len(codes):,} points of {point_count:,}")
        is_high = codes > level_v / step_v + origin + reference
        return first_s + np.arange(point_count) * interval_s, is_high == closed_is_high


def _round_up_to_125_step(min_value: float) -> float:
    """Return the smallest value of the 1-2-5 sequence that is at least `min_value`."""
    exponent = math.floor(math.log10(min_value))
    return next(scale for digit in (1, 2, 5, 10) if (scale := float(f"{digit}e{exponent}")) >= min_value)
