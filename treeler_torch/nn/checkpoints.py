"""Loading the CRF weights of pytorch-crf and AllenNLP."""

import sys
from functools import cache
from typing import Any

import torch

_FOREIGN_NAMES = {"start_transitions": "start", "end_transitions": "end"}
_ALLENNLP_FORBIDDEN_SCORE = -10000.0  # what AllenNLP decodes with


def convert_foreign_state(crf: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Rewrite the entries of `state` under `prefix` for `crf`. This is a `load_state_dict` pre-hook.

    AllenNLP saves its constraints as `_constraint_mask` [L + 2, L + 2], whose last two indices are the start and the
    end. A transition that this mask forbids and `crf` allows gets a very low score, so decoding is unchanged.
    """
    for foreign_name, name in _FOREIGN_NAMES.items():
        if prefix + foreign_name in state:
            state[prefix + name] = state.pop(prefix + foreign_name)

    mask, label_count = state.get(prefix + "_constraint_mask"), crf.label_count
    if mask is None or mask.shape != (label_count + 2, label_count + 2) or prefix + "transitions" not in state:
        return
    del state[prefix + "_constraint_mask"]
    masks = {"transitions": mask[:-2, :-2], "start": mask[-2, :-2], "end": mask[:-2, -1]}
    penalties = crf.penalties.get_tensors(mask.device) if crf.penalties else [0, 0, 0]
    for (name, is_allowed), penalty in zip(masks.items(), penalties, strict=True):
        # With include_start_end_transitions=False, there are no start and end scores.
        scores = state.get(prefix + name, torch.zeros_like(is_allowed))
        state[prefix + name] = scores.masked_fill((is_allowed == 0) & (penalty == 0), _ALLENNLP_FORBIDDEN_SCORE)


def register_names_with_transformers() -> None:
    """Make `PreTrainedModel.from_pretrained`, which runs no `load_state_dict` hooks, accept the foreign names.

    It does nothing unless the program has imported the models of `transformers`.
    """
    if "transformers.conversion_mapping" in sys.modules:
        _register_renamings()


@cache
def _register_renamings() -> None:
    from transformers.conversion_mapping import (
        get_checkpoint_conversion_mapping,
        register_checkpoint_conversion_mapping,
    )
    from transformers.core_model_loading import WeightRenaming

    class LoadOnlyRenaming(WeightRenaming):
        def was_used(self) -> bool:
            return False  # `save_pretrained` reverts the renamings that were used

    # The "legacy" renamings apply to every model, except for a key that the model has under its original name.
    renamings = [LoadOnlyRenaming(rf"\.{foreign}$", f".{name}") for foreign, name in _FOREIGN_NAMES.items()]
    existing = get_checkpoint_conversion_mapping("legacy") or []
    register_checkpoint_conversion_mapping("legacy", existing + renamings, overwrite=True)
