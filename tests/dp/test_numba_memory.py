"""Peak memory of the Numba engine on long sentences."""

import ctypes
import platform
import re
from pathlib import Path

import pytest
import torch

import treeler_torch as tt

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs /proc and glibc")]


def read_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure_peak_megabytes(prepare, length):
    """Return the rise in resident memory during `prepare(length)()`, once its kernels are compiled."""
    prepare(30)()
    run = prepare(length)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    baseline = read_megabytes("VmRSS")
    run()
    return read_megabytes("VmHWM") - baseline


@pytest.mark.parametrize("tree_class", [tt.ProjectiveTree, tt.NonProjectiveTree])
def test_losses_and_entropy_of_a_500_word_tree(tree_class):
    def prepare(length):
        def run():
            for scale in 1, 3000:
                tree = tree_class((scale * torch.randn(1, length + 1, length + 1)).requires_grad_())
                tt.crf_loss(tree, tree.argmax()).backward()
            tree_class(torch.randn(1, length + 1, length + 1, requires_grad=True)).entropy().backward()

        return run

    assert 1 < measure_peak_megabytes(prepare, 500) < 200


def make_pruned_tree(length):
    size = length + 1
    candidates = (torch.rand(1, size, size) + torch.eye(size).roll(1, 1)).topk(16, dim=1).indices
    siblings, *grandchildren = torch.randn(3, 1, 16, size, size)
    return tt.ProjectiveTree(
        torch.randn(1, 16, size), siblings=siblings, grandchildren=grandchildren, candidates=candidates
    )


@pytest.mark.parametrize(
    ("make_structure", "max_megabytes"),
    [
        (make_pruned_tree, 60),
        (lambda length: tt.ProjectiveTree(torch.randn(1, length + 1, length + 1)), 30),
        (lambda length: tt.SpanTree(torch.randn(1, length + 1, length + 1)), 100),  # the result takes 72 MB
    ],
    ids=["pruned", "eisner", "cky"],
)
def test_the_100_best_trees_of_300_words(make_structure, max_megabytes):
    def prepare(length):
        structure = make_structure(length)
        return lambda: structure.topk(100)

    assert 1 < measure_peak_megabytes(prepare, 300) < max_megabytes
