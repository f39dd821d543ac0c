"""`rig init`: write a study, a bench and optionally a relay with its tests, as templates."""

from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from rig.bench.catalogue import load_bench
from rig.errors import InputError
from rig.files import require_new_file, roll_back_on_failure, write_atomically
from rig.shipped import EXAMPLES, MODELS


class _RelayTemplate(NamedTuple):
    file_name: str
    #: None for the commented example bench.
    bench: str | None


_EXAMPLE_DIRECTORY = EXAMPLES / "distance"
_RELAY_TEMPLATES = {
    "python": _RelayTemplate("my_relay.py", "reference"),
    "c": _RelayTemplate("my_relay.c", None),
}
_PYTEST_CONFIGURATION = b"""\
[pytest]
# The bench of the rig_bench fixture. `pytest --rig-bench NAME` selects another.
rig_bench = bench.toml
"""

_STUDY_HEADER = """\
# Your own study, created as a copy of {study}. Edit it, then run:
#
#   rig qualify study.toml --bench bench.toml
#
# Wherever the network takes a number it also takes
#   a distribution:  {{ uniform = [8, 20] }}, {{ log_uniform = [0.01, 5] }}, {{ choice = [1, 2] }}
#   or arithmetic over settings and parameters, in quotes:  "125 * load_pu"
#
# [settings]      values that --set NAME=VALUE can change
# [parameters]    drawn once for each event, and logged with each shot
# [network]       sources, lines, transformers, loads, breakers, CTs and VTs, joined at named buses
# [kinds]         faults and switching events, their frequency, and the expected condition
# [acquisition]   the relay's sampling, and the primary peak value at which each input clips
# [measuring_chain]  spikes, skew, offsets and other errors, which apply by default
# [features]      the quantities that the trees may test
# [learner]       the model type and training parameters
# [baseline]      the conventional relay that is tested for comparison
# [criteria]      the limits for a pass
#
# These values do not scale with the network. For another voltage, rating or length, also check
#   full_scale in [acquisition], and each meter's noise_rms
#   numbers inside expressions, such as a voltage or an impedance
#   the settings in [baseline], of which tuning changes only some: `rig inspect RELAY` lists them
#   the aim in [learner], and the note that every report repeats

"""


def init(
    folder: str | Path = ".", *, study: str | None = None, bench: str | None = None, relay: str | None = None
) -> tuple[Path, ...]:
    """Write `study.toml` and `bench.toml` into `folder`, as copies of the shipped `study` and `bench`.

    With `relay`, "python" or "c", also write a relay in that language and its tests. The default study is
    then one that the relay passes. Return the paths: the study, the bench, and any relay and test files.
    """
    template = _find_relay_template(relay) if relay else None
    uses_example_study = template and study is None
    bench = bench or (template.bench if template else None)
    study_content = (
        (_EXAMPLE_DIRECTORY / "study.toml").read_bytes()
        if uses_example_study
        else _read_shipped_study(study or "line-tap")
    )
    return write_project_files(
        Path(folder), study_content, bench, _read_relay_files(template) if template else {}
    )


def write_project_files(
    directory: Path, study_content: bytes, bench: str | None, other_files: dict[str, bytes]
) -> tuple[Path, ...]:
    """Write `study.toml`, a copy of `bench` as `bench.toml`, and `other_files`: all of them, or none."""
    if directory.is_file():
        raise InputError(f"{directory}: is a file. Give a directory.")
    contents = {
        "study.toml": study_content,
        "bench.toml": (
            load_bench(bench).text.encode()
            if bench
            else files("rig.commands").joinpath("example_bench.toml").read_bytes()
        ),
        **other_files,
    }
    paths = tuple(directory / name for name in contents)
    for path in paths:
        require_new_file(path)
    with roll_back_on_failure():
        for path, content in zip(paths, contents.values(), strict=True):
            write_atomically(path, content)
    return paths


def _read_shipped_study(study: str) -> bytes:
    shipped_paths = {path.stem: path for path in sorted(MODELS.glob("*.toml"))}
    if study not in shipped_paths:
        raise InputError(f"There is no shipped study {study!r}. There are {', '.join(shipped_paths)}.")
    # The extra studies are shipped networks, which would contradict the edited one.
    lines = shipped_paths[study].read_bytes().splitlines(keepends=True)
    own_lines = (line for line in lines if not line.startswith(b"extra_studies"))
    return _STUDY_HEADER.format(study=study).encode() + b"".join(own_lines)


def _find_relay_template(language: str) -> _RelayTemplate:
    if language.lower() not in _RELAY_TEMPLATES:
        raise InputError(f"--relay {language}: give the language, {' or '.join(_RELAY_TEMPLATES)}.")
    return _RELAY_TEMPLATES[language.lower()]


def _read_relay_files(template: _RelayTemplate) -> dict[str, bytes]:
    tests = (_EXAMPLE_DIRECTORY / "test_my_relay.py").read_bytes()
    return {
        template.file_name: (_EXAMPLE_DIRECTORY / template.file_name).read_bytes(),
        "test_my_relay.py": tests.replace(b"my_relay.c", template.file_name.encode()),
        "pytest.ini": _PYTEST_CONFIGURATION,
    }
