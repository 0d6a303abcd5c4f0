"""The interface of the sparse engines, which compute linear scores and update the weights, and their selection.

A scorer describes its features in one of two ways. `RowFeatures` are explicit weight indices. `FactoredParts` are
parts whose keys are sums of one partial key for each role, so that no feature is stored.

NumPy arrays in these descriptions are constants, which an engine uploads once. Only a batch's `Ranges` and the tensors
change between steps.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from treeler_torch.data.batch import Fill, Ranges
from treeler_torch.features.span_aggregates import SpanAggregates
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.features.templates import Templates

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# The engine of each device type. Any other type, or a GPU on which Triton cannot run, has the torch engine.
ENGINE_NAMES = {"cpu": "numba", "cuda": "triton"}

# The columns of the optimiser's state `[weights, 3]`. One row holds them all, so an update costs one cache miss.
GRADIENT, SQUARED_GRADIENT_SUM, WEIGHTED_UPDATE_SUM = range(3)
STATE_WIDTH = 3

# Added to AdaGrad's sum of squares, so that a first gradient near zero does not take a full step.
INITIAL_ACCUMULATOR_VALUE = 0.1

SIBLING, INNER_GRANDCHILD, OUTER_GRANDCHILD = range(3)

PHRASE_TYPE_COUNT = 8


class InitialScores(NamedTuple):
    """The scores `table[indices]`, to which a scorer adds its own."""

    table: Tensor  # [R, width]
    indices: Tensor  # int64 [B, N]

    def gather(self) -> Tensor:
        return torch.nn.functional.embedding(self.indices, self.table)


class RowFeatures(NamedTuple):
    """The `rows` that `ranges` selects. Feature `f` has the weight of label `l` at index `f * stride + l`."""

    rows: SparseRows
    ranges: Ranges
    stride: int
    width: int  # the number of scores for each row
    labels: Tensor | None = None  # int64 [B * N, width]: the label of each score, unless they are 0 to width - 1


class KeyLayout:
    """The hash constants of F `templates` over R `roles`. A key's slot is `key >> shift`."""

    def __init__(self, templates: Templates, roles: tuple[str, ...], shift: int) -> None:
        self.templates, self.roles, self.shift = templates, roles, shift
        self.atoms = templates.build_atom_table(roles)


@dataclass(slots=True)
class FactoredParts:
    layout: KeyLayout
    hashes: np.ndarray  # [words, attributes]
    batch: Ranges


@dataclass(slots=True)
class ArcParts(FactoredParts):
    """The arcs of a batch, or their second-order parts. The roles are head, modifier and a third word."""

    candidates: np.ndarray | None  # [words, K]: each word's possible heads, padded with -1. None allows all
    template_masks: np.ndarray  # bool [M, F]: a step uses the templates in row `batch.step % M`
    scale: float  # multiplies the scores, and their gradient
    between_start: int  # the templates from this index on have the role `between`

    @property
    def shape(self) -> tuple[int, int, int]:
        """`[B, K, N+1]`, the shape of the arc scores. Without candidates, K is N+1."""
        size = self.batch.padded_length + 1
        return len(self.batch), size if self.candidates is None else self.candidates.shape[1], size

    def get_template_indices(self) -> np.ndarray:
        """Return the indices of the templates that the batch's step uses."""
        return np.flatnonzero(self.template_masks[self.batch.step % len(self.template_masks)])


@dataclass(slots=True)
class SpanParts(FactoredParts):
    """The spans of more than one word in a batch. The roles are the first and the last word."""

    aggregates: SpanAggregates
    aggregate_table: np.ndarray
    group_ends: np.ndarray  # [4]: where the templates end that read the first word only, the last only, both, or `each`
    phrase_types: Tensor | None  # int64 [B, N+1, N+1]: the type that a span must take, or negative for its best

    @property
    def shape(self) -> tuple[int, int, int]:
        """`[B, N+1, N+1]`, the shape of the scores."""
        return len(self.batch), self.batch.padded_length + 1, self.batch.padded_length + 1


class Update(NamedTuple):
    """The parameters of one step of gradient descent, or of AdaGrad if `adaptive`."""

    learning_rate: float
    adaptive: bool
    step: int  # the number of earlier steps
    step_tensor: Tensor | None  # `step` on the device, from which a replayed CUDA graph reads its current value


class GradientBuffer(ABC):
    """Accumulates the sparse gradient of one weight table over a step.

    Attributes:
        min_gradient: a score whose gradient has at most this magnitude adds nothing.
        fixed_point_scale: for the engines that accumulate integers, so that a sum does not depend on the order of its
            terms, the integer that stands for a gradient of 1.
    """

    def __init__(self, weights: Tensor, min_gradient: float, fixed_point_scale: float) -> None:
        self.min_gradient, self.fixed_point_scale = min_gradient, fixed_point_scale

    @abstractmethod
    def all_reduce(self, group: "ProcessGroup") -> None:
        """Replace the gradient by its sum over the processes, identically in each."""


class TableState(NamedTuple):
    weights: Tensor
    state: Tensor  # [weights, STATE_WIDTH]: the optimiser's
    gradient: Any  # the engine's `GradientBuffer`, or a dense tensor like `weights`


class Scores(NamedTuple):
    """Contiguous scores, and a function that adds their gradient, which must be contiguous, to a buffer."""

    values: Tensor
    accumulate_gradient: Callable[..., None]  # (buffer, gradient)


class SparseEngine(Protocol):
    """What each engine package exports. Cells of a score tensor that are no part hold 0."""

    Buffer: type[GradientBuffer]

    def pad_words(self, values: np.ndarray, ranges: Ranges, fill: Fill, device: torch.device) -> Tensor:
        """Return `ranges.pad(values, fill)` on the device."""

    def score_rows(self, weights: Tensor, features: RowFeatures, initial: Tensor | InitialScores | None) -> Scores:
        """Return scores `[B, N, width]`, plus any `initial` scores. A tensor of those is updated in place."""

    def score_arcs(self, weights: Tensor, parts: ArcParts) -> Scores:
        """Return scores `[B, K, N+1]`."""

    def score_second_order(self, weights: Tensor, parts: ArcParts, part_types: tuple[int, ...]) -> list[Scores]:
        """Return scores `[B, K, N+1, N+1]` for each of the `part_types`, such as `SIBLING`."""

    def score_spans(self, weights: Tensor, parts: SpanParts) -> Scores:
        """Return scores `[B, N+1, N+1]`."""

    def apply_updates(self, tables: Sequence[TableState], update: Update) -> None:
        """Update the weights that have a gradient, and their rows of the state. Clear the gradient buffers."""


def get_engine(device: torch.device) -> SparseEngine:
    """Return the engine for weights on `device`."""
    return _import_engine(get_engine_name(device))


def get_engine_name(device: torch.device) -> str:
    """Return "numba", "triton" or "torch"."""
    name = ENGINE_NAMES.get(device.type, "torch")
    return "torch" if name == "triton" and device.type == "cuda" and not _can_run_triton(device) else name


@cache
def _can_run_triton(device: torch.device) -> bool:
    try:
        launch = import_module("treeler_torch.triton_support.launch")
    except ImportError:
        return False
    return launch.get_unsupported_reason(device) is None


@cache
def _import_engine(name: str) -> SparseEngine:
    return cast(SparseEngine, import_module(f"treeler_torch.linear.{name}_engine"))
