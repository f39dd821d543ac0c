"""The commands that only read a run or a table do not import the libraries that take longest to load."""

import subprocess
import sys

import rig

SLOW_MODULES = {"numba", "matplotlib", "sklearn", "scipy.sparse", "rig.simulation.study"}
SCRIPT = """
import sys, rig
rig.verify(sys.argv[1]), rig.inspect(sys.argv[1]), rig.inspect(sys.argv[1], shot=3)
rig.inspect("line-tap"), rig.inspect("mho")
print(*sys.modules)
"""


def test_verify_and_inspect_omit_slow_imports(tmp_path):
    rig.run("line-tap", "mho", bench="reference", shots=20, out=tmp_path / "run", report=False)
    modules = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / "run"], text=True).split()
    assert "rig.reporting.table_view" in modules
    assert not SLOW_MODULES.intersection(modules)
