"""The public strategies generate the documented values, and only those."""

import numpy as np
import pytest
import serial
from hypothesis import HealthCheck, Phase, find, given, settings
from hypothesis import strategies as st

from rig.errors import InputError
from rig.properties.cable import FaultyPort, LinkFault
from rig.properties.events import SearchSpace, events
from rig.properties.flaws import corrupt_images
from rig.properties.streams import streams
from rig.properties.tables import tables, tables_for
from rig.relay.reference import execute_table
from rig.relay.table import Table
from rig.simulation.study import load_study

PROPERTY_SETTINGS = settings(
    max_examples=30, deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
FIND_SETTINGS = settings(PROPERTY_SETTINGS, max_examples=500, phases=[Phase.generate])


@PROPERTY_SETTINGS
@given(events("line-tap", must_trip=True))
def test_events_stay_within_the_study(event):
    assert event.must_trip.tolist() == [True]
    assert 0.01 <= event.parameters["fault_ohm"][0] <= 5
    assert 2000 <= event.parameters["source_mva"][0] <= 5000


def test_beyond_widens_ranges_only_as_far_as_the_network_allows():
    study = load_study("line-tap")
    space = SearchSpace(study, study.kinds["line_fault"], beyond=0.2)
    bounds = space.compute_values(np.array([[0.0], [1.0]]).repeat(len(space.names), axis=1))
    assert bounds["source_mva"] == pytest.approx([1400, 5600])
    assert bounds["fault_ohm"] == pytest.approx([0.01, 5.998])
    assert bounds["position"] == pytest.approx([0, 1])
    find(
        events(study, beyond=0.2),
        lambda event: event.parameters["source_mva"][0] > 5000,
        settings=FIND_SETTINGS,
    )


@pytest.mark.parametrize(
    "options", [{"kinds": ["arc"]}, {"beyond": -1}, {"kinds": ["tap_fault"], "must_trip": True}]
)
def test_empty_event_strategy_is_rejected(options):
    with pytest.raises(InputError):
        events("line-tap", **options)


def test_near_duplicates_are_not_distinct():
    study = load_study("line-tap")
    space = SearchSpace(study, study.kinds["line_fault"])
    known_points = np.full((1, len(space.names)), 0.15)
    fault = np.isin(space.names, ["position", "phases", "fault_ohm", "inception_deg"])
    moved = known_points + 0.5 * np.array([fault, ~fault, fault | ~fault])
    assert space.is_distinct(moved, known_points).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "has_shape",
    [
        lambda wave: set(wave) == {-32768, 32767},
        lambda wave: len(set(wave)) == 1 and wave[0] != 0,
        lambda wave: len(set(wave[:5])) == 5 and not wave[-5:].any(),
    ],
    ids=["rails", "dc", "lost"],
)
def test_streams_generate_each_waveform_shape(has_shape):
    find(
        streams(1).filter(lambda codes: len(codes) >= 10),
        lambda codes: has_shape(codes[:, 0]),
        settings=FIND_SETTINGS,
    )


def test_tables_for_a_stream_trip_and_release_on_it():
    codes = np.random.default_rng(0).integers(-32768, 32768, (30, 2)).astype(np.int16)
    find(
        tables_for(codes),
        lambda table: execute_table(table, codes[None]).release_sample[0] > 0,
        settings=FIND_SETTINGS,
    )


@PROPERTY_SETTINGS
@given(st.data(), tables())
def test_host_rejects_every_corrupt_image(data, table):
    _, image = data.draw(corrupt_images(table))
    with pytest.raises(InputError):
        Table.from_bytes(image + table.to_bytes()[len(table.image) :])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("flip", b"abcdafgh"), ("drop", b"abcdgh"), ("repeat", b"abcdefefgh"), ("cut", b"abcd")],
)
def test_link_fault_is_injected_once_at_its_offset(kind, expected):
    port = FaultyPort(serial.serial_for_url("loop://", timeout=0))
    port.inject_faults([LinkFault(kind=kind, towards="device", at=4, size=2)])
    for chunk in (b"abc", b"def", b"gh"):
        port.write(chunk)
    port.inject_faults(())
    assert port.read(100) == expected
