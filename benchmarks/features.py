"""Each feature on a small input, a usual one and one ten times as large, in Python and as a command.

`RIG_BENCHMARK_FEATURES=fmu,sweep` selects the features whose names contain one of those words.
"""

import os
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import tomlkit

import rig
from benchmarks import Row, _inputs, select_size
from benchmarks._commands import measure_cpu_time_s, run_command
from benchmarks.data_sets import write_data_set
from rig.shipped import EXAMPLES
from rig.simulation.measuring_chain import EFFECT_NAMES

#: Ten times the work may take this many times as long, which allows for timing noise.
_MAX_GROWTH = 12
_MAX_COMMAND_S = 10


class Task(NamedTuple):
    """The same work in both interfaces. Each gets the path of its output."""

    call_api: Callable[[Path], object]
    arguments: tuple[object, ...]
    output_suffix: str = ""
    #: What precedes that path in the command. None if the command takes no path.
    out_option: tuple[str, ...] | None = ("--out",)


class Feature(NamedTuple):
    name: str
    unit: str
    #: Small, usual and ten times the usual.
    sizes: tuple[int, int, int]
    #: Writes the inputs of one size into a directory.
    prepare_task: Callable[[Path, int], Task]


def _create_run_task(source: object, settings: dict[str, object] | None = None, **options: object) -> Task:
    """Return `rig run` in one process. In Python it writes no report, which is a feature of its own."""
    options = {"bench": "reference", "jobs": 1} | options
    arguments = [text for name, value in options.items() for text in (f"--{name}", value)]
    arguments += [f"--set={name}={value}" for name, value in (settings or {}).items()]
    return Task(
        lambda out: rig.run(source, out=out, report=False, settings=settings, **options),
        ("run", source, *arguments),
    )


def _prepare_relay(write_relay: Callable[[Path], Path], bench: str, directory: Path, size: int) -> Task:
    return _create_run_task("feeder", relay=write_relay(directory), shots=size, bench=bench)


def _prepare_source_relay(name: str, text: str, bench: str = "reference") -> Callable[[Path, int], Task]:
    return partial(_prepare_relay, lambda directory: _inputs.write_text(directory / name, text), bench)


def _prepare_named_outputs(_directory: Path, size: int) -> Task:
    example = EXAMPLES / "distance"
    return _create_run_task(example / "study.toml", relay=example / "my_relay.c", shots=size)


def _prepare_measuring_chain(directory: Path, size: int) -> Task:
    effects = {name: {"share": 1} for name in EFFECT_NAMES}
    study = rig.load_study("feeder").to_dict() | {"measuring_chain": effects}
    path = _inputs.write_text(directory / "study.toml", tomlkit.dumps(study))
    return _create_run_task(path, table="overcurrent", shots=size)


def _prepare_type_test(directory: Path, size: int) -> Task:
    suite = rig.load_study("overcurrent-curves").to_dict()
    for kind in suite["kinds"].values():
        kind["repeats"] = size * kind.get("repeats", 1)
    path = _inputs.write_text(directory / "suite.toml", tomlkit.dumps(suite))
    return _create_run_task(path, table="overcurrent")


def _prepare_network(has_capacitance: bool, directory: Path, size: int) -> Task:
    study = _inputs.write_network_study(directory, size, has_capacitance)
    return _create_run_task(study, table="overcurrent", shots=select_size(40, smoke=1))


def _prepare_closed_loop(_directory: Path, size: int) -> Task:
    return _create_run_task("reclosing", {"repeats": size}, table="recloser")


def _create_inspection_task(path: Path, suffix: str = ".html", **options: object) -> Task:
    arguments = [f"--{name}={value}" for name, value in options.items()]
    return Task(lambda out: rig.inspect(path, out=out, **options), ("inspect", path, *arguments), suffix)


def _prepare_import(write_network: Callable[[Path, int], Path], directory: Path, size: int) -> Task:
    path = write_network(directory, size)
    return Task(lambda out: rig.import_network(path, out), ("init", "--network", path), out_option=())


