"""Labelled arcs and spans on any engine: reduce each cell's labels, run the tree recurrence, then choose labels."""

from collections.abc import Sequence
from math import inf
from typing import cast

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.choices import stack_labels
from treeler_torch.dp.engine import BatchReduction, Engine, Query, Result
from treeler_torch.dp.problem import Problem, Recurrence, Scores, cast_scores, require_tensor
from treeler_torch.dp.recurrences import INDEPENDENT
from treeler_torch.dp.recurrences.labelled import Labelled, build_label_problem


class LabelledEngine(Engine):
    """Runs `Labelled` problems on another engine, which needs kernels for `Independent` and the inner recurrence."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def get_unsupported_reason(self, recurrence: Recurrence, device: torch.device, query: Query) -> str | None:
        return self.engine.get_unsupported_reason(recurrence, device, query)

    def compute_log_partition(self, problem: Problem, marginal_tensor_count: int) -> Result:
        label_problem = build_label_problem(problem, self.engine.skips_ignored_cells)
        cell_scores, conditionals = self.engine.compute_log_partition(label_problem, min(marginal_tensor_count, 1))
        inner_problem = _build_inner_problem(problem, cell_scores)
        log_z, marginals = self.engine.compute_log_partition(inner_problem, marginal_tensor_count)
        if not marginal_tensor_count:
            return Result(log_z, [])
        is_valid = label_problem.layout[0].view(-1) if label_problem.layout else None
        joint = self.engine.scale_rows(require_tensor(conditionals[0]), require_tensor(marginals[0]).view(-1), is_valid)
        return Result(log_z, [joint.view(problem.primary_scores.shape), *cast_scores(marginals[1:], joint.dtype)])

    def compute_hessian_vector_product(self, problem: Problem, directions: Scores) -> Scores:
        """With p = p(label | cell), μ the cell's marginal and d̄ = Σ p d, the product is p (H d̄ + μ (d - d̄))."""
        scores = problem.primary_scores
        cell_scores, (conditional, *_) = self.engine.compute_log_partition(build_label_problem(problem), 1)
        conditional, inner_problem = (
            require_tensor(conditional).view(scores.shape),
            _build_inner_problem(problem, cell_scores),
        )
        direction = require_tensor(directions[0]).where(conditional != 0, 0)
        mean_direction = (conditional * direction).sum(3, dtype=cell_scores.dtype)
        marginal = require_tensor(self.engine.compute_log_partition(inner_problem, 1).gradients[0])
        inner_directions = cast_scores([mean_direction, *directions[1:]], cell_scores.dtype)
        product, *others = self.engine.compute_hessian_vector_product(inner_problem, inner_directions)
        offset = (require_tensor(product) - marginal * mean_direction).to(scores.dtype)
        primary = conditional * torch.addcmul(offset[..., None], marginal.to(scores.dtype)[..., None], direction)
        return [primary, *cast_scores(others, scores.dtype)]

    def decode(self, problem: Problem) -> tuple[Tensor, Tensor]:
        return self._decode_cells(problem, *self.engine.decode_labels(problem, None, 0))

    def decode_with_cost(self, problem: Problem, y: Tensor, cost: float) -> tuple[Tensor, Tensor]:
        return self._decode_cells(problem, *self.engine.decode_labels(problem, y, cost))

    def apply_target(
        self, problem: Problem, y: Tensor, normalizers: Tensor | None, gradients: Scores, predicted: Tensor | None
    ) -> Tensor:
        return self.engine.apply_target(problem, y, normalizers, gradients, predicted)

    def allocate_counts(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        return self.engine.allocate_counts(like, shape)

    def reduce_values(self, values: Tensor, reduction: BatchReduction, dtype: torch.dtype) -> Tensor:
        return self.engine.reduce_values(values, reduction, dtype)

    def weight_gradients(self, gradients: Scores, shared: Sequence[bool], weights: Tensor, divisor: int) -> Scores:
        return self.engine.weight_gradients(gradients, shared, weights, divisor)

    def compute_entropy_from_marginals(self, problem: Problem, log_z: Tensor, marginals: Scores) -> Tensor:
        return self.engine.compute_entropy_from_marginals(problem, log_z, marginals)

    def sample(self, problem: Problem, k: int, generator: torch.Generator | None) -> Tensor:
        cell_scores = self.engine.compute_log_partition(build_label_problem(problem), 0).values
        parts = _list_parts(problem, self.engine.sample(_build_inner_problem(problem, cell_scores), k, generator))
        labels = self.engine.sample(_build_labelling_problem(problem, parts), 1, generator)
        return _scatter_parts(problem, parts, labels.view(parts.shape[:3]))

    def decode_topk(self, problem: Problem, k: int) -> tuple[Tensor, Tensor]:
        """The k best are labellings of the k best unlabelled structures, which are searched in rounds of doubling.

        A structure needs more than c labellings only if its c-th is among the k best, and at most k / c of them can be.
        """
        cell_scores = self.engine.decode(build_label_problem(problem))[1]
        choices, unlabelled_scores = self.engine.decode_topk(_build_inner_problem(problem, cell_scores), k)
        parts = _list_parts(problem, choices)
        del choices  # a bracketing's are dense charts
        sentence = torch.arange(parts.shape[0], device=parts.device)[:, None]
        rank, candidates = torch.arange(k, device=parts.device).expand_as(unlabelled_scores), []
        for count in [2**power for power in range((k - 1).bit_length() + 1)]:
            labellings = self.engine.decode_topk(_build_labelling_problem(problem, parts[sentence, rank]), count)
            labels, label_scores = (tensor.unflatten(0, rank.shape) for tensor in labellings)
            regret = label_scores[..., :1] - label_scores[..., count // 2 :]
            scores = unlabelled_scores.gather(1, rank)[..., None] - regret
            new_candidates = scores, labels[:, :, count // 2 :], rank[..., None].expand_as(scores)
            candidates.append([tensor.flatten(1, 2) for tensor in new_candidates])
            rank = rank.gather(1, scores[..., -1].argsort(dim=1, descending=True, stable=True)[:, : k // count])
        scores, labels, rank = (torch.cat(list(column), 1) for column in zip(*candidates, strict=True))
        scores = scores.masked_fill(scores.isnan(), -inf)  # from -inf minus -inf, in a structure that does not exist
        scores, order = (tensor[:, :k] for tensor in scores.sort(dim=1, descending=True, stable=True))
        parts = parts[sentence, rank[sentence, order]]
        parts[..., 1].masked_fill_((scores == -inf)[..., None], IGNORE_INDEX)
        scores = scores.masked_fill(unlabelled_scores[:, :1].isnan(), torch.nan)
        return _scatter_parts(problem, parts, labels[sentence, order]), scores

    def _decode_cells(self, problem: Problem, labels: Tensor, cell_scores: Tensor) -> tuple[Tensor, Tensor]:
        """Decode from each cell's best label [cells, 1] and its score [cells]."""
        inner_problem = _build_inner_problem(problem, cell_scores)
        choices, scores = self.engine.decode(inner_problem)
        labels, axis = labels.view(inner_problem.primary_scores.shape), inner_problem.recurrence.choice_axis
        return self.engine.attach_labels(choices, labels, axis), scores


def _build_inner_problem(problem: Problem, cell_scores: Tensor) -> Problem:
    """Return the unlabelled problem whose primary scores are `cell_scores` [cells]."""
    scores = [cell_scores.view(problem.primary_scores.shape[:3]), *cast_scores(problem.scores[1:], cell_scores.dtype)]
    return Problem(cast(Labelled, problem.recurrence).inner, scores, problem.layout)


def _list_parts(problem: Problem, choices: Tensor) -> Tensor:
    """Convert unlabelled choices [B, k, ...] to lists [B, k, P, 2] of a flat index and the choice there.

    The lists are sorted by index, and have every used part. A tree has fewer than 2N.
    """
    choices = choices.flatten(2)
    part_count = min(2 * problem.primary_scores.shape[2], choices.shape[2])
    indices = choices.topk(part_count, 2).indices.sort(2).values
    return torch.stack([indices, choices.gather(2, indices)], 3)


def _build_labelling_problem(problem: Problem, parts: Tensor) -> Problem:
    """Return the problem [B·k, P, L] of labelling the listed `parts` [B, k, P, 2]."""
    scores, (indices, choices) = problem.primary_scores.detach(), parts.unbind(3)
    sentence = torch.arange(scores.shape[0], device=parts.device)[:, None, None]
    cells = choices.clamp(min=0) * scores.shape[2] + indices  # a span's choice is 0, and an arc's is its row
    rows = scores.flatten(1, 2)[sentence, cells]
    return Problem(INDEPENDENT, [rows.flatten(0, 1)], [(choices != IGNORE_INDEX).flatten(0, 1)])


def _scatter_parts(problem: Problem, parts: Tensor, labels: Tensor) -> Tensor:
    """Convert listed `parts` [B, k, P, 2] and their `labels` [B, k, P] to labelled choices [B, k, ..., 2]."""
    indices, choices = parts.unbind(3)
    pairs = parts.new_full((*parts.shape[:2], *problem.choices_shape()), IGNORE_INDEX)
    pairs.flatten(2, -2).scatter_(2, indices[..., None].expand_as(parts), stack_labels(choices, labels))
    return pairs
