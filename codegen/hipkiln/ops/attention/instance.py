"""An attention instance: what it computes, how it is arranged, and what that costs."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from hipkiln.arches import MatrixInstruction
from hipkiln.ops.attention.extras import WithExtras
from hipkiln.ops.base import Instance
from hipkiln.ops.layout import round_up

# Both products' depths and V's column blocks are padded to at least this.
_MIN_PADDING = 16


def stretch_keys(tile_kv: int) -> int:
    """The keys in a stretch of the invariant order: 16 steps or more, as it costs about two."""
    return round_up(max(16 * tile_kv, 1024), tile_kv)


@dataclass(frozen=True)
class Variant(WithExtras):
    """The axes that decide which calls an instance serves.

    What the manual calls a variant, a user's own rule, is only its field `definition`.
    """

    dtype: str
    kv_dtype: str
    head_dim: int
    head_dim_v: int
    kv_layout: str
    scores: str
    loads: str
    pipeline: str
    dropout: str = "without"

    @property
    def drops(self) -> bool:
        return self.dropout == "with"

    @property
    def splits_keys(self) -> bool:
        return self.pipeline == "split_kv"


class Alternatives(NamedTuple):
    """The axes whose better value only timing on a GPU can tell."""

    instruction: str = "largest"
    priority: str = "loads"
    kv_loads: str = "cached"

    @property
    def unusual(self) -> list[str]:
        """The values that are not the defaults."""
        return [own for own, usual in zip(self, _USUAL, strict=True) if own != usual]


_USUAL = Alternatives()


@dataclass(frozen=True)
class Requested:
    """The axes that decide only its speed, as the matrix gives them. None is `auto`."""

    tile_q: int | None
    tile_kv: int | None
    waves: int | None
    waves_per_eu: int | None
    alternatives: Alternatives = _USUAL


@dataclass(frozen=True)
class AttentionInstance(Instance):
    """Each pipeline's subclass, in pipelines/, adds its LDS, registers and workgroups on a CU."""

    op = "attention"
    persistent: ClassVar[bool] = False  # A workgroup takes tiles until none is left.
    speed: ClassVar[float] = 1  # Roughly, beside `baseline` on the same tile. It ranks instances.
    tile_orders: ClassVar[tuple[str, ...]] = ("linear",)  # Those it can have; `auto` is the first.

    variant: Variant
    _: KW_ONLY
    tile_q: int
    tile_kv: int
    waves: int
    waves_per_eu: int
    # These follow from the fields above: see pipelines/.
    instruction: MatrixInstruction
    waves_v: int = 1  # How many waves take the same queries, each with part of V's columns.
    queries_in_lds: bool = False
    tile_order: str = "linear"
    alternatives: Alternatives = _USUAL

    @cached_property
    def name(self) -> str:
        v = self.variant
        words = [
            "attn",
            v.dtype,
            v.kv_dtype != v.dtype and f"kv{v.kv_dtype}",
            f"d{v.head_dim}",
            v.head_dim_v != v.head_dim and f"v{v.head_dim_v}",
            v.kv_layout != "dense" and v.kv_layout,
            v.scores != "plain" and v.scores,
            v.loads != "wide" and v.loads,
            v.drops and "dropout",
            *v.extra_words,
            v.pipeline,
            f"q{self.tile_q}_kv{self.tile_kv}_w{self.waves}_eu{self.waves_per_eu}",
            self.tile_order != self.tile_orders[0] and self.tile_order,
            *self.alternatives.unusual,
            self.arch.name,
        ]
        return "_".join(word for word in words if word)

    @property
    def axes(self) -> dict[str, Any]:
        return {
            **self.variant.axes,
            "tile": {"q": self.tile_q, "kv": self.tile_kv},
            "waves": self.waves,
            "waves_per_eu": self.waves_per_eu,
            "tile_order": self.tile_order,
            **self.alternatives._asdict(),
        }

    @property
    def shares_keys(self) -> bool:
        """Whether it has the order of attention/shares.h, which is split_kv's only one."""
        return self.variant.splits_keys or self.tile_order == "even"

    @property
    def is_invariant(self) -> bool:
        """Whether it serves `batch_invariant`, as attention/stretches.h describes."""
        return self.tile_order == "invariant"

    @property
    def rounds_as_written(self) -> bool:
        return self.is_invariant

    @property
    def stretch_keys(self) -> int:
        return stretch_keys(self.tile_kv)

    @property
    def carry_bytes(self) -> int:
        """A tile's fp32 output, and each thread's maximum and sum for each of its rows."""
        totals = self.waves * self.arch.wave_size * self.wave_rows // self.instruction.rows
        return 4 * (self.tile_q * self.padded_head_dim_v + 2 * totals)

    @property
    def dies(self) -> int:
        """The dies that `XcdTiles` deals tiles to, or 0 if it has another order.

        A persistent grid in the linear order takes it with one die, to even out its work.
        """
        if self.tile_order == "xcd":
            return self.arch.xcds
        return int(self.persistent and not self.shares_keys and not self.is_invariant)

    @property
    def has_prelude(self) -> bool:
        """Whether a kernel runs first, for its masks or its variant. See attention/prelude.h."""
        return self.variant.has_extras

    @property
    def lists_routes(self) -> bool:
        """Whether it skips the tiles that a mask hides. See attention/route.h."""
        return self.variant.masks == "any" and not self.shares_keys

    @property
    def gathers(self) -> bool:
        """Whether it serves `key_indices`. See attention/gather.h."""
        return (
            self.variant.masks == "any" and self.shares_keys and self.variant.kv_layout == "paged"
        )

    @property
    def walks_back(self) -> bool:
        """Whether it takes the last tile first, as attention/steps.h explains."""
        return False

    @property
    def own_speed(self) -> float:
        """`speed`, unless its pipeline has a better figure for this instance."""
        return self.speed

    @property
    def ranked_speed(self) -> float:
        """The dispatcher's figure. It is halved, so that an unusual alternative seldom wins."""
        return self.own_speed / 2 if self.alternatives.unusual else self.own_speed

    @property
    def has_merge(self) -> bool:
        """Whether it can split the keys over workgroups, which takes a second kernel."""
        return self.shares_keys or self.is_invariant

    @property
    def kernels(self) -> tuple[str, ...]:
        others = {"merge": self.has_merge, "prelude": self.has_prelude, "gather": self.gathers}
        return self.name, *(f"{self.name}_{each}" for each, exists in others.items() if exists)

    @property
    def threads(self) -> int:
        return self.waves * self.arch.wave_size

    @property
    def launch_bound(self) -> int:
        return self.arch.launch_bound(self.waves, self.waves_per_eu)

    @property
    def uses_tensor_maps(self) -> bool:
        return False

    @property
    def wave_rows(self) -> int:
        return self.tile_q * self.waves_v // self.waves

    @property
    def padded_head_dim(self) -> int:
        return round_up(self.variant.head_dim, max(self.instruction.depth, _MIN_PADDING))

    @property
    def padded_head_dim_v(self) -> int:
        block = max(self.instruction.rows, _MIN_PADDING)
        return round_up(self.variant.head_dim_v, block * self.waves_v)

    # The C++ types of its parts, for the templates.

    @property
    def order_type(self) -> str:
        if self.is_invariant:
            return "InvariantOrder<Config>"
        if self.shares_keys:
            order = "EvenShares<Config>"
        else:
            order = f"XcdTiles<Config, {self.dies}>" if self.dies else "QueryTiles<Config>"
            order = f"SplitTiles<Config, {order}>" if self.has_merge else order
        return f"Spanned<{order}>" if self.variant.mask_level else order

    @property
    def source_type(self) -> str:
        return f"{self.variant.kv_layout.capitalize()}Kv<Config>"

    @property
    def kv_type(self) -> str:
        return f"ListedKv<Config, {self.source_type}>" if self.lists_routes else self.source_type

    @property
    def matrix_dtype(self) -> str:
        return self.variant.dtype

    @property
    def score_rule_type(self) -> str:
        return f"{self.variant.scores.capitalize()}Scores<Config>"

    @property
    def whole_rule_type(self) -> str:
        """The score rule, inside all that adds to it."""
        rule, v = self.score_rule_type, self.variant
        if v.definition:
            rule = f"variant::VariedScores<Config, {rule}, variant::Own>"
        if v.drops:
            rule = f"WithDropout<Config, {rule}>"
        return f"MaskedScores<Config, {rule}>" if v.masks == "any" else rule
