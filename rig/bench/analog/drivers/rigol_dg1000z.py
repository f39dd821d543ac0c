"""Rigol DG1000Z generators. See the DG1000Z Programming Guide.

Each channel has one rear connector. The leader's first output sends the trigger on its own; every other
output, the leader's second too, needs a cable to receive it.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from rig.bench.analog.drivers.interface import Capacity, Generator, Waveform
from rig.bench.analog.link import Link

_HALF_SCALE = 0x3FFF / 2
# Also the shortest table that the instrument does not stretch.
_PACKET_POINTS = 8192
_MAX_EDITABLE_POINTS = 16384
# An earlier message can keep a setting from the output although it reads back as set. The amodevices driver
# found 30 ms too short and 50 ms enough.
_SETTLING_TIME_S = 0.1


class RigolDG1000Z(Generator):
    models: ClassVar[Mapping[str, Capacity]] = {
        "DG1022Z": Capacity(2, 2_000_000),
        "DG1032Z": Capacity(2, 8_000_000),
        "DG1062Z": Capacity(2, 8_000_000),
    }
    supports_offset = True

    @classmethod
    def list_trigger_connectors(cls, outputs: Sequence[int]) -> list[str]:
        return [f"rear CH{output}/Sync/Trig" for output in outputs]

    def __init__(self, link: Link, outputs: Sequence[int], leads: bool) -> None:
        super().__init__(link, outputs, leads)
        link.settling_time_s = _SETTLING_TIME_S

    def prepare(self) -> None:
        self.link.send("*CLS", "*RST")
        for output in self.outputs:
            self.link.set(
                {
                    **self._build_fixed_settings(output),
                    f"SOUR{output}:VOLT:UNIT": "VPP",
                    f"SOUR{output}:BURS:TDEL": 0.0,
                }
            )
            self.link.set(
                {f"SOUR{output}:BURS:TRIG:{'TRIGO' if self._is_trigger_source(output) else 'SLOP'}": "POS"}
            )

    def load(self, output: int, waveform: Waveform) -> None:
        source = f"SOUR{output}"
        volts = np.pad(waveform.volts, (0, max(0, _PACKET_POINTS - len(waveform.volts))))
        codes = np.rint(volts * (_HALF_SCALE / waveform.peak_v) + _HALF_SCALE).astype("<u2")
        # Equal packets, so that the last is never below the instrument's minimum of 8 points.
        packets = np.array_split(codes, -(-len(codes) // _PACKET_POINTS))
        self.link.set({f"OUTP{output}": "OFF", f"{source}:BURS:STAT": "OFF"})
        for packet in packets:
            flag = "END" if packet is packets[-1] else "CON"
            self.link.upload(f":{source}:TRAC:DATA:DAC16 VOLATILE,{flag},", packet.tobytes())
        offset = {f"{source}:VOLT:OFFS": waveform.offset_v}
        # The last packet has put the channel into continuous play, so the burst is set up after it.
        self.link.set(
            {
                f"{source}:FUNC:ARB:SRAT": waveform.rate_hz,
                f"{source}:VOLT": 2 * waveform.peak_v,
                **(offset if waveform.offset_v else {}),
                f"{source}:BURS:STAT": "ON",
            }
        )
        # The query counts editable points, so it may be capped for a longer table.
        point_counts = tuple({len(codes), min(len(codes), _MAX_EDITABLE_POINTS)})
        self.link.verify_settings(
            {**self._build_fixed_settings(output), **offset, f"{source}:DATA:POIN? VOLATILE": point_counts}
        )

    def fire(self) -> None:
        self.link.send(f"SOUR{self.outputs[0]}:BURS:TRIG")

    def _is_trigger_source(self, output: int) -> bool:
        return self.leads and output == self.outputs[0]

    def _build_fixed_settings(self, output: int) -> dict[str, str | float]:
        return {
            f"OUTP{output}:LOAD": "INF",
            f"OUTP{output}:POL": "NORM",
            f"SOUR{output}:FUNC:ARB:MODE": "SRAT",
            f"SOUR{output}:VOLT:OFFS": 0.0,
            f"SOUR{output}:BURS:MODE": "TRIG",
            f"SOUR{output}:BURS:NCYC": 1,
            f"SOUR{output}:BURS:IDLE": "FPT",
            f"SOUR{output}:BURS:TRIG:SOUR": "MAN" if self._is_trigger_source(output) else "EXT",
        }
