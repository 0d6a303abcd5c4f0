"""Training, decoding and evaluation for any task that assigns one tag to each word."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Column, Corpus, RankedPrediction
from treeler_torch.data.metrics import Counts
from treeler_torch.errors import InputError
from treeler_torch.structures import Chain, Structure
from treeler_torch.tasks.settings import TaskSettings, Vocabulary
from treeler_torch.tasks.tagset import build_tag_set, detect_entity_scheme, find_labels
from treeler_torch.tasks.task import Inputs, Targets, Task, decode_words

_WORDS_PER_BATCH = 16_384
_TAG_NGRAMS_PER_BATCH = 2**25  # marginal inference stores a marginal for every tag n-gram of each sentence
MAX_TAGS = 2_000


class ChainSettings(TaskSettings):
    target: str = "upos"

    def get_target_column(self) -> str:
        return self.target

    @field_validator("target")
    @classmethod
    def _check_target(cls, target: str) -> str:
        if target.lower() in ("id", "form", "head", "deps"):
            raise InputError(f"target must be a column of labels, such as upos, xpos or entity, not {target}")
        return target.lower()


Settings = TypeVar("Settings", bound=ChainSettings)


class ChainTask(Task[Settings]):
    max_words = 10_000
    order = 1  # the number of preceding tags that a tag depends on
    penalties: Tensor | None  # [L+1, L+1], from `TagSet.build_penalties`
    _miss_costs: Tensor | None  # [L, L], by gold and predicted tag

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.tag_set = build_tag_set(settings.target, vocabulary.labels, vocabulary.learnt)
        self.tags = self.tag_set.tags
        self.check_tag_count(MAX_TAGS, self.name)
        self.register_buffer("_miss_costs", None, persistent=False)
        penalties = self.tag_set.build_penalties()
        self.register_buffer("penalties", None if penalties is None else torch.from_numpy(penalties), persistent=False)

    @abstractmethod
    def score_batch(self, inputs: Inputs, batch: Batch) -> Structure:
        """Return the distribution over the batch's tags `[B, N]`."""

    def build_chain(
        self, emissions: Tensor, lengths: Tensor, transitions: Tensor | None, trigrams: Tensor | None = None
    ) -> Chain:
        """Build a `Chain` from these scores that forbids the illegal sequences of entity tags."""
        start = end = None
        if self.penalties is not None:
            allowed, start, end = split_boundary_scores(self.penalties)
            transitions = allowed if transitions is None else transitions + allowed
        return Chain(emissions, transitions, start=start, end=end, trigrams=trigrams, lengths=lengths, validate=False)

    def set_miss_cost(self, cost: float, outside_tag: int) -> None:
        """Make entity tags beat `outside_tag` by a margin in training, which raises recall (Mohit et al. 2012)."""
        if cost:
            self._miss_costs = torch.zeros(len(self.tags), len(self.tags))
            self._miss_costs[torch.arange(len(self.tags)) != outside_tag, outside_tag] = cost

    def add_miss_cost(self, emissions: Tensor, gold: Tensor) -> Tensor:
        """In training, return `emissions` `[B, N, L]` plus the miss cost of each tag given the `gold` tags `[B, N]`."""
        if self._miss_costs is None or not self.training:
            return emissions
        return emissions + self._miss_costs[gold.clamp(min=0)]

    def check_tag_count(self, max_count: int, model: str) -> None:
        """Raise `InputError` if there are more than `max_count` tags. `model` names the model in the message."""
        if len(self.tags) > max_count:
            target = self.settings.target.upper()
            raise InputError(f"{target} needs {len(self.tags):,} tags, and a {model} takes {max_count:,} at most")

    @classmethod
    def find_labels(cls, settings: Settings, corpus: Corpus) -> dict[str, list[str]]:
        return find_labels(settings.target, corpus)

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus) -> dict[str, Any]:
        return detect_entity_scheme(settings.target, corpus)

    def targets(self, corpus: Corpus) -> Targets:
        return {"tags": self.tag_set.encode(corpus)}

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        return [(self.score_batch(inputs, batch), self.pad_words(targets["tags"], batch))]

    def decode(self, corpus: Corpus, inputs: Inputs) -> dict[str, Column]:
        tags = np.empty(corpus.word_count, np.int32)
        for batch in self._iter_batches(corpus):
            tags[batch.word_indices] = decode_words(self.score_batch(inputs, batch), batch)
        return {self.settings.target: self.tag_set.decode(corpus, tags)}

    def gold(self, corpus: Corpus) -> dict[str, Column]:
        self.tag_set.encode(corpus)  # raises on labels that cannot be scored
        return {self.settings.target: corpus[self.settings.target]}

    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        return self.tag_set.metrics(corpus, gold[self.settings.target], predicted[self.settings.target])

    def counts(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, Counts]:
        return self.tag_set.counts(corpus, gold[self.settings.target], predicted[self.settings.target])

    def probabilities(
        self, corpus: Corpus, inputs: Inputs, predicted: Mapping[str, Column]
    ) -> Mapping[str, np.ndarray]:
        labels, probabilities = predicted[self.settings.target], np.empty(corpus.word_count, np.float32)
        label_mask = self.tag_set.get_label_mask(corpus, labels.values)
        for words, marginals in self.iter_marginals(corpus, inputs):
            probabilities[words] = marginals.sum(1, where=label_mask[labels.codes[words]])
        return {self.settings.target: probabilities.clip(max=1)}

    def iter_marginals(self, corpus: Corpus, inputs: Inputs) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each batch's word indices `[P]` and calibrated tag marginals `[P, L]`."""
        for batch in self._iter_batches(corpus):
            marginals = self.apply_temperature(self.score_batch(inputs, batch)).marginals()
            yield batch.word_indices, marginals.numpy(force=True)[batch.mask]

    def k_best(self, corpus: Corpus, inputs: Inputs, k: int) -> Sequence[RankedPrediction]:
        tags, probabilities = np.zeros((k, corpus.word_count), np.int32), np.full((k, len(corpus)), np.nan)
        probabilities[0] = 1  # an empty sentence has one structure
        for batch in self._iter_batches(corpus, k=k):
            chain = self.apply_temperature(self.score_batch(inputs, batch)).precise()
            best = chain.topk(k)
            batch_probabilities = (
                (best.scores - chain.log_partition()[:, None]).exp().clamp(max=1).where(best.valid, torch.nan)
            )
            probabilities[:, batch.sentences] = batch_probabilities.numpy(force=True).T
            tags[:, batch.word_indices] = (
                best.structures.numpy(force=True).transpose(1, 0, 2)[:, batch.mask].clip(min=0)
            )
        return [
            RankedPrediction({self.settings.target: self.tag_set.decode(corpus, rank_tags)}, rank_probabilities)
            for rank_tags, rank_probabilities in zip(tags, probabilities, strict=True)
        ]

    def _iter_batches(self, corpus: Corpus, k: int = 1) -> Iterator[Batch]:
        words = min(_WORDS_PER_BATCH // k, _TAG_NGRAMS_PER_BATCH // len(self.tags) ** (self.order + 1))
        return self.iter_prediction_batches(corpus, words, power=1)


def split_boundary_scores(table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split `table` `[L+1, L+1]`, whose last tag is the sentence boundary, into transition, start and end scores."""
    return table[:-1, :-1], table[-1, :-1], table[:-1, -1]
