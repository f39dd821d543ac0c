"""A simulated counter, oscilloscope and modem line. Input 1 has the trigger cable and the others contacts."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from rig.bench.analog.drivers.interface import Terminal
from rig.bench.analog.virtual.scpi import Call, Instrument, ScpiError, Setting, register_command
from rig.bench.analog.virtual.wires import LOGIC_HIGH_V, ContactWire, Stopwatch, Wires

_SLOPE = Setting("POS", ("POSitive", "NEGative"))
_NO_READING = 9.91e37


class Simulated53200(Instrument):
    """Where the User's Guide and the Programmer's Reference disagree, it follows the Guide."""

    #: From INIT until the gate opens. The manuals give no figure.
    ARMING_TIME_S = 0.02
    #: False selects the Reference's reading: the hold-off counts from the start edge.
    holdoff_starts_at_gate = True
    uses_keysight_format = True
    persistent_settings = ("SYST:TIM",)
    settings: ClassVar[dict[str, Setting]] = {
        "SYSTem:TIMeout": Setting(1.0, ("INFinity",), 0.01, 2000),
        "INPut#:COUPling": Setting("AC", ("AC", "DC")),
        "INPut#:IMPedance": Setting(1e6, minimum=50, maximum=1e6),
        "INPut#:RANGe": Setting(5.0, minimum=5, maximum=50),
        "INPut#:LEVel[:ABSolute]": Setting(0.0, minimum=-51.25, maximum=51.25),
        "INPut#:LEVel:AUTO": Setting(True),
        "INPut#:SLOPe": _SLOPE,
        "[SENSe:]TINTerval:GATE:SOURce": Setting("IMM", ("IMMediate", "ADVanced")),
        "[SENSe:]GATE:STARt:SOURce": Setting("EXT", ("IMMediate", "EXTernal")),
        "[SENSe:]GATE:STOP:SOURce": Setting("EXT", ("IMMediate", "EXTernal")),
        "[SENSe:]GATE:STOP:HOLDoff:SOURce": Setting("IMM", ("IMMediate", "TIME")),
        "[SENSe:]GATE:STOP:HOLDoff:TIME": Setting(0.1, minimum=60e-9, maximum=1000),
    }

    def __init__(self, model: str, wires: Wires, contacts: Mapping[Terminal, ContactWire]) -> None:
        self.wires, self._contact = wires, contacts[2]
        super().__init__(f"Agilent Technologies,{model},SIMULATED,02.05", 2)

    def reset(self) -> None:
        super().reset()
        self.is_interval_mode = False
        self.armed_s: float | None = None
        self.started_s: float | None = None
        self.reading: float | None = None

    def apply_setting(self, name: str, channel: int, value: Any) -> None:
        if name == "INP:LEV":
            if abs(value) > 1.025 * self.state["INP:RANG", channel]:
                raise ScpiError(-222)
            self.state["INP:LEV:AUTO", channel] = False
        super().apply_setting(name, channel, value)

    def handle_trigger(self, at_s: float) -> None:
        self._update_measurement()
        detects_edge = (
            self._can_detect_edges(1) and self.state["INP:SLOP", 1] == "POS" and self.is_interval_mode
        )
        if detects_edge and self.started_s is None and at_s >= self._gate_open_s:
            self.started_s = at_s

    @register_command("CONFigure:TINTerval")
    def _configure_interval(self, call: Call) -> None:
        if call.arguments != ["(@1)", "(@2)"]:
            raise ScpiError(-224)
        self.is_interval_mode, self.armed_s, self.reading = True, None, None
        self.state["INP:LEV:AUTO", 1] = self.state["INP:LEV:AUTO", 2] = True

    @register_command("INITiate[:IMMediate]")
    def _initiate_measurement(self, call: Call) -> None:
        self._update_measurement()
        if self.armed_s is not None:
            raise ScpiError(-213)
        self.armed_s, self.started_s, self.reading = self.wires.now_s, None, None

    @register_command("ABORt")
    def _abort_measurement(self, call: Call) -> None:
        self._update_measurement()
        self.armed_s = None

    @register_command("DATA:POINts?")
    def _query_reading_count(self, call: Call) -> str:
        self._update_measurement()
        return f"{self.reading is not None:+d}"

    @register_command("FETCh?")
    def _fetch_reading(self, call: Call) -> str | None:
        self._update_measurement()
        if self.armed_s is not None:
            if self.state["SYST:TIM", 1] == math.inf:
                return None
            self.wires.advance_time(self.armed_s + self.state["SYST:TIM", 1] - self.wires.now_s + 1e-3)
            self._update_measurement()
        if self.reading is None:
            raise ScpiError(-230)
        mantissa, exponent = f"{self.reading:+.14E}".split("E")
        return f"{mantissa}E{int(exponent):+04d}"

    @register_command("INPut#:LEVel:MAXimum?")
    @register_command("INPut#:LEVel:MINimum?")
    def _query_level(self, call: Call) -> str:
        coupled = call.channel == 2 and self.state["INP:COUP", 2] == "DC"
        return self.format_value(self._contact.read_volts() if coupled else 0.0)

    @property
    def _gate_open_s(self) -> float:
        if self.armed_s is None or self._needs_external_gate("GATE:STAR:SOUR"):
            return math.inf
        return self.armed_s + self.ARMING_TIME_S

    def _needs_external_gate(self, setting_name: str) -> bool:
        """Return whether `setting_name` waits for the Gate In connector, which is not wired."""
        return (self.state["TINT:GATE:SOUR", 1], self.state[setting_name, 1]) == ("ADV", "EXT")

    def _can_detect_edges(self, channel: int) -> bool:
        """Return whether `channel` detects a logic edge. Auto-level, AC coupling and 50 ohms prevent it."""
        state = self.state
        is_dc_high_impedance = (
            state["INP:COUP", channel] == "DC"
            and state["INP:IMP", channel] == 1e6
            and not state["INP:LEV:AUTO", channel]
        )
        return bool(is_dc_high_impedance and 0 < state["INP:LEV", channel] < LOGIC_HIGH_V)

    def _update_measurement(self) -> None:
        if self.armed_s is None:
            return
        expiry_s = self.armed_s + self.state["SYST:TIM", 1]
        if (
            self.started_s is not None
            and self._can_detect_edges(2)
            and not self._needs_external_gate("GATE:STOP:SOUR")
        ):
            rising = self.state["INP:SLOP", 2] == "POS"
            has_holdoff = (self.state["TINT:GATE:SOUR", 1], self.state["GATE:STOP:HOLD:SOUR", 1]) == (
                "ADV",
                "TIME",
            )
            holdoff_start_s = self._gate_open_s if self.holdoff_starts_at_gate else self.started_s
            since_s = max(
                self.started_s, holdoff_start_s + has_holdoff * self.state["GATE:STOP:HOLD:TIME", 1]
            )
            stop_s = self._contact.find_first_crossing_s(since_s, self.state["INP:LEV", 2], rising)
            if stop_s is not None and stop_s <= expiry_s:
                self.reading, self.armed_s = stop_s - self.started_s, None
                return
        if self.wires.now_s > expiry_s:
            self.reading, self.armed_s = _NO_READING, None


class SimulatedDS1000Z(Instrument):
    #: A command that follows another sooner is dropped without an error, as users report of port 5555.
    MIN_COMMAND_INTERVAL_S = 0.01
    uses_keysight_format = False
    _CHANNELS = tuple(f"CHANnel{channel}" for channel in range(1, 5))
    settings: ClassVar[dict[str, Setting]] = {
        "CHANnel#:DISPlay": Setting(False),
        "CHANnel#:PROBe": Setting(10.0, minimum=0.01, maximum=1000),
        "CHANnel#:COUPling": Setting("DC", ("AC", "DC", "GND")),
        "CHANnel#:SCALe": Setting(1.0, minimum=0.001, maximum=100),
        "CHANnel#:OFFSet": Setting(0.0, minimum=-100, maximum=100),
        "TRIGger:MODE": Setting("EDGE", ("EDGE",)),
        "TRIGger:EDGe:SOURce": Setting("CHAN1", _CHANNELS),
        "TRIGger:EDGe:SLOPe": _SLOPE,
        "TRIGger:EDGe:LEVel": Setting(0.0, minimum=-500, maximum=500),
        "TIMebase[:MAIN]:SCALe": Setting(1e-6, minimum=5e-9, maximum=50),
        "TIMebase[:MAIN]:OFFSet": Setting(0.0, minimum=-500, maximum=500),
        "ACQuire:MDEPth": Setting("AUTO", ("AUTO",), 3_000, 24_000_000),
        "WAVeform:SOURce": Setting("CHAN1", _CHANNELS),
        "WAVeform:MODE": Setting("NORM", ("NORMal", "RAW")),
        "WAVeform:FORMat": Setting("BYTE", ("BYTE",)),
        "WAVeform:STARt": Setting(1.0, minimum=1, maximum=24_000_000),
        "WAVeform:STOP": Setting(1200.0, minimum=1, maximum=24_000_000),
    }

    def __init__(self, model: str, wires: Wires, contacts: Mapping[Terminal, ContactWire]) -> None:
        self.wires, self._contacts = wires, contacts
        self._command_timer: Stopwatch | None = None
        super().__init__(f"RIGOL TECHNOLOGIES,{model},SIMULATED,00.04.04", 4)

    def execute(self, line: str, block: bytes | None = None) -> bytes:
        if "?" not in line:
            if self._command_timer and self._command_timer.elapsed_s < self.MIN_COMMAND_INTERVAL_S:
                return b""
            self._command_timer = Stopwatch(self.wires)
        return super().execute(line, block)

    def reset(self) -> None:
        super().reset()
        self.state["CHAN:DISP", 1] = True
        self.single_s: float | None = None
        self.triggered_s: float | None = None
        self.is_status_stale = False

    def format_value(self, value: float | str | bool) -> str:
        return str(int(value)) if isinstance(value, bool) else super().format_value(value)

    def apply_setting(self, name: str, channel: int, value: Any) -> None:
        scale_s = self.state["TIM:SCAL", 1]
        if name == "TIM:SCAL" and f"{value:.3e}"[:5] not in ("1.000", "2.000", "5.000"):
            raise ScpiError(-224)
        if name == "TIM:OFFS" and not -6 * scale_s <= value <= (1 if scale_s < 0.2 else 10 * scale_s):
            raise ScpiError(-222)
        if name == "ACQ:MDEP" and value != "AUTO":
            enabled_count = sum(self.state["CHAN:DISP", index] for index in range(1, 5))
            if value * (1, 1, 2, 4, 4)[enabled_count] not in (12e3, 120e3, 1.2e6, 12e6, 24e6):
                raise ScpiError(-224)
            if self._get_trigger_status() == "STOP":
                return  # Ignored without an error.
        super().apply_setting(name, channel, value)

    def handle_trigger(self, at_s: float) -> None:
        state = self.state
        level_v = state["TRIG:EDG:LEV", 1] / state["CHAN:PROB", 1]
        if (state["TRIG:EDG:SOUR", 1], state["TRIG:EDG:SLOP", 1]) == ("CHAN1", "POS") and (
            0 < level_v < LOGIC_HIGH_V and self._get_trigger_status() == "WAIT"
        ):
            self.triggered_s = at_s

    @register_command("RUN")
    def _start_acquisition(self, call: Call) -> None:
        self.single_s = self.triggered_s = None

    @register_command("SINGle")
    def _arm_single_trigger(self, call: Call) -> None:
        self.single_s, self.triggered_s, self.is_status_stale = self.wires.now_s, None, True

    @register_command("TFORce")
    def _force_trigger(self, call: Call) -> None:
        if self._get_trigger_status() == "WAIT":
            self.triggered_s = self.wires.now_s

    @register_command("TRIGger:STATus?")
    def _query_status(self, call: Call) -> str:
        stale, self.is_status_stale = self.is_status_stale, False
        return "STOP" if stale else self._get_trigger_status()

    @register_command("WAVeform:PREamble?")
    def _query_preamble(self, call: Call) -> str:
        point_count, first_s, interval_s = self._compute_time_axis()
        step_v, origin = self._compute_vertical_scale()
        kind = 2 if self.state["WAV:MODE", 1] == "RAW" else 0
        return f"0,{kind},{point_count},1,{interval_s:e},{first_s:e},0,{step_v:e},{origin},127"

    @register_command("WAVeform:DATA?")
    def _query_waveform(self, call: Call) -> bytes:
        point_count, first_s, interval_s = self._compute_time_axis()
        start, stop = int(self.state["WAV:STAR", 1]), int(self.state["WAV:STOP", 1])
        channel = int(self.state["WAV:SOUR", 1][-1])
        readable = self._get_trigger_status() == "STOP" and self.state["CHAN:DISP", channel]
        if self.triggered_s is None or not readable or not start <= stop <= min(point_count, start + 249_999):
            self.queue_error(-221)
            return b"#9000000000"
        time_s = self.triggered_s + first_s + np.arange(start - 1, stop) * interval_s
        volts = np.zeros(len(time_s))
        if channel in self._contacts and self.state["CHAN:COUP", channel] == "DC":
            volts = self._contacts[channel].compute_volts(time_s) * self.state["CHAN:PROB", channel]
        step_v, origin = self._compute_vertical_scale()
        codes = np.rint(volts / step_v + origin + 127).clip(0, 255).astype(np.uint8)
        return b"#9%09d" % len(codes) + codes.tobytes()

    def _compute_time_axis(self) -> tuple[int, float, float]:
        """Return the record's point count, its first point's time from the trigger, and the sample
        interval.
        """
        scale_s, depth = self.state["TIM:SCAL", 1], self.state["ACQ:MDEP", 1]
        point_count = (
            1200 if self.state["WAV:MODE", 1] != "RAW" else 6_000_000 if depth == "AUTO" else int(depth)
        )
        return point_count, self.state["TIM:OFFS", 1] - 6 * scale_s, 12 * scale_s / point_count

    def _compute_vertical_scale(self) -> tuple[float, int]:
        channel = int(self.state["WAV:SOUR", 1][-1])
        step_v = self.state["CHAN:SCAL", channel] / 25
        return step_v, round(self.state["CHAN:OFFS", channel] / step_v)

    def _get_trigger_status(self) -> str:
        point_count, first_s, interval_s = self._compute_time_axis()
        if self.single_s is None:
            return "AUTO"
        if self.triggered_s is None:
            return "RUN" if self.wires.now_s < self.single_s - first_s else "WAIT"
        return "TD" if self.wires.now_s < self.triggered_s + first_s + point_count * interval_s else "STOP"


class SimulatedModemPort:
    """A serial port with contacts on its status lines."""

    def __init__(self, contacts: Mapping[Terminal, ContactWire]) -> None:
        self._contacts = contacts

    def _read_line(self, line: str) -> bool:
        return line in self._contacts and self._contacts[line].read_volts() > LOGIC_HIGH_V / 2

    cts = property(lambda self: self._read_line("cts"))
    dsr = property(lambda self: self._read_line("dsr"))
    cd = property(lambda self: self._read_line("cd"))

    def close(self) -> None:
        """There is nothing to release."""
