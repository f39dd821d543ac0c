"""Validation of bench files, and discovery of users' drivers."""

import pickle

import pytest

from rig.bench.catalogue import load_bench
from rig.errors import InputError
from rig.relay.interface import BuiltInRelay


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", limit_v = 9", "", "signals.ia.limit_v: Field required"),
        ("limit_v = 9", "limit_v = inf", "signals.ia.limit_v"),
        ("output = 2", "output = 3", r"signals.ib.output: is 3, but generator a \(33522B\) has only 2"),
        ("output = 2", "output = 1", "2 signals use output 1 of generator a"),
        ('"33522B"', '"33510B"', "generators.a.model: there is no driver for '33510B'.*DG1022Z"),
        ('"53230A"', '"33522B"', "trip.sensor.*no driver"),
        ('"53230A"', '"device"', "a black box has no timestamp"),
        ('"53230A"', '"53230A"\nport = "COM3"', "takes no port"),
        ('leader = "a"', 'leader = "z"', "trigger.leader: there is no generator 'z'"),
        ("ratio = 1000", "full_scale_v = 5", "need a name and a ratio"),
        ("{ ia = [1300", "{ va = [1300", r"proof\[1\]: there is no signal 'va'"),
        ("[[proof]]", '[[proof]]\nexpect = "restrain"', 'expect = "trip"'),
        ("frequency_hz = 50", "", "needs frequency_hz"),
        ('model = "33522B"', 'model = "33522B"\naddress = "192.0.2.1"', "not a VISA address"),
        ("[virtual.relay]\npickup_a = 1000\ndelay_s = 0.0237", "", "generators.a.address: is missing"),
        ("[trip]", '[device]\nemulator = "reference"\n[trip]', "has no pins"),
    ],
)
def test_invalid_bench_file_error_names_the_key(write_black_box_bench, old, new, message):
    with pytest.raises(InputError, match=f"box.toml: .*{message}"):
        load_bench(write_black_box_bench((old, new)))


def test_description_survives_pickling():
    description = load_bench("virtual-black-box")
    assert pickle.loads(pickle.dumps(description)) == description


DRIVER = """
from rig.bench.analog.drivers import Capacity, Generator

class Mine(Generator):
    models = {"AWG-1": Capacity(outputs=1, points=100_000, peak_v=5)}

    def prepare(self):
        self.link.send("*RST")

    def load(self, output, waveform):
        self.link.set({"MY:PEAK": waveform.peak_v})

    def fire(self):
        self.link.send("*TRG")
"""


def test_entry_point_registers_a_driver(write_black_box_bench, make_faults, tmp_path, monkeypatch):
    (tmp_path / "my_awg.py").write_text(DRIVER)
    metadata = tmp_path / "my_awg-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-awg\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[rig.instruments]\nmine = my_awg:Mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    dry_run = load_bench(write_black_box_bench(b="AWG-1")).validate_run(
        BuiltInRelay(), [make_faults(2000, phase=2)]
    )
    assert "generator b: MY:PEAK 1.415" in dry_run["commands"]
    assert dry_run["limit_v"]["ic"] == 5
