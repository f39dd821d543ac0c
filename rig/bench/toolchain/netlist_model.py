"""Translation of an Amaranth netlist into model.h, the cycle-accurate model that harness.cc clocks.

It supports designs with one rising clock edge and no asynchronous reset. The output needs no C++ library,
and no Yosys, whose first start alone takes over a minute. A test compares it with Amaranth's own
simulator. Only this module and `netlist_analysis` use Amaranth's netlist classes, which are not a public API.

Logic is evaluated only in the cycles that use its result, and that extends through pipelines: the model keeps
the registers of the last few cycles, and derives a pipeline register from them when something reads it.
"""

from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from string import Template
from typing import Any, NamedTuple

from amaranth.hdl import _ir, _nir

from rig.bench.toolchain.netlist_analysis import (
    TOP_CELL,
    Branch,
    clear_unused_defaults,
    create_cell_counter,
    find_derivable_registers,
    find_driver,
    is_register,
    list_branches,
)

_WORD_BITS = 64
#: The truth table of a function of this many bits fits one word.
_MAX_LOOKUP_BITS = 6
#: An operand of a multiplexer or an AND is worth a branch if skipping it saves this many cells.
_MIN_SKIPPED_CELLS = 8
_COMPARISONS = ("<", ">", "<=", ">=")

_MODEL_TEMPLATE = Template("""\
struct alignas(8) Registers {
// False until the first clock edge, when every register has its initial value.
bool is_started = false;
$registers
};
struct Memories {
$memories
};

// `history[0]` is this cycle's registers, and `history[-age]` those of an earlier cycle.
__attribute__((noinline)) static void update(const Registers *__restrict history, Registers &__restrict next,
                                             Memories &__restrict memories, Pins &__restrict pins) {
next.is_started = true;
$statements
}

constexpr int MAX_AGE = $max_age, WINDOW_CYCLES = 4 * (MAX_AGE + 1);
struct Model {
    Registers history[WINDOW_CYCLES];
    int index = MAX_AGE;
    Memories memories;
};

// Copy this cycle's outputs to `pins`, then apply the rising clock edge.
static inline void clock(Model &model, Pins &pins) {
    if (model.index == WINDOW_CYCLES - 1) {
        for (int age = 0; age <= MAX_AGE; age++)
            model.history[MAX_AGE - age] = model.history[WINDOW_CYCLES - 1 - age];
        model.index = MAX_AGE;
    }
    Registers *current = &model.history[model.index++];
    current[1] = current[0];
    update(current, current[1], model.memories, pins);
}
""")


def generate_model(design: Any, ports: dict[str, Any]) -> str:
    """Return model.h for the elaboratable `design`. Each of `ports` but "clk" is a member of `Pins`."""
    fragment = _ir.Fragment.get(design, platform=None)
    netlist = _ir.build_netlist(fragment, {name: (signal, None) for name, signal in ports.items()})
    clear_unused_defaults(netlist)
    derived_indices = find_derivable_registers(netlist)
    while True:
        writer = _ModelWriter(netlist, derived_indices)
        source = writer.render_source()
        if not writer.unconditional_indices:
            return source
        derived_indices -= writer.unconditional_indices


def _format_mask(width: int) -> str:
    if width > _WORD_BITS:
        raise NotImplementedError(f"the model supports values of up to {_WORD_BITS} bits, not {width}")
    return f"{(1 << width) - 1:#x}ull"


def _select_storage_type(width: int) -> str:
    return "bool" if width <= 1 else f"uint{max(8, 1 << (width - 1).bit_length())}_t"


def _validate_register(cell: Any) -> None:
    if cell.clk_edge != "pos" or (cell.arst if isinstance(cell, _nir.FlipFlop) else cell.transparent_for):
        raise NotImplementedError(f"the model does not support {cell}")


def _get_initial_value(register: Any) -> int:
    return register.init & (1 << len(register.data)) - 1 if isinstance(register, _nir.FlipFlop) else 0


class _Assignment(NamedTuple):
    """Writes `nets` to the variable `target`, of `width` bits, from its bit `start`."""

    target: str
    width: int
    start: int
    nets: Sequence[Any]
    #: The enclosing branches, outermost first.
    branches: tuple[Branch, ...] = ()


