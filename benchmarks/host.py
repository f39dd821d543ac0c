"""A table on the host beside scikit-learn's predict."""

import time
import timeit
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from threadpoolctl import threadpool_limits

import rig
from benchmarks import Row, select_size

BATCH_ROWS = select_size(20_000, smoke=2000)
TRAINING_ROWS = select_size(4000, smoke=200)
REPEAT_COUNT = select_size(5, smoke=1)


def _cpu_seconds(predict: Callable[[np.ndarray], object], batches: list[np.ndarray]) -> float:
    def work() -> None:
        for rows in batches:
            predict(rows)

    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=REPEAT_COUNT))


def measure() -> Iterator[Row]:
    X, y = make_classification(TRAINING_ROWS + BATCH_ROWS, 22, n_informative=10, flip_y=0.02, random_state=0)
    X = np.rint(X * 1000)
    for name, model in (
        ("forest 100 x 9", RandomForestClassifier(100, max_depth=9, random_state=0)),
        ("boosting 100 x 7", GradientBoostingClassifier(max_depth=7, max_features=5, random_state=0)),
    ):
        trees = rig.compile_trees(model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS]), X[:TRAINING_ROWS])
        unseen = X[TRAINING_ROWS:]
        assert (trees.predict(unseen) == model.predict(unseen)).mean() > 0.999
        for how, size, count, target in (("one batch", BATCH_ROWS, 1, 3), ("one row at a time", 1, 200, 50)):
            # Each library gets the type that it works in, and every call gets other rows.
            with threadpool_limits(1):
                ours, peer = (
                    size * count / _cpu_seconds(predict, np.split(rows[: size * count], count))
                    for predict, rows in ((trees.predict, unseen), (model.predict, unseen.astype(np.float32)))
                )
            label = f"Table on the host, {name}, {how}, rows/s"
            yield Row(label, ours, peer, f">= {target} x scikit-learn", ours >= target * peer)
