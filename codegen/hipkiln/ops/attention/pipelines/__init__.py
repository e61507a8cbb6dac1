"""The values of the `pipeline` axis. Each settles the `auto`s of an instance, or says why not."""

from collections.abc import Callable

from hipkiln.arches import Arch
from hipkiln.ops.attention.instance import AttentionInstance, Variant, Wishes
from hipkiln.ops.attention.pipelines import budget, warp_specialized

PIPELINES: dict[str, Callable[[Arch, Variant, Wishes], AttentionInstance]] = {
    "baseline": budget.resolve,
    "split_kv": budget.resolve,
    "warp_specialized": warp_specialized.resolve,
}
