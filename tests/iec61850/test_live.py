"""The live path, in a network namespace, against libiec61850 and tshark."""

import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]


def decode_fields(path, display_filter, *fields):
    command = ["tshark", "-n", "-r", path, "-o", "sv.decode_data_as_phsmeas:TRUE", "-Y", display_filter]
    command += ["-T", "fields", *(f"-e{field}" for field in fields)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line.split("\t") for line in output.splitlines()]


def check_decoded_frames(pcap_path, trip):
    """Compare the pcap with the event, and the trip with its timestamps. Return the first smpCnt."""
    fields = ("frame.time_epoch", "sv.smpCnt", "sv.meas_value", "sv.meas_quality", "sv.reserve1.s_bit")
    rows = decode_fields(
        pcap_path, 'sv.svID == "RIG_MU0101" && sv.appid == 0x4000 && !_ws.malformed', *fields
    )
    assert len(rows) == 6001
    first_count = int(rows[0][1])
    for index, (_, smp_cnt, values, qualities, simulation) in enumerate(rows):
        assert int(smp_cnt) == (first_count + index) % 4000
        expected = [1000 * index, 0, 0, 1000 * index, 0, -10_000, 0, -10_000]
        assert [int(value) for value in values.split(",")] == pytest.approx(expected, abs=3)
        assert [int(quality, 16) for quality in qualities.split(",")] == [0x800, 0x800, 0x800, 0x2800] * 2
        assert simulation in ("1", "True")

    # smpCnt is 0 on a whole second, and a frame is due half a sample period after its sample.
    offsets_s = [Decimal(row[0]) - Decimal(2 * index + 1) / 8000 for index, row in enumerate(rows)]
    start_s = round(min(offsets_s) - Decimal(first_count) / 4000) + Decimal(first_count) / 4000
    trip_timestamp = decode_fields(pcap_path, "goose.boolean == 1", "frame.time_epoch")[0][0]
    assert trip["at_s"] == pytest.approx(float(Decimal(trip_timestamp) - start_s), abs=2e-6)
    assert Decimal(trip_timestamp) > Decimal(rows[1500][0])
    # The uncertainty is the assumed link latency plus the worst lateness of either stream.
    assert trip["uncertainty_s"] >= 200e-6 + float(max(offsets_s[:1500]) - start_s) - 2e-6
    return first_count


def test_live_bench_against_independent_implementations(need, tmp_path):
    for program in ("unshare", "ip", "tshark"):
        need(program=program)
    need(module="pyiec61850")
    command = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*command, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("network namespaces are not permitted")
    script = Path(__file__).with_name("live_session.py")
    subprocess.run([*command, sys.executable, script, tmp_path], check=True, timeout=900)
    observed = json.loads((tmp_path / "observations.json").read_text())

    assert (observed["unarmed_verdict"], observed["unarmed_frame_count"]) == ("inconclusive", 0)
    assert "--arm" in observed["unarmed_error"]
    assert observed["armed_verdict"] == "pass"
    assert "late or lost frame in each of 2 attempts" in observed["late_error"]
    assert "GOOSE is silent" in observed["silence_error"]
    status, count_before, count_after = observed["interruption"]
    assert (status, count_after) == ("143", 0)
    assert count_before < 20 * 8000

    first_count = check_decoded_frames(tmp_path / "captures/device-shot-0-false_trip.pcap", observed["trip"])
    samples = json.loads((tmp_path / "samples.json").read_text())
    assert len(samples) > 100
    for sv_id, smp_cnt, ia, ia_quality, *others in samples:
        assert (sv_id, ia_quality, others[8]) == ("RIG_MU0101", 0x800, -10_000)
        assert smp_cnt == (first_count + round(ia / 1000)) % 4000
