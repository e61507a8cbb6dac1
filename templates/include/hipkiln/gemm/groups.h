// Finds a workgroup's group from the ends on the device. Groups take their tiles of rows in order,
// and an empty one has none. Whatever the ends hold, each row found lies within the output.
#pragma once

#include "hipkiln/gemm/args.h"

namespace hipkiln::gemm {

using Args = hipkiln_gemm_args;

HIPKILN_INLINE int load_index(const hipkiln_indices& indices, u32 i) {
  return load_global<int>(indices.data + i * indices.stride);
}

struct Group {
  u32 index, begin, end;
  u32 first_tile;  // Among the tiles of rows of all groups.

  template <u32 TileM>
  HIPKILN_INLINE u32 tiles() const {
    return ceil_div(most(begin, end) - begin, TileM);
  }
};

// The sum of a value over the lanes before this one, and over all the lanes.
struct LaneSums {
  u32 before, total;
};

template <int Step = 1>
HIPKILN_INLINE LaneSums sum_lanes(LaneSums sums) {
  if constexpr (Step == arch::kWaveSize) {
    return sums;
  } else {
    const u32 other = exchange<Step>(sums.total);
    const u32 before = sums.before + (lane_index() & Step ? other : 0);
    return sum_lanes<2 * Step>({before, sums.total + other});
  }
}

// The group that has that tile of rows, or an empty one. Each wave searches by itself, and each of
// its lanes looks at a few groups, so that one round of loads is usually enough.
template <u32 TileM>
HIPKILN_INLINE Group group_of_tile(const Args& args, u32 tile) {
  constexpr u32 kEach = 4;
  if (!args.group_ends.data) return {0, 0, u32(args.m), 0};
  _Pragma("unroll 1")
  for (u32 first = 0, passed = 0; first < args.groups; first += kEach * arch::kWaveSize) {
    const u32 own = first + lane_index() * kEach;
    u32 bounds[kEach + 1];
    HIPKILN_UNROLL
    for (u32 i = 0; i <= kEach; ++i) {
      const int end = load_index(args.group_ends, least<u32>(most(own + i, 1u), args.groups) - 1);
      bounds[i] = own + i == 0 ? 0 : least(most(end, 0), args.m);
    }
    const auto tiles = [&](u32 i) { return Group{0, bounds[i], bounds[i + 1]}.tiles<TileM>(); };
    u32 count = 0;
    HIPKILN_UNROLL
    for (u32 i = 0; i < kEach; ++i) count += tiles(i);
    const LaneSums sums = sum_lanes({0, count});
    u32 start = passed + sums.before;
    passed += uniform(sums.total);
    if (passed <= tile) continue;

    // It is the last group that starts by that tile.
    const int lane = count_lanes(start <= tile) - 1;
    Group last = {own, bounds[0], bounds[1], start};
    HIPKILN_UNROLL
    for (u32 i = 1; i < kEach; ++i) {
      start += tiles(i - 1);
      if (start <= tile) last = {own + i, bounds[i], bounds[i + 1], start};
    }
    return {from_lane(last.index, lane), from_lane(last.begin, lane), from_lane(last.end, lane),
            from_lane(last.first_tile, lane)};
  }
  return {};
}

// For one thread. A row past the last end gives the count of groups.
HIPKILN_INLINE u32 group_of_row(const Args& args, int row) {
  u32 low = 0, high = args.group_ends.data ? args.groups : 0;
  _Pragma("unroll 1")
  while (low < high) {
    const u32 middle = (low + high) / 2;
    const bool is_later = load_index(args.group_ends, middle) <= row;
    low = is_later ? middle + 1 : low;
    high = is_later ? high : middle;
  }
  return low;
}

}  // namespace hipkiln::gemm
