"""The layout of an arc feature's weights: for each direction, one for any count and one for each bin of counts."""

import numpy as np

BIN_STARTS = (1, 2, 3, 4, 5, 7, 11, 21)

MAX_BINNED_COUNT = BIN_STARTS[-1]
BIN_BY_COUNT = np.searchsorted(BIN_STARTS, np.arange(MAX_BINNED_COUNT + 1), side="right")  # by count, up to LAST_START
DIRECTION_WIDTH = 1 + len(BIN_STARTS)
