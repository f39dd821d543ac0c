"""A plan with a closed-form operate time, exported models, and helpers to run a relay."""

import subprocess
import sys
from itertools import count

import numpy as np
import pytest

import rig

FMU_MODEL = """
import os
from {package} import *

class Level({base}):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.ia, self.pickup_a, self.crash_a, self.trip, self.time = 0.0, 1e9, 1e9, False, 0.0
        {time_variable}
        self.register_variable({real}("ia", causality={causality}.input))
        for name in ("pickup_a", "crash_a"):
            setting = {real}(name, causality={causality}.parameter, variability={variability}.tunable)
            self.register_variable(setting)
        trip = Boolean("trip", causality={causality}.output, variability={variability}.discrete)
        self.register_variable(trip)
        self.magnitude_a = 0.0
        self.register_variable({real}("magnitude_a", causality={causality}.output))

    def do_step(self, time_s, step_s):
        if abs(self.ia) > self.crash_a:
            os.abort()
        self.magnitude_a = abs(self.ia)
        self.trip = self.trip or (step_s == 0.001 and abs(self.ia) > self.pickup_a)
        return True
"""
FMU_EXPORTERS = {
    "pythonfmu": {"version": 2, "real": "Real", "time_variable": ""},
    "pythonfmu3": {
        "version": 3,
        "real": "Float64",
        "time_variable": 'self.register_variable(Float64("time", causality=Fmi3Causality.independent))',
    },
}


@pytest.fixture
def run_relay(tmp_path):
    """Return a function that plays 30 shots of line-tap on a relay, each time in a new directory."""
    run_numbers = count()

    def execute_run(relay, source="line-tap", **options):
        defaults = {"out": tmp_path / f"run-{next(run_numbers)}", "report": False}
        if source == "line-tap":
            defaults["shots"] = 30
        return rig.run(source, relay=relay, **defaults | options)

    return execute_run


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write_text


@pytest.fixture
def step_plan(write_file):
    """A plan of two records: 300 A rms of load, and a fault of 3,000 A from a zero crossing at 100 ms."""
    time_s = np.arange(3000) / 10_000
    for name, fault_a in (("fault", 3000), ("load", 300)):
        currents = 300 * np.sqrt(2) * np.sin(2 * np.pi * (50 * time_s - np.arange(3)[:, None] / 3))
        currents[0, 1000:] *= fault_a / 300
        rows = (",".join(f"{value:.6g}" for value in row) for row in np.column_stack([time_s, currents.T]))
        write_file(f"{name}.csv", "\n".join(["t (s),Ia (A),Ib (A),Ic (A)", *rows]))
    rows = [
        "record,expect,inception_ms,ia,ib,ic",
        "fault.csv,trip,100,Ia,Ib,Ic",
        "load.csv,restrain,,Ia,Ib,Ic",
    ]
    return write_file("plan.csv", "\n".join(rows))


@pytest.fixture
def assert_level_detector(run_relay, step_plan):
    """Assert that a relay trips when |ia| first exceeds its setting pickup_a, plus `delay_samples`."""

    def assert_operate_times(relay, delay_samples=0):
        # The fault peaks at 4,243 A and passes 1,000 A after 0.76 ms and 3,000 A after 2.5 ms. The 350 Hz
        # filter adds 0.64 ms, and the next sample at 1 kHz follows.
        for pickup_a, expected_ms in ((1000, 2), (3000, 4)):
            run = run_relay(relay, step_plan, settings={"pickup_a": pickup_a})
            shots = run.columns("outcome", "operate_ms")
            assert shots["outcome"].tolist() == ["tripped", "restrained"]
            assert shots["operate_ms"][0] == pytest.approx(expected_ms + delay_samples)
        assert run_relay(relay, step_plan, settings={"pickup_a": 5000}).verdict == "fail"

    return assert_operate_times


@pytest.fixture(scope="session", params=FMU_EXPORTERS)
def fmu_path(request, need, tmp_path_factory):
    need(module="fmpy")
    need(module=request.param)
    directory, exporter = tmp_path_factory.mktemp("fmu"), FMU_EXPORTERS[request.param]
    names = {name.lower(): f"Fmi{exporter['version']}{name}" for name in ("Causality", "Variability")}
    source = FMU_MODEL.format(
        package=request.param, base=f"Fmi{exporter['version']}Slave", **names, **exporter
    )
    (directory / "level.py").write_text(source)
    subprocess.run(
        [sys.executable, "-m", request.param, "build", "-f", "level.py"], cwd=directory, check=True
    )
    return directory / "Level.fmu"


@pytest.fixture
def onnx(need):
    need(module="onnxruntime")
    need(module="onnx")
    import onnx

    return onnx


@pytest.fixture
def write_model(onnx, tmp_path):
    """Return a function that writes a model whose output is the largest |ia| of its window."""

    def write_file(shape=("batch", 4, 1), inputs="ia", **save_options):
        dimensions = ",".join(map(str, shape))
        model = onnx.parser.parse_model(
            f"""<ir_version: 10, opset_import: ["" : 17]>
            peak (float[{dimensions}] x) => (float[{shape[0]}] peak) {{
                scaled = Mul(x, gain)
                magnitude = Abs(scaled)
                peak = ReduceMax<axes=[1, 2], keepdims=0>(magnitude)
            }}"""
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1, np.float32), "gain"))
        onnx.helper.set_model_props(model, {"inputs": inputs} if inputs else {})
        onnx.save(model, tmp_path / "peak.onnx", **save_options)
        return tmp_path / "peak.onnx"

    return write_file


@pytest.fixture
def assert_views_and_sweep(run_relay, step_plan, tmp_path):
    """Assert that a level detector on ia, whose pickup is the setting `name`, can be swept and viewed."""

    def assert_results(relay, name):
        sweep = rig.sweep_setting(step_plan, relay, name, [200, 1000, 3000, 5000], out=tmp_path / "sweep")
        assert sweep.passing_ranges == [(1000, 3000)]
        assert [point.operate_ms["median"] for point in sweep.points[1:3]] == pytest.approx([2, 4])
        run = sweep.points[2].run
        trace = run.read_trace(0, relay=relay)
        assert trace.outputs["trip"].argmax() == (np.abs(trace.inputs["ia"]) > 3000).argmax()
        rig.inspect(run.directory, shot=0, relay=relay, out=tmp_path / "shot.html")
        assert "Plotly" in (tmp_path / "shot.html").read_text("utf-8")
        missed_run = run_relay(relay, step_plan, settings={name: 5000}, report=True)
        assert (missed_run.directory / "misoperations.html").exists()
        return trace, missed_run.read_trace(0)

    return assert_results
