"""The textbook names. Each takes the arguments of its structure, and returns plain tensors."""

from typing import Any

from torch import Tensor

from treeler_torch.structures import Chain, NonProjectiveTree, ProjectiveTree, SpanTree

__all__ = ["chu_liu_edmonds", "cky", "eisner", "forward_backward", "inside_outside", "matrix_tree", "viterbi"]


def viterbi(emissions: Tensor, transitions: Tensor | None = None, **options: Any) -> Tensor:
    """Return the best tags [B, N] of a `Chain`."""
    return Chain(emissions, transitions, **options).argmax()


def forward_backward(emissions: Tensor, transitions: Tensor | None = None, **options: Any) -> tuple[Tensor, Tensor]:
    """Return log Z [B] and the tags' marginals [B, N, L] of a `Chain`."""
    return Chain(emissions, transitions, **options).log_partition_and_marginals()


def eisner(arcs: Tensor, **options: Any) -> Tensor:
    """Return the best heads [B, N] of a `ProjectiveTree`."""
    return ProjectiveTree(arcs, **options).argmax()


def inside_outside(arcs: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    """Return log Z [B] and the arcs' marginals [B, N+1, N+1] of a `ProjectiveTree`."""
    return ProjectiveTree(arcs, **options).log_partition_and_marginals()


def chu_liu_edmonds(arcs: Tensor, **options: Any) -> Tensor:
    """Return the best heads [B, N] of a `NonProjectiveTree`."""
    return NonProjectiveTree(arcs, **options).argmax()


def matrix_tree(arcs: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    """Return log Z [B] and the arcs' marginals [B, N+1, N+1] of a `NonProjectiveTree`."""
    return NonProjectiveTree(arcs, **options).log_partition_and_marginals()


def cky(spans: Tensor, **options: Any) -> Tensor:
    """Return the best chart [B, N+1, N+1] of a `SpanTree`."""
    return SpanTree(spans, **options).argmax()
