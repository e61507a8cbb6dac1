// A wave's sums, for a loop that reads operands in one phase and multiplies them in the next.
// The wave has rows in both halves of the tile, and takes one half at a time.
//
// Products that need block scales are kept apart as terms. They are scaled and added to the sums
// between the matrix instructions of the other half.
#pragma once

#include "hipkiln/gemm/products.h"

namespace hipkiln::gemm {

enum Half { kUpper, kLower };

template <class Config, class Scales>
class HalvedProducts : public WavePart<Config> {
  using Part = WavePart<Config>;
  using Mma = typename Config::Mma;
  using Depth = Slices<Mma, kPanel>;
  static constexpr int kColumns = Part::Sums::kColumns / 2;  // Of one half.
  static constexpr int kSteps = Depth::kCount * Part::Sums::kRowBlocks;
  static constexpr bool kScaled = Scales::kPerPanel;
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

  // It reads those of both halves, since the next step's replace them while the lower is read.
  HIPKILN_INLINE void read_scales(const Scales& scales) {
    HIPKILN_UNROLL
    for (int i = 0; i < Sums::kColumns; ++i) {
      step_scales_[i] = scales.of(first_m(i) + Mma::line(), this->first_n, 0);
      a_scales_[i] = scales.of_a(first_m(i), 0);
    }
    HIPKILN_UNROLL
    for (int j = 0; j < Sums::kRowBlocks; ++j) {
      b_scales_[j] = scales.of_b(this->first_n + j * Mma::kLines, 0);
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
        const u32 a_scales = a_scales_[half * kColumns + i];
        Mma::accumulate(sum, Part::template operand<typename Config::B>(b_[s][j], b_scales_[j], s),
                        {Part::template operand<typename Config::A>(a_[s][i], a_scales, s)});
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
  template <class Slice, int Blocks, class Tile>
  HIPKILN_INLINE static void read(Slice (&slices)[Depth::kCount][Blocks], const Tile& tile,
                                  u32 first_row) {
    HIPKILN_UNROLL
    for (int s = 0; s < Depth::kCount; ++s) {
      HIPKILN_UNROLL
      for (int i = 0; i < Blocks; ++i) slices[s][i] = tile.slice(first_row + i * Mma::kLines, 0, s);
    }
    end_phase();
  }

  // Adds one step's share of a half's terms. `opaque` keeps the compiler from packing the
  // arithmetic, which could then not run beside a matrix instruction.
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

  typename Stage<Config>::A::Slice a_[Depth::kCount][kColumns];
  typename Stage<Config>::B::Slice b_[Depth::kCount][Sums::kRowBlocks];
  u32 a_scales_[Sums::kColumns], b_scales_[Sums::kRowBlocks];  // For the instruction, if MX.
  Sums terms_ = {};
  float step_scales_[Sums::kColumns], term_scales_[Sums::kColumns] = {};
};

}  // namespace hipkiln::gemm
