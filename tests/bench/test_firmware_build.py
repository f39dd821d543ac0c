"""The shipped image against its sources, variants of it, and flashing."""

import pytest

import rig
from rig.bench import firmware
from rig.bench.interface import DeviceFaultError
from rig.bench.toolchain.images import find_shipped_image, read_manifest
from rig.errors import InputError
from tests.bench.wiring import FilteredBoard, build_level_table, generate_noise


def test_the_shipped_image_is_not_stale():
    expected = firmware.compute_source_hash()
    assert read_manifest("nucleo").source_sha256 == expected, (
        "Run: rig build nucleo --out bitstreams --replace"
    )
    assert FilteredBoard().device.identity.build == expected[:12]


def test_flash_copies_the_image_only_to_a_boards_drive(tmp_path):
    with pytest.raises(InputError, match="not a Nucleo's drive"):
        rig.flash("nucleo", to=tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "MBED.HTM").touch()
    rig.flash("nucleo", to=tmp_path)
    assert (tmp_path / "rig.bin").read_bytes() == find_shipped_image("nucleo").read_bytes()


@pytest.mark.slow
def test_a_build_reproduces_the_shipped_image_and_does_not_overwrite_files(need, tmp_path):
    need(module="ziglang")
    built, shipped = rig.build("nucleo", out=tmp_path), read_manifest("nucleo")
    assert built.sha256 == shipped.sha256 or built.toolchain != shipped.toolchain
    assert (
        FilteredBoard((tmp_path / built.file).read_bytes())
        .create_bench(build_level_table(0))
        .play_samples(generate_noise(9, 1))
        .taken
    )
    with pytest.raises(InputError, match="exists already"):
        rig.build("nucleo", out=tmp_path)


def build_variant(name, old, new):
    sources = firmware.read_sources()
    assert old.encode() in sources[name]
    return FilteredBoard(
        firmware.compile_image(sources | {name: sources[name].replace(old.encode(), new.encode())})
    )


@pytest.mark.slow
@pytest.mark.parametrize("injected_fault", ["for (;;) board_ticks();", "*(volatile int *)0x30000000 = 0;"])
def test_firmware_that_hangs_or_faults_resets_and_opens_the_trip_output(need, injected_fault):
    need(module="ziglang")
    cable = build_variant(
        "core/relay.c", "algorithm_finish_sample(status);", f"if (index == 50) {injected_fault}"
    )
    bench = cable.create_bench(build_level_table(-32768))
    with pytest.raises(DeviceFaultError, match="has reset"):
        bench.play_samples(generate_noise(100, 1), to_end=True)
    assert [edge.level for edge in cable.board.take_edges()] == [True, False]
    bench.recover_connection()


@pytest.mark.slow
def test_firmware_that_polls_gives_the_same_digest(need):
    need(module="ziglang")
    cable, codes = build_variant("nucleo.c", '"wfi"', '"nop"'), generate_noise(500, 1)
    actual, expected = (
        c.create_bench(build_level_table(0)).play_samples(codes, to_end=True)
        for c in (cable, FilteredBoard())
    )
    assert actual.digest == expected.digest
