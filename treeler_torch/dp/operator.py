"""The engines as a torch operator, which `torch.compile` and `torch.func` treat as a black box of known shapes."""

from typing import Any, get_args

import torch
from torch import Tensor

from treeler_torch.dp.engine import Engine, Query, Result
from treeler_torch.dp.engine_selection import get_engine_capabilities, select_engine, select_static_engine
from treeler_torch.dp.log_tables import Table
from treeler_torch.dp.problem import Problem, Recurrence, Scores, filter_none, get_accumulation_dtype, restore_none
from treeler_torch.dp.transfer import draw_seed

LIBRARY = torch.library.Library("treeler", "DEF")
_TABLES = get_args(Table)

# `method` is that of the engine, and `query` selects the engine. `count` is k, whether gradients are needed, or the
# index of a table. `extras` are the method's tensor arguments, or the seed of a sample.
_SCHEMA = (
    "(str method, str query, str recurrence, str backend, int count, float? cost,"
    " Tensor?[] scores, Tensor[] layout, Tensor?[] extras) -> Tensor[]"
)


class OperatorEngine:
    """Has the query methods of an `Engine`, and records each as one call to the operator."""

    def __init__(self, backend: str, query: Query) -> None:
        self.backend, self.query = backend, query

    def compute_log_partition(self, problem: Problem, marginal_tensor_count: int) -> Result:
        return self._compute_result("compute_log_partition", problem, marginal_tensor_count > 0)

    def compute_entropy(self, problem: Problem, with_gradients: bool) -> Result:
        return self._compute_result("compute_entropy", problem, with_gradients)

    def compute_loss(self, problem: Problem, y: Tensor, cost: float | None, with_gradients: bool) -> Result:
        return self._compute_result("compute_loss", problem, with_gradients, [y], cost)

    def compute_hessian_vector_product(self, problem: Problem, directions: Scores) -> Scores:
        return restore_none(problem.scores, self._call("compute_hessian_vector_product", problem, 0, directions))

    def compute_table(self, problem: Problem, table: Table) -> Tensor:
        return self._call("compute_table", problem, _TABLES.index(table))[0]

    def compute_table_gradients(self, problem: Problem, table: Table, values: Tensor, upstream: Tensor) -> Scores:
        gradients = self._call("compute_table_gradients", problem, _TABLES.index(table), [values, upstream])
        return restore_none(problem.scores, gradients)

    def decode(self, problem: Problem) -> tuple[Tensor, Tensor]:
        choices, scores = self._call("decode", problem, 0)
        return choices, scores

    def decode_topk(self, problem: Problem, k: int) -> tuple[Tensor, Tensor]:
        choices, scores = self._call("decode_topk", problem, k)
        return choices, scores

    def sample(self, problem: Problem, k: int, generator: torch.Generator | None) -> Tensor:
        # The seed is drawn outside, so the operator is pure: a compiler may merge two equal calls, or repeat one.
        return self._call("sample", problem, k, [draw_seed(generator)])[0]

    def _compute_result(
        self, method: str, problem: Problem, with_gradients: bool, extras: Scores = (), cost: float | None = None
    ) -> Result:
        values, *gradients = self._call(method, problem, int(with_gradients), extras, cost)
        return Result(values, restore_none(problem.scores, gradients) if with_gradients else [])

    def _call(
        self, method: str, problem: Problem, count: int, extras: Scores = (), cost: float | None = None
    ) -> list[Tensor]:
        name, device = problem.recurrence.name, problem.primary_scores.device
        _, is_on_host = get_engine_capabilities(name, device, self.backend, self.query)
        operator = torch.ops.treeler.infer_on_host if is_on_host or method == "sample" else torch.ops.treeler.infer
        scores, extras = ([t if t is None else t.detach() for t in tensors] for tensors in (problem.scores, extras))
        return operator(method, self.query, name, self.backend, count, cost, scores, [*problem.layout], extras)


