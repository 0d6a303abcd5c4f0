"""Prints a row for each batch size, and at the end a Markdown table of the ratios to the fastest peer."""

import argparse
import warnings
from fnmatch import fnmatch
from math import nan
from statistics import geometric_mean
from typing import NamedTuple

import torch

from benchmarks.contenders import Ours, TooLargeError, TorchEngine
from benchmarks.measure import measure_alternately, measure_peak_megabytes, measure_seconds, results_agree
from benchmarks.programs import GPU_PROGRAMS, PROGRAMS, Program, draw_sizes


class Row(NamedTuple):
    size: tuple[int, ...]
    peer: str
    ratio: float
    megabytes: float
    peer_megabytes: float


def compare_with_peers(program: Program, size: tuple[int, ...], options: argparse.Namespace) -> Row | None:
    """Time ours and the fastest peer that gives the same result. On peaked scores there may be none."""
    on_gpu, notes, screening_times = options.device == "cuda", [], {}
    torch.manual_seed(options.seed)
    batch = program.make(*size)
    batch.sharpen(options.scale, options.lead)
    ours = program.ours(batch)
    our_call = getattr(ours, program.query)
    our_result = our_call()
    for peer in (contender(batch) for contender in program.peers):
        call = getattr(peer, program.query)
        try:
            if results_agree(program.query, ours, our_result, peer, call()):
                screening_times[peer] = measure_seconds(call, options.seconds / 4, on_gpu)
            else:
                notes.append(f"{peer.name} disagrees")
        except (TooLargeError, torch.OutOfMemoryError):
            notes.append(f"{peer.name} skipped for its memory")

    label = " x ".join(map(str, size))
    if not screening_times:
        our_time = measure_seconds(our_call, options.seconds, on_gpu)
        reference = TorchEngine(batch)
        call = getattr(reference, program.query, None)
        if not call or not results_agree(program.query, ours, our_result, reference, call()):
            raise SystemExit(f"{label}: nothing confirms our result: {'; '.join(notes)}")
        print(f"  {label:18}{our_time * 1e3:9.3f} ms   confirmed by our torch engine alone; {'; '.join(notes)}")
        return None
    peer = min(screening_times, key=screening_times.get)
    call = getattr(peer, program.query)
    our_time, peer_time = measure_alternately([our_call, call], options.seconds, on_gpu)
    row = Row(
        size,
        peer.name,
        peer_time / our_time,
        measure_peak_megabytes(our_call, on_gpu),
        measure_peak_megabytes(call, on_gpu),
    )
    print(
        f"  {label:18}{our_time * 1e3:9.3f} ms {row.megabytes:6.1f} MB   {peer.name:17}{peer_time * 1e3:9.3f} ms"
        f" {row.peer_megabytes:7.1f} MB {row.ratio:7.1f}x  {'; '.join(notes)}",
        flush=True,
    )
    return row


def format_summary(name: str, rows: list[Row]) -> str:
    peers, ratios = ", ".join(sorted({row.peer for row in rows})), [row.ratio for row in rows]
    slowest_batch = min((row.ratio for row in rows if row.size[0] > 1), default=nan)
    peaks = f"{max(row.megabytes for row in rows):.0f} / {max(row.peer_megabytes for row in rows):.0f}"
    excess = max(0, *(row.megabytes - row.peer_megabytes for row in rows))
    return f"| {name} | {peers} | {geometric_mean(ratios):.1f}x | {slowest_batch:.1f}x | {peaks} | {excess:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", epilog=f"programs: {' '.join(PROGRAMS)}")
    parser.add_argument("programs", nargs="*", default=["*"], help="names or patterns, such as 'chain-*'")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--scale", type=float, default=1, help="the scores' standard deviation")
    parser.add_argument(
        "--lead", type=float, default=0, help="what one structure's parts gain on average, as if trained"
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=0.12, help="the time to spend on each median")
    parser.add_argument("--draw", type=int, default=0, help="time this many random sizes in place of the listed ones")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="torch.*|supar.*")
    if options.threads != torch.get_num_threads():  # after this call, MKL can hang in the peers' large determinants
        torch.set_num_threads(options.threads)
    Ours.backend = options.backend
    if options.device == "cuda":
        torch.set_default_device("cuda")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    print(torch.cuda.get_device_name() if options.device == "cuda" else torch.backends.cpu.get_cpu_capability())

    table = [
        "| Program | Fastest peers | Geometric mean | Slowest batch | Peak MB, ours / peer's | Most MB over the peer |",
        "|---|---|--:|--:|--:|--:|",
    ]
    for name, program in (GPU_PROGRAMS if options.device == "cuda" else PROGRAMS).items():
        if any(fnmatch(name, pattern) for pattern in options.programs):
            print(name)
            sizes = draw_sizes(program.sizes, options.draw, options.seed) if options.draw else program.sizes
            if rows := [row for size in sizes if (row := compare_with_peers(program, size, options))]:
                table.append(format_summary(name, rows))
    print("", *table, sep="\n")


if __name__ == "__main__":
    main()
