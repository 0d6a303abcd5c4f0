"""Tables of linear weights. Their scores are autograd leaves, whose gradient goes to the weights that were read."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from treeler_torch.data.batch import Ranges, get_sentence_ranges
from treeler_torch.data.corpus import Corpus
from treeler_torch.devices import explain_out_of_memory
from treeler_torch.features.templates import Templates
from treeler_torch.linear.engine import GradientBuffer, Scores, SparseEngine, get_engine

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# In int64, this resolves gradients of 4e-9, and holds sums up to 3e10.
FIXED_POINT_SCALE = 2.0**28

WEIGHT_MEMORY_REMEDY = "lower hash_bits (or give an estimator fewer features)"


class WeightTable(torch.nn.Module):
    """A flat array of `size` weights, which collects the gradient of its scores for an optimiser."""

    weights: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("weights", allocate_zeros(size, device=torch.device("cpu")))
        self.fixed_point_scale = FIXED_POINT_SCALE
        self._gradient: Any = None

    @property
    def engine(self) -> SparseEngine:
        return get_engine(self.weights.device)

    def reset_gradient(self, min_gradient: float = 0.0) -> None:
        """Start a new gradient, to which parts add nothing if their own has a magnitude of at most `min_gradient`."""
        self._gradient = self.engine.Buffer(self.weights, min_gradient, self.fixed_point_scale)

    def collect_gradient(self, group: "ProcessGroup | None") -> GradientBuffer | Tensor:
        """Return the gradient for one update, summed over the processes of `group`, if any."""
        buffer = self._get_buffer()
        if group is not None:
            buffer.all_reduce(group)
        return buffer

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_gradient": None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        device = self.weights.device
        with explain_out_of_memory("the weights do", WEIGHT_MEMORY_REMEDY):
            super()._apply(fn, recurse)
        if self.weights.device != device:
            self._gradient = None
        return self

    def _get_buffer(self) -> GradientBuffer:
        if self._gradient is None:
            self.reset_gradient()
        return self._gradient

    def _track_gradient(self, scores: Scores) -> Tensor:
        """Return the scores' values as an autograd leaf, whose gradient this table collects."""
        values, accumulate_gradient = scores
        if torch.is_grad_enabled():
            values.requires_grad_().register_hook(
                lambda gradient: accumulate_gradient(self._get_buffer(), gradient.contiguous())
            )
        return values


class DenseTable(WeightTable):
    """Weights that are themselves scores, such as a chain's transitions."""

    def __init__(self, *shape: int) -> None:
        super().__init__(math.prod(shape))
        self._shape = shape

    def forward(self) -> Tensor:
        scores = self.weights.view(self._shape).detach()
        if torch.is_grad_enabled():
            scores.requires_grad_().register_post_accumulate_grad_hook(self._take_gradient)
        return scores

    def reset_gradient(self, min_gradient: float = 0.0) -> None:
        self._gradient = None

    def collect_gradient(self, group: "ProcessGroup | None") -> Tensor:
        gradient = torch.zeros_like(self.weights) if self._gradient is None else self._gradient.view(-1)
        self._gradient = None
        if group is not None:
            dist.all_reduce(gradient, group=group)
        return gradient

    def _take_gradient(self, scores: Tensor) -> None:
        self._gradient = scores.grad if self._gradient is None else self._gradient + scores.grad
        scores.grad = None


class Cache:
    """Values that are computed once for a whole corpus, so that a device needs only one copy of each."""

    def __init__(self) -> None:
        self._entries: dict[Any, tuple[Any, Any]] = {}

    def get[Value](self, name: str, source: object, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, which is called only once for each `name` and `source`, compared by identity."""
        key = name, id(source)
        if key not in self._entries:
            self._entries[key] = source, compute()  # the reference keeps the id from being reused
        return self._entries[key][1]


class EncodedCorpus(NamedTuple):
    """The input of a `HashedTable` for one corpus."""

    hashes: np.ndarray  # [words, attributes]: those that its templates read
    sentences: Ranges
    cache: Cache


class HashedTable(WeightTable):
    """A feature's `width` weights are consecutive, and start at its slot: the top `bits` bits of its key."""

    def __init__(self, templates: Sequence[str], bits: int, width: int) -> None:
        super().__init__(2**bits + width)
        self.templates = Templates(templates)
        self.shift = 32 - bits
        self.width = width

    def encode(self, corpus: Corpus) -> EncodedCorpus:
        """Hash the attributes that the templates read. The result serves on any device."""
        return EncodedCorpus(self.templates.encode(corpus), get_sentence_ranges(corpus), Cache())


def allocate_zeros(*shape: int, device: torch.device) -> Tensor:
    """Return float32 zeros. On the CPU, NumPy allocates them in huge pages, which avoid most TLB misses."""
    return torch.from_numpy(np.zeros(shape, np.float32)) if device.type == "cpu" else torch.zeros(shape, device=device)


def get_weight_tables(module: torch.nn.Module) -> dict[str, WeightTable]:
    """Return a module's tables, by the key of their weights in its `state_dict`."""
    return {f"{name}.weights": table for name, table in module.named_modules() if isinstance(table, WeightTable)}
