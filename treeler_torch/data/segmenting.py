"""The rule-based tokenizer, for a model that has no trained one.

Sentences come from nupunkt, and words from Unicode's word boundaries (UAX #29) as `regex` finds them. A few exceptions
follow the English treebanks, and the tokens of a model's training file override them.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import regex

from treeler_torch.data.corpus import Corpus
from treeler_torch.data.normalization import normalize_text
from treeler_torch.data.tokenization import Span, Tokens, split_after

_CLITIC = r"(?i:n['’]t|['’](?:s|m|d|ll|re|ve))\b"
_GAP = r"\s\x00-\x20\u200b\ufeff"
_WORD = regex.compile(
    rf"""
    (?=[^{_GAP}]) (?:
        (?:https?://|www\.) [^{_GAP}<>"]{{0,2000}} [\w/]
      | [\w.+-]{{1,64}}+ @ \w [\w.-]{{0,250}} \w
      | [#@] \p{{L}} \w{{0,250}}
      | \d{{1,4}} (?: [:/] \d{{1,4}} ){{1,2}} \b                    # 10:30, 1/2/2024
      | \p{{Lu}}{{1,3}} & \p{{Lu}}{{1,3}} (?!\w)                    # AT&T
      | (?: (?: \p{{L}} \. ){{2,9}} | (?:Inc|Corp|Co|Ltd|Jr|Sr) \. ) (?!\w)
      | \p{{Lu}}{{1,9}} - \d{{1,9}} \b                              # COVID-19
      | [Cc]an (?=not\b)
      | [.!?]{{2,250}} | ([-*=_~]) \1{{1,250}} | [:;] -? [()DP] (?!\w)
      | (?<=[\w.]) {_CLITIC}
      | ['’] | \p{{Regional_Indicator}}{{1,2}}
      | (?i: (?:e|co|re|non|anti|pre|post|ex|semi) - (?=\p{{L}}) )?
        [^{_GAP}]{{1,250}}? (?: \b | (?= {_CLITIC} | [{_GAP}] ) )
        (?: (?<=\p{{L}}) \. (?= [,;:] | [)\]]? \s+ [^\s\p{{Pe}}\p{{Pf}}"'] ) )?  # within a sentence, an abbreviation's
      | [^{_GAP}]{{1,250}}
    )""",
    regex.VERBOSE | regex.WORD,
)
_CERTAIN_END = regex.compile(
    r"""
    [\p{Sentence_Terminal}--[.!?]]+ (?: [\p{Pe}\p{Pf}] | ["'] (?!\S) )*    # as in Chinese or Hindi
    | \. (?<= \s (?!vs\.|cf\.) \p{Ll}{2,40} \. ) (?= \s+ \p{Lu} | \r?\n )  # nupunkt takes "tax." for an abbreviation
    """,
    regex.VERBOSE | regex.VERSION1,
)
_MULTILINE_PARAGRAPH = regex.compile(r"^(?:[^\S\n]*+\S[^\n]*+\n)+[^\S\n]*+\S[^\n]*+", regex.MULTILINE)
_FINAL_PUNCTUATION = regex.compile(r"""\p{Sentence_Terminal}[\p{Pe}\p{Pf}"']*\s*\Z""", regex.REVERSE)
_MIN_WRAP_WIDTH = 40
_MAX_WHOLE_TOKEN_LENGTH = 50


class RuleTokenizer:
    """Splits text by rules, and then joins the adjacent parts of any of `whole_tokens`, which are in lower case."""

    marks_paragraphs = False

    def __init__(self, whole_tokens: Iterable[str] = ()) -> None:
        self._whole_tokens = frozenset(whole_tokens)
        self._prefixes = _collect_prefixes(self._whole_tokens)

    def tokenize(self, text: str, paragraphs: Sequence[Span]) -> Tokens:
        sentences = [span for paragraph in paragraphs for span in _find_sentence_spans(text, paragraph)]
        words = [[match.span() for match in _WORD.finditer(text, *span)] for span in sentences]
        if self._whole_tokens:
            words = [list(self._join_whole_tokens(text, spans)) for spans in words]
        return Tokens.from_sentences(words)

    def _join_whole_tokens(self, text: str, spans: Sequence[Span]) -> Iterator[Span]:
        """Yield `spans`, with the longest run that spells a whole token joined at each position."""
        first = 0
        while first < len(spans):
            (start, end), last = spans[first], first
            if text[start:end].lower() in self._prefixes:
                for index in range(first + 1, len(spans)):
                    joined = " ".join(text[start : spans[index][1]].lower().split())
                    if joined in self._whole_tokens:
                        last = index
                    if joined not in self._prefixes:
                        break
            yield start, spans[last][1]
            first = last + 1


def find_word_spans(sentence: str) -> list[Span]:
    """Return the start and end of each word of one sentence, by the rules alone."""
    return [match.span() for match in _WORD.finditer(sentence)]


def find_whole_tokens(corpus: Corpus) -> list[str]:
    """Return the repeated forms that the rules would split, unless `corpus` has them split at least as often."""
    forms = corpus["form"].map_values(lambda form: normalize_text(form).lower())
    counts = dict(zip(forms.values, np.bincount(forms.codes, minlength=len(forms.values)).tolist(), strict=True))
    candidates = {
        form: form.replace(" ", "")
        for form, count in counts.items()
        if count > 1 and len(form) <= _MAX_WHOLE_TOKEN_LENGTH and len(find_word_spans(form)) > 1
    }
    prefixes, words, split_counts = _collect_prefixes(candidates.values()), forms.tolist(), Counter[str]()
    for first in np.flatnonzero(forms.map_to_array(prefixes.__contains__, bool)).tolist():
        joined = words[first]
        for word in words[first + 1 : first + _MAX_WHOLE_TOKEN_LENGTH]:
            joined += word
            split_counts[joined] += 1
            if joined not in prefixes:
                break
    return sorted(form for form, joined in candidates.items() if counts[form] > split_counts[joined])


def _collect_prefixes(tokens: Iterable[str]) -> set[str]:
    return {token[:length] for token in tokens for length in range(1, len(token))}


def _find_sentence_spans(text: str, paragraph: Span) -> Iterator[Span]:
    import nupunkt  # slow to import, and only raw text needs it

    unwrapped = _MULTILINE_PARAGRAPH.sub(_unwrap_lines, text[slice(*paragraph)])
    for first, last in split_after(_CERTAIN_END, unwrapped, (0, len(unwrapped))):
        for start, end in nupunkt.sentence_spans(unwrapped[first:last].rstrip(), line_breaks=True):
            yield paragraph[0] + first + start, paragraph[0] + first + end


def _unwrap_lines(paragraph: regex.Match[str]) -> str:
    """Replace a line break by a space where the next word did not fit, so that nupunkt sees no heading there."""
    lines = paragraph[0].split("\n")
    width = max(map(len, lines))
    if width < _MIN_WRAP_WIDTH or not _FINAL_PUNCTUATION.match(lines[-1]):
        return paragraph[0]
    parts: list[str] = []
    for line, next_line in itertools.pairwise(lines):
        word = next_line.lstrip().partition(" ")[0]
        is_wrapped = len(line) + len(word) >= width and not (_FINAL_PUNCTUATION.match(line) or word in ("-", "*", "•"))
        parts += line, " " if is_wrapped else "\n"
    return "".join(parts) + lines[-1]
