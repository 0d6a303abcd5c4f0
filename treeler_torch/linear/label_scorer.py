"""Linear scores for each label of a part: the tags of a word, or the relations of an arc."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from treeler_torch.data.batch import Ranges
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.engine import InitialScores, RowFeatures
from treeler_torch.linear.weights import EncodedCorpus, HashedTable


class LabelScorer(HashedTable):
    """A feature has one weight for each of `width` labels."""

    def forward(self, encoded: EncodedCorpus, batch: Ranges, roles: Mapping[str, np.ndarray]) -> Tensor:
        """Return scores `[P, L]` for one part for each word. `roles` has the positions `[P]` of each part's words."""
        rows = self.encode_parts(encoded, batch, batch.rows, roles)
        return self.score_rows(rows, Ranges(np.zeros(1, np.int64), np.array([len(batch.rows)]))).squeeze(0)

    def score_words(self, encoded: EncodedCorpus, batch: Ranges, role: str) -> Tensor:
        """Return scores `[B, N, L]` for the parts in which a word has the only `role`."""

        def encode_words() -> SparseRows:
            sentences = encoded.sentences.compact()  # a temporary copy, whose index arrays are freed with it
            return self.encode_parts(encoded, sentences, sentences.rows, {role: sentences.positions})

        return self.score_rows(encoded.cache.get(role, self, encode_words), batch)

    def encode_parts(
        self, encoded: EncodedCorpus, batch: Ranges, rows: np.ndarray, roles: Mapping[str, np.ndarray]
    ) -> SparseRows:
        """Return the slots of P parts, given their sentences' `rows` `[P]` in `batch` and the `roles`' positions."""
        slots = self.templates.compute_keys(encoded.hashes, batch.starts[rows], batch.lengths[rows], roles)
        slots >>= self.shift
        return SparseRows(np.arange(len(slots) + 1) * len(self.templates), slots.ravel())

    def score_rows(self, rows: SparseRows, ranges: Ranges, initial: Tensor | InitialScores | None = None) -> Tensor:
        """Return scores `[B, N, L]` for the `ranges` of the constant `rows` of slots.

        They are added to any `initial` scores: in place to a tensor, which must be another call's result.
        """
        return self._track_gradient(
            self.engine.score_rows(self.weights, RowFeatures(rows, ranges, 1, self.width), initial)
        )
