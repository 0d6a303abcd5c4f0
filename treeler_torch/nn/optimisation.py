"""Optimiser parameter groups with a separate learning rate for the structured layers."""

from collections import defaultdict
from typing import Any

import torch

from treeler_torch.nn.layer import Layer


def parameter_groups(model: torch.nn.Module, structured_lr: float) -> list[dict[str, Any]]:
    """Return the trainable parameters of `model` as parameter groups for an optimiser.

    CRFs and parser heads get the learning rate `structured_lr`, because they start untrained and barely change at a
    pretrained encoder's rate. Biases and norms get no weight decay, as in `transformers.Trainer`.
    """
    layers = (module for module in model.modules() if isinstance(module, Layer))
    structured_parameters = {parameter for layer in layers for parameter in layer.parameters()}
    groups = defaultdict(list)
    for parameter in model.parameters():
        if parameter.requires_grad:
            groups[parameter in structured_parameters, parameter.dim() < 2].append(parameter)
    return [
        {"params": parameters}
        | ({"lr": structured_lr} if is_structured else {})
        | ({"weight_decay": 0.0} if is_vector else {})
        for (is_structured, is_vector), parameters in groups.items()
    ]
