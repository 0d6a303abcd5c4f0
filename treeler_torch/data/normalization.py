"""Removal of the typographic differences that must not change a prediction."""

import unicodedata
from collections.abc import Collection

import regex

from treeler_torch.data.corpus import Corpus

# Joiners and variation selectors are part of the spelling in Arabic script, after a virama, and in emoji.
INVISIBLE = r"""(?:
    [\p{Default_Ignorable_Code_Point}--[\u200c\u200d\ufe0f]]
  | (?<! [\p{Arabic}\p{ccc=9}\p{Extended_Pictographic}\p{Emoji_Modifier}] \ufe0f? ) [\u200c\u200d\ufe0f]
)"""
_INVISIBLE = regex.compile(INVISIBLE, regex.VERBOSE | regex.VERSION1)

ASCII_PUNCTUATION = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2039\u203a\u02bc", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011", "-"),
}
_TRANSLATION = str.maketrans(ASCII_PUNCTUATION)
_TEXT_COLUMNS = ("form", "lemma", "text")


def normalize_text(text: str) -> str:
    """Return `text` in NFC, with ASCII quotes, apostrophes and hyphens, and without invisible characters."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text).translate(_TRANSLATION)) or text


def normalize_corpus(corpus: Corpus, columns: Collection[str] = ("form",)) -> Corpus:
    """Return `corpus` with `normalize_text` applied to those of `columns` that hold text."""
    changed = {
        name: corpus[name].map_values(normalize_text)
        for name in _TEXT_COLUMNS
        if name in columns and any(not text.isascii() and normalize_text(text) != text for text in corpus[name].values)
    }
    return corpus.with_columns(changed) if changed else corpus
