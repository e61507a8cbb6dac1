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
  template <class Products>
  HIPKILN_INLINE void finish(const Products& products, Lds& lds) const {
    admit_next_kernel();
    _Pragma("unroll 1")
    for (u32 first = 0; first < rows(); first += kRows) {
      lds_barrier();
      if (first == 0) factors_.store(args_, lds.factors);
      store_rows(products, first, lds);
      lds_barrier();
      store_pass(first, lds);
    }
    if (!Reduction::is_split(args_) || !Reduction::is_last(args_, work_, &lds.flag)) return;
    for_each_row(0, Config::kTileM, [&](u32 m) {
      const Quad sum = sum_of_partials(args_, work_.m.first + m, n());
      store_output(args_, work_.m.first + m, n(), sum, lds.factors.at(m, column()));
    });
  }

 private:
  // A thread keeps to one quad of the tile's columns, in every kRowStep-th row.
  static constexpr u32 kQuads = Config::kTileN / 4, kRowStep = Config::kThreads / kQuads;
  static_assert(kQuads * kRowStep == Config::kThreads);

  HIPKILN_INLINE static u32 column() { return thread_index() % kQuads * 4; }
  HIPKILN_INLINE u32 n() const { return work_.n.first + column(); }
  HIPKILN_INLINE u32 rows() const {
    return least<u32>(Config::kTileM, work_.m.end - work_.m.first);
  }

  template <class Visit>
  HIPKILN_INLINE void for_each_row(u32 first, u32 count, Visit visit) const {
    if (n() >= args_.n) return;
    _Pragma("unroll 1")
    for (u32 m = first + thread_index() / kQuads; m < least(first + count, rows()); m += kRowStep) {
      visit(m);
    }
  }

  template <class Products>
  HIPKILN_INLINE static void store_rows(const Products& part, u32 first, Lds& lds)
    requires Products::kTransposed
  {
    using Sums = typename Products::Sums;
    constexpr int kRun = least(arch::kAccumulatorRun, 4);
    HIPKILN_UNROLL
    for (int i = 0; i < Sums::kColumns; ++i) {
      const u32 m = part.first_m(i);
      if (kRows < Config::kTileM && m - first >= kRows) continue;
      float* const row = &lds.sums[part.turn][m % kRows + Mma::line()][part.first_n];
      HIPKILN_UNROLL
      for (int run = 0; run < Sums::kLength / kRun; ++run) {
        store_lds(row + Mma::row(run * kRun, Mma::group()),
                  gather<kRun>(run, [&](int j) { return part.result(i, j); }));
      }
    }
  }

  template <class Products>
  HIPKILN_INLINE static void store_rows(const Products& part, u32 first, Lds& lds) {
    using Sums = typename Products::Sums;
    HIPKILN_UNROLL
    for (int j = 0; j < Sums::kLength; ++j) {
      const u32 m = part.first_m(j / Mma::kAccumulators);
      if (kRows < Config::kTileM && m - first >= kRows) continue;
      const u32 own = part.row_of(Mma::row(j % Mma::kAccumulators, Mma::group()));
      float* const row = &lds.sums[part.turn][m % kRows + own][part.first_n + Mma::line()];
      HIPKILN_UNROLL
      for (int i = 0; i < Sums::kColumns; ++i) store_lds(row + i * Mma::kLines, part.sums.at(i, j));
    }
  }

  HIPKILN_INLINE static Quad sum_of_turns(u32 m, const Lds& lds) {
    Quad sum = load_lds<Quad>(&lds.sums[0][m % kRows][column()]);
    HIPKILN_UNROLL
    for (int turn = 1; turn < Config::kWavesK; ++turn) {
      sum = plus(sum, load_lds<Quad>(&lds.sums[turn][m % kRows][column()]));
    }
    return sum;
  }

  HIPKILN_INLINE void store_pass(u32 first, const Lds& lds) const {
    const bool is_split = Reduction::is_split(args_);
    const bool is_whole = first + kRows <= rows() && is_one_access(args_, n());
    if (kRows >= 4 * kRowStep && is_whole && !is_split) {
      // With no condition on a row, the reads of several overlap.
      _Pragma("unroll 4")
      for (u32 done = 0; done < kRows; done += kRowStep) {
        const u32 m = first + done + thread_index() / kQuads;
        store_quad<true>(args_, work_.m.first + m, n(), sum_of_turns(m, lds),
                         lds.factors.at(m, column()));
      }
      return;
    }
    for_each_row(first, kRows, [&](u32 m) {
      const Quad sum = sum_of_turns(m, lds);
      if (is_split) store_global(partial_at(args_, work_.split, work_.m.first + m, n()), sum);
      if (!is_split) store_output(args_, work_.m.first + m, n(), sum, lds.factors.at(m, column()));
    });
  }

  const Args& args_;
  const Work& work_;
  TileFactors<Config> factors_;
};

}  // namespace hipkiln::gemm
