"""Keysight 53220A and 53230A counters, timing one interval. See the 53220A/53230A User's Guide."""

from collections.abc import Sequence
from typing import ClassVar

from rig.bench.analog.drivers.interface import Closing, SingleEdgeInstrument
from rig.bench.analog.link import NO_VALUE

# Edges before the gate opens are ignored, which would read as no trip. The manuals give no arming time.
_ARMING_TIME_S = 0.1
_MIN_HOLDOFF_STEP_S = 5e-3


class Keysight53200(SingleEdgeInstrument):
    models: ClassVar[Sequence[str]] = ("53220A", "53230A")
    method = "a time-interval counter from the start edge to the first edge of the trip contact"
    # An allowance for cables and for the slope of the edges; the counter itself resolves 100 ps.
    resolution_s = 1e-6
    clock_ppm = 3.0
    _is_measurement_pending = False
    _holdoff_extension_s = 0.0
    _initiated_s = 0.0
    #: An upper bound on the time from INIT to the last start edge.
    _start_delay_s = 0.0

    def prepare(self) -> None:
        self.link.joins_commands = True
        self.link.send("*CLS", "*RST")
        self.link.send("CONF:TINT (@1),(@2)")
        # The timeout survives *RST. A finite one would let a stalled host turn a trip into no reading.
        self.link.set({"SYST:TIM": "INF"})
        thresholds = self.thresholds
        for input_number, level_v, rising in (
            (1, thresholds.start_v, True),
            (2, thresholds.trip_v, thresholds.closed_is_high),
        ):
            # CONF has switched auto-level on, which cannot follow a single edge. A level switches it off.
            self.link.set(
                {
                    f"INP{input_number}:COUP": "DC",
                    f"INP{input_number}:IMP": 1e6,
                    f"INP{input_number}:RANG": 5 if level_v <= 2.5 else 50,
                    f"INP{input_number}:LEV": level_v,
                    f"INP{input_number}:SLOP": "POS" if rising else "NEG",
                }
            )
            self.link.verify_settings({f"INP{input_number}:LEV:AUTO": "OFF"})

    def is_closed(self) -> bool:
        if self.thresholds.closed_is_high:
            return self.link.query_numbers("INP2:LEV:MAX?")[0] > self.thresholds.trip_v
        return self.link.query_numbers("INP2:LEV:MIN?")[0] < self.thresholds.trip_v

    def set_opening_holdoff(self, after_s: float | None) -> None:
        is_opening = after_s is not None
        if after_s is not None:
            self.link.set(
                {
                    # The manuals disagree on the reset values, and with EXT no edge would be timed.
                    "SENS:GATE:STAR:SOUR": "IMM",
                    "SENS:GATE:STOP:SOUR": "IMM",
                    "SENS:GATE:STOP:HOLD:SOUR": "TIME",
                    "SENS:GATE:STOP:HOLD:TIME": round(after_s + self._holdoff_extension_s, 4),
                }
            )
        self.link.set(
            {
                "SENS:TINT:GATE:SOUR": "ADV" if is_opening else "IMM",
                "INP2:SLOP": "POS" if self.thresholds.closed_is_high != is_opening else "NEG",
            }
        )

    def extend_holdoff(self, shortfall_s: float) -> bool:
        # The Programmer's Reference counts the hold-off from the start edge, and the User's Guide from the
        # opening of the gate. Only the second gives an early edge, and the offset is at least its shortfall.
        if self._holdoff_extension_s > self._start_delay_s:
            return False
        self._holdoff_extension_s += max(shortfall_s, _MIN_HOLDOFF_STEP_S)
        return True

    def arm(self, window_s: float) -> None:
        # INIT is ignored while an earlier measurement is pending.
        commands = ("ABOR", "INIT") if self._is_measurement_pending else ("INIT",)
        self._initiated_s = self.link.clock.now()
        self.link.send(*commands)
        self._is_measurement_pending = True
        self.link.clock.wait_for_instrument(_ARMING_TIME_S)

    def watch(self, window_s: float) -> Closing | None:
        self._is_measurement_pending = False
        self._start_delay_s = self.link.clock.now() - self._initiated_s
        self.link.clock.sleep(window_s)
        # FETC? would wait for an edge that may never come.
        if self.link.query_numbers("DATA:POIN?")[0] == 0:
            self.link.send("ABOR")
            return None
        (interval_s,) = self.link.query_numbers("FETC?")
        if not 0 <= interval_s < NO_VALUE:
            raise self.link.make_error(f"gave the reading {interval_s:g}, which is not a valid time interval")
        return Closing(interval_s, self.resolution_s)
