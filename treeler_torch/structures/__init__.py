"""Distributions over structures: shapes, masks and parts. `Structure` derives the queries for all of them."""

from treeler_torch.structures.alignment import Alignment
from treeler_torch.structures.base import Structure
from treeler_torch.structures.chain import Chain
from treeler_torch.structures.ctc import CTC
from treeler_torch.structures.multiclass import Multiclass
from treeler_torch.structures.nonprojective import NonProjectiveTree
from treeler_torch.structures.parts import Fault, Selection
from treeler_torch.structures.pcfg import PCFG
from treeler_torch.structures.projective import ProjectiveTree
from treeler_torch.structures.semi_markov import SemiMarkov
from treeler_torch.structures.span_tree import SpanTree

__all__ = [
    "CTC",
    "PCFG",
    "Alignment",
    "Chain",
    "Fault",
    "Multiclass",
    "NonProjectiveTree",
    "ProjectiveTree",
    "Selection",
    "SemiMarkov",
    "SpanTree",
    "Structure",
]
