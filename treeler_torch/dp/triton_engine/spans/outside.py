"""The kernel for log Z, and its outside pass over descending widths, which computes the marginals or their tangents."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import add_atomically, compute_ratio, fill_memory, has_marginals
from treeler_torch.dp.triton_engine.spans.inside import run_inside
from treeler_torch.dp.triton_engine.spans.sentence import (
    UNSCORED,
    Sentence,
    Terms,
    fill_leaves,
    get_cell,
    get_item,
    get_rule_mask,
    get_split_range,
    load_sentence,
    load_terms,
)
from treeler_torch.dp.triton_engine.tangents import compute_share_tangent
from treeler_torch.triton_support.launch import Kernel

# The tables of a sentence's workspace, each shaped like its chart. An item's marginal is the sum of two tables: its
# uses as the left and as the right operand of a rule. Kept apart, each gets at most one addition in a stage, so no
# result depends on the order of the threads.
_CORRECTIONS, _MARGINALS, _MARGINAL_TANGENTS = tl.constexpr(0), tl.constexpr(1), tl.constexpr(3)


@Kernel
def sum_spans(
    cells: tl.tensor,
    siblings: tl.tensor,
    lengths: tl.tensor,
    chart: tl.tensor,
    log_z: tl.tensor,
    workspace: tl.tensor,
    cell_outputs: tl.tensor,
    sibling_outputs: tl.tensor,
    cell_directions: tl.tensor,
    sibling_directions: tl.tensor,
    tangent_chart: tl.tensor,
    size: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """Write log Z [B]. The outputs receive the marginals or, if there are directions, their tangents.

    For log Z alone, the pointers from `workspace` on are None.
    """
    sentence = load_sentence(cells, siblings, lengths, chart, size, PLAN)
    tangents = (
        load_sentence(cell_directions, sibling_directions, lengths, tangent_chart, size, PLAN)
        if tangent_chart is not None
        else None
    )
    TABLE_COUNT: tl.constexpr = 3 if tangent_chart is None else 5
    if workspace is not None:
        workspace += sentence.chart_offset * TABLE_COUNT
    goal = run_inside(sentence, tangents, workspace, cells.dtype.element_ty, PLAN)
    tl.store(log_z + tl.program_id(0), goal)
    if workspace is not None:
        outputs = (cell_outputs + sentence.cell_offset, sibling_outputs + sentence.cell_offset * size)
        marginals, cell_count = _get_table(sentence, workspace, _MARGINALS, PLAN), size.to(tl.int64) * size
        fill_memory(marginals, cell_count * len(PLAN.stages) * (TABLE_COUNT - 1), 0, 4 * PLAN.thread_count)
        fill_memory(outputs[0], cell_count, 0, 4 * PLAN.thread_count)
        if PLAN.uses_siblings:
            fill_memory(outputs[1], cell_count * size, 0, 4 * PLAN.thread_count)
        tl.debug_barrier()
        if has_marginals(goal) & (sentence.last >= 0):
            tl.store(marginals + get_item(sentence, PLAN.goal, sentence.last, 0), 1.0)
            tl.debug_barrier()
            for width in range(sentence.last, 0, -1):
                for stage in tl.static_range(len(PLAN.stages) - 1, -1, -1):
                    for first in range(0, sentence.last + 1 - width, PLAN.start_blocks[stage]):
                        start = first + tl.arange(0, PLAN.start_blocks[stage])
                        _backpropagate_items(
                            sentence, tangents, width, start, workspace, outputs, PLAN, PLAN.stages[stage]
                        )
                    tl.debug_barrier()
            fill_leaves(sentence, outputs[0], tl.where(goal == goal, 1.0 if tangent_chart is None else 0.0, goal), PLAN)


@triton.jit
def _backpropagate_items(
    sentence: Sentence,
    tangents: Sentence,
    width: tl.tensor,
    start: tl.tensor,
    workspace: tl.tensor,
    outputs: tl.tuple,
    PLAN: tl.constexpr,
    ITEM: tl.constexpr,
) -> None:
    """Distribute the marginals of a block of spans over their terms, and add each share to the term's operands."""
    items, exists = get_item(sentence, ITEM, width, start), start <= sentence.last - width
    value = tl.load(sentence.chart + items, exists, 0.0)
    marginal = _load_marginals(sentence, workspace, _MARGINALS, items, exists, PLAN)
    if tangents is not None:
        tangent = tl.load(tangents.chart + items, exists, 0.0)
        marginal_tangent = _load_marginals(sentence, workspace, _MARGINAL_TANGENTS, items, exists, PLAN)
    for index in tl.static_range(len(PLAN.rules)):
        if PLAN.rules[index].out == ITEM:
            first_split, last_split = get_split_range(width, PLAN, index)
            rule_total = tl.full(start.shape, 0, marginal.dtype)
            for split in range(first_split, last_split + 1, PLAN.split_block):
                terms = load_terms(sentence, width, start, split, PLAN, index)
                ratios = compute_ratio(terms.scores, value, marginal.dtype)
                shares = marginal * ratios
                _add_to_operands(sentence, workspace, _MARGINALS, terms, shares, PLAN)
                if tangents is not None:
                    term_tangents = load_terms(tangents, width, start, split, PLAN, index).scores
                    shares = compute_share_tangent(ratios, marginal, marginal_tangent, term_tangents - tangent)
                    _add_to_operands(sentence, workspace, _MARGINAL_TANGENTS, terms, shares, PLAN)
                if PLAN.rules[index].uses_sibling:
                    tl.store(outputs[1] + terms.sibling, shares, terms.exist)
                if PLAN.rules[index].score != UNSCORED:
                    rule_total += tl.sum(shares, 0)
            if PLAN.rules[index].score != UNSCORED:
                applies = get_rule_mask(sentence, width, start, PLAN, index)
                add_atomically(outputs[0] + get_cell(sentence, width, start, PLAN, index), rule_total, applies)


@triton.jit
def _load_marginals(
    sentence: Sentence,
    workspace: tl.tensor,
    TABLE: tl.constexpr,
    items: tl.tensor,
    exists: tl.tensor,
    PLAN: tl.constexpr,
) -> tl.tensor:
    """Return the sum of a pair of tables, times the items' corrections."""
    as_left = tl.load(_get_table(sentence, workspace, TABLE, PLAN) + items, exists, 0.0)
    as_right = tl.load(_get_table(sentence, workspace, TABLE + 1, PLAN) + items, exists, 0.0)
    return (as_left + as_right) * tl.load(_get_table(sentence, workspace, _CORRECTIONS, PLAN) + items, exists, 0.0)


@triton.jit
def _add_to_operands(
    sentence: Sentence, workspace: tl.tensor, TABLE: tl.constexpr, terms: Terms, shares: tl.tensor, PLAN: tl.constexpr
) -> None:
    add_atomically(_get_table(sentence, workspace, TABLE, PLAN) + terms.left, shares, terms.exist)
    add_atomically(_get_table(sentence, workspace, TABLE + 1, PLAN) + terms.right, shares, terms.exist)


@triton.jit
def _get_table(sentence: Sentence, workspace: tl.tensor, TABLE: tl.constexpr, PLAN: tl.constexpr) -> tl.tensor:
    return workspace + sentence.size.to(tl.int64) * sentence.size * len(PLAN.stages) * TABLE
