"""A study's parameters: their distributions, the random numbers behind them, and expressions over them."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rig.curves import compute_operate_ms, compute_reset_ms
from rig.errors import InputError
from rig.expressions import evaluate_expression

SPLITS = ("train", "validation", "test", "search")
MAX_NESTING = 20

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": lambda x: np.sqrt(x),
    "abs": lambda x: np.abs(x),
    "min": lambda x, y: np.minimum(x, y),
    "max": lambda x, y: np.maximum(x, y),
    "cos": lambda degrees: np.cos(np.radians(degrees)),
    "sin": lambda degrees: np.sin(np.radians(degrees)),
    "where": lambda condition, x, y: np.where(condition, x, y),
    "curve_operate_ms": compute_operate_ms,
    "curve_reset_ms": compute_reset_ms,
}


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    def compute_quantile(self, probability: ArrayLike) -> NDArray[Any]:
        """Return the inverse of the cumulative distribution function at `probability`."""
        raise NotImplementedError


class Uniform(Range):
    def compute_quantile(self, probability: ArrayLike) -> NDArray[Any]:
        return self.low + (self.high - self.low) * np.asarray(probability)


class LogUniform(Range):
    def compute_quantile(self, probability: ArrayLike) -> NDArray[Any]:
        return np.exp(math.log(self.low) + math.log(self.high / self.low) * np.asarray(probability))


class Normal(Range):
    """A normal distribution truncated at `low` and `high`, three standard deviations from the mean."""

    def compute_quantile(self, probability: ArrayLike) -> NDArray[Any]:
        from scipy.special import ndtr, ndtri

        deviations = ndtri(Uniform(ndtr(-3), ndtr(3)).compute_quantile(probability))
        return (self.low + (self.high - self.low) * (deviations + 3) / 6).clip(self.low, self.high)


@dataclass(frozen=True)
class Choice:
    choices: tuple[float, ...] | tuple[str, ...]
    #: They add up to 1.
    weights: tuple[float, ...]

    def compute_quantile(self, probability: ArrayLike) -> NDArray[Any]:
        return np.array(self.choices)[
            np.searchsorted(np.cumsum(self.weights)[:-1], probability, side="right")
        ]


Distribution = Range | Choice


def evaluate_constant(value: Any, settings: Mapping[str, Any], location: str) -> float:
    """Return `value`, a number or an expression over `settings`, as a finite float."""
    if isinstance(value, str):
        with np.errstate(all="ignore"):
            value = evaluate_expression(value, settings, FUNCTIONS, location)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf" or not np.isfinite(value):
        raise InputError(f"{location}: must be a finite number, not {value!r}.")
    return float(value)


def read_distribution(table: Mapping[str, Any], settings: Mapping[str, Any], location: str) -> Distribution:
    """Return the distribution that the TOML `table` describes. Its bounds may depend on `settings`."""
    if "choice" in table and set(table) <= {"choice", "weights"}:
        return _read_choice(table["choice"], table.get("weights"), location)
    distribution_name, arguments = next(iter(table.items()), ("", None))
    if len(table) != 1 or distribution_name not in ("uniform", "log_uniform", "normal"):
        raise InputError(f"{location}: a distribution is one of uniform, log_uniform, normal and choice.")
    if not isinstance(arguments, list) or len(arguments) != 2:
        raise InputError(
            f"{location}: {distribution_name} takes two numbers, as in {{ {distribution_name} = [1, 2.5] }}."
        )
    first, second = (evaluate_constant(argument, settings, location) for argument in arguments)
    if distribution_name == "normal":
        if second < 0:
            raise InputError(f"{location}: the standard deviation cannot be {second:g}.")
        return Normal(first - 3 * second, first + 3 * second)
    if first > second:
        raise InputError(f"{location}: the low end, {first:g}, is above the high end, {second:g}.")
    if distribution_name == "log_uniform" and first <= 0:
        raise InputError(f"{location}: log_uniform needs a low end above 0, not {first:g}.")
    return Uniform(first, second) if distribution_name == "uniform" else LogUniform(first, second)


def _read_choice(choices: Any, weights: Any, location: str) -> Choice:
    if not isinstance(choices, list) or not choices:
        raise InputError(f'{location}: choice takes a list, as in {{ choice = ["AG", "BC"] }}.')
    weights = [1] * len(choices) if weights is None else weights
    if not isinstance(weights, list) or len(weights) != len(choices):
        raise InputError(f"{location}: weights needs one number for each of the {len(choices)} choices.")
    weights = [evaluate_constant(weight, {}, f"{location}.weights") for weight in weights]
    if min(weights) <= 0:
        raise InputError(f"{location}: every weight must be above 0.")
    probabilities = tuple(weight / sum(weights) for weight in weights)
    if all(isinstance(choice, str) for choice in choices):
        return Choice(tuple(choices), probabilities)
    return Choice(tuple(evaluate_constant(choice, {}, location) for choice in choices), probabilities)


@lru_cache(maxsize=4096)
def _hash_text(text: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little"))


def _mix_bits(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the output function of SplitMix64 to `state`."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def compute_event_keys(split: str, seed: int, numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Return the random key of each event in `numbers`.

    `split` fills the two low bits, so splits are disjoint.
    """
    mixed = _mix_bits(_hash_text(f"seed {seed}") + numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    return _mix_bits(mixed ^ _hash_text(split)) << np.uint64(2) | np.uint64(SPLITS.index(split))


def draw_uniform(keys: NDArray[np.uint64], name: str) -> NDArray[np.float64]:
    """Return a uniform value in [0, 1) for each of `keys`.

    The stream is selected by `name`, so adding a parameter changes no other parameter's values.
    """
    return (_mix_bits(_mix_bits(keys) + _hash_text(name)) >> np.uint64(11)) / 2.0**53


class Scope(dict[str, Any]):
    """Settings and sampled values by name. A derived parameter is evaluated on first access."""

    def __init__(self, values: Mapping[str, Any], derived: Mapping[str, float | str], location: str) -> None:
        super().__init__(values)
        self._derived, self._location = derived, location
        self._evaluation_stack: list[str] = []

    def __missing__(self, name: str) -> Any:
        rule, location = self._derived[name], f"{self._location}: parameter {name}"
        if name in self._evaluation_stack or len(self._evaluation_stack) >= MAX_NESTING:
            raise InputError(
                f"{location}: depends on itself, or on a chain of over {MAX_NESTING} parameters."
            )
        self._evaluation_stack.append(name)
        self[name] = self.evaluate_number(rule, location)
        self._evaluation_stack.pop()
        return self[name]

    def bind_names(self, names: Mapping[str, Any]) -> Scope:
        """Return a copy in which `names` are added or replaced."""
        return Scope({**self, **names}, self._derived, self._location)

    def select_event(self, index: int) -> Scope:
        """Return the scope of the event at `index` of the batch."""
        return self.bind_names({name: value[index] for name, value in self.items() if np.ndim(value)})

    def evaluate_number(self, rule: float | str, location: str) -> NDArray[np.float64]:
        """Evaluate `rule` to a finite number, or to one for each event."""
        with np.errstate(all="ignore"):
            value = np.asarray(
                evaluate_expression(rule, self, FUNCTIONS, location) if isinstance(rule, str) else rule
            )
        if value.dtype.kind not in "biuf" or not np.isfinite(value).all():
            raise InputError(f"{location}: {rule!r} does not always give a finite number.")
        return value.astype(np.float64)
