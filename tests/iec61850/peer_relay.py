"""An overcurrent relay on libiec61850, which shares no code with the bench. It stops when stdin closes.

Usage: peer_relay.py INTERFACE LOG. It writes each received sample to LOG, as JSON.
"""

import json
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from pyiec61850.goose import GoosePublisher
from pyiec61850.sv import SVSubscriber

PICKUP_COUNTS = 1_500_000
RELEASE_SAMPLE_COUNT = 80


def main(interface, log_path):
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(10))
    samples, lock, state = [], threading.Lock(), {"trip": False, "hold_count": 0}
    publisher = GoosePublisher(interface)
    publisher.set_go_cb_ref("PEERLD0/LLN0$GO$gcbTrip")
    publisher.set_data_set("PEERLD0/LLN0$Outputs")
    publisher.set_app_id(0x2B)
    publisher.set_dst_mac(bytes.fromhex("010ccd01002b"))
    publisher.set_time_allowed_to_live(60_000)
    publisher.start()

    def process_sample(message):
        samples.append([message.sv_id, message.smp_cnt, *message.values])
        is_picked_up = abs(message.values[0]) > PICKUP_COUNTS
        state["hold_count"] = RELEASE_SAMPLE_COUNT if is_picked_up else state["hold_count"] - 1
        if state["trip"] != (state["hold_count"] > 0):
            with lock:
                state["trip"] = not state["trip"]
                publisher.increase_st_num()
                publisher.publish([7, state["trip"]])

    subscriber = SVSubscriber(interface)
    subscriber.set_app_id(0x4000)
    subscriber.set_dst_mac(bytes.fromhex("010ccd040001"))
    subscriber.set_listener(process_sample)
    subscriber.start()
    reader = threading.Thread(target=sys.stdin.read)
    reader.start()
    print("ready", flush=True)
    while reader.is_alive():
        with lock:
            publisher.publish([7, state["trip"]])
        reader.join(0.05)
    Path(log_path).write_text(json.dumps(samples))
    os._exit(0)  # Stopping the library's thread can deadlock on the GIL.


if __name__ == "__main__":
    main(*sys.argv[1:])
