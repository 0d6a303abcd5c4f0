"""The raw text of a treebank, rebuilt from its tokens, `SpaceAfter=No` and paragraph comments."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus, Prediction
from treeler_torch.data.formats.conllu import ConlluFile
from treeler_torch.data.tokenization import Tokens

PARAGRAPH_BREAK = "\n\n"

_PARAGRAPH_COMMENT = re.compile(r"#\s*new(par|doc)")


class TreebankToken(NamedTuple):
    form: str
    words: Sequence[str]  # empty unless it is a multiword token
    space_after: str
    ends_sentence: bool


def add_token_columns(corpus: Corpus) -> Corpus:
    """Return a CoNLL-U `corpus` with the columns that `list_tokens` reads. Other formats have no such data.

    `space_before` is the text before a word's token, or `EMPTY` for a later word of a multiword token. `token` is the
    form of the multiword token that the word starts, or `EMPTY`.
    """
    if not isinstance(corpus, ConlluFile) or not corpus.layout.has_word_ids:
        return corpus
    spaces, tokens = zip(*_iter_word_rows(corpus), strict=True)
    return corpus.with_columns({"space_before": Column.from_values(spaces), "token": Column.from_values(tokens)})


def list_tokens(corpus: Corpus) -> list[TreebankToken]:
    """Return the tokens of the result of `add_token_columns`. Without those columns, each word is a spaced token."""
    forms, multiword_forms = corpus["form"].tolist(), corpus["token"].tolist()
    spaces = [*corpus["space_before"].tolist(), "\n"]
    is_inside = False
    for index, space in enumerate(spaces[:-1]):
        is_inside = multiword_forms[index] != EMPTY or (is_inside and space == EMPTY)
        if space == EMPTY and not is_inside:
            spaces[index] = " "
    firsts, sentence_starts = (
        (index for index, space in enumerate(spaces) if space != EMPTY),
        {*corpus.offsets.tolist()},
    )
    return [
        TreebankToken(forms[first], (), spaces[last], last in sentence_starts)
        if last == first + 1
        else TreebankToken(multiword_forms[first], forms[first:last], spaces[last], last in sentence_starts)
        for first, last in itertools.pairwise(firsts)
    ]


def join_tokens(tokens: Sequence[TreebankToken]) -> tuple[str, Tokens]:
    """Return the text of `tokens`, and their spans in it."""
    lengths = np.array([(len(token.form), len(token.space_after)) for token in tokens])
    ends = lengths.sum(1).cumsum() - lengths[:, 1]
    multiwords = {index: token.words for index, token in enumerate(tokens) if token.words}
    text = "".join(token.form + token.space_after for token in tokens)
    return text, Tokens(ends - lengths[:, 0], ends, np.array([token.ends_sentence for token in tokens]), multiwords)


def _iter_word_rows(corpus: ConlluFile) -> Iterator[tuple[str, str]]:
    """Yield each word's values of `space_before` and `token`."""
    space, next_space, token, last_word_id = PARAGRAPH_BREAK, " ", EMPTY, 0
    for line in bytes(corpus.serialize_prediction(Prediction({}))).decode("utf-8-sig").split("\n"):
        row = dict(zip(corpus.column_names, map(str.strip, line.split("\t")), strict=False))
        if line.startswith("#") or not line.strip():
            space = PARAGRAPH_BREAK if _PARAGRAPH_COMMENT.match(line) else space
            continue
        first_id, _, last_id = row["id"].partition("-")
        if "." in first_id:
            continue
        if last_id or not last_word_id:
            next_space = "" if "SpaceAfter=No" in row.get("misc", "").split("|") else " "
        if last_id:
            token, last_word_id = row["form"], int(last_id)
            continue
        yield space, token
        token, last_word_id = EMPTY, last_word_id if int(first_id) < last_word_id else 0
        space = EMPTY if last_word_id else next_space
