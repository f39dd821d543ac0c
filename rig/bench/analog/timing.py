"""Comparison of a device's reported trip time with an instrument's measurement."""

from rig.bench.analog.drivers import Closing
from rig.bench.analog.instruments import Instruments
from rig.bench.findings import Finding
from rig.events import TRIP, OutputEdge

#: For the pin's driver, the cable and the device's response to the start edge.
_TOLERANCE_S = 25e-6


def compare_trip_times(
    instruments: Instruments,
    device_trip: OutputEdge | None,
    closing: Closing | None,
    end_s: float,
    clock_ppm: float,
    output: str = TRIP,
) -> Finding:
    """Compare `device_trip` with the sensor's `closing`, up to `end_s`. All are timed from the start edge."""
    sensor = instruments.find_sensor(output)
    assert sensor
    name, edge = sensor.name, TRIP if output == TRIP else f"closing of {output}"
    if min(device_trip.at_s if device_trip else end_s, closing.at_s if closing else end_s) >= end_s:
        return Finding(name, None, f"saw no {edge}, and the device reports none")
    if closing is None:
        return Finding(name, False, f"missed the device's {edge}. The {output} wire or the start wire is cut")
    if device_trip is None:
        return Finding(name, False, f"saw a {edge} that the device does not report. Check the {output} wire")
    sensor_ppm = sensor.driver.clock_ppm
    allowed_s = _TOLERANCE_S + closing.uncertainty_s + (clock_ppm + sensor_ppm) * 1e-6 * device_trip.at_s
    difference_s = closing.at_s - device_trip.at_s
    direction = "after" if difference_s >= 0 else "before"
    text = f"saw the {edge} {abs(difference_s) * 1e6:,.1f} us {direction} the device's own time"
    if abs(difference_s) > allowed_s:
        key = "trip.delay_s" if output == TRIP else f"outputs.{output}.delay_s"
        return Finding(name, False, f"{text}, where {allowed_s * 1e6:,.0f} us is allowed. Check {key}")
    return Finding(name, True, text + format_bounce(closing.bounce_s))


def format_bounce(bounce_s: float | None) -> str:
    return "" if bounce_s is None else f", with {bounce_s * 1e3:.2f} ms of bounce"
