"""Layers for torch models. `treeler_torch.nn.hf`, which needs `transformers`, is imported separately."""

from treeler_torch.nn.biaffine_parser import BiaffineParser
from treeler_torch.nn.crf import CRF
from treeler_torch.nn.entities import Entity
from treeler_torch.nn.optimisation import parameter_groups
from treeler_torch.nn.semi_crf import Segment, SemiCRF
from treeler_torch.nn.span_parser import SpanParser

__all__ = ["CRF", "BiaffineParser", "Entity", "Segment", "SemiCRF", "SpanParser", "parameter_groups"]
