"""Writers of the files that users bring: relays, networks, records and a bench, each at a given size."""

import json
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import tomlkit
from scipy.io import savemat

from rig.c_compiler import run_zig

PYTHON_FUNCTION = """
import numpy as np
from scipy.signal import lfilter

def detect_fault(ia, ib, ic, *, rate_hz, frequency_hz, pickup_a=900.0):
    count = round(rate_hz / frequency_hz)
    mean_square = lfilter(np.ones(count) / count, 1, np.square([ia, ib, ic])).max(axis=0)
    return {"trip": mean_square > pickup_a**2, "trip_margin": mean_square - pickup_a**2}
"""
PYTHON_CLASS = """
from collections import deque

class RmsRelay:
    def __init__(self, *, rate_hz, frequency_hz, pickup_a=900.0):
        self.count = round(rate_hz / frequency_hz)
        self.window, self.sums, self.pickup_a = deque([(0, 0, 0)] * self.count), [0, 0, 0], pickup_a

    def process_sample(self, ia, ib, ic):
        self.window.append((ia * ia, ib * ib, ic * ic))
        changes = zip(self.sums, self.window[-1], self.window.popleft())
        self.sums = [total + new - old for total, new, old in changes]
        rms_a = abs(max(self.sums) / self.count) ** 0.5
        return {"trip": rms_a > self.pickup_a, "start": rms_a > 0.8 * self.pickup_a, "rms_a": rms_a}
"""
C_RELAY = """
#include "rig_relay.h"
RIG_INPUTS(ia, ib, ic)
RIG_OUTPUTS(trip)
RIG_SETTING(pickup_a, 900)
static float mean_square;
void rig_reset_state(void) { mean_square = 0; }
uint32_t rig_process_sample(const float i[])
{
    mean_square += 0.1f * ((i[0] * i[0] + i[1] * i[1] + i[2] * i[2]) / 3 - mean_square);
    return mean_square > pickup_a * pickup_a;
}
"""
_FMU_SOURCE = """
#include <stdlib.h>
#define EXPORT __attribute__((visibility("default")))
typedef struct { double value[4], mean_square; } State;
#define EACH for (size_t k = 0; k < n; k++)
EXPORT void *fmi2Instantiate(void) { State *s = calloc(1, sizeof *s); s->value[3] = 900; return s; }
EXPORT void fmi2FreeInstance(State *s) { free(s); }
EXPORT int fmi2SetReal(State *s, unsigned *r, size_t n, double *v) { EACH s->value[r[k]] = v[k]; return 0; }
EXPORT int fmi2GetBoolean(State *s, unsigned *r, size_t n, int *v)
{
    EACH v[k] = s->mean_square > s->value[3] * s->value[3];
    return 0;
}
EXPORT int fmi2DoStep(State *s, double time_s, double step_s, int is_final)
{
    double *i = s->value;
    s->mean_square += 100 * step_s * ((i[0] * i[0] + i[1] * i[1] + i[2] * i[2]) / 3 - s->mean_square);
    return 0;
}
"""
_FMU_UNUSED_FUNCTIONS = """GetTypesPlatform GetVersion SetDebugLogging SetupExperiment EnterInitializationMode
ExitInitializationMode Terminate Reset GetReal GetInteger GetString SetInteger SetBoolean SetString
GetFMUstate SetFMUstate FreeFMUstate SerializedFMUstateSize SerializeFMUstate DeSerializeFMUstate
GetDirectionalDerivative SetRealInputDerivatives GetRealOutputDerivatives CancelStep GetStatus GetRealStatus
GetIntegerStatus GetBooleanStatus GetStringStatus"""
_FMU_DESCRIPTION = """<fmiModelDescription fmiVersion="2.0" modelName="relay" guid="0">
<CoSimulation modelIdentifier="relay" canHandleVariableCommunicationStepSize="true"/><ModelVariables>
<ScalarVariable name="ia" valueReference="0" causality="input"><Real start="0"/></ScalarVariable>
<ScalarVariable name="ib" valueReference="1" causality="input"><Real start="0"/></ScalarVariable>
<ScalarVariable name="ic" valueReference="2" causality="input"><Real start="0"/></ScalarVariable>
<ScalarVariable name="pickup_a" valueReference="3" causality="parameter" variability="fixed">
<Real start="900"/></ScalarVariable>
<ScalarVariable name="trip" valueReference="4" causality="output" variability="discrete">
<Boolean/></ScalarVariable>
</ModelVariables><ModelStructure><Outputs><Unknown index="5"/></Outputs></ModelStructure>
</fmiModelDescription>"""
_LINE = {"r_ohm_per_km": 0.12, "x_ohm_per_km": 0.38, "r0_ohm_per_km": 0.3, "x0_ohm_per_km": 1.3}


