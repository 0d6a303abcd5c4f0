"""A parser's output for a batch: the best trees, the k best, and their probabilities."""

from collections.abc import Iterable
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Corpus
from treeler_torch.data.trees import deprojectivize_heads
from treeler_torch.structures import ProjectiveTree, Structure
from treeler_torch.tasks.parser.reattacher import Reattacher
from treeler_torch.tasks.parser.scorer import LIFTS, RELATIONS, TREES, ParserScorer
from treeler_torch.tasks.task import Inputs, decode_words


class ParseBatch:
    """The scored trees of `batch`. If the parser encoded a subset of the corpus, `encoded_batch` indexes that."""

    @torch.no_grad()
    def __init__(self, parser: ParserScorer, inputs: Inputs, encoded_batch: Batch, batch: Batch) -> None:
        self.parser, self.inputs, self.batch, self._encoded_batch = parser, inputs, batch, encoded_batch
        self._states = parser.compute_states(inputs, encoded_batch)
        self.scored = parser.score_trees(inputs, encoded_batch, self._states)

    @cached_property
    def trees(self) -> Structure:
        """The calibrated distribution over heads `[B, N]`, before crossing arcs are restored."""
        return self.parser.apply_temperature(self.scored, TREES)

    def compute_arc_marginals(self) -> Tensor:
        """Return `[B, N+1, N+1]`, indexed by head and modifier. A pruned arc has 0."""
        marginals = self.trees.marginals()
        if not isinstance(self.scored, ProjectiveTree) or self.scored.candidates is None:
            return marginals
        batch, _, size = marginals.shape
        return marginals.new_zeros(batch, size, size).scatter_add_(1, self.scored.candidates.clamp(min=0), marginals)

    def decode_heads(self) -> np.ndarray:
        """Return the best heads `[P]`, before crossing arcs are restored."""
        return decode_words(self.scored, self.batch)

    def decode_relations(self, heads: np.ndarray) -> np.ndarray:
        """Return each word's best index `[P]` into the parser's `relations`, given `heads` `[P]`."""
        return decode_words(self._score_word_labels(RELATIONS, heads), self.batch)

    def compute_relation_marginals(self, heads: np.ndarray) -> np.ndarray:
        """Return the probabilities `[P, relations]` of each word's relations, given `heads` `[P]`."""
        return self._compute_label_marginals(RELATIONS, heads)

    def finalise_trees(self, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the heads and relations `[P]` to write for the trees `heads`, with crossing arcs restored."""
        heads, _ = self._reattach_words(heads)
        relations = self.decode_relations(heads)
        if self.parser.lifts is not None:
            lifts = self.parser.lift_relations[decode_words(self._score_word_labels(LIFTS, heads), self.batch)]
            heads = deprojectivize_heads(heads, relations, lifts, self.batch.lengths)
        return heads, relations

    def compute_best_probabilities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability `[P]` of each word's best head, and of that head with its relation."""
        heads, batch = self.decode_heads(), self.batch
        head_probabilities = self.compute_arc_marginals().numpy(force=True)[batch.rows, heads, batch.positions]
        heads, choice_probabilities = self._reattach_words(heads)
        head_probabilities *= choice_probabilities
        if self.parser.lifts is not None:
            lifts = self._compute_label_marginals(LIFTS, heads)
            head_probabilities *= np.where(self.finalise_trees(heads)[0] == heads, lifts[:, 0], lifts.max(1))
        return head_probabilities, head_probabilities * self.compute_relation_marginals(heads).max(1)

    def _reattach_words(self, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of the parser's `reattacher` for `heads` `[P]`. Without one, no word moves."""
        if "reattacher" not in self.inputs:
            return heads, np.ones(len(heads), np.float32)
        reattacher = cast(Reattacher, self.parser.stages["reattacher"])
        return reattacher.reattach_words(self.inputs["reattacher"], self._encoded_batch, heads)

    @torch.no_grad()
    def _score_word_labels(self, problem: int, heads: np.ndarray) -> Structure:
        if problem == LIFTS:
            return self.parser.score_lifts(self.inputs, self._encoded_batch, heads)
        return self.parser.score_relations(self.inputs, self._encoded_batch, self._states, heads)

    def _compute_label_marginals(self, problem: int, heads: np.ndarray) -> np.ndarray:
        labels = self.parser.apply_temperature(self._score_word_labels(problem, heads), problem)
        return labels.marginals().numpy(force=True)[self.batch.mask]


def compute_probabilities(corpus: Corpus, batches: Iterable[ParseBatch]) -> dict[str, np.ndarray]:
    probabilities = np.empty((2, corpus.word_count), np.float32)
    for parses in batches:
        probabilities[:, parses.batch.word_indices] = parses.compute_best_probabilities()
    return dict(zip(("head", "deprel"), probabilities, strict=True))


def decode_k_best(corpus: Corpus, batches: Iterable[ParseBatch], k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return heads and relations `[k, 2, words]`, and tree probabilities `[k, sentences]`, NaN where none is left."""
    trees, probabilities = np.zeros((k, 2, corpus.word_count), np.int32), np.full((k, len(corpus)), np.nan)
    for parses in batches:
        batch, top = parses.batch, parses.scored.topk(k)
        log_z = (exact := parses.trees.precise()).log_partition()
        for rank in range(int(top.valid.sum(1).max())):
            heads = top.structures[:, rank].where(top.valid[:, rank, None], top.structures[:, 0])
            trees[rank][:, batch.word_indices] = parses.finalise_trees(heads.numpy(force=True)[batch.mask])
            probability = (exact.score(heads) - log_z).exp().where(top.valid[:, rank], torch.nan)
            probabilities[rank, batch.sentences] = probability.numpy(force=True)
    return trees, probabilities
