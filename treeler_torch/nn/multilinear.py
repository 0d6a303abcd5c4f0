"""Scores for pairs and triples of positions, computed from their states."""

import torch
from torch import Tensor

from treeler_torch.nn.layer import Layer


class Biaffine(Layer):
    """score[i, j, l] = [first(xᵢ); 1]ᵀ Wₗ [second(xⱼ); 1] (Dozat and Manning, 2017)."""

    def __init__(self, input_size: int, hidden_size: int, output_size: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = (_build_projection(input_size, hidden_size, dropout) for _ in range(2))
        self.weight = torch.nn.Parameter(torch.empty(hidden_size + 1, output_size, hidden_size + 1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight, std=1 / len(self.weight))

    def forward(self, states: Tensor, pairs: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Score all pairs of `states` [B, N, H] as [B, N, N, L], or `pairs`, two index tensors [B, P], as [B, P, L]."""
        first, second = (torch.constant_pad_nd(project(states), (0, 1), 1) for project in (self.first, self.second))
        if pairs is None:
            return torch.einsum("bix,bjlx->bijl", first, torch.einsum("bjy,xly->bjlx", second, self.weight))
        first, second = gather_rows(first, pairs[0]), gather_rows(second, pairs[1])
        return torch.einsum("bply,bpy->bpl", torch.einsum("bpx,xly->bply", first, self.weight), second)


class Trilinear(torch.nn.Module):
    """score[i, j, k] = Σ_d first(xᵢ)_d · second(xⱼ)_d · third(xₖ)_d: a three-way tensor of rank `hidden_size`."""

    def __init__(self, input_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = (_build_projection(input_size, hidden_size, dropout) for _ in range(2))
        self.third = torch.nn.Sequential(
            _build_projection(input_size, hidden_size, dropout), torch.nn.Linear(hidden_size, hidden_size)
        )

    def forward(self, states: Tensor) -> Tensor:
        """Score all triples of `states` [B, N, H] as [B, N, N, N]."""
        pairs = self.first(states)[:, :, None] * self.second(states)[:, None]
        return torch.einsum("bijd,bkd->bijk", pairs, self.third(states))


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return the rows [B, P, H] of `values` [B, N, H] at `indices` [B, P]."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))


def _build_projection(input_size: int, hidden_size: int, dropout: float) -> torch.nn.Module:
    return torch.nn.Sequential(
        torch.nn.Linear(input_size, hidden_size), torch.nn.LeakyReLU(0.1), torch.nn.Dropout(dropout)
    )
