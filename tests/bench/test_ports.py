"""Opening, locking and arming ports, and the lifetime of QEMU."""

import os
import subprocess
import sys

import psutil
import pytest

from rig.bench.catalogue import load_bench
from rig.bench.ownership import lock_address
from rig.bench.wire.serial_port import open_port
from rig.errors import InputError, RigError

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses a pty and Linux ioctls")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("TCPIP::127.0.0.1::5025::SOCKET", "tcpip1::localhost::5025::SOCKET"),
        ("TCPIP::127.0.0.2", "TCPIP0::127.0.0.2::5555::SOCKET"),
        ("TCPIP::127.0.0.3::INSTR", "TCPIP0::127.0.0.3::hislip0::INSTR"),
        ("socket://localhost:7001", "rfc2217://127.0.0.1:7001?timeout=2"),
        ("USB::0x1AB1::0x0642::DG1::INSTR", "USB0::6833::1602::DG1::0::INSTR"),
        ("com12", r"\\.\COM12"),
        ("COM3", "ASRL3::INSTR"),
        ("/dev/ttyTEST0", "ASRL/dev/../dev/ttyTEST0::INSTR"),
    ],
)
def test_two_spellings_of_one_address_share_a_lock(first, second):
    with lock_address(first), pytest.raises(RigError, match="in use"), lock_address(second):
        pass


def test_different_endpoints_of_one_host_have_separate_locks():
    with lock_address("TCPIP::127.0.0.4::5025::SOCKET"), lock_address("TCPIP::127.0.0.4::5026::SOCKET"):
        with (
            lock_address("TCPIP::127.0.0.4::gpib0,1::INSTR"),
            lock_address("TCPIP::127.0.0.4::gpib0,2::INSTR"),
        ):
            pass
        with pytest.raises(RigError, match="in use"), lock_address("socket://127.0.0.4:5026"):
            pass


def test_physical_device_is_not_opened_without_arm(tmp_path):
    (tmp_path / "bench.toml").write_text(f"[device]\nport = '{tmp_path / 'absent'}'\n")
    with pytest.raises(InputError, match="--arm"), load_bench(tmp_path / "bench.toml").open():
        pass


@pytest.fixture
def pty_name():
    descriptors = os.openpty()
    yield os.ttyname(descriptors[1])
    for descriptor in descriptors:
        os.close(descriptor)


@linux_only
def test_baud_rate_that_the_driver_rejects_is_named(pty_name, monkeypatch):
    import termios

    def reject_attributes(*_):
        raise termios.error(22, "Invalid argument")

    monkeypatch.setattr(termios, "tcsetattr", reject_attributes)
    with pytest.raises(RigError, match=f"{pty_name}.*921,600 baud: Invalid argument"):
        open_port(pty_name, 921_600)


@linux_only
def test_opening_a_port_requests_low_latency_and_tolerates_its_rejection(pty_name, monkeypatch):
    import fcntl
    import termios

    open_port(pty_name, 921_600).close()  # A pty rejects TIOCGSERIAL.
    serial_flags, real_ioctl = [], fcntl.ioctl

    def emulate_ftdi_ioctl(descriptor, request, *arguments):
        if request == termios.TIOCSSERIAL:
            serial_flags.append(arguments[0][4])
        elif request != termios.TIOCGSERIAL:
            return real_ioctl(descriptor, request, *arguments)
        return 0

    monkeypatch.setattr(fcntl, "ioctl", emulate_ftdi_ioctl)
    open_port(pty_name, 921_600).close()
    assert serial_flags == [1 << 13]  # ASYNC_LOW_LATENCY in linux/tty_flags.h


def test_qemu_ends_when_its_host_is_killed(need):
    need(program="qemu-system-arm")
    script = "from rig.bench.emulators import qemu\nwith qemu.run_qemu(None):\n print(flush=True)\n input()"
    with psutil.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        host.stdout.readline()
        children = host.children()
        assert any("qemu" in child.name() for child in children)
        host.kill()
    _, remaining = psutil.wait_procs(children, timeout=3)
    survivors = [child for child in remaining if child.status() != psutil.STATUS_ZOMBIE]
    for survivor in survivors:
        survivor.kill()
    assert survivors == []
