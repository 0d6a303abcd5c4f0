"""The compiled engine for the CPU.

Sums and best structures have vector kernels of their own, for all but semi-Markov chains. Everything else, and any sum
that loses range in probability space, runs on the recurrence's forest. Non-projective trees have no forest.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeler_torch.dp import torch_engine
from treeler_torch.dp.engine import BatchReduction, Engine, Query, Result, compress_huge_penalties
from treeler_torch.dp.log_tables import Table
from treeler_torch.dp.numba_engine import (
    arc_lists,
    forest,
    grammar,
    independent,
    lattices,
    markov,
    messages,
    spans,
    summed_segments,
    targets,
)
from treeler_torch.dp.numba_engine.arrays import NUMPY_DTYPES, as_array
from treeler_torch.dp.numba_engine.gradients import (
    add_expected_scores,
    convert_to_entropy,
    scale_rows,
    weight_gradients,
)
from treeler_torch.dp.numba_engine.nonprojective import arborescences, elimination, log_elimination, tangents, wilson
from treeler_torch.dp.problem import MAX_SCORE_MAGNITUDE, Problem, Recurrence, Scores, filter_none
from treeler_torch.dp.recurrences import (
    ArcLists,
    Arcs,
    Brackets,
    Grammar,
    Independent,
    Lattice,
    Markov,
    MatrixTree,
    Segments,
    SummedSegments,
)
from treeler_torch.numba_support.jit import JIT_DISABLED_REASON
from treeler_torch.numba_support.simd import Array


class _Kernels(NamedTuple):
    """A recurrence's implementations of the engine's primitives. They return arrays."""

    compute_log_partition: Callable[..., Any] = forest.compute_log_partition
    decode: Callable[..., Any] = forest.decode
    # For the sentences to which `compute_log_partition` gives NaN, because it lost range.
    compute_log_space_partition: Callable[..., Any] | None = forest.compute_log_partition
    # Returns log Z and the products. Where it gives NaN, or if it is None, `compute_log_space_product` runs.
    compute_hessian_vector_product: Callable[..., Any] | None = None
    compute_log_space_product: Callable[..., Any] = forest.compute_hessian_vector_product
    decode_topk: Callable[..., Any] = forest.decode_topk
    sample: Callable[..., Any] = forest.sample


_SPAN_KERNELS = _Kernels(
    spans.compute_log_partition, spans.decode, compute_hessian_vector_product=spans.compute_hessian_vector_product
)
_KERNELS = {
    Independent: _Kernels(independent.compute_log_partition, independent.decode, None),
    Markov: _Kernels(
        markov.compute_log_partition,
        markov.decode,
        compute_hessian_vector_product=markov.compute_hessian_vector_product,
    ),
    Segments: _Kernels(compute_log_space_partition=None),
    SummedSegments: _Kernels(summed_segments.compute_log_partition, summed_segments.decode, None),
    Arcs: _SPAN_KERNELS,
    Brackets: _SPAN_KERNELS,
    ArcLists: _Kernels(
        arc_lists.compute_log_partition,
        arc_lists.decode,
        compute_hessian_vector_product=arc_lists.compute_hessian_vector_product,
        decode_topk=arc_lists.decode_topk,
    ),
    Lattice: _Kernels(lattices.compute_log_partition, lattices.decode, None, lattices.compute_hessian_vector_product),
    Grammar: _Kernels(grammar.compute_log_partition, grammar.decode),
    MatrixTree: _Kernels(
        elimination.compute_log_partition,
        arborescences.decode,
        log_elimination.compute_log_partition,
        tangents.compute_hessian_vector_product,
        lambda problem, directions: [
            as_array(product)
            for product in filter_none(torch_engine.ENGINE.compute_hessian_vector_product(problem, directions))
        ],
        arborescences.decode_topk,
        lambda problem, k, generator: wilson.sample(problem, k, generator, ENGINE.compute_log_partition),
    ),
}


class NumbaEngine(Engine):
    """Where a total shows that huge penalties absorbed the other scores, it runs again with those compressed."""

    def get_unsupported_reason(self, recurrence: Recurrence, device: torch.device, query: Query) -> str | None:
        if device.type != "cpu":
            return f"the scores are on {device}, not the CPU"
        if type(recurrence) not in (targets.RECURRENCES if query == "target" else _KERNELS):
            return f"it has no kernel for {type(recurrence).__name__}"
        if query == "log_marginals" and isinstance(recurrence, MatrixTree):
            return "non-projective trees have no forest"
        return JIT_DISABLED_REASON

    def compute_log_partition(self, problem: Problem, marginal_tensor_count: int) -> Result:
        kernels = _KERNELS[type(problem.recurrence)]
        log_z, marginals = kernels.compute_log_partition(problem, marginal_tensor_count)
        if not _are_ordinary(log_z):
            _recompute_in_log_space(problem, log_z, marginals[:marginal_tensor_count])
            if marginal_tensor_count and _has_huge_penalty(log_z):
                compressed = compress_huge_penalties(problem)
                compressed_log_z, marginals = kernels.compute_log_partition(compressed, marginal_tensor_count)
                _recompute_in_log_space(compressed, compressed_log_z, marginals[:marginal_tensor_count])
        return Result(torch.from_numpy(log_z), _as_tensors(problem.scores[:marginal_tensor_count], marginals))

    def compute_hessian_vector_product(self, problem: Problem, directions: Scores) -> Scores:
        kernels = _KERNELS[type(problem.recurrence)]
        if kernels.compute_hessian_vector_product is None:
            products = kernels.compute_log_space_product(_compress_if_imprecise(problem), directions)
            return _as_tensors(problem.scores, products)
        log_z, products = kernels.compute_hessian_vector_product(problem, directions)
        if not _are_ordinary(log_z) and (compressed := _compress_if_imprecise(problem)) is not problem:
            problem, (log_z, products) = compressed, kernels.compute_hessian_vector_product(compressed, directions)
        if len(indices := np.flatnonzero(np.isnan(log_z))):
            selected = [None if direction is None else direction[indices] for direction in directions]
            recomputed = kernels.compute_log_space_product(problem.select(torch.from_numpy(indices)), selected)
            _replace_sentences(problem.scores, products, indices, recomputed)
        return _as_tensors(problem.scores, products)

    def compute_table(self, problem: Problem, table: Table) -> Tensor:
        if table != "log_marginals":
            return torch.from_numpy(messages.compute_messages(problem, table == "backward_messages"))
        return torch.from_numpy(forest.compute_log_marginals(_compress_if_imprecise(problem)))

    def compute_table_gradients(self, problem: Problem, table: Table, values: Tensor, upstream: Tensor) -> Scores:
        if table == "log_marginals":
            gradients = forest.compute_log_marginal_gradients(_compress_if_imprecise(problem), upstream)
        else:
            gradients = messages.compute_message_gradients(problem, table == "backward_messages", upstream)
        return _as_tensors(problem.scores, gradients)

    def decode(self, problem: Problem) -> tuple[Tensor, Tensor]:
        return _decode_precisely(_KERNELS[type(problem.recurrence)].decode, problem)

    def decode_topk(self, problem: Problem, k: int) -> tuple[Tensor, Tensor]:
        return _decode_precisely(partial(_KERNELS[type(problem.recurrence)].decode_topk, k=k), problem)

    def sample(self, problem: Problem, k: int, generator: torch.Generator | None) -> Tensor:
        return torch.from_numpy(
            _KERNELS[type(problem.recurrence)].sample(_compress_if_imprecise(problem), k, generator)
        )

    def add_costs(self, problem: Problem, y: Tensor, cost: float) -> Tensor:
        scores = as_array(problem.primary_scores)
        augmented = np.empty(scores.shape)
        targets.add_costs(*targets.find_part_indices(problem, y), scores.ravel(), cost, augmented.ravel())
        return torch.from_numpy(augmented)

    def decode_labels(self, problem: Problem, y: Tensor | None, cost: float) -> tuple[Tensor, Tensor]:
        """Avoid a float64 copy of the scores: the cost changes the best label only in the cells that `y` uses."""
        labels, cell_scores = super().decode_labels(problem, None, 0)
        if y is not None:
            rows = as_array(problem.primary_scores).reshape(-1, problem.primary_scores.shape[3])
            outputs = labels.numpy().ravel(), cell_scores.numpy()
            targets.add_label_costs(*targets.find_part_indices(problem, y), rows, cost, *outputs)
        return labels, cell_scores

    def apply_target(
        self, problem: Problem, y: Tensor, normalizers: Tensor | None, gradients: Scores, predicted: Tensor | None
    ) -> Tensor:
        return targets.apply_target(problem, y, normalizers, gradients, predicted)

    def allocate_counts(self, like: Tensor, shape: Sequence[int]) -> Tensor:
        """NumPy's zeros are mapped on first use, so pages that hold no part cost nothing."""
        return torch.from_numpy(np.zeros(shape, NUMPY_DTYPES[like.dtype]))

    def compute_entropy_from_marginals(self, problem: Problem, log_z: Tensor, marginals: Scores) -> Tensor:
        totals = np.zeros(log_z.shape)
        for marginal, scores in zip(filter_none(marginals), filter_none(problem.scores), strict=True):
            add_expected_scores(marginal.numpy().ravel(), as_array(scores).ravel(), totals)
        convert_to_entropy(log_z.numpy(), totals)
        return torch.from_numpy(totals)

    def scale_rows(self, rows: Tensor, weights: Tensor, is_valid: Tensor | None) -> Tensor:
        scale_rows(rows, as_array(weights), None if is_valid is None else as_array(is_valid))
        return rows

    def reduce_values(self, values: Tensor, reduction: BatchReduction, dtype: torch.dtype) -> Tensor:
        """Python reduces a batch's few numbers faster than torch does."""
        numbers: Any = values.tolist()
        if not sum(map(abs, numbers)) < MAX_SCORE_MAGNITUDE:  # NumPy would warn if a total overflows `dtype`
            return super().reduce_values(values, reduction, dtype)
        if reduction != "none":
            numbers = sum(numbers) / (len(numbers) if reduction == "mean" and numbers else 1)
        return torch.from_numpy(np.array(numbers, NUMPY_DTYPES[dtype]))

    def weight_gradients(self, gradients: Scores, shared: Sequence[bool], weights: Tensor, divisor: int) -> Scores:
        return weight_gradients(gradients, shared, weights, divisor)


