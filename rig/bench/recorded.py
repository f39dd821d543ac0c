"""The bench that plays nothing, and returns the responses that its events carry. See docs/test-sets.md."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

from pydantic import Field

from rig.bench.interface import BenchInfo, Response
from rig.errors import InputError
from rig.events import Events, OutputEdge
from rig.files import Section, validate_model
from rig.relay.interface import RecordedRelay, RelayUnderTest

_NOT_STATED = "not stated"


class RecordedSection(Section):
    relay: str = Field(_NOT_STATED, max_length=500)
    measured_by: str = Field(_NOT_STATED, max_length=500)
    #: Of a time that the external equipment measured.
    uncertainty_s: float | None = Field(None, gt=0, le=1)


class RecordedBenchFile(Section):
    version: Literal[1] = 1
    recorded: RecordedSection


def parse_description(name: str, path: Path, text: str, values: Mapping[str, Any]) -> RecordedBench:
    """Validate `values`, read from the bench file at `path`, and return the description."""
    return RecordedBench(name, text, validate_model(RecordedBenchFile, values, path).recorded)


@dataclass(frozen=True)
class RecordedBench:
    """Both the description and the open bench, since there is no equipment to open."""

    name: str
    text: str
    section: RecordedSection

    simulated = False
    parallel = False
    device = None
    trip_verifies_inputs = True
    min_block_size = 1
    transport_faults = ()

    def get_built_in_relay(self) -> NoReturn:
        raise InputError(
            f"{self.name}: plays nothing, and evaluates only a plan with recorded trips. Export a study with "
            f"`rig simulate`, add the measured trips, and give `rig run plan.csv --bench {self.name}`."
        )

    def connect_built_in_relay(self) -> RecordedRelay:
        return RecordedRelay(self.name)

    def bind_relay(self, relay: RelayUnderTest) -> Self:
        if not isinstance(relay, RecordedRelay):
            raise InputError(
                f"{self.name}: evaluates a plan's recorded trips, so it takes no {relay.kind}. Omit --table "
                f"and --relay, or give the {relay.kind} as --baseline."
            )
        return self

    def validate_run(self, relay: RelayUnderTest, batches: Iterable[Events]) -> None:
        """Do nothing: the plan's responses were validated when it was loaded."""

    def check_equipment(self, relay: RelayUnderTest | None, arm: bool) -> NoReturn:
        raise InputError(f"{self.name}: has no equipment to check. Check a plan with `rig run --dry-run`.")

    def open(self, arm: bool = False) -> AbstractContextManager[Self]:
        return nullcontext(self)

    def load(self, relay: RelayUnderTest) -> BenchInfo:
        self.bind_relay(relay)
        uncertainty_s = self.section.uncertainty_s
        return BenchInfo(
            name=self.name,
            simulated=False,
            deterministic=True,
            clock="Not measured by rig. Each time is stated in the plan, or is that of the first sample at "
            "which a digital channel of the record is high.",
            pacing="recorded",
            identities={"relay": self.section.relay, "measured by": self.section.measured_by},
            uncertainty_s={"external equipment, as stated": uncertainty_s} if uncertainty_s else {},
            outputs=relay.output_names,
        )

    def play(self, events: Events, *, group: int = 0, to_end: bool = False) -> Iterator[Response]:
        if events.recorded_edges is None:
            self.get_built_in_relay()
        for edges in events.recorded_edges:
            yield Response(
                {name: tuple(map(self._add_uncertainty, items)) for name, items in edges.items()},
                events.duration_s,
            )

    def recover_connection(self) -> None:
        """Do nothing: there is no connection."""

    def verify_trip_path(self) -> None:
        """Do nothing: the trip path belongs to other equipment, as the report states."""

    def _add_uncertainty(self, edge: OutputEdge) -> OutputEdge:
        if (stated_s := self.section.uncertainty_s) is None:
            return edge
        return replace(
            edge, uncertainty_s=stated_s + (0 if math.isnan(edge.uncertainty_s) else edge.uncertainty_s)
        )
