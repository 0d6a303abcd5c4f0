"""Lexicon columns: each word's most frequent tags and casing in the training corpus, looked up in lower case."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus
from treeler_torch.data.privacy import hash_word, normalize_word

LEXICON_COLUMNS = frozenset({"usual_tag", "usual_tags", "usual_case"})

_FOLD_COUNT = 10
_CASES = ("lower", "Title", "UPPER")


def build_lexicon(corpus: Corpus, tags: np.ndarray) -> dict[str, Any]:
    """Count how often each word has each of the `tags` `[words]` and each casing. The result is plain JSON."""
    words = corpus["form"].map_values(normalize_word)
    counts_by_name: dict[str, Any] = {"words": list(map(hash_word, words.values))}
    for name, labels in {"tags": tags, "cases": _get_cases(corpus)}.items():
        width = int(labels.max(initial=0)) + 1
        pairs, counts = np.unique((words.codes * np.int64(width) + labels)[labels >= 0], return_counts=True)
        counts_by_name[name] = np.stack([*np.divmod(pairs, width), counts]).tolist()
    return counts_by_name


class Lexicon:
    """Computes the lexicon columns from the result of `build_lexicon`."""

    def __init__(self, counts_by_name: Mapping[str, Any], tags: Sequence[str]) -> None:
        hashes = (hash_word(word) if isinstance(word, str) else word for word in counts_by_name["words"])  # format 1
        self._word_indices = {word_hash: index for index, word_hash in enumerate(hashes)}
        self._tags = _LabelCounts(counts_by_name["tags"], tags, len(counts_by_name["words"]) + 1)
        self._cases = _LabelCounts(counts_by_name["cases"], _CASES, len(counts_by_name["words"]) + 1)

    def compute_columns(self, corpus: Corpus, gold: np.ndarray | None = None) -> dict[str, Column]:
        """Return `LEXICON_COLUMNS` for a corpus.

        For the training corpus, pass its `gold` tags `[words]`. Each fold then uses only the other folds' counts.
        """
        words = corpus["form"].map_to_array(
            lambda form: self._word_indices.get(hash_word(normalize_word(form)), -1), np.int32
        )
        first, second = self._tags.get_top_labels(words, gold)
        case = self._cases.get_top_labels(words, None if gold is None else _get_cases(corpus))
        return {
            "usual_tag": Column(first, self._tags.names),
            "usual_tags": self._tags.join_labels(first, second),
            "usual_case": self._cases.join_labels(*case),
        }


class _LabelCounts:
    """Sparse counts of (word, label) pairs. Labels are numbered from 1, and 0 means no label."""

    def __init__(self, entries: list[list[int]], labels: Sequence[str], words: int) -> None:
        self.names = [EMPTY, *labels]
        self._size = words
        self._words, zero_based_labels, self._counts = np.array(entries, np.int64)
        self._labels = zero_based_labels + 1

    def get_top_labels(self, words: np.ndarray, held_out_labels: np.ndarray | None) -> np.ndarray:
        """Return each word's two most frequent labels `[2, words]`, without the `held_out_labels` of its own fold."""
        if held_out_labels is None:
            return self._rank_labels(self._counts)[:, words]
        pairs, ranked = self._words * len(self.names) + self._labels, []
        for fold_words, labels in zip(
            np.array_split(words, _FOLD_COUNT), np.array_split(held_out_labels, _FOLD_COUNT), strict=True
        ):
            fold_counts = np.unique(fold_words * np.int64(len(self.names)) + labels + 1, return_counts=True)
            _, entries, fold_entries = np.intersect1d(pairs, fold_counts[0], assume_unique=True, return_indices=True)
            counts = self._counts.copy()
            counts[entries] -= fold_counts[1][fold_entries]
            ranked.append(self._rank_labels(counts)[:, fold_words])
        return np.concatenate(ranked, axis=1)

    def join_labels(self, first: np.ndarray, second: np.ndarray) -> Column:
        """Return a column with values such as `NOUN|VERB`, or `NOUN` where `second` is 0."""
        pairs = first * len(self.names) + second
        is_used = np.bincount(pairs) > 0
        names = [
            "|".join(self.names[label] for label in divmod(pair, len(self.names))) for pair in np.flatnonzero(is_used)
        ]
        return Column((is_used.cumsum(dtype=np.int32) - 1)[pairs], [name.removesuffix(f"|{EMPTY}") for name in names])

    def _rank_labels(self, counts: np.ndarray) -> np.ndarray:
        """Return the two labels `[2, word types]` with the highest `counts`. The higher label wins a tie."""
        sort_keys = np.where(counts > 0, counts * len(self.names) + self._labels, 0)
        best = np.zeros((2, self._size), np.int64)
        np.maximum.at(best[0], self._words, sort_keys)
        np.maximum.at(best[1], self._words, sort_keys * (sort_keys < best[0, self._words]))
        return (best % len(self.names)).astype(np.int32)


def _get_cases(corpus: Corpus) -> np.ndarray:
    """Return each word's index into `_CASES`, or -1 for the first word of a sentence, whose case is uninformative."""
    cases = corpus["form"].map_to_array(lambda form: 2 if form.isupper() else form[:1].isupper(), np.int32)
    cases[corpus.offsets[:-1][corpus.lengths > 0]] = -1
    return cases
