"""Attention's axes, and which of their combinations make sense."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hipkiln.arches import Arch
from hipkiln.ops.attention.extras import MASKS, VARIANT, extras_in
from hipkiln.ops.attention.instance import Alternatives, AttentionInstance, Requested, Variant
from hipkiln.ops.attention.pipelines import PIPELINES
from hipkiln.ops.base import DTYPE_ALIASES, DTYPE_BYTES, Axis, Unworkable

MAX_HEAD_DIM = 576
MAX_HEAD_DIM_V = 512

_FASTEST_FIRST = "warp_specialized", "latent_wgmma", "persistent", "direct_k", "latent"

AXES = (
    Axis("dtype", "The type of Q.", None, tuple(DTYPE_BYTES), DTYPE_ALIASES),
    Axis(
        "kv_dtype",
        "The type of K and V, which must be that of Q (`same`) or fp8.",
        "same",
        ("same", *DTYPE_BYTES),
        DTYPE_ALIASES,
    ),
    Axis(
        "head_dim",
        "The head dim of Q and K. An instance also serves every smaller multiple of 8.",
        None,
        numbers=range(8, MAX_HEAD_DIM + 1, 8),
    ),
    Axis(
        "head_dim_v",
        "The head dim of V.",
        "same",
        ("same",),
        numbers=range(8, MAX_HEAD_DIM_V + 1, 8),
    ),
    Axis(
        "kv_layout",
        "`dense` reads dense and packed K and V. `paged` also reads a paged cache, "
        "and tensors with any strides.",
        "dense",
        ("dense", "paged"),
    ),
    Axis(
        "scores",
        "`plain` supports masks, sinks and the LSE. `computed` adds softcap and ALiBi. `general` "
        "adds a bias as well.",
        "plain",
        ("plain", "computed", "general"),
    ),
    Axis(
        "loads",
        "`wide` needs rows that are aligned to 16 bytes. `narrow` does not, but is slower "
        "and needs `kv_layout: paged`.",
        "wide",
        ("wide", "narrow"),
    ),
    Axis(
        "dropout",
        "An instance `with` dropout serves the calls that have it, and no others. It is for "
        "`baseline`, `split_kv` and `warp_specialized`, with 16-bit inputs.",
        "without",
        ("without", "with"),
    ),
    MASKS,
    VARIANT,
    Axis(
        "pipeline",
        "The design of the main loop. `split_kv` is for decode, where a sequence has few queries. "
        "`auto` is `baseline`, or with masks or a variant, the fastest that the other axes allow. "
        "The manual's page on pipelines describes each.",
        "auto",
        ("auto", *PIPELINES),
    ),
    Axis(
        "tile",
        "`q` is the number of query rows that a workgroup computes, and `kv` the number of keys "
        "in each step of its loop. A field that you leave out is `auto`.",
        "auto",
        ("auto",),
        numbers=range(16, 513, 16),
        fields=("q", "kv"),
    ),
    Axis(
        "waves",
        "How many waves of a workgroup compute. A pipeline may add waves that only load.",
        "auto",
        ("auto",),
        numbers=range(1, 17),
    ),
    Axis(
        "waves_per_eu",
        "How many waves must fit on one SIMD. A higher number leaves each fewer registers.",
        "auto",
        ("auto",),
        numbers=range(1, 17),
    ),
    Axis(
        "tile_order",
        "The order in which workgroups take tiles. `xcd` keeps the heads that share K and V on "
        "one die, and `even` gives each workgroup an equal share of the batch's keys. `auto` means "
        "`xcd` for `persistent`, `whole_k` and `direct_k`, and otherwise `linear`. `split_kv` "
        "always works in the even order. `invariant` serves the calls with `batch_invariant`, "
        "and no others.",
        "auto",
        ("auto", "xcd", "linear", "even", "invariant"),
    ),
    Axis(
        "instruction",
        "`smallest` takes the 16x16 matrix instruction in place of the 32x32 one. It may draw less "
        "power. It is for `persistent` with 16-bit queries, on gfx942 and gfx950.",
        "largest",
        ("largest", "smallest"),
    ),
    Axis(
        "priority",
        "Which of a SIMD's two waves has the higher priority in `persistent`: the one that "
        "`loads`, or the one that computes `products`.",
        "loads",
        ("loads", "products"),
    ),
    Axis(
        "kv_loads",
        "`streamed` marks the loads of K and V as non-temporal, so that they displace less from "
        "the caches. It is for `split_kv` and `latent` with wide, paged loads, on gfx942 and "
        "gfx950.",
        "cached",
        ("cached", "streamed"),
    ),
)


def make(arch: Arch, axes: Mapping[str, Any]) -> AttentionInstance:
    if axes["pipeline"] != "auto":
        return _make(arch, axes)
    if axes["masks"] != "none" or axes["variant"] != "none":
        for pipeline in _FASTEST_FIRST:
            with suppress(Unworkable):
                return _make(arch, {**axes, "pipeline": pipeline})
    return _make(arch, {**axes, "pipeline": "baseline"})


def _make(arch: Arch, axes: Mapping[str, Any]) -> AttentionInstance:
    def unless(word: str, axis: str, otherwise: Any = None) -> Any:
        """The axis's value, unless it is that word."""
        return otherwise if axes[axis] == word else axes[axis]

    variant = Variant(
        dtype=axes["dtype"],
        kv_dtype=unless("same", "kv_dtype", axes["dtype"]),
        head_dim=axes["head_dim"],
        head_dim_v=unless("same", "head_dim_v", axes["head_dim"]),
        kv_layout=axes["kv_layout"],
        scores=axes["scores"],
        loads=axes["loads"],
        pipeline=axes["pipeline"],
        dropout=axes["dropout"],
        **extras_in(axes),
    )
    if variant.mask_level and variant.pipeline == "warp_specialized":
        variant = replace(variant, kv_layout="paged")  # Its dense loads would take in hidden keys.
    _check(arch, variant)
    tile = unless("auto", "tile", {})
    alternatives = Alternatives(axes["instruction"], axes["priority"], axes["kv_loads"])
    _check_alternatives(arch, variant, alternatives)
    requested = Requested(
        tile_q=tile.get("q"),
        tile_kv=tile.get("kv"),
        waves=unless("auto", "waves"),
        waves_per_eu=unless("auto", "waves_per_eu"),
        alternatives=alternatives,
    )
    instance = PIPELINES[variant.pipeline](arch, variant, requested)
    tile_order = unless("auto", "tile_order", instance.tile_orders[0])
    if tile_order not in instance.tile_orders:
        raise Unworkable(f"{variant.pipeline} has no tile order `{tile_order}`")
    if tile_order == "even" and instance.uses_tensor_maps and variant.kv_layout == "dense":
        raise Unworkable("`even` needs `kv_layout: paged` here, which serves dense K and V too")
    if tile_order == "invariant":
        _check_invariant(variant)
    if variant.splits_keys:  # It always works in the even order, whichever the axis names.
        tile_order = instance.tile_order
    if (tile_order, alternatives) == (instance.tile_order, instance.alternatives):
        return instance  # A copy would lose its cached properties.
    return replace(instance, tile_order=tile_order, alternatives=alternatives)


