"""A parser's trainable part: its scorers, and the loss inputs for trees, relations and lifts."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.data.batch import Batch, Ranges, get_sentence_ranges
from treeler_torch.data.corpus import Corpus
from treeler_torch.data.trees import find_relatives, parse_gold_heads
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.arc_candidates import add_gold_candidates, pad_candidates
from treeler_torch.linear.arc_scorer import GRANDCHILD_ROLES, SIBLING_ROLES, ArcScorer, SecondOrderScorer
from treeler_torch.linear.engine import InitialScores
from treeler_torch.linear.label_scorer import LabelScorer
from treeler_torch.nn import BiaffineParser
from treeler_torch.structures import Chain, NonProjectiveTree, ProjectiveTree, Structure
from treeler_torch.structures.dependency import DependencyTree
from treeler_torch.tasks.parser.settings import ParserSettings
from treeler_torch.tasks.parser.targets import find_lifted_words, find_nearest_projective_heads
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import Inputs, Targets, Task, build_word_problem

TREES, RELATIONS, LIFTS = range(3)  # indices into `problems`

_ARCS_PER_STEP = 16_384

_PADDING = 2  # a head type, after 0 for a word and 1 for the root


def _list_relations(vocabulary: Vocabulary) -> list[str]:
    return sorted({*vocabulary.labels["under_word"], *vocabulary.labels["under_root"]})


class TreeFeatures(NamedTuple):
    """A `LabelScorer`'s features for each word of some trees, and the ranges of them that a batch has."""

    scorer: LabelScorer
    rows: SparseRows
    ranges: Ranges

    def score(self, initial: InitialScores | None = None) -> Tensor:
        """Return the label scores `[B, N, L]`."""
        return self.scorer.score_rows(self.rows, self.ranges, initial)


