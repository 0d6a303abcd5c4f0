"""Support for Numba kernels: decorators (`jit`) and SIMD vectors (`simd`). The other modules implement those."""

from treeler_torch.numba_support import forking

__all__ = ["forking"]  # importing it registers the fork handlers
