"""The structure of an Amaranth netlist: its assignments' branches, and the registers that need no storage."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from amaranth.hdl import _nir

TOP_CELL = 0

#: A PriorityMatch cell's index, which stands for an If or a Switch, and the number of one of its cases.
type Branch = tuple[int, int]


def is_register(cell: Any) -> bool:
    return isinstance(cell, _nir.FlipFlop | _nir.SyncReadPort)


def find_driver(netlist: Any, nets: Sequence[Any]) -> Any:
    """Return the cell whose whole output is `nets`, or None."""
    if not nets or nets[0].is_const or nets[0].cell == TOP_CELL:
        return None
    cell = netlist.cells[nets[0].cell]
    return cell if list(nets) == sorted(cell.output_nets(nets[0].cell)) else None


def list_branches(netlist: Any, condition: Any) -> tuple[Branch, ...]:
    """Return the branches that enclose an assignment with the net `condition`, outermost first."""
    if condition == 1:
        return ()
    return (*list_branches(netlist, netlist.cells[condition.cell].en), (condition.cell, condition.bit))


def clear_unused_defaults(netlist: Any) -> None:
    """Zero the default of each signal that all branches assign, so that it does not depend on itself."""
    for cell in netlist.cells:
        if isinstance(cell, _nir.AssignmentList):
            width = len(cell.default)
            paths = [
                list_branches(netlist, assignment.cond)
                for assignment in cell.assignments
                if assignment.start == 0 and len(assignment.value) >= width
            ]
            if _is_exhaustive(netlist, paths):
                cell.default = _nir.Value.zeros(width)


def _is_exhaustive(netlist: Any, paths: Sequence[tuple[Branch, ...]]) -> bool:
    """Return whether at least one of `paths` is taken in every cycle."""
    if () in paths:
        return True
    for switch_index in {path[0][0] for path in paths}:
        for case, condition in enumerate(netlist.cells[switch_index].inputs):
            if not _is_exhaustive(netlist, [path[1:] for path in paths if path[0] == (switch_index, case)]):
                break
            if condition == 1 or (
                not condition.is_const
                and any(set(pattern) <= {"-"} for pattern in netlist.cells[condition.cell].patterns)
            ):
                return True
    return False


def find_derivable_registers(netlist: Any) -> set[int]:
    """Return the indices of flip-flops that are functions of the other registers' values in earlier cycles.

    That excludes those that read an input port or a memory, and one on every feedback loop.
    """
    inputs = {
        index: sources
        for index, cell in enumerate(netlist.cells)
        if isinstance(cell, _nir.FlipFlop)
        and index not in (sources := set(_list_sources(netlist, cell.data)))
        and all(is_register(netlist.cells[source]) for source in sources)
    }
    derivable_indices, visited_indices = set(inputs), set()

    def break_loops(index: int, path: tuple[int, ...]) -> None:
        if index in path:
            derivable_indices.discard(index)
        elif index in inputs and index not in visited_indices:
            visited_indices.add(index)
            for source in sorted(inputs[index]):
                break_loops(source, (*path, index))

    for index in inputs:
        break_loops(index, ())
    return derivable_indices


def _list_sources(netlist: Any, nets: Sequence[Any]) -> Iterator[int]:
    """Yield the indices of the registers, memory ports and top cell that `nets` depend on in one cycle."""
    pending_nets, visited_indices = list(nets), set()
    while pending_nets:
        net = pending_nets.pop()
        if net.is_const or net.cell in visited_indices:
            continue
        visited_indices.add(net.cell)
        cell = netlist.cells[net.cell]
        if is_register(cell) or isinstance(cell, _nir.Top | _nir.AsyncReadPort):
            yield net.cell
        else:
            pending_nets += cell.input_nets()


def create_cell_counter(netlist: Any) -> Callable[[Sequence[Any]], int]:
    """Return a function that counts the combinational cells which serve only to compute an operand's nets."""
    inputs = [{net.cell for net in cell.input_nets() if not net.is_const} for cell in netlist.cells]
    reader_counts = Counter(index for indices in inputs for index in indices)

    def count_cells(indices: Iterable[int]) -> int:
        return sum(
            1 + count_cells(inputs[index])
            for index in indices
            if reader_counts[index] == 1 and index != TOP_CELL and not is_register(netlist.cells[index])
        )

    return lambda nets: count_cells({net.cell for net in nets if not net.is_const})