class _ModelWriter:
    """Emits the design's If and Switch statements as branches, and each cell where it is first needed.

    So each condition is tested once, and logic behind a false condition is not evaluated. The registers at
    `derived_indices` are not stored.
    """

    def __init__(self, netlist: Any, derived_indices: set[int]) -> None:
        #: The derived registers that would be computed in every cycle, so that storing them is faster.
        self.unconditional_indices: set[int] = set()
        self._netlist = netlist
        self._derived_indices = derived_indices
        self._count_cells = create_cell_counter(netlist)
        #: The cycle whose logic is being emitted, counted back from the current one.
        self._age = self._max_age = 0
        self._memories: list[str] = []
        self._statements: list[str] = []
        #: By cell index and age, the variable that holds the cell's value in the current scope.
        self._variables: ChainMap[tuple[int, int], str] = ChainMap()
        self._input_bits = {
            start + bit: (name, bit)
            for name, (start, width) in netlist.top.ports_i.items()
            for bit in range(width)
        }
        self._widths = [len(cell.output_nets(index)) for index, cell in enumerate(netlist.cells)]

    def render_source(self) -> str:
        cells = list(enumerate(self._netlist.cells))
        registers = [(index, cell) for index, cell in cells if is_register(cell)]
        for _, cell in registers:
            _validate_register(cell)
        registers = [(index, cell) for index, cell in registers if index not in self._derived_indices]
        for name, value in self._netlist.top.ports_o.items():
            self._statements.append(f"pins.{name} = {self._emit_value(value)};")
        for _, module_registers in groupby(registers, lambda item: item[1].module_idx):
            self._emit_registers(list(module_registers))
        for index, cell in cells:
            if isinstance(cell, _nir.Memory):
                self._declare_memory(index, cell)
        self._emit_memory_writes([cell for _, cell in cells if isinstance(cell, _nir.SyncWritePort)])
        # Sorted by width, the registers need no padding.
        registers.sort(key=lambda item: self._widths[item[0]])
        return _MODEL_TEMPLATE.substitute(
            registers="\n".join(
                f"{_select_storage_type(self._widths[index])} r{index} = {_get_initial_value(cell)}ull;"
                for index, cell in registers
            ),
            memories="\n".join(self._memories),
            statements="\n".join(self._statements),
            max_age=self._max_age,
        )

    @contextmanager
    def _emit_block(self, header: str) -> Iterator[None]:
        self._statements.append(f"{header} {{")
        self._variables = self._variables.new_child()
        yield
        self._variables = self._variables.parents
        self._statements.append("}")

    def _declare_memory(self, index: int, cell: Any) -> None:
        # The array is padded to a power of two, so that every address is valid.
        initial_words = ", ".join(map(str, cell.init)) if any(cell.init) else ""
        depth = 1 << (cell.depth - 1).bit_length()
        self._memories.append(f"{_select_storage_type(cell.width)} m{index}[{depth}] = {{{initial_words}}};")

    def _emit_registers(self, registers: Iterable[tuple[int, Any]]) -> None:
        assignments: list[_Assignment] = []
        for index, cell in registers:
            target = f"next.r{index}"
            if isinstance(cell, _nir.SyncReadPort):
                with self._emit_block(f"if ({self._emit_value([cell.en])})"):
                    address = self._emit_value(cell.addr)
                    self._statements.append(f"{target} = memories.m{cell.memory}[{address}];")
                continue
            driver = find_driver(self._netlist, cell.data)
            is_conditional = isinstance(driver, _nir.AssignmentList)
            default = driver.default if is_conditional else cell.data
            if find_driver(self._netlist, default) is not cell:
                assignments.append(_Assignment(target, len(default), 0, default))
            if is_conditional:
                assignments += self._list_assignments(target, driver)
        self._emit_assignments(assignments)

    def _emit_memory_writes(self, ports: Sequence[Any]) -> None:
        # An asynchronous read must not see this cycle's writes.
        for index, cell in enumerate(self._netlist.cells):
            if isinstance(cell, _nir.AsyncReadPort):
                self._emit_cell(index)
        for port in ports:
            with self._emit_block(f"if ({self._emit_any(port.en)})"):
                word = f"memories.m{port.memory}[{self._emit_value(port.addr)}]"
                data = self._emit_value(port.data)
                if len(set(port.en)) > 1:
                    data = f"{word} ^ (({word} ^ {data}) & {self._emit_value(port.en)})"
                self._statements.append(f"{word} = {data};")

    def _list_assignments(self, target: str, cell: Any) -> list[_Assignment]:
        """Return the assignments of the AssignmentList `cell` to the variable `target`, in their order."""
        width = len(cell.default)
        return [
            _Assignment(target, width, item.start, nets, list_branches(self._netlist, item.cond))
            for item in cell.assignments
            if (nets := item.value[: max(0, width - item.start)])
        ]

    def _emit_assignments(self, assignments: Iterable[_Assignment]) -> None:
        """Emit `assignments` grouped by their branches. Those to one target keep their order."""
        queues: dict[str, deque[_Assignment]] = defaultdict(deque)
        for assignment in assignments:
            queues[assignment.target].append(assignment)
        while True:
            for queue in queues.values():
                while queue and not queue[0].branches:
                    self._emit_assignment(queue.popleft())
            if not any(queues.values()):
                return
            switch_index = min(queue[0].branches[0][0] for queue in queues.values() if queue)
            cases: dict[int, list[_Assignment]] = defaultdict(list)
            for queue in queues.values():
                while queue and queue[0].branches and queue[0].branches[0][0] == switch_index:
                    assignment = queue.popleft()
                    (_, case), *inner_branches = assignment.branches
                    cases[case].append(assignment._replace(branches=tuple(inner_branches)))
            conditions = self._netlist.cells[switch_index].inputs
            self._emit_cases([(conditions[case], cases[case]) for case in range(max(cases) + 1)])

    def _emit_cases(self, cases: Sequence[tuple[Any, Iterable[_Assignment]]]) -> None:
        """Emit code that executes the assignments of the first of `cases` whose condition net is set."""
        (condition, assignments), *later_cases = cases
        with self._emit_block(f"if ({self._emit_value([condition])})"):
            self._emit_assignments(assignments)
        if later_cases:
            with self._emit_block("else"):
                self._emit_cases(later_cases)

    def _emit_assignment(self, assignment: _Assignment) -> None:
        target, width, start, nets, _ = assignment
        value = self._emit_value(nets)
        if len(nets) < width:
            value = f"({target} & ~({_format_mask(len(nets))} << {start})) | {value} << {start}"
        self._statements.append(f"{target} = {value};")

    def _emit_value(self, nets: Sequence[Any]) -> str:
        """Return an expression for the concatenation of `nets`."""
        _format_mask(len(nets))
        constant = sum(1 << position for position, net in enumerate(nets) if net == 1)
        terms = [f"{constant}ull", *(f"{field} << {position}" for position, field in self._emit_fields(nets))]
        return f"({' | '.join(terms)})"

    def _emit_fields(self, nets: Sequence[Any]) -> Iterator[tuple[int, str]]:
        """Yield the position and the expression of each slice or repeated bit of a variable in `nets`."""
        bits = [(position, *self._emit_net(net)) for position, net in enumerate(nets) if not net.is_const]
        while bits:
            position, variable, bit = bits[0]
            slice_length, repeat_count = (
                len(list(next(groupby(enumerate(bits), is_in_run))[1]))
                for is_in_run in (
                    lambda item: item[1] == (position + item[0], variable, bit + item[0]),  # noqa: B023
                    lambda item: item[1] == (position + item[0], variable, bit),  # noqa: B023
                )
            )
            length = max(slice_length, repeat_count)
            cell_index = nets[position].cell
            if slice_length < length:
                yield position, f"(-({variable} >> {bit} & 1) & {_format_mask(length)})"
            elif cell_index != TOP_CELL and bit + length == self._widths[cell_index]:
                yield position, f"({variable} >> {bit})"
            else:
                yield position, f"({variable} >> {bit} & {_format_mask(length)})"
            del bits[:length]

    def _emit_any(self, nets: Sequence[Any]) -> str:
        """Return an expression for whether any of `nets` is set.

        Comparisons of one narrow value with constants, as `Value.matches` makes, become one table lookup.
        """
        truth_tables: dict[Any, int] = defaultdict(int)
        other_nets = []
        for net in dict.fromkeys(nets):
            match None if net.is_const else self._netlist.cells[net.cell]:
                case _nir.Operator(operator="==", inputs=(value, constant)) if (
                    len(value) <= _MAX_LOOKUP_BITS and constant.is_const
                ):
                    truth_tables[value] |= 1 << sum(bit << index for index, bit in enumerate(constant))
                case _:
                    other_nets.append(net)
        terms = [f"({table}ull >> {self._emit_value(value)} & 1)" for value, table in truth_tables.items()]
        terms += (field for _, field in self._emit_fields(other_nets))
        return f"({' | '.join([str(int(1 in other_nets)), *terms])}) != 0"

    def _emit_signed_value(self, nets: Sequence[Any]) -> str:
        padding = _WORD_BITS - len(nets)
        return f"(int64_t({self._emit_value(nets)} << {padding}) >> {padding})" if nets else "0ll"

    def _emit_net(self, net: Any) -> tuple[str, int]:
        """Return the variable that holds `net`, and its bit number there."""
        if net.cell == TOP_CELL:
            name, bit = self._input_bits[net.bit]
            return f"uint64_t(pins.{name})", bit
        return self._emit_cell(net.cell), net.bit

    def _emit_cell(self, index: int) -> str:
        """Return a variable that holds the cell's output. Bits above the output's width are zero."""
        cell = self._netlist.cells[index]
        if is_register(cell) and index not in self._derived_indices:
            return f"uint64_t(history[-{self._age}].r{index})"
        if (index, self._age) not in self._variables:
            expression = self._emit_derivation(index) if is_register(cell) else self._emit_expression(cell)
            variable = f"v{len(self._statements)}"
            mask = _format_mask(min(self._widths[index], _WORD_BITS))
            self._statements.append(f"uint64_t {variable} = ({expression}) & {mask};")
            if isinstance(cell, _nir.AssignmentList):
                self._emit_assignments(self._list_assignments(variable, cell))
            self._variables[index, self._age] = variable
        return self._variables[index, self._age]

    def _emit_derivation(self, index: int) -> str:
        """Return an expression for the flip-flop at `index`: its input one cycle earlier."""
        cell = self._netlist.cells[index]
        self._age += 1
        self._max_age = max(self._max_age, self._age)
        value = self._emit_value(cell.data)
        self._age -= 1
        driver = find_driver(self._netlist, cell.data)
        if is_register(driver) and _get_initial_value(driver) == _get_initial_value(cell):
            return value
        if len(self._variables.maps) == 1:
            self.unconditional_indices.add(index)
        return f"history[-{self._age}].is_started ? {value} : {_get_initial_value(cell)}ull"

    def _emit_expression(self, cell: Any) -> str:
        match cell:
            case _nir.AsyncReadPort():
                return f"memories.m{cell.memory}[{self._emit_value(cell.addr)}]"
            case _nir.AssignmentList():
                return self._emit_value(cell.default)
            case _nir.Operator(operator="b" | "r|"):
                return self._emit_any(cell.inputs[0])
            case _nir.Operator(operator="m", inputs=(condition, a, b)) if self._is_expensive(a, b):
                return self._emit_selection(
                    condition, lambda: self._emit_value(a), lambda: self._emit_value(b)
                )
            case _nir.Operator(operator="&") if self._is_expensive(*cell.inputs):
                a, b = sorted(cell.inputs, key=self._count_cells)
                return self._emit_selection(a, lambda: self._emit_operator("&", (a, b)), lambda: "0")
            case _nir.Operator():
                return self._emit_operator(cell.operator, cell.inputs)
            case _nir.Part():
                offset = f"({self._emit_value(cell.offset)} * {cell.stride})"
                return self._emit_right_shift(cell.value, offset, cell.value_signed)
            case _nir.Matches():
                return " | ".join(self._emit_match(cell.value, pattern) for pattern in cell.patterns) or "0"
        raise NotImplementedError(f"the model does not support {cell}")

    def _is_expensive(self, *operands: Sequence[Any]) -> bool:
        return max(map(self._count_cells, operands)) >= _MIN_SKIPPED_CELLS

    def _emit_selection(
        self, condition: Sequence[Any], emit_if_set: Callable[[], str], emit_if_zero: Callable[[], str]
    ) -> str:
        """Return a variable that holds one of two expressions. Only the selected one is evaluated."""
        variable = f"v{len(self._statements)}"
        self._statements.append(f"uint64_t {variable};")
        for header, emit in ((f"if ({self._emit_any(condition)})", emit_if_set), ("else", emit_if_zero)):
            with self._emit_block(header):
                self._statements.append(f"{variable} = {emit()};")
        return variable

    def _emit_match(self, nets: Sequence[Any], pattern: str) -> str:
        """Return an expression for whether `nets` match `pattern`. Bits under a "-" are not evaluated."""
        tested_nets = [net for net, digit in zip(nets, reversed(pattern), strict=True) if digit != "-"]
        return f"({self._emit_value(tested_nets)} == 0b0{pattern.replace('-', '')}ull)"

    def _emit_right_shift(self, nets: Sequence[Any], amount: str, is_signed: bool) -> str:
        if is_signed:
            return f"{self._emit_signed_value(nets)} >> ({amount} < 63 ? {amount} : 63)"
        return f"{amount} < 64 ? {self._emit_value(nets)} >> {amount} : 0"

    def _emit_operator(self, operator: str, inputs: Sequence[Sequence[Any]]) -> str:
        if operator in ("u>>", "s>>"):
            return self._emit_right_shift(inputs[0], self._emit_value(inputs[1]), operator == "s>>")
        if operator[0] in "us" and operator[1:] in _COMPARISONS:
            emit_operand = self._emit_signed_value if operator[0] == "s" else self._emit_value
            return f"{emit_operand(inputs[0])} {operator[1:]} {emit_operand(inputs[1])}"
        match operator, [self._emit_value(nets) for nets in inputs]:
            case "~" | "-", [a]:
                return f"{operator}{a}"
            case "r&", [a]:
                return f"{a} == {_format_mask(len(inputs[0]))}"
            case "+" | "-" | "*" | "&" | "|" | "^" | "==" | "!=", [a, b]:
                return f"{a} {operator} {b}"
            case "<<", [a, b]:
                return f"{b} < 64 ? {a} << {b} : 0"
            case "m", [condition, a, b]:
                return f"{condition} ? {a} : {b}"
        raise NotImplementedError(f"the model does not support the operator {operator}")
