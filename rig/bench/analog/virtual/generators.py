"""Simulated generators. Their output voltages depend only on the SCPI commands received."""

import math
import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rig.bench.analog.sections import SOURCE_OHM
from rig.bench.analog.virtual.scpi import Call, Instrument, ScpiError, Setting, register_command
from rig.bench.analog.virtual.wires import Stopwatch, Wires

_OPEN_CIRCUIT_PEAK_V = 10.0
_SLOPE = Setting("POS", ("POSitive", "NEGative"))
_COMMON_SETTINGS = {
    "OUTPut#[:STATe]": Setting(False),
    "OUTPut#:POLarity": Setting("NORM", ("NORMal", "INVerted")),
    "[SOURce#:]VOLTage:UNIT": Setting("VPP", ("VPP",)),
    "[SOURce#:]VOLTage:OFFSet": Setting(0.0, minimum=-10, maximum=10),
    "[SOURce#:]BURSt:STATe": Setting(False),
    "[SOURce#:]BURSt:MODE": Setting("TRIG", ("TRIGgered", "GATed")),
    "[SOURce#:]BURSt:NCYCles": Setting(1.0, ("INFinity",), 1, 1e6),
}


class SimulatedGenerator(Instrument):
    """The base of the simulated generators. All trigger connectors are wired to the trigger cable."""

    #: The settings that hold a channel's trigger source, slope and delay.
    trigger_source_key: ClassVar[str]
    trigger_slope_key: ClassVar[str]
    trigger_delay_key: ClassVar[str]

    def __init__(self, identity: str, channel_count: int, max_points: int, bits: int, wires: Wires) -> None:
        self.max_points, self.bits, self.wires = max_points, bits, wires
        super().__init__(identity, channel_count)

    def reset(self) -> None:
        super().reset()
        #: Each channel's arbitrary waveform between -1 and 1, once it has one selected.
        self.tables: dict[int, NDArray[np.float64]] = {}
        self.fired_s: dict[int, float] = {}

    @property
    def applied_state(self) -> Mapping[tuple[str, int], Any]:
        """The settings that drive the outputs. `state` holds those that read back."""
        return self.state

    @property
    def outputs_on(self) -> list[int]:
        return [
            channel for channel in range(1, self.channel_count + 1) if self.applied_state["OUTP", channel]
        ]

    def compute_volts(self, channel: int, time_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the open-circuit voltage of `channel` at `time_s`."""
        state = self.applied_state
        if not state["OUTP", channel]:
            return np.zeros(len(time_s))
        if channel in self.tables and state["FUNC", channel] in ("ARB", "USER"):
            table, rate_hz = self.tables[channel], self._get_rate_hz(channel)
        else:
            table, rate_hz = np.sin(2 * np.pi * np.arange(1000) / 1000), 1e6
        index = np.floor((time_s - self.fired_s.get(channel, 0.0)) * rate_hz).astype(np.int64)
        shape = table[index % len(table)]
        if state["BURS:STAT", channel] and state[self.trigger_source_key, channel] not in ("IMM", "INT"):
            playing = (
                (index >= 0) & (index < len(table) * state["BURS:NCYC", channel]) & (channel in self.fired_s)
            )
            shape = np.where(playing, shape, self._get_idle_level(channel, table))
        sign = -1 if state["OUTP:POL", channel] == "INV" else 1
        return (
            state["VOLT:OFFS", channel] + sign * state["VOLT", channel] / 2 * shape
        ) / self._compute_load_factor(channel)

    def handle_trigger(self, at_s: float) -> None:
        for channel in range(1, self.channel_count + 1):
            if (
                self.state[self.trigger_source_key, channel] == "EXT"
                and self.state[self.trigger_slope_key, channel] == "POS"
            ):
                self._start_burst(channel, at_s)

    def apply_setting(self, name: str, channel: int, value: Any) -> None:
        previous_load_factor = self._compute_load_factor(channel)
        super().apply_setting(name, channel, float(f"{value:.4g}") if name == "VOLT" else value)
        if name == "BURS:STAT":
            self.fired_s.pop(channel, None)
        elif name == "OUTP:LOAD":
            # The setting rescales the numbers and does not change the actual output.
            for level in ("VOLT", "VOLT:OFFS"):
                self.state[level, channel] *= self._compute_load_factor(channel) / previous_load_factor
        elif name in ("VOLT", "VOLT:OFFS"):
            headroom_v = _OPEN_CIRCUIT_PEAK_V * previous_load_factor - abs(self.state["VOLT:OFFS", channel])
            if self.state["VOLT", channel] / 2 > headroom_v:
                self.state["VOLT", channel] = 2 * max(headroom_v, 0.0)
                raise ScpiError(-222)

    def _start_burst(self, channel: int, at_s: float) -> bool:
        """Start a burst on `channel` at `at_s`. Return False if the trigger is ignored, as during a burst."""
        if (
            not self.state["BURS:STAT", channel]
            or self.state["BURS:MODE", channel] != "TRIG"
            or at_s < self._compute_burst_end_s(channel)
        ):
            return False
        self.fired_s[channel] = at_s + self.state[self.trigger_delay_key, channel]
        return True

    def _compute_burst_end_s(self, channel: int) -> float:
        points = len(self.tables.get(channel, ())) * self.state["BURS:NCYC", channel]
        return (
            float(self.fired_s[channel] + points / self._get_rate_hz(channel))
            if channel in self.fired_s
            else -math.inf
        )

    def _compute_load_factor(self, channel: int) -> float:
        return float(1 / (1 + SOURCE_OHM / self.state["OUTP:LOAD", channel]))

    def _get_rate_hz(self, channel: int) -> float:
        return float(self.state["FUNC:ARB:SRAT", channel])

    def _get_idle_level(self, channel: int, table: NDArray[np.float64]) -> float:
        return float(table[0])


class Simulated33500(SimulatedGenerator):
    uses_keysight_format = True
    trigger_source_key, trigger_slope_key, trigger_delay_key = "TRIG:SOUR", "TRIG:SLOP", "TRIG:DEL"
    settings: ClassVar[dict[str, Setting]] = _COMMON_SETTINGS | {
        "FORMat:BORDer": Setting("NORM", ("NORMal", "SWAPped")),
        "OUTPut#:LOAD": Setting(50.0, ("INFinity",), 1, 10_000),
        "OUTPut:TRIGger": Setting(False),
        "OUTPut:TRIGger:SOURce": Setting("CH1", ("CH1", "CH2")),
        "OUTPut:TRIGger:SLOPe": _SLOPE,
        "[SOURce#:]VOLTage": Setting(0.1, minimum=0.001, maximum=20),
        "[SOURce#:]FUNCtion": Setting("SIN", ("SINusoid", "ARBitrary")),
        "[SOURce#:]FUNCtion:ARBitrary:FILTer": Setting("STEP", ("NORMal", "STEP", "OFF")),
        "[SOURce#:]FUNCtion:ARBitrary:SRATe": Setting(40e3, minimum=1e-6, maximum=250e6),
        "[SOURce#:]BURSt:PHASe": Setting(0.0, minimum=-360, maximum=360),
        "TRIGger#:SOURce": Setting("IMM", ("IMMediate", "EXTernal", "BUS")),
        "TRIGger#:SLOPe": _SLOPE,
        "TRIGger#:DELay": Setting(0.0, minimum=0, maximum=1000),
        "INITiate#:CONTinuous": Setting(True),
    }

    def reset(self) -> None:
        super().reset()
        self.memory: dict[tuple[int, str], NDArray[np.float64]] = {}
        self.selected: dict[int, str] = {}
        #: The channels that accept one trigger although INIT:CONT is off.
        self.initiated_channels: set[int] = set()

    @register_command("INITiate#[:IMMediate]")
    def _initiate_channel(self, call: Call) -> None:
        if self.state["INIT:CONT", call.channel] or call.channel in self.initiated_channels:
            raise ScpiError(-213)
        self.initiated_channels.add(call.channel)

    @register_command("ABORt")
    def _abort_bursts(self, call: Call) -> None:
        self.initiated_channels.clear()
        self.fired_s.clear()

    def _start_burst(self, channel: int, at_s: float) -> bool:
        accepts_trigger = self.state["INIT:CONT", channel] or channel in self.initiated_channels
        if not (accepts_trigger and super()._start_burst(channel, at_s)):
            return False
        self.initiated_channels.discard(channel)
        return True

    @register_command("[SOURce#:]DATA:VOLatile:CLEar")
    def _clear_memory(self, call: Call) -> None:
        self.memory = {key: table for key, table in self.memory.items() if key[0] != call.channel}
        self.tables.pop(call.channel, None)
        self.selected.pop(call.channel, None)

    @register_command("[SOURce#:]DATA:ARBitrary:DAC")
    def _store_waveform(self, call: Call) -> None:
        if call.block is None or len(call.block) % 2:
            raise ScpiError(-161)
        if len(call.arguments) != 1 or not re.fullmatch(r"[A-Z]\w{0,11}", call.arguments[0]):
            raise ScpiError(-224)
        if (key := (call.channel, call.arguments[0])) in self.memory:
            raise ScpiError(786)
        codes = np.frombuffer(call.block, "<i2" if self.state["FORM:BORD", 1] == "SWAP" else ">i2")
        if len(codes) < (8 if self.bits == 16 else 32) or codes.min() < -32767:
            raise ScpiError(-222)
        if (
            len(codes) + sum(len(t) for (channel, _), t in self.memory.items() if channel == call.channel)
            > self.max_points
        ):
            raise ScpiError(781)
        step = 1 << 16 - self.bits
        # The stricter interpretation of the manual: VOLT is the span of the table's values.
        span = int(codes.max()) - int(codes.min())
        self.memory[key] = np.rint(codes / step) * (2 * step / (span or 2 * 32767))

    @register_command("[SOURce#:]FUNCtion:ARBitrary")
    def _select_waveform(self, call: Call) -> None:
        name = "".join(call.arguments).strip('"')
        if (call.channel, name) not in self.memory:
            raise ScpiError(785)
        self.tables[call.channel], self.selected[call.channel] = self.memory[call.channel, name], name

    @register_command("[SOURce#:]FUNCtion:ARBitrary?")
    def _query_waveform_name(self, call: Call) -> str:
        return '"' + self.selected.get(call.channel, r"INT:\BUILTIN\EXP_RISE.ARB") + '"'

    @register_command("[SOURce#:]FUNCtion:ARBitrary:POINts?")
    def _query_point_count(self, call: Call) -> str:
        return f"{len(self.tables.get(call.channel, range(250))):+d}"

    @register_command("*TRG")
    def _trigger_burst(self, call: Call) -> None:
        bus_channels = [
            channel
            for channel in range(1, self.channel_count + 1)
            if self.state["TRIG:SOUR", channel] == "BUS"
        ]
        started = [channel for channel in bus_channels if self._start_burst(channel, self.wires.now_s)]
        if not started:
            raise ScpiError(-211)
        sends_trigger = self.state["OUTP:TRIG", 1] and self.state["OUTP:TRIG:SLOP", 1] == "POS"
        if sends_trigger and int(self.state["OUTP:TRIG:SOUR", 1][2]) in started:
            self.wires.send_trigger(self.wires.now_s)

    @register_command("*OPC?")
    def _query_operation_complete(self, call: Call) -> str | None:
        end_s = max(self._compute_burst_end_s(channel) for channel in range(1, self.channel_count + 1))
        if end_s == math.inf:
            return None
        self.wires.advance_time(max(0.0, end_s - self.wires.now_s))
        return "1"

    def _get_idle_level(self, channel: int, table: NDArray[np.float64]) -> float:
        return float(table[int(self.state["BURS:PHAS", channel] % 360 / 360 * len(table))])


class SimulatedDG1000Z(SimulatedGenerator):
    """A setting reads back at once, but misses the output if a further message follows too early."""

    SETTLING_TIME_S = 0.05
    OUTPUT_RELAY_DELAY_S = 0.1
    uses_keysight_format = False
    trigger_source_key, trigger_slope_key, trigger_delay_key = "BURS:TRIG:SOUR", "BURS:TRIG:SLOP", "BURS:TDEL"
    settings: ClassVar[dict[str, Setting]] = _COMMON_SETTINGS | {
        "OUTPut#:LOAD": Setting(math.inf, ("INFinity",), 1, 10_000),
        "[SOURce#:]VOLTage": Setting(5.0, minimum=0.002, maximum=20),
        "[SOURce#:]FUNCtion": Setting("SIN", ("SINusoid", "USER")),
        "[SOURce#:]FUNCtion:ARBitrary:MODE": Setting("FREQ", ("FREQuency", "SRATe")),
        "[SOURce#:]FUNCtion:ARBitrary:SRATe": Setting(20e6, minimum=1e-6, maximum=60e6),
        "[SOURce#:]BURSt:IDLE": Setting("FPT", ("FPT", "TOP", "CENTER", "BOTTOM")),
        "[SOURce#:]BURSt:TDELay": Setting(0.0, minimum=0, maximum=100),
        "[SOURce#:]BURSt:TRIGger:SOURce": Setting("INT", ("INTernal", "EXTernal", "MANual")),
        "[SOURce#:]BURSt:TRIGger:SLOPe": _SLOPE,
        "[SOURce#:]BURSt:TRIGger:TRIGOut": Setting("OFF", ("OFF", "POSitive", "NEGative")),
    }

    def reset(self) -> None:
        super().reset()
        self.packets: dict[int, list[NDArray[np.uint16]]] = {}
        #: The previous values of the settings that are still settling, and of those that were dropped.
        self._settling_values: dict[tuple[str, int], Any] = {}
        self._stale_values: dict[tuple[str, int], Any] = {}
        self._settling_timer = Stopwatch(self.wires)
        self._awaits_read_back = False
        self._relay_closed_s: dict[int, float] = {}

    @property
    def applied_state(self) -> Mapping[tuple[str, int], Any]:
        return ChainMap(self._stale_values, self.state)

    def execute(self, line: str, block: bytes | None = None) -> bytes:
        if self._awaits_read_back and "?" in line:
            self._awaits_read_back = False
        else:
            if self._settling_timer.elapsed_s < self.SETTLING_TIME_S:
                self._stale_values |= self._settling_values
            self._settling_values, self._awaits_read_back = {}, "?" not in line
        self._settling_timer = Stopwatch(self.wires)
        return super().execute(line, block)

    def apply_setting(self, name: str, channel: int, value: Any) -> None:
        if value != self.state[name, channel]:
            self._settling_values[name, channel] = self.applied_state[name, channel]
            self._stale_values.pop((name, channel), None)
            if name == "OUTP":
                self._relay_closed_s[channel] = self.wires.now_s + self.OUTPUT_RELAY_DELAY_S
        super().apply_setting(name, channel, value)

    def compute_volts(self, channel: int, time_s: NDArray[np.float64]) -> NDArray[np.float64]:
        return super().compute_volts(channel, time_s) * (time_s >= self._relay_closed_s.get(channel, 0.0))

    def queue_error(self, code: int) -> None:
        self.errors[:] = [code]  # An error that is not read at once can be lost.

    @register_command("[SOURce#:][TRACe:]DATA:DAC16")
    def _store_packet(self, call: Call) -> None:
        channel = call.channel
        packets = self.packets.pop(channel, [])
        if call.block is None or len(call.block) % 2:
            raise ScpiError(-161)
        if self.applied_state["BURS:STAT", channel]:
            raise ScpiError(-221)  # No source says that an upload works in burst mode.
        packets.append(np.frombuffer(call.block, "<u2"))
        if (
            call.arguments not in (["VOLATILE", "CON"], ["VOLATILE", "END"])
            or not 8 <= len(packets[-1]) <= 16384
            or packets[-1].max() > 0x3FFF
            or sum(map(len, packets)) > self.max_points
        ):
            raise ScpiError(-220)
        if call.arguments[1] == "CON":
            self.packets[channel] = packets
            return
        table = np.concatenate(packets) / (0x3FFF / 2) - 1
        if len(table) > 8192:
            self.state["FUNC:ARB:MODE", channel] = "SRAT"
        elif self.state["FUNC:ARB:MODE", channel] == "FREQ":
            table = np.interp(np.linspace(0, len(table) - 1, 8192), np.arange(len(table)), table)
        self.tables[channel] = table
        self.state["FUNC", channel] = "USER"

    @register_command("[SOURce#:][TRACe:]DATA:POINts?")
    def _query_point_count(self, call: Call) -> str:
        if call.arguments != ["VOLATILE"]:
            raise ScpiError(-220)
        # It counts editable points. The reply for a longer table is not documented.
        return str(min(len(self.tables.get(call.channel, range(8192))), 16384))

    @register_command("[SOURce#:]BURSt:TRIGger[:IMMediate]")
    def _trigger_burst(self, call: Call) -> None:
        channel = call.channel
        started = self.state[self.trigger_source_key, channel] == "MAN" and self._start_burst(
            channel, self.wires.now_s
        )
        if started and self.state["BURS:TRIG:TRIGO", channel] == "POS":
            self.wires.send_trigger(self.wires.now_s)

    @register_command("*OPC?")
    def _query_operation_complete(self, call: Call) -> str:
        return "1"

    def _get_rate_hz(self, channel: int) -> float:
        is_sample_rate_mode = self.state["FUNC:ARB:MODE", channel] == "SRAT"
        return super()._get_rate_hz(channel) if is_sample_rate_mode else 8192 * 1e3

    def _get_idle_level(self, channel: int, table: NDArray[np.float64]) -> float:
        return {"FPT": float(table[0]), "TOP": 1.0, "CENTER": 0.0, "BOTTOM": -1.0}[
            self.state["BURS:IDLE", channel]
        ]
