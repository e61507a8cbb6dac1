// Which part of out = a b^T a workgroup computes.
#pragma once

#include "hipkiln/gemm/args.h"
#include "hipkiln/tile/words.h"

namespace hipkiln::gemm {

using Args = hipkiln_gemm_args;

// Waves take K, and block scales apply, a panel at a time.
inline constexpr int kPanel = HIPKILN_SCALE_BLOCK;

// One output tile, over one split of K. Neighbouring workgroups read the same rows of b.
struct Work {
  int tile;
  int split;
  int first_m, first_n, first_k;
  int length_k;
  int steps;  // K tiles. The last may be partial.

  template <class Config>
  HIPKILN_INLINE static Work mine(const Args& args) {
    const u32 tiles = args.tiles_m * args.tiles_n, splits = args.splits;
    const u32 tile = workgroup_index() % tiles, split = workgroup_index() / tiles;
    const u32 all_steps = ceil_div<u32>(args.k, Config::kTileK);
    // z * all_steps / splits, without overflow.
    const auto first_step = [&](u32 z) {
      return all_steps / splits * z + all_steps % splits * z / splits;
    };
    const u32 first = first_step(split), end = first_step(split + 1);
    const u32 first_k = first * Config::kTileK;
    return {.tile = int(tile),
            .split = int(split),
            .first_m = int(tile % args.tiles_m * Config::kTileM),
            .first_n = int(tile / args.tiles_m * Config::kTileN),
            .first_k = int(first_k),
            .length_k = int(least<u32>(end * Config::kTileK, args.k) - first_k),
            .steps = int(end - first)};
  }
};

// Unlike __syncthreads, it lets copies into LDS stay in flight.
HIPKILN_INLINE void lds_barrier() {
  wait_for_lds();
  bare_barrier();
}

}  // namespace hipkiln::gemm
