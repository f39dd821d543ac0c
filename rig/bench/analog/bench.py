"""The bench that plays events through generators into a relay's analog inputs."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from rig.bench.analog import timing
from rig.bench.analog.bursts import Burst, BurstBuilder
from rig.bench.analog.drivers import Closing
from rig.bench.analog.drivers.interface import SingleEdgeInstrument
from rig.bench.analog.instruments import Instruments
from rig.bench.analog.sensors import Closings, iter_edges
from rig.bench.analog.setup import BenchSetup
from rig.bench.analog.target import Target
from rig.bench.analog.wiring import WiringTest
from rig.bench.findings import Finding, raise_on_faults
from rig.bench.interface import (
    ADC_BITS_IDENTITY,
    BenchInfo,
    Response,
    requires_whole_shot,
    validate_group_index,
)
from rig.bench.proofs import ProofSection, list_unverified_output_pairs, list_unverified_signals
from rig.errors import InputError, RigError
from rig.events import TRIP, Events, OutputEdge
from rig.relay.interface import BuiltInRelay, RelayUnderTest

if TYPE_CHECKING:
    from rig.bench.analog.virtual.bench import VirtualBench

#: The capture extends this far past the burst, to include a decision on the event's last sample.
CAPTURE_MARGIN_S = 3e-3
#: The longest contact bounce that is not taken for a release.
_MAX_BOUNCE_TIME_S = 10e-3
_HOLDOFF_RESOLUTION_S = 1e-4


@dataclass(frozen=True)
class WiringReport:
    """The results of the wiring test and the proofs."""

    findings: list[Finding]
    #: From the generator output to the sensor, excluding the relay's operate time. None for a black box.
    loop_delay_s: float | None = None


def validate_black_box_relay(setup: BenchSetup, relay: RelayUnderTest) -> None:
    """Raise InputError if a bench without a [device] is given a relay to load."""
    if setup.file.device is None and not isinstance(relay, BuiltInRelay):
        raise InputError(
            f"{setup.location}: the relay is a black box, which takes no {relay.kind}. Omit --table and "
            f"--relay, or give the {relay.kind} as --baseline."
        )


class AnalogBench:
    """An open bench with generators.

    `target` is None for a black box, and `virtual_bench` for real instruments.
    """

    def __init__(
        self, name: str, instruments: Instruments, target: Target | None, virtual_bench: VirtualBench | None
    ) -> None:
        self.name, self.instruments, self.target = name, instruments, target
        self.setup = instruments.setup
        self.virtual_bench = virtual_bench
        self._loaded_builder: BurstBuilder | None = None

    def load(self, relay: RelayUnderTest) -> BenchInfo:
        bench_file, target = self.setup.file, self.target
        self._loaded_builder = None
        validate_black_box_relay(self.setup, relay)
        device_info = target.load(relay) if target else None
        if target:
            target.validate_analog_inputs()
            if missing := [name for name in bench_file.outputs if name not in target.output_names]:
                raise InputError(
                    f"{self.setup.location}: outputs.{missing[0]}: the relay has no such output, only "
                    f"{', '.join(target.output_names)}."
                )
            if not target.has_meter and not bench_file.proof:
                raise InputError(f"{self.setup.location}: a device with its own algorithm needs a [[proof]].")
        pinout = self.setup.select_pinout(target.device.identity.name) if target else None
        burst_builder = BurstBuilder(self.setup, target.acquisition if target else None, pinout)
        self._frequency_hz = (device_info.frequency_hz if device_info else bench_file.frequency_hz) or 0.0
        self._wiring_test = (
            WiringTest(burst_builder, target.acquisition, self._frequency_hz)
            if target and target.has_meter
            else None
        )
        self._proofs = [
            (proof, burst_builder.build_proof_burst(proof, self._frequency_hz, f"proof {number}"))
            for number, proof in enumerate(bench_file.proof, 1)
        ]
        if self.virtual_bench:
            self.virtual_bench.connect_relay(burst_builder.channels, target)
        self._loaded_builder = burst_builder
        return self._build_info(device_info)

    def play(self, events: Events, *, group: int = 0, to_end: bool = False) -> Iterator[Response]:
        validate_group_index(self.target.relay if self.target else BuiltInRelay(), group)
        self.setup.validate_expectations(events)
        is_whole_shot = to_end or requires_whole_shot(self._output_names, events)
        for index in range(len(events)):
            event = events[index : index + 1]
            response = self._measure_response(
                self._burst_builder.build_event_burst(event), group, is_whole_shot, to_end
            )
            yield replace(response, clipped=self._burst_builder.exceeds_input_range(event))

    def recover_connection(self) -> None:
        self.instruments.reconnect_all()
        if self.target:
            self.target.recover_connection()

    def verify_trip_path(self) -> None:
        raise_on_faults(*self.check_wiring().findings)

    def check_wiring(self) -> WiringReport:
        """Play the wiring test and the bench file's proofs, and return the findings."""
        findings: list[Finding] = []
        loop_delay_s = None
        if self._wiring_test and self.target:
            findings, loop_delay_s = self._run_wiring_test(self._wiring_test, self.target)
        if self._unverified_signals:
            findings.append(Finding(self._unverified_signals, None, "no proof trips on one of these alone"))
        if self._unverified_output_pairs:
            findings.append(
                Finding(self._unverified_output_pairs, None, "no proof would detect swapped wires")
            )
        for number, proof in enumerate(self._proofs, 1):
            findings += self._run_proof(number, *proof)
        return WiringReport(findings, loop_delay_s)

    @property
    def _burst_builder(self) -> BurstBuilder:
        if self._loaded_builder is None:
            raise InputError(f"{self.name}: load a relay before playing.")
        return self._loaded_builder

    @property
    def _output_names(self) -> tuple[str, ...]:
        return self.target.output_names if self.target else self.setup.output_names

    @property
    def _unverified_output_pairs(self) -> str:
        """The pairs of a black box's outputs of which no proof requires one closed and the other open."""
        names = () if self.target else self.setup.output_names
        return ", ".join(list_unverified_output_pairs(self.setup.file.proof, names))

    @property
    def _relative_clock_error(self) -> float:
        """The maximum relative error between the generators' time base and the timer's."""
        timers_ppm = [sensor.driver.clock_ppm for sensor in self.instruments.sensors]
        timer_ppm = max(timers_ppm, default=self.target.clock_ppm if self.target else 0.0)
        generators_ppm = max(self.setup.get_capacity(name).clock_ppm for name in self.setup.file.generators)
        return (generators_ppm + timer_ppm) * 1e-6

    @property
    def _unverified_signals(self) -> str:
        """The comma-separated signals whose disconnection no proof would detect."""
        channels = () if self._wiring_test else self._burst_builder.channels
        name_by_key = {channel.key: channel.name for channel in channels}
        keys = list_unverified_signals(self.setup.file.proof, list(name_by_key))
        return ", ".join(name_by_key[key] for key in keys)

    def _build_info(self, device_info: BenchInfo | None) -> BenchInfo:
        """Build the bench description for reports. `device_info` is None for a black box."""
        bench_file, sensor = self.setup.file, self.instruments.sensor
        device_timer = self.target.device.clock.rstrip(".") if self.target else ""
        identities = {
            **(device_info.identities if device_info else {"device": "black box"}),
            **self.instruments.read_identities(),
        }
        if self.target and (bits := self.target.device.identity.attributes.get("adc_bits")):
            identities[ADC_BITS_IDENTITY] = bits
        if self._unverified_signals:
            identities["signals whose wiring no proof shows"] = self._unverified_signals
        if self._unverified_output_pairs:
            identities["outputs that no proof distinguishes"] = self._unverified_output_pairs
        uncertainties_s = {
            "generator sample hold": 0.5 / bench_file.rate_hz,
            "time bases, for each second": self._relative_clock_error,
        }
        uncertainties_s |= device_info.uncertainty_s if device_info else {}
        clock_description = f"From the start edge to the trip output, measured by {device_timer}."
        if sensor:
            uncertainties_s["trip sensor"] = sensor.resolution_s
            clock_description = (
                f"Measured by {sensor.method}, less the time from the start edge to the event."
            )
            clock_description += f" Each is checked against {device_timer}." if device_timer else ""
        for other in self.instruments.sensors[1:]:
            uncertainties_s[f"{other.contacts[0].output} sensor"] = other.driver.resolution_s
        return BenchInfo(
            name=self.name,
            simulated=bench_file.virtual is not None or bool(device_info and device_info.simulated),
            deterministic=False,
            clock=clock_description,
            pacing="analog",
            identities=identities,
            uncertainty_s=uncertainties_s,
            channels=tuple(channel.name for channel in self._burst_builder.channels),
            frequency_hz=self._frequency_hz,
            outputs=self._output_names,
        )

    def _play_burst(self, burst: Burst, group: int = 0, to_end: bool = False) -> tuple[Response, Closings]:
        """Play `burst` and return the device's response and the sensors', timed from the trigger edge."""
        self.instruments.load_burst(self._burst_builder.channels, burst)
        if self.target:
            self.target.start_analog_shot(group, to_end)
        try:
            with self.target.keep_alive(self.instruments.clock) if self.target else nullcontext():
                self.instruments.wait_for_relay_reset()
                closings = self.instruments.play_burst(burst.duration_s + CAPTURE_MARGIN_S)
        except BaseException:
            if self.target:
                with suppress(RigError):
                    self.target.device.stop()  # Otherwise its trip output stays closed.
            raise
        response = self.target.finish_analog_shot(burst.end_s) if self.target else Response({}, burst.end_s)
        return response, closings

    def _measure_response(
        self, burst: Burst, group: int = 0, to_end: bool = False, with_release: bool = False
    ) -> Response:
        """Play `burst` and return the response, timed from `burst.start_s`.

        Edges after `burst.end_s` are ignored: they result from the signals dropping to zero. `with_release`
        replays the burst if the trip sensor times only one edge.
        """
        response, closings = self._play_burst(burst, group, to_end)
        if self.target:
            edges = {
                name: self._merge_device_edges(self.target, name, device_edges, closings, burst)
                for name, device_edges in response.edges.items()
            }
        else:
            edges = {
                name: [edge for edge in iter_edges(closing) if edge.at_s <= burst.end_s]
                for name, closing in closings.items()
            }
            sensor = self.instruments.sensor
            if with_release and edges[TRIP] and isinstance(sensor, SingleEdgeInstrument):
                release_s = self._measure_release_time(sensor, burst, edges[TRIP][0].at_s)
                if release_s is not None:
                    edges[TRIP].append(OutputEdge(release_s, sensor.resolution_s, is_rising=False))

        def convert_to_event_time(edge: OutputEdge) -> OutputEdge:
            uncertainty_s = (
                edge.uncertainty_s + 0.5 / self.setup.file.rate_hz + self._relative_clock_error * edge.at_s
            )
            return replace(edge, at_s=edge.at_s - burst.start_s, uncertainty_s=uncertainty_s)

        return replace(
            response,
            edges={name: tuple(map(convert_to_event_time, items)) for name, items in edges.items()},
            observed_s=min(response.observed_s, burst.end_s) - burst.start_s,
        )

    def _merge_device_edges(
        self, target: Target, name: str, device_edges: Sequence[OutputEdge], closings: Closings, burst: Burst
    ) -> list[OutputEdge]:
        """Return the `device_edges` of the output `name` within `burst`, with their samples in event time.

        If a sensor observes that output, it must agree with the first closing, and gives its time.
        """
        edges = []
        for edge in device_edges:
            if edge.sample_at_s is not None and edge.sample_at_s <= burst.end_s + 1e-9:
                sample_at_s = edge.sample_at_s - burst.start_s
                sample = round(sample_at_s / target.period_s)
                edges.append(replace(edge, sample=sample if sample >= 0 else None, sample_at_s=sample_at_s))
        if name in closings:
            closing, first_edge = closings[name], next(iter(device_edges), None)
            raise_on_faults(
                timing.compare_trip_times(
                    self.instruments, first_edge, closing, burst.end_s, target.clock_ppm, name
                )
            )
            if closing and edges:
                uncertainty_s = edges[0].uncertainty_s + closing.uncertainty_s
                edges[0] = replace(
                    edges[0], at_s=closing.at_s, uncertainty_s=uncertainty_s, bounce_s=closing.bounce_s
                )
        return edges

    def _measure_release_time(
        self, sensor: SingleEdgeInstrument, burst: Burst, closed_s: float
    ) -> float | None:
        """Replay `burst` and return the release time of a contact that closed at `closed_s`."""
        # On a slow ramp the contact may close later this time, and its bounce is not the release.
        # The first hold-off is therefore a tenth of the remaining time, and the second the bounce time.
        for holdoff_s in dict.fromkeys(
            (max((burst.end_s - closed_s) / 10, _MAX_BOUNCE_TIME_S), _MAX_BOUNCE_TIME_S)
        ):
            opening = self._measure_opening(sensor, burst, closed_s + holdoff_s)
            if opening and opening.at_s <= burst.end_s:
                return opening.at_s
        return None

    def _measure_opening(self, sensor: SingleEdgeInstrument, burst: Burst, after_s: float) -> Closing | None:
        """Replay `burst` and return the contact's first opening after `after_s`."""
        while True:
            sensor.set_opening_holdoff(after_s + self.setup.file.trip.delay_s)
            opening = self._play_burst(burst)[1][TRIP]
            sensor.set_opening_holdoff(None)
            if opening is None or opening.at_s >= after_s - _HOLDOFF_RESOLUTION_S:
                return opening
            if not sensor.extend_holdoff(after_s - opening.at_s):
                raise sensor.link.make_error(
                    f"timed an edge at {opening.at_s:.4f} s, inside its hold-off of {after_s:.4f} s"
                )

    def _run_wiring_test(self, wiring_test: WiringTest, target: Target) -> tuple[list[Finding], float]:
        """Run `wiring_test` on `target`, and return the findings and the loop delay in seconds."""
        with target.use_meter(wiring_test.table):
            response, closings = self._play_burst(wiring_test.burst)
            closing = closings.get(TRIP)
            findings, delay_s = wiring_test.evaluate_readings(
                target.device.probe(wiring_test.table.program.feature_count), target.clock_ppm
            )
            device_trip = response.trip
            if device_trip is None:
                findings.append(Finding(target.device.link.name, False, "did not trip on the wiring check"))
            elif self.instruments.sensor:
                findings.append(
                    timing.compare_trip_times(
                        self.instruments, device_trip, closing, wiring_test.burst.end_s, target.clock_ppm
                    )
                )
                delay_s += closing.at_s - device_trip.at_s if closing else 0.0
        return findings, delay_s

    def _run_proof(self, number: int, proof: ProofSection, burst: Burst) -> Iterator[Finding]:
        """Play `burst`, and compare each output that `proof` names with its expectation."""
        edges = self._measure_response(burst, to_end=bool(proof.outputs)).edges
        signals = [
            f"{channel.name} ({channel.output_label})"
            for channel in self._burst_builder.channels
            if channel.key in proof.fault
        ]
        subject = f"proof {number} on {'; '.join(signals)}"
        for name, expect in proof.expected.items():
            closing = next(iter(edges[name]), None)
            yield self._evaluate_proof(
                subject if name == TRIP else f"{subject}, output {name}", name, expect, closing
            )

    def _evaluate_proof(self, subject: str, output: str, expect: str, closing: OutputEdge | None) -> Finding:
        if closing is None:
            if expect == "restrain":
                return Finding(subject, True, "no trip, as expected")
            sensor = self.instruments.find_sensor(output)
            causes = f"a cut {output} or start wire, or a signal that is missing, swapped or inverted"
            return Finding(
                subject, False, f"{sensor.name if sensor else 'the device'} saw no trip. Look for {causes}"
            )
        if closing.at_s < -closing.uncertainty_s or expect == "restrain":
            causes = "a doubled amplitude, or a signal that is missing, swapped or inverted"
            if self.setup.file.outputs:
                causes = f"swapped output wires, {causes}"
            return Finding(subject, False, f"the relay tripped when it must restrain. Look for {causes}")
        return Finding(
            subject,
            True,
            f"tripped after {closing.at_s * 1e3:.3f} ms{timing.format_bounce(closing.bounce_s)}",
        )
