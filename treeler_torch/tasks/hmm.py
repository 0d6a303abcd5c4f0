"""A bigram hidden Markov model, whose probabilities are smoothed counts."""

import unicodedata
from collections import Counter
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Corpus
from treeler_torch.data.normalization import normalize_corpus
from treeler_torch.data.privacy import REDACTED_WORD, hash_word
from treeler_torch.errors import InputError
from treeler_torch.features.attributes import get_transform
from treeler_torch.structures import Chain, Structure
from treeler_torch.tasks.chain_inspection import InspectableChainTask
from treeler_torch.tasks.chain_task import ChainSettings, split_boundary_scores
from treeler_torch.tasks.settings import Vocabulary
from treeler_torch.tasks.task import Inputs, NamedWeight

_MIN_CLASS_SIZE = 5  # the minimum number of singleton words in a spelling class
_TOP_SYMBOL_COUNT = 10
_HASHED_PREFIX = "hash="


class HiddenMarkovSettings(ChainSettings):
    smoothing: float = Field(default=0.5, gt=0, le=1e6)

    def templates(self) -> list[str]:
        return ["word.form"]  # declares the one column that it reads

    def find_unused_keys(self) -> dict[str, str]:
        keys = ["learner", "epochs", "patience", "batch_size", "min_steps", "min_gradient", "hash_bits"]
        return super().find_unused_keys() | dict.fromkeys(keys, "an hmm is estimated by counting")

    @model_validator(mode="after")
    def _check_scorers(self) -> Self:
        if self.encoder or self.get_word_list_paths():
            raise InputError("an hmm counts words alone: an encoder, gazetteers and clusters need task: tagger")
        return self


