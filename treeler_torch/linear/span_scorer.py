"""Linear scores for all spans of a sentence, and for the labels of given spans."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from treeler_torch.data.batch import Ranges
from treeler_torch.features.span_aggregates import SpanAggregates
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.features.templates import parse_template
from treeler_torch.linear.engine import PHRASE_TYPE_COUNT, KeyLayout, SpanParts
from treeler_torch.linear.label_scorer import LabelScorer
from treeler_torch.linear.weights import EncodedCorpus, HashedTable

SPAN_ROLES = ("first", "last")

_FIRST_WORD, _LAST_WORD, _WHOLE_SPAN, _EACH_WORD = range(4)


class SpanScorer(HashedTable):
    """A feature has one weight for each phrase type, and a span's score is the maximum over the types.

    So the chart needs no label axis, and yet a start that suits only an NP does not add to an end that suits a VP.
    """

    def __init__(self, templates: Sequence[str], bits: int) -> None:
        super().__init__(sorted(templates, key=_get_template_group), bits, PHRASE_TYPE_COUNT)
        group_sizes = np.bincount([*map(_get_template_group, templates)], minlength=_EACH_WORD + 1)
        self._group_ends = np.cumsum(group_sizes)
        self._layout = KeyLayout(self.templates, SPAN_ROLES, self.shift)
        self._aggregates = SpanAggregates(self.templates)

    def forward(self, encoded: EncodedCorpus, batch: Ranges, phrase_types: Tensor | None = None) -> Tensor:
        """Return scores `[B, N+1, N+1]`. Every tree has all spans of one word, so those score 0.

        Args:
            phrase_types: int64 `[B, N+1, N+1]`, the type that each span must take, or negative for its best type.
        """
        table = _get_aggregate_table(self._aggregates, encoded)
        parts = SpanParts(self._layout, encoded.hashes, batch, self._aggregates, table, self._group_ends, phrase_types)
        return self._track_gradient(self.engine.score_spans(self.weights, parts))


class SpanLabelScorer(LabelScorer):
    """A `LabelScorer` whose templates may aggregate over the words from the role `first` to the role `last`."""

    def __init__(self, templates: Sequence[str], bits: int, width: int) -> None:
        super().__init__(templates, bits, width)
        self._aggregates = SpanAggregates(self.templates)

    def encode_parts(
        self, encoded: EncodedCorpus, batch: Ranges, rows: np.ndarray, roles: Mapping[str, np.ndarray]
    ) -> SparseRows:
        starts = batch.starts[rows]
        partial_keys = self.templates.compute_keys(encoded.hashes, starts, batch.lengths[rows], roles)
        table = _get_aggregate_table(self._aggregates, encoded)
        keys = self._aggregates.list_keys(table, partial_keys, starts - 1 + roles["first"], starts - 1 + roles["last"])
        return SparseRows(keys.offsets, keys.features >> self.shift)


def _get_aggregate_table(aggregates: SpanAggregates, encoded: EncodedCorpus) -> np.ndarray:
    return encoded.cache.get("table", aggregates, lambda: aggregates.build_table(encoded.hashes))


def _get_template_group(template: str) -> int:
    """Return which words of a span the template reads. What depends on one end alone is scored once for all spans."""
    roles = {atom.role for atom in parse_template(template)}
    if roles <= {"first"}:
        return _FIRST_WORD
    return _LAST_WORD if roles == {"last"} else _EACH_WORD if "each" in roles else _WHOLE_SPAN
