"""Kernels for `MatrixTree`."""
