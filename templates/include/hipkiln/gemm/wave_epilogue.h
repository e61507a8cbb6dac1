// The epilogue of a workgroup that goes on to further tiles, whose stages are already filling. Each
// wave passes its own sums through a small buffer of its own, one block of rows at a time.
#pragma once

#include "hipkiln/gemm/output.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln::gemm {

template <class Config>
class WaveEpilogue {
  using Mma = typename Config::Mma;
  static constexpr u32 kWidth = 64;
  static_assert(Config::kWavesK == 1 && !Config::kSplits);

 public:
  struct Lds {
    typename TileFactors<Config>::Lds factors[2];  // Tiles take turns, so one barrier is enough.
    float sums[Config::kThreads / arch::kWaveSize][Mma::kLines][kWidth + 8];  // Padded.
  };

  HIPKILN_INLINE WaveEpilogue(const Args& args, const Work& work)
      : args_(args), work_(work), factors_(args, work) {}

  template <class Products>
  HIPKILN_INLINE void finish(const Products& part, Lds& lds, u32 tiles_done) const {
    using Sums = typename Products::Sums;
    auto& factors = lds.factors[tiles_done % 2];
    auto& sums = lds.sums[part.wave];
    admit_next_kernel();
    factors_.store(args_, factors);
    sync_threads<Config::kThreads>();
    HIPKILN_UNROLL
    for (int i = 0; i < Sums::kColumns; ++i) {
      HIPKILN_UNROLL
      for (u32 from_n = 0; from_n < Products::kN; from_n += kWidth) {
        __syncwarp();
        HIPKILN_UNROLL
        for (u32 n = 0; n < kWidth; n += Mma::kLines) {
          store_lds(&sums[Mma::line()][n + Mma::row(0, Mma::group())],
                    part.sums.block[(from_n + n) / Mma::kLines][i]);
        }
        __syncwarp();
        store_block(sums, part.first_m(i), part.first_n + from_n, factors);
      }
    }
  }

 private:
  template <class Block, class Factors>
  HIPKILN_INLINE void store_block(const Block& sums, u32 first_m, u32 first_n,
                                  const Factors& factors) const {
    constexpr u32 kQuads = kWidth / 4, kRowStep = arch::kWaveSize / kQuads;
    const u32 column = lane_index() % kQuads * 4, n = work_.n.first + first_n + column;
    const u32 m = work_.m.first + first_m;
    const auto store = [&]<bool OneAccess>(u32 row) {
      store_quad<OneAccess>(args_, m + row, n, load_lds<Quad>(&sums[row][column]),
                            factors.at(first_m + row, first_n + column));
    };
    if (m + Mma::kLines <= work_.m.end && is_one_access(args_, n)) {
      HIPKILN_UNROLL
      for (u32 row = 0; row < Mma::kLines; row += kRowStep) {
        store.template operator()<true>(row + lane_index() / kQuads);
      }
      return;
    }
    _Pragma("unroll 1")
    for (u32 row = lane_index() / kQuads; row < Mma::kLines; row += kRowStep) {
      if (m + row < work_.m.end) store.template operator()<false>(row);
    }
  }

  const Args& args_;
  const Work& work_;
  TileFactors<Config> factors_;
};

}  // namespace hipkiln::gemm
