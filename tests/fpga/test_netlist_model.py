"""The generated C++ model against Amaranth's own simulator, cycle by cycle."""

import ctypes
import random
import sys

import pytest

from rig.bench.toolchain.fpga_tools import run_tool

CYCLE_COUNT = 400
INPUT_WIDTHS = {"a": 13, "b": 33, "select": 3}

HARNESS = """
#include <stdint.h>
struct Pins { uint64_t a, b, select, result; };
#include "model.h"
static Model model;
extern "C" EXPORT uint64_t step(uint64_t a, uint64_t b, uint64_t select)
{
    Pins pins = {a, b, select, 0};
    clock(model, pins);
    return pins.result;
}
"""


def add_pipelines(m, a, b, select):
    """Add registers that are read only under a condition, which the model derives, and return the readers."""
    from amaranth import Mux, Signal

    source, counter = Signal(16, init=77), Signal(3)
    m.d.sync += [source.eq(b), counter.eq(counter + 1)]
    # The initial values are not what the logic would compute, and the first cycles read them.
    stages = [Signal(16, init=init) for init in (77, 5, 5, 900, 31)]
    m.d.sync += [stages[0].eq(source), stages[1].eq(stages[0]), stages[2].eq(stages[1])]
    m.d.sync += stages[3].eq(stages[2] * 3 + stages[0])
    with m.Switch(counter):
        with m.Case(1, 4):
            m.d.sync += stages[4].eq(stages[3] ^ source)
        with m.Default():
            m.d.sync += stages[4].eq(stages[3] - 1)
    # A feedback loop, a register that holds its value in one branch, and one that reads an input port.
    first, second, held, sampled = Signal(8, init=3), Signal(8), Signal(8, init=6), Signal(8)
    m.d.sync += [first.eq(second + source), second.eq(first * 5), sampled.eq(a + source)]
    with m.If(counter[0]):
        m.d.sync += held.eq(stages[1])
    with m.Elif(counter[1]):
        m.d.sync += held[2:].eq(stages[4])
    guarded = Signal(64)
    with m.If((counter != 7) | select[0]):
        m.d.comb += guarded.eq(sum(value << 5 * index for index, value in enumerate(stages)))
        m.d.comb += guarded[40:].eq(first ^ second << 4 ^ held << 8 ^ sampled << 12)

    def build_chain(value):
        for step in range(5):
            value = (value * 3 + step)[:16]
        return value

    # Operands long enough to be skipped when they are not selected.
    lazy_values = [Mux(select[2], build_chain(stages[3]), build_chain(a)), select[:2] & build_chain(source)]
    return [guarded, *lazy_values, a[:4].matches(1, 6, 15)]


def build_design():
    """Return a module that mixes every supported kind of cell into `result`, and its ports."""
    from amaranth import Cat, ClockDomain, Module, Mux, Signal, signed
    from amaranth.lib.memory import Memory

    m = Module()
    m.domains.sync = domain = ClockDomain(reset_less=True)
    a, b, select = (Signal(width, name=name) for name, width in INPUT_WIDTHS.items())
    left, right, chosen, result = (
        Signal(signed(20), init=-5),
        Signal(signed(20), init=9),
        Signal(16),
        Signal(64),
    )
    # Each register reads the other's old value.
    m.d.sync += left.eq(right + a)
    with m.If(select[0]):
        m.d.sync += right.eq(left)
    with m.Elif(select.matches("1-0")):
        m.d.sync += right[3:9].eq(right[:6] ^ left)
    with m.Switch(select):
        with m.Case("0-1"):
            m.d.comb += chosen.eq(~a)
        with m.Case(1, 2, 6):
            m.d.comb += chosen[4:].eq(-b)

    m.submodules.memory = memory = Memory(shape=16, depth=8, init=range(3, 11))
    write, read, async_read = (
        memory.write_port(granularity=8),
        memory.read_port(),
        memory.read_port(domain="comb"),
    )
    m.d.comb += [write.en.eq(select), write.addr.eq(a), write.data.eq(async_read.data + b)]
    m.d.comb += [read.addr.eq(b), read.en.eq(b[5]), async_read.addr.eq(a[3:])]

    flags = Cat(left < right, left >= a, a > b[:13], a <= b[20:], a[:2] == b[:2], select.all(), a[:2].any())
    values = [flags, left * right, b - a, left >> select, b >> a[:7], a << select, b.word_select(select, 7)]
    values += [left.bit_select(a[:5], 4), Mux(select[1], left, b), a & b | chosen, read.data, async_read.data]
    values += add_pipelines(m, a, b, select)
    mixed = result.rotate_left(1)
    for value in values:
        previous, mixed = mixed, Signal(64)
        m.d.comb += mixed.eq(previous.rotate_left(11) ^ value.as_unsigned())
    m.d.sync += result.eq(mixed)
    return m, {"a": a, "b": b, "select": select, "result": result, "clk": domain.clk}


@pytest.mark.slow
def test_the_model_equals_amaranths_simulator(toolchain, tmp_path):
    from amaranth.sim import Simulator

    from rig.bench.toolchain.netlist_model import generate_model

    generator = random.Random(0)
    inputs = [[generator.getrandbits(width) for width in INPUT_WIDTHS.values()] for _ in range(CYCLE_COUNT)]
    (design, ports), expected = build_design(), []

    async def drive_inputs(context):
        for values in inputs:
            for name, value in zip(INPUT_WIDTHS, values, strict=True):
                context.set(ports[name], value)
            expected.append(context.get(ports["result"]))
            await context.tick()

    simulator = Simulator(design)
    simulator.add_clock(1e-6)
    simulator.add_testbench(drive_inputs)
    simulator.run()

    (tmp_path / "model.h").write_text(generate_model(*build_design()))
    (tmp_path / "main.cc").write_text(HARNESS)
    export = "__declspec(dllexport)" if sys.platform == "win32" else ""
    run_tool("cc", "-O2", "-shared", f"-DEXPORT={export}", "main.cc", "-o", "model.dll", directory=tmp_path)
    step = ctypes.CDLL(str(tmp_path / "model.dll")).step
    step.restype, step.argtypes = ctypes.c_uint64, [ctypes.c_uint64] * 3
    assert [step(*values) for values in inputs] == expected
    assert len(set(expected)) == CYCLE_COUNT
