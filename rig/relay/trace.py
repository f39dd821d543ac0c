"""What a relay did on each sample of one shot, and the error that it raises when it cannot finish a shot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from rig.errors import Error

#: The signal that guides `rig stress`: positive exactly where the trip output is closed, or towards it.
TRIP_MARGIN = "trip_margin"

type RelayFault = Literal["exception", "crash", "timeout"]
RELAY_FAULTS = frozenset(get_args(RelayFault.__value__))


@dataclass(frozen=True, slots=True)
class ShotTrace:
    """Arrays with one value for each of the relay's samples."""

    outputs: Mapping[str, NDArray[np.bool_]]
    #: Internal quantities, for plots. A relay may omit those that the caller did not request.
    signals: Mapping[str, NDArray[np.floating]] = field(default_factory=dict)
    #: The class of each sample, for a relay that classifies. Those before `settling_samples` are not counted.
    classes: NDArray[np.uint8] | None = None
    class_count: int = 0
    settling_samples: int = 0

    def count_classes(self, sample_count: int | None = None) -> tuple[int, ...]:
        """Return the number of samples in each class among the first `sample_count`, as a device counts."""
        if self.classes is None:
            return ()
        counts = np.bincount(self.classes[self.settling_samples : sample_count], minlength=self.class_count)
        return tuple(np.minimum(counts, 0xFFFF).tolist())


class RelayFaultError(Error):
    """The relay's own code raised an exception, crashed or did not return. No link was involved."""

    exit_status = 1

    def __init__(self, fault: RelayFault, message: str) -> None:
        super().__init__(fault, message)
        self.fault = fault

    def __str__(self) -> str:
        return str(self.args[1])
