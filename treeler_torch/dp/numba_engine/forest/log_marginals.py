"""The logarithms of a forest's marginals, which stay finite where the marginals underflow, and their gradient.

With `values` from the inside pass, an edge of the item h has the log-marginal M[h] + (its nodes' values) - values[h].
A node's log-marginal M is the log-sum over the edges that use it.
"""

from math import exp, inf, log

import numpy as np

from treeler_torch.dp.numba_engine.forest.graph import (
    COUNT,
    OUT,
    Forest,
    get_run_nodes,
    scatter_edge_values,
)
from treeler_torch.dp.numba_engine.forest.sums import compute_edge_probabilities
from treeler_torch.numba_support.jit import subroutine
from treeler_torch.numba_support.simd import Array


@subroutine
def compute_log_marginals(forest: Forest, values: Array) -> Array:
    """Return M [node]. The goal's value must be finite."""
    # Until a node is complete, its marginal is exp(log_marginals) * factors.
    log_marginals, factors = np.full(len(values), -inf), np.ones(len(values))
    log_marginals[forest.goal] = 0.0
    for index in range(len(forest.runs) - 1, -1, -1):
        run = forest.runs[index]
        item = run[OUT]
        if log_marginals[item] == -inf:
            continue
        offset = log_marginals[item] + log(factors[item]) - values[item]
        for edge in range(run[COUNT]):
            nodes = get_run_nodes(run, edge)
            term = offset + (values[nodes[0]] + values[nodes[1]] + values[nodes[2]] + values[nodes[3]])
            for node in nodes:
                if node == forest.one or term == -inf:
                    continue
                if term > log_marginals[node]:
                    log_marginals[node], factors[node] = term, factors[node] * exp(log_marginals[node] - term) + 1
                else:
                    factors[node] += exp(term - log_marginals[node])
    for node in range(len(values)):
        log_marginals[node] += log(factors[node])
    return log_marginals


@subroutine
def compute_log_marginal_gradients(forest: Forest, values: Array, log_marginals: Array, upstream: Array) -> Array:
    """Return the gradient [node] of `upstream` [score] · M by the scores. Scores whose M is -inf are left out."""
    marginal_adjoints, value_adjoints = np.zeros(len(values)), np.zeros(len(values))
    for node in range(len(upstream)):
        marginal_adjoints[node] = upstream[node] if log_marginals[node] > -inf else 0.0
    for index in range(len(forest.runs)):
        run = forest.runs[index]
        item = run[OUT]
        for edge in range(run[COUNT] if log_marginals[item] > -inf else 0):
            nodes, adjoint = get_run_nodes(run, edge), 0.0
            term = log_marginals[item] - values[item]
            term += values[nodes[0]] + values[nodes[1]] + values[nodes[2]] + values[nodes[3]]
            for node in nodes:
                if marginal_adjoints[node]:
                    adjoint += marginal_adjoints[node] * exp(term - log_marginals[node])
            for node in nodes:
                value_adjoints[node] += adjoint
            marginal_adjoints[item] += adjoint
            value_adjoints[item] -= adjoint
    for index in range(len(forest.runs) - 1, -1, -1):  # the backward pass of `run_inside`
        item = forest.runs[index, OUT]
        if forest.first_run[item] == index and value_adjoints[item]:
            edge_count, total = compute_edge_probabilities(forest, item, values)
            for edge in range(edge_count):
                forest.terms[edge] *= value_adjoints[item] / total
            scatter_edge_values(forest, item, forest.terms, value_adjoints)
    return value_adjoints
