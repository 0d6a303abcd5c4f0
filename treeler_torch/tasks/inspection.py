"""The optional protocols through which `treeler inspect` and the TensorBoard logs look inside a task.

Training and prediction need none of them. A task implements a protocol by defining its method.
"""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from treeler_torch.data.corpus import Corpus
from treeler_torch.tasks.task import Inputs, NamedWeight


class Evidence(NamedTuple):
    """The scores that one feature adds to the predicted answer and to the runner-up."""

    feature: str
    predicted_score: float
    runner_up_score: float


class Explanation(NamedTuple):
    """The evidence for a predicted tag, head or class against the runner-up."""

    predicted: str
    runner_up: str
    evidence: list[Evidence]


class Heatmap(NamedTuple):
    """The marginal probabilities of one example, with a name for each row and column."""

    rows: list[str]
    columns: list[str]
    probabilities: np.ndarray  # [rows, columns]
    gold: np.ndarray | None = None  # [rows, columns] bool: the parts of the gold answer


@runtime_checkable
class SupportsTopFeatures(Protocol):
    """The protocol for the feature listing of `treeler inspect`."""

    def find_strongest(self, corpus: Corpus, inputs: Inputs) -> dict[str, list[NamedWeight]]:
        """Return the largest weights by table heading. Hashed features are named from the training `corpus`."""


@runtime_checkable
class SupportsExplain(Protocol):
    """The protocol for `treeler inspect --word`."""

    def explain(self, corpus: Corpus, word: int, /) -> Explanation:
        """Explain the prediction for the word at index `word` of `corpus`."""


@runtime_checkable
class SupportsHeatmap(Protocol):
    """The protocol for the heat maps in TensorBoard."""

    def heatmap(self, corpus: Corpus, inputs: Inputs, sentence: int, /) -> Heatmap | None:
        """Return the calibrated marginals of the sentence at index `sentence` of a labelled `corpus`."""


def build_residual_evidence(name: str, score_difference: float, evidence: list[Evidence]) -> list[Evidence]:
    """Return a row for the part of `score_difference` that `evidence` does not account for, if there is any."""
    residual = score_difference - sum(row.predicted_score - row.runner_up_score for row in evidence)
    return [Evidence(name, max(residual, 0), max(-residual, 0))] if abs(residual) > 1e-4 else []
