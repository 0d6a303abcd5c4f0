"""Columns that a user's word lists add to a corpus, for templates to read: gazetteer matches and word clusters."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus
from treeler_torch.data.entities import Spans, encode_spans
from treeler_torch.data.files import Source
from treeler_torch.data.normalization import normalize_text
from treeler_torch.errors import InputError
from treeler_torch.schemes import BIOES

CLUSTER = "cluster"

_TOKEN = re.compile(r"\w+|\S")


def read_word_lists(files: Mapping[str, str]) -> dict[str, Any]:
    """Read gazetteer and cluster files as plain JSON, keyed by the name of the column that each fills."""
    return {name: (_read_clusters if name == CLUSTER else _read_gazetteer)(Path(file)) for name, file in files.items()}


def validate_word_lists(files: Mapping[str, str], lists: Mapping[str, Any], corpus: Corpus) -> None:
    """Raise `InputError` if no entry of a list occurs in the training corpus, as when its columns are swapped."""
    for name, column in compute_word_list_columns(lists, corpus).items():
        if column.map_to_array({EMPTY, BIOES.outside}.__contains__, bool).all():
            line = "a word and its cluster" if name == CLUSTER else "a phrase, and after it at most a tab and a type"
            raise InputError(f"{files[name]}: no entry occurs in the training file; each line should have {line}")


def compute_word_list_columns(lists: Mapping[str, Any], corpus: Corpus) -> dict[str, Column]:
    """Return the corpus's column for each of the `lists` that `read_word_lists` returned."""
    return {
        name: corpus["form"].map_values(make_word_lookup(entries, EMPTY))
        if name == CLUSTER
        else _match_gazetteer(corpus, *entries)
        for name, entries in lists.items()
    }


def get_default_templates(role: str, columns: Iterable[str]) -> list[str]:
    """Return templates that read each of the `columns` at a word and at its neighbours."""
    templates = []
    for column in columns:
        # Brown clusters are paths in a tree, so their prefixes are coarser clusters.
        transforms = ["", ".prefix4", ".prefix6", ".prefix10"] if column == CLUSTER else [""]
        templates += [
            f"{role}{offset}.{column}{transform}" for transform in transforms for offset in ("[-1]", "", "[+1]")
        ]
        templates.append(f"{role}.{column} {role}.form.shape")
    return templates


def make_word_lookup[Value](table: Mapping[str, Value], default: Value) -> Callable[[str], Value]:
    """Return a function that looks a word up in `table` as written, and then in lower case."""

    def look_up(word: str) -> Value:
        word = unicodedata.normalize("NFC", word)
        return table[word] if word in table else table.get(word.lower(), default)

    return look_up


def iter_nonblank_lines(source: Source) -> Iterator[tuple[str, str]]:
    """Yield the location (`file:line`) and the normalized text of each line that is not blank."""
    for number, line in enumerate(source.iter_lines(), start=1):
        if text := line.strip(" \t\r\n"):
            yield f"{source.name}:{number}", normalize_text(text)


def _read_gazetteer(path: Path) -> list[list[str]]:
    """Return the sorted phrases, and each phrase's types joined by `+`."""
    entity_types: dict[str, set[str]] = {}
    for location, line in iter_nonblank_lines(Source(path)):
        phrase, *labels = line.split("\t")
        if len(labels) > 1 or not phrase.strip():
            raise InputError(f"{location}: expected a phrase, and after it at most a tab and a type")
        entity_types.setdefault(_normalize_phrase(phrase), set()).add(labels[0].strip() if labels else "entry")
    phrases = sorted(entity_types)
    return [phrases, ["+".join(sorted(entity_types[phrase])) for phrase in phrases]]


def _read_clusters(path: Path) -> dict[str, str]:
    rows = [
        (location, re.split("\t" if "\t" in line else " +", line))
        for location, line in iter_nonblank_lines(Source(path))
    ]
    is_brown = not any(fields[0].strip("01") for _, fields in rows)
    for location, fields in rows:
        if not 2 <= len(fields) <= 2 + is_brown:
            raise InputError(f"{location}: expected a word and its cluster, or Brown clustering's bits, word and count")
    return {fields[is_brown]: fields[not is_brown] for _, fields in rows}


def _normalize_phrase(text: str) -> str:
    """Normalize case and tokenization, so that `St. Louis` and `st . louis` are equal."""
    return "".join(f"{token} " for token in _TOKEN.findall(unicodedata.normalize("NFC", text).casefold()))


def _match_gazetteer(corpus: Corpus, phrases: list[str], entity_types: list[str]) -> Column:
    """Return BIOES tags for the longest matching phrases, chosen from left to right."""
    forms = corpus["form"]
    normalized_forms = [_normalize_phrase(form) or " " for form in forms.values]
    sentence_ends = np.repeat(corpus.offsets[1:], corpus.lengths)
    ends, entries = np.zeros((2, corpus.word_count), np.int64)

    # Every match that is still possible grows by one word a round, and each distinct text is looked up once.
    starts, texts, text_indices, width = np.arange(corpus.word_count), [""], np.zeros(corpus.word_count, np.int64), 0
    while len(starts):
        extended, text_indices = np.unique(
            text_indices * len(normalized_forms) + forms.codes[starts + width], return_inverse=True
        )
        texts = [
            texts[pair // len(normalized_forms)] + normalized_forms[pair % len(normalized_forms)]
            for pair in extended.tolist()
        ]
        indices = [min(bisect_left(phrases, text), len(phrases) - 1) for text in texts]
        nearest, width = [phrases[location] for location in indices], width + 1
        is_match = np.fromiter(map(str.__eq__, nearest, texts), bool)[text_indices]
        ends[starts[is_match]], entries[starts[is_match]] = (
            starts[is_match] + width,
            np.take(indices, text_indices[is_match]),
        )
        is_prefix = np.fromiter(map(str.startswith, nearest, texts), bool)[text_indices] & (
            starts + width < sentence_ends[starts]
        )
        starts, text_indices = starts[is_prefix], text_indices[is_prefix]

    match_starts: list[int] = []
    for start in np.flatnonzero(ends).tolist():
        if not match_starts or start >= ends[match_starts[-1]]:
            match_starts.append(start)
    starts = np.array(match_starts, np.int64)
    return encode_spans(
        corpus, Spans(starts, ends[starts], Column.from_values(entity_types[entry] for entry in entries[starts])), BIOES
    )
