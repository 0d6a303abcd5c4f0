"""The engine for NVIDIA GPUs: a few launches for each batch, none of which the host waits for."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from treeler_torch.dp import torch_engine
from treeler_torch.dp.engine import Engine, Query, Result
from treeler_torch.dp.log_tables import Table
from treeler_torch.dp.problem import Problem, Recurrence, Scores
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

# Each recurrence's module, and the queries that it has kernels for. A module imports Triton, which is optional.
_KERNELS: dict[type, tuple[str, set[Query]]] = {
    Independent: ("independent", {"log_partition", "decode", "target"}),
    Markov: ("markov", {"log_partition", "hessian_vector_product", "decode", "target", "messages"}),
    Segments: ("segments", {"log_partition", "decode"}),
    SummedSegments: ("segments", {"log_partition", "decode", "target"}),
    Arcs: ("spans", {"log_partition", "hessian_vector_product", "decode", "target"}),
    ArcLists: ("arc_lists", {"log_partition", "decode", "target"}),
    Brackets: ("spans", {"log_partition", "hessian_vector_product", "decode", "target"}),
    Lattice: ("lattices", {"log_partition", "decode"}),
    Grammar: ("grammar", {"log_partition", "decode"}),
    MatrixTree: ("matrix_tree", {"log_partition", "hessian_vector_product", "decode", "target"}),
}
_MAX_TREE_POSITIONS = 2**14  # offsets within one sentence's chart are int32


class TritonEngine(Engine):
    skips_ignored_cells = False

    def get_unsupported_reason(self, recurrence: Recurrence, device: torch.device, query: Query) -> str | None:
        if type(recurrence) not in _KERNELS:
            return f"it has no kernel for {type(recurrence).__name__}"
        if query not in _KERNELS[type(recurrence)][1]:
            return f"it has no {query} kernel for {type(recurrence).__name__}"
        try:
            launch = import_module("treeler_torch.triton_support.launch")
        except ImportError as error:
            return f"Triton cannot be imported ({error}); it comes with the `triton` extra"
        return launch.get_unsupported_reason(device)

    def compute_log_partition(self, problem: Problem, marginal_tensor_count: int) -> Result:
        log_z, marginals = _get_kernels(problem).compute_log_partition(
            _align_problem(problem), marginal_tensor_count > 0
        )
        padding = [None] * (len(problem.scores) - len(marginals))
        return Result(log_z, [*marginals, *padding] if marginal_tensor_count else [])

    def compute_hessian_vector_product(self, problem: Problem, directions: Scores) -> Scores:
        directions = [None if direction is None else _align_tensor(direction) for direction in directions]
        products = _get_kernels(problem).compute_hessian_vector_product(_align_problem(problem), directions)
        return [*products, *[None] * (len(problem.scores) - len(products))]

    def compute_table(self, problem: Problem, table: Table) -> Tensor:
        if problem.primary_scores.shape[2] > _load_module("messages").MAX_TAG_COUNT:
            return torch_engine.ENGINE.compute_table(problem, table)
        return _load_module("messages").compute_messages(_align_problem(problem), table == "backward_messages")

    def compute_table_gradients(self, problem: Problem, table: Table, values: Tensor, upstream: Tensor) -> Scores:
        if problem.primary_scores.shape[2] > _load_module("messages").MAX_TAG_COUNT:
            return torch_engine.ENGINE.compute_table_gradients(problem, table, values, upstream)
        tensors = values.contiguous(), upstream.contiguous()
        return _load_module("messages").compute_message_gradients(
            _align_problem(problem), table == "backward_messages", *tensors
        )

    def decode(self, problem: Problem) -> tuple[Tensor, Tensor]:
        return _get_kernels(problem).decode(_align_problem(problem))

    def compute_loss(self, problem: Problem, y: Tensor, cost: float | None, with_gradients: bool) -> Result:
        if cost is None and type(problem.recurrence) is Markov and _load_module("markov.scaled").can_run(problem):
            return _load_module("markov.scaled").compute_loss(_align_problem(problem), y.contiguous(), with_gradients)
        return super().compute_loss(problem, y, cost, with_gradients)

    def add_costs(self, problem: Problem, y: Tensor, cost: float) -> Tensor:
        if isinstance(problem.recurrence, SummedSegments):  # only a walk over y tells where its segments start
            is_wrong = self.compute_score(problem, y, with_gradients=True).gradients[0] == 0
            return torch.add(problem.primary_scores.double(), is_wrong, alpha=cost)
        return _load_module("costs").add_costs(_align_problem(problem), y.contiguous(), cost)

    def apply_target(
        self, problem: Problem, y: Tensor, normalizers: Tensor | None, gradients: Scores, predicted: Tensor | None
    ) -> Tensor:
        if predicted is not None and not predicted[:1].is_contiguous():  # the kernel allows gaps between sentences
            predicted = predicted.contiguous()
        return _load_module("targets").apply_target(
            _align_problem(problem), y.contiguous(), normalizers, gradients, predicted
        )

    def attach_labels(self, choices: Tensor, labels: Tensor, choice_axis: int | None) -> Tensor:
        return _load_module("independent").attach_labels(choices, labels, choice_axis)

    def weight_gradients(self, gradients: Scores, shared: Sequence[bool], weights: Tensor, divisor: int) -> Scores:
        return _load_module("gradients").weight_gradients(gradients, shared, weights, divisor)


ENGINE = TritonEngine()


@cache
def _load_module(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def _get_kernels(problem: Problem) -> Any:
    """Return the module with the kernels of the problem's recurrence. Raise if the problem is too large for them."""
    name, position_count = _KERNELS[type(problem.recurrence)][0], problem.primary_scores.shape[-1]
    if name in ("spans", "matrix_tree", "arc_lists") and position_count > _MAX_TREE_POSITIONS:
        raise ValueError(
            f"on a GPU, scores.shape[2] must be at most {_MAX_TREE_POSITIONS} for trees, got {position_count}"
        )
    return _load_module(name)


def _align_problem(problem: Problem) -> Problem:
    """Return the problem with every tensor as kernels need it."""
    scores = [None if tensor is None else _align_tensor(tensor) for tensor in problem.scores]
    return Problem(problem.recurrence, scores, [_align_tensor(tensor) for tensor in problem.layout])


def _align_tensor(tensor: Tensor) -> Tensor:
    """Return a contiguous tensor that is aligned to 16 bytes, as Triton assumes of a tensor in a tuple."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor
