"""The modes that torch may be in around a query. Every call to a private torch API is in this module."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode_temporarily

from treeler_torch.dp.problem import Scores

_MODE_KEYS = torch._C._TorchDispatchModeKey
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def is_traced() -> bool:
    """Return whether operations are being recorded or transformed, so that only torch operators may read tensors.

    That is so under `torch.compile`, `torch.export`, `torch.func`, `make_fx` and fake tensors. The TorchScript tracer,
    which would record results as constants, is refused.
    """
    if torch.compiler.is_compiling() or is_functorch_active():
        return True
    if torch._C._is_tracing():
        raise RuntimeError(
            "torch.jit.trace and the TorchScript ONNX exporter cannot record a structure's queries; use torch.export,"
            " or torch.onnx.export with dynamo=True"
        )
    if torch._C._len_torch_dispatch_stack():
        return any(torch._C._get_dispatch_mode(key) is not None for key in (_MODE_KEYS.PROXY, _MODE_KEYS.FAKE))
    return torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)


def is_functorch_active() -> bool:
    """Return whether a `torch.func` transform, such as `vmap` or `grad`, is running."""
    return torch._C._are_functorch_transforms_active()


def is_capturing(tensor: Tensor) -> bool:
    """Return whether `tensor` is on a GPU whose current stream records a CUDA graph, so that it cannot be read."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def is_readable(tensor: Tensor) -> bool:
    """Return whether Python may branch on the values of `tensor`."""
    return not (is_traced() or is_capturing(tensor))


def is_batched_gradient(gradient: Tensor) -> bool:
    """Return whether `gradient` stands for a batch of them, as under `autograd.grad(is_grads_batched=True)`."""
    return torch._C._functorch.is_legacy_batchedtensor(gradient)


def is_graph_retained() -> bool:
    """Return whether the running backward pass keeps its saved tensors for another one."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def needs_grad(scores: Scores) -> bool:
    """Return whether a result may be differentiated. Under vmap and in forward mode, `requires_grad` does not tell."""
    if not torch.is_grad_enabled():
        return False
    for tensor in scores:
        if tensor is not None and tensor.requires_grad:
            return True
    return not torch.compiler.is_compiling() and (is_functorch_active() or forward_ad._current_level >= 0)


def apply_function(function: Any, *arguments: Any) -> Any:
    """Call `apply` of an autograd function that has a `setup_context`, by a faster route in eager mode."""
    return function.apply(*arguments) if is_traced() else _get_eager_apply(function)(*arguments)


@cache
def _get_eager_apply(function: Any) -> Callable[..., Any]:
    """Return the `apply` of a twin without `setup_context`, whose arguments torch takes 30 µs to bind."""

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = function.forward(*inputs)
        function.setup_context(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(function.backward)}
    return get_native_apply(type(function.__name__, (torch.autograd.Function,), methods))


def get_native_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Return the C-level `apply` of an autograd function, which is valid only if `is_traced()` is false."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def assume_constant_result[Function: Callable[..., Any]](function: Function) -> Function:
    """Act as `torch.compiler.assume_constant_result`, without the second that importing the compiler takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@contextmanager
def isolate_autograd() -> Iterator[None]:
    """Hide a nested autograd graph from activation checkpointing, which would take it for part of the model's."""
    with ExitStack() as stack:
        if torch._C._autograd._top_saved_tensors_default_hooks(False):
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor))
        if type(_get_current_dispatch_mode()).__module__ == "torch.utils.checkpoint":
            stack.enter_context(_pop_mode_temporarily())
        yield


def add_elementwise(tensors: list[Tensor], addends: list[Tensor]) -> list[Tensor]:
    """Add two lists of tensors, pair by pair. In eager mode, that is one kernel launch."""
    if is_traced():
        return [tensor + addend for tensor, addend in zip(tensors, addends, strict=True)]
    return list(torch._foreach_add(tensors, addends))


def call_after_backward(tensor: Tensor, function: Callable[[], None]) -> None:
    """Call `function` at the end of each backward pass through `tensor`. Its exceptions propagate to that caller."""
    tensor.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(function))


def scan(*arguments: Any, **options: Any) -> Any:
    """Run the scan operator, which keeps the length of a loop dynamic in an exported graph."""
    from torch._higher_order_ops.scan import scan as scan_operator  # not at the top: it imports the compiler

    return scan_operator(*arguments, **options)
