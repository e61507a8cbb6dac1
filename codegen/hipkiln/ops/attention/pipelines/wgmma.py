"""What Hopper's pipelines of warpgroups have in common."""

from dataclasses import dataclass

from hipkiln.arches import Arch
from hipkiln.ops.attention.instance import AttentionInstance
from hipkiln.ops.base import DTYPE_BYTES, Unworkable
from hipkiln.ops.layout import round_up

WARPGROUP_WAVES = 4
BARRIER_BYTES = 1024  # The barriers and the queue of tiles, and padding to the tiles' alignment.

_PANEL_BYTES = 128


def require_wgmma(arch: Arch, pipeline: str) -> None:
    if not arch.has_warpgroup_multiply:
        raise Unworkable(f"{arch} has no warpgroup multiply (wgmma), which {pipeline} needs")


def tile_bytes(rows: int, columns: int, dtype: str) -> int:
    """The size of a SwizzledTile, whose rows are padded to whole panels."""
    return rows * round_up(columns * DTYPE_BYTES[dtype], _PANEL_BYTES)


@dataclass(frozen=True)
class WgmmaInstance(AttentionInstance):
    """A workgroup has a CU to itself, and as many warpgroups as `waves_per_eu` says."""

    persistent = True

    @property
    def matrix_dtype(self) -> str:
        """See attention/fp16_queries.h. Only plain scores can leave its factor to the softmax."""
        v = self.variant
        is_plain = v.scores == "plain" and not v.definition
        return "fp16" if is_plain and (v.dtype, v.kv_dtype) == ("bf16", "fp8") else v.dtype

    @property
    def uses_tensor_maps(self) -> bool:
        return True

    @property
    def threads(self) -> int:
        return self.waves_per_eu * WARPGROUP_WAVES * self.arch.wave_size

    @property
    def launch_bound(self) -> int:
        return 1

    @property
    def workgroups_per_cu(self) -> int:
        return 1
