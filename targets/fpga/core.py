"""The vendor-independent top level of the relay."""

from typing import Any

from amaranth import Cat, ClockDomain, Elaboratable, Module, Mux, Signal
from amaranth.back import rtlil
from amaranth.lib.cdc import FFSynchronizer

from rig.bench.wire.protocol import BAUD, TABLE_DEVICE_OUTPUTS
from rig.relay import layout
from rig.relay.boards.fpga import LEAD_CYCLES, Fpga

from .ad7606 import Ad7606
from .engine import Engine
from .link import FrameReceiver, Uart
from .memories import add_memory
from .microcode import assemble, build_initial_data
from .microcode.state import DATA_WORDS
from .sequencer import COMMAND, LANE_SHIFT, Flag, InputPort, OutputPort, Sequencer


class Core(Elaboratable):
    """The relay for `board`. `build` is the build identifier in the device's identity."""

    def __init__(self, board: Fpga, build: str) -> None:
        self._board = board
        self._sequencer = Sequencer(*assemble(board, build))
        self._initial_data = build_initial_data(board, build)
        self._auxiliary = [Signal(name=name) for name in TABLE_DEVICE_OUTPUTS[1:]]
        self._engine = Engine(board)
        self._uart = Uart(round(board.clock_hz / BAUD))
        self._adc = Ad7606(board.adc_step_cycles)
        self._sync, self._trip, self._marker = Signal(), Signal(), Signal()
        self._skip_cycles, self._idle_cycles, self._link_idle = Signal(32), Signal(32), Signal()

        #: There is no reset: everything starts as configured, and the sequencer is halted until this is high.
        self.clock_stable = Signal()
        self.inputs = {"rx": self._uart.rx, "sync": self._sync}
        self.inputs |= {"adc_busy": self._adc.busy, "adc_dout": self._adc.dout}
        self.outputs = {"tx": self._uart.tx, "trip": self._trip, "marker": self._marker}
        self.outputs |= {
            "adc_convst": self._adc.convst,
            "adc_cs_n": self._adc.cs_n,
            "adc_sclk": self._adc.sclk,
        }
        self.outputs |= {signal.name: signal for signal in self._auxiliary}
        self.outputs |= {"adc_reset": self._engine.executor.clearing}
        #: A simulator shortens the UART's bits, and advances the timer over idle cycles.
        #: Left unconnected, these cost no logic.
        self.simulator_ports = {
            "divisor": self._uart.divisor,
            "skip_cycles": self._skip_cycles,
            "idle_cycles": self._idle_cycles,
            "link_idle": self._link_idle,
        }

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.sequencer = self._sequencer
        m.submodules += FFSynchronizer(self.clock_stable, self._sequencer.run)
        m.submodules.engine = self._engine
        m.submodules.adc = self._adc
        command = Signal(COMMAND)
        with m.If(self._sequencer.get_write_strobe(OutputPort.COMMAND)):
            m.d.sync += command.eq(self._sequencer.value)
        self._connect_memories(m, command)
        self._add_timer(m)
        flags = self._connect_link(m) | self._add_sample_control(m, command)
        m.d.comb += self._sequencer.inputs[InputPort.FLAGS].eq(Cat(flags[flag] for flag in Flag))
        return m

    def _connect_link(self, m: Module) -> dict[Flag, Any]:
        sequencer = self._sequencer
        m.submodules.uart = uart = self._uart
        m.submodules.frames = frames = FrameReceiver()
        m.d.comb += [
            frames.received.eq(uart.received),
            frames.byte.eq(uart.received_byte),
            frames.address.eq(sequencer.pointer),
            frames.release.eq(sequencer.get_write_strobe(OutputPort.RELEASE_FRAME)),
            sequencer.inputs[InputPort.FRAME].eq(frames.word),
            uart.send.eq(sequencer.get_write_strobe(OutputPort.SEND)),
            uart.send_byte.eq(sequencer.value),
            self._link_idle.eq(~(frames.ready | uart.sending)),
        ]
        return {Flag.FRAME_READY: frames.ready, Flag.SENDING: uart.sending}

    def _connect_memories(self, m: Module, command: Any) -> None:
        sequencer, engine, executor, adc = self._sequencer, self._engine, self._engine.executor, self._adc
        value, lane_index = sequencer.value, Signal(range(len(engine.lanes)))
        addressed_lane = value[LANE_SHIFT:][: len(lane_index)]
        with m.If(sequencer.get_write_strobe(OutputPort.ADDRESS)):
            m.d.sync += [engine.address.eq(value), lane_index.eq(addressed_lane)]
        with m.If(sequencer.get_write_strobe(OutputPort.WORD) | sequencer.get_write_strobe(OutputPort.INPUT)):
            m.d.sync += engine.address.eq(engine.address + 1)
        with m.If(sequencer.get_write_strobe(OutputPort.PROGRAM)):
            m.d.sync += [executor.end.eq(value[:16]), executor.loop_start.eq(value[16:])]
        with m.If(sequencer.get_write_strobe(OutputPort.LAST_CLASS)):
            m.d.sync += engine.last_class.eq(value)
        for index, lane in enumerate(engine.lanes):
            m.d.comb += [
                lane.write.eq(sequencer.get_write_strobe(OutputPort.WORD) & (lane_index == index)),
                lane.write_data.eq(value),
            ]
            for port, bound in ((OutputPort.TOP, lane.top), (OutputPort.BOTTOM, lane.bottom)):
                with m.If(sequencer.get_write_strobe(port) & (addressed_lane == index)):
                    m.d.sync += bound.eq(value[:LANE_SHIFT])

        enqueue, queue = add_memory(m, "queue", 16, self._board.queue_samples * layout.MAX_INPUTS)
        data_write, data_read = add_memory(m, "data", 16, DATA_WORDS, init=self._initial_data)
        m.d.comb += [
            enqueue.en.eq(adc.write | sequencer.get_write_strobe(OutputPort.INPUT)),
            enqueue.addr.eq(Mux(adc.write, Cat(adc.input_index, command.slot), engine.address)),
            enqueue.data.eq(Mux(adc.write, adc.input_value, value)),
            queue.addr.eq(Cat(executor.input_index, command.slot)),
            executor.input_value.eq(queue.data),
            data_write.en.eq(executor.feature_write | sequencer.data_write_strobe),
            data_write.addr.eq(Mux(executor.feature_write, executor.feature_index, sequencer.pointer)),
            data_write.data.eq(Mux(executor.feature_write, executor.feature_value, value)),
            data_read.addr.eq(sequencer.pointer),
            sequencer.inputs[InputPort.DATA].eq(data_read.data),
        ]

    def _add_timer(self, m: Module) -> None:
        sequencer = self._sequencer
        now, sync_level, previous_level, sync_age = Signal(32), Signal(init=1), Signal(init=1), Signal(8)
        m.submodules += FFSynchronizer(self._sync, sync_level, init=1)
        m.d.sync += [now.eq(now + 1 + self._skip_cycles), previous_level.eq(sync_level)]
        with m.If(sync_level & ~previous_level | sync_age.any()):
            m.d.sync += sync_age.eq(sync_age + 1)
        m.d.comb += [
            sequencer.inputs[InputPort.NOW].eq(now),
            sequencer.inputs[InputPort.SYNC_AGE].eq(sync_age),
            self._idle_cycles.eq(Mux(sequencer.get_write_strobe(OutputPort.IDLE_CYCLES), sequencer.value, 0)),
        ]

    def _add_sample_control(self, m: Module, command: Any) -> dict[Flag, Any]:
        """Add the logic from the sequencer's `command` to the output pins, and its latency counter."""
        sequencer, engine, adc = self._sequencer, self._engine, self._adc
        armed, delay, instant = Signal(), Signal(range(2 * LEAD_CYCLES)), Signal()
        m.d.sync += instant.eq(armed & (delay == 0))
        with m.If(sequencer.get_write_strobe(OutputPort.DELAY)):
            m.d.sync += [armed.eq(1), delay.eq(sequencer.value)]
        with m.Elif(armed):
            m.d.sync += [armed.eq(delay != 0), delay.eq(delay - 1)]

        trip_mask, busy, voted, adc_failed = Signal(layout.MAX_CLASSES), Signal(), Signal(), Signal()
        # Sized for the worst case: a program of divisions only, then one traversal of a whole lane.
        elapsed = Signal(range(8 * 32_768))
        vote = trip_mask.bit_select(engine.class_, 1)
        with m.If(sequencer.get_write_strobe(OutputPort.TRIP_MASK)):
            m.d.sync += trip_mask.eq(sequencer.value)
        with m.If(instant):
            m.d.sync += [busy.eq(1), elapsed.eq(0), self._marker.eq(self._marker | command.marker)]
        with m.Elif(busy):
            m.d.sync += [
                elapsed.eq(elapsed + 1),
                busy.eq(~engine.done & ~adc.failed),
                adc_failed.eq(adc.failed),
            ]
        with m.If(engine.done):
            m.d.sync += [
                voted.eq(vote),
                self._trip.eq(Mux(vote, command.trip_if_vote, command.trip_if_no_vote)),
            ]
        with m.If(sequencer.get_write_strobe(OutputPort.OUTPUTS)):
            m.d.sync += Cat(self._auxiliary).eq(sequencer.value[1:])
        with m.If(sequencer.get_write_strobe(OutputPort.OUTPUTS) & ~sequencer.value[0]):
            m.d.sync += [self._trip.eq(0), self._marker.eq(0)]

        m.d.comb += [
            adc.start.eq(instant & command.convert),
            engine.start.eq(instant & ~command.convert | adc.done),
            engine.group.eq(command.group),
            engine.classify.eq(command.classify),
            engine.executor.clear.eq(sequencer.get_write_strobe(OutputPort.CLEAR)),
            sequencer.inputs[InputPort.ELAPSED].eq(elapsed),
            sequencer.inputs[InputPort.CLASS].eq(engine.class_),
            sequencer.inputs[InputPort.DIGEST].eq(engine.digest),
        ]
        return {
            Flag.BUSY: armed | instant | busy | engine.executor.clearing,
            Flag.TRIP: self._trip,
            Flag.VOTED: voted,
            Flag.ADC_FAILED: adc_failed,
        }


def build_top_module(
    board: Fpga, build: str, *, for_simulator: bool = False
) -> tuple[Module, dict[str, Any]]:
    """Return the core of `board` in its clock domain, and its ports. `for_simulator` adds the simulator's."""
    core = Core(board, build)
    ports = core.inputs | core.outputs | (core.simulator_ports if for_simulator else {})
    m = Module()
    m.submodules.relay = core
    m.domains.sync = domain = ClockDomain(reset_less=True)
    return m, ports | {"clk": domain.clk, "clock_stable": core.clock_stable}


def generate_core_rtlil(board: Fpga, build: str) -> str:
    """Return the RTLIL of the module `core` for `board`."""
    m, ports = build_top_module(board, build)
    named_ports = {name: (signal, None) for name, signal in ports.items()}
    return rtlil.convert(m, name="core", ports=named_ports, emit_src=False)
