"""Run `pytest` in this directory. Hypothesis draws the events, and shrinks one that fails."""

from pathlib import Path

import pytest
from hypothesis import given, settings

from rig.properties.events import events

RELAY = Path(__file__).with_name("my_relay.c")
STUDY = Path(__file__).with_name("study.toml")


@pytest.fixture(autouse=True)
def load_relay(rig_bench):
    rig_bench.load(RELAY, study=STUDY)


@settings(deadline=None, max_examples=25)
@given(fault=events(STUDY, must_trip=True))
def test_trips_on_faults_in_the_protected_zone(rig_bench, fault):
    rig_bench.assert_trips_within(fault, ms=200)


@settings(deadline=None, max_examples=25)
@given(event=events(STUDY, must_trip=False))
def test_restrains_on_other_events(rig_bench, event):
    rig_bench.assert_restrains(event)
