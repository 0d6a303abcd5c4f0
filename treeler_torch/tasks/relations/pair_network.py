"""Label scores for pairs of entities from an encoder's word states."""

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.relations import RelationCorpus
from treeler_torch.devices import upload_array
from treeler_torch.features.pairs.roles import Pairs

_TYPE_SIZE, _HIDDEN_SIZE = 32, 256


class PairNetwork(torch.nn.Module):
    """An MLP over each entity's type and the states of its first and last word."""

    def __init__(self, state_size: int, type_count: int, label_count: int) -> None:
        super().__init__()
        self.type_embedding = torch.nn.Embedding(type_count, _TYPE_SIZE)
        self.hidden = torch.nn.Linear(2 * (2 * state_size + _TYPE_SIZE), _HIDDEN_SIZE)
        self.output = torch.nn.Linear(_HIDDEN_SIZE, label_count)

    def forward(
        self, states: Tensor, batch: Batch, corpus: RelationCorpus, pairs: Pairs, entity_types: np.ndarray
    ) -> Tensor:
        """Return scores `[P, L]` for the `pairs` of `batch`, from its `states` `[B, N, H]` and `entity_types` `[E]`."""
        entities = np.column_stack(pairs)  # [P, 2]
        sentences, order = corpus.entity_sentences[entities], np.argsort(batch.sentences)
        rows = order[np.searchsorted(batch.sentences, sentences, sorter=order)]
        shifts = rows * states.shape[1] - corpus.offsets[sentences]
        words = np.stack([corpus.entities.starts[entities] + shifts, corpus.entities.ends[entities] - 1 + shifts], 2)
        word_states = states.flatten(0, 1)[upload_array(words, states.device)]  # [P, 2, 2, H]
        types = self.type_embedding(upload_array(entity_types[entities], states.device))  # [P, 2, T]
        features = torch.cat([word_states.flatten(1), types.flatten(1)], dim=1)
        return self.output(torch.nn.functional.gelu(self.hidden(features)))
