"""The batch of events that all packages exchange, and the interface of an event source."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rig.reprs import format_summary

#: The output that every relay has.
TRIP = "trip"
LINE_INPUTS = ("ia", "ib", "ic", "va", "vb", "vc")
TRANSFORMER_INPUTS = ("hv_ia", "hv_ib", "hv_ic", "lv_ia", "lv_ib", "lv_ic")
#: How long before the stated inception a disturbance may start: an inception read from a plot is inexact.
INCEPTION_TOLERANCE_S = 0.003
#: A contact that stays open for longer has released, not bounced.
MAX_BOUNCE_GAP_S = 3e-3
#: The parameter that lists, separated by spaces, the measuring chain's effects on an event.
EFFECTS_PARAMETER = "chain_effects"
#: The end of the name of an input that is 1 while a breaker is closed, and otherwise 0.
POSITION_SUFFIX = "_closed"


def get_input_unit(name: str) -> str:
    """Return V for an input `name` such as va or hv_vb, no unit for a breaker position, and otherwise A."""
    if name.endswith(POSITION_SUFFIX):
        return ""
    return "V" if re.search(r"(^|_)[uv]", name.lower()) else "A"


#: The parameter that names an event's group. Events of one group are not independent.
GROUP_PARAMETER = "split_group"


class Defect(NamedTuple):
    """The reason why an event is not a valid test of a relay."""

    code: str
    message: str


@dataclass(frozen=True, slots=True)
class OutputEdge:
    """A closing or an opening of one output. Times count from the event's first sample."""

    at_s: float
    uncertainty_s: float = 0.0
    #: The index and time of the sample that caused the edge, if the bench measures them.
    sample: int | None = None
    sample_at_s: float | None = None
    #: From the first closing to the last, if an oscilloscope recorded the contact.
    bounce_s: float | None = None
    #: True where the output closes, False where it opens.
    is_rising: bool = field(default=True, kw_only=True)


#: The edges of each observed output, in order of time. They alternate, and the first is rising.
type EdgesByOutput = Mapping[str, tuple[OutputEdge, ...]]


def find_edges(is_closed: NDArray[np.bool_], rate_hz: float) -> tuple[OutputEdge, ...]:
    """Return the edges of an output with the state `is_closed` at each sample. It is open before sample 0."""
    is_edge = is_closed.copy()
    is_edge[1:] ^= is_closed[:-1]
    samples = is_edge.nonzero()[0].tolist()
    return tuple(
        OutputEdge(sample / rate_hz, 0.0, sample, sample / rate_hz, is_rising=index % 2 == 0)
        for index, sample in enumerate(samples)
    )


class EdgeReference(NamedTuple):
    """The closing or opening `number` of `output`, counted from 1."""

    output: str
    is_rising: bool
    number: int


class TimeWindow(NamedTuple):
    """The allowed time of one closing, measured from inception or from the edge `after`."""

    min_operate_s: float
    limit_s: float
    after: EdgeReference | None = None


@dataclass(frozen=True, slots=True)
class Expectation:
    """What one output must do in one event."""

    #: A window for each required closing. Without any, the output must stay open.
    windows: tuple[TimeWindow, ...] = ()
    #: Whether a closing after the last of `windows` is a misoperation.
    is_sequence: bool = False


#: By pole, such as "cb.A": the times at which its contacts close and part, alternately. A pole that is closed
#: before the event starts with minus infinity.
type SwitchingSchedule = Mapping[str, tuple[float, ...]]


class SwitchedWaveforms(NamedTuple):
    #: (channel, sample)
    waveforms: NDArray[np.float32]
    #: From inception until the fault current first stops. None without a fault, or if it never stops.
    clearing_time_s: float | None


class ClosedLoopEvent(Protocol):
    """The network of one event, whose breakers a relay's outputs operate."""

    @property
    def tolerance_s(self) -> float:
        """How far an operation may move when a shot is replayed. It is at most any breaker's delay."""

    def plan_switching(self, edges: EdgesByOutput) -> SwitchingSchedule:
        """Return what the breakers do if the relay's outputs have `edges`. An absent output stays open."""

    def simulate_switching(self, schedule: SwitchingSchedule) -> SwitchedWaveforms: ...


