"""The problems that keep every CU busy with one instance, for many tiles."""

from collections.abc import Iterator, Mapping
from typing import Any

from hipkiln.ops.attention.cases import is_latent, needs_equal_lengths, on_each_path, own_fields
from hipkiln.ops.attention.instance import stretch_keys
from hipkiln.ops.attention.problem import AttentionProblem
from hipkiln.ops.layout import ceil_div

_QUERY_BYTES_PER_CU = 3 << 19
_FEWEST_TILES, _MOST_TILES = 8, 64  # For each CU.
_HEADS = 12


def soak_cases(
    name: str, axes: Mapping[str, Any], compute_units: int
) -> Iterator[AttentionProblem]:
    """The case with the fewest keys has the most tiles, as races gather where two tiles meet."""
    return on_each_path(axes, _large_cases(name, axes, compute_units))


def _large_cases(
    name: str, axes: Mapping[str, Any], compute_units: int
) -> Iterator[AttentionProblem]:
    tile_q, tile_kv = axes["tile"]["q"], axes["tile"]["kv"]
    common: dict[str, Any] = own_fields(name, axes) | {"heads": _HEADS}
    if axes["loads"] == "wide":
        common["views"] = "contiguous"
    features: dict[str, Any] = {"causal": True, "sinks": True}
    if axes["kv_layout"] == "paged":
        features |= {"page_size": 16}
    if axes["scores"] == "general":
        features |= {"softcap": 30.0, "alibi": True}
    if (masks := axes.get("masks", "none")) != "none":
        features |= {"key_spans": "random", "mask": f"keys:{tile_kv}" if masks == "any" else None}

    def case(**fields: Any) -> AttentionProblem:
        return AttentionProblem(**common | fields)

    fitting = _QUERY_BYTES_PER_CU // (2 * tile_q * axes["head_dim"])
    many = compute_units * min(max(fitting, _FEWEST_TILES), _MOST_TILES)
    some = compute_units * _FEWEST_TILES

    if axes["pipeline"] == "split_kv":
        common |= {"heads": 2 * tile_q, "kv_heads": 2, "seqlen_q": 1}
        yield case(batch=many // 2, seqlen_k=16, num_splits=1, lse=False)
        lengths = [1 + i * 37 % (9 * tile_kv) for i in range(ceil_div(some, 6))]
        yield case(seqlen_k=lengths, num_splits=3, **features)
        return

    yield case(seqlen_q=ceil_div(many, _HEADS) * tile_q - 3, seqlen_k=16, lse=False)
    yield case(batch=2, seqlen_q=ceil_div(some, _HEADS) * tile_q, seqlen_k=tile_kv + 13)
    longest, batch = 3 * tile_q + 5, ceil_div(some, 3 * _HEADS)
    if needs_equal_lengths(axes):
        lengths = [longest] * batch
    else:
        lengths = [longest - i * 37 % (2 * tile_q) for i in range(batch)]
    yield case(seqlen_q=lengths, seqlen_k=[n + tile_kv for n in lengths], kv_heads=3, **features)
    if common["batch_invariant"]:  # Both a workgroup and the merge join stretches.
        lengths = [2 * stretch_keys(tile_kv) + 1 + i for i in range(ceil_div(compute_units, 2))]
        yield case(kv_heads=1, seqlen_q=1, seqlen_k=lengths, num_splits=2, **features)
    elif axes["pipeline"] == "warp_specialized" and masks == "none" and not common["variant"]:
        # So few tiles on so many keys get split.
        yield case(heads=ceil_div(compute_units, 8), kv_heads=1, seqlen_q=tile_q, seqlen_k=4100)
    if is_latent(axes):  # Decode, whose loops are long.
        lengths = [1 + i * 137 % (16 * tile_kv) for i in range(compute_units)]
        yield case(kv_heads=1, seqlen_q=1, seqlen_k=lengths, late_peak=True, **features)
