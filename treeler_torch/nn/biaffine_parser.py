"""A dependency parser head."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from treeler_torch.dp.engine_selection import Backend
from treeler_torch.losses import crf_loss
from treeler_torch.nn.arguments import Criterion
from treeler_torch.nn.multilinear import Trilinear
from treeler_torch.nn.parser_head import Nodes, ParserHead, Parts, pad_axes
from treeler_torch.structures import NonProjectiveTree, ProjectiveTree
from treeler_torch.structures.checks import Lengths, check_axes, check_shape

DependencyTree = ProjectiveTree | NonProjectiveTree


class BiaffineParser(ParserHead[DependencyTree]):
    """Maps word states [B, N, H] to heads [B, N], where 0 is the root; with labels, to [B, N, 2] of head and label.

    The root's state is learnt. In a target, a label of -100 is left out of the loss.

    Args:
        input_size: H.
        labels: the number of relations, or None for unlabelled trees.
        projective: whether arcs are forbidden to cross, in gold trees too.
        order: 2 also scores adjacent siblings, in memory O(N³). It needs `projective`.
        single_root: whether the root has exactly one child.
        arc_size, label_size, sibling_size: the size of each scorer's hidden layer.
        dropout: the dropout probability of those hidden layers.
        criterion: `crf_loss`, `hinge_loss` or `perceptron_loss`.
        backend, validate: as for the structures.
    """

    def __init__(
        self,
        input_size: int,
        labels: int | None = None,
        *,
        projective: bool = False,
        order: int = 1,
        single_root: bool = True,
        arc_size: int = 500,
        label_size: int = 100,
        sibling_size: int = 100,
        dropout: float = 0.33,
        criterion: Criterion = crf_loss,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        if order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, not {order!r}")
        if order == 2 and not projective:
            raise ValueError("order=2 needs projective=True: with crossing arcs, exact inference is NP-hard")
        super().__init__(input_size, labels, arc_size, label_size, dropout, criterion, backend, validate)
        self.projective, self.single_root = projective, single_root
        self.sibling_scorer = Trilinear(input_size, sibling_size, dropout) if order == 2 else None
        self.root = torch.nn.Parameter(torch.zeros(input_size))

    def extra_repr(self) -> str:
        return f"projective={self.projective}, single_root={self.single_root}"

    def label_scores(
        self, states: Tensor, heads: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None
    ) -> Tensor:
        """Return unnormalised scores [B, N, L] for the labels of the arcs from `heads` [B, N] to their words."""
        check_axes("heads", heads, "B, N")
        check_shape("heads", heads, (states.shape[0], heads.shape[1]))
        modifiers = torch.arange(1, heads.shape[1] + 1, device=heads.device).expand_as(heads)
        query = partial(self._score_labels, (heads, modifiers))
        return self(states, mask, lengths=lengths, max_words=heads.shape[1], _query=query)

    def _build_node_states(self, word_states: Tensor) -> Tensor:
        return torch.cat([self.root.to(word_states.dtype).expand(word_states.shape[0], 1, -1), word_states], 1)

    def _build_tree(self, scores: Tensor, nodes: Nodes) -> DependencyTree:
        options: dict[str, Any] = {"single_root": self.single_root, "backend": self.backend, "validate": self.validate}
        if not self.projective:
            return NonProjectiveTree(scores, lengths=nodes.lengths, **options)
        if self.sibling_scorer is not None:
            options["siblings"] = pad_axes(self.sibling_scorer(nodes.states), 3, nodes.padding)
        return ProjectiveTree(scores, lengths=nodes.lengths, **options)

    def _is_chart(self, trees: Tensor) -> bool:
        return trees.dtype == torch.bool

    def _find_parts(self, tree: DependencyTree, unlabelled_trees: Tensor) -> Parts:
        heads = unlabelled_trees
        indices = torch.arange(heads.shape[1], device=heads.device).expand_as(heads)
        return Parts(indices, (heads, indices + 1), (indices < tree.lengths[:, None]) & (heads >= 0))

    def _split_labels(self, tree: DependencyTree, trees: Tensor) -> tuple[Tensor, Tensor | None]:
        check_shape("trees, as heads or as heads and labels,", trees, tree.shape(), (*tree.shape(), 2))
        return (trees, None) if trees.dim() == 2 else (trees[..., 0], trees[..., 1])

    def _join_labels(self, unlabelled_trees: Tensor, labels: Tensor) -> Tensor:
        return torch.stack([unlabelled_trees, labels], -1)
