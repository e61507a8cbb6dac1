"""Finds which keys a mask function of transformers shows, without calling it.

transformers builds such a function from closures that it joins by `and_masks` and `or_masks`. Each
closure is recognized by its code, and its variables give its window, its chunks or its sequences.
"""

from collections.abc import Mapping
from functools import reduce
from inspect import getclosurevars, isfunction
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils as stock

from hipkiln.integrations.transformers.visibility import Band

Span = tuple[Tensor, Tensor]  # Begins and ends, `[batch, queries]`.

_UNBOUNDED = 1 << 40


class Packing(NamedTuple):
    """A band that applies within each of several packed sequences."""

    band: Band
    numbers: Tensor  # The number of each token's sequence.
    positions: Tensor | None  # Each token's position, if the band goes by those.


def band_of(function: Any) -> Band | None:
    """Returns None unless the function shows a band and hides nothing within it."""
    if function is stock.causal_mask_function:
        return -_UNBOUNDED, 0
    if function is stock.bidirectional_mask_function:
        return -_UNBOUNDED, _UNBOUNDED
    if type(width := _closure(function, "sliding_window_overlay", 1).get("sliding_window")) is int:
        return 1 - width, _UNBOUNDED
    both_ways = _closure(function, "sliding_window_bidirectional_overlay", 1)
    if type(width := both_ways.get("sliding_window")) is int:
        return -width, width
    parts = [band_of(part) for part in _parts(function, "and_masks")]
    bands = [band for band in parts if band]
    if parts and bands == parts:
        return max(band[0] for band in bands), min(band[1] for band in bands)
    return None


def packing_of(function: Any) -> Packing | None:
    if len(parts := _parts(function, "and_masks")) != 2:
        return None
    remapped = _closure(parts[0], "remap_positions_for_packed_sequence", None, None)
    band, numbers = band_of(remapped.get("mask_function", parts[0])), _numbers(parts[1])
    if band is None or numbers is None:
        return None
    return Packing(band, numbers, remapped.get("position_ids"))


def spans_of(function: Any, query: Tensor, keys_end: int) -> Span | None:
    """Returns the keys that each query sees. `query` has their positions, as `[batch, queries]`.

    Returns None unless the function is made of known parts, and shows each query one run of keys.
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
    if variables := _closure(function, "chunked_overlay", 1, None):
        size, first = variables["chunk_size"], variables["left_padding"].to(query)[:, None]
        _require(type(size) is int and size > 0 and len(first) == len(query))
        begin = (query - first) // size * size + first
        return begin, begin + size
    if variables := _closure(function, "blockwise_overlay", None):
        return _group(variables["block_sequence_ids"], query, keys_end)
    if (own := _numbers(function)) is not None:
        _require((own >= 0).all())
        return _group(own, query, keys_end)
    variables = _closure(function, "remap_positions_for_packed_sequence", None, None)
    if not variables or numbers is None or variables["position_ids"].shape != numbers.shape:
        raise _NotSpans
    positions = variables["position_ids"].to(query)
    _require(len(positions) == len(query) and query.max() < positions.shape[1])
    _require(((positions.diff() == 1) | (numbers.to(query).diff() != 0)).all())
    position = positions.gather(1, query)
    begin, end = _spans(variables["mask_function"], position, int(positions.max()) + 1, None)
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
    return _closure(function, joiner).get("mask_functions", ())


def _numbers(function: Any) -> Tensor | None:
    return _closure(function, "packed_sequence_mask_function", None).get("packed_sequence_mask")


def _closure(function: Any, maker: str, *example: Any) -> Mapping[str, Any]:
    """The variables of `function` if transformers' function `maker` made it, and else nothing.

    `maker` is called with the arguments `example`, for a closure whose code can be compared.
    """
    if (make := getattr(stock, maker, None)) is None or not isfunction(function):
        return {}
    is_alike = function.__code__ is make(*example).__code__
    return getclosurevars(function).nonlocals if is_alike else {}
