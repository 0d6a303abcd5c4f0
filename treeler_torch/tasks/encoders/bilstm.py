"""A BiLSTM over embeddings of each word's columns and characters, with the dropout of Dozat and Manning (2017)."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.devices import upload_array
from treeler_torch.errors import InputError
from treeler_torch.tasks.encoders.encoder import Encoder, pad_word_states
from treeler_torch.tasks.encoders.settings import BiLSTMSettings

_PADDING, _UNKNOWN, _FIRST_KNOWN = range(3)
_AFFIX_LENGTH = 12  # a word of more than twice this length is represented by its prefix and suffix
_CHARACTER_SIZE, _FILTER_WIDTH = 32, 5


class _Inputs(NamedTuple):
    embedding_indices: np.ndarray  # [words, columns]
    form_indices: np.ndarray  # [words]: rows of `character_indices`
    character_indices: np.ndarray  # [forms, 2 * _AFFIX_LENGTH]


class BiLSTMEncoder(Encoder):
    """Values seen fewer than `min_count` times share one embedding, which unseen values use too."""

    def __init__(self, settings: BiLSTMSettings, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self.output_size = 2 * settings.hidden_size
        self._dropout = settings.dropout
        self._lexicons = {name: _build_index(values) for name, values in sorted(vocabulary["columns"].items())}
        self._alphabet = _build_index(vocabulary["characters"])

        embedding_size = settings.embedding_size
        self.embeddings = torch.nn.ModuleDict(
            {
                name: torch.nn.Embedding(_FIRST_KNOWN + len(lexicon), embedding_size)
                for name, lexicon in self._lexicons.items()
            }
        )
        for weight in self.embeddings.parameters():
            torch.nn.init.normal_(weight, std=0.1)  # at the default of 1, rare words would stay nearly random
        self.spelling = (
            _CharacterCNN(_FIRST_KNOWN + len(self._alphabet), embedding_size) if "form" in self._lexicons else None
        )
        input_size = embedding_size * (len(self._lexicons) + (self.spelling is not None))
        sizes = [input_size] + [self.output_size] * (settings.layers - 1)
        self.layers = torch.nn.ModuleList(_BiLSTMLayer(size, settings.hidden_size) for size in sizes)

    @classmethod
    def build_vocabulary(cls, settings: BiLSTMSettings, corpus: Corpus, columns: Collection[str]) -> dict[str, Any]:
        value_counts: dict[str, Counter[str]] = {name: Counter() for name in settings.columns if name in columns}
        if not value_counts:
            raise InputError("every column of the encoder is ignored, or empty in the training file")
        character_counts: Counter[str] = Counter()
        for name, counts in value_counts.items():
            for value, count in zip(corpus[name].values, np.bincount(corpus[name].codes).tolist(), strict=True):
                counts[_normalize_value(value)] += count
                if name == "form":
                    character_counts.update(_get_characters(value) * min(count, settings.min_count))

        def select_frequent(counts: Counter[str]) -> list[str]:
            return sorted(value for value, count in counts.items() if count >= settings.min_count)

        values = {name: select_frequent(counts) for name, counts in value_counts.items()}
        return {"columns": values, "characters": select_frequent(character_counts)}

    def encode(self, corpus: Corpus) -> _Inputs:
        embedding_indices = np.column_stack(
            [_look_up_indices(corpus[name], lexicon) for name, lexicon in self._lexicons.items()]
        )
        forms = corpus["form"]
        character_indices = np.full((len(forms.values), 2 * _AFFIX_LENGTH), _PADDING, np.int32)
        for row, text in zip(character_indices, map(_get_characters, forms.values), strict=True):
            row[: len(text)] = [self._alphabet.get(character, _UNKNOWN) for character in text]
        return _Inputs(embedding_indices, forms.codes, character_indices)

    def forward(self, inputs: _Inputs, batch: Batch) -> Tensor:
        device = next(self.parameters()).device
        indices = upload_array(inputs.embedding_indices[batch.word_indices], device)
        vectors = [embedding(indices[:, column]) for column, embedding in enumerate(self.embeddings.values())]
        if self.spelling is not None:
            forms, form_by_word = np.unique(inputs.form_indices[batch.word_indices], return_inverse=True)
            form_vectors = self.spelling(upload_array(inputs.character_indices[forms], device))
            vectors.append(form_vectors[upload_array(form_by_word, device)])
        states = pad_word_states(self._apply_dropout(torch.stack(vectors, 1), shared_axis=2).flatten(1), batch)

        positions = np.arange(batch.mask.shape[1])
        reversed_positions = np.where(batch.mask, batch.lengths[:, None] - 1 - positions, positions)
        reverse_order = upload_array(
            (reversed_positions + len(positions) * np.arange(len(batch))[:, None]).ravel(), device
        )
        for layer in self.layers:
            states = self._apply_dropout(layer(states, reverse_order), shared_axis=1)
        return states

    def _apply_dropout(self, values: Tensor, shared_axis: int) -> Tensor:
        """Apply one dropout mask along `shared_axis`, to drop a whole embedding, or a unit in a whole sentence."""
        ones = torch.ones_like(values.narrow(shared_axis, 0, 1))
        return values * torch.nn.functional.dropout(ones, self._dropout, self.training)


class _CharacterCNN(torch.nn.Module):
    """A convolution over a word's characters, with max pooling."""

    def __init__(self, character_count: int, output_size: int) -> None:
        super().__init__()
        self.characters = torch.nn.Embedding(character_count, _CHARACTER_SIZE, padding_idx=_PADDING)
        self.filters = torch.nn.Conv1d(_CHARACTER_SIZE, output_size, _FILTER_WIDTH, padding="same")

    def forward(self, character_indices: Tensor) -> Tensor:
        """Map `character_indices` `[W, characters]` to vectors `[W, output_size]`."""
        activations = self.filters(self.characters(character_indices).mT)
        return (activations * (character_indices != _PADDING)[:, None]).max(2).values.tanh()


class _BiLSTMLayer(torch.nn.Module):
    """Two LSTMs that both read the padding last. On the CPU, that is twice as fast as using packed sequences."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.rightward, self.leftward = (torch.nn.LSTM(input_size, hidden_size, batch_first=True) for _ in range(2))

    def forward(self, states: Tensor, reverse_order: Tensor) -> Tensor:
        """Return `[B, N, 2 * hidden_size]`. `reverse_order` `[B * N]` reverses each sentence, but not its padding."""

        def reverse(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, reverse_order).view(values.shape)

        return torch.cat([self.rightward(states)[0], reverse(self.leftward(reverse(states))[0])], 2)


def _build_index(values: Iterable[str]) -> dict[str, int]:
    return {value: index for index, value in enumerate(values, start=_FIRST_KNOWN)}


def _look_up_indices(column: Column, lexicon: dict[str, int]) -> np.ndarray:
    return column.map_to_array(lambda value: lexicon.get(_normalize_value(value), _UNKNOWN), np.int32)


def _normalize_value(value: str) -> str:
    return unicodedata.normalize("NFC", value).lower()


def _get_characters(form: str) -> str:
    """Return the characters of `form` that the encoder reads."""
    text = unicodedata.normalize("NFC", form)
    return text if len(text) <= 2 * _AFFIX_LENGTH else text[:_AFFIX_LENGTH] + text[-_AFFIX_LENGTH:]
