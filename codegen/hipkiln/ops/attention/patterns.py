"""The masks and the variant's arguments that a problem asks for, and what they leave visible."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hipkiln.ops.attention import reference
from hipkiln.ops.attention.masks import Masks
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.attention.variants import definition_of
from hipkiln.ops.attention.variants.evaluation import vary
from hipkiln.ops.layout import ceil_div

_OPEN_SHARE = 0.25  # Of a mask's blocks.
_ROWS_AT_ONCE = 512


class Pattern(NamedTuple):
    """A tensor whose values are drawn only if they are needed. They depend only on the problem."""

    shape: tuple[int, ...]
    dtype: str
    values: Callable[[], NDArray[Any]]


def masks(p: AttentionProblem, rows: tuple[int, ...]) -> dict[str, Pattern]:
    """`rows` are the axes of q before its heads."""

    def of_each_query(items: int, draw: Callable[[Any, int, int], Any]) -> Pattern:
        def values() -> NDArray[Any]:
            random = np.random.default_rng([p.seed, items])
            drawn = np.concatenate([*map(partial(draw, random), p.lengths_q, p.lengths_k)])
            return np.resize(drawn, (*rows, items))  # Spare packed rows repeat the first.

        return Pattern((*rows, items), "int32", values)

    found = {}
    if p.key_spans:
        found["key_spans"] = of_each_query(2, partial(_spans, *p.kind_and_size("key_spans")))
    if p.mask:
        found["mask"] = _mask(p, *p.kind_and_size("mask"))
    if p.key_indices is not None:
        found["key_indices"] = of_each_query(p.key_indices, partial(_indices, p.key_indices))
    return found


def _spans(kind: str, size: int, random: np.random.Generator, sq: int, sk: int) -> NDArray[Any]:
    """Each query's first key, and the key after its last."""
    own = np.arange(sk - sq, sk)  # The queries' own positions.
    ends: dict[str, Any] = {
        "causal": (0, own + 1),
        "prefix": (0, np.maximum(own + 1, size)),
        "documents": (own // size * size, own + 1),
        "padding": (0, size),
        # Some are empty, and none has the first few keys.
        "random": random.integers([[sk // 7], [sk // 3]], [[sk // 2 + 1], [sk + 3]], (2, sq)),
    }
    return np.stack([np.broadcast_to(end, sq) for end in ends[kind]], axis=-1)


def _indices(count: int, random: np.random.Generator, sq: int, sk: int) -> NDArray[Any]:
    """A few are padding, and some come twice."""
    return random.integers(-1, sk + 1, (sq, count))


def _mask(p: AttentionProblem, kind: str, size: int) -> Pattern:
    sq, sk = max(1, *p.lengths_q), max(1, *p.lengths_k)
    shape = {
        "tree": (p.sequences, 1, sq, sq),
        "keys": (p.sequences, 1, 1, sk),
        "random": (p.sequences, p.heads, sq, sk),
    }.get(kind, (sq, sk))

    def values() -> NDArray[Any]:
        random = np.random.default_rng([p.seed, 1])

        def blocks(share: float) -> NDArray[np.bool_]:
            drawn = random.random((*shape[:-2], *(ceil_div(n, size) for n in shape[-2:]))) < share
            return drawn.repeat(size, -2).repeat(size, -1)[..., : shape[-2], : shape[-1]]

        if kind == "tree":
            return _tree(shape, random)
        if kind == "random":  # Blocks that are open, blocks that are hidden, and others.
            return blocks(0.3) | (blocks(0.5) & (random.random(shape) < 0.5))
        if kind in ("blocks", "keys"):
            return blocks(_OPEN_SHARE if kind == "blocks" else 0.7)
        spans, keys = _spans(kind, size, random, sq, sk), np.arange(sk)
        return np.asarray((spans[:, :1] <= keys) & (keys < spans[:, 1:]))

    return Pattern(shape, "bool", values)


def _tree(shape: tuple[int, ...], random: np.random.Generator) -> NDArray[np.bool_]:
    """Each query sees itself, and all that an earlier one does."""
    mask = np.broadcast_to(np.eye(shape[-1], dtype=bool), shape).copy()
    for i in range(1, shape[-1]):
        mask[:, :, i] |= mask[np.arange(shape[0]), :, random.integers(i, size=shape[0])]
    return mask


def variant_arguments(p: AttentionProblem) -> dict[str, Pattern | float]:
    """Floats are positive, so that they have logarithms, and integers small, so that some agree."""
    assert p.variant
    variant = definition_of(p.variant)
    sizes = {"batch": p.sequences, "heads": p.heads}

    def values(i: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        drawn = np.random.default_rng([p.seed, 3, i]).uniform(0.1, 3, shape)
        return drawn > 1 if dtype == "bool" else drawn.astype(int) if dtype == "int32" else drawn

    found: dict[str, Pattern | float] = {}
    for i, (name, dtype, lengths) in enumerate(variant.tables):
        shape = tuple(
            n if isinstance(n, int) else sizes.get(n, max(1, *p.lengths_k)) for n in lengths
        )
        found[name] = Pattern(shape, dtype, partial(values, i, shape, dtype))
    return found | {
        s.name: p.variant_int if s.type == "int" else p.variant_float for s in variant.scalars
    }


def visible_pairs(p: AttentionProblem) -> int:
    """Counts the pairs of a query and a key that it sees, over all heads.

    A variant's mask is taken at a score of 0, and in the first head.
    """
    drawn = {name: each.values() for name, each in masks(p, (sum(p.lengths_q),)).items()}
    arguments = {
        name: each.values() if isinstance(each, Pattern) else each
        for name, each in (variant_arguments(p) if p.variant else {}).items()
    }
    heads = drawn["mask"].shape[1] if p.mask and drawn["mask"].ndim == 4 else 1

    def counts() -> Iterator[Any]:
        first = 0
        for b, (sq, sk) in enumerate(zip(p.lengths_q, p.lengths_k, strict=True)):
            own = Masks(b, slice(first, first + sq), sq, sk, **drawn)
            first += sq
            for i in np.split(np.arange(sq), range(_ROWS_AT_ONCE, sq, _ROWS_AT_ONCE)):
                j, _, times = reference.visible_among(own, i, np.arange(sk), p.causal, p.window)
                if p.variant:
                    places = {"batch": b, "head": 0, "query": i[:, None] + sk - sq, "key": j}
                    varied = vary(definition_of(p.variant), arguments, np.zeros(1), **places)
                    times = times * (varied.scores != -np.inf)
                yield from ((times * own.is_open(h, i, j)).sum() for h in range(heads))

    return int(sum(counts())) * p.heads // heads
