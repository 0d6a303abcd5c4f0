"""Three losses for any structure. Each is a total over all structures, minus the score of the target.

The target `y` is a batch of structures or, for partial annotation, a bool tensor of the allowed parts, shaped like the
structure's first argument. `reduction` is "mean" over sentences, "token_mean", "sum", or "none" for a tensor [B].
`weights` [B] multiply the sentences' losses before that, and do not change what a mean divides by.
"""

from math import inf
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from treeler_torch.dp.engine import BatchReduction, is_imprecise, reduce_batch
from treeler_torch.dp.inference import Inference
from treeler_torch.dp.problem import get_accumulation_dtype
from treeler_torch.dp.tracing import is_readable
from treeler_torch.structures import Chain, Multiclass, Structure
from treeler_torch.structures.chain_messages import ChainMessages
from treeler_torch.structures.checks import check_shape, check_tensor
from treeler_torch.structures.divergences import clamp_rounding_error
from treeler_torch.structures.factorization import IMPRECISE_SCORES
from treeler_torch.structures.offloading import offload_to_host
from treeler_torch.structures.value_checks import raise_if_any

__all__ = ["crf_loss", "hinge_loss", "perceptron_loss"]

Reduction = Literal["mean", "token_mean", "sum", "none"]
_REDUCTIONS = get_args(Reduction)


def crf_loss(
    structure: Structure[Any],
    y: Tensor,
    reduction: Reduction = "mean",
    *,
    weights: Tensor | None = None,
    cost: float | Tensor = 0.0,
) -> Tensor:
    """Compute the negative log-likelihood of y.

    For a `Chain`, `weights` may be [B, N]: a word's weight multiplies -log p(its tag | the earlier tags).

    With a `cost`, as for `hinge_loss`, it is the softmax-margin loss: log Σ exp(score(z) + cost(y, z)) - score(y).
    """
    _check_arguments(structure, y, cost, reduction)
    return _compute_loss(structure, y, False, cost, reduction, weights)


def perceptron_loss(
    structure: Structure[Any], y: Tensor, reduction: Reduction = "mean", *, weights: Tensor | None = None
) -> Tensor:
    """Compute the best score minus that of y. Its gradient is the perceptron's update, even at a tie."""
    return hinge_loss(structure, y, 0.0, reduction, weights=weights)


def hinge_loss(
    structure: Structure[Any],
    y: Tensor,
    cost: float | Tensor = 1.0,
    reduction: Reduction = "mean",
    *,
    weights: Tensor | None = None,
) -> Tensor:
    """Compute max (score(z) + cost(y, z)) - score(y) over the structures z.

    A number is the cost of each tag, arc, span or segment that y lacks. For a `Chain` or a `Multiclass`, `cost` may be
    a matrix [L, L], indexed by the gold and the predicted label.
    """
    _check_arguments(structure, y, cost, reduction)
    return _compute_loss(structure, y, True, cost, reduction, weights)


def _check_arguments(structure: Structure[Any], y: Tensor, cost: float | Tensor, reduction: Reduction) -> None:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be one of {', '.join(_REDUCTIONS)}, not {reduction!r}")
    if not isinstance(structure, Structure):
        raise TypeError(f"a loss takes a structure, such as Chain(emissions), not a {type(structure).__name__}")
    check_tensor("the target", y)
    if y.dtype is torch.bool:
        check_shape("the allowed parts", y, structure.scores[0].shape)
    if isinstance(cost, Tensor) and cost.dim():
        if not isinstance(structure, Chain | Multiclass) or y.dtype is torch.bool:
            raise ValueError("a cost matrix needs a Chain or a Multiclass, and gold labels rather than a bool mask")
        check_shape("cost", cost, (structure.scores[0].shape[-1],) * 2)
    elif (not isinstance(cost, Tensor) or is_readable(cost)) and not 0 <= cost < inf:
        raise ValueError(f"cost must be finite, and 0 or more, not {cost}")


