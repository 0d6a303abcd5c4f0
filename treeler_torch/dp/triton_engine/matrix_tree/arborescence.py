"""The best non-projective tree, by Chu-Liu-Edmonds in O(N²). One program takes one sentence.

A *group* is a word or a contracted cycle of groups. The search follows best arcs backwards from each word, and
contracts each cycle that it meets, in the same order as the CPU kernel, so that ties break alike.
"""

from typing import NamedTuple, cast

import torch
import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.dp.problem import Problem
from treeler_torch.dp.recurrences import MatrixTree
from treeler_torch.dp.triton_engine.reductions import IGNORE_INDEX, INF, load_scores
from treeler_torch.triton_support.launch import Kernel

_MIN_WIDTH = 128
_ROWS = tl.constexpr(4)
# A word's state is the depth of its outermost group on the current path, or one of these.
_UNVISITED, _ROOTED = tl.constexpr(-1), tl.constexpr(-2)


def decode(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the best heads [B, N+1] and their score [B]."""
    arcs, (lengths,) = problem.primary_scores, problem.layout
    batch_size, size, _ = arcs.shape
    heads, scores = arcs.new_empty(batch_size, size, dtype=torch.int64), arcs.new_empty(batch_size, dtype=torch.float64)
    tables, lists = (
        scores.new_empty(batch_size, 2 * size, size + 1),
        arcs.new_empty(batch_size, 8 * size, dtype=torch.int32),
    )
    width = _MIN_WIDTH if size <= _MIN_WIDTH else max(8 * _MIN_WIDTH, 1 << (size - 1).bit_length())
    single_root, warps = int(cast(MatrixTree, problem.recurrence).single_root), 1 if size <= _MIN_WIDTH else 8
    _find_best_trees(batch_size, arcs, lengths, tables, lists, heads, scores, size, single_root, width, warps=warps)
    return heads, scores


class _Groups(NamedTuple):
    """One sentence's groups. Words are groups 1 to N, and cycles follow."""

    incoming: tl.tensor  # [group, head]: the best arc into the group, less the score of the arc that it would replace
    gains: tl.tensor  # [group]: the score of its chosen arc
    heads: tl.tensor  # [group]: the word that this arc comes from
    path: tl.tensor  # [depth]
    members: tl.tensor  # the groups of each cycle, concatenated
    member_ends: tl.tensor  # [group]
    size: tl.tensor
    length: tl.tensor


@Kernel
def _find_best_trees(
    arcs: tl.tensor,
    lengths: tl.tensor,
    tables: tl.tensor,
    lists: tl.tensor,
    heads: tl.tensor,
    scores: tl.tensor,
    size: tl.tensor,
    single_root: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    sentence, word = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    arcs += sentence * size * size
    tables += sentence * 2 * size * (size + 1)
    lists += sentence * 8 * size
    length = tl.load(lengths + sentence).to(tl.int32)
    groups = _Groups(
        tables, tables + 2 * size * size, lists, lists + 2 * size, lists + 4 * size, lists + 6 * size, size, length
    )
    has_nan = _transpose_arcs(groups, arcs, WIDTH)
    last_group, is_feasible = _contract_cycles(groups, single_root, has_nan == 0, WIDTH)
    _expand_cycles(groups, tl.where(is_feasible, last_group, length), WIDTH)

    has_head = (word > 0) & (word <= length) & is_feasible
    head = tl.load(groups.heads + word, has_head, IGNORE_INDEX)
    score = tl.sum(load_scores(arcs + head * size + word, has_head, 0.0), 0)
    tl.store(heads + sentence * size + word, head, word < size)
    tl.store(scores + sentence, tl.where(is_feasible, score, -INF) + tl.where(has_nan, INF, 0.0))


@triton.jit
def _transpose_arcs(groups: _Groups, arcs: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Fill the words' rows of `incoming`. Return whether an arc is NaN or +inf."""
    head, is_invalid = tl.arange(0, WIDTH)[None, :], tl.zeros([_ROWS, WIDTH], tl.int32)
    for first in range(1, groups.length + 1, _ROWS):
        word = first + tl.arange(0, _ROWS)[:, None]
        exists = (word <= groups.length) & (head <= groups.length)
        scores = load_scores(arcs + head * groups.size + word, exists & (head != word))
        tl.store(groups.incoming + word * groups.size + head, scores, exists)
        is_invalid |= ((scores < INF) == 0).to(tl.int32)
    tl.store(groups.member_ends + groups.length, 0)
    tl.debug_barrier()
    return tl.max(is_invalid) > 0


@triton.jit
def _get_lane(values: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, values.shape[0]) == index, values, 0), 0)


@triton.jit
def _contract_cycles(
    groups: _Groups, single_root: tl.tensor, is_feasible: tl.tensor, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Choose each group's head. Return the last group, and whether there is a tree.

    With a single root, a group takes the root only if it has no other head, as if the root's arcs cost infinitely.
    """
    word = tl.arange(0, WIDTH)
    is_word, outermost, states = word <= groups.length, word, tl.where(word == 0, _ROOTED, _UNVISITED)
    last_group, root_count, member_count = groups.length, tl.full([], 0, tl.int32), tl.full([], 0, tl.int32)
    for start in range(1, groups.length + 1):
        group, state, depth = _get_lane(outermost, start), _get_lane(states, start), tl.full([], 0, tl.int32)
        while is_feasible & (state == _UNVISITED):
            row = tl.load(groups.incoming + group * groups.size + word, is_word, -INF)
            gain, head = tl.max(tl.where(word >= single_root, row, -INF), 0, return_indices=True)
            if gain == -INF:
                gain, head = tl.max(row, 0), head * 0
            root_count += (head == 0).to(tl.int32)
            is_feasible = (gain > -INF) & (root_count * single_root <= 1)
            tl.store(groups.gains + group, gain)
            tl.store(groups.heads + group, head)
            tl.store(groups.path + depth, group)
            states, depth = tl.where(outermost == group, depth, states), depth + 1
            group, state = _get_lane(outermost, head), _get_lane(states, head)
            tl.debug_barrier()
            if state >= 0:  # the path from that depth on is a cycle
                last_group += 1
                merged = tl.full([WIDTH], -INF, tl.float64)
                for index in range(depth - state):
                    member = tl.load(groups.path + depth - 1 - index)
                    member_row = tl.load(groups.incoming + member * groups.size + word, is_word, -INF)
                    merged = tl.maximum(merged, member_row - tl.load(groups.gains + member))
                    tl.store(groups.members + member_count + index, member)
                member_count += depth - state
                is_inside = states >= state
                tl.store(groups.member_ends + last_group, member_count)
                tl.store(groups.incoming + last_group * groups.size + word, tl.where(is_inside, -INF, merged), is_word)
                outermost, states = tl.where(is_inside, last_group, outermost), tl.where(is_inside, _UNVISITED, states)
                group, depth, state = last_group, state, tl.full([], _UNVISITED, tl.int32)
                tl.debug_barrier()
        states = tl.where(states >= 0, _ROOTED, states)
    return last_group, is_feasible


@triton.jit
def _expand_cycles(groups: _Groups, last_group: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Let the arc into each cycle replace the arc into the member that it enters, outermost cycles first."""
    for cycle in range(last_group, groups.length, -1):
        head, first = tl.load(groups.heads + cycle), tl.load(groups.member_ends + cycle - 1)
        index = first + tl.arange(0, WIDTH)
        is_member = index < tl.load(groups.member_ends + cycle)
        members = tl.load(groups.members + index, is_member, 0)
        gains = tl.load(groups.incoming + members * groups.size + head, is_member, -INF)
        gains -= tl.load(groups.gains + members, is_member, 0.0)
        tl.store(groups.heads + _get_lane(members, tl.argmax(gains, 0)), head)
        tl.debug_barrier()
