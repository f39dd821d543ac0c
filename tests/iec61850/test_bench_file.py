import socket
from pathlib import Path

import pytest

import rig
from rig.bench.catalogue import load_bench
from rig.errors import InputError

SCL = Path(__file__).with_name("station.scd").read_text()
BENCH = """
frequency_hz = 60
[process_bus]
interface = "rig-absent0"
scl = "station.scd"
[[streams]]
control = "MU1/MSVCB01"
signals = { ia = "ia", ib = "ib", ic = "ic" }
[outputs]
trip = { control = "gcbTrip", member = "PTRC1.Tr" }
trip_a = { control = "gcbTrip", member = "PROT/PTRC1.Tr.phsA" }
zone1 = { control = "RELAY/PROT/gcbTrip", member = "PDIS1.Op.general" }
[[proof]]
fault = { ia = [2000, 0] }
"""


@pytest.fixture
def write_files(write_bench, tmp_path):
    def write(bench=BENCH, scl=SCL, encoding="utf-8"):
        (tmp_path / "station.scd").write_text(scl, encoding)
        return write_bench(bench)

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_addresses_rate_and_members_come_from_the_scl_file(write_files, encoding):
    scl = SCL.replace("UTF-8", "UTF-16") if encoding == "utf-16" else SCL
    setup = load_bench(write_files(scl=scl, encoding=encoding)).setup
    (stream,), (subscription,) = setup.streams, setup.subscriptions
    assert (stream.sv_id, stream.app_id, stream.mac) == ("BAY1MU0101", 0x401A, "01:0c:cd:04:00:1a")
    assert (stream.conf_rev, stream.vlan_id, stream.vlan_priority) == (7, 10, 6)
    assert (setup.rate_hz, setup.profile.asdu_count) == (4800, 2)
    assert (subscription.gocb_ref, subscription.app_id) == ("RELAYPROT/LLN0$GO$gcbTrip", 0x2B)
    assert subscription.members == {"trip": (2, 0), "trip_a": (2, 1), "zone1": (1,)}


@pytest.mark.parametrize(
    "declaration",
    ['<!ENTITY name "MU1">', '<!ENTITY name SYSTEM "bench.toml">'],
    ids=["internal", "external"],
)
def test_scl_entities_are_rejected(write_files, declaration):
    scl = SCL.replace("<SCL ", f"<!DOCTYPE SCL [{declaration}]><SCL ").replace("<Header", "&name;<Header")
    with pytest.raises(InputError, match=r"station\.scd: has a DOCTYPE"):
        load_bench(write_files(scl=scl))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MU1/MSVCB01", "MSVCB02", "Give one of: MU1/MU01/MSVCB01"),
        ('"PTRC1.Tr"', '"PTRC2.Tr"', "outputs.trip: member 'PTRC2.Tr' matches 0"),
        ("PROT/PTRC1.Tr.phsA", "PTRC1.Tr.general", "has the same member as outputs.trip"),
        ('scl = "station.scd"', "", "Give process_bus.scl"),
        ('scl = "station.scd"', 'scl = "station.scd"\nprofile = "9-2le"', "MSVCB01 has 4800 samples/s and 2"),
        ("fault = { ia", 'expect = "restrain"\nfault = { ia', r"needs a \[\[proof\]\] that trips"),
        ("fault = { ia", "fault = { va", "no stream carries the signal va"),
        ("trip = {", "other = {", "outputs.trip must give"),
        ('control = "MU1/MSVCB01"', 'sv_id = "MU"', r"streams\[1\]: needs app_id, mac"),
        ("401A", "40G1", "is not a valid SCL file"),
        ("</SCL>", "", "is not a valid SCL file"),
        ("01-0C-CD-04-00-1A", "01-0C", "is not a MAC address"),
    ],
)
def test_invalid_bench_or_scl_file_names_the_cause(write_files, old, new, message):
    with pytest.raises(InputError, match=message):
        load_bench(write_files(BENCH.replace(old, new), SCL.replace(old, new)))


def test_no_socket_is_opened_without_arm(write_files, tmp_path, monkeypatch):
    path, arguments = write_files(), {"shots": 2, "settings": {"frequency_hz": 60}}
    monkeypatch.setattr(socket.socket, "__init__", lambda *_, **__: pytest.fail("A socket was opened."))
    with pytest.raises(InputError, match=r"--arm\. No frame was sent"):
        rig.run("line-tap", bench=path, out=tmp_path / "run", **arguments)
    estimate = rig.run("line-tap", bench=path, dry_run=True, **arguments)
    assert "marked as test and simulation" in estimate["generators"]["commands"][0]
    assert estimate["real_time_s"] > 2 * 1.0
