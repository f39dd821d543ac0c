"""The simple dual-port memory that most of the design uses."""

from collections.abc import Sequence
from typing import Any

from amaranth import Module, ShapeLike
from amaranth.lib.memory import Memory

#: Yosys commands that drop two unneeded Amaranth guarantees: initial node contents and read-during-write.
#: A lane's nodes are written before they are read, and the UP5K's large RAMs cannot be initialised.
RELAX_MEMORIES = (
    "delete t:$meminit_v2 r:MEMID=*nodes %i; setparam -set COLLISION_X_MASK 1'b1 t:$memrd_v2 r:MEMID=*_ram %i"
)


def add_memory(
    m: Module,
    name: str,
    shape: ShapeLike,
    depth: int,
    *,
    granularity: int | None = None,
    init: Sequence[int] = (),
) -> tuple[Any, Any]:
    """Add a memory of `depth` words, initialised to `init` and then zeros. Return its write and read ports.

    Nothing may depend on reading a word in the cycle that writes it: block RAM leaves that undefined.
    """
    m.submodules[f"{name}_ram"] = memory = Memory(shape=shape, depth=depth, init=init)
    return memory.write_port(granularity=granularity), memory.read_port()
