// A shorter way for MXFP4 weights and bf16 activations in warp_specialized.h. While bf16 holds
// every scaled weight of a window exactly, the scales are folded into the widening, and products
// go straight to the sums. Any other window takes the way of widened.h.
#pragma once

#include "hipkiln/gemm/stage_scales.h"
#include "hipkiln/gemm/widened.h"
#include "hipkiln/nvidia/folding.h"

namespace hipkiln::gemm {

template <int Height, int Width>
struct FactorTable : FloatTable<Height, Width> {
  HIPKILN_INLINE void store(u32 row, u32 column, int, u32 bits) {
    store_lds(&this->scale[row][column], fp4_factors(bits));
  }
};

template <class Config>
struct FoldedScales : WeightScales<Config, FactorTable> {
  using InStage = NothingInStage;
  using FoldedScales::WeightScales::WeightScales;

  bool fold;  // In this window.

  HIPKILN_INLINE const FoldedScales& at(int step, const InStage&) {
    if (this->starts_window(step)) {
      const bool own = this->b_.all_fetched([](u32 bits) { return can_fold(bits); });
      fold = sync_threads_and<Config::kThreads>(own);
    }
    if (this->publish(step)) sync_threads<Config::kThreads>();
    return *this;
  }

  HIPKILN_INLINE u32 factors(u32 n, u32 panel, int block) const {
    return bit_cast<u32>(FoldedScales::WeightScales::of(n, panel, block));
  }

  HIPKILN_INLINE float of(u32 n, u32 panel, int block) const {
    return float_from(HIPKILN_KIND_E8M0, scale_in(factors(n, panel, block)));
  }
};

template <class Config>
struct FoldedProducts : WidenedProducts<Config> {
  using Widened = WidenedProducts<Config>;
  using Mma = typename Config::Mma;
  using Sums = typename Widened::Sums;

  HIPKILN_INLINE void add(const Stage<Config>& stage, const FoldedScales<Config>& scales) {
    if (!scales.fold) return Widened::add(stage, scales);
    this->template for_each_block<kPanel / kMxBlock>(scales, [&](u32 panel, int block) {
      const u32 k = panel * kPanel + block * kMxBlock;
      Words<4> b[Sums::kColumns];
      HIPKILN_UNROLL
      for (int j = 0; j < Sums::kColumns; ++j) {
        const u32 n = this->first_n + j * Mma::kLines;
        b[j] = widen_scaled_fp4(this->read(stage.b, n, Mma::line(), k)[0],
                                scales.factors(n + Mma::line(), panel, block));
      }
      HIPKILN_UNROLL
      for (int i = 0; i < Sums::kRowBlocks; ++i) {
        Mma::accumulate(this->sums.block[i], in_folded_order(this->read_a(stage, i, k)), b);
      }
    });
  }
};

}  // namespace hipkiln::gemm
