"""The forests of span tables and of `ArcLists`. `offsets` holds the first node of each score tensor, and then `one`."""

import numpy as np

from treeler_torch.dp.numba_engine.forest.graph import (
    Forest,
    ForestBuilder,
    add_run,
    finish_forest,
    reserve_nodes,
    start_forest,
)
from treeler_torch.dp.numba_engine.rules import (
    AXIOM_BITS,
    FENCEPOSTS,
    GOAL,
    ITEM_COUNT,
    get_first_start,
    get_rule,
    get_score_index,
    get_sibling_index,
    get_split_range,
)
from treeler_torch.dp.numba_engine.sides import (
    INNER,
    OUTER,
    SIBLING,
    Sides,
    count_children,
    count_children_within,
    get_bracket_extent,
    group_arcs_by_side,
)
from treeler_torch.dp.recurrences.arc_lists import RIGHT_OF_ROOT
from treeler_torch.dp.recurrences.tables import UNSCORED
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import Array


@subroutine
def build_span_forest(offsets: Array, shape: Array, layout: Array, table: Array) -> Forest:
    one, row, fenceposts, rule_count = offsets[-1], shape[-1], table[-1, FENCEPOSTS], len(table) - 1
    size = max(layout[0] + 1 - fenceposts, 1)
    forest = start_forest(rule_count * size * (size + 1) // 2, one)
    chart = reserve_nodes(forest, table[-1, ITEM_COUNT] * size * size)  # [item, i, j]
    for i in range(size):
        for item in range(table[-1, ITEM_COUNT]):
            leaf = i * row + i + 1 if fenceposts and layout[0] else one
            add_run(
                forest,
                chart + (item * size + i) * size + i,
                table[-1, AXIOM_BITS] >> item & 1,
                (one, 0),
                (one, 0),
                (one, 0),
                leaf,
            )
    for width in range(1, size):
        for i in range(size - width):
            for index in range(rule_count):
                rule = get_rule(table, index)
                if i < get_first_start(rule, width, size):
                    continue
                split, j = get_split_range(rule, width).start, i + width
                first, second = get_score_index(rule.score, width, i, fenceposts)
                inner = get_sibling_index(rule, width, i, split)[2]
                add_run(
                    forest,
                    chart + (rule.out * size + i) * size + j,
                    len(get_split_range(rule, width)),
                    (chart + (rule.left * size + i) * size + i + split, 1),
                    (chart + (rule.right * size + i + split + rule.gap) * size + j, size),
                    (offsets[1] + (first * row + second) * row + inner, 1) if rule.uses_sibling else (one, 0),
                    one if rule.score == UNSCORED else first * row + second,
                )
    return finish_forest(forest, chart + table[-1, GOAL] * size * size + size - 1)


_SIDE, _MAX_WIDTH, _FIRST_ITEM, _NO_CHILD_SCORE, _FIRST_CHILD_SCORE = range(5)


@subroutine
def build_arc_list_forest(offsets: Array, shape: Array, layout: Array, single_root: bool) -> Forest:
    """Build one item for each bracket and width. Arcs share the brackets that no tensor scores."""
    word_count, candidates = layout[0], layout[1:]
    one, row, sides = offsets[-1], shape[-1], group_arcs_by_side(candidates.reshape(-1, shape[-1]), word_count)
    count, arcs = len(sides.max_width), len(sides.side)
    forest = start_forest(2 * (word_count + 1) ** 2 + 8 * arcs * (word_count + 1), one)
    brackets, first_items = np.empty((count + 3 * arcs, 5), np.int64), np.empty((arcs, 3), np.int64)
    cells, children, complete = np.empty(arcs, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    for side in range(count):
        children[side] = count_children(sides, side)
        complete[side] = reserve_nodes(forest, (sides.max_width[side] + 1) * children[side])  # C, as [width, child]
        _define_bracket(forest, sides, side, sides.max_width[side], -1, one, brackets[side])
    for arc in range(arcs):
        cells[arc] = sides.candidate_index[arc] * row + sides.modifier[arc]
        for relation in range(3):
            bracket_index, max_width = get_bracket_extent(sides, arc, relation, single_root)
            if offsets[relation + 2] > offsets[relation + 1]:
                _define_bracket(
                    forest,
                    sides,
                    bracket_index,
                    max_width,
                    offsets[relation + 1] + cells[arc] * row,
                    one,
                    brackets[count],
                )
                bracket_index, count = count, count + 1
            first_items[arc, relation] = brackets[bracket_index, _FIRST_ITEM]

    incomplete, child_counts = reserve_nodes(forest, arcs), np.zeros(len(children), np.int64)
    for width in range(word_count + 1):
        for arc in range(arcs):
            side, length = sides.side[arc], sides.length[arc]
            if length == width:
                split_count, inner = (
                    get_bracket_extent(sides, arc, SIBLING, single_root)[1] + 1,
                    (first_items[arc, INNER] + width - 1, -1),
                )
                add_run(
                    forest, incomplete + arc, split_count, (first_items[arc, SIBLING], 1), inner, (one, 0), cells[arc]
                )
                child_counts[side] += 1
            if length <= width <= sides.max_width[side]:
                out = complete[side] + width * children[side] + arc - sides.first_arc[side]
                add_run(
                    forest, out, 1, (incomplete + arc, 0), (first_items[arc, OUTER] + width - length, 0), (one, 0), one
                )
        for bracket_index in range(count):
            side, out, no_child = (
                brackets[bracket_index, _SIDE],
                brackets[bracket_index, _FIRST_ITEM] + width,
                brackets[bracket_index, _NO_CHILD_SCORE],
            )
            if width == 0:
                add_run(forest, out, 1, (one, 0), (one, 0), (one, 0), no_child)
            elif width <= brackets[bracket_index, _MAX_WIDTH]:
                part = (one, 0) if no_child == one else (brackets[bracket_index, _FIRST_CHILD_SCORE], 1)
                add_run(
                    forest, out, child_counts[side], (complete[side] + width * children[side], 1), (one, 0), part, one
                )
    return finish_forest(forest, brackets[RIGHT_OF_ROOT, _FIRST_ITEM] + word_count)


@inline
def _define_bracket(
    forest: ForestBuilder, sides: Sides, side: int, max_width: int, scores: int, one: int, out: Array
) -> None:
    """Write to `out` the fields of a bracket over `side`, scored by the nodes from `scores` on, unless that is -1.

    The children's scores are copied to consecutive items, so that a run can step through them.
    """
    out[_SIDE], out[_MAX_WIDTH], out[_FIRST_ITEM] = side, max_width, reserve_nodes(forest, max_width + 1)
    out[_NO_CHILD_SCORE], out[_FIRST_CHILD_SCORE] = one if scores < 0 else scores + side // 2, reserve_nodes(forest, 0)
    for child in range(count_children_within(sides, side, max_width) if scores >= 0 else 0):
        score = scores + sides.modifier[sides.first_arc[side] + child]
        add_run(forest, reserve_nodes(forest, 1), 1, (one, 0), (one, 0), (one, 0), score)
