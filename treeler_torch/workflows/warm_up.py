"""Fills the kernel cache by running tiny jobs: `python -m treeler_torch.workflows.warm_up DIRECTORY JOB...`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from treeler_torch.structures import ProjectiveTree
from treeler_torch.workflows.extraction.sample import SAMPLE
from treeler_torch.workflows.training import train


def _train_on_sample(config: str, file_name: str, directory: Path, **overrides: Any) -> None:
    overrides |= {"epochs": 1, "min_steps": 1, "hash_bits": 12}
    train(config, train=SAMPLE / file_name, out=directory, overrides=overrides)


JOBS: dict[str, Callable[[Path], object]] = {
    "parser": partial(_train_on_sample, "parser", "train.conllu", own_tags=[]),
    "first-order-parser": partial(_train_on_sample, "relations-parser", "train.conllu", own_tags=[], gold_weights=True),
    "tree-sampling": lambda _: ProjectiveTree(torch.zeros(1, 3, 3)).sample(),
    "filter": partial(_train_on_sample, "relations-filter", "intents-train.csv"),
}

if __name__ == "__main__":
    for name in sys.argv[2:]:
        JOBS[name](Path(sys.argv[1], name))
