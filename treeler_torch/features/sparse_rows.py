"""A matrix of feature values in compressed sparse row (CSR) format."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike


class SparseRows(NamedTuple):
    """Row `r` has `values[k]` at `features[k]` for `k` in `range(offsets[r], offsets[r + 1])`. Duplicates add up."""

    offsets: np.ndarray  # [rows + 1] int64
    features: np.ndarray  # [K] uint32
    values: np.ndarray = np.empty(0, np.float32)  # [K] float32, or empty if every value is 1

    @classmethod
    def from_arrays(cls, offsets: ArrayLike, features: ArrayLike, values: ArrayLike) -> Self:
        """Convert arrays of any numeric type, such as a CSR matrix's `indptr`, `indices` and `data`."""
        return cls(*map(np.ascontiguousarray, (offsets, features, values), (np.int64, np.uint32, np.float32)))

    def insert_empty_rows(self, row_indices: np.ndarray, row_count: int) -> Self:
        """Return `row_count` rows: these at the increasing `row_indices`, and otherwise empty ones."""
        return self._replace(offsets=self.offsets[np.searchsorted(row_indices, np.arange(row_count + 1))])
