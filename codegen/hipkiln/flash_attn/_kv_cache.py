"""flash-attn's ways of addressing a KV cache, and its rotary embedding, as torch operations.

Nothing here reads device data on the host, so all of it can be captured in a graph.
"""

from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from hipkiln.errors import InputError
from hipkiln.ops.values import wrong_type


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


def cache_of(
    k: Tensor, v: Tensor, batch: int, rows: Tensor | None, block_table: Tensor | None
) -> KvCache:
    """`rows` is `cache_batch_idx`, which becomes a table with one page for each sequence."""
    if k.shape[:3] != v.shape[:3]:
        raise InputError(f"k_cache is {list(k.shape)} but v_cache is {list(v.shape)}")
    if rows is not None and block_table is not None:
        raise InputError("cache_batch_idx and block_table cannot both be given")
    if rows is not None:
        require_below(
            "cache_batch_idx", require_per_sequence("cache_batch_idx", rows, batch), len(k)
        )
        return KvCache(k, v, rows[:, None].int())
    if block_table is not None:
        return KvCache(k, v, require_per_sequence("block_table", block_table, batch, rank=2).int())
    if k.shape[0] < batch:
        raise InputError(f"q has a batch of {batch} but k_cache has {k.shape[0]}")
    return KvCache(k[:batch], v[:batch], None)


def cache_lengths(lengths: int | Tensor, batch: int, device: torch.device) -> Tensor:
    if isinstance(lengths, Tensor):
        return require_per_sequence("cache_seqlens", lengths, batch)
    if not isinstance(lengths, (Real, torch.SymInt)) or lengths % 1:
        raise wrong_type("cache_seqlens", "an int or a tensor", lengths)
    return torch.full((batch,), lengths, dtype=torch.int32, device=device)


def positions_from(starts: Tensor, count: int) -> Tensor:
    """Returns `count` positions from each start, as int64 `[batch, count]`."""
    return starts[:, None] + torch.arange(count, device=starts.device)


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


def require_per_sequence(name: str, tensor: Tensor, batch: int, rank: int = 1) -> Tensor:
    require_rank(name, tensor, rank)
    if tensor.dtype not in (torch.int32, torch.int64) or tensor.shape[0] != batch:
        raise InputError(
            f"{name} is {tensor.dtype} {list(tensor.shape)}; "
            f"it must be int32 or int64, with an entry for each of the {batch} sequences"
        )
    return tensor


def require_rank(name: str, tensor: Tensor | None, rank: int) -> None:
    if tensor is not None and tensor.ndim != rank:
        raise InputError(f"{name} has rank {tensor.ndim}; it must have rank {rank}")


def require_below(what: str, indices: Tensor, limit: int) -> None:
    """Checks only on the CPU. On a GPU this is the caller's duty, as it is with flash-attn."""
    if indices.is_cpu and not torch.compiler.is_compiling():
        wrong = indices[(indices < 0) | (indices >= limit)]
        if len(wrong):
            raise InputError(f"{what} is {int(wrong[0])}; it must be from 0 to {limit - 1}")
