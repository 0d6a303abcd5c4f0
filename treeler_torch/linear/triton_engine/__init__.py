"""The sparse engine for CUDA. Every launch depends only on shapes, so that a step can be captured in a CUDA graph.

Each kernel that scores parts also runs in a second mode, which adds their gradient to the same features. It adds
fixed-point integers atomically, so the sums do not depend on the order of the threads.
"""

from treeler_torch.linear.triton_engine.arcs import score_arcs, score_second_order
from treeler_torch.linear.triton_engine.rows import pad_words, score_rows
from treeler_torch.linear.triton_engine.spans import score_spans
from treeler_torch.linear.triton_engine.updates import Buffer, apply_updates

__all__ = ["Buffer", "apply_updates", "pad_words", "score_arcs", "score_rows", "score_second_order", "score_spans"]