@dataclass(frozen=True)
class Events:
    """A batch of equal-length events at a high sample rate, before the acquisition chain.

    The first axis of every array is the event. Times are relative to the first sample.
    """

    channels: tuple[str, ...]
    rate_hz: float
    #: (event, channel, sample) in primary amperes and volts, currents positive into the protected object.
    waveforms: NDArray[np.float32]
    #: The event's number in its source.
    number: NDArray[np.int64]
    kind: NDArray[np.str_]
    #: The class label after inception.
    condition: NDArray[np.str_]
    must_trip: NDArray[np.bool_]
    #: NaN for an event without a disturbance.
    inception_s: NDArray[np.float64]
    #: The longest operate time that counts as a trip.
    limit_s: NDArray[np.float64]
    #: The power frequency before inception.
    frequency_hz: NDArray[np.float64]
    #: (event, channel): the noise that acquisition adds to each sample, in the channel's unit.
    noise_rms: NDArray[np.float64]
    #: The seed of a simulated event's random draws, which an export preserves. 0 for a field record.
    noise_seed: NDArray[np.uint64]
    #: Numbers or text that describe each event. Every batch of one source has the same names.
    parameters: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    #: For each event a `Defect` that only its source can detect, or None.
    source_defects: NDArray[np.object_] | None = None
    #: (event, channel): the CT or VT ratio, primary over secondary. NaN or None where none is stated.
    instrument_ratios: NDArray[np.float64] | None = None
    #: For each output that the source lists, an `Expectation` for each event, or None. Read `expected`.
    listed_outputs: Mapping[str, NDArray[np.object_]] = field(default_factory=dict)
    #: The measuring chain's errors, which `waveforms` exclude. See `rig.simulation.distortion`.
    measuring_errors: NDArray[np.void] | None = None
    #: The converter resolution of the measuring chain, which replaces a relay's own.
    adc_bits: int | None = None
    #: Events with the same value stay in one cross-validation fold. None if all are independent.
    split_group: NDArray[np.int64] | None = None
    #: For each event a `ClosedLoopEvent`, or None. `waveforms` are those of a relay that never operates.
    closed_loops: NDArray[np.object_] | None = None
    #: The outputs that operate a breaker in any event of the source.
    control_outputs: tuple[str, ...] = ()
    #: For each event the `EdgesByOutput` that other equipment measured, if the source has them.
    recorded_edges: NDArray[np.object_] | None = None

    def __repr__(self) -> str:
        """Return the size of the batch, or the number, kind and parameters of a single event."""
        if len(self) != 1:
            return format_summary(
                "Events",
                {"channels": ", ".join(self.channels), "rate_hz": self.rate_hz, "waveforms": self.waveforms},
            )
        values = {
            name: column.tolist()[0]
            for name, column in {"number": self.number, "kind": self.kind, **self.parameters}.items()
        }
        return format_summary(
            "Events",
            {
                name: float(f"{value:.4g}") if isinstance(value, float) else value
                for name, value in values.items()
                if value == value and value != ""
            },
        )

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Stop Hypothesis from printing every array of a falsifying example."""
        printer.text(repr(self))

    def __len__(self) -> int:
        return len(self.waveforms)

    def __getitem__(self, selection: slice | Sequence[int] | NDArray[Any]) -> Self:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        arrays: dict[str, Any] = {
            name: array[selection] for name, array in values.items() if isinstance(array, np.ndarray)
        }
        return replace(
            self,
            **arrays,
            parameters={name: array[selection] for name, array in self.parameters.items()},
            listed_outputs={name: array[selection] for name, array in self.listed_outputs.items()},
        )

    @cached_property
    def expected(self) -> Mapping[str, Sequence[Expectation | None]]:
        """By output name, the expectation of each event, or None where the output is not evaluated.

        `must_trip` and `limit_s` decide whether, and how soon, `trip` must first close.
        """
        listed = {name: array.tolist() for name, array in self.listed_outputs.items()}
        trips = []
        for must_trip, limit_s, expectation in zip(
            self.must_trip.tolist(), self.limit_s.tolist(), listed.pop(TRIP, [None] * len(self)), strict=True
        ):
            windows, is_sequence = (
                (expectation.windows, expectation.is_sequence) if expectation else ((), False)
            )
            first_window = windows[0]._replace(limit_s=limit_s) if windows else TimeWindow(0.0, limit_s)
            trips.append(
                Expectation((first_window, *windows[1:]), is_sequence) if must_trip else Expectation()
            )
        return {TRIP: trips, **listed}

    def get_expectations(self, index: int) -> dict[str, Expectation]:
        """Return the expectation of each output that is evaluated in the event at `index`."""
        return {name: expectation for name, column in self.expected.items() if (expectation := column[index])}

    @property
    def min_operate_s(self) -> NDArray[np.float64]:
        """The shortest operate time that counts as a trip."""
        listed = self.listed_outputs.get(TRIP, [None] * len(self))
        return np.array([item.windows[0].min_operate_s if item and item.windows else 0.0 for item in listed])

    @property
    def needs_full_observation(self) -> bool:
        """Whether shots must be played to their end. It is equal for every batch of one source."""
        return bool(self.listed_outputs)

    @property
    def duration_s(self) -> float:
        return self.waveforms.shape[2] / self.rate_hz


class EventSource(Protocol):
    """A picklable source of numbered events. Event i does not depend on which others are requested."""

    @property
    def random(self) -> bool:
        """Whether the events are independent random draws, so that confidence bounds apply."""

    @property
    def to_end(self) -> bool:
        """Whether a shot must continue after the trip."""

    def __len__(self) -> int: ...

    def batches(self, numbers: Sequence[int]) -> Iterator[Events]:
        """Yield the events `numbers` in order, in batches of bounded size."""

    def get_provenance(self) -> dict[str, Any]:
        """Return JSON values that are equal for two sources exactly when their events are equal."""


@runtime_checkable
class RecordSource(EventSource, Protocol):
    """A source that reads records, which a process on another computer must be sent."""

    def export_records(self, numbers: Sequence[int]) -> Mapping[int, Any]:
        """Return the picklable records of the events `numbers`."""

    def import_records(self, records: Mapping[int, Any]) -> Self:
        """Return a copy that holds only the exported `records`, and needs no file for their events."""
