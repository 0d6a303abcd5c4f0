"""Scores a constituency parser's spans and labels with templates, an encoder, or their sum."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.data.batch import Batch, Ranges, get_sentence_ranges
from treeler_torch.data.brackets.binary import BinaryTrees
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.batches import scale_ranges
from treeler_torch.linear.engine import InitialScores
from treeler_torch.linear.label_scorer import LabelScorer
from treeler_torch.linear.span_scorer import SpanLabelScorer, SpanScorer
from treeler_torch.nn import SpanParser
from treeler_torch.structures import Chain, SpanTree, Structure
from treeler_torch.tasks.constituency.settings import ConstituencySettings
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import Inputs, Targets, Task, build_word_problem

_ROWS_PER_WORD = 2

# The constraints on a span's label. A right child must have one, so that each tree has only one binarisation.
_NO_SPAN, _ANY_LABEL, _RIGHT_CHILD, _ROOT = range(4)


class _SpanRows(NamedTuple):
    """The spans of some trees, in two rows for each word: the phrase whose right child starts there, and the word.

    No phrase divides at a sentence's first word. That row is all zeros, and can take only the empty label.
    """

    columns: np.ndarray  # [2 P, C]: start, end, constraint, and any others
    features: list[tuple[LabelScorer, SparseRows]]


class ConstituencyScorer(Task[ConstituencySettings]):
    _penalties: Tensor

    def __init__(self, settings: ConstituencySettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.chains, bits = (
            vocabulary.labels["chains"],
            settings.hash_bits,
        )  # label chains; the first is the empty chain
        lists = settings.span_features, settings.phrase_features, settings.word_features
        spans, phrases, words = map(vocabulary.filter_templates, lists)
        self.spans = SpanScorer(spans, bits) if spans else None
        self.phrases = SpanLabelScorer(phrases, bits, len(self.chains)) if phrases else None
        self.words = LabelScorer(words, bits, len(self.chains)) if words else None
        self.biaffine = None
        if self.encoder is not None:
            options = {"validate": False, **settings.biaffine.model_dump()}
            self.biaffine = SpanParser(self.encoder.output_size, len(self.chains), **options)
        penalties = torch.zeros(2, _ROOT + 1, len(self.chains))  # by whether the root needs a label, and constraint
        penalties[:, _NO_SPAN, 1:] = penalties[:, _RIGHT_CHILD, 0] = penalties[1, _ROOT, 0] = -torch.inf
        self.register_buffer("_penalties", penalties, persistent=False)

    def compute_states(self, inputs: Inputs, batch: Batch) -> Tensor | None:
        return None if self.encoder is None else self.encoder(inputs["encoder"], batch)

    def score_bracketings(
        self, inputs: Inputs, batch: Batch, states: Tensor | None, phrase_types: Tensor | None = None
    ) -> SpanTree:
        """Return the distribution over unlabelled binary trees. `phrase_types` is as in `SpanScorer`."""
        lengths, scores = self.get_lengths(batch), []
        if self.spans is not None:
            scores.append(self.spans(inputs["spans"], batch, phrase_types))
        if self.biaffine is not None and states is not None:
            scores.append(self.biaffine.unlabelled(states, lengths=lengths).scores.spans)
        return SpanTree(reduce(torch.add, scores), lengths=lengths, validate=False)

    def score_gold_trees(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        """Return the distributions over bracketings and over the gold spans' labels, each with its gold answer."""
        spans = inputs["cache"].get("spans", targets["starts"], lambda: self._encode_gold_spans(inputs, targets))
        ranges, states = scale_ranges(batch, _ROWS_PER_WORD, self.device), self.compute_states(inputs, batch)
        fill = 0, 0, _NO_SPAN, IGNORE_INDEX, 0
        starts, ends, constraints, labels, types = self.pad_words(spans.columns, ranges, fill)
        size = batch.padded_length + 1
        chart = types.new_full((len(batch), size, size), IGNORE_INDEX)
        chart.view(len(batch), -1).scatter_(1, torch.add(ends, starts, alpha=size), types)  # cell (0, 0) is no span
        # In training, a gold span is scored with the weights of its own phrase type.
        bracketings = self.score_bracketings(inputs, batch, states, chart if self.training else None)
        return [
            (bracketings, chart.clamp(max=0)),
            build_word_problem(self._score_span_rows(spans, ranges, batch, states, starts, ends, constraints), labels),
        ]

    def score_labels(self, inputs: Inputs, trees: BinaryTrees, states: Tensor | None) -> Chain:
        """Return the distribution over the label chains `[B, 2N]` of the spans of `trees`."""
        spans, ranges = (
            self._encode_spans(inputs, trees),
            scale_ranges(trees.batch.compact(), _ROWS_PER_WORD, self.device),
        )
        scores = self._score_span_rows(
            spans, ranges, trees.batch, states, *self.pad_words(spans.columns, ranges, fill=0)
        )
        return Chain(scores, lengths=self.get_lengths(ranges), validate=False)

    def decode_labels(self, inputs: Inputs, trees: BinaryTrees, states: Tensor | None) -> np.ndarray:
        """Return the index of the best label chain for each of `trees.get_spans()`."""
        labels = self.score_labels(inputs, trees, states).argmax().numpy(force=True)
        return labels[trees.batch.mask.repeat(_ROWS_PER_WORD, axis=1)][_get_span_rows(trees)]

    def _encode_gold_spans(self, inputs: Inputs, targets: Targets) -> _SpanRows:
        trees = BinaryTrees(get_sentence_ranges(inputs["corpus"]), targets["starts"], targets["ends"])
        labels = np.concatenate([targets["phrases"][trees.inner], targets["words"]])
        types = np.concatenate([targets["kinds"][trees.inner], np.zeros_like(targets["words"])])
        return self._encode_spans(inputs, trees, labels, types)

    def _encode_spans(self, inputs: Inputs, trees: BinaryTrees, *extra_columns: np.ndarray) -> _SpanRows:
        """Encode the spans of `trees`. Each of the `extra_columns` has an integer for each of `trees.get_spans()`."""
        batch, rows, (_, starts, ends) = trees.batch, _get_span_rows(trees), trees.get_spans()
        constraints = np.full(len(rows), _ANY_LABEL)
        constraints[trees.get_right_children()], constraints[trees.get_root_indices()] = _RIGHT_CHILD, _ROOT
        columns = np.zeros((_ROWS_PER_WORD * len(batch.rows), 3 + len(extra_columns)), np.int32)
        columns[rows] = np.column_stack([starts, ends, constraints, *extra_columns])
        phrase_rows, word_rows = np.split(rows, [len(trees.inner)])
        features: list[tuple[LabelScorer, SparseRows]] = []
        if self.phrases is not None:
            slots = self.phrases.encode_parts(inputs["phrases"], batch, trees.rows, trees.get_phrase_roles())
            features.append((self.phrases, slots.insert_empty_rows(phrase_rows, len(columns))))
        if self.words is not None:
            slots = self.words.encode_parts(inputs["words"], batch, batch.rows, trees.get_word_roles())
            features.append((self.words, slots.insert_empty_rows(word_rows, len(columns))))
        return _SpanRows(columns, features)

    def _score_span_rows(
        self,
        spans: _SpanRows,
        ranges: Ranges,
        batch: Ranges,
        states: Tensor | None,
        starts: Tensor,
        ends: Tensor,
        constraints: Tensor,
    ) -> Tensor:
        """Return the label scores `[B, 2N, L]` of the `ranges` of `spans`, given their padded columns."""
        # Training leaves the root free, since a warm start may learn from other trees.
        penalties = self._penalties[int(self.vocabulary.learnt["rooted"] and not self.training)]
        scores: Tensor | InitialScores = InitialScores(penalties, constraints)
        for scorer, rows in spans.features:
            scores = scorer.score_rows(rows, ranges, scores)
        if isinstance(scores, InitialScores):
            scores = scores.gather()
        if self.biaffine is not None and states is not None:
            scores = scores + self.biaffine.label_scores(states, starts, ends, lengths=self.get_lengths(batch))
        return scores


def _get_span_rows(trees: BinaryTrees) -> np.ndarray:
    """Return the index in `_SpanRows` of each of `trees.get_spans()`."""
    return np.concatenate([_ROWS_PER_WORD * trees.inner, _ROWS_PER_WORD * np.arange(len(trees.batch.rows)) + 1])
