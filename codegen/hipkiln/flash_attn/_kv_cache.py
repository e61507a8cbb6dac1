"""flash-attn's ways of addressing a KV cache, and its rotary embedding, as torch operations.

Nothing here reads device data on the host, so all of it can be captured in a graph.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hipkiln.errors import InputError


@dataclass(frozen=True)
class KvCache:
    """k and v are `[pages, page_size, kv_heads, dim]`. Without a table, sequence b has page b."""

    k: Tensor
    v: Tensor
    table: Tensor | None

    @property
    def capacity(self) -> int:
        """The keys that one sequence has room for."""
        page_size: int = self.k.shape[1]
        return page_size if self.table is None else page_size * self.table.shape[1]

    def append(self, k: Tensor, v: Tensor, positions: Tensor) -> None:
        for name, new, cache in (("k", k, self.k), ("v", v, self.v)):
            expected = (*positions.shape, *cache.shape[2:])
            if new.shape != expected or new.dtype != cache.dtype:
                raise InputError(
                    f"{name} is {new.dtype} {list(new.shape)}; "
                    f"to be appended to {name}_cache it must be {cache.dtype} {list(expected)}"
                )
        require_below("a position to append at", positions, self.capacity)
        pages, slots = self._locate(positions)
        require_below("a page to append to", pages, self.k.shape[0])
        self.k[pages, slots] = k
        self.v[pages, slots] = v

    def from_positions(self, starts: Tensor) -> "KvCache":
        """The same keys, with each sequence beginning at its own start: as pages of one key."""
        positions = positions_from(starts, self.capacity).clamp(max=self.capacity - 1)
        pages, slots = self._locate(positions)
        table = (pages * self.k.shape[1] + slots).int()
        return KvCache(self.k.flatten(0, 1)[:, None], self.v.flatten(0, 1)[:, None], table)

    def _locate(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        if self.table is None:
            return torch.arange(len(positions), device=positions.device)[:, None], positions
        page_size = self.k.shape[1]
        return self.table.gather(1, positions // page_size), positions % page_size


def positions_from(starts: Tensor, count: int) -> Tensor:
    """`[batch, count]`, in int64."""
    return starts[:, None] + torch.arange(count, device=starts.device)


def require_below(what: str, indices: Tensor, limit: int) -> None:
    """On a GPU this is the caller's duty, as it is with flash-attn."""
    if indices.is_cpu and not torch.compiler.is_compiling():
        wrong = indices[(indices < 0) | (indices >= limit)]
        if len(wrong):
            raise InputError(f"{what} is {int(wrong[0])}; it must be from 0 to {limit - 1}")


def rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """Rotates the leading dims of `[batch, seq, heads, dim]` in pairs, in fp32."""
    if cos.ndim != 2 or sin.shape != cos.shape or 2 * cos.shape[1] > x.shape[-1]:
        raise InputError(
            f"rotary_cos is {list(cos.shape)} and rotary_sin is {list(sin.shape)}; both must be "
            f"[positions, rotary_dim / 2], with rotary_dim at most {x.shape[-1]}"
        )
    require_below("a position in rotary_cos", positions, cos.shape[0])
    pairs = cos.shape[1]
    cos, sin = cos[positions].unsqueeze(2).float(), sin[positions].unsqueeze(2).float()
    shape, partner_axis = ((pairs, 2), -1) if interleaved else ((2, pairs), -2)
    first, second = x[..., : 2 * pairs].unflatten(-1, shape).unbind(partner_axis)
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], partner_axis)
    return torch.cat([turned.flatten(-2).to(x.dtype), x[..., 2 * pairs :]], -1)
