"""The public Python API: its reference page and its types."""

import annotationlib
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from pydantic import TypeAdapter

import rig
from rig import results
from rig.cli import build_application

REFERENCE_PAGE = Path(__file__).parents[1] / "docs" / "api.md"


def format_signature(name, function):
    """Return the parameters of `function` with their defaults, and its return type."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(
            annotation=parameter.empty,
            default=str(parameter.default) if isinstance(parameter.default, Path) else parameter.default,
        )
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)} -> {signature.return_annotation}"


def test_reference_page_gives_the_signature_of_every_public_function():
    page = REFERENCE_PAGE.read_text("utf-8")
    documented = {
        " ".join(text.split()) for text in re.findall(r"```python\n(rig\.\w+\([^`]*->[^`]*)```", page)
    }
    functions = {name: getattr(rig, name) for name in rig.__all__ if inspect.isfunction(getattr(rig, name))}
    assert documented == {format_signature(f"rig.{name}", function) for name, function in functions.items()}


def test_reference_page_lists_every_public_class_and_only_members_that_exist():
    rows = dict(
        re.findall(r"^\| `rig\.([A-Z]\w+)` \|[^|]*\|(.*)\|$", REFERENCE_PAGE.read_text("utf-8"), re.M)
    )
    assert set(rows) == {name for name in rig.__all__ if inspect.isclass(getattr(rig, name))}
    for name, text in rows.items():
        public_class = getattr(rig, name)
        fields = {
            field
            for base in public_class.__mro__
            for field in annotationlib.get_annotations(base, format=annotationlib.Format.STRING)
        }
        assert set(re.findall(r"`(\w+)", text)) <= {*dir(public_class), *fields}, name


def test_every_command_is_a_public_function():
    assert {command.name for command in build_application().registered_commands} <= set(rig.__all__)


@pytest.mark.parametrize(("name", "type_name"), [("run", "RunKeywords"), ("qualify", "QualifyKeywords")])
def test_overloads_accept_every_keyword(name, type_name):
    parameters = inspect.signature(
        getattr(rig, name), annotation_format=annotationlib.Format.STRING
    ).parameters
    keywords = {name for name, parameter in parameters.items() if parameter.kind == parameter.KEYWORD_ONLY}
    declared = getattr(import_module(f"rig.commands.{name}"), type_name).__optional_keys__
    assert declared == keywords - {"dry_run"}


def test_results_have_exactly_their_declared_keys(tmp_path):
    options = {"bench": "reference", "shots": 4}
    run = rig.run("line-tap", "overcurrent", out=tmp_path / "run", report=False, **options)
    for result_type, result in (
        (results.Verification, rig.verify(run)),
        (results.Comparison, rig.compare(run, run)),
        (results.BenchCheck, rig.check("reference")),
        (results.RunEstimate, rig.run("line-tap", "overcurrent", dry_run=True, **options)),
    ):
        TypeAdapter(result_type).validate_python(result, extra="forbid")


@pytest.mark.slow
def test_verbose_option_logs_each_step(tmp_path):
    arguments = [
        "run",
        "line-tap",
        "--table",
        "overcurrent",
        "--bench",
        "reference",
        "--shots",
        "2",
        "--json",
    ]
    process = subprocess.run(
        [sys.executable, "-m", "rig", *arguments, "-v"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "rig.campaign.execution: relay: overcurrent on reference" in process.stderr
    assert process.stdout.startswith("{")


@pytest.mark.slow
def test_strict_mypy_accepts_correct_use_and_rejects_misspellings(need, tmp_path):
    need(module="mypy")
    (tmp_path / "program.py").write_text(
        "import rig\n"
        "verdict: str = rig.run('line-tap', 'mho', shots=5).verdict\n"
        "shot_count: int = rig.qualify('line-tap', dry_run=True)['shots']\n"
        "rig.run('line-tap', 'mho').verdikt\n"
        "rig.run('line-tap', 'mho', shoots=5)\n"
        "rig.qualifi('line-tap')\n"
        "rig.verify('run')['intakt']\n"
    )
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    locations = set(re.findall(r"^(.*?:\d+): error", process.stdout, re.M))
    assert locations == {f"program.py:{line}" for line in range(4, 8)}
