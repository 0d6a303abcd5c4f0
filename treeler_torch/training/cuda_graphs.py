"""Replay of training steps as CUDA graphs, which spares the host a launch for each kernel."""

import gc
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor

from treeler_torch.data.batch import Batch
from treeler_torch.linear.batches import pack_ranges, upload_ranges

_MIN_BUCKET_SIZE = 16


def get_bucket_length(length: int) -> int:
    """Return the length to which a batch is padded: one less than 16, 32, 48, 64, 96, 128, 192 and so on.

    With its root, a tree then fills whole tiles.
    """
    step = max(_MIN_BUCKET_SIZE, 2 ** length.bit_length() // 4)
    return (length // step + 1) * step - 1


class StepGraphs:
    """One graph for each shape of batch. The graphs share a memory pool, since a step leaves no tensor behind."""

    def __init__(self, device: torch.device) -> None:
        torch.cuda.empty_cache()  # which releases the pools of earlier runs' graphs
        self._device, self._stream, self._pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._graphs: dict[tuple[int, int], tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def run(self, step: Callable[[Batch], None], batch: Batch) -> None:
        """Do the work of `step(batch)`, where `step` is the same function in every call.

        The first batch of a shape runs eagerly, which compiles the kernels and uploads the corpus. It is then
        captured, which runs nothing.
        """
        shape = len(batch), batch.padded_length
        if shape not in self._graphs:
            step(batch)
            self._graphs[shape] = self._capture_graph(step, batch), upload_ranges(batch, self._device).packed
            return
        graph, graph_input = self._graphs[shape]
        graph_input.copy_(torch.from_numpy(pack_ranges(batch)), non_blocking=True)  # CUDA stages it before it returns
        graph.replay()

    def _capture_graph(self, step: Callable[[Batch], None], batch: Batch) -> torch.cuda.CUDAGraph:
        """Capture without `torch.cuda.graph`, which would synchronize and empty the allocator's cache."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream), ExitStack() as cleanup:
            if gc.isenabled():
                gc.disable()  # destroying an earlier graph during a capture would invalidate it
                cleanup.callback(gc.enable)
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            cleanup.callback(graph.capture_end)
            step(batch)
        return graph
