"""Compiles the sparse engine's Triton kernels without a GPU: `python -m tests.linear.triton_compilation 90`.

It prints one line of JSON for each kernel that gets compiled.
"""

import json
import sys

import numpy as np
import torch
import triton

from tests.dp.triton_compilation import AbsentDriver, measure_resources
from treeler_torch.data.batch import Batch
from treeler_torch.data.corpus import Sentences
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.arc_scorer import SIBLING_ROLES, ArcScorer, SecondOrderScorer
from treeler_torch.linear.batches import pad_words
from treeler_torch.linear.engine import ENGINE_NAMES
from treeler_torch.linear.label_scorer import LabelScorer
from treeler_torch.linear.matrix_scorer import MatrixScorer
from treeler_torch.linear.optimiser import AveragedDescent
from treeler_torch.linear.span_scorer import SpanScorer
from treeler_torch.linear.weights import DenseTable
from treeler_torch.triton_support.launch import COMPILE_OPTIONS, Kernel


def launch_every_kernel(length, bits):
    corpus = Sentences([{"form": ["a"] * length}])
    batch, candidates = Batch(corpus, np.arange(1)), np.zeros((length, 17), np.int16)
    rows = SparseRows.from_arrays(np.arange(length + 1), np.zeros(length), np.ones(length))
    arcs, siblings = ArcScorer(["head.form", "between.form"], bits), SecondOrderScorer(["bias"], bits, SIBLING_ROLES)
    spans, labels = SpanScorer(["each.form"], bits), LabelScorer(["bias"], bits, 17)
    matrix, dense = MatrixScorer(3, 50), DenseTable(2, 2)
    pad_words(candidates, batch, -1, torch.device("cpu"))
    scores = [
        arcs(arcs.encode(corpus), batch),
        arcs(arcs.encode(corpus), batch, candidates),
        *siblings(siblings.encode(corpus), batch, candidates),
        spans(spans.encode(corpus), batch, torch.zeros(1, length + 1, length + 1, dtype=torch.int64)),
        labels.score_words(labels.encode(corpus), batch, "word"),
        matrix.score_words(rows, batch),
        dense(),
    ]
    torch.autograd.backward([tensor.sum() for tensor in scores])
    AveragedDescent([labels, dense], 0.1, adaptive=True).apply_gradients()


def main(capability):
    triton.runtime.driver.set_active(AbsentDriver(capability))
    seen = set()

    def compile_only(kernel, program_count, *arguments, warps):
        compiled = kernel.function.warmup(*arguments, grid=(program_count,), num_warps=warps, **COMPILE_OPTIONS)
        if compiled.hash not in seen:
            seen.add(compiled.hash)
            print(json.dumps({"length": length, "kernel": compiled.name, **measure_resources(compiled)}), flush=True)

    Kernel.__call__, ENGINE_NAMES["cpu"] = compile_only, "triton"
    for length, bits in [(7, 10), (1, 16), (15, 12)]:  # Triton would specialise on 1 and on multiples of 16
        launch_every_kernel(length, bits)


if __name__ == "__main__":
    main(int(sys.argv[1]))
