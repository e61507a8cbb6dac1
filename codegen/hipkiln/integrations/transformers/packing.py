"""Packed sequences, which lie end to end in the rows of a batch and do not see each other."""

from typing import Any

import torch
from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.integrations import lenient


class Sequences:
    """The sequences of one batch. `starts` counts through all its rows, as `cu_seqlens` does."""

    def __init__(self, starts: Tensor, longest: int) -> None:
        self.starts, self._longest = starts, longest
        self._compared: dict[int, tuple[Tensor, bool]] = {}  # By id, for the next layer.

    def agree_with(self, *bounds: Tensor | None) -> bool:
        """Whether each of `bounds` is None or equals `starts`.

        The first comparison with each tensor waits for the device.
        """
        given = [each for each in bounds if each is not None]
        if torch.compiler.is_compiling():
            return not given
        for each in given:
            if id(each) not in self._compared:
                self._compared[id(each)] = each, torch.equal(each.to(self.starts), self.starts)
        return all(self._compared[id(each)][1] for each in given)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, **keywords: Any) -> Tensor:
        keywords.update(cu_seqlens_q=self.starts, max_seqlen_q=self._longest)
        keywords.update(cu_seqlens_k=self.starts, max_seqlen_k=self._longest)
        out = lenient.attention(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), **keywords)
        return out.unflatten(0, q.shape[:2])


def sequences_of(numbers: Tensor, positions: Tensor | None) -> Sequences | None:
    """Finds the sequences from the number of each token's sequence. It waits for the device.

    Returns None unless the numbers never fall within a row, and any positions go up by one within
    each sequence.
    """
    steps = numbers.diff(prepend=numbers[:, :1] - 1)
    is_regular = (steps >= 0).all()
    if positions is not None:
        is_regular &= ((positions.diff() == 1) | (steps[:, 1:] > 0)).all()
    starts = torch.nn.functional.pad(steps.flatten().nonzero()[:, 0], (0, 1), value=steps.numel())
    is_regular, longest = torch.stack([is_regular, starts.diff().max()]).tolist()
    return Sequences(starts.int(), longest) if is_regular else None


def sequence_spans(starts: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Returns the spans that limit each query to its own sequence, for a mask of this shape."""
    batch, _, queries, keys = shape
    if queries != keys:
        raise InputError("cu_seq_lens_q with this mask needs as many keys as queries")
    tokens = torch.arange(batch * queries, device=starts.device).view(batch, queries)
    sequence = torch.bucketize(tokens, starts, right=True)
    edges = torch.cat([starts.new_zeros(1), starts, starts.new_full((1,), batch * queries)])
    return (torch.stack([edges[sequence], edges[sequence + 1]], -1) - tokens[:, :1, None]).int()
