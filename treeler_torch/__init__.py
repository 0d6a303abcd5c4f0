"""Structured prediction for PyTorch. Names load on first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treeler_torch import nn as nn
    from treeler_torch.algorithms import *  # noqa: F403
    from treeler_torch.dp import Semiring as Semiring
    from treeler_torch.losses import *  # noqa: F403
    from treeler_torch.schemes import TagScheme as TagScheme
    from treeler_torch.schemes import iob1_to_bio as iob1_to_bio
    from treeler_torch.structures import *  # noqa: F403
    from treeler_torch.workflows import load as load
    from treeler_torch.workflows import train as train
    from treeler_torch.workflows.estimators import CRFTagger as CRFTagger
    from treeler_torch.workflows.estimators import LinearClassifier as LinearClassifier

_MODULES = {
    "algorithms": ["chu_liu_edmonds", "cky", "eisner", "forward_backward", "inside_outside", "matrix_tree", "viterbi"],
    "dp": ["Semiring"],
    "losses": ["crf_loss", "hinge_loss", "perceptron_loss"],
    "schemes": ["TagScheme", "iob1_to_bio"],
    "structures": [
        "Alignment",
        "CTC",
        "PCFG",
        "Chain",
        "Multiclass",
        "NonProjectiveTree",
        "ProjectiveTree",
        "SemiMarkov",
        "SpanTree",
        "Structure",
    ],
    "workflows": ["load", "train"],
    "workflows.estimators": ["CRFTagger", "LinearClassifier"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("treeler_torch.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'treeler_torch' has no attribute '{name}'")
    globals()[name] = getattr(import_module(f"treeler_torch.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_HOMES, "nn"])
