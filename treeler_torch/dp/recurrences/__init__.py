"""The dynamic programs, each written once in batched torch over any semiring."""

from treeler_torch.dp.recurrences.arc_lists import ArcLists
from treeler_torch.dp.recurrences.grammar import Grammar
from treeler_torch.dp.recurrences.lattices import Lattice
from treeler_torch.dp.recurrences.matrix_tree import MatrixTree
from treeler_torch.dp.recurrences.segments import Segments, SummedSegments
from treeler_torch.dp.recurrences.sequences import INDEPENDENT, Independent, Markov
from treeler_torch.dp.recurrences.spans import Arcs, Brackets, SpanRecurrence

__all__ = [
    "INDEPENDENT",
    "ArcLists",
    "Arcs",
    "Brackets",
    "Grammar",
    "Independent",
    "Lattice",
    "Markov",
    "MatrixTree",
    "Segments",
    "SpanRecurrence",
    "SummedSegments",
]
