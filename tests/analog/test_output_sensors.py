"""Several outputs on an analog bench. The simulated elements' delays are exact."""

from dataclasses import replace

import numpy as np
import pytest

import rig
from rig.bench.analog.drivers import Closing
from rig.bench.catalogue import load_bench
from rig.errors import InputError, RigError
from rig.events import Expectation, TimeWindow
from rig.relay.interface import BuiltInRelay

ELEMENTS = """
outputs.start = { pickup_a = 500, delay_s = 0.005, hold_s = 0.02 }
outputs.high = { pickup_a = 2000, delay_s = 0.011 }
"""
PROOFS = """[[proof]]
fault = { ia = [2600, 0] }
duration_s = 0.06
outputs = { start = "trip", high = "trip" }

[[proof]]
outputs = { start = "trip", high = "restrain" }"""
WIRINGS = {
    "DS1054Z": 'start = { input = 3 }\nhigh = { input = 4, closed = "low", delay_s = 0.002 }',
    "53230A": 'start = { sensor = "53220A" }\nhigh = { sensor = "DS1054Z" }',
    "modem-line": 'start = { line = "dsr" }\nhigh = { line = "cd", closed = "low" }',
}


@pytest.fixture
def write_bench(write_black_box_bench):
    def write_wiring(sensor, wiring=None, virtual="", proofs=PROOFS):
        return write_black_box_bench(
            ("[[proof]]", proofs),
            ("[virtual.relay]", f"[virtual]\n{virtual}\n[virtual.relay]"),
            sensor=sensor,
            trip=f"reset_s = 0.2\n[outputs]\n{wiring or WIRINGS[sensor]}",
            relay=ELEMENTS,
        )

    return write_wiring


@pytest.mark.parametrize("sensor", WIRINGS)
def test_each_output_is_timed_on_its_own_terminal(write_bench, make_faults, sensor):
    with load_bench(write_bench(sensor)).open() as bench:
        assert bench.load(BuiltInRelay()).outputs == ("trip", "start", "high")
        bench.verify_trip_path()
        weak, strong = bench.play(make_faults(700, 3000))
    assert {name: len(edges) for name, edges in weak.edges.items()} == {"trip": 0, "start": 1, "high": 0}
    for name, pickup_a, delay_s in (("trip", 1000, 0.0237), ("start", 500, 0.005), ("high", 2000, 0.011)):
        expected_s = 0.04 + np.arcsin(pickup_a / 3000) / (2 * np.pi * 50) + delay_s
        tolerance_s = 1e-3 if sensor == "modem-line" else 50e-6
        assert strong.edges[name][0].at_s == pytest.approx(expected_s, abs=tolerance_s)


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "cut high or start wire"), ("stuck", "high wire is stuck")]
)
def test_faulty_output_wire_fails_the_trip_path_check(write_bench, fault, message):
    with load_bench(write_bench("DS1054Z", virtual=f'output_wires.high = "{fault}"')).open() as bench:
        bench.load(BuiltInRelay())
        with pytest.raises(RigError, match=message):
            bench.verify_trip_path()


@pytest.mark.parametrize(
    ("sensor", "keys", "message"),
    [
        ("DS1054Z", {"proofs": "[[proof]]"}, "cut wire would read as restraint"),
        ("DS1054Z", {"wiring": "start = { input = 3 }\nhigh = { input = 3 }"}, "needs input = 4"),
        ("53230A", {"wiring": WIRINGS["DS1054Z"]}, "no free input"),
        ("modem-line", {"wiring": WIRINGS["DS1054Z"]}, "needs line = 'dsr' or 'cd'"),
    ],
)
def test_unverifiable_or_impossible_wiring_is_rejected(write_bench, sensor, keys, message):
    with pytest.raises(InputError, match=message):
        load_bench(write_bench(sensor, **keys))


def test_sequence_on_a_counter_is_rejected(write_bench, make_faults):
    sequence = np.full(1, Expectation((TimeWindow(0.0, 0.03),), is_sequence=True))
    bench, events = load_bench(write_bench("53230A")), make_faults(3000)
    bench.validate_run(BuiltInRelay(), [replace(events, listed_outputs={"high": sequence})])
    with pytest.raises(InputError, match="only the first closing of start"):
        bench.validate_run(BuiltInRelay(), [replace(events, listed_outputs={"start": sequence})])


def test_bounce_is_merged_and_later_closings_are_kept():
    closing = Closing.from_edges(np.array([10, 10.5, 11, 40, 90, 91, 92]) / 1e3, 0.2, 0.0)
    times_ms = [(item.at_s, item.bounce_s, item.opened_s) for item in (closing, *closing.later_closings)]
    assert times_ms == [pytest.approx((0.010, 0.001, 0.040)), pytest.approx((0.090, 0.002, None))]


def test_sensor_checks_the_auxiliary_pin_of_a_device(write_device_bench, make_faults):
    table = rig.load_table("overcurrent")
    description = table.description.model_copy(update={"auxiliary_outputs": ("start",)})
    table = replace(table, description=description, output_features=(0,))
    wiring = ('"53230A"', '"DS1054Z"\n[outputs]\nstart = { input = 3 }')
    with load_bench(write_device_bench(wiring)).open() as bench:
        bench.load(table)
        (response,) = bench.play(make_faults(3000))
        assert 0.04 < response.edges["start"][0].at_s < response.trip.at_s + 1e-4
        wires = bench.virtual_bench.wires
        wires.wiring_faults = wires.wiring_faults.model_copy(update={"output_wires": {"start": "cut"}})
        with pytest.raises(RigError, match="missed the device's closing of start"):
            list(bench.play(make_faults(3000)))
