"""Rendering of a document as an A4 PDF. System fonts are needed only for scripts that DejaVu Sans lacks."""

import io
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import matplotlib
from fpdf import FPDF
from fpdf.enums import MethodReturnValue, XPos, YPos
from fpdf.fonts import FontFace
from PIL import Image

from rig import __version__
from rig.reporting import document as elements
from rig.reporting.fonts import find_fallback_fonts, warn_of_missing_glyphs
from rig.reporting.formatting import truncate_text

_TEXT_COLOUR, _NOTE_COLOUR, _HEADING_COLOUR, _LINE_COLOUR, _HEADER_FILL_COLOUR = (
    "#1c2430",
    "#5b6675",
    "#1f3a5f",
    "#d9dee6",
    "#eef2f7",
)
_FONT_DIRECTORY = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
_FONT_FAMILY = "dejavu"
_MM_PER_POINT = 25.4 / 72
_BODY_PT, _SMALL_PT, _TABLE_PT = 8.5, 7.3, 7.5
_PADDING_MM, _INDENT_MM, _CONTENTS_LINE_MM = 1.3, 2.5, 5
#: A table's row must fit on one page.
_MAX_CHARACTERS_PER_MM, _MAX_CHARACTERS = 10, 1500
#: The placeholder for the page count. `sanitize_text` removes em spaces, so no user text contains it.
_PAGE_COUNT_ALIAS = "\u2003" * 2


def _compute_line_height_mm(size_pt: float) -> float:
    return 1.4 * size_pt * _MM_PER_POINT


def _needs_shaping(character: str) -> bool:
    """Return whether `character` is written from right to left, or combines with its neighbours."""
    return unicodedata.bidirectional(character) in ("R", "AL") or unicodedata.category(character)[0] == "M"


