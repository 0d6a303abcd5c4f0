"""Times sparse transitions, large tag sets and gradients through `marginals()`, each against its own baseline.

python -m benchmarks.relative_costs [--device cuda]
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import Any

import torch
from torch import Tensor

import treeler_torch as tt
from benchmarks.measure import measure_seconds

Comparison = tuple[str, Callable[[], Any], Callable[[], Any]]  # a label, the timed call, and its baseline


def prepare_step(compute: Callable[..., Tensor], *scores: Tensor) -> Callable[[], Any]:
    """Return a call that runs `compute(*scores)` and its backward pass, with a random upstream gradient."""
    leaves = [tensor.clone().requires_grad_() for tensor in scores]
    upstream = torch.rand_like(compute(*leaves))
    return lambda: torch.autograd.grad(compute(*leaves), leaves, upstream)


def compute_log_partition(structure_class: Any, *scores: Tensor) -> Tensor:
    return structure_class(*scores).log_partition()


def compute_marginals(structure_class: Any, *scores: Tensor) -> Tensor:
    return structure_class(*scores).marginals()


def run_matmul_loop(emissions: Tensor, transitions: Tensor) -> Tensor:
    """Return a chain's log Z by one float32 matrix product for each position."""
    transition_shift = transitions.detach().max()
    weights, (alpha, *steps) = (transitions - transition_shift).exp(), emissions.unbind(1)
    for emission in steps:
        shift = alpha.detach().amax(1, keepdim=True)
        alpha = ((alpha - shift).exp() @ weights).log() + (shift + transition_shift) + emission
    return alpha.logsumexp(1)


def iter_comparisons() -> Iterator[Comparison]:
    chain_log_partition = partial(compute_log_partition, tt.Chain)
    emissions, dense, state = torch.randn(4, 200, 700), torch.randn(700, 700), torch.arange(700)
    banded = dense.masked_fill((state[:, None] - state).abs() > 3, -inf)
    steps = (prepare_step(chain_log_partition, emissions, transitions) for transitions in (banded, dense))
    yield "gradient, band of 7 / dense, 4 x 200 x 700", *steps
    decoders = (tt.Chain(emissions, transitions).argmax for transitions in (banded, dense))
    yield "Viterbi, band of 7 / dense, 4 x 200 x 700", *decoders

    for batch_size, length in (1, 100), (8, 50), (32, 20):
        scores, size = (
            (torch.randn(batch_size, length, 1500), torch.randn(1500, 1500)),
            f"{batch_size} x {length} x 1500",
        )
        functions = chain_log_partition, run_matmul_loop
        torch.testing.assert_close(*(compute(*scores) for compute in functions))
        yield f"gradient, ours / matmul loop, {size}", *(prepare_step(compute, *scores) for compute in functions)
        yield f"log Z, ours / matmul loop, {size}", *(partial(compute, *scores) for compute in functions)

    chain_sizes = [(1, 25, 17), (32, 50, 17), (16, 512, 17), (32, 50, 64), (32, 50, 120)]
    problems = [(tt.Chain, [(b, n, tags), (tags, tags)]) for b, n, tags in chain_sizes]
    for tree_class in tt.ProjectiveTree, tt.NonProjectiveTree, tt.SpanTree:
        problems += [(tree_class, [(b, n + 1, n + 1)]) for b, n in [(1, 25), (32, 40), (4, 120)]]
    for structure_class, shapes in problems:
        scores, size = [torch.randn(shape) for shape in shapes], " x ".join(map(str, shapes[0]))
        queries = (partial(query, structure_class) for query in (compute_marginals, compute_log_partition))
        yield (
            f"{structure_class.__name__}, step through marginals / log Z, {size}",
            *(prepare_step(query, *scores) for query in queries),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=0.3, help="the time to spend on each median")
    options = parser.parse_args()
    if options.device == "cuda":
        torch.set_default_device("cuda")
    torch.manual_seed(0)
    print("| Comparison | Time | Baseline | Ratio |\n|---|--:|--:|--:|")
    for label, *calls in iter_comparisons():
        for call in calls:
            call()  # compiles
        time, baseline = (measure_seconds(call, options.seconds, options.device == "cuda") for call in calls)
        print(f"| {label} | {time * 1e3:.3f} ms | {baseline * 1e3:.3f} ms | {time / baseline:.2f} |", flush=True)


if __name__ == "__main__":
    main()
