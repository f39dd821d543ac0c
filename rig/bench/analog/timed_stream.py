"""The bench that streams samples to a device while an instrument times its marker and trip pins."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rig.bench.analog import timing
from rig.bench.analog.bench import CAPTURE_MARGIN_S, WiringReport
from rig.bench.analog.instruments import Instruments
from rig.bench.analog.target import Target
from rig.bench.analog.wiring import build_meter_table, compute_trip_sample
from rig.bench.findings import Finding, raise_on_faults
from rig.bench.interface import BenchInfo, Response
from rig.events import TRIP, Events, OutputEdge
from rig.relay.interface import RelayUnderTest


class TimedStreamBench:
    """Reports the device's operate times. A shot on which the instrument disagrees is a rig error."""

    def __init__(self, instruments: Instruments, target: Target) -> None:
        self.instruments, self.target = instruments, target

    def load(self, relay: RelayUnderTest) -> BenchInfo:
        device_info, sensor = self.target.load(relay), self.instruments.sensor
        assert sensor
        return replace(
            device_info,
            clock=f"{device_info.clock} Each trip after inception is checked by {sensor.method}, "
            "with the marker pin as that edge.",
            identities={**device_info.identities, **self.instruments.read_identities()},
            uncertainty_s={**device_info.uncertainty_s, "trip sensor (a check only)": sensor.resolution_s},
        )

    def play(self, events: Events, *, group: int = 0, to_end: bool = False) -> Iterator[Response]:
        rate_hz = self.target.acquisition.rate_hz
        for index, inception_s in enumerate(events.inception_s):
            shot = self.target.play(events[index : index + 1], group=group, to_end=to_end)
            if not 0 <= inception_s < events.duration_s - 1 / rate_hz:
                yield next(shot)  # There is no marker to time from.
                continue
            marker_sample = math.floor(inception_s * rate_hz + 1e-9)
            end_s = events.duration_s - marker_sample / rate_hz
            self._arm_sensor(end_s)
            response = next(shot)
            trip = response.trip
            if trip is None or (trip.sample or 0) >= marker_sample:
                raise_on_faults(self._compare_trip_times(trip, marker_sample, end_s))
            yield response

    def recover_connection(self) -> None:
        self.instruments.reconnect_all()
        self.target.recover_connection()

    def verify_trip_path(self) -> None:
        raise_on_faults(*self.check_wiring().findings)

    def check_wiring(self) -> WiringReport:
        target = self.target
        target.verify_trip_path()
        if not (target.has_meter and target.relay.frequency_hz):
            return WiringReport(
                [Finding(self.instruments.sensor_name, None, "is checked on each trip of a run")]
            )
        input_count = len(target.acquisition.channels)
        with target.use_meter(build_meter_table(target.acquisition, target.relay.frequency_hz)):
            sample_count = compute_trip_sample(input_count) + 2
            self._arm_sensor(sample_count * target.period_s)
            status = target.play_samples(
                np.zeros((sample_count, input_count), np.int16), to_end=True, marker_sample=0
            )
            sample_at_s = status.trip_sample / target.acquisition.rate_hz
            trip = OutputEdge(sample_at_s + status.trip_ticks / target.device.identity.tick_hz, 0.0)
            return WiringReport([self._compare_trip_times(trip, 0, sample_count * target.period_s)])

    def _arm_sensor(self, end_s: float) -> None:
        self.instruments.wait_for_relay_reset()
        self.instruments.arm_sensors(end_s + CAPTURE_MARGIN_S)

    def _compare_trip_times(self, trip: OutputEdge | None, marker_sample: int, end_s: float) -> Finding:
        device_trip = trip and replace(trip, at_s=trip.at_s - marker_sample / self.target.acquisition.rate_hz)
        closing = self.instruments.read_closings(end_s + CAPTURE_MARGIN_S)[TRIP]
        return timing.compare_trip_times(self.instruments, device_trip, closing, end_s, self.target.clock_ppm)
