"""Reads a fitted classifier from a file, without executing any code from it."""

import io
import json
import warnings
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import sklearn
from sklearn.exceptions import InconsistentVersionWarning

from rig.errors import InputError, require_extra
from rig.files import read_bytes
from rig.relay.float_model import make_unsupported_error
from rig.relay.importers import boosters, import_model, scikit

MAX_MODEL_BYTES = 500_000_000

#: Components of the supported models that skops does not trust by default. They contain only numbers.
_TRUSTED_PREFIXES = (
    "numpy.dtype",
    "numpy.random.",
    "sklearn._loss.",
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
    # A fitted step refers to these, and never calls them again.
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.feature_selection._mutual_info.mutual_info_classif",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.utils._bunch.Bunch",
)
_SCHEMA_NAME = "schema.json"
_SAVE_MODEL_CALLS = {
    "xgboost": 'model.save_model("model.json")',
    "lightgbm": 'model.booster_.save_model("model.txt")',
}


def read_model(path: str | Path) -> Any:
    """Read a classifier from a skops file, an XGBoost .json or .ubj file, or a LightGBM text file."""
    content = read_bytes(Path(path), MAX_MODEL_BYTES)
    if content.startswith(b"\x80") or Path(path).suffix.lower() in (".pkl", ".pickle", ".joblib"):
        raise InputError(
            f"{path}: is a pickle, and loading one executes any code in it. If you trust it, convert it:\n"
            'python -c "import joblib, skops.io, sys; '
            'skops.io.dump(joblib.load(sys.argv[1]), sys.argv[2])" '
            f'"{path}" "{Path(path).with_suffix(".skops")}"\n'
            f"For XGBoost or LightGBM, load it and call {' or '.join(_SAVE_MODEL_CALLS.values())} instead."
        )
    readers = {b"PK": _read_skops, b"{": _read_xgboost, b"tree": _read_lightgbm}
    reader = next((reader for magic, reader in readers.items() if content.startswith(magic)), None)
    if reader is None:
        raise InputError(
            f"{path}: is not a skops file, an XGBoost .json or .ubj file, or a LightGBM text file."
        )
    try:
        model = reader(content)
        import_model(model)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # Each library has its own exception types for a corrupt file.
        raise InputError(f"{path}: cannot be read as a model: {str(error).partition('\n')[0]}") from None
    return model


def _read_skops(content: bytes) -> Any:
    import skops.io

    content = _rewrite_skops_archive(content)
    untrusted_types = skops.io.get_untrusted_types(data=content)
    rejected_types = [name for name in untrusted_types if not name.startswith(_TRUSTED_PREFIXES)]
    for name in rejected_types:
        if call := _SAVE_MODEL_CALLS.get(name.partition(".")[0]):
            raise InputError(
                f"contains {name}, which is not read from a skops file. Save the booster with {call}, or "
                "pass the fitted model or pipeline to rig.compile in Python."
            )
    if rejected_types:
        raise make_unsupported_error(
            f"A model that contains {', '.join(rejected_types)}", scikit.SUPPORTED_MODELS
        )
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return skops.io.loads(content, trusted=untrusted_types)


def _rewrite_skops_archive(content: bytes) -> bytes:
    """Return the skops archive `content` with `_reduce_schema_node` applied to each node of its schema."""
    buffer = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as source, ZipFile(buffer, "w") as target:
        unpacked_size = sum(entry.file_size for entry in source.infolist())
        if unpacked_size > MAX_MODEL_BYTES:
            raise InputError(f"unpacks to {unpacked_size:,} bytes, above the limit of {MAX_MODEL_BYTES:,}.")
        schema = json.loads(source.read(_SCHEMA_NAME), object_hook=_reduce_schema_node)
        for name in source.namelist():
            target.writestr(name, json.dumps(schema) if name == _SCHEMA_NAME else source.read(name))
    return buffer.getvalue()


def _reduce_schema_node(node: dict[str, Any]) -> dict[str, Any]:
    """Validate an estimator's `node` before it is loaded, and replace a search by its best estimator.

    A search's scorers and splitters can be any code. They are dropped here, so they need not be trusted.
    """
    if node.get("__loader__") != "ObjectNode":
        return node
    attributes = node.get("content", {}).get("content")
    if not isinstance(attributes, dict) or "_sklearn_version" not in attributes:
        return node
    _validate_sklearn_version(json.loads(attributes["_sklearn_version"]["content"]))
    has_category_mask = attributes.get("is_categorical_", {}).get("__class__") == "ndarray"
    if has_category_mask and node["__class__"].endswith("Classifier"):
        raise scikit.make_categorical_error(node["__class__"])
    if not node["__module__"].startswith(scikit.SEARCH_MODULE_PREFIX):
        return node
    if "best_estimator_" not in attributes:
        raise scikit.make_refit_error(node["__class__"])
    return node | attributes["best_estimator_"]  # The root node also carries the protocol version.


def _validate_sklearn_version(saved_version: str) -> None:
    """Reject a model from another minor release, whose stored attributes can have another meaning."""
    installed_version = sklearn.__version__
    if saved_version.split(".")[:2] != installed_version.split(".")[:2]:
        raise InputError(
            f"was saved with scikit-learn {saved_version}, but scikit-learn {installed_version} is installed "
            f"here, and models are not portable between releases. Run pip install scikit-learn=="
            f"{installed_version} where you train and fit the model again, or pip install scikit-learn=="
            f"{saved_version} here."
        )


def _read_xgboost(content: bytes) -> Any:
    require_extra("xgboost", "boosters", "Reading an XGBoost model")
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(content))
    return boosters.XGBoostAdapter(booster, boosters.count_best_rounds(booster))


def _read_lightgbm(content: bytes) -> Any:
    require_extra("lightgbm", "boosters", "Reading a LightGBM model")
    import lightgbm

    # LightGBM aborts the process if tree_sizes is inconsistent, as it is after a change of line endings.
    lines = [line for line in content.decode().splitlines() if not line.startswith("tree_sizes=")]
    if "end of trees" not in lines:
        raise InputError("is truncated: the line 'end of trees' is missing.")
    return lightgbm.Booster(model_str="\n".join(lines) + "\n")
