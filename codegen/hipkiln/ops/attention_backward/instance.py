"""A backward instance: what it computes, and how its passes are arranged.

attention_backward/tiles.h describes the passes.
"""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from hipkiln.arches import MatrixInstruction
from hipkiln.ops.attention.extras import WithExtras
from hipkiln.ops.attention.pipelines.wgmma import WARPGROUP_WAVES
from hipkiln.ops.base import Instance, resident_workgroups
from hipkiln.ops.layout import round_up


@dataclass(frozen=True)
class Variant(WithExtras):
    """The axes that decide which calls an instance serves, but for its number of passes."""

    dtype: str
    head_dim: int
    head_dim_v: int
    scores: str
    dropout: str
    loads: str
    pipeline: str

    @property
    def drops(self) -> bool:
        return self.dropout == "with"

    @property
    def notes(self) -> int:
        """How many words the passes read for each query. workspace.h lists them."""
        return 2 + 2 * self.drops + 2 * bool(self.mask_level)


class Requested(NamedTuple):
    """The axes that a pipeline resolves, as the matrix gives them. None is `auto`."""

    passes: int | None
    tile_q: int | None
    tile_kv: int | None


class Layout(NamedTuple):
    """Where one pair of tensors lies, in a pipeline that loads through registers."""

    held_slices: int  # How much of each own row stays in registers. See `OwnRows` in rows.h.
    row_pitch_bytes: int
    column_pitch_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One kernel. Its workgroups own keys and walk over queries, or the other way round."""

    owns_keys: bool
    own: int  # The rows that a workgroup owns,
    step: int  # and those that it walks over at once.
    parts: int = 1  # How many waves own the same rows.
    lds_bytes: int
    layouts: tuple[Layout, ...] = ()
    constants: tuple[tuple[str, int], ...] = ()  # The pipeline's own, by their names in C++.


@dataclass(frozen=True)
class BackwardInstance(Instance):
    op = "attention_backward"

    variant: Variant
    _: KW_ONLY
    key_pass: Pass
    query_pass: Pass | None  # Without one, the key pass is fused: it sums up dQ too.
    instruction: MatrixInstruction
    padded_head_dim: int
    padded_head_dim_v: int
    waves: int
    waves_per_eu: int
    speed: float  # Roughly, how busy its matrix unit is relative to `baseline`'s.

    @cached_property
    def name(self) -> str:
        v = self.variant
        words = [
            f"attn_bwd_{v.dtype}_d{v.head_dim}",
            v.head_dim_v != v.head_dim and f"v{v.head_dim_v}",
            v.scores != "plain" and v.scores,
            v.loads != "wide" and v.loads,
            v.drops and "dropout",
            *v.extra_words,
            v.pipeline,
            f"p{len(self.passes)}_q{self.key_pass.step}_kv{self.key_pass.own}",
            self.arch.name,
        ]
        return "_".join(word for word in words if word)

    @property
    def axes(self) -> dict[str, Any]:
        tile = {"q": self.key_pass.step, "kv": self.key_pass.own}
        return {**self.variant.axes, "passes": len(self.passes), "tile": tile}

    @property
    def passes(self) -> tuple[Pass, ...]:
        return (self.key_pass, self.query_pass) if self.query_pass else (self.key_pass,)

    @property
    def is_fused(self) -> bool:
        return not self.query_pass

    @property
    def kernels(self) -> tuple[str, ...]:
        others = ("prepare", "finish") if self.is_fused else ("queries", "prepare", "finish")
        return self.name, *(f"{self.name}_{each}" for each in others)

    @property
    def lds_bytes(self) -> int:
        return max(each.lds_bytes for each in self.passes)

    @property
    def uses_tensor_maps(self) -> bool:
        return self.variant.pipeline == "warp_specialized"

    @property
    def threads(self) -> int:
        """On Hopper, `waves_per_eu` counts warpgroups, including the one that loads."""
        waves = self.waves_per_eu * WARPGROUP_WAVES if self.uses_tensor_maps else self.waves
        return waves * self.arch.wave_size

    @property
    def launch_bound(self) -> int:
        return 1 if self.uses_tensor_maps else self.arch.launch_bound(self.waves, self.waves_per_eu)

    @property
    def workgroups_per_cu(self) -> int:
        if self.uses_tensor_maps:
            return 1
        lds_bytes = self.key_pass.lds_bytes
        return resident_workgroups(self.arch, lds_bytes, self.waves, self.waves_per_eu)

    @property
    def sum_dims(self) -> int:
        """The length of a row of a fused pass's fp32 sums of dQ, in the workspace."""
        return round_up(self.padded_head_dim, 64)

    @property
    def work(self) -> float:
        """About how long it takes for each score, in units that only rank instances."""
        v = self.variant
        products = 5.5 / 7 if self.is_fused else 1  # Five of seven, and the additions to dQ.
        features = 1 + 0.25 * (("plain", "computed", "general").index(v.scores) + v.drops)
        features += 0.1 * v.mask_level
        dims = self.padded_head_dim + self.padded_head_dim_v
        return round(dims * products * features * (8 if v.loads == "narrow" else 1) / self.speed, 1)
