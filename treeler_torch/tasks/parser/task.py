"""A labelled dependency parser: it decodes the best tree, restores any crossing arcs, and labels each arc.

Its optional stages are a `pruner`, which selects the candidate arcs; a `reattacher`, which restores crossing arcs; a
parser for `untagged` sentences; and, within that one, a tagger
under the name of each column that it fills in.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, cast

import numpy as np
import torch

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Column, Corpus, RankedPrediction
from treeler_torch.data.metrics import Counts, compute_attachment_scores, count_dependency_relations
from treeler_torch.data.trees import parse_gold_heads
from treeler_torch.devices import explain_inference_out_of_memory
from treeler_torch.errors import InputError
from treeler_torch.linear.arc_candidates import select_candidate_heads
from treeler_torch.tasks.inspection import Explanation, Heatmap
from treeler_torch.tasks.parser import inspection, output
from treeler_torch.tasks.parser.output import ParseBatch
from treeler_torch.tasks.parser.scorer import ParserScorer
from treeler_torch.tasks.parser.settings import TAG_COLUMNS, ParserSettings
from treeler_torch.tasks.parser.tags import complete_column, find_incomplete_sentences, select_sentences
from treeler_torch.tasks.parser.targets import ARCS_PER_BATCH
from treeler_torch.tasks.settings import TaskSettings
from treeler_torch.tasks.task import Inputs, NamedWeight, Task


class _Partition(NamedTuple):
    """A subset of a corpus's sentences, with the parser that suits their columns."""

    parser: "Parser"
    sentences: np.ndarray
    corpus: Corpus
    inputs: Inputs


