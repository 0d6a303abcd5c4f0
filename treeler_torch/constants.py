"""Constants that the data layer and the inference layer share."""

IGNORE_INDEX = -100
"""The target value of padding and of parts that a structure does not use, as in `F.cross_entropy`."""
