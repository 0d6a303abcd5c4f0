"""Readers and writers: one module for each file format. `detection.py` determines the format of a file."""
