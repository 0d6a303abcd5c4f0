"""Linear scores for each label of each row of a sparse matrix: a text's n-grams, or a user's own features."""

import math

import numpy as np
from torch import Tensor

from treeler_torch.data.batch import Ranges
from treeler_torch.devices import upload_array
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.engine import RowFeatures
from treeler_torch.linear.weights import FIXED_POINT_SCALE, WeightTable


class MatrixScorer(WeightTable):
    """Each of `feature_count` features has consecutive weights for the `width` labels.

    If that would take more than `2 ** bits` weights, neighbouring features overlap, as they do in a hashed table.
    The rows that it scores are uploaded to the weights' device once, so they must never change.
    """

    def __init__(self, feature_count: int, width: int, bits: int = 28) -> None:
        stride = max(1, min(width, 2**bits // max(feature_count, 1)))
        super().__init__(feature_count * stride + width)
        self.width = width
        self._stride = stride

    def forward(self, rows: SparseRows, row_indices: np.ndarray) -> Tensor:
        """Return scores `[..., width]` for the rows at `row_indices` `[...]`. The index -1 selects an empty row."""
        starts = row_indices.ravel().astype(np.int64)
        ranges = Ranges(starts.clip(min=0), (starts >= 0).astype(np.int64), padded_length=1)
        return self._score(RowFeatures(rows, ranges, self._stride, self.width), row_indices.shape)

    def score_words(self, rows: SparseRows, batch: Ranges) -> Tensor:
        """Return scores `[B, N, width]` for a batch of a corpus that has one row for each word."""
        return self._score(RowFeatures(rows, batch, self._stride, self.width), (len(batch), batch.padded_length))

    def score_examples(self, rows: SparseRows, batch: Ranges, labels: Tensor | None = None) -> Tensor:
        """Return scores `[B, width]` for ranges of one row each; or scores `[B, K]` of only the `labels` `[B, K]`."""
        width = self.width if labels is None else labels.shape[1]
        return self._score(RowFeatures(rows, batch, self._stride, width, labels), (len(batch),))

    def adapt_to_values(self, rows: SparseRows) -> None:
        """Lower `fixed_point_scale`, if need be, so that no sum of gradients over the training `rows` can overflow."""
        bound = max(float(np.abs(rows.values).sum(dtype=np.float64)), 1)
        self.fixed_point_scale = min(FIXED_POINT_SCALE, 2.0 ** math.floor(62 - math.log2(bound)))

    def gather_weights(self, features: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
        """Return the weights of `features` for `labels`, which broadcast, without copying the table to the host."""
        indices = upload_array(features.astype(np.int64) * self._stride + labels, self.weights.device)
        return self.weights[indices].numpy(force=True)

    @property
    def feature_weights(self) -> np.ndarray:
        """The weights `[features, width]` on the host: a view if the table is on the CPU, and otherwise a copy."""
        return self.weights.cpu().unfold(0, self.width, self._stride)[:-1].numpy()

    def _score(self, features: RowFeatures, shape: tuple[int, ...]) -> Tensor:
        scores = self.engine.score_rows(self.weights, features, None)
        return self._track_gradient(scores._replace(values=scores.values.view(*shape, features.width)))
