"""Logits whose argmax is a chain's best tags, and a model output that computes them on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.modeling_outputs import TokenClassifierOutput

from treeler_torch.nn.multilinear import gather_rows
from treeler_torch.schemes import BEGIN, INSIDE, TagScheme
from treeler_torch.structures import Chain

_BEST_TAG_MARGIN = 0.01  # the least difference between the logit of the best sequence's tag and any other


def compute_word_logits(chain: Chain) -> Tensor:
    """Return logits [B, N, L] for the chain's positions, and 0 at the others."""
    return _convert_to_logits(chain.marginals(), chain.argmax()).where(chain.mask[..., None], 0)


def compute_subword_logits(chain: Chain, is_in_word: Tensor, continuation_tags: Tensor) -> Tensor:
    """Return logits [B, N, L] for every position of `is_in_word` [B, N], where the chain's positions start the words.

    A later subword has its word's logits, with each tag replaced by its entry in `continuation_tags` [L].
    """
    marginals, best_tags, is_start = chain.marginals(), chain.argmax(), chain.mask
    word_numbers = is_start.long().cumsum(1)  # from 1
    positions = torch.arange(is_start.shape[1], device=is_start.device).expand_as(is_start)
    start_by_number = torch.constant_pad_nd(torch.zeros_like(positions), (0, 1))
    starts = start_by_number.scatter(1, word_numbers * is_start, positions).gather(1, word_numbers)

    tag_indices = torch.arange(marginals.shape[2], device=marginals.device)
    inner_marginals = gather_rows(marginals, starts) @ (continuation_tags[:, None] == tag_indices).to(marginals.dtype)
    inner_tags = continuation_tags[best_tags.gather(1, starts).clamp(min=0)]
    marginals, best_tags = marginals.where(is_start[..., None], inner_marginals), best_tags.where(is_start, inner_tags)
    return _convert_to_logits(marginals, best_tags).where(is_in_word[..., None], 0)


def find_continuation_tags(scheme: TagScheme) -> Tensor:
    """Return for each tag [L] that of the word's later subwords: I-X for B-X if that exists, and else the same tag."""
    roles, tags = scheme.table.roles[:-1], np.arange(len(scheme.labels))
    is_replacement = scheme.continuation_mask[:-1, :-1] & (roles == BEGIN)[:, None] & (roles == INSIDE)
    return torch.tensor(np.where(is_replacement.any(1), is_replacement.argmax(1), tags), device="cpu")


def _convert_to_logits(marginals: Tensor, best_tags: Tensor) -> Tensor:
    """Return the finite log of `marginals` [B, N, L], raised at `best_tags` [B, N] until those are the argmax."""
    logits = marginals.clamp(min=torch.finfo(marginals.dtype).tiny).log()
    is_best = best_tags[..., None] == torch.arange(logits.shape[2], device=logits.device)
    highest_other = logits.masked_fill(is_best, -torch.inf).amax(2, keepdim=True)
    return logits + (highest_other + _BEST_TAG_MARGIN - logits).clamp(min=0).detach() * is_best


@dataclass
class LazyLogitsOutput(TokenClassifierOutput):
    """A `TokenClassifierOutput` whose `logits` can be computed on first use. A training step reads only `loss`."""

    def defer_logits(self, compute_logits: Callable[[], Tensor]) -> None:
        """Replace `logits` with the result of `compute_logits` before anything reads them."""
        self.__dict__["_compute_logits"] = compute_logits

    def __getattribute__(self, name: str) -> Any:
        if name in ("logits", "items", "values", "get", "copy", "__reduce__") and (
            compute_logits := self.__dict__.pop("_compute_logits", None)
        ):
            self["logits"] = compute_logits()
        return super().__getattribute__(name)

    def __getitem__(self, key: Any) -> Any:
        return self.loss if key in ("loss", 0) and self.loss is not None else super().__getitem__(key)
