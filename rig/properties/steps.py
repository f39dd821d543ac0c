"""The steps of a session with a device: their stored format and their description."""

import base64
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from rig.bench.wire.protocol import NEVER
from rig.files import Section
from rig.properties.cable import LinkFault
from rig.relay.layout import Op
from rig.relay.table import Table
from rig.reporting.formatting import pluralize_count

_MAX_LISTED_OPERATIONS = 12
_MAX_SAMPLES = 1_000_000


def _decode_base64(value: Any) -> bytes:
    return value if isinstance(value, bytes) else base64.b64decode(str(value), validate=True)


def _encode_base64(value: bytes | Table) -> str:
    return base64.b64encode(value if isinstance(value, bytes) else value.to_bytes()).decode()


def _parse_table(value: Any) -> Table:
    return value if isinstance(value, Table) else Table.from_bytes(_decode_base64(value))


def _parse_codes(value: Any) -> Any:
    codes = np.asarray(value)
    is_int16_matrix = codes.ndim == 2 and codes.dtype.kind == "i" and (codes.astype(np.int16) == codes).all()
    if not is_int16_matrix or not codes.size:
        raise ValueError("must be rows of 16-bit samples")
    return codes.astype(np.int16)


class Step(Section):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    action: Literal[
        "upload", "corrupt", "abandon", "start", "send", "switch", "finish", "stop",
        "reset", "reconnect", "noise", "conform", "shot", "convert", "wait", "wrap", "request",
    ]  # fmt: skip
    table: Annotated[Table, PlainValidator(_parse_table), PlainSerializer(_encode_base64)] | None = None
    #: An image that is corrupt or unfinished; or noise, which comes halfway through a wait.
    content: Annotated[bytes, PlainValidator(_decode_base64), PlainSerializer(_encode_base64)] = b""
    #: The defect of that image, the name of a conformance check, or the description of a request.
    label: str = ""
    #: (sample, input).
    codes: Annotated[
        Any, PlainValidator(_parse_codes), PlainSerializer(np.ndarray.tolist, when_used="unless-none")
    ] = None
    #: How many times `codes` are sent or converted.
    repeat: int = Field(1, ge=1, le=_MAX_SAMPLES)
    group: int = Field(0, ge=0, le=0xFFFF)
    #: The sample at which the marker closes, or the group changes.
    sample: int = Field(0, ge=0, lt=2**32)
    end_at_trip: bool = False
    timed: bool = False
    analog: bool = False
    #: By default the period of the relay's own rate.
    period_ticks: int | None = Field(None, ge=1, lt=2**32)
    #: The duration of a wait, or the value that a wrap lets the timer reach.
    ticks: int = Field(0, ge=0, lt=2**36)
    #: Whether KEEP_ALIVE is sent halfway through a wait.
    keep_alive: bool = False
    faults: list[LinkFault] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_required_fields(self) -> Self:
        lacks_codes = self.action in ("send", "convert", "shot") and self.codes is None
        if (self.action == "upload" and not self.table) or lacks_codes:
            raise ValueError("an upload needs its table, and a send, a convert or a shot its codes")
        if self.codes is not None and len(self.codes) * self.repeat > _MAX_SAMPLES:
            raise ValueError(f"a step has at most {_MAX_SAMPLES:,} samples")
        return self

    def __str__(self) -> str:
        modes = "".join(
            text
            for text, is_set in (
                (", timed", self.timed),
                (", analog", self.analog),
                (f", with a period of {self.period_ticks or 0:,} ticks", self.period_ticks),
                (f", with the marker at sample {self.sample:,}", self.sample != NEVER),
                (", to end at the trip", self.end_at_trip),
            )
            if is_set
        )
        repetitions = f", {self.repeat:,} times" * (self.repeat > 1)
        interruption = ", with KEEP_ALIVE halfway" * self.keep_alive + ", with noise halfway" * bool(
            self.content
        )
        description = {
            "upload": lambda: f"Upload {_format_table(self.table)}",
            "corrupt": lambda: f"Upload and commit an image with {self.label}",
            "abandon": lambda: f"Upload {len(self.content)} bytes of a table and do not commit",
            "start": lambda: f"Start a shot in group {self.group}{modes}",
            "send": lambda: f"Send {_format_samples(self.codes)}{repetitions}",
            "convert": lambda: f"Give a sync edge, and apply {_format_samples(self.codes)}{repetitions}",
            "wait": lambda: f"Wait {self.ticks:,} ticks{interruption}",
            "wrap": lambda: f"Wait until the timer reads {self.ticks % 2**32:#010x}",
            "request": lambda: f"Send {self.label}",
            "shot": lambda: f"Play a shot of {_format_samples(self.codes)}",
            "switch": lambda: f"Switch to group {self.group} from sample {self.sample}",
            "finish": lambda: "Finish the shot",
            "stop": lambda: "Stop",
            "reset": lambda: "Reset the device",
            "reconnect": lambda: "Connect again",
            "noise": lambda: f"Put {pluralize_count(len(self.content), 'byte')} of noise on the line",
            "conform": lambda: f"Run the conformance check {self.label}",
        }[self.action]()
        return (
            ", with ".join([description, " and ".join(map(str, self.faults))]) if self.faults else description
        )


def _format_table(table: Any) -> str:
    if table.name != "generated":
        return f"the table {table.name}"
    ops = [Op(op).name for op in table.program.instructions["op"] if op not in (Op.INPUT, Op.OUTPUT)]
    ops = ops or ["no operation"]
    program = ", ".join(ops) if len(ops) <= _MAX_LISTED_OPERATIONS else pluralize_count(len(ops), "operation")
    groups = "; ".join(
        f"{pluralize_count(len(group.ensemble.trees), 'tree')}, confirm {group.confirm}, release "
        f"{group.release}"
        for group in table.groups
    )
    return (
        f"a table of {program} and {table.class_count} classes that settles in {table.settling_samples} "
        f"({groups})"
    )


def _format_samples(codes: Any) -> str:
    values_text = codes.tolist() if codes.size <= 8 else f"from {codes.min()} to {codes.max()}"
    return f"{pluralize_count(len(codes), 'sample')}: {values_text}"
