"""Image tokens that attend both ways, as in Gemma 3: each also sees all the keys of its image."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from vllm.v1.attention.backends.utils import fill_mm_prefix_query_ranges


class Images:
    """For each query of one step: its position, and the first and last keys of its image."""

    def __init__(self, ranges: Tensor, positions: Tensor) -> None:
        self._ranges, self._positions = ranges, positions
        self._spans: dict[tuple[int | None, bool], Tensor] = {}  # For the next layer.

    @classmethod
    def of(cls, common: Any) -> Self | None:
        """None if no query lies in an image."""
        if not common.mm_req_doc_ranges:
            return None
        ranges = np.full((common.num_actual_tokens, 2), -1, np.int32)  # First and last keys.
        lengths = common.query_start_loc_cpu, common.seq_lens_cpu_upper_bound
        if not fill_mm_prefix_query_ranges(ranges, common.mm_req_doc_ranges, *lengths):
            return None
        # The host knows only a bound on the length of a sequence that has drafts.
        ends = common.query_start_loc[1 : common.num_reqs + 1]
        tokens = torch.arange(len(ranges), dtype=torch.int32, device=ends.device)
        sequence = torch.bucketize(tokens, ends, right=True).clamp(max=len(ends) - 1)
        positions = tokens + common.seq_lens[sequence] - ends[sequence]
        return cls(torch.from_numpy(ranges).to(ends.device, non_blocking=True), positions)

    def spans(self, left: int | None, cuts_images: bool) -> Tensor:
        """`left` is the layer's window, if it has one. That may cut the query's own image too."""
        if (left, cuts_images) not in self._spans:
            (first, last), positions = self._ranges.unbind(1), self._positions
            begins = torch.zeros_like(positions) if left is None else positions - left
            if not cuts_images:
                begins = torch.where(first < 0, begins, begins.minimum(first))
            spans = torch.stack([begins, positions.maximum(last) + 1], 1)
            self._spans[left, cuts_images] = spans.int()
        return self._spans[left, cuts_images]
