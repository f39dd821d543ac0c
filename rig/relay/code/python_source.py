"""Finds a relay class or function in a Python file, and reads its inputs and settings from its signature."""

import hashlib
import inspect
import io
import linecache
import marshal
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from rig.errors import InputError
from rig.files import read_bytes
from rig.relay.code.interface import CONTEXT_PARAMETERS, Algorithm, AlgorithmConfiguration, SettingValue
from rig.relay.code.python_algorithm import PythonAlgorithm, format_user_traceback
from rig.relay.code.registry import split_member_name
from rig.relay.code.validation import CheckedAlgorithm

MAX_SOURCE_BYTES = 10_000_000
_DEFAULT_FUNCTION_NAME = "detect_fault"


@dataclass(frozen=True)
class PythonSource:
    name: str
    language: str
    source_files: Mapping[str, bytes]
    input_names: tuple[str, ...]
    default_settings: Mapping[str, SettingValue | None]
    #: Those of `rate_hz` and `frequency_hz` that the code declares.
    context_names: tuple[str, ...]
    #: The class or function with the user's modules, so that a worker needs none of the files.
    pickled_code: bytes
    receives_whole_shot: bool
    output_names: None = None

    def create_algorithm(self, configuration: AlgorithmConfiguration) -> Algorithm:
        context = {name: getattr(configuration, name) for name in self.context_names}
        algorithm = PythonAlgorithm(self.name, self.pickled_code, {**configuration.settings, **context})
        return CheckedAlgorithm(algorithm, self.name, check_causality=self.receives_whole_shot)


def read_source(paths: Sequence[Path]) -> PythonSource:
    """Execute the one file of `paths`, and return the relay named after its colon, or else its only one."""
    path, member_name = split_member_name(paths[0])
    content = read_bytes(path, MAX_SOURCE_BYTES)
    with _import_user_file(path, content) as (module, sibling_modules):
        code = _find_relay(module, member_name, path)
        source_files = {path.name: content}
        for sibling in sibling_modules:
            sibling_path = Path(str(sibling.__file__))
            source_files[sibling_path.relative_to(path.resolve().parent).as_posix()] = read_bytes(
                sibling_path, MAX_SOURCE_BYTES
            )
        return _describe_code(code, source_files, [module, *sibling_modules], str(path))


def read_object(code: Callable[..., Any]) -> PythonSource:
    """Return the source of a class or function that was passed in Python, as from a notebook."""
    module = inspect.getmodule(code)
    path = Path(getattr(module, "__file__", None) or "")
    name = _get_name(code)
    if module and path.suffix == ".py" and path.is_file():
        source_files = {path.name: read_bytes(path, MAX_SOURCE_BYTES)}
        modules = [module] if _is_user_file(path) and module.__name__ != "__main__" else []
    else:
        source_files, modules = {f"{name}.py": _read_cell_source(code).encode()}, []
    # A cluster's worker cannot import the modules beside the file or notebook, so they are copied too.
    with suppress(InputError):
        return _describe_code(code, source_files, [*modules, *_list_local_modules(path.parent)], name)
    return _describe_code(code, source_files, modules, name)


def _list_local_modules(directory: Path) -> list[ModuleType]:
    """Return the user's modules and packages that were imported from `directory`."""
    prefix, modules = f"{directory.absolute()}{os.sep}", []
    for name, module in list(sys.modules.items()):
        file = str(vars(module).get("__file__")) if inspect.ismodule(module) else ""
        is_local = file.startswith(prefix + name.replace(".", os.sep))
        if is_local and file.endswith(".py") and module.__name__ == name and _is_user_file(Path(file)):
            modules.append(module)
    return modules


def _get_name(code: Callable[..., Any]) -> str:
    return str(getattr(code, "__name__", type(code).__name__)).strip("<>")


def _read_cell_source(code: Callable[..., Any]) -> str:
    """Return the text of the notebook cells that define `code`, or a hash of its bytecode if none is kept."""
    members = [member for base in getattr(code, "__mro__", ()) for member in vars(base).values()] or [code]
    bytecodes = [member.__code__ for member in members if hasattr(member, "__code__")]
    cells = dict.fromkeys("".join(linecache.getlines(bytecode.co_filename)) for bytecode in bytecodes)
    digest = hashlib.sha256(cloudpickle.dumps(bytecodes)).hexdigest()
    return "\n".join(cells).strip() or f"# The source was not available. SHA-256 of its bytecode: {digest}"


