"""The error of a missing extra gives a command that installs it from the source of this installation."""

import json
from importlib.metadata import Distribution, PackageNotFoundError

import pytest

from rig.errors import InputError, require_extra

CLONE_COMMAND = 'In your clone of rig, run: pip install ".[fpga]"'


@pytest.mark.parametrize(
    ("direct_url", "expected_command"),
    [
        (
            {"url": "file:///wheels/relay_rig-0.1.0-py3-none-any.whl", "archive_info": {}},
            'Run: pip install "relay-rig[fpga] @ file:///wheels/relay_rig-0.1.0-py3-none-any.whl"',
        ),
        (
            {"url": "file:///repositories/rig", "vcs_info": {"vcs": "git", "commit_id": "701bc86"}},
            'Run: pip install "relay-rig[fpga] @ git+file:///repositories/rig@701bc86"',
        ),
        ({"url": "file:///clone", "dir_info": {}}, CLONE_COMMAND),
        ({"url": "file:///clone", "dir_info": {"editable": True}}, CLONE_COMMAND),
        (None, 'Run: pip install "relay-rig[fpga]"'),
    ],
    ids=["wheel", "git", "clone", "editable", "index"],
)
def test_missing_extra_names_the_installation_source(tmp_path, monkeypatch, direct_url, expected_command):
    if direct_url:
        (tmp_path / "direct_url.json").write_text(json.dumps(direct_url))
    monkeypatch.setattr("importlib.metadata.distribution", lambda _: Distribution.at(tmp_path))
    with pytest.raises(InputError) as error:
        require_extra("absent_module", "fpga", "The FPGA target")
    assert str(error.value) == f'The FPGA target needs the "fpga" extra. {expected_command}'


def test_missing_extra_names_the_clone_if_rig_is_not_installed(monkeypatch):
    def raise_not_found(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("importlib.metadata.distribution", raise_not_found)
    with pytest.raises(InputError) as error:
        require_extra("absent_module", "fpga", "The FPGA target")
    assert str(error.value).endswith(CLONE_COMMAND)
