"""The classification pipeline, independent of the sequencer: feature program, tree traversal and vote."""

from typing import Any

from amaranth import Cat, Elaboratable, Module, Mux, Signal, Value, signed

from rig.relay import layout
from rig.relay.boards.fpga import INTERLEAVED_TREES, Fpga

from .executor import Executor
from .lane import SCORE_COUNT, Lane


def _add_delay(m: Module, value: Value, cycles: int) -> Value:
    """Return `value` delayed by `cycles` registers."""
    for _ in range(cycles):
        previous, value = value, Signal(value.shape())
        m.d.sync += value.eq(previous)
    return value


class Engine(Elaboratable):
    def __init__(self, board: Fpga) -> None:
        self.executor = Executor(board)
        self.lanes = [Lane(board.lane_words) for _ in range(board.lanes)]
        self.last_class = Signal(range(layout.MAX_CLASSES))
        self.group = Signal(range(layout.MAX_GROUPS))
        #: The address of a write to a lane. The engine owns the memories while it is busy.
        self.address = Signal.like(self.lanes[0].address)
        self.start = Signal()
        #: Whether the filters have settled. Until then the class is 0.
        self.classify = Signal()
        self.done = Signal()
        self.class_ = Signal.like(self.last_class)
        self.digest = Signal(32)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.executor = executor = self.executor
        computing, traversing, voting = Signal(), Signal(), Signal()
        score_index = Signal(range(SCORE_COUNT))
        class_bits, bias_address = Signal(3), Signal(range(layout.MAX_GROUPS * layout.MAX_CLASSES))
        with m.Switch(self.last_class):
            for classes in range(2, layout.MAX_CLASSES + 1):
                with m.Case(classes - 1):
                    m.d.sync += class_bits.eq(layout.count_class_bits(classes))

        m.d.comb += [
            executor.start.eq(self.start),
            executor.instruction.eq(Cat(self.lanes[0].word, self.lanes[1].word)),
        ]
        for index, lane in enumerate(self.lanes):
            m.submodules[f"lane{index}"] = lane
            address = self.address
            if index == 0:
                address = Mux(lane.write, address, bias_address)
            if index < 2:
                address = Mux(computing, executor.address, address)
                m.d.comb += lane.read.eq(executor.fetch)
            m.d.comb += [
                lane.address.eq(address),
                lane.class_bits.eq(class_bits),
                lane.start.eq(executor.done & self.classify),
                lane.feature_write.eq(executor.feature_write),
                lane.feature_index.eq(executor.feature_index),
                lane.feature_value.eq(executor.feature_value),
                lane.drain.eq(voting),
                lane.score_index.eq(score_index),
            ]

        with m.If(self.start):
            m.d.sync += [computing.eq(1), self.class_.eq(0)]
        with m.If(executor.done):
            m.d.sync += [computing.eq(0), traversing.eq(self.classify)]
        with m.If(traversing & ~Cat(lane.traversing for lane in self.lanes).any()):
            m.d.sync += [traversing.eq(0), voting.eq(1), score_index.eq(0)]
        is_last_score = score_index == INTERLEAVED_TREES * self.last_class + INTERLEAVED_TREES - 1
        with m.If(voting):
            m.d.sync += [score_index.eq(score_index + 1), voting.eq(~is_last_score)]

        voted = self._add_vote(m, voting, is_last_score, score_index, bias_address)
        m.d.sync += self.done.eq(voted | executor.done & ~self.classify)

        with m.If(executor.clearing):
            m.d.sync += self.digest.eq(0)
        with m.Elif(executor.feature_write | self.done):
            value = Mux(self.done, self.class_, executor.feature_value)
            m.d.sync += self.digest.eq(self.digest.rotate_left(layout.DIGEST_ROTATION) + value)
        return m

    def _add_vote(
        self, m: Module, voting: Value, is_last_score: Value, score_index: Value, bias_address: Signal
    ) -> Value:
        """Sum each class's bias and lane scores, select the first maximum, and return the done strobe."""
        sums = [lane.score for lane in self.lanes]
        levels = 0
        while len(sums) > 1:
            pairs = [sums[k : k + 2] for k in range(0, len(sums), 2)]
            sums = [_add_delay(m, sum(pair[1:], pair[0])[:32], 1) for pair in pairs]
            levels += 1

        # The bias takes two cycles from its address, and the lanes' sum one per adder level plus one.
        walk_bits = (INTERLEAVED_TREES - 1).bit_length()
        index = _add_delay(m, score_index, levels - 1)
        m.d.comb += bias_address.eq(Cat(index[walk_bits:], self.group))
        bias = _add_delay(m, self.lanes[0].word, 1)
        index = _add_delay(m, index, 2)
        total, max_total = Signal(signed(32)), Signal(signed(32))
        m.d.sync += total.eq(Mux(index[:walk_bits] == 0, bias, total) + sums[0])

        class_ = _add_delay(m, index[walk_bits:], 1)
        complete = _add_delay(m, voting & score_index[:walk_bits].all(), levels + 2)
        with m.If(complete & ((class_ == 0) | (total > max_total))):
            m.d.sync += [max_total.eq(total), self.class_.eq(class_)]
        return _add_delay(m, voting & is_last_score, levels + 2)
