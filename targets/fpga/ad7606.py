"""An AD7606 in serial mode, with no oversampling: convert, then read all eight inputs from DOUTA.

Follows the AD7606 data sheet, Rev. C: CONVST's rising edge holds the inputs and BUSY is high while they are
converted. The fall of CS gives the first bit, and each rising edge of SCLK the next.
"""

from typing import Any

from amaranth import Cat, Elaboratable, Module, Signal
from amaranth.lib.cdc import FFSynchronizer

from rig.relay.boards.fpga import ADC_CONVERSION_STEPS, ADC_STEPS
from rig.relay.layout import MAX_INPUTS


class Ad7606(Elaboratable):
    def __init__(self, step_cycles: int) -> None:
        self._step_cycles = step_cycles
        self.convst = Signal()
        self.busy = Signal()
        self.cs_n = Signal(init=1)
        self.sclk = Signal(init=1)
        self.dout = Signal()

        self.start = Signal()
        self.write = Signal()
        self.input_index = Signal(range(MAX_INPUTS))
        self.input_value = Signal(16)
        self.done = Signal()
        #: Replaces `done` if BUSY did not rise and fall, so that a missing ADC does not read as zero input.
        self.failed = Signal()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        busy, was_busy, bit = Signal(), Signal(), Signal()
        m.submodules += FFSynchronizer(self.busy, busy)
        step_cycle, step = Signal(range(self._step_cycles)), Signal(range(ADC_STEPS - ADC_CONVERSION_STEPS))
        m.d.sync += [bit.eq(self.dout), self.write.eq(0), self.done.eq(0), self.failed.eq(0)]

        with m.If(self.start):
            m.d.sync += [self.convst.eq(1), was_busy.eq(0), step_cycle.eq(0), step.eq(-ADC_CONVERSION_STEPS)]
        with m.Elif(self.convst | ~self.cs_n):
            m.d.sync += [step_cycle.eq(step_cycle + 1), was_busy.eq(was_busy | busy)]
            with m.If(step_cycle == self._step_cycles - 1):
                m.d.sync += [step_cycle.eq(0), step.eq(step + 1)]
                with m.If(self.convst & step.all()):
                    failed = busy | ~was_busy
                    m.d.sync += [self.convst.eq(0), self.cs_n.eq(failed), self.failed.eq(failed)]
                with m.If(~self.convst):
                    m.d.sync += [self.sclk.eq(step[0]), self.cs_n.eq(step.all()), self.done.eq(step.all())]
                    with m.If(step[0]):
                        m.d.sync += [
                            self.input_value.eq(Cat(bit, self.input_value)),
                            self.input_index.eq(step[5:]),
                            self.write.eq(step[:5].all()),
                        ]
        return m
