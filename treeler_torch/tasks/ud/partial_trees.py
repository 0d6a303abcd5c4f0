"""Completion of the trees of an input that already has some heads or relations."""

import numpy as np

from treeler_torch.data.corpus import EMPTY, Column, Corpus, Prediction
from treeler_torch.structures import NonProjectiveTree
from treeler_torch.tasks.parser.output import ParseBatch
from treeler_torch.tasks.parser.tags import any_per_sentence, replace_masked
from treeler_torch.tasks.parser.task import Parser
from treeler_torch.tasks.task import decode_words
from treeler_torch.tasks.ud.columns import take_rows

_MISSING, _INVALID = -1, -2


def complete_trees(parser: Parser, corpus: Corpus, prediction: Prediction) -> Prediction:
    """Return `prediction` with the heads and relations that `corpus` has, and trees that agree with those heads.

    A given value has probability 1. The k best trees remain those of the parser alone.
    """
    given_heads, has_relation = _read_given_heads(corpus), corpus["deprel"].map_to_array(EMPTY.__ne__, bool)
    has_head = given_heads != _MISSING
    if not (has_head.any() or has_relation.any()):
        return prediction
    heads, relations = np.where(has_head, given_heads, prediction.columns["head"].codes), prediction.columns["deprel"]
    probabilities = dict(prediction.probabilities)
    is_partial = any_per_sentence(corpus, has_head) & any_per_sentence(corpus, ~(has_head & has_relation))
    if is_partial.any():
        words = np.flatnonzero(np.repeat(is_partial, corpus.lengths))
        for parses in parser.parses(corpus.select(np.flatnonzero(is_partial))):
            indices = words[parses.batch.word_indices]
            heads[indices], head_probabilities = _decode_missing_heads(parses, given_heads[indices])
            marginals = parses.compute_relation_marginals(heads[indices])
            relations.codes[indices] = marginals.argmax(1)
            if probabilities:
                probabilities["head"][indices] = head_probabilities
                probabilities["deprel"][indices] = head_probabilities * marginals.max(1)
    if probabilities:
        probabilities["head"][has_head] = 1
        probabilities["deprel"][has_relation] = probabilities["head"][has_relation]
    columns = {
        "head": Column(heads, prediction.columns["head"].values),
        "deprel": replace_masked(corpus["deprel"], ~has_relation, take_rows(relations, ~has_relation)),
    }
    return prediction._replace(columns={**prediction.columns, **columns}, probabilities=probabilities)


def _read_given_heads(corpus: Corpus) -> np.ndarray:
    """Return the HEAD column `[words]`, with `_MISSING` where it is empty."""
    column, lengths = corpus["head"], np.repeat(corpus.lengths, corpus.lengths)
    heads = column.map_to_array(
        lambda text: int(text) if text.isdecimal() and len(text) < 10 else _MISSING if text == EMPTY else _INVALID, int
    )
    corpus.raise_at_first_word(
        np.flatnonzero((heads == _INVALID) | (heads > lengths)),
        lambda word: f"HEAD is {column[word]!r}, but must be _ or a number from 0 to {lengths[word]}",
    )
    return heads


def _decode_missing_heads(parses: ParseBatch, given_heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the heads `[P]` that extend `given_heads` to the tree with the most expected correct arcs.

    The second array has their probabilities.
    """
    batch, parser, marginals = parses.batch, parses.parser, parses.compute_arc_marginals().numpy(force=True)
    scores, is_given = marginals.copy(), given_heads != _MISSING
    # A given arc outweighs all the marginals of a tree.
    scores[batch.rows[is_given], given_heads[is_given], batch.positions[is_given]] += scores.shape[1]
    single_root = parser.vocabulary.learnt["single_root"]
    trees = NonProjectiveTree(parser.tensor(scores), lengths=parser.tensor(batch.lengths), single_root=single_root)
    heads = np.where(is_given, given_heads, decode_words(trees, batch))
    return heads, np.where(is_given, 1, marginals[batch.rows, heads, batch.positions])