def _check(arch: Arch, variant: Variant) -> None:
    if variant.kv_dtype not in (variant.dtype, "fp8"):
        raise Unworkable(f"{variant.dtype} queries cannot have {variant.kv_dtype} keys and values")
    if variant.kv_dtype == "fp8" and arch.fp8 is None:
        raise Unworkable(f"{arch} has no FP8")
    if variant.head_dim_v > MAX_HEAD_DIM_V:
        raise Unworkable(f"head_dim_v is at most {MAX_HEAD_DIM_V}; set it separately from head_dim")
    if variant.loads == "narrow" and variant.kv_layout != "paged":
        raise Unworkable("narrow loads need `kv_layout: paged`, which serves dense K and V too")
    if variant.drops and (
        variant.kv_dtype == "fp8" or max(variant.head_dim, variant.head_dim_v) > 256
    ):
        raise Unworkable("dropout is for 16-bit inputs, and head dims up to 256")
    if variant.drops and variant.pipeline not in ("baseline", "split_kv", "warp_specialized"):
        raise Unworkable(f"{variant.pipeline} has no dropout")


def _check_alternatives(arch: Arch, variant: Variant, asked: Alternatives) -> None:
    is_persistent = variant.pipeline == "persistent"
    is_cdna3_or_4 = arch.wave_size == 64 and arch.fp8 is not None
    if asked.instruction == "smallest" and not (
        is_cdna3_or_4 and is_persistent and variant.dtype != "fp8"
    ):
        raise Unworkable(
            "`instruction: smallest` is for persistent with 16-bit queries, on gfx942 and gfx950"
        )
    if asked.priority == "products" and not is_persistent:
        raise Unworkable(f"only persistent has a choice of `priority`, and not {variant.pipeline}")
    if asked.kv_loads != "streamed":
        return
    if not (is_cdna3_or_4 and variant.pipeline in ("split_kv", "latent")):
        raise Unworkable("`kv_loads: streamed` is for split_kv and latent, on gfx942 and gfx950")
    if (variant.kv_layout, variant.loads) != ("paged", "wide"):
        raise Unworkable("`kv_loads: streamed` needs `kv_layout: paged` and `loads: wide`")


def _check_invariant(variant: Variant) -> None:
    """One instance must serve a query in every layout and at every length."""
    if variant.drops:
        raise Unworkable("`invariant` has no dropout")
    if variant.has_extras:
        raise Unworkable("`invariant` has neither masks nor variants")
    if variant.splits_keys:
        raise Unworkable("split_kv has no tile order `invariant`; use `baseline` with a small tile")
    if variant.kv_layout != "paged" or variant.loads != "wide":
        raise Unworkable(
            "`invariant` needs wide loads and `kv_layout: paged`, which serves dense K and V too"
        )
