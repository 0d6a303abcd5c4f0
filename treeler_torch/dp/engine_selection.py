"""The choice of an engine for each query. Engines are imported on first use."""

from functools import cache
from importlib import import_module
from typing import Literal, NamedTuple, get_args

import torch

from treeler_torch.dp.engine import Engine, Query
from treeler_torch.dp.host_engine import HostEngine
from treeler_torch.dp.labelled_engine import LabelledEngine
from treeler_torch.dp.problem import Problem, Recurrence
from treeler_torch.dp.recurrences import Independent, Markov
from treeler_torch.dp.recurrences.labelled import Labelled, get_unlabelled
from treeler_torch.dp.tracing import assume_constant_result, is_capturing
from treeler_torch.numba_support.forking import IMPORT_LOCK

Backend = Literal["auto", "torch", "numba", "triton"]
BACKENDS = get_args(Backend)

# The torch engine spends about 0.2 ms on launches for each position of a chain, whatever its size. With this many
# terms for each position, the CPU takes longer.
_MAX_HOST_TERMS_PER_POSITION = 2**22


class Selection(NamedTuple):
    """An engine, and what it can do for a recurrence."""

    engine: Engine
    has_fused_loss: bool
    is_on_host: bool  # whether it copies an accelerator's tensors to the CPU


def select_engine(problem: Problem, backend: str, query: Query) -> Selection:
    """Select the fastest engine that can answer `query`. A `backend` that cannot run the recurrence at all raises."""
    scores, name = problem.primary_scores, problem.recurrence.name
    selection = select_static_engine(name, scores.device, backend, query)
    if selection.is_on_host and (is_capturing(scores) or _count_terms(problem) >= _MAX_HOST_TERMS_PER_POSITION):
        return select_static_engine(name, scores.device, "torch", query)
    return selection


@cache
def select_static_engine(recurrence_name: str, device: torch.device, backend: str, query: Query) -> Selection:
    """Select as `select_engine` does, but regardless of the problem's size and of graph capture."""
    recurrence = Recurrence.from_name(recurrence_name)
    unlabelled = get_unlabelled(recurrence)
    if backend == "auto":
        names = ["triton", "numba", "torch"] if device.type == "cuda" else ["numba", "torch"]
    elif reason := load_engine(backend).get_unsupported_reason(unlabelled, device, "log_partition"):
        raise ValueError(f'backend="{backend}" cannot run this: {reason}')
    else:
        # The torch engine's log-marginals underflow, so it is the last choice for them even when it is named.
        names = ["numba", "torch"] if query == "log_marginals" else [backend, "numba", "torch"]
    for name in names:
        engine = LabelledEngine(load_engine(name)) if isinstance(recurrence, Labelled) else load_engine(name)
        if is_on_host := name == "numba" and device.type != "cpu":
            engine = HostEngine(engine)
        if not (reason := engine.get_unsupported_reason(unlabelled, device, query)):
            return Selection(engine, not engine.get_unsupported_reason(unlabelled, device, "target"), is_on_host)
    raise ValueError(f"no engine can run this on {device}: {reason}")


@assume_constant_result
def get_engine_capabilities(recurrence_name: str, device: torch.device, backend: str, query: Query) -> tuple[bool, ...]:
    """Return `has_fused_loss` and `is_on_host` of the static selection, as constants of a compiled graph."""
    return tuple(select_static_engine(recurrence_name, device, backend, query)[1:])


@cache
def load_engine(name: str) -> Engine:
    """Import the engine of a backend other than "auto"."""
    with IMPORT_LOCK:
        return import_module(f"treeler_torch.dp.{name}_engine").ENGINE


def _count_terms(problem: Problem) -> int:
    """Count the terms that a batch of chains reduces at each position; 0 for other recurrences."""
    if not isinstance(problem.recurrence, Independent | Markov):
        return 0
    batch_size, _, tag_count = problem.primary_scores.shape
    order = 1 if isinstance(problem.recurrence, Independent) else 2 if problem.scores[4] is None else 3
    return batch_size * tag_count**order
