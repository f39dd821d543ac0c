"""The firmware's trees beside other Cortex-M4 engines, its deadline, and the speed of `virtual-mcu`."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import rig
from benchmarks import Row, _cortex_m4, select_size
from rig.bench.catalogue import load_bench
from rig.properties.tables import build_table
from rig.relay.boards.nucleo import TABLE_BYTES, Nucleo, count_tree_instructions
from rig.relay.feature_builder import build_features
from rig.relay.features import FeatureSet
from rig.relay.table import FeatureChoice, SettingGroup, Table
from rig.shipped import MODELS
from rig.simulation.study import Study, list_shipped_studies, load_study
from rig.training.papers import transformer
from rig.training.training_data import sample_study_events
from rig.training.windows import ClassSet

TRAINING_ROWS, TEST_ROWS = select_size((4000, 2000), smoke=(100, 40))
SEED, SHOTS = 1, select_size(300, smoke=3)
PAPER_TREES, PAPER_EVENTS = select_size((transformer.TREE_COUNT, 600), smoke=(10, 100))
CONVENTIONAL_RELAYS = ("overcurrent", "mho", "quadrilateral", "differential")
_FEATURE_STORE_INSTRUCTIONS = 4
Data = tuple[NDArray[np.int16], NDArray[Any]]


def build_feature_set(study: Study, name: str) -> FeatureSet:
    return build_features(FeatureChoice(sets=(name,)), study.acquisition, study.settings, study.name)


def build_model_table(features: FeatureSet, model: Any) -> Table:
    """Compile `model` to a table that computes all of `features`, including unused ones."""
    ensemble = rig.compile_trees(model, steps=np.ones(len(features.features))).ensemble
    return build_table(features.program, [SettingGroup(ensemble)], features.settling_samples)


def generate_synthetic_rows(seed: int) -> Data:
    X, y = make_classification(TRAINING_ROWS + TEST_ROWS, 22, n_informative=10, random_state=seed)
    return np.rint(X * 1000).astype(np.int16), y


def generate_relay_rows(seed: int) -> Data:
    """Return the line paper's 22 features and labels, at one sample after inception per event."""
    study, count = load_study("line-tap-full"), TRAINING_ROWS + TEST_ROWS
    features = build_feature_set(study, "line-paper")
    random, rows, labels = np.random.default_rng(seed), [], []
    for events in study.events("train", seed, count).batches(range(count)):
        values = features.compute_values(features.acquisition.sample_events(events).codes)
        inception_indices = np.ceil(np.nan_to_num(events.inception_s) * features.acquisition.rate_hz).astype(
            int
        )
        rows.append(values[np.arange(len(events)), random.integers(inception_indices, values.shape[1])])
        labels.append(events.must_trip)
    return np.concatenate(rows), np.concatenate(labels).astype(int)


def create_models(seed: int) -> dict[str, Any]:
    return {
        "forest 100 x 9": RandomForestClassifier(100, max_depth=9, random_state=seed),
        "boosting 100 x 7": GradientBoostingClassifier(max_depth=7, random_state=seed),
    }


def build_transformer_paper_tables(study: Study, features: FeatureSet) -> dict[str, Table]:
    """Train the transformer paper's ensembles on its case count, since unpruned trees grow with it."""
    classes = ClassSet(study.conditions, study.trip_conditions)
    batches = sample_study_events(study, "train", SEED, PAPER_EVENTS, features.acquisition)
    rows = transformer._extract_windows(batches, features, classes)[transformer.WINDOW_LENGTHS[0]]
    indices_by_class = (
        np.flatnonzero(rows.labels == k)[: transformer.PUBLISHED_CASES_PER_CLASS]
        for k in range(len(classes.names))
    )
    rows = rows[np.concatenate(list(indices_by_class))]
    models = {
        f"forest of {PAPER_TREES}": RandomForestClassifier(PAPER_TREES, random_state=SEED),
        f"{PAPER_TREES} x 5 stumps": GradientBoostingClassifier(
            n_estimators=PAPER_TREES, max_depth=1, random_state=SEED
        ),
    }
    return {
        name: build_model_table(features, model.fit(rows.values, rows.labels))
        for name, model in models.items()
    }


