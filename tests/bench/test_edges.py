"""Auxiliary outputs and the edge log, from the table file to the pins of both emulated devices."""

from dataclasses import replace

import numpy as np
import pytest

from rig.bench.connection import DeviceSection, connect
from rig.bench.streamed import StreamedBench
from rig.bench.wire.device import EdgeOverflowError
from rig.bench.wire.edges import read_shot_edges
from rig.bench.wire.protocol import TABLE_DEVICE_OUTPUTS, Capability, Mode
from rig.errors import InputError
from rig.properties.tables import build_table
from rig.relay.reference import execute_table
from rig.relay.table import Table
from tests.bench.wiring import build_level_table

#: Input 0 trips above 100. Input 1 drives output 1, and input 0 drives output 2.
CODES = np.array([[5, 5], [0, 5], [1, 0], [200, 32767], [200, -32768], [-1, 1], [300, 1]], np.int16)
#: (output, is rising, sample). Sample 0 is before the settling sample.
EXPECTED_EDGES = {
    *[(0, True, 3), (0, False, 5), (0, True, 6)],
    *[(1, True, 1), (1, False, 2), (1, True, 3), (1, False, 4), (1, True, 5)],
    *[(2, True, 2), (2, False, 5), (2, True, 6)],
}


def build_output_table(output_features=(1, 0)):
    table = build_level_table(100, inputs=2, release=1)
    return build_table(table.program, table.groups, settle=1, output_features=output_features)


@pytest.fixture(scope="module", params=["unicorn", "gateware"])
def device(request, need):
    if request.param == "gateware":
        for module in ("amaranth", "amaranth_boards", "ziglang"):
            need(module=module)
    with connect(DeviceSection(emulator=request.param)) as connected:
        yield connected


def test_the_reference_gives_every_output_of_a_stored_table():
    table = Table.from_bytes(build_output_table().to_bytes())
    assert table.output_names == ("trip", "output_1", "output_2")
    levels = np.array([is_closed[0] for is_closed in execute_table(table, CODES[None]).outputs.values()])
    changes = np.argwhere(np.diff(levels, prepend=False)).tolist()
    assert {(output, levels[output, sample], sample) for output, sample in changes} == EXPECTED_EDGES


def test_only_a_table_with_auxiliary_outputs_is_stored_as_version_2():
    table = build_output_table()
    trip_only_bytes = table.remove_auxiliary_outputs().to_bytes()
    assert (table.image[4], trip_only_bytes[4]) == (2, 1)
    assert b"auxiliary" not in trip_only_bytes


@pytest.mark.parametrize(("output_features", "message"), [((2,), "feature 2"), ((0,) * 8, "outputs: 9")])
def test_invalid_outputs_are_rejected(output_features, message):
    with pytest.raises(InputError, match=message):
        build_output_table(output_features)


@pytest.mark.parametrize("mode", [0, Mode.TIMED])
def test_logged_edges_equal_the_edges_on_the_pins(device, mode):
    emulator, tick_hz = device.link.port.emulator, device.identity.tick_hz
    device.load(build_output_table())
    emulator.take_edges()
    # A stepped sample has no instant on a pin, except the marker's.
    marker_sample, period_ticks = 3, tick_hz // 1000
    device.start(mode, period_ticks=period_ticks, marker_sample=marker_sample)
    device.send_samples(CODES)
    edges = read_shot_edges(device, device.finish(), 3).edges
    assert {edge[:3] for edge in edges} == EXPECTED_EDGES

    pin_edges = emulator.take_edges()
    (marker,) = (edge for edge in pin_edges if edge.pin == "marker")
    # The firmware sets the marker and reads its timer a few instructions from the pin changes.
    tolerance_ticks = 0.01 if device.identity.name == "icebreaker" else 250
    for index, name in enumerate(TABLE_DEVICE_OUTPUTS):
        logged = [edge for edge in edges if edge.output_index == index]
        for edge, pin_edge in zip(logged, [edge for edge in pin_edges if edge.pin == name], strict=True):
            assert edge.is_rising == pin_edge.level
            if mode or edge.sample == marker_sample:
                expected_ticks = (edge.sample - marker_sample) * period_ticks + edge.ticks
                actual_ticks = (pin_edge.at_s - marker.at_s) * tick_hz
                assert actual_ticks == pytest.approx(expected_ticks, abs=tolerance_ticks)


@pytest.mark.parametrize("ending", ["stop", "host timeout"])
def test_every_output_opens_when_the_shot_ends(device, ending):
    emulator = device.link.port.emulator
    device.load(build_output_table((0,) * 7))
    device.start()
    device.send_samples(np.full((2, 2), 200, np.int16))
    levels = {edge.pin: edge.level for edge in emulator.take_edges()}
    assert all(levels[name] for name in TABLE_DEVICE_OUTPUTS)
    if ending == "stop":
        device.stop()
    else:
        emulator.wait(5.2)
    assert {edge.pin for edge in emulator.take_edges() if not edge.level} == set(TABLE_DEVICE_OUTPUTS)


def test_an_overflow_of_the_edge_log_is_an_error(device):
    device.load(build_output_table())
    device.start()
    device.send_samples(np.tile(CODES, (40, 1)))
    with pytest.raises(EdgeOverflowError):
        read_shot_edges(device, device.finish(), 3)


@pytest.mark.parametrize("pacing", ["stepped", "timed"])
def test_a_bench_reads_more_edges_than_the_log_holds(device, pacing):
    bench = StreamedBench("test", DeviceSection(emulator="unicorn", pacing=pacing), device)
    bench.load(build_output_table((1,)))
    codes = np.resize(np.array([[0, 0], [0, 1]], np.int16), (200, 2))
    edges, observed_count = read_shot_edges(device, bench.play_samples(codes, to_end=True), 2)
    assert observed_count == 200
    assert [edge[:3] for edge in edges] == [(1, sample % 2 == 1, sample) for sample in range(1, 200)]


def test_a_version_1_device_takes_auxiliary_outputs_only_if_they_are_optional(device, monkeypatch):
    identity = replace(device.identity, version=1, capabilities=Capability.TABLES | Capability.TIMED)
    monkeypatch.setattr(device, "identity", identity)
    bench, table = StreamedBench("test", DeviceSection(emulator="unicorn"), device), build_output_table()
    with pytest.raises(InputError, match=r"has the outputs trip, output_1, output_2.*rig flash"):
        bench.load(table)
    description = table.description.model_copy(update={"auxiliary_outputs_optional": True})
    assert bench.load(replace(table, description=description)).outputs == ("trip",)
    edges, observed_count = read_shot_edges(device, bench.play_samples(CODES, to_end=True), 1)
    # The status lacks the second trip, at sample 6.
    assert ([edge.sample for edge in edges], observed_count) == ([3, 5], 6)
