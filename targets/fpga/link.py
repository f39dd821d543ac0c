"""The serial link's hardware: an 8N1 UART, and a receiver that keeps only frames with a valid CRC."""

import zlib
from typing import Any

from amaranth import Cat, Const, Elaboratable, Module, Mux, Signal
from amaranth.lib.cdc import FFSynchronizer

from rig.bench.wire.protocol import MAX_FRAME_BYTES

from .memories import add_memory

CRC_POLYNOMIAL = 0xEDB88320
#: The CRC register after any bytes followed by their own CRC.
_CRC_RESIDUE = zlib.crc32(bytes(4)) ^ 0xFFFFFFFF
_SLOT_COUNT = 4
#: One slot is always free for the frame that is arriving.
WINDOW = _SLOT_COUNT - 1
#: A frame is stored from this byte of its slot, which puts its body at word 1. Byte 0 is the body's length.
_FRAME_OFFSET = 2
_SLOT_BYTES = _FRAME_OFFSET + MAX_FRAME_BYTES
_EMPTY_BODY_END = _FRAME_OFFSET + 2 + 4


class Uart(Elaboratable):
    def __init__(self, divisor: int) -> None:
        #: Cycles per bit, at least 4.
        self.divisor = Signal(range(divisor + 1), init=divisor)
        self.rx = Signal(init=1)
        self.tx = Signal(init=1)
        self.received = Signal()
        self.received_byte = Signal(8)
        self.receiving = Signal()
        self.send = Signal()
        self.send_byte = Signal(8)
        self.sending = Signal()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        line, previous_line = Signal(init=1), Signal(init=1)
        m.submodules += FFSynchronizer(self.rx, line, init=1)
        rx_countdown, rx_bits = Signal.like(self.divisor), Signal(range(10))
        m.d.sync += [self.received.eq(0), previous_line.eq(line), rx_countdown.eq(rx_countdown - 1)]
        with m.If(~self.receiving):
            m.d.sync += [
                self.receiving.eq(previous_line & ~line),
                rx_countdown.eq(self.divisor >> 1),
                rx_bits.eq(0),
            ]
        with m.Elif(rx_countdown == 1):
            m.d.sync += [rx_countdown.eq(self.divisor), rx_bits.eq(rx_bits + 1)]
            with m.If(rx_bits == 0):
                m.d.sync += self.receiving.eq(~line)
            with m.Elif(rx_bits == 9):
                m.d.sync += [self.receiving.eq(0), self.received.eq(line)]
            with m.Else():
                m.d.sync += self.received_byte.eq(Cat(self.received_byte[1:], line))

        # The bits left to send, with the stop bit as the highest that is set.
        tx_countdown, tx_bits = Signal.like(self.divisor), Signal(9)
        with m.If(self.send):
            m.d.sync += [
                self.sending.eq(1),
                self.tx.eq(0),
                tx_bits.eq(Cat(self.send_byte, 1)),
                tx_countdown.eq(self.divisor),
            ]
        with m.Elif(self.sending):
            m.d.sync += tx_countdown.eq(tx_countdown - 1)
            with m.If(tx_countdown == 1):
                m.d.sync += [
                    self.sending.eq(tx_bits.any()),
                    self.tx.eq(tx_bits[0] | ~tx_bits.any()),
                    tx_bits.eq(tx_bits >> 1),
                    tx_countdown.eq(self.divisor),
                ]
        return m


class FrameReceiver(Elaboratable):
    def __init__(self) -> None:
        self.received = Signal()
        self.byte = Signal(8)
        #: The oldest valid frame can be read until it is released. `word` follows `address` by one cycle.
        self.ready = Signal()
        self.address = Signal(range(_SLOT_BYTES // 4))
        self.word = Signal(32)
        self.release = Signal()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        write, read = add_memory(m, "frames", 32, _SLOT_COUNT * _SLOT_BYTES // 4, granularity=8)
        write_slot, read_slot = Signal(range(_SLOT_COUNT)), Signal(range(_SLOT_COUNT))
        m.d.comb += [
            self.ready.eq(write_slot != read_slot),
            read.addr.eq(Cat(self.address, read_slot)),
            self.word.eq(read.data),
        ]
        with m.If(self.release):
            m.d.sync += read_slot.eq(read_slot + 1)

        # The byte's bits that have yet to enter the CRC, below a marker bit.
        crc, bits = Signal(32, init=0xFFFFFFFF), Signal(9)
        with m.If(bits[1:].any()):
            m.d.sync += [crc.eq(crc >> 1 ^ Mux(crc[0] ^ bits[0], CRC_POLYNOMIAL, 0)), bits.eq(bits >> 1)]

        write_offset, block_remaining = Signal(range(_SLOT_BYTES + 1), init=_FRAME_OFFSET), Signal(8)
        zero_pending, too_long, frame_valid = Signal(), Signal(), Signal()
        byte_address, byte_value = Signal(8), Signal(8)
        m.d.comb += [write.addr.eq(Cat(byte_address[2:], write_slot)), write.data.eq(byte_value.replicate(4))]
        m.d.sync += [write.en.eq(0), frame_valid.eq(0)]
        with m.If(frame_valid & ((write_slot + 1)[: len(write_slot)] != read_slot)):
            m.d.sync += write_slot.eq(write_slot + 1)

        with m.If(self.received & (self.byte == 0)):
            m.d.sync += [
                frame_valid.eq(
                    (block_remaining == 0)
                    & ~too_long
                    & (write_offset >= _EMPTY_BODY_END)
                    & (crc == _CRC_RESIDUE)
                ),
                write.en.eq(1),
                byte_address.eq(0),
                byte_value.eq(write_offset - _EMPTY_BODY_END),
                *(
                    signal.eq(signal.init)
                    for signal in (crc, write_offset, block_remaining, zero_pending, too_long)
                ),
            ]
        with m.Elif(self.received):
            m.d.sync += block_remaining.eq(Mux(block_remaining == 0, self.byte, block_remaining) - 1)
            with m.If(block_remaining == 0):
                m.d.sync += zero_pending.eq(self.byte != 0xFF)
            with m.If((block_remaining != 0) | zero_pending):
                decoded = Mux(block_remaining == 0, 0, self.byte)
                m.d.sync += [
                    too_long.eq(too_long | (write_offset == _SLOT_BYTES)),
                    write.en.eq(Const(1) << write_offset[:2]),
                    byte_address.eq(write_offset),
                    byte_value.eq(decoded),
                    bits.eq(Cat(decoded, 1)),
                    write_offset.eq(write_offset + 1),
                ]
        return m
