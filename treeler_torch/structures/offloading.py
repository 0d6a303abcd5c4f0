"""Runs a whole query on the CPU when the structure's device has no kernel for its recurrence.

The checks and conversions around an engine are dozens of small operations. On an accelerator each would be a launch
and each check a wait, so they move to the host together with the dynamic program.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import torch
from torch import Tensor

from treeler_torch.dp.problem import filter_none
from treeler_torch.dp.transfer import copy_tensors, derive_cpu_generator
from treeler_torch.structures.factorization import Factorization


def offload_to_host[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function whose first argument is a structure. Results return to its device, with gradients."""

    @wraps(function)
    def run_query(structure: Any, *arguments: Any, **keywords: Any) -> Any:
        if structure.scores[0].is_cpu or not structure.should_offload():
            return function(structure, *arguments, **keywords)
        arguments, keywords = _move_tensors(((structure, *arguments), keywords), structure.device, torch.device("cpu"))
        return _move_tensors(function(*arguments, **keywords), torch.device("cpu"), structure.device)

    return cast(Function, run_query)


def _move_tensors(value: Any, source: torch.device, destination: torch.device) -> Any:
    """Copy all the tensors in `value` that are on `source` to `destination`, in one transfer."""
    tensors: dict[int, Tensor] = {}
    _map_leaves(
        value, lambda leaf: isinstance(leaf, Tensor) and leaf.device == source and tensors.update({id(leaf): leaf})
    )
    copies = dict(zip(tensors, filter_none(copy_tensors(list(tensors.values()), destination)), strict=True))
    return _map_leaves(
        value,
        lambda leaf: derive_cpu_generator(leaf) if isinstance(leaf, torch.Generator) else copies.get(id(leaf), leaf),
    )


def _map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """Rebuild nested structures, tuples and dicts, with `function` applied to everything else."""
    if isinstance(value, Factorization):
        return value._copy_with(**_map_leaves(vars(value), function))
    if isinstance(value, dict):
        return {key: _map_leaves(item, function) for key, item in value.items()}
    if isinstance(value, tuple):
        items = [_map_leaves(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)
