"""A campaign: the events, relays and benches of a run, validated against each other."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rig.bench.catalogue import load_bench
from rig.bench.interface import BenchDescription, GeneratorEstimate
from rig.campaign.event_set import EventSet
from rig.campaign.evidence import RelayInputs
from rig.campaign.manifest import BenchIdentity, Role
from rig.campaign.player import Job
from rig.errors import InputError
from rig.events import Events
from rig.expectations import validate_listed_outputs
from rig.relay.interface import BuiltInRelay, RelayUnderTest


@dataclass(frozen=True)
class Campaign:
    """All inputs that determine the result of a run. Creating one rejects an unsupported combination."""

    event_set: EventSet
    bench: BenchDescription
    relay: RelayUnderTest
    baseline: RelayUnderTest | None = None
    group: int = 0
    training: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        for relay in self.relays.values():
            self._validate_relay(relay)
        _ = self.benches
        if self.relay.input_names:  # Otherwise the device declares its outputs once it is connected.
            validate_listed_outputs(self.first_event, self.relay.output_names, self.event_set.origin.name)

    @property
    def relays(self) -> dict[Role, RelayUnderTest]:
        return {"relay": self.relay, "baseline": self.baseline} if self.baseline else {"relay": self.relay}

    @cached_property
    def benches(self) -> dict[Role, BenchDescription]:
        benches: dict[Role, BenchDescription] = {"relay": self.bench.bind_relay(self.relay)}
        if self.baseline:
            benches["baseline"] = self._select_baseline_bench(self.baseline)
        return benches

    def _select_baseline_bench(self, baseline: RelayUnderTest) -> BenchDescription:
        """Return the relay's bench if it can run `baseline` too, and otherwise the baseline's default."""
        # Equipment holds one kind of relay, but an emulator can be started again for another.
        can_restart = self.bench.parallel and not isinstance(self.relay, BuiltInRelay)
        if can_restart or self.relay.kind == baseline.kind:
            with suppress(InputError):
                return self.bench.bind_relay(baseline)
        return load_bench(baseline.default_bench).bind_relay(baseline)

    @cached_property
    def first_event(self) -> Events:
        return next(self.event_set.source.batches([0]))

    def _validate_relay(self, relay: RelayUnderTest) -> None:
        event_set, label = (
            self.event_set,
            f"The {relay.kind} {relay.name}" if relay.acquisition else "The device",
        )
        self.validate_relay_inputs(label, relay.input_names, relay.frequency_hz)
        # A measuring chain applies its own resolution to any relay.
        adc_bits = None if self.first_event.adc_bits else event_set.adc_bits
        if relay.acquisition and adc_bits not in (None, relay.acquisition.bits):
            raise InputError(
                f"{event_set.origin.name} sets acquisition.bits = {event_set.adc_bits}, but the "
                f"{relay.kind} {relay.name} was built for {relay.acquisition.bits} bits. Train a table on "
                "this study, or remove bits from [acquisition]."
            )
        # An event during settling would inflate the operate time, or hide a false trip.
        settling_ms = 1e3 * relay.settling_time_s
        if event_set.min_prefault_ms < round(settling_ms, 9):
            raise InputError(
                f"{label} cannot trip until its filters have settled, {settling_ms:g} ms into a shot, but "
                f"inception_ms in {event_set.origin.name} can be {event_set.min_prefault_ms:g}. Raise "
                "inception_ms."
            )

    def validate_relay_inputs(
        self, relay_name: str, channels: tuple[str, ...], frequency_hz: float | None
    ) -> None:
        """Raise InputError unless the events have `channels` and `frequency_hz`."""
        origin, event_channels = self.event_set.origin, self.first_event.channels
        if missing_channels := [channel for channel in channels if channel not in event_channels]:
            raise InputError(
                f"{relay_name} needs {', '.join(missing_channels)}, "
                f"but {origin.name} has {', '.join(event_channels)}."
            )
        if frequency_hz and not math.isclose(frequency_hz, origin.frequency_hz):
            raise InputError(
                f"{relay_name} is set for {frequency_hz:g} Hz, but {origin.name} is at "
                f"{origin.frequency_hz:g} Hz. Give --set frequency_hz={origin.frequency_hz:g}."
            )

    def get_group(self, role: Role) -> int:
        return self.group if role == "relay" else 0

    def create_job(self, role: Role, bench: BenchIdentity | None = None) -> Job:
        """Return the job of `role`. `bench` has the inputs and outputs that the open bench declared."""
        relay, group = self.relays[role], self.get_group(role)
        return Job(
            source=self.event_set.source,
            bench=self.benches[role],
            relay=relay,
            relay_inputs=RelayInputs.from_relay(relay, group, bench.channels if bench else ()),
            output_names=bench.outputs if bench else relay.output_names,
            group=group,
            to_end=self.event_set.origin.to_end,
        )

    def validate_bench_limits(self) -> GeneratorEstimate | None:
        """Check every shot against the limits of each bench, without opening it.

        Return the peak voltages and commands, or None if no bench has instruments.
        """
        source = self.event_set.source
        estimates = [
            estimate
            for role, relay in self.relays.items()
            if (estimate := self.benches[role].validate_run(relay, source.batches(range(len(source)))))
        ]
        # Each relay's full scales give different generator voltages.
        for estimate in estimates[1:]:
            for name, peak_v in estimate["peak_v"].items():
                estimates[0]["peak_v"][name] = max(peak_v, estimates[0]["peak_v"].get(name, 0))
        return estimates[0] if estimates else None
