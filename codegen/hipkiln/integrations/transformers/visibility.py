"""Says which keys a mask shows, in the terms that the kernels serve fastest.

A window and the sequences' bounds are best. Spans come next, and a bool mask is the last resort.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from hipkiln.integrations import lenient, masking
from hipkiln.integrations.transformers.packing import Sequences

Band = tuple[int, int]  # The least and the greatest `key - query` that a mask shows.

NO_WINDOW = (-1, -1)
_CAUSAL = (-1, 0)


@dataclass(frozen=True)
class Runs:
    """Each sequence's keys are one run, `begins <= j < ends`, with padding on either side."""

    begins: Tensor
    ends: Tensor
    least_end: int
    _starts: dict[int, Tensor] = field(default_factory=dict)  # By pitch, for the next layer.

    def packed(self, k: Tensor, v: Tensor) -> dict[str, Tensor]:
        """Views K and V as packed sequences that begin after their padding, copying no cache."""
        if not _pitch(k) or _pitch(k) != _pitch(v):
            k, v = k.contiguous(), v.contiguous()
        batch, keys = k.shape[:2]
        pitch = _pitch(k) or keys
        tokens = (batch - 1) * pitch + keys
        if pitch not in self._starts:
            starts = self.begins + pitch * torch.arange(batch, device=k.device)
            self._starts[pitch] = torch.nn.functional.pad(starts, (0, 1), value=tokens).int()
        k, v = (x.as_strided((tokens, *x.shape[2:]), x.stride()[1:]) for x in (k, v))
        return {"k": k, "v": v, "cu_seqlens_k": self._starts[pitch]}


def _pitch(x: Tensor) -> int:
    """The distance between sequences, in tokens. It is 0 if `x` has no packed view."""
    between, step = x.stride()[:2]
    is_regular = step > 0 and between % step == 0 and between >= x.shape[1] * step
    return between // step if is_regular and lenient.is_readable(x) else 0


