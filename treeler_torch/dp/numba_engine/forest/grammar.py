"""The forest of `Grammar`."""

from treeler_torch.dp.numba_engine.forest.graph import Forest, add_run, finish_forest, reserve_nodes, start_forest
from treeler_torch.numba_support.jit import subroutine
from treeler_torch.numba_support.simd import Array

_ROOT, _RULES, _WORDS = 1, 2, 3  # the indices of the score tensors after the spans


@subroutine
def build_grammar_forest(offsets: Array, shape: Array, layout: Array) -> Forest:
    """Build an item for each span and symbol, numbered like the span scores, and one for each pair of nonterminals."""
    one, position_count, symbol_count, length = offsets[-1], shape[1], shape[2], layout[0]
    count = offsets[_RULES] - offsets[_ROOT]
    preterminal_count, start_stride = symbol_count - count, position_count * symbol_count
    max_runs_per_span = count * (2 * count + symbol_count) + preterminal_count
    forest = start_forest(length * (length + 1) // 2 * max_runs_per_span + 1, one)
    items = reserve_nodes(forest, position_count * start_stride)
    for start in range(length):
        for preterminal in range(preterminal_count):
            cell = start * start_stride + (start + 1) * symbol_count + count + preterminal
            word = offsets[_WORDS] + start * preterminal_count + preterminal
            add_run(forest, items + cell, 1, (one, 0), (one, 0), (word, 0), cell)

    for width in range(2, length + 1):
        for start in range(length - width + 1):
            cell = start * start_stride + (start + width) * symbol_count
            # The first items of the children for the first split point, and of those for the last.
            first_left, first_right = items + cell - (width - 1) * symbol_count, items + cell + start_stride
            last_left, last_right = items + cell - symbol_count, items + cell + (width - 1) * start_stride
            pair_count = count if width > 3 else 0
            pairs = reserve_nodes(forest, pair_count * pair_count)
            for left in range(pair_count):
                for right in range(pair_count):
                    lefts = (first_left + symbol_count + left, symbol_count)
                    rights = (first_right + start_stride + right, start_stride)
                    add_run(forest, pairs + left * count + right, width - 3, lefts, rights, (one, 0), one)
            for parent in range(count):
                own, item = cell + parent, items + cell + parent
                for left in range(count if width == 2 else 0, symbol_count):
                    rules = offsets[_RULES] + (parent * symbol_count + left) * symbol_count
                    if left < count:
                        add_run(forest, item, pair_count, (pairs + left * count, 1), (one, 0), (rules, 1), own)
                        words = (last_right + count, 1)
                        add_run(forest, item, preterminal_count, (last_left + left, 0), words, (rules + count, 1), own)
                    else:
                        first, run_length = (count, preterminal_count) if width == 2 else (0, count)
                        siblings = (first_right + first, 1)
                        add_run(forest, item, run_length, (first_left + left, 0), siblings, (rules + first, 1), own)

    goal = reserve_nodes(forest, 1)
    if length == 0:
        add_run(forest, goal, 1, (one, 0), (one, 0), (one, 0), one)
    elif length > 1:
        add_run(forest, goal, count, (items + length * symbol_count, 1), (one, 0), (offsets[_ROOT], 1), one)
    return finish_forest(forest, goal)
