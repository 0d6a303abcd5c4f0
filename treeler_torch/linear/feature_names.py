"""Readable names for hashed features, recovered from the corpus that they came from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.privacy import REDACTED_WORD, find_singletons, normalize_word
from treeler_torch.features.attributes import get_attribute_text
from treeler_torch.features.templates import get_template_columns, parse_template
from treeler_torch.linear.weights import EncodedCorpus, HashedTable
from treeler_torch.numba_support.jit import kernel

_CHUNK_SIZE = 4096
_KEY, _TEMPLATE, _PART, _COUNT = range(4)


class CorpusParts(NamedTuple):
    """P parts of a corpus's structures, such as its words or its gold arcs."""

    sentences: np.ndarray  # [P]
    roles: Mapping[str, np.ndarray]  # [P] each: the position, from 1, of the word that plays the role; 0 is the root

    def select(self, indices: slice | list[int]) -> "CorpusParts":
        return CorpusParts(
            self.sentences[indices], {role: positions[indices] for role, positions in self.roles.items()}
        )


def list_word_parts(corpus: Corpus, role: str) -> CorpusParts:
    """Return one part for each word, in which the word has `role`."""
    sentences = np.repeat(np.arange(len(corpus)), corpus.lengths)
    return CorpusParts(sentences, {role: np.arange(1, corpus.word_count + 1) - corpus.offsets[sentences]})


def format_feature_name(
    template: str, corpus: Corpus, sentence: int, roles: Mapping[str, int], singletons: Mapping[str, np.ndarray] = {}
) -> str:
    """Return a template with its values, as in `word[-1].form=the word.form.suffix2=ed`.

    `roles` has each role's position. A whole word is redacted if its column's mask in `singletons` marks it.
    """
    fields = []
    for text, atom in zip(template.split(), parse_template(template), strict=False):  # `bias` has no atom
        position = roles[atom.role] + atom.offset
        if 1 <= position <= corpus.lengths[sentence]:
            word = corpus.offsets[sentence] + position - 1
            value = get_attribute_text(corpus, atom.attribute, word)
            if atom.column in singletons and singletons[atom.column][word]:
                value = REDACTED_WORD if normalize_word(value) == normalize_word(corpus[atom.column][word]) else value
        else:
            value = "<start>" if position == 0 else "<none>"
        fields.append(f"{text}={value}")
    return " ".join(fields) or template


def get_part_features(
    table: HashedTable, encoded: EncodedCorpus, corpus: Corpus, part: CorpusParts
) -> list[tuple[str, np.ndarray]]:
    """Return the name and weights `[width]` of each feature of one part, except templates with other roles."""
    slots, weights = _compute_keys(table, encoded, corpus, part)[0] >> table.shift, table.weights.numpy(force=True)
    return [
        (_get_feature_name(table, template, corpus, part, 0), weights[slots[template] : slots[template] + table.width])
        for template in _get_applicable_templates(table, part)
    ]


def find_top_features(
    table: HashedTable,
    encoded: EncodedCorpus,
    corpus: Corpus,
    parts: CorpusParts,
    offsets: np.ndarray,
    labels: Sequence[str],
    count_per_label: int = 10,
) -> list[tuple[str, str, float]]:
    """Return the name, label and weight of each label's `count_per_label` highest-weighted features, best first.

    Only the features of the gold `parts` are considered, and templates with other roles are skipped. A weight that
    several features share gets the name of the most frequent.

    Args:
        encoded: the result of `table.encode(corpus)`.
        offsets: `[P]`, the offset from a feature's slot of the weight that each part uses, such as its gold label.
        labels: a name for each offset.
    """
    weights, templates = table.weights.numpy(force=True), _get_applicable_templates(table, parts)
    top_weights = np.zeros(
        (len(labels), 2 * count_per_label), np.float32
    )  # twice as many, since features may share a weight
    entries = np.zeros((*top_weights.shape, 4), np.int64)
    for first in range(0, len(offsets), _CHUNK_SIZE):
        chunk = slice(first, first + _CHUNK_SIZE)
        keys = _compute_keys(table, encoded, corpus, parts.select(chunk))
        _update_top_weights(
            weights, keys, table.shift, templates, offsets[chunk].astype(np.int64), first, top_weights, entries
        )

    sources: dict[int, tuple[int, int, int]] = {}
    for offset, row in sorted(np.argwhere(top_weights > 0).tolist(), key=lambda entry: -entries[*entry, _COUNT]):
        key, template, part, _ = entries[offset, row].tolist()
        sources.setdefault((key >> table.shift) + offset, (offset, template, part))
    # These names are saved with the model, so they must not contain a word that occurs only once.
    singletons = {name: find_singletons(corpus[name]) for name in get_template_columns(*table.templates.texts)}
    rows, label_counts = [], [0] * len(labels)
    for index in sorted(sources, key=lambda index: -weights[index]):
        offset, template, part = sources[index]
        if label_counts[offset] < count_per_label:
            label_counts[offset] += 1
            rows.append(
                (
                    _get_feature_name(table, template, corpus, parts, part, singletons),
                    labels[offset],
                    float(weights[index]),
                )
            )
    return rows


def _compute_keys(table: HashedTable, encoded: EncodedCorpus, corpus: Corpus, parts: CorpusParts) -> np.ndarray:
    starts, lengths = corpus.offsets[parts.sentences], corpus.lengths[parts.sentences]
    return table.templates.compute_keys(encoded.hashes, starts, lengths, parts.roles)


def _get_applicable_templates(table: HashedTable, parts: CorpusParts) -> np.ndarray:
    """Return the indices of the templates whose roles the parts all have."""
    return np.flatnonzero(
        [all(atom.role in parts.roles for atom in parse_template(text)) for text in table.templates.texts]
    )


def _get_feature_name(
    table: HashedTable,
    template: int,
    corpus: Corpus,
    parts: CorpusParts,
    part: int,
    singletons: Mapping[str, np.ndarray] = {},
) -> str:
    roles = {role: int(positions[part]) for role, positions in parts.roles.items()}
    return format_feature_name(table.templates.texts[template], corpus, parts.sentences[part], roles, singletons)


@kernel
def _update_top_weights(
    weights: np.ndarray,
    keys: np.ndarray,
    shift: int,
    templates: np.ndarray,
    offsets: np.ndarray,
    first: int,
    top_weights: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Update the descending `top_weights` `[offsets, K]`, and their key, template, part and count in `entries`."""
    last = top_weights.shape[1] - 1
    for part, offset in enumerate(offsets):
        for template in templates:
            key = keys[part, template]
            weight = weights[(key >> shift) + offset]
            if weight <= top_weights[offset, last]:
                continue
            row = 0
            while top_weights[offset, row] >= weight and entries[offset, row, _KEY] != key:
                row += 1
            if top_weights[offset, row] < weight:
                for moved in range(last, row, -1):
                    top_weights[offset, moved] = top_weights[offset, moved - 1]
                    for field in range(entries.shape[2]):
                        entries[offset, moved, field] = entries[offset, moved - 1, field]
                top_weights[offset, row], entries[offset, row, _KEY], entries[offset, row, _COUNT] = weight, key, 0
                entries[offset, row, _TEMPLATE], entries[offset, row, _PART] = template, first + part
            entries[offset, row, _COUNT] += 1
