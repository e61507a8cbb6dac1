// How a warpgroup rewrites a tile of FP8 in LDS, where wgmma cannot take it as it was loaded.
#pragma once

#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln {

// Visits `load(0)` to `load(Count - 1)`. Each is loaded before the visits just ahead of it store,
// which the compiler could not risk.
template <int Count, class Load, class Visit>
HIPKILN_INLINE void for_each_loaded(Load load, Visit visit) {
  constexpr int kAhead = 2;
  Chunk chunks[Count];
  HIPKILN_UNROLL
  for (int n = -kAhead; n < Count; ++n) {
    if (n + kAhead < Count) chunks[n + kAhead] = load(n + kAhead);
    if (n >= 0) visit(n, chunks[n]);
  }
}

// Widens FP8 to 16 bits. Neighbouring lanes take eight rows, whose chunks lie in different banks.
template <int Rows, int Columns, class Wide>
HIPKILN_INLINE void convert(SwizzledTile<Rows, Columns, Fp8>& from,
                            SwizzledTile<Rows, Columns, Wide>& to) {
  constexpr int kAtOnce = 32, kPanels = SwizzledTile<Rows, Columns, Wide>::kPanels;
  static_assert(Rows % kAtOnce == 0);
  const u32 row = wave_index() % 4 * 8 + lane_index() % 8, place = lane_index() / 8;
  const auto down = [&](int n) { return n / kPanels * kAtOnce * to.kRowBytes; };
  for_each_loaded<Rows / kAtOnce * kPanels>(
      [&](int n) {
        const int p = n % kPanels;
        const u8* const first = from.chunk(row, p % 2 * 4 + place);
        return load_lds<Chunk>(first + p / 2 * sizeof(from.panel[0]) + down(n));
      },
      [&](int n, Chunk narrow) {
        const Words<8> wide = widen<Wide, Fp8>(narrow);
        HIPKILN_UNROLL
        for (int half = 0; half < 2; ++half) {
          u8* const first = to.chunk(row, 2 * place + half);
          store_lds(first + n % kPanels * sizeof(to.panel[0]) + down(n), part<4>(wide, 4 * half));
        }
      });
}

// 128 rows of FP8, transposed, since wgmma transposes only 16-bit operands.
//
// Rows come in the order of `as_wgmma_operand`. Of every 16 columns, the even ones come first.
// Eight lines of ones follow the columns, so that a product also sums its other operand.
template <int Columns>
struct TransposedFp8Tile : SwizzledTile<Columns + 8, 128, Fp8> {
  // Which of a lane's accumulators to take as the j-th, so that it has four neighbouring columns.
  HIPKILN_INLINE static constexpr int accumulator(int j) {
    return j / 4 * 4 + j % 2 * 2 + j / 2 % 2;
  }

  // Which column a line stands for, once the accumulators are so arranged.
  HIPKILN_INLINE static constexpr int column_at(int line) {
    return (line & ~14) | (line & 6) << 1 | (line & 8) >> 2;
  }

  // One whole warpgroup must call this.
  HIPKILN_INLINE void write_ones() {
    constexpr u32 kFourOnes = 0x38383838;
    store_lds(this->chunk(Columns, 0) + thread_index() % kWarpgroupThreads * 8,
              Words<2>{kFourOnes, kFourOnes});
  }
};

// A wave takes 32 rows. The load transposes pairs of columns, and the lanes then part them.
template <int Columns>
HIPKILN_INLINE void convert(SwizzledTile<128, Columns, Fp8>& from, TransposedFp8Tile<Columns>& to) {
  const u32 row = opaque(thread_index()) % kWarpgroupThreads;
  u8* const first = to.chunk(row % 16, row / 16);
  for_each_loaded<Columns / kChunkBytes>(
      [&](int n) { return load_lds_transposed(from.chunk(row, n)); },
      [&](int n, Words<4> pairs) {
        store_matrices(first + n * kChunkBytes * to.kRowBytes,
                       {pick_bytes<0, 2, 4, 6>(pairs[0], pairs[1]),
                        pick_bytes<1, 3, 5, 7>(pairs[0], pairs[1]),
                        pick_bytes<0, 2, 4, 6>(pairs[2], pairs[3]),
                        pick_bytes<1, 3, 5, 7>(pairs[2], pairs[3])});
      });
}

}  // namespace hipkiln
