"""The forests of `Independent` and `Markov`.

`offsets` holds the first node of each score tensor, and then `one`; a missing tensor has no nodes.
"""

import numpy as np

from treeler_torch.dp.numba_engine.forest.graph import Forest, add_run, finish_forest, reserve_nodes, start_forest
from treeler_torch.dp.numba_engine.scheduling import list_unmasked_positions
from treeler_torch.numba_support.jit import inline, subroutine
from treeler_torch.numba_support.simd import Array


@subroutine
def build_independent_forest(offsets: Array, shape: Array, mask: Array) -> Forest:
    one, label_count = offsets[-1], shape[-1]
    forest = start_forest(len(mask) + 1, one)
    node = reserve_nodes(forest, 1)
    add_run(forest, node, 1, (one, 0), (one, 0), (one, 0), one)
    for position in range(len(mask)):
        if mask[position]:
            previous, node = node, reserve_nodes(forest, 1)
            add_run(forest, node, label_count, (previous, 0), (one, 0), (position * label_count, 1), one)
    return finish_forest(forest, node)


@subroutine
def build_markov_forest(offsets: Array, shape: Array, mask: Array) -> Forest:
    one, tag_count, positions = offsets[-1], shape[-1], np.empty(len(mask), np.int64)
    positions = positions[: list_unmasked_positions(mask, positions)]
    has_start, has_end, has_trigrams = offsets[3] > offsets[2], offsets[4] > offsets[3], offsets[5] > offsets[4]
    forest = start_forest(len(positions) * tag_count * (tag_count if has_trigrams else 1) + tag_count + 1, one)
    states = context_count = 0  # the first of the latest step's items, which are laid out as [context, tag]
    for t in range(len(positions)):
        position, context_count = int(positions[t]), tag_count if has_trigrams and t else 1
        sources, states = states, reserve_nodes(forest, context_count * tag_count)
        bigrams, trigrams = (
            get_table_node(offsets, 1, tag_count**2, position - 1),
            get_table_node(offsets, 4, tag_count**3, position - 2),
        )
        for c in range(context_count):
            for k in range(tag_count):
                out, emission, bigram = (
                    states + c * tag_count + k,
                    position * tag_count + k,
                    bigrams + c * tag_count + k,
                )
                if t == 0:
                    add_run(forest, out, 1, (offsets[2] + k if has_start else one, 0), (one, 0), (one, 0), emission)
                elif not has_trigrams:
                    add_run(forest, out, tag_count, (sources, 1), (one, 0), (bigram, tag_count), emission)
                elif t == 1:
                    add_run(forest, out, 1, (sources + c, 0), (bigram, 0), (one, 0), emission)
                else:
                    add_run(
                        forest,
                        out,
                        tag_count,
                        (sources + c, tag_count),
                        (bigram, 0),
                        (trigrams + c * tag_count + k, tag_count**2),
                        emission,
                    )
    goal = reserve_nodes(forest, 1)
    for k in range(tag_count):
        add_run(
            forest, goal, context_count, (states + k, tag_count), (one, 0), (one, 0), offsets[3] + k if has_end else one
        )
    add_run(forest, goal, 0 if len(positions) else 1, (one, 0), (one, 0), (one, 0), one)
    return finish_forest(forest, goal)


@inline
def get_table_node(offsets: Array, tensor: int, size: int, position: int) -> int:
    """Return the first node of a tensor's table for a position, or of its only table."""
    return offsets[tensor] + (position * size if offsets[tensor + 1] - offsets[tensor] > size else 0)
