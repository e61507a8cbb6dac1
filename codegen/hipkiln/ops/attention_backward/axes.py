"""The backward pass's axes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hipkiln.arches import Arch
from hipkiln.ops.attention.axes import AXES as FORWARD_AXES
from hipkiln.ops.attention.extras import MASKS, VARIANT, extras_in
from hipkiln.ops.attention_backward import baseline, interleaved, warp_specialized
from hipkiln.ops.attention_backward.instance import BackwardInstance, Requested, Variant
from hipkiln.ops.base import DTYPE_ALIASES, Axis, Unworkable

_PIPELINES = {
    "baseline": baseline.resolve,
    "interleaved": interleaved.resolve,
    "warp_specialized": warp_specialized.resolve,
}
_FASTEST_FIRST = "warp_specialized", "interleaved"
_FORWARD = {axis.name: axis for axis in FORWARD_AXES}
_DTYPES = "fp16", "bf16"
_HEAD_DIMS = range(8, 257, 8)

AXES = (
    Axis(
        "dtype",
        "The type of Q, K and V.",
        None,
        _DTYPES,
        {alias: word for alias, word in DTYPE_ALIASES.items() if word in _DTYPES},
    ),
    replace(_FORWARD["head_dim"], numbers=_HEAD_DIMS),
    replace(_FORWARD["head_dim_v"], numbers=_HEAD_DIMS),
    _FORWARD["scores"],
    replace(
        _FORWARD["dropout"],
        help="An instance `with` dropout serves the calls that have it. Unless its scores are "
        "`plain`, it serves the others too.",
    ),
    replace(
        _FORWARD["loads"],
        help="`wide` needs rows that are aligned to 16 bytes, and go forwards by at most 2 MiB. "
        "`narrow` does not, but is slower and needs `baseline`.",
    ),
    replace(
        MASKS,
        help="`spans` adds `key_spans`. `any` adds `mask` as well, and like a variant, makes "
        "`plain` scores `computed`.",
    ),
    VARIANT,
    Axis(
        "pipeline",
        "The design of the main loop. `auto` is `baseline`, or with masks or a variant, the "
        "fastest that the other axes allow. The manual's page on training describes each.",
        "auto",
        ("auto", *_PIPELINES),
    ),
    Axis(
        "passes",
        "One pass sums up dQ by atomic additions. Two take more products, but are deterministic, "
        "and can find the gradient of a bias. `auto` is the fewest that the pipeline has.",
        "auto",
        ("auto",),
        numbers=range(1, 3),
    ),
    replace(
        _FORWARD["tile"],
        help="`kv` is the number of keys that a workgroup owns, and `q` the number of queries in "
        "each step of its loop. A field that you leave out is `auto`.",
    ),
)


def make(arch: Arch, axes: Mapping[str, Any]) -> BackwardInstance:
    own = "dtype", "head_dim", "head_dim_v", "scores", "dropout", "loads", "pipeline"
    variant = Variant(**{name: axes[name] for name in own}, **extras_in(axes))
    if variant.scores == "plain" and (variant.masks == "any" or variant.definition):
        variant = replace(variant, scores="computed")
    if axes["head_dim_v"] == "same":
        variant = replace(variant, head_dim_v=variant.head_dim)
    tile = {} if axes["tile"] == "auto" else axes["tile"]
    passes = None if axes["passes"] == "auto" else axes["passes"]
    requested = Requested(passes, tile.get("q"), tile.get("kv"))

    def with_pipeline(name: str) -> BackwardInstance:
        return _PIPELINES[name](arch, replace(variant, pipeline=name), requested)

    if variant.pipeline != "auto":
        return with_pipeline(variant.pipeline)
    if variant.has_extras:
        for name in _FASTEST_FIRST:
            with suppress(Unworkable):
                return with_pipeline(name)
    return with_pipeline("baseline")
