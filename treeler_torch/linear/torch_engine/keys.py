"""Partial keys and slots. Keys are int32, whose arithmetic wraps around as the CPU's uint32 does."""

import numpy as np
import torch
from torch import Tensor

from treeler_torch.devices import upload_constant
from treeler_torch.features.templates import OUTSIDE_HASH, ROOT_HASH
from treeler_torch.linear.engine import FactoredParts
from treeler_torch.linear.part_lists import Nodes
from treeler_torch.linear.torch_engine.chunks import upload_together


def compute_partial_keys(parts: FactoredParts, nodes: Nodes, templates: np.ndarray, device: torch.device) -> Tensor:
    """Return the partial keys `[Q, R, F]` of the `templates` for each node and role. Role 0 includes the salts."""
    offsets, attributes, multipliers = parts.layout.atoms[..., templates]
    hashes = parts.hashes if parts.hashes.size else np.zeros((len(parts.hashes), 1), np.uint32)  # only `bias`

    # Each node has a window of the words at all offsets. Its last entry is 1, which an extra atom multiplies by
    # the salt.
    window, window_indices = np.unique(offsets, return_inverse=True)
    positions = nodes.positions[:, None] + np.append(window, 0)
    is_word = (positions >= 1) & (positions <= nodes.lengths[:, None])
    constants = np.where(is_word, 0, np.where(positions == 0, ROOT_HASH, OUTSIDE_HASH))
    is_word[:, -1], constants[:, -1] = False, 1
    salt_atom = np.zeros((2, 1, *offsets.shape[1:]), np.int64)
    salt_atom[0], salt_atom[1, 0, 0] = len(window) * hashes.shape[1], parts.layout.templates.salts[templates]
    atoms = np.concatenate([[window_indices * hashes.shape[1] + attributes, multipliers], salt_atom], axis=1)

    words, is_inside, outside_values, columns, factors = upload_together(
        device, (nodes.starts[:, None] + positions - 1) * is_word, is_word[..., None], constants[..., None], *atoms
    )
    values = outside_values.addcmul(is_inside, upload_constant(hashes, device)[words])
    return values.flatten(1)[:, columns].mul_(factors).sum(1, dtype=torch.int32)


def convert_to_slots(keys: Tensor, shift: int) -> Tensor:
    """Replace `keys` in place by their slots."""
    return keys.bitwise_right_shift_(shift).bitwise_and_(2 ** (32 - shift) - 1)
