"""A relay that is an FMI 2 or FMI 3 co-simulation FMU, stepped once for each sample through FMPy."""

import hashlib
import io
import math
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError, require_extra
from rig.events import TRIP
from rig.files import read_bytes
from rig.relay.code.interface import CONTEXT_PARAMETERS, AlgorithmConfiguration, SettingValue
from rig.relay.code.isolation import IsolatedAlgorithm
from rig.relay.code.validation import CheckedAlgorithm
from rig.relay.trace import RelayFaultError, ShotTrace
from rig.shipped import get_cache_directory

MAX_FMU_BYTES = 500_000_000
MAX_EXTRACTED_BYTES = 2_000_000_000
_FLOAT_TYPES = ("Real", "Float32", "Float64")


@dataclass(frozen=True)
class Variable:
    name: str
    reference: int
    #: The suffix of FMPy's getter and setter, such as Real or Boolean.
    type_name: str


@dataclass(frozen=True)
class FmuSource:
    name: str
    language: str
    source_files: Mapping[str, bytes]
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    default_settings: Mapping[str, SettingValue | None]
    #: The communication step that the FMU declares, if it accepts no other or has a fixed internal one.
    required_step_s: float | None

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.outputs if _is_output(variable))

    def create_algorithm(self, configuration: AlgorithmConfiguration) -> CheckedAlgorithm:
        if self.required_step_s and not math.isclose(
            self.required_step_s * configuration.rate_hz, 1, rel_tol=1e-4
        ):
            raise InputError(
                f"{self.name}: its step is {self.required_step_s:g} s, but the study samples at "
                f"{configuration.rate_hz:g} Hz. Export it with a step of {1 / configuration.rate_hz:g} s, or "
                "change samples_per_cycle in [acquisition]."
            )
        return CheckedAlgorithm(
            IsolatedAlgorithm(FmuAlgorithm(self, configuration)), self.name, check_causality=False
        )


def _is_output(variable: Variable) -> bool:
    """Whether an FMU output is a contact, as against a signal to plot."""
    return variable.type_name == "Boolean" or variable.name == TRIP


def _convert_variable(variable: Any, fmi_version: str) -> Variable:
    enumeration_type = "Integer" if fmi_version == "2.0" else "Int64"
    name = TRIP if variable.name.lower() == TRIP else variable.name
    return Variable(name, variable.valueReference, variable.type.replace("Enumeration", enumeration_type))


def _parse_start_value(variable: Any) -> SettingValue | None:
    if variable.start is None or variable.type == "String":
        return variable.start
    if variable.type == "Boolean":
        return variable.start in ("true", "1")
    return float(variable.start) if variable.type in _FLOAT_TYPES else int(variable.start)


def read_source(paths: Sequence[Path]) -> FmuSource:
    """Read the FMU's description. Its binary is not loaded."""
    (path,) = paths
    require_extra("fmpy", "fmu", f"{path}: an FMU")
    import fmpy

    content = read_bytes(path, MAX_FMU_BYTES)
    try:
        extracted_bytes = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if extracted_bytes > MAX_EXTRACTED_BYTES:
            raise ValueError(
                f"it extracts to {extracted_bytes:,} bytes, above the limit of {MAX_EXTRACTED_BYTES:,}"
            )
        description = fmpy.read_model_description(io.BytesIO(content), validate=False)
        platforms = fmpy.supported_platforms(io.BytesIO(content))
    except Exception as error:
        raise InputError(f"{path}: is not a valid FMU: {error}.") from None
    simulation = description.coSimulation
    if simulation is None or description.fmiVersion == "1.0":
        raise InputError(f"{path}: is not an FMI 2 or FMI 3 co-simulation FMU. Export it as one.")
    if fmpy.platform not in platforms:
        remedy = f"run `fmpy compile {path}`" if "c-code" in platforms else "export it on this platform"
        raise InputError(
            f"{path}: has no binary for {fmpy.platform}, only {', '.join(platforms) or 'none'}: {remedy}."
        )

    def select_variables(causality: str) -> list[Any]:
        return [
            variable
            for variable in description.modelVariables
            if variable.causality == causality
            and not variable.dimensions
            and variable.type not in ("Binary", "Clock")
        ]

    for variable in description.modelVariables:
        if variable.causality == "input" and (variable.dimensions or variable.type not in _FLOAT_TYPES):
            raise InputError(
                f"{path}: the input {variable.name} must be a floating-point scalar, such as ia."
            )
    inputs, outputs, parameters = (
        tuple(_convert_variable(variable, description.fmiVersion) for variable in select_variables(causality))
        for causality in ("input", "output", "parameter")
    )
    outputs = tuple(variable for variable in outputs if variable.type_name != "String")
    if not inputs or TRIP not in (variable.name for variable in outputs):
        raise InputError(
            f"{path}: needs inputs such as ia, and an output named trip. Its inputs are "
            f"{[variable.name for variable in inputs]} and its outputs "
            f"{[variable.name for variable in outputs]}."
        )
    default_step_s = description.defaultExperiment and description.defaultExperiment.stepSize
    fixed_step_s = None if simulation.canHandleVariableCommunicationStepSize else default_step_s
    return FmuSource(
        name=path.stem,
        language=f"FMI {description.fmiVersion} FMU",
        source_files={path.name: content},
        inputs=inputs,
        outputs=outputs,
        parameters=parameters,
        default_settings={
            variable.name: _parse_start_value(variable)
            for variable in select_variables("parameter")
            if variable.name not in CONTEXT_PARAMETERS
        },
        required_step_s=float(simulation.fixedInternalStepSize or fixed_step_s or 0) or None,
    )


