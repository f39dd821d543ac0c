"""The feature program's executor: a pipeline that issues in order and stalls only on hazards.

    fetch > decode > issue > operands > multiply or add > sum > shift > saturate and write

DIV and SQRT pass their operands to a divider, whose result re-enters the pipeline as a CONST.
`rig.relay.boards.fpga` models the same cycle counts.
"""

from collections.abc import Iterable
from typing import Any

from amaranth import Cat, Const, Elaboratable, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from rig.relay.boards.fpga import ITERATIVE_OPS, PROGRAM_ADDRESS, TWO_OPERAND_OPS, ZERO_OPERAND_OPS, Fpga
from rig.relay.layout import MAX_FEATURES, MAX_INPUTS, MAX_INSTRUCTIONS, RING_CELLS, Op

from .divider import Divider
from .memories import add_memory

_CELL_BITS = (RING_CELLS - 1).bit_length()
#: The loader has checked that an op has four bits. The fields in between are ignored.
_INSTRUCTION = data.FlexibleLayout(
    64,
    {
        "op": data.Field(4, 0),
        "shift": data.Field(5, 8),
        "dst": data.Field(_CELL_BITS, 16),
        "a": data.Field(_CELL_BITS, 32),
        "b": data.Field(_CELL_BITS, 48),
        "constant": data.Field(signed(32), 32),
    },
)


def _reduce_or(flags: Iterable[Value]) -> Value:
    return Cat(flags).any()


def _saturate(value: Value, overflow: Value, negative: Value) -> Value:
    return Mux(overflow, Cat((~negative).replicate(len(value) - 1), negative), value)


def _copy_fields(destination: object, source: object) -> list[Any]:
    return [getattr(destination, name).eq(value) for name, value in vars(source).items()]


class _DecodedInstruction:
    """An instruction before its issue."""

    def __init__(self, name: str) -> None:
        self.fields = Signal(_INSTRUCTION, name=name)
        self.valid, self.reads_a, self.reads_b, self.iterative, self.outputs = (
            Signal(name=f"{name}_flag{k}") for k in range(5)
        )


class _PipelineStage:
    """The pipeline registers of an issued instruction."""

    def __init__(self, index: int) -> None:
        self.writes = Signal(name=f"writes{index}")
        self.outputs = Signal(name=f"outputs{index}")
        self.dst = Signal(_CELL_BITS, name=f"dst{index}")
        self.shift = Signal(5, name=f"shift{index}")


