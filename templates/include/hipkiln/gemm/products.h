// What a wave does with a stage, in each scale mode.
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

  u32 first_m = wave_index() % Config::kWavesM * kM;
  u32 first_n = wave_index() / Config::kWavesM % Config::kWavesN * kN;
  u32 turn = wave_index() / (Config::kWavesM * Config::kWavesN) % Config::kWavesK;

  HIPKILN_INLINE u32 panel(int i) const { return i * Config::kWavesK + turn; }

  // Adds one panel's products to `sums`, which begin `from_n` columns into the part.
  template <int N>
  HIPKILN_INLINE void multiply(Accumulators<Mma, N, kM>& sums, const Stage<Config>& stage,
                               u32 panel, int from_n) const {
    using Depth = typename Stage<Config>::Depth;
    const u32 first_of_b = Config::kTileM + first_n + from_n;
    HIPKILN_UNROLL
    for (int s = 0; s < Depth::kCount; ++s) {
      typename Depth::Slice a[Sums::kColumns];
      HIPKILN_UNROLL
      for (int i = 0; i < Sums::kColumns; ++i) {
        a[i] = stage.slice(first_m + i * Mma::kLines, panel, s);
      }
      HIPKILN_UNROLL
      for (int j = 0; j < N / Mma::kLines; ++j) {
        Mma::accumulate(sums.block[j], stage.slice(first_of_b + j * Mma::kLines, panel, s), a);
      }
    }
  }
};

// Scales per tensor, row or column wait for the whole sum.
template <class Config>
struct RowProducts {
  using Part = WavePart<Config>;
  struct Lds {};

  const Part part;
  typename Part::Sums sums = {};

  HIPKILN_INLINE RowProducts(const Args&, const Work&, Lds&) : part() {}

  HIPKILN_INLINE void add(const Stage<Config>& stage, int) {
    HIPKILN_UNROLL
    for (int i = 0; i < Part::kPanels; ++i) part.multiply(sums, stage, part.panel(i), 0);
  }
};

// Brings the scales of Rows rows to LDS, Panels panels at a time. Each such window is loaded while
// the one before it is in use, so the K loop does not wait for scales.
template <int Rows, int Panels, int Threads>
class ScaleWindow {
 public:
  struct Lds {
    float scale[Rows][Panels + 1];  // The odd pitch keeps rows on different banks.
  };

  HIPKILN_INLINE ScaleWindow(const hipkiln_matrix& scales, int first_row, int rows)
      : scales_(scales), first_row_(first_row), last_row_(rows - 1) {}

  HIPKILN_INLINE void fetch(u32 first_panel, u32 last_panel) {
    const u32 panel = least(first_panel + thread_index() % Panels, last_panel);
    HIPKILN_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const i64 offset = least(first_row_ + row(i), last_row_) * scales_.row_stride;
      fetched_[i] = load_global<float>(scales_.data + offset + panel * scales_.column_stride);
    }
  }

  HIPKILN_INLINE void store(Lds& lds) const {
    HIPKILN_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (row(i) < Rows) store_lds(&lds.scale[row(i)][thread_index() % Panels], fetched_[i]);
    }
  }

 private:
  static_assert(Threads % Panels == 0);
  static constexpr int kLoads = ceil_div(Rows * Panels, Threads);

  HIPKILN_INLINE static u32 row(int i) {
    return (i * Threads + opaque(thread_index()) % Threads) / Panels;
  }

  const hipkiln_matrix& scales_;
  u32 first_row_, last_row_;
  float fetched_[kLoads];
};

// Block scales apply to each panel's products.
template <class Config>
class BlockProducts {
  using Mma = typename Config::Mma;
  static constexpr int kWindow = Config::kScalePanels, kPanelsPerStep = Config::kTileK / kPanel;
  using WindowA = ScaleWindow<Config::kTileM, kWindow, Config::kThreads>;
  using WindowB = ScaleWindow<ceil_div(Config::kTileN, kPanel), kWindow, Config::kThreads>;

 public:
  using Part = WavePart<Config>;
  struct Lds {
    typename WindowA::Lds a;
    typename WindowB::Lds b;
  };

  const Part part;
  typename Part::Sums sums = {};

  HIPKILN_INLINE BlockProducts(const Args& args, const Work& work, Lds& lds)
      : part(),
        lds_(lds),
        a_(args.a_block_scale, work.first_m, args.m),
        b_(args.b_block_scale, work.first_n / kPanel, ceil_div<u32>(args.n, kPanel)),
        first_panel_(work.first_k / kPanel),
        panels_(ceil_div<u32>(work.length_k, kPanel)) {
    fetch(0);
  }

  // Every wave must be done with the step before.
  HIPKILN_INLINE void add(const Stage<Config>& stage, int step) {
    const u32 done = step * kPanelsPerStep;
    if (done % kWindow == 0) {
      a_.store(lds_.a);
      b_.store(lds_.b);
      fetch(done + kWindow);
      lds_barrier();
    }
    HIPKILN_UNROLL
    for (int i = 0; i < Part::kPanels; ++i) {
      HIPKILN_UNROLL
      for (int from_n = 0; from_n < Part::kN; from_n += Config::kScaledColumns) {
        add_scaled(stage, part.panel(i), done % kWindow + part.panel(i), from_n);
      }
    }
  }

 private:
  HIPKILN_INLINE void fetch(u32 done) {
    if (done >= panels_) return;
    a_.fetch(first_panel_ + done, first_panel_ + panels_ - 1);
    b_.fetch(first_panel_ + done, first_panel_ + panels_ - 1);
  }

  HIPKILN_INLINE void add_scaled(const Stage<Config>& stage, u32 panel, u32 slot, int from_n) {
    using Unscaled = Accumulators<Mma, Config::kScaledColumns, Part::kM>;
    Unscaled unscaled = {};
    part.multiply(unscaled, stage, panel, from_n);
    const float of_b = load_lds<float>(&lds_.b.scale[(part.first_n + from_n) / kPanel][slot]);
    HIPKILN_UNROLL
    for (int i = 0; i < Unscaled::kColumns; ++i) {
      const u32 m = part.first_m + i * Mma::kLines + Mma::line();
      const float scale = load_lds<float>(&lds_.a.scale[m][slot]) * of_b;
      HIPKILN_UNROLL
      for (int j = 0; j < Unscaled::kLength; ++j) {
        auto& block = sums.block[from_n / Mma::kLines + j / Mma::kAccumulators][i];
        const int e = j % Mma::kAccumulators;
        block[e] = multiply_add(unscaled.at(i, j), scale, block[e]);
      }
    }
    if constexpr (Config::kScaledColumns < Part::kN) end_phase();
  }

  Lds& lds_;
  WindowA a_;
  WindowB b_;
  u32 first_panel_, panels_;
};

}  // namespace hipkiln::gemm
