"""The interface of an engine, and the queries that follow from its primitives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import inf, nan
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from treeler_torch.dp.choices import convert_choices, stack_labels
from treeler_torch.dp.log_tables import Table
from treeler_torch.dp.problem import (
    MAX_SCORE_MAGNITUDE,
    Problem,
    Recurrence,
    Scores,
    cast_scores,
    filter_none,
    get_accumulation_dtype,
    require_tensor,
    restore_none,
    unsqueeze_like,
)
from treeler_torch.dp.recurrences.labelled import build_label_problem

Query = Literal[
    "log_partition", "hessian_vector_product", "decode", "topk", "sample", "target", "log_marginals", "messages"
]
"""What an engine may support. "target" stands for `apply_target` and `add_costs`, and so for the fused losses."""


BatchReduction = Literal["none", "sum", "mean"]


class Result(NamedTuple):
    """A function of the scores, evaluated for each sentence."""

    values: Tensor  # [B]
    gradients: Scores  # each sentence's own, shaped like `problem.per_sentence()`; empty if they were not requested


class Engine(ABC):
    """Runs problems, outside autograd. Totals are float64, and marginals and gradients have the dtype of the scores.

    A sentence with no valid structure, or with a NaN in a cell that counts, has `IGNORE_INDEX` for all its choices.
    """

    # Whether a mask saves more in the reduction over labels than it costs to compute.
    skips_ignored_cells: ClassVar[bool] = True

    # Primitives

    @abstractmethod
    def get_unsupported_reason(self, recurrence: Recurrence, device: torch.device, query: Query) -> str | None:
        """Return why this engine cannot answer `query` for an unlabelled recurrence on `device`, or None if it can."""

    @abstractmethod
    def compute_log_partition(self, problem: Problem, marginal_tensor_count: int) -> Result:
        """Compute log Z, and the marginals of at least the first `marginal_tensor_count` score tensors."""

    @abstractmethod
    def decode(self, problem: Problem) -> tuple[Tensor, Tensor]:
        """Return the choices [B, ...] and the score [B] of the best structure.

        The primary scores may be float64 beside other tensors in float32.
        """

    def compute_hessian_vector_product(self, problem: Problem, directions: Scores) -> Scores:
        """Multiply the Hessian of each sentence's log Z by `directions`. Both are shaped like the marginals."""
        raise NotImplementedError

    def decode_topk(self, problem: Problem, k: int) -> tuple[Tensor, Tensor]:
        """Return the choices [B, k, ...] and the scores [B, k] of the k best structures; -inf where there are fewer."""
        raise NotImplementedError

    def sample(self, problem: Problem, k: int, generator: torch.Generator | None) -> Tensor:
        """Return the choices [B, k, ...] of independent samples."""
        raise NotImplementedError

    def compute_table(self, problem: Problem, table: Table) -> Tensor:
        """Compute a table of logarithms shaped like the primary scores. The scores and the table are float64."""
        raise NotImplementedError

    def compute_table_gradients(self, problem: Problem, table: Table, values: Tensor, upstream: Tensor) -> Scores:
        """Return each sentence's gradient of the table's `values`, weighted by `upstream`."""
        raise NotImplementedError

    def add_costs(self, problem: Problem, y: Tensor, cost: float) -> Tensor:
        """Return the primary scores in float64, plus `cost` in each cell that the structures `y` do not use."""
        raise NotImplementedError

    def apply_target(
        self, problem: Problem, y: Tensor, normalizers: Tensor | None, gradients: Scores, predicted: Tensor | None
    ) -> Tensor:
        """Check and score the int64 structures `y`, and complete `gradients` in place.

        | `normalizers` | `predicted` | Result [B] | `gradients` on entry | On return |
        | None | None | score(y), in float64 | from `allocate_counts` | parts(y) |
        | log Z | None | the loss | the marginals | marginals - parts(y) |
        | the best scores | the best structures | the loss | from `allocate_counts` | parts(predicted) - parts(y) |

        An invalid y scores -inf, and has a zero gradient. A loss is `max(normalizer - score(y), 0)` in the dtype of the
        scores. It is inf, with a zero gradient, if y scores -inf or a finite normalizer is beyond
        `MAX_SCORE_MAGNITUDE`. `gradients` may be empty.
        """
        raise NotImplementedError

    def allocate_counts(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        """Allocate a gradient in which `apply_target` will count parts. By default it is left for that to clear."""
        return like.new_empty(shape)

    # Queries that follow from the primitives

    def compute_loss(self, problem: Problem, y: Tensor, cost: float | None, with_gradients: bool) -> Result:
        """Compute the loss of the structures `y`.

        If `cost` is None, it is log Z - score(y). Otherwise it is max{z} (score(z) + cost * hamming(z, y)) - score(y).
        """
        predicted = None
        if cost is None:
            normalizers, gradients = self.compute_log_partition(problem, len(problem.scores) * with_gradients)
        else:
            choices, normalizers = self.decode_with_cost(problem, y, cost) if cost else self.decode(problem)
            gradients = []
            if with_gradients:
                predicted = convert_choices(problem, choices, may_have_gaps=True)
                gradients = self._allocate_gradients(problem)
        return Result(self.apply_target(problem, y, normalizers, gradients, predicted), gradients)

    def compute_score(self, problem: Problem, y: Tensor, with_gradients: bool) -> Result:
        """Compute the score of the structures `y`: -inf for one that is invalid."""
        gradients = self._allocate_gradients(problem) if with_gradients else []
        return Result(self.apply_target(problem, y, None, gradients, None), gradients)

    def decode_with_cost(self, problem: Problem, y: Tensor, cost: float) -> tuple[Tensor, Tensor]:
        """Decode after `add_costs`."""
        return self.decode(problem.with_scores([self.add_costs(problem, y, cost), *problem.scores[1:]]))

    def decode_labels(self, problem: Problem, y: Tensor | None, cost: float) -> tuple[Tensor, Tensor]:
        """Return the best label [cells, 1] of each cell of a labelled problem, and its score [cells].

        If `y` is given, that is after `add_costs`.
        """
        if y is not None:
            problem = problem.with_scores([self.add_costs(problem, y, cost), *problem.scores[1:]])
        return self.decode(build_label_problem(problem, self.skips_ignored_cells))

    def compute_entropy(self, problem: Problem, with_gradients: bool) -> Result:
        """Compute log Z - E[score] from scores in float64. Its gradient is minus the Hessian times the scores."""
        dtype = problem.primary_scores.dtype
        problem = problem.with_scores(cast_scores(problem.scores, get_accumulation_dtype(problem.primary_scores)))
        log_z, marginals = self.compute_log_partition(problem, len(problem.scores))
        entropy = self.compute_entropy_from_marginals(problem, log_z, marginals)
        if not with_gradients:
            return Result(entropy, [])
        pairs = zip(filter_none(problem.scores), filter_none(marginals), strict=True)
        directions = restore_none(marginals, [scores.neg().where(marginal != 0, 0) for scores, marginal in pairs])
        return Result(entropy, cast_scores(self.compute_hessian_vector_product(problem, directions), dtype))

    def compute_entropy_from_marginals(self, problem: Problem, log_z: Tensor, marginals: Scores) -> Tensor:
        """Return max(log Z - E[score], 0) as [B]. It is NaN if `log_z` is beyond `MAX_SCORE_MAGNITUDE`."""
        entropy = (log_z - compute_expected_score(marginals, problem.scores)).clamp_(min=0)
        return entropy.masked_fill_(is_imprecise(log_z), nan)

    def attach_labels(self, choices: Tensor, labels: Tensor, choice_axis: int | None) -> Tensor:
        """Pair the unlabelled `choices` [B, ...] with the best `labels` [B, N+1 or K, N+1] of the cells they choose."""
        if choice_axis is not None:
            labels = labels.gather(choice_axis, choices.clamp(min=0).unsqueeze(choice_axis)).squeeze(choice_axis)
        return stack_labels(choices, labels)

    def scale_rows(self, rows: Tensor, weights: Tensor, is_valid: Tensor | None) -> Tensor:
        """Multiply `rows` [R, ...] by `weights` [R], possibly in place. A weight of 0 also clears a NaN.

        Rows that `is_valid` [R] excludes are zero already.
        """
        return require_tensor(self.weight_gradients([rows], [False], weights, 1)[0])

    def reduce_values(self, values: Tensor, reduction: BatchReduction, dtype: torch.dtype) -> Tensor:
        """Return the function `reduce_batch` of this engine's `values` [B], as a new tensor of `dtype`."""
        return reduce_batch(values, reduction).to(dtype, copy=reduction == "none")

    def weight_gradients(self, gradients: Scores, shared: Sequence[bool], weights: Tensor, divisor: int) -> Scores:
        """Do what the function `weight_gradients` does, possibly overwriting `gradients`."""
        return weight_gradients(gradients, shared, weights, divisor)

    def _allocate_gradients(self, problem: Problem) -> Scores:
        """Allocate each sentence's part counts for each score tensor."""
        batch_size = problem.primary_scores.shape[0]
        return [
            None
            if tensor is None
            else self.allocate_counts(tensor, (batch_size, *tensor.shape) if is_shared else tensor.shape)
            for tensor, is_shared in zip(problem.scores, problem.recurrence.shared(problem.scores), strict=True)
        ]


def reduce_batch(values: Tensor, reduction: BatchReduction) -> Tensor:
    """Reduce `values` [B]. The mean of an empty batch is 0."""
    if reduction == "none":
        return values
    return values.mean() if reduction == "mean" and values.shape[0] else values.sum()


def weight_gradients(gradients: Scores, shared: Sequence[bool], weights: Tensor, divisor: int) -> Scores:
    """Multiply each sentence's gradients [B, ...] by `weights / divisor`, and sum the `shared` ones over the batch.

    `weights` is [B] or a scalar. A sentence of weight 0 contributes 0, even if its gradient is NaN.
    """
    weights = weights.to(require_tensor(gradients[0]).dtype) / divisor
    is_unused, results = weights == 0, []
    for gradient, is_shared in zip(gradients, shared, strict=True):
        if gradient is not None:
            gradient = gradient.masked_fill(unsqueeze_like(is_unused, gradient) & gradient.isnan(), 0)
            gradient = gradient * unsqueeze_like(weights, gradient)
            gradient = gradient.sum(0) if is_shared else gradient
        results.append(gradient)
    return results


def compute_expected_score(marginals: Scores, scores: Scores) -> Tensor:
    """Return the sum [B] of the finite `scores`, weighted by each sentence's `marginals`."""
    terms = [
        (marginal * tensor.nan_to_num(0, 0, 0)).flatten(1).sum(1)
        for marginal, tensor in zip(marginals, scores, strict=True)
        if marginal is not None and tensor is not None
    ]
    return sum(terms[1:], terms[0])


def is_imprecise(totals: Tensor) -> Tensor:
    """Return which `totals` are finite, but so large that they no longer resolve the scores of ordinary parts."""
    return totals.nan_to_num(0, 0, 0).abs_() > MAX_SCORE_MAGNITUDE


def compress_huge_penalties(problem: Problem) -> Problem:
    """Replace finite scores below `-MAX_SCORE_MAGNITUDE`, such as `finfo.min`, by a penalty that float64 sums resolve.

    That leaves the best structures and the marginals as they are, even if every structure has such a part.
    """
    scores = [
        tensor.detach().masked_fill((tensor < -MAX_SCORE_MAGNITUDE) & (tensor > -inf), -(2.0**30))
        for tensor in filter_none(problem.scores)
    ]
    return problem.with_scores(restore_none(problem.scores, scores))
