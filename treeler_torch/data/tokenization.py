"""The steps that every tokenizer shares: it sees cleaned text, and its spans are mapped back to the original."""

import itertools
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
import regex

from treeler_torch.data.normalization import ASCII_PUNCTUATION, INVISIBLE

Span = tuple[int, int]
# "text" is running text, "lines" has one sentence a line, and "words" also has spaces between all words.
TextLayout = Literal["text", "lines", "words"]

MAX_TOKENS = 300  # running text with no sentence end for so many tokens is split

_FLAGS = regex.VERBOSE | regex.VERSION1
_PARAGRAPH_BREAK = regex.compile(r"\n[^\S\n]*+\n|\u2029")
_LINE_BREAK = regex.compile(r"[\n\u2029]")
_NON_SPACE_RUN = regex.compile(r"\S+")
_OTHER_LINE_BREAK = regex.compile(r"[\v\f\x85\u2028]|\r(?!\n)")
_CONTROL_CHARACTER = regex.compile(r"[\x00-\x08\x0e-\x1f]")
# After a Chinese sentence end there is no space to tell an opening quote from a closing one, so those are kept.
_TYPOGRAPHIC_MARK = regex.compile(rf"[{''.join(ASCII_PUNCTUATION)}] (?<! [\u3002\uff01\uff1f] . )", _FLAGS)
_COMBINING_SEQUENCE = regex.compile(r".[\p{M}\p{Hangul_Syllable_Type=V}\p{Hangul_Syllable_Type=T}]+")
_INVISIBLE_RUN = regex.compile(rf"(?=\p{{Default_Ignorable_Code_Point}}) {INVISIBLE}+", _FLAGS)
_ZERO_WIDTH_SPACES = "\u200b\ufeff"  # unlike other invisible characters, these are never at the edge of a token
_SOFT_HYPHEN = "\u00ad"
_CITATIONS = regex.compile(
    r"""
    \p{Sentence_Terminal} [\p{Pe}\p{Pf}"']{0,3} \K
    (?: \[ [^\[\]\n]{1,30} \] | [\u00b9\u00b2\u00b3\u2070\u2074-\u2079] ){1,20}
    (?= \s | \Z | \p{Han} )
    """,
    _FLAGS,
)
_CITATION_TOKEN = regex.compile(r"[\p{L}\p{M}\p{N}]+|\S")


class Tokens(NamedTuple):
    """The tokens of a text, in order, as character offsets."""

    starts: np.ndarray  # [tokens]
    ends: np.ndarray  # [tokens]
    ends_sentence: np.ndarray  # [tokens] bool
    multiwords: Mapping[int, Sequence[str]] = {}  # the words of each multiword token, by token index

    @classmethod
    def from_sentences(cls, sentences: Sequence[Sequence[Span]]) -> "Tokens":
        """Build the tokens from the spans of each sentence."""
        starts, ends = _to_arrays(itertools.chain.from_iterable(sentences))
        ends_sentence = np.zeros(len(starts), bool)
        ends_sentence[np.cumsum([len(spans) for spans in sentences if spans], dtype=np.int64) - 1] = True
        return cls(starts, ends, ends_sentence)

    def truncate(self, count: int) -> "Tokens":
        """Return the first `count` tokens."""
        multiwords = {index: words for index, words in self.multiwords.items() if index < count}
        return Tokens(self.starts[:count], self.ends[:count], self.ends_sentence[:count], multiwords)


class Tokenizer(Protocol):
    marks_paragraphs: bool  # whether its CoNLL-U output has `# newpar` comments

    def tokenize(self, text: str, paragraphs: Sequence[Span]) -> Tokens:
        """Split the `paragraphs` of the cleaned `text` into tokens and sentences. No token crosses a paragraph."""


class CleanText:
    """A text without invisible characters and citation marks, in NFC, with ASCII quotes and line feeds."""

    def __init__(self, original: str) -> None:
        text = _substitute_characters(original)
        self._invisible_runs = [] if text.isascii() else list(_INVISIBLE_RUN.finditer(text))
        text, self._original_indices = _delete_matches(text, self._invisible_runs, np.arange(len(text)))

        citations = list(_CITATIONS.finditer(text))
        spans = (token.span() for marks in citations for token in _CITATION_TOKEN.finditer(text, *marks.span()))
        starts, ends = _to_arrays(spans)
        self._citation_spans = self._original_indices[starts], self._original_indices[ends - 1] + 1
        self.text, self._original_indices = _delete_matches(text, citations, self._original_indices)
        self._original_length = len(original)

    def convert_offsets(self, offsets: np.ndarray) -> np.ndarray:
        """Convert `offsets` in the original text to offsets in the cleaned one."""
        return np.searchsorted(self._original_indices, offsets)

    def restore_tokens(self, tokens: Tokens) -> Tokens:
        """Convert `tokens` of the cleaned text to those of the original, with its citation marks."""
        starts, ends = self._original_indices[tokens.starts], self._original_indices[tokens.ends - 1] + 1
        tokens = _insert_tokens(tokens._replace(starts=starts, ends=ends), *self._citation_spans)
        return self._attach_invisible_runs(tokens) if self._invisible_runs else tokens

    def _attach_invisible_runs(self, tokens: Tokens) -> Tokens:
        """Extend each token over the invisible characters after it, and over those before it that are left."""
        extended_starts, extended_ends = (np.arange(self._original_length + 1) for _ in range(2))
        for run in self._invisible_runs:
            extended_ends[run.start()] = run.start() + len(run[0].rstrip(_ZERO_WIDTH_SPACES))
            extended_starts[run.end()] = run.end() - len(run[0].lstrip(_ZERO_WIDTH_SPACES))
        starts, ends = extended_starts[tokens.starts], extended_ends[tokens.ends]
        starts[1:] = np.maximum(starts[1:], ends[:-1])
        return tokens._replace(starts=starts, ends=ends)


