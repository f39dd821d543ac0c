"""Table images that every device must reject, each for one rule of docs/table-format.md."""

import struct
import zlib

from hypothesis import strategies as st

from rig.relay import layout
from rig.relay.layout import JUMP_TAG, LEAF_FLAG, SKIP_SHIFT, Op
from rig.relay.table import Table

_FIELDS = ("magic", "version", "inputs", "features", "classes", "size", "count", "setup", "settle", "groups")
_CRC_POLYNOMIAL = 0xEDB8_8320


def append_crc(content: bytes) -> bytes:
    return content + struct.pack("<I", zlib.crc32(content))


def build_invalid_images(table: Table) -> dict[str, bytes]:
    """Return invalid variants of `table` by defect. Each has a correct CRC and just exceeds one limit."""
    image, program, classes = table.remove_auxiliary_outputs().image, table.program, table.class_count
    end_of_code = layout.HEADER.size + program.instructions.nbytes
    code, groups = image[layout.HEADER.size : end_of_code], image[end_of_code:-4]
    count = len(program.instructions)

    def build_image(body: bytes = code + groups, **changes: int | bytes) -> bytes:
        *values, description_crc = layout.HEADER.unpack_from(image)
        fields = dict(zip(_FIELDS, values, strict=True)) | {"size": layout.HEADER.size + len(body) + 4}
        return append_crc(layout.HEADER.pack(*(fields | changes).values(), description_crc) + body)

    def build_with_instruction(op: int, dst: int = 0, b: int = 0) -> bytes:
        return build_image(code + struct.pack("<BBHHh", op, 0, dst, 0, b) + groups, count=count + 1)

    def build_with_outputs(*words: int, **changes: int) -> bytes:
        outputs = struct.pack(f"<{len(words)}I", *words)
        return build_image(outputs + code + groups, version=layout.VERSION, **changes)

    def pack_group(trees: int = 0, confirm: int = 1, biases: int = classes) -> bytes:
        return layout.GROUP_HEADER.pack(trees, 2, confirm, 0) + bytes(4 * biases)

    def build_with_tree(
        *words: int, stated_length: int | None = None, class_count: int = classes, **changes: int
    ) -> bytes:
        tree = struct.pack(
            f"<{len(words) + 1}I", len(words) if stated_length is None else stated_length, *words
        )
        return build_image(
            code + pack_group(1, biases=class_count) + tree, groups=1, classes=class_count, **changes
        )

    features, leaf, skip = max(program.feature_count, 1), LEAF_FLAG, 1 << SKIP_SHIFT
    excess_class_count, max_groups = layout.MAX_CLASSES + 1, layout.MAX_GROUPS
    # A field that a device reads with too few bits has a valid value in these.
    aliased_images = {
        f"{description} that is {offset:,} too great": aliased_image
        for offset in (1 << 8, 1 << 16)
        for description, aliased_image in {
            "a length": build_image(size=len(image) + offset),
            "a count of auxiliary outputs": build_with_outputs(offset + 1, 0, features=features),
            "an output's feature": build_with_outputs(1, offset, features=features),
            "a tree's length": build_with_tree(leaf, stated_length=offset + 1),
            "a jump": build_with_tree(offset + 1 << 8 | JUMP_TAG, leaf),
        }.items()
    }
    max_instructions = layout.MAX_INSTRUCTIONS
    return aliased_images | {
        "input 256": build_with_instruction(Op.INPUT, b=256),
        "output 256": build_with_instruction(Op.OUTPUT, dst=256),
        "op 128": build_with_instruction(128),
        "256 groups too many": build_image(groups=len(table.groups) + 256),
        "256 instructions too many": build_image(count=count + 256),
        "a setup of 256 instructions too many": build_image(setup=count + 256),
        "more instructions than a table may have": build_image(
            bytes(8 * (max_instructions + 1)) + groups, count=max_instructions + 1
        ),
        "a test that skips 255 words": build_with_tree(255 * skip, *[leaf] * 256, features=features),
        "a word that is invalid and never reached": build_with_tree(leaf, JUMP_TAG),
        "a leaf of class 7 of 5": build_with_tree(7 << 1 | leaf, class_count=5),
        "a leaf of class 15 of 15": build_with_tree(15 << 1 | leaf, class_count=15),
        "the wrong magic": build_image(magic=b"RIGX"),
        "a later version": build_image(version=layout.VERSION + 1),
        "version 0": build_image(version=0),
        "an empty list of auxiliary outputs": build_with_outputs(0),
        "too many outputs": build_with_outputs(
            layout.MAX_OUTPUTS, *[0] * layout.MAX_OUTPUTS, features=features
        ),
        "an output of a feature that does not exist": build_with_outputs(1, program.feature_count),
        "a length that is too great": build_image(size=len(image) + 4),
        "a length that is too small": build_image(size=len(image) - 4),
        "only a header": build_image(b""),
        "half a header": append_crc(image[:12]),
        "its last word missing": build_image((code + groups)[:-4]),
        "a word to spare": build_image(code + groups + bytes(4)),
        "no inputs": build_image(groups, inputs=0, count=0, setup=0),
        "too many inputs": build_image(inputs=layout.MAX_INPUTS + 1),
        "too many features": build_image(features=layout.MAX_FEATURES + 1),
        "one class": build_image(code + pack_group(biases=1), classes=1, groups=1),
        "too many classes": build_image(
            code + pack_group(biases=excess_class_count), classes=excess_class_count, groups=1
        ),
        "no groups": build_image(code, groups=0),
        "too many groups": build_image(code + pack_group() * (max_groups + 1), groups=max_groups + 1),
        "more instructions than it holds": build_image(code, count=count + 1),
        "more setup than instructions": build_image(setup=count + 1),
        "an unknown op": build_with_instruction(max(Op) + 1),
        "an input that does not exist": build_with_instruction(Op.INPUT, b=program.input_count),
        "a negative input": build_with_instruction(Op.INPUT, b=-1),
        "an output that does not exist": build_with_instruction(Op.OUTPUT, dst=program.feature_count),
        "a confirmation of 0": build_image(code + pack_group(confirm=0), groups=1),
        "a tree of no words": build_with_tree(),
        "a tree that is longer than the image": build_with_tree(leaf, stated_length=2**30 + 1),
        "a test of a feature that does not exist": build_with_tree(
            skip | min(program.feature_count, layout.MAX_FEATURES - 1) << 1,
            leaf,
            leaf,
            features=min(program.feature_count, layout.MAX_FEATURES - 1),
        ),
        "a test that skips nothing": build_with_tree(0, leaf, leaf, features=features),
        "a test that leads out of its tree": build_with_tree(skip, leaf, features=features),
        "a jump of no distance": build_with_tree(JUMP_TAG, leaf),
        "a jump out of its tree": build_with_tree(2 << 8 | JUMP_TAG, leaf),
        "a leaf that leads out of its tree": build_with_tree(skip | leaf),
        "a leaf of a class that does not exist": build_with_tree(3 << 1 | leaf, class_count=3),
    }


