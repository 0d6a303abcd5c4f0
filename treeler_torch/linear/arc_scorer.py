"""Linear scores for arcs (McDonald, Crammer and Pereira 2005) and for pairs of arcs (Carreras 2007).

For each direction, a feature has one weight for any arc and one for each bin of a count. For an arc, the count is its
length. A template with the role `between` has a feature for each distinct value among the words that the arc spans,
and its count is the number of words with that value.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from treeler_torch.data.batch import Ranges
from treeler_torch.features.arc_bins import DIRECTION_WIDTH
from treeler_torch.features.templates import uses_role
from treeler_torch.linear.engine import INNER_GRANDCHILD, OUTER_GRANDCHILD, SIBLING, ArcParts, KeyLayout
from treeler_torch.linear.weights import EncodedCorpus, HashedTable

ARC_ROLES = ("head", "mod", "between")
SIBLING_ROLES = ("head", "mod", "sibling")
GRANDCHILD_ROLES = ("head", "mod", "grandchild")

_DROPOUT_MASK_COUNT = 4093  # a prime, so that no epoch length is likely to be a multiple of it


class _ArcTable(HashedTable):
    """Each training step drops a fraction `dropout` of the templates. In evaluation, the scores are scaled to match."""

    def __init__(self, templates: Sequence[str], bits: int, width: int, roles: tuple[str, ...], dropout: float) -> None:
        super().__init__(sorted(templates, key=lambda template: uses_role(template, "between")), bits, width)
        self._layout = KeyLayout(self.templates, roles, self.shift)
        self._between_start = sum(not uses_role(template, "between") for template in templates)
        self._dropout = dropout
        self._full_mask = np.ones((1, len(templates)), bool)

    @property
    def scale(self) -> float:
        """The factor by which the sum of a part's weights is multiplied."""
        return 1.0 if self.training else 1.0 - self._dropout

    @cached_property
    def _dropout_masks(self) -> np.ndarray:
        """`[M, F]`. The step selects the mask, so a resumed run and every device draw the same."""
        template_count = len(self.templates)
        ranks = np.tile(np.arange(template_count), (_DROPOUT_MASK_COUNT, 1))
        return np.random.default_rng(self.width).permuted(ranks, axis=1) >= int(self._dropout * template_count)

    def _get_parts(self, encoded: EncodedCorpus, batch: Ranges, candidates: np.ndarray | None) -> ArcParts:
        masks = self._dropout_masks if self.training and self._dropout else self._full_mask
        return ArcParts(self._layout, encoded.hashes, batch, candidates, masks, self.scale, self._between_start)


class ArcScorer(_ArcTable):
    """Scores dependency arcs from feature templates."""

    def __init__(self, templates: Sequence[str], bits: int, dropout: float = 0) -> None:
        super().__init__(templates, bits, 2 * DIRECTION_WIDTH, ARC_ROLES, dropout)

    def forward(self, encoded: EncodedCorpus, batch: Ranges, candidates: np.ndarray | None = None) -> Tensor:
        """Return scores `[B, N+1, N+1]` by head and modifier; or `[B, K, N+1]`, for `candidates` `[words, K]`."""
        return self._track_gradient(self.engine.score_arcs(self.weights, self._get_parts(encoded, batch, candidates)))


class SecondOrderScorer(_ArcTable):
    """Scores a candidate arc together with its sibling, or with a child of its modifier, either of which may be absent.

    The count is the distance from the modifier to this third word, or to the head if there is none. Outer
    grandchildren have two directions of their own.
    """

    def __init__(self, templates: Sequence[str], bits: int, roles: tuple[str, str, str], dropout: float = 0) -> None:
        self._part_types = (SIBLING,) if roles == SIBLING_ROLES else (INNER_GRANDCHILD, OUTER_GRANDCHILD)
        super().__init__(templates, bits, 2 * DIRECTION_WIDTH * len(self._part_types), roles, dropout)

    def forward(self, encoded: EncodedCorpus, batch: Ranges, candidates: np.ndarray) -> list[Tensor]:
        """Return scores `[B, K, N+1, N+1]` for `ProjectiveTree`: of siblings, or of inner and outer grandchildren."""
        parts = self._get_parts(encoded, batch, candidates)
        return [*map(self._track_gradient, self.engine.score_second_order(self.weights, parts, self._part_types))]
