"""Bench files and events for the analog tests."""

import numpy as np
import pytest

from rig.bench.catalogue import SHIPPED_DIRECTORY
from rig.events import Events

BLACK_BOX = """\
frequency_hz = 50
{top}

[generators.a]
model = "{a}"

[generators.b]
model = "{b}"

[trigger]
leader = "a"

[signals]
ia = {{ generator = "a", output = 1, ratio = 1000, gain = 2, delay_s = 0.0003, limit_v = 9 }}
ib = {{ generator = "a", output = 2, ratio = 1000, gain = 2, polarity = -1, limit_v = 9 }}
ic = {{ generator = "b", output = 1, ratio = 1000, gain = 4, load_ohm = 50, limit_v = 9 }}

[trip]
sensor = "{sensor}"
{trip}

[[proof]]
fault = {{ ia = [1300, 0] }}
duration_s = 0.1

[virtual.relay]
pickup_a = 1000
delay_s = 0.0237
{relay}
"""


@pytest.fixture
def write_black_box_bench(tmp_path):
    """Return a function that writes a bench whose relay trips 23.7 ms after a current exceeds 1414 A."""

    def write_bench(
        *edits, a="33522B", b="33522B", sensor="53230A", top="prefault_s = 0.05", trip="", relay=""
    ):
        text = BLACK_BOX.format(a=a, b=b, sensor=sensor, top=top, trip=trip, relay=relay)
        return _write_edited(text, edits, tmp_path / "box.toml")

    return write_bench


@pytest.fixture
def write_device_bench(tmp_path):
    """Return a function that writes a shipped analog bench with (old, new) text replacements."""

    def write_bench(*edits, shipped="virtual-analog"):
        return _write_edited(
            (SHIPPED_DIRECTORY / f"{shipped}.toml").read_text(), edits, tmp_path / "target.toml"
        )

    return write_bench


def _write_edited(text, edits, path):
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    path.write_text(text)
    return path


@pytest.fixture(scope="session")
def make_faults():
    """Return a function that makes events of 300 A load, in which one phase steps to `rms` at a zero
    crossing.
    """

    def make_events(*rms, phase=0, inception_s=0.04, duration_s=0.12):
        time_s = np.arange(round(duration_s * 20_000)) / 20_000
        sine = np.sqrt(2) * np.sin(2 * np.pi * 50 * (time_s - inception_s))
        event_count = len(rms)
        waveforms = np.tile(300 * sine, (event_count, 3, 1))
        waveforms[:, phase] = np.where(time_s < inception_s, 300, np.array(rms)[:, None]) * sine
        return Events(
            channels=("ia", "ib", "ic"),
            rate_hz=20_000,
            waveforms=waveforms.astype(np.float32),
            number=np.arange(event_count),
            kind=np.full(event_count, "fault"),
            condition=np.full(event_count, "fault"),
            must_trip=np.array(rms) > 1000,
            inception_s=np.full(event_count, inception_s),
            limit_s=np.full(event_count, duration_s - inception_s),
            frequency_hz=np.full(event_count, 50.0),
            noise_rms=np.zeros((event_count, 3)),
            noise_seed=np.zeros(event_count, np.uint64),
        )

    return make_events
