"""An assembler for the sequencer. Each Python statement emits one or a few instructions.

reg.length = reg.length - 4                               one instruction
reg.type = reg.header.rotate_byte().rotate_byte(0xFF)     operations chain from left to right
with code.when(reg.length == 0): ...                      comparisons are unsigned
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..sequencer import INDIRECT, INSTRUCTION, InputPort, Opcode, OutputPort

ALL_ONES = 0xFFFF_FFFF
SIGN_BIT = 0x8000_0000


@dataclass(frozen=True)
class Condition:
    op: Opcode
    a: Any
    b: Any

    def __invert__(self) -> Condition:
        return Condition(Opcode(self.op ^ 1), self.a, self.b)


_ALWAYS = Condition(Opcode.ALWAYS, 0, 0)


class Operand:
    """The left operand of an operation. The right one is a register, an integer or a label name."""

    def __add__(self, other: Any) -> Operation:
        return Operation(Opcode.ADD, self, other)

    def __sub__(self, other: Any) -> Operation:
        return Operation(Opcode.SUB, self, other)

    def __rsub__(self, other: int) -> Operation:
        return Operation(Opcode.SUB, other, self)

    def __and__(self, other: Any) -> Operation:
        return Operation(Opcode.AND, self, other)

    def __or__(self, other: Any) -> Operation:
        return Operation(Opcode.OR, self, other)

    def __xor__(self, other: Any) -> Operation:
        return Operation(Opcode.XOR, self, other)

    def shift_right(self, polynomial: int = 0) -> Operation:
        """Shift right by one bit, then XOR with `polynomial` if the bit shifted out was set."""
        return Operation(Opcode.SHIFT_RIGHT, self, polynomial)

    def rotate_byte(self, mask: int = ALL_ONES) -> Operation:
        """Rotate right by one byte, then AND with `mask`."""
        return Operation(Opcode.ROTATE, self, mask)

    def extract_field(self, first_byte: int, size: int) -> Operation:
        """Extract `size` bytes, starting at byte `first_byte`."""
        operand = self
        for _ in range(first_byte - 1):
            operand = operand.rotate_byte()
        mask = (1 << 8 * size) - 1
        return operand.rotate_byte(mask) if first_byte else operand & mask

    def has_bits(self, bits: Any) -> Condition:
        return Condition(Opcode.ANY, self, bits)

    def __eq__(self, other: Any) -> Condition:  # type: ignore[override]
        return Condition(Opcode.EQUAL, self, other)

    def __ne__(self, other: Any) -> Condition:  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: Any) -> Condition:
        return Condition(Opcode.BELOW, self, other)

    def __ge__(self, other: Any) -> Condition:
        return ~(self < other)

    def __gt__(self, other: Any) -> Condition:
        return Condition(Opcode.BELOW, other, self)


@dataclass(frozen=True, eq=False)
class Register(Operand):
    address: int


@dataclass(frozen=True, eq=False)
class Operation(Operand):
    op: Opcode
    a: Any
    b: Any


class RegisterNamespace:
    """The named registers and the ports. Assigning to an attribute emits the instructions for it."""

    def __init__(self, code: Assembler) -> None:
        vars(self).update(
            {port.name: Register(port) for port in (*InputPort, *OutputPort)},
            INDIRECT=Register(INDIRECT),
            _code=code,
        )

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the microcode declares no variable {name}")

    def __setattr__(self, name: str, value: Any) -> None:
        self._code.assign(getattr(self, name), value)


class Assembler:
    def __init__(self) -> None:
        self.reg: Any = RegisterNamespace(self)
        self._registers: list[int | str] = []
        self._constants: dict[int | str, int] = {}
        self._code: list[tuple[Opcode, int | str, int, int]] = []
        self._labels: dict[str, int] = {}
        self._return_registers: dict[str, Register] = {}
        self._label_count = 0
        self._scratch = Register(self.allocate_array([0]))

    def declare(self, names: str, initial: int = 0) -> None:
        """Allocate consecutive registers for the space-separated `names`, each set to `initial`."""
        for name in names.split():
            if name in vars(self.reg):
                raise ValueError(f"the microcode declares {name} twice")
            vars(self.reg)[name] = Register(self.allocate_array([initial]))

    def allocate_array(self, initial: Sequence[int | str]) -> int:
        """Allocate registers that hold `initial`, and return the address of the first."""
        self._registers += initial
        return len(self._registers) - len(initial)

    def begin_thread(self) -> None:
        """Allocate a separate scratch register for the code that follows, which another thread runs."""
        self._scratch = Register(self.allocate_array([0]))

    def assign(self, register: Register, value: Any) -> None:
        operation = value if isinstance(value, Operation) else Operation(Opcode.OR, value, 0)
        self._emit(operation.op, register.address, operation.a, operation.b)

    def label(self, name: str) -> None:
        if self._labels.setdefault(name, len(self._code)) != len(self._code):
            raise ValueError(f"the microcode defines the label {name} twice")

    def goto(self, label: str, when: Condition = _ALWAYS) -> None:
        self._emit(when.op, label, when.a, when.b)

    def wait_until(self, condition: Condition) -> None:
        with self.repeat(until=condition):
            pass

    @contextmanager
    def when(self, *conditions: Condition) -> Iterator[None]:
        end = self._create_label()
        for condition in conditions:
            self.goto(end, ~condition)
        yield
        self.label(end)

    @contextmanager
    def repeat(self, until: Condition) -> Iterator[None]:
        """Emit a loop that runs the block at least once and exits when `until` is true."""
        self.label(start := self._create_label())
        yield
        self.goto(start, ~until)

    @contextmanager
    def repeat_while(self, condition: Condition) -> Iterator[None]:
        self.goto(test := self._create_label())
        with self.repeat(until=~condition):
            yield
            self.label(test)

    @contextmanager
    def subroutine(self, name: str) -> Iterator[None]:
        """Emit the block as the subroutine `name`. There is no stack: each has one return register."""
        self.label(name)
        yield
        self._emit(Opcode.CALL, self._scratch.address, self.get_return_register(name), 0)

    def call(self, name: str) -> None:
        self._emit(Opcode.CALL, self.get_return_register(name).address, name, 0)

    def get_return_register(self, name: str) -> Register:
        if name not in self._return_registers:
            self._return_registers[name] = Register(self.allocate_array([0]))
        return self._return_registers[name]

    def finish(self) -> tuple[list[int], list[int]]:
        """Resolve the labels, and return the instruction words and the initial register values."""
        if len(self._registers) > min(InputPort):
            raise ValueError(
                f"the microcode needs {len(self._registers)} registers, but at most {min(InputPort)} exist"
            )

        def resolve_value(value: int | str) -> int:
            return self._labels[value] if isinstance(value, str) else value & ALL_ONES

        words = [
            INSTRUCTION.const({"op": op, "dst": resolve_value(dst), "a": a, "b": b}).as_bits()
            for op, dst, a, b in self._code
        ]
        return words, [resolve_value(value) for value in self._registers]

    def _create_label(self) -> str:
        self._label_count += 1
        return str(self._label_count)

    def _emit(self, op: Opcode, dst: int | str, a: Any, b: Any) -> None:
        if isinstance(a, Operation) and isinstance(b, Operation):
            raise ValueError("only one operand can be a nested operation")
        if isinstance(b, Register) and b.address in (*InputPort, INDIRECT):
            raise ValueError("a port or INDIRECT can only be read as the left operand")
        a, b = self._resolve_address(a), self._resolve_address(b)
        self._code.append((op, dst, a, b))

    def _resolve_address(self, operand: Any) -> int:
        if isinstance(operand, Operation):
            self.assign(self._scratch, operand)
            return self._scratch.address
        if isinstance(operand, Register):
            return operand.address
        constant = operand if isinstance(operand, str) else operand & ALL_ONES
        if constant not in self._constants:
            self._constants[constant] = self.allocate_array([constant])
        return self._constants[constant]
