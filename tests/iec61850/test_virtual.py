import csv
import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest

import rig
from rig.bench.catalogue import load_bench
from rig.bench.interface import TransportFault
from rig.errors import InputError
from rig.simulation.study import load_study

FAULT_KINDS = (
    "lost frames",
    "duplicated frames",
    "reordered frames",
    "delayed frames",
    "invalid quality",
    "loss of synchronisation",
)


def play_events(bench, relay, events):
    with load_bench(bench).open() as open_bench:
        open_bench.load(relay)
        return list(open_bench.play(events))


@pytest.mark.parametrize(("frequency_hz", "profile"), [(50, "9-2LE"), (60, "61869-9")])
def test_trips_follow_the_reference_by_the_bus_delay(write_bench, frequency_hz, profile):
    settings = {"frequency_hz": frequency_hz}
    events = next(load_study("line-tap", settings).events("test", 1, 12).batches(range(12)))
    relay, bench = rig.load_table("mho", settings), f'[process_bus]\nprofile = "{profile}"\n[virtual]'
    expected, actual = (
        np.array(
            [
                response.trip.at_s if response.trip else math.nan
                for response in play_events(name, relay, events)
            ]
        )
        for name in ("reference", write_bench(bench))
    )
    assert 0 < np.isnan(expected).sum() < 12
    assert np.array_equal(np.isnan(actual), np.isnan(expected))
    assert 0.5e-3 < np.nanmedian(actual - expected) < 1e-3


def test_measuring_chain_applies_once():
    from rig.relay.trace import ShotTrace

    events = next(load_study("line-tap").events("test", 1, 1).batches([0]))
    errors = np.zeros_like(events.measuring_errors)
    errors["gain"] = 0.2
    events = dataclasses.replace(events, measuring_errors=errors, noise_rms=0 * events.noise_rms)
    table, received = rig.load_table("mho"), []

    class RecordingRelay(type(table)):
        def process_shots(self, codes, group=0, with_signals=False, until_trip=False):
            received.append(codes[0, 5:30, 3].astype(float))
            yield ShotTrace({"trip": np.zeros(codes.shape[1], bool)})

    relay = object.__new__(RecordingRelay)
    relay.__dict__.update(table.__dict__)
    for bench in ("reference", "virtual-61850"):
        play_events(bench, relay, events)
    assert np.linalg.norm(received[1]) / np.linalg.norm(received[0]) == pytest.approx(1, abs=0.005)


def test_run_logs_named_outputs_and_saves_a_pcap_of_each_failed_shot(write_bench, tmp_path):
    from open61850 import goose, pcap

    def detect_fault(ia, *, rate_hz):
        time_s = np.arange(len(ia)) / rate_hz
        return {"trip": time_s >= 0.08, "alarm": (time_s >= 0.1) & (time_s < 0.12)}

    bench = write_bench('[process_bus]\npcap_directory = "captures"\n[virtual]')
    run = rig.run("line-tap", relay=detect_fault, bench=bench, shots=6, out=tmp_path / "run", jobs=1)
    rows = list(csv.DictReader((run.directory / "shots.csv").read_text().splitlines()))
    # Half a sample period at 4000 samples/s, and the receive buffer.
    assert [float(text) for text in rows[0]["alarm_edges_ms"].split()] == pytest.approx([100.625, 120.625])
    failed_rows = [row for row in rows if row["outcome"] not in ("tripped", "restrained")]
    assert 0 < len(failed_rows) < 6
    paths = sorted((tmp_path / "captures").iterdir())
    assert [path.name for path in paths] == [
        f"detect_fault-shot-{row['shot']}-{row['outcome']}.pcap" for row in failed_rows
    ]
    messages = [goose.decode_goose_frame(frame.data) for frame in pcap.read_pcap(paths[0])]
    assert messages.count(None) == 801
    assert max(message[1].st_num for message in messages if message) == 4


def test_bench_without_a_relay_is_rejected():
    with pytest.raises(InputError, match="--table or --relay"):
        rig.run("line-tap", bench="virtual-61850", shots=1, dry_run=True)


def detect_difference(hv_ia, *, rate_hz):
    """Trip if the current departs from the previous cycle's. Nothing else disturbs the test's sinusoid."""
    cycle = round(rate_hz / 50)
    return (np.arange(len(hv_ia)) > 2 * cycle) & (np.abs(hv_ia - np.roll(hv_ia, cycle)) > 40)


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_each_fault_trips_a_sensitive_relay_only_without_supervision(write_bench, kind):
    from rig.relay.loading import load_study_and_relays, select_factory

    study, (relay,) = load_study_and_relays("transformer", [select_factory(None, detect_difference)], None)
    event = next(study.events("test", 1, 1).batches([0]))
    waveform = 200 * np.sin(2 * np.pi * 50 * np.arange(event.waveforms.shape[2]) / event.rate_hz)
    event = dataclasses.replace(
        event, waveforms=0 * event.waveforms + waveform, measuring_errors=None, noise_rms=0 * event.noise_rms
    )
    fault = TransportFault(kind=kind, start_s=0.08, duration_s=0.025)
    for supervision in ("true", "false"):
        with load_bench(
            write_bench(f"[process_bus]\n[virtual]\nsupervision = {supervision}")
        ).open() as bench:
            bench.load(relay)
            assert next(bench.play(event)).trip is None
            trip = bench.play_with_fault(event, fault, 0)[0].trip
        assert trip is None if supervision == "true" else trip.at_s > fault.start_s


@pytest.mark.slow
def test_stress_finds_saves_and_replays_trips_of_an_unsupervised_relay(write_bench, tmp_path):
    unsupervised = write_bench("[process_bus]\n[virtual]\nsupervision = false")
    arguments = {"only": "process-bus", "shots": 48, "seconds": 600}
    result = rig.stress(
        "transformer", "differential", bench=unsupervised, out=tmp_path / "cases", **arguments
    )
    assert result["verdict"] == "fail"
    failure = next(item for item in result["failures"] if "invalid quality" in item["case"][0])
    case_path, pcap_path = map(Path, failure["files"])
    assert pcap_path.read_bytes()[:4] == bytes.fromhex("4d3cb2a1")
    for bench, verdict in ((unsupervised, "fail"), ("virtual-61850", "pass")):
        assert rig.stress("transformer", "differential", bench=bench, replay=case_path)["verdict"] == verdict


def test_stress_injects_every_fault_and_passes_a_supervised_relay(tmp_path):
    result = rig.stress("line-tap", "mho", bench="virtual-61850", only="process-bus", shots=6, out=tmp_path)
    assert result["verdict"] == "pass"
    assert result["families"]["process-bus"]["counts"] == {f"shots with {kind}": 1 for kind in FAULT_KINDS}
