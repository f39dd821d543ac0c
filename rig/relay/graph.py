"""A graph of integer operations, and its assembly: scheduling, deduplication and ring cell allocation."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rig.relay import layout
from rig.relay.layout import Op
from rig.relay.program import Program, validate_count


@dataclass(eq=False)
class Node:
    """One operation. With no `op`, it is a forward reference to `operands[0]`, which closes a loop."""

    op: Op | None
    #: Each operand with its lag in samples.
    operands: tuple[tuple[Node, int], ...] = field(default=(), repr=False)
    #: The input's index, the constant or the multiplier.
    immediate: int = 0
    shift: int = 0
    #: Initial values: the results 1, 2, ... samples before the first sample.
    history: tuple[int, ...] = ()
    #: Loops with the same key and the same external operands are merged.
    key: object = None


def assemble_program(outputs: Sequence[Node], input_count: int) -> Program:
    """Return the program whose features are `outputs`, in order. Unreferenced nodes are omitted."""
    nodes, operands_by_node = _deduplicate_nodes(outputs)
    levels: dict[Node, int] = {}
    for node in nodes:
        levels[node] = 1 + max(
            (levels[source] for source, lag in operands_by_node[node] if lag == 0), default=0
        )
    # Nodes of one level are independent, which keeps the gateware's pipeline full.
    nodes.sort(key=levels.__getitem__)
    cells = _allocate_cells(nodes, operands_by_node)
    cells.update({node: feature_index for feature_index, node in enumerate(outputs)})

    setup = [
        _encode_constant(cells[node] + lag, value)
        for node in nodes
        for lag, value in enumerate(node.history, 1)
    ]
    instructions = []
    for node in nodes:
        a, b = [*(cells[source] + lag for source, lag in operands_by_node[node]), 0, 0][:2]
        if node.op == Op.CONST:
            instructions.append(_encode_constant(cells[node], node.immediate))
        else:
            instructions.append(
                (
                    node.op or 0,
                    node.shift,
                    cells[node],
                    a,
                    b if len(operands_by_node[node]) == 2 else node.immediate,
                )
            )
    return Program(np.array(setup + instructions, layout.INSTRUCTION), len(setup), input_count, len(outputs))


type OperandMap = dict[Node, list[tuple[Node, int]]]


def _encode_constant(cells: int, value: int) -> tuple[int, ...]:
    return Op.CONST, 0, cells, value & 0xFFFF, value >> 16


def _deduplicate_nodes(outputs: Sequence[Node]) -> tuple[list[Node], OperandMap]:
    """Return the distinct nodes that `outputs` need, in dependency order, and each node's operands."""
    canonical: dict[Node, Node] = {}
    nodes_by_key: dict[object, Node] = {}
    pending = list(reversed(outputs))
    while pending:
        node = pending[-1]
        operands = node.operands if node.op is not None else ()
        if unvisited := [source for source, _ in operands if source not in canonical]:
            pending += reversed(unvisited)
            continue
        pending.pop()
        if node in canonical:
            continue
        key: object = (
            node.op,
            node.immediate,
            node.shift,
            node.history,
            *((canonical[s], d) for s, d in operands),
        )
        if node.op == Op.OUTPUT:
            key = node
        elif node.op is None:
            external_operands = node.operands[1:]
            if unvisited := [source for source, _ in external_operands if source not in canonical]:
                pending += [node, *unvisited]
                continue
            key = node if node.key is None else (node.key, *((canonical[s], d) for s, d in external_operands))
        canonical[node] = nodes_by_key.setdefault(key, node)
        if node.op is None and canonical[node] is node:
            pending.insert(0, node.operands[0][0])

    def resolve_operand(source: Node, lag: int) -> tuple[Node, int]:
        while canonical[source].op is None:
            source, loop_lag = canonical[source].operands[0]
            lag += loop_lag
        return canonical[source], lag

    nodes = [node for node in nodes_by_key.values() if node.op is not None]
    return nodes, {node: [resolve_operand(*operand) for operand in node.operands] for node in nodes}


def _allocate_cells(nodes: list[Node], operands_by_node: OperandMap) -> dict[Node, int]:
    """Return each node's ring cell. A result read k samples later takes k + 1; the others reuse cells."""
    max_lag: dict[Node, int] = defaultdict(int, {node: len(node.history) for node in nodes})
    last_reader: dict[Node, Node] = {}
    for node in nodes:
        for source, lag in operands_by_node[node]:
            max_lag[source] = max(max_lag[source], lag)
            last_reader[source] = node
    cells: dict[Node, int] = {}
    free_cells: deque[int] = deque()
    cell_count = 0
    for node in nodes:
        if max_lag[node] == 0 and free_cells and node.op != Op.OUTPUT:
            cells[node] = free_cells.popleft()
        elif node.op != Op.OUTPUT:
            cells[node] = cell_count
            cell_count += max_lag[node] + 1
        for source in dict.fromkeys(source for source, _ in operands_by_node[node]):
            if max_lag[source] == 0 and last_reader[source] is node:
                free_cells.append(cells[source])
    validate_count("cells for the features' past samples", cell_count, 0, layout.RING_CELLS)
    return cells
