"""Whole jobs: training from a config, and using the saved model."""

from treeler_torch.workflows.model import Model, load
from treeler_torch.workflows.training import train

__all__ = ["Model", "load", "train"]
