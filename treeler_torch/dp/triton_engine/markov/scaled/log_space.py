"""The fallback for a sentence whose scaled weights lose range."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.markov.scaled.tensors import (
    EMISSIONS,
    END,
    START,
    get_marginals,
    get_scores,
    load_boundary,
    load_step_directions,
    load_transition_directions,
    load_transitions,
    store_boundary,
    store_transition_marginals,
)
from treeler_torch.dp.triton_engine.reductions import (
    INF,
    compute_correction,
    compute_ratio,
    finalize_accumulator,
    load_scores,
)
from treeler_torch.dp.triton_engine.tangents import compute_share_tangent, reduce_with_tangents, scale_tangent
from treeler_torch.dp.triton_engine.targets.walks import Target


@triton.jit
def run_in_log_space(
    chain: Target, directions: tl.tuple, chart: tl.tensor, CONFIG: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """Return log Z, and store the marginals, from a forward sweep in float64 log space.

    `chart` is [step, WIDTH], and with `directions` a table of tangents follows it. The sweep back splits each tag's
    marginal among the previous tags, in proportion to the terms of its forward sum.
    """
    tag, tangent_chart = tl.arange(0, WIDTH), chart + chain.size.to(tl.int64) * WIDTH
    is_tag = tag < CONFIG.label_count
    transitions = load_transitions(chain, False, CONFIG, WIDTH).to(tl.float64)
    state, offset = load_boundary(chain, START, CONFIG, WIDTH).to(tl.float64), tl.full([], 0, tl.float64)
    tangent = tl.zeros([WIDTH], tl.float64)
    if directions is not None:
        transition_directions = load_transition_directions(chain, directions, False, CONFIG, WIDTH)
    for step in range(chain.length):
        if step > 0:
            term_tangents = tangent[:, None] + transition_directions if directions is not None else None
            sums, tangent = reduce_with_tangents(state[:, None] + transitions, term_tangents, tag, tl.float32)
            state = finalize_accumulator(sums)
        row = tl.load(chain.scratch + step).to(tl.int64) * CONFIG.label_count
        emissions = load_scores(get_scores(chain, EMISSIONS, CONFIG) + row + tag, is_tag)
        shift = tl.max(emissions, 0)
        shift = tl.where(shift > -INF, shift, 0.0)
        state, offset = tl.where(is_tag, state + (emissions - shift), -INF), offset + shift
        tl.store(chart + step * WIDTH + tag, state)
        if directions is not None:
            tangent += load_step_directions(chain, directions, step, tag, CONFIG)
            tl.store(tangent_chart + step * WIDTH + tag, tangent)
    state += load_boundary(chain, END, CONFIG, WIDTH).to(tl.float64)
    total, total_tangent = reduce_with_tangents(state, tangent if directions is not None else None, offset, tl.float32)
    tl.debug_barrier()

    if CONFIG.has_gradients:
        marginals = compute_ratio(state, finalize_accumulator(total), tl.float32) * compute_correction(total)
        outputs = marginals if directions is None else scale_tangent(marginals, tangent - total_tangent)
        store_boundary(chain, END, tag, outputs, is_tag, CONFIG)
        pair_sums = tl.zeros([WIDTH, WIDTH], tl.float32)
        for step in range(chain.length - 1, -1, -1):
            row = tl.load(chain.scratch + step).to(tl.int64) * CONFIG.label_count
            tl.store(get_marginals(chain, EMISSIONS) + row + tag, outputs, is_tag)
            if step > 0:
                terms = tl.load(chart + (step - 1) * WIDTH + tag)[:, None] + transitions
                ratios = compute_ratio(terms, tl.max(terms, 0)[None, :], tl.float32)
                ratios /= tl.maximum(tl.sum(ratios, 0), 1.0)[None, :]
                pairs = ratios * marginals[None, :]
                previous = tl.sum(pairs, 1)
                if directions is not None:
                    differences = tl.load(tangent_chart + (step - 1) * WIDTH + tag)[:, None] + transition_directions
                    differences -= reduce_with_tangents(terms, differences, tag, tl.float32)[1][None, :]
                    pairs = compute_share_tangent(ratios, marginals[None, :], outputs[None, :], differences)
                pair_sums += pairs
                marginals = previous / tl.maximum(
                    tl.sum(previous, 0), 0.5
                )  # rounding does not build up along the chain
                outputs = marginals if directions is None else tl.sum(pairs, 1)
        store_boundary(chain, START, tag, outputs, is_tag, CONFIG)
        store_transition_marginals(chain, pair_sums, CONFIG, WIDTH)
    return finalize_accumulator(total) + offset
