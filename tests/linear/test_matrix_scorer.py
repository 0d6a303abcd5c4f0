import numpy as np
import pytest
import torch

from tests.devices import ALL_ENGINES, take_gradient
from treeler_torch.data.batch import Ranges
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.matrix_scorer import MatrixScorer

FEATURE_COUNT = 9


@pytest.mark.parametrize(
    ("width", "bits", "stride"), [(1, 8, 1), (3, 8, 3), (21, 8, 21), (21, 6, 7), (21, 3, 1), (600, 20, 600)]
)
@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_scores_and_gradients_are_those_of_a_dense_product(width, bits, stride, engine, use_engine):
    random = np.random.default_rng(0)
    lengths = np.array([3, 0, 70, 1, 5])  # one row is empty, and one must repeat a feature
    rows = SparseRows.from_arrays(
        np.cumsum([0, *lengths]), random.integers(FEATURE_COUNT, size=79), random.normal(size=79)
    )
    matrix = np.zeros((len(lengths), FEATURE_COUNT), np.float32)
    np.add.at(matrix, (np.repeat(np.arange(len(lengths)), lengths), rows.features), rows.values)
    scorer = MatrixScorer(FEATURE_COUNT, width, bits)
    scorer.weights.normal_()
    row_indices, upstream = np.array([2, 1, 4, 2]), torch.randn(4, width)

    weights = scorer.weights.clone().requires_grad_()
    feature_weights = weights.unfold(0, width, stride)[:FEATURE_COUNT]
    expected = torch.from_numpy(matrix[row_indices]) @ feature_weights
    expected.backward(upstream)
    scores = use_engine(scorer, engine)(rows, row_indices)

    torch.testing.assert_close(scores.cpu(), expected, atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(
        take_gradient(scorer, scores, upstream.to(engine[1])), weights.grad, atol=1e-4, rtol=1e-5
    )
    np.testing.assert_array_equal(scorer.feature_weights, feature_weights.detach())


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_some_labels_score_as_they_do_among_all(engine, use_engine):
    rows, scorer = SparseRows.from_arrays([0, 2, 3], [4, 1, 8], [0.5, -2, 3]), MatrixScorer(FEATURE_COUNT, 5)
    labels, upstream = torch.tensor([[4, 0], [1, 2], [3, 3]]), torch.randn(3, 2)
    scorer.weights.normal_()
    expected = scorer(rows, np.array([1, -1, 0])).gather(1, labels)
    expected_gradient = take_gradient(scorer, expected, upstream)
    assert not expected[1].any()

    examples = Ranges(np.array([1, 0, 0]), np.array([1, 0, 1]))
    scores = use_engine(scorer, engine).score_examples(rows, examples, labels.to(engine[1]))
    torch.testing.assert_close(scores.cpu(), expected)
    torch.testing.assert_close(take_gradient(scorer, scores, upstream.to(engine[1])), expected_gradient)