@offload_to_host
def _compute_loss(
    structure: Structure[Any],
    y: Tensor,
    uses_max: bool,
    cost: float | Tensor,
    reduction: Reduction,
    weights: Tensor | None,
) -> Tensor:
    """Compute the loss whose normalizer is the best score if `uses_max`, and log Z otherwise."""
    structure, dtype = structure.align_with_target(y), structure.dtype
    word_weights = (
        weights if isinstance(weights, Tensor) and isinstance(structure, Chain) and weights.dim() == 2 else None
    )
    has_cost_tensor = isinstance(cost, Tensor)
    # The kernels' autograd node reduces the batch too, unless something is done to each sentence's loss first.
    early_reduction: BatchReduction = "none"
    if weights is None and not has_cost_tensor and reduction != "token_mean":
        early_reduction = reduction

    losses = None
    if word_weights is not None:
        losses, weights = _compute_word_weighted_losses(structure, y, uses_max, cost, word_weights), None
    elif not isinstance(cost, Tensor) and (uses_max or not cost):
        losses = structure.compute_fused_loss(y, float(cost) if uses_max else None, early_reduction)
    if losses is None:
        gold_costs = None
        if has_cost_tensor or cost:
            structure, gold_costs = _add_costs(structure, y, cost)
            losses = structure.compute_fused_loss(y, 0.0 if uses_max else None, early_reduction)
        if losses is None:
            losses = reduce_batch(_compute_reference_losses(structure.precise(), y, uses_max), early_reduction)
        losses = losses if gold_costs is None else losses + (gold_costs.sum(1) if gold_costs.dim() > 1 else gold_costs)

    if weights is not None:
        check_shape("weights", weights, losses.shape)
        weights = weights.to(losses.device)
        losses = weights * losses.masked_fill((weights == 0) & ~losses.isfinite(), 0)
    if reduction == "token_mean":
        losses = losses.sum() / structure.words().sum().clamp(min=1)
    elif early_reduction == "none":
        losses = reduce_batch(losses, reduction)
    return losses if losses.dtype is dtype else losses.to(dtype)


def _add_costs(structure: Structure[Any], y: Tensor, cost: float | Tensor) -> tuple[Structure[Any], Tensor | None]:
    """Return the cost-augmented structure in float64, and for a cost matrix the cost of each gold label itself."""
    scores = structure.scores[0].to(get_accumulation_dtype(structure.scores[0]))
    gold_costs = None
    if isinstance(cost, Tensor) and cost.dim():
        cost, labels = cost.to(scores), y.to(scores.device, torch.int64).clamp(0, len(cost) - 1)
        check_shape("the structures", y, structure.shape())
        costs, gold_costs = cost[labels], cost.diagonal()[labels]
        if isinstance(structure, Chain):
            gold_costs = gold_costs.where(structure.mask, 0)
    else:
        is_wrong = ~y.to(scores.device) if y.dtype is torch.bool else structure.parts(y)[0] == 0
        costs = is_wrong.to(scores.dtype) * cost
    return structure.with_scores(scores + costs).precise(), gold_costs


def _compute_word_weighted_losses(
    chain: Structure[Any], y: Tensor, uses_max: bool, cost: float | Tensor, weights: Tensor
) -> Tensor:
    """Compute Σ weights[i] · -log p(y[i] | earlier tags) for each sentence, [B]."""
    if uses_max or y.dtype is torch.bool:
        raise ValueError("weights of shape [B, N] need crf_loss, and gold tags rather than a bool mask")
    check_shape("weights", weights, chain.shape())
    gold_scores, gold_costs = chain.detach().precise().score(y), None
    if chain.validate:
        gold_scores = chain.validate_gold_score(y, gold_scores)
    if isinstance(cost, Tensor) or cost:
        chain, gold_costs = _add_costs(chain, y, cost)
    messages = ChainMessages(Inference(chain.problem(), chain.backend))
    losses = -messages.compute_conditional_log_probabilities(y.to(chain.device, torch.int64))
    losses = losses if gold_costs is None else losses + gold_costs
    weights = weights.to(chain.device).where(messages.mask, 0)
    losses = (weights * losses.masked_fill((weights == 0) & ~losses.isfinite(), 0)).sum(1)
    return losses.masked_fill(gold_scores.isneginf(), inf)


def _compute_reference_losses(structure: Structure[Any], y: Tensor, uses_max: bool) -> Tensor:
    """Compute the losses [B] from the structure's own queries. This serves every engine, and partial annotation."""
    normalize = type(structure).max if uses_max else type(structure).log_partition
    gold_scores = normalize(structure.restrict(y)) if y.dtype is torch.bool else structure.score(y)
    normalizers = normalize(structure)
    has_lost_precision = is_imprecise(normalizers.detach())
    if structure.validate:
        gold_scores = structure.validate_gold_score(y, gold_scores)
        normalizers = raise_if_any(normalizers, has_lost_precision[:, None], IMPRECISE_SCORES)
    return clamp_rounding_error(normalizers - gold_scores).masked_fill(gold_scores.isneginf() | has_lost_precision, inf)
