"""Division and square root, one result bit per cycle, on one subtractor."""

from typing import Any

from amaranth import Cat, Const, Elaboratable, Module, Mux, Signal, signed

from rig.relay.layout import QUOTIENT_BITS

_STEP_COUNT = QUOTIENT_BITS + 1


class Divider(Elaboratable):
    def __init__(self) -> None:
        self.load = Signal()
        self.is_square_root = Signal()
        #: The magnitude of A, and its sign.
        self.magnitude = Signal(32)
        self.negative = Signal()
        self.divisor = Signal(31)
        #: Set for an invalid operand, for which the result is 0.
        self.force_zero = Signal()
        #: High for the one cycle in which `result` is first complete.
        self.done = Signal()
        self.result = Signal(signed(_STEP_COUNT + 1))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        remainder, divisor = Signal(34), Signal(31)
        bit_mask, partial_result = Signal(_STEP_COUNT), Signal(_STEP_COUNT)
        is_square_root, negative, force_zero = Signal(), Signal(), Signal()

        m.d.sync += self.done.eq(bit_mask[0])
        with m.If(self.load):
            m.d.sync += [
                remainder.eq(self.magnitude),
                divisor.eq(self.divisor),
                bit_mask.eq(1 << QUOTIENT_BITS),
                partial_result.eq(0),
                is_square_root.eq(self.is_square_root),
                negative.eq(self.negative),
                force_zero.eq(self.force_zero),
            ]
        with m.Elif(bit_mask.any()):
            # A square root subtracts (2 x partial_result + bit_mask) x bit_mask, scaled like the remainder.
            trial = Mux(is_square_root, Cat(Const(0, QUOTIENT_BITS), partial_result << 1 | bit_mask), divisor)
            difference = remainder - trial
            no_borrow = ~difference[-1]
            m.d.sync += [
                remainder.eq(Mux(no_borrow, difference, remainder) << 1),
                partial_result.eq(Mux(no_borrow, partial_result | bit_mask, partial_result)),
                bit_mask.eq(bit_mask >> 1),
            ]

        # A quotient whose top bit is set is 1 or more, and saturates.
        result_magnitude = Mux(partial_result[-1] & ~is_square_root, (1 << QUOTIENT_BITS) - 1, partial_result)
        m.d.comb += self.result.eq(
            Mux(force_zero, 0, Cat(Mux(negative, ~result_magnitude, result_magnitude), negative) + negative)
        )
        return m
