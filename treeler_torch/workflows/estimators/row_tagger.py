"""The task behind `CRFTagger`: a bigram chain over sparse feature rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.data.metrics import compute_micro_scores, count_entities
from treeler_torch.errors import InputError
from treeler_torch.linear.matrix_scorer import MatrixScorer
from treeler_torch.schemes import are_entity_tags
from treeler_torch.structures import Chain, Structure
from treeler_torch.tasks.chain_task import ChainSettings, ChainTask
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import Inputs, Targets
from treeler_torch.workflows.config import validate_settings
from treeler_torch.workflows.estimators.base import Examples, format_class_names

_ENTITY_MISS_COST = 1.5


class _Settings(ChainSettings):
    target: str = "label"
    miss_cost: float | None = Field(default=None, ge=0, le=100)

    def templates(self) -> list[str]:
        return []


class RowTagger(ChainTask[_Settings]):
    """Its tags are the indices of `labels`. If those are entity tags, it has a miss cost and is evaluated by F1."""

    name = "CRFTagger"

    def __init__(self, feature_count: int, labels: Sequence[Any], miss_cost: float | None) -> None:
        settings = validate_settings(_Settings, {"miss_cost": miss_cost})
        super().__init__(settings, Vocabulary(labels={"tags": format_class_names(range(len(labels)))}, coverage={}))
        self.emissions = MatrixScorer(max(feature_count, 1), len(labels))
        self.transitions = self.score_table(len(labels), len(labels))
        self._entity_labels: dict[str, str] = {}  # by tag
        if all(isinstance(label, str) for label in labels) and "O" in labels and are_entity_tags(labels):
            self._entity_labels = dict(zip(self.tags, labels, strict=True))
            cost = _ENTITY_MISS_COST if settings.miss_cost is None else settings.miss_cost
            self.set_miss_cost(cost, labels.index("O"))
        elif miss_cost:
            raise InputError("miss_cost needs entity labels, such as O, B-PER and I-PER")

    def encode(self, corpus: Corpus) -> Inputs:
        assert isinstance(corpus, Examples)
        return {"rows": corpus.rows}

    def encode_for_training(self, corpus: Corpus) -> Inputs:
        inputs = self.encode(corpus)
        self.emissions.adapt_to_values(inputs["rows"])  # they are the user's own, and have any magnitude
        return inputs

    def score_batch(self, inputs: Inputs, batch: Batch, gold: Tensor | None = None) -> Chain:
        emissions = self.emissions.score_words(inputs["rows"], batch)
        emissions = emissions if gold is None else self.add_miss_cost(emissions, gold)
        return self.build_chain(emissions, self.get_lengths(batch), self.transitions())

    def problems(self, inputs: Inputs, targets: Targets, batch: Batch) -> list[tuple[Structure, Tensor]]:
        gold = self.pad_words(targets["tags"], batch)
        return [(self.score_batch(inputs, batch, gold), gold)]

    def metrics(self, corpus: Corpus, gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
        if not self._entity_labels:
            return super().metrics(corpus, gold, predicted)
        expected, actual = (
            columns["label"].map_values(lambda tag: self._entity_labels.get(tag, "O")) for columns in (gold, predicted)
        )
        return compute_micro_scores(count_entities(corpus, expected, actual))

    def supports_cuda_graphs(self) -> bool:
        return True

    @torch.no_grad()
    def compute_marginals(self, corpus: Corpus) -> np.ndarray:
        """Return the calibrated tag marginals `[words, tags]`."""
        marginals = np.empty((corpus.word_count, len(self.tags)), np.float32)
        for words, batch_marginals in self.iter_marginals(corpus, self.encode(corpus)):
            marginals[words] = batch_marginals
        return marginals.clip(0, 1)
