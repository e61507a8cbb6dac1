// folded.h for tall tiles. The widened weights are the register operand of a warpgroup multiply.
// That reads the activations from LDS by itself, so further rows cost a wave no instructions. It
// also dictates which k a lane holds: two neighbours in every eight.
#pragma once

#include "hipkiln/gemm/self_loaded.h"
#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln::gemm {

template <class Config>
struct FoldedWarpgroupProducts : WidenedProducts<Config, true> {
  using Widened = WidenedProducts<Config, true>;
  using Mma = typename Config::Mma;
  using Scales = SelfLoadedFactors<Config, true>;
  static constexpr Proxy kReads = Proxy::kEither;
  static_assert(Config::kWavesM * Config::kWavesK == 1 && Config::kWavesN % kWarpgroupWaves == 0);

  HIPKILN_INLINE void add(const Stage<Config>& stage, const Scales& scales) {
    if (!scales.fold) return Widened::add(stage, scales);
    this->with_row_blocks(scales, [&]<int RowBlocks>() {
      HIPKILN_UNROLL
      for (int panel = 0; panel < Widened::kPanels; ++panel) {
        if (scales.has(panel)) add_panel<RowBlocks>(stage, scales, panel);
      }
    });
  }

 private:
  static constexpr int kColumns = Widened::Sums::kColumns, kBlocks = kPanel / kMxBlock;
  static constexpr int kBlockBytes = bytes_of<typename Config::B::Element>(kMxBlock);
  using Element = typename Config::A::Element;
  using Activations = SwizzledTile<Config::kTileM, Config::kTileK, Element>;
  using OfColumns = Words<4>[kColumns];

  // Each block is widened during the multiplies of the one before.
  template <int RowBlocks>
  HIPKILN_INLINE void add_panel(const Stage<Config>& stage, const Scales& scales, int panel) {
    const auto& a = reinterpret_cast<const Activations&>(stage.a);
    OfColumns factors, pairs;
    Words<kBlockBytes / 4> stored[kColumns];
    for_each_column([&](int j, u32 n) { factors[j] = scales.factors(n + Mma::line(), panel); });
    const auto read = [&](int block) {
      for_each_column([&](int j, u32 n) {
        stored[j] = gather<kBlockBytes / 4>(0, [&](int c) {
          return stage.b.template read<Chunk>(n, Mma::line(), block * kBlockBytes, c * kChunkBytes);
        });
      });
    };
    read(panel * kBlocks);
    HIPKILN_UNROLL
    for (int i = 0; i < kBlocks; ++i) {
      const int block = panel * kBlocks + i;
      for_each_column([&](int j, u32) {
        pairs[j] = gather<4>(0, [&](int eight) {
          return opaque(Factors<Config>::pair(stored[j], eight, Mma::group(), factors[j][i]));
        });
      });
      if (i + 1 < kBlocks) read(block + 1);
      start_multiplies<2>(this->sums, [&](int half) {
        multiply<RowBlocks>(pairs, half, a.columns(2 * block + half));
      });
      wait_for_multiplies<1>(this->sums);
    }
    wait_for_multiplies<0>(this->sums);
  }

  template <class Visit>
  HIPKILN_INLINE void for_each_column(Visit visit) const {
    HIPKILN_UNROLL
    for (int j = 0; j < kColumns; ++j) visit(j, this->first_n + j * Mma::kLines);
  }

  // One instruction takes two of the wave's blocks of columns, and half of an MX block.
  template <int RowBlocks>
  HIPKILN_INLINE void multiply(const OfColumns& pairs, int half, u64 activations) {
    HIPKILN_UNROLL
    for (int j = 0; j < kColumns; j += 2) {
      const auto weights = gather<4>(0, [&](int i) { return pairs[j + i % 2][2 * half + i / 2]; });
      Floats<2> d[RowBlocks][2];
      HIPKILN_UNROLL
      for (int i = 0; i < 2 * RowBlocks; ++i) d[i / 2][i % 2] = this->sums.block[i / 2][j + i % 2];
      wgmma<Element, false>(d, weights, activations, true);
      HIPKILN_UNROLL
      for (int i = 0; i < 2 * RowBlocks; ++i) this->sums.block[i / 2][j + i % 2] = d[i / 2][i % 2];
    }
  }
};

}  // namespace hipkiln::gemm
