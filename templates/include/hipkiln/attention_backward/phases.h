// One product of the interleaved pipeline: its matrix instructions, each followed by a share of the
// tasks that it hides, and its A operands, which come from LDS a little ahead of them.
#pragma once

#include "hipkiln/tile/mma.h"
#include "hipkiln/tile/tasks.h"

namespace hipkiln::attention::backward {

template <int Count, class Run>
struct Tasks {
  static constexpr int kCount = Count;
  Run run;
};

template <int Count, class Run>
HIPKILN_INLINE Tasks<Count, Run> tasks(Run run) {
  return {run};
}

inline constexpr int kLead = 8;  // This many matrix instructions take longer than a read of LDS.

// A View has slices for Blocks of lines, and each slice feeds Uses instructions. The phase before
// this one calls `start`, so that no phase begins by waiting for LDS.
template <class Mma, class View, int Blocks, int Uses>
class Phase {
  static constexpr int kSlices = Blocks * View::Depth::kCount, kSteps = kSlices * Uses;
  static constexpr int kAhead = least(ceil_div(kLead, Uses), kSlices);
  static constexpr int kHandOver = most(kSteps - kLead, 0);

 public:
  // The n-th of kLead shares of its first reads.
  HIPKILN_INLINE void start(const View& view, int n) {
    run_share<kAhead, kLead>(n, [&](int i) HIPKILN_INLINE_LAMBDA { read(view, i); });
  }

  // Calls `multiply(operand(slice, use), block, s, use)` for each instruction. After its last read
  // it calls `start_next(n)` for each n below kLead. With Depend, every task is done before that.
  template <bool Depend = false, class Hidden>
  HIPKILN_INLINE void run(const View& view, auto operand, auto multiply, Hidden hidden,
                          auto start_next) {
    constexpr int kTaskSteps = Depend ? most(kHandOver - kLead / 4, 1) : kSteps;
    auto a = operand(slices_[0], 0);
    repeat<kSteps>([&](int step) HIPKILN_INLINE_LAMBDA {
      const int i = step / Uses;
      multiply(a, i % Blocks, i / Blocks, step % Uses);
      end_vector_phase();
      if (step + 1 < kSteps) a = operand(slices_[(step + 1) / Uses], (step + 1) % Uses);
      end_vector_phase();
      if (step % Uses == 0 && i + kAhead < kSlices) read(view, i + kAhead);
      if (step < kTaskSteps) run_share<Hidden::kCount, kTaskSteps>(step, hidden.run);
      if (step >= kHandOver) run_share<kLead, kSteps - kHandOver>(step - kHandOver, start_next);
      end_vector_phase();
    });
  }

 private:
  HIPKILN_INLINE void read(const View& view, int i) {
    slices_[i] = view.slice(i % Blocks, i / Blocks);
  }

  typename View::Depth::Slice slices_[kSlices];
};

struct AsRead {
  HIPKILN_INLINE auto operator()(const auto& slice, int) const { return slice; }
};

// The n-th instruction of those that two slices fill.
template <class Mma, int N>
HIPKILN_INLINE void multiply_part(Floats<Mma::kAccumulators>& sums, Words<N> a, Words<N> b, int n) {
  constexpr int kWords = Mma::kOperandWords;
  sums = multiply(typename Mma::Element{}, part<kWords>(a, n * kWords), part<kWords>(b, n * kWords),
                  sums);
  keep_in_place(sums[0]);
}

// A pair's two products, over its walked rows in a TwoWayTile.
template <class Pair, class Tile>
class PairPhases {
  using T = Tiles<Pair>;
  using Mma = typename T::Mma;
  using ByRows = typename Tile::template ByRows<Pair::kHeadDim, 1>;
  static constexpr int kColumns = T::kColumns;

 public:
  using ByColumns = typename Tile::ByColumns;
  using Depth = typename ByColumns::Operand::Depth;
  using Factors = typename Depth::Slice[Depth::kCount][kColumns];  // P or dS, rounded.

  HIPKILN_INLINE void start_dot_products(const Tile& tile, int n) { dots_.start({tile, 0}, n); }
  HIPKILN_INLINE void start_sums(const Tile& tile, int n) { sums_.start({tile, 0}, n); }

  HIPKILN_INLINE void add_dot_products(typename T::Scores& scores, const Tile& tile,
                                       const auto& own, auto hidden, auto next) {
    const auto multiply = [&](auto slice, int block, int s, int use) HIPKILN_INLINE_LAMBDA {
      const int c = use % kColumns;
      multiply_part<Mma>(scores.block[block][c], slice, own.slice(c, s), use / kColumns);
    };
    dots_.run({tile, 0}, AsRead{}, multiply, hidden, next);
  }

  template <bool Depend = false>
  HIPKILN_INLINE void add_to(typename T::Output& sums, const Tile& tile, const Factors& factors,
                             auto hidden, auto next) {
    const auto multiply = [&](auto a, int blocks, int s, int use) HIPKILN_INLINE_LAMBDA {
      const int c = use % kColumns, b = use / kColumns / kSumParts;
      multiply_part<Mma>(sums.block[blocks * ByColumns::kBlocks + b][c], a, factors[s][c],
                         use / kColumns % kSumParts);
    };
    const auto operand = [](const auto& slice, int use) HIPKILN_INLINE_LAMBDA {
      return ByColumns::operand(slice, use / kColumns / kSumParts);
    };
    sums_.template run<Depend>({tile, 0}, operand, multiply, hidden, next);
  }

 private:
  static constexpr int kDotParts = ByRows::Line::kWords / Mma::kOperandWords;
  static constexpr int kSumParts = Depth::kWords / Mma::kOperandWords;

  Phase<Mma, ByRows, T::Scores::kRowBlocks, kColumns * kDotParts> dots_;
  Phase<Mma, ByColumns, T::Output::kRowBlocks / ByColumns::kBlocks,
        kColumns * kSumParts * ByColumns::kBlocks> sums_;
};

}  // namespace hipkiln::attention::backward
