"""Compiles the Triton engine's kernels for a GPU that is not there: `python -m tests.dp.triton_compilation 90`.

Launches go through Triton's own specialisation and cache, and stop before they would run. For each kernel that gets
compiled, one line of JSON says what it uses.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget

import treeler_torch as tt
from treeler_torch.dp import triton_engine
from treeler_torch.dp.labelled_engine import LabelledEngine
from treeler_torch.dp.problem import cast_scores
from treeler_torch.triton_support.launch import COMPILE_OPTIONS, Kernel


class AbsentDriver:
    def __init__(self, capability):
        self.target = GPUTarget("cuda", capability, 32)

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def make_structures(batch, words, offset):
    """One for each branch that the kernels take at compile time. `offset` moves the scores off their alignment."""

    def scores(*shape, dtype=torch.float32):
        return torch.empty(torch.Size(shape).numel() + offset, dtype=dtype)[offset:].view(shape)

    chart, long_chart = (batch, words + 1, words + 1), (batch, words + 200, words + 200)
    return {
        "bigram": tt.Chain(scores(batch, words, 17), scores(17, 17), start=scores(17), end=scores(17)),
        "bigram, 9 tags": tt.Chain(scores(batch, words, 9), scores(9, 9), start=scores(9), end=scores(9)),
        "bigram, 64 tags": tt.Chain(scores(batch, words, 64), scores(64, 64)),
        "bigram, 300 tags per position": tt.Chain(scores(batch, words, 300), scores(batch, words - 1, 300, 300)),
        "trigram, float64": tt.Chain(scores(batch, words, 9, dtype=torch.float64), trigrams=scores(9, 9, 9)),
        "trigram per position": tt.Chain(
            scores(batch, words, 17),
            scores(batch, words - 1, 17, 17),
            trigrams=scores(batch, max(words - 2, 0), 17, 17, 17),
        ),
        "unigram": tt.Chain(scores(batch, words, 40)),
        "eisner": tt.ProjectiveTree(scores(*chart)),
        "eisner, long": tt.ProjectiveTree(scores(*long_chart), single_root=False),
        "sibling": tt.ProjectiveTree(scores(*chart), siblings=scores(*chart, words + 1)),
        "cky, labelled": tt.SpanTree(scores(*chart, 3)),
        "cky, long, float64": tt.SpanTree(scores(*long_chart, dtype=torch.float64)),
        "matrix-tree": tt.NonProjectiveTree(scores(*chart)),
        "matrix-tree, long, float64": tt.NonProjectiveTree(scores(*long_chart, dtype=torch.float64)),
        "arc lists": tt.ProjectiveTree(
            scores(batch, 4, words + 1), candidates=torch.zeros(batch, 4, words + 1, dtype=torch.int64)
        ),
        "segments": tt.SemiMarkov(scores(batch, words, 8, 9), scores(9, 9)),
        "summed segments": tt.nn.SemiCRF(12, max_width=400)(scores(batch, words, 12)),
        "ctc": tt.CTC(scores(batch, words, 30), torch.ones(batch, words, dtype=torch.int64)),
        "dtw, wide": tt.Alignment(scores(batch, words, words + 600), steps="dtw", band=9),
        "pcfg": tt.PCFG(scores(30), scores(batch, 30, 90, 90), scores(batch, words + 1, 60)),
    }


def run_queries(name, structure):
    """Launch each kernel that the structure has. Only some cases repeat those that depend little on the structure."""
    problem = structure.problem()
    if name in ("bigram, 9 tags", "bigram, 64 tags"):  # the other tiles of the scaled kernel, and the messages
        triton_engine.ENGINE.compute_loss(problem, torch.zeros(structure.shape(), dtype=torch.int64), None, True)
        problem = problem.with_scores(cast_scores(problem.scores, torch.float64))
        messages = triton_engine.ENGINE.compute_table(problem, "forward_messages")
        triton_engine.ENGINE.compute_table_gradients(problem, "forward_messages", messages, messages)
        return
    engine = LabelledEngine(triton_engine.ENGINE) if structure.labelled else triton_engine.ENGINE
    marginals = engine.compute_log_partition(problem, len(problem.scores)).gradients
    engine.decode(problem)
    if name in ("bigram", "unigram", "eisner", "matrix-tree"):
        engine.compute_log_partition(problem, 0)
    if name in ("bigram", "trigram, float64", "cky, long, float64", "matrix-tree"):
        engine.compute_hessian_vector_product(problem, marginals)
    if name in ("bigram", "sibling", "cky, labelled", "summed segments"):
        y = torch.zeros(structure.shape(), dtype=torch.int64)
        for cost in (None, 1.0):
            engine.compute_loss(problem, y, cost, True)
    if name == "bigram":
        engine.weight_gradients(marginals[:4], [False, True, True, True], torch.ones(()), 2)


def measure_resources(compiled):
    """Registers and stack bytes for each thread, and bytes of shared memory. Only spilled registers need a stack."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        Path(binary.name).write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary.name]
        usage = re.search(r"REG:(\d+) STACK:(\d+)", subprocess.check_output(command, text=True))
    return {
        "registers": int(usage[1]),
        "stack": int(usage[2]),
        "shared": compiled.metadata.shared,
        "read_only_loads": compiled.asm["ptx"].count("ld.global.nc"),
        "lost_barriers": sorted(find_lost_barriers(compiled)),
    }


def find_lost_barriers(compiled):
    """The source lines of the kernel's barriers, less those that the PTX has a barrier for."""
    ir, ptx = compiled.asm["ttir"], compiled.asm["ptx"]
    locations = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", ir, re.MULTILINE))

    def innermost_line(location):
        line = re.search(r'":(\d+):', locations[location])
        return int(line[1]) if line else innermost_line(re.search(r"#loc\d*", locations[location])[0])

    written = {innermost_line(location) for location in re.findall(r"\.barrier .*loc\((#loc\d*)\)", ir)}
    emitted = re.findall(r"\.loc\s+\d+ (\d+) (?:(?!\.loc\s).)*?bar(?:rier)?\.sync", ptx, re.DOTALL)
    return written - set(map(int, emitted))


def main(capability):
    triton.runtime.driver.set_active(AbsentDriver(capability))
    launched, seen = [], set()

    def compile_only(kernel, programs, *arguments, warps):
        launched.append(kernel.function.warmup(*arguments, grid=(programs,), num_warps=warps, **COMPILE_OPTIONS))

    Kernel.__call__ = compile_only
    # Triton would treat 1 and the multiples of 16 specially.
    for round_, sizes in enumerate([(3, 7, 0), (1, 1, 1), (16, 15, 3), (2, 16, 0), (2, 100, 2)]):
        for name, structure in make_structures(*sizes).items():
            run_queries(name, structure)
            for compiled in launched:
                if compiled.hash not in seen:
                    seen.add(compiled.hash)
                    print(
                        json.dumps(
                            {"round": round_, "case": name, "kernel": compiled.name, **measure_resources(compiled)}
                        )
                    )
            launched.clear()


if __name__ == "__main__":
    main(int(sys.argv[1]))
