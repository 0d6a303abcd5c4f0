"""Connects an engine's results to autograd. Engines return each sentence's gradient, so backward only weights it.

So that `torch.compile` and `torch.func` can follow, the functions here take plain values and flat lists of tensors:
the scores, each sentence's gradients, and the layout.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from treeler_torch.dp.engine import BatchReduction, Engine, Query, Result, reduce_batch, weight_gradients
from treeler_torch.dp.engine_selection import load_engine
from treeler_torch.dp.log_tables import Table
from treeler_torch.dp.operator import OperatorEngine, get_engine
from treeler_torch.dp.problem import (
    Problem,
    Recurrence,
    Scores,
    cast_scores,
    filter_none,
    get_accumulation_dtype,
    restore_none,
    unsqueeze_like,
)
from treeler_torch.dp.tracing import (
    apply_function,
    get_native_apply,
    is_batched_gradient,
    is_functorch_active,
    is_graph_retained,
    is_traced,
)

Function = Literal["log_partition", "crf_loss", "entropy", "linear"]
"""What a result is a value of, which determines its higher derivatives. Scores and margin losses are "linear"."""


def attach_gradients(
    problem: Problem,
    engine: Engine | OperatorEngine,
    backend: str,
    function: Function,
    result: Result,
    dtype: torch.dtype,
    reduction: BatchReduction = "none",
    may_overwrite: bool = True,
) -> Tensor:
    """Return the `engine`'s `result.values` [B], reduced and in `dtype`, as one autograd node if it has gradients.

    With `may_overwrite`, the last backward pass reuses the memory of `result.gradients`.
    """
    (recurrence, scores, layout), (values, gradients) = problem, result
    if isinstance(engine, OperatorEngine):
        if not gradients:
            return reduce_batch(values, reduction).to(dtype)
        settings = recurrence.name, backend, len(scores), function, dtype, reduction
        return _TracedValue.apply(*settings, *scores, *gradients, *layout, values)
    output = engine.reduce_values(values, reduction, dtype)
    if not gradients:
        return output
    node = recurrence, backend, function, reduction, engine if may_overwrite else None
    return _apply_value((output, node, (*scores, *gradients, *layout, values)), *scores)


def attach_hessian(problem: Problem, backend: str, marginals: Scores, are_marginals: bool = True) -> Scores:
    """Return copies of `marginals` whose backward pass multiplies by the Hessian of log Z.

    Without `are_marginals`, they are marginals minus a constant.
    """
    settings = (problem.recurrence.name, backend, len(problem.scores), are_marginals)
    return restore_none(marginals, apply_function(_Marginals, *settings, *problem.scores, *marginals, *problem.layout))


def attach_table_gradient(problem: Problem, backend: str, table: Table, values: Tensor) -> Tensor:
    """Return a copy of a table's `values` that can be differentiated once."""
    settings = (problem.recurrence.name, backend, len(problem.scores), table)
    return apply_function(_Table, *settings, *problem.scores, *problem.layout, values)


def get_table_query(table: Table) -> Query:
    """Return the query that selects the engine for `table`."""
    return "log_marginals" if table == "log_marginals" else "messages"


def _unpack_saved_tensors(ctx: Any, tensors: tuple[Tensor, ...]) -> tuple[Problem, Scores]:
    """Split saved tensors into the problem and each sentence's gradients."""
    count = ctx.score_count
    return Problem(Recurrence.from_name(ctx.name), tensors[:count], tensors[2 * count :]), tensors[count : 2 * count]


class _Value(torch.autograd.Function):
    """The node in eager mode. Each argument of `apply` costs time, so all but the scores are in one tuple."""

    @staticmethod
    def forward(ctx: Any, state: tuple[Any, ...], *scores: Tensor | None) -> Tensor:
        output, ctx.node, tensors = state
        ctx.score_count = len(scores)
        ctx.save_for_backward(*tensors)
        return output

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        *settings, engine = ctx.node
        if torch.is_grad_enabled():  # the new graph may save the gradients, so no later pass may overwrite them
            ctx.node, engine = (*settings, None), None
        elif is_traced() or is_batched_gradient(weights) or is_graph_retained():
            engine = None
        return None, *_compute_score_gradients(ctx, weights, engine, *settings)


_apply_value = get_native_apply(_Value)


