"""A linear-chain CRF layer."""

from collections.abc import Sequence
from math import inf
from operator import index

import numpy as np
import torch
from torch import Tensor

from treeler_torch.dp.engine_selection import Backend
from treeler_torch.dp.tracing import add_elementwise
from treeler_torch.losses import Reduction, crf_loss
from treeler_torch.nn.arguments import Criterion, check_label_names, is_label_count, prepare_mask
from treeler_torch.nn.checkpoints import convert_foreign_state, register_names_with_transformers
from treeler_torch.nn.device_constants import DeviceConstants
from treeler_torch.nn.entities import Entity, find_entities
from treeler_torch.nn.layer import Layer
from treeler_torch.schemes import TagScheme
from treeler_torch.structures import Chain
from treeler_torch.structures.checks import Lengths, check_axes, check_shape, check_tensor

Constraints = str | Tensor | np.ndarray | Sequence[Sequence[bool]] | None


class CRF(Layer):
    """A linear-chain CRF with the parameters `transitions[previous, next]`, `start` and `end`, initialised to zero.

    `load_state_dict` also takes the weights of a pytorch-crf or AllenNLP layer, alone or within a model.

    Args:
        labels: the label names in index order, or the number of labels L.
        constraints: the transitions to allow, in training and decoding. It is the name of a `TagScheme`, "auto" to
            detect one from `labels`, a bool table [L, L] indexed `[previous, next]`, or None to allow all.
        allow_truncated: whether a sequence may start or end inside an entity, as a window of a longer text does.
        trigrams: whether to also learn `trigrams[before previous, previous, next]`.
        criterion: the function that `loss` calls: `crf_loss`, `hinge_loss`, `perceptron_loss`, or a partial of one.
        backend: as for `Chain`.
        validate: whether to check gold tags and masks, which synchronises with an accelerator.
    """

    def __init__(
        self,
        labels: int | Sequence[str],
        constraints: Constraints = "auto",
        *,
        allow_truncated: bool = False,
        trigrams: bool = False,
        criterion: Criterion = crf_loss,
        backend: Backend = "auto",
        validate: bool = True,
    ) -> None:
        super().__init__()
        scheme_name = constraints if isinstance(constraints, str) else None
        if is_label_count(labels):
            if scheme_name not in ("auto", None):
                raise ValueError(f"constraints={scheme_name!r} needs the labels' names, not their number")
            label_count, self.scheme = index(labels), None
        else:
            self.scheme = _build_scheme(labels, scheme_name, allow_truncated)  # type: ignore[arg-type]
            label_count = len(self.scheme.labels)
        if label_count < 1:
            raise ValueError("a CRF needs at least one label")

        self.label_count, self.criterion, self.backend, self.validate = label_count, criterion, backend, validate
        self.transitions = torch.nn.Parameter(torch.zeros(label_count, label_count))
        self.start = torch.nn.Parameter(torch.zeros(label_count))
        self.end = torch.nn.Parameter(torch.zeros(label_count))
        self.trigrams = torch.nn.Parameter(torch.zeros(label_count, label_count, label_count)) if trigrams else None
        self.penalties = _build_penalties(constraints, self.scheme, label_count)
        self.register_load_state_dict_pre_hook(convert_foreign_state)
        register_names_with_transformers()

    def forward(
        self, emissions: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None, _may_synchronize: bool = True
    ) -> Chain:
        """Return the distribution over tags for `emissions` [B, N, L].

        `mask` [B, N] holds 0 and 1 in any dtype, and may have holes. `lengths` [B] masks the end of each row.
        """
        check_axes("emissions", emissions, "B, N, L")
        if emissions.shape[2] != self.label_count:
            raise ValueError(f"emissions must have shape [B, N, {self.label_count}], not {list(emissions.shape)}")
        scores: list[Tensor] = [self.transitions, self.start, self.end]
        # A chain is evaluated after `forward` returns, when FSDP has freed the parameters, so it must hold copies.
        may_be_sharded = torch.distributed.is_available() and torch.distributed.is_initialized()
        if self.penalties is not None:
            scores = add_elementwise(scores, self.penalties.get_tensors(scores[0].device))
        elif may_be_sharded:
            scores = [tensor.clone() for tensor in scores]
        (transitions, start, end), trigrams = scores, self.trigrams
        return Chain(
            emissions,
            transitions,
            start=start,
            end=end,
            trigrams=trigrams.clone() if may_be_sharded and trigrams is not None else trigrams,
            lengths=lengths,
            mask=prepare_mask(mask, self.validate, _may_synchronize),
            scheme=self.scheme,
            backend=self.backend,
            validate=self.validate,
        )

    def loss(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: Reduction = "mean",
        *,
        lengths: Lengths = None,
        weights: Tensor | None = None,
        label_weights: Tensor | None = None,
    ) -> Tensor:
        """Compute `criterion` for `tags` [B, N], where -100 skips a position, or for allowed tags, bool [B, N, L].

        `weights` [B] multiply the sentences' losses. `weights` [B, N] multiply each word's -log p(tag | earlier tags),
        as do `label_weights` [L], indexed by the word's gold tag. Weights do not change the divisor of a mean.
        """
        chain = self(emissions, mask, lengths=lengths, _may_synchronize=False)
        if label_weights is not None:
            weights = apply_label_weights(weights, label_weights, tags, self.label_count)
        return self.criterion(chain, tags, reduction=reduction, weights=weights)

    def decode(self, emissions: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None) -> Tensor:
        """Return the best tags [B, N], with -100 where masked. Mask the positions whose tag was -100 in training."""
        return self(emissions, mask, lengths=lengths, _may_synchronize=False).argmax()

    def entities(self, emissions: Tensor, mask: Tensor | None = None, *, lengths: Lengths = None) -> list[list[Entity]]:
        """Return the entities in each sentence's best tags, with their probabilities."""
        return find_entities(self(emissions, mask, lengths=lengths))

    def extra_repr(self) -> str:
        constraints = None if self.penalties is None else (self.scheme and self.scheme.name) or "table"
        return f"labels={self.label_count}, constraints={constraints!r}, trigrams={self.trigrams is not None}"


