"""The interfaces between a campaign and a bench, and their result types."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NoReturn, Protocol, TypedDict

from pydantic import Field

from rig.bench.findings import EquipmentCheck
from rig.errors import InputError, RigError
from rig.events import TRIP, Defect, EdgesByOutput, Events, OutputEdge, SwitchingSchedule
from rig.files import Section
from rig.relay.interface import BuiltInRelay, RelayUnderTest

if TYPE_CHECKING:
    from rig.bench.connection import DeviceSection


@dataclass(frozen=True)
class Response:
    """The relay's response to one shot that completed without a rig error."""

    #: An output that nothing observed is absent. One that stayed open has no edges.
    edges: EdgesByOutput
    #: The time from the event's first sample up to which the outputs were observed.
    observed_s: float
    #: The number of samples in each class of the table.
    class_counts: tuple[int, ...] = ()
    #: Whether the signal exceeded the device's input range.
    clipped: bool = False
    #: The longest time from a sample to its decision.
    worst_compute_s: float | None = None
    #: The peak stack use, if the firmware measures it.
    stack_bytes: int | None = field(default=None, kw_only=True)
    #: In closed loop: the breaker operations that were played, and the time until the fault current stopped.
    switching: SwitchingSchedule = field(default_factory=dict)
    clearing_time_s: float | None = None
    #: The reasons why this response is no evidence about the relay.
    defects: tuple[Defect, ...] = ()

    @property
    def trip(self) -> OutputEdge | None:
        """The first closing of `trip`."""
        return next(iter(self.edges.get(TRIP, ())), None)

    @property
    def release_s(self) -> float | None:
        """When `trip` first opened again; known only for a shot played to its end."""
        return next((edge.at_s for edge in self.edges.get(TRIP, ())[1:2]), None)


#: With these values of `BenchInfo.pacing` a relay receives waveforms, and picks its own sampling instants.
WAVEFORM_PACINGS = frozenset({"analog", "sampled-values", "recorded"})
#: The key in `BenchInfo.identities` of the resolution of a device whose own converter takes the samples.
ADC_BITS_IDENTITY = "adc_bits"


@dataclass(frozen=True)
class BenchInfo:
    """The bench metadata that a report states. Hashes and identities are read back from the equipment."""

    name: str
    #: Whether any part of it is emulated.
    simulated: bool
    #: Whether the same event always gives the same response.
    deterministic: bool
    #: One sentence: where operate times come from, and what is assumed.
    clock: str
    pacing: Literal["stepped", "timed", "analog", "sampled-values", "recorded"]
    #: The device's name, firmware build and table CRC, and each instrument's identity and calibration date.
    identities: Mapping[str, str]
    #: The components of an operate time's uncertainty, by source.
    uncertainty_s: Mapping[str, float] = field(default_factory=dict)
    #: The relay's input signals, and the power frequency that it is set for, if known.
    channels: tuple[str, ...] = ()
    frequency_hz: float | None = None
    #: The outputs that the bench observes.
    outputs: tuple[str, ...] = (TRIP,)

    def describe_built_in_relay(self) -> BuiltInRelay:
        """Return the relay as the connected device declared it."""
        return BuiltInRelay(self.name, self.channels, self.outputs, self.frequency_hz)


class GeneratorEstimate(TypedDict):
    """What a run would ask of a bench's instruments. Voltages are by channel."""

    peak_v: dict[str, float]
    limit_v: dict[str, float]
    duration_s: float
    #: The commands of the first shot.
    commands: list[str]


class DeviceFaultError(RigError):
    """The device hung, reset or overran. The relay fails only if this repeats over a verified link."""

    def __init__(self, fault: Literal["hang", "reset", "overrun"], message: str) -> None:
        super().__init__(fault, message)
        self.fault = fault

    def __str__(self) -> str:
        return str(self.args[1])


