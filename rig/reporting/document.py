"""The document model of reports, and its rendering as one self-contained HTML page.

Every string is plain text, which each renderer escapes.
"""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type StatusStyle = Literal["pass", "fail", "warn", "plain"]

#: The foreground and background colour of each status style.
STATUS_COLOURS: dict[StatusStyle, tuple[str, str]] = {
    "pass": ("#17663a", "#e6f4ea"),
    "fail": ("#b3261e", "#fce8e6"),
    "warn": ("#8a5300", "#fff4dc"),
    "plain": ("#1f3a5f", "#eef2f7"),
}


@dataclass(frozen=True)
class Text:
    text: str
    #: Render in a smaller, grey font.
    note: bool = False


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class KeyValueTable:
    """A two-column table of labels and values."""

    rows: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class HighlightedCell:
    """A table cell that is coloured by status."""

    text: str
    tone: StatusStyle

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class LinkCell:
    """A table cell that links to a file beside the document. A PDF shows only its text."""

    text: str
    #: A relative URL that rig built, never a user's text.
    target: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class DataTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str | HighlightedCell | LinkCell]]
    caption: str = ""
    #: Left-align every column, including numeric ones.
    left_aligned: bool = False

    @property
    def numeric_columns(self) -> list[bool]:
        """For each column, whether it is numeric and therefore right-aligned."""
        return [
            column > 0
            and not self.left_aligned
            and all(str(row[column])[:1] in "0123456789+-<>" for row in self.rows)
            for column in range(len(self.header))
        ]


@dataclass(frozen=True)
class Banner:
    label: str
    tone: StatusStyle
    text: str
    small: bool = False


@dataclass(frozen=True)
class Tiles:
    """A row of summary tiles, each with a label, a value and a subtext."""

    tiles: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Plot:
    png: bytes = field(repr=False)
    caption: str = ""
    #: The figure that `png` shows, for users who restyle or export it.
    figure: Figure | None = field(default=None, compare=False)

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Signatures:
    roles: Sequence[str]
    fields: Sequence[str] = ("Name", "Organisation", "Date", "Signature")
    #: What the signatures apply to. It stays on their page.
    statement: str = ""


@dataclass(frozen=True)
class Contents:
    """The list of the document's numbered sections, with page numbers in a PDF."""


Block = Contents | Text | Heading | Bullets | KeyValueTable | DataTable | Banner | Tiles | Plot | Signatures

#: The name by which document.html selects the markup for each class.
_TEMPLATE_TYPE_NAMES: dict[type, str] = {
    Contents: "contents",
    Text: "text",
    Heading: "heading",
    Bullets: "bullets",
    KeyValueTable: "key_value_table",
    DataTable: "data_table",
    HighlightedCell: "highlighted_cell",
    LinkCell: "link_cell",
    Banner: "banner",
    Tiles: "tiles",
    Plot: "plot",
    Signatures: "signatures",
}


@dataclass(frozen=True)
class Section:
    #: A section with an empty title is not numbered.
    title: str
    blocks: Sequence[Block]
    new_page: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    sections: Sequence[Section]
    #: The footer text of every page.
    footer: str = ""

    @property
    def numbered_sections(self) -> list[tuple[str, Section]]:
        numbers = iter(range(1, len(self.sections) + 1))
        return [(str(next(numbers)) if section.title else "", section) for section in self.sections]


def iter_strings(element: Any) -> Iterator[str]:
    """Yield every string in `element`, which is a document or any part of one."""
    if isinstance(element, str):
        yield element
    elif is_dataclass(element):
        yield from iter_strings([getattr(element, item.name) for item in fields(element)])
    elif isinstance(element, list | tuple):
        for child in element:
            yield from iter_strings(child)


def render_html(document: Document) -> bytes:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rig.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["type_name"] = lambda value: _TEMPLATE_TYPE_NAMES.get(type(value))
    page = environment.get_template("document.html").render(document=document, status_colours=STATUS_COLOURS)
    return page.encode(errors="replace")
