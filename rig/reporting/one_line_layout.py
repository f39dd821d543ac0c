"""The layout of a one-line diagram: a tree of horizontal busbars on a grid, from the first source down."""

from collections import defaultdict
from dataclasses import dataclass, field

from rig.simulation.network_analysis import NetworkAnalysis


@dataclass
class Busbar:
    row: int
    #: The elements that connect it to the busbar above, from left to right.
    incoming: list[str] = field(default_factory=list)
    children: list[str] = field(default_factory=list)
    #: The column at which each element is attached.
    columns: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    #: By bus name. An element with three buses has a busbar of its own, as its star point.
    busbars: dict[str, Busbar]
    #: By link: its element's name, and its two busbars in the element's order.
    links: dict[str, tuple[str, str, str]]
    #: The links that close a loop, which do not join a busbar to its parent.
    loop_links: frozenset[str]
    column_count: int


def name_star_point(element_name: str) -> str:
    return f"\0{element_name}"


def compute_layout(analysis: NetworkAnalysis) -> Layout:
    links: dict[str, tuple[str, str, str]] = {}
    shunts: dict[str, list[str]] = defaultdict(list)
    sources = [element for element in analysis.elements if element.type == "source"]
    root_element = (sources or analysis.elements)[0]
    for element in analysis.elements:
        buses = [terminal.bus for terminal in element.terminals]
        if len(buses) == 2:
            links[element.name] = (element.name, buses[0], buses[1])
        elif len(buses) > 2:
            star_point = name_star_point(element.name)
            links |= {f"{star_point} {bus}": (element.name, bus, star_point) for bus in buses}
        elif element is not root_element:
            shunts[buses[0]].append(element.name)
    for meter in analysis.meters:
        if meter.into is None:
            shunts[meter.bus].append(meter.name)

    root_bus = root_element.terminals[0].bus
    open_names = {element.name for element in analysis.elements if element.is_open}
    busbars, loop_links = _build_tree(root_bus, links, open_names)
    if len(root_element.terminals) == 1:
        busbars[root_bus].incoming.append(root_element.name)
    for link in loop_links:
        for bus in links[link][1:]:
            shunts[bus].append(link)
    return Layout(busbars, links, frozenset(loop_links), _assign_columns(root_bus, 0, busbars, shunts))


def _build_tree(
    root_bus: str, links: dict[str, tuple[str, str, str]], open_names: set[str]
) -> tuple[dict[str, Busbar], list[str]]:
    """Return a breadth-first spanning tree, which avoids open elements, and the links that it leaves out."""
    busbars, unused_links = {root_bus: Busbar(0)}, dict(links)
    for excluded_names in (open_names, set()):
        queue = list(busbars)
        for bus in queue:
            for link, (name, *ends) in list(unused_links.items()):
                if bus not in ends or name in excluded_names:
                    continue
                other_bus = ends[ends[0] == bus]
                if other_bus not in busbars:
                    busbars[other_bus] = Busbar(busbars[bus].row + 1)
                    busbars[bus].children.append(other_bus)
                    queue.append(other_bus)
                if other_bus in busbars[bus].children:
                    busbars[other_bus].incoming.append(link)
                    del unused_links[link]
    return busbars, list(unused_links)


def _assign_columns(
    bus: str, first_column: int, busbars: dict[str, Busbar], shunts: dict[str, list[str]]
) -> int:
    """Assign columns from `first_column` on to the subtree of `bus`, and return the next free column."""
    busbar, next_column = busbars[bus], first_column
    for child in busbar.children:
        next_column = _assign_columns(child, next_column, busbars, shunts)
        busbar.columns |= {link: busbars[child].columns[link] for link in busbars[child].incoming}
    # A shunt ends above the next row, so it may share its column with the subtree of the last child.
    shunt_start = max(busbar.columns.values(), default=first_column - 1) + 1
    busbar.columns |= {name: column for column, name in enumerate(shunts[bus], shunt_start)}
    busbar.columns |= {name: column for column, name in enumerate(busbar.incoming, first_column)}
    return max(next_column, max(busbar.columns.values(), default=first_column) + 1)
