"""The relevance filter: a text classifier that separates in-domain sentences from other prose."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import regex

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.formats.detection import open_source
from treeler_torch.data.formats.relations import has_relations, stream_relations
from treeler_torch.data.formats.tables import Texts
from treeler_torch.data.formats.tokens import stream_tokens
from treeler_torch.data.relations import get_sentence_words
from treeler_torch.errors import InputError
from treeler_torch.tasks.classifier import Classifier

Prose = list[list[str]]

RELEVANT, OTHER = "relevant", "other"

_MIN_FILE_FRACTION = 0.03
_DIGIT, _PUNCTUATION = regex.compile(r"\d"), regex.compile(r"\p{P}")


def read_prose(path: str) -> Prose:
    """Read the words of each sentence from a file of raw text, tokens or relations."""
    source = open_source(Path(path))
    chunks = stream_relations(source) if has_relations(source) else stream_tokens(source)
    if not (sentences := [words for chunk in chunks for words in get_sentence_words(chunk)]):
        raise InputError(f"{source.name}:1: the file has no sentences")
    return sentences


def build_filter_examples(relevant: Sequence[Prose], background: Sequence[Prose]) -> Texts:
    """Build the filter's training set. The smaller class is oversampled, so the class priors are equal."""
    classes = {RELEVANT: _pool_files(relevant), OTHER: _pool_files(background)}
    size = max(map(len, classes.values()))
    examples = [(text, name) for name, texts in classes.items() for text in texts * round(size / len(texts))]
    return Texts([text for text, _ in examples], [name for _, name in examples])


def _pool_files(files: Sequence[Prose]) -> list[str]:
    """Concatenate the texts of `files`, oversampling each to at least `_MIN_FILE_FRACTION` of the total."""
    min_count = _MIN_FILE_FRACTION * sum(map(len, files))
    return [text for prose in files for text in [*map(_normalise_text, prose)] * max(1, round(min_count / len(prose)))]


def compute_relevance(classifier: Classifier, corpus: Corpus) -> np.ndarray:
    """Return the probability `[sentences]` that each sentence is in the training corpus's domain."""
    texts = Texts([*map(_normalise_text, get_sentence_words(corpus))])
    return classifier.compute_class_probabilities(texts)[:, classifier.classes.index(RELEVANT)]


def _normalise_text(words: Sequence[str]) -> str:
    """Remove punctuation and zero the digits, so that the filter cannot learn a corpus's tokeniser or years."""
    return _PUNCTUATION.sub(" ", _DIGIT.sub("0", " ".join(words)).replace("%", " percent "))
