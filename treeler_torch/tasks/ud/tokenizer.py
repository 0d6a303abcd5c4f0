"""A tokenizer and sentence splitter that is a chain tagger over characters."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import regex

from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.data.formats.treebank_text import PARAGRAPH_BREAK, TreebankToken, join_tokens
from treeler_torch.data.tokenization import CleanText, Span, Tokens, split_paragraphs
from treeler_torch.tasks.tagger import Tagger, TaggerSettings
from treeler_torch.tasks.task import Inputs, NamedWeight
from treeler_torch.tasks.ud.characters import Characters
from treeler_torch.tasks.ud.columns import ColumnCorpus
from treeler_torch.tasks.ud.rewriter import WordRewriter

TARGET = "boundary"
WORD_SEPARATOR = "\t"  # between the words of an expanded multiword token

# A character's tag is a bit set, written as the names of its bits.
_FIRST, _LAST, _MULTIWORD, _SENTENCE = 1, 2, 4, 8
_BIT_NAMES = {_FIRST: "first", _LAST: "last", _MULTIWORD: "multiword", _SENTENCE: "sentence"}
_TAGS = ["+".join(name for bit, name in _BIT_NAMES.items() if bits & bit) or "inner" for bits in range(16)]

_SENTENCES_PER_PARAGRAPH = 25  # in training, so that a treebank without paragraphs teaches how one ends
_TERMINAL = regex.compile(r"[\p{Sentence_Terminal}--[.!?]]", regex.VERSION1)
_TERMINALS_AND_CLOSERS = regex.compile(
    rf"""{_TERMINAL.pattern}+ (?: [\p{{Pe}}\p{{Pf}}] | ["'] (?!\S) )*""", regex.X | regex.V1
)
_LINE_PAIR = regex.compile(r"^[^\S\n]*+([^\n]*+)\n(?=[^\S\n]*+([^\s\p{Ll}]\S*+)([^\n]*+))", regex.MULTILINE)
_MAX_HEADING_LENGTH = 40
_MAX_HEADING_RATIO = 0.6


class CharacterTokenizer(Tagger):
    """Tags the last character of each token, multiword token and sentence.

    Its optional stage `multiword` expands the tokens that it tags as multiword ones.
    """

    name = "ud-tokenizer"
    marks_paragraphs = True

    @classmethod
    def learn(cls, settings: TaggerSettings, corpus: Corpus) -> dict[str, Any]:
        is_token_end = _get_bits(corpus[TARGET]) & _LAST > 0
        return {
            "terminals": _TERMINAL.findall("".join(corpus["char"].values)),
            "has_spaced_tokens": not is_token_end[corpus["spacing"].codes & 2 > 0].all(),
        }

    def supports_cuda_graphs(self) -> bool:
        return True

    def find_strongest(self, corpus: Corpus, inputs: Inputs) -> dict[str, list[NamedWeight]]:
        """Return no features, because their names would quote parts of rare words."""
        return {}

    def replace_unseen_terminals(self, text: str) -> str:
        """Return `text` with a period for each sentence end of another script that training did not see."""
        known = self.vocabulary.learnt["terminals"]
        return text if text.isascii() else _TERMINAL.sub(lambda match: match[0] if match[0] in known else ".", text)

    def tokenize(self, text: str, paragraphs: Sequence[Span]) -> Tokens:
        if not text.strip():
            return Tokens.from_sentences([])
        # A sentence end of another script is certain, and the chain reads it as a period.
        known = self.vocabulary.learnt["terminals"]
        terminals = [match for match in _TERMINALS_AND_CLOSERS.finditer(text) if match[0][0] not in known]
        bounds = sorted({0, *(end for _, end in paragraphs), *_find_heading_ends(text), *(m.end() for m in terminals)})
        text = self.replace_unseen_terminals(text)

        characters = Characters(text, list(itertools.pairwise(bounds)))
        bits = _get_bits(self.predict(characters, self.encode(characters))[TARGET])
        bits[characters.ends_paragraph] |= _LAST | _SENTENCE
        bits[np.isin(characters.indices + 1, [match.start() for match in terminals])] |= _LAST
        if not self.vocabulary.learnt["has_spaced_tokens"]:
            bits[characters.ends_chunk] |= _LAST
        lasts = np.flatnonzero(bits & _LAST)
        starts, ends = characters.indices[np.insert(lasts[:-1] + 1, 0, 0)], characters.indices[lasts] + 1
        forms = {
            index: text[starts[index] : ends[index]] for index in np.flatnonzero(bits[lasts] & _MULTIWORD).tolist()
        }
        return Tokens(starts, ends, bits[lasts] & _SENTENCE > 0, self._expand_multiwords(forms))

    def _expand_multiwords(self, forms: dict[int, str]) -> dict[int, list[str]]:
        """Return the words of those of `forms` that have an expansion. CoNLL-U allows no space in such a token."""
        forms = {index: form for index, form in forms.items() if len(form.split()) == 1}
        if not forms or "multiword" not in self.stages:
            return {}
        corpus = ColumnCorpus(np.array([0, len(forms)]), {"form": Column.from_values(forms.values())})
        expansions = cast(WordRewriter, self.stages["multiword"]).rewrite(corpus).tolist()
        pairs = zip(forms, expansions, strict=True)
        return {index: words.split(WORD_SEPARATOR) for index, words in pairs if WORD_SEPARATOR in words}


def build_character_corpus(tokens: Sequence[TreebankToken]) -> Corpus:
    """Return the characters of a treebank's text, with their gold tags."""
    text, spans = join_tokens(list(_vary_sentence_gaps(tokens)))
    clean = CleanText(text)
    characters = Characters(clean.text, split_paragraphs(clean.text))
    firsts, ends = (characters.indices.searchsorted(clean.convert_offsets(each)) for each in (spans.starts, spans.ends))
    is_multiword, is_visible = np.array([bool(token.words) for token in tokens]), firsts < ends
    bits = np.zeros(characters.word_count, np.int32)
    bits[firsts[is_visible]] |= _FIRST
    bits[ends[is_visible] - 1] |= _LAST
    bits[ends[is_visible & is_multiword] - 1] |= _MULTIWORD
    bits[ends[spans.ends_sentence] - 1] |= _LAST | _SENTENCE
    used, codes = np.unique(bits, return_inverse=True)
    return characters.with_columns({TARGET: Column(codes, [_TAGS[bits] for bits in used.tolist()])})


def build_multiword_corpus(tokens: Sequence[TreebankToken]) -> Corpus:
    """Return a treebank's multiword tokens, with their words in the column that a `WordRewriter` learns."""
    multiwords = [token for token in tokens if token.words]
    columns = {
        "form": Column.from_values(CleanText(token.form).text for token in multiwords),
        "lemma": Column.from_values(CleanText(WORD_SEPARATOR.join(token.words)).text for token in multiwords),
    }
    return ColumnCorpus(np.arange(len(multiwords) + 1), columns)


def _get_bits(tags: Column) -> np.ndarray:
    return tags.map_to_array(_TAGS.index, np.int32)


def _vary_sentence_gaps(tokens: Sequence[TreebankToken]) -> Iterator[TreebankToken]:
    """Yield `tokens` with added paragraph breaks, and without every other space after a Chinese full stop."""
    sentence_count = 0
    for token in tokens:
        sentence_count = 0 if "\n" in token.space_after else sentence_count + token.ends_sentence
        if sentence_count == _SENTENCES_PER_PARAGRAPH:
            token, sentence_count = token._replace(space_after=PARAGRAPH_BREAK), 0
        elif token.ends_sentence and sentence_count % 2 and token.form in ("\u3002", "\uff01", "\uff1f"):
            token = token._replace(space_after="")
        yield token


def _find_heading_ends(text: str) -> Iterator[int]:
    """Yield the end of each short line that was not wrapped, because the next line's first word would have fitted."""
    for match in _LINE_PAIR.finditer(text):
        line, next_word, rest = match.groups()
        next_length = len(next_word) + len(rest)
        if len(line) < len(rest) and len(line) < max(_MAX_HEADING_LENGTH, _MAX_HEADING_RATIO * next_length):
            yield match.end()
