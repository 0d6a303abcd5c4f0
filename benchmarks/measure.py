"""Time, peak memory, and whether two libraries give the same result."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch

from benchmarks.contenders import Contender

_ROUND_COUNT = 4


def measure_seconds(call: Callable[[], Any], budget: float, on_gpu: bool) -> float:
    """Return the median time of as many calls as fit in `budget` seconds, and at least one."""
    times, deadline = [], perf_counter() + budget
    while not times or perf_counter() < deadline:
        start = perf_counter()
        call()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(perf_counter() - start)
    return median(times)


def measure_alternately(calls: list[Callable[[], Any]], budget: float, on_gpu: bool) -> list[float]:
    """Return each call's least median over several rounds, so that a drift in the machine's speed affects all."""
    rounds = [[measure_seconds(call, budget / _ROUND_COUNT, on_gpu) for call in calls] for _ in range(_ROUND_COUNT)]
    return [min(times) for times in zip(*rounds, strict=True)]


def measure_peak_megabytes(call: Callable[[], Any], on_gpu: bool) -> float:
    """Return the peak rise in memory during one call. On the CPU that is resident memory, which needs glibc."""
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _read_status_kilobytes("VmRSS")
    _result = call()
    return max(_read_status_kilobytes("VmHWM") - before, 0) / 1e3


def _read_status_kilobytes(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def results_agree(query: str, ours: Contender, our_result: Any, peer: Contender, result: Any) -> bool:
    """Return whether sums are close, or structures are valid and, except for samples, have equal scores."""
    if query == "entropy":
        return _is_close(our_result, result)
    if query.endswith("gradient") or query == "loss":
        # Peers that sum in float32 get marginals wrong by some thousandths on long chains.
        pairs = zip(our_result[1], peer.gradients_to_our_layout(result[1]), strict=True)
        return _is_close(our_result[0], result[0]) and all(
            _is_close(actual, expected, 0.03) for actual, expected in pairs
        )

    structure = ours.batch.build_structure()

    def score(indicators: torch.Tensor) -> torch.Tensor:
        y = structure.with_scores(1e4 * indicators.detach().float()).argmax()
        return structure.score(y) if structure.parts(y)[0].equal(indicators.float()) else torch.tensor(torch.nan)

    if query == "sample":
        return bool(
            score(ours.to_indicators(our_result)).isfinite().all() & score(peer.to_indicators(result)).isfinite().all()
        )
    if query == "best":
        return _is_close(score(ours.to_indicators(our_result)), score(peer.to_indicators(result)), 1e-5)
    pairs = zip(ours.topk_to_indicators(our_result), peer.topk_to_indicators(result), strict=True)
    return all(_is_close(score(actual), score(expected), 1e-5) for actual, expected in pairs)


def _is_close(ours: torch.Tensor, expected: torch.Tensor, tolerance: float = 1e-3) -> bool:
    return torch.allclose(ours, expected.to(ours.dtype), rtol=tolerance, atol=tolerance)
