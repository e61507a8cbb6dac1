// The fifth product of Hopper's pipeline: dQ = dS K, for a step's queries.
//
// It sums over both warpgroups' keys, so dS goes through a ring in LDS. Each warpgroup takes a
// block of 64 by 64 results, and each wave has the copy engine add its part to the workspace.
#pragma once

#include "hipkiln/attention/wgmma_products.h"
#include "hipkiln/attention_backward/workspace.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln::attention::backward {

// The layout of dQ's sums in the workspace. Each wave's part is in one piece, which it can write to
// LDS without bank conflicts.
template <int Dims>
struct SumsByWave {
  static constexpr int kDims = ceil_div(Dims, 64) * 64;

  HIPKILN_INLINE static constexpr u32 place(u32 row, u32 dim) {
    return row / 16 * 16 * kDims + dim / 8 * 128 + row % 16 * 8 + dim % 8;
  }
};

template <class Pass>
class WgmmaDq {
  using Mma = typename Pass::Mma;
  using Element = typename Mma::Element;
  using Gradients = SwizzledTile<Pass::kOwn, Pass::kStep, Element>;
  static constexpr int kSide = kWarpgroupRows, kWaveRows = kSide / kWarpgroupWaves, kStages = 2;
  static constexpr bool kByQueries = Pass::kStep > kSide;
  static_assert(Pass::kStep * Pass::Sums::kDims == 2 * kSide * kSide);

 public:
  using Sums = Accumulators<Mma, kSide, kWaveRows>;

  struct Tiles {
    Gradients gradients[kStages];
    float parts[Pass::kWaves][kWaveRows * kSide];
  };

  struct Barriers : RingBarriers<kStages> {
    HIPKILN_INLINE void init() { RingBarriers<kStages>::init(Pass::kWaves, Pass::kWaves); }
  };

  HIPKILN_INLINE WgmmaDq(const Args& args, Tiles& tiles, Barriers& barriers)
      : args_(args),
        tiles_(tiles),
        writing_(tiles.gradients, barriers),
        reading_(tiles.gradients, barriers) {}

  // Starts the product of the earliest step that has shared its gradients and is not yet summed up.
  HIPKILN_INLINE void start(Sums& sums, const auto& all_keys) {
    const auto& gradients = reading_.acquire().from(0, first_query());
    const auto& keys = all_keys.from(0, first_dim());
    start_multiplies<Pass::kOwn / kWgmmaDepth<Element>>(sums, [&](int s) {
      wgmma<Element, true, true>(sums.block, gradients.rows(s), keys.rows(s), s > 0);
    });
  }

  // Shares a step's gradients. Its one fence also serves what `meanwhile` writes.
  HIPKILN_INLINE void share(const Weights<First<Pass>>& gradients, auto meanwhile) {
    writing_.fill([&](Gradients& tile, Mbarrier& written) HIPKILN_INLINE_LAMBDA {
      auto& own = tile.from(wave_ * kWaveRows, 0);
      HIPKILN_UNROLL
      for (int s = 0; s < gradients.kSteps; ++s) own.store_columns(s, 0, gradients.step[s]);
      meanwhile();
      publish();
      if (is_elected()) written.arrive();
    });
  }

  // Waits for the sums and writes them to LDS. Pending is how many batches of multiplies have
  // started since theirs. `publish` and `add` must follow.
  template <int Pending>
  HIPKILN_INLINE void write(Sums& sums) {
    wait_for_bulk_reads();
    __syncwarp();
    wait_for_multiplies<Pending>(sums);
    reading_.release();
    HIPKILN_UNROLL
    for (int b = 0; b < Sums::kRowBlocks; ++b) {
      HIPKILN_UNROLL
      for (int c = 0; c < Sums::kColumns; ++c) {
        const u32 place = Pass::Sums::place(c * Mma::kLines, b * Mma::kLines);
        store_lds(tiles_.parts[wave_] + place + 2 * lane_index(), sums.block[b][c]);
      }
    }
  }

  HIPKILN_INLINE static void publish() {
    async_proxy_fence();
    __syncwarp();
  }

  HIPKILN_INLINE void add(u32 tile) const {
    const u32 row = first_query() + wave_ % kWarpgroupWaves * kWaveRows;
    float* const own = sums_of<Pass>(args_.sums, tile) + Pass::Sums::place(row, first_dim());
    if (is_elected()) add_bulk(own, tiles_.parts[wave_], sizeof(tiles_.parts[0]));
  }

  // For the last step. The kernel must then `wait_for_bulk_reads`, before it gives up LDS.
  HIPKILN_INLINE void finish(const auto& keys, u32 tile) {
    Sums sums;
    start(sums, keys);
    write<0>(sums);
    publish();
    add(tile);
  }

 private:
  HIPKILN_INLINE u32 first_query() const {
    return kByQueries ? wave_ / kWarpgroupWaves * kSide : 0;
  }
  HIPKILN_INLINE u32 first_dim() const { return kByQueries ? 0 : wave_ / kWarpgroupWaves * kSide; }

  const Args& args_;
  Tiles& tiles_;
  Ring<Gradients, kStages, Proxy::kAsync, Proxy::kAsync> writing_, reading_;  // `share` fences.
  u32 wave_ = uniform(wave_index());
};

// Stands in for WgmmaDq where a query pass computes dQ.
struct NoWgmmaDq {
  struct Sums {};
  struct Tiles {};
  struct Barriers {
    HIPKILN_INLINE void init() {}
  };

  HIPKILN_INLINE NoWgmmaDq(const auto&...) {}
  HIPKILN_INLINE void start(const auto&...) {}
  HIPKILN_INLINE void share(const auto&...) {}
  template <int Pending>
  HIPKILN_INLINE void write(Sums&) {}
  HIPKILN_INLINE void add(u32) {}
  HIPKILN_INLINE void finish(const auto&...) {}
};

}  // namespace hipkiln::attention::backward
