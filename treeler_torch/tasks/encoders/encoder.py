"""The interface between tasks and encoders."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Corpus
from treeler_torch.devices import upload_array


class Encoder(torch.nn.Module, ABC):
    """Maps words to states. Its settings, its vocabulary as plain JSON and its weights are enough to restore it."""

    output_size: int  # H

    @abstractmethod
    def __init__(self, settings: Any, vocabulary: dict[str, Any]) -> None:
        super().__init__()

    @classmethod
    @abstractmethod
    def build_vocabulary(cls, settings: Any, corpus: Corpus, columns: Collection[str]) -> dict[str, Any]:
        """Build the vocabulary from the training `corpus`, reading only `columns`."""

    @abstractmethod
    def encode(self, corpus: Corpus) -> Any:
        """Convert `corpus` to the `inputs` of `forward`."""

    @abstractmethod
    def forward(self, inputs: Any, batch: Batch) -> Tensor:
        """Return states `[B, N, H]`. A sentence's states do not depend on the rest of `batch`."""

    def load_pretrained(self) -> None:
        """Load the pretrained weights that training starts from, if there are any."""

    def pretrained_parameters(self) -> Iterable[torch.nn.Parameter]:
        """Return the parameters that `load_pretrained` sets."""
        return ()


def pad_word_states(values: Tensor, batch: Batch) -> Tensor:
    """Scatter `values` `[P, H]`, one row for each word of `batch`, into a zero-padded `[B, N, H]`."""
    rows = values.new_zeros(batch.mask.size, values.shape[1])
    return rows.index_copy_(0, upload_array(batch.flat_indices, values.device), values).view(*batch.mask.shape, -1)