def measure_engines(name: str, model: Any, rows: NDArray[np.int16]) -> Iterator[Row]:
    ensemble, expected = rig.compile_trees(model, rows).ensemble, model.predict(rows)
    runs = {
        "rig": partial(_cortex_m4.run_rig, ensemble, rows),
        "loadable": partial(_cortex_m4.run_emlearn, model, rows, "loadable"),
        "emlearn inline": partial(_cortex_m4.run_emlearn, model, rows, "inline"),
    }
    # Neither takes scikit-learn's boosted classifier.
    if isinstance(model, RandomForestClassifier):
        runs["micromlgen"] = partial(_cortex_m4.run_micromlgen, model, rows)
        runs["m2cgen"] = partial(_cortex_m4.run_m2cgen, model, rows)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = dict(zip(runs, pool.map(lambda run: run(), runs.values()), strict=True))
    for engine, result in results.items():
        # Hard votes differ a little from scikit-learn's averaged probabilities.
        assert (result.classes == expected).mean() > (0.999 if engine == "rig" else 0.95), engine
    rig_result, loadable = results.pop("rig"), results.pop("loadable")
    mean, peer_mean = rig_result.instructions.mean(), loadable.instructions.mean()
    # rig's figure is a bound for any input; the peer's is only the maximum observed.
    worst = count_tree_instructions(ensemble, _cortex_m4.THREADED_CODE_BYTES)
    worst += _FEATURE_STORE_INSTRUCTIONS * rows.shape[1]
    assert rig_result.instructions.max() <= worst
    peer_worst = loadable.instructions.max()
    fastest = min(results, key=lambda engine: results[engine].instructions.mean())
    compiled_mean = results[fastest].instructions.mean()

    def build_row(metric: str, *, value: float, peer: float, target: str, met: bool) -> Row:
        return Row(f"Cortex-M4, {name}, {metric}", float(value), float(peer), target, bool(met))

    yield build_row(
        "mean, instructions",
        value=mean,
        peer=peer_mean,
        target=">= 3 x fewer than emlearn loadable",
        met=3 * mean <= peer_mean,
    )
    yield build_row(
        "worst, instructions",
        value=worst,
        peer=peer_worst,
        target=">= 2 x fewer than emlearn loadable",
        met=2 * worst <= peer_worst,
    )
    yield build_row(
        "code and table, bytes",
        value=rig_result.size_bytes,
        peer=loadable.size_bytes,
        target="<= 0.8 x emlearn loadable",
        met=rig_result.size_bytes <= 0.8 * loadable.size_bytes,
    )
    yield build_row(
        "mean beside compiled-in models, instructions",
        value=mean,
        peer=compiled_mean,
        target=f">= 1.5 x fewer than the fastest of {', '.join(results)}, which is {fastest}",
        met=1.5 * mean <= compiled_mean,
    )
    compiled_worst = min(result.instructions.max() for result in results.values())
    yield build_row(
        "worst seen beside compiled-in models, instructions",
        value=rig_result.instructions.max(),
        peer=compiled_worst,
        target="no more than the lowest of them",
        met=rig_result.instructions.max() <= compiled_worst,
    )


def measure_transformer_paper_tables() -> Iterator[Row]:
    study = load_study("transformer")
    features = build_feature_set(study, "transformer-samples")
    for name, table in build_transformer_paper_tables(study, features).items():
        size = len(table.image)
        yield Row(f"Nucleo, {name}, 5 classes, bytes", size, None, f"<= {TABLE_BYTES}", size <= TABLE_BYTES)
        percentage = 100 * Nucleo().evaluate_fit(table).busy_s * features.acquisition.rate_hz
        yield Row(
            f"Nucleo, {name}, 5 classes, bound, % of its period",
            percentage,
            None,
            "<= 100",
            percentage <= 100,
        )


def measure_shipped_tables(name: str) -> Iterator[Row]:
    table = rig.load_table(name)
    fit = Nucleo().evaluate_fit(table)
    percentage = 100 * fit.busy_s / fit.period_s
    yield Row(
        f"Whole sample on the Nucleo, {name}, bound, % of its period",
        percentage,
        None,
        "<= 50",
        percentage <= 50,
    )
    if name not in list_shipped_studies():
        return
    source, played_s = load_study(name).events("test", SEED, SHOTS), 0.0
    with load_bench("virtual-mcu").open() as bench:
        bench.load(table)
        list(bench.play(next(source.batches([0]))))  # Compiling is not part of the rate.
        start_s = time.process_time()
        for events in source.batches(range(SHOTS)):
            # A shot ends at its trip, and only what was played counts.
            played_s += sum(r.trip.at_s if r.trip else events.duration_s for r in bench.play(events))
        rate = played_s / (time.process_time() - start_s)
    yield Row(f"virtual-mcu with simulation, {name}, x real time a core", rate, None, ">= 5", rate >= 5)


def measure() -> Iterator[Row]:
    for data, generate_rows in (("synthetic", generate_synthetic_rows), ("tapped line", generate_relay_rows)):
        X, y = generate_rows(SEED)
        for name, model in create_models(SEED).items():
            model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
            yield from measure_engines(f"{name}, {data}", model, X[TRAINING_ROWS:])
    yield from measure_transformer_paper_tables()
    for name in (*sorted(path.stem for path in MODELS.glob("*.table")), *CONVENTIONAL_RELAYS):
        yield from measure_shipped_tables(name)
