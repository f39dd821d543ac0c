"""SCPI over VISA, with detection of instrument errors, clamped settings and late replies."""

import logging
import math
import socket
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pyvisa

from rig.bench.analog.clock import Clock
from rig.errors import RigError

_logger = logging.getLogger(__name__)

type Settings = Mapping[str, str | float]
#: A tuple lists several acceptable values.
type ExpectedValues = Mapping[str, str | float | tuple[float, ...]]

#: SCPI writes infinity as 9.9E37 and "no value" as 9.91E37.
NO_VALUE = 9e37
_MAX_QUEUED_ERRORS = 30
_POLL_S = 0.005
_MIN_BYTES_PER_S = 20_000


class Link:
    """The connection to one instrument. Every failure is a RigError whose message starts with `name`."""

    def __init__(self, name: str, address: str, clock: Clock, library: str, timeout_s: float) -> None:
        self.name, self.address, self.clock = name, address, clock
        #: A driver sets this if its instrument reports errors reliably with several commands on a line.
        self.joins_commands = False
        #: A driver sets this if, after a command and one query, its instrument needs a pause.
        self.settling_time_s = 0.0
        self._settled_at_s = -math.inf
        self._library, self._timeout_s = library, timeout_s
        self._resource: Any = None
        self._socket: socket.socket | None = None

    def send(self, *commands: str) -> None:
        """Send `commands`, and raise RigError if the instrument reports an error."""
        for line in self._format_lines(commands):
            with self._settle_afterwards():
                self._write_line(line)
                self._drain_errors(line)

    def set(self, settings: Settings) -> None:
        """Send settings in order, and read each back."""
        if not self.settling_time_s:
            self.send(*(f"{header} {_format_value(value)}" for header, value in settings.items()))
            self.verify_settings(settings)
            return
        for header, value in settings.items():
            command = f":{header} {_format_value(value)}"
            with self._settle_afterwards():
                self._write_line(command)
                reply = self.ask(f":{header}?")
            self._drain_errors(command)
            self._validate_reply(f"{header}?", reply, value)

    def verify_settings(self, settings: ExpectedValues) -> None:
        """Read settings back. A key is a header, or a whole query."""
        queries = [key if "?" in key else f"{key}?" for key in settings]
        replies = [reply for line in self._format_lines(queries) for reply in self.ask(line).split(";")]
        if len(replies) != len(queries):
            raise self.make_error(f"gave {len(replies)} replies to {len(queries)} queries")
        for query, expected, reply in zip(queries, settings.values(), replies, strict=True):
            self._validate_reply(query, reply, expected)

    def upload(self, header: str, payload: bytes) -> None:
        """Send `header`, then `payload` as a definite-length block."""
        byte_count = str(len(payload))
        with self._settle_afterwards():
            with self._use_resource(header) as resource, self._enforce_write_timeout(len(payload)):
                resource.write_raw(f"{header}#{len(byte_count)}{byte_count}".encode() + payload + b"\n")
            self._drain_errors(header)

    def ask(self, query: str) -> str:
        """Send `query` and return the reply."""
        with self._use_resource(query) as resource:
            return str(resource.query(query)).strip()

    def query_numbers(self, query: str, count: int = 1) -> list[float]:
        """Send `query` and return its `count` comma-separated finite numbers."""
        reply = self.ask(query)
        values = [_parse_number(field) for field in reply.split(",")]
        if len(values) != count or not all(map(math.isfinite, values)):
            raise self.make_error(f"answered {query} with {reply[:80]!r}")
        return values

    def download_block(self, query: str) -> bytes:
        with self._use_resource(query) as resource:
            return bytes(resource.query_binary_values(query, datatype="s", container=bytes))

    def wait_for_reply(self, query: str, replies: Collection[str], extra_timeout_s: float = 0.0) -> str:
        """Poll `query` until it returns one of `replies`, for the link's timeout plus `extra_timeout_s`."""
        deadline_s = self.clock.now() + extra_timeout_s + self._timeout_s
        while (reply := self.ask(query)) not in replies:
            if self.clock.now() > deadline_s:
                raise self.make_error(f"{query} still reads {reply!r}, not {' or '.join(replies)}")
            self.clock.sleep(_POLL_S)
        return reply

    def make_error(self, cause: str) -> RigError:
        return RigError(f"{self.name}: {cause}.")

    def close(self) -> None:
        resource, self._resource, self._socket = self._resource, None, None
        if resource is not None:
            with suppress(Exception):
                resource.close()

    def _validate_reply(self, query: str, reply: str, expected: str | float | tuple[float, ...]) -> None:
        allowed_values = expected if isinstance(expected, tuple) else (expected,)
        if not any(_matches_value(reply, value) for value in allowed_values):
            raise self.make_error(
                f"{query} reads {reply!r}, not {' or '.join(map(_format_value, allowed_values))}"
            )

    @contextmanager
    def _settle_afterwards(self) -> Iterator[None]:
        """Delay the first message after this block by `settling_time_s`."""
        try:
            yield
        finally:
            self._settled_at_s = self.clock.now() + self.settling_time_s

    def _format_lines(self, commands: Collection[str]) -> list[str]:
        absolute_commands = [command if command[0] == "*" else f":{command}" for command in commands]
        return [";".join(absolute_commands)] if self.joins_commands else absolute_commands

    def _write_line(self, line: str) -> None:
        with self._use_resource(line) as resource:
            resource.write(line)

    def _drain_errors(self, last_command: str) -> None:
        errors: list[str] = []
        while len(errors) < _MAX_QUEUED_ERRORS:
            reply = self.ask(":SYST:ERR?")
            if reply.startswith(("0,", "+0,")):
                break
            errors.append(reply[:120])
        if errors:
            raise self.make_error(f"reports {'; '.join(dict.fromkeys(errors))} after {last_command}")

    @contextmanager
    def _use_resource(self, command: str) -> Iterator[Any]:
        """Yield the VISA resource for `command`, and disconnect after any failure.

        Otherwise a late reply would answer the next query, or the next command would become part of an
        incomplete block.
        """
        _logger.debug("%s: %s", self.name, command)
        if (remaining_s := self._settled_at_s - self.clock.now()) > 0:
            self.clock.wait_for_instrument(remaining_s)
        try:
            if self._resource is None:
                self._connect()
            yield self._resource
        except BaseException as error:
            self.close()
            # VISA backends raise anything from a bare Exception to their USB library's own errors.
            if not isinstance(error, Exception):
                raise
            if getattr(error, "error_code", None) == pyvisa.constants.StatusCode.error_timeout:
                cause = f"no reply to {command} within {self._timeout_s:g} s. Check its power and its cable"
            else:
                cause = f"{command} failed: {str(error).rstrip('.')}"
            raise self.make_error(cause) from None

    def _connect(self) -> None:
        timeout_ms = math.ceil(self._timeout_s * 1000)
        resource: Any = pyvisa.ResourceManager(self._library).open_resource(
            self.address,
            open_timeout=timeout_ms,
            timeout=timeout_ms,
            read_termination="\n",
            write_termination="\n",
        )
        self._resource = resource
        if not isinstance(resource, pyvisa.resources.TCPIPSocket):
            # Over USB and GPIB an unread reply outlives the session. Not every backend can clear it.
            with suppress(pyvisa.VisaIOError, NotImplementedError):
                resource.clear()
        elif self._library == "@py":
            # pyvisa-py rejects VI_ATTR_TCPIP_NODELAY. Nagle's delay costs 40 ms a command.
            self._socket = resource.visalib.sessions[resource.session].interface  # type: ignore[attr-defined]
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @contextmanager
    def _enforce_write_timeout(self, size_bytes: int) -> Iterator[None]:
        """Shut the socket down if writing `size_bytes` stalls: pyvisa-py's writes have no timeout."""
        connection = self._socket

        def shut_down_socket() -> None:
            if connection:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(self._timeout_s + size_bytes / _MIN_BYTES_PER_S, shut_down_socket)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


