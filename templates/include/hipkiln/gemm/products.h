// A wave's sums, and how it adds a stage to them.
//
// The product is formed transposed, as b a^T. A lane then owns few rows of the output, so it needs
// few of a's scales, and within each it owns runs of neighbouring columns.
#pragma once

#include "hipkiln/gemm/stage.h"

namespace hipkiln::gemm {

// A wave's part of the tile. Waves that share one take the panels of each stage in turn.
template <class Config>
struct WavePart {
  using Mma = typename Config::Mma;
  static constexpr int kM = Config::kTileM / Config::kWavesM;
  static constexpr int kN = Config::kTileN / Config::kWavesN;
  static constexpr int kPanels = Config::kTileK / kPanel / Config::kWavesK;
  using Sums = Accumulators<Mma, kN, kM>;

  u32 wave = uniform(wave_index());
  u32 wave_m = wave % Config::kWavesM;
  u32 first_n = wave / Config::kWavesM % Config::kWavesN * kN;
  u32 turn = wave / (Config::kWavesM * Config::kWavesN) % Config::kWavesK;
  Sums sums = {};

  HIPKILN_INLINE u32 panel(int p) const { return p * Config::kWavesK + turn; }

  // Adds `scale` times a lane's column `from` of `terms` to its column `to`, from `from_n` on.
  template <class Terms>
  HIPKILN_INLINE void add_scaled(int to, int from_n, const Terms& terms, int from, float scale) {
    HIPKILN_UNROLL
    for (int j = 0; j < Terms::kLength; ++j) {
      auto& block = sums.block[from_n / Mma::kLines + j / Mma::kAccumulators][to];
      const int e = j % Mma::kAccumulators;
      block[e] = multiply_add(terms.at(from, j), scale, block[e]);
    }
  }
};

// Each wave reads its operands into registers.
template <class Config>
struct WaveProducts : WavePart<Config> {
  using Part = WavePart<Config>;
  using Mma = typename Config::Mma;
  static constexpr int kColumns = Part::Sums::kColumns;

  // The first row of the tile in the i-th block of the sums.
  HIPKILN_INLINE u32 first_m(int i) const { return this->wave_m * Part::kM + i * Mma::kLines; }

  template <class Scales>
  HIPKILN_INLINE void add(const Stage<Config>& stage, const Scales& scales) {
    HIPKILN_UNROLL
    for (int p = 0; p < Part::kPanels; ++p) {
      if constexpr (Scales::kPerPanel) {
        add_panel(stage, this->panel(p), scales);
      } else {
        multiply(this->sums, stage, this->panel(p), 0);
      }
    }
  }

 private:
  // Adds one panel's products to `to`, which begins `from_n` columns into the part.
  template <int N>
  HIPKILN_INLINE void multiply(Accumulators<Mma, N, Part::kM>& to, const Stage<Config>& stage,
                               u32 panel, int from_n) const {
    using Depth = Slices<Mma, kPanel>;
    HIPKILN_UNROLL
    for (int s = 0; s < Depth::kCount; ++s) {
      typename Depth::Slice a[kColumns];
      HIPKILN_UNROLL
      for (int i = 0; i < kColumns; ++i) a[i] = stage.a.slice(first_m(i), panel, s);
      HIPKILN_UNROLL
      for (int j = 0; j < N / Mma::kLines; ++j) {
        const u32 n = this->first_n + from_n + j * Mma::kLines;
        Mma::accumulate(to.block[j], stage.b.slice(n, panel, s), a);
      }
    }
  }

  template <class Scales>
  HIPKILN_INLINE void add_panel(const Stage<Config>& stage, u32 panel, const Scales& scales) {
    HIPKILN_UNROLL
    for (int from_n = 0; from_n < Part::kN; from_n += Config::kScaledColumns) {
      Accumulators<Mma, Config::kScaledColumns, Part::kM> terms = {};
      multiply(terms, stage, panel, from_n);
      HIPKILN_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        const float scale = scales.of(first_m(i) + Mma::line(), this->first_n + from_n, panel);
        this->add_scaled(i, from_n, terms, i, scale);
      }
      if constexpr (Config::kScaledColumns < Part::kN) end_phase();
    }
  }
};

}  // namespace hipkiln::gemm
