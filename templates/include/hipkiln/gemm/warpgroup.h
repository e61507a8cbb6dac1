// Takes the place of WaveProducts, with Hopper's warpgroup multiply. That reads its operands from
// LDS and is several times as fast as mma.sync, which widens FP8 to fp16 first. Its sums keep only
// 14 bits, so each panel's sum is added to the wave's in fp32, whatever the scales.
#pragma once

#include "hipkiln/gemm/products.h"
#include "hipkiln/nvidia/wgmma_fp8.h"

namespace hipkiln::gemm {

template <class Config>
struct WarpgroupProducts : WavePart<Config> {
  using Part = WavePart<Config>;
  using Mma = typename Config::Mma;
  static constexpr Proxy kReads = Proxy::kAsync;
  static_assert(Config::A::kLineBytes == kPanel && Config::A::kSwizzleStep == 2);

  HIPKILN_INLINE u32 first_m(int i) const {
    return group_m(this->wave_m) + this->wave_m % kWaves * 2 * Mma::kLines + below(i);
  }

  // A copy. To store pairs of sums as they lie, ptxas would give each sum a register in the bank of
  // its term, and the loop's additions would wait for their operands.
  HIPKILN_INLINE float result(int column, int j) const { return this->sums.at(column, j) + 0.0f; }

  // What a step needs before it can start.
  template <bool Scaled>
  struct Step {
    Fp8Rows a, b;  // The wave's first batch.
    float scales[Part::kPanels][Part::kN / Config::kScaledColumns][Part::Sums::kColumns];
  };

  template <class Scales>
  HIPKILN_INLINE auto prepare(const Stage<Config>& stage, const Scales& scales) const {
    const u32 k = this->panel(0) * kPanel;
    Step<Scales::kPerPanel> step = {Fp8Rows::at(stage.a.line(group_m(this->wave_m), k)),
                                    Fp8Rows::at(stage.b.line(this->first_n, k))};
    for_each_batch([&](int p, int i, int from_n) {
      HIPKILN_UNROLL
      for (int j = i; j < i + 2; ++j) {
        step.scales[p][from_n / Config::kScaledColumns][j] =
            scales.of(own_m_ + below(j), this->first_n + from_n, this->panel(p));
      }
    });
    return step;
  }

  template <class Scales>
  HIPKILN_INLINE void add(const Stage<Config>& stage, const Scales& scales) {
    add(prepare(stage, scales), [] {});
  }

  // `meanwhile` is called while the last batch runs.
  template <bool Scaled, class Meanwhile>
  HIPKILN_INLINE void add(Step<Scaled> step, Meanwhile meanwhile) {
    int batches = sizeof step.scales / sizeof(float) / 2;
    for_each_batch([&](int p, int i, int from_n) {
      const u32 panels = p * Config::kWavesK;
      start_fp8_multiply(terms_, step.a + (panels * Config::kTileM + below(i)) * kPanel,
                         step.b + (panels * Config::kTileN + from_n) * kPanel);
      if (--batches == 0) meanwhile();
      wait_for_multiplies<0>(terms_);
      const auto& of_rows = step.scales[p][from_n / Config::kScaledColumns];
      this->add_scaled(i, from_n, terms_, 0, Scaled ? of_rows[i] : 1);
      this->add_scaled(i + 1, from_n, terms_, 1, Scaled ? of_rows[i + 1] : 1);
    });
  }

 private:
  static constexpr u32 kWaves = kWarpgroupWaves;

  // A batch is one panel of two blocks of rows, and of kScaledColumns columns.
  template <class Visit>
  HIPKILN_INLINE static void for_each_batch(Visit visit) {
    HIPKILN_UNROLL
    for (int p = 0; p < Part::kPanels; ++p) {
      HIPKILN_UNROLL
      for (int i = 0; i < Part::Sums::kColumns; i += 2) {
        HIPKILN_UNROLL
        for (int n = 0; n < Part::kN; n += Config::kScaledColumns) visit(p, i, n);
      }
    }
  }

  // The first row of a wave's warpgroup, and how far the wave's i-th block is below its first.
  HIPKILN_INLINE static u32 group_m(u32 wave_m) { return wave_m / kWaves * kWaves * Part::kM; }
  HIPKILN_INLINE static u32 below(int i) { return i / 2 * kWarpgroupRows + i % 2 * Mma::kLines; }

  // Without the shuffle, ptxas 13.0 would work it out again in each step.
  u32 own_m_ = from_lane(first_m(0) + Mma::line(), lane_index());
  Accumulators<Mma, Config::kScaledColumns, 2 * Mma::kLines> terms_ = {};
};

}  // namespace hipkiln::gemm
