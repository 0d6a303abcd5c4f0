"""Converts input sentences to the treebank's conventions for brackets, quotation marks and tags."""

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from treeler_torch.data.brackets.trees import TAGS, unescape_words
from treeler_torch.data.corpus import EMPTY, Column, Corpus
from treeler_torch.errors import InputError
from treeler_torch.tasks.parser.tags import any_per_sentence, predict_tags, replace_masked, select_sentences
from treeler_torch.tasks.task import Task

_QUOTES = (["``", "''"], ["\N{LEFT DOUBLE QUOTATION MARK}", "\N{RIGHT DOUBLE QUOTATION MARK}"])


def find_quote_substitutions(corpus: Corpus) -> dict[str, list[str]]:
    """Map each double quotation mark that the treebank lacks to the treebank's marks, which alternate in its place."""
    words = corpus["form"]
    counts = Counter(dict(zip(words.values, np.bincount(words.codes).tolist(), strict=False)))
    treebank_pair = max(_QUOTES, key=lambda pair: counts[pair[0]])
    substitutions = {'"': treebank_pair} | {
        mark: [other] for pair in _QUOTES for mark, other in zip(pair, treebank_pair, strict=True)
    }
    return {mark: marks for mark, marks in substitutions.items() if counts[treebank_pair[0]] and not counts[mark]}


def normalise_forms(corpus: Corpus, quotes: Mapping[str, Sequence[str]]) -> Column:
    """Return the forms as the treebank writes them. The substitutes in `quotes` alternate within each sentence."""
    words = unescape_words(corpus["form"])
    for mark in sorted(quotes.keys() & words.values):
        is_mark = words.map_to_array(mark.__eq__, bool)
        before = np.cumulative_sum(is_mark, include_initial=True)
        occurrences = before[:-1] - np.repeat(before[corpus.offsets[:-1]], corpus.lengths)
        words = replace_masked(words, is_mark, Column(occurrences[is_mark] % len(quotes[mark]), quotes[mark]))
    return words


def find_input_tags(corpus: Corpus, known_tags: Collection[str]) -> Column:
    """Return XPOS or, if that is empty, another column in which most words have one of `known_tags`."""
    if not set(corpus[TAGS].values) - {EMPTY}:
        for name in (name for name in corpus.column_names if name not in ("form", "lemma")):
            with contextlib.suppress(InputError):  # a sentence from JSON may list other things, such as offsets
                if 2 * corpus[name].map_to_array(known_tags.__contains__, bool).sum() > corpus.word_count:
                    return corpus[name]
    return corpus[TAGS]


def complete_tags(corpus: Corpus, known_tags: Collection[str], tagger: Task | None) -> tuple[Column, Column]:
    """Return the tags to parse with and the tags to write.

    The tagger's predictions replace every unknown tag in the first, and only the empty tags in the second.
    """
    input_tags = find_input_tags(corpus, known_tags)
    is_unknown = ~input_tags.map_to_array(known_tags.__contains__, bool)
    if tagger is None or not is_unknown.any():
        return input_tags, input_tags
    sentences = any_per_sentence(corpus, is_unknown)
    predicted, is_tagged = (
        predict_tags(tagger, select_sentences(corpus, sentences)),
        np.repeat(sentences, corpus.lengths),
    )

    def replace_tags(words: np.ndarray) -> Column:
        return replace_masked(input_tags, words, Column(predicted.codes[words[is_tagged]], predicted.values))

    return replace_tags(is_unknown), replace_tags(input_tags.map_to_array(EMPTY.__eq__, bool))
