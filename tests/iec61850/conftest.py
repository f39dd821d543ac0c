import pytest


@pytest.fixture(autouse=True)
def _require_extra(need):
    need(module="open61850")


@pytest.fixture
def write_bench(tmp_path):
    """`write_bench(text)` returns the path of a bench file."""

    def write(text):
        path = tmp_path / "bench.toml"
        path.write_text(text)
        return path

    return write
