"""The two sweeps over scaled weights, and the marginals that follow from them."""

from typing import NamedTuple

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
    store_boundary,
    store_transition_marginals,
)
from treeler_torch.dp.triton_engine.reductions import INF
from treeler_torch.dp.triton_engine.tangents import scale_tangent
from treeler_torch.dp.triton_engine.targets.walks import Target

_FLOOR = tl.constexpr(2.0**-116)
_MIN_MARGINAL = tl.constexpr(2.0**-60)  # a smaller one may come from the floor, and is flushed to 0


class Chart(NamedTuple):
    """One sentence's scratch tables, each [step, WIDTH], or those of their tangents."""

    weights: tl.tensor
    forward: tl.tensor
    backward: tl.tensor


@triton.jit
def exponentiate_emissions(
    chain: Target,
    directions: tl.tuple,
    chart: Chart,
    tangents: Chart,
    CONFIG: tl.constexpr,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
) -> tl.tensor:
    """Fill the chart's weights, which include the start and end scores. Return the sum of the shifts in float64."""
    start, end = load_boundary(chain, START, CONFIG, WIDTH), load_boundary(chain, END, CONFIG, WIDTH)
    start_shift, end_shift = tl.max(start, 0), tl.max(end, 0)
    tag, shifts = tl.arange(0, WIDTH)[None, :], tl.zeros([STEPS, 1], tl.float64)
    for first in range(0, chain.length, STEPS):
        step = first + tl.arange(0, STEPS)[:, None]
        is_step = step < chain.length
        cell = tl.load(chain.scratch + step, is_step, 0).to(tl.int64) * CONFIG.label_count + tag
        scores = tl.load(get_scores(chain, EMISSIONS, CONFIG) + cell, is_step & (tag < CONFIG.label_count), -INF)
        shift = tl.where(is_step, tl.max(scores, 1, keep_dims=True), 0.0)
        scores = (scores - shift) + tl.where(step == 0, start[None, :] - start_shift, 0.0)
        scores += tl.where(step == chain.length - 1, end[None, :] - end_shift, 0.0)
        tl.store(chart.weights + step * WIDTH + tag, tl.exp(scores), is_step)
        if directions is not None:
            weight_tangents = scale_tangent(tl.exp(scores), load_step_directions(chain, directions, step, tag, CONFIG))
            tl.store(tangents.weights + step * WIDTH + tag, weight_tangents, is_step)
        shifts += shift.to(tl.float64)
    return tl.sum(shifts) + tl.where(chain.length > 0, start_shift.to(tl.float64) + end_shift.to(tl.float64), 0.0)


