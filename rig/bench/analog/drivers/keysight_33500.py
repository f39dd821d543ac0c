"""Keysight 33500B and 33600A generators. See the 33500 Series Operating and Service Guide."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from rig.bench.analog.drivers.interface import Capacity, Generator, Waveform
from rig.bench.analog.link import Link

_FULL_SCALE = 32767
# Whether VOLT is the span of the code range or of the table is undocumented. These points, played after the
# shot, make the two the same.
_FULL_SCALE_TAIL = np.array([_FULL_SCALE, -_FULL_SCALE, 0])


class Keysight33500(Generator):
    models: ClassVar[Mapping[str, Capacity]] = {
        model: Capacity(outputs, points - len(_FULL_SCALE_TAIL))
        for models, outputs, points in (
            (("33511B", "33521B"), 1, 1_000_000),
            (("33512B", "33522B"), 2, 1_000_000),
            (("33611A", "33621A"), 1, 4_000_000),
            (("33612A", "33622A"), 2, 4_000_000),
        )
        for model in models
    }
    supports_offset = True

    @classmethod
    def list_trigger_connectors(cls, outputs: Sequence[int]) -> list[str]:
        return ["rear Ext Trig"]

    def __init__(self, link: Link, outputs: Sequence[int], leads: bool) -> None:
        super().__init__(link, outputs, leads)
        link.joins_commands = True

    def prepare(self) -> None:
        self.link.send("*CLS", "*RST")
        self.link.set({"FORM:BORD": "SWAP"})
        for output in self.outputs:
            self.link.set(self._build_fixed_settings(output))
        if self.leads:
            self.link.set(
                {"OUTP:TRIG:SOUR": f"CH{self.outputs[0]}", "OUTP:TRIG:SLOP": "POS", "OUTP:TRIG": "ON"}
            )

    def load(self, output: int, waveform: Waveform) -> None:
        source = f"SOUR{output}"
        codes = np.concatenate([np.rint(waveform.volts * (_FULL_SCALE / waveform.peak_v)), _FULL_SCALE_TAIL])
        self.link.send(f"OUTP{output} OFF", "ABOR", f"{source}:BURS:STAT OFF", f"{source}:DATA:VOL:CLE")
        self.link.upload(f"{source}:DATA:ARB:DAC SHOT,", codes.astype("<i2").tobytes())
        # APPLy would be shorter, but it switches the output on and makes the burst repeat.
        self.link.set(
            {
                f"{source}:FUNC:ARB": "SHOT",
                f"{source}:FUNC": "ARB",
                f"{source}:FUNC:ARB:FILT": "OFF",
                f"{source}:FUNC:ARB:SRAT": waveform.rate_hz,
                f"{source}:VOLT": 2 * waveform.peak_v,
                f"{source}:VOLT:OFFS": waveform.offset_v,
                f"{source}:BURS:STAT": "ON",
            }
        )
        self.link.verify_settings(
            {**self._build_fixed_settings(output), f"{source}:FUNC:ARB:POIN": len(codes)}
        )

    def switch(self, on: bool) -> None:
        super().switch(on)
        if on:
            self.link.send(*(f"INIT{output}" for output in self.outputs))

    def fire(self) -> None:
        self.link.send("*TRG")

    def _build_fixed_settings(self, output: int) -> dict[str, str | float]:
        """Return the settings of `output` that are verified before every shot, to detect front-
        panel changes.
        """
        return {
            f"OUTP{output}:LOAD": "INF",
            f"OUTP{output}:POL": "NORM",
            f"SOUR{output}:VOLT:UNIT": "VPP",
            f"TRIG{output}:SOUR": "BUS" if self.leads else "EXT",
            # Each INIT then accepts one trigger, so no edge can repeat the burst after the host has died.
            f"INIT{output}:CONT": "OFF",
            f"TRIG{output}:SLOP": "POS",
            f"TRIG{output}:DEL": 0.0,
            f"SOUR{output}:BURS:MODE": "TRIG",
            f"SOUR{output}:BURS:NCYC": 1,
            f"SOUR{output}:BURS:PHAS": 0.0,
        }
