"""Encoding and batching sentences that are split into words. A word's first subword carries its tag."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import BatchEncoding, DataCollatorForTokenClassification, PreTrainedTokenizerBase

from treeler_torch.constants import IGNORE_INDEX


class TokenizedWords(NamedTuple):
    inputs: dict[str, list[int]]  # the tokenizer's output
    first_positions: list[int]  # of each word's first subword


class WordTokenizer:
    """Tokenizes a list of words as if each followed a space, whatever the type and options of `tokenizer`."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        probes = [["a b"], ["a", "b"], ["a", " b"]]
        text_ids, bare_ids, spaced_ids = tokenizer(probes, is_split_into_words=True)["input_ids"]
        # A byte-level tokenizer without add_prefix_space would run the words together.
        self._word_prefix = " " if bare_ids != text_ids == spaced_ids else ""

    def count_special_tokens(self) -> tuple[int, int]:
        """Return the number of special tokens that the tokenizer adds before a text, and after it."""
        is_special = self._tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
        return is_special.index(0), is_special[::-1].index(0)

    def tokenize(self, words: Sequence[str]) -> TokenizedWords:
        """Tokenize one sentence without truncation. A word with no subwords, such as U+200B, becomes `unk_token`."""
        if isinstance(words, str):
            raise TypeError("words must be a list of strings, not one string")
        words = [self._word_prefix + word for word in words]
        inputs, position_by_word = self._encode(words)
        if len(position_by_word) < len(words):
            placeholder = self._tokenizer.unk_token or "a"
            words = [word if index in position_by_word else placeholder for index, word in enumerate(words)]
            inputs, position_by_word = self._encode(words)
        if len(position_by_word) < len(words):
            raise ValueError(f"the tokenizer drops a word of the sentence that starts {' '.join(words[:8])!r}")
        return TokenizedWords(inputs, [position_by_word[index] for index in range(len(words))])

    def _encode(self, words: list[str]) -> tuple[dict[str, list[int]], dict[int, int]]:
        """Return the model inputs, and the first position of each word that has a subword, by the word's index."""
        tokenizer = self._tokenizer
        if tokenizer.is_fast:
            encoding = tokenizer([words], is_split_into_words=True, verbose=False)
            inputs, word_indices = {name: values for name, (values,) in encoding.items()}, encoding.word_ids()
        else:
            subwords = [tokenizer.tokenize(word, is_split_into_words=True) for word in words]
            token_ids = [token_id for tokens in subwords for token_id in tokenizer.convert_tokens_to_ids(tokens)]
            inputs = dict(tokenizer.prepare_for_model(token_ids, verbose=False))
            word_indices = [None] * self.count_special_tokens()[0]
            word_indices += [index for index, tokens in enumerate(subwords) for _ in tokens]
        position_by_word: dict[int, int] = {}
        for position, index in enumerate(word_indices):
            if index is not None:
                position_by_word.setdefault(index, position)
        return inputs, position_by_word


def encode_words(
    tokenizer: PreTrainedTokenizerBase,
    words: Sequence[str],
    tags: Sequence[int] | Sequence[Sequence[bool]] | None = None,
) -> dict[str, list[Any]]:
    """Return the model inputs for one sentence of any length: with `labels` if there are `tags`, else with `word_mask`.

    `tags` has a label index for each word or, for partial annotation, L bools for each word that mark its allowed tags.
    """
    if tags is not None and len(tags) != len(words):
        raise ValueError(f"there are {len(words)} words, but {len(tags)} tags")
    inputs, first_positions = WordTokenizer(tokenizer).tokenize(words)
    name, values = ("word_mask", np.ones(len(words), int)) if tags is None else ("labels", _convert_tags(tags))
    filler = IGNORE_INDEX if name == "labels" and values.ndim == 1 else 0
    subword_values = np.full((len(inputs["input_ids"]), *values.shape[1:]), filler, values.dtype)
    subword_values[first_positions] = values
    return inputs | {name: subword_values.tolist()}


def _convert_tags(tags: Sequence[Any]) -> np.ndarray:
    """Return `tags` as label indices [n], or as allowed tags, bool [n, L]."""
    values = np.asarray(tags)
    if values.ndim == 2 and values.dtype == bool:
        if not values.any(1).all():
            raise ValueError(f"tags allows no label for word {values.any(1).argmin()}")
        return values
    if values.ndim != 1 or (len(values) and values.dtype.kind not in "iub"):
        raise TypeError("tags must hold a label index for each word, or a list of bools for each word")
    return values.astype(np.int64)


def has_vocabulary(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Return False for the tokenizer that `transformers` builds when a model has no tokenizer files."""
    return not tokenizer.get_vocab().keys() <= set(tokenizer.all_special_tokens)


@dataclass
class WordCollator(DataCollatorForTokenClassification):
    """Pads `word_mask`, partial `labels` and a list of `weights` too, and accepts a tokenizer with no pad token."""

    def __post_init__(self) -> None:
        if self.tokenizer.pad_token is None:  # type: ignore[has-type]
            self.tokenizer = deepcopy(self.tokenizer)  # type: ignore[has-type]
            self.tokenizer.pad_token = self.tokenizer.eos_token or self.tokenizer.convert_ids_to_tokens(0)

    def torch_call(self, features: Sequence[Mapping[str, Any]]) -> BatchEncoding:
        names = [name for name in ("word_mask", "weights") if np.ndim(features[0].get(name, 0)) == 1]
        is_partial = [np.ndim(feature.get("labels", 0)) == 2 for feature in features]
        if any(is_partial):
            names.append("labels")
        batch = super().torch_call([{name: each[name] for name in each if name not in names} for each in features])
        for name in names:
            rows = [torch.as_tensor(feature[name]) for feature in features]
            if name == "labels":  # complete tags become one-hot rows; -100 matches no label
                label_indices = torch.arange(rows[is_partial.index(True)].shape[1])
                rows = [row if row.dim() == 2 else row[:, None] == label_indices for row in rows]
            batch[name] = self._pad_rows(rows, batch["input_ids"].shape[1], name)
        return batch

    def _pad_rows(self, rows: list[torch.Tensor], length: int, name: str) -> torch.Tensor:
        dtype = torch.float32 if name == "weights" else torch.bool
        padded = torch.zeros(len(rows), length, *rows[0].shape[1:], dtype=dtype)
        for target, row in zip(padded, rows, strict=True):
            start = length - len(row) if self.tokenizer.padding_side == "left" else 0
            target[start : start + len(row)] = row
        return padded
