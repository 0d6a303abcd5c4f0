"""The forward or backward messages of a bigram chain in log space, and their gradient; one program a sentence."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from treeler_torch.dp.problem import Problem, Scores, require_tensor
from treeler_torch.dp.triton_engine.reductions import (
    INF,
    accumulate_terms,
    compute_ratio,
    create_accumulator,
    finalize_accumulator,
)
from treeler_torch.triton_support.launch import Kernel, count_blocks, get_block_size

MAX_TAG_COUNT = 64  # the transitions stay in registers


def compute_messages(problem: Problem, is_backward: bool) -> Tensor:
    """Return the messages [B, N, L] that `scan_chain` defines."""
    messages = torch.empty_like(problem.primary_scores)
    _launch_kernel(problem, is_backward, messages, None, None, None, None)
    return messages


def compute_message_gradients(problem: Problem, is_backward: bool, messages: Tensor, upstream: Tensor) -> Scores:
    """Return each sentence's gradient of the `messages`, weighted by `upstream` [B, N, L], for each score tensor."""
    emissions = problem.primary_scores
    gradients = [torch.empty_like(emissions), emissions.new_empty(require_tensor(problem.per_sentence()[1]).shape)]
    gradients += [emissions.new_zeros(len(emissions), emissions.shape[2]) for _ in range(2)]
    _launch_kernel(problem, is_backward, messages, upstream, *gradients[:2], gradients[3 if is_backward else 2])
    return [None if scores is None else gradients[index] for index, scores in enumerate(problem.scores)]


def _launch_kernel(problem: Problem, is_backward: bool, *buffers: Tensor | None) -> None:
    emissions, transitions = problem.primary_scores, require_tensor(problem.scores[1])
    (batch_size, size, tag_count), initial = emissions.shape, problem.scores[3 if is_backward else 2]
    strides = tag_count**2 * (transitions.dim() > 2), tag_count * (initial is not None and initial.dim() > 1)
    width = get_block_size(tag_count, MAX_TAG_COUNT)
    warps = min(count_blocks(width * width, 256), 16)
    inputs = emissions, transitions, initial, problem.layout[0]
    _scan_messages(batch_size, *inputs, *buffers, size, *strides, int(is_backward), tag_count, width, warps=warps)


@Kernel
def _scan_messages(
    emissions: tl.tensor,
    transitions: tl.tensor,
    initial: tl.tensor,
    mask: tl.tensor,
    messages: tl.tensor,
    upstream: tl.tensor,
    emission_gradients: tl.tensor,
    transition_gradients: tl.tensor,
    initial_gradients: tl.tensor,
    size: tl.tensor,
    transition_stride: tl.tensor,
    initial_stride: tl.tensor,
    is_backward: tl.tensor,
    TAG_COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Fill `messages` or, given `upstream`, the gradients. A tile is [source, tag] in the direction of the scan."""
    sentence, tag = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    is_tag = tag < TAG_COUNT
    is_link = is_tag[:, None] & is_tag[None, :]
    link = tl.where(is_backward != 0, tag[None, :] * TAG_COUNT + tag[:, None], tag[:, None] * TAG_COUNT + tag[None, :])
    links = tl.load(transitions + sentence * transition_stride + link, is_link, -INF)
    state = tl.zeros([WIDTH], tl.float64)
    if upstream is None:
        if initial is not None:
            state = tl.load(initial + sentence * initial_stride + tag, is_tag, 0.0)
        for index in range(size):
            row = sentence * size + tl.where(is_backward != 0, size - 1 - index, index)
            tl.store(messages + row * TAG_COUNT + tag, state, is_tag)
            if tl.load(mask + row):
                terms = _compute_terms(state, emissions + row * TAG_COUNT + tag, links, is_tag)
                state = finalize_accumulator(accumulate_terms(create_accumulator(tag, tl.float64), terms, 0))
    else:  # the state is the adjoint of the next message
        link_sums = tl.zeros([WIDTH, WIDTH], tl.float64)
        for index in range(size):
            row = sentence * size + tl.where(is_backward != 0, index, size - 1 - index)
            cell, gradient = row * TAG_COUNT + tag, tl.zeros([WIDTH], tl.float64)
            if tl.load(mask + row):
                terms = _compute_terms(tl.load(messages + cell, is_tag, 0.0), emissions + cell, links, is_tag)
                weights = compute_ratio(terms, tl.max(terms, 0)[None, :], tl.float64)
                amounts = weights * (state / tl.maximum(tl.sum(weights, 0), 1.0))[None, :]
                amounts = tl.where(state[None, :] != 0, amounts, 0.0)
                link_sums, gradient = link_sums + amounts, tl.sum(amounts, 1)
                state = gradient + tl.load(upstream + cell, is_tag, 0.0)
            tl.store(emission_gradients + cell, gradient, is_tag)
        tl.store(transition_gradients + sentence * TAG_COUNT**2 + link, link_sums, is_link)
        tl.store(initial_gradients + sentence * TAG_COUNT + tag, state, is_tag)


@triton.jit
def _compute_terms(messages: tl.tensor, emissions: tl.tensor, links: tl.tensor, is_tag: tl.tensor) -> tl.tensor:
    """Return the scores [source, tag] of the paths into the next position."""
    return tl.where(is_tag, messages + tl.load(emissions, is_tag, 0.0), -INF)[:, None] + links
