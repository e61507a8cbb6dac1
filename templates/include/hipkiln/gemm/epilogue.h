// What follows the K loop. Sums pass through LDS, kPassRows rows of the tile at a time. That adds
// up the waves that shared K, makes the stores contiguous, and keeps the code short for any tile.
#pragma once

#include "hipkiln/gemm/reduction.h"

namespace hipkiln::gemm {

template <class Config, class Reduction>
class Epilogue {
  using Mma = typename Config::Mma;
  static constexpr u32 kRows = Config::kPassRows;

 public:
  struct Lds {
    typename TileFactors<Config>::Lds factors;
    float sums[Config::kWavesK][kRows][Config::kTileN + 4];  // Padded against bank conflicts.
    u32 flag;
  };

  HIPKILN_INLINE Epilogue(const Args& args, const Work& work)
      : args_(args), work_(work), factors_(args, work) {}

  // `lds` may share its memory with the stages.
  template <class Part, class Sums>
  HIPKILN_INLINE void finish(const Part& part, const Sums& sums, Lds& lds) const {
    const bool is_split = Reduction::is_split(args_);
    const u32 rows = least(Config::kTileM, args_.m - work_.first_m);
    _Pragma("unroll 1")
    for (u32 first = 0; first < rows; first += kRows) {
      lds_barrier();
      if (first == 0) factors_.store(args_, lds.factors);
      store_rows(part, sums, first, lds);
      lds_barrier();
      for_each_quad<Config>(args_, work_, first, kRows, [&](u32 m, u32 n) {
        Quad sum = load_lds<Quad>(&lds.sums[0][m % kRows][n]);
        HIPKILN_UNROLL
        for (int turn = 1; turn < Config::kWavesK; ++turn) {
          sum = plus(sum, load_lds<Quad>(&lds.sums[turn][m % kRows][n]));
        }
        if (!is_split) return output(m, n, sum, lds);
        store_global(partial_at(args_, work_.split, work_.first_m + m, work_.first_n + n), sum);
      });
    }
    if (!is_split || !Reduction::is_last(args_, work_, &lds.flag)) return;
    for_each_quad<Config>(args_, work_, 0, Config::kTileM, [&](u32 m, u32 n) {
      output(m, n, sum_of_partials(args_, work_.first_m + m, work_.first_n + n), lds);
    });
  }

 private:
  template <class Part, class Sums>
  HIPKILN_INLINE static void store_rows(const Part& part, const Sums& sums, u32 first, Lds& lds) {
    constexpr int kRun = least(arch::kAccumulatorRun, 4);
    HIPKILN_UNROLL
    for (int i = 0; i < Sums::kColumns; ++i) {
      const u32 m = part.first_m + i * Mma::kLines;
      if (kRows < Config::kTileM && m - first >= kRows) continue;
      float* const row = &lds.sums[part.turn][m % kRows + Mma::line()][part.first_n];
      HIPKILN_UNROLL
      for (int run = 0; run < Sums::kLength / kRun; ++run) {
        store_lds(row + Mma::row(run * kRun, Mma::group()),
                  gather<kRun>(run, [&](int j) { return sums.at(i, j); }));
      }
    }
  }

  HIPKILN_INLINE void output(u32 m, u32 n, Quad sum, const Lds& lds) const {
    store_output(args_, work_.first_m + m, work_.first_n + n, sum, lds.factors.at(m, n));
  }

  const Args& args_;
  const Work& work_;
  TileFactors<Config> factors_;
};

}  // namespace hipkiln::gemm
