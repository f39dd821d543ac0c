"""The Nucleo's image in QEMU, a second emulator, reached through a loopback socket."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from rig.bench.firmware import read_image
from rig.bench.toolchain.images import find_shipped_image
from rig.errors import InputError, RigError
from rig.relay.boards import nucleo

#: QEMU has no clock tree, so the rate that the firmware declares does not apply. The timer ticks once a
#: nanosecond, and an instruction takes 2^shift of them.
TICK_HZ = nucleo.TICK_HZ
_ICOUNT_SHIFT = nucleo.CYCLES_PER_INSTRUCTION.bit_length() - 1
#: The time that QEMU may need for one frame on a loaded host.
EXTRA_TIMEOUT_S = 3.0
CLOCK_DESCRIPTION = (
    f"instructions counted by QEMU and taken as {nucleo.CYCLES_PER_INSTRUCTION} cycles each "
    f"at {TICK_HZ // 10**6} MHz; they are not cycles of a real part"
)

#: Reading stdin returns when rig's end of the pipe closes, which the system does even after SIGKILL.
_WATCHDOG_SOURCE = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGTERM)"


@contextmanager
def run_qemu(image: Path | None) -> Iterator[str]:
    """Run `image`, or the shipped image, in QEMU, and yield the pyserial URL of its serial port."""
    program = shutil.which("qemu-system-arm")
    if program is None:
        raise InputError("This bench needs qemu-system-arm on the PATH. Install it, or use virtual-mcu.")
    image = image or find_shipped_image("nucleo")
    read_image(image)
    options = [
        ("-M", "netduinoplus2"),
        ("-display", "none"),
        ("-monitor", "none"),
        ("-kernel", str(image)),
        ("-icount", f"shift={_ICOUNT_SHIFT}"),
        ("-serial", "null"),
        # The second port is USART2. QEMU picks a free TCP port, and prints it when it starts to listen.
        ("-serial", "tcp:127.0.0.1:0,server=on,wait=on,nodelay=on"),
    ]
    with subprocess.Popen(
        [program, *chain.from_iterable(options)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
    ) as process:
        try:
            with _terminate_on_host_exit(process.pid):
                yield _read_port_url(process)
        finally:
            process.kill()


def _read_port_url(process: subprocess.Popen[str]) -> str:
    output = ""
    for line in process.stderr or ():
        if match := re.search(r"waiting for connection.*(127\.0\.0\.1:\d+)", line):
            return f"socket://{match[1]}"
        output += line
    raise RigError(f"QEMU did not start: {output.strip()}")


@contextmanager
def _terminate_on_host_exit(process_id: int) -> Iterator[None]:
    """Run a watchdog process that terminates `process_id` if this process dies inside the context."""
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHDOG_SOURCE, str(process_id)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()
