// A shorter way for MXFP4 weights and bf16 activations in warp_specialized.h. While bf16 holds
// every scaled weight of a window exactly, the scales are folded into the widening, and products
// go straight to the sums. Any other window takes the way of widened.h.
#pragma once

#include "hipkiln/gemm/self_loaded.h"
#include "hipkiln/nvidia/folding.h"

namespace hipkiln::gemm {

template <int Height, int Width>
struct FactorTable {
  static constexpr u32 kRows = Height, kColumns = Width;

  alignas(16) u32 factors[Height][Width + 4];  // Padded against bank conflicts.

  HIPKILN_INLINE void store(u32 row, u32 column, int, u32 bits) {
    store_lds(&factors[row][column], fp4_factors(bits));
  }
};

// With Together, all the waves take the same way.
template <class Config, bool Together = false>
struct FoldedScales : SelfLoadedScales<Config, FactorTable> {
  using FoldedScales::SelfLoadedScales::SelfLoadedScales;
  using FoldedScales::SelfLoadedScales::has;

  bool fold;  // In this window.

  HIPKILN_INLINE const FoldedScales& at(int step, const NothingInStage&) {
    if (this->starts_window(step)) {
      const bool vote = this->b_.all_fetched([](u32 bits) { return can_fold(bits); });
      fold = Together ? sync_threads_and<Config::kThreads>(vote) : this->sync_readers_and(vote);
    }
    if (this->publish(step)) this->sync_readers();
    return *this;
  }

  // Of each block of the panel.
  HIPKILN_INLINE Words<4> factors(u32 n, u32 panel) const {
    return load_lds<Words<4>>(&this->lds_.b.factors[n][this->column(panel)]);
  }

  HIPKILN_INLINE float of(u32 n, u32 panel, int block) const {
    const u32 factors = load_lds<u32>(&this->lds_.b.factors[n][this->column(panel) + block]);
    return float_from(HIPKILN_KIND_E8M0, scale_in(factors));
  }
};

template <class Config>
struct FoldedProducts : WidenedProducts<Config> {
  using Widened = WidenedProducts<Config>;
  using Mma = typename Config::Mma;
  using Scales = FoldedScales<Config>;
  static constexpr int kColumns = Widened::Sums::kColumns;

  HIPKILN_INLINE void add(const Stage<Config>& stage, const Scales& scales) {
    if (!scales.fold) return Widened::add(stage, scales);
    this->for_each_panel(scales, [&]<int RowBlocks>(u32 panel) {
      Words<4> weights[kColumns], factors[kColumns];  // A word for each block.
      HIPKILN_UNROLL
      for (int j = 0; j < kColumns; ++j) {
        const u32 n = this->first_n + j * Mma::kLines;
        weights[j] = read_panel(stage.b, n, panel);
        factors[j] = scales.factors(n + Mma::line(), panel);
      }
      HIPKILN_UNROLL
      for (int block = 0; block < kPanel / kMxBlock; ++block) {
        if (block == 2 && !scales.has(panel, block)) break;  // More tests would split up the code.
        Words<4> b[kColumns];
        HIPKILN_UNROLL
        for (int j = 0; j < kColumns; ++j) {
          b[j] = widen_scaled_fp4(weights[j][block], factors[j][block]);
        }
        HIPKILN_UNROLL
        for (int i = 0; i < RowBlocks; ++i) {
          const u32 k = panel * kPanel + block * kMxBlock;
          Mma::accumulate(this->sums.block[i], this->read_a(stage, i, k), b);
        }
      }
    });
  }

 private:
  using TileB = typename Stage<Config>::B;

  HIPKILN_INLINE static Words<4> read_panel(const TileB& b, u32 first_row, u32 panel) {
    const u32 row = lane_index() % Mma::kLines, start = panel * TileB::kPanelBytes;
    const u32 in_line = start % TileB::kLineBytes + lane_index() / Mma::kLines * kChunkBytes;
    return load_matrices(b.line(first_row + row, start) + TileB::swizzled(row, in_line));
  }
};

}  // namespace hipkiln::gemm