def _is_user_file(path: Path) -> bool:
    """Whether `path` is outside rig, the standard library and the installed packages."""
    roots = [str(Path(__file__).parents[2]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]
    return not any(path.resolve().is_relative_to(Path(root).resolve()) for root in roots)


@contextmanager
def _import_user_file(path: Path, content: bytes) -> Iterator[tuple[ModuleType, list[ModuleType]]]:
    """Yield the executed module and the modules that it imported from its own directory.

    They leave `sys.modules` afterwards, so that the next import sees edits, and another relay's modules of
    the same names.
    """
    directory, earlier_names = path.resolve().parent, set(sys.modules)
    module = ModuleType(f"rig_relay_{hashlib.sha256(content).hexdigest()[:12]}")
    module.__file__ = str(path.resolve())

    def list_siblings() -> list[ModuleType]:
        new_modules = [sys.modules[name] for name in sorted(sys.modules.keys() - earlier_names)]
        paths = {new: Path(vars(new).get("__file__") or "") for new in new_modules if inspect.ismodule(new)}
        return [
            new
            for new, file in paths.items()
            if new is not module
            and file.suffix == ".py"
            and file.is_relative_to(directory)
            and _is_user_file(file)
        ]

    sys.modules[module.__name__] = module
    sys.path.insert(0, str(directory))
    try:
        try:
            exec(compile(content, module.__file__, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"{path}: cannot be imported:\n{format_user_traceback(error)}") from None
        yield module, list_siblings()
    finally:
        sys.path.remove(str(directory))
        for imported in (*list_siblings(), module):
            sys.modules.pop(imported.__name__, None)


def _find_relay(module: ModuleType, member_name: str | None, path: Path) -> Callable[..., Any]:
    members = {
        name: member
        for name, member in vars(module).items()
        if callable(member) and getattr(member, "__module__", None) == module.__name__ and name[0] != "_"
    }
    if member_name is not None:
        if not callable(vars(module).get(member_name)):
            raise InputError(
                f"{path}: has no class or function {member_name!r}. It defines "
                f"{', '.join(members) or 'none'}."
            )
        return vars(module)[member_name]
    classes = [name for name, member in members.items() if hasattr(member, "process_sample")]
    functions = [name for name, member in members.items() if not inspect.isclass(member)]
    candidates = [*classes, *(name for name in functions if name == _DEFAULT_FUNCTION_NAME)] or functions
    if not candidates:
        raise InputError(
            f"{path}: defines no relay. Define a class with a method process_sample(self, ia, ib, ic), or a "
            f"function {_DEFAULT_FUNCTION_NAME}(ia, ib, ic) over a whole shot."
        )
    if len(candidates) > 1:
        raise InputError(
            f"{path}: any of {', '.join(candidates)} could be the relay. Name one, as in "
            f"{path}:{candidates[0]}."
        )
    return members[candidates[0]]


def _read_parameters(code: Callable[..., Any], location: str) -> tuple[list[str], list[inspect.Parameter]]:
    """Return the names of the inputs of `code`, and its keyword parameters."""
    parameters = list(inspect.signature(code).parameters.values())
    if inspect.isclass(code):
        if not callable(method := getattr(code, "process_sample", None)):
            raise InputError(f"{location}: the class {code.__name__} has no method process_sample.")
        is_instance_method = inspect.isfunction(inspect.getattr_static(code, "process_sample"))
        inputs = list(inspect.signature(method).parameters.values())[is_instance_method:]
    elif hasattr(code, "process_sample"):
        raise InputError(f"{location}: pass the class, not an instance. Each shot gets a new instance.")
    else:
        inputs = [
            parameter
            for parameter in parameters
            if parameter.kind <= parameter.VAR_POSITIONAL
            and parameter.default is parameter.empty
            and parameter.name not in CONTEXT_PARAMETERS
        ]
        if parameters[: len(inputs)] != inputs:
            raise InputError(f"{location}: the inputs must come before rate_hz and frequency_hz.")
        parameters = parameters[len(inputs) :]
    if not inputs or any(parameter.kind > parameter.POSITIONAL_OR_KEYWORD for parameter in inputs):
        raise InputError(f"{location}: each input must be a named positional parameter, as in (ia, ib, ic).")
    keyword_kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [parameter.name for parameter in inputs], [p for p in parameters if p.kind in keyword_kinds]


def _describe_code(
    code: Callable[..., Any], source_files: Mapping[str, bytes], modules: list[ModuleType], location: str
) -> PythonSource:
    input_names, parameters = _read_parameters(code, location)
    default_settings: dict[str, SettingValue | None] = {}
    for parameter in parameters:
        default = parameter.default.item() if isinstance(parameter.default, np.generic) else parameter.default
        # A parameter with another kind of default, such as a tuple of coefficients, keeps that default.
        if parameter.name not in CONTEXT_PARAMETERS:
            if default is parameter.empty:
                default_settings[parameter.name] = None
            elif isinstance(default, bool | int | float | str):
                default_settings[parameter.name] = default
    return PythonSource(
        name=_get_name(code),
        language="Python class" if inspect.isclass(code) else "Python function",
        source_files=source_files,
        input_names=tuple(input_names),
        default_settings=default_settings,
        context_names=tuple(p.name for p in parameters if p.name in CONTEXT_PARAMETERS),
        receives_whole_shot=not inspect.isclass(code),
        pickled_code=_pickle_by_value(code, modules, location),
    )


class _RelayPickler(cloudpickle.Pickler):
    """Keeps the file name of each code object, which cloudpickle drops and a traceback needs."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            return marshal.loads, (marshal.dumps(obj),)
        return super().reducer_override(obj)


def _pickle_by_value(code: Callable[..., Any], modules: list[ModuleType], location: str) -> bytes:
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        buffer = io.BytesIO()
        _RelayPickler(buffer).dump(code)
        return buffer.getvalue()
    except Exception as error:
        raise InputError(
            f"{location}: cannot be copied for each worker: {error}. Create that object inside the relay."
        ) from None
    finally:
        for module in modules:
            with suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)
