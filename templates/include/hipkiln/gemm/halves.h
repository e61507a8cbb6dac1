// A wave's sums, for a loop that reads operands in one phase and multiplies them in the next.
// The wave has rows in both halves of the tile, and takes one half at a time.
//
// Products that need block scales are kept apart as terms. They are scaled and added to the sums
// between the matrix instructions of the other half.
#pragma once

#include "hipkiln/gemm/products.h"

namespace hipkiln::gemm {

enum Half { kUpper, kLower };

template <class Config>
class HalvedProducts : public WavePart<Config> {
  using Part = WavePart<Config>;
  using Mma = typename Config::Mma;
  using Depth = Slices<Mma, kPanel>;
  static constexpr int kColumns = Part::Sums::kColumns / 2;  // Of one half.
  static constexpr int kSteps = Depth::kCount * Part::Sums::kRowBlocks;
  static constexpr bool kScaled = requires { Config::kScalePanels; };
  static_assert(Config::kTileK == kPanel && Part::kN <= kPanel);

 public:
  using typename Part::Sums;

  // The first row of the tile in the i-th block of the sums.
  HIPKILN_INLINE u32 first_m(int i) const {
    const u32 block_in_half = this->wave_m * kColumns + i % kColumns;
    return i / kColumns * Config::kTileM / 2 + block_in_half * Mma::kLines;
  }

  HIPKILN_INLINE void read_a(const Stage<Config>& stage, Half half) {
    read(a_, stage.a, first_m(half * kColumns));
  }

  HIPKILN_INLINE void read_b(const Stage<Config>& stage) { read(b_, stage.b, this->first_n); }

  template <class Scales>
  HIPKILN_INLINE void read_scales(const Scales& scales) {
    HIPKILN_UNROLL
    for (int i = 0; i < Sums::kColumns; ++i) {
      step_scales_[i] = scales.of(first_m(i) + Mma::line(), this->first_n, 0);
    }
  }

  HIPKILN_INLINE void multiply(Half half) {
    Sums& into = kScaled ? terms_ : this->sums;
    HIPKILN_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const int s = step / Sums::kRowBlocks, j = step % Sums::kRowBlocks;
      HIPKILN_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        auto& block = into.block[j][half * kColumns + i];
        Floats<Mma::kAccumulators> sum[1] = {};
        if (!kScaled || s > 0) sum[0] = block;
        Mma::accumulate(sum, b_[s][j], {a_[s][i]});
        block = sum[0];
        term_scales_[half * kColumns + i] = step_scales_[half * kColumns + i];
      }
      add_terms(half == kUpper ? kLower : kUpper, step);
    }
    HIPKILN_UNROLL
    for (int j = 0; j < Sums::kRowBlocks * kColumns; ++j) {
      hold(into.block[j / kColumns][half * kColumns + j % kColumns]);
    }
    end_phase();
  }

  // After the last step.
  HIPKILN_INLINE void add_last_terms() {
    HIPKILN_UNROLL
    for (int step = 0; step < kSteps; ++step) add_terms(kLower, step);
  }

 private:
  template <int Blocks, class Tile>
  HIPKILN_INLINE static void read(typename Depth::Slice (&slices)[Depth::kCount][Blocks],
                                  const Tile& tile, u32 first_row) {
    HIPKILN_UNROLL
    for (int s = 0; s < Depth::kCount; ++s) {
      HIPKILN_UNROLL
      for (int i = 0; i < Blocks; ++i) slices[s][i] = tile.slice(first_row + i * Mma::kLines, 0, s);
    }
    end_phase();
  }

  // One step's share of them. `opaque` keeps the compiler from packing the arithmetic, which could
  // then not run beside a matrix instruction.
  HIPKILN_INLINE void add_terms(Half half, int step) {
    if constexpr (kScaled) {
      end_phase();
      HIPKILN_UNROLL
      for (int i = half * kColumns; i < (half + 1) * kColumns; ++i) {
        this->sums.transform(i, [&](float sum, int j) {
          if (j * kSteps / Sums::kLength != step) return sum;
          return opaque(multiply_add(terms_.at(i, j), term_scales_[i], sum));
        });
      }
      end_phase();
    }
  }

  typename Depth::Slice a_[Depth::kCount][kColumns], b_[Depth::kCount][Sums::kRowBlocks];
  Sums terms_ = {};
  float step_scales_[Sums::kColumns], term_scales_[Sums::kColumns] = {};
};

}  // namespace hipkiln::gemm
