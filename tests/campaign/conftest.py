"""A bench with injected failures, and the runs that several tests read."""

import csv
import shutil
from contextlib import contextmanager
from importlib import import_module

import pytest

import rig
from rig.bench.interface import Response
from rig.bench.reference import ReferenceBench
from rig.errors import RigError
from rig.relay.interface import BuiltInRelay


class ScriptedBench(ReferenceBench):
    """The reference bench and its description. It calls `before_shot(bench, shot, is_zero)` each shot."""

    text, simulated, parallel = "", True, False
    device, trip_verifies_inputs, min_block_size = None, True, 25

    def __init__(self, before_shot):
        super().__init__()
        self.before_shot = before_shot
        self.played_shots = []
        self.is_open = self.is_link_down = self.is_trip_wire_open = False

    def get_built_in_relay(self):
        return BuiltInRelay(self.name)

    def bind_relay(self, relay):
        return self

    def validate_run(self, relay, batches):
        return None

    @contextmanager
    def open(self, arm=False):
        self.is_open = True
        try:
            yield self
        finally:
            self.is_open = False

    def play(self, events, **options):
        responses = super().play(events, **options)
        for shot, waveforms, response in zip(events.number, events.waveforms, responses, strict=True):
            self.before_shot(self, int(shot), not waveforms.any())
            self.recover_connection()
            self.played_shots.append(int(shot))
            yield Response({"trip": ()}, events.duration_s) if self.is_trip_wire_open else response

    def recover_connection(self):
        if self.is_link_down:
            raise RigError("port: no answer.")

    def verify_trip_path(self):
        self.recover_connection()
        if self.is_trip_wire_open:
            raise RigError("counter: saw no trip.")


@pytest.fixture
def run_scripted(tmp_path, monkeypatch):
    """Return a function that runs 60 shots of line-tap on a `ScriptedBench`, kept as its `bench`."""

    def execute_run(before_shot=lambda *_: None, table="mho", **options):
        bench = execute_run.bench = ScriptedBench(before_shot)
        monkeypatch.setattr(import_module("rig.commands.run"), "load_bench", lambda _: bench)
        options = {"shots": 60, "out": tmp_path / "run", "report": False, **options}
        return rig.run(options.pop("study", "line-tap"), table, **options)

    execute_run.bench_class = ScriptedBench
    return execute_run


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    return rig.run("line-tap", "mho", bench="reference", shots=60, out=out, report=False)


@pytest.fixture
def copied_run_directory(reference_run, tmp_path):
    return shutil.copytree(reference_run.directory, tmp_path / "copy")


@pytest.fixture(scope="session")
def read_csv():
    def read_rows(path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read_rows


@pytest.fixture
def write_study(tmp_path):
    """Return a function that writes a copy of line-tap with the given criteria."""

    def write_file(criteria):
        from rig.shipped import MODELS

        text = (MODELS / "line-tap.toml").read_text()
        path = tmp_path / "custom.toml"
        path.write_text(text.partition("[criteria]")[0] + "[criteria]\n" + criteria)
        return path

    return write_file