class Bench(Protocol):
    """An open bench, as yielded by `rig.bench.catalogue.load_bench(name).open(arm=...)`."""

    def load(self, relay: RelayUnderTest) -> BenchInfo:
        """Make `relay` the one that is played. Raise InputError if the equipment cannot run it."""

    def play(self, events: Events, *, group: int = 0, to_end: bool = False) -> Iterator[Response]:
        """Play `events` lazily in the setting group `group`, and yield one response for each.

        A shot ends at the trip unless `to_end` is set or `requires_whole_shot` holds. A RigError applies to
        the next event, and ends the iterator.
        """

    def recover_connection(self) -> None:
        """Reconnect and reload the relay after a RigError. Raise RigError if that fails."""

    def verify_trip_path(self) -> None:
        """Verify that a trip would be detected, or raise RigError.

        A run calls this before, between and after its shots. A shot without a trip counts only after a later
        verification, or a later trip, shows that the trip path is intact.
        """


class TransportFault(Section):
    """A disturbance of the frames that carry an event to the relay. Times count from its first sample."""

    kind: str
    #: The index of the affected stream, modulo the stream count.
    stream: int = Field(0, ge=0)
    start_s: float = Field(ge=0)
    duration_s: float = Field(gt=0)


class FaultInjector(Bench, Protocol):
    """An open bench that can disturb its own frames."""

    def play_with_fault(self, event: Events, fault: TransportFault, group: int) -> tuple[Response, bytes]:
        """Play the one `event` under `fault`. Return the response, and the traffic as a pcap file."""


class BenchDescription(Protocol):
    """A validated bench file. It holds no open resource and can be pickled."""

    @property
    def name(self) -> str: ...

    @property
    def text(self) -> str:
        """The content of the bench file."""

    @property
    def simulated(self) -> bool: ...

    @property
    def parallel(self) -> bool:
        """Whether several instances may be open at the same time."""

    @property
    def device(self) -> DeviceSection | None:
        """The `[device]` section; None for a black box."""

    @property
    def trip_verifies_inputs(self) -> bool:
        """Whether a trip shows that the relay received every input, as it does over a checked link."""

    @property
    def min_block_size(self) -> int:
        """The fewest shots between two trip path checks."""

    @property
    def transport_faults(self) -> tuple[str, ...]:
        """The kinds of `TransportFault` that the open bench injects. With any, it is a `FaultInjector`."""

    def get_built_in_relay(self) -> BuiltInRelay:
        """Return the relay that is tested if the user names none, as far as the bench file describes it."""

    def connect_built_in_relay(self) -> BuiltInRelay:
        """Return that relay with its inputs and frequency, asking the device if needed. No output moves."""

    def bind_relay(self, relay: RelayUnderTest) -> BenchDescription:
        """Return this bench as it must be opened to run `relay`. Raise InputError if it cannot run it."""

    def validate_run(self, relay: RelayUnderTest, batches: Iterable[Events]) -> GeneratorEstimate | None:
        """Raise InputError if an event exceeds a limit of the bench, without opening it.

        Return None if the bench has no instruments.
        """

    def check_equipment(self, relay: RelayUnderTest | None, arm: bool) -> EquipmentCheck:
        """Identify the equipment and test its wiring, with `relay` or else a relay of the bench's choice.

        Without `arm`, no physical output moves. Raise RigError if equipment is unreachable.
        """

    def open(self, arm: bool = False) -> AbstractContextManager[Bench]:
        """Open the bench. Raise InputError if it has physical outputs and `arm` is not set."""


def requires_whole_shot(output_names: Sized, events: Events) -> bool:
    """Return whether edges after the trip matter: the relay has more outputs, or `events` lists any."""
    return len(output_names) > 1 or events.needs_full_observation


def reject_relay(bench_name: str, relay: RelayUnderTest) -> NoReturn:
    """Raise the InputError of a bench that cannot run `relay`, which names the nearest combination."""
    if isinstance(relay, BuiltInRelay):
        raise InputError(f"{bench_name}: needs a table or other relay. Give one with --table or --relay.")
    raise InputError(
        f"{bench_name}: cannot run the {relay.kind} {relay.name}. Give --bench {relay.default_bench}."
    )


def validate_group_index(relay: RelayUnderTest, group: int) -> None:
    """Raise InputError unless `group` is the index of a setting group of `relay`."""
    if not 0 <= group < len(relay.group_names):
        raise InputError(
            f"There is no setting group {group}: the relay's are numbered 0 to {len(relay.group_names) - 1}."
        )
