"""Running an encoder on sequences beyond its position limit, in overlapping windows."""

import sys
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel


class Window(NamedTuple):
    positions: list[int]  # in the whole sequence, including its special tokens
    output_slice: slice  # of `positions`: those whose outputs come from this window


class Windowing(NamedTuple):
    """How to split sequences into windows."""

    size: int  # the maximum number of tokens in a window
    special_token_counts: tuple[int, int]  # at the start and the end of a sequence; every window repeats them
    batch_size: int = sys.maxsize  # the maximum number of windows in one call of the encoder

    def split(self, length: int) -> list[Window]:
        """Return windows that overlap by half and cover `length` positions.

        The output of each position comes from one window: that in which it is farthest from an edge.
        """
        if length <= self.size:
            return [Window(list(range(length)), slice(0, length))]
        special_count = sum(self.special_token_counts)
        capacity = self.size - special_count
        if capacity < 1:
            raise ValueError(f"window must be more than the {special_count} special tokens, got {self.size}")
        text_start, text_end = self.special_token_counts[0], length - self.special_token_counts[1]
        starts = [*range(text_start, text_end - capacity, max(capacity // 2, 1)), text_end - capacity]
        output_bounds = [0, *((start + next_start + capacity) // 2 for start, next_start in pairwise(starts)), length]
        return [
            Window(
                [*range(text_start), *range(start, start + capacity), *range(text_end, length)],
                slice(output_start - start + text_start, output_end - start + text_start),
            )
            for start, (output_start, output_end) in zip(starts, pairwise(output_bounds), strict=True)
        ]


def get_position_limit(model: PreTrainedModel) -> int:
    """Return the maximum sequence length of `model`, which its tokenizer may not know."""
    config = model.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None) or getattr(
        config, "max_seq_len", -1
    )  # the latter is MPT's
    embeddings = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(embeddings, "padding_idx", None)  # in RoBERTa, position ids start after this index
    return sys.maxsize if limit < 0 else limit - (0 if padding_index is None else padding_index + 1)


def get_input_shape(inputs: Mapping[str, Any]) -> torch.Size:
    """Return [B, N] for an encoder's keyword arguments."""
    tokens = inputs.get("input_ids", inputs.get("inputs_embeds"))
    if tokens is None:
        raise ValueError("the model needs input_ids or inputs_embeds")
    return tokens.shape[:2]


def compute_windowed_logits(tagger: PreTrainedModel, inputs: Mapping[str, Any], windowing: Windowing) -> Tensor:
    """Return the logits [B, N, L] of `tagger` for `inputs` of any length. They are arbitrary in the padding."""
    shape = get_input_shape(inputs)
    is_token = inputs["attention_mask"].bool().tolist() if "attention_mask" in inputs else np.ones(shape, bool)
    size = min(windowing.size, shape[1])
    rows: list[int] = []
    window_columns, window_lengths = [], []
    output_indices = np.zeros(shape, np.int64)  # into the flattened outputs [W, size] of the windows
    for row, row_mask in enumerate(is_token):
        columns = np.flatnonzero(row_mask)
        for positions, output_slice in windowing.split(len(columns)):
            offsets = np.arange(len(positions))[output_slice]
            output_indices[row, columns[positions[output_slice]]] = len(rows) * size + offsets
            rows.append(row)
            window_columns.append(np.pad(columns[positions], (0, size - len(positions))))
            window_lengths.append(len(positions))

    def select_windows(value: Any, chunk: slice) -> Any:
        if not isinstance(value, Tensor):
            return value
        if value.shape[:2] == shape:
            return value[torch.tensor(rows[chunk])[:, None], torch.from_numpy(np.stack(window_columns[chunk]))]
        return value[rows[chunk]]

    logits = []
    for start in range(0, len(rows), windowing.batch_size):
        chunk = slice(start, start + windowing.batch_size)
        chunk_inputs = {name: select_windows(value, chunk) for name, value in inputs.items()}
        attention_mask = torch.arange(size) < torch.tensor(window_lengths[chunk])[:, None]
        chunk_inputs["attention_mask"] = attention_mask.to(tagger.device, torch.int64)
        logits.append(tagger(**chunk_inputs, return_dict=True).logits)
    return torch.cat(logits).flatten(0, 1)[torch.from_numpy(output_indices)]
