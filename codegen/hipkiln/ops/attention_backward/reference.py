"""Attention's gradients in float64 NumPy, as docs/training.md defines them.

Like the op, it takes `out` and `lse` as they are given. It shares no code with the kernels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hipkiln.ops.accuracy import Floats
from hipkiln.ops.attention import reference as forward
from hipkiln.ops.attention.masks import Masks
from hipkiln.ops.attention.reference import Rounding, exactly, spread, wide
from hipkiln.ops.attention_backward.signature import Gradients

_ROWS_AT_ONCE = 512
_SAMPLED_SEQUENCES = 2
_SAMPLED_ROWS = 19


@dataclass(kw_only=True)
class Backward:
    """The fields before `rounded` are the op's arguments.

    With `rounded`, it is the plain computation in a narrower type, whose error sets the tolerance.
    Each dP is off by `dot_error` times the lengths of its two rows, and weights under
    `least_weight` are lost.
    """

    dout: Any
    q: Any
    k: Any
    v: Any
    out: Any
    lse: Any
    scale: float | None = None
    causal: bool = False
    window: tuple[int, int] | None = None
    softcap: float | None = None
    bias: Any = None
    alibi_slopes: Any = None
    sinks: Any = None
    cu_seqlens_q: Any = None
    cu_seqlens_k: Any = None
    max_seqlen_q: int | None = None  # Upper bounds change no result.
    max_seqlen_k: int | None = None
    seqlens_k: Any = None
    dropout_p: float = 0
    rng_state: Any = None
    key_spans: Any = None
    mask: Any = None
    variant: Any = None
    variant_args: Any = None
    dlse: Any = None
    bias_grad: bool = False
    rounded: Rounding = exactly
    dot_error: float = 0
    least_weight: float = 0

    def gradients(self, sampled: bool = False) -> Gradients:
        """If `sampled`, most rows are left NaN, and so is all of `dbias`."""
        start = np.nan if sampled else 0.0
        dq, dk, dv = (np.full(each.shape, start) for each in (self.q, self.k, self.v))
        dbias = np.full(self.bias.shape, start) if self.bias_grad else None
        batch = len(self.q) if self.cu_seqlens_q is None else len(self.cu_seqlens_q) - 1
        for b in spread(batch, _SAMPLED_SEQUENCES if sampled else batch):
            rows, keys = _part(self.cu_seqlens_q, b), _part(self.cu_seqlens_k, b)
            all_i, all_j = np.arange(len(dq[rows])), np.arange(len(dk[keys]))
            own_i, own_j = (spread(len(x), _SAMPLED_ROWS) if sampled else x for x in (all_i, all_j))
            dq[rows][own_i] = dk[keys][own_j] = dv[keys][own_j] = 0
            if sampled:
                self._add(b, own_i, all_j, Gradients(dq[rows], None, None, None, None))
                self._add(b, all_i, own_j, Gradients(None, dk[keys], dv[keys], None, None))
            else:
                self._add(b, all_i, all_j, Gradients(dq[rows], dk[keys], dv[keys], dbias, None))
        return Gradients(dq, dk, dv, dbias, None if self.sinks is None else self._dsinks(batch))

    def _add(self, b: int, all_i: Any, all_j: Any, to: Gradients) -> None:
        """What the scores of those queries and keys of one sequence contribute."""
        rows, keys = _part(self.cu_seqlens_q, b), _part(self.cu_seqlens_k, b)
        sq, heads, dim = self.q[rows].shape
        sk, _ = forward.keys_of(b, self.k, self.cu_seqlens_k, self.seqlens_k, None)
        scale = dim**-0.5 if self.scale is None else self.scale
        slopes = wide(0 if self.alibi_slopes is None else self.alibi_slopes)
        rounded = self.rounded
        masks = Masks(b, rows, sq, sk, self.key_spans, self.mask)
        for i in _batches(all_i):
            j, distance, visible = forward.visible_among(
                masks, i, all_j[all_j < sk], self.causal, self.window
            )
            for h in range(heads):
                g = h // (heads // self.k.shape[-2])
                q, dout = wide(self.q[rows][i, h]), wide(self.dout[rows][i, h])
                k, v = wide(self.k[keys][j, g]), wide(self.v[keys][j, g])
                scores, cap_slopes = rounded(q @ k.T * scale), np.ones(1)
                if self.softcap:
                    scores = self.softcap * np.tanh(scores / self.softcap)
                    cap_slopes = self._nudged(1 - (scores / self.softcap) ** 2)
                if self.bias is not None:
                    at = forward.broadcast_index(self.bias, b, h, i[:, None], j)
                    scores = scores + wide(self.bias[at])
                slope = slopes[forward.broadcast_index(slopes, b, h)]
                scores = rounded(scores - slope * np.abs(distance))
                scores = np.where(visible & masks.is_open(h, i, j), scores, -np.inf)
                scores, varied_slopes = forward.varied(
                    self.variant, self.variant_args, scores, masks, h, i, j
                )
                if self.variant:
                    varied_slopes = self._nudged(varied_slopes)
                lse, delta = self._of_queries(b, h, i)
                seen = (scores != -np.inf) & (lse > -np.inf)
                weights = np.exp(np.where(seen, np.minimum(rounded(scores) - lse, 0), -np.inf))
                weights[weights < self.least_weight] = 0

                gains = forward.dropout_gains(self.dropout_p, self.rng_state, b, h, i, j)
                sizes = np.outer(*(np.linalg.norm(each, axis=1) for each in (dout, v)))
                dp = (rounded(dout @ v.T) + self.dot_error * sizes) * gains
                dscores = rounded(weights * (dp - delta) * varied_slopes)
                if to.dbias is not None:
                    _add_broadcast(to.dbias, b, h, i, j, dscores)
                dscores = rounded(dscores * cap_slopes) * scale
                if to.dq is not None:
                    to.dq[i, h] += dscores @ k
                if to.dk is not None:
                    to.dk[j, g] += dscores.T @ q
                    to.dv[j, g] += (rounded(weights) * gains).T @ dout

    def _nudged(self, slopes: Floats) -> Floats:
        """Where a tanh is flat, its slope is the difference of two rounded terms."""
        return slopes + 4 * self.dot_error * float(np.abs(slopes).max(initial=1))

    def _of_queries(self, b: int, h: int, i: Any) -> tuple[Floats, Floats]:
        """As columns: their LSE, and their sum of P dP less the gradient of the LSE."""
        rows = _part(self.cu_seqlens_q, b)
        at = (b, h) if self.cu_seqlens_q is None else (h, rows)
        lse = wide(self.lse[at][i])
        delta = (wide(self.dout[rows][i, h]) * wide(self.out[rows][i, h])).sum(axis=1)
        if self.dlse is not None:
            delta -= wide(self.dlse[at][i])
        return lse[:, None], np.where(lse > -np.inf, delta, 0)[:, None]

    def _dsinks(self, batch: int) -> Floats:
        dsinks = np.zeros(len(self.sinks))
        for b, h in np.ndindex(batch, len(dsinks)):
            lse, delta = self._of_queries(b, h, slice(None))
            weights = np.exp(wide(self.sinks[h]) - np.where(lse > -np.inf, lse, np.inf))
            dsinks[h] -= self.rounded(self.rounded(weights) * delta).sum()
        return dsinks


def _part(cu_seqlens: Any, b: int) -> Any:
    return b if cu_seqlens is None else slice(cu_seqlens[b], cu_seqlens[b + 1])


def _batches(rows: Any) -> Iterator[Any]:
    return (rows[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE))


def _add_broadcast(sums: Floats, b: int, h: int, i: Any, j: Any, terms: Floats) -> None:
    whole = sums.reshape((1,) * (4 - sums.ndim) + sums.shape)
    np.add.at(whole, forward.broadcast_index(whole, b, h, i[:, None], j), terms)
