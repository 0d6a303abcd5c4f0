"""Times log Z with its gradient for CTC, alignments and PCFGs, beside a peer: `python -m benchmarks.lattices`.

Lengths run from half the longest up to it. A timed call includes the construction of the structure, with its checks.
"""

import argparse
import warnings
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from typing import NamedTuple

import torch
import torch_struct
from torch import Tensor
from torch.nn import functional

import treeler_torch as tt
from benchmarks.measure import measure_peak_megabytes, measure_seconds

_IMPOSSIBLE = -1e9  # the torch loops cannot differentiate through -inf


class Comparison(NamedTuple):
    """Two functions that return log Z [B], and the tensors that each is differentiated by."""

    ours: Callable[[], Tensor]
    our_inputs: list[Tensor]
    peer: Callable[[], Tensor]
    peer_inputs: list[Tensor]


def sample_lengths(batch_size: int, max_length: int) -> Tensor:
    lengths = torch.randint(max_length // 2, max_length + 1, (batch_size,), device="cpu")
    lengths[0] = max_length
    return lengths


def compare_ctc(batch_size: int, frame_count: int, target_length: int, vocabulary_size: int) -> Comparison:
    log_probs = torch.randn(batch_size, frame_count, vocabulary_size).log_softmax(2).requires_grad_()
    time_first = log_probs.detach().transpose(0, 1).contiguous().requires_grad_()
    targets = torch.randint(1, vocabulary_size, (batch_size, target_length))
    lengths, target_lengths = sample_lengths(batch_size, frame_count), sample_lengths(batch_size, target_length)
    return Comparison(
        lambda: tt.CTC(log_probs, targets, lengths=lengths, target_lengths=target_lengths).log_partition(),
        [log_probs],
        lambda: -functional.ctc_loss(time_first, targets, lengths, target_lengths, reduction="none"),
        [time_first],
    )


def compare_alignment(steps: str, batch_size: int, row_count: int, column_count: int) -> Comparison:
    scores = torch.randn(batch_size, row_count, column_count, requires_grad=True)
    lengths, column_lengths = sample_lengths(batch_size, row_count), sample_lengths(batch_size, column_count)
    loop = sum_dtw_paths if steps == "dtw" else sum_monotonic_paths
    return Comparison(
        lambda: tt.Alignment(scores, steps=steps, lengths=lengths, column_lengths=column_lengths).log_partition(),
        [scores],
        lambda: loop(scores, lengths, column_lengths),
        [scores],
    )


def compare_pcfg(batch_size: int, word_count: int, nonterminal_count: int, preterminal_count: int) -> Comparison:
    """Each sentence has its own rules, as in a compound PCFG."""
    symbol_count = nonterminal_count + preterminal_count
    root = torch.randn(batch_size, nonterminal_count).log_softmax(1).requires_grad_()
    rules = torch.randn(batch_size, nonterminal_count, symbol_count**2).log_softmax(2)
    rules = rules.unflatten(2, (symbol_count, symbol_count)).requires_grad_()
    words = (torch.randn(batch_size, word_count, preterminal_count) - 9).requires_grad_()
    lengths = sample_lengths(batch_size, word_count)
    return Comparison(
        lambda: tt.PCFG(root, rules, words, lengths=lengths).log_partition(),
        [root, rules, words],
        lambda: torch_struct.CKY().sum((words, rules, root), lengths),
        [root, rules, words],
    )


def sum_monotonic_paths(scores: Tensor, lengths: Tensor, column_lengths: Tensor) -> Tensor:
    """Compute log Z with one batched step for each row."""
    first, *others = scores.unbind(1)
    rows = [functional.pad(first[:, :1], (0, scores.shape[2] - 1), value=_IMPOSSIBLE)]
    for row in others:
        rows.append(row + torch.logaddexp(rows[-1], functional.pad(rows[-1], (1, -1), value=_IMPOSSIBLE)))
    return torch.stack(rows)[lengths - 1, torch.arange(len(scores)), column_lengths - 1]


def sum_dtw_paths(scores: Tensor, lengths: Tensor, column_lengths: Tensor) -> Tensor:
    """Compute log Z with one batched step for each antidiagonal."""
    _, row_count, column_count = scores.shape
    columns = torch.arange(column_count)
    rows = torch.arange(row_count + column_count - 1)[:, None] - columns
    skewed = scores[:, rows.clamp(0, row_count - 1), columns].masked_fill((rows < 0) | (rows >= row_count), _IMPOSSIBLE)
    first, *others = skewed.unbind(1)
    diagonals, from_diagonal = [first], torch.full_like(first, _IMPOSSIBLE)
    for cells in others:
        from_left = functional.pad(diagonals[-1], (1, -1), value=_IMPOSSIBLE)
        diagonals.append(cells + torch.logaddexp(torch.logaddexp(diagonals[-1], from_left), from_diagonal))
        from_diagonal = from_left
    return torch.stack(diagonals)[lengths + column_lengths - 2, torch.arange(len(scores)), column_lengths - 1]


class Program(NamedTuple):
    compare: Callable[..., Comparison]
    peer_name: str
    cpu_sizes: list[tuple[int, ...]]
    gpu_sizes: list[tuple[int, ...]]


_CTC_SIZES = [(8, 200, 40, 32), (32, 500, 100, 32), (32, 400, 60, 1024), (16, 1500, 300, 32)]
_ALIGNMENT_SIZES = [(8, 200, 50), (32, 500, 100), (16, 1200, 300)]
_DTW_SIZES = [(8, 100, 100), (32, 300, 300), (4, 1200, 1200)]
PROGRAMS = {
    "ctc": Program(compare_ctc, "F.ctc_loss", _CTC_SIZES, _CTC_SIZES),
    "monotonic": Program(partial(compare_alignment, "monotonic"), "torch loop", _ALIGNMENT_SIZES, _ALIGNMENT_SIZES),
    "dtw": Program(partial(compare_alignment, "dtw"), "torch loop", _DTW_SIZES, _DTW_SIZES),
    "pcfg": Program(compare_pcfg, "torch-struct", [(2, 40, 30, 60)], [(4, 40, 30, 60), (16, 40, 30, 60)]),
}


def compute_gradients(function: Callable[[], Tensor], inputs: list[Tensor]) -> Tensor:
    log_z = function()
    torch.autograd.grad(log_z.sum(), inputs)
    return log_z.detach()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lattices", epilog=f"programs: {' '.join(PROGRAMS)}")
    parser.add_argument("programs", nargs="*", default=["*"], help="names or patterns")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=0.5, help="the time to spend on each median")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch.*")
    on_gpu = options.device == "cuda"
    if on_gpu:
        torch.set_default_device("cuda")
    print(
        f"torch {torch.__version__},", torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    )
    print("| Program | Size | Ours, ms | Peer | Peer, ms | Ratio | Peak MB, ours / peer's |")
    print("|---|---|--:|---|--:|--:|--:|")
    for name, program in PROGRAMS.items():
        if not any(fnmatch(name, pattern) for pattern in options.programs):
            continue
        for size in program.gpu_sizes if on_gpu else program.cpu_sizes:
            torch.manual_seed(0)
            comparison = program.compare(*size)
            calls = [partial(compute_gradients, *comparison[:2]), partial(compute_gradients, *comparison[2:])]
            torch.testing.assert_close(*(call() for call in calls), rtol=1e-4, atol=1e-3)
            our_time, peer_time = (measure_seconds(call, options.seconds, on_gpu) for call in calls)
            peaks = " / ".join(f"{measure_peak_megabytes(call, on_gpu):.0f}" for call in calls)
            times = f"{our_time * 1e3:.2f} | {program.peer_name} | {peer_time * 1e3:.2f} | {peer_time / our_time:.1f}x"
            print(f"| {name} | {' x '.join(map(str, size))} | {times} | {peaks} |", flush=True)


if __name__ == "__main__":
    main()