ENGINE: NumbaEngine = NumbaEngine()


def _recompute_in_log_space(problem: Problem, log_z: Array, marginals: list[Array]) -> None:
    """Replace the results of the sentences whose `log_z` [B] is NaN by those of the log-space kernel."""
    compute = _KERNELS[type(problem.recurrence)].compute_log_space_partition
    if compute and len(indices := np.flatnonzero(np.isnan(log_z))):
        log_z[indices], recomputed = compute(problem.select(torch.from_numpy(indices)), len(marginals))
        _replace_sentences(problem.scores, marginals, indices, recomputed)


def _replace_sentences(scores: Scores, results: list[Array], indices: Array, replacements: list[Array]) -> None:
    """Overwrite the rows `indices` of the result for each of the `scores` that is present."""
    for tensor, result, replacement in zip(scores, results, replacements, strict=False):
        if tensor is not None:
            result[indices] = replacement


def _decode_precisely(decode: Callable[[Problem], tuple[Array, Array]], problem: Problem) -> tuple[Tensor, Tensor]:
    choices, scores = decode(problem)
    best_scores = scores if scores.ndim == 1 else scores[:, 0]
    if not _are_ordinary(best_scores) and _has_huge_penalty(best_scores):
        choices, _ = decode(compress_huge_penalties(problem))
    return torch.from_numpy(choices), torch.from_numpy(scores)


def _compress_if_imprecise(problem: Problem) -> Problem:
    """Compress the huge penalties if some sentence cannot avoid them. This serves queries that return no total."""
    if not any(_has_huge_penalty(as_array(tensor)) for tensor in filter_none(problem.scores)):
        return problem
    is_imprecise = _has_huge_penalty(_KERNELS[type(problem.recurrence)].decode(problem)[1])
    return compress_huge_penalties(problem) if is_imprecise else problem


def _are_ordinary(totals: Array) -> bool:
    """Return True only if no total is NaN or below `-MAX_SCORE_MAGNITUDE`. Python sums a few faster than NumPy does."""
    return (sum(totals.tolist()) if len(totals) < 100 else totals.min()) > -MAX_SCORE_MAGNITUDE


def _has_huge_penalty(values: Array) -> bool:
    """Return whether a value is finite, but below `-MAX_SCORE_MAGNITUDE`."""
    return bool(((values < -MAX_SCORE_MAGNITUDE) & (values > -inf)).any())


def _as_tensors(scores: Scores, arrays: list[Array]) -> Scores:
    """Convert one array for each of the `scores` that is present."""
    return [None if tensor is None else torch.from_numpy(arrays[index]) for index, tensor in enumerate(scores)]
