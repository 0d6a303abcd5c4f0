"""The base class of the parser heads, which model p(tree, labels) = p(tree) · Π p(label | part)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.tracing import is_readable
from treeler_torch.losses import Reduction
from treeler_torch.nn.arguments import Criterion, prepare_mask
from treeler_torch.nn.layer import Layer
from treeler_torch.nn.multilinear import Biaffine, gather_rows
from treeler_torch.structures import Chain, Structure
from treeler_torch.structures.checks import Lengths, check_axes, check_shape, check_tensor


class Nodes(NamedTuple):
    """The positions of a chart over W words: the root and the words, or the fenceposts."""

    states: Tensor  # [B, W + 1, H]
    lengths: Tensor  # [B]
    padding: int  # the number of positions that results have beyond W


class Parts(NamedTuple):
    """The P arcs or spans of each unlabelled tree."""

    flat_indices: Tensor  # [B, P]: into `trees.flatten(1)`
    node_indices: tuple[Tensor, Tensor]  # each [B, P]
    mask: Tensor  # [B, P]: false in padding


class ParserHead[Tree: Structure[Any]](Layer, ABC):
    """Maps encoder states [B, N, H] to trees whose parts are pairs of positions.

    Labels are normalised for each part, so they do not change log Z. `loss` and `decode` therefore score them only on
    the parts of one tree, in memory O(N² + N·L); `forward` scores all N²·L.

    Every method takes a `mask` [B, N], `lengths` [B] or neither. The mask may have holes, as a mask of first subwords
    does: targets and results then index the unmasked positions only. Results are padded to `max_words`, by default N.
    """

    def __init__(
        self,
        input_size: int,
        labels: int | None,
        part_size: int,
        label_size: int,
        dropout: float,
        criterion: Criterion,
        backend: Backend,
        validate: bool,
    ) -> None:
        super().__init__()
        if labels is not None and labels < 1:
            raise ValueError(f"labels must be 1 or more, or None for unlabelled trees, not {labels}")
        self.input_size, self.criterion, self.backend, self.validate = input_size, criterion, backend, validate
        self.part_scorer = Biaffine(input_size, part_size, 1, dropout)
        self.label_scorer = None if labels is None else Biaffine(input_size, label_size, labels, dropout)

    def forward(
        self,
        states: Tensor,
        mask: Tensor | None = None,
        *,
        lengths: Lengths = None,
        max_words: int | None = None,
        _query: Callable[[Nodes], Any] | None = None,
    ) -> Tree:
        """Return the distribution over trees, with their labels if the head has any."""
        # The other methods run as `_query`, inside this call, because FSDP gathers the parameters only around it.
        query = self._build_labelled_tree if _query is None else _query
        return query(self._prepare_nodes(states, mask, lengths, max_words))

    def unlabelled(
        self, states: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None, max_words: int | None = None
    ) -> Tree:
        """Return the distribution over trees with the labels summed out, which scores no labels."""
        return self(states, mask, lengths=lengths, max_words=max_words, _query=self._build_unlabelled_tree)

    def loss(
        self,
        states: Tensor,
        trees: Tensor,
        mask: Tensor | None = None,
        reduction: Reduction = "mean",
        *,
        lengths: Lengths = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute `criterion` on the unlabelled trees plus `criterion` on their labels: by default, -log p(trees).

        `trees` is shaped like the result of `decode`, for any `max_words`. It may instead be a bool tensor of allowed
        parts, as for `crf_loss`. Unlabelled heads, and allowed parts without a label axis, leave the labels out.
        """
        check_tensor("trees", trees)
        if trees.dim() < 2:
            raise ValueError(f"trees must have a batch axis and a word axis, not the shape {list(trees.shape)}")
        query = partial(self._compute_loss, trees.to(states.device), reduction, weights)
        return self(states, mask, lengths=lengths, max_words=trees.shape[1] - int(self._is_chart(trees)), _query=query)

    def decode(
        self,
        states: Tensor,
        mask: Tensor | None = None,
        *,
        lengths: Lengths = None,
        max_words: int | None = None,
        min_risk: bool = False,
    ) -> Tensor:
        """Return the best unlabelled trees, with the best label for each of their parts.

        With `min_risk`, they are the trees with the most correct parts in expectation, instead of the most probable.
        """
        return self(states, mask, lengths=lengths, max_words=max_words, _query=partial(self._decode, min_risk))

    @abstractmethod
    def _build_node_states(self, word_states: Tensor) -> Tensor:
        """Return the node states [B, W + 1, ...] for `word_states` [B, W, H]."""

    @abstractmethod
    def _build_tree(self, scores: Tensor, nodes: Nodes) -> Tree:
        """Return the structure with the `scores` [B, M, M] or [B, M, M, L] of all pairs of nodes, already padded."""

    @abstractmethod
    def _is_chart(self, trees: Tensor) -> bool:
        """Return whether `trees` has two axes of nodes, as opposed to one axis of words."""

    @abstractmethod
    def _find_parts(self, tree: Tree, unlabelled_trees: Tensor) -> Parts:
        """Return the parts of `unlabelled_trees`. The indices must be in range for any input."""

    @abstractmethod
    def _split_labels(self, tree: Tree, trees: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the unlabelled trees, and their labels in the same shape, or None if `trees` has no labels."""

    @abstractmethod
    def _join_labels(self, unlabelled_trees: Tensor, labels: Tensor) -> Tensor:
        """Return labelled trees. This is the inverse of `_split_labels`."""

    def _prepare_nodes(self, states: Tensor, mask: Tensor | None, lengths: Lengths, max_words: int | None) -> Nodes:
        """Move the words' states to the front, and drop the positions beyond the longest sentence if that is known."""
        check_axes("states", states, "B, N, H")
        check_shape("states", states, (*states.shape[:2], self.input_size))
        if max_words is not None and max_words < 0:
            raise ValueError(f"max_words must be 0 or more, not {max_words}")
        mask = prepare_mask(mask, self.validate)
        is_word = Chain(states[..., :1], mask=mask, lengths=lengths, validate=self.validate).mask
        if mask is None and isinstance(lengths, Tensor):  # on an accelerator, only the tree checks their values
            lengths = lengths.to(states.device, torch.int64)
        else:
            lengths = is_word.sum(1)

        chart_size = result_size = states.shape[1] if max_words is None else max_words
        if is_readable(lengths) and len(lengths) and (lengths.is_cpu or (mask is not None and self.validate)):
            chart_size = int(lengths.max())
            if chart_size > result_size:
                raise ValueError(f"a sentence has {chart_size} words, but the trees or max_words allow {result_size}")
        word_states = states.where(is_word[..., None], 0)  # a NaN in the padding would reach the weights' gradients
        if mask is not None:
            word_states = gather_rows(word_states, (~is_word).argsort(dim=1, stable=True)[:, :chart_size])
        word_states = pad_axes(word_states, 1, chart_size - word_states.shape[1])
        return Nodes(self._build_node_states(word_states), lengths, result_size - chart_size)

    def _build_unlabelled_tree(self, nodes: Nodes) -> Tree:
        return self._build_tree(pad_axes(self.part_scorer(nodes.states)[..., 0], 2, nodes.padding), nodes)

    def _build_labelled_tree(self, nodes: Nodes) -> Tree:
        if self.label_scorer is None:
            return self._build_unlabelled_tree(nodes)
        scores = self.part_scorer(nodes.states)
        dtype = torch.promote_types(scores.dtype, torch.float32)
        scores = scores + self.label_scorer(nodes.states).log_softmax(-1, dtype)
        return self._build_tree(pad_axes(scores, 2, nodes.padding), nodes)

    def _score_labels(self, node_indices: tuple[Tensor, Tensor], nodes: Nodes) -> Tensor:
        """Return label scores [B, P, L]. Indices in the padding are clamped to the chart."""
        if self.label_scorer is None:
            raise ValueError("this parser has no labels")
        first, second = (indices.to(nodes.lengths).clamp(0, nodes.states.shape[1] - 1) for indices in node_indices)
        return self.label_scorer(nodes.states, (first, second))

    def _build_label_chain(self, parts: Parts, nodes: Nodes) -> Chain:
        """Return the distribution over the labels [B, P] of `parts`, which are independent."""
        scores = self._score_labels(parts.node_indices, nodes)
        return Chain(scores, mask=parts.mask, backend=self.backend, validate=self.validate)

    def _compute_loss(self, trees: Tensor, reduction: Reduction, weights: Tensor | None, nodes: Nodes) -> Tensor:
        criterion = partial(self.criterion, reduction=reduction, weights=weights)
        trees, nodes = pad_axes(trees, 1 + self._is_chart(trees), -nodes.padding), nodes._replace(padding=0)
        if trees.dtype == torch.bool and trees.dim() == 4:
            return criterion(self._build_labelled_tree(nodes), trees)
        tree = self._build_unlabelled_tree(nodes)
        if self.label_scorer is None or trees.dtype == torch.bool:
            return criterion(tree, trees)
        unlabelled_trees, labels = self._split_labels(tree, trees)
        tree_loss = criterion(tree, unlabelled_trees)
        if labels is None:
            return tree_loss
        parts = self._find_parts(tree, unlabelled_trees)
        label_chain, labels = self._build_label_chain(parts, nodes), labels.flatten(1).gather(1, parts.flat_indices)
        if reduction == "token_mean":  # the divisor is the number of words, not of labelled parts
            return tree_loss + criterion(label_chain, labels, reduction="sum") / nodes.lengths.sum().clamp(min=1)
        return tree_loss + criterion(label_chain, labels)

    def _decode(self, min_risk: bool, nodes: Nodes) -> Tensor:
        tree = self._build_unlabelled_tree(nodes._replace(padding=0))
        trees = tree.min_risk() if min_risk else tree.argmax()
        if self.label_scorer is not None:
            parts = self._find_parts(tree, trees)
            labels = trees.flatten(1).scatter(1, parts.flat_indices, self._build_label_chain(parts, nodes).argmax())
            trees = self._join_labels(trees, labels.view_as(trees))
        return pad_axes(trees, 1 + self._is_chart(trees), nodes.padding, IGNORE_INDEX)


def pad_axes(tensor: Tensor, axis_count: int, padding: int, value: int = 0) -> Tensor:
    """Append `padding` elements to each of the `axis_count` axes after the batch axis. A negative `padding` crops."""
    if padding == 0:
        return tensor
    return torch.constant_pad_nd(tensor, (0, 0) * (tensor.dim() - 1 - axis_count) + (0, padding) * axis_count, value)
