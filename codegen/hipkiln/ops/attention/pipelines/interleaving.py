"""The LDS and registers that `persistent` and `direct_k` share: see attention/interleaving.h."""

from dataclasses import dataclass, replace

from hipkiln.ops.attention.pipelines.fitting import FittedInstance
from hipkiln.ops.layout import CHUNK_BYTES, ceil_div, transposed_pitch_bytes

WAVE_ROWS = 32
# The shape of a SegmentedTile, in tile/segments.h.
_LINE_BYTES, _SEGMENT_ROWS, BAND_ROWS = 128, 8, 64


@dataclass(frozen=True)
class InterleavingInstance(FittedInstance):
    @property
    def copies(self) -> bool:
        """Whether tiles go straight to LDS. FP8 is widened or transposed in registers."""
        return (
            self.arch.direct_to_lds_bytes == CHUNK_BYTES
            and self.variant.kv_dtype != "fp8"
            and self.tile_kv % BAND_ROWS == 0
        )

    @property
    def has_regular_pages(self) -> bool:
        """Whether it uses `RegularPagedKv`. That would spill on gfx1250."""
        return self.variant.kv_layout == "paged" and self.arch.wave_size == 64

    @property
    def walks_back(self) -> bool:
        return self.variant.scores == "computed" and self.variant.masks != "any"

    @property
    def source_type(self) -> str:
        return "RegularPagedKv<Config>" if self.has_regular_pages else super().source_type

    @property
    def kv_type(self) -> str:
        mirrored = f"MirroredKv<Config, {self.source_type}>"
        return mirrored if self.walks_back else super().kv_type

    @property
    def score_rule_type(self) -> str:
        if self.variant.scores != "plain" or self.arch.wave_size != 64:
            return super().score_rule_type
        is_crowded = self.lists_routes and self.copies and self.padded_head_dim == 128
        return f"PlainScores<Config, {'RemadeMask' if is_crowded else 'BitMask'}<Config>>"

    @property
    def whole_rule_type(self) -> str:
        rule = super().whole_rule_type
        return f"MirroredScores<Config, {rule}>" if self.walks_back else rule

    @property
    def pairs_values(self) -> bool:
        """Whether V is a `TileOfRowPairs`."""
        return self.variant.dtype == "fp8" and self.arch.transposed_read_bytes == 8

    @property
    def value_bundle(self) -> int:
        return 2 if self.pairs_values else super().value_bundle

    @property
    def value_pitch_bytes(self) -> int:
        if not self.pairs_values:
            return super().value_pitch_bytes
        as_pairs = replace(self.instruction, element_bytes=2)
        return transposed_pitch_bytes(as_pairs, 2 * self.padded_head_dim_v)

    @property
    def value_tile_bytes(self) -> int:
        if not self.pairs_values:
            return super().value_tile_bytes
        return self.tile_kv // 2 * self.value_pitch_bytes

    @property
    def late_sums(self) -> int:
        """How many of a lane's weights it keeps, to add them up beside the output's products."""
        if self.variant.dtype != "fp8" or self.arch.wave_size != 64:
            return 0
        return max(16, self.instruction.depth // 2)  # Those of the last slice.

    @property
    def keys_in_lds(self) -> bool:
        return True

    @property
    def key_pad_bytes(self) -> int:
        """Four groups of lanes read a row's chunks side by side, and need twice the room of two."""
        return CHUNK_BYTES * self.arch.wave_size // self.instruction.rows // 2

    @property
    def value_pad_bytes(self) -> int:
        """What a transposing read takes from one row."""
        return self.instruction.rows * self.instruction.element_bytes

    @property
    def stage_bytes(self) -> int:
        """One K tile and one V tile."""
        if not self.copies:
            return self.keys_in_lds * self.tile_kv * self.key_pitch_bytes + self.value_tile_bytes

        def segments(head_dim: int, pad_bytes: int) -> int:
            count = ceil_div(2 * head_dim, _LINE_BYTES) * self.tile_kv // _SEGMENT_ROWS
            return count * (_SEGMENT_ROWS * _LINE_BYTES + pad_bytes)

        keys = segments(self.padded_head_dim, self.key_pad_bytes)
        return keys + segments(self.padded_head_dim_v, self.value_pad_bytes)

    def words(self, rows: int, columns: int, element_bytes: int | None = None) -> int:
        """A lane's registers for a tile that its wave holds."""
        size = element_bytes or self.instruction.element_bytes
        return rows * columns * size // 4 // self.arch.wave_size

    def prefetch_words(self, head_dim: int, bundle: int) -> int:
        """A lane's registers for a tile of K or V that is on its way to LDS."""
        loads = bundle * ceil_div(self.tile_kv // bundle * self._chunks(head_dim), self.threads)
        return 0 if self.copies else 4 * loads

    @property
    def interleaving_words(self) -> int:
        """The output, the queries, and two tiles of scores, one of them half rounded."""
        output = self.words(self.wave_rows, self.padded_head_dim_v, 4)
        scores = self.words(self.wave_rows, self.tile_kv, 4)
        rounded_sums = self.words(self.wave_rows, self.instruction.rows, 4)
        queries = self.words(self.wave_rows, self.padded_head_dim)
        rule = 16 * (self.variant.scores == "computed") + self.variant.extra_registers
        sums = rounded_sums * (self.variant.dtype == "fp8")
        return output + queries + scores * 7 // 4 + sums + rule
