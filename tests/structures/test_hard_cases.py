"""Single sentences on which other libraries go wrong, with exact queries from enumeration."""

import json
from math import inf
from pathlib import Path

import numpy as np
import pytest
import torch

import treeler_torch as tt

CASES = {case["name"]: case for case in json.loads(Path(__file__).with_name("hard-cases.json").read_text())}


def parse_numbers(nested):
    """Infinities and NaN are strings in the file."""
    return torch.from_numpy(np.array(nested, dtype=object).astype(np.float64))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-9)])
def test_hard_case(name, backend, device, dtype, tolerance):
    case = CASES[name]
    names = [key for key in ("emissions", "arcs", "spans", "transitions", "start", "end") if key in case]
    scores = {key: parse_numbers(case[key]).to(device, dtype).requires_grad_() for key in names}
    first = scores[names[0]]
    options = {key: scores[key] for key in names[1:]} | {"backend": backend}
    if "mask" in case:
        options["mask"] = torch.tensor([case["mask"]], device=device)
    if "single_root" in case:
        options["single_root"] = case["single_root"]
    structure_classes = {
        "chain": tt.Chain,
        "projective": tt.ProjectiveTree,
        "nonprojective": tt.NonProjectiveTree,
        "spans": tt.SpanTree,
    }
    structure = structure_classes[case["structure"]](first[None], **options)

    def compute_gradient(tensor):
        return torch.autograd.grad(structure.log_partition(), tensor, allow_unused=True, materialize_grads=True)[0]

    def compute_best_scores():
        top = structure.topk(case["k"])
        assert (
            top.structures[top.valid].unique(dim=0).shape[0] == min(case["k"], case["expect"]["count"])
            or not top.valid.any()
        )
        return top.scores[top.valid]

    def count_structures():
        flat = [None if t is None else torch.zeros_like(t).masked_fill(t == -inf, -inf) for t in structure.scores]
        return structure.with_scores(*flat).log_partition().exp()[0]

    queries = {
        "log_partition": lambda: [structure.log_partition()[0]],
        "max": lambda: [structure.max()[0]],
        "argmax": lambda: [(structure.argmax()[0] == 0).nonzero() if "spans" in case else structure.argmax()[0]],
        "entropy": lambda: [structure.entropy()[0]],
        "nll": lambda: [tt.crf_loss(structure, torch.tensor([case.get("tags") or case["heads"]]))],
        "count": lambda: [count_structures()],
        "kbest": lambda: [compute_best_scores()],
        "marginals": lambda: [structure.marginals()[0], compute_gradient(first)],
        "transition_marginals": lambda: [
            structure.part_marginals().transitions,
            compute_gradient(scores["transitions"]),
        ],
    }
    for field, expected in case["expect"].items():
        expected = parse_numbers(expected)
        for actual in queries[field]():
            actual = actual.detach().cpu().double()
            assert actual.shape == expected.shape, field
            error = (actual - expected).abs() / expected.abs().clamp(min=1)
            assert ((actual == expected) | (error <= tolerance)).all(), field
