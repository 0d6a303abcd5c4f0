"""A pretrained encoder from `transformers`. A word's state is that of its first subword."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from tokenizers import Tokenizer
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedTokenizerFast

from treeler_torch.data.batch import Batch, group_by_length
from treeler_torch.data.corpus import Corpus
from treeler_torch.devices import upload_array
from treeler_torch.errors import InputError
from treeler_torch.nn.hf.windows import Windowing, get_position_limit
from treeler_torch.nn.hf.words import WordTokenizer, has_vocabulary
from treeler_torch.tasks.encoders.encoder import Encoder, pad_word_states
from treeler_torch.tasks.encoders.settings import TransformerSettings

_SUBWORDS_PER_CALL = 8_192


class _Inputs(NamedTuple):
    """A corpus as W windows. A sentence that is too long for one has several, which overlap."""

    token_ids: np.ndarray  # of all windows, concatenated
    window_starts: np.ndarray  # [W]
    window_lengths: np.ndarray  # [W]
    word_windows: np.ndarray  # [words]: the window that provides each word's state
    word_positions: np.ndarray  # [words]: the word's position in that window


class TransformerEncoder(Encoder):
    def __init__(self, settings: TransformerSettings, vocabulary: dict[str, Any]) -> None:
        super().__init__(settings, vocabulary)
        self._source = settings.model
        backend = Tokenizer.from_str(vocabulary["tokenizer"])
        self._tokenizer = WordTokenizer(
            PreTrainedTokenizerFast(tokenizer_object=backend, unk_token=vocabulary["unknown"])
        )
        # The saved config could otherwise use these options to name code to download.
        safe_options = {"trust_remote_code": False, "attn_implementation": None, "experts_implementation": None}
        self.model = AutoModel.from_config(
            AutoConfig.for_model(**vocabulary["config"]), dtype=torch.float32, **safe_options
        )
        window_size = min(vocabulary["window"], get_position_limit(self.model))
        self._windowing = Windowing(window_size, self._tokenizer.count_special_tokens())
        self.output_size = self.model.config.hidden_size
        self.dropout = torch.nn.Dropout(settings.dropout)

    @classmethod
    def build_vocabulary(
        cls, settings: TransformerSettings, corpus: Corpus, columns: Collection[str]
    ) -> dict[str, Any]:
        if "form" not in columns:
            raise InputError("a transformer reads FORM, which is ignored, or empty in the training file")
        with _report_load_errors(settings.model):
            config = AutoConfig.from_pretrained(settings.model, trust_remote_code=False)
            tokenizer = AutoTokenizer.from_pretrained(settings.model, add_prefix_space=True, trust_remote_code=False)
        if config.is_encoder_decoder or not tokenizer.is_fast:
            raise InputError(f"encoder.model {settings.model!r} must be an encoder with a fast tokenizer, such as BERT")
        if not has_vocabulary(tokenizer):
            raise InputError(f"encoder.model {settings.model!r} has no tokenizer: save one beside the weights")
        return {
            "config": config.to_diff_dict(),
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "unknown": tokenizer.unk_token,
            "window": min(settings.window, tokenizer.model_max_length),
        }

    def load_pretrained(self) -> None:
        with _report_load_errors(self._source):
            pretrained = AutoModel.from_pretrained(self._source, trust_remote_code=False)
        self.model.load_state_dict(pretrained.state_dict())

    def pretrained_parameters(self) -> Iterable[torch.nn.Parameter]:
        return self.model.parameters()

    def encode(self, corpus: Corpus) -> _Inputs:
        token_ids: list[int] = []
        window_bounds, forms = [0], corpus["form"]
        word_windows, word_positions = np.empty((2, corpus.word_count), np.int64)
        for start, end in itertools.pairwise(np.unique(corpus.offsets).tolist()):
            for window_ids, position_by_word in self._iter_windows([forms[word] for word in range(start, end)]):
                for word, position in position_by_word.items():
                    word_windows[start + word], word_positions[start + word] = len(window_bounds) - 1, position
                token_ids += window_ids
                window_bounds.append(len(token_ids))
        if max(token_ids, default=0) >= self.model.config.vocab_size:
            raise InputError(f"the tokenizer of encoder.model {self._source!r} has more entries than its embeddings")
        starts, lengths = np.array(window_bounds[:-1]), np.diff(window_bounds)
        return _Inputs(np.array(token_ids, np.int32), starts, lengths, word_windows, word_positions)

    def forward(self, inputs: _Inputs, batch: Batch) -> Tensor:
        windows, window_by_word = np.unique(inputs.word_windows[batch.word_indices], return_inverse=True)
        positions, device = inputs.word_positions[batch.word_indices], self.model.device
        states = torch.empty(len(positions), self.output_size, device=device)
        for group in map(np.sort, group_by_length(inputs.window_lengths[windows], _SUBWORDS_PER_CALL, power=1)):
            starts, lengths = inputs.window_starts[windows[group], None], inputs.window_lengths[windows[group], None]
            offsets = np.arange(lengths.max())
            ids, mask = inputs.token_ids[starts + np.minimum(offsets, lengths - 1)], offsets < lengths
            outputs = self.model(
                input_ids=upload_array(ids, device).long(), attention_mask=upload_array(mask, device).long()
            )
            (words,) = np.isin(window_by_word, group).nonzero()
            flat_indices = np.searchsorted(group, window_by_word[words]) * len(offsets) + positions[words]
            states[upload_array(words, device)] = outputs.last_hidden_state.flatten(0, 1)[
                upload_array(flat_indices, device)
            ]
        return pad_word_states(self.dropout(states), batch)

    def _iter_windows(self, words: list[str]) -> Iterator[tuple[list[int], dict[int, int]]]:
        """Yield each window's token ids, and the position in it of each word whose state it provides."""
        try:
            encoding, first_positions = self._tokenizer.tokenize(words)
        except ValueError as error:
            raise InputError(str(error)) from None
        word_by_position = {position: word for word, position in enumerate(first_positions)}
        for positions, output_slice in self._windowing.split(len(encoding["input_ids"])):
            outputs = list(enumerate(positions))[output_slice]
            yield (
                [encoding["input_ids"][position] for position in positions],
                {word_by_position[position]: offset for offset, position in outputs if position in word_by_position},
            )


@contextlib.contextmanager
def _report_load_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"cannot open encoder.model {source!r}: {error}") from None
