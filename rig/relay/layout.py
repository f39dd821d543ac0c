"""The table format's constants, shared with the firmware and gateware. See docs/table-format.md."""

import struct
from enum import IntEnum

MAGIC = b"RIGT"
#: Version 2 adds auxiliary outputs. A table without any is stored as version 1, which every device loads.
TRIP_ONLY_VERSION, VERSION = 1, 2

#: magic, version, inputs, features, classes, bytes, instructions, setup, settle, groups, description CRC
HEADER = struct.Struct("<4sBBBBIHHHHI")
#: trees, trip mask, confirm, release
GROUP_HEADER = struct.Struct("<HHHH")
INSTRUCTION = [("op", "u1"), ("shift", "u1"), ("dst", "<u2"), ("a", "<u2"), ("b", "<i2")]

MAX_INPUTS = 8
MAX_INSTRUCTIONS = 1024
MAX_FEATURES = 127
MAX_CLASSES = 16
MAX_GROUPS = 8
#: Including `trip`.
MAX_OUTPUTS = 8
MAX_TREES = 65_535
RING_CELLS = 1024
QUOTIENT_BITS = 15
DIGEST_ROTATION = 5

LEAF_FLAG = 1
JUMP_TAG = 0xFE
SKIP_SHIFT = 24
MAX_SKIP = 254
LEAF_BITS = 23


class Op(IntEnum):
    INPUT = 0
    CONST = 1
    ADD = 2
    SUB = 3
    MUL = 4
    SCALE = 5
    DIV = 6
    SQRT = 7
    MIN = 8
    MAX = 9
    ABS = 10
    GATE = 11
    OUTPUT = 12


def count_class_bits(classes: int) -> int:
    """Return the width of a leaf's class field for `classes` classes. With two, leaves add to class 1."""
    return 0 if classes == 2 else (classes - 1).bit_length()
