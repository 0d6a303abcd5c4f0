"""A constituency parser head."""

from functools import partial

import torch
from torch import Tensor

from treeler_torch.constants import IGNORE_INDEX
from treeler_torch.dp.engine_selection import Backend
from treeler_torch.losses import crf_loss
from treeler_torch.nn.arguments import Criterion
from treeler_torch.nn.parser_head import Nodes, ParserHead, Parts
from treeler_torch.structures import SpanTree
from treeler_torch.structures.checks import Lengths, check_axes, check_shape


class SpanParser(ParserHead[SpanTree]):
    """Maps word states [B, N, H] to binary trees, as the charts [B, N+1, N+1] of a `SpanTree`.

    A span is scored from its two fenceposts, and a fencepost's state concatenates those of the two adjacent words.

    Args:
        input_size: H.
        labels: the number of categories, with the one that binarisation adds, or None for unlabelled trees.
        span_size, label_size: the size of each scorer's hidden layer.
        dropout: the dropout probability of those hidden layers.
        criterion: `crf_loss`, `hinge_loss` or `perceptron_loss`.
        backend, validate: as for the structures.
    """

    def __init__(
        self,
        input_size: int,
        labels: int | None = None,
        *,
        span_size: int = 500,
        label_size: int = 100,
        dropout: float = 0.33,
        criterion: Criterion = crf_loss,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        super().__init__(2 * input_size, labels, span_size, label_size, dropout, criterion, backend, validate)
        self.input_size = input_size

    def label_scores(
        self, states: Tensor, starts: Tensor, ends: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None
    ) -> Tensor:
        """Return unnormalised scores [B, P, L] for the labels of the spans from the fenceposts `starts` to `ends`."""
        check_axes("starts", starts, "B, N")
        check_shape("ends", ends, (states.shape[0], starts.shape[1]))
        return self(states, mask, lengths=lengths, _query=partial(self._score_labels, (starts, ends)))

    def _build_node_states(self, word_states: Tensor) -> Tensor:
        before, after = (torch.constant_pad_nd(word_states, (0, 0, *padding)) for padding in ((1, 0), (0, 1)))
        return torch.cat([before, after], 2)

    def _build_tree(self, scores: Tensor, nodes: Nodes) -> SpanTree:
        return SpanTree(scores, lengths=nodes.lengths, backend=self.backend, validate=self.validate)

    def _is_chart(self, trees: Tensor) -> bool:
        return True

    def _find_parts(self, tree: SpanTree, unlabelled_trees: Tensor) -> Parts:
        is_span = (tree.get_valid_mask() & (unlabelled_trees != IGNORE_INDEX)).flatten(1)
        node_count = unlabelled_trees.shape[1]
        indices = (~is_span).argsort(dim=1, stable=True).narrow(1, 0, 2 * node_count - 1)
        return Parts(indices, (indices // node_count, indices % node_count), is_span.gather(1, indices))

    def _split_labels(self, tree: SpanTree, trees: Tensor) -> tuple[Tensor, Tensor]:
        check_shape("trees", trees, tree.shape())
        return trees.where(trees == IGNORE_INDEX, 0), trees

    def _join_labels(self, unlabelled_trees: Tensor, labels: Tensor) -> Tensor:
        return labels
