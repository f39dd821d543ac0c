"""Mechanical mutants of the firmware's C and the gateware's Python, in an order that a hash fixes."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import tree_sitter_c
import tree_sitter_python
from tree_sitter import Language, Node, Parser

from rig.shipped import TARGETS

KINDS = ("operator", "constant", "boundary", "width", "statement")
HALVES = ("tuning", "held-out")
#: The pin constraints are not in the simulator, and the assembler is a build tool.
_EXCLUDED_FILES = ("boards.py", "assembler.py")
_BOUNDARIES = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_OPERATORS = {
    **{"+": "-", "-": "+", "*": "+", "/": "*", "%": "/"},
    **{"<<": ">>", ">>": "<<", "&": "|", "|": "&", "^": "|"},
    **{"&&": "||", "||": "&&", "==": "!=", "!=": "==", "++": "--", "--": "++"},
    **{"+=": "-=", "-=": "+=", "|=": "&=", "&=": "|=", "%=": "/=", "!": "", "~": ""},
}
_BOOLEANS = {"true": "false", "false": "true", "True": "False", "False": "True"}
_NARROWER_TYPES = {
    f"{sign}int{bits}_t": f"{sign}int{bits // 2}_t" for sign in ("u", "") for bits in (16, 32, 64)
}
_NUMBER_PATTERN = re.compile(rb"\b(0x[0-9A-Fa-f]+|\d+)(?=u?\b)")
_EXPRESSIONS = (
    *("binary_expression", "unary_expression", "update_expression", "assignment_expression"),
    *("binary_operator", "unary_operator", "comparison_operator", "augmented_assignment"),
)
_PYTHON_STATEMENTS = ("expression_statement", "assignment", "augmented_assignment", "call")

#: The kind, the (start, end) bytes that are replaced, and their replacement.
type _Edit = tuple[str, tuple[int, int], str]


@dataclass(frozen=True)
class Mutant:
    #: It stays the same while other lines change.
    key: str
    kind: str
    #: Below targets.
    file: str
    line: int
    #: The mutated lines, with [old => new].
    change: str
    source: bytes

    @property
    def half(self) -> str:
        return HALVES[int(self.key, 16) >> 31]


def _walk_nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from _walk_nodes(child)


def _list_expression_edits(node: Node, text: str) -> Iterator[_Edit]:
    if node.parent and node.parent.type in _EXPRESSIONS and not node.is_named:
        for kind, replacements in (("boundary", _BOUNDARIES), ("operator", _OPERATORS)):
            if text in replacements:
                yield kind, node.byte_range, replacements[text]
    elif node.type in ("true", "false"):
        yield "constant", node.byte_range, _BOOLEANS[text]
    elif node.type in ("number_literal", "integer", "preproc_arg"):
        for match in _NUMBER_PATTERN.finditer(text.encode()):
            value, format_number = int(match[1], 0), hex if match[1].startswith(b"0x") else str
            for other in {value + 1, abs(value - 1)}:
                yield (
                    "constant",
                    (node.start_byte + match.start(), node.start_byte + match.end()),
                    format_number(other),
                )


def _list_c_edits(node: Node, text: str) -> Iterator[_Edit]:
    is_guard = node.type == "if_statement" and not node.child_by_field_name("alternative")
    if node.type == "primitive_type" and text in _NARROWER_TYPES:
        yield "width", node.byte_range, _NARROWER_TYPES[text]
    elif is_guard or node.type in ("expression_statement", "break_statement"):
        yield "statement", node.byte_range, ";"


def _list_python_edits(node: Node, text: str) -> Iterator[_Edit]:
    parent_type = node.parent.type if node.parent else ""
    if node.type == "call" and text.startswith("Signal(") and (shapes := node.children[1].named_children):
        shape = (shapes[0].text or b"").decode()
        if match := re.fullmatch(r"(signed\(|range\()?(.+?)((?(1)\)))", shape):
            narrower = f"({match[2]}) // 2" if match[1] == "range(" else f"{match[2]} - 1"
            yield "width", shapes[0].byte_range, f"{match[1] or ''}{narrower}{match[3]}"
    elif node.type == "call" and parent_type == "list" and ".eq(" in text:
        yield "statement", node.byte_range, "[]"
    elif parent_type == "block" and node.type in _PYTHON_STATEMENTS and not text.startswith('"'):
        yield "statement", node.byte_range, "pass"


def _list_file_mutants(
    path: Path, parser: Parser, list_edits: Callable[[Node, str], Iterator[_Edit]]
) -> Iterator[Mutant]:
    source, file = path.read_bytes(), path.relative_to(TARGETS).as_posix()
    occurrence_counts = Counter[str]()
    for node in _walk_nodes(parser.parse(source).root_node):
        text = (node.text or b"").decode()
        for kind, (start, end), replacement in (*_list_expression_edits(node, text), *list_edits(node, text)):
            before, after = source[:start].rpartition(b"\n")[2], source[end:].partition(b"\n")[0]
            change = f"{before.decode()}[{source[start:end].decode()} => {replacement}]{after.decode()}"
            change = " ".join(change.split())
            occurrence_counts[change] += 1
            key = hashlib.sha256(f"{file} {change} {occurrence_counts[change]}".encode()).hexdigest()[:8]
            mutated = source[:start] + replacement.encode() + source[end:]
            yield Mutant(key, kind, file, source.count(b"\n", 0, start) + 1, change, mutated)


def list_mutants(part: str) -> list[Mutant]:
    """Return every mutant of `part`, which is "firmware" or "gateware", in the order of their keys."""
    directory, pattern, language, list_edits = {
        "firmware": ("mcu", "*.[ch]", tree_sitter_c, _list_c_edits),
        "gateware": ("fpga", "*.py", tree_sitter_python, _list_python_edits),
    }[part]
    parser = Parser(Language(language.language()))
    paths = (
        path for path in sorted((TARGETS / directory).rglob(pattern)) if path.name not in _EXCLUDED_FILES
    )
    mutants = (mutant for path in paths for mutant in _list_file_mutants(path, parser, list_edits))
    return sorted(mutants, key=lambda mutant: mutant.key)