def _extract_to_cache(content: bytes) -> Path:
    directory = get_cache_directory("fmu") / hashlib.sha256(content).hexdigest()[:24]
    if not directory.exists():
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            extracted = Path(temporary_directory, "fmu")
            zipfile.ZipFile(io.BytesIO(content)).extractall(extracted)
            with suppress(OSError):  # Another worker was first.
                extracted.rename(directory)
    return directory


def _group_by_type(variables: Sequence[Variable]) -> Iterator[tuple[str, list[int], list[int]]]:
    """Yield each type's name, with the indices and value references of its variables."""
    for type_name in dict.fromkeys(variable.type_name for variable in variables):
        indices = [index for index, variable in enumerate(variables) if variable.type_name == type_name]
        yield type_name, indices, [variables[index].reference for index in indices]


@dataclass
class FmuAlgorithm:
    """Runs in the child process."""

    source: FmuSource
    configuration: AlgorithmConfiguration

    @cached_property
    def _instance(self) -> Any:
        import fmpy

        (content,) = self.source.source_files.values()
        try:
            directory = _extract_to_cache(content)
            description = fmpy.read_model_description(directory, validate=False)
            return fmpy.instantiate_fmu(str(directory), description, "CoSimulation")
        except Exception as error:
            raise InputError(f"{self.source.name}: its binary cannot be loaded: {error}") from None

    def process_shots(self, inputs: NDArray[np.float64], with_signals: bool) -> Iterator[ShotTrace]:
        instance = self._instance
        variables = [variable for variable in self.source.outputs if with_signals or _is_output(variable)]
        for shot_inputs in inputs:
            try:
                columns = self._simulate_shot(instance, shot_inputs, variables)
            except Exception as error:
                raise RelayFaultError("exception", f"The FMU reported an error: {error}") from None
            trace = ShotTrace(
                outputs={
                    variable.name: columns[variable] != 0 for variable in variables if _is_output(variable)
                },
                signals={
                    variable.name: columns[variable] for variable in variables if not _is_output(variable)
                },
            )
            trip_values = next(columns[variable] for variable in variables if variable.name == TRIP)
            if (is_invalid := ~np.isin(trip_values, (0, 1))).any():
                raise InputError(
                    f"{self.source.name}: its output trip is {trip_values[is_invalid][0]}, not 0 or 1."
                )
            yield trace

    def _simulate_shot(
        self, instance: Any, inputs: NDArray[np.float64], variables: list[Variable]
    ) -> dict[Variable, NDArray[np.float64]]:
        """Step through `inputs`. The outputs after the step that consumes a sample belong to that sample."""
        configuration, is_fmi_2 = self.configuration, hasattr(instance, "setupExperiment")
        values = {name: getattr(configuration, name) for name in CONTEXT_PARAMETERS} | dict(
            configuration.settings
        )
        for parameter in self.source.parameters:
            value = values[parameter.name]
            if value != self.source.default_settings.get(parameter.name):
                is_integer = "Int" in parameter.type_name
                getattr(instance, f"set{parameter.type_name}")(
                    [parameter.reference], [int(value) if is_integer else value]
                )
        if is_fmi_2:
            instance.setupExperiment(startTime=0.0)
        instance.enterInitializationMode()
        instance.exitInitializationMode()

        setters = [
            (getattr(instance, f"set{type_name}"), references, inputs[:, indices].tolist())
            for type_name, indices, references in _group_by_type(self.source.inputs)
        ]
        groups = list(_group_by_type(variables))
        getters: list[tuple[Any, list[int], list[Any]]] = [
            (getattr(instance, f"get{type_name}"), references, []) for type_name, _, references in groups
        ]
        step_s = 1 / configuration.rate_hz
        for sample_index in range(len(inputs)):
            for set_values, references, rows in setters:
                set_values(references, rows[sample_index])
            status = instance.doStep(sample_index * step_s, step_s)
            if not is_fmi_2 and status[1]:
                raise RuntimeError(f"it ended the simulation at sample {sample_index}")
            for get_values, references, rows in getters:
                rows.append(get_values(references))

        # Many FMUs implement reset incompletely, so each shot gets a new instance.
        instance.terminate()
        (instance.fmi2FreeInstance if is_fmi_2 else instance.fmi3FreeInstance)(instance.component)
        instance.instantiate()
        return {
            variables[index]: column
            for (_, indices, _), (_, _, rows) in zip(groups, getters, strict=True)
            for index, column in zip(indices, np.array(rows, np.float64).T, strict=True)
        }
