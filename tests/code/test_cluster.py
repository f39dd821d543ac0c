"""Users' relays, records and the closed loop on a Dask cluster whose worker has none of their files."""

import os
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import rig
from rig.campaign.player import Player
from rig.shipped import EXAMPLES

pytestmark = pytest.mark.slow

RELAY_WITH_SIBLING = """
import peak_filter

class PeakRelay:
    def process_sample(self, ia, ib, ic):
        return peak_filter.compute_peak(ia, ib, ic) > 1500
"""


def deny_directory(directory):
    """In the worker: fail each attempt to open a file below `directory`."""

    def check_access(event, arguments):
        if event == "open" and os.path.realpath(str(arguments[0])).startswith(directory):
            raise FileNotFoundError(arguments[0])

    sys.addaudithook(check_access)


@pytest.fixture(scope="module")
def scheduler_address(need, tmp_path_factory):
    need(module="distributed")
    import cloudpickle
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(os.chdir, tmp_path_factory.mktemp("worker"))
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        client.run(deny_directory, str(tmp_path_factory.getbasetemp() / "test_"))
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
        yield cluster.scheduler_address


@pytest.fixture
def assert_equal_runs(scheduler_address, tmp_path, monkeypatch):
    """Assert that the cluster plays most shots of a run, and that its results are those of one process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rig.campaign.blocks.MAX_BLOCK_SIZE", 4)
    play_shots, local_shots = Player.play_shots, []

    def record_shots(player, shot_numbers):
        local_shots.extend(shot_numbers)
        return play_shots(player, shot_numbers)

    def compare_runs(source, **options):
        options = {"bench": "reference", "report": False} | options
        expected = rig.run(source, jobs=1, out="local", **options)
        monkeypatch.setattr(Player, "play_shots", record_shots)
        actual = rig.run(source, scheduler=scheduler_address, out="cluster", **options)
        for name in ("shots.csv", "summary.json"):
            assert (actual.directory / name).read_bytes() == (expected.directory / name).read_bytes()
        assert actual.summary["D"]["k"] > 0
        assert len(local_shots) < actual.summary["shots"] / 2

    return compare_runs


@pytest.mark.parametrize("as_object", [False, True])
def test_python_relay_with_a_sibling_module(assert_equal_runs, write_file, monkeypatch, as_object):
    write_file("peak_filter.py", "def compute_peak(*values):\n    return max(map(abs, values))\n")
    relay = write_file("peak_relay.py", RELAY_WITH_SIBLING)
    if as_object:
        monkeypatch.syspath_prepend(relay.parent)
        relay = import_module("peak_relay").PeakRelay
        for name in ("peak_relay", "peak_filter"):  # Removes them after the test.
            monkeypatch.setitem(sys.modules, name, sys.modules.pop(name))
    assert_equal_runs("line-tap", relay=relay, shots=24)


@pytest.mark.parametrize("bench", ["reference", "virtual-mcu"])
def test_c_relay(assert_equal_runs, need, write_file, bench):
    need(module="ziglang")
    write_file("my_relay.c", (EXAMPLES / "distance" / "my_relay.c").read_text())
    assert_equal_runs("line-tap", relay="my_relay.c", shots=24, bench=bench)


def test_fmu(assert_equal_runs, fmu_path):
    Path("level.fmu").write_bytes(fmu_path.read_bytes())
    assert_equal_runs("line-tap", relay="level.fmu", shots=24, settings={"pickup_a": 1500})


def test_onnx_model(assert_equal_runs, write_model):
    model = write_model(save_as_external_data=True, location="peak.onnx.data", size_threshold=0)
    assert_equal_runs("line-tap", relay=model.name, shots=24, settings={"threshold": 1500})


def test_closed_loop(assert_equal_runs):
    assert_equal_runs("reclosing", table="recloser")


@pytest.mark.parametrize("source", ["events/plan.csv", "study.toml"])
def test_records_in_files(assert_equal_runs, write_file, source):
    rig.simulate("feeder", events=40, rate_hz=2000, prefault_s=0, out="events")
    write_file("study.toml", 'format = 1\nrecords = { plan = "events/plan.csv", test_fraction = 0.6 }\n')
    assert_equal_runs(source, table="overcurrent")


def test_records_in_memory(assert_equal_runs):
    events = rig.simulate("feeder", events=24, rate_hz=2000).events
    data = rig.DataSet(
        events.waveforms,
        rate_hz=2000,
        channels=events.channels,
        expect=np.where(events.must_trip, "trip", "restrain"),
        inception_ms=1e3 * events.inception_s,
    )
    assert_equal_runs(data, table="overcurrent")