def write_text(path: Path, text: str) -> Path:
    path.write_text(text, "utf-8")
    return path


def write_fmu(directory: Path) -> Path:
    """Write a compiled FMI 2 FMU, so that its own steps take no time beside rig's."""
    import fmpy

    stubs = "".join(
        f"EXPORT int fmi2{name}(void) {{ return 0; }}\n" for name in _FMU_UNUSED_FUNCTIONS.split()
    )
    write_text(directory / "fmu.c", _FMU_SOURCE + stubs)
    library_name = f"relay{ {'win32': '.dll', 'darwin': '.dylib'}.get(sys.platform, '.so') }"
    run_zig(directory, "cc", "-O2", "-shared", "fmu.c", "-o", library_name)
    with zipfile.ZipFile(directory / "relay.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", _FMU_DESCRIPTION)
        archive.write(directory / library_name, f"binaries/{fmpy.platform}/{library_name}")
    return directory / "relay.fmu"


def write_onnx_model(directory: Path) -> Path:
    """Write a perceptron with 32 hidden units over one cycle of three currents."""
    import onnx

    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 17]>
        relay (float[batch, 20, 3] x) => (float[batch, 1] trip) {
            rows = Flatten(x)
            sums = MatMul(rows, first)
            hidden = Relu(sums)
            logit = Gemm(hidden, second, bias)
            trip = Sigmoid(logit)
        }"""
    )
    weights = {
        "first": np.random.default_rng(0).normal(0, 1e-3, (60, 32)),
        "second": np.full((32, 1), 0.05),
        "bias": np.array([-4]),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()
    )
    onnx.save(model, directory / "relay.onnx")
    return directory / "relay.onnx"


def _list_branches(bus_count: int) -> list[tuple[int, int, float]]:
    """Return the (first bus, second bus, length in km) of each line of a random radial network."""
    rng = np.random.default_rng(bus_count)
    return [
        (int(rng.integers(max(min(bus - 1, 1), bus - 4), bus)), bus, round(rng.uniform(8, 30), 1))
        for bus in range(1, bus_count)
    ]


def write_network_study(directory: Path, bus_count: int, has_capacitance: bool) -> Path:
    line = _LINE | ({"c_nf_per_km": 9.5, "c0_nf_per_km": 5} if has_capacitance else {})
    source_mva = {"uniform": [3000, 9000]}
    network: dict[str, object] = {
        "grid": {"type": "source", "bus": "b0", "kv": 110, "short_circuit_mva": source_mva, "x_over_r": 12},
        "ct": {"type": "ct", "bus": "b0", "into": "line1", "channels": ["ia", "ib", "ic"]},
    }
    for first, second, length_km in _list_branches(bus_count):
        buses, load = [f"b{first}", f"b{second}"], {"kv": 110, "mva": 40 / bus_count, "power_factor": 0.9}
        network[f"line{second}"] = {"type": "line", "buses": buses, "length_km": length_km, **line}
        network[f"load{second}"] = {"type": "load", "bus": buses[1], **load}
    fault = {"type": "fault", "on": ["line1"], "position": {"uniform": [0, 1]}, "phases": "BC", "r_ohm": 2}
    study = {
        "format": 1,
        "conditions": ["healthy", "fault"],
        "trip_conditions": ["fault"],
        "network": network,
        "kinds": {"fault": {"share": 1, "condition": "fault", "network": {"fault": fault}}},
    }
    return write_text(directory / "network.toml", tomlkit.dumps(study))


def write_pandapower_network(directory: Path, bus_count: int) -> Path:
    branches = _list_branches(bus_count)
    tables = {
        "bus": [{"name": f"b{bus}", "vn_kv": 110} for bus in range(bus_count)],
        "ext_grid": [{"bus": 0, "vm_pu": 1, "s_sc_max_mva": 5000, "rx_max": 0.1}],
        "line": [{"from_bus": a, "to_bus": b, "length_km": km, **_LINE} for a, b, km in branches],
        "load": [{"bus": bus, "p_mw": 40 / bus_count, "q_mvar": 10 / bus_count} for _, bus, _ in branches],
    }
    frames = {
        name: {
            "_module": "pandas.core.frame",
            "_class": "DataFrame",
            "_object": json.dumps(
                {"columns": [*rows[0]], "index": [*range(len(rows))], "data": [[*r.values()] for r in rows]}
            ),
        }
        for name, rows in tables.items()
    }
    content = {"_class": "pandapowerNet", "_object": {**frames, "f_hz": 50}}
    return write_text(directory / "network.json", json.dumps(content))


def write_opendss_network(directory: Path, bus_count: int) -> Path:
    lines = ["new circuit.grid basekv=110 bus1=b0 mvasc3=5000 mvasc1=4500"]
    for first, second, length_km in _list_branches(bus_count):
        lines += [
            f"new line.l{second} bus1=b{first} bus2=b{second} length={length_km} units=km "
            "r1=0.12 x1=0.38 r0=0.3 x0=1.3 c1=0 c0=0",
            f"new load.l{second} bus1=b{second} kv=110 kw={40_000 / bus_count} pf=0.9",
        ]
    return write_text(directory / "network.dss", "\n".join([*lines, "set voltagebases=[110]"]))


def write_record(directory: Path, suffix: str, sample_count: int) -> Path:
    """Write nine currents at 10 kHz in the format of `suffix`: .pl4, .out (PSCAD), .mat or .npz."""
    time_s, path = np.arange(sample_count) / 10_000, directory / f"record{suffix}"
    currents = 400 * np.sin(2 * np.pi * (50 * time_s - np.arange(9)[:, None] / 3))
    rows = np.vstack([time_s, currents]).T
    if suffix == ".pl4":
        names = b"".join(f"   9SRC{index}  LOAD{index} ".encode() for index in range(9))
        data, start = rows.astype("<f4").tobytes(), 80 + len(names) + 32
        sizes = struct.pack("<3I", 18, start + 1, start + len(data) + 1)
        header = (b"\x8401-Jan-24  10.00.00".ljust(48, b"\0") + sizes).ljust(80, b"\0") + names
        path.write_bytes(header.ljust(start, b"\0") + data)
    elif suffix == ".out":
        lines = (f'PGB({number}) Output Desc="I{number}" Group="Main" Units="A"\n' for number in range(1, 10))
        path = write_text(directory / "record.inf", "".join(lines))
        np.savetxt(directory / "record_01.out", rows, "%15.7E", header="title", comments="")
    elif suffix == ".mat":
        savemat(path, {"t": time_s, "I_A": currents.T}, do_compression=True)
    else:
        np.savez(path, t=time_s, I_A=currents)
    return path


def write_black_box_bench(directory: Path, signal_count: int) -> Path:
    signal = {"ratio": 1000, "gain": 10, "limit_v": 9}
    bench = {
        "version": 1,
        "frequency_hz": 50,
        "generators": {f"g{index // 2}": {"model": "33522B"} for index in range(signal_count)},
        "trigger": {"leader": "g0"},
        "signals": {
            f"i{index}": {"generator": f"g{index // 2}", "output": 1 + index % 2, **signal}
            for index in range(signal_count)
        },
        "trip": {"sensor": "53230A"},
        "proof": [{"fault": {"i0": [1300, 0]}}],
        "virtual": {"relay": {"pickup_a": 1000, "delay_s": 0.025, "inputs": ["i0"]}},
    }
    return write_text(directory / "bench.toml", tomlkit.dumps(bench))
