"""The shipped bitstreams against their sources, and the tables that fit them."""

import re
import shutil

import pytest

import rig
from rig.bench.connection import DeviceSection
from rig.bench.emulators.gateware import create_emulator
from rig.bench.toolchain.fpga_tools import (
    SOURCES,
    compute_source_hash,
    hash_design_inputs,
    import_gateware_module,
)
from rig.bench.toolchain.images import find_shipped_image, read_manifest
from rig.bench.wire import protocol
from rig.errors import InputError
from rig.properties.tables import build_full_tree, build_table
from rig.relay.boards import fpga, require_fit
from rig.relay.ensemble import Ensemble
from rig.relay.table import SettingGroup, Table
from rig.shipped import MODELS
from tests.bench.wiring import build_level_table


def test_the_shipped_bitstream_is_not_stale_and_meets_timing(toolchain, board):
    manifest = read_manifest(board.name)
    assert manifest.source_sha256 == compute_source_hash(board), (
        f"Run: rig build {board.name} --out bitstreams --replace"
    )
    assert manifest.resources["fmax_mhz"] >= board.clock_hz / 1e6
    preamble = {"icebreaker": "7eaa997e", "ulx3s": "ffffbdb3"}[board.name]
    assert bytes.fromhex(preamble) in find_shipped_image(board.name).read_bytes()[:100]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "changes_design"),
    [
        ("microcode/pacer.py", "def emit_pacer", "# A comment.\ndef emit_pacer", False),
        ("microcode/pacer.py", "_SYNC_CYCLES = 2", "_SYNC_CYCLES = 3", True),
        ("boards.py", '"trip": (_GPIO, "0+")', '"trip": (_GPIO, "0-")', True),
    ],
)
def test_the_source_hash_changes_only_with_the_design(toolchain, tmp_path, file, old, new, changes_design):
    sources = shutil.copytree(SOURCES, tmp_path / "fpga")
    text = (sources / file).read_text("utf-8")
    assert old in text
    (sources / file).write_text(text.replace(old, new), "utf-8")
    assert (compute_source_hash("ulx3s", sources) != read_manifest("ulx3s").source_sha256) == changes_design


def test_a_shared_constant_changes_the_simulator_cache_key(monkeypatch):
    original_key = hash_design_inputs(fpga.ULX3S)
    assert original_key != hash_design_inputs(fpga.ICEBREAKER)
    for module, name, value in ((protocol, "BAUD", 9600), (fpga, "ITERATIVE_OPS", frozenset())):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, value)
            assert hash_design_inputs(fpga.ULX3S) != original_key


@pytest.mark.slow
def test_the_ulx3s_pulls_up_esp32_gpio0_of_every_board_revision_and_drives_neither_pin(toolchain):
    files = import_gateware_module("boards").generate_project_files(fpga.ULX3S, "test")
    # GPIO0 is L2 in the board's ulx3s_v20.lpf, and F1 in ulx3s_v316.lpf.
    for site in ("L2", "F1"):
        (port,) = re.findall(f'LOCATE COMP "(.+)" SITE "{site}"', files["top.lpf"])
        assert re.search(f'IOBUF PORT "{port}" .*PULLMODE=UP', files["top.lpf"])
        assert re.search(rf"wire width 1 input \d+ +\\{port}\n", files["top.il"])


def test_the_clock_gives_the_baud_rate_within_one_percent(board):
    assert board.clock_hz / round(board.clock_hz / protocol.BAUD) == pytest.approx(protocol.BAUD, rel=0.01)


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.table")), ids=lambda path: path.stem)
def test_every_shipped_table_fits(board, path):
    assert board.evaluate_fit(Table.read(path)).problems == []


def test_a_tree_larger_than_a_lane_is_rejected_with_both_sizes():
    ensemble = Ensemble.from_nodes([build_full_tree(11, 1, 2, 0)], (0, 0))
    table = build_table(build_level_table(0).program, [SettingGroup(ensemble)])
    assert fpga.ICEBREAKER.evaluate_fit(table).problems == []
    with pytest.raises(
        InputError, match=f"needs {len(ensemble.words) + 1:,} words in one of 7 lanes .* 2,560"
    ):
        require_fit(table, fpga.ULX3S)


def test_a_bench_file_cannot_load_an_arbitrary_library(tmp_path):
    with pytest.raises(InputError, match="not a simulator that rig built"):
        create_emulator(DeviceSection(emulator="gateware", image=tmp_path / "other.so"))


@pytest.mark.parametrize(
    ("board", "options", "message"),
    [
        ("nucleo", {"verilog": True}, "no FPGA board 'nucleo'"),
        ("ulx3s", {"lanes": 4}, "need --verilog"),
        ("ulx3s", {"verilog": True, "lanes": 0}, "0 lanes requested, but 2 to 8"),
        ("ulx3s", {"verilog": True, "clock_mhz": 0}, "24 to 200"),
    ],
)
def test_invalid_build_options_write_no_file(board, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        rig.build(board, out=tmp_path, **options)
    assert not list(tmp_path.iterdir())
