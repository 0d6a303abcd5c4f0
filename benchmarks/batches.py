"""Random batches: standard normal float32 scores, and lengths from half the longest up to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import treeler_torch as tt


@dataclass
class Batch:
    scores: dict[str, Tensor]
    lengths: Tensor
    construct: Callable[..., Any]

    def __post_init__(self) -> None:
        self.mask = torch.arange(self.primary_scores.shape[1]) < self.lengths[:, None]

    def build_structure(self, backend: str = "auto") -> Any:
        if self.construct is tt.Chain:
            return tt.Chain(**self.scores, mask=self.mask, backend=backend)
        return self.construct(**self.scores, lengths=self.lengths, backend=backend)

    def sharpen(self, scale: float, lead: float) -> None:
        """Scale all scores. Then each part of a random structure gains from 0 to twice `lead` in the first tensor."""
        for scores in self.scores.values():
            scores *= scale
        if lead:
            structure = self.build_structure()
            target = structure.with_scores(10 * scale * torch.randn_like(self.primary_scores)).argmax()
            self.primary_scores.add_(structure.parts(target)[0] * torch.rand_like(self.primary_scores), alpha=2 * lead)

    @property
    def primary_scores(self) -> Tensor:
        return next(iter(self.scores.values()))


def _make_batch(construct: Callable[..., Any], batch_size: int, length: int, **shapes: tuple[int, ...]) -> Batch:
    lengths = torch.randint(length // 2, length + 1, (batch_size,))
    lengths[0] = length
    return Batch({name: torch.randn(shape) for name, shape in shapes.items()}, lengths, construct)


def make_multiclass_batch(batch_size: int, class_count: int) -> Batch:
    def construct(scores: Tensor, lengths: Tensor, backend: str) -> Any:
        return tt.Multiclass(scores, backend=backend)

    return _make_batch(construct, batch_size, class_count, scores=(batch_size, class_count))


def make_chain_batch(batch_size: int, length: int, tag_count: int) -> Batch:
    return _make_batch(
        tt.Chain,
        batch_size,
        length,
        emissions=(batch_size, length, tag_count),
        transitions=(tag_count, tag_count),
        start=(tag_count,),
        end=(tag_count,),
    )


def make_trigram_batch(batch_size: int, length: int, tag_count: int) -> Batch:
    return _make_batch(
        tt.Chain,
        batch_size,
        length,
        emissions=(batch_size, length, tag_count),
        transitions=(tag_count, tag_count),
        trigrams=(tag_count,) * 3,
    )


def make_segments_batch(batch_size: int, length: int, max_width: int, labels: int) -> Batch:
    batch = _make_batch(
        tt.SemiMarkov,
        batch_size,
        length,
        segments=(batch_size, length, max_width, labels),
        transitions=(labels, labels),
    )
    batch.lengths.fill_(length)  # torch-struct's semi-Markov results are wrong on ragged batches
    return batch


def make_spans_batch(batch_size: int, length: int, *labels: int) -> Batch:
    return _make_batch(tt.SpanTree, batch_size, length, spans=(batch_size, length + 1, length + 1, *labels))


def make_projective_batch(batch_size: int, length: int, *labels: int) -> Batch:
    return _make_batch(tt.ProjectiveTree, batch_size, length, arcs=(batch_size, length + 1, length + 1, *labels))


def make_nonprojective_batch(batch_size: int, length: int, single_root: bool = True) -> Batch:
    return _make_batch(
        partial(tt.NonProjectiveTree, single_root=single_root),
        batch_size,
        length,
        arcs=(batch_size, length + 1, length + 1),
    )


def make_sibling_batch(batch_size: int, length: int) -> Batch:
    size = length + 1
    batch = _make_batch(
        tt.ProjectiveTree, batch_size, length, arcs=(batch_size, size, size), siblings=(batch_size, size, size, size)
    )
    batch.scores["siblings"].diagonal(0, 1, 3).zero_()  # SuPar gives first children no score
    return batch


def make_grandchild_batch(batch_size: int, length: int, candidate_count: int | None = None) -> Batch:
    """With `candidate_count`, each word has that many candidates: its left neighbour, and random others."""
    size, candidates = length + 1, None
    if candidate_count:
        candidates = (
            (torch.rand(batch_size, size, size) + torch.eye(size).roll(1, 1)).topk(candidate_count, dim=1).indices
        )

    def construct(arcs: Tensor, siblings: Tensor, inner: Tensor, outer: Tensor, **options: Any) -> Any:
        return tt.ProjectiveTree(
            arcs, siblings=siblings, grandchildren=(inner, outer), candidates=candidates, **options
        )

    arcs = (batch_size, candidate_count or size, size)
    return _make_batch(
        construct, batch_size, length, arcs=arcs, siblings=(*arcs, size), inner=(*arcs, size), outer=(*arcs, size)
    )