@triton.jit
def run_sweeps(
    chain: Target,
    directions: tl.tuple,
    chart: Chart,
    tangents: Chart,
    transitions: tl.tensor,
    transposed: tl.tensor,
    CONFIG: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Fill the chart with a and b. Each step's weights are loaded a step early, which hides their latency."""
    tag, last = tl.arange(0, WIDTH), chain.length - 1
    forward_matrix, backward_matrix = transposed, transitions
    forward = tl.full([WIDTH], 1.0, tl.float32)
    backward = forward
    forward_weights, backward_weights = _load_weights(chart, 0, last, WIDTH)
    if directions is not None:
        forward_matrix_tangent = scale_tangent(
            forward_matrix, load_transition_directions(chain, directions, True, CONFIG, WIDTH)
        )
        backward_matrix_tangent = scale_tangent(
            backward_matrix, load_transition_directions(chain, directions, False, CONFIG, WIDTH)
        )
        forward_tangent, backward_tangent = tl.zeros([WIDTH], tl.float32), tl.zeros([WIDTH], tl.float32)
        forward_weight_tangents, backward_weight_tangents = _load_weights(tangents, 0, last, WIDTH)
    for step in range(chain.length):
        tl.store(chart.forward + step * WIDTH + tag, forward)
        tl.store(chart.backward + (last - step) * WIDTH + tag, backward)
        if directions is not None:
            tl.store(tangents.forward + step * WIDTH + tag, forward_tangent)
            tl.store(tangents.backward + (last - step) * WIDTH + tag, backward_tangent)
            forward_tangent = forward_tangent * forward_weights + forward * forward_weight_tangents
            backward_tangent = backward_tangent * backward_weights + backward * backward_weight_tangents
            forward_weight_tangents, backward_weight_tangents = _load_weights(tangents, step + 1, last, WIDTH)
        forward, backward = forward * forward_weights, backward * backward_weights
        forward_weights, backward_weights = _load_weights(chart, step + 1, last, WIDTH)
        if directions is not None:
            forward_tangent = _propagate_tangent(forward, forward_tangent, forward_matrix, forward_matrix_tangent)
            backward_tangent = _propagate_tangent(backward, backward_tangent, backward_matrix, backward_matrix_tangent)
        forward, backward = _propagate_state(forward, forward_matrix), _propagate_state(backward, backward_matrix)


@triton.jit
def _load_weights(chart: Chart, step: tl.tensor, last: tl.tensor, WIDTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Load the weights that the two sweeps take after `step` steps; 0 past the end."""
    tag = tl.arange(0, WIDTH)
    exists = tag * 0 + step <= last
    return tl.load(chart.weights + step * WIDTH + tag, exists, 0.0), tl.load(
        chart.weights + (last - step) * WIDTH + tag, exists, 0.0
    )


@triton.jit
def _propagate_state(state: tl.tensor, matrix: tl.tensor) -> tl.tensor:
    """Return the next step's state: the floored product of `matrix` and `state`, over the floored sum of `state`."""
    state = state[None, :]
    return (tl.sum(state * matrix, 1) + _FLOOR) * (1.0 / (tl.sum(state, 1) + _FLOOR))


@triton.jit
def _propagate_tangent(state: tl.tensor, tangent: tl.tensor, matrix: tl.tensor, matrix_tangent: tl.tensor) -> tl.tensor:
    """Return the tangent of `_propagate_state`, whose divisor counts as a constant."""
    state, tangent = state[None, :], tangent[None, :]
    return tl.sum(tangent * matrix + state * matrix_tangent, 1) * (1.0 / (tl.sum(state, 1) + _FLOOR))


@triton.jit
def combine_sweeps(
    chain: Target,
    directions: tl.tuple,
    chart: Chart,
    tangents: Chart,
    transitions: tl.tensor,
    CONFIG: tl.constexpr,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Store the marginals. Return the sum of the logs of the forward sweep's scales, and the sum of L / z[t]."""
    tag = tl.arange(0, WIDTH)[None, :]
    log_scales, sensitivities = tl.zeros([STEPS, 1], tl.float64), tl.zeros([STEPS, 1], tl.float32)
    pair_sums = tl.zeros([WIDTH, WIDTH], tl.float32)
    pair_sum_tangents = pair_sums
    for first in range(0, chain.length, STEPS):
        step = first + tl.arange(0, STEPS)[:, None]
        is_step, cell = step < chain.length, step * WIDTH + tag
        weights = tl.load(chart.weights + cell, is_step, 1.0)
        entering = tl.load(chart.forward + cell, is_step, 1.0)
        leaving = tl.load(chart.backward + cell, is_step, 1.0) * weights
        inverse_overlap = 1.0 / tl.sum(entering * leaving, 1, keep_dims=True)
        scale = tl.sum(entering * weights, 1, keep_dims=True) + _FLOOR
        log_scales += tl.where(is_step, tl.log(scale), 0.0).to(tl.float64)
        sensitivities += inverse_overlap
        if CONFIG.has_gradients:
            leaving *= inverse_overlap
            marginals = _flush_to_zero(entering * leaving)
            if directions is not None:
                entering_tangents = tl.load(tangents.forward + cell, is_step, 0.0)
                leaving_tangents = (
                    _load_weighted_tangents(chart.backward, tangents.backward, chart, tangents, cell, is_step)
                    * inverse_overlap
                )
                leaving_tangents -= leaving * tl.sum(
                    entering_tangents * leaving + entering * leaving_tangents, 1, keep_dims=True
                )
                marginals = tl.where(marginals == 0, 0.0, entering_tangents * leaving + entering * leaving_tangents)
            position = tl.load(chain.scratch + step, is_step, 0).to(tl.int64)
            destination = get_marginals(chain, EMISSIONS) + position * CONFIG.label_count + tag
            tl.store(destination, marginals, is_step & (tag < CONFIG.label_count))
            store_boundary(chain, START, tag, marginals, step == 0, CONFIG)
            store_boundary(chain, END, tag, marginals, step == chain.length - 1, CONFIG)

            has_previous = is_step & (step > 0)
            previous = tl.load(chart.forward + cell - WIDTH, has_previous, 0.0)
            previous *= tl.load(chart.weights + cell - WIDTH, has_previous, 0.0)
            previous_scale = tl.sum(previous, 1, keep_dims=True) + _FLOOR
            previous = tl.trans(previous / previous_scale)
            pair_sums = tl.dot(previous, leaving, pair_sums, input_precision="ieee")
            if directions is not None:
                previous_tangents = _load_weighted_tangents(
                    chart.forward, tangents.forward, chart, tangents, cell - WIDTH, has_previous
                )
                previous_tangents = tl.trans(previous_tangents / previous_scale)
                pair_sum_tangents = tl.dot(previous_tangents, leaving, pair_sum_tangents, input_precision="ieee")
                pair_sum_tangents = tl.dot(previous, leaving_tangents, pair_sum_tangents, input_precision="ieee")
    if CONFIG.has_gradients:
        pairs = tl.where(chain.length > 1, _flush_to_zero(pair_sums * transitions), 0.0)
        if directions is not None:
            transition_directions = load_transition_directions(chain, directions, False, CONFIG, WIDTH)
            pairs = tl.where(pairs == 0, 0.0, pair_sum_tangents * transitions + pairs * transition_directions)
        store_transition_marginals(chain, pairs, CONFIG, WIDTH)
    return tl.sum(log_scales), tl.sum(sensitivities) * CONFIG.label_count


@triton.jit
def _load_weighted_tangents(
    states: tl.tensor, state_tangents: tl.tensor, chart: Chart, tangents: Chart, cell: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Return the tangents of a sweep's `states` times the weights."""
    by_states = tl.load(state_tangents + cell, mask, 0.0) * tl.load(chart.weights + cell, mask, 0.0)
    return by_states + tl.load(states + cell, mask, 0.0) * tl.load(tangents.weights + cell, mask, 0.0)


@triton.jit
def _flush_to_zero(marginals: tl.tensor) -> tl.tensor:
    return tl.where(marginals < _MIN_MARGINAL, 0.0, marginals)
