// The fifth product of Hopper's pipeline: dQ = dS K, for a step's queries.
//
// It sums over both warpgroups' keys, so dS goes through a ring in LDS. Each warpgroup takes a
// block of 64 by 64 results, and each wave has the copy engine add its part to the workspace.
#pragma once

#include "hipkiln/attention/wgmma_products.h"
#include "hipkiln/attention_backward/workspace.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln::attention::backward {

// Each wave's part is in one piece, which it writes without bank conflicts.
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

  HIPKILN_INLINE WgmmaDq(const Args& args, const Work<Pass>& work, Tiles& tiles, Barriers& barriers)
      : tiles_(tiles),
        writing_(tiles.gradients, barriers),
        reading_(tiles.gradients, barriers),
        records_(args, work.sequence.index) {}

  HIPKILN_INLINE void share(const Weights<First<Pass>>& gradients) {
    writing_.fill([&](Gradients& tile, Mbarrier& written) {
      HIPKILN_UNROLL
      for (int s = 0; s < gradients.kSteps; ++s) {
        tile.store_columns(s, wave_ * kWaveRows, gradients.step[s]);
      }
      async_proxy_fence();
      __syncwarp();
      if (is_elected()) written.arrive();
    });
  }

  // For the earliest step that was shared and has not been added.
  HIPKILN_INLINE void start(Sums& sums, const auto& keys) {
    const Gradients& gradients = reading_.acquire();
    start_multiplies<Pass::kOwn / kWgmmaDepth<Element>>(sums, [&](int s) {
      wgmma<Element, true, true>(sums.block, gradients.rows(s, first_query()),
                                 keys.rows(s, first_dim()), s > 0);
    });
  }

  // Pending batches of multiplies have started since.
  template <int Pending>
  HIPKILN_INLINE void add(Sums& sums, Step step) {
    float* const part = tiles_.parts[wave_];
    if (is_elected()) wait_for_bulk_reads();
    __syncwarp();
    wait_for_multiplies<Pending>(sums);
    reading_.release();
    HIPKILN_UNROLL
    for (int b = 0; b < Sums::kRowBlocks; ++b) {
      HIPKILN_UNROLL
      for (int c = 0; c < Sums::kColumns; ++c) {
        store_lds(part + Pass::Sums::place(c * Mma::kLines, b * Mma::kLines) + 2 * lane_index(),
                  sums.block[b][c]);
      }
    }
    async_proxy_fence();
    __syncwarp();
    const u32 row = first_query() + wave_ % kWarpgroupWaves * kWaveRows;
    float* const target = records_.sums(records_.tile(step.head, step.first));
    if (is_elected()) add_bulk(target + Pass::Sums::place(row, first_dim()), part, sizeof(tiles_.parts[0]));
  }

  // LDS must outlast the copies.
  HIPKILN_INLINE void finish() {
    if (is_elected()) wait_for_bulk_reads();
  }

 private:
  HIPKILN_INLINE u32 first_query() const { return kByQueries ? wave_ / kWarpgroupWaves * kSide : 0; }
  HIPKILN_INLINE u32 first_dim() const { return kByQueries ? 0 : wave_ / kWarpgroupWaves * kSide; }

  Tiles& tiles_;
  Ring<Gradients, kStages, Proxy::kAsync, Proxy::kAsync> writing_, reading_;  // `share` fences.
  QueryRecords<Pass> records_;
  u32 wave_ = uniform(wave_index());
};

// In its place, where a query pass finds dQ.
struct NoWgmmaDq {
  struct Sums {};
  struct Tiles {};
  struct Barriers {
    HIPKILN_INLINE void init() {}
  };

  HIPKILN_INLINE NoWgmmaDq(const auto&...) {}
  HIPKILN_INLINE void share(const auto&) {}
  HIPKILN_INLINE void start(Sums&, const auto&) {}
  template <int Pending>
  HIPKILN_INLINE void add(Sums&, Step) {}
};

}  // namespace hipkiln::attention::backward