class ParserScorer(Task[ParserSettings]):
    _penalties: Tensor

    def __init__(self, settings: ParserSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.relations = vocabulary.labels.get("relations") or _list_relations(vocabulary)  # a warm start appends
        # For each class of `lifts`, the relation of the word's gold head. Class 0 is for words that are not lifted.
        self.lift_relations = np.array([-1, *map(self.relations.index, vocabulary.learnt["lifts"])])
        self._single_root = vocabulary.learnt["single_root"]

        def build_scorer(scorer_class: type, templates: list[str], *arguments: Any) -> Any:
            return (
                scorer_class(vocabulary.filter_templates(templates), settings.hash_bits, *arguments)
                if templates
                else None
            )

        self.arcs = build_scorer(
            ArcScorer, settings.arc_features + settings.extra_arc_features, settings.template_dropout
        )
        self.siblings = build_scorer(
            SecondOrderScorer, settings.sibling_features, SIBLING_ROLES, settings.template_dropout
        )
        self.grandchildren = build_scorer(
            SecondOrderScorer, settings.grandchild_features, GRANDCHILD_ROLES, settings.template_dropout
        )
        self.labels = build_scorer(
            LabelScorer, settings.label_features + settings.extra_label_features, len(self.relations)
        )
        lift_classes = len(self.lift_relations)
        self.lifts = build_scorer(LabelScorer, settings.lift_features, lift_classes) if lift_classes > 1 else None
        self.biaffine = None
        if self.encoder is not None:
            options = {"projective": settings.projective, "validate": False, **settings.biaffine.model_dump()}
            self.biaffine = BiaffineParser(self.encoder.output_size, len(self.relations), **options)
        # An arc may take only the relations that training saw under the same kind of head, root or word.
        allowed = [np.isin(self.relations, vocabulary.labels[kind]) for kind in ("under_word", "under_root")]
        allowed.append(np.arange(len(self.relations)) == 0)
        penalties = torch.from_numpy(np.where(allowed, 0, -np.inf).astype(np.float32))  # [head types, L]
        self.register_buffer("_penalties", penalties, persistent=False)

    @classmethod
    def find_labels(cls, settings: ParserSettings, corpus: Corpus) -> dict[str, list[str]]:
        under_root, relations = parse_gold_heads(corpus) == 0, corpus.get_gold_column("deprel")
        return {
            "under_word": relations.get_unique_values(~under_root) or ["dep"],
            "under_root": relations.get_unique_values(under_root),
        }

    @classmethod
    def learn(cls, settings: ParserSettings, corpus: Corpus) -> dict[str, Any]:
        heads, lifts = parse_gold_heads(corpus), []
        single_root = bool((heads == 0).sum() == np.count_nonzero(corpus.lengths))
        if settings.lift_features:
            _, true_heads = find_lifted_words(corpus, heads, find_nearest_projective_heads(corpus, heads, single_root))
            lifts = corpus.get_gold_column("deprel").get_unique_values(true_heads)
        return {"single_root": single_root, "lifts": lifts}

    def merge_vocabulary(self, other: Vocabulary) -> Vocabulary:
        merged = super().merge_vocabulary(other)
        relations = list(dict.fromkeys([*self.relations, *_list_relations(other)]))
        return merged.model_copy(update={"labels": merged.labels | {"relations": relations}})

    def targets(self, corpus: Corpus) -> Targets:
        heads = parse_gold_heads(corpus)
        reachable = (
            find_nearest_projective_heads(corpus, heads, self._single_root) if self.settings.projective else heads
        )
        relations = corpus.get_gold_column("deprel").find_indices(self.relations)
        lifted, true_heads = find_lifted_words(corpus, heads, reachable)
        lifts = np.zeros_like(relations)
        lifts[lifted] = (relations[true_heads, None] == self.lift_relations).argmax(1)
        columns = np.column_stack([heads, heads == 0, reachable, relations, lifts]).astype(np.int32)
        return {"heads": heads, "reachable_heads": reachable, "relations": relations, "columns": columns}

    def split_batch(self, batch: Batch, corpus: Corpus) -> list[Batch]:
        if self.siblings is None and self.grandchildren is None:
            return [batch]
        return batch.split(corpus, self.scale_batch_limit(_ARCS_PER_STEP), power=2)

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        fill = 0, _PADDING, IGNORE_INDEX, IGNORE_INDEX, IGNORE_INDEX
        heads, head_types, reachable, relations, lifts = self.pad_words(targets["columns"], batch, fill)
        states = self.compute_states(inputs, batch)
        features = self._get_gold_features("labels", inputs, batch, targets["heads"])
        problems: list[tuple[Structure, Tensor]] = [
            (self.score_trees(inputs, batch, states, targets["reachable_heads"]), reachable),
            build_word_problem(self._score_relations(features, states, heads, head_types), relations),
        ]
        if features := self._get_gold_features("lifts", inputs, batch, targets["reachable_heads"]):
            problems.append((Chain(features.score(), lengths=self.get_lengths(batch), validate=False), lifts))
        return problems

    def compute_states(self, inputs: Inputs, batch: Batch) -> Tensor | None:
        return None if self.encoder is None else self.encoder(inputs["encoder"], batch)

    def score_trees(
        self, inputs: Inputs, batch: Batch, states: Tensor | None, gold: np.ndarray | None = None
    ) -> DependencyTree:
        """Return the distribution over the batch's trees. The `gold` heads `[words]` are never pruned."""
        pruned = inputs.get("candidates")
        if pruned is not None and gold is not None:
            pruned = inputs["cache"].get("candidates", gold, lambda: add_gold_candidates(inputs["candidates"], gold))
        lengths, scores = self.get_lengths(batch), []
        candidates = None if pruned is None else pad_candidates(pruned, batch, self.device)
        if self.arcs is not None:
            scores.append(self.arcs(inputs["arcs"], batch, pruned))
        if self.biaffine is not None and states is not None:
            all_arcs = self.biaffine.unlabelled(states, lengths=lengths).scores.arcs
            scores.append(all_arcs if candidates is None else all_arcs.gather(1, candidates.clamp(min=0)))
        arcs = reduce(torch.add, scores)
        options: dict[str, Any] = {"lengths": lengths, "single_root": self._single_root, "validate": False}
        if not self.settings.projective:
            return NonProjectiveTree(arcs, **options)
        if self.siblings is not None:
            (options["siblings"],) = self.siblings(inputs["siblings"], batch, pruned)
        if self.grandchildren is not None:
            options["grandchildren"] = self.grandchildren(inputs["grandchildren"], batch, pruned)
        return ProjectiveTree(arcs, candidates=candidates, **options)

    def score_relations(self, inputs: Inputs, batch: Batch, states: Tensor | None, heads: np.ndarray) -> Chain:
        """Return the distribution over the words' relations `[B, N]`, given `heads` `[P]`."""
        columns = self.tensor(batch.compact().pad(np.column_stack([heads, heads == 0]), fill=0))
        scores = self._score_relations(self._encode_trees("labels", inputs, batch, heads), states, *columns)
        return Chain(scores, lengths=self.get_lengths(batch), validate=False)

    def score_lifts(self, inputs: Inputs, batch: Batch, heads: np.ndarray) -> Chain:
        """Return the distribution over indices `[B, N]` into `lift_relations`, given projective `heads` `[P]`."""
        features = self._encode_trees("lifts", inputs, batch, heads)
        assert features is not None
        return Chain(features.score(), lengths=self.get_lengths(batch), validate=False)

    def _score_relations(
        self, features: TreeFeatures | None, states: Tensor | None, heads: Tensor, head_types: Tensor
    ) -> Tensor:
        """Return the scores `[B, N, L]` of each word's relations."""
        penalties = InitialScores(self._penalties, head_types)
        scores = penalties.gather() if features is None else features.score(penalties)
        if self.biaffine is not None and states is not None:
            scores = scores + self.biaffine.label_scores(states, heads)
        return scores

    def _encode_trees(self, name: str, inputs: Inputs, batch: Ranges, heads: np.ndarray) -> TreeFeatures | None:
        """Return the features of the label scorer `name`, if there is one, for the trees `heads` `[P]`."""
        if (scorer := getattr(self, name)) is None:
            return None
        rows = scorer.encode_parts(inputs[name], batch, batch.rows, find_relatives(heads, batch.lengths))
        return TreeFeatures(scorer, rows, batch.compact())

    def _get_gold_features(self, name: str, inputs: Inputs, batch: Batch, heads: np.ndarray) -> TreeFeatures | None:
        """Like `_encode_trees`, but for the corpus's `heads` `[words]`, whose features are computed only once."""
        features = inputs["cache"].get(
            name, heads, lambda: self._encode_trees(name, inputs, get_sentence_ranges(inputs["corpus"]), heads)
        )
        return features and features._replace(ranges=batch)
