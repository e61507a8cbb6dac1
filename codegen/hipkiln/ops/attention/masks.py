"""What `key_spans`, `mask` and `key_indices` mean, for the references."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Masks:
    """The masks of sequence `b`. In the methods, `i` and `j` index some of its queries and keys."""

    b: int
    rows: int | slice  # Picks its queries from q.
    sq: int
    sk: int
    key_spans: Any = None
    mask: Any = None
    key_indices: Any = None

    def counts(self, i: Any, j: Any) -> Any:
        """How often each query sees each key, by its span and its list."""
        counts = np.ones((1, 1), bool)
        if self.key_spans is not None:
            begin, end = self._own(self.key_spans)[i].T[:, :, None]
            counts = (begin <= j) & (j < end)
        if self.key_indices is not None:
            listed = np.zeros((len(i), self.sk + 2), np.int32)  # Padding goes to either end.
            places = np.clip(self._own(self.key_indices)[i], -1, self.sk) + 1
            np.add.at(listed, (np.arange(len(i))[:, None], places), 1)
            counts = counts * listed[:, j + 1]
        return counts

    def is_open(self, head: int, i: Any, j: Any) -> Any:
        """Whether `mask` lets each query see each key. It is aligned at the bottom right."""
        if self.mask is None or not self.mask.size:
            return True
        mask = self.mask
        if mask.ndim == 4:
            mask = mask[self.b if len(mask) > 1 else 0, head if mask.shape[1] > 1 else 0]
        m, n = mask.shape
        rows, columns = (i[:, None] + m - self.sq) * (m > 1), j + n - self.sk
        return (rows < 0) | (columns < 0) | mask[np.maximum(rows, 0), np.maximum(columns, 0)]

    def _own(self, lists: Any) -> Any:
        """This sequence's part of `key_spans` or `key_indices`, with a row for each query."""
        if lists.ndim == 3:
            lists = lists[self.b if len(lists) > 1 else 0]
        elif isinstance(self.rows, slice) and lists.ndim == 2 and len(lists) > 1:
            lists = lists[self.rows]
        return np.broadcast_to(lists, (self.sq, lists.shape[-1]))
