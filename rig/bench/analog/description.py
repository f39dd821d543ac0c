"""A validated bench file with instruments: its dry run, and opening the bench."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rig.bench.analog.bench import CAPTURE_MARGIN_S, AnalogBench, validate_black_box_relay
from rig.bench.analog.bursts import BurstBuilder
from rig.bench.analog.clock import DryRunClock
from rig.bench.analog.instruments import Endpoints, Instruments
from rig.bench.analog.link import DryRunLink, Link
from rig.bench.analog.sections import MODEM_LINE, BenchFile
from rig.bench.analog.setup import BenchSetup
from rig.bench.analog.target import Target
from rig.bench.analog.timed_stream import TimedStreamBench
from rig.bench.analog.wiring import build_test_table
from rig.bench.connection import DeviceSection
from rig.bench.findings import EquipmentCheck, Finding
from rig.bench.interface import GeneratorEstimate
from rig.bench.ownership import lock_address
from rig.bench.serial_bench import SerialBenchDescription, bind_device
from rig.bench.wire.protocol import Capability
from rig.errors import InputError
from rig.events import Events
from rig.files import validate_model
from rig.relay.interface import BuiltInRelay, RelayUnderTest
from rig.shutdown import close_on_exit, handle_exit_signals

if TYPE_CHECKING:
    from rig.bench.analog.virtual.bench import VirtualBench


def parse_description(name: str, path: Path, text: str, values: Mapping[str, Any]) -> InstrumentedDescription:
    """Validate `values`, read from the bench file at `path`, and return the description."""
    bench_file = validate_model(BenchFile, values, path)
    if bench_file.device:
        device = bench_file.device.resolve_image_path(path)
        # Pins can be timed only if samples are taken in real time.
        device = device if bench_file.generators else device.model_copy(update={"pacing": "timed"})
        bench_file = bench_file.model_copy(update={"device": device})
    return InstrumentedDescription(name, text, BenchSetup.from_bench_file(path.name, bench_file))


@dataclass(frozen=True)
class InstrumentedDescription:
    name: str
    text: str
    setup: BenchSetup

    parallel = False
    #: A trip path check takes as long as a few shots.
    min_block_size = 25
    transport_faults = ()

    @property
    def trip_verifies_inputs(self) -> bool:
        """A relay that generators feed can trip with an input disconnected."""
        return not self.setup.file.generators

    @property
    def simulated(self) -> bool:
        return self.setup.file.virtual is not None

    @property
    def needs_arming(self) -> bool:
        has_physical_device = self.device is not None and not self.device.simulated
        return has_physical_device or (bool(self.setup.file.generators) and not self.simulated)

    @property
    def device(self) -> DeviceSection | None:
        return self.setup.file.device

    def get_built_in_relay(self) -> BuiltInRelay:
        if self.device:
            return BuiltInRelay(self.name)
        return BuiltInRelay(
            self.name, tuple(self.setup.file.signals), self.setup.output_names, self.setup.file.frequency_hz
        )

    def connect_built_in_relay(self) -> BuiltInRelay:
        if self.device:
            return SerialBenchDescription(self.name, self.text, self.device).connect_built_in_relay()
        return self.get_built_in_relay()

    def bind_relay(self, relay: RelayUnderTest) -> InstrumentedDescription:
        validate_black_box_relay(self.setup, relay)
        if self.device is None:
            return self
        bench_file = self.setup.file.model_copy(update={"device": bind_device(self.device, relay, self.name)})
        return replace(self, setup=replace(self.setup, file=bench_file))

    def validate_run(self, relay: RelayUnderTest, batches: Iterable[Events]) -> GeneratorEstimate:
        """Validate every event in `batches` against the limits, without connecting to any instrument.

        Return the peak and limit voltages, the estimated duration and the first shot's commands.
        """
        setup = self.setup
        commands: list[str] = []
        endpoints = replace(Endpoints.from_setup(setup), clock=DryRunClock())
        instruments = Instruments(
            setup, endpoints, lambda name, _: DryRunLink(name, endpoints.clock, commands)
        )
        if setup.file.trip.sensor == MODEM_LINE:
            del instruments.sensors[0]  # It takes no commands, and its port must stay closed.
        instruments.reset_all()
        if not setup.file.generators:
            duration_s = sum(len(events) * events.duration_s for events in batches)
            return {"peak_v": {}, "limit_v": {}, "duration_s": duration_s, "commands": commands}

        # A device with its own algorithm gives its scales only once it is open.
        if relay.acquisition is None and any(
            key.isdecimal() or not signal.ratio for key, signal in setup.file.signals.items()
        ):
            raise InputError(f"{setup.location}: its signals follow a table's inputs. Give one with --table.")
        burst_builder = BurstBuilder(setup, relay.acquisition, setup.pinout)
        peak_v, duration_s = {channel.name: 0.0 for channel in burst_builder.channels}, 0.0
        prepared_s = endpoints.clock.now()
        for events in batches:
            setup.validate_expectations(events)
            for index in range(len(events)):
                burst = burst_builder.build_event_burst(events[index : index + 1])
                if not duration_s:
                    instruments.load_burst(burst_builder.channels, burst)
                    instruments.start_burst(burst.duration_s + CAPTURE_MARGIN_S)
                    instruments.disable_outputs()
                settling_s = endpoints.clock.now() - prepared_s
                # Each sensor's driver waits for the whole capture in turn.
                capture_s = max(1, len(setup.sensors)) * (burst.duration_s + CAPTURE_MARGIN_S)
                duration_s += settling_s + capture_s + setup.rest_s
                for name, waveform in burst.waveforms.items():
                    peak_v[name] = max(peak_v[name], round(waveform.peak_v + abs(waveform.offset_v), 6))
        limit_v = {channel.name: burst_builder.get_limit_v(channel) for channel in burst_builder.channels}
        return {"peak_v": peak_v, "limit_v": limit_v, "duration_s": duration_s, "commands": commands}

    def identify_instruments(self) -> dict[str, str]:
        """Return each instrument's identity, without changing any setting."""
        with self._connect_instruments() as (instruments, _):
            return instruments.read_identities()

    def check_equipment(self, relay: RelayUnderTest | None, arm: bool) -> EquipmentCheck:
        if self.needs_arming and not arm:
            finding = Finding("wiring", None, "testing it switches physical outputs on, which needs --arm")
            return EquipmentCheck(self.identify_instruments(), [finding], is_complete=False)
        with self.open(arm) as bench:
            info = bench.load(relay or self._select_test_relay(bench.target))
            report = bench.check_wiring()
        return EquipmentCheck(info.identities, report.findings, report.loop_delay_s)

    def _select_test_relay(self, target: Target | None) -> RelayUnderTest:
        """Return a measuring table if `target` takes tables, and otherwise the built-in relay."""
        if target is None or not target.device.identity.capabilities & Capability.TABLES:
            return self.get_built_in_relay()
        signals = self.setup.file.signals
        if any(signal.ratio or not key.isdecimal() for key, signal in signals.items()):
            raise InputError(
                f"{self.setup.location}: its signals' order and scales follow a table. Give --table."
            )
        return build_test_table(len(signals) or 1)

    @contextmanager
    def open(self, arm: bool = False) -> Iterator[AnalogBench | TimedStreamBench]:
        if self.device and not self.setup.file.generators:
            self.device.validate_arming(arm, self.name)
        if self.needs_arming and not arm:
            raise InputError(
                f"{self.setup.location}: drives real generators. See what it would do with --dry-run, "
                "then allow it with --arm. No output was switched on."
            )
        bench_file = self.setup.file
        with self._connect_instruments() as (instruments, virtual_bench), ExitStack() as stack:
            instruments.read_identities()
            target = (
                stack.enter_context(close_on_exit(Target(self.name, bench_file.device)))
                if bench_file.device
                else None
            )
            instruments.reset_all()
            if target and not bench_file.generators:
                if virtual_bench:
                    virtual_bench.connect_relay((), target)
                yield TimedStreamBench(instruments, target)
            else:
                yield AnalogBench(self.name, instruments, target, virtual_bench)

    @contextmanager
    def _connect_instruments(self) -> Iterator[tuple[Instruments, VirtualBench | None]]:
        bench_file = self.setup.file
        with handle_exit_signals(), ExitStack() as stack:
            virtual_bench = None
            if bench_file.virtual:
                from rig.bench.analog.virtual.bench import VirtualBench

                virtual_bench = stack.enter_context(closing(VirtualBench(self.setup)))
                endpoints = virtual_bench.endpoints
            else:
                endpoints = Endpoints.from_setup(self.setup)
                for address in filter(None, (*endpoints.generators.values(), *endpoints.sensors.values())):
                    stack.enter_context(lock_address(address))

            def create_link(name: str, address: str) -> Link:
                library = "@py" if virtual_bench else bench_file.visa
                return Link(f"{name} ({address})", address, endpoints.clock, library, bench_file.timeout_s)

            yield (
                stack.enter_context(close_on_exit(Instruments(self.setup, endpoints, create_link))),
                virtual_bench,
            )
