"""Bench files, and the same events on each shipped bench."""

import pickle

import pytest

from rig.bench.catalogue import load_bench
from rig.bench.ownership import lock_address
from rig.bench.toolchain.images import find_shipped_image, read_manifest
from rig.errors import InputError, RigError
from rig.relay.interface import BuiltInRelay
from rig.relay.registry import load_table
from rig.shipped import MODELS
from rig.simulation.study import load_study
from tests.bench.wiring import assert_equals_reference


@pytest.fixture(scope="module")
def events():
    return next(load_study("line-tap").events("test", 1, 12).batches(range(12)))


def play_events(bench, events, **options):
    with pickle.loads(pickle.dumps(load_bench(bench))).open() as open_bench:
        info = open_bench.load(load_table("mho"))
        responses = list(open_bench.play(events, **options))
        open_bench.verify_trip_path()
        return info, responses


@pytest.mark.parametrize("to_end", [False, True])
def test_firmware_matches_reference_trip_sample_and_adds_compute_time(events, to_end):
    (reference_info, expected), (device_info, actual) = (
        play_events(name, events, to_end=to_end) for name in ("reference", "virtual-mcu")
    )
    assert reference_info.identities["table_crc"] == device_info.identities["table_crc"]
    assert {response.trip is None for response in expected} == {True, False}
    for actual_response, expected_response in zip(actual, expected, strict=True):
        assert (actual_response.class_counts, actual_response.release_s, actual_response.clipped) == (
            expected_response.class_counts,
            expected_response.release_s,
            expected_response.clipped,
        )
        assert (actual_response.trip and actual_response.trip.sample) == (
            expected_response.trip and expected_response.trip.sample
        )
        if actual_response.trip:
            assert (
                20e-6
                < actual_response.trip.at_s - expected_response.trip.at_s
                <= actual_response.worst_compute_s + 1e-12
            )


@pytest.mark.parametrize("bench", ["virtual-mcu", pytest.param("qemu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.table")))
def test_shipped_table_fits_and_matches_reference_exactly(name, bench, need):
    if bench == "qemu":
        need(program="qemu-system-arm")
    table = load_table(name)
    with load_bench(bench).open() as open_bench:
        open_bench.load(table)
        for events in load_study(table.description.card["study"]).events("test", 1, 4).batches(range(4)):
            for codes in table.acquisition.sample_events(events).codes:
                assert_equals_reference(open_bench.play_samples(codes, to_end=True), table, codes)


def test_response_is_independent_of_shot_order(events):
    assert play_events("virtual-mcu", events)[1][::-1] == play_events("virtual-mcu", events[::-1])[1]


@pytest.mark.slow
def test_qemu_counts_the_same_instructions_as_unicorn(events, need):
    need(program="qemu-system-arm")
    (info, actual), (_, expected) = (play_events(bench, events) for bench in ("qemu", "virtual-mcu"))
    assert info.simulated
    assert [response.class_counts for response in actual] == [response.class_counts for response in expected]
    # In QEMU a received byte can interrupt a decision.
    extra_s = [
        qemu_response.trip.at_s - unicorn_response.trip.at_s
        for qemu_response, unicorn_response in zip(actual, expected, strict=True)
        if unicorn_response.trip
    ]
    assert min(extra_s) == pytest.approx(0, abs=0.2e-6)


def test_image_path_is_relative_to_bench_file(tmp_path, events):
    (tmp_path / "mine.bin").write_bytes(find_shipped_image("nucleo").read_bytes())
    (tmp_path / "bench.toml").write_text('[device]\nemulator = "unicorn"\nimage = "mine.bin"\n')
    assert play_events(tmp_path / "bench.toml", events[:2])[1] == play_events("virtual-mcu", events[:2])[1]

    with load_bench(tmp_path / "bench.toml").open() as bench:
        assert bench.load(load_table("mho")).identities["image_sha256"] == read_manifest("nucleo").sha256
        (tmp_path / "mine.bin").write_bytes(find_shipped_image("nucleo").read_bytes() + b"rebuilt")
        with pytest.raises(RigError, match="image_sha256 was"):
            bench.recover_connection()

    (tmp_path / "mine.bin").write_bytes(b"\x7fELF" + bytes(100))
    with pytest.raises(InputError, match=r"mine\.bin.*objcopy"):
        play_events(tmp_path / "bench.toml", events)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "device: Field required"),
        ("[device]", "give either port"),
        ('[device]\nport = "COM5"\nemulator = "qemu"', "give either port"),
        ('[device]\nport = "COM5"\nbaudrate = 9600', "baudrate: there is no such key"),
        ('[device]\nport = "COM5"\nimage = "a.bin"', "rig flash"),
        ('[device]\nemulator = "qemu"\npacing = "timed"', "only stepped"),
        ('version = 2\n[device]\nport = "COM5"', "version"),
        ('[devise]\nport = "COM5"', "devise"),
    ],
)
def test_invalid_bench_file_is_rejected_with_cause(tmp_path, text, message):
    (tmp_path / "bench.toml").write_text(text)
    with pytest.raises(InputError, match=rf"bench\.toml.*{message}"):
        load_bench(tmp_path / "bench.toml")


def test_bench_with_port_is_physical_and_locked(tmp_path):
    port = str(tmp_path / "ttyACM0")
    (tmp_path / "bench.toml").write_text(f"[device]\nport = '{port}'\n")
    description = load_bench(tmp_path / "bench.toml")
    assert (description.simulated, description.parallel) == (False, False)
    with lock_address(port), pytest.raises(RigError, match="in use"), description.open(arm=True):
        pass
    with pytest.raises(RigError, match="cannot be opened"), description.open(arm=True):
        pass


@pytest.mark.parametrize("bench", ["reference", "virtual-mcu"])
def test_missing_table_or_group_raises_input_error(bench, events):
    with load_bench(bench).open() as open_bench, pytest.raises(InputError, match="needs a table"):
        open_bench.load(BuiltInRelay())
    with pytest.raises(InputError, match="no setting group 1"):
        play_events(bench, events, group=1)
