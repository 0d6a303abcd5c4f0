"""The stage that restores crossing arcs: each word of a projective tree keeps its head or moves to a nearby word.

This is corrective modelling (Hall and Novák 2005). Crossing arcs are too few to learn what a good arc is, so a second
loss trains the features of the arc alone to choose every word's head among all the nearby words.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Batch, Ranges
from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.data.metrics import compute_accuracy
from treeler_torch.data.trees import find_relatives, parse_gold_heads
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.label_scorer import LabelScorer
from treeler_torch.structures import Multiclass, Structure
from treeler_torch.tasks.parser.moves import HeadCandidates, apply_moves, find_head_candidates
from treeler_torch.tasks.settings import TaskSettings, Vocabulary
from treeler_torch.tasks.task import Inputs, Targets, Task

INITIAL_HEAD = "initial_head"  # the column with the projective trees
_MOD_RELATIVES = ("mod", "first_child", "left_sibling", "right_sibling")
REATTACH_ROLES = (*_MOD_RELATIVES, "head", "head_child", "old_head")

_ARC_WEIGHT = 0.5  # the arcs' scores fit the training trees better than new ones, so they are discounted
_DISTANCE_BINS = [2, 3, 5, 9]
_WORDS_PER_BATCH = 4_096


class ReattacherSettings(TaskSettings):
    arc_features: list[str]
    move_features: list[str]

    def templates(self) -> list[str]:
        return [*self.arc_features, *self.move_features]


class Reattacher(Task[ReattacherSettings]):
    """Predicts `head` from the column `initial_head`."""

    name = "parser-reattacher"
    settings_type = ReattacherSettings
    max_words = 1_000

    def __init__(self, settings: ReattacherSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.arcs = LabelScorer(vocabulary.filter_templates(settings.arc_features), settings.hash_bits, 1)
        self.moves = LabelScorer(vocabulary.filter_templates(settings.move_features), settings.hash_bits, 1)

    @classmethod
    def find_labels(cls, settings: ReattacherSettings, corpus: Corpus) -> dict[str, list[str]]:
        return {}

    def targets(self, corpus: Corpus) -> Targets:
        return {"heads": parse_gold_heads(corpus), "initial_heads": corpus[INITIAL_HEAD].codes}

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        heads = targets["initial_heads"][batch.word_indices]
        candidates = find_head_candidates(heads, batch.lengths, crossing_only=False)
        arcs, moves, ranges = self._score_candidates(inputs, batch, heads, candidates)
        is_gold = ranges.pad(candidates.heads) == targets["heads"][batch.word_indices, None]
        is_allowed = ranges.pad(candidates.is_crossing | (candidates.paths == 0), fill=0) > 0
        # A word whose gold head is no candidate has only its present head to choose, and so no loss.
        is_rival = ranges.mask & (is_gold.any(1, keepdims=True) | (np.arange(ranges.padded_length) == 0))
        move_choice = self._build_choice(_ARC_WEIGHT * arcs.detach() + moves, is_allowed)
        return [
            (move_choice, self.tensor((is_gold & is_allowed).argmax(1))),
            (self._build_choice(arcs, is_rival), self.tensor(is_gold.argmax(1))),
        ]

    @torch.no_grad()
    def reattach_words(self, inputs: Inputs, batch: Batch, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the new heads `[P]` of the trees `heads` `[P]`, and the probability `[P]` of each word's choice."""
        candidates = find_head_candidates(heads, batch.lengths, crossing_only=True)
        arcs, moves, ranges = self._score_candidates(inputs, batch, heads, candidates)
        marginals = self._build_choice(_ARC_WEIGHT * arcs + moves, ranges.mask).marginals().numpy(force=True)
        best, probabilities = marginals.argmax(1), marginals.max(1)
        words = np.flatnonzero(best)
        words = words[np.argsort(-probabilities[words], kind="stable")]
        new_heads, sentence_starts = heads.astype(np.int64), words + 1 - batch.positions[words]
        apply_moves(new_heads, words, sentence_starts, candidates.heads[(ranges.starts + best)[words]])
        return new_heads, np.where(new_heads == heads, marginals[:, 0], probabilities)

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        heads = corpus[INITIAL_HEAD].codes.copy()
        for batch in self.iter_prediction_batches(corpus, _WORDS_PER_BATCH, power=1):
            heads[batch.word_indices] = self.reattach_words(inputs, batch, heads[batch.word_indices])[0]
        return {"head": Column(heads, range(self.max_words + 1))}

    def gold(self, corpus: Corpus) -> dict[str, Column]:
        return {"head": Column(parse_gold_heads(corpus), range(self.max_words + 1))}

    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        return {"UAS": compute_accuracy(gold["head"], predicted["head"])}

    def _score_candidates(
        self, inputs: Inputs, batch: Batch, heads: np.ndarray, candidates: HeadCandidates
    ) -> tuple[Tensor, Tensor, Ranges]:
        """Return the scores `[P, K]` of the candidates' arcs and of the moves to them, and each word's candidates."""
        ranges = Ranges(candidates.counts.cumsum() - candidates.counts, candidates.counts)
        words, relatives = ranges.rows, find_relatives(heads, batch.lengths)
        mods, head_words = batch.positions[words], words + candidates.heads - batch.positions[words]
        roles = {name: relatives[name][words] for name in _MOD_RELATIVES}
        roles |= {"head": candidates.heads, "old_head": heads[words].astype(np.int64)}
        roles["head_child"] = relatives["first_child"][head_words.clip(min=0)]
        is_rightward = candidates.heads < mods
        distances = 1 + 2 * np.digitize(abs(candidates.heads - mods), _DISTANCE_BINS) + is_rightward
        paths = 2 + 4 * candidates.paths + 2 * is_rightward + (heads[words] < mods)

        def score(name: str, mask: np.ndarray, offsets: list[np.ndarray]) -> Tensor:
            """Score the candidates in `mask`. A feature has a weight at each of `offsets` from its slot."""
            scorer = getattr(self, name)
            chosen = {role: positions[mask] for role, positions in roles.items() if role in scorer.templates.atoms}
            slots = scorer.encode_parts(inputs[name], batch, batch.rows[words[mask]], chosen).features
            shifts = np.column_stack(offsets)[mask, :, None].astype(np.uint32)
            slots = slots.reshape(-1, 1, len(scorer.templates)) + shifts
            slots &= 2**self.settings.hash_bits - 1
            row_offsets = np.cumulative_sum(mask, include_initial=True) * len(offsets) * len(scorer.templates)
            return scorer.score_rows(SparseRows(row_offsets, slots.ravel()), ranges)[..., 0]

        arcs = score("arcs", np.ones(len(words), bool), [np.zeros_like(mods), distances])
        return arcs, score("moves", candidates.is_crossing, [is_rightward, paths]), ranges

    def _build_choice(self, scores: Tensor, is_allowed: np.ndarray) -> Multiclass:
        return Multiclass(scores.where(self.tensor(is_allowed), -torch.inf), validate=False)
