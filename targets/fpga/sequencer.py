"""A small processor for the work outside the trip path: the protocol, the loader and the shot status.

Two threads are interleaved, so each executes one instruction every four cycles. An instruction addresses
three of 512 registers. Constants are stored in registers, and the highest addresses are I/O ports.
"""

from collections.abc import Sequence
from enum import IntEnum, IntFlag, auto
from typing import Any

from amaranth import Array, Cat, Elaboratable, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.memory import Memory

from .memories import add_memory

REGISTER_COUNT = 512
INSTRUCTION_CYCLES = 4
INSTRUCTION = data.StructLayout({"a": 9, "b": 9, "dst": 10, "op": 4})


class Opcode(IntEnum):
    """The first eight write register `dst`. The others branch to `dst`; bit 0 inverts their condition."""

    ADD, SUB, AND, OR, XOR = range(5)
    #: A >> 1, XOR B if the bit shifted out was set: one CRC step.
    SHIFT_RIGHT = 5
    #: A rotated right by a byte, and B.
    ROTATE = 6
    #: Jump to address A. The result is the return address.
    CALL = 7
    EQUAL, UNEQUAL, BELOW, NOT_BELOW, ANY, NONE, ALWAYS, NEVER = range(8, 16)


#: As operand A or as the result: the register that the thread's pointer addresses.
INDIRECT = REGISTER_COUNT - 17


class InputPort(IntEnum):
    """Ports that can be read, as operand A."""

    FLAGS = REGISTER_COUNT - 32
    #: The word of the oldest frame, and of the data memory, that the pointer addresses.
    FRAME = auto()
    #: This port can also be written while the engine is idle. The next instruction must not read it.
    DATA = auto()
    NOW = auto()
    #: Cycles since a rising edge on sync, for a short while after it. Otherwise 0.
    SYNC_AGE = auto()
    #: For the last sample: cycles from its instant to the trip pin, its class, and the digest after it.
    ELAPSED = auto()
    CLASS = auto()
    DIGEST = auto()


class OutputPort(IntEnum):
    """Ports that can be written. An address in tree memory is `lane << LANE_SHIFT | address`."""

    POINTER = REGISTER_COUNT - 16
    SEND = auto()
    RELEASE_FRAME = auto()
    #: The destination of WORD (in tree memory) or INPUT (in the sample queue). Each write increments it.
    ADDRESS = auto()
    WORD = auto()
    INPUT = auto()
    #: The program's end address, and in the upper 16 bits the end address of its setup section.
    PROGRAM = auto()
    LAST_CLASS = auto()
    TRIP_MASK = auto()
    #: The address range of the setting group's directory in a lane.
    TOP = auto()
    BOTTOM = auto()
    #: The command for the next sample instant, and the cycles until that instant.
    COMMAND = auto()
    DELAY = auto()
    CLEAR = auto()
    #: Bit k drives the pin of auxiliary output k. A zero in bit 0 opens the trip and marker pins.
    OUTPUTS = auto()
    #: For a simulator: the number of cycles that it may skip.
    IDLE_CYCLES = auto()


LANE_SHIFT = 16


class Flag(IntFlag):
    FRAME_READY = 1
    SENDING = 2
    BUSY = 4
    #: The same bit as in the protocol's state.
    TRIP = 8
    VOTED = 16
    ADC_FAILED = 32


#: `trip_if_vote` and `trip_if_no_vote` are the next trip output for each outcome of the sample's vote.
COMMAND = data.StructLayout(
    {"slot": 8, "group": 3, "convert": 1, "classify": 1, "marker": 1, "trip_if_vote": 1, "trip_if_no_vote": 1}
)


