"""The base class of the structured layers."""

from functools import cached_property

import torch


class Layer(torch.nn.Module):
    """A module whose own parameters start at zero, also when `from_pretrained` finds no weights for them."""

    def __init__(self) -> None:
        super().__init__()
        self._was_built_on_meta = torch.empty(0).is_meta

    def reset_parameters(self) -> None:
        """Initialise the parameters, as the constructor does."""
        for parameter in self.parameters(recurse=False):
            torch.nn.init.zeros_(parameter)

    @cached_property
    def _is_hf_initialized(self) -> bool:
        """Initialise the parameters that a checkpoint lacks, and return False.

        `transformers` builds a model on the meta device, and leaves such parameters as `torch.empty` in any module that
        it does not know. It reads this attribute just before it calls the model's `_init_weights`, while it has
        replaced the functions of `torch.nn.init` with ones that skip loaded parameters.
        """
        if self._was_built_on_meta and torch.nn.init.zeros_.__module__.startswith("transformers."):
            self.reset_parameters()
        return False
