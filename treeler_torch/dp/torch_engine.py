"""The engine for any recurrence on any device: it runs `Recurrence.inside`, and autograd finds the parts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf, nan

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine import Engine, Query, Result, compress_huge_penalties, is_imprecise
from treeler_torch.dp.log_tables import Table, compute_arc_log_marginals, scan_chain
from treeler_torch.dp.problem import (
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
from treeler_torch.dp.recurrences.matrix_tree import MatrixTree, sample_by_conditioning
from treeler_torch.dp.semirings import LogSemiring, MaxSemiring, SamplingSemiring, Semiring, TopKSemiring
from treeler_torch.dp.tracing import isolate_autograd


class TorchEngine(Engine):
    """The reference engine. It launches operations for each position or width, so it is slow on short inputs."""

    def get_unsupported_reason(self, recurrence: Recurrence, device: torch.device, query: Query) -> str | None:
        if query == "target":
            return "it scores targets through the structure's own definition"
        if isinstance(recurrence, MatrixTree) and query in ("decode", "topk"):
            return "no semiring finds the best non-projective tree"
        return None

    def compute_log_partition(self, problem: Problem, marginal_tensor_count: int) -> Result:
        if not marginal_tensor_count:
            with torch.no_grad():
                return Result(_run_inside(problem.with_scores(problem.per_sentence()), LogSemiring())[:, 0], [])
        with _record_totals(problem, LogSemiring()) as (log_z, recorded, outputs):
            marginals = _compute_gradients([outputs], [(outputs != -inf).to(outputs.dtype)], recorded.scores)
        # The gradient of the matrix-tree's elimination subtracts, so a marginal near 0 can come out below it.
        marginals = [None if marginal is None else marginal.clamp(min=0).contiguous() for marginal in marginals]
        return Result(log_z[:, 0], cast_scores(marginals, problem.primary_scores.dtype))

    def compute_hessian_vector_product(self, problem: Problem, directions: Scores) -> Scores:
        """Unlike the other engines' products, this one is differentiable if autograd is recording."""
        is_differentiable = torch.is_grad_enabled()
        with _record_gradients(problem, keep_history=is_differentiable) as recorded:
            log_z = _run_inside(recorded, LogSemiring())[:, 0]
            if log_z.is_cpu and is_imprecise(log_z.detach()).any():
                compressed_scores = filter_none(compress_huge_penalties(recorded).scores)
                for tensor, compressed in zip(filter_none(recorded.scores), compressed_scores, strict=True):
                    tensor.detach().copy_(compressed)  # `tensor` is a copy, and keeps its history
                log_z = _run_inside(recorded, LogSemiring())[:, 0]
            marginals = _compute_gradients(
                [log_z], [(log_z != -inf).to(log_z.dtype)], recorded.scores, create_graph=True
            )
            vectors = [direction.to(log_z.dtype, copy=True) for direction in filter_none(directions)]
            products = _compute_gradients(filter_none(marginals), vectors, recorded.scores, is_differentiable)
        return cast_scores(products, problem.primary_scores.dtype)

    def decode(self, problem: Problem) -> tuple[Tensor, Tensor]:
        with _record_totals(problem, MaxSemiring()) as (scores, recorded, outputs):
            return _backtrack_choices(recorded, outputs[:, 0]), scores[:, 0]

    def decode_topk(self, problem: Problem, k: int) -> tuple[Tensor, Tensor]:
        with _record_totals(problem, TopKSemiring(k)) as (scores, recorded, outputs):
            scores, outputs = _sort_scores(scores), _sort_scores(outputs)
            return torch.stack([_backtrack_choices(recorded, column) for column in outputs.T], 1), scores

    def sample(self, problem: Problem, k: int, generator: torch.Generator | None) -> Tensor:
        if isinstance(problem.recurrence, MatrixTree):
            batch_size = len(problem.primary_scores)
            copies = problem.select(torch.arange(batch_size * k, device=problem.primary_scores.device) // k)
            return sample_by_conditioning(self.compute_log_partition, copies, generator).unflatten(0, (batch_size, k))
        with _record_totals(problem, SamplingSemiring(generator)) as (_, recorded, outputs):
            return torch.stack([_backtrack_choices(recorded, outputs[:, 0]) for _ in range(k)], 1)

    def compute_table(self, problem: Problem, table: Table) -> Tensor:
        if define_table := _find_table_definition(problem, table):
            with torch.no_grad():
                return define_table(problem.with_scores(problem.per_sentence()))
        return require_tensor(self.compute_log_partition(problem, 1).gradients[0]).log()

    def compute_table_gradients(self, problem: Problem, table: Table, values: Tensor, upstream: Tensor) -> Scores:
        if define_table := _find_table_definition(problem, table):
            with _record_gradients(problem) as recorded:
                return _compute_gradients([define_table(recorded)], [upstream.clone()], recorded.scores)
        directions = [None if tensor is None else torch.zeros_like(tensor) for tensor in problem.per_sentence()[1:]]
        direction = (upstream / values.exp()).where(values != -inf, 0)
        return self.compute_hessian_vector_product(problem, [direction, *directions])


ENGINE = TorchEngine()


def lift_scores(semiring: Semiring, scores: Scores) -> list[Tensor | None]:
    """Convert scores to values [..., S] of the semiring, in the accumulation dtype."""
    return [None if tensor is None else semiring.lift(tensor.to(get_accumulation_dtype(tensor))) for tensor in scores]


def _find_table_definition(problem: Problem, table: Table) -> Callable[[Problem], Tensor] | None:
    """Return the function that computes `table` in log space. Without one, log-marginals are logs of marginals."""
    if table != "log_marginals":
        return lambda problem: scan_chain(problem, table == "backward_messages")[:, :, 0]
    return compute_arc_log_marginals if isinstance(problem.recurrence, MatrixTree) else None


def _run_inside(problem: Problem, semiring: Semiring) -> Tensor:
    """Run the recurrence on scores that all have a batch axis. The result is [B, S]."""
    return problem.recurrence.inside(semiring, lift_scores(semiring, problem.scores), problem.layout)


@contextmanager
def _record_gradients(problem: Problem, keep_history: bool = False) -> Iterator[Problem]:
    """Enable autograd whatever the caller's mode, and yield the problem with per-sentence scores that require grad.

    Its tensors are copies, since tensors created under `inference_mode` cannot be saved for a backward pass.
    """
    dtype = get_accumulation_dtype(problem.primary_scores)
    with torch.inference_mode(False), torch.enable_grad(), isolate_autograd():
        scores = [
            (tensor if keep_history else tensor.detach()).to(dtype, copy=True).requires_grad_()
            for tensor in filter_none(problem.per_sentence())
        ]
        yield Problem(problem.recurrence, restore_none(problem.scores, scores), [t.clone() for t in problem.layout])


@contextmanager
def _record_totals(problem: Problem, semiring: Semiring) -> Iterator[tuple[Tensor, Problem, Tensor]]:
    """Yield the totals [B, S], and a recorded problem with outputs [B, S] whose gradient gives the parts.

    The outputs are the totals, unless those lost precision on the CPU: then the huge penalties are compressed.
    """
    with _record_gradients(problem) as recorded:
        totals = outputs = _run_inside(recorded, semiring)
        if totals.is_cpu and is_imprecise(totals.detach().amax(1)).any():
            recorded = compress_huge_penalties(recorded)
            for tensor in filter_none(recorded.scores):
                tensor.requires_grad_()
            outputs = _run_inside(recorded, semiring)
        yield totals.detach(), recorded, outputs


def _sort_scores(scores: Tensor) -> Tensor:
    """Sort `scores` [B, k] in descending order. A sentence with a NaN has only NaN."""
    scores = scores.sort(dim=1, descending=True, stable=True).values
    return scores.masked_fill(scores[:, :1].isnan(), nan)


def _compute_gradients(
    outputs: list[Tensor], weights: list[Tensor], inputs: Scores, create_graph: bool = False
) -> Scores:
    """Return the gradient of the weighted outputs by each input; 0 for an input that short sentences never read."""
    leaves = filter_none(inputs)
    indices = [index for index, output in enumerate(outputs) if output.requires_grad]
    gradients: Sequence[Tensor | None] = [None] * len(leaves)
    if indices:
        outputs, weights = [outputs[index] for index in indices], [weights[index] for index in indices]
        gradients = torch.autograd.grad(outputs, leaves, weights, True, create_graph, allow_unused=True)
    pairs = zip(leaves, gradients, strict=True)
    return restore_none(inputs, [torch.zeros_like(leaf) if gradient is None else gradient for leaf, gradient in pairs])


def _backtrack_choices(problem: Problem, scores: Tensor) -> Tensor:
    """Return the choices [B, ...] of the structure whose parts the gradient of `scores` [B] marks."""
    (gradient,) = _compute_gradients([scores], [torch.ones_like(scores)], [problem.primary_scores])
    is_used = require_tensor(gradient) > 0.5
    is_used &= unsqueeze_like(scores.isfinite(), is_used)
    if problem.recurrence.choice_axis is None:
        return torch.where(is_used, 0, IGNORE_INDEX)
    has_choice, choice = is_used.max(problem.recurrence.choice_axis)
    return choice.where(has_choice, IGNORE_INDEX)
