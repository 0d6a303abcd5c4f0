from functools import partial

import numpy as np
import pytest
import torch

from tests.devices import ALL_ENGINES
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.linear.matrix_scorer import MatrixScorer
from treeler_torch.linear.optimiser import AveragedDescent
from treeler_torch.linear.weights import DenseTable


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_steps_and_their_mean_are_those_of_the_dense_formulas(adaptive, engine, is_sparse, use_engine):
    rows = SparseRows.from_arrays([0, 1, 2], [0, 399], [1, 1])  # far apart, in different programs of a kernel
    table = use_engine(MatrixScorer(400, 3) if is_sparse else DenseTable(2, 3), engine)
    score = partial(table, rows, np.arange(2)) if is_sparse else table
    optimiser = AveragedDescent([table], learning_rate=0.5, adaptive=adaptive)
    generator = torch.Generator().manual_seed(0)
    squares, history = torch.full((2, 3), 0.1), [torch.zeros(2, 3)]
    for _ in range(7):
        halves = torch.randn(2, 2, 3, generator=generator).relu()  # each index twice, and many zeros
        torch.autograd.backward([score(), score()], list(halves.to(engine[1])))
        optimiser.apply_gradients()
        optimiser.step_count += 1
        squares += halves.sum(0) ** 2
        history.append(history[-1] - 0.5 * halves.sum(0) / (squares.sqrt() if adaptive else 1))

    with optimiser.use_averaged_weights():
        torch.testing.assert_close(score().cpu(), torch.stack(history[1:]).mean(0))
    torch.testing.assert_close(score().cpu(), history[-1])


@pytest.mark.parametrize(("l1", "l2"), [(4, 0), (0, 3), (2, 2)])
def test_penalties_lead_to_scikit_learns_optimum(l1, l2):
    linear_model = pytest.importorskip("sklearn.linear_model")
    features = torch.randn(200, 8)
    labels = (features[:, :3].sum(1) + torch.randn(200) > 0).float()
    table = DenseTable(8)
    optimiser = AveragedDescent([table], learning_rate=0.3, adaptive=True)
    for _ in range(400):
        torch.nn.functional.binary_cross_entropy_with_logits(features @ table(), labels, reduction="sum").backward()
        optimiser.apply_gradients()
        optimiser.step_count += 1
        optimiser.apply_regularization(l1, l2)

    options = {"solver": "saga", "fit_intercept": False, "tol": 1e-7, "max_iter": 10_000, "random_state": 0}
    peer = linear_model.LogisticRegression(C=1 / (l1 + 2 * l2), l1_ratio=l1 / (l1 + 2 * l2), **options)
    expected = torch.tensor(peer.fit(features.double(), labels).coef_[0], dtype=torch.float32)
    torch.testing.assert_close(table.weights, expected, atol=2e-3, rtol=0)
    with optimiser.use_averaged_weights(sparse=l1 > 0):
        torch.testing.assert_close(table.weights, expected, atol=0.03, rtol=0.05)
        assert (table.weights == 0).tolist() == (expected == 0).tolist()
    assert (expected == 0).any() == (l1 > 0)
