"""Each library behind one interface. Inputs are put in a library's own layout before the clock starts, and its results
in ours after it stops."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

import torch
import torch_struct
import torchcrf
from torch import Tensor

import treeler_torch as tt
from benchmarks.batches import Batch

TOP_K = 5

ValueAndGradients = tuple[Tensor, Sequence[Tensor]]


class TooLargeError(Exception):
    """A peer is not run on a batch for which it would take gigabytes."""


# Packages whose `__init__` would import all of SuPar's dependencies are registered without running it.
for package in ("supar", "supar.utils"):
    sys.modules[package] = module_from_spec(find_spec(package))
supar = import_module("supar.structs")
torch.distributions.Distribution.set_default_validate_args(False)


class Contender(ABC):
    """Queries return what the library does. `to_indicators` converts a structure to 0s and 1s in our layout."""

    name: str
    leaves: list[Tensor]

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.leaves = [
            tensor.detach().clone().contiguous().requires_grad_() for tensor in self.to_own_layout(**batch.scores)
        ]

    def to_own_layout(self, **scores: Tensor) -> list[Tensor]:
        return list(scores.values())

    def to_our_layout(self, primary: Tensor) -> Tensor:
        """Convert a tensor shaped like the library's primary scores to our layout."""
        return primary

    @abstractmethod
    def log_partition(self) -> Tensor: ...

    def gradients_to_our_layout(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return [self.to_our_layout(gradients[0]), *gradients[1:]]

    def gradient(self) -> ValueAndGradients:
        log_z = self.log_partition()
        return log_z, torch.autograd.grad(log_z.sum(), self.leaves)

    def to_indicators(self, structure: Any) -> Tensor:
        return self.batch.build_structure().parts(structure)[0]

    def topk_to_indicators(self, top: Any) -> list[Tensor]:
        return [self.to_indicators(structure) for structure in top]


class Ours(Contender):
    name, backend = "treeler-torch", "auto"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.batch_with_grad = Batch(dict(zip(batch.scores, self.leaves, strict=True)), batch.lengths, batch.construct)

    def log_partition(self) -> Tensor:
        return self.batch_with_grad.build_structure(self.backend).log_partition()

    def best(self) -> Tensor:
        return self.batch.build_structure(self.backend).argmax()

    def entropy(self) -> Tensor:
        return self.batch.build_structure(self.backend).entropy()

    def entropy_gradient(self) -> ValueAndGradients:
        entropy = self.batch_with_grad.build_structure(self.backend).entropy()
        return entropy, torch.autograd.grad(entropy.sum(), self.leaves)

    def sample(self) -> Tensor:
        return self.batch.build_structure(self.backend).sample(1)[:, 0]

    def topk(self) -> Tensor:
        return self.batch.build_structure(self.backend).topk(TOP_K).structures.transpose(0, 1)


class TorchEngine(Ours):
    name, backend = "our torch engine", "torch"


class _Distribution(Contender):
    """SuPar and torch-struct both return results as properties of a distribution."""

    @abstractmethod
    def build_distribution(self) -> Any: ...

    def best(self) -> Any:
        return self.build_distribution().argmax

    def entropy(self) -> Tensor:
        with torch.no_grad():
            return self.build_distribution().entropy

    def entropy_gradient(self) -> ValueAndGradients:
        entropy = self.build_distribution().entropy
        return entropy, torch.autograd.grad(entropy.sum(), self.leaves)

    def topk(self) -> Any:
        return self.build_distribution().topk(TOP_K)


class _SuPar(_Distribution):
    name = "SuPar"

    def log_partition(self) -> Tensor:
        return self.build_distribution().log_partition

    def topk_to_indicators(self, top: Tensor) -> list[Tensor]:
        return super().topk_to_indicators(top.unbind(-1))


class SuParChain(_SuPar):
    def to_own_layout(self, emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> list[Tensor]:
        return [emissions, torch.cat([torch.cat([transitions, start[None]]), torch.cat([end, end[:1]])[:, None]], 1)]

    def gradients_to_our_layout(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        emissions, table = gradients
        return emissions, table[:-1, :-1], table[-1, :-1], table[:-1, -1]

    def build_distribution(self) -> Any:
        return supar.LinearChainCRF(*self.leaves, self.batch.lengths)


class SuParEisner(_SuPar):
    def to_own_layout(self, **scores: Tensor) -> list[Tensor]:
        return [tensor.transpose(1, 2) for tensor in scores.values()]

    def to_our_layout(self, primary: Tensor) -> Tensor:
        return primary.mT

    def build_distribution(self) -> Any:
        return supar.DependencyCRF(*self.leaves, self.batch.lengths)

    def to_indicators(self, structure: Tensor) -> Tensor:
        return super().to_indicators(structure[:, 1:])


class SuParSibling(SuParEisner):
    def gradients_to_our_layout(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        arcs, siblings = (gradient.transpose(1, 2) for gradient in gradients)
        return arcs, siblings.diagonal_scatter((arcs - siblings.sum(3)).mT, 0, 1, 3)  # the rest are first children

    def build_distribution(self) -> Any:
        return supar.Dependency2oCRF(self.leaves, self.batch.lengths)


class SuParMatrixTree(SuParEisner):
    def build_distribution(self) -> Any:
        return supar.MatrixTree(*self.leaves, self.batch.lengths)


class SuParCKY(_SuPar):
    def build_distribution(self) -> Any:
        return supar.ConstituencyCRF(*self.leaves, self.batch.lengths)

    def to_indicators(self, structure: list[list[list[int]]]) -> Tensor:
        indicators = torch.zeros_like(self.batch.primary_scores)
        for chart, spans in zip(indicators, structure, strict=True):
            chart[tuple(zip(*spans, strict=True))] = 1
        return indicators

    def topk_to_indicators(self, top: Any) -> list[Tensor]:
        return [self.to_indicators(structures) for structures in zip(*top, strict=True)]


class _TorchStruct(_Distribution):
    name = "torch-struct"

    def log_partition(self) -> Tensor:
        return self.build_distribution().partition

    def sample(self) -> Tensor:
        return self.build_distribution().sample((1,))[0]

    def to_indicators(self, structure: Tensor) -> Tensor:
        return self.to_our_layout(structure)


def _check_element_count(element_count: int) -> None:
    if element_count > 10**8:
        raise TooLargeError


class TorchStructChain(_TorchStruct):
    def build_distribution(self) -> Any:
        emissions, transitions, start, end = self.leaves
        _check_element_count(emissions.numel() * transitions.numel())
        position = torch.arange(emissions.shape[1])[:, None]
        emissions = emissions + (position == 0) * start + (position == self.batch.lengths.view(-1, 1, 1) - 1) * end
        edges = emissions[:, 1:, :, None] + transitions.T
        edges[:, 0] += emissions[:, 0, None]
        return torch_struct.LinearChainCRF(edges, self.batch.lengths)

    def to_indicators(self, structure: Tensor) -> Tensor:
        return torch.cat([structure[:, :1].sum(2), structure.sum(3)], 1)


class TorchStructSegments(_TorchStruct):
    def build_distribution(self) -> Any:
        segments, transitions = self.leaves
        _check_element_count(segments.numel() * segments[0, 0].numel() ** 2)
        # It sums over a label before the first segment, and has a width of 0.
        links = transitions.T.repeat(segments.shape[1], 1, 1, 1)
        links[0] = torch.where(torch.arange(len(transitions)) == 0, 0, -1e9)
        edges = torch.nn.functional.pad(segments[..., None] + links, (0, 0, 0, 0, 1, 0), value=-1e9)
        return torch_struct.SemiMarkovCRF(edges)

    def to_indicators(self, structure: Tensor) -> Tensor:
        return structure[:, :, 1:].sum(4)


class TorchStructEisner(_TorchStruct):
    """Its root arcs lie on the diagonal."""

    def to_own_layout(self, arcs: Tensor) -> list[Tensor]:
        return [arcs[:, 1:, 1:].diagonal_scatter(arcs[:, 0, 1:].movedim(1, -1), 0, 1, 2)]

    def to_our_layout(self, primary: Tensor) -> Tensor:
        arcs, from_root = torch.zeros_like(self.batch.primary_scores), primary.diagonal(0, 1, 2)
        arcs[:, 1:, 1:] = primary.diagonal_scatter(torch.zeros_like(from_root), 0, 1, 2)
        arcs[:, 0, 1:] = from_root.movedim(-1, 1)
        return arcs

    def build_distribution(self) -> Any:
        return torch_struct.DependencyCRF(*self.leaves, self.batch.lengths, multiroot=False)


class TorchStructMatrixTree(TorchStructEisner):
    def build_distribution(self) -> Any:
        return torch_struct.NonProjectiveDependencyCRF(*self.leaves, self.batch.lengths)


class TorchStructCKY(_TorchStruct):
    """Its spans run from a first word to a last one, and always have labels."""

    def to_own_layout(self, spans: Tensor) -> list[Tensor]:
        return [spans.view(*spans.shape[:3], -1)[:, :-1, 1:]]

    def to_our_layout(self, primary: Tensor) -> Tensor:
        return torch.nn.functional.pad(primary, (0, 0, 1, 0, 0, 1)).view_as(self.batch.primary_scores)

    def build_distribution(self) -> Any:
        return torch_struct.TreeCRF(*self.leaves, self.batch.lengths)


class PytorchCRF(Contender):
    name = "pytorch-crf"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        emissions, *parameters = self.leaves
        self.crf = torchcrf.CRF(emissions.shape[2], batch_first=True)
        self.crf.transitions, self.crf.start_transitions, self.crf.end_transitions = map(torch.nn.Parameter, parameters)
        self.leaves = [emissions, self.crf.transitions, self.crf.start_transitions, self.crf.end_transitions]
        self.mask, self.tags = batch.mask, emissions.argmin(2)

    def log_partition(self) -> Tensor:
        return self.crf._compute_normalizer(self.leaves[0].transpose(0, 1), self.mask.T)

    def best(self) -> list[list[int]]:
        with torch.no_grad():
            return self.crf.decode(self.leaves[0], self.mask)

    def loss(self) -> ValueAndGradients:
        loss = -self.crf(self.leaves[0], self.tags, self.mask, reduction="mean")
        return loss, torch.autograd.grad(loss, self.leaves)

    def to_indicators(self, structure: list[list[int]]) -> Tensor:
        size = self.mask.shape[1]
        return super().to_indicators(torch.tensor([tags + [-100] * (size - len(tags)) for tags in structure]))


class OurLayer(PytorchCRF):
    name = Ours.name

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.layer = tt.nn.CRF(self.crf.num_tags, backend=Ours.backend)
        self.layer.transitions, self.layer.start, self.layer.end = (
            self.crf.transitions,
            self.crf.start_transitions,
            self.crf.end_transitions,
        )

    def loss(self) -> ValueAndGradients:
        loss = self.layer.loss(self.leaves[0], self.tags, self.mask)
        return loss, torch.autograd.grad(loss, self.leaves)


class Ufal(Contender):
    """TurboParser's C++, one sentence at a time. Its root may have several children."""

    name = "ufal"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.decode = import_module("ufal.chu_liu_edmonds").chu_liu_edmonds
        arcs = batch.primary_scores.double().cpu().mT
        self.matrices = [own[: n + 1, : n + 1].contiguous().numpy() for own, n in zip(arcs, batch.lengths, strict=True)]

    def log_partition(self) -> Tensor:
        raise NotImplementedError

    def best(self) -> list[list[int]]:
        return [self.decode(matrix)[0] for matrix in self.matrices]

    def to_indicators(self, structure: list[list[int]]) -> Tensor:
        size = self.batch.primary_scores.shape[1]
        return super().to_indicators(torch.tensor([heads[1:] + [-100] * (size - len(heads)) for heads in structure]))
