"""What runs, benches and the stress search require of a relay under test, whatever its kind."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rig.events import TRIP
from rig.relay.trace import ShotTrace
from rig.settings import Settings
from rig.simulation.acquisition import Acquisition

if TYPE_CHECKING:
    from rig.simulation.study import Study

DEFAULT_GROUP = "default"


class RelayUnderTest(Protocol):
    """A relay with its settings applied. It can be pickled."""

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str:
        """A noun for reports, such as "table" or "Python class". No code branches on it."""

    @property
    def default_bench(self) -> str:
        """The name of a shipped bench that runs this relay."""

    @property
    def input_names(self) -> tuple[str, ...]:
        """Empty if a device declares them only once it is connected."""

    @property
    def output_names(self) -> tuple[str, ...]:
        """`trip` comes first."""

    @property
    def group_names(self) -> tuple[str, ...]: ...

    @property
    def acquisition(self) -> Acquisition | None:
        """None if the chain is inside the equipment."""

    @property
    def frequency_hz(self) -> float | None: ...

    @property
    def settling_time_s(self) -> float:
        """The time from the first sample until the relay can trip; 0 if unknown."""

    @property
    def settings(self) -> Settings: ...

    def get_stored_files(self, stem: str) -> Mapping[str, bytes]:
        """Return the files that define the relay, by relative path. Each path starts with `stem`."""

    def get_confirmation_time_s(self, group: int) -> float:
        """Return the delay that the trip logic of `group` adds to a decision; 0 if unknown."""

    def get_reported_condition(self, class_counts: Sequence[int], tripped: bool, group: int) -> str:
        """Return the label that the relay gives a shot with these samples in each class, or ""."""


@runtime_checkable
class HostRelay(RelayUnderTest, Protocol):
    """A relay that the host can execute."""

    @property
    def acquisition(self) -> Acquisition: ...

    def process_shots(
        self, codes: NDArray[np.int16], group: int = 0, with_signals: bool = False, until_trip: bool = False
    ) -> Iterator[ShotTrace]:
        """Yield a trace for each shot of `codes`, which is (shot, sample, input) in ADC codes.

        With `until_trip`, the caller reads nothing after a shot's first trip, so a relay may leave it out.
        A RelayFaultError belongs to the shot whose trace was due, and ends the iterator.
        """


class RelayFactory(Protocol):
    """A relay as the user named it, before its settings are applied."""

    @property
    def default_settings(self) -> Mapping[str, object]:
        """The settings that `--set` may change."""

    @property
    def default_study(self) -> str | None:
        """The study that gives the relay its acquisition chain for a plan; None if it has its own."""

    def build_relay(self, overrides: Settings, study: Study | None) -> RelayUnderTest:
        """Return the relay for `study`, which is None only if `default_study` is.

        `overrides` are the user's values for some of `default_settings`.
        """


class SingleGroupRelay:
    """The members of `RelayUnderTest` for a relay with one setting group and unknown trip logic."""

    group_names = (DEFAULT_GROUP,)
    settling_time_s = 0.0

    def get_confirmation_time_s(self, group: int) -> float:
        return 0.0

    def get_reported_condition(self, class_counts: Sequence[int], tripped: bool, group: int) -> str:
        return ""


@dataclass(frozen=True)
class BuiltInRelay(SingleGroupRelay):
    """A relay that is part of its bench: a black box, or a device that runs its own algorithm."""

    default_bench: str = ""
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = (TRIP,)
    frequency_hz: float | None = None

    name = "device"
    kind = "device with its own algorithm"
    acquisition = None

    @property
    def settings(self) -> Settings:
        return {}

    def get_stored_files(self, stem: str) -> Mapping[str, bytes]:
        return {}


@dataclass(frozen=True)
class RecordedRelay(BuiltInRelay):
    """A relay whose responses were measured elsewhere, and are given in a plan."""

    name = "recorded relay"
    kind = "measured by other equipment"