class Parser(ParserScorer):
    """The task that parses dependencies. It is the `task` of a loaded parser."""

    name = "parser"
    settings_type: ClassVar[type[TaskSettings]] = ParserSettings
    max_words = 1_000

    def supports_cuda_graphs(self) -> bool:
        return True

    # Pruning

    @explain_inference_out_of_memory
    def encode(self, corpus: Corpus) -> Inputs:
        inputs = dict(super().encode(corpus))
        if self.settings.pruner_features:
            min_marginal = max(self.settings.min_marginal, self.settings.prediction_min_marginal)
            inputs["candidates"] = self._find_candidates(corpus, min_marginal)
        if "reattacher" in self.stages:
            inputs["reattacher"] = self.stages["reattacher"].encode(corpus)
        return inputs

    def encode_for_training(self, corpus: Corpus) -> Inputs:
        inputs = dict(self.encode(corpus))
        if "candidates" in inputs and self.settings.prediction_min_marginal > self.settings.min_marginal:
            inputs["candidates"] = self._find_candidates(corpus, self.settings.min_marginal)
        return inputs

    @torch.no_grad()
    def _find_candidates(self, corpus: Corpus, min_marginal: float) -> np.ndarray:
        """Return each word's candidate heads `[words, candidates]`, by the pruner's marginals."""
        if "pruner" not in self.stages:
            raise InputError("this parser has no pruner yet: train it with `treeler train` or `treeler_torch.train`")
        pruner, max_count = cast(Parser, self.stages["pruner"]), self.settings.candidates
        candidates = np.empty((corpus.word_count, max_count), np.int16)
        for parses in pruner.iter_parse_batches(corpus, pruner.encode(corpus)):
            marginals, batch = parses.compute_arc_marginals().numpy(force=True), parses.batch
            candidates[batch.word_indices] = select_candidate_heads(
                marginals, parses.decode_heads(), batch.lengths, max_count, min_marginal
            )
        return candidates

    # Prediction

    def fill_tags(self, corpus: Corpus, columns: Sequence[str] = ("upos",)) -> Corpus:
        """Return `corpus` with the missing values of `columns` predicted, where the parser has a tagger for them."""
        for name, tagger in self._get_taggers().items():
            if name in columns:
                corpus = corpus.with_columns({name: complete_column(corpus, tagger)})
        return corpus

    def _get_taggers(self) -> dict[str, Task]:
        stages = self.stages.get("untagged", self).stages
        return {name: stages[name] for name in TAG_COLUMNS if name in stages}

    def check_columns(self, corpus: Corpus) -> None:
        if not self.settings.own_tags:
            super().check_columns(corpus)

    def encode_for_prediction(self, corpus: Corpus) -> Inputs:
        if (
            "untagged" not in self.stages
            or not (is_incomplete := find_incomplete_sentences(corpus, self.vocabulary.coverage)).any()
        ):
            corpus = corpus if "untagged" in self.stages else self.fill_tags(corpus, TAG_COLUMNS)
            return {**super().encode_for_prediction(corpus), "tagged": corpus}
        corpus, untagged, partitions = self.fill_tags(corpus), cast(Parser, self.stages["untagged"]), []
        for parser, mask, encode in (
            (self, ~is_incomplete, self.encode),
            (untagged, is_incomplete, untagged.encode_for_prediction),
        ):
            if mask.any():
                subset = select_sentences(corpus, mask)
                partitions.append(_Partition(parser, np.flatnonzero(mask), subset, encode(subset)))
        return {"partitions": partitions, "tagged": corpus}

    def parses(self, corpus: Corpus) -> Iterator[ParseBatch]:
        """Yield the distributions over the sentences' trees, in batches of similar length."""
        return self.eval().iter_parse_batches(corpus, self.encode_for_prediction(corpus))

    def iter_parse_batches(self, corpus: Corpus, inputs: Inputs) -> Iterator[ParseBatch]:
        """Yield the batches of `parses` for a corpus that is already encoded."""
        for partition in inputs.get("partitions", [_Partition(self, np.arange(len(corpus)), corpus, inputs)]):
            for batch in partition.parser.eval().iter_prediction_batches(partition.corpus, ARCS_PER_BATCH, power=2):
                corpus_batch = (
                    batch if partition.corpus is corpus else Batch(corpus, partition.sentences[batch.sentences])
                )
                yield ParseBatch(partition.parser, partition.inputs, batch, corpus_batch)

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        trees = np.empty((2, corpus.word_count), np.int32)
        for parses in self.iter_parse_batches(corpus, inputs):
            trees[:, parses.batch.word_indices] = parses.finalise_trees(parses.decode_heads())
        tagger = self._get_taggers().get("upos")
        writes_tags = tagger is not None and tagger.settings.target == "upos"
        return ({"upos": inputs.get("tagged", corpus)["upos"]} if writes_tags else {}) | self.build_columns(*trees)

    def build_columns(self, heads: np.ndarray, relations: np.ndarray) -> dict[str, Column]:
        return {"head": Column(heads, range(self.max_words + 1)), "deprel": Column(relations, self.relations)}

    def probabilities(
        self, corpus: Corpus, inputs: Inputs, predicted: Mapping[str, Column]
    ) -> Mapping[str, np.ndarray]:
        return output.compute_probabilities(corpus, self.iter_parse_batches(corpus, inputs))

    def k_best(self, corpus: Corpus, inputs: Inputs, k: int) -> Sequence[RankedPrediction]:
        trees, probabilities = output.decode_k_best(corpus, self.iter_parse_batches(corpus, inputs), k)
        return [RankedPrediction(self.build_columns(*trees[rank]), probabilities[rank]) for rank in range(k)]

    # Inspection

    def find_strongest(self, corpus: Corpus, inputs: Inputs) -> dict[str, list[NamedWeight]]:
        return inspection.find_top_weights(self, inputs)

    def explain(self, corpus: Corpus, word: int) -> Explanation:
        sentence = np.searchsorted(corpus.offsets, [word], side="right") - 1
        (parses,) = self.parses(corpus.select(sentence))
        return inspection.explain_head(parses, word + 1 - int(corpus.offsets[sentence[0]]))

    def heatmap(self, corpus: Corpus, inputs: Inputs, sentence: int) -> Heatmap:
        example = corpus.select(np.array([sentence]))
        (parses,), words = self.parses(example), [example["form"][word] for word in range(example.word_count)]
        gold = np.equal.outer(np.arange(len(words) + 1), parse_gold_heads(example))
        return Heatmap(["<root>", *words], words, parses.compute_arc_marginals()[0, :, 1:].numpy(force=True), gold)

    # Evaluation

    def gold(self, corpus: Corpus) -> dict[str, Column]:
        return {
            "head": Column(parse_gold_heads(corpus), range(self.max_words + 1)),
            "deprel": corpus.get_gold_column("deprel"),
        }

    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        return compute_attachment_scores(
            gold["head"].codes, gold["deprel"], predicted["head"].codes, predicted["deprel"]
        )

    def counts(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, Counts]:
        return count_dependency_relations(
            gold["head"].codes, gold["deprel"], predicted["head"].codes, predicted["deprel"]
        )
