"""Decision trees encoded as the 32-bit words that a device traverses, and their validation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.relay import layout
from rig.relay.layout import JUMP_TAG, LEAF_FLAG, MAX_SKIP, SKIP_SHIFT
from rig.relay.program import validate_count

MAX_SCORE = 2**31 - 1


@dataclass(frozen=True)
class Leaf:
    #: The non-negative score added to each class. With two classes, only class 1 may be present.
    scores: Mapping[int, int]


@dataclass(frozen=True)
class Split:
    feature: int
    threshold: int
    at_most: Split | Leaf
    above: Split | Leaf


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Encoded trees, and the initial score of each class."""

    trees: tuple[NDArray[np.uint32], ...]
    bias: tuple[int, ...]

    def __post_init__(self) -> None:
        validate_count("classes", self.class_count, 2, layout.MAX_CLASSES)
        validate_count("trees", len(self.trees), 0, layout.MAX_TREES)
        if any(len(tree) == 0 for tree in self.trees):
            raise InputError("a tree has no words.")
        self._validate_words()
        max_added_score = int(self.traversal_bounds[1].sum())
        if (
            min(self.bias) < -MAX_SCORE - 1
            or max(self._incremented_biases) + max_added_score > MAX_SCORE
            or max(self.bias) > MAX_SCORE
        ):
            raise InputError(f"a score could reach {max(self.bias) + max_added_score:,}, beyond 32 bits.")

    @classmethod
    def from_nodes(cls, roots: Sequence[Split | Leaf], bias: Sequence[int]) -> Self:
        return cls(
            tuple(_encode_tree(root, layout.count_class_bits(len(bias))) for root in roots),
            tuple(map(int, bias)),
        )

    @property
    def class_count(self) -> int:
        return len(self.bias)

    @property
    def _incremented_biases(self) -> tuple[int, ...]:
        return self.bias[1:] if self.class_count == 2 else self.bias

    @cached_property
    def words(self) -> NDArray[np.uint32]:
        """The words of all trees, concatenated."""
        return np.concatenate([np.empty(0, np.uint32), *self.trees])

    @cached_property
    def tree_offsets(self) -> NDArray[np.int64]:
        """The offset of each tree in `words`, followed by the total length."""
        return np.cumsum([0, *map(len, self.trees)], dtype=np.int64)

    @cached_property
    def traversal_bounds(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each tree: the maximum number of words visited, leaf included, and the maximum score."""
        # In Python this takes milliseconds, and loading a compiled kernel takes half a second.
        words, class_bits = self.words.tolist(), layout.count_class_bits(self.class_count)
        visits, scores, payload_mask = [0] * len(words), [0] * len(words), (1 << layout.LEAF_BITS) - 1
        for index in reversed(range(len(words))):
            word = words[index]
            low = index + (word >> SKIP_SHIFT)
            if word & LEAF_FLAG:
                visits[index] = 1 + visits[low]
                scores[index] = ((word >> 1 & payload_mask) >> class_bits) + scores[low]
            elif word & 0xFF == JUMP_TAG:
                visits[index], scores[index] = 1 + visits[index + (word >> 8)], scores[index + (word >> 8)]
            else:
                visits[index] = 1 + max(visits[low], visits[low + 1])
                scores[index] = max(scores[low], scores[low + 1])
        starts = self.tree_offsets[:-1]
        return np.array(visits, np.int64)[starts], np.array(scores, np.int64)[starts]

    @cached_property
    def traversal_arrays(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """The two arrays that the host's kernels traverse.

        The first has the words in row 0, and in row 1 a copy in which every word but a split has a skip of 0.
        The second has each tree's offset in row 0, and its number of branchless steps in row 1.
        """
        split_words = np.where(_is_split(self.words), self.words, LEAF_FLAG)
        step_counts = np.minimum(self.traversal_bounds[0] - 1, 12)
        return np.array([self.words, split_words], np.uint32), np.array(
            [self.tree_offsets[:-1], step_counts], np.uint32
        )

    @property
    def feature_indices(self) -> NDArray[np.int64]:
        """The indices of the features that any tree uses, in ascending order."""
        return np.unique(self.words[_is_split(self.words)] >> 1 & 0x7F).astype(np.int64)

    def reindex_features(self, index_map: Mapping[int, int]) -> Self:
        """Return the same trees with their feature indices mapped by `index_map`."""
        lookup = np.zeros(128, np.uint32)
        lookup[list(index_map)] = list(index_map.values())
        words = self.words
        reindexed_words = np.where(
            _is_split(words), words & 0xFFFFFF00 | lookup[words >> 1 & 0x7F] << 1, words
        )
        return replace(self, trees=tuple(np.split(reindexed_words, self.tree_offsets[1:])[:-1]))

    def shift_bias(self, class_indices: Sequence[int], offset: int) -> Self:
        """Return the same trees with `offset` added to the bias of `class_indices`."""
        return replace(self, bias=tuple(b + offset * (c in class_indices) for c, b in enumerate(self.bias)))

    def _validate_words(self) -> None:
        words = self.words.astype(np.int64)
        remaining_counts = np.repeat(self.tree_offsets[1:], np.diff(self.tree_offsets)) - np.arange(
            len(words)
        )
        is_split, is_leaf, skip = _is_split(self.words), words & LEAF_FLAG == 1, words >> SKIP_SHIFT
        max_offset = np.where(is_split, skip + 1, np.where(is_leaf, skip, words >> 8))
        class_index = words >> 1 & (1 << layout.count_class_bits(self.class_count)) - 1
        for is_invalid, cause in (
            (
                is_split & ((skip == 0) | (skip > MAX_SKIP)) | (max_offset == 0) & ~is_leaf,
                "has a skip outside its range",
            ),
            (max_offset >= remaining_counts, "leads out of its tree"),
            (is_leaf & (class_index >= self.class_count), "adds to a class that does not exist"),
        ):
            if is_invalid.any():
                raise InputError(f"tree word {is_invalid.argmax()} {cause}.")


def _is_split(words: NDArray[np.uint32]) -> NDArray[np.bool_]:
    return (words & LEAF_FLAG == 0) & (words & 0xFF != JUMP_TAG)


@dataclass(frozen=True)
class _Word:
    """A word without its skip field, and its successors."""

    bits: int
    children: tuple[_Word, ...]
    size: int


def _encode_leaf(leaf: Leaf, class_bits: int) -> _Word:
    max_value = (1 << layout.LEAF_BITS - class_bits) - 1
    payloads = []
    for class_index, value in leaf.scores.items():
        if not 0 <= value <= MAX_SCORE or (class_bits == 0 and class_index != 1):
            raise InputError(f"a leaf cannot add {value:,} to class {class_index}.")
        for remainder in range(value, 0, -max_value):
            payloads.append(min(remainder, max_value) << class_bits | (class_index if class_bits else 0))
    chain: tuple[_Word, ...] = ()
    for size, payload in enumerate(payloads or [0], 1):
        chain = (_Word(payload << 1 | LEAF_FLAG, chain, size),)
    return chain[0]


def _build_word_tree(root: Split | Leaf, class_bits: int) -> _Word:
    # No recursion: a fully grown tree can be deeper than Python's stack.
    nodes = [root]
    for node in nodes:
        if isinstance(node, Split):
            nodes += (node.at_most, node.above)
    words_by_id: dict[int, _Word] = {}
    for node in reversed(nodes):
        if isinstance(node, Leaf):
            words_by_id[id(node)] = _encode_leaf(node, class_bits)
            continue
        if not (0 <= node.feature < layout.MAX_FEATURES and -32768 <= node.threshold <= 32767):
            raise InputError(f"a tree cannot test feature {node.feature} against {node.threshold}.")
        low, high = words_by_id[id(node.at_most)], words_by_id[id(node.above)]
        words_by_id[id(node)] = _Word(
            (32767 - node.threshold) << 8 | node.feature << 1, (low, high), 1 + low.size + high.size
        )
    return words_by_id[id(root)]


def _encode_tree(root: Split | Leaf, class_bits: int) -> NDArray[np.uint32]:
    """Encode the tree `root` depth first, the smaller subtree first so that skips stay short.

    A forest has many equal leaves. Equal pairs of final leaves are stored once within skip range of their
    splits, and a pair whose first leaf equals the last leaf of the preceding pair shares that word.
    """
    root_word = _build_word_tree(root, class_bits)
    nodes = [root_word]
    for node in nodes:
        nodes += node.children
    reference_counts = Counter(tuple(child.bits for child in node.children) for node in nodes)
    words = [root_word.bits]
    pending = [(0, root_word)] if root_word.children else []
    # Pairs of final leaves that are not stored yet, with the indices of their parent words.
    deferred_pairs: dict[tuple[int, ...], list[int]] = {}
    last_leaf: int | None = None

    def store_words(
        bits: Sequence[int], parent_indices: list[int], first_is_final: bool, last_is_final: bool
    ) -> int:
        nonlocal last_leaf
        start = len(words) - (first_is_final and bits[0] == last_leaf)
        for word_index in parent_indices:
            words[word_index] |= start - word_index << SKIP_SHIFT
        words[start:], last_leaf = bits, bits[-1] if last_is_final else None
        return start

    def store_deferred_pairs(oldest: bool) -> None:
        """Store the oldest pair if `oldest`, then any that shares the last word and has no later parent."""
        while deferred_pairs:
            overlapping_pairs = (
                pair
                for pair in deferred_pairs
                if pair[0] == last_leaf and len(deferred_pairs[pair]) == reference_counts[pair]
            )
            if (pair := next(iter(deferred_pairs) if oldest else overlapping_pairs, None)) is None:
                return
            store_words(pair, deferred_pairs.pop(pair), True, True)
            oldest = False

    def compute_priority(pending_index: int) -> tuple[int, int]:
        word_index, word = pending[pending_index]
        low = word.children[0]
        # A split whose first child is a leaf is postponed briefly, in case another pair ends with it.
        if low.children or not word.children[-1].children:
            return 1, pending_index
        return 2 if low.bits == last_leaf or len(words) - word_index > MAX_SKIP // 4 else 0, pending_index

    while pending:
        # After up to three more words, every deferred pair must still be within skip range.
        while (
            deferred_pairs
            and len(words) + 2 * len(deferred_pairs) + 3 - min(map(min, deferred_pairs.values())) > MAX_SKIP
        ):
            store_deferred_pairs(oldest=True)
        pending_index = max(range(len(pending)), key=compute_priority)
        word_index, word = pending[pending_index]
        if word.children[0].children or word.children[0].bits != last_leaf:
            store_deferred_pairs(oldest=False)
        if len(words) + 2 * len(deferred_pairs) + 2 - word_index > MAX_SKIP:
            words[word_index] = len(words) - word_index << 8 | JUMP_TAG
            word_index, last_leaf = len(words), None
            words.append(word.bits)
        bits, children = tuple(child.bits for child in word.children), []
        if any(child.children for child in word.children):
            start = store_words(
                bits, [word_index], not word.children[0].children, not word.children[-1].children
            )
            children = [(start + k, child) for k, child in enumerate(word.children) if child.children]
        else:
            deferred_pairs.setdefault(bits, []).append(word_index)
        pending[pending_index : pending_index + 1] = sorted(children, key=lambda entry: -entry[1].size)
    while deferred_pairs:
        store_deferred_pairs(oldest=True)
    return np.array(words, np.uint32)
