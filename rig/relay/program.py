"""A feature program: straight-line integer code that computes features from samples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.relay import layout
from rig.relay.layout import Op


@dataclass(frozen=True, eq=False)
class Program:
    #: Records of `layout.INSTRUCTION`.
    instructions: NDArray[np.void]
    #: The number of leading instructions that run on the first sample only.
    setup_count: int
    input_count: int
    feature_count: int

    def __post_init__(self) -> None:
        validate_count("inputs", self.input_count, 1, layout.MAX_INPUTS)
        validate_count("features", self.feature_count, 0, layout.MAX_FEATURES)
        validate_count("instructions", len(self.instructions), 0, layout.MAX_INSTRUCTIONS)
        validate_count("setup instructions", self.setup_count, 0, len(self.instructions))
        op, dst, b = (self.instructions[name] for name in ("op", "dst", "b"))
        for is_invalid, cause in (
            (op > max(Op), "has an unknown op"),
            ((op == Op.INPUT) & ((b < 0) | (b >= self.input_count)), "reads an input that does not exist"),
            ((op == Op.OUTPUT) & (dst >= self.feature_count), "writes a feature that does not exist"),
        ):
            if is_invalid.any():
                raise InputError(f"instruction {is_invalid.argmax()} {cause}.")


def validate_count(name: str, value: int, min_value: int, max_value: int) -> None:
    """Raise `InputError` unless the count `value` is within the table format's limits."""
    if not min_value <= value <= max_value:
        raise InputError(f"{name}: {value:,} requested, but a table supports {min_value:,} to {max_value:,}.")
