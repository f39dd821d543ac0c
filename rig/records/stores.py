"""Where a plan's records are: in files beside it, or in arrays in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import get_input_unit
from rig.files import hash_bytes, hash_file
from rig.records.prepared import PreparedRecord, ReplayRequest
from rig.records.reading import find_record_files, read_record, report_read_errors
from rig.records.record import Channel, Record
from rig.records.replay_cache import compute_cache_key, read_cached_record, write_cached_record


class RecordStore(Protocol):
    """A picklable collection of records by name."""

    def read_record(self, name: str, encoding: str | None) -> tuple[Record, tuple[str, ...]]:
        """Return the record `name` with all its channels, and the SHA-256 of each of its files."""

    def prepare_record(self, name: str, request: ReplayRequest) -> tuple[PreparedRecord, tuple[str, ...]]:
        """Return the record `name`, prepared for `request`, and the SHA-256 of each of its files."""

    def select_records(self, names: Iterable[str]) -> Self:
        """Return a store that has at least the records `names`, to send to a worker."""


@dataclass(frozen=True)
class FileStore:
    directory: Path

    def _get_path(self, name: str) -> Path:
        return self.directory / name.replace("\\", "/")

    def read_record(self, name: str, encoding: str | None) -> tuple[Record, tuple[str, ...]]:
        record = read_record(self._get_path(name), encoding)
        with report_read_errors(record.path):
            return record, tuple(map(hash_file, record.files))

    def prepare_record(self, name: str, request: ReplayRequest) -> tuple[PreparedRecord, tuple[str, ...]]:
        path = self._get_path(name)
        record_format, files = find_record_files(path)
        with report_read_errors(path):
            sha256s = tuple(map(hash_file, files))
            key = compute_cache_key(files, sha256s, request)
            if prepared := read_cached_record(key):
                return prepared, sha256s
            prepared = PreparedRecord.from_record(record_format.read_files(files, request.encoding), request)
            if tuple(map(hash_file, files)) != sha256s:
                raise InputError(f"{path}: changed while it was read.")
        write_cached_record(key, prepared)
        return prepared, sha256s

    def select_records(self, names: Iterable[str]) -> Self:
        return self


@dataclass(frozen=True)
class ArrayStore:
    #: (channel, sample) in primary amperes and volts.
    waveforms: Mapping[str, NDArray[np.float32]] = field(repr=False)
    channels: tuple[str, ...]
    rate_hz: float

    def read_record(self, name: str, encoding: str | None) -> tuple[Record, tuple[str, ...]]:
        values = self.waveforms[name]
        channels = tuple(Channel(text, get_input_unit(text), secondary=False) for text in self.channels)
        record = Record((Path(name),), "arrays", channels, np.arange(values.shape[1]) / self.rate_hz, values)
        return record, (hash_bytes(np.float64(self.rate_hz).tobytes() + values.tobytes()),)

    def prepare_record(self, name: str, request: ReplayRequest) -> tuple[PreparedRecord, tuple[str, ...]]:
        record, sha256s = self.read_record(name, None)
        return PreparedRecord.from_record(record, request), sha256s

    def select_records(self, names: Iterable[str]) -> Self:
        return replace(self, waveforms={name: self.waveforms[name] for name in names})
