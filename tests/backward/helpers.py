"""Dropout's mask, for a whole call."""

import numpy as np

from hipkiln.ops.attention import dropout


def mask_of(state, p, shape):
    """Whether each weight is kept. `shape` is batch, heads, queries and keys."""
    b, h, i, j = np.ix_(*map(np.arange, shape))
    return dropout.kept(dropout.row_words(*state, b, h, i), j, dropout.threshold(p))
