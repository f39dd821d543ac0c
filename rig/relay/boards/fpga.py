"""The FPGA boards: build parameters, the placement of a table's trees, and worst-case cycle counts.

The gateware imports these constants. Tests check the cycle counts against simulation.
"""

import heapq
import math
from dataclasses import dataclass

from rig.errors import InputError
from rig.relay import layout
from rig.relay.boards import BoardFit, MemoryUsage
from rig.relay.layout import Op
from rig.relay.program import Program
from rig.relay.table import Table

#: The trees that a lane interleaves, which is the depth of its pipeline.
INTERLEAVED_TREES = 4
#: Lane 0 holds the biases below this address. From it on, lanes 0 and 1 hold half of each instruction.
PROGRAM_ADDRESS = layout.MAX_GROUPS * layout.MAX_CLASSES
#: The leaves of a tree this small can skip to the next tree, so that a bundle needs one directory entry.
MAX_CHAINED_WORDS = 255
MAX_BUNDLE_TREES = 32
#: The cycles before a sample instant at which the sequencer starts to prepare it.
LEAD_CYCLES = 512
#: The AD7606 is driven in steps of at least this duration: the conversion, then two steps for each bit.
ADC_STEP_S = 64e-9
ADC_CONVERSION_STEPS = 80
ADC_STEPS = ADC_CONVERSION_STEPS + 2 * 16 * layout.MAX_INPUTS

TWO_OPERAND_OPS = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX, Op.GATE})
ZERO_OPERAND_OPS = frozenset({Op.INPUT, Op.CONST})
ITERATIVE_OPS = frozenset({Op.DIV, Op.SQRT})

#: From an instruction's issue until its result can be read, and until a divider writes its result back.
_PIPELINE_CYCLES = 6
_DIVIDER_CYCLES = 19
#: Filling the pipelines and driving the pin, around the program and around the trees.
_PROGRAM_MARGIN_CYCLES = 6
_VOTE_MARGIN_CYCLES = 5
#: An upper bound on the cycles that the sequencer spends on a sample after the decision.
_POST_DECISION_CYCLES = 384
#: The same for auxiliary outputs: evaluating all seven, and logging their edge.
_AUXILIARY_OUTPUT_CYCLES = 320


@dataclass(frozen=True)
class Placement:
    """The assignment of a table's trees to lanes, as the device's loader makes it."""

    #: Indexed by group, lane and directory entry: the maximum number of words that the entry visits.
    visits: list[list[list[int]]]
    #: The words used in each lane. A count above the lane's capacity means that a tree fitted no lane.
    words: list[int]


