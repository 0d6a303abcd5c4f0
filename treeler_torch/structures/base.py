"""The queries that every structure answers."""

from math import inf, nan
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from treeler_torch.dp.engine import compute_expected_score, is_imprecise
from treeler_torch.dp.problem import Scores, filter_none, get_accumulation_dtype, require_tensor, restore_none
from treeler_torch.dp.semirings import Semiring
from treeler_torch.dp.tracing import is_capturing, needs_grad
from treeler_torch.structures.checks import check_mask, check_shape, check_tensor
from treeler_torch.structures.divergences import align_scores, build_conflict_scores, clamp_rounding_error
from treeler_torch.structures.factorization import Factorization
from treeler_torch.structures.offloading import offload_to_host
from treeler_torch.structures.parts import count_parts, sum_part_scores
from treeler_torch.structures.value_checks import raise_if_any


class TopK(NamedTuple):
    structures: Tensor  # [B, k, ...]: -100 throughout where not valid
    scores: Tensor  # [B, k]: descending, -inf where not valid
    valid: Tensor  # [B, k]


class Structure[Parts: Any](Factorization[Parts]):
    """A batch of distributions p(y) ∝ exp(score(y)), where a structure's score is the sum over its parts.

    A subclass defines the members of `Factorization`, and passes its score tensors here as a named tuple. Nothing is
    computed until a query asks, and nothing is cached. For `torch.compile`, annotate other attributes on the class.
    """

    # Sums

    @offload_to_host
    def log_partition(self) -> Tensor:
        """Compute log Z [B]: 0 for an empty sentence, -inf if no structure is valid."""
        return self._create_inference().compute_log_partition(self.dtype)

    @offload_to_host
    def marginals(self) -> Tensor:
        """Compute the probability of each part of the first score tensor, shaped like it."""
        return self.log_partition_and_marginals()[1]

    @offload_to_host
    def log_partition_and_marginals(self) -> tuple[Tensor, Tensor]:
        """Compute `log_partition()` and `marginals()` in one pass."""
        log_z, marginals = self._compute_marginals(primary_only=True)
        return log_z.to(self.dtype), require_tensor(marginals[0]).to(self.dtype)

    @offload_to_host
    def log_marginals(self) -> Tensor:
        """Compute the logs of `marginals()`, accurately even where those underflow. Only impossible parts are -inf."""
        return self._compute_log_marginals().to(self.dtype)

    @offload_to_host
    def part_marginals(self) -> Parts:
        """Compute the expected count of every part, shaped like the scores: a shared tensor's summed over the batch."""
        return self._sum_to_score_shapes(self._compute_marginals()[1])

    def inside(self, semiring: Semiring) -> Tensor:
        """Compute the ⊕ over all structures of the ⊗ of their parts, [B, S], in any semiring, on the torch engine."""
        return self._create_inference().inside(semiring).to(self.dtype)

    @offload_to_host
    def entropy(self) -> Tensor:
        """Compute the entropy [B]: 0 if no structure is valid."""
        return self._create_inference().compute_entropy(self.dtype)

    @offload_to_host
    def cross_entropy(self, other: Self) -> Tensor:
        """Compute -E[log other(y)] for y drawn from this distribution, [B]. The two may be of different orders."""
        return self._compute_divergence(other, is_relative=False)

    @offload_to_host
    def kl(self, other: Self) -> Tensor:
        """Compute KL(self || other), [B]. The two may be of different orders."""
        return self._compute_divergence(other, is_relative=True)

    # Structures

    @offload_to_host
    def max(self) -> Tensor:
        """Compute the best score [B]. Its gradient is the parts of `argmax()`."""
        choices, scores = self._create_inference().decode()
        return self._rescore_choices(scores, choices)

    @offload_to_host
    def argmax(self) -> Tensor:
        """Find the best structure [B, ...]: -100 in padding, and throughout if none is valid or a score is NaN."""
        inference = self._create_inference()
        return self.decode_choices(inference.decode()[0], inference.problem)

    @offload_to_host
    def topk(self, k: int) -> TopK:
        """Find the k best structures, all different."""
        inference = self._create_inference()
        choices, scores = inference.decode_topk(_check_count(k))
        if needs_grad(self.scores):
            scores = torch.stack([self._rescore_choices(scores[:, rank], choices[:, rank]) for rank in range(k)], 1)
        return TopK(self.decode_choices(choices, inference.problem), scores.to(self.dtype), scores.isfinite())

    @offload_to_host
    def sample(self, k: int = 1, generator: torch.Generator | None = None) -> Tensor:
        """Draw k independent structures [B, k, ...] for each sentence."""
        with torch.no_grad():
            inference = self._create_inference()
            return self.decode_choices(inference.sample(_check_count(k), generator), inference.problem)

    @offload_to_host
    def min_risk(self) -> Tensor:
        """Find the structure [B, ...] with the least expected Hamming distance, over the first tensor's parts.

        It uses no part whose probability is 0, such as one that a large negative score masks.
        """
        with torch.no_grad():
            all_marginals = self._compute_marginals()[1]
            primary, others = require_tensor(all_marginals[0]), all_marginals[1:]
            gains: list[Tensor | None] = [(primary - 0.5).masked_fill(primary == 0, -inf)]
            for scores, marginals in zip(self.scores[1:], others, strict=True):
                counts = None if scores is None else require_tensor(marginals).nan_to_num(0).sum_to_size(scores.shape)
                gains.append(None if counts is None else torch.zeros_like(scores).masked_fill(counts == 0, -inf))
            return self._with_scores(*gains).argmax()

    # Given structures

    @offload_to_host
    def parts(self, y: Tensor) -> Parts:
        """Count how often y has each part, shaped like the scores."""
        return self._sum_to_score_shapes(count_parts(self._get_indexed_problem(), self.locate(self._check_range(y))))

    @offload_to_host
    def score(self, y: Tensor) -> Tensor:
        """Compute the score [B] of y, or [B, k] if y has a k axis as `sample` and `topk` give it; -inf if not valid."""
        check_tensor("y", y)
        if self._has_k_axis(y):
            return self._score_k_axis(y)
        y = self._convert_target(y)
        scores = self.align_with_target(y).compute_fused_score(y, self.dtype)
        if scores is None:
            return self.compute_reference_score(y).to(self.dtype)
        if self.validate and not is_capturing(y) and -inf in scores.tolist():
            self._check_range(y)
        return scores

    @offload_to_host
    def log_prob(self, y: Tensor) -> Tensor:
        """Compute log p(y): [B], or [B, k] if y has a k axis.

        If y is a bool tensor of allowed parts, shaped like the first argument, it is the log-probability that a
        structure uses no others.
        """
        check_tensor("y", y)
        if y.dtype is not torch.bool and self._has_k_axis(y):
            exact = self.precise()
            scores, log_z = exact.score(y), exact.log_partition()[:, None]
        else:
            aligned = self.align_with_target(y)
            if (losses := aligned.compute_fused_loss(y, None, "none", allow_invalid=True)) is not None:
                return -losses
            exact = aligned.precise()
            scores = exact.restrict(y).log_partition() if y.dtype is torch.bool else exact.score(y)
            log_z = exact.log_partition()
        log_probabilities = (-clamp_rounding_error(log_z - scores)).masked_fill(is_imprecise(log_z.detach()), nan)
        return log_probabilities.where(scores != -inf, -inf).to(self.dtype)

    @offload_to_host
    def probability(self, parts: Tensor) -> Tensor:
        """Compute the probability [B] that a structure has all the parts marked in a bool tensor."""
        return self.log_prob(self.consistent_with(parts)).exp()

    def consistent_with(self, parts: Tensor) -> Tensor:
        """Return the allowed parts, shaped like the first argument, of the structures that have all the marked `parts`.

        `parts` is a bool tensor shaped like the first argument. If it lacks the label axis, any label will do. Marks
        in ignored cells, such as padding, are ignored.
        """
        shape, is_valid = self.scores[0].shape, self.get_valid_mask()
        check_mask("parts", parts, *((shape, is_valid.shape) if self.labelled else (shape,)))
        parts = parts.to(self.device)
        if not self.labelled:
            return ~self.get_conflict_mask(parts & is_valid)
        if parts.shape == is_valid.shape:
            return ~self.get_conflict_mask(parts & is_valid)[..., None].expand(shape)
        parts = parts & is_valid[..., None]
        return ~(self.get_conflict_mask(parts.any(-1))[..., None] | (parts.sum(-1, keepdim=True) > parts))

    # Related distributions

    def with_scores(self, *scores: Tensor | None) -> Self:
        """Return the same sentences under other scores of the same shapes. Those not given, and the dtype, stay."""
        for name, old, new in zip(self.scores._fields, self.scores, scores, strict=False):
            if (old is None) != (new is None):
                raise ValueError(f"with_scores cannot add or remove {name}")
            check_shape(name, new, () if old is None else old.shape)
        return self._with_scores(*scores)

    def with_temperature(self, temperature: float | Tensor) -> Self:
        """Return the distribution with every score divided by a positive number or scalar tensor.

        Forbidden parts and ignored cells add nothing to the gradient of a tensor.
        """
        if not isinstance(temperature, Tensor):
            if not 0 < temperature < inf:
                raise ValueError(f"temperature must be positive and finite, not {temperature}")
            return self._with_scores(*restore_none(self.scores, [s / temperature for s in filter_none(self.scores)]))
        check_shape("temperature", temperature, (), (1,))
        divisor = temperature.reshape(())
        if self.validate:
            divisor = raise_if_any(divisor, ~(divisor > 0).view(1, 1), "temperature must be positive")
        scaled = [(s.nan_to_num(0, 0, 0) / divisor).where(s.isfinite(), s) for s in filter_none(self.scores)]
        return self._with_scores(*restore_none(self.scores, scaled))

    def detach(self) -> Self:
        """Return the same distribution, with its scores detached from the autograd graph."""
        return self._with_scores(*restore_none(self.scores, map(Tensor.detach, filter_none(self.scores))))

    def restrict(self, allowed: Tensor) -> Self:
        """Return the distribution over structures with only `allowed` parts: bool, shaped like the first argument."""
        check_mask("the allowed parts", allowed, self.scores[0].shape)
        return self._with_scores(self.scores[0].where(allowed.to(self.device), -inf))

    def precise(self) -> Self:
        """Return the same distribution with its results in float64, for differences of large, nearly equal numbers."""
        return self._copy_with(dtype=get_accumulation_dtype(self.scores[0]))

    def _compute_marginals(self, primary_only: bool = False) -> tuple[Tensor, Scores]:
        """Return log Z [B] in float64, and each sentence's marginals for each score tensor."""
        return self._create_inference().compute_marginals(primary_only)

    def _compute_log_marginals(self) -> Tensor:
        return self._create_inference().compute_log_marginals()

    def _sum_to_score_shapes(self, tensors: Scores) -> Parts:
        """Convert each sentence's counts to a named tuple shaped like the scores."""
        parts = (
            None if scores is None else require_tensor(tensor).sum_to_size(scores.shape).to(self.dtype)
            for tensor, scores in zip(tensors, self.scores, strict=True)
        )
        return type(self.scores)(*parts)

    def _rescore_choices(self, scores: Tensor, choices: Tensor) -> Tensor:
        """Return an engine's `scores` [B] of its `choices` [B, ...], recomputed under autograd if that is recording."""
        if not needs_grad(self.scores):
            return scores.to(self.dtype)
        y = self.decode_choices(choices, self.problem())
        recomputed = self.compute_fused_score(y, scores.dtype)
        if recomputed is None:
            recomputed = sum_part_scores(self._get_indexed_problem(), self.locate(y))
        return recomputed.where(scores > -inf, scores).to(self.dtype)

    def _has_k_axis(self, y: Tensor) -> bool:
        shape = self.shape()
        return y.dim() == len(shape) + 1 and y.shape[0] == shape[0] and y.shape[2:] == shape[1:] and y.shape[1] > 0

    def _score_k_axis(self, y: Tensor) -> Tensor:
        """Score structures [B, k, ...]. Those that `topk` and `sample` fill with -100 score -inf, and do not raise."""
        unchecked, word_counts = self._copy_with(validate=False), self.words()
        columns = [
            unchecked.score(column).where(self.align_with_target(column).words() == word_counts, -inf)
            for column in y.unbind(1)
        ]
        return torch.stack(columns, 1)

    def _get_comparable_scores(self, other: Self) -> Scores:
        """Return the scores that another distribution gives to this one's parts."""
        if type(other) is not type(self):
            raise TypeError(f"cannot compare a {type(self).__name__} with a {type(other).__name__}")
        check_shape("the other distribution's scores", other.scores[0], self.scores[0].shape)
        if not self.validate:
            return other.scores
        is_different = (self.get_valid_mask() != other.get_valid_mask()).flatten(1)
        reason = "its length or mask differs between the two distributions"
        return [raise_if_any(other.scores[0], is_different, reason), *other.scores[1:]]

    def _compute_divergence(self, other: Self, is_relative: bool) -> Tensor:
        """Compute the cross-entropy [B], or with `is_relative` the KL divergence."""
        other_scores = self._get_comparable_scores(other)
        exact = self._with_scores(*align_scores(self.scores, other_scores))
        log_z, marginals = exact._compute_marginals()
        other_log_z = other.precise().log_partition()
        divergence = other_log_z - compute_expected_score(marginals, other_scores)
        if is_relative:
            divergence = divergence - log_z + compute_expected_score(marginals, exact.scores)
        divergence = clamp_rounding_error(divergence)
        divergence = divergence.masked_fill(is_imprecise(log_z.detach()) | is_imprecise(other_log_z.detach()), nan)
        # Marginals can underflow, so `max` decides whether this allows a structure that the other forbids.
        if conflicts := build_conflict_scores(exact.scores, other_scores):
            with torch.no_grad():
                is_unbounded = exact._with_scores(*conflicts).max() > 0
            divergence = divergence.masked_fill(is_unbounded & ~(log_z + other_log_z).isnan(), inf)
        return divergence.where(log_z != -inf, 0).to(torch.promote_types(self.dtype, other.dtype))


def _check_count(k: int) -> int:
    """Return `k`, which must be a positive integer."""
    if isinstance(k, (tuple, list, float)):
        raise TypeError(f"k must be an integer, not {k!r}")
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return k