class _PdfWriter(FPDF):
    def __init__(self, document: elements.Document) -> None:
        super().__init__(format="A4")
        self._document = document
        self.set_margins(18, 18, 18)
        self.set_auto_page_break(True, 20)
        self.add_font(_FONT_FAMILY, "", _FONT_DIRECTORY / "DejaVuSans.ttf")
        self.add_font(_FONT_FAMILY, "B", _FONT_DIRECTORY / "DejaVuSans-Bold.ttf")
        self._glyphs = set.intersection(*(set(getattr(font, "cmap", ())) for font in self.fonts.values()))
        characters = set().union(*map("".join, map(str.split, elements.iter_strings(document))))
        self._add_fallback_fonts(characters - set(map(chr, self._glyphs)))
        self._is_shaped = any(map(_needs_shaping, characters))
        self.set_text_shaping(self._is_shaped)
        #: By section number, the link to it and the page and height of its entry in the contents.
        self._contents_entries: dict[str, tuple[int, int, float]] = {}
        self.alias_nb_pages(_PAGE_COUNT_ALIAS)
        self.set_title(f"{document.title}: {document.subtitle}")
        self.set_creator(f"rig {__version__}")
        self.set_lang("en")

    def _add_fallback_fonts(self, characters: set[str]) -> None:
        fonts = find_fallback_fonts(filter(str.isprintable, characters))
        families = [f"fallback{index}" for index in range(len(fonts))]
        for family, font in zip(families, fonts, strict=True):
            self.add_font(family, "", font.path)
            self._glyphs |= set(map(ord, font.characters))
            characters -= font.characters
        self.set_fallback_fonts(families, exact_match=False)
        warn_of_missing_glyphs(characters, "the PDF shows their code points")

    def sanitize_text(self, text: str) -> str:
        """Collapse whitespace in `text`, and replace each character that no font has by its code point."""
        return "".join(
            character if ord(character) in self._glyphs else f"[U+{ord(character):04X}]"
            for character in " ".join(text.split())
        )

    def set_text_style(self, size_pt: float, colour: str = _TEXT_COLOUR, bold: bool = False) -> None:
        self.set_font(_FONT_FAMILY, "B" if bold else "", size_pt)
        self.set_text_color(colour)

    def write_paragraph(self, text: str, width_mm: float = 0) -> None:
        line_mm = _compute_line_height_mm(self.font_size_pt)
        self.multi_cell(
            width_mm, line_mm, self.sanitize_text(text), align="L", new_x=XPos.LMARGIN, new_y=YPos.NEXT
        )

    def measure_height_mm(self, text: str, width_mm: float) -> float:
        line_mm, output = _compute_line_height_mm(self.font_size_pt), MethodReturnValue.HEIGHT
        height_mm = self.multi_cell(width_mm, line_mm, self.sanitize_text(text), dry_run=True, output=output)
        return float(height_mm)  # type: ignore[arg-type]

    def draw_rule(self, colour: str, width_mm: float) -> None:
        self.set_draw_color(colour)
        self.set_line_width(width_mm)
        self.line(self.l_margin, self.y, self.w - self.r_margin, self.y)

    def reserve_height(self, height_mm: float) -> None:
        if self.will_page_break(height_mm):
            self.add_page()

    def footer(self) -> None:
        self.set_text_style(6.5, _NOTE_COLOUR)
        self.set_y(-15)
        self.draw_rule(_LINE_COLOUR, 0.2)
        text = self.sanitize_text(self._document.footer or self._document.subtitle)
        text = truncate_text(text, 200)
        while self.get_string_width(text) > self.epw - 24:
            text = truncate_text(text, len(text) - 5)
        self.cell(self.epw - 20, 6, text)
        self.set_text_shaping(False)  # Shaping would turn the alias into ordinary spaces.
        self.cell(20, 6, f"Page {self.page} of {_PAGE_COUNT_ALIAS}")
        self.set_text_shaping(self._is_shaped)

    def write_title(self) -> None:
        self.set_text_style(19, _HEADING_COLOUR, bold=True)
        self.write_paragraph(self._document.title)
        self.set_text_style(10.5, _NOTE_COLOUR)
        self.write_paragraph(self._document.subtitle)
        self.ln(2)
        self.draw_rule(_HEADING_COLOUR, 0.8)
        self.ln(4)

    def write_section(self, number: str, section: elements.Section) -> None:
        if section.new_page and self.y > self.t_margin:
            self.add_page()
        blocks = section.blocks
        if section.title:
            self.reserve_height(16 + (self._estimate_unbreakable_height_mm(blocks) if blocks else 0))
            self.ln(5 if self.y > self.t_margin else 0)
            self.start_section(f"{number} {section.title}")
            self._complete_contents_entry(number)
            self.set_text_style(12.5, _HEADING_COLOUR, bold=True)
            self.write_paragraph(f"{number}\u2002{section.title}")
            self.draw_rule(_HEADING_COLOUR, 0.25)
            self.ln(2.5)
        for index, block in enumerate(blocks):
            self.reserve_height(self._estimate_unbreakable_height_mm(blocks[index:]))
            self._write_block(block)
            self.ln(2)

    def _write_block(self, block: elements.Block) -> None:
        writers: dict[type, Callable[[Any], None]] = {
            elements.Contents: self._write_contents,
            elements.Text: self._write_text,
            elements.Heading: self._write_heading,
            elements.Bullets: self._write_bullets,
            elements.KeyValueTable: self._write_key_value_table,
            elements.DataTable: self._write_data_table,
            elements.Banner: self._write_banner,
            elements.Tiles: self._write_tiles,
            elements.Plot: self._write_plot,
            elements.Signatures: self._write_signatures,
        }
        writers[type(block)](block)

    def _estimate_unbreakable_height_mm(self, blocks: Sequence[elements.Block]) -> float:
        """Return the height at the start of `blocks` that must not be split by a page break."""
        match block := blocks[0]:
            case elements.Heading():
                return 10 + (self._estimate_unbreakable_height_mm(blocks[1:]) if blocks[1:] else 0)
            case elements.Plot():
                width, height = Image.open(io.BytesIO(block.png)).size
                return min(self.epw * height / width, self.eph - 40) + 10
            case elements.DataTable():
                return 12 + 6.5 * (len(block.rows) if len(block.rows) <= 10 else 3)
            case elements.Contents():
                return 12 + _CONTENTS_LINE_MM * len(self._document.sections)
            case elements.Signatures():
                return 20 + 16 * len(block.roles)
            case elements.Text():
                is_introduction = (
                    not block.note
                    and blocks[1:]
                    and isinstance(blocks[1], elements.Plot | elements.DataTable)
                )
                return 10 + (self._estimate_unbreakable_height_mm(blocks[1:]) if is_introduction else 0)
        return 20

    def _write_contents(self, _: elements.Contents) -> None:
        self._write_heading(elements.Heading("Contents"))
        self.ln(2)
        self.set_text_style(_BODY_PT)
        for number, section in self._document.numbered_sections:
            if number:
                link = self.add_link()
                self._contents_entries[number] = (link, self.page, self.y)
                self.cell(8, _CONTENTS_LINE_MM, number)
                self.cell(0, _CONTENTS_LINE_MM, self.sanitize_text(section.title), link=link)
                self.ln(_CONTENTS_LINE_MM)
                self.draw_rule(_LINE_COLOUR, 0.1)

    def _complete_contents_entry(self, number: str) -> None:
        """Write the current page's number into the entry of the section `number`, on the contents' page."""
        if number not in self._contents_entries:
            return
        (link, contents_page, entry_y), page, y = self._contents_entries[number], self.page, self.y
        self.set_link(link, y=y, page=page)
        self.page, self.current_font_is_set_on_page = contents_page, False
        self.set_text_style(_BODY_PT)
        self.set_y(entry_y)
        self.cell(0, _CONTENTS_LINE_MM, str(page), align="R")
        self.page, self.current_font_is_set_on_page = page, False
        self.set_y(y)

    def _write_text(self, block: elements.Text) -> None:
        self.set_text_style(_SMALL_PT, _NOTE_COLOUR) if block.note else self.set_text_style(_BODY_PT)
        self.write_paragraph(block.text)

    def _write_heading(self, block: elements.Heading) -> None:
        self.ln(1.5)
        self.set_text_style(9.5, _HEADING_COLOUR, bold=True)
        self.write_paragraph(block.text)
        self.ln(-1)

    def _write_bullets(self, block: elements.Bullets) -> None:
        self.set_text_style(_BODY_PT)
        for item in block.items:
            self.cell(4, _compute_line_height_mm(_BODY_PT), "\u2022")
            self.write_paragraph(item)
            self.ln(0.8)

    def _start_table(self, widths: list[float], **options: Any) -> Any:
        self.set_text_style(_TABLE_PT)
        self.set_draw_color(_LINE_COLOUR)
        self.set_line_width(0.2)
        self.set_fill_color("#ffffff")
        style: dict[str, Any] = {
            "line_height": _compute_line_height_mm(_TABLE_PT),
            "padding": (1, _PADDING_MM),
            "v_align": "TOP",
            "text_align": "LEFT",
            "borders_layout": "HORIZONTAL_LINES",
            "headings_style": FontFace(
                emphasis="BOLD", color=_HEADING_COLOUR, fill_color=_HEADER_FILL_COLOUR
            ),
        }
        return self.table(col_widths=widths, **style | options)

    def _write_key_value_table(self, block: elements.KeyValueTable) -> None:
        with self._start_table([24, 76], first_row_as_headings=False) as table:
            for label, text in block.rows:
                row = table.row()
                row.cell(truncate_text(self.sanitize_text(label), 100), style=FontFace(color=_NOTE_COLOUR))
                row.cell(truncate_text(self.sanitize_text(text), _MAX_CHARACTERS))

    def _compute_column_widths(self, rows: list[list[str]], indents: list[float]) -> list[float]:
        """Return column widths for `rows`.

        Narrow columns get their preferred width and wide ones share the rest.
        """
        preferred_widths = []
        for indent, heading, *cells in zip(indents, *rows, strict=True):
            self.set_text_style(_TABLE_PT, bold=True)
            min_width = max(map(self.get_string_width, heading.split() or [""]))
            self.set_text_style(_TABLE_PT)
            longest_cells = sorted(set(cells), key=len)[-5:]
            preferred_widths.append(
                max([min_width, *(1.15 * self.get_string_width(cell) for cell in longest_cells)])
                + 3 * _PADDING_MM
                + indent
            )
        remaining_mm, widths = self.epw, list(preferred_widths)
        for assigned_count, column in enumerate(
            sorted(range(len(preferred_widths)), key=preferred_widths.__getitem__)
        ):
            widths[column] = min(
                preferred_widths[column], remaining_mm / (len(preferred_widths) - assigned_count)
            )
            remaining_mm -= widths[column]
        return [width + remaining_mm / len(widths) for width in widths]

    def _write_data_table(self, block: elements.DataTable) -> None:
        rows = [[self.sanitize_text(str(cell)) for cell in row] for row in (block.header, *block.rows)]
        align = ["RIGHT" if numeric else "LEFT" for numeric in block.numeric_columns]
        # Indent a left-aligned column after a right-aligned one, to separate them.
        indents = [_INDENT_MM if pair == ("RIGHT", "LEFT") else 0 for pair in pairwise(["LEFT", *align])]
        paddings = [(1, _PADDING_MM, 1, _PADDING_MM + indent) for indent in indents]
        widths = self._compute_column_widths(rows, indents)
        with self._start_table(widths, text_align=align) as table:
            for texts, cells in zip(rows, (block.header, *block.rows), strict=True):
                row = table.row()
                for text, cell, padding, width in zip(texts, cells, paddings, widths, strict=True):
                    style = None
                    if isinstance(cell, elements.HighlightedCell):
                        foreground, background = elements.STATUS_COLOURS[cell.tone]
                        style = FontFace(emphasis="BOLD", color=foreground, fill_color=background)
                    max_length = int(_MAX_CHARACTERS_PER_MM * (width - padding[1] - padding[3]))
                    row.cell(truncate_text(text, max_length), style=style, padding=padding)
        if block.caption:
            self.ln(1.2)
            self._write_text(elements.Text(block.caption, note=True))

    def _write_banner(self, block: elements.Banner) -> None:
        foreground, background = elements.STATUS_COLOURS[block.tone]
        label_pt, text_pt, padding_mm = (8, 7.8, 2) if block.small else (16, 9, 4)
        text = truncate_text(self.sanitize_text(block.text), _MAX_CHARACTERS)
        self.set_text_style(label_pt, foreground, bold=True)
        label_mm = self.get_string_width(self.sanitize_text(block.label)) + 12
        self.set_text_style(text_pt)
        text_mm = self.measure_height_mm(text, self.epw - label_mm - 3)
        height_mm = max(text_mm, _compute_line_height_mm(label_pt) - 2) + 2 * padding_mm
        self.reserve_height(height_mm)
        left, top = self.l_margin, self.y
        for colour, width_mm in ((background, self.epw), (foreground, 1.5)):
            self.set_fill_color(colour)
            self.rect(left, top, width_mm, height_mm, "F")
        self.set_xy(left + label_mm, top + (height_mm - text_mm) / 2)
        self.write_paragraph(text, self.epw - label_mm - 3)
        self.set_text_style(label_pt, foreground, bold=True)
        self.set_xy(left + 4, top)
        self.cell(label_mm, height_mm, self.sanitize_text(block.label), new_x=XPos.LMARGIN, new_y=YPos.NEXT)

    def _write_tiles(self, block: elements.Tiles) -> None:
        gap_mm, height_mm, top = 2.5, 19, self.y + 1
        width_mm = (self.epw + gap_mm) / len(block.tiles) - gap_mm
        self.set_draw_color(_LINE_COLOUR)
        self.set_line_width(0.25)
        for index, texts in enumerate(block.tiles):
            left = self.l_margin + index * (width_mm + gap_mm)
            self.rect(left, top, width_mm, height_mm)
            for text, is_large, offset_mm in zip(texts, (False, True, False), (4.8, 11.4, 16.2), strict=True):
                self.set_text_style(14.5, _HEADING_COLOUR, bold=True) if is_large else self.set_text_style(
                    _SMALL_PT, _NOTE_COLOUR
                )
                # Unlike `text`, `cell` applies the fallback fonts.
                self.set_xy(left + 1.5, top + offset_mm - 0.8 * self.font_size)
                self.cell(width_mm, text=self.sanitize_text(text))
        self.set_y(top + height_mm)

    def _write_plot(self, block: elements.Plot) -> None:
        width, height = Image.open(io.BytesIO(block.png)).size
        height_mm = min(self.epw * height / width, self.eph - 40)
        self.image(io.BytesIO(block.png), w=height_mm * width / height, h=height_mm)
        self._write_text(elements.Text(block.caption, note=True))

    def _write_signatures(self, block: elements.Signatures) -> None:
        self._write_text(elements.Text(block.statement))
        self.ln(2)
        with self._start_table(
            [1] * (len(block.fields) + 1), borders_layout="ALL", v_align="MIDDLE"
        ) as table:
            self.set_draw_color("#aab3c0")
            table.row(["", *block.fields])
            for role in block.roles:
                table.row([role, *[""] * len(block.fields)], min_height=16)


def render_pdf(document: elements.Document) -> bytes:
    writer = _PdfWriter(document)
    writer.add_page()
    writer.write_title()
    for number, section in document.numbered_sections:
        writer.write_section(number, section)
    return bytes(writer.output())