class HiddenMarkovTagger(InspectableChainTask[HiddenMarkovSettings]):
    """A tag emits a symbol: a word of the training corpus, or else its spelling class (Bikel et al. 1999).

    Each word that training saw once counts towards its class as well, since unseen words resemble those.
    """

    name = "hmm"
    settings_type = HiddenMarkovSettings
    emissions: Tensor  # [symbols, L]: log P(symbol | tag)
    transitions: Tensor  # [L+1, L+1]: log P(next | previous), with the sentence boundary last

    def __init__(self, settings: HiddenMarkovSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self._symbols = vocabulary.learnt["symbols"]
        self._symbol_indices = {symbol: index for index, symbol in enumerate(self._symbols)}
        self.register_buffer("emissions", torch.zeros(len(self._symbols), len(self.tags)))
        self.register_buffer("transitions", torch.zeros(len(self.tags) + 1, len(self.tags) + 1))

    @classmethod
    def learn(cls, settings: HiddenMarkovSettings, corpus: Corpus) -> dict[str, Any]:
        corpus = normalize_corpus(corpus)
        forms = corpus["form"]
        is_singleton = _find_singletons(corpus)
        words = set(map(_format_word_symbol, forms.get_unique_values(~is_singleton)))
        hashed = (_format_word_symbol(form) for form in forms.get_unique_values(is_singleton))
        words |= {_hash_symbol(symbol) for symbol in hashed if symbol not in words}
        classes = Counter(
            name for form in forms.get_unique_values(is_singleton) for name in _list_spelling_classes(form)
        )
        frequent_classes = {name for name, count in classes.items() if count >= _MIN_CLASS_SIZE}
        return super().learn(settings, corpus) | {"symbols": sorted({*words, *frequent_classes, "unseen"})}

    @classmethod
    def from_corpus(cls, settings: HiddenMarkovSettings, corpus: Corpus) -> Self:
        """Create the task and estimate its probabilities by counting. It needs no further training."""
        task = super().from_corpus(settings, corpus)
        tags, corpus = task.tag_set.encode(corpus), task.normalize(corpus)
        task.emissions[:] = torch.from_numpy(np.log(task._estimate_emissions(corpus, tags)))
        task.transitions[:] = torch.from_numpy(task._estimate_transitions(corpus, tags)).log()
        return task

    def encode(self, corpus: Corpus) -> Inputs:
        symbols = self.normalize(corpus)["form"].map_to_array(self._get_symbol_index, np.int32)
        return {**super().encode(corpus), "symbols": symbols}

    def score_batch(self, inputs: Inputs, batch: Batch) -> Structure:
        emissions = self.emissions[self.tensor(batch.pad(inputs["symbols"]).clip(min=0))]
        transitions, start, end = split_boundary_scores(self.transitions)
        return Chain(emissions, transitions, start=start, end=end, lengths=self.tensor(batch.lengths), validate=False)

    def get_emission_terms(
        self, corpus: Corpus, inputs: Inputs, batch: Batch, index: int
    ) -> list[tuple[str, np.ndarray]]:
        symbol = inputs["symbols"][batch.word_indices[index]]
        name = self._symbols[symbol]
        if name.startswith(_HASHED_PREFIX):
            name = _format_word_symbol(corpus["form"][batch.word_indices[index]])
        return [(name, self.emissions[symbol].numpy(force=True))]

    def find_strongest(self, corpus: Corpus, inputs: Inputs) -> dict[str, list[NamedWeight]]:
        largest = self.emissions.topk(min(_TOP_SYMBOL_COUNT, len(self._symbols)), dim=0)
        names = [f"word={REDACTED_WORD}" if name.startswith(_HASHED_PREFIX) else name for name in self._symbols]
        rows = [
            NamedWeight(names[symbol], tag, weight)
            for weights, symbols in zip(largest.values.tolist(), largest.indices.tolist(), strict=True)
            for tag, weight, symbol in zip(self.tags, weights, symbols, strict=True)
        ]
        return {
            "emissions": sorted(rows, key=lambda row: -row.weight),
            "transitions": self.find_top_transitions(self.transitions[:-1, :-1].numpy(force=True)),
        }

    def _get_symbol_index(self, form: str) -> int:
        symbol = _format_word_symbol(form)
        index = self._symbol_indices.get(symbol, self._symbol_indices.get(_hash_symbol(symbol)))
        return self._get_class_index(form) if index is None else index

    def _get_class_index(self, form: str) -> int:
        return next(self._symbol_indices[name] for name in _list_spelling_classes(form) if name in self._symbol_indices)

    def _estimate_emissions(self, corpus: Corpus, tags: np.ndarray) -> np.ndarray:
        """Return P(symbol | tag). Each symbol gains `smoothing` counts, distributed as the tags of its class are."""
        forms, is_singleton = corpus["form"], _find_singletons(corpus)
        words, classes = (
            forms.map_to_array(self._get_symbol_index, np.int32),
            forms.map_to_array(self._get_class_index, np.int32),
        )
        counts = np.zeros(self.emissions.shape)
        np.add.at(counts, (classes[is_singleton], tags[is_singleton]), 1)
        tag_counts = np.bincount(tags, minlength=len(self.tags)) + 1
        priors = _normalise_counts(counts + _normalise_counts(tag_counts))
        priors[words] = priors[classes]
        np.add.at(counts, (words, tags), 1)
        return _normalise_counts((counts + self.settings.smoothing * priors).T).T

    def _estimate_transitions(self, corpus: Corpus, tags: np.ndarray) -> np.ndarray:
        path = np.insert(tags, np.unique(corpus.offsets), len(self.tags))
        counts = np.full(self.transitions.shape, self.settings.smoothing)
        np.add.at(counts, (path[:-1], path[1:]), 1)
        return _normalise_counts(counts if self.penalties is None else counts * self.penalties.exp().numpy())


def _normalise_counts(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(-1, keepdims=True)


def _find_singletons(corpus: Corpus) -> np.ndarray:
    """Return the mask `[words]` of the words whose form occurs once."""
    codes = corpus["form"].codes
    return np.bincount(codes)[codes] == 1


def _format_word_symbol(form: str) -> str:
    return f"word={unicodedata.normalize('NFC', form)}"


def _hash_symbol(symbol: str) -> str:
    """Return the symbol that is saved for a word that occurred once, which must not be saved as text."""
    return f"{_HASHED_PREFIX}{hash_word(symbol)}"


def _list_spelling_classes(form: str) -> list[str]:
    """Return the spelling classes of `form`, from the most specific to the least."""
    form = unicodedata.normalize("NFC", form)
    shape = f"unseen shape={get_transform('shape')(form)}"
    return [*(f"{shape} suffix={form[-size:].lower()}" for size in (3, 2, 1)), shape, "unseen"]
