"""Plot style and PNG rendering for reports, without pyplot or a display."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from PIL import Image

from rig.reporting.document import Plot
from rig.reporting.fonts import find_fallback_fonts, warn_of_missing_glyphs

BLUE, ORANGE, RED, GREEN, GREY = "#2b6cb0", "#dd8a1e", "#c53030", "#2f855a", "#8792a2"
PURPLE = "#6b46c1"
WIDTH_IN = 7.2
_DOTS_PER_INCH = 200

_STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE, RED, GREY]),
    "grid.color": "#e6e9ef",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "#1c2430",
    "ytick.labelcolor": "#1c2430",
    # Names from users' files may contain dollar signs.
    "text.parse_math": False,
    "text.usetex": False,
}


class _ReportFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Display the figure in a notebook that has not activated a pyplot backend."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=120)
        return buffer.getvalue()


@contextmanager
def create_figure(height_in: float = 2.6) -> Iterator[Figure]:
    """Yield a page-wide figure of height `height_in`. Call `render_plot` inside the context."""
    with matplotlib.rc_context(_STYLE):
        yield _ReportFigure(figsize=(WIDTH_IN, height_in), layout="constrained")


def _use_plain_log_labels(figure: Figure) -> None:
    """Give the logarithmic axes of `figure` plain labels, since the report style disables mathtext."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() == "log" and isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
            low, high = sorted(axis.get_view_interval())
            axis.set_major_locator(ticker.LogLocator(subs=(1, 3) if high < 100 * low else (1,)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(ticker.NullFormatter())


def _draw_png(figure: Figure) -> tuple[io.BytesIO, set[str]]:
    """Return `figure` as an uncompressed PNG, and the characters that its fonts lack."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(record=True) as messages:
        warnings.simplefilter("always")
        figure.savefig(buffer, format="png", dpi=_DOTS_PER_INCH, pil_kwargs={"compress_level": 0})
    matches = (re.match(r"Glyph (\d+) ", str(message.message)) for message in messages)
    return buffer, {chr(int(match[1])) for match in matches if match}


def _draw_png_with_fallback_fonts(figure: Figure) -> io.BytesIO:
    buffer, missing_characters = _draw_png(figure)
    if fonts := find_fallback_fonts(missing_characters):
        for font in fonts:
            # Matplotlib's cached list lacks a font that was installed after it was made.
            if all(entry.fname != font.path for entry in font_manager.fontManager.ttflist):
                font_manager.fontManager.addfont(font.path)
        for text in figure.findobj(Text):
            text.set_fontfamily([*text.get_fontfamily(), *(font.family for font in fonts)])
        buffer, missing_characters = _draw_png(figure)
    warn_of_missing_glyphs(missing_characters, "a plot shows boxes for them")
    return buffer


def render_plot(figure: Figure, caption: str = "") -> Plot:
    _use_plain_log_labels(figure)
    rgb_buffer, palette_buffer = _draw_png_with_fallback_fonts(figure), io.BytesIO()
    # A palette image is three times smaller, with no visible difference.
    image = Image.open(rgb_buffer).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    # Quantising tints the white background, which would be visible on the page.
    colours = np.reshape(image.getpalette() or [], (-1, 3))
    colours[colours.min(axis=1) >= 250] = 255
    image.putpalette(colours.ravel().tolist())
    image.save(palette_buffer, "png")
    return Plot(palette_buffer.getvalue(), caption, figure)