@torch.no_grad()
def _run_engine(
    method: str,
    query: Query,
    name: str,
    backend: str,
    count: int,
    cost: float | None,
    scores: Scores,
    layout: list[Tensor],
    extras: Scores,
) -> list[Tensor]:
    problem = Problem(Recurrence.from_name(name), scores, layout)
    engine: Engine = select_engine(problem, backend, query).engine
    outputs: Any
    match method:
        case "compute_loss":  # the graph was traced for the static selection's fused loss
            engine = select_static_engine(name, problem.primary_scores.device, backend, query).engine
            outputs = engine.compute_loss(problem, filter_none(extras)[0], cost, bool(count))
        case "compute_log_partition":
            outputs = engine.compute_log_partition(problem, len(scores) * count)
        case "compute_entropy":
            outputs = engine.compute_entropy(problem, bool(count))
        case "compute_hessian_vector_product":
            outputs = engine.compute_hessian_vector_product(problem, extras)
        case "compute_table":
            outputs = [engine.compute_table(problem, _TABLES[count])]
        case "compute_table_gradients":
            outputs = engine.compute_table_gradients(problem, _TABLES[count], *filter_none(extras))
        case "decode":
            outputs = engine.decode(problem)
        case "decode_topk":
            outputs = engine.decode_topk(problem, count)
        case _:
            generator = torch.Generator(problem.primary_scores.device).manual_seed(int(filter_none(extras)[0]))
            outputs = [engine.sample(problem, count, generator)]
    if isinstance(outputs, Result):
        outputs = [outputs.values, *outputs.gradients]
    return [tensor.contiguous() for tensor in filter_none(outputs)]


def _allocate_outputs(
    method: str,
    query: str,
    name: str,
    backend: str,
    count: int,
    cost: float | None,
    scores: Scores,
    layout: Any,
    *_: Any,
) -> list[Tensor]:
    """Return uninitialised outputs of the right shapes and dtypes, for tracing."""
    problem = Problem(Recurrence.from_name(name), scores, layout)
    primary = problem.primary_scores
    gradients = [tensor.new_empty(tensor.shape) for tensor in filter_none(problem.per_sentence())]
    if method in ("compute_hessian_vector_product", "compute_table_gradients"):
        return gradients
    if method == "compute_table":
        return gradients[:1]
    leading_shape = (primary.shape[0], count) if method in ("decode_topk", "sample") else (primary.shape[0],)
    values = primary.new_empty(
        leading_shape, dtype=None if method == "compute_loss" else get_accumulation_dtype(primary)
    )
    if method.startswith("compute"):
        return [values, *gradients] if count else [values]
    choices = primary.new_empty((*leading_shape, *problem.choices_shape()), dtype=torch.int64)
    return [choices] if method == "sample" else [choices, values]


def _run_vmapped(info: Any, axes: Any, *arguments: Any) -> Any:
    """Fold the mapped axis into the batch. If it runs over shared scores or seeds, loop over it instead."""
    settings, map_size = arguments[:-3], info.batch_size
    method, _, name, *_ = settings
    groups = [
        [
            tensor
            if tensor is None
            else tensor.expand(map_size, *tensor.shape)
            if axis is None
            else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, tensor_axes, strict=True)
        ]
        for tensors, tensor_axes in zip(arguments[-3:], axes[-3:], strict=True)
    ]

    def get_slice(index: int) -> list[list[Tensor | None]]:
        return [[tensor if tensor is None else tensor[index] for tensor in tensors] for tensors in groups]

    first_scores = get_slice(0)[0]
    shared = Recurrence.from_name(name).shared(first_scores)
    maps_shared_scores = any(is_shared and axis is not None for is_shared, axis in zip(shared, axes[-3], strict=True))
    if method == "sample" or maps_shared_scores:
        slices = [torch.ops.treeler.infer(*settings, *get_slice(index)) for index in range(map_size)]
        outputs = [torch.stack(column) for column in zip(*slices, strict=True)]
    else:
        folded, layout, extras = ([t if t is None else t.flatten(0, 1) for t in tensors] for tensors in groups)
        scores = [first_scores[index] if is_shared else folded[index] for index, is_shared in enumerate(shared)]
        outputs = torch.ops.treeler.infer(*settings, scores, layout, extras)
        outputs = [output.unflatten(0, (map_size, output.shape[0] // map_size)) for output in outputs]
    return outputs, [0] * len(outputs)


# The two operators differ only in that the compiler keeps the second, which waits for the device, out of CUDA graphs.
for _name, _tags in {"infer": [], "infer_on_host": [torch.Tag.cudagraph_unsafe]}.items():
    LIBRARY.define(_name + _SCHEMA, tags=_tags)
    LIBRARY.impl(_name, _run_engine, "CompositeExplicitAutograd")
    torch.library.register_fake(f"treeler::{_name}", _allocate_outputs, lib=LIBRARY)
    torch.library.register_vmap(f"treeler::{_name}", _run_vmapped, lib=LIBRARY)


def get_engine(problem: Problem, backend: str, query: Query, is_traced: bool) -> "Engine | OperatorEngine":
    """Return the engine for `query`, or its stand-in if the caller is being traced."""
    return OperatorEngine(backend, query) if is_traced else select_engine(problem, backend, query).engine