@dataclass(frozen=True)
class Visibility:
    """Which keys each query sees: of the first `keys`, those that window, spans and mask leave."""

    keys: int
    window: tuple[int, int]
    spans: Tensor | None = None
    mask: Tensor | None = None
    runs: Runs | None = None  # Says the same as the spans, in a way that every kernel takes.
    blind: Tensor | None = None  # `[batch, queries]`: those that see no key, if any do.
    sequences: Sequences | None = None  # The caller of `attend` must keep these apart.

    @property
    def is_window(self) -> bool:
        return self.spans is None and self.mask is None

    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        spans: Tensor | None,
        **scores: Any,
    ) -> Tensor:
        """Gives the result of adding the mask to the scores. `bias` and `spans` apply as well."""
        seen_k, seen_v = k[:, : self.keys], v[:, : self.keys]
        runs = self.runs if bias is None and spans is None else None
        if runs and self._prefers_runs(runs, (q, k, v), scores):
            out = self._attend_to_runs(runs, q, seen_k, seen_v, scores)
        else:
            out = masking.attention(
                q,
                seen_k,
                seen_v,
                window=self.window,
                key_spans=masking.intersection(self.spans, spans),
                mask=self.mask,
                bias=None if bias is None else bias[..., : self.keys],
                **scores,
            )
        if self.blind is None or scores.get("sinks") is not None:
            return out
        # An additive mask hides with a finite number, so a row that is all hidden weighs all alike.
        mean = v.mean(1, keepdim=True).repeat_interleave(q.shape[2] // v.shape[2], 2)
        return torch.where(self.blind[..., None, None], mean, out)

    def _prefers_runs(
        self, runs: Runs, operands: tuple[Tensor, ...], scores: dict[str, Any]
    ) -> bool:
        """Runs save the launch that spans need, but a causal mask with right padding takes two
        calls. That is worth it only if the library has no kernels for spans."""
        if torch.compiler.is_compiling():
            return False
        is_one_call = self.window == NO_WINDOW or runs.least_end == self.keys
        return is_one_call or not masking.library_serves("spans", operands, scores)

    def _attend_to_runs(
        self, runs: Runs, q: Tensor, k: Tensor, v: Tensor, scores: dict[str, Any]
    ) -> Tensor:
        common: dict[str, Any] = runs.packed(k, v) | scores | {"max_seqlen_k": self.keys}
        if self.window == NO_WINDOW:
            return lenient.attention(q, seqlens_k=runs.ends - runs.begins, **common)
        out = lenient.attention(q, window=self.window, seqlens_k=self.keys - runs.begins, **common)
        if tail := min(q.shape[1], self.keys - runs.least_end):
            # The mask is causal, so only the queries past a run's end have seen padding.
            past = lenient.attention(q[:, -tail:], seqlens_k=runs.ends - runs.begins, **common)
            is_past = (
                torch.arange(self.keys - tail, self.keys, device=q.device) >= runs.ends[:, None]
            )
            out = out.clone() if out.requires_grad else out  # The backward pass reads it.
            out[:, -tail:] = torch.where(is_past[..., None, None], past, out[:, -tail:])
        return out


def visibility_of_band(
    queries: int,
    keys: int,
    band: Band,
    unpadded: Tensor | None,
    spans: Tensor | None = None,
) -> Visibility | None:
    """Query i sees key j if `j - i` is in the band, j in any span, and `unpadded[batch, j]`.

    The spans must lie in the band and the keys. It takes linear memory, and with padding, waits for
    the device once. Returns None if no window fits.
    """
    lowest, highest = band
    keys = min(keys, queries + highest)
    left, right = keys - queries - lowest, highest - (keys - queries)
    if left < 0 or highest < 0:
        return None
    window = -1 if left >= keys - 1 else left, -1 if right >= queries - 1 else right
    if unpadded is None:
        return Visibility(keys, window, spans)

    unpadded = unpadded[:, :keys]
    before = torch.nn.functional.pad(unpadded.cumsum(1), (1, 0))  # The real keys before each place.
    if spans is None:
        query = torch.arange(queries, device=unpadded.device).expand(len(unpadded), -1)
        first, end = query + lowest, query + highest + 1
    else:
        first, end = spans.long().unbind(-1)
    blind = before.gather(1, first.clamp(0, keys)) >= before.gather(1, end.clamp(0, keys))
    counts, begins = before[:, -1], (before[:, 1:] == 0).sum(1)
    ends = begins + counts
    are_runs = (before.gather(1, ends[:, None])[:, 0] == counts).all()
    facts = torch.stack([counts.min(), ends.min(), are_runs, blind.any()])
    least_count, least_end, are_runs, any_blind = facts.tolist()
    visibility = Visibility(keys, window, spans, blind=blind if any_blind else None)
    if least_count == keys:
        return visibility
    if not are_runs:
        return replace(visibility, mask=unpadded[:, None, None])
    runs_fit = spans is None and (least_end == keys or window in (NO_WINDOW, _CAUSAL))
    return replace(
        visibility,
        spans=masking.intersection(spans, torch.stack([begins, ends], -1).int()[:, None]),
        runs=Runs(begins.int(), ends.int(), least_end) if runs_fit else None,
    )


def visibility_of_spans(
    begins: Tensor, ends: Tensor, keys: int, unpadded: Tensor | None
) -> Visibility | None:
    """Each query sees the unpadded keys from its begin to its end, both `[batch, queries]`.

    The spans are left out if a window says it all. It waits for the device. Returns None if a span
    is empty, or no window fits.
    """
    queries = begins.shape[1]
    begins, ends = begins.clamp(0, keys), ends.clamp(0, keys)
    query = torch.arange(queries, device=begins.device)
    lowest, highest = (begins - query).min(), (ends - query).max() - 1
    is_band = (begins == (query + lowest).clamp(min=0)).all()
    is_band &= (ends == (query + highest + 1).clamp(max=keys)).all()
    facts = torch.stack([lowest, highest, is_band, (begins >= ends).any()])
    lowest, highest, is_band, any_empty = facts.tolist()
    if any_empty:
        return None
    spans = None if is_band else torch.stack([begins, ends], -1).int()
    return visibility_of_band(queries, keys, (lowest, highest), unpadded, spans)


def visibility_of_values(visible: Tensor) -> Visibility:
    """Describes any bool mask of `[batch, 1, queries, keys]`. It waits for the device, once.

    The window is the narrowest that holds all visible keys, so that the kernels skip the tiles
    beyond it. The mask is left out if the window says it all, which allows the faster kernels.
    """
    queries, keys = visible.shape[-2:]
    anywhere = visible.flatten(0, 1).any(0).view(torch.uint8)
    diagonal = torch.arange(keys - queries, keys, device=visible.device)
    first, last = anywhere.argmax(-1), keys - 1 - anywhere.flip(-1).argmax(-1)
    has_keys = anywhere.amax(-1)
    left = ((diagonal - first) * has_keys).max().clamp(min=0)
    right = ((last - diagonal) * has_keys).max().clamp(min=0)
    key, diagonal = torch.arange(keys, device=visible.device), diagonal[:, None]
    is_all = (visible == ((diagonal - left <= key) & (key <= diagonal + right))).all()
    blind = ~visible[:, 0].any(-1)
    left, right, is_all, any_blind = torch.stack([left, right, is_all, blind.any()]).tolist()
    mask = None if is_all else visible
    return Visibility(keys, (left, right), mask=mask, blind=blind if any_blind else None)
