"""Input is validated before training, and a trained table survives every later failure."""

import errno
from contextlib import contextmanager
from importlib import import_module

import pytest

import rig
from rig.bench.reference import ReferenceBench
from rig.errors import InputError, RigError
from rig.relay.table import Table
from rig.shipped import MODELS
from rig.training.pipeline import TrainingResult

qualify_module = import_module("rig.commands.qualify")
train_module = import_module("rig.commands.train")


@pytest.fixture
def trained_tables(monkeypatch, tmp_path):
    """Replace training with the shipped table, and return the list of tables handed out."""
    tables = []

    def train_table(study, **options):
        tables.append(rig.load_table("line-tap"))
        return TrainingResult(tables[-1], {})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rig.training.pipeline.train_table", train_table)
    monkeypatch.setattr(train_module, "train_table", train_table)
    monkeypatch.setattr("rig.training.baseline.build_baseline_table", lambda *_, **__: None)
    monkeypatch.setattr(qualify_module, "publish_run", lambda *_: None)
    return tables


@contextmanager
def patch_bench_load(monkeypatch, should_reject):
    """Make the reference bench reject each table for which `should_reject` is true."""
    load = ReferenceBench.load

    def load_or_reject(self, table):
        if should_reject(table):
            raise InputError("The device rejects the table.")
        return load(self, table if isinstance(table, Table) else rig.load_table("mho"))

    with monkeypatch.context() as patch:
        patch.setattr(ReferenceBench, "load", load_or_reject)
        yield


def test_table_that_the_bench_rejects_is_kept_and_reused(trained_tables, monkeypatch, tmp_path):
    options = {"bench": "reference", "shots": 5, "out": "run"}
    with (
        patch_bench_load(monkeypatch, lambda relay: not isinstance(relay, Table) or len(relay.image) > 2000),
        pytest.raises(InputError, match="trained table is kept as run"),
    ):
        rig.qualify("line-tap", **options)
    (path,) = tmp_path.glob("run/*.table")
    assert Table.read(path).sha256 == trained_tables[0].sha256

    run = rig.qualify("line-tap", resume=True, **options)
    assert [table.sha256 for table in trained_tables] == [run.read_table().sha256]
    assert not path.exists()


def test_device_with_its_own_algorithm_is_rejected_before_training(trained_tables, monkeypatch, tmp_path):
    with (
        patch_bench_load(monkeypatch, lambda relay: isinstance(relay, Table)),
        pytest.raises(InputError, match=r"own algorithm.*rig run"),
    ):
        rig.qualify("line-tap", bench="reference", out="run")
    assert not trained_tables
    assert not list(tmp_path.iterdir())


def test_invalid_baseline_is_rejected_before_training(monkeypatch, tmp_path):
    monkeypatch.setattr("rig.training.pipeline.train_table", lambda *_, **__: pytest.fail("trained"))
    text = (MODELS / "line-tap.toml").read_text("utf-8").replace('relay = "', 'relay = "unknown-')
    (tmp_path / "study.toml").write_text(text, "utf-8")
    with pytest.raises(InputError, match="unknown-"):
        rig.qualify(tmp_path / "study.toml", bench="reference", out=tmp_path / "run")


def test_unwritable_output_is_rejected_before_training(trained_tables, monkeypatch):
    def deny_access(self, **options):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("pathlib.Path.touch", deny_access)
    with pytest.raises(InputError, match="cannot be written: Permission denied"):
        rig.train("line-tap", out="locked/a.table")
    assert not trained_tables


def test_table_is_saved_elsewhere_if_its_path_is_taken_during_training(trained_tables, monkeypatch, tmp_path):
    train_table = train_module.train_table

    def train_and_occupy_path(study, **options):
        (tmp_path / "a.table").write_text("mine")
        return train_table(study)

    monkeypatch.setattr(train_module, "train_table", train_and_occupy_path)
    with pytest.raises(InputError, match=r"kept as line-tap-recovered\.table"):
        rig.train("line-tap", out="a.table")
    assert (tmp_path / "a.table").read_text() == "mine"
    assert Table.read("line-tap-recovered.table").sha256 == trained_tables[0].sha256


def test_table_is_kept_if_its_card_fails(trained_tables, monkeypatch):
    def fail(table):
        raise RigError("The card cannot be rendered.")

    monkeypatch.setattr(train_module, "render_card_markdown", fail)
    with pytest.raises(RigError, match=r"kept as a\.table"):
        rig.train("line-tap", out="a.table")
    assert Table.read("a.table").sha256 == trained_tables[0].sha256
