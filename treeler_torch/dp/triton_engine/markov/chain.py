"""One chain of a batch, as a log-space kernel sees it: its unmasked positions, and its local and link scores."""

from typing import NamedTuple

import triton
import triton.language as tl

from treeler_torch.dp.triton_engine.reductions import INF, MAX_SCORE_MAGNITUDE, load_scores

# The scope of a score tensor: what each of its tables applies to.
ABSENT, SHARED, PER_SENTENCE, PER_POSITION = (tl.constexpr(scope) for scope in range(4))


class Batch(NamedTuple):
    """The scores and the mask, and the tables that the sweeps fill. Backward sweeps follow all the forward ones."""

    emissions: tl.tensor
    transitions: tl.tensor
    start: tl.tensor
    end: tl.tensor
    trigrams: tl.tensor
    mask: tl.tensor
    lengths: tl.tensor  # [sweep]
    positions: tl.tensor  # [sweep, step]
    chart: tl.tensor  # [sweep, step, state]


class ChainConfig(NamedTuple):
    """What a kernel is compiled for."""

    order: int
    tag_count: int
    context_count: int  # L for trigrams, else 1
    state_count: int
    sweep_count: int  # for each sentence
    transition_scope: int
    start_scope: int
    end_scope: int
    trigram_scope: int


class Chain(NamedTuple):
    batch: Batch
    sentence: tl.tensor  # int64, and so is every offset computed from it
    sweep: tl.tensor
    size: tl.tensor
    length: tl.tensor


@triton.jit
def get_tangent_chain(chain: Chain, tangents: Batch, CONFIG: tl.constexpr) -> Chain:
    """Return the chain over the directions in `tangents`, where each sentence has its own copy of a shared table."""
    TAGS: tl.constexpr = CONFIG.tag_count
    batch = Batch(
        tangents.emissions,
        tangents.transitions + (chain.sentence * TAGS**2 if CONFIG.transition_scope == SHARED else 0),
        tangents.start + (chain.sentence * TAGS if CONFIG.start_scope == SHARED else 0),
        tangents.end + (chain.sentence * TAGS if CONFIG.end_scope == SHARED else 0),
        tangents.trigrams + (chain.sentence * TAGS**3 if CONFIG.trigram_scope == SHARED else 0),
        tangents.mask,
        tangents.lengths,
        tangents.positions,
        tangents.chart,
    )
    return Chain(batch, chain.sentence, chain.sweep, chain.size, chain.length)


@triton.jit
def load_position(chain: Chain, step: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """Load the position of each step."""
    return tl.load(chain.batch.positions + chain.sweep * chain.size + step, exists, 0)


@triton.jit
def get_step_offset(chain: Chain, step: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """Return the offset of a step's first state in the chart."""
    return (chain.sweep * chain.size + step) * CONFIG.state_count


@triton.jit
def get_table_offset(chain: Chain, position: tl.tensor, CONFIG: tl.constexpr, ORDER: tl.constexpr) -> tl.tensor:
    """Return the offset of the table of the n-grams of this order that end at `position`."""
    SCOPE: tl.constexpr = CONFIG.transition_scope if ORDER == 2 else CONFIG.trigram_scope
    if SCOPE == PER_POSITION:
        offset = (chain.sentence * (chain.size - (ORDER - 1)) + position - (ORDER - 1)) * CONFIG.tag_count**ORDER
    else:
        offset = chain.sentence * CONFIG.tag_count**ORDER if SCOPE == PER_SENTENCE else 0
    return offset


@triton.jit
def widen_for_links(index: tl.tensor, CONFIG: tl.constexpr) -> tl.tensor:
    """Convert `index` to int64 if the index of a link may overflow int32, as from 1,291 tags with trigrams."""
    return index.to(tl.int64) if CONFIG.tag_count**CONFIG.order >= 2**30 else index


@triton.jit
def compress_huge_penalties(scores: tl.tensor, is_enabled: tl.tensor) -> tl.tensor:
    """Do what `engine.compress_huge_penalties` does, if `is_enabled`."""
    return tl.where(is_enabled & (scores < -MAX_SCORE_MAGNITUDE) & (scores > -INF), -(2.0**30), scores)


@triton.jit
def load_local_scores(
    chain: Chain, step: tl.tensor, position: tl.tensor, state: tl.tensor, exists: tl.tensor, CONFIG: tl.constexpr
) -> tl.tensor:
    """Load the local scores of states. At step 0 a trigram's state has no previous tag, so only c = 0 exists."""
    batch, tag = chain.batch, state
    if CONFIG.order == 3:
        tag, exists = state % CONFIG.tag_count, exists & ((step > 0) | (state < CONFIG.tag_count))
    scores = load_scores(batch.emissions + (chain.sentence * chain.size + position) * CONFIG.tag_count + tag, exists)
    if CONFIG.order == 3:
        table = batch.transitions + get_table_offset(chain, position, CONFIG, 2)
        scores += load_scores(table + state, exists & (step > 0), 0.0)
    if CONFIG.start_scope != ABSENT:
        row = chain.sentence * CONFIG.tag_count if CONFIG.start_scope == PER_SENTENCE else 0
        scores += load_scores(batch.start + row + tag, exists & (step == 0), 0.0)
    if CONFIG.end_scope != ABSENT:
        row = chain.sentence * CONFIG.tag_count if CONFIG.end_scope == PER_SENTENCE else 0
        scores += load_scores(batch.end + row + tag, exists & (step == chain.length - 1), 0.0)
    return scores


@triton.jit
def load_link_scores(
    chain: Chain, step: tl.tensor, position: tl.tensor, link: tl.tensor, exists: tl.tensor, CONFIG: tl.constexpr
) -> tl.tensor:
    """Load the scores of links into a step. No trigram ends at step 1."""
    if CONFIG.order == 2:
        scores = load_scores(chain.batch.transitions + get_table_offset(chain, position, CONFIG, 2) + link, exists, 0.0)
    else:
        table = chain.batch.trigrams + get_table_offset(chain, position, CONFIG, 3)
        scores = load_scores(table + link, exists & (step > 1), 0.0)
    return scores
