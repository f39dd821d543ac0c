import pytest

import rig
from rig.shipped import MODELS
from rig.simulation.study import load_study
from rig.training.training_data import build_study_features

SMALL_LEARNER_TOML = """
[features]
sets = ["line"]

[learner]
events = 300
validation_events = 200
rows = 3000
mining_rounds = 0
parameters = { trees = 15 }
aim = { d = 0.98, f = 0.02 }

[criteria]
d_min = 0.8
"""


@pytest.fixture(scope="session")
def small_study(tmp_path_factory):
    """The tapped line, with a learner that takes a fraction of a second."""
    network = (MODELS / "line-tap.toml").read_text(encoding="utf-8").partition("\n[features]")[0]
    path = tmp_path_factory.mktemp("study") / "small.toml"
    path.write_text(network + SMALL_LEARNER_TOML, encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def line_features(small_study):
    return build_study_features(load_study(small_study))


@pytest.fixture(scope="session")
def small_table(small_study):
    return rig.train(small_study)
