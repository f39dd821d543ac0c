"""The natural modes of a network of resistances and inductances, for one position of its switches.

The loops here are written out, because numba compiles array expressions many times more slowly.
"""

import math
from functools import partial

import numba
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]

_jit = partial(numba.njit, error_model="numpy", fastmath={"reassoc", "contract"}, no_cfunc_wrapper=True)
#: Decorators for functions that Python calls, and that only compiled code calls, which compile faster.
jit_entry_point = _jit(cache=True, nogil=True)
jit_internal = _jit(no_cpython_wrapper=True)
#: For functions called in every time step, where reference counting would cost more than their body.
jit_inline = _jit(inline="always")
#: For a loop over time steps that allocates nothing, and so can do without reference counting.
jit_loop = _jit(no_cpython_wrapper=True, _nrt=False)

_WEIGHT_TOLERANCE = 1e-9
_MAX_SWEEPS = 40


@jit_internal
def compute_weighted_dot(weights: Array, left: Array, right: Array) -> float:
    total = 0.0
    for k in range(len(weights)):
        total += weights[k] * left[k] * right[k]
    return total


@jit_internal
def _add_scaled(target: Array, factor: float, source: Array) -> None:
    for k in range(len(target)):
        target[k] += factor * source[k]


@jit_internal
def find_loops(incidence: Array, closed: NDArray[np.bool_], probes: NDArray[np.int64]) -> tuple[Array, Array]:
    """Return the independent loops (loop, branch), and a path to earth (probe, branch) for each probe.

    Only branches that are `closed` count. `probes` are nodes in groups of three, the phases of a bus; -1
    marks an unused one.
    """
    node_count, branch_count = incidence.shape
    reduced = np.zeros((node_count, branch_count + len(probes)))
    for node in range(node_count):
        for branch in range(branch_count):
            if closed[branch]:
                reduced[node, branch] = incidence[node, branch]
    for probe in range(len(probes)):
        if probes[probe] >= 0:
            reduced[probes[probe], branch_count + probe] = 1.0

    # Gauss-Jordan elimination: the pivots are a spanning tree, and each other branch closes one loop.
    tree_branches = np.empty(node_count, np.int64)
    is_link = closed.copy()
    for node in range(node_count):
        pivot, weight = -1, _WEIGHT_TOLERANCE
        for branch in range(branch_count):
            if abs(reduced[node, branch]) > abs(weight):
                pivot, weight = branch, reduced[node, branch]
        tree_branches[node] = pivot
        if pivot >= 0:
            is_link[pivot] = False
            for column in range(reduced.shape[1]):
                reduced[node, column] /= weight
            for other_node in range(node_count):
                if other_node != node and reduced[other_node, pivot] != 0:
                    _add_scaled(reduced[other_node], -reduced[other_node, pivot], reduced[node])

    loops, loop_count = np.zeros((branch_count, branch_count)), 0
    for branch in range(branch_count):
        if is_link[branch]:
            loops[loop_count, branch] = 1.0
            for node in range(node_count):
                if tree_branches[node] >= 0 and abs(reduced[node, branch]) > _WEIGHT_TOLERANCE:
                    loops[loop_count, tree_branches[node]] = -reduced[node, branch]
            loop_count += 1

    paths = np.zeros((len(probes), branch_count))
    for node in range(node_count):
        if tree_branches[node] >= 0:
            for probe in range(len(probes)):
                paths[probe, tree_branches[node]] = reduced[node, branch_count + probe]
    for node in range(node_count):
        if tree_branches[node] < 0:
            _remove_common_mode(reduced[node, branch_count:], paths)
    return loops[:loop_count], paths


@jit_internal
def _remove_common_mode(null_vector: Array, paths: Array) -> None:
    """Remove the common-mode voltage of an unearthed subnetwork from `paths`.

    `null_vector` is its undetermined direction. Equal stray capacitances would minimise the voltages
    likewise.
    """
    for first_probe in range(0, len(paths), 3):
        norm = (
            null_vector[first_probe] ** 2
            + null_vector[first_probe + 1] ** 2
            + null_vector[first_probe + 2] ** 2
        )
        if norm > _WEIGHT_TOLERANCE:
            for branch in range(paths.shape[1]):
                common_mode = 0.0
                for probe in range(first_probe, first_probe + 3):
                    common_mode += null_vector[probe] * paths[probe, branch] / norm
                for probe in range(first_probe, first_probe + 3):
                    paths[probe, branch] -= common_mode * null_vector[probe]


@jit_internal
def _label_components(loops: Array) -> NDArray[np.int64]:
    """Return a label for each of `loops`, equal for those that are coupled through shared branches."""
    labels, last_loops = np.empty(len(loops), np.int64), np.zeros(loops.shape[1], np.int64)
    for branch in range(len(last_loops)):
        last_loops[branch] = -1
    for loop in range(len(loops)):
        labels[loop] = loop
        for branch in range(len(last_loops)):
            if loops[loop, branch] != 0:
                merged_label = labels[last_loops[branch]] if last_loops[branch] >= 0 else loop
                for other_loop in range(loop if merged_label != loop else 0):
                    if labels[other_loop] == merged_label:
                        labels[other_loop] = loop
                last_loops[branch] = loop
    return labels


@jit_internal
def diagonalise_loops(shapes: Array, resistance: Array, inductance: Array) -> Array:
    """Transform the loops in `shapes`, in place, into uncoupled modes of unit inductance.

    Return the decay rate of each mode.
    """
    # A line with a delay decouples its ends, so a large network has many small components.
    mode_count, labels = len(shapes), _label_components(shapes)
    for mode in range(mode_count):
        for other_mode in range(mode):
            if labels[mode] != labels[other_mode]:
                continue
            _add_scaled(
                shapes[mode],
                -compute_weighted_dot(inductance, shapes[mode], shapes[other_mode]),
                shapes[other_mode],
            )
        norm = math.sqrt(compute_weighted_dot(inductance, shapes[mode], shapes[mode]))
        for branch in range(shapes.shape[1]):
            shapes[mode, branch] /= norm

    # Jacobi rotations keep the slow modes accurate beside modes that are 1e9 times as fast.
    decay_rates = np.zeros(mode_count)
    for _ in range(_MAX_SWEEPS):
        has_converged = True
        for mode in range(mode_count):
            decay_rates[mode] = compute_weighted_dot(resistance, shapes[mode], shapes[mode])
        for mode in range(mode_count):
            for other_mode in range(mode):
                if labels[mode] != labels[other_mode]:
                    continue
                coupling = compute_weighted_dot(resistance, shapes[mode], shapes[other_mode])
                if abs(coupling) > 1e-9 + 1e-12 * (decay_rates[mode] + decay_rates[other_mode]):
                    has_converged = False
                    cotangent = (decay_rates[other_mode] - decay_rates[mode]) / (2 * coupling)
                    tangent = math.copysign(1.0, cotangent) / (
                        abs(cotangent) + math.sqrt(1 + cotangent * cotangent)
                    )
                    cosine = 1 / math.sqrt(1 + tangent * tangent)
                    decay_rates[mode] -= tangent * coupling
                    decay_rates[other_mode] += tangent * coupling
                    for branch in range(shapes.shape[1]):
                        left, right = shapes[mode, branch], shapes[other_mode, branch]
                        shapes[mode, branch] = cosine * (left - tangent * right)
                        shapes[other_mode, branch] = cosine * (right + tangent * left)
        if has_converged:
            break
    return decay_rates