@dataclass(frozen=True)
class Fpga:
    name: str
    clock_hz: int
    lanes: int
    lane_words: int
    #: Units that compute a quotient or a square root concurrently with other instructions.
    dividers: int
    #: With one read port on the ring, an instruction that reads two cells takes two cycles.
    ring_ports: int
    queue_samples: int
    #: The board's name in openFPGALoader.
    loader_board: str
    toolchain_module: str = "rig.bench.toolchain.bitstream"

    def __post_init__(self) -> None:
        for name, value, allowed in (
            ("lanes", self.lanes, range(2, 9)),
            ("words a lane", self.lane_words, range(2048, 32_769)),
            ("dividers", self.dividers, range(1, 9)),
            ("ring ports", self.ring_ports, range(1, 3)),
        ):
            if value not in allowed:
                raise InputError(
                    f"{value:,} {name} requested, but {allowed[0]:,} to {allowed[-1]:,} can be built."
                )

    @property
    def table_bytes(self) -> int:
        return 4 * self.lanes * self.lane_words

    @property
    def bundle_shift(self) -> int:
        """A bundle takes the remaining tree count shifted right by this, to balance the lanes."""
        return (2 * INTERLEAVED_TREES * self.lanes - 1).bit_length()

    @property
    def adc_step_cycles(self) -> int:
        return math.ceil(ADC_STEP_S * self.clock_hz)

    @property
    def adc_cycles(self) -> int:
        """The clock cycles that the AD7606 adds to every sample."""
        return ADC_STEPS * self.adc_step_cycles + 1

    def evaluate_fit(self, table: Table) -> BoardFit:
        cycles = self.count_worst_case_cycles(table)
        overhead_cycles = LEAD_CYCLES + self.adc_cycles + _POST_DECISION_CYCLES
        if table.output_features:
            overhead_cycles += _AUXILIARY_OUTPUT_CYCLES
        return BoardFit(
            board=self.name,
            memory=(
                MemoryUsage(len(table.image), self.table_bytes, "bytes"),
                MemoryUsage(
                    max(self.place_trees(table).words), self.lane_words, f"words in one of {self.lanes} lanes"
                ),
            ),
            latency_s=cycles / self.clock_hz,
            busy_s=(cycles + overhead_cycles) / self.clock_hz,
            period_s=1 / table.acquisition.rate_hz,
            basis=f"{cycles:,} cycles at {self.clock_hz / 1e6:g} MHz, with every tree on its longest path",
        )

    def count_worst_case_cycles(self, table: Table) -> int:
        """Return the maximum cycles from a sample instant to the trip pin, over inputs and groups."""
        first_sample_cycles, later_sample_cycles = (
            self.count_program_cycles(table.program, start) for start in (0, table.program.setup_count)
        )
        tree_cycles = max(
            self.count_tree_cycles(lanes, table.class_count) for lanes in self.place_trees(table).visits
        )
        return max(
            first_sample_cycles + tree_cycles * (table.settling_samples == 0),
            later_sample_cycles + tree_cycles,
        )

    def count_program_cycles(self, program: Program, start: int) -> int:
        """Return the cycles of the instructions from index `start` on. They are data-independent."""
        readable_at: dict[int, int] = {}
        writeback_at: dict[int, int] = {}
        cycle = end = 0
        for op, _, *cells in program.instructions[start:].tolist():
            dst, a, b = (cell % layout.RING_CELLS for cell in cells)
            operand_cells = (a, b) if op in TWO_OPERAND_OPS else () if op in ZERO_OPERAND_OPS else (a,)
            has_write_hazard = op != Op.OUTPUT and writeback_at.get(dst, -1) >= cycle
            awaited_cells = (*operand_cells, dst) if has_write_hazard else operand_cells
            cycle = max([cycle, *(readable_at.get(cell, 0) for cell in awaited_cells)])
            pending_writebacks = sorted(
                writeback_cycle for writeback_cycle in writeback_at.values() if writeback_cycle >= cycle
            )
            if op in ITERATIVE_OPS and len(pending_writebacks) == self.dividers:
                cycle = pending_writebacks[0] + 1
            for _ in range(2 if len(operand_cells) > self.ring_ports else 1):
                while cycle in pending_writebacks:
                    cycle += 1
                cycle += 1
            issue_cycle = cycle - 1
            if op in ITERATIVE_OPS:
                issue_cycle = writeback_at[dst] = issue_cycle + _DIVIDER_CYCLES
            if op != Op.OUTPUT:
                readable_at[dst] = issue_cycle + _PIPELINE_CYCLES
            end = max(end, issue_cycle + _PIPELINE_CYCLES)
        return end + _PROGRAM_MARGIN_CYCLES

    def count_tree_cycles(self, visits: list[list[int]], class_count: int) -> int:
        """Return the maximum cycles of one group's tree traversals and vote.

        A finished traversal takes its lane's next entry, so a shorter path never delays another traversal.
        """
        end = INTERLEAVED_TREES - 1
        for entries in visits:
            free_at = list(range(INTERLEAVED_TREES))
            for visit_count in entries:
                heapq.heapreplace(free_at, free_at[0] + INTERLEAVED_TREES * visit_count)
            end = max(end, *free_at)
        return end + INTERLEAVED_TREES * class_count + (self.lanes - 1).bit_length() + _VOTE_MARGIN_CYCLES

    def place_trees(self, table: Table) -> Placement:
        """Assign the trees of `table` to lanes round-robin as the loader does, skipping full lanes."""
        word_counts = [
            (PROGRAM_ADDRESS + len(table.program.instructions)) * (lane < 2) for lane in range(self.lanes)
        ]
        lane = self.lanes - 1
        groups = []
        for group in table.groups:
            visits: list[list[int]] = [[] for _ in word_counts]
            trees, quota = group.ensemble.trees, 0
            for tree_index, max_visits in enumerate(group.ensemble.traversal_bounds[0].tolist()):
                size = len(trees[tree_index])
                extends_bundle = quota > 0 and word_counts[lane] + size <= self.lane_words
                if not extends_bundle:
                    quota = min((len(trees) - tree_index) >> self.bundle_shift, MAX_BUNDLE_TREES)
                is_chained = quota > 1 and size <= MAX_CHAINED_WORDS
                quota = (quota - 1) * is_chained
                if extends_bundle:
                    # The tree replaces the empty leaf that would have closed the bundle.
                    word_counts[lane] -= 1
                    visits[lane][-1] -= 1
                else:
                    lane_order = [(lane + step) % self.lanes for step in range(1, self.lanes + 1)]
                    available_lanes = (
                        k for k in lane_order if word_counts[k] + 1 + size + is_chained <= self.lane_words
                    )
                    lane = next(available_lanes, word_counts.index(min(word_counts)))
                    word_counts[lane] += 1
                    visits[lane].append(1)
                word_counts[lane] += size + is_chained
                visits[lane][-1] += max_visits + is_chained
            groups.append(visits)
        return Placement(groups, word_counts)


ICEBREAKER = Fpga(
    "icebreaker",
    30_375_000,
    lanes=2,
    lane_words=16_384,
    dividers=2,
    ring_ports=1,
    queue_samples=64,
    loader_board="ice40_generic",
)
ULX3S = Fpga(
    "ulx3s",
    62_500_000,
    lanes=7,
    lane_words=2_560,
    dividers=4,
    ring_ports=2,
    queue_samples=128,
    loader_board="ulx3s",
)
BOARDS = (ICEBREAKER, ULX3S)
