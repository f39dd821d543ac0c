"""Rendering of shots' views as one self-contained page, which plotly.js draws in the browser."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import jinja2
import numpy as np
from numpy.typing import NDArray

from rig.relay.planes import Plane
from rig.reporting.document import STATUS_COLOURS, StatusStyle


@dataclass(frozen=True)
class Series:
    """Evenly spaced values. They are complex in a plane."""

    name: str
    start_ms: float
    step_ms: float
    values: NDArray[Any]


@dataclass(frozen=True)
class Panel:
    """One plot against time."""

    owner: str
    title: str
    unit: str
    series: Sequence[Series]
    threshold: float | None = None
    style: Literal["lines", "steps", "outputs"] = "lines"
    #: Whether the reader can hide it, and whether it is shown at first.
    is_optional: bool = False
    is_open: bool = True


@dataclass(frozen=True)
class Contribution:
    """A feature's values at two samples, and its part in the change of the vote between them."""

    name: str
    unit: str
    before: float
    after: float
    vote_change: float


@dataclass(frozen=True)
class Explanation:
    title: str
    text: str
    contributions: Sequence[Contribution]


@dataclass(frozen=True, kw_only=True)
class ShotView:
    anchor: str
    title: str
    tone: StatusStyle
    #: Labelled outcomes and expectations.
    results: Sequence[tuple[str, str]]
    #: The event's parameters and the logged edges.
    fields: Mapping[str, str]
    notes: Sequence[str]
    explanations: Sequence[Explanation]
    panels: Sequence[Panel]
    inception_ms: float | None
    decision_ms: float
    #: The output, start and end of each time window.
    windows_ms: Sequence[tuple[str, float, float]]
    plane: Plane | None
    #: The relay whose inputs and characteristic the plane shows.
    plane_owner: str
    plane_series: Sequence[Series]


def _encode_value(value: Any) -> Any:
    """Return the JSON form of a dataclass or an array. An array is the Base64 text of its float32 values."""
    if isinstance(value, Plane):
        return {name: getattr(value, name) for name in ("axis_labels", "outlines", "has_equal_scales")}
    if not isinstance(value, np.ndarray):
        return vars(value)
    if np.iscomplexobj(value):
        return {"x": value.real, "y": value.imag}
    with np.errstate(over="ignore"):
        values = value.astype("<f4")
    return base64.b64encode(np.where(np.isfinite(values), values, np.nan).astype("<f4").tobytes()).decode()


def _compress_text(content: bytes) -> str:
    # Level 2 is four times faster than the default, and 15 % larger.
    return base64.b64encode(gzip.compress(content, 2, mtime=0)).decode()


@cache
def _read_compressed_library() -> str:
    return _compress_text(files("plotly").joinpath("package_data/plotly.min.js").read_bytes())


def render_shot_page(views: Sequence[ShotView], subtitle: str) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rig.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("shot_page.html").render(
        views=views,
        subtitle=subtitle,
        status_colours=STATUS_COLOURS,
        library=_read_compressed_library(),
        plot_data=_compress_text(json.dumps(views, default=_encode_value).encode()),
    )
    return page.encode(errors="replace")
