"""A relay that is an ONNX model over a sliding window, executed in batches by onnxruntime."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rig.errors import InputError, require_extra
from rig.events import TRIP
from rig.files import read_bytes
from rig.relay.code.interface import AlgorithmConfiguration, SettingValue
from rig.relay.trace import TRIP_MARGIN, RelayFaultError, ShotTrace

MAX_MODEL_BYTES = 500_000_000
MAX_WINDOW_SAMPLES = 10_000
#: Input values in one call, which bounds the memory that overlapping windows take.
_BATCH_VALUES = 1_000_000
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_DEFAULT_THRESHOLD = 0.5


def _create_session(source_files: Mapping[str, bytes]) -> Any:
    """Return a session for the model in the first file. A second file holds its external weights."""
    import onnxruntime

    (_, model), *weight_files = source_files.items()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # Runs use worker processes.
    for name, weights in weight_files:
        options.add_external_initializers_from_files_in_memory([name], [weights], [len(weights)])
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class OnnxSource:
    name: str
    source_files: Mapping[str, bytes]
    input_names: tuple[str, ...] | None
    output_names: tuple[str, ...]
    default_settings: Mapping[str, SettingValue | None]
    #: (batch, window, input), with None for a dynamic dimension.
    input_shape: tuple[int | None, ...]
    #: The name in the graph of the output that decides the trip.
    trip_tensor: str
    language: str = "ONNX model"

    def create_algorithm(self, configuration: AlgorithmConfiguration) -> OnnxAlgorithm:
        _, fixed_window, input_count = self.input_shape
        if input_count not in (None, len(configuration.input_names)):
            raise InputError(
                f"{self.name}: takes {input_count} inputs, but would get "
                f"{', '.join(configuration.input_names)}. "
                'Name them in its metadata, as in inputs = "ia,ib,ic", or list only them in [acquisition].'
            )
        settings = {"window": fixed_window, **configuration.settings}
        for name in ("window", "confirm"):
            value = settings[name]
            if isinstance(value, str) or value is None or value % 1 or not 1 <= value <= MAX_WINDOW_SAMPLES:
                raise InputError(
                    f"{self.name}: {name} must be 1 to {MAX_WINDOW_SAMPLES:,} samples, not {value}."
                )
        return OnnxAlgorithm(
            self,
            window=int(settings["window"] or 0),
            confirm=int(configuration.settings["confirm"]),
            threshold=float(configuration.settings.get("threshold", _DEFAULT_THRESHOLD)),
        )


def read_source(paths: Sequence[Path]) -> OnnxSource:
    (path,) = paths
    require_extra("onnxruntime", "onnx", f"{path}: an ONNX model")
    weight_path = path.with_name(f"{path.name}.data")
    paths = [path, weight_path] if weight_path.exists() else [path]
    source_files = {file.name: read_bytes(file, MAX_MODEL_BYTES) for file in paths}
    try:
        session = _create_session(source_files)
    except Exception as error:
        raise InputError(f"{path}: onnxruntime cannot load it: {str(error).splitlines()[0]}") from None
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 3 or inputs[0].type not in _INPUT_TYPES:
        actual = ", ".join(f"{tensor.type} {tensor.shape}" for tensor in inputs)
        raise InputError(f"{path}: must take one float tensor of (batch, window, input), but takes {actual}.")
    output_types = {tensor.name: tensor.type for tensor in session.get_outputs()}
    candidates = [name for name in output_types if name.lower() == TRIP] or list(output_types)
    if len(candidates) != 1:
        raise InputError(f"{path}: has the outputs {', '.join(output_types)}. Name the deciding one trip.")
    input_shape = tuple(size if isinstance(size, int) else None for size in inputs[0].shape)
    default_settings: dict[str, SettingValue | None] = {"confirm": 1}
    if output_types[candidates[0]] in _INPUT_TYPES:
        default_settings["threshold"] = _DEFAULT_THRESHOLD
    if input_shape[1] is None:
        default_settings["window"] = None
    declared_inputs = session.get_modelmeta().custom_metadata_map.get("inputs")
    contacts = [name for name, tensor_type in output_types.items() if tensor_type == "tensor(bool)"]
    return OnnxSource(
        name=path.stem,
        source_files=source_files,
        input_names=tuple(declared_inputs.replace(",", " ").split()) if declared_inputs else None,
        output_names=(TRIP, *(name for name in contacts if name != candidates[0])),
        default_settings=default_settings,
        input_shape=input_shape,
        trip_tensor=candidates[0],
    )


@dataclass
class OnnxAlgorithm:
    source: OnnxSource
    window: int
    #: Consecutive windows that must vote to trip.
    confirm: int
    threshold: float

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self.window, self.confirm, self.threshold)

    @cached_property
    def _session(self) -> Any:
        return _create_session(self.source.source_files)

    def process_shots(self, inputs: NDArray[np.float64], with_signals: bool) -> Iterator[ShotTrace]:
        if inputs.shape[1] < self.window + self.confirm:
            raise InputError(
                f"{self.source.name}: needs {self.window + self.confirm} samples, but a shot has "
                f"{inputs.shape[1]}."
            )
        for shot_inputs in inputs:
            tensors = self._evaluate_windows(shot_inputs)
            votes = self._compute_vote_margin(tensors.pop(self.source.trip_tensor))
            margin = sliding_window_view(votes, self.confirm).min(axis=1)
            outputs, signals = {}, {}
            for name, values in {TRIP: margin > 0, TRIP_MARGIN: margin, **tensors}.items():
                # There is no decision until the first window is full.
                padding = (len(shot_inputs) - len(values), 0)
                if values.dtype.kind == "b":
                    outputs[name] = np.pad(values.any(axis=1) if values.ndim > 1 else values, padding)
                elif with_signals and values.size == len(values):
                    signals[name] = np.pad(values.ravel().astype(np.float64), padding, constant_values=np.nan)
            yield ShotTrace(outputs, signals)

    def _evaluate_windows(self, inputs: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
        """Return each output tensor as (window position, column)."""
        session, fixed_batch_size = self._session, self.source.input_shape[0]
        (input_tensor,) = session.get_inputs()
        windows = sliding_window_view(inputs.astype(_INPUT_TYPES[input_tensor.type]), self.window, axis=0)
        batch_size = fixed_batch_size or max(1, _BATCH_VALUES // windows[0].size)
        results = []
        try:
            for start in range(0, len(windows), batch_size):
                batch = windows[start : start + batch_size].transpose(0, 2, 1)
                padded = np.resize(batch, (fixed_batch_size or len(batch), *batch.shape[1:]))
                tensors = session.run(None, {input_tensor.name: padded})
                results.append([np.reshape(tensor, (len(padded), -1))[: len(batch)] for tensor in tensors])
        except Exception as error:
            raise RelayFaultError("exception", f"onnxruntime reported an error: {error}") from None
        names = [tensor.name for tensor in session.get_outputs()]
        return dict(zip(names, map(np.concatenate, zip(*results, strict=True)), strict=True))

    def _compute_vote_margin(self, scores: NDArray[Any]) -> NDArray[np.float64]:
        """Return a value for each window that is positive where it votes to trip."""
        location = f"{self.source.name}: its output {self.source.trip_tensor}"
        if scores.shape[1] > 2 or scores.dtype.kind not in "biuf":
            raise InputError(f"{location} must be one number for each window, or two as (restrain, trip).")
        values = scores.astype(np.float64)
        if np.isnan(values).any():
            raise RelayFaultError("exception", f"{location} is NaN.")
        if values.shape[1] == 2 and not np.allclose(values.sum(axis=1), 1, atol=1e-2):
            values = (1 + np.tanh(np.diff(values) / 2)) / 2  # The softmax of two logits.
        trip_scores = values[:, -1]
        if self.threshold == _DEFAULT_THRESHOLD and np.abs(trip_scores - 0.5).max() > 0.501:
            raise InputError(
                f"{location} ranges from {trip_scores.min():g} to {trip_scores.max():g}, so it is no "
                "probability. For a logit give --set threshold=0; for class labels, make the output "
                "boolean."
            )
        return trip_scores - self.threshold
