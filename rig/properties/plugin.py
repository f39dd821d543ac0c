"""The pytest plugin. pytest loads it in every run, so it imports nothing until a test asks for the bench."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from rig.properties.assertions import TestBench


def pytest_addoption(parser: pytest.Parser) -> None:
    group, bench = parser.getgroup("rig", "protection relay test rig"), "A bench file, or a shipped name."
    group.addoption("--rig-bench", metavar="BENCH", help=bench)
    group.addoption("--rig-arm", action="store_true", help="Allow physical outputs to be switched on.")
    parser.addini("rig_bench", f"{bench} A file is found from the directory of this one.")


@pytest.fixture(scope="session")
def rig_bench(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[TestBench]:
    """The open bench of --rig-bench. It is shared by all tests, and its outputs go off after the last."""
    from rig.bench.catalogue import load_bench
    from rig.bench.ownership import create_lock
    from rig.errors import Error
    from rig.properties.assertions import TestBench

    name, configured = pytestconfig.getoption("rig_bench"), pytestconfig.getini("rig_bench")
    if not name and configured:
        relative_path = (
            pytestconfig.inipath.parent if pytestconfig.inipath else pytestconfig.rootpath
        ) / configured
        name = relative_path if relative_path.is_file() else configured
    if not name:
        pytest.fail("This test needs a bench. Give one, as in --rig-bench virtual-mcu.", pytrace=False)
    with ExitStack() as stack:
        try:
            description = load_bench(name)
            if hasattr(pytestconfig, "workerinput") and not description.parallel:
                # pytest-xdist workers take turns: each waits until the previous one has closed the bench.
                stack.enter_context(create_lock(f"pytest-xdist:{description.text}"))
            bench = stack.enter_context(description.open(arm=pytestconfig.getoption("rig_arm")))
        except Error as error:
            raise pytest.fail.Exception(str(error).replace("--arm", "--rig-arm"), pytrace=False) from None
        yield TestBench(bench, lambda: tmp_path_factory.mktemp("rig-views"))
