// Register tiles, and the matrix multiply over them, for any arch's lane layout.
#pragma once

#include "hipkiln/tile/words.h"

namespace hipkiln {

// One matrix instruction: D[Lines, Lines] += A[Lines, Depth] B[Depth, Lines].
//
// A lane holds part of one row of A, and parts of that same column of B and of D. Which part of
// the depth does not matter, as long as A and B agree.
template <class Element_, int Lines, int Depth>
struct Mma {
  using Element = Element_;
  static constexpr int kLines = Lines;
  static constexpr int kGroups = arch::kWaveSize / Lines;
  static constexpr int kOperandGroups = arch::kReplicatedOperands ? 1 : kGroups;
  static constexpr int kOperandWords = Depth * Element::kBytes / 4 / kOperandGroups;
  static constexpr int kAccumulators = Lines / kGroups;
  // The rows of 16-bit elements that one `load_lds_transposed` covers.
  static constexpr int kRowsPerRead = HIPKILN_TRANSPOSED_READ_BYTES / 2 * kGroups;

  HIPKILN_INLINE static int line() { return matrix_line<Lines>(); }
  HIPKILN_INLINE static int group() { return matrix_group<Lines>(); }

  // The same, worked out where they are asked for. A persistent kernel would otherwise hold them,
  // and all that follows from them, in registers throughout.
  HIPKILN_INLINE static int fresh_line() {
    constexpr u32 kApart = kLanesBetweenGroups<Lines>;
    const u32 lane = opaque(thread_index()) % arch::kWaveSize;
    return lane / (kApart * kGroups) * kApart + lane % kApart;
  }
  HIPKILN_INLINE static int fresh_group() {
    return opaque(thread_index()) / kLanesBetweenGroups<Lines> % kGroups;
  }

  // The row of a lane's j-th accumulator, counting on through blocks stacked below one another.
  HIPKILN_INLINE static constexpr int row(int j, int group) {
    constexpr int kRun = arch::kAccumulatorRun;
    return j / kRun * kRun * kGroups + group * kRun + j % kRun;
  }

  // Combines `value` over the lanes that share a line; each of them gets the result.
  template <int Step = 1, class Combine>
  HIPKILN_INLINE static float across_groups(float value, Combine combine) {
    if constexpr (Step == kGroups) {
      return value;
    } else {
      const u32 other = exchange<Step * kLanesBetweenGroups<Lines>>(bit_cast<u32>(value));
      return across_groups<2 * Step>(combine(value, bit_cast<float>(other)), combine);
    }
  }

  // Word w of group g becomes word g of group w, among the lanes that share a line.
  template <int Step = 1>
  HIPKILN_INLINE static Words<kGroups> transpose_across_groups(Words<kGroups> words) {
    if constexpr (Step == kGroups) {
      return words;
    } else {
      const bool upper = group() & Step;
      HIPKILN_UNROLL
      for (int w = 0; w < kGroups; ++w) {
        if (w & Step) continue;
        const u32 low = words[w], high = words[w + Step];
        const u32 got = exchange<Step * kLanesBetweenGroups<Lines>>(upper ? low : high);
        words[w] = upper ? got : low;
        words[w + Step] = upper ? high : got;
      }
      return transpose_across_groups<2 * Step>(words);
    }
  }

  // d[i] += a b[i], over as many instructions' depth as the operands hold.
  template <int N, int Blocks>
  HIPKILN_INLINE static void accumulate(Floats<kAccumulators> (&d)[Blocks], const Words<N>& a,
                                        const Words<N> (&b)[Blocks]) {
    accumulate(d, a, b, [](int) {});
  }

  // The same, with a call of `after(n)` once n of those depths are done.
  template <int N, int Blocks, class After>
  HIPKILN_INLINE static void accumulate(Floats<kAccumulators> (&d)[Blocks], const Words<N>& a,
                                        const Words<N> (&b)[Blocks], After after) {
    HIPKILN_UNROLL
    for (int first = 0; first < N; first += kOperandWords) {
      const auto operand = [first](Words<N> words) { return part<kOperandWords>(words, first); };
      HIPKILN_UNROLL
      for (int i = 0; i < Blocks; i += kBlocksPerInstruction) {
        if constexpr (kBlocksPerInstruction == 1) {
          d[i] = multiply(Element{}, operand(a), operand(b[i]), d[i]);
        } else {
          multiply_pair(Element{}, operand(a), operand(b[i]), operand(b[i + 1]), d[i], d[i + 1]);
        }
      }
      after(first / kOperandWords + 1);
    }
  }
};

// A wave's fp32 tile. A lane owns one column in each of kColumns blocks, and kLength rows of it.
template <class Mma, int Rows, int Columns>
struct Accumulators {
  static constexpr int kRowBlocks = Rows / Mma::kLines;
  static constexpr int kColumns = Columns / Mma::kLines;
  static constexpr int kLength = Rows / Mma::kGroups;

  Floats<Mma::kAccumulators> block[kRowBlocks][kColumns];

  HIPKILN_INLINE float at(int column, int j) const {
    return block[j / Mma::kAccumulators][column][j % Mma::kAccumulators];
  }

  // Replaces each value in one of the lane's columns by `change(value, j)`.
  template <class Change>
  HIPKILN_INLINE void transform(int column, Change change) {
    HIPKILN_UNROLL
    for (int j = 0; j < kLength; ++j) {
      block[j / Mma::kAccumulators][column][j % Mma::kAccumulators] = change(at(column, j), j);
    }
  }

  HIPKILN_INLINE void scale(int column, float factor) {
    transform(column, [factor](float value, int) { return value * factor; });
  }

  // Combines the lane's values of one column. Two chains halve the wait for each result.
  template <class Combine>
  HIPKILN_INLINE float reduce(int column, Combine combine) const {
    float even = at(column, 0), odd = at(column, 1);
    HIPKILN_UNROLL
    for (int j = 2; j < kLength; j += 2) {
      even = combine(even, at(column, j));
      odd = combine(odd, at(column, j + 1));
    }
    return combine(even, odd);
  }
};

// How a wave shares out operand lines of LineBytes. The groups take pieces in turn, each piece one
// memory access. A slice is the fewest pieces of a lane that fill whole instructions.
template <class Mma, int LineBytes>
struct Slices {
  static constexpr int kPieceBytes = LineBytes % (16 * Mma::kOperandGroups) == 0 ? 16 : 8;
  static constexpr int kWords = most(kPieceBytes / 4, Mma::kOperandWords);
  static constexpr int kCount = LineBytes / (4 * kWords * Mma::kOperandGroups);
  static_assert(kCount * 4 * kWords * Mma::kOperandGroups == LineBytes);

  using Piece = Words<kPieceBytes / 4>;
  using Slice = Words<kWords>;

  // Where in the line the lane's n-th piece lies.
  HIPKILN_INLINE static int offset(int piece, u32 group = Mma::group()) {
    return (piece * Mma::kOperandGroups + group % Mma::kOperandGroups) * kPieceBytes;
  }

  HIPKILN_INLINE static Slice from_lds(const u8* line, int slice) {
    return gather<kWords>(slice, [&](int piece) { return load_lds<Piece>(line + offset(piece)); });
  }
};

}  // namespace hipkiln
