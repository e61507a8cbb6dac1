"""The problems that try one instance at its own edges, and those that its loop is modelled on.

An instance's axes may come from a library of an earlier release, and so lack the newer ones.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hipkiln.arches import ARCHES
from hipkiln.ops.attention.extras import variant_in
from hipkiln.ops.attention.instance import stretch_keys
from hipkiln.ops.attention.problem import MOST_DECODE_QUERIES, AttentionProblem

_GATHERED_AT_ONCE = 2048  # Entries of a list of keys: see attention/gather.h.


def own_fields(name: str, axes: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a problem that names this instance, at the largest head dims that it serves."""
    step = _head_dim_step(axes)
    return {
        "instance": name,
        "dtype": axes["dtype"],
        "kv_dtype": axes["kv_dtype"],
        **{dim: max(step, axes[dim] // step * step) for dim in ("head_dim", "head_dim_v")},
        "views": "unaligned" if axes["loads"] == "narrow" else "strided",
        "heads": 1,
        "lse": True,
        "batch_invariant": axes.get("tile_order") == "invariant",
        "dropout_p": 0.25 if axes.get("dropout") == "with" else None,
        "variant": (variant := variant_in(axes)) and variant.text,
    }


def _head_dim_step(axes: Mapping[str, Any]) -> int:
    """Rows of FP8 are a multiple of 16 bytes only at every other head dim."""
    return 16 if axes["kv_dtype"] == "fp8" and axes["loads"] == "wide" else 8


def needs_equal_lengths(axes: Mapping[str, Any]) -> bool:
    """Whether it serves only batches whose sequences all have the same lengths."""
    return (axes["pipeline"], axes["kv_layout"]) == ("warp_specialized", "dense")


def is_latent(axes: Mapping[str, Any]) -> bool:
    """Whether it takes another path where V is a view of K."""
    return axes["pipeline"] in ("latent", "latent_wgmma")


def on_each_path(
    axes: Mapping[str, Any], cases: Iterable[AttentionProblem]
) -> Iterator[AttentionProblem]:
    """A latent instance's cases have V in K and apart by turns, or with a late peak, both ways."""
    if not is_latent(axes):
        yield from cases
        return
    for i, case in enumerate(cases):
        paths = (False, True) if case.late_peak else (i % 2 == 0,)
        yield from (replace(case, v_in_k=each) for each in paths)


def edge_cases(name: str, axes: Mapping[str, Any]) -> Iterator[AttentionProblem]:
    """Lengths below, at and above each tile edge, under each layout and feature that it serves."""
    cases = [*on_each_path(axes, _edges(name, axes))]
    yield from cases
    if axes["dtype"] == "fp8" and axes["pipeline"] in ("persistent", "warp_specialized"):
        # Without the LSE, these run another loop.
        yield from (replace(case, lse=False) for case in cases if case.lse)


def steady_cases(name: str, axes: Mapping[str, Any]) -> dict[str, AttentionProblem]:
    """One unmasked tile on 4096 keys: plain, and with each score keyword that it serves."""
    fields: dict[str, Any] = own_fields(name, axes) | {
        "seqlen_q": axes["tile"]["q"],
        "seqlen_k": 4096,
        "lse": False,
    }
    if axes["pipeline"] == "split_kv":
        fields |= {"heads": axes["tile"]["q"], "kv_heads": 1, "seqlen_q": 1}
    if axes["kv_layout"] == "paged":
        fields |= {"page_size": 16}
    plain = AttentionProblem(**fields, v_in_k=is_latent(axes), num_splits=1)
    cases = {"plain": plain}
    if axes.get("masks", "none") != "none":
        cases |= {"key_spans": replace(plain, key_spans="padding:4096")}
    if axes["scores"] != "plain":
        cases |= {"softcap": replace(plain, softcap=30.0), "ALiBi": replace(plain, alibi=True)}
    if axes["scores"] == "general":
        cases |= {"bias": replace(plain, bias="bf16")}
    return cases


def _edges(name: str, axes: Mapping[str, Any]) -> Iterator[AttentionProblem]:
    tile_q, tile_kv = axes["tile"]["q"], axes["tile"]["kv"]
    decodes = axes["pipeline"] == "split_kv"
    only_equal_lengths = needs_equal_lengths(axes)
    common, step = own_fields(name, axes), _head_dim_step(axes)

    def case(**fields: Any) -> AttentionProblem:
        return AttentionProblem(**common | fields)

    keys = (tile_kv - 1, tile_kv, tile_kv + 1, 3 * tile_kv + 5)
    if decodes:
        # A tile's rows are queries times heads, so its edges are met through the head count.
        for heads in (tile_q - 1, tile_q, tile_q + 1):
            yield case(heads=heads, kv_heads=1, seqlen_q=1, seqlen_k=(*keys, 0), num_splits=1)
        queries: tuple[int, ...] = (1, MOST_DECODE_QUERIES, 0, 3)
        common |= {"heads": 4, "kv_heads": 2, "num_splits": 3}
        yield case(seqlen_q=2, seqlen_k=(1, 9 * tile_kv), causal=True, num_splits=19)
        longest = 5
    else:
        queries = (tile_q + 1, tile_q - 1, tile_q, 1)
        yield case(seqlen_q=tile_q, seqlen_k=2 * tile_kv, views="contiguous", lse=False)
        lengths = 1 if only_equal_lengths else (0, tile_kv + 1)
        yield case(batch=2, heads=4, kv_heads=2, seqlen_q=3, seqlen_k=lengths, sinks=True)
        yield case(seqlen_q=tile_q + 5, seqlen_k=2, causal=True)  # The first tile sees no key.
        longest = tile_q + 3
        if axes["pipeline"] == "warp_specialized":  # So few tiles on so many keys get split.
            yield case(seqlen_q=longest, seqlen_k=3100, causal=True, sinks=True)

    for mask, lengths_k in (({}, keys), ({"causal": True, "late_peak": True}, keys[::-1])):
        if only_equal_lengths:
            for sq, sk in zip(queries, lengths_k, strict=True):
                yield case(seqlen_q=sq, seqlen_k=sk, **mask)
        else:
            yield case(seqlen_q=queries, seqlen_k=lengths_k, **mask)
    yield case(
        seqlen_q=longest,
        seqlen_k=longest + 2 * tile_kv,
        head_dim=max(step, common["head_dim"] - step),
        head_dim_v=max(step, common["head_dim_v"] - 2 * step),
        window=(tile_kv + 7, 2),
        sinks=True,
        out_dtype="fp16" if axes["dtype"] == "fp8" else None,
    )
    if any(name.endswith(f"_{arch}") for arch in ARCHES.values() if arch.fp8):  # An FP8 result.
        # Some of the first case's results saturate, and some of the second's are denormal.
        smaller = max(step, common["head_dim_v"] - step)
        yield case(seqlen_q=5, seqlen_k=5, causal=True, head_dim_v=smaller, out_scale=0.004)
        if decodes or axes.get("tile_order") in ("even", "invariant"):
            yield case(seqlen_q=2, seqlen_k=2 * tile_kv, num_splits=2, out_scale=3.0)
    # Only two corners are hidden: the first key from the last query, and the last from the first.
    rows = min(tile_q, MOST_DECODE_QUERIES) if decodes else tile_q
    whole = {"heads": tile_q // rows, "kv_heads": 1, "num_splits": 1} if decodes else {}
    yield case(seqlen_q=rows, seqlen_k=2 * tile_kv, window=(2 * tile_kv - 2, rows - 2), **whole)
    # Scores that outgrow the lazy reference, have the wrong sign for a mask, and dwarf an ulp.
    # With six tiles, each copy of an unrolled step has something to rescale.
    six_tiles = keys[3] + 2 * tile_kv
    for scale in (round(-8 * common["head_dim"] ** -0.5, 2), 1e9):
        yield case(seqlen_q=min(rows, 32), seqlen_k=six_tiles, causal=True, scale=scale, lse=False)
    if axes["dtype"] == "fp16":  # A late weight of about 2^18, unless the reference follows it.
        scale = round(4.6 / common["head_dim"], 4)
        yield case(batch=4, seqlen_q=1, seqlen_k=keys[2], late_peak=True, scale=scale, **whole)
    if axes["kv_layout"] == "paged":
        yield case(seqlen_q=(5, 1), seqlen_k=keys[2:], page_size=16, causal=True)
        yield case(seqlen_q=(2, 7), seqlen_k=keys[2:], page_size=3, window=(tile_kv, 0))
    if axes["pipeline"] in ("warp_specialized", "latent_wgmma") and not only_equal_lengths:
        yield from (case(**fields) for fields in _boxes(tile_kv))
    if decodes or axes.get("tile_order") == "even":
        for fields in _cuts(tile_q, tile_kv, decodes):
            yield case(**{"num_splits": None, "kv_heads": 1} | fields)
    yield from (case(**fields) for fields in _masks(axes, longest))
    if common["batch_invariant"]:
        yield from (case(**fields) for fields in _stretches(tile_q, stretch_keys(tile_kv)))
    yield from (case(**fields) for fields in _scores(axes, longest))


def _scores(axes: Mapping[str, Any], longest: int) -> Iterator[dict[str, Any]]:
    """Softcap, ALiBi and a bias, as far as the instance has them."""
    if axes["scores"] == "plain":
        return
    tile = axes["tile"]["kv"]
    six_tiles = 5 * tile + 5
    near_cap = {"softcap": 16.0, "late_peak": True}  # Only the peak comes near this cap.
    capped_alibi = {"batch": 2, "softcap": 1.5, "alibi": True}
    yield near_cap | {"seqlen_q": longest, "seqlen_k": tile + 1}
    yield capped_alibi | {"seqlen_q": 9, "seqlen_k": 3 * tile + 5, "causal": True}
    if axes["pipeline"] not in ("baseline", "split_kv", "whole_k"):
        # These pipelines walk the keys backwards, and Hopper's has short cuts.
        yield near_cap | {"seqlen_q": longest, "seqlen_k": six_tiles}
        alibi = {"heads": 2, "seqlen_k": six_tiles, "alibi": True}
        yield alibi | {"seqlen_q": longest, "causal": True}
        yield alibi | {"batch": 2, "seqlen_q": six_tiles}
    if axes["scores"] != "general":
        return
    yield capped_alibi | {"seqlen_q": 9, "seqlen_k": tile + 3, "bias": "fp32"}
    yield {"seqlen_q": longest, "seqlen_k": tile + 3, "bias": "bf16", "causal": True}
    if axes["pipeline"] == "warp_specialized":  # It reads a bias's aligned rows in chunks.
        for bias in ("fp16", "bf16"):
            aligned = {"seqlen_k": 3 * tile + 8, "bias": bias}
            yield aligned | capped_alibi | {"seqlen_q": longest}
            yield aligned | {"seqlen_q": 9, "window": (2 * tile + 7, 0)}


def _masks(axes: Mapping[str, Any], longest: int) -> Iterator[dict[str, Any]]:
    """Spans, masks and lists of keys. `longest` queries overflow a tile, unless it decodes."""
    if (masks := axes.get("masks", "none")) == "none":
        return
    tile = axes["tile"]["kv"]
    ragged = {"seqlen_q": (longest, 0, 3), "seqlen_k": (4 * tile + 5, 2, tile + 1)}
    paged = {"page_size": 16} if axes["kv_layout"] == "paged" else {}
    yield ragged | {"key_spans": "random", "sinks": True}
    yield ragged | paged | {"key_spans": f"documents:{tile + 3}", "window": (tile, 1)}
    yield {"batch": 2, "seqlen_q": 3, "seqlen_k": 3 * tile, "key_spans": f"padding:{2 * tile - 1}"}
    if masks != "any":
        return
    few = {"heads": 2, "kv_heads": 1, "seqlen_q": (5, 2), "seqlen_k": (7 * tile + 9, 2 * tile)}
    yield few | paged | {"mask": f"random:{tile}"}
    yield few | {"mask": "tree", "causal": True}
    yield few | {"mask": f"keys:{tile + 1}", "key_spans": "random"}
    yield {"seqlen_q": longest, "seqlen_k": 5 * tile + 1, "mask": f"blocks:{2 * tile}", "seed": 2}
    shares_keys = axes["pipeline"] == "split_kv" or axes["tile_order"] == "even"
    if not shares_keys:  # A route is listed in rounds, with a tile for each lane.
        yield {"seqlen_q": 3, "seqlen_k": 66 * tile + 1, "mask": f"documents:{3 * tile - 1}"}
    is_plain = axes.get("dropout") != "with" and not variant_in(axes)
    if shares_keys and paged and is_plain and axes["loads"] == "wide":
        yield few | paged | {"key_indices": 2 * tile + 3, "causal": True, "sinks": True}
        yield few | {"seqlen_q": 2, "key_indices": tile, "key_spans": "random", "mask": "tree"}
        two_rounds = {"key_indices": _GATHERED_AT_ONCE + 300, "window": (tile // 4, 0)}
        yield few | {"seqlen_q": 1, "seqlen_k": 7 * tile} | two_rounds


def _boxes(tile_kv: int) -> Iterator[dict[str, Any]]:
    """Whole tiles, which Hopper loads by tensor copies: several to a tile, or one."""
    keys = (2 * tile_kv, 4 * tile_kv + 9)
    common = {"heads": 4, "kv_heads": 2, "seqlen_q": (3, 1), "seqlen_k": keys}
    for size in (24, 2 * tile_kv):
        yield common | {"page_size": size}
        yield common | {"page_size": size, "window": (3 * tile_kv, 0)}  # From the 8th key on.
    yield common | {"kv_layout": "cache", "window": (3 * tile_kv + 3, 0)}


def _cuts(tile_q: int, tile_kv: int, decodes: bool) -> Iterator[dict[str, Any]]:
    """Batches that the device shares out. The seed sets how many CUs they are planned for."""
    share = max(256, 2 * tile_q)  # No shorter than the planner allows one to be.
    group = 3  # So that tiles begin in the middle of a query's heads.
    queries = min(tile_q // group + 2, MOST_DECODE_QUERIES if decodes else tile_q)
    # Cuts in tiles of any length, and between sequences that have no query or no key.
    yield {
        "heads": 2 * group,
        "kv_heads": 2,
        "seqlen_q": (1, *[0] * 20, queries, 2, 1),
        "seqlen_k": (share + 1, *[9] * 20, 2 * share + tile_kv, 0, tile_kv),
        "causal": True,
        "sinks": True,
        "seed": 7,
    }
    # A tile with more pieces than one thread of the merge takes, after more sequences than lanes.
    yield {
        "heads": 1,
        "seqlen_q": (*[0] * 65, 1),
        "seqlen_k": (*[0] * 65, 11 * 256),
        "late_peak": True,
        "seed": 11,
    }
    if not decodes:  # Splits that the caller fixes.
        yield {"heads": group, "seqlen_q": 5, "seqlen_k": (1, 3 * tile_kv), "num_splits": 2}


def _stretches(tile_q: int, stretch: int) -> Iterator[dict[str, Any]]:
    """Keys that end below, at and above the edge of a stretch of the invariant order."""
    # Parts that the merge joins, after more sequences than lanes.
    yield {
        "heads": 3,
        "kv_heads": 1,
        "seqlen_q": (1, *[0] * 65, 2, 1),
        "seqlen_k": (stretch, *[0] * 65, stretch + 1, 0),
        "causal": True,
        "sinks": True,
    }
    # Stretches that one workgroup joins. The first tile begins a step in the middle of a page.
    yield {
        "seqlen_q": tile_q + 1,
        "seqlen_k": stretch + tile_q - 1,
        "window": (70, 0),
        "page_size": 3,
        "num_splits": 1,
    }
    # Both at once.
    yield {
        "seqlen_q": 2,
        "seqlen_k": 2 * stretch + 1,
        "window": (stretch + 9, -1),
        "num_splits": 2,
        "late_peak": True,
    }