def tokenize_text(text: str, tokenizer: Tokenizer, layout: TextLayout = "text") -> Tokens:
    """Return the tokens and sentences of `text`. A blank line always ends a sentence."""
    if layout == "words":
        lines = _split_lines(text := _substitute_characters(text))
        words = ([word for word in _NON_SPACE_RUN.finditer(text, *line) if _is_visible(word[0])] for line in lines)
        return Tokens.from_sentences([[word.span() for word in line] for line in words])
    clean = CleanText(text)
    if layout == "lines":
        return tokenize_sentence_spans(clean, tokenizer, _split_lines(clean.text))
    tokens = tokenizer.tokenize(clean.text, split_paragraphs(clean.text))
    return _split_long_sentences(clean.restore_tokens(tokens), text)


def tokenize_sentence_spans(clean: CleanText, tokenizer: Tokenizer, sentences: Sequence[Span]) -> Tokens:
    """Return the tokens of the original text, given the spans of its `sentences` in the cleaned one."""
    tokens = tokenizer.tokenize(clean.text, sentences)
    sentence_indices = np.searchsorted([end for _, end in sentences], tokens.starts, side="right")
    return clean.restore_tokens(tokens._replace(ends_sentence=np.diff(sentence_indices, append=-1) != 0))


def split_paragraphs(text: str) -> list[Span]:
    """Return the spans of the paragraphs of a cleaned `text`."""
    return split_after(_PARAGRAPH_BREAK, text, (0, len(text)))


def has_paragraph_break(gap: str) -> bool:
    """Return whether the original text between two tokens has a blank line or a paragraph separator."""
    return gap != " " and _PARAGRAPH_BREAK.search(_INVISIBLE_RUN.sub("", _substitute_characters(gap))) is not None


def split_after(pattern: regex.Pattern[str], text: str, span: Span) -> list[Span]:
    """Split the `span` of `text` after each match of `pattern`."""
    return list(itertools.pairwise([span[0], *(match.end() for match in pattern.finditer(text, *span)), span[1]]))


def _split_lines(text: str) -> list[Span]:
    return split_after(_LINE_BREAK, text, (0, len(text)))


def _substitute_characters(text: str) -> str:
    """Apply the substitutions that keep every offset. A composed character is padded with soft hyphens."""
    text = _CONTROL_CHARACTER.sub(" ", _OTHER_LINE_BREAK.sub("\n", text))
    if not unicodedata.is_normalized("NFC", text):
        text = _COMBINING_SEQUENCE.sub(_compose_sequence, text)
    return _TYPOGRAPHIC_MARK.sub(lambda mark: ASCII_PUNCTUATION[mark[0]], text)


def _compose_sequence(sequence: regex.Match[str]) -> str:
    composed = unicodedata.normalize("NFC", sequence[0])
    return composed.ljust(len(sequence[0]), _SOFT_HYPHEN) if len(composed) <= len(sequence[0]) else sequence[0]


def _is_visible(word: str) -> bool:
    return word.isascii() or not _INVISIBLE_RUN.fullmatch(word)


def _to_arrays(spans: Iterable[Span]) -> tuple[np.ndarray, np.ndarray]:
    starts, ends = np.fromiter(itertools.chain.from_iterable(spans), np.int64).reshape(-1, 2).T
    return starts, ends


def _delete_matches(text: str, matches: Sequence[regex.Match[str]], indices: np.ndarray) -> tuple[str, np.ndarray]:
    """Return `text` and its characters' `indices` without the `matches`."""
    bounds = [0, *(offset for match in matches for offset in match.span()), len(text)]
    kept = list(map(slice, bounds[::2], bounds[1::2]))
    return "".join(text[part] for part in kept), np.concatenate([indices[part] for part in kept])


def _insert_tokens(tokens: Tokens, starts: np.ndarray, ends: np.ndarray) -> Tokens:
    """Add the spans that lie in no token. Each belongs to the sentence of the token before it."""
    indices = np.searchsorted(tokens.starts, starts)
    is_outside = tokens.ends[indices - 1] <= starts
    indices, starts, ends = indices[is_outside], starts[is_outside], ends[is_outside]
    sentence_indices = np.cumsum(tokens.ends_sentence) - tokens.ends_sentence
    sentence_indices = np.insert(sentence_indices, indices, sentence_indices[indices - 1])
    return Tokens(
        np.insert(tokens.starts, indices, starts),
        np.insert(tokens.ends, indices, ends),
        np.diff(sentence_indices, append=-1) != 0,
        {index + int(indices.searchsorted(index, side="right")): words for index, words in tokens.multiwords.items()},
    )


def _split_long_sentences(tokens: Tokens, text: str) -> Tokens:
    """End a sentence of over `MAX_TOKENS` tokens at each of its line breaks, and then at that limit."""
    ends_sentence = tokens.ends_sentence.copy()
    for first, last in itertools.pairwise([0, *(np.flatnonzero(ends_sentence) + 1).tolist()]):
        if last - first > MAX_TOKENS:
            token_count = 0
            for index in range(first, last - 1):
                gap = text[tokens.ends[index] : tokens.starts[index + 1]]
                token_count += 1
                if token_count == MAX_TOKENS or "\n" in _OTHER_LINE_BREAK.sub("\n", gap):
                    ends_sentence[index], token_count = True, 0
    return tokens._replace(ends_sentence=ends_sentence)
