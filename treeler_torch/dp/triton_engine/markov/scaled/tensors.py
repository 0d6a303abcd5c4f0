"""Access to one sentence's scores, directions and marginals, with the tag axis padded to `WIDTH`."""

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import INF
from treeler_torch.dp.triton_engine.targets.walks import Target

EMISSIONS, TRANSITIONS, START, END = (tl.constexpr(index) for index in range(4))


@triton.jit
def get_scores(chain: Target, TENSOR: tl.constexpr, CONFIG: tl.constexpr) -> tl.tensor:
    """Return the address of the sentence's scores in one tensor."""
    return chain.scores[TENSOR] + (0 if CONFIG.is_shared[TENSOR] else chain.sentence * chain.sizes[TENSOR])


@triton.jit
def get_marginals(chain: Target, TENSOR: tl.constexpr) -> tl.tensor:
    """Return the address of the sentence's marginals for one score tensor."""
    return chain.gradients[TENSOR] + chain.sentence * chain.sizes[TENSOR]


@triton.jit
def load_transitions(chain: Target, TRANSPOSED: tl.constexpr, CONFIG: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """Load the transitions [WIDTH, WIDTH], padded with -inf."""
    cell, exists = _get_transition_cells(chain, TRANSPOSED, CONFIG, WIDTH)
    return tl.load(get_scores(chain, TRANSITIONS, CONFIG) + cell, exists, -INF)


@triton.jit
def load_transition_directions(
    chain: Target, directions: tl.tuple, TRANSPOSED: tl.constexpr, CONFIG: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    cell, exists = _get_transition_cells(chain, TRANSPOSED, CONFIG, WIDTH)
    return _load_directions(chain, directions, TRANSITIONS, cell, exists, CONFIG)


@triton.jit
def _get_transition_cells(
    chain: Target, TRANSPOSED: tl.constexpr, CONFIG: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the offsets [WIDTH, WIDTH] into a table of transitions, and which of them exist."""
    row, column = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    # Triton spreads a warp along the contiguous axis of a load, or else along axis 0. A stride that it cannot see to be
    # 1 keeps each row within a thread, so that the sweeps' sums along axis 1 need almost no shuffles.
    unit_stride = tl.minimum(chain.size + 1, 1)
    cell = column * CONFIG.label_count + row if TRANSPOSED else row * CONFIG.label_count + column * unit_stride
    return cell, (row < CONFIG.label_count) & (column < CONFIG.label_count)


@triton.jit
def load_boundary(chain: Target, TENSOR: tl.constexpr, CONFIG: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """Load the start or end scores [WIDTH], padded with -inf. Absent ones are 0."""
    tag = tl.arange(0, WIDTH)
    scores = tl.zeros([WIDTH], tl.float32)
    if CONFIG.is_present[TENSOR]:
        scores = tl.load(get_scores(chain, TENSOR, CONFIG) + tag, tag < CONFIG.label_count, -INF)
    return scores


@triton.jit
def _load_directions(
    chain: Target, directions: tl.tuple, TENSOR: tl.constexpr, cell: tl.tensor, mask: tl.tensor, CONFIG: tl.constexpr
) -> tl.tensor:
    """Load the sentence's directions for one score tensor; 0 outside `mask`, or if the tensor is absent."""
    cell, mask = tl.broadcast(cell, mask)
    values = tl.zeros(cell.shape, tl.float32)
    if CONFIG.is_present[TENSOR]:
        values = tl.load(directions[TENSOR] + chain.sentence * chain.sizes[TENSOR] + cell, mask, 0.0)
    return values


@triton.jit
def load_step_directions(
    chain: Target, directions: tl.tuple, step: tl.tensor, tag: tl.tensor, CONFIG: tl.constexpr
) -> tl.tensor:
    """Load the directions of the emissions at each step, plus those of the start and end scores."""
    is_step, is_tag = step < chain.length, tag < CONFIG.label_count
    cell = tl.load(chain.scratch + step, is_step, 0).to(tl.int64) * CONFIG.label_count + tag
    values = _load_directions(chain, directions, EMISSIONS, cell, is_step & is_tag, CONFIG)
    values += tl.where(step == 0, _load_directions(chain, directions, START, tag, is_tag, CONFIG), 0.0)
    return values + tl.where(
        step == chain.length - 1, _load_directions(chain, directions, END, tag, is_tag, CONFIG), 0.0
    )


@triton.jit
def store_boundary(
    chain: Target, TENSOR: tl.constexpr, tag: tl.tensor, marginals: tl.tensor, mask: tl.tensor, CONFIG: tl.constexpr
) -> None:
    """Store the marginals of the start or end scores, if those are present."""
    if CONFIG.is_present[TENSOR]:
        pointers, marginals = tl.broadcast(get_marginals(chain, TENSOR) + tag, marginals)
        tl.store(pointers, marginals, mask & (tag < CONFIG.label_count))


@triton.jit
def store_transition_marginals(chain: Target, marginals: tl.tensor, CONFIG: tl.constexpr, WIDTH: tl.constexpr) -> None:
    cell, exists = _get_transition_cells(chain, False, CONFIG, WIDTH)
    tl.store(get_marginals(chain, TRANSITIONS) + cell, marginals, exists)


@triton.jit
def clear_masked_marginals(
    chain: Target, mask: tl.tensor, CONFIG: tl.constexpr, WIDTH: tl.constexpr, STEPS: tl.constexpr
) -> None:
    """Write zeros to the marginals that no step writes."""
    tag = tl.arange(0, WIDTH)
    store_boundary(chain, START, tag, tl.zeros([WIDTH], tl.float32), chain.length == 0, CONFIG)
    store_boundary(chain, END, tag, tl.zeros([WIDTH], tl.float32), chain.length == 0, CONFIG)
    for first in range(0, tl.where(chain.length < chain.size, chain.size, 0), STEPS):
        position = first + tl.arange(0, STEPS)[:, None].to(tl.int64)
        is_masked = tl.load(mask + position, position < chain.size, 1) == 0
        cell = position * CONFIG.label_count + tag
        tl.store(get_marginals(chain, EMISSIONS) + cell, 0.0, is_masked & (tag < CONFIG.label_count))