class DryRunLink(Link):
    """A link that appends a driver's commands to `command_log` and sends nothing."""

    def __init__(self, name: str, clock: Clock, command_log: list[str]) -> None:
        super().__init__(name, "", clock, "", 0.0)
        self._command_log = command_log

    def send(self, *commands: str) -> None:
        self._command_log += (f"{self.name}: {command}" for command in commands)
        self.clock.wait_for_instrument(len(commands) * self.settling_time_s)

    def set(self, settings: Settings) -> None:
        self.send(*(f"{header} {_format_value(value)}" for header, value in settings.items()))

    def verify_settings(self, settings: ExpectedValues) -> None:
        """Do nothing: the log omits read-backs."""

    def upload(self, header: str, payload: bytes) -> None:
        self.send(f"{header}<{len(payload):,} bytes>")

    def wait_for_reply(self, query: str, replies: Collection[str], extra_timeout_s: float = 0.0) -> str:
        return next(iter(replies))

    def _connect(self) -> None:
        raise ConnectionError("a dry run cannot query an instrument")


def _format_value(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.10g}"


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _matches_value(reply: str, expected: str | float) -> bool:
    if not isinstance(expected, str):
        tolerance = 0.0 if isinstance(expected, int) else 1e-6  # Some instruments answer with seven digits.
        return math.isclose(_parse_number(reply), expected, rel_tol=tolerance, abs_tol=1e-9)
    word = reply.strip().strip('"').upper()
    return (
        word.startswith(expected)
        or (expected, word) in (("ON", "1"), ("OFF", "0"))
        or (expected == "INF" and _parse_number(word) > NO_VALUE)
    )
