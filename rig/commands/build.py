"""`rig build`: a board's firmware image or bitstream, from its sources."""

import dataclasses
from pathlib import Path
from tempfile import TemporaryDirectory

from rig.bench.relay_device import find_firmware
from rig.bench.toolchain import bitstream
from rig.bench.toolchain.images import Manifest
from rig.bench.toolchain.interface import find_toolchain
from rig.bench.toolchain.relay_firmware import RelayFirmware
from rig.errors import InputError
from rig.files import (
    hash_file,
    read_bytes,
    require_replaceable,
    require_writable_directory,
    roll_back_on_failure,
    write_atomically,
)
from rig.progress import track_progress
from rig.relay.loading import RelayReference, load_factory, load_study_and_relays
from rig.settings import Settings
from rig.simulation.study import StudyReference

DEFAULT_OUTPUT_DIRECTORY = Path("build")
_MAX_MANIFEST_BYTES = 1_000_000


def build(
    board: str,
    *,
    out: str | Path = DEFAULT_OUTPUT_DIRECTORY,
    replace: bool = False,
    relay: RelayReference | None = None,
    study: StudyReference | None = None,
    settings: Settings | None = None,
    verilog: bool = False,
    lanes: int | None = None,
    clock_mhz: float | None = None,
) -> Manifest:
    """Write the image and its manifest into the directory `out`.

    `replace` allows overwriting an earlier build whose image still matches its manifest. With `relay`, the
    image contains that C source with `settings`, for the rate and ranges of `study`.
    """
    board, out = board.lower(), Path(out)
    toolchain = find_toolchain(board)
    if out.is_file():
        raise InputError(f"{out}: is a file. --out names the directory for the image and its manifest.")
    if verilog and relay is not None:
        raise InputError("--verilog writes the core that runs tables. Leave out --relay.")
    if not verilog and (lanes, clock_mhz) != (None, None):
        raise InputError(
            "--lanes and --clock-mhz need --verilog. A board's memory and timing fix both values."
        )
    firmware = _load_firmware(board, relay, study, settings)
    stem = bitstream.CORE if verilog else board
    recorded_sha256s = _read_build_checksums(out, stem) if replace else {}
    image_names = recorded_sha256s or [f"{stem}.{suffix}" for suffix in ("bin", "elf", "bit", "v")]
    for name in (f"{stem}.json", *image_names):
        require_replaceable(out / name, recorded_sha256s.get(name, ()))
    require_writable_directory(out)
    with track_progress(f"Building for the {board}"), TemporaryDirectory() as temporary_name:
        build_directory = Path(temporary_name)
        if firmware:
            manifest = firmware.write_image(build_directory)
        elif verilog:
            manifest = bitstream.export_verilog(board, build_directory, lanes, clock_mhz)
        else:
            manifest = toolchain.build_image(board, build_directory)
        with roll_back_on_failure():
            for name in (*manifest.file_checksums, f"{stem}.json"):
                content = (build_directory / name).read_bytes()
                write_atomically(out / name, content, recorded_sha256s.get(name, ()))
    return manifest


def _load_firmware(
    board: str, relay: RelayReference | None, study: StudyReference | None, settings: Settings | None
) -> RelayFirmware | None:
    """Return the firmware that contains `relay`; None for the image that takes tables."""
    if relay is None:
        if study is not None or settings:
            raise InputError("--study and --set need --relay. A table is uploaded when a run starts.")
        return None
    factory = load_factory(relay)
    _, (loaded_relay,) = load_study_and_relays(study or factory.default_study, [factory], settings)
    assert loaded_relay
    firmware = find_firmware(loaded_relay)
    if firmware is None:
        raise InputError(
            f"--relay: only C source can be built into an image. Test the {loaded_relay.kind} "
            f"{loaded_relay.name} with `rig run --bench {loaded_relay.default_bench}`."
        )
    if board != firmware.board:
        raise InputError(f"{board}: cannot run a C relay. Give the board {firmware.board}.")
    if study is None:
        raise InputError(
            "--relay needs --study, whose [acquisition] fixes the image's sample rate and ranges."
        )
    return dataclasses.replace(firmware, embeds_settings=True)


def _read_build_checksums(directory: Path, stem: str) -> dict[str, list[str]]:
    """Return the hashes of an earlier build's files by name; none unless STEM.json is rig's manifest."""
    manifest_name = f"{stem}.json"
    try:
        manifest = Manifest.model_validate_json(read_bytes(directory / manifest_name, _MAX_MANIFEST_BYTES))
    except ValueError:
        return {}
    checksums = manifest.file_checksums | {manifest_name: hash_file(directory / manifest_name)}
    return {name: [sha256] for name, sha256 in checksums.items()}