def _draw_uncached_seed() -> int:
    """Return a seed whose records are not in the record cache."""
    return secrets.randbelow(2**31)


def _prepare_data_set(directory: Path, size: int) -> Task:
    study = write_data_set(directory / "records", size, _draw_uncached_seed())
    return Task(
        lambda out: rig.qualify(study, bench="reference", jobs=1, out=out),
        ("qualify", study, "--bench", "reference", "--jobs", 1),
    )


def _prepare_record(suffix: str, directory: Path, size: int) -> Task:
    path = _inputs.write_record(directory, suffix, size)
    return _create_inspection_task(path, ".png")._replace(call_api=lambda _: rig.read_record(path))


def _play_misoperating_relay(directory: Path, shot_count: int, **settings: float) -> Path:
    options = {"bench": "reference", "jobs": 1, "report": False, "settings": {"pickup_a": 1500, **settings}}
    return rig.run("feeder", "overcurrent", shots=shot_count, out=directory / "run", **options).directory


def _prepare_shot_view(directory: Path, size: int) -> Task:
    return _create_inspection_task(_play_misoperating_relay(directory, 2, record_ms=size), shot=1)


def _prepare_failure_analysis(directory: Path, size: int) -> Task:
    run = _play_misoperating_relay(directory, size)
    return Task(lambda _: str(rig.inspect(run)), ("inspect", run), out_option=None)


def _prepare_report(directory: Path, size: int) -> Task:
    run = _play_misoperating_relay(directory, size)
    return Task(lambda _: rig.report(run), ("report", run), out_option=None)


def _prepare_sweep(_directory: Path, size: int) -> Task:
    options = ("--table=overcurrent", "--sweep=pickup_a=600,900,1200,1500", "--bench=reference")
    return Task(
        lambda out: rig.sweep_setting(
            "feeder", "overcurrent", "pickup_a", range(600, 1501, 300), bench="reference", shots=size, out=out
        ),
        ("run", "feeder", *options, "--shots", size),
    )


def _prepare_export(_directory: Path, size: int) -> Task:
    return Task(
        lambda out: rig.simulate("feeder", events=size, out=out), ("simulate", "feeder", "--shots", size)
    )


def _prepare_recorded_trips(directory: Path, size: int) -> Task:
    rig.simulate("feeder", events=size, seed=_draw_uncached_seed(), rate_hz=4000, out=directory / "events")
    plan = directory / "events" / "plan.csv"
    header, *rows = plan.read_text("utf-8-sig").splitlines()
    rows = [f"{row},{'21.5' if ',trip,' in row else 'no trip'}" for row in rows]
    _inputs.write_text(plan, "\n".join([f"{header},recorded_trip_after_inception_ms", *rows]))
    return _create_run_task(plan, bench="recorded")


