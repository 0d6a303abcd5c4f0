"""Other libraries as independent checks, through the benchmarks' adapters. Nothing here is timed."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

pytest.importorskip("torch_struct", reason="needs benchmarks/requirements.txt")

from benchmarks import contenders, lattices
from benchmarks.measure import results_agree
from benchmarks.programs import PROGRAMS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def small_batch(program, words=12):
    torch.manual_seed(0)
    return program.make(3, words, *(min(size, 4) for size in program.sizes[0][2:]))


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_every_peer(name):
    program = PROGRAMS[name]
    batch = small_batch(program)
    ours = program.ours(batch)
    for peer in (contender(batch) for contender in program.peers):
        assert results_agree(
            program.query, ours, getattr(ours, program.query)(), peer, getattr(peer, program.query)()
        ), peer.name


@pytest.mark.parametrize("name", ["chain-gradient", "eisner-best", "cky-entropy", "sibling-topk"])
def test_the_comparison_notices_other_scores(name):
    program = PROGRAMS[name]
    batch, other = small_batch(program), small_batch(program)
    other.primary_scores.mul_(-2)
    ours, peer = program.ours(batch), program.peers[0](other)
    assert not results_agree(program.query, ours, getattr(ours, program.query)(), peer, getattr(peer, program.query)())


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.count += 1
        return function(*arguments, **options or {})


@pytest.mark.parametrize("name", ["chain", "eisner", "sibling", "cky"])
@pytest.mark.parametrize("words", [10, 30])
def test_the_torch_engine_dispatches_no_more_operations_than_supar(name, words):
    program = PROGRAMS[f"{name}-gradient"]
    batch, counts = small_batch(program, words), []
    for contender in (
        contenders.TorchEngine(batch),
        next(peer for peer in program.peers if peer.name == "SuPar")(batch),
    ):
        with Operations() as operations:
            contender.gradient()
        counts.append(operations.count)
    assert words < counts[0] <= counts[1]


@pytest.mark.parametrize("name", lattices.PROGRAMS)
def test_lattices_and_grammars_agree_with_their_peers(name):
    program = lattices.PROGRAMS[name]
    comparison = program.compare(3, 12, *[3] * (len(program.cpu_sizes[0]) - 2))
    torch.testing.assert_close(comparison.ours(), comparison.peer())