class Sequencer(Elaboratable):
    """Executes `code` with the initial values `registers`. The threads start at addresses 0 and 1."""

    def __init__(self, code: Sequence[int], registers: Sequence[int]) -> None:
        self._code, self._initial_registers = code, registers
        self.run = Signal()
        self.pointer = Signal(range(REGISTER_COUNT))
        #: Each is read a cycle after `pointer` shows the reading thread's.
        self.inputs = {port: Signal(32, name=f"in_{port.name.lower()}") for port in InputPort}
        self.value = Signal(32)
        #: High for the one cycle in which `value` is written to DATA. `pointer` is then the writer's.
        self.data_write_strobe = Signal()
        self._write_strobes = Signal(len(OutputPort))

    def get_write_strobe(self, port: OutputPort) -> Any:
        """Return a signal that is high for the one cycle in which `value` is written to `port`."""
        return self._write_strobes[port - min(OutputPort)]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.code = code = Memory(shape=32, depth=len(self._code), init=self._code)
        fetch = code.read_port()
        write, read = add_memory(m, "registers", 32, REGISTER_COUNT, init=self._initial_registers)

        # While one thread reads its operands, the other executes. They swap after each even cycle.
        odd_cycle, started = Signal(init=1), Signal()
        decoding, decoding_address = INSTRUCTION(fetch.data), Signal.like(fetch.addr)
        op, dst, next_address = Signal(4, init=Opcode.NEVER), Signal(10), Signal.like(fetch.addr)
        a, b, result, taken = Signal(32), Signal(32), Signal(32), Signal()
        other_pointer, port, from_port = Signal.like(self.pointer), Signal(range(len(InputPort))), Signal()

        def resolve_indirect(register: Any) -> Any:
            return Mux(register == INDIRECT, self.pointer, register)

        # To subtract or compare, `b` is loaded inverted and a carry comes in below the lowest bit.
        subtracts, total = Signal(), Signal(33)
        m.d.comb += total.eq(Cat(1, a) + Cat(subtracts, b) >> 1)
        with m.Switch(op[:3]):
            for case, value in (
                ((Opcode.ADD, Opcode.SUB), total),
                ((Opcode.AND,), a & b),
                ((Opcode.OR,), a | b),
                ((Opcode.XOR,), a ^ b),
                ((Opcode.SHIFT_RIGHT,), a >> 1 ^ Mux(a[0], b, 0)),
                ((Opcode.ROTATE,), a.rotate_right(8) & b),
                ((Opcode.CALL,), next_address),
            ):
                with m.Case(*case):
                    m.d.comb += result.eq(value)
        branches = op[3]
        condition = Mux(op[2], op[1] | (a & b).any(), Mux(op[1], ~total[32], a == b))
        m.d.comb += [
            taken.eq(branches & (condition ^ op[0])),
            fetch.en.eq(~odd_cycle),
            fetch.addr.eq(Mux(taken, dst, Mux(op == Opcode.CALL, a, next_address))),
            read.addr.eq(Mux(odd_cycle, resolve_indirect(decoding.a), decoding.b)),
            write.en.eq(~odd_cycle & ~branches),
            write.addr.eq(dst),
            write.data.eq(result),
        ]

        m.d.sync += [odd_cycle.eq(~odd_cycle | ~self.run & ~started), self._write_strobes.eq(0)]
        m.d.sync += self.data_write_strobe.eq(write.en & (dst == InputPort.DATA))
        # Operand B is read in the cycle in which the other thread writes, perhaps to the same register.
        forward_b = Signal()
        b_register = Mux(forward_b, self.value, read.data)
        m.d.sync += forward_b.eq(write.en & (dst == decoding.b))
        with m.If(odd_cycle):
            m.d.sync += [
                b.eq(Mux(subtracts, ~b_register, b_register)),
                port.eq(decoding.a),
                from_port.eq(decoding.a[3:] == min(InputPort) >> 3),
            ]
        with m.Else():
            m.d.sync += [
                started.eq(1),
                subtracts.eq(decoding.op.matches(Opcode.SUB, Opcode.BELOW, Opcode.NOT_BELOW)),
                a.eq(Mux(from_port, Array(self.inputs.values())[port], read.data)),
                op.eq(Mux(started, decoding.op, Opcode.NEVER)),
                dst.eq(Mux(decoding.op[3], decoding.dst, resolve_indirect(decoding.dst))),
                next_address.eq(decoding_address + 1),
                decoding_address.eq(fetch.addr),
                self.pointer.eq(Mux(~branches & (dst == OutputPort.POINTER), result, other_pointer)),
                other_pointer.eq(self.pointer),
                self.value.eq(result),
            ]
            with m.If(~branches & (dst[4:] == min(OutputPort) >> 4)):
                m.d.sync += self._write_strobes.eq(1 << dst[:4])
        return m
