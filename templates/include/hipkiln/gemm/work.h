// Which part of out = a b^T a workgroup computes.
#pragma once

#include "hipkiln/gemm/groups.h"
#include "hipkiln/tile/stored_float.h"
#include "hipkiln/tile/words.h"

namespace hipkiln::gemm {

// Waves take K, and block scales apply, a panel at a time.
inline constexpr int kPanel = HIPKILN_SCALE_BLOCK;

// The height of a band, in tiles. It is a multiple of the eight XCDs that take workgroups in turn.
inline constexpr u32 kBand = 32;

// The rows of a tensor that a tile takes. Past the end, the last one repeats.
struct Rows {
  u32 first, end;
  hipkiln_indices through = {};  // If it has data, row r stands for the one that it holds at r,
  u32 count = 0;                 // which is cut to this many.

  HIPKILN_INLINE u32 operator[](u32 i) const {
    const u32 row = least(first + i, end - 1);
    return through.data ? least<u32>(load_index(through, row), count - 1) : row;
  }

  HIPKILN_INLINE static Rows of_a(const Args& args, bool is_grouped, u32 first, u32 end) {
    return {first, end, is_grouped ? args.a_rows : hipkiln_indices{}, u32(args.a_count)};
  }
};

// One output tile, over one split of K. Of T steps, split z of S takes [z T / S, (z + 1) T / S).
// Tiles are numbered down the columns of a band, and band by band, so that those which run together
// share both operands in the cache.
struct Work {
  bool exists;  // A grid has room for any sizes of the groups, so its last tiles may be spare.
  u32 tile, split, group;
  Rows m, n;  // Those of a, and of b. Their ranges are also the output's rows and columns.
  u32 first_k, length_k;
  int steps;  // K tiles. The last may be partial.

  template <class Config>
  HIPKILN_INLINE static Work mine(const Args& args, u32 index = workgroup_index()) {
    // Divisions delay the first load, and the commonest calls need none.
    u32 tile = index, split = 0;
    u32 first = 0, end = ceil_div<u32>(args.k, Config::kTileK);
    if (const u32 splits = args.splits; Config::kSplits && splits > 1) {
      const u32 tiles = args.tiles_m * args.tiles_n, each = end / splits, rest = end % splits;
      split = tile / tiles;
      tile %= tiles;
      first = each * split + rest * split / splits;
      end = each * (split + 1) + rest * (split + 1) / splits;
    }
    Group group = {0, 0, u32(args.m), 0};
    u32 tiles_m = args.tiles_m;
    if constexpr (Config::kGrouped) {
      const u32 of_rows = tile / args.tiles_n;
      group = group_of_tile<Config::kTileM>(args, of_rows);
      tiles_m = group.tiles<Config::kTileM>();
      if (of_rows - group.first_tile >= tiles_m) return {.exists = false};
    }
    u32 in_band = tile - group.first_tile * args.tiles_n, top = group.begin;
    if (Config::kTileN >= kPanel && tiles_m > kBand) {  // Narrower tiles are for small products.
      const u32 above = in_band / args.tiles_n / kBand * kBand;
      in_band -= above * args.tiles_n;
      tiles_m = least(tiles_m - above, kBand);
      top += above * Config::kTileM;
    }
    u32 tile_n = in_band;
    if (tiles_m > 1) tile_n /= tiles_m;
    const u32 first_m = top + (in_band - tile_n * tiles_m) * Config::kTileM;
    const u32 first_k = first * Config::kTileK;
    return {.exists = true,
            .tile = tile,
            .split = split,
            .group = group.index,
            .m = Rows::of_a(args, Config::kGrouped, first_m, group.end),
            .n = {tile_n * Config::kTileN, u32(args.n)},
            .first_k = first_k,
            .length_k = least<u32>(end * Config::kTileK, args.k) - first_k,
            .steps = int(end - first)};
  }

  // This group's b, and its block scales.
  HIPKILN_INLINE hipkiln_matrix b(const Args& args) const {
    return own(args.b, args.b_group_stride);
  }
  HIPKILN_INLINE hipkiln_matrix b_scales(const Args& args) const {
    return own(args.b_block_scale, args.b_scale_group_stride);
  }

  HIPKILN_INLINE hipkiln_matrix own(hipkiln_matrix first, i64 group_stride) const {
    first.data += group * group_stride;
    return first;
  }
};

// Unlike __syncthreads, it lets copies into LDS stay in flight.
HIPKILN_INLINE void lds_barrier() {
  wait_for_lds();
  bare_barrier();
}

}  // namespace hipkiln::gemm
