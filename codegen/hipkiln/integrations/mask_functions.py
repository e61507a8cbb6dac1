"""What a mask function of transformers shows, told from its parts without calling it."""

from collections.abc import Mapping
from functools import reduce
from inspect import getclosurevars, isfunction
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils as stock

from hipkiln.integrations.masks import UNBOUNDED

Span = tuple[Tensor, Tensor]  # Begins and ends, `[batch, queries]`.


def band_of(function: Any) -> tuple[int, int] | None:
    """The least and the greatest `key - query` that it shows, if that says it all."""
    if function is stock.causal_mask_function:
        return -UNBOUNDED, 0
    if function is stock.bidirectional_mask_function:
        return -UNBOUNDED, UNBOUNDED
    if type(width := _held(function, "sliding_window_overlay", 1).get("sliding_window")) is int:
        return 1 - width, UNBOUNDED
    both_ways = _held(function, "sliding_window_bidirectional_overlay", 1)
    if type(width := both_ways.get("sliding_window")) is int:
        return -width, width
    parts = [band_of(part) for part in _parts(function, "and_masks")]
    bands = [band for band in parts if band]
    if parts and bands == parts:
        return max(band[0] for band in bands), min(band[1] for band in bands)
    return None


def packing_of(function: Any) -> tuple[tuple[int, int], Tensor, Tensor | None] | None:
    """For a band within packed sequences: it, and each token's sequence and any position."""
    if len(parts := _parts(function, "and_masks")) != 2:
        return None
    remapped = _held(parts[0], "remap_positions_for_packed_sequence", None, None)
    band, numbers = band_of(remapped.get("mask_function", parts[0])), _numbers(parts[1])
    return (band, numbers, remapped.get("position_ids")) if band and numbers is not None else None


def spans_of(function: Any, query: Tensor, keys_end: int) -> Span | None:
    """None unless it is made of known parts, and shows each of `[batch, queries]` one run of keys.

    It may wait for the device.
    """
    try:
        return _spans(function, query, keys_end, None)
    except _NotSpans:
        return None


class _NotSpans(Exception):
    pass


def _spans(function: Any, query: Tensor, keys_end: int, numbers: Tensor | None) -> Span:
    """With `numbers`, the result need hold only within each query's own packed sequence."""
    if band := band_of(function):
        return query + band[0], query + band[1] + 1
    if parts := _parts(function, "and_masks"):
        numbers = next((each for each in map(_numbers, parts) if each is not None), numbers)
        return reduce(_both, (_spans(each, query, keys_end, numbers) for each in parts))
    if parts := _parts(function, "or_masks"):
        return reduce(_either, (_spans(each, query, keys_end, numbers) for each in parts))
    if held := _held(function, "chunked_overlay", 1, None):
        size, first = held["chunk_size"], held["left_padding"].to(query)[:, None]
        _require(type(size) is int and size > 0 and len(first) == len(query))
        begin = (query - first) // size * size + first
        return begin, begin + size
    if held := _held(function, "blockwise_overlay", None):
        return _group(held["block_sequence_ids"], query, keys_end)
    if (own := _numbers(function)) is not None:
        _require((own >= 0).all())
        return _group(own, query, keys_end)
    held = _held(function, "remap_positions_for_packed_sequence", None, None)
    if not held or numbers is None or held["position_ids"].shape != numbers.shape:
        raise _NotSpans
    positions = held["position_ids"].to(query)
    _require(len(positions) == len(query) and query.max() < positions.shape[1])
    _require(((positions.diff() == 1) | (numbers.to(query).diff() != 0)).all())
    position = positions.gather(1, query)
    begin, end = _spans(held["mask_function"], position, int(positions.max()) + 1, None)
    return begin + query - position, end + query - position


def _both(first: Span, second: Span) -> Span:
    return torch.maximum(first[0], second[0]), torch.minimum(first[1], second[1])


def _either(first: Span, second: Span) -> Span:
    first, second = _or_if_empty(first, second), _or_if_empty(second, first)
    shared_begin, shared_end = _both(first, second)
    is_empty = first[0] >= first[1]
    _require(((shared_begin <= shared_end) | is_empty).all())
    begin, end = torch.minimum(first[0], second[0]), torch.maximum(first[1], second[1])
    return begin, torch.where(is_empty, begin, end)


def _or_if_empty(span: Span, other: Span) -> Span:
    is_empty = span[0] >= span[1]
    return torch.where(is_empty, other[0], span[0]), torch.where(is_empty, other[1], span[1])


def _group(ids: Tensor, query: Tensor, keys_end: int) -> Span:
    """The tokens that have the query's id. One with a negative id is in no group."""
    _require(ids.ndim == 2 and len(ids) == len(query) and ids.shape[1] >= keys_end)
    _require(not ids.is_floating_point() and ((query >= 0) & (query < ids.shape[1])).all())
    ordered, places = ids.to(query).sort(dim=1, stable=True)
    _require(((places.diff() == 1) | (ordered.diff() != 0) | (ordered[:, 1:] < 0)).all())
    own, ordered = ids.to(query).gather(1, query), ordered.contiguous()
    first, end = (torch.searchsorted(ordered, own, right=right) for right in (False, True))
    begin = places.gather(1, first)
    return begin, begin + (end - first) * (own >= 0)


def _require(condition: Any) -> None:
    if not condition:
        raise _NotSpans


def _parts(function: Any, joiner: str) -> Any:
    return _held(function, joiner).get("mask_functions", ())


def _numbers(function: Any) -> Tensor | None:
    return _held(function, "packed_sequence_mask_function", None).get("packed_sequence_mask")


def _held(function: Any, maker: str, *example: Any) -> Mapping[str, Any]:
    """The variables of a closure, if transformers' function of that name made it."""
    if (make := getattr(stock, maker, None)) is None or not isfunction(function):
        return {}
    is_alike = function.__code__ is make(*example).__code__
    return getclosurevars(function).nonlocals if is_alike else {}