def build_truncated_images(table: Table) -> dict[str, bytes]:
    """Return `table` cut short after each word of its body, by defect. The length and CRC are correct.

    The CRC is 1, which is valid as a leaf, a count and a feature, so a parser that takes it for one goes on.
    """
    fields = dict(zip(_FIELDS, layout.HEADER.unpack_from(table.image), strict=False))
    images = {}
    for end in range(layout.HEADER.size, len(table.image) - 4, 4):
        header = layout.HEADER.pack(*(fields | {"size": end + 4}).values(), 0)[:-4]
        content = _insert_word_for_crc(header, table.image[layout.HEADER.size : end], 1)
        images[f"only the first {end} bytes of a table"] = append_crc(content)
    return images


def _insert_word_for_crc(prefix: bytes, suffix: bytes, crc: int) -> bytes:
    """Return `prefix` and `suffix`, with the word between them that makes their CRC-32 equal `crc`."""
    # Running the register backwards over the word's 32 bits gives the word XOR the register before it.
    register = crc ^ 0xFFFF_FFFF
    for byte in reversed(bytes(4) + suffix):
        for _ in range(8):
            register = (register ^ _CRC_POLYNOMIAL) << 1 | 1 if register >> 31 else register << 1
        register ^= byte
    return prefix + struct.pack("<I", register ^ zlib.crc32(prefix) ^ 0xFFFF_FFFF) + suffix


@st.composite
def corrupt_images(draw: st.DrawFn, table: Table) -> tuple[str, bytes]:
    """Draw (defect, image): an invalid image made from `table`, and a description of its defect."""
    if draw(st.booleans()):
        return draw(st.sampled_from(list(build_invalid_images(table).items())))
    image = bytearray(table.image)
    offset, bit = divmod(draw(st.integers(0, 8 * len(image) - 1)), 8)
    image[offset] ^= 1 << bit
    return f"bit {bit} of byte {offset} flipped", bytes(image)
