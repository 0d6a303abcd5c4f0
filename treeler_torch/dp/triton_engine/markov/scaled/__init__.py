"""Forward-backward for a bigram chain in one launch, in scaled float32. One program takes one sentence.

Scores are shifted and exponentiated into weights w[t, k] and T[j, k] of at most 1. Both sweeps then run in one loop,
with their state in registers, and everything else is done for many steps at once:

    a[t+1] = (Tᵀ u + F) / (Σ u + F)    with u = a[t] w[t]
    b[t-1] = (T v + F) / (Σ v + F)     with v = b[t] w[t]

The floor F exceeds all that a step can lose to underflow, so a and b are never too small, and each step makes Z too
large by a fraction of at most L F / z[t], where z[t] = Σ a[t] w[t] b[t]. If those fractions are not negligible in sum,
the same program redoes the sentence in log space.

If there are `directions`, the outputs are the tangents of the marginals. The tangents of a and b treat the denominators
as constants, which cancel in the marginals; subtracting their tangents would only add rounding error.
"""

import torch
import triton.language as tl
from torch import Tensor

from treeler_torch.dp.engine import Result
from treeler_torch.dp.problem import Problem, Scores
from treeler_torch.dp.triton_engine.markov.scaled.log_space import run_in_log_space
from treeler_torch.dp.triton_engine.markov.scaled.sweeps import (
    Chart,
    combine_sweeps,
    exponentiate_emissions,
    run_sweeps,
)
from treeler_torch.dp.triton_engine.markov.scaled.tensors import clear_masked_marginals, load_transitions
from treeler_torch.dp.triton_engine.masks import list_unmasked_positions
from treeler_torch.dp.triton_engine.targets import get_config, pad_tensors, subtract_gold
from treeler_torch.dp.triton_engine.targets.walks import Target
from treeler_torch.triton_support.launch import Kernel

# For each padded tag count: the steps in a tile, and the warps.
_TILES = {16: (16, 1), 32: (16, 2), 64: (16, 8)}
_MAX_TAG_COUNT = max(_TILES)

_MAX_SENSITIVITY = tl.constexpr(2.0**86)  # the sum of L / z[t]; times the floor, that is 2^-30


def can_run(problem: Problem) -> bool:
    """Return whether this is a float32 bigram chain with few tags, and one table of transitions for each sentence."""
    emissions, transitions, _, _, trigrams = problem.scores
    assert emissions is not None and transitions is not None
    has_one_table = transitions.dim() == 2 or transitions.shape[1] == 1
    return (
        trigrams is None and has_one_table and emissions.dtype is torch.float32 and emissions.shape[2] <= _MAX_TAG_COUNT
    )


def compute_log_partition(problem: Problem, with_marginals: bool) -> tuple[Tensor, Scores]:
    """Return log Z [B] in float64, and each sentence's marginals if they are requested."""
    return _launch_kernel(problem, None, with_marginals)


def compute_hessian_vector_product(problem: Problem, directions: Scores) -> Scores:
    """Return the tangents of each sentence's marginals as the scores move in `directions`."""
    return _launch_kernel(problem, None, True, directions).gradients


def compute_loss(problem: Problem, y: Tensor, with_gradients: bool) -> Result:
    """Compute the CRF loss of the tags `y` [B, N] and its gradients in the same launch."""
    return _launch_kernel(problem, y, with_gradients)


def _launch_kernel(
    problem: Problem, y: Tensor | None, with_gradients: bool, directions: Scores | None = None
) -> Result:
    emissions, transitions, start, end, _ = problem.scores
    assert emissions is not None
    batch_size, size, tag_count = emissions.shape
    width = max(16, 1 << (tag_count - 1).bit_length())
    gradients: Scores = []
    if with_gradients:
        table_shape = (batch_size, tag_count, tag_count) if transitions.dim() == 2 else transitions.shape  # type: ignore[union-attr]
        boundaries = [None if scores is None else emissions.new_empty(batch_size, tag_count) for scores in (start, end)]
        gradients = [torch.empty_like(emissions), emissions.new_empty(table_shape), *boundaries, None]
    values = emissions.new_empty(batch_size, dtype=torch.float64 if y is None else None)
    scratch = emissions.new_empty(batch_size, size, (3 if directions is None else 6) * width + 2)
    tensors = (
        pad_tensors(problem.scores, emissions),
        pad_tensors(gradients, emissions),
        directions and pad_tensors(directions, emissions),
    )
    steps, warps = _TILES[width]
    if directions is not None:  # tangents need more registers, and over 8 warps would leave each thread only 128
        warps = min(2 * warps, 8)
    config = get_config(problem, with_gradients)
    _forward_backward(
        batch_size, values, y, problem.layout[0], scratch, *tensors, size, config, width, steps, warps=warps
    )
    return Result(values, gradients)


@Kernel
def _forward_backward(
    values: tl.tensor,
    y: tl.tensor,
    mask: tl.tensor,
    scratch: tl.tensor,
    scores: tl.tuple,
    gradients: tl.tuple,
    directions: tl.tuple,
    size: tl.tensor,
    CONFIG: tl.constexpr,
    WIDTH: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Store log Z in `values` [B], or the loss if there are tags `y`."""
    TAGS: tl.constexpr = CONFIG.label_count
    sentence, table_size = tl.program_id(0).to(tl.int64), size.to(tl.int64) * WIDTH
    TABLE_COUNT: tl.constexpr = 3 if directions is None else 6
    scratch += sentence * size * (TABLE_COUNT * WIDTH + 2)
    chart = Chart(scratch, scratch + table_size, scratch + 2 * table_size)
    tangents = Chart(scratch + 3 * table_size, scratch + 4 * table_size, scratch + 5 * table_size)
    positions = (scratch + TABLE_COUNT * table_size).to(tl.pointer_type(tl.int32))
    length = list_unmasked_positions(mask + sentence * size, positions, size)
    tag_count = tl.full([], TAGS, tl.int32)
    sizes = size.to(tl.int64) * TAGS, tag_count * TAGS, tag_count, tag_count, tag_count
    chain = Target(scores, gradients, sizes, sentence, size, length, positions, positions, size)
    if CONFIG.has_gradients:
        clear_masked_marginals(chain, mask + sentence * size, CONFIG, WIDTH, STEPS)

    log_z = exponentiate_emissions(chain, directions, chart, tangents, CONFIG, WIDTH, STEPS)
    transitions = load_transitions(chain, False, CONFIG, WIDTH)
    shift = tl.max(transitions)
    transitions, transposed = tl.exp(transitions - shift), tl.exp(load_transitions(chain, True, CONFIG, WIDTH) - shift)
    tl.debug_barrier()
    run_sweeps(chain, directions, chart, tangents, transitions, transposed, CONFIG, WIDTH)
    tl.debug_barrier()
    log_scale, sensitivity = combine_sweeps(chain, directions, chart, tangents, transitions, CONFIG, WIDTH, STEPS)
    log_z += log_scale + tl.where(length > 1, shift.to(tl.float64) * (length - 1), 0.0)
    tl.debug_barrier()
    if (sensitivity < _MAX_SENSITIVITY) == 0:  # also if it is NaN
        log_z = run_in_log_space(chain, directions, scratch.to(tl.pointer_type(tl.float64)), CONFIG, WIDTH)
        tl.debug_barrier()
    if y is None:
        tl.store(values + sentence, log_z)
    else:
        tl.store(values + sentence, subtract_gold(chain, y, log_z, CONFIG))
