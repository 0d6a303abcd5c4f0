"""The sweeps along a chain. A tile is [neighbouring state, state], and a barrier ends each step."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.markov.chain import (
    Batch,
    Chain,
    compress_huge_penalties,
    get_step_offset,
    get_tangent_chain,
    load_link_scores,
    load_local_scores,
    load_position,
    widen_for_links,
)
from treeler_torch.dp.triton_engine.masks import list_unmasked_positions
from treeler_torch.dp.triton_engine.reductions import (
    IGNORE_INDEX,
    INF,
    MAX_SCORE_MAGNITUDE,
    Accumulator,
    compute_correction,
    create_accumulator,
    fill_memory,
    finalize_accumulator,
    load_scores,
)
from treeler_torch.dp.triton_engine.tangents import (
    accumulate_with_tangents,
    create_tangent_accumulator,
    finalize_tangent,
)
from treeler_torch.triton_support.launch import Kernel

_BLOCK_SIZE = tl.constexpr(128)


@Kernel
def run_forward_backward(
    log_z: tl.tensor,
    entering: tl.tensor,
    corrections: tl.tensor,
    batch: Batch,
    tangent_batch: Batch,
    size: tl.tensor,
    CONFIG: tl.constexpr,
    SOURCES: tl.constexpr,
    STATES: tl.constexpr,
) -> None:
    """Store log Z. For the marginals, also store each state's sum over its sources, and that sum's correction.

    Unless `tangent_batch` is None, its chart is filled too, and `log_z` receives the tangent of log Z.
    """
    chain = _list_steps(batch, size, CONFIG)
    tangents = get_tangent_chain(chain, tangent_batch, CONFIG) if tangent_batch is not None else None
    if CONFIG.sweep_count == 2 and chain.sweep != chain.sentence:
        _fill_chart(chain, tangents, None, None, None, None, CONFIG, SOURCES, STATES, BACKWARD=True)
    else:
        _fill_chart(chain, tangents, entering, corrections, None, None, CONFIG, SOURCES, STATES, BACKWARD=False)
        last, total_tangent = _reduce_last_step(chain, tangents, batch.emissions.dtype.element_ty, CONFIG, STATES)
        total = _get_total(chain, last)
        tl.store(log_z + chain.sentence, total if tangent_batch is None else total_tangent)
        # A length of 0 leaves the marginals at 0, as for a sentence with no valid structure.
        tl.store(batch.lengths + chain.sweep, tl.where(total < -MAX_SCORE_MAGNITUDE, 0, chain.length))


@Kernel
def run_viterbi(
    tags: tl.tensor,
    scores: tl.tensor,
    backpointers: tl.tensor,
    batch: Batch,
    size: tl.tensor,
    CONFIG: tl.constexpr,
    SOURCES: tl.constexpr,
    STATES: tl.constexpr,
) -> None:
    """Store the best tags and their score. If huge penalties absorbed the other scores, search again without them."""
    fill_memory(tags + tl.program_id(0).to(tl.int64) * size, size, IGNORE_INDEX, _BLOCK_SIZE)
    chain = _list_steps(batch, size, CONFIG)
    score, state = tl.full([], -INF, tl.float64), tl.full([], 0, tl.int32)
    for attempt in range(2):
        if (attempt == 0) | ((score < -MAX_SCORE_MAGNITUDE) & (score > -INF)):
            _fill_chart(chain, None, None, None, backpointers, attempt > 0, CONFIG, SOURCES, STATES, BACKWARD=False)
            last, _ = _reduce_last_step(chain, None, tl.int32, CONFIG, STATES)
            score, state = (
                tl.where(attempt > 0, score, _get_total(chain, last)),
                _get_state_of_rank(last.sum_or_index, CONFIG),
            )
            tl.debug_barrier()
    tl.store(scores + chain.sentence, score)
    if score > -INF:
        for step in range(chain.length - 1, -1, -1):
            tl.store(tags + chain.sentence * size + load_position(chain, step, True), state % CONFIG.tag_count)
            source = tl.load(backpointers + get_step_offset(chain, step, CONFIG) + state, step > 0, 0)
            state = source * CONFIG.context_count + state // CONFIG.tag_count


@triton.jit
def _list_steps(batch: Batch, size: tl.tensor, CONFIG: tl.constexpr) -> Chain:
    """List the unmasked positions of this program's sentence, and return its chain."""
    sweep = tl.program_id(0).to(tl.int64)
    sentence = (tl.program_id(0) % (tl.num_programs(0) // CONFIG.sweep_count)).to(tl.int64)
    length = list_unmasked_positions(batch.mask + sentence * size, batch.positions + sweep * size, size)
    return Chain(batch, sentence, sweep, size, length)


@triton.jit
def _fill_chart(
    chain: Chain,
    tangents: Chain,
    entering: tl.tensor,
    corrections: tl.tensor,
    backpointers: tl.tensor,
    is_compressed: tl.tensor,
    CONFIG: tl.constexpr,
    SOURCES: tl.constexpr,
    STATES: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Fill the chart with sums, or with maxima given `backpointers`. `tangents` and `is_compressed` may be None."""
    for step_count in range(chain.length):
        step = chain.length - 1 - step_count if BACKWARD else step_count
        position, step_offset = load_position(chain, step, True), get_step_offset(chain, step, CONFIG)
        for first in range(0, CONFIG.state_count, STATES):
            state = first + tl.arange(0, STATES)
            exists = state < CONFIG.state_count
            value = load_local_scores(chain, step, position, state, exists, CONFIG)
            if is_compressed is not None:
                value = compress_huge_penalties(value, is_compressed)
            tangent_accumulator = create_tangent_accumulator(state)
            if tangents is not None:
                local_tangent = load_local_scores(tangents, step, position, state, exists, CONFIG)
            if step_count > 0:
                accumulator = create_accumulator(
                    state, chain.batch.emissions.dtype.element_ty if backpointers is None else tl.int32
                )
                for first_tag in range(0, CONFIG.tag_count, SOURCES):
                    tag = first_tag + tl.arange(0, SOURCES)[:, None]
                    terms = _load_terms(chain, step, position, state, tag, is_compressed, CONFIG, BACKWARD)
                    term_tangents = (
                        _load_terms(tangents, step, position, state, tag, None, CONFIG, BACKWARD)
                        if tangents is not None
                        else None
                    )
                    accumulator, tangent_accumulator = accumulate_with_tangents(
                        accumulator, tangent_accumulator, terms, term_tangents, first_tag
                    )
                value += finalize_accumulator(accumulator)
                if entering is not None:
                    tl.store(entering + step_offset + state, finalize_accumulator(accumulator), exists)
                    tl.store(corrections + step_offset + state, compute_correction(accumulator), exists)
                if backpointers is not None:
                    tl.store(backpointers + step_offset + state, accumulator.sum_or_index, exists)
            tl.store(chain.batch.chart + step_offset + state, value, exists)
            if tangents is not None:
                tl.store(
                    tangents.batch.chart + step_offset + state,
                    local_tangent + finalize_tangent(tangent_accumulator),
                    exists,
                )
        tl.debug_barrier()


@triton.jit
def _load_terms(
    chain: Chain,
    step: tl.tensor,
    position: tl.tensor,
    state: tl.tensor,
    tag: tl.tensor,
    is_compressed: tl.tensor,
    CONFIG: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> tl.tensor:
    """Return the scores of the paths that extend each state by one `tag`: after it if BACKWARD, else before it."""
    exist = (state < CONFIG.state_count) & (tag < CONFIG.tag_count)
    if BACKWARD:
        step += 1
        links = load_link_scores(
            chain,
            step,
            load_position(chain, step, True),
            widen_for_links(state, CONFIG) * CONFIG.tag_count + tag,
            exist,
            CONFIG,
        )
    else:
        links = load_link_scores(
            chain, step, position, widen_for_links(tag, CONFIG) * CONFIG.state_count + state, exist, CONFIG
        )
        step -= 1
    if is_compressed is not None:
        links = compress_huge_penalties(links, is_compressed)
    neighbor_states = chain.batch.chart + get_step_offset(chain, step, CONFIG)
    if CONFIG.order == 2:
        paths = load_scores(neighbor_states + tag, tag < CONFIG.tag_count)
    elif BACKWARD:
        paths = load_scores(neighbor_states + (state % CONFIG.tag_count * CONFIG.tag_count + tag), exist)
    else:
        paths = load_scores(neighbor_states + (tag * CONFIG.tag_count + state // CONFIG.tag_count), exist)
    return paths + links


@triton.jit
def _reduce_last_step(
    chain: Chain, tangents: Chain, DTYPE: tl.constexpr, CONFIG: tl.constexpr, STATES: tl.constexpr
) -> tuple[Accumulator, tl.tensor]:
    """Return the ⊕ over the states of the last step, indexed by their rank in ties, and its tangent."""
    accumulator, tangent_accumulator = create_accumulator(chain.length, DTYPE), create_tangent_accumulator(chain.length)
    for first in range(0, CONFIG.state_count, STATES):
        rank = first + tl.arange(0, STATES)
        cell = get_step_offset(chain, chain.length - 1, CONFIG) + _get_state_of_rank(rank, CONFIG)
        exists = (rank < CONFIG.state_count) & (chain.length > 0)
        terms = load_scores(chain.batch.chart + cell, exists)
        term_tangents = load_scores(tangents.batch.chart + cell, exists) if tangents is not None else None
        accumulator, tangent_accumulator = accumulate_with_tangents(
            accumulator, tangent_accumulator, terms, term_tangents, first
        )
    return accumulator, finalize_tangent(tangent_accumulator)


@triton.jit
def _get_state_of_rank(rank: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """Convert a rank to a state. Ties go to the lowest last tag, and then to the lowest tag before it."""
    return rank % CONFIG.context_count * CONFIG.tag_count + rank // CONFIG.context_count


@triton.jit
def _get_total(chain: Chain, last_states: Accumulator) -> tl.tensor:
    """Return the total of the chain: 0 if it is empty."""
    return tl.where(chain.length > 0, finalize_accumulator(last_states), 0.0)
