"""Builds the feature programs and tables of the fixed scenarios."""

from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from rig.properties.tables import build_table
from rig.relay import layout
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.program import Program
from rig.relay.table import SettingGroup, Table


class ProgramBuilder:
    """Appends instructions to a program. Results go to the cells from the ring's end down."""

    def __init__(self, input_count: int) -> None:
        self._input_count, self._feature_count = input_count, 0
        #: Far enough apart for each to keep its last 20 values.
        self.input_cells = [20 * index for index in range(input_count)]
        self._code = [(Op.INPUT, 0, cell, 0, index) for index, cell in enumerate(self.input_cells)]
        self._next_cell = layout.RING_CELLS

    @cached_property
    def unit_cell(self) -> int:
        """A cell that holds 65,536."""
        return self.add_operation(Op.CONST, 0, 1)

    @cached_property
    def half_cell(self) -> int:
        """A cell that holds 32,768."""
        return self.add_operation(Op.CONST, 32768, 0)

    def add_operation(self, op: Op, a: int, b: int = 0, shift: int = 0) -> int:
        """Append `op`, and return the cell of its result."""
        self._next_cell -= 1
        self._code.append((op, shift, self._next_cell, a, b))
        return self._next_cell

    def add_output(self, feature: int, cell: int, factor: int = 1, shift: int = 0) -> None:
        self._feature_count = max(self._feature_count, feature + 1)
        self._code.append((Op.OUTPUT, shift, feature, cell, factor))

    def add_full_output(self, feature: int, cell: int) -> None:
        """Output the high half of `cell` as `feature`, and its low half less 32,768 as the next one."""
        rounded = self.add_operation(Op.MUL, self.add_operation(Op.SCALE, cell, 1, 16), self.unit_cell)
        self.add_output(feature, cell, shift=16)
        self.add_output(
            feature + 1, self.add_operation(Op.SUB, self.add_operation(Op.SUB, cell, rounded), self.half_cell)
        )

    def build_program(self) -> Program:
        return Program(np.array(self._code, layout.INSTRUCTION), 0, self._input_count, self._feature_count)


@cache
def build_sign_table(
    input_count: int,
    output_count: int = 1,
    *,
    division_count: int = 0,
    group_count: int = 1,
    confirm: int = 1,
    release: int = 1,
    settle: int = 0,
) -> Table:
    """Return a table whose output k follows the sign of input k. Its odd groups trip on the opposite sign.

    `division_count` divisions make its decisions slow.
    """
    builder = ProgramBuilder(input_count)
    for index, cell in enumerate(builder.input_cells):
        builder.add_output(index, cell)
    divisor_cell = builder.add_operation(Op.CONST, 0, 100)
    program = builder.build_program()
    divisions = np.array(
        [(Op.DIV, 0, divisor_cell - 1, 0, divisor_cell)] * division_count, layout.INSTRUCTION
    )
    program = replace(program, instructions=np.append(program.instructions, divisions))
    ensemble = Ensemble.from_nodes([Split(0, 0, Leaf({}), Leaf({1: 1}))], (0, 0))
    groups = [SettingGroup(ensemble, 2 >> index % 2, confirm, release) for index in range(group_count)]
    return build_table(program, groups, settle, range(1, output_count), 250 if division_count > 100 else 1000)