class _TracedValue(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        dtype, reduction, values = inputs[4], inputs[5], inputs[-1]
        # torch 2.11 compiles a zero gradient if the output aliases an intermediate, as after a `to` without a copy.
        return reduce_batch(values, reduction).to(dtype, copy=True)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.name, ctx.backend, ctx.score_count, ctx.function, _, ctx.reduction = inputs[:6]
        ctx.input_count = len(inputs)
        ctx.save_for_backward(*inputs[6:])

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        recurrence = Recurrence.from_name(ctx.name)
        gradients = _compute_score_gradients(ctx, weights, None, recurrence, ctx.backend, ctx.function, ctx.reduction)
        return *[None] * 6, *gradients, *[None] * (ctx.input_count - 6 - ctx.score_count)


def _compute_score_gradients(
    ctx: Any,
    weights: Tensor,
    engine: Engine | None,
    recurrence: Recurrence,
    backend: str,
    function: Function,
    reduction: BatchReduction,
) -> Scores:
    """Weight the saved gradients of each sentence: in place if there is an `engine`, and otherwise in torch."""
    tensors, count = ctx.saved_tensors, ctx.score_count
    scores, gradients, values = tensors[:count], tensors[count : 2 * count], tensors[-1]
    divisor = max(values.shape[0], 1) if reduction == "mean" else 1
    if engine is not None:
        return engine.weight_gradients(gradients, recurrence.shared(scores), weights, divisor)
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        problem = Problem(recurrence, scores, tensors[2 * count : -1])
        gradients = _attach_derivative(problem, backend, function, values, gradients)
    return weight_gradients(gradients, recurrence.shared(scores), weights, divisor)


def _attach_derivative(problem: Problem, backend: str, function: Function, values: Tensor, gradients: Scores) -> Scores:
    """Return each sentence's `gradients` of `function` as tensors that can be differentiated again."""
    if function == "linear":
        return gradients
    if function == "entropy":
        dtype = problem.primary_scores.dtype
        problem = problem.with_scores(cast_scores(problem.scores, get_accumulation_dtype(problem.primary_scores)))
        directions = [None if tensor is None else -tensor.nan_to_num(0, 0, 0) for tensor in problem.per_sentence()]
        return cast_scores(_multiply_by_hessian(problem, backend, directions), dtype)
    gradients = attach_hessian(problem, backend, gradients, are_marginals=function == "log_partition")
    if function == "log_partition":
        return gradients
    is_infinite = values.isposinf()  # the loss of an invalid target is constant
    return [None if part is None else part.masked_fill(unsqueeze_like(is_infinite, part), 0) for part in gradients]


class _Marginals(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        name: str, backend: str, count: int, are_marginals: bool, *tensors: Tensor | None
    ) -> tuple[Tensor, ...]:
        return tuple([marginal.clone() for marginal in filter_none(tensors[count : 2 * count])])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.name, ctx.backend, ctx.score_count, ctx.are_marginals = inputs[:4]
        ctx.save_for_backward(*inputs[4:])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        problem, marginals = _unpack_saved_tensors(ctx, ctx.saved_tensors)
        directions = list(upstream)
        if ctx.are_marginals:  # a marginal of 0 stays 0, even if its gradient is infinite, as that of x log x is
            directions = [d.where(part != 0, 0) for d, part in zip(directions, filter_none(marginals), strict=True)]
        products = filter_none(_multiply_by_hessian(problem, ctx.backend, restore_none(marginals, directions)))
        pairs = zip(products, filter_none(problem.scores), strict=True)
        gradients = restore_none(marginals, [product.sum_to_size(scores.shape) for product, scores in pairs])
        return *[None] * 4, *gradients, *[None] * (len(gradients) + len(problem.layout))


class _Table(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        return inputs[-1].clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.name, ctx.backend, ctx.score_count, ctx.table = inputs[:4]
        ctx.save_for_backward(*inputs[4:])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, values = ctx.saved_tensors
        problem = Problem(Recurrence.from_name(ctx.name), tensors[: ctx.score_count], tensors[ctx.score_count :])
        engine = get_engine(problem, ctx.backend, get_table_query(ctx.table), is_traced())
        if not is_traced() and is_batched_gradient(upstream):  # it has no storage for a kernel to read
            engine = load_engine("torch")
        with torch.no_grad():
            gradients = filter_none(engine.compute_table_gradients(problem, ctx.table, values, upstream))
        scores = filter_none(problem.scores)
        gradients = [gradient.sum_to_size(tensor.shape) for gradient, tensor in zip(gradients, scores, strict=True)]
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            gradients = [_LastDerivative.apply(gradient, upstream, *scores) for gradient in gradients]
        return *[None] * 4, *restore_none(problem.scores, gradients), *[None] * (len(problem.layout) + 1)


def _multiply_by_hessian(problem: Problem, backend: str, directions: Scores) -> Scores:
    """Compute each sentence's Hessian-vector product. Only the torch engine records it or takes batched directions."""
    if not is_traced() and (torch.is_grad_enabled() or any(map(is_batched_gradient, filter_none(directions)))):
        return load_engine("torch").compute_hessian_vector_product(problem, directions)
    engine = get_engine(problem, backend, "hessian_vector_product", is_traced())
    products = engine.compute_hessian_vector_product(problem, directions)
    if not is_functorch_active():
        return products
    sources = filter_none([*problem.scores, *directions])
    return restore_none(products, [_LastDerivative.apply(product, *sources) for product in filter_none(products)])


class _LastDerivative(torch.autograd.Function):
    """Marks a value that depends on the other arguments, whose derivative autograd would otherwise take for 0."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Tensor, *sources: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        """Save nothing."""

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        raise NotImplementedError(
            "log-marginals, filtered marginals and word weights have one derivative. Under torch.func, marginals have"
            " one and log Z two, where torch.autograd has all"
        )
