"""The values of the `pipeline` axis. Each settles the `auto`s of an instance, or says why not."""

from collections.abc import Callable

from hipkiln.arches import Arch
from hipkiln.ops.attention.instance import AttentionInstance, Variant, Wishes
from hipkiln.ops.attention.pipelines import budget, warp_specialized, whole_k, woven

PIPELINES: dict[str, Callable[[Arch, Variant, Wishes], AttentionInstance]] = {
    "baseline": budget.resolve,
    "persistent": woven.resolve_persistent,
    "whole_k": whole_k.resolve,
    "direct_k": woven.resolve_direct_k,
    "split_kv": budget.resolve,
    "warp_specialized": warp_specialized.resolve,
}
