// The scales that apply within the K loop. `of(m, n, panel)` is that of an element of the tile and
// a panel of the step. Every wave must be done with a step before any begins the next.
#pragma once

#include "hipkiln/gemm/work.h"

namespace hipkiln::gemm {

// Scales per tensor, row or column wait for the whole sum.
struct NoPanelScales {
  static constexpr bool kPerPanel = false;
  HIPKILN_INLINE float of(u32, u32, u32) const { return 1; }
};

template <class Config>
struct RowScales : NoPanelScales {
  struct Lds {};

  HIPKILN_INLINE RowScales(const Args&, const Work&, Lds&) {}
  HIPKILN_INLINE void begin_step(int) {}
  HIPKILN_INLINE void publish(int) {}
};

// Brings the scales of Rows rows to LDS, Panels panels at a time. Each such window is loaded while
// the one before it is in use, so the K loop does not wait for scales.
template <int Rows, int Panels, int Threads>
class ScaleWindow {
 public:
  struct Lds {
    float scale[Rows][Panels + 1];  // The odd pitch keeps rows on different banks.
  };

  HIPKILN_INLINE ScaleWindow(const hipkiln_matrix& scales, int kind, u32 first_row, u32 rows)
      : scales_(scales), kind_(kind), first_row_(first_row), last_row_(rows - 1) {}

  HIPKILN_INLINE void fetch(u32 first_panel, u32 last_panel) {
    const u32 panel = least(first_panel + thread_index() % Panels, last_panel);
    HIPKILN_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const i64 offset = least(first_row_ + row(i), last_row_) * scales_.row_stride;
      fetched_[i] = load_float_bits(kind_, scales_.data + offset + panel * scales_.column_stride);
    }
  }

  HIPKILN_INLINE void store(Lds& lds) const {
    HIPKILN_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (row(i) >= Rows) continue;
      store_lds(&lds.scale[row(i)][thread_index() % Panels], float_from(kind_, fetched_[i]));
    }
  }

 private:
  static_assert(Threads % Panels == 0);
  static constexpr int kLoads = ceil_div(Rows * Panels, Threads);

  HIPKILN_INLINE static u32 row(int i) {
    return (i * Threads + opaque(thread_index()) % Threads) / Panels;
  }

  const hipkiln_matrix& scales_;
  int kind_;
  u32 first_row_, last_row_;
  u32 fetched_[kLoads];
};

template <class Config>
class BlockScales {
  static constexpr int kWindow = Config::kScalePanels;
  using WindowA = ScaleWindow<Config::kTileM, kWindow, Config::kThreads>;
  using WindowB = ScaleWindow<ceil_div(Config::kTileN, kPanel), kWindow, Config::kThreads>;

 public:
  static constexpr bool kPerPanel = true;
  struct Lds {
    typename WindowA::Lds a;
    typename WindowB::Lds b;
  };

  HIPKILN_INLINE BlockScales(const Args& args, const Work& work, Lds& lds)
      : lds_(lds),
        a_(args.a_block_scale, args.a_block_kind, work.first_m, args.m),
        b_(args.b_block_scale, args.b_block_kind, work.first_n / kPanel,
           ceil_div<u32>(args.n, kPanel)),
        first_panel_(work.first_k / kPanel),
        panels_(ceil_div<u32>(work.length_k, kPanel)) {
    fetch(0);
  }

  HIPKILN_INLINE void begin_step(int step) {
    if (publish(step)) lds_barrier();
  }

  // The same, for a loop that has barriers of its own. Returns whether it wrote to LDS.
  HIPKILN_INLINE bool publish(int step) {
    const u32 done = step * (Config::kTileK / kPanel);
    slot_ = done % kWindow;
    if (slot_ != 0) return false;
    a_.store(lds_.a);
    b_.store(lds_.b);
    fetch(done + kWindow);
    return true;
  }

  HIPKILN_INLINE float of(u32 m, u32 n, u32 panel) const {
    return load_lds<float>(&lds_.a.scale[m][slot_ + panel]) *
           load_lds<float>(&lds_.b.scale[n / kPanel][slot_ + panel]);
  }

 private:
  HIPKILN_INLINE void fetch(u32 done) {
    if (done >= panels_) return;
    a_.fetch(first_panel_ + done, first_panel_ + panels_ - 1);
    b_.fetch(first_panel_ + done, first_panel_ + panels_ - 1);
  }

  Lds& lds_;
  WindowA a_;
  WindowB b_;
  u32 first_panel_, panels_;
  u32 slot_ = 0;  // Of the step's first panel, in the window.
};

}  // namespace hipkiln::gemm