class Executor(Elaboratable):
    def __init__(self, board: Fpga) -> None:
        self._board = board
        addresses = range(PROGRAM_ADDRESS + MAX_INSTRUCTIONS + 1)
        #: The start address for samples after the first, and the end address.
        self.loop_start = Signal(addresses)
        self.end = Signal(addresses)
        #: Zero the ring and the features, and run the setup with the next sample.
        self.clear = Signal()
        self.clearing = Signal()
        self.start = Signal()
        self.done = Signal()

        self.fetch = Signal()
        self.address = Signal(addresses)
        self.instruction = Signal(64)
        self.input_index = Signal(range(MAX_INPUTS))
        self.input_value = Signal(signed(16))

        self.feature_write = Signal()
        self.feature_index = Signal(range(MAX_FEATURES))
        self.feature_value = Signal(16)

        self._ring_offset = Signal(_CELL_BITS)
        #: Operand B is inverted, and a carry makes the sum a difference.
        self._subtracts = Signal()
        self._stages = [_PipelineStage(index) for index in range(1, 6)]
        self._dividers = [Divider() for _ in range(board.dividers)]
        #: One bit per divider in each: busy, result ready, and next to be allocated.
        self._dividing = Signal(board.dividers)
        self._done = Cat(divider.done for divider in self._dividers)
        self._next_free_divider = (~self._dividing & self._dividing + 1)[: board.dividers]
        #: The destination cell of each divider's result.
        self._result_cells = [Signal(_CELL_BITS, name=f"result_cell{k}") for k in range(board.dividers)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules += self._dividers
        rings = [add_memory(m, f"ring{k}", signed(32), RING_CELLS) for k in range(self._board.ring_ports)]
        for source, destination in zip(self._stages, self._stages[1:], strict=False):
            m.d.sync += _copy_fields(destination, source)

        decoded, pending, issue = _DecodedInstruction("decoded"), _DecodedInstruction("pending"), Signal()
        self._add_fetch(m, decoded, pending, issue)
        ready = self._add_interlock(m, decoded, pending)
        op, divider_select, a, b = self._add_issue(m, pending, ready, issue, [read for _, read in rings])
        self._add_writeback(
            m, self._add_arithmetic(m, op, divider_select, a, b), [write for write, _ in rings]
        )
        return m

    def _add_fetch(
        self, m: Module, decoded: _DecodedInstruction, pending: _DecodedInstruction, issue: Signal
    ) -> None:
        running, has_instruction, fetched, is_first_sample = Signal(), Signal(), Signal(), Signal()
        m.d.comb += [
            has_instruction.eq(running & (self.address != self.end)),
            self.fetch.eq(~pending.valid | issue),
        ]
        with m.If(self.fetch):
            op = _INSTRUCTION(self.instruction).op
            m.d.sync += [
                self.address.eq(self.address + has_instruction),
                fetched.eq(has_instruction),
                decoded.valid.eq(fetched),
                decoded.fields.eq(self.instruction),
                decoded.reads_a.eq(~op.matches(*sorted(ZERO_OPERAND_OPS))),
                decoded.reads_b.eq(op.matches(*sorted(TWO_OPERAND_OPS))),
                decoded.iterative.eq(op.matches(*sorted(ITERATIVE_OPS))),
                decoded.outputs.eq(op == Op.OUTPUT),
                *_copy_fields(pending, decoded),
            ]
        with m.If(self.start):
            m.d.sync += [
                running.eq(1),
                is_first_sample.eq(0),
                self.address.eq(Mux(is_first_sample, PROGRAM_ADDRESS, self.loop_start)),
            ]

        issued = (stage.writes | stage.outputs for stage in self._stages)
        in_flight = _reduce_or(
            [has_instruction, fetched, decoded.valid, pending.valid, self._dividing, *issued]
        )
        m.d.sync += self.done.eq(running & ~in_flight)
        with m.If(running & ~in_flight):
            m.d.sync += running.eq(0)
        with m.If(self.clear):
            m.d.sync += [self.clearing.eq(1), is_first_sample.eq(1), self._ring_offset.eq(-1)]
        with m.Elif(self.done | self.clearing):
            m.d.sync += self._ring_offset.eq(self._ring_offset - 1)
            with m.If(self._ring_offset == 0):
                m.d.sync += self.clearing.eq(0)

    def _add_interlock(self, m: Module, decoded: _DecodedInstruction, pending: _DecodedInstruction) -> Signal:
        """Return whether `pending` may issue. Cells are compared a stage early, for timing closure."""

        def reads_cell(cell: Value) -> Value:
            return decoded.reads_a & (decoded.fields.a == cell) | decoded.reads_b & (decoded.fields.b == cell)

        def accesses_cell(cell: Value) -> Value:
            return reads_cell(cell) | ~decoded.outputs & (decoded.fields.dst == cell)

        # One set bit per remaining stall cycle, and one per divider that the instruction depends on.
        stall_cycles, divider_hazards = Signal(len(self._stages)), Signal.like(self._dividing)
        earlier_writes = [(pending.valid & ~pending.iterative & ~pending.outputs, pending.fields.dst)]
        earlier_writes += [(stage.writes, stage.dst) for stage in self._stages[:-1]]
        hazards = [writes & reads_cell(dst) for writes, dst in earlier_writes]
        next_stall_cycles = Cat(_reduce_or(hazards[:count]) for count in range(len(hazards), 0, -1))
        after_division = pending.valid & pending.iterative & accesses_cell(pending.fields.dst)
        next_hazards = Cat(map(accesses_cell, self._result_cells)) & self._dividing | Mux(
            after_division, self._next_free_divider, 0
        )

        active_hazards = Mux(self.fetch, next_hazards, divider_hazards)
        m.d.sync += [
            divider_hazards.eq(active_hazards & ~self._done),
            stall_cycles.eq(
                Mux(
                    (active_hazards & self._done).any(),
                    -1,
                    Mux(self.fetch, next_stall_cycles, stall_cycles >> 1),
                )
            ),
        ]
        ready = Signal()
        stalled = _reduce_or(
            [stall_cycles[0], divider_hazards, self._done, pending.iterative & self._dividing.all()]
        )
        m.d.comb += ready.eq(pending.valid & ~stalled)
        return ready

    def _add_issue(
        self, m: Module, pending: _DecodedInstruction, ready: Signal, issue: Signal, ports: list[Any]
    ) -> tuple[Signal, Signal, Signal, Signal]:
        """Return the op, its one-hot divider selection and its operands, two cycles after issue."""
        instruction = pending.fields
        m.d.comb += self.input_index.eq(instruction.b)
        if len(ports) == 2:
            m.d.comb += [
                issue.eq(ready),
                ports[0].addr.eq(instruction.a + self._ring_offset),
                ports[1].addr.eq(instruction.b + self._ring_offset),
            ]
            b_cell = ports[1].data
        else:
            b_requested, b_valid, b_cell = Signal(), Signal(), Signal(signed(32))
            needs_b = pending.reads_b & ~b_requested
            m.d.comb += [
                issue.eq(ready & ~needs_b),
                ports[0].addr.eq(Mux(needs_b, instruction.b, instruction.a) + self._ring_offset),
            ]
            m.d.sync += b_valid.eq(needs_b)
            with m.If(ready):
                m.d.sync += b_requested.eq(needs_b)
            with m.If(b_valid):
                m.d.sync += b_cell.eq(ports[0].data)

        stage, op, constant, divider_select = (
            self._stages[0],
            Signal(4),
            Signal(signed(32)),
            Signal.like(self._dividing),
        )
        allocated_divider = Mux(issue & pending.iterative, self._next_free_divider, 0)
        m.d.sync += [
            op.eq(instruction.op),
            constant.eq(instruction.constant),
            divider_select.eq(allocated_divider),
            stage.writes.eq(issue & ~pending.iterative & ~pending.outputs | self._done.any()),
            stage.outputs.eq(issue & pending.outputs),
            stage.dst.eq(instruction.dst),
            stage.shift.eq(instruction.shift),
            self._dividing.eq(self._dividing & ~self._done | allocated_divider),
        ]
        for divider, busy, cell in zip(self._dividers, self._dividing, self._result_cells, strict=True):
            with m.If(~busy):
                m.d.sync += cell.eq(instruction.dst)
            with m.If(divider.done):
                m.d.sync += [op.eq(Op.CONST), constant.eq(divider.result), stage.dst.eq(cell)]

        a, b, delayed_op, delayed_divider_select = (
            Signal(signed(32)),
            Signal(signed(32)),
            Signal(4),
            Signal.like(divider_select),
        )
        subtracts = op.matches(Op.SUB, Op.MIN, Op.MAX)
        m.d.sync += [
            a.eq(Mux(op == Op.INPUT, self.input_value, Mux(op == Op.CONST, constant, ports[0].data))),
            b.eq(Mux(op.matches(Op.SCALE, Op.OUTPUT), constant >> 16, Mux(subtracts, ~b_cell, b_cell))),
            self._subtracts.eq(subtracts),
            delayed_op.eq(op),
            delayed_divider_select.eq(divider_select),
        ]
        return delayed_op, delayed_divider_select, a, b

    def _add_arithmetic(self, m: Module, op: Signal, divider_select: Signal, a: Signal, b: Signal) -> Signal:
        """Return the 64-bit result of `op` on `a` and `b`, before its shift, two cycles later."""
        magnitude, total, alu_result = Signal(32), Signal(signed(33)), Signal(signed(33))
        m.d.comb += [
            magnitude.eq((a ^ a >> 31) + a[-1]),
            total.eq(Cat(1, a).as_signed() + Cat(self._subtracts, b).as_signed() >> 1),
        ]
        positive = ~b[-1] & b.any()
        with m.Switch(op):
            with m.Case(Op.ADD, Op.SUB):
                m.d.sync += alu_result.eq(total)
            with m.Case(Op.MIN, Op.MAX):
                m.d.sync += alu_result.eq(Mux(total[-1] ^ (op == Op.MAX), a, ~b))
            with m.Case(Op.ABS):
                m.d.sync += alu_result.eq(magnitude)
            with m.Default():
                m.d.sync += alu_result.eq(Mux((op == Op.GATE) & ~positive, 0, a))
        for divider, selected in zip(self._dividers, divider_select, strict=True):
            m.d.comb += [
                divider.load.eq(selected),
                divider.is_square_root.eq(op == Op.SQRT),
                divider.magnitude.eq(magnitude),
                divider.negative.eq(a[-1]),
                divider.divisor.eq(b),
                divider.force_zero.eq(Mux(op == Op.SQRT, a[-1], ~positive)),
            ]

        # Four 16 x 16 multipliers, none with one signed and one unsigned factor, which Yosys would not map
        # to an iCE40 DSP. The cross products then count a negative top half 2^16 too high.
        low, high, cross_a, cross_b = (Signal(32, name=f"partial{k}") for k in range(4))
        sign_correction, multiplies, full_result = Signal(17), Signal(), Signal(64)
        m.d.sync += [
            low.eq(a[:16] * b[:16]),
            high.eq(a[16:].as_signed() * b[16:].as_signed()),
            cross_a.eq(a[16:] * b[:16]),
            cross_b.eq(a[:16] * b[16:]),
            sign_correction.eq(Mux(a[-1], b[:16], 0) + Mux(b[-1], a[:16], 0)),
            multiplies.eq(op.matches(Op.MUL, Op.SCALE, Op.OUTPUT)),
        ]
        with m.If(multiplies):
            upper = Cat(low[16:], high) + cross_a + cross_b - Cat(Const(0, 16), sign_correction)
            m.d.sync += full_result.eq(Cat(low[:16], upper))
        with m.Else():
            m.d.sync += [full_result.eq(alu_result), self._stages[3].shift.eq(0)]
        return full_result

    def _add_writeback(self, m: Module, full_result: Signal, ports: list[Any]) -> None:
        shift, stage = self._stages[3].shift, self._stages[4]
        shifted, overflow, negative = Signal(32), Signal(), Signal()
        partial_shift = full_result
        for power in reversed(range(len(shift))):
            width = 31 + (1 << power)
            partial_shift = Mux(shift[power], partial_shift[1 << power :][:width], partial_shift[:width])
        significant = full_result[31:63] ^ full_result[-1].replicate(32)
        m.d.sync += [
            shifted.eq(partial_shift),
            overflow.eq((significant & Const(-1, 32) << shift).any()),
            negative.eq(full_result[-1]),
        ]
        with m.If(self.clear | self.clearing):
            m.d.sync += [shifted.eq(0), overflow.eq(0), negative.eq(0), stage.dst.eq(0)]

        for port in ports:
            m.d.comb += [
                port.en.eq(stage.writes | self.clearing),
                port.addr.eq(stage.dst + self._ring_offset),
                port.data.eq(_saturate(shifted, overflow, negative)),
            ]
        overflow_16_bits = overflow | (shifted[15:] != negative.replicate(17))
        m.d.sync += [
            self.feature_write.eq(stage.outputs | self.clearing),
            self.feature_index.eq(Mux(self.clearing, self._ring_offset, stage.dst)),
            self.feature_value.eq(_saturate(shifted[:16], overflow_16_bits, negative)),
        ]
