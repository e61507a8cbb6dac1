// Brings scales to LDS, a window of several steps at a time. Each window is loaded while the one
// before it is in use, so the K loop does not wait for scales.
#pragma once

#include "hipkiln/gemm/work.h"

namespace hipkiln::gemm {

// The window of one operand. A Table is kRows by kColumns scales in LDS, and has `store`.
//
// KeepsRows spends registers on the rows' numbers, for those that are gathered or often used. With
// InRuns, each wave takes one run of rows.
template <class Table_, int Threads, bool KeepsRows, bool InRuns = false>
class ScaleWindow {
 public:
  using Table = Table_;

  HIPKILN_INLINE ScaleWindow(const hipkiln_matrix& scales, int kind, const Rows& rows)
      : scales_(scales), kind_(kind), rows_(rows) {
    HIPKILN_UNROLL
    for (int i = 0; i < kLoads * KeepsRows; ++i) kept_[i] = rows[row(i)];
  }

  HIPKILN_INLINE void fetch(u32 first_column, u32 last_column) {
    const u32 column = least(first_column + thread_index() % kColumns, last_column);
    const u8* in_first_row = scales_.data + column * scales_.column_stride;
    if constexpr (InRuns) {  // Or nvcc adds up its parts again for each row.
      const auto halves = bit_cast<Words<2>>(in_first_row);
      in_first_row = bit_cast<const u8*>(Words<2>{opaque(halves[0]), opaque(halves[1])});
    }
    HIPKILN_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const u32 own = KeepsRows ? opaque(kept_[i]) : rows_[row(i)];
      fetched_[i] = load_float_bits(kind_, in_first_row + own * scales_.row_stride);
    }
  }

  template <class Test>
  HIPKILN_INLINE bool all_fetched(Test test) const {
    bool all = true;
    HIPKILN_UNROLL
    for (int i = 0; i < kLoads; ++i) all &= test(fetched_[i]);
    return all;
  }

  HIPKILN_INLINE void store(Table& table) const {
    HIPKILN_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      if (row(i) < Table::kRows) table.store(row(i), thread_index() % kColumns, kind_, fetched_[i]);
    }
  }

 private:
  static constexpr u32 kColumns = Table::kColumns;
  static constexpr int kLoads = ceil_div<int>(Table::kRows * kColumns, Threads);
  static_assert(Threads % kColumns == 0);

  HIPKILN_INLINE static u32 row(int i) {
    const u32 thread = KeepsRows ? thread_index() : opaque(thread_index());
    const u32 line = thread % Threads / kColumns;
    return InRuns ? line * kLoads + i : i * (Threads / kColumns) + line;
  }

  hipkiln_matrix scales_;
  int kind_;
  Rows rows_;
  u32 kept_[kLoads], fetched_[kLoads];
};

// For an operand that has no scales.
struct NoWindow {
  struct Table {};

  HIPKILN_INLINE void fetch(u32, u32) {}
  HIPKILN_INLINE void store(Table&) const {}
};

// The windows of both operands, where a scale covers Length of K. Every wave must be done with a
// step before any begins the next.
template <class Config, u32 Length, class WindowA, class WindowB>
class Windows {
 public:
  struct Lds {
    typename WindowB::Table b;
    typename WindowA::Table a;
  };

  HIPKILN_INLINE Windows(const WindowA& a, const WindowB& b, const Work& work, Lds& lds)
      : lds_(lds),
        a_(a),
        b_(b),
        first_(work.first_k / Length),
        count_(ceil_div(work.length_k, Length)) {
    fetch(0);
  }

  HIPKILN_INLINE static bool starts_window(int step) { return step * kPerStep % kWindow == 0; }

  HIPKILN_INLINE void begin_step(int step) {
    if (publish(step)) lds_barrier();
  }

  // The same, for a loop that has barriers of its own. Returns whether it wrote to LDS.
  HIPKILN_INLINE bool publish(int step) {
    done_ = step * kPerStep;
    if (!starts_window(step)) return false;
    a_.store(lds_.a);
    b_.store(lds_.b);
    fetch(done_ + kWindow);
    return true;
  }

 protected:
  // The tables' first column for that panel of the step.
  HIPKILN_INLINE u32 column(u32 panel) const { return done_ % kWindow + panel * kInPanel; }

  // Whether that block of a panel of the step starts before the end of K.
  HIPKILN_INLINE bool has(u32 panel, u32 block = 0) const {
    return done_ + panel * kInPanel + block < count_;
  }

  Lds& lds_;
  WindowA a_;
  WindowB b_;

 private:
  static constexpr u32 kWindow = Config::kWindowScales, kPerStep = Config::kTileK / Length;
  static constexpr u32 kInPanel = kPanel / Length;

  HIPKILN_INLINE void fetch(u32 done) {
    if (done >= count_) return;
    a_.fetch(first_ + done, first_ + count_ - 1);
    b_.fetch(first_ + done, first_ + count_ - 1);
  }

  u32 first_, count_;  // Of the split's scales in a row.
  u32 done_ = 0;       // Of those, how many come before the step.
};

}  // namespace hipkiln::gemm
