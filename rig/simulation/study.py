"""A study: a network, its events, and how a relay for it is sampled, trained and evaluated."""

import hashlib
import json
import math
import tomllib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from rig.errors import InputError
from rig.events import Events
from rig.files import read_toml, validate_model
from rig.reprs import format_summary
from rig.settings import Settings, apply_overrides
from rig.shipped import MODELS
from rig.simulation.acquisition import AcquisitionRule
from rig.simulation.batch import simulate_batch
from rig.simulation.feedback import list_control_outputs
from rig.simulation.kinds import Kind
from rig.simulation.measuring_chain import MeasuringChain, is_stored_without_chain, read_measuring_chain
from rig.simulation.parameters import (
    SPLITS,
    Choice,
    compute_event_keys,
    draw_uniform,
    evaluate_constant,
)
from rig.simulation.study_file import (
    DEFAULT_SETTINGS,
    StudyFile,
    compute_min_inception_ms,
    read_kinds,
    read_ratios,
    sample_expectations,
    validate_kinds,
)
from rig.simulation.study_text import StudyText, convert_dict_to_text

#: A multiple of most relays' samples a cycle, and fine enough for saturation.
FINE_SAMPLES_PER_CYCLE = 240
MAX_RECORD_MS = 60_000
MAX_RATE_HZ = 1_000_000
MAX_EVENT_VALUES = 50_000_000
_SUITES_DIRECTORY = MODELS / "suites"
_MAX_BATCH_VALUES = 8_000_000
#: Incremented whenever the waveforms of the same study, seed and event number change.
_SOLVER_VERSION = 1


