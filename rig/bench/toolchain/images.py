"""Built firmware images and bitstreams, and the manifests that record their source hashes."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from rig.errors import RigError
from rig.files import Section, write_atomically
from rig.shipped import BITSTREAMS


class Manifest(Section):
    version: Literal[1] = 1
    board: str
    file: str
    sha256: str
    #: A device reports the first 12 digits as its build.
    source_sha256: str
    toolchain: str
    resources: dict[str, Any]
    #: The hash of the ELF file beside a microcontroller's image, which has its source lines.
    elf_sha256: str | None = None

    @property
    def file_checksums(self) -> dict[str, str]:
        """The SHA-256 of each file of the build but the manifest, by name."""
        image_path = Path(self.file)
        elf_checksums = {f"{image_path.stem}.elf": self.elf_sha256} if self.elf_sha256 else {}
        return {image_path.name: self.sha256} | elf_checksums


def write_image(
    output_directory: Path,
    board: str,
    file_name: str,
    content: bytes,
    source_sha256: str,
    toolchain: str,
    resources: Mapping[str, Any],
    executable: bytes | None = None,
) -> Manifest:
    """Write the image `content`, any ELF `executable` and the manifest into `output_directory`."""
    manifest = Manifest(
        board=board,
        file=file_name,
        sha256=hashlib.sha256(content).hexdigest(),
        source_sha256=source_sha256,
        toolchain=toolchain,
        resources=dict(resources),
        elf_sha256=hashlib.sha256(executable).hexdigest() if executable else None,
    )
    if executable:
        write_atomically((output_directory / file_name).with_suffix(".elf"), executable)
    write_atomically(output_directory / file_name, content)
    write_atomically(
        output_directory / f"{board}.json",
        (manifest.model_dump_json(indent=2, exclude_none=True) + "\n").encode(),
    )
    return manifest


def read_manifest(board: str, directory: Path = BITSTREAMS) -> Manifest:
    path = directory / f"{board}.json"
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except OSError, ValueError:
        raise RigError(f"{path}: is missing or damaged. Install rig again.") from None


def find_shipped_image(board: str) -> Path:
    """Return the path of the shipped image for `board`, after verifying its hash."""
    manifest = read_manifest(board)
    path = BITSTREAMS / manifest.file
    if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != manifest.sha256:
        raise RigError(f"{path}: is missing or differs from its manifest. Install rig again.")
    return path
