"""A comparator lane: a tree memory and four interleaved traversals, so that it visits one word per cycle.

    read the word > read its feature > compare > branch, and add a leaf to the traversal's score

A finished traversal takes the next entry of the lane's directory, which is a jump word to a tree.
Interleaving trees to fill the pipeline follows Alcolea and Resano (2021).
"""

from typing import Any

from amaranth import Cat, Elaboratable, Module, Mux, Signal
from amaranth.lib.memory import Memory

from rig.relay import layout
from rig.relay.boards.fpga import INTERLEAVED_TREES

from .memories import add_memory

SCORE_COUNT = INTERLEAVED_TREES * layout.MAX_CLASSES


class Lane(Elaboratable):
    def __init__(self, words: int) -> None:
        self._words = words
        #: The directory runs downwards, from just below `top` to `bottom`.
        self.top = Signal(range(words + 1))
        self.bottom = Signal(range(words + 1))
        #: `layout.class_bits` of the table.
        self.class_bits = Signal(3)
        self.start = Signal()
        self.traversing = Signal()

        #: Access to the node memory between traversals.
        self.address = Signal(range(words))
        self.read = Signal()
        self.word = Signal(32)
        self.write = Signal()
        self.write_data = Signal(32)

        self.feature_write = Signal()
        self.feature_index = Signal(range(layout.MAX_FEATURES))
        self.feature_value = Signal(16)

        #: Output the score at `score_index` (class, then traversal slot) in the next cycle, and clear it.
        self.drain = Signal()
        self.score_index = Signal(range(SCORE_COUNT))
        self.score = Signal(32)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # One address for both ports, as the UP5K's large RAMs have it.
        m.submodules.nodes = nodes = Memory(shape=32, depth=self._words, init=[])
        write_port, read_port = nodes.write_port(), nodes.read_port()
        feature_write_port, feature = add_memory(m, "features", 16, layout.MAX_FEATURES + 1)
        score_write_port, score = add_memory(m, "scores", 32, SCORE_COUNT)

        # Per pipeline stage: whether it holds a traversal, and the address of its node.
        active = Signal(INTERLEAVED_TREES)
        node_address = [
            Signal.like(self.address, name=f"node_address{stage}") for stage in range(INTERLEAVED_TREES)
        ]
        m.d.sync += [
            active[1:].eq(active),
            node_address[1].eq(node_address[0]),
            node_address[2].eq(node_address[1]),
        ]

        m.d.comb += [
            read_port.addr.eq(Mux(active[0], node_address[0], self.address)),
            read_port.en.eq((active[0] | self.read) & ~self.write),
            self.word.eq(read_port.data),
            write_port.addr.eq(read_port.addr),
            write_port.en.eq(self.write),
            write_port.data.eq(self.write_data),
            feature_write_port.en.eq(self.feature_write),
            feature_write_port.addr.eq(self.feature_index),
            feature_write_port.data.eq(self.feature_value ^ 0x8000),
            feature.addr.eq(read_port.data[1:8]),
        ]

        word = Signal(32)
        leaf, jump, skip = word[0], word[:8] == layout.JUMP_TAG, word[layout.SKIP_SHIFT :]
        payload = word[1:][: layout.LEAF_BITS]
        above_threshold, is_final_leaf, slot = Signal(), Signal(), Signal(range(INTERLEAVED_TREES))
        class_, value = Signal(range(layout.MAX_CLASSES)), Signal(layout.LEAF_BITS)
        with m.Switch(self.class_bits):
            for bits in sorted(set(map(layout.count_class_bits, range(2, layout.MAX_CLASSES + 1)))):
                with m.Case(bits):
                    m.d.comb += class_.eq(payload[:bits] if bits else 1)
                    m.d.sync += value.eq(payload[bits:])
        draining = Signal()
        m.d.comb += [
            score.addr.eq(Mux(self.drain, self.score_index, Cat(slot, class_))),
            self.score.eq(score.data),
            score_write_port.data.eq(Mux(draining, 0, score.data + value)),
        ]
        m.d.sync += [
            word.eq(read_port.data),
            slot.eq(slot + 1),
            above_threshold.eq((word[8 : layout.SKIP_SHIFT] + feature.data)[16] & ~leaf & ~jump),
            node_address[3].eq(node_address[2] + Mux(jump, word[8:], skip)),
            is_final_leaf.eq(leaf & (skip == 0)),
            draining.eq(self.drain),
            score_write_port.addr.eq(score.addr),
            score_write_port.en.eq(active[2] & leaf | self.drain),
        ]

        entry = Signal.like(self.top)
        has_entry = self.traversing & (entry != self.bottom)
        with m.If(active[3] & ~is_final_leaf):
            m.d.sync += [active[0].eq(1), node_address[0].eq(node_address[3] + above_threshold)]
        with m.Else():
            m.d.sync += [active[0].eq(has_entry), node_address[0].eq(entry - 1)]
            with m.If(has_entry):
                m.d.sync += entry.eq(entry - 1)
        with m.If(self.start):
            m.d.sync += [self.traversing.eq(1), entry.eq(self.top)]
        with m.Elif(~has_entry & ~active.any()):
            m.d.sync += self.traversing.eq(0)
        return m
