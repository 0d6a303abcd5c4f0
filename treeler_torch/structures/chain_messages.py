"""A chain's queries that follow from its forward and backward messages. They are computed in float64 log space."""

from math import inf

import torch
from torch import Tensor

from treeler_torch.dp.inference import Inference
from treeler_torch.dp.log_tables import Table, log_sum_exp, normalize_logits, scan_chain
from treeler_torch.dp.problem import Problem, cast_scores, get_accumulation_dtype, require_tensor
from treeler_torch.dp.recurrences import INDEPENDENT


class ChainMessages:
    """The messages of a `Markov` or `Independent` problem, whose emissions are shifted to a maximum of 0."""

    def __init__(self, inference: Inference) -> None:
        problem, self.backend = inference.problem, inference.backend
        emissions, *tables = cast_scores(problem.scores, get_accumulation_dtype(problem.primary_scores))
        self.mask = problem.layout[0]
        emissions = require_tensor(emissions).where(self.mask[..., None], 0)
        self.emissions = emissions - emissions.detach().amax(2, keepdim=True).nan_to_num(0, 0, 0)
        self.problem = Problem(problem.recurrence, [self.emissions, *tables], problem.layout)

    def compute_log_marginals(self) -> Tensor:
        """Return log p(tag at i) as [B, N, L]."""
        paths = self._compute_messages("forward_messages") + self._compute_messages("backward_messages")
        log_marginals = self._normalize(_sum_contexts(paths))
        has_no_path = (self.mask & log_marginals.isneginf().all(2)).any(1)
        return log_marginals.masked_fill(has_no_path[:, None, None], -inf)

    def compute_filtered_log_marginals(self) -> Tensor:
        """Return log p(tag at i | scores up to i) as [B, N, L]. The end scores come after every position."""
        return self._normalize(_sum_contexts(self._compute_messages("forward_messages")))

    def compute_conditional_log_probabilities(self, tags: Tensor) -> Tensor:
        """Return log p(tag at i | earlier tags) for the given `tags` [B, N], and 0 at masked positions."""
        _, transitions, start, _, trigrams = self.problem.scores
        batch_size, size, tag_count = self.emissions.shape
        tags, sentence = tags.clamp(0, tag_count - 1), torch.arange(batch_size, device=tags.device)[:, None]
        previous, second_previous = find_previous_positions(self.mask)
        previous_tag, second_tag = (tags.gather(1, (index - 1).clamp(min=0)) for index in (previous, second_previous))

        def gather_rows(table: Tensor, order: int, exists: Tensor, *history: Tensor) -> Tensor:
            """Return the scores [B, N, L] of the n-grams that continue `history`, or 0 where there is none."""
            if table.dim() > order:
                position = torch.arange(1 - order, size + 1 - order, device=tags.device).clamp(0, table.shape[1] - 1)
                history = sentence, position, *history
            return table[history].where(exists[..., None], 0) if table.numel() else self.emissions.new_zeros(())

        messages = self._compute_messages("backward_messages")
        if trigrams is not None:
            messages = messages.take_along_dim(previous_tag.where(previous > 0, tag_count)[..., None, None], 2)
        logits = messages.squeeze(2)
        if transitions is not None:
            logits = logits + gather_rows(transitions, 2, previous > 0, previous_tag)
        if trigrams is not None:
            logits = logits + gather_rows(trigrams, 3, second_previous > 0, second_tag, previous_tag)
        if start is not None:
            logits = logits + start.view(-1, 1, tag_count).where((previous == 0)[..., None], 0)
        return self._normalize(logits).gather(2, tags[..., None])[..., 0].where(self.mask, 0)

    def _compute_messages(self, table: Table) -> Tensor:
        """Return the messages [B, N, C, L] of `scan_chain`, from an engine's kernel if they are a bigram chain's."""
        _, transitions, _, _, trigrams = self.problem.scores
        if self.problem.recurrence is INDEPENDENT:
            return torch.zeros_like(self.emissions)[:, :, None]
        if trigrams is None and (require_tensor(transitions).dim() == 2 or require_tensor(transitions).shape[1] == 1):
            return Inference(self.problem, self.backend).compute_table(table)[:, :, None]
        return scan_chain(self.problem.with_scores(self.problem.per_sentence()), table == "backward_messages")

    def _normalize(self, logits: Tensor) -> Tensor:
        """Add the emissions to `logits` [B, N, L], and normalise each position. Masked positions are -inf."""
        return normalize_logits((logits + self.emissions).where(self.mask[..., None], -inf), 2)


def _sum_contexts(messages: Tensor) -> Tensor:
    """Reduce `messages` [B, N, C, L] to [B, N, L]."""
    return messages.squeeze(2) if messages.shape[2] == 1 else log_sum_exp(messages, 2)


def find_previous_positions(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the last unmasked position before each one [B, N], and the last before that: counted from 1, or 0."""
    positions = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    latest = torch.constant_pad_nd(mask * positions, (1, 0)).cummax(1).values
    return latest[:, :-1], latest.gather(1, (latest[:, :-1] - 1).clamp(min=0))
