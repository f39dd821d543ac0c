"""The base of the simulated instruments: a strict SCPI parser, settings, the error queue and a loopback
server.
"""

import math
import re
import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from io import BufferedIOBase
from typing import Any, ClassVar, Literal

_QUEUE_LENGTH = 20
_MAX_LINE_BYTES = 1 << 26
_BLOCK_PATTERN = re.compile(rb"[^#]*[ ,]#([1-9])")
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(E[+-]?\d+)?")
_ERROR_MESSAGES = {
    -104: "Data type error",
    -108: "Parameter not allowed",
    -109: "Missing parameter",
    -113: "Undefined header",
    -114: "Header suffix out of range",
    -161: "Invalid block data",
    -211: "Trigger ignored",
    -213: "INIT ignored",
    -220: "Parameter error",
    -221: "Settings conflict",
    -222: "Data out of range",
    -224: "Illegal parameter value",
    -230: "Data corrupt or stale",
    -240: "Hardware error",
    -350: "Error queue overflow",
    781: "Not enough memory to store new arb waveform",
    785: "Specified arb waveform does not exist",
    786: "Specified arb waveform already exists",
}


class ScpiError(Exception):
    """An SCPI error. Its argument is the code for the error queue."""


@dataclass(frozen=True)
class Setting:
    """A boolean if `default` is one; otherwise a number from `minimum` to `maximum`, or one of `keywords`."""

    default: float | str | bool
    keywords: tuple[str, ...] = ()
    minimum: float = 0.0
    maximum: float = 0.0


@dataclass(frozen=True)
class Call:
    channel: int
    arguments: list[str]
    block: bytes | None


@dataclass
class InjectedFault:
    """A fault that occurs once, on the line containing `command` that follows `skip_count` such lines."""

    kind: Literal["silence", "late", "drop", "error"]
    command: str
    skip_count: int = 0
    delay_s: float = 0.0


Handler = Callable[[Any, Call], str | bytes | None]


def register_command(pattern: str) -> Callable[[Handler], Handler]:
    """Register a method for the command `pattern`, in the manuals' notation, with # for a channel number."""

    def attach_pattern(method: Handler) -> Handler:
        method.__dict__.setdefault("patterns", []).append(pattern)
        return method

    return attach_pattern


def abbreviate_header(long_form: str) -> str:
    """Return the state key of `long_form`: its required nodes in short form, as VOLT for
    [SOURce#:]VOLTage.
    """
    return re.sub(r"\[[^]]*\]|[a-z#]", "", long_form)


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    text = re.sub(r"[a-z]+", lambda tail: f"[{tail[0].upper()}]", re.sub(r"[*?]", r"\\\g<0>", pattern))
    return re.compile(text.replace("[", "(?:").replace("]", ")?").replace("#", r"(\d)?"))


class Instrument:
    settings: ClassVar[dict[str, Setting]] = {}
    #: Settings that *RST does not change.
    persistent_settings: ClassVar[tuple[str, ...]] = ()
    #: Whether it answers as Keysight does, with signs, long numbers, and 1 for ON.
    uses_keysight_format: ClassVar[bool]

    def __init__(self, identity: str, channel_count: int) -> None:
        self.identity, self.channel_count = identity, channel_count
        self.errors: list[int] = []
        self.injected_fault: InjectedFault | None = None
        self.state: dict[tuple[str, int], Any] = {}
        self._handlers = {
            pattern: getattr(type(self), name)
            for cls in type(self).__mro__
            for name, method in vars(cls).items()
            for pattern in getattr(method, "patterns", ())
        }
        self._header_cache: dict[str, tuple[str, int]] = {}
        self.reset()

    def reset(self) -> None:
        for pattern, setting in self.settings.items():
            for channel in range(1, self.channel_count + 1):
                if (key := (abbreviate_header(pattern), channel)) not in self.state or key[
                    0
                ] not in self.persistent_settings:
                    self.state[key] = setting.default

    def apply_setting(self, name: str, channel: int, value: Any) -> None:
        """Store a setting that is within its range. Overridden for its side effects."""
        self.state[name, channel] = value

    def execute(self, line: str, block: bytes | None = None) -> bytes:
        """Execute the commands of `line`, with the binary `block` if any, and return the replies."""
        replies, path = [], ""
        for command in filter(None, map(str.strip, line.upper().split(";"))):
            header, _, argument_text = command.partition(" ")
            if header[0] != "*":
                # Without a colon, a header continues from where the one before it branched.
                header = header[1:] if header[0] == ":" else path + header
                path = header[: header.rfind(":") + 1]
            arguments = [word.strip() for word in argument_text.split(",") if word.strip()]
            try:
                reply = self._execute_command(header, arguments, block)
            except ScpiError as error:
                self.queue_error(error.args[0])
                continue
            if reply is not None:
                replies.append(reply.encode() if isinstance(reply, str) else reply)
        return b";".join(replies) + b"\n" if replies else b""

    def queue_error(self, code: int) -> None:
        self.errors[_QUEUE_LENGTH - 1 :] = [code if len(self.errors) < _QUEUE_LENGTH else -350]

    def format_value(self, value: float | str | bool) -> str:
        if isinstance(value, bool):
            return str(int(value)) if self.uses_keysight_format else ("OFF", "ON")[value]
        if isinstance(value, str):
            return value
        value = min(value, 9.9e37)
        return f"{value:+.15E}" if self.uses_keysight_format else f"{value:.6E}"

    @register_command("*IDN?")
    def _query_identity(self, call: Call) -> str:
        return self.identity

    @register_command("*RST")
    def _reset_settings(self, call: Call) -> None:
        self.reset()

    @register_command("*CLS")
    def _clear_errors(self, call: Call) -> None:
        self.errors.clear()

    @register_command("SYSTem:ERRor[:NEXT]?")
    def _pop_error(self, call: Call) -> str:
        code = self.errors.pop(0) if self.errors else 0
        return f'{code:{"+" if self.uses_keysight_format else ""}d},"{_ERROR_MESSAGES.get(code, "No error")}"'

    def _execute_command(self, header: str, arguments: list[str], block: bytes | None) -> str | bytes | None:
        pattern, channel = self._resolve_header(header)
        if pattern in self._handlers:
            reply: str | bytes | None = self._handlers[pattern](self, Call(channel, arguments, block))
            return reply
        setting, name = self.settings[pattern], abbreviate_header(pattern)
        if len(arguments) != (not header.endswith("?")):
            raise ScpiError(-108 if arguments else -109)
        if not arguments:
            return self.format_value(self.state[name, channel])
        value = _parse_argument(setting, arguments[0])
        if (
            isinstance(value, float)
            and math.isfinite(value)
            and not setting.minimum <= value <= setting.maximum
        ):
            # Real instruments also apply the clamped value.
            self.apply_setting(name, channel, min(max(value, setting.minimum), setting.maximum))
            raise ScpiError(-222)
        self.apply_setting(name, channel, value)
        return None

    def _resolve_header(self, header: str) -> tuple[str, int]:
        if header not in self._header_cache:
            for pattern in (*self._handlers, *self.settings):
                text = header if pattern in self._handlers else header.removesuffix("?")
                if match := _compile_pattern(pattern).fullmatch(text):
                    channel = int(next(filter(None, match.groups()), 1))
                    if not 1 <= channel <= self.channel_count:
                        raise ScpiError(-114)
                    self._header_cache[header] = pattern, channel
                    break
            else:
                raise ScpiError(-113)
        return self._header_cache[header]


