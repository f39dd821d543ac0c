"""The gateware's latency, memory and throughput, in simulated cycles at each bitstream's clock."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rig
from benchmarks import Row, select_size
from benchmarks.firmware import (
    SEED,
    TRAINING_ROWS,
    build_feature_set,
    build_model_table,
    build_transformer_paper_tables,
    create_models,
    generate_relay_rows,
)
from rig.bench.catalogue import load_bench
from rig.bench.connection import DeviceSection, connect
from rig.bench.toolchain.fpga_tools import import_gateware_module, run_tool
from rig.properties.tables import build_table
from rig.relay.boards.fpga import BOARDS, ICEBREAKER, INTERLEAVED_TREES, PROGRAM_ADDRESS, ULX3S, Fpga
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.features import FeatureSet
from rig.relay.reference import execute_table
from rig.relay.table import SettingGroup, Table
from rig.shipped import MODELS
from rig.simulation.study import Study, load_study

SHOTS = select_size(100, smoke=2)
LIMIT_US = {ICEBREAKER: 50, ULX3S: 10}
#: conifer's Forest Processing Unit, recorded and not measured in this run: one engine of its VHDL version for
#: 2,048 nodes, built with Yosys and nextpnr for the ECP5-25F. It takes two cycles a node at 58 MHz.
CONIFER_VISITS_HZ, CONIFER_RAMS, CONIFER_LUTS, CONIFER_NODE_BITS = 58e6 / 2, 9, 1242, 59
#: The LUTs that each ECP5 cell occupies.
_LUTS = {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6}


def _simulate_worst_cycles(board: Fpga, table: Table, codes: np.ndarray) -> int:
    with connect(DeviceSection(emulator="gateware", board=board.name)) as device:
        device.load(table)
        device.start()
        device.send_samples(codes)
        status = device.finish()
    assert status.digest == execute_table(table, codes[None]).compute_digest(0)
    return status.worst_ticks


def _measure_latency(
    board: Fpga, label: str, table: Table, study: Study, features: FeatureSet, limit_us: int
) -> Row:
    fit = board.evaluate_fit(table)
    if not fit.problems:
        codes = features.acquisition.sample_events(next(study.events("test", SEED, 1).batches([0]))).codes[0]
        assert _simulate_worst_cycles(board, table, codes) <= board.count_worst_case_cycles(table)
    bound_us = fit.latency_s * 1e6
    name = f"Sample to trip pin on the {board.name}, {label}, bound, us"
    return Row(name, bound_us, None, f"fits, and <= {limit_us}", bound_us <= limit_us and not fit.problems)


def measure_line_models() -> Iterator[Row]:
    study = load_study("line-tap-full")
    features, (X, y) = build_feature_set(study, "line-paper"), generate_relay_rows(SEED)
    for name, model in create_models(SEED).items():
        table = build_model_table(features, model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS]))
        for board in BOARDS:
            yield _measure_latency(board, f"22 features, {name}", table, study, features, LIMIT_US[board])
        nodes = sum(tree.tree_.node_count for tree in np.ravel(model.estimators_))
        words = sum(ICEBREAKER.place_trees(table).words) - 2 * (
            PROGRAM_ADDRESS + len(table.program.instructions)
        )
        bits = 32 * words / nodes
        yield Row(
            f"FPGA memory a node, with jumps and directory, {name}, bits",
            bits,
            CONIFER_NODE_BITS,
            "<= 32",
            bits <= 32,
        )


def measure_transformer_models() -> Iterator[Row]:
    study = load_study("transformer")
    features = build_feature_set(study, "transformer-samples")
    for name, table in build_transformer_paper_tables(study, features).items():
        yield _measure_latency(
            ICEBREAKER, f"{name}, {table.class_count} classes", table, study, features, 150
        )


def measure_lanes() -> Iterator[Row]:
    from amaranth import Signal
    from amaranth.back import rtlil

    def simulate_depth(depth: int) -> int:
        chain_tree: Split | Leaf = Leaf({1: 1})
        for _ in range(depth):
            chain_tree = Split(0, -32768, Leaf({}), chain_tree)
        ensemble = Ensemble.from_nodes([chain_tree] * INTERLEAVED_TREES * ULX3S.lanes, (0, 0))
        table = build_table(rig.load_table("overcurrent").program, [SettingGroup(ensemble)])
        return _simulate_worst_cycles(ULX3S, table, np.zeros((2, table.program.input_count), np.int16))

    visits_hz = (
        100 * INTERLEAVED_TREES * ULX3S.lanes / (simulate_depth(120) - simulate_depth(20)) * ULX3S.clock_hz
    )
    lane = import_gateware_module("lane").Lane(ULX3S.lane_words)
    ports = [port for port in vars(lane).values() if isinstance(port, Signal)]
    styles = import_gateware_module("boards").FLOWS[ULX3S.name].memory_styles
    memories = f"{import_gateware_module('memories').RELAX_MEMORIES}; {styles}"
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "lane.il").write_text(rtlil.convert(lane, ports=ports), "utf-8")
        steps = f"read_rtlil lane.il; {memories}; synth_ecp5 -top top; tee -o cells.json stat -json"
        run_tool("yosys", "-q", "-p", steps, directory=directory)
        cells = json.loads((directory / "cells.json").read_bytes())["design"]["num_cells_by_type"]
    luts = sum(cells.get(cell_type, 0) * size for cell_type, size in _LUTS.items())
    for label, used, peer_used in (("block RAM", cells["DP16KD"], CONIFER_RAMS), ("LUT", luts, CONIFER_LUTS)):
        rig_rate, peer_rate = visits_hz / (used * ULX3S.lanes), CONIFER_VISITS_HZ / peer_used
        name = f"ECP5 lanes, node visits a second a {label}"
        yield Row(
            name,
            rig_rate,
            peer_rate,
            ">= 2 x conifer's engine (a recorded figure)",
            rig_rate >= 2 * peer_rate,
        )


def measure_shipped_tables() -> Iterator[Row]:
    for path in sorted(MODELS.glob("*.table")):
        for board in BOARDS:
            fit = board.evaluate_fit(Table.read(path))
            yield Row(
                f"Sample to trip pin on the {board.name}, {path.stem}, bound, us",
                fit.latency_s * 1e6,
                None,
                "fits",
                not fit.problems,
            )
    source = load_study("line-tap").events("test", SEED, SHOTS)
    with load_bench("virtual-fpga").open() as bench:
        bench.load(rig.load_table("line-tap"))
        list(bench.play(next(source.batches([0]))))
        start_s = time.process_time()
        played = sum(len(list(bench.play(events))) for events in source.batches(range(SHOTS)))
        rate = played / (time.process_time() - start_s)
    yield Row(
        "virtual-fpga with simulation, line-tap, shots a second a core", rate, None, ">= 10", rate >= 10
    )


def measure() -> Iterator[Row]:
    for measure_group in (
        measure_line_models,
        measure_transformer_models,
        measure_lanes,
        measure_shipped_tables,
    ):
        yield from measure_group()
