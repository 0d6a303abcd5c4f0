"""What is timed: each program's batches, query and peers."""

from collections.abc import Callable, Sequence
from functools import partial
from math import exp, log, prod
from random import Random
from typing import NamedTuple

from benchmarks import batches
from benchmarks import contenders as c


class Program(NamedTuple):
    make: Callable[..., batches.Batch]
    sizes: Sequence[tuple[int, ...]]  # batch, words, and then whatever `make` takes
    query: str
    peers: Sequence[type[c.Contender]]
    ours: type[c.Contender] = c.Ours


CHAINS = [
    (1, 10, 5), (1, 25, 17), (1, 2000, 17), (4, 10, 9), (8, 200, 9), (4, 2000, 33),
    (32, 50, 17), (32, 50, 128), (128, 10, 5), (128, 40, 45),
]  # fmt: skip
TREES = [(1, 10), (1, 25), (1, 150), (4, 10), (8, 80), (16, 150), (32, 25), (32, 50), (128, 10), (128, 40)]
FEW_CHAINS = [(1, 25, 17), (8, 200, 9), (16, 30, 17), (2, 16, 64), (128, 10, 5)]
FEW_TREES = [(1, 25), (4, 80), (32, 25), (16, 50), (128, 10)]
SEGMENTS = [(1, 25, 4, 5), (4, 100, 6, 3), (4, 30, 4, 9), (64, 10, 3, 5)]
LABELLED = [(1, 25, 40), (8, 80, 10), (32, 40, 40)]

_CHAIN = (c.PytorchCRF, c.SuParChain, c.TorchStructChain)
_EISNER = (c.SuParEisner, c.TorchStructEisner)
_CKY = (c.SuParCKY, c.TorchStructCKY)
_OWN = (c.TorchEngine,)
_BASIC = ("gradient", "best")
_DERIVED = ("entropy", "entropy_gradient", "sample", "topk")


def draw_sizes(sizes: Sequence[tuple[int, ...]], count: int, seed: int) -> list[tuple[int, ...]]:
    """Draw each axis log-uniformly from its range in `sizes`. No size has a larger product than all of those."""
    random, drawn = Random(seed), []
    while len(drawn) < count:
        size = tuple(round(exp(random.uniform(log(min(axis)), log(max(axis))))) for axis in zip(*sizes, strict=True))
        if prod(size) <= max(map(prod, sizes)):
            drawn.append(size)
    return sorted(drawn)


def _filter_peers(query: str, peers: Sequence[type[c.Contender]]) -> Sequence[type[c.Contender]]:
    """Return the peers that support `query`, or else our torch engine. SuPar 1.1.4's sampler raises."""
    return [peer for peer in peers if (query, peer.name) != ("sample", "SuPar")] or _OWN


PROGRAMS = {
    f"{name}-{query.replace('_', '-')}": Program(make, sizes, query, _filter_peers(query, peers), *ours)
    for name, make, sizes, queries, peers, *ours in [
        ("chain", batches.make_chain_batch, CHAINS, _BASIC, _CHAIN),
        ("layer", batches.make_chain_batch, CHAINS, ["loss"], _CHAIN[:1], c.OurLayer),
        ("eisner", batches.make_projective_batch, TREES, _BASIC, _EISNER),
        (
            "nonprojective",
            batches.make_nonprojective_batch,
            TREES,
            ["gradient"],
            (c.SuParMatrixTree, c.TorchStructMatrixTree),
        ),
        ("nonprojective", partial(batches.make_nonprojective_batch, single_root=False), TREES[2:], ["best"], (c.Ufal,)),
        ("nonprojective-single-root", batches.make_nonprojective_batch, FEW_TREES, ["best"], (c.SuParMatrixTree,)),
        ("sibling", batches.make_sibling_batch, [(1, 10), *FEW_TREES], _BASIC, (c.SuParSibling,)),
        ("cky", batches.make_spans_batch, TREES, _BASIC, _CKY),
        ("labelled-eisner", batches.make_projective_batch, LABELLED, _BASIC, _EISNER[1:]),
        ("labelled-cky", batches.make_spans_batch, LABELLED, _BASIC, _CKY[1:]),
        ("segments", batches.make_segments_batch, SEGMENTS, _BASIC + _DERIVED, (c.TorchStructSegments,)),
        ("chain", batches.make_chain_batch, FEW_CHAINS, _DERIVED, _CHAIN[1:]),
        ("eisner", batches.make_projective_batch, FEW_TREES, _DERIVED, _EISNER),
        ("sibling", batches.make_sibling_batch, [(1, 25), (8, 40), (64, 10)], _DERIVED, (c.SuParSibling,)),
        ("cky", batches.make_spans_batch, FEW_TREES, _DERIVED, _CKY),
        ("nonprojective", batches.make_nonprojective_batch, FEW_TREES, _DERIVED[:2], (c.SuParMatrixTree,)),
        ("nonprojective", batches.make_nonprojective_batch, [(1, 25), (8, 40), (64, 10)], ["sample"], _OWN),
        ("multiclass", batches.make_multiclass_batch, [(1, 10), (32, 150), (1024, 50)], _BASIC, _OWN),
        (
            "trigram",
            batches.make_trigram_batch,
            [(1, 25, 17), (16, 30, 17), (2, 12, 45), (64, 20, 5)],
            _BASIC + _DERIVED,
            _OWN,
        ),
        ("grandchild", batches.make_grandchild_batch, [(1, 25), (4, 25), (32, 10)], _BASIC + _DERIVED, _OWN),
        ("pruned", batches.make_grandchild_batch, [(1, 25, 6), (8, 50, 8), (1, 150, 6)], _BASIC, _OWN),
    ]
    for query in queries
}

# What has a fused kernel, at the batch sizes that fill a GPU.
GPU_CHAINS = [(32, 50, 17), (32, 512, 9), (128, 100, 45), (64, 50, 128), (512, 40, 17)]
GPU_TREES = [(32, 25), (32, 100), (128, 50), (512, 25)]
GPU_PROGRAMS = {
    name: PROGRAMS[name]._replace(sizes=GPU_CHAINS if name.startswith("chain") else GPU_TREES)
    for name in [
        *(f"{kind}-{query}" for kind in ("chain", "eisner", "sibling", "cky") for query in _BASIC),
        "nonprojective-gradient",
    ]
}
