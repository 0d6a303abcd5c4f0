"""Corpora, file formats and metrics. This package depends on neither inference nor torch."""
