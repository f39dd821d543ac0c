"""The FPGA emulator: a cycle-accurate simulation of the gateware, accessed only through its pins."""

import ctypes
import shutil
import sys
import tempfile
from ctypes import c_bool, c_char_p, c_double, c_uint32, c_uint64, c_void_p
from pathlib import Path

import filelock
import numpy as np
from numpy.typing import NDArray

from rig.bench.connection import DeviceSection
from rig.bench.emulators.virtual_port import Edge
from rig.bench.toolchain import fpga_tools
from rig.bench.toolchain.fpga_tools import (
    SOURCES,
    compute_source_hash,
    find_fpga,
    hash_design_inputs,
    import_gateware_module,
    run_tool,
)
from rig.bench.wire import protocol
from rig.bench.wire.link import READ_TIMEOUT_S
from rig.c_compiler import hash_sources
from rig.errors import InputError
from rig.progress import console, track_progress
from rig.relay.boards.fpga import ICEBREAKER, Fpga
from rig.relay.layout import MAX_INPUTS
from rig.shipped import get_cache_directory

#: Cycles per UART bit with stepped pacing, where no result depends on the baud rate.
SHORT_DIVISOR = 4

_HARNESS_FILE = "harness.cc"
_GENERATOR_PATHS = sorted(Path(fpga_tools.__file__).parent.glob("netlist_*.py"))
_COMPILER_OPTIONS = "-std=c++17 -O2 -g0 -fno-exceptions -fno-rtti -shared -fPIC -fvisibility=hidden -w"
#: The harness's pin numbers.
_PIN_NAMES = (*protocol.TABLE_DEVICE_OUTPUTS, "marker")
_LIBRARY_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
_NO_SYNC = 2**64 - 1
_CHUNK_SIZE = 4096
_FUNCTION_SIGNATURES = {
    "bench_open": (c_void_p, c_double, c_uint32),
    "bench_close": (None, c_void_p),
    "bench_get_cycle": (c_uint64, c_void_p),
    "bench_set_adc_present": (None, c_void_p, c_bool),
    "bench_write": (None, c_void_p, c_char_p, c_uint64),
    "bench_read": (c_uint64, c_void_p, c_char_p, c_uint64, c_uint64),
    "bench_apply": (None, c_void_p, c_void_p, c_uint64, c_uint64, c_double, c_uint64, c_uint64),
    "bench_take_edges": (c_uint64, c_void_p, c_void_p, c_uint64),
}


def build_simulator(board: str | Fpga = ICEBREAKER, sources: Path = SOURCES) -> Path:
    """Return the cached shared library that simulates `sources` for `board`, building it if needed."""
    board = find_fpga(board)
    inputs = {
        "harness": (sources / _HARNESS_FILE).read_bytes(),
        "generator": b"".join(path.read_bytes() for path in _GENERATOR_PATHS),
        "design": hash_design_inputs(board, sources).encode(),
    }
    library = get_cache_directory("gateware") / f"{board.name}-{hash_sources(inputs)[:16]}{_LIBRARY_SUFFIX}"
    with filelock.FileLock(library.with_suffix(".lock")):
        if not library.exists():
            console.print(f"Building the simulator of the {board.name}. This is done once.")
            _compile_simulator(board, sources, library)
    return library


def _compile_simulator(board: Fpga, sources: Path, library: Path) -> None:
    with track_progress("Elaborating the gateware"):
        core = import_gateware_module("core", sources)
        from rig.bench.toolchain.netlist_model import generate_model

        build = compute_source_hash(board, sources)[:12]
        model = generate_model(*core.build_top_module(board, build, for_simulator=True))
    with track_progress("Compiling the simulator"), tempfile.TemporaryDirectory(dir=library.parent) as name:
        directory = Path(name)
        (directory / "model.h").write_text(model, "utf-8")
        shutil.copy(sources / _HARNESS_FILE, directory)
        run_tool("cc", *_COMPILER_OPTIONS.split(), _HARNESS_FILE, "-o", library.name, directory=directory)
        (directory / library.name).replace(library)


