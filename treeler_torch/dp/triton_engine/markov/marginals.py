"""A chain's marginals, from its two sweeps. A tile is [part, step]. No cell is read in the launch that writes it.

Each step's states are normalised by their own sum, not by log Z, so that rounding does not build up along the chain.
A state's marginal is then split among its links.

If there is a `tangent_batch`, the outputs are tangents instead: each marginal times the tangent of its logarithm.
"""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.markov.chain import (
    PER_POSITION,
    Batch,
    Chain,
    get_step_offset,
    get_table_offset,
    get_tangent_chain,
    load_link_scores,
    load_local_scores,
    load_position,
    widen_for_links,
)
from treeler_torch.dp.triton_engine.reductions import (
    accumulate_terms,
    compute_correction,
    compute_ratio,
    create_accumulator,
    finalize_accumulator,
    load_scores,
)
from treeler_torch.dp.triton_engine.tangents import scale_tangent
from treeler_torch.triton_support.launch import Kernel


@Kernel
def compute_tag_marginals(
    state_marginals: tl.tensor,
    tag_marginals: tl.tensor,
    start_marginals: tl.tensor,
    end_marginals: tl.tensor,
    entering: tl.tensor,
    backward: tl.tensor,
    batch: Batch,
    tangent_batch: Batch,
    backward_tangents: tl.tensor,
    log_z_tangents: tl.tensor,
    size: tl.tensor,
    CONFIG: tl.constexpr,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Store the marginals of states and tags. A program takes a block of one sentence's steps."""
    DTYPE: tl.constexpr = tag_marginals.dtype.element_ty
    chain, block = _get_chain_and_block(batch, size, (size + (STEPS - 1)) // STEPS)
    step = block * STEPS + tl.arange(0, STEPS)
    is_step, step_offset, accumulator = (
        step < chain.length,
        get_step_offset(chain, step, CONFIG),
        create_accumulator(step, DTYPE),
    )
    for first in range(0, CONFIG.state_count, WIDTH):
        state = first + tl.arange(0, WIDTH)[:, None]
        paths = _load_path_weights(
            entering, backward, step_offset + state, step, is_step & (state < CONFIG.state_count)
        )
        accumulator = accumulate_terms(accumulator, paths, first)

    position, log_total, factor = (
        load_position(chain, step, is_step),
        finalize_accumulator(accumulator),
        compute_correction(accumulator),
    )
    for first in range(0, CONFIG.tag_count, WIDTH):
        tag = first + tl.arange(0, WIDTH)[:, None]
        exists, marginal = is_step & (tag < CONFIG.tag_count), tl.full([WIDTH, STEPS], 0, DTYPE)
        for context in range(CONFIG.context_count):
            cell = step_offset + (context * CONFIG.tag_count + tag)
            state_marginal = (
                compute_ratio(_load_path_weights(entering, backward, cell, step, exists), log_total, DTYPE) * factor
            )
            tl.store(state_marginals + cell, state_marginal, exists)
            if tangent_batch is not None:
                tangents, state = get_tangent_chain(chain, tangent_batch, CONFIG), context * CONFIG.tag_count + tag
                tangent = _load_entering_tangents(tangents, step, position, state, exists, CONFIG)
                tangent += load_scores(backward_tangents + cell, exists) - tl.load(log_z_tangents + chain.sentence)
                state_marginal = scale_tangent(state_marginal, tangent)
            marginal += state_marginal
        tl.store(tag_marginals + (chain.sentence * size + position) * CONFIG.tag_count + tag, marginal, exists)
        boundary_cell = tl.broadcast_to(chain.sentence * CONFIG.tag_count + tag, WIDTH, STEPS)
        if start_marginals is not None:
            tl.store(start_marginals + boundary_cell, marginal, exists & (step == 0))
        if end_marginals is not None:
            tl.store(end_marginals + boundary_cell, marginal, exists & (step == chain.length - 1))


@Kernel
def compute_ngram_marginals(
    marginals: tl.tensor,
    state_marginals: tl.tensor,
    entering: tl.tensor,
    corrections: tl.tensor,
    batch: Batch,
    tangent_batch: Batch,
    backward_tangents: tl.tensor,
    log_z_tangents: tl.tensor,
    size: tl.tensor,
    CONFIG: tl.constexpr,
    ORDER: tl.constexpr,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Store the marginals of a block of one sentence's n-grams, summed over the steps unless each has its own table.

    The n-grams are links, except for the bigrams of a trigram chain, which are its states.
    """
    COUNT: tl.constexpr = CONFIG.tag_count**ORDER
    IS_SUMMED: tl.constexpr = (CONFIG.transition_scope if ORDER == 2 else CONFIG.trigram_scope) != PER_POSITION
    chain, block = _get_chain_and_block(batch, size, (COUNT + WIDTH - 1) // WIDTH)
    ngram, sums = (
        widen_for_links(block, CONFIG) * WIDTH + tl.arange(0, WIDTH)[:, None],
        tl.full([WIDTH, STEPS], 0, tl.float64),
    )
    for first in range(ORDER - 1, chain.length, STEPS):
        step = first + tl.arange(0, STEPS)
        is_step = step < chain.length
        position, exists = load_position(chain, step, is_step), is_step & (ngram < COUNT)
        state = get_step_offset(chain, step, CONFIG) + ngram % CONFIG.state_count
        marginal = tl.load(state_marginals + state, exists, 0.0)
        if CONFIG.order == ORDER:
            term = _load_link_terms(chain, step, position, ngram, exists, CONFIG)
            marginal *= compute_ratio(term, load_scores(entering + state, exists), marginal.dtype)
            marginal *= tl.load(corrections + state, exists, 0.0)
        if tangent_batch is not None:
            tangents = get_tangent_chain(chain, tangent_batch, CONFIG)
            if CONFIG.order == ORDER:
                tangent = _load_link_terms(tangents, step, position, ngram, exists, CONFIG)
            else:
                tangent = _load_entering_tangents(tangents, step, position, ngram, exists, CONFIG)
            tangent += load_scores(backward_tangents + state, exists) - tl.load(log_z_tangents + chain.sentence)
            marginal = scale_tangent(marginal, tangent)
        if IS_SUMMED:
            sums += marginal
        else:
            tl.store(marginals + get_table_offset(chain, position, CONFIG, ORDER) + ngram, marginal, exists)
    if IS_SUMMED:
        tl.store(marginals + chain.sentence * COUNT + ngram, tl.sum(sums, 1, keep_dims=True), ngram < COUNT)


@triton.jit
def _get_chain_and_block(batch: Batch, size: tl.tensor, block_count: tl.tensor) -> tuple[Chain, tl.tensor]:
    """Return this program's chain, at its forward sweep, and the index of its block within the chain."""
    sentence = (tl.program_id(0) // block_count).to(tl.int64)
    chain = Chain(batch, sentence, sentence, size, tl.load(batch.lengths + sentence))
    return chain, tl.program_id(0) % block_count


@triton.jit
def _load_path_weights(
    entering: tl.tensor, backward: tl.tensor, cell: tl.tensor, step: tl.tensor, exists: tl.tensor
) -> tl.tensor:
    """Return the log weight of all the paths through each state."""
    return load_scores(entering + cell, exists & (step > 0), 0.0) + load_scores(backward + cell, exists)


@triton.jit
def _load_link_terms(
    chain: Chain, step: tl.tensor, position: tl.tensor, link: tl.tensor, exists: tl.tensor, CONFIG: tl.constexpr
) -> tl.tensor:
    """Return the log weight of the paths that end with each link into `step`."""
    sources = chain.batch.chart + get_step_offset(chain, step - 1, CONFIG) + link // CONFIG.tag_count
    return load_scores(sources, exists) + load_link_scores(chain, step, position, link, exists, CONFIG)


@triton.jit
def _load_entering_tangents(
    tangents: Chain, step: tl.tensor, position: tl.tensor, state: tl.tensor, exists: tl.tensor, CONFIG: tl.constexpr
) -> tl.tensor:
    """Return the tangent of the log weight of the paths into each state, without its local score."""
    forward = load_scores(tangents.batch.chart + get_step_offset(tangents, step, CONFIG) + state, exists)
    return forward - load_local_scores(tangents, step, position, state, exists, CONFIG)
