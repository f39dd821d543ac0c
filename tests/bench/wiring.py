"""The emulated Nucleo behind a link with replaceable byte filters, and small tables to run on it."""

import numpy as np

from rig.bench.connection import DeviceSection
from rig.bench.emulators.microcontroller import Microcontroller
from rig.bench.emulators.virtual_port import VirtualPort
from rig.bench.streamed import StreamedBench
from rig.bench.toolchain.images import find_shipped_image
from rig.bench.wire.device import Device
from rig.bench.wire.link import Link
from rig.bench.wire.protocol import NEVER
from rig.properties.tables import build_table
from rig.relay import layout
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.program import Program
from rig.relay.reference import execute_table
from rig.relay.table import SettingGroup


class FilteredBoard:
    """An emulated board whose received bytes pass through `to_board`, and sent bytes through `to_host`."""

    def __init__(self, image=None, **options):
        self.board = Microcontroller(image or find_shipped_image("nucleo").read_bytes(), **options)
        self.clock, self.close = self.board.clock, self.board.close
        self.to_board = self.to_host = bytes
        self.device = Device(Link(VirtualPort(self), "board"), self.clock)

    def write(self, content):
        self.board.write(self.to_board(content))

    def read(self):
        return self.to_host(self.board.read())

    def create_bench(self, table, pacing="stepped"):
        bench = StreamedBench("test", DeviceSection(emulator="unicorn", pacing=pacing), self.device)
        bench.load(table)
        return bench


def build_program(instructions, input_count, feature_count):
    return Program(np.array(instructions, layout.INSTRUCTION), 0, input_count, feature_count)


def build_level_table(*levels, inputs=1, **logic):
    """Return a table with one group for each of `levels`, which trips while input 0 exceeds that level."""
    instructions = [
        (op, 0, index, index, index if op == Op.INPUT else 1)
        for index in range(inputs)
        for op in (Op.INPUT, Op.OUTPUT)
    ]
    trees = [Ensemble.from_nodes([Split(0, level, Leaf({}), Leaf({1: 1}))], (0, 0)) for level in levels]
    return build_table(
        build_program(instructions, inputs, inputs), [SettingGroup(ensemble, **logic) for ensemble in trees]
    )


def generate_noise(sample_count, input_count, seed=0):
    """Return random samples of every magnitude, shaped (sample_count, input_count)."""
    random = np.random.default_rng(seed)
    shape = (sample_count, input_count)
    return (random.integers(-32768, 32768, shape) >> random.integers(0, 16, shape)).astype(np.int16)


def assert_equals_reference(status, table, codes, group=0):
    trace = execute_table(table, codes[None], group)
    assert status.taken == len(codes)
    assert status.trip_sample == trace.trip_sample[0] & NEVER
    assert status.release_sample == trace.release_sample[0] & NEVER
    assert status.last_class == trace.classes[0, -1]
    assert status.tallies == trace.count_classes(0)
    assert status.digest == trace.compute_digest(0)
    return trace
