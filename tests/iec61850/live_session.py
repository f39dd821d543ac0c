"""Drives the live bench over a veth pair, inside the empty network namespace that test_live.py creates.

Usage: live_session.py DIRECTORY. It writes its observations to DIRECTORY/observations.json.
"""

import dataclasses
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import rig
from rig.bench.catalogue import load_bench
from rig.errors import InputError, RigError
from rig.simulation.study import load_study

# The limits on lateness are wide, and a shot fits in the capture buffer, so that load changes no result.
BENCH = """
frequency_hz = 50
[process_bus]
interface = "bench0"
prefault_s = 0
max_lateness_s = 1
max_prefault_lateness_s = 1
goose_timeout_s = 60
pcap_directory = "captures"
[[streams]]
sv_id = "RIG_MU0101"
app_id = 0x4000
mac = "01:0C:CD:04:00:01"
signals = { ia = "ia", vb = "vb" }
[[streams]]
sv_id = "RIG_MU0201"
app_id = 0x4001
mac = "01:0C:CD:04:00:02"
signals = { ia = "ib" }
[outputs]
trip = { gocb_ref = "PEERLD0/LLN0$GO$gcbTrip", app_id = 0x2B, member = 1 }
[[proof]]
fault = { ia = [2000, 0] }
duration_s = 1.5
"""


def create_veth_pair():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "This is not an empty network namespace."
    commands = ["link add name bench0 type veth peer name relay0"]
    for name in ("bench0", "relay0"):
        commands += [f"link set {name} addrgenmode none", f"link set {name} up"]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def count_sent_frames():
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    return next(int(line.split()[10]) for line in lines if "bench0:" in line)


def build_event(duration_s):
    """Return an event that must restrain. ia rises by 1 A with each published sample; vb is -100 V."""
    event = next(load_study("line-tap").events("test", 1, 1).batches([0]))
    waveforms = np.zeros((1, len(event.channels), round(duration_s * event.rate_hz)), np.float32)
    waveforms[0, event.channels.index("ia")] = np.arange(waveforms.shape[2]) * 4000 / event.rate_hz
    waveforms[0, event.channels.index("vb")] = -100
    return dataclasses.replace(event, waveforms=waveforms, measuring_errors=None, must_trip=np.array([False]))


def play_event(path, event):
    description = load_bench(path)
    with description.open(arm=True) as bench:
        bench.load(description.get_built_in_relay())
        return next(bench.play(event))


def capture_error(function, error_type):
    try:
        function()
    except error_type as error:
        return str(error)
    return None


def interrupt_publishing(path):
    """Send SIGTERM during a long shot. Return the exit status, and the frames sent before and after it."""
    initial_count = count_sent_frames()

    def send_signal():
        while count_sent_frames() < initial_count + 100:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=send_signal, daemon=True).start()
    status = capture_error(lambda: play_event(path, build_event(20)), SystemExit)
    final_count = count_sent_frames()
    time.sleep(0.3)
    return status, final_count - initial_count, count_sent_frames() - final_count


def start_relay(log_path):
    command = [sys.executable, Path(__file__).with_name("peer_relay.py"), "relay0", log_path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def main(directory):
    create_veth_pair()

    def write_bench(old="", new=""):
        (directory / "bench.toml").write_text(BENCH.replace(old, new, 1))
        return directory / "bench.toml"

    observed = {}
    with start_relay(directory / "samples.json"):
        observed["unarmed_verdict"] = rig.check(write_bench())["verdict"]
        observed["unarmed_error"] = capture_error(load_bench(write_bench()).open().__enter__, InputError)
        observed["unarmed_frame_count"] = count_sent_frames()
        observed["trip"] = dataclasses.asdict(play_event(write_bench(), build_event(1.5)).trip)
    with start_relay(os.devnull):
        observed["armed_verdict"] = rig.check(write_bench(), arm=True)["verdict"]
    with start_relay(os.devnull):
        path = write_bench("max_lateness_s = 1", "max_lateness_s = 1e-9\nmax_attempts = 2")
        observed["late_error"] = capture_error(lambda: play_event(path, build_event(0.1)), RigError)
        observed["interruption"] = interrupt_publishing(write_bench())
    path = write_bench("goose_timeout_s = 60", "goose_timeout_s = 0.2")
    observed["silence_error"] = capture_error(lambda: play_event(path, build_event(0.1)), RigError)
    (directory / "observations.json").write_text(json.dumps(observed))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
