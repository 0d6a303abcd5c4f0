"""What the estimators share: their corpus type, their parameters, and training through `Run`."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from treeler_torch.data.corpus import Column, Corpus
from treeler_torch.features.sparse_rows import SparseRows
from treeler_torch.training.settings import TrainingSettings
from treeler_torch.workflows.config import validate_settings


class Examples(Corpus):
    """Sentences whose words are feature rows. `classes` has each word's class index, or -1 if it is unknown."""

    def __init__(
        self, lengths: Sequence[int] | np.ndarray, rows: SparseRows, classes: np.ndarray | None = None
    ) -> None:
        super().__init__(np.cumulative_sum(lengths, dtype=np.int64, include_initial=True), ["label"])
        self.rows = rows
        self.classes = np.full(self.word_count, -1) if classes is None else classes

    def _read_column(self, name: str) -> Column:
        indices, codes = np.unique(self.classes, return_inverse=True)
        return Column(codes, format_class_names(indices.tolist()))

    def format_location(self, word: int) -> str:
        return f"X[{np.searchsorted(self.offsets, word, side='right') - 1}]"


def format_class_names(indices: Iterable[int]) -> list[str]:
    """Return the names under which a task knows these class indices. They sort in the same order."""
    return [f"{index:09}" for index in indices]


@dataclass(repr=False, eq=False)
class LinearEstimator(BaseEstimator):
    """The shared parameters. scikit-learn finds them in the signature of `__init__`, which `dataclass` generates."""

    learner: str = "max-margin"
    _: KW_ONLY
    epochs: int = 10
    learning_rate: float | None = None
    batch_size: int | None = None
    l1: float = 0.0
    l2: float = 0.0
    warm_start: bool = False
    random_state: int | np.random.RandomState | None = 0
    device: str = "cpu"

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the weights on the CPU, so that the estimator loads on a machine without its device."""
        state = dict(super().__getstate__())
        if "task_" in state and state["task_"].device.type != "cpu":
            state["task_"] = copy.deepcopy(state["task_"]).cpu()
        return state

    def _build_training_settings(self, **defaults: Any) -> TrainingSettings:
        """Convert the estimator's parameters to settings. A parameter that is None takes its value from `defaults`."""
        parameters = {key: value for key, value in self.get_params().items() if key in TrainingSettings.model_fields}
        del parameters["warm_start"]  # in a config it names a directory
        seed = self.random_state
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        specified = {key: value for key, value in parameters.items() if value is not None}
        return validate_settings(TrainingSettings, defaults | specified | {"seed": int(seed)})

    def _is_warm_start(self) -> bool:
        return self.warm_start and hasattr(self, "task_")
