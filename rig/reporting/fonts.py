"""System fonts for the characters that the bundled DejaVu Sans lacks, such as Chinese or Thai."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from matplotlib import font_manager, ft2font

#: The file name prefixes of the wide-coverage fonts of Linux, Windows and macOS, which are tried first.
_PREFERRED_PREFIXES = (
    "notosanscjk", "sourcehansans", "msyh", "malgun", "yugoth", "nirmala", "arial unicode", "notosans",
)  # fmt: skip

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FallbackFont:
    path: str
    family: str
    #: Those of the requested characters that this font is the first to have.
    characters: frozenset[str]


@cache
def _list_font_paths() -> list[str]:
    def compute_rank(path: str) -> tuple[int, bool, int, str]:
        name = Path(path).stem.lower()
        matches = [name.startswith(prefix) for prefix in _PREFERRED_PREFIXES]
        return [*matches, True].index(True), "regular" not in name, len(name), path

    return sorted(font_manager.findSystemFonts(), key=compute_rank)


def find_fallback_fonts(characters: Iterable[str]) -> list[FallbackFont]:
    """Return installed fonts that together have as many of `characters` as possible."""
    missing_characters, fonts = set(characters), []
    for path in _list_font_paths() if missing_characters else ():
        try:
            font = ft2font.FT2Font(path)
        except OSError, RuntimeError:  # The file is corrupt or unreadable, or has only bitmaps.
            continue
        covered = frozenset(
            character for character in missing_characters if font.get_char_index(ord(character))
        )
        # A last-resort font maps every character to a placeholder, and a colour font has no outlines.
        is_placeholder = "lastresort" in font.family_name.lower().replace(" ", "")
        if (
            covered
            and font.scalable
            and not is_placeholder
            and ft2font.FaceFlags.COLOR not in font.face_flags
        ):
            fonts.append(FallbackFont(path, font.family_name, covered))
            missing_characters -= covered
            if not missing_characters:
                break
    return fonts


def warn_of_missing_glyphs(characters: Iterable[str], consequence: str) -> None:
    """Log that no font has the printable ones of `characters`, if there are any."""
    if text := "".join(sorted(filter(str.isprintable, characters)))[:20]:
        _logger.warning(
            "No installed font has the characters %s, so %s. Install one, such as Noto Sans, and render the "
            "report again.",
            text,
            consequence,
        )
