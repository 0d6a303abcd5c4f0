"""Times whole training steps on a GPU with default settings, beside a softmax loss and the peers.

Run `python -m benchmarks.gpu_steps [patterns]`. A step is the loss and its backward pass. Lengths are ragged.
"""

import argparse
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from statistics import median
from time import perf_counter

import torch
import torch.nn.functional as F
import torchcrf
from torch import Tensor

import treeler_torch as tt
from benchmarks.contenders import supar

Step = Callable[[], object]
Comparison = tuple[str, Step, dict[str, Step]]  # a label, our step, and the others by name

_ROUND_COUNT = 10
BIO_LABELS = ["O", *(f"{prefix}-{entity}" for entity in ("PER", "ORG", "LOC", "MISC") for prefix in "BI")]


def build_step(compute_loss: Callable[[], Tensor], leaves: list[Tensor]) -> Step:
    """Return a function that clears the gradients of `leaves`, and computes a loss and its backward pass."""

    def run_step() -> None:
        for leaf in leaves:
            leaf.grad = None
        compute_loss().backward()

    return run_step


def draw_mask(batch_size: int, size: int) -> Tensor:
    """Return a mask [B, N] of lengths from half of `size` up to it."""
    lengths = torch.randint(size // 2, size + 1, (batch_size,), device="cuda")
    lengths[0] = size
    return torch.arange(size, device="cuda") < lengths[:, None]


def compare_crf(batch_size: int, size: int, labels: int | list[str]) -> Comparison:
    crf = tt.nn.CRF(labels).cuda()
    tag_count, mask = len(crf.start), draw_mask(batch_size, size)
    peer = torchcrf.CRF(tag_count, batch_first=True).cuda()
    emissions = torch.randn(batch_size, size, tag_count, device="cuda", requires_grad=True)
    tags = crf.decode(torch.randn_like(emissions), mask)
    padded_tags = tags.clamp(min=0)
    others = {
        "F.cross_entropy": build_step(lambda: F.cross_entropy(emissions.flatten(0, 1), tags.flatten()), [emissions]),
        "pytorch-crf": build_step(lambda: -peer(emissions, padded_tags, mask, "mean"), [emissions, *peer.parameters()]),
    }
    label = f"CRF.loss {batch_size} x {size} x {tag_count}{'' if isinstance(labels, int) else ', BIO'}"
    return label, build_step(lambda: crf.loss(emissions, tags), [emissions, *crf.parameters()]), others


def compare_tree(structure_class: type, peer_class: type, batch_size: int, size: int) -> Comparison:
    arcs = torch.randn(batch_size, size + 1, size + 1, device="cuda", requires_grad=True)
    lengths = draw_mask(batch_size, size).sum(1)
    heads = structure_class(torch.randn_like(arcs), lengths=lengths).argmax()
    transposed, padded_heads = arcs.detach().mT.contiguous().requires_grad_(), F.pad(heads.clamp(min=0), (1, 0))

    def compute_softmax_loss() -> Tensor:
        return F.cross_entropy(arcs[:, :, 1:], heads)

    def compute_peer_loss() -> Tensor:
        return -peer_class(transposed, lengths).log_prob(padded_heads).mean()

    step = build_step(lambda: tt.crf_loss(structure_class(arcs, lengths=lengths), heads), [arcs])
    others = {
        "F.cross_entropy": build_step(compute_softmax_loss, [arcs]),
        "SuPar": build_step(compute_peer_loss, [transposed]),
    }
    return f"{structure_class.__name__} loss {batch_size} x {size}", step, others


def compare_semi_crf(batch_size: int, size: int, label_count: int, max_width: int) -> Comparison:
    """Gold segments have four positions. flash-semicrf runs its Triton kernels."""
    from flash_semicrf import SemiMarkovCRFHead

    layer, peer = tt.nn.SemiCRF(label_count, max_width).cuda(), SemiMarkovCRFHead(label_count, max_width).cuda()
    emissions = torch.randn(batch_size, size, label_count, device="cuda", requires_grad=True)
    increments = torch.randint(1, label_count, (batch_size, size // 4), device="cuda")
    labels, lengths = (increments.cumsum(1) % label_count).repeat_interleave(4, 1), draw_mask(batch_size, size).sum(1)
    step = build_step(lambda: layer.loss(emissions, labels, lengths=lengths), [emissions, *layer.parameters()])
    peer_step = build_step(
        lambda: peer.compute_loss(emissions, lengths, labels, backend="streaming"), [emissions, *peer.parameters()]
    )
    return f"SemiCRF.loss {batch_size} x {size} x {label_count}, K={max_width}", step, {"flash-semicrf": peer_step}


def compare_bert(batch_size: int, size: int) -> Comparison:
    """Compare steps of a randomly initialised BERT-base, with AdamW and under bfloat16 autocast."""
    from transformers import BertConfig, BertModel

    with torch.device("cuda"):
        encoder, classifier = BertModel(BertConfig(), add_pooling_layer=False), torch.nn.Linear(768, len(BIO_LABELS))
    crf, mask = tt.nn.CRF(BIO_LABELS).cuda(), draw_mask(batch_size, size)
    optimizer = torch.optim.AdamW(torch.nn.ModuleList([encoder, classifier, crf]).parameters(), 1e-5, fused=True)
    input_ids = torch.randint(1000, 20_000, mask.shape, device="cuda")
    tags = crf.decode(torch.randn(batch_size, size, len(BIO_LABELS), device="cuda"), mask)

    def run_step(compute_loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = compute_loss(classifier(encoder(input_ids, mask).last_hidden_state), tags)
        loss.backward()
        optimizer.step()

    softmax_step = partial(run_step, lambda logits, tags: F.cross_entropy(logits.flatten(0, 1), tags.flatten()))
    return f"BERT-base with a CRF {batch_size} x {size}", partial(run_step, crf.loss), {"F.cross_entropy": softmax_step}


def iter_comparisons(patterns: list[str]) -> Iterator[Comparison]:
    tree_sizes = [(32, 40), (24, 110), (256, 25)]
    groups = {
        "crf": (
            compare_crf,
            [(32, 128, 9), (32, 128, BIO_LABELS), (1, 24, 9), (16, 512, 17), (64, 60, 45), (32, 64, 120)],
        ),
        "eisner": (partial(compare_tree, tt.ProjectiveTree, supar.DependencyCRF), tree_sizes),
        "matrix-tree": (partial(compare_tree, tt.NonProjectiveTree, supar.MatrixTree), tree_sizes),
        "semi-crf": (compare_semi_crf, [(32, 128, 9, 8), (2, 1000, 12, 400)]),
        "bert": (compare_bert, [(32, 128)]),
    }
    for name, (compare, sizes) in groups.items():
        if any(fnmatch(name, pattern) for pattern in patterns):
            yield from (compare(*size) for size in sizes)


def measure_medians(steps: list[Step], seconds: float) -> list[float]:
    """Return each step's median milliseconds. They take turns, so that a drift in the host's speed affects all."""
    times: list[list[float]] = [[] for _ in steps]
    for step in steps:
        step()  # which compiles its kernels
    torch.cuda.synchronize()
    for round_index in range(1, _ROUND_COUNT + 1):
        for step, step_times in zip(steps, times, strict=True):
            while sum(step_times) < 1e3 * seconds * round_index / _ROUND_COUNT or len(step_times) < min(round_index, 3):
                start = perf_counter()
                step()
                torch.cuda.synchronize()
                step_times.append(1e3 * (perf_counter() - start))
    return [median(step_times) for step_times in times]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_steps")
    parser.add_argument(
        "groups", nargs="*", default=["*"], help="crf, eisner, matrix-tree, semi-crf, bert, or patterns"
    )
    parser.add_argument("--seconds", type=float, default=0.2, help="the least time to spend on each median")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name()}")
    for label, step, others in iter_comparisons(options.groups):
        seconds = options.seconds * (10 if label.startswith("BERT") else 1)
        our_time, *other_times = measure_medians([step, *others.values()], seconds)
        cells = [
            f"{name} {time:7.3f} ms, "
            + (f"ours costs {our_time / time:.3f}x" if name.startswith("F.") else f"{time / our_time:.1f}x ours")
            for name, time in zip(others, other_times, strict=True)
        ]
        print(f"{label:38}{our_time:7.3f} ms   {';  '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
