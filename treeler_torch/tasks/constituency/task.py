"""A constituency parser: it decodes the best binary tree, then a label or none for each span."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.data.batch import Batch
from treeler_torch.data.brackets.binary import Binarised, BinaryTrees, binarise_brackets, unbinarise_trees
from treeler_torch.data.brackets.trees import (
    TAGS,
    TREE,
    Brackets,
    are_rooted,
    format_trees,
    get_category,
    strip_indices,
)
from treeler_torch.data.corpus import EMPTY, Column, Corpus, RankedPrediction
from treeler_torch.data.files import Source
from treeler_torch.data.formats.brackets import BracketFile, read_brackets, stream_for_trees
from treeler_torch.data.formats.detection import ReadAs, open_source
from treeler_torch.data.metrics import Counts, compute_micro_scores
from treeler_torch.data.metrics.brackets import count_brackets
from treeler_torch.errors import InputError
from treeler_torch.linear.engine import PHRASE_TYPE_COUNT
from treeler_torch.linear.feature_names import CorpusParts, find_top_features
from treeler_torch.structures import SpanTree, Structure
from treeler_torch.tasks.constituency.preprocessing import complete_tags, find_quote_substitutions, normalise_forms
from treeler_torch.tasks.constituency.scorer import ConstituencyScorer
from treeler_torch.tasks.constituency.settings import ConstituencySettings
from treeler_torch.tasks.inspection import Heatmap
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import Inputs, NamedWeight, Targets

_CELLS_PER_BATCH, _CELLS_PER_STEP, _MAX_K_BEST_CELLS = 131_072, 2_000_000, 150_000_000
_BRACKETINGS, _LABELS = range(2)  # indices into `problems`


class ConstituencyParser(ConstituencyScorer):
    name = "constituency"
    settings_type = ConstituencySettings
    max_words = 1_000
    per_sentence = True

    @classmethod
    def read(cls, settings: ConstituencySettings, path: Path) -> Corpus:
        return read_brackets(Source(path))

    def stream(self, path: Path, read_as: ReadAs | None = None) -> Iterator[Corpus]:
        return stream_for_trees(open_source(path), self.settings.columns, read_as, self.get_tokenizer())

    @classmethod
    def find_labels(cls, settings: ConstituencySettings, corpus: Corpus) -> dict[str, list[str]]:
        trees = _binarise_corpus(settings, corpus)
        chains = sorted(
            {"", *trees.labels.get_unique_values(trees.ends > 0), *trees.word_labels.get_unique_values(trees.ends >= 0)}
        )
        if len(chains) == 1:
            raise InputError(f"{corpus.format_location(0)}: no tree in the file has a labelled bracket above its tags")
        kinds = trees.get_categories()
        counts = np.bincount(kinds.codes[trees.ends > 0], minlength=len(kinds.values)).tolist()
        by_frequency = [kind for kind, _ in (+Counter(dict(zip(kinds.values, counts, strict=True)))).most_common()]
        return {
            "chains": chains,
            "kinds": by_frequency[: PHRASE_TYPE_COUNT - 1],
            "tags": sorted({*corpus[TAGS].values} - {EMPTY}),
        }

    @classmethod
    def learn(cls, settings: ConstituencySettings, corpus: Corpus) -> dict[str, Any]:
        starts, ends, _ = Brackets.from_corpus(corpus)
        return {"quotes": find_quote_substitutions(corpus), "rooted": bool(are_rooted(corpus, starts, ends).all())}

    def merge_vocabulary(self, other: Vocabulary) -> Vocabulary:
        """Keep the phrase categories that have their own span weights. All others share the last."""
        return super().merge_vocabulary(other.model_copy(update={"labels": other.labels | {"kinds": []}}))

    def encode_for_prediction(self, corpus: Corpus) -> Inputs:
        """Encode the normalised sentences. The entry "output_corpus" has the words and tags to write."""
        self.check_lengths(corpus)
        normalised = corpus.with_columns({"form": normalise_forms(corpus, self.vocabulary.learnt["quotes"])})
        scoring_tags, output_tags = complete_tags(
            normalised, set(self.vocabulary.labels["tags"]), self.stages.get("tagger")
        )
        inputs = super().encode_for_prediction(normalised.with_columns({TAGS: scoring_tags}))
        return {**inputs, "output_corpus": corpus.with_columns({TAGS: output_tags})}

    def targets(self, corpus: Corpus) -> Targets:
        trees = _binarise_corpus(self.settings, corpus)
        return {
            "starts": trees.starts,
            "ends": trees.ends,
            "phrases": trees.labels.find_indices(self.chains, np.int32),
            "words": trees.word_labels.find_indices(self.chains, np.int32),
            "kinds": trees.get_categories().find_indices(
                self.vocabulary.labels["kinds"], np.int32, default=PHRASE_TYPE_COUNT - 1
            ),
        }

    def split_batch(self, batch: Batch, corpus: Corpus) -> list[Batch]:
        return batch.split(corpus, _CELLS_PER_STEP, power=2)

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        return self.score_gold_trees(inputs, targets, batch)

    def supports_cuda_graphs(self) -> bool:
        return True

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        labelled_trees = []
        for batch, states, bracketings in self._iter_scored_batches(corpus, inputs):
            trees = _convert_charts(batch, bracketings.argmax())
            labelled_trees.append((trees, self.decode_labels(inputs, trees, states)))
        return self._build_prediction(corpus, inputs, labelled_trees)

    def probabilities(
        self, corpus: Corpus, inputs: Inputs, predicted: Mapping[str, Column]
    ) -> Mapping[str, np.ndarray]:
        """Return the probability of each whole tree, including its labels."""
        log_probabilities = np.zeros(len(corpus))
        for batch, states, bracketings in self._iter_scored_batches(corpus, inputs):
            best = bracketings.argmax()
            trees = _convert_charts(batch, best)
            labels = self.apply_temperature(self.score_labels(inputs, trees, states), _LABELS)
            log_probabilities[batch.sentences] = labels.log_prob(labels.argmax()).numpy(force=True)
            log_probabilities[batch.sentences] += (
                self.apply_temperature(bracketings, _BRACKETINGS).log_prob(best).numpy(force=True)
            )
        return {TREE: np.exp(log_probabilities)}

    def k_best(self, corpus: Corpus, inputs: Inputs, k: int) -> Sequence[RankedPrediction]:
        """Return the `k` best binary trees, each with its best labels and its unlabelled probability."""
        too_long = corpus.offsets[np.flatnonzero(k * corpus.lengths**2 > _MAX_K_BEST_CELLS)]
        corpus.raise_at_first_word(
            too_long, lambda _: f"the {k:,} best trees of a sentence this long would not fit in memory"
        )
        labelled_trees: list[list[tuple[BinaryTrees, np.ndarray]]] = [[] for _ in range(k)]
        probabilities = np.full((k, len(corpus)), np.nan)
        for batch, states, bracketings in self._iter_scored_batches(corpus, inputs, k=k):
            calibrated = self.apply_temperature(bracketings, _BRACKETINGS)
            charts, scores, valid = calibrated.topk(k)
            batch_probabilities = (scores - calibrated.log_partition()[:, None]).exp().where(valid, torch.nan)
            probabilities[:, batch.sentences] = batch_probabilities.T.numpy(force=True)
            for rank in range(k):
                trees = _convert_charts(batch, charts[:, rank].where(valid[:, rank, None, None], charts[:, 0]))
                labelled_trees[rank].append((trees, self.decode_labels(inputs, trees, states)))
        return [
            RankedPrediction(self._build_prediction(corpus, inputs, rank_trees), row)
            for rank_trees, row in zip(labelled_trees, probabilities, strict=True)
        ]

    def heatmap(self, corpus: Corpus, inputs: Inputs, sentence: int) -> Heatmap:
        """Return the span marginals, with a row for each first word and a column for each last word."""
        batch = Batch(corpus, np.array([sentence]))
        bracketings = self.apply_temperature(
            self.score_bracketings(inputs, batch, self.compute_states(inputs, batch)), _BRACKETINGS
        )
        words = [corpus["form"][word] for word in batch.word_indices]
        targets = self.targets(corpus)
        gold = BinaryTrees(batch, targets["starts"][batch.word_indices], targets["ends"][batch.word_indices]).to_chart()
        return Heatmap(words, words, bracketings.marginals()[0, :-1, 1:].numpy(force=True), gold[0, :-1, 1:] >= 0)

    def find_strongest(self, corpus: Corpus, inputs: Inputs) -> dict[str, list[NamedWeight]]:
        if self.spans is None:
            return {}
        targets, kinds = self.targets(corpus), self.vocabulary.labels["kinds"]
        words = np.flatnonzero((targets["ends"] > 0) & (targets["kinds"] < len(kinds)))
        sentences = np.searchsorted(corpus.offsets, words, side="right") - 1
        ends = {"first": targets["starts"][words] + 1, "last": targets["ends"][words]}
        phrases = CorpusParts(sentences, {role: positions.astype(np.int64) for role, positions in ends.items()})
        rows = find_top_features(self.spans, inputs["spans"], inputs["corpus"], phrases, targets["kinds"][words], kinds)
        return {"spans": [NamedWeight(*row) for row in rows]}

    def gold(self, corpus: Corpus) -> dict[str, Column]:
        return _build_tree_column(corpus, Brackets.from_corpus(corpus))

    def counts(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, Counts]:
        return count_brackets(corpus, BracketFile.from_trees(predicted[TREE]))

    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        return compute_micro_scores(self.counts(corpus, gold, predicted))

    def _iter_scored_batches(
        self, corpus: Corpus, inputs: Inputs, k: int = 1
    ) -> Iterator[tuple[Batch, Tensor | None, SpanTree]]:
        for batch in self.iter_prediction_batches(corpus, min(_CELLS_PER_BATCH, _CELLS_PER_STEP // k), power=2):
            states = self.compute_states(inputs, batch)
            yield batch, states, self.score_bracketings(inputs, batch, states)

    def _build_prediction(
        self, corpus: Corpus, inputs: Inputs, labelled_trees: Sequence[tuple[BinaryTrees, np.ndarray]]
    ) -> dict[str, Column]:
        return _build_tree_column(inputs.get("output_corpus", corpus), unbinarise_trees(labelled_trees, self.chains))


def _binarise_corpus(settings: ConstituencySettings, corpus: Corpus) -> Binarised:
    return binarise_brackets(
        corpus, Brackets.from_corpus(corpus, strip_indices if settings.function_tags else get_category)
    )


def _convert_charts(batch: Batch, charts: Tensor) -> BinaryTrees:
    on_host = charts.numpy(force=True)
    if (on_host[:, 0, 1] == IGNORE_INDEX).any():
        raise InputError("cannot decode a sentence: its scores are NaN")
    return BinaryTrees.from_chart(batch, on_host)


def _build_tree_column(corpus: Corpus, brackets: Brackets) -> dict[str, Column]:
    return {TREE: Column(np.arange(len(corpus)), format_trees(corpus, brackets))}
