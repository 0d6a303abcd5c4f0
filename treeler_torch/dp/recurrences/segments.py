"""Semi-Markov chains. Masked positions are skipped, so a *step* t counts the unmasked positions, and so do widths.

opened[t, k]   = ⊕{j} finished[t-1, j] ⊗ transition[j, k]        start[k] at t = 0
finished[t, k] = ⊕{w} opened[t-w+1, k] ⊗ segment[t-w+1, w, k]
goal           = ⊕{k} finished[last, k] ⊗ end[k]
"""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from treeler_torch.dp.problem import Recurrence, Scores, masked, require_tensor
from treeler_torch.dp.recurrences.sequences import gather_steps
from treeler_torch.dp.semirings import Semiring

_CHECKPOINT_STEPS = 128


class SegmentRecurrence(Recurrence):
    """Scores: the primary scores, then optional transitions [L, L] or [B, N-1, L, L], start [L] and end [L].

    Layout: mask [B, N].
    """

    def shared(self, scores: Scores) -> Sequence[bool]:
        return [False, scores[1] is not None and scores[1].dim() == 2, *[True] * (len(scores) - 2)]

    @abstractmethod
    def get_step_values(self, values: Tensor, positions: Tensor) -> Tensor:
        """Return the primary values that `advance` reads at each step, [B, N, ..., S]."""

    @abstractmethod
    def advance(
        self, semiring: Semiring, window: Tensor, opened: Tensor, step_values: Tensor, values: Scores
    ) -> tuple[Tensor, Tensor]:
        """Return the next `window` [B, w, L, S], and the terms of `finished` in the same shape.

        The window holds the segments that can still end at this step, from the latest start back.
        """

    def inside(self, semiring: Semiring, values: Scores, layout: Sequence[Tensor]) -> Tensor:
        primary, (transitions, start, end), (mask,) = require_tensor(values[0]), values[1:4], layout
        one, (batch_size, size) = semiring.one(primary), mask.shape
        if not size:
            return one.expand(batch_size, -1)
        lengths, positions = mask.sum(1), mask.logical_not().argsort(dim=1, stable=True)
        kept = mask.gather(1, positions)
        step_values = masked(self.get_step_values(primary, positions), kept, one)
        links = None if transitions is None else gather_steps(transitions, 2, positions, kept, one)

        def run_steps(first: int, chunk: Tensor, window: Tensor, finished: Tensor) -> tuple[Tensor, Tensor]:
            history = []
            for step, current in enumerate(chunk.unbind(1), first):
                if not step:
                    opened = finished if start is None else masked(start, lengths > 0, one)
                elif links is None:
                    opened = semiring.sum(finished, 1).unsqueeze(1).expand_as(finished)
                else:
                    opened = semiring.sum(semiring.times(finished.unsqueeze(2), links[step - 1]), 1)
                window, terms = self.advance(semiring, window, opened, current, values)
                finished = semiring.sum(terms, 1)
                history.append(finished)
            return window, torch.stack(history, 1)

        histories = [one.expand(batch_size, 1, step_values.shape[3], -1)]
        window = histories[0][:, :0]
        for index, chunk in enumerate(step_values.split(_CHECKPOINT_STEPS, 1)):
            arguments = (index * _CHECKPOINT_STEPS, chunk, window, histories[-1][:, -1])
            # Otherwise autograd would keep every window, which is N K L values.
            is_long = size > _CHECKPOINT_STEPS
            window, history = (
                checkpoint(run_steps, *arguments, use_reentrant=False) if is_long else run_steps(*arguments)
            )
            histories.append(history)
        last = torch.cat(histories, 1)[torch.arange(batch_size, device=mask.device), lengths]
        if end is not None:
            last = semiring.times(last, masked(end, lengths > 0, one))
        return masked(semiring.sum(last, 1), lengths > 0, one)


class Segments(SegmentRecurrence):
    """A semi-Markov chain whose primary scores are those of the segments: [B, N, K, L], by start and width - 1."""

    def get_step_values(self, values: Tensor, positions: Tensor) -> Tensor:
        batch_size, size, max_width = values.shape[:3]
        rows, steps, extra = (torch.arange(count, device=values.device) for count in (batch_size, size, max_width))
        return values[rows[:, None, None], positions[:, (steps[:, None] - extra).clamp(min=0)], extra]

    def advance(
        self, semiring: Semiring, window: Tensor, opened: Tensor, step_values: Tensor, values: Scores
    ) -> tuple[Tensor, Tensor]:
        window = torch.cat([opened.unsqueeze(1), window[:, : step_values.shape[1] - 1]], 1)
        return window, semiring.times(window, step_values[:, : window.shape[1]])


class SummedSegments(SegmentRecurrence):
    """A semi-Markov chain whose segments score the sum over their positions, plus a score for their width.

    The primary scores are [B, N, 2L]: for label k, entry k applies at a segment's first position, and entry L + k at
    its other positions. All four other tensors are required; the last is widths [K, L], by width - 1.
    """

    def get_step_values(self, values: Tensor, positions: Tensor) -> Tensor:
        return values[torch.arange(len(values), device=values.device)[:, None], positions].unflatten(2, (2, -1))

    def advance(
        self, semiring: Semiring, window: Tensor, opened: Tensor, step_values: Tensor, values: Scores
    ) -> tuple[Tensor, Tensor]:
        widths = require_tensor(values[4])
        extended = semiring.times(window[:, : widths.shape[1] - 1], step_values[:, 1:])
        window = torch.cat([semiring.times(opened, step_values[:, 0]).unsqueeze(1), extended], 1)
        return window, semiring.times(window, widths[:, : window.shape[1]])
