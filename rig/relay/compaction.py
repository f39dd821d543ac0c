"""Rewrites of an ensemble's trees that save a device's memory and time, and leave every score as it is."""

from collections.abc import Sequence

from rig.relay import layout
from rig.relay.ensemble import Leaf, Split
from rig.relay.threaded_code import SHARED_LEVELS

#: A split's feature and threshold, or None for a leaf.
type _Condition = tuple[int, int] | None


def _list_nodes(root: Split | Leaf) -> list[Split | Leaf]:
    """Return the nodes of the tree `root` in breadth-first order."""
    nodes = [root]
    for node in nodes:
        if isinstance(node, Split):
            nodes += (node.at_most, node.above)
    return nodes


def _get_condition(node: Split | Leaf) -> _Condition:
    return (node.feature, node.threshold) if isinstance(node, Split) else None


def _add_trees(first: Split | Leaf, second: Split | Leaf, max_value: int) -> Split | Leaf | None:
    """Return the sum of two trees with equal splits, or None if a leaf would need more than one word."""
    sums: dict[int, Split | Leaf] = {}
    for node, other in reversed(list(zip(_list_nodes(first), _list_nodes(second), strict=True))):
        if isinstance(node, Split):
            sums[id(node)] = Split(node.feature, node.threshold, sums[id(node.at_most)], sums[id(node.above)])
            continue
        assert isinstance(other, Leaf)
        scores = {k: node.scores.get(k, 0) + other.scores.get(k, 0) for k in {*node.scores, *other.scores}}
        if len(scores) > 1 or sum(scores.values()) > max_value:
            return None
        sums[id(node)] = Leaf(scores)
    return sums[id(first)]


def merge_trees(roots: Sequence[Split | Leaf], class_count: int) -> list[Split | Leaf]:
    """Return `roots` with each tree added to an earlier one that has the same splits and classes.

    Boosting repeats a stump many times. Trees stay apart where their sum would need a chain of leaves.
    No node may occur twice in a tree.
    """
    max_value = (1 << layout.LEAF_BITS - layout.count_class_bits(class_count)) - 1
    merged_roots: list[Split | Leaf] = []
    latest_indices: dict[tuple[tuple[_Condition, ...], frozenset[int]], int] = {}
    for root in roots:
        nodes = _list_nodes(root)
        classes = frozenset(k for node in nodes if isinstance(node, Leaf) for k in node.scores)
        key = tuple(map(_get_condition, nodes)), classes
        index = latest_indices.get(key)
        if index is not None and (tree_sum := _add_trees(merged_roots[index], root, max_value)):
            merged_roots[index] = tree_sum
        else:
            latest_indices[key] = len(merged_roots)
            merged_roots.append(root)
    return merged_roots


def group_trees(roots: Sequence[Split | Leaf]) -> list[Split | Leaf]:
    """Return `roots` with those that start with the same splits consecutive, so that a device can share them.

    A group has the position of its first tree. Boosting's first trees have the largest leaves, and
    evaluating those first allows an early exit.
    """
    first_indices: dict[tuple[_Condition, ...], int] = {}
    sort_keys = []
    for index, root in enumerate(roots):
        conditions = tuple(map(_get_condition, _list_nodes(root)[: 2**SHARED_LEVELS - 1]))
        prefixes = (conditions[: length + 1] for length in range(len(conditions)))
        sort_keys.append([first_indices.setdefault(prefix, index) for prefix in prefixes])
    return [roots[index] for index in sorted(range(len(roots)), key=sort_keys.__getitem__)]
