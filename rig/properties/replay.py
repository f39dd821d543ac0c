"""The command line and the pytest module that play one saved case again."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig.settings import Settings

_TEST_TEMPLATE = '''"""Replays a case that `rig stress` saved. Run pytest where that search was run."""

import rig


def test_saved_case(pytestconfig):
    result = rig.stress(
{arguments}        arm=pytestconfig.getoption("rig_arm"),
    )
    failures = [f"{{failure['property']}}: {{failure['finding']}}" for failure in result["failures"]]
    assert not failures, failures[0]
    assert result["verdict"] == "pass", result["families"]
'''


def join_arguments(arguments: Sequence[str]) -> str:
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


@dataclass(frozen=True)
class ReplayCall:
    """The arguments of `rig.stress` that select what is tested. Each may be a path or a Python object."""

    study: Any
    bench: str | Path
    table: Any
    relay: Any
    firmware: str | Path | None
    settings: Settings | None
    arm: bool

    def format_command(self, case_path: Path) -> str:
        """Return the command that replays `case_path`, with a placeholder for each Python object."""
        arguments = ["rig", "stress", str(self.study), "--bench", str(self.bench), *["--arm"] * self.arm]
        for option, values in self._list_options().items():
            for value in values:
                arguments += [f"--{option}", str(value) if isinstance(value, str | Path) else option.upper()]
        for name, value in (self.settings or {}).items():
            arguments += ["--set", f"{name}={value}"]
        return join_arguments([*arguments, "--replay", str(case_path)])

    def generate_test(self, case_path: Path) -> str | None:
        """Return a pytest module that replays `case_path`; None if that needs a Python object."""
        options = {
            "study": [self.study],
            "bench": [self.bench],
            **self._list_options(),
            "replay": [case_path],
        }
        if not all(isinstance(value, str | Path) for values in options.values() for value in values):
            return None
        keywords: dict[str, Any] = {
            name: str(values[0]) if len(values) == 1 else list(map(str, values))
            for name, values in options.items()
        }
        if self.settings:
            keywords["settings"] = {
                str(name): value if type(value) in (int, str) else float(value)
                for name, value in self.settings.items()
            }
        return _TEST_TEMPLATE.format(
            arguments="".join(f"        {name}={value!r},\n" for name, value in keywords.items())
        )

    def _list_options(self) -> dict[str, list[Any]]:
        options = {"table": self.table, "relay": self.relay, "firmware": self.firmware}
        return {
            name: list(value) if isinstance(value, list | tuple) else [value]
            for name, value in options.items()
            if value is not None
        }
