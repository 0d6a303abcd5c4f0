"""The lattice and grammar kernels across the boundaries of their tiles, against the torch engine."""

import pytest
import torch

import treeler_torch as tt
from tests.conftest import TRITON_DEVICE
from tests.enumeration import make_case
from tests.operation_counts import count_triton_operations

tl = pytest.importorskip("triton.language")

from treeler_torch.dp.triton_engine import grammar, lattices  # noqa: E402

pytestmark = [pytest.mark.triton, pytest.mark.slow, *[pytest.mark.gpu] * (TRITON_DEVICE == "cuda")]


def assert_engines_agree(build):
    actual, expected = (build(backend=backend) for backend in ("triton", "torch"))
    torch.testing.assert_close(actual.log_partition(), expected.log_partition())
    torch.testing.assert_close(actual.part_marginals(), expected.part_marginals())
    torch.testing.assert_close(actual.part_marginals(), actual.part_marginals(), rtol=0, atol=0)
    assert actual.argmax().equal(expected.argmax())


@pytest.mark.parametrize("steps", ["ctc", "monotonic", "dtw"])
def test_a_lattice_of_several_strips(steps, monkeypatch):
    row_count, column_counts = 1300, [1200, 510, 511, 512]
    if TRITON_DEVICE == "cpu":
        row_count, column_counts = 9, [7, 2, 3]
        monkeypatch.setattr(lattices, "_BLOCK_SIZES", (4,))
        monkeypatch.setattr(lattices, "_PREFETCH_DISTANCE", tl.constexpr(4))
    scores = torch.randn(len(column_counts), row_count, column_counts[0], device=TRITON_DEVICE)
    options = {"lengths": [row_count - index for index in range(len(scores))]}
    if steps == "ctc":
        targets = torch.randint(1, 5, (len(scores), column_counts[0] // 2))
        options["target_lengths"] = [count // 2 for count in column_counts]
        assert_engines_agree(lambda backend: tt.CTC(scores, targets, **options, backend=backend))
    else:
        options |= {"steps": steps, "column_lengths": column_counts, "band": row_count // 4}
        assert_engines_agree(lambda backend: tt.Alignment(scores, **options, backend=backend))


def test_a_grammar_of_several_tiles(monkeypatch):
    lengths, count, preterminal_count = [35, 6], 33, 3
    if TRITON_DEVICE == "cpu":
        lengths, count = [5], 3
        monkeypatch.setattr(grammar, "_MAX_BLOCK_SIZE", 2)
    symbol_count, position_count = count + preterminal_count, lengths[0] + 1
    root, rules, words, spans = (
        torch.randn(len(lengths), *shape, device=TRITON_DEVICE)
        for shape in [
            (count,),
            (count, symbol_count, symbol_count),
            (lengths[0], preterminal_count),
            (position_count, position_count, symbol_count),
        ]
    )
    assert_engines_agree(lambda backend: tt.PCFG(root, rules, words, spans=spans, lengths=lengths, backend=backend))


@pytest.mark.parametrize("name", ["ctc", "pcfg"])
def test_a_total_that_absorbs_all_other_scores_gives_no_structure(name):
    case = make_case(name, [3, 3]).with_scores(torch.Tensor.float)
    case.scores[0][0] = torch.finfo(torch.float32).min
    structure = case.build("triton", device=TRITON_DEVICE)
    assert structure.marginals().flatten(1).any(1).tolist() == [False, True]
    assert (structure.argmax() != -100).flatten(1).any(1).tolist() == [False, True]


def test_an_alignment_takes_one_kernel_each_way_and_never_waits():
    scores = torch.randn(2, 5, 4, device=TRITON_DEVICE, requires_grad=True)
    alignment, weights = tt.Alignment(scores, steps="dtw", backend="triton"), torch.ones_like(scores[:, 0, 0])
    with count_triton_operations() as forward:
        log_z = alignment.log_partition()
    with count_triton_operations() as backward:
        torch.autograd.grad(log_z, scores, weights)
    assert (forward["_sweep_lattice"], forward["launches"], backward["launches"]) == (1, 2, 1)  # one casts log Z
    assert forward["waits"] == backward["waits"] == 0
