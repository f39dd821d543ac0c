"""Renders a table as one self-contained C header, for users' own firmware."""

import re
import unicodedata

import jinja2

from rig.relay import layout
from rig.relay.table import Table


def make_c_prefix(name: str) -> str:
    """Return `name` as a C identifier. A non-ASCII character becomes its code point, as in `u00e9`."""
    ascii_name = "".join(
        character if character.isascii() else f"u{ord(character):04x}"
        for character in unicodedata.normalize("NFC", name.lower())
    )
    prefix = re.sub(r"[^a-z0-9]+", "_", ascii_name).strip("_")
    return prefix if prefix[:1].isalpha() else f"table_{prefix}".rstrip("_")


def render_c_header(table: Table, name: str) -> str:
    """Return the C source of `table` and its executor, with identifiers prefixed by `name`."""
    prefix = make_c_prefix(name)
    words: list[int] = []
    group_offsets = []
    for group in table.groups:
        group_offsets.append(len(words))
        for tree in group.ensemble.trees:
            words += [len(tree), *tree.tolist()]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rig.training", ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # User-supplied names appear only in comments, and must not be able to terminate one.
    environment.filters["sanitize"] = lambda text: re.sub(r"[^\w .-]", "_", text, flags=re.ASCII)
    return environment.get_template("header.h.jinja").render(
        table=table,
        acquisition=table.acquisition,
        p=prefix,
        P=prefix.upper(),
        input_count=table.program.input_count,
        feature_count=table.program.feature_count,
        setup_count=table.program.setup_count,
        class_count=table.class_count,
        settling_samples=table.settling_samples,
        words=words,
        group_offsets=group_offsets,
        layout=layout,
        op={op.name: op.value for op in layout.Op},
        class_bits=layout.count_class_bits(table.class_count),
    )