_SHOTS, _SLOW_SHOTS, _BUSES = (20, 1000, 10_000), (10, 100, 1000), (3, 14, 140)
FEATURES = [
    Feature("Python function", "shots", _SHOTS, _prepare_source_relay("relay.py", _inputs.PYTHON_FUNCTION)),
    Feature("Python class", "shots", _SHOTS, _prepare_source_relay("relay.py", _inputs.PYTHON_CLASS)),
    Feature("C on the host", "shots", _SHOTS, _prepare_source_relay("relay.c", _inputs.C_RELAY)),
    Feature(
        "C on virtual-mcu",
        "shots",
        _SLOW_SHOTS,
        _prepare_source_relay("relay.c", _inputs.C_RELAY, "virtual-mcu"),
    ),
    Feature("FMU", "shots", _SHOTS, partial(_prepare_relay, _inputs.write_fmu, "reference")),
    Feature("ONNX", "shots", _SHOTS, partial(_prepare_relay, _inputs.write_onnx_model, "reference")),
    Feature("Named outputs", "shots", _SHOTS, _prepare_named_outputs),
    Feature("Measuring chain, every effect", "shots", _SHOTS, _prepare_measuring_chain),
    Feature("Type test of time curves", "repeats", (1, 2, 20), _prepare_type_test),
    Feature("Network without capacitance", "buses", (3, 5, 50), partial(_prepare_network, False)),
    Feature("Network with capacitance", "buses", (3, 5, 50), partial(_prepare_network, True)),
    Feature("Closed loop", "repeats", (1, 1, 10), _prepare_closed_loop),
    Feature(
        "Network inspection",
        "buses",
        _BUSES,
        lambda directory, size: _create_inspection_task(_inputs.write_network_study(directory, size, True)),
    ),
    Feature(
        "Import, pandapower", "buses", _BUSES, partial(_prepare_import, _inputs.write_pandapower_network)
    ),
    Feature("Import, OpenDSS", "buses", _BUSES, partial(_prepare_import, _inputs.write_opendss_network)),
    Feature("Data set", "records", (40, 200, 2000), _prepare_data_set),
    *(
        Feature(f"Record, {suffix}", "samples", (2000, 50_000, 500_000), partial(_prepare_record, suffix))
        for suffix in (".pl4", ".out", ".mat", ".npz")
    ),
    Feature("Shot view", "ms", (200, 2000, 20_000), _prepare_shot_view),
    Feature("Failure analysis", "shots", _SHOTS, _prepare_failure_analysis),
    Feature("Report", "shots", _SHOTS, _prepare_report),
    Feature("Sweep of four values", "shots", (20, 500, 5000), _prepare_sweep),
    Feature(
        "IEC 61850",
        "shots",
        _SLOW_SHOTS,
        lambda _, size: _create_run_task("feeder", table="overcurrent", bench="virtual-61850", shots=size),
    ),
    Feature("Export", "records", _SLOW_SHOTS, _prepare_export),
    Feature("Recorded trips", "records", _SLOW_SHOTS, _prepare_recorded_trips),
    Feature(
        "Wiring sheet",
        "signals",
        (1, 3, 30),
        lambda directory, size: _create_inspection_task(_inputs.write_black_box_bench(directory, size)),
    ),
]


def _measure_task_s(feature: Feature, size: int, as_command: bool) -> float:
    """Return the CPU time of `feature` on new inputs of `size`."""
    with TemporaryDirectory() as name:
        task = feature.prepare_task(Path(name), size)
        out = Path(name, f"out{task.output_suffix}")
        if as_command:
            out_arguments = () if task.out_option is None else (*task.out_option, out)
            return measure_cpu_time_s(lambda: run_command(*task.arguments, *out_arguments))
        return measure_cpu_time_s(lambda: task.call_api(out))


def _measure_feature(feature: Feature) -> Iterator[Row]:
    small_size, usual_size, large_size = feature.sizes
    first_s = _measure_task_s(feature, small_size, as_command=False)  # It imports and compiles.
    if select_size(False, smoke=True):
        yield Row(feature.name, first_s, None, "none", True)
        return
    name = f"{feature.name}, %s, %s {feature.unit}, CPU s"
    python_s = {size: _measure_task_s(feature, size, as_command=False) for size in {*feature.sizes}}
    yield Row(name % ("Python", small_size), python_s[small_size], None, "none", True)
    usual_s, large_s = python_s[usual_size], python_s[large_size]
    label = name % ("Python", f"{large_size} beside {usual_size}")
    yield Row(label, large_s, usual_s, f"<= {_MAX_GROWTH} x", large_s <= _MAX_GROWTH * usual_s)
    for size in sorted({small_size, usual_size}):
        time_s = _measure_task_s(feature, size, as_command=True)
        yield Row(name % ("command", size), time_s, None, f"<= {_MAX_COMMAND_S}", time_s <= _MAX_COMMAND_S)


def measure() -> Iterator[Row]:
    words = os.environ.get("RIG_BENCHMARK_FEATURES", "").lower().split(",")
    for feature in FEATURES:
        if any(word in feature.name.lower() for word in words):
            yield from _measure_feature(feature)
