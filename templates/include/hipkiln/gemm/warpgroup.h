// The face of WaveProducts, on Hopper's warpgroup multiply. That reads its operands from LDS and is
// several times as fast as mma.sync, which widens FP8 to fp16 first. Its sums are short of bits,
// so each panel's is added to the wave's in fp32, whatever the scales.
#pragma once

#include "hipkiln/gemm/products.h"
#include "hipkiln/nvidia/wgmma_fp8.h"

namespace hipkiln::gemm {

template <class Config>
struct WarpgroupProducts : WavePart<Config> {
  using Part = WavePart<Config>;
  using Mma = typename Config::Mma;
  static_assert(Config::A::kLineBytes == kPanel && Config::A::kSwizzleStep == 2);

  HIPKILN_INLINE u32 first_m(int i) const {
    return group_m(i) + (this->wave_m % kWaves * 2 + i % 2) * Mma::kLines;
  }

  template <class Scales>
  HIPKILN_INLINE void add(const Stage<Config>& stage, const Scales& scales) {
    HIPKILN_UNROLL
    for (int p = 0; p < Part::kPanels; ++p) {
      HIPKILN_UNROLL
      for (int i = 0; i < Part::Sums::kColumns; i += 2) {
        HIPKILN_UNROLL
        for (int from_n = 0; from_n < Part::kN; from_n += Config::kScaledColumns) {
          const u32 panel = this->panel(p), n = this->first_n + from_n;
          const u32 k = panel * kPanel;
          start_fp8_multiply(terms_, stage.a.line(group_m(i), k), stage.b.line(n, k));
          const auto upper = scales.both(first_m(i) + Mma::line(), n, panel);
          const auto lower = scales.both(first_m(i + 1) + Mma::line(), n, panel);
          wait_for_multiplies<0>(terms_);
          const float of_b = Scales::kPerPanel ? after_terms(upper.b) : 1;
          this->add_scaled(i, from_n, terms_, 0, upper.a * of_b);
          this->add_scaled(i + 1, from_n, terms_, 1, lower.a * of_b);
        }
      }
    }
  }

 private:
  static constexpr u32 kWaves = kWarpgroupThreads / arch::kWaveSize;

  // The value, as if it depended on the terms: threadIdx.y is 0. Otherwise ptxas 13.0 multiplies
  // the scales between two wgmmas, and the second waits for their loads: up to 2% on an H200.
  HIPKILN_INLINE float after_terms(float value) const {
    return bit_cast<float>(bit_cast<u32>(value) | (bit_cast<u32>(terms_.at(0, 0)) & threadIdx.y));
  }

  // The first row of the multiply that yields the i-th block of the sums.
  HIPKILN_INLINE u32 group_m(int i) const {
    return this->wave_m / kWaves * kWaves * Part::kM + i / 2 * kWarpgroupRows;
  }

  Accumulators<Mma, Config::kScaledColumns, 2 * Mma::kLines> terms_ = {};
};

}  // namespace hipkiln::gemm