def _parse_argument(setting: Setting, word: str) -> float | str | bool:
    if isinstance(setting.default, bool):
        if word not in ("ON", "OFF", "1", "0"):
            raise ScpiError(-224)
        return word in ("ON", "1")
    for long_form in setting.keywords:
        if _compile_pattern(long_form).fullmatch(word):
            return math.inf if long_form == "INFinity" else abbreviate_header(long_form)
    if setting.maximum == setting.minimum:
        raise ScpiError(-224)
    if not _NUMBER_PATTERN.fullmatch(word):
        raise ScpiError(-104)
    return float(word)


def _read_message(stream: BufferedIOBase) -> tuple[str, bytes | None] | None:
    """Return the next line of `stream` and its binary block, or None at the end of the stream.

    The block is read by its length, because it may contain line feeds.
    """
    line = stream.readline(_MAX_LINE_BYTES)
    if not line.endswith(b"\n"):
        return None
    block_header = _BLOCK_PATTERN.match(line)
    if (
        block_header is None
        or not (digits := line[block_header.end() : block_header.end() + int(block_header[1])]).isdigit()
    ):
        return line.decode("ascii", "replace"), None
    start, size = block_header.end() + len(digits), int(digits)
    if len(line) <= start + size:
        line += stream.read(start + size - len(line)) + stream.readline(_MAX_LINE_BYTES)
    if len(line) < start + size:
        return None
    is_complete = not line[start + size :].strip()
    header = line[: block_header.start(1) - 1].decode("ascii", "replace")
    return header, line[start : start + size] if is_complete else None


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        instrument = self.server.instrument
        with suppress(OSError):
            while message := _read_message(self.rfile):
                with self.server.lock:
                    injected_fault = instrument.injected_fault
                    if injected_fault and injected_fault.command in message[0]:
                        injected_fault.skip_count -= 1
                    if injected_fault and injected_fault.skip_count < 0:
                        instrument.injected_fault = None
                    else:
                        injected_fault = None
                    reply = instrument.execute(*message)
                    if injected_fault and injected_fault.kind == "error":
                        instrument.queue_error(-240)
                if injected_fault and injected_fault.kind == "drop":
                    return
                if injected_fault and injected_fault.kind == "silence":
                    self.rfile.read()
                    return
                if injected_fault:
                    self.server.close_event.wait(injected_fault.delay_s)
                if reply:
                    self.wfile.write(reply)


class Server(socketserver.ThreadingTCPServer):
    """A loopback server for `instrument`, started on construction. It holds `lock` while executing a line."""

    daemon_threads = True

    def __init__(self, instrument: Instrument, lock: threading.RLock) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.instrument, self.lock = instrument, lock
        self.close_event = threading.Event()
        self.address = f"TCPIP0::127.0.0.1::{self.server_address[1]}::SOCKET"
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)
        self._thread.start()

    def close(self) -> None:
        if not self.close_event.is_set():
            self.close_event.set()
            socket.create_connection(("127.0.0.1", self.server_address[1])).close()  # Wakes the thread.
            self._thread.join()
            self.server_close()

    def _serve_requests(self) -> None:
        while not self.close_event.is_set():
            self.handle_request()
