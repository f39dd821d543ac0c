"""The format-independent representation of a field record and its channels."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.records.decoding import format_encoding_hint
from rig.records.units import parse_unit, split_heading
from rig.reprs import format_repr

MAX_CHANNELS = 10_000
MAX_SAMPLES = 50_000_000
#: The limit on a record's samples, as stored or, if they are compressed, as unpacked.
MAX_DATA_BYTES = 1_000_000_000

# Maps Cyrillic letters to the Latin ones with the same glyph.
_HOMOGLYPHS = str.maketrans("авсекмнорхті", "abcekmhopxti")


def normalize_channel_name(name: str) -> str:
    """Return `name` with letter case, spacing, Unicode form and Cyrillic homoglyphs normalised."""
    return " ".join(unicodedata.normalize("NFKC", name).lower().translate(_HOMOGLYPHS).split())


def find_runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the start and stop index of each run of True in `mask`, as an array (run, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str = ""
    phase: str = ""
    circuit: str = ""
    #: The delay from each sample's time to the conversion of this channel.
    skew_s: float = 0.0
    #: Whether the values are secondary ones; None where the file does not say.
    secondary: bool | None = None
    #: Primary over secondary; None where the file gives none.
    ratio: float | None = None
    #: The value of one count; 0 where the file holds real numbers.
    step: float = 0.0
    #: Whether the file does not determine primary values, so that the plan must give the factor.
    needs_factor: bool = False
    #: From recorded to instantaneous values: the square root of 2 for samples that are scaled to rms.
    peak_factor: float = 1.0

    @property
    def si_unit(self) -> tuple[str, float] | None:
        """The base unit, A or V, and the factor to it. None for any other quantity."""
        unit = parse_unit(self.unit)
        return (unit.quantity, unit.factor) if unit and unit.quantity in ("A", "V") else None


@dataclass(frozen=True)
class Record:
    #: The files that it was read from, the one that identifies it first.
    files: tuple[Path, ...]
    format: str
    channels: tuple[Channel, ...]
    #: Seconds from the first sample. Stated rates take precedence, so a splice has no duration.
    time: NDArray[np.float64]
    #: (channel, sample) as recorded, with no conversion of unit or ratio. A missing value is NaN.
    analog: NDArray[np.float32]
    #: The stated power frequency.
    frequency_hz: float | None = None
    station: str = ""
    #: The date and time of the first sample, as the file spells them.
    started: str = ""
    #: The date and time of the trigger, likewise.
    triggered: str = ""
    #: The indices of the samples that are discontinuous with their predecessor.
    splices: tuple[int, ...] = ()
    #: By channel, the indices of the samples whose value is a placeholder for a missing one.
    placeholders: Mapping[int, NDArray[np.intp]] = field(default_factory=dict)
    digital_names: tuple[str, ...] = ()
    #: (byte, sample), eight channels to a byte from its lowest bit.
    digital_bytes: NDArray[np.uint8] = field(default_factory=lambda: np.empty((0, 0), np.uint8))
    #: Descriptions of file content that was not read.
    notes: tuple[str, ...] = ()

    __repr__ = format_repr

    @property
    def path(self) -> Path:
        return self.files[0]

    @property
    def analog_names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @cached_property
    def digital(self) -> NDArray[np.uint8]:
        """The digital channels as an array (channel, sample) of 0 and 1."""
        if not self.digital_names:
            return np.empty((0, len(self.time)), np.uint8)
        return np.unpackbits(self.digital_bytes, axis=0, count=len(self.digital_names), bitorder="little")

    def unpack_digital_channel(self, index: int) -> NDArray[np.uint8]:
        """Return digital channel `index` as 0 and 1, without unpacking the others."""
        return self.digital_bytes[index // 8] >> index % 8 & 1

    def find_channel(self, text: str) -> tuple[int, int]:
        """Return the index and sign of the analog channel that `text` gives by name or number (from 1).

        The sign is -1 if `text` starts with a minus.
        """
        # A spreadsheet parses -Ia as a formula, and saves it as =-Ia.
        text = text.removeprefix("=").replace("\N{MINUS SIGN}", "-")
        if number_match := re.fullmatch(r"([-+]?)\s*(\d{1,9})(?:[.,]0+)?", text):
            if not 1 <= int(number_match[2]) <= len(self.channels):
                raise InputError(
                    f"{self.path}: has {len(self.channels)} analog channels, and no {number_match[2]}."
                )
            return int(number_match[2]) - 1, -1 if number_match[1] == "-" else 1
        spellings = [(text, 1), (text.removeprefix("-").strip(), -1)]
        for name, sign in [*spellings, *((split_heading(name).name, sign) for name, sign in spellings)]:
            indices = [i for i, candidate in enumerate(self.analog_names) if candidate == name]
            indices = indices or [
                i
                for i, candidate in enumerate(self.analog_names)
                if normalize_channel_name(candidate) == normalize_channel_name(name)
            ]
            if len(indices) > 1:
                numbers = " and ".join(str(i + 1) for i in indices)
                raise InputError(f"{self.path}: channels {numbers} are all named {name!r}. Give the number.")
            if indices:
                return indices[0], sign
        names = ", ".join(self.analog_names[:24]) + (" ..." if len(self.channels) > 24 else "")
        raise InputError(
            f"{self.path}: has no analog channel {text!r}. It has {names or 'none'}."
            + format_encoding_hint([text, *self.analog_names])
        )
