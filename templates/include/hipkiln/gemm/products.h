// A wave's sums, and how it adds a stage to them.
//
// The product is formed transposed, as b a^T. A lane then owns few rows of the output, so it needs
// few of a's scales, and within each it owns runs of neighbouring columns.
#pragma once

#include "hipkiln/gemm/stage.h"

namespace hipkiln::gemm {

// A wave's part of the tile. Waves that share one take the panels of each stage in turn.
template <class Config, bool Transposed = true>
struct WavePart {
  using Mma = typename Config::Mma;
  static constexpr bool kTransposed = Transposed;
  static constexpr int kM = Config::kTileM / Config::kWavesM;
  static constexpr int kN = Config::kTileN / Config::kWavesN;
  static constexpr int kPanels = Config::kTileK / kPanel / Config::kWavesK;
  using Sums = Either<Transposed, Accumulators<Mma, kN, kM>, Accumulators<Mma, kM, kN>>;

  u32 wave = uniform(wave_index());
  u32 wave_m = wave % Config::kWavesM;
  u32 first_n = wave / Config::kWavesM % Config::kWavesN * kN;
  u32 turn = wave / (Config::kWavesM * Config::kWavesN) % Config::kWavesK;
  Sums sums = {};

  HIPKILN_INLINE u32 panel(int p) const { return p * Config::kWavesK + turn; }

  HIPKILN_INLINE float result(int column, int j) const { return sums.at(column, j); }

  // The s-th slice of a panel, as the matrix instruction takes it: with its scales, or without.
  template <class Side, int N>
  HIPKILN_INLINE static auto operand(Words<N> slice, u32 scales, int s) {
    if constexpr (requires { Mma::kTakesScales; }) {
      return Mma::template operand<typename Side::Element>(slice, scales, s);
    } else {
      return slice;
    }
  }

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

// For waves whose rows are neighbours.
template <class Config, bool Transposed = true>
struct WaveRows : WavePart<Config, Transposed> {
  // The first row of the tile in the i-th block of the sums.
  HIPKILN_INLINE u32 first_m(int i) const {
    return this->wave_m * WavePart<Config>::kM + i * Config::Mma::kLines;
  }
};

// Each wave reads its operands into registers.
template <class Config>
struct WaveProducts : WaveRows<Config> {
  using Part = WavePart<Config>;
  using Mma = typename Config::Mma;
  static constexpr int kColumns = Part::Sums::kColumns;

  template <class Scales>
  HIPKILN_INLINE void add(const Stage<Config>& stage, const Scales& scales) {
    HIPKILN_UNROLL
    for (int p = 0; p < Part::kPanels; ++p) {
      if constexpr (Scales::kPerPanel) {
        add_panel(stage, this->panel(p), scales);
      } else {
        multiply(this->sums, stage, scales, this->panel(p), 0);
      }
    }
  }

 private:
  // Adds one panel's products to `to`, which begins `from_n` columns into the part.
  template <int N, class Scales>
  HIPKILN_INLINE void multiply(Accumulators<Mma, N, Part::kM>& to, const Stage<Config>& stage,
                               const Scales& scales, u32 panel, int from_n) const {
    HIPKILN_UNROLL
    for (int s = 0; s < Slices<Mma, kPanel>::kCount; ++s) {
      const auto a_at = [&](u32 m) HIPKILN_INLINE_LAMBDA {
        const auto slice = stage.a.slice(m, panel, s);
        return Part::template operand<typename Config::A>(slice, scales.of_a(m, panel), s);
      };
      const auto b_at = [&](u32 n) HIPKILN_INLINE_LAMBDA {
        const auto slice = stage.b.slice(n, panel, s);
        return Part::template operand<typename Config::B>(slice, scales.of_b(n, panel), s);
      };
      decltype(a_at(0)) a[kColumns];
      HIPKILN_UNROLL
      for (int i = 0; i < kColumns; ++i) a[i] = a_at(this->first_m(i));
      HIPKILN_UNROLL
      for (int j = 0; j < N / Mma::kLines; ++j) {
        Mma::accumulate(to.block[j], b_at(this->first_n + from_n + j * Mma::kLines), a);
      }
    }
  }

  template <class Scales>
  HIPKILN_INLINE void add_panel(const Stage<Config>& stage, u32 panel, const Scales& scales) {
    HIPKILN_UNROLL
    for (int from_n = 0; from_n < Part::kN; from_n += Config::kScaledColumns) {
      Accumulators<Mma, Config::kScaledColumns, Part::kM> terms = {};
      multiply(terms, stage, scales, panel, from_n);
      HIPKILN_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        const u32 m = this->first_m(i) + Mma::line();
        this->add_scaled(i, from_n, terms, i, scales.of(m, this->first_n + from_n, panel));
      }
      if constexpr (Config::kScaledColumns < Part::kN) end_phase();
    }
  }
};

}  // namespace hipkiln::gemm