@dataclass(frozen=True)
class Study:
    name: str
    #: The name or path that prefixes its error messages.
    location: str
    text: str = field(repr=False)
    settings: Settings
    channels: tuple[str, ...]
    #: The class labels. The first is the healthy one, which also holds before inception.
    conditions: tuple[str, ...]
    trip_conditions: tuple[str, ...]
    kinds: Mapping[str, Kind] = field(repr=False)
    _acquisition: AcquisitionRule | None
    #: A caveat that model cards and reports repeat.
    note: str
    limit_ms: float
    features: Mapping[str, Any]
    learner: Mapping[str, Any]
    baseline: Mapping[str, Any]
    criteria: Mapping[str, Any]
    #: A hash of every section of the file that affects the events.
    digest: str
    #: None if the study disables it, as a type test does by default.
    measuring_chain: MeasuringChain | None = None
    #: By channel, the CT or VT ratio that an export states in place of its element's. It changes no event.
    ratios: Mapping[str, float] = field(default_factory=dict)
    #: Whether `location` names a file or a shipped study.
    has_file: bool = True
    #: `acquisition.bits`, if the file sets it.
    stated_adc_bits: int | None = None

    def __repr__(self) -> str:
        values = {"name": self.name, "kinds": ", ".join(self.kinds), "channels": ", ".join(self.channels)}
        return format_summary("Study", values | dict(self.settings))

    def _repr_html_(self) -> str:
        from rig.reporting.notebook import render_study_fragment

        return render_study_fragment(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the study's file with its present settings, to edit and pass as a study."""
        content = tomllib.loads(self.text)
        stated = content.get("settings", {})
        content["settings"] = dict(self.settings)
        # An expression is kept, so that it follows later changes of the settings in it.
        if isinstance(rule := stated.get("record_ms"), str) and self.settings[
            "record_ms"
        ] == evaluate_constant(rule, self.settings, self.location):
            content["settings"]["record_ms"] = rule
        if self.measuring_chain is None:
            content["measuring_chain"] = {"enabled": False}
        return content

    @property
    def has_acquisition(self) -> bool:
        return self._acquisition is not None

    @property
    def acquisition(self) -> AcquisitionRule:
        if self._acquisition is None:
            raise InputError(
                f"{self.location}: has no [acquisition], so it can test a relay but not train one."
            )
        return self._acquisition

    @cached_property
    def control_outputs(self) -> tuple[str, ...]:
        """The relay outputs that operate a breaker. With any, the study is a closed loop."""
        return tuple(
            dict.fromkeys(name for kind in self.kinds.values() for name in list_control_outputs(kind))
        )

    @property
    def grid_shots(self) -> int:
        """The number of shots of a type test; 0 if the test events are random."""
        return sum(kind.grid.size for kind in self.kinds.values() if kind.grid)

    @property
    def ramps(self) -> dict[str, str]:
        """The quantity of each kind that measures a pick-up value."""
        injections = {name: kind.injection for name, kind in self.kinds.items() if kind.injection}
        return {name: injection.ramp.quantity for name, injection in injections.items() if injection.ramp}

    @property
    def listed_outputs(self) -> tuple[str, ...]:
        """The outputs that the `expect` section of any kind names."""
        return tuple(dict.fromkeys(name for kind in self.kinds.values() for name in kind.outputs.sections))

    def estimate_output_fractions(self) -> dict[tuple[str, str, bool], float]:
        """Return, by (output, kind, must close), the fraction of that kind's events that require it."""
        fractions: dict[tuple[str, str, bool], float] = {}
        for kind in self.kinds.values():
            for name, column in sample_expectations(kind, self.settings, self.limit_ms).items():
                counts = Counter(bool(expectation.windows) for expectation in column if expectation)
                fractions |= {(name, kind.name, key): count / len(column) for key, count in counts.items()}
        return fractions

    @property
    def prefault_ms(self) -> float:
        """The shortest pre-fault time.

        Ramps are excluded: they are timed from where they enter their band.
        """
        timed_kinds = (kind for name, kind in self.kinds.items() if name not in self.ramps)
        return min((compute_min_inception_ms(kind, self.settings) for kind in timed_kinds), default=math.inf)

    @property
    def rate_hz(self) -> float:
        """The default sample rate of the waveforms."""
        return FINE_SAMPLES_PER_CYCLE * float(self.settings["frequency_hz"])

    def events(self, split: str, seed: int, count: int, rate_hz: float | None = None) -> StudyEvents:
        """Return the source of `count` events of `split` and `seed`, sampled at `rate_hz`."""
        if split not in SPLITS:
            raise InputError(f"There is no split {split!r}. There are {', '.join(SPLITS)}.")
        if count < 0:
            raise InputError(f"The number of events cannot be {count}.")
        rate_hz = self.rate_hz if rate_hz is None else float(rate_hz)
        self.compute_sample_count(rate_hz)
        events = StudyEvents(self, split, int(seed), count, rate_hz)
        if not events.random and count > self.grid_shots:
            raise InputError(f"{self.location}: is a type test of {self.grid_shots:,} shots, not {count:,}.")
        if events.random and not any(kind.probability for kind in self.kinds.values()):
            raise InputError(
                f"{self.location}: is a type test. To draw {split} events, give its kinds a share."
            )
        return events

    def realise(
        self,
        kind: str,
        values: Mapping[str, Any],
        *,
        seed: int = 0,
        rate_hz: float | None = None,
        numbers: Sequence[int] | None = None,
    ) -> Events:
        """Simulate events of `kind` with the parameters `values`, each a scalar or one value per event.

        Other parameters are drawn as for the search split's events `numbers`, by default 0, 1, ... Of the
        measuring chain they have only the converter resolution, so that the parameters alone define them.
        """
        if kind not in self.kinds:
            raise InputError(f"{self.location}: has no kind {kind!r}. It has {', '.join(self.kinds)}.")
        selected_kind, fixed_values = self.kinds[kind], {}
        for name, value in values.items():
            if name not in selected_kind.parameters and name not in selected_kind.derived:
                parameter_names = ", ".join([*selected_kind.parameters, *selected_kind.derived])
                raise InputError(
                    f"{selected_kind.location}: has no parameter {name!r}. It has {parameter_names}."
                )
            try:
                fixed_values[name] = np.atleast_1d(
                    np.asarray(value, str if selected_kind.is_text(name) else float)
                )
            except TypeError, ValueError:
                raise InputError(
                    f"{selected_kind.location}: parameter {name}: must be a number, not {value!r}."
                ) from None
        event_count = max(map(len, fixed_values.values()), default=1) if numbers is None else len(numbers)
        if not event_count or any(
            value.shape not in ((1,), (event_count,)) for value in fixed_values.values()
        ):
            raise InputError(
                f"{selected_kind.location}: each parameter needs one value, or one for each event."
            )
        event_numbers = np.arange(event_count) if numbers is None else np.asarray(numbers, np.int64)
        fixed_values = {name: np.broadcast_to(value, event_count) for name, value in fixed_values.items()}
        keys = compute_event_keys("search", seed, event_numbers)
        return simulate_batch(
            self,
            event_numbers,
            keys,
            np.full(event_count, kind),
            fixed_values,
            self.rate_hz if rate_hz is None else rate_hz,
            has_effects=False,
        )

    def compute_sample_count(self, rate_hz: float) -> int:
        """Return the samples per record at `rate_hz`. Raise InputError beyond the size limits."""
        if not 100 <= rate_hz <= MAX_RATE_HZ:
            raise InputError(f"The rate must be from 100 to {MAX_RATE_HZ:,} Hz, not {rate_hz:g}.")
        sample_count = math.ceil(float(self.settings["record_ms"]) * rate_hz / 1000 - 1e-9)
        if sample_count * len(self.channels) > MAX_EVENT_VALUES:
            raise InputError(
                f"{self.location}: an event would have {sample_count * len(self.channels):,} values, above "
                f"the limit of {MAX_EVENT_VALUES:,}. Lower the rate or record_ms."
            )
        return sample_count


@dataclass(frozen=True)
class StudyEvents:
    """The events of one split and seed, as an `EventSource`."""

    study: Study
    split: str
    seed: int
    count: int
    rate_hz: float

    def __len__(self) -> int:
        return self.count

    @property
    def random(self) -> bool:
        """Whether the events are random. A type test plays its grids, and is random only for training."""
        return not (self.split == "test" and self.study.grid_shots)

    @property
    def to_end(self) -> bool:
        """Whether a shot continues after the trip, which a ramp needs to measure the drop-off."""
        return bool(self.study.ramps)

    def batches(self, numbers: Sequence[int]) -> Iterator[Events]:
        study = self.study
        batch_size = max(
            1, _MAX_BATCH_VALUES // (len(study.channels) * study.compute_sample_count(self.rate_hz))
        )
        batch_size = min(batch_size, 2048)
        if not self.random:
            yield from self._generate_grid_batches(numbers, batch_size)
            return
        probabilities = {name: kind.probability for name, kind in study.kinds.items() if kind.probability > 0}
        kind_distribution = Choice(tuple(probabilities), tuple(probabilities.values()))
        for start in range(0, len(numbers), batch_size):
            event_numbers = np.asarray(numbers[start : start + batch_size], np.int64)
            keys = compute_event_keys(self.split, self.seed, event_numbers)
            yield simulate_batch(
                study,
                event_numbers,
                keys,
                kind_distribution.compute_quantile(draw_uniform(keys, "the kind")),
                {},
                self.rate_hz,
            )

    def _generate_grid_batches(self, numbers: Sequence[int], batch_size: int) -> Iterator[Events]:
        grids = [(name, kind.grid) for name, kind in self.study.kinds.items() if kind.grid]
        grid_offsets = [0, *accumulate(grid.size for _, grid in grids)]
        for next_grid_index, grid_numbers in groupby(
            numbers, lambda number: bisect_right(grid_offsets, number)
        ):
            name, grid = grids[next_grid_index - 1]
            while len(event_numbers := np.fromiter(islice(grid_numbers, batch_size), np.int64)):
                keys, points = (
                    compute_event_keys(self.split, self.seed, event_numbers),
                    grid.get_points(event_numbers - grid_offsets[next_grid_index - 1]),
                )
                yield simulate_batch(
                    self.study, event_numbers, keys, np.full(len(event_numbers), name), points, self.rate_hz
                )

    def get_provenance(self) -> dict[str, Any]:
        grids = {name: list(kind.grid.values) for name, kind in self.study.kinds.items() if kind.grid}
        quiet_kinds = [name for name, kind in self.study.kinds.items() if kind.quiet]
        chain = self.study.measuring_chain
        return {
            **({"measuring_chain": chain.get_provenance()} if chain else {}),
            **({} if self.random else {"grids": grids, "ramps": self.study.ramps, "quiet": quiet_kinds}),
            "study": self.study.name,
            "study_sha256": self.study.digest,
            "solver": _SOLVER_VERSION,
            "settings": dict(self.study.settings),
            "split": self.split,
            "seed": self.seed,
            "count": self.count,
            "rate_hz": self.rate_hz,
        }


def list_shipped_studies() -> list[str]:
    return sorted(path.stem for path in MODELS.glob("*.toml"))


def list_shipped_suites() -> list[str]:
    return sorted(path.stem for path in _SUITES_DIRECTORY.glob("*.toml"))


def find_study_file(name_or_path: str | Path) -> Path:
    """Return the file of a shipped study's name, or else `name_or_path` if that is a file."""
    location = str(name_or_path)
    shipped_directories = dict.fromkeys(list_shipped_studies(), MODELS) | dict.fromkeys(
        list_shipped_suites(), _SUITES_DIRECTORY
    )
    path = (
        shipped_directories[location] / f"{location}.toml"
        if location in shipped_directories
        else Path(name_or_path)
    )
    if not path.exists():
        raise InputError(
            f"{location}: is neither a file nor a shipped study ({', '.join(shipped_directories)})."
        )
    if path.is_dir():
        raise InputError(
            f"{location}: is a directory. Give a study's file, or for records a plan: see `rig scan`."
        )
    return path


#: A shipped name, a file, the content of a file as a dict, or a loaded study.
type StudyReference = str | Path | Mapping[str, Any] | Study | StudyText


def normalize_study[Other](source: Mapping[str, Any] | Study | Other) -> StudyText | Other:
    """Return a dict or a loaded study as its text, and any other `source` as it is."""
    if isinstance(source, Study):
        return replace(convert_dict_to_text(source.to_dict()), name=source.name)
    return convert_dict_to_text(source) if isinstance(source, Mapping) else source


def read_study_text(reference: StudyReference) -> tuple[StudyText, dict[str, Any], Path | None]:
    """Return the text of `reference`, its parsed content, and its path if it is a file."""
    source = normalize_study(reference)
    if isinstance(source, StudyText):
        return source, tomllib.loads(source.text), None
    path = find_study_file(source)
    content = read_toml(path)
    return StudyText(path.stem, path.read_text(encoding="utf-8-sig")), content, path


def load_study(
    name_or_path: StudyReference,
    settings: Settings | None = None,
    *,
    measuring_chain: bool = True,
    ignore_records: bool = False,
) -> Study:
    """Read and check a study: a file, a shipped name or a dict. `settings` change those that it states.

    `measuring_chain=False` disables the study's measuring chain. A study with `[records]` is rejected, unless
    `ignore_records` selects its simulated events.
    """
    source, content, path = read_study_text(name_or_path)
    location = str(name_or_path) if path else source.name
    if content.pop("records", None) is not None and not ignore_records:
        raise InputError(
            f"{location}: its events are [records], but this needs events that can be simulated. "
            "A data set works with rig qualify, rig run, rig train and rig compile."
        )
    file = validate_model(StudyFile, content, location)
    values = apply_overrides({**DEFAULT_SETTINGS, **file.settings}, settings, location)
    values["record_ms"] = evaluate_constant(values["record_ms"], values, f"{location}: the setting record_ms")
    for name, low, high in (("frequency_hz", 10, 400), ("record_ms", 10, MAX_RECORD_MS)):
        if isinstance(values[name], str) or not low <= float(values[name]) <= high:
            raise InputError(
                f"{location}: the setting {name} must be a number from {low} to {high}, not {values[name]!r}."
            )
    shared_fields = file.read_shared_fields(values, location)
    kinds, limit_ms = read_kinds(file, values, location), shared_fields["limit_ms"]
    channels = validate_kinds(kinds, values, limit_ms)
    rule = file.acquisition
    full_scale = rule.resolve_settings(values, location).full_scale if rule else {}
    if missing := [name for name in full_scale if name not in channels]:
        raise InputError(
            f"{location}: acquisition.full_scale names {missing[0]}, which no ct or vt measures."
        )
    chain = read_measuring_chain(
        file.measuring_chain,
        values,
        location,
        is_type_test=any(kind.grid for kind in kinds.values()),
        adc_bits=file.stated_adc_bits,
        full_scale=full_scale,
    )
    if not measuring_chain or (path and is_stored_without_chain(path)):
        chain = None
    if chain and rule:
        rule = rule.model_copy(update={"bits": chain.adc_bits})
    event_sections = [
        content.get(key) for key in ("conditions", "trip_conditions", "parameters", "network", "kinds")
    ]
    event_sections += [content[key] for key in ("signals", "noise_rms") if key in content]
    event_sections += [chain.get_provenance()] if chain else []
    return Study(
        **shared_fields,
        name=source.name,
        has_file=path is not None,
        text=source.text,
        channels=channels,
        kinds=kinds,
        _acquisition=rule,
        measuring_chain=chain,
        ratios=read_ratios(file.ratios, channels, values, f"{location}: ratios"),
        features=file.features,
        digest=hashlib.sha256(json.dumps([*event_sections, limit_ms], default=str).encode()).hexdigest(),
    )