class GatewareEmulator:
    """Simulated time passes only inside `read`, `apply` and `wait`."""

    #: The input range of the simulated AD7606, with RANGE low.
    zero_v = 0.0
    full_scale_v = 5.0

    def __init__(self, library: Path, board: Fpga, divisor: int = SHORT_DIVISOR) -> None:
        self.board, self.tick_hz = board, board.clock_hz
        self.clock = f"counting the simulated gateware's clock cycles, at {board.clock_hz / 1e6:g} MHz"
        try:
            self._library = ctypes.CDLL(str(library))
            for name, (result, *arguments) in _FUNCTION_SIGNATURES.items():
                function = getattr(self._library, name)
                function.restype, function.argtypes = result, arguments
        except (OSError, AttributeError) as error:
            raise InputError(f"{library}: is not a simulator of the gateware: {error}.") from None
        self._bench = self._library.bench_open(board.clock_hz, divisor)
        self._buffer = ctypes.create_string_buffer(_CHUNK_SIZE)

    @property
    def ticks(self) -> int:
        return self._library.bench_get_cycle(self._bench)

    @property
    def now_s(self) -> float:
        return self.ticks / self.tick_hz

    def write(self, content: bytes) -> None:
        self._library.bench_write(self._bench, content, len(content))

    def read(self) -> bytes:
        count = self._library.bench_read(
            self._bench, self._buffer, _CHUNK_SIZE, round(READ_TIMEOUT_S * self.board.clock_hz)
        )
        return self._buffer.raw[:count]

    def apply(
        self, volts: NDArray[np.floating], rate_hz: float, sync_at_s: float | None = None
    ) -> list[Edge]:
        """Apply `volts` (input, point) at `rate_hz` to the ADC. Return edges timed from its start."""
        waveform = np.ascontiguousarray(volts, np.float64)
        if (
            waveform.ndim != 2
            or len(waveform) > MAX_INPUTS
            or not waveform.size
            or not np.isfinite(waveform).all()
        ):
            raise InputError(
                f"The AD7606 takes finite volts on up to {MAX_INPUTS} inputs, not {waveform.shape}."
            )
        self.take_edges()
        start_s, clock_hz = self.now_s, self.board.clock_hz
        cycles = round(waveform.shape[1] / rate_hz * clock_hz)
        sync_cycles = _NO_SYNC if sync_at_s is None else round(sync_at_s * clock_hz)
        self._library.bench_apply(
            self._bench, waveform.ctypes.data, *waveform.shape, rate_hz, cycles, sync_cycles
        )
        return [Edge(edge.pin, edge.at_s - start_s, edge.level) for edge in self.take_edges()]

    def wait(self, seconds: float) -> None:
        """Advance simulated time by `seconds`."""
        self._library.bench_apply(self._bench, None, 0, 0, 0, round(seconds * self.board.clock_hz), _NO_SYNC)

    def take_edges(self) -> list[Edge]:
        """Return and clear the recorded edges of the output and marker pins, timed from power-up."""
        edges: list[Edge] = []
        rows = np.empty((_CHUNK_SIZE, 3), np.int64)
        while count := self._library.bench_take_edges(self._bench, rows.ctypes.data, _CHUNK_SIZE):
            edges += (
                Edge(_PIN_NAMES[pin], cycle / self.board.clock_hz, bool(level))
                for cycle, pin, level in rows[:count].tolist()
            )
        return edges

    def disconnect_adc(self) -> None:
        self._library.bench_set_adc_present(self._bench, False)

    def close(self) -> None:
        self._library.bench_close(self._bench)
        self._bench = None


def create_emulator(section: DeviceSection) -> GatewareEmulator:
    board = find_fpga(section.board or ICEBREAKER)
    # A simulator is native code, so a bench file must not be able to load an arbitrary one.
    if section.image and section.image.resolve().parent != get_cache_directory("gateware").resolve():
        raise InputError(f"{section.image}: is not a simulator that rig built. Leave out image.")
    divisor = round(board.clock_hz / protocol.BAUD) if section.pacing == "timed" else SHORT_DIVISOR
    return GatewareEmulator(section.image or build_simulator(board), board, divisor)
