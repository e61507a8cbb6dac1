// A warpgroup's 64 queries, as the first operand of the scores.
#pragma once

#include "hipkiln/attention/fp16_queries.h"
#include "hipkiln/attention/softmax.h"
#include "hipkiln/nvidia/barriers.h"

namespace hipkiln::attention {

// The first Config::kHeldSteps operands are in registers, where each multiply reads a third less of
// LDS. If all are, the next queries can load at once.
template <class Config, class Tile>
class WgmmaQueries {
  using T = Tiles<Config>;
  using Element = typename T::Element;
  static constexpr int kSteps = Config::kHeadDim / kWgmmaDepth<Element>, kHeld = Config::kHeldSteps;

 public:
  static constexpr Proxy kReads = kHeld < kSteps ? Proxy::kAsync : Proxy::kGeneric;

  // `warpgroup` counts those that share the tile. The softmax may have to undo a factor.
  HIPKILN_INLINE WgmmaQueries(Tile& tile, int warpgroup, Softmax<Config>& softmax)
      : tile_(tile), warpgroup_(warpgroup) {
    HIPKILN_UNROLL
    for (int s = 0; s < kHeld; ++s) held_[s] = tile.load_columns(s, T::first_row());
    if constexpr (!kSame<Element, typename Config::Query>) convert(softmax);
  }

  HIPKILN_INLINE void start_multiplies_by(const auto& keys, typename T::Scores& scores) const {
    // Four warpgroups have no registers in which to keep each descriptor, so they make them anew.
    constexpr bool kRemakes = kHeld < kSteps && Config::kWarpgroups > 3 && !T::kPartsByWarpgroup;
    const int own = kRemakes ? uniform(warpgroup_) : warpgroup_;
    start_multiplies<kSteps>(scores, [&](int s) {
      if (s < kHeld) return wgmma<Element, false>(scores.block, held_[s], keys.columns(s), s > 0);
      const u64 operand = tile_.columns(s, own * kWarpgroupRows);
      wgmma<Element, false>(scores.block, operand, keys.columns(s), s > 0);
    });
  }

 private:
  HIPKILN_INLINE void convert(Softmax<Config>& softmax) {
    const auto operand = [&](int s) {
      return s < kHeld ? held_[s] : tile_.load_columns(s, T::first_row());
    };
    const auto fp16 = Fp16Queries<Config>::template fitted_to<kSteps>(operand);
    HIPKILN_UNROLL
    for (int s = 0; s < kSteps; ++s) {
      if (s < kHeld) held_[s] = fp16.converted(operand(s));
      if (s >= kHeld) tile_.store_columns(s, T::first_row(), fp16.converted(operand(s)));
    }
    if (kHeld < kSteps) {
      async_proxy_fence();
      sync_warpgroup(warpgroup_);
    }
    HIPKILN_UNROLL
    for (int c = 0; c < T::kColumns; ++c) softmax.scale_scores(c, fp16.unit(c));
  }

  Tile& tile_;
  int warpgroup_;
  Words<4> held_[most(kHeld, 1)];
};

}  // namespace hipkiln::attention
