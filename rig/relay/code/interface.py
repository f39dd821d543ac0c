"""What a language's module provides, so that code in that language can be a relay under test."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rig.relay.trace import ShotTrace

type SettingValue = bool | int | float | str

#: The fields of `AlgorithmConfiguration` that code receives if it declares a parameter of that name.
CONTEXT_PARAMETERS = ("rate_hz", "frequency_hz")


@dataclass(frozen=True)
class AlgorithmConfiguration:
    """Everything outside the source that determines an algorithm's behaviour."""

    input_names: tuple[str, ...]
    rate_hz: float
    frequency_hz: float
    settings: Mapping[str, SettingValue]


class Algorithm(Protocol):
    """Configured code. It can be pickled, and loads what it needs at the first shot."""

    def process_shots(self, inputs: NDArray[np.float64], with_signals: bool) -> Iterator[ShotTrace]:
        """Yield a trace for each shot of `inputs`, which is (shot, sample, input) in primary units.

        Each shot starts from the initial state. A RelayFaultError belongs to the shot whose trace was due.
        """


class RelaySource(Protocol):
    """A user's code as it was read, before a rate and settings are chosen."""

    @property
    def name(self) -> str: ...

    @property
    def language(self) -> str:
        """For reports, as in "Python class"."""

    @property
    def source_files(self) -> Mapping[str, bytes]:
        """Contents by relative POSIX path."""

    @property
    def input_names(self) -> tuple[str, ...] | None:
        """None if the code takes all channels of the study's `[acquisition]`, in their order."""

    @property
    def output_names(self) -> tuple[str, ...] | None:
        """None if only executing the code reveals them."""

    @property
    def default_settings(self) -> Mapping[str, SettingValue | None]:
        """None for a setting that has no default."""

    def create_algorithm(self, configuration: AlgorithmConfiguration) -> Algorithm:
        """Raise InputError if the code cannot run with `configuration`."""
