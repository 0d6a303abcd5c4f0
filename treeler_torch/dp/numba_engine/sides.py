"""A sentence's candidate arcs, grouped by the side of the head that they leave. `get_side` numbers the sides."""

from typing import NamedTuple

import numpy as np

from treeler_torch.dp.recurrences import arc_lists
from treeler_torch.dp.recurrences.arc_lists import RIGHT_OF_ROOT
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import Array

SIBLING, INNER, OUTER = range(3)  # the relations, for each of which an arc has a bracket

get_side = inline(arc_lists.get_side)


class Sides(NamedTuple):
    """Arcs are numbered side by side, and within a side from short to long."""

    first_arc: Array  # [side + 1]: the index of its first arc
    max_width: Array  # [side]: the width of its widest half-span
    side: Array  # [arc]
    length: Array  # [arc]
    modifier: Array  # [arc]
    candidate_index: Array  # [arc]: which of its modifier's candidates it is


@subroutine
def group_arcs_by_side(candidates: Array, word_count: int) -> Sides:
    """Sort the arcs of `candidates` [K, N+1] by side, with a counting sort."""
    first, max_width = np.zeros(2 * word_count + 3, np.int64), np.zeros(2 * word_count + 2, np.int64)
    for modifier in range(1, word_count + 1):
        for head in candidates[:, modifier]:
            if head >= 0:
                first[get_side(head, modifier > head) + 1] += 1
    for side in range(1, len(max_width)):
        first[side + 1] += first[side]
        max_width[side] = word_count - side // 2 if side % 2 else side // 2 - 1
    arcs, arc_counts = np.empty((4, first[-1]), np.int64), np.zeros(len(max_width), np.int64)
    for modifier in range(1, word_count + 1):
        for candidate_index, head in enumerate(candidates[:, modifier]):
            if head >= 0:
                side = get_side(head, modifier > head)
                arc = first[side] + arc_counts[side] if side % 2 else first[side + 1] - 1 - arc_counts[side]
                arcs[0, arc], arcs[1, arc], arcs[2, arc], arcs[3, arc] = (
                    side,
                    abs(modifier - head),
                    modifier,
                    candidate_index,
                )
                arc_counts[side] += 1
    return Sides(first, max_width, arcs[0], arcs[1], arcs[2], arcs[3])


@inline
def get_bracket_extent(sides: Sides, arc: int, relation: int, single_root: bool) -> tuple[int, int]:
    """Return the side whose children a bracket of `arc` sums over, and the widest half-span that it takes."""
    side, modifier = sides.side[arc], sides.modifier[arc]
    if relation == SIBLING:
        return side, 0 if single_root and side == RIGHT_OF_ROOT else sides.length[arc] - 1
    if relation == INNER:
        return get_side(modifier, side % 2 == 0), sides.length[arc] - 1
    outer_side = get_side(modifier, side % 2 == 1)
    return outer_side, sides.max_width[outer_side]


@inline
def count_children(sides: Sides, side: int) -> int:
    return sides.first_arc[side + 1] - sides.first_arc[side]


@inline
def count_children_within(sides: Sides, side: int, width: int) -> int:
    count = 0
    while count < count_children(sides, side) and sides.length[sides.first_arc[side] + count] <= width:
        count += 1
    return count