def apply_label_weights(weights: Tensor | None, label_weights: Tensor, tags: Tensor, label_count: int) -> Tensor:
    """Return word weights [B, N]: `label_weights` [L] at `tags` [B, N], multiplied by `weights` [B] or [B, N]."""
    check_shape("label_weights", label_weights, (label_count,))
    check_tensor("tags", tags)
    if tags.dim() != 2:
        raise ValueError(f"label_weights needs tags of shape [B, N], not {list(tags.shape)}")
    word_weights = label_weights.to(tags.device)[tags.long().clamp(0, label_count - 1)]
    if weights is None:
        return word_weights
    check_shape("weights", weights, tags.shape[:1], tags.shape)
    return word_weights * (weights if weights.dim() == 2 else weights[:, None]).to(tags.device)


def _build_scheme(labels: Sequence[str], name: str | None, allow_truncated: bool) -> TagScheme:
    check_label_names(labels)
    scheme = TagScheme(labels, name, allow_truncated=allow_truncated)
    if unreachable_labels := scheme.unusable():
        raise ValueError(
            f"in {scheme.name}, {', '.join(unreachable_labels)} could never be predicted, because labels lacks a tag"
            ' that starts or ends that entity type: add it, pass constraints="IOB1" for IOB1 tags, or pass'
            " constraints=None"
        )
    return scheme


def _build_penalties(constraints: Constraints, scheme: TagScheme | None, label_count: int) -> DeviceConstants | None:
    """Return 0 or -inf for each element of `transitions`, `start` and `end`; None if there are no constraints."""
    if constraints is None or isinstance(constraints, str):
        if scheme is None or scheme.name is None:
            return None
        is_allowed = torch.tensor(scheme.transition_mask, device="cpu")
    else:
        table = torch.as_tensor(constraints, device="cpu")
        check_shape("constraints", table, (label_count, label_count))
        if table.dtype != torch.bool:
            raise TypeError(f"constraints must be a bool table that is True for allowed transitions, not {table.dtype}")
        is_allowed = torch.constant_pad_nd(table, (0, 1, 0, 1), True)
    penalties = torch.zeros_like(is_allowed, dtype=torch.float32).masked_fill(~is_allowed, -inf)
    return DeviceConstants(penalties[:-1, :-1].clone(), penalties[-1, :-1].clone(), penalties[:-1, -1].clone())
