// One K tile of a and of b: how it lies in LDS, and which chunks of it each thread brings there.
// A Side is Config::A or Config::B.
#pragma once

#include "hipkiln/gemm/work.h"
#include "hipkiln/tile/mma.h"

namespace hipkiln::gemm {

// Rows are cut into lines of kLineBytes: first come all their first lines, and so on. A copy fills
// LDS in lane order, which rules out padding, so each line's chunks are permuted instead. The
// generator picks a permutation under which reads have the fewest bank conflicts.
template <class Config, class Side>
struct OperandTile {
  using Element = typename Side::Element;
  using Mma = typename Config::Mma;
  static constexpr u32 kRows = Side::kRows, kLineBytes = Side::kLineBytes;
  static constexpr u32 kRowBytes = Config::kTileK * Element::kBits / 8;
  static constexpr u32 kPanelBytes = kPanel * Element::kBits / 8;
  static_assert(Mma::kLines * Side::kSwizzleStep / 2 % Side::kSwizzleChunks == 0);

  alignas(Config::kTileAlignment) u8 bytes[kRows * kRowBytes];

  // The row, and the offset in it, of the chunk that lies at `place`.
  HIPKILN_INLINE static u32 row_at(u32 place) { return place / kLineBytes % kRows; }
  HIPKILN_INLINE static u32 column_at(u32 place) {
    return place / (kRows * kLineBytes) * kLineBytes + swizzled(row_at(place), place % kLineBytes);
  }

  // The line of that row which holds that offset.
  HIPKILN_INLINE const u8* line(u32 row, u32 offset) const {
    return bytes + (offset / kLineBytes * kRows + row) * kLineBytes;
  }

  // What lies at `start + offset` in row `first_row + own`. The first is a multiple of
  // Mma::kLines, and the offset does not reach into the next line.
  template <class T>
  HIPKILN_INLINE T read(u32 first_row, u32 own, u32 start, u32 offset) const {
    return load_lds<T>(line(first_row + own, start) + swizzled(own, start % kLineBytes + offset));
  }

  // The lane's s-th slice of one panel of the Mma::kLines rows from `first_row` on, for an
  // instruction on FP8. A slice of FP4 covers the same k, in half as many chunks.
  using Depth = Slices<Mma, kPanel>;
  using Slice = Words<Depth::kWords * Element::kBits / 8>;
  HIPKILN_INLINE Slice slice(u32 first_row, u32 panel, int s) const {
    return gather<sizeof(Slice) / 4>(s, [&](int piece) {
      const u32 spaced = (Mma::group() * Side::kGroupSpacing + piece) * kChunkBytes;
      const u32 in_panel = Side::kGroupSpacing == 1 ? Depth::offset(piece) : spaced;
      return read<Chunk>(first_row, Mma::line(), panel * kPanelBytes, in_panel);
    });
  }

  // Where an offset of that row's line lies in LDS. It is its own inverse.
  HIPKILN_INLINE static u32 swizzled(u32 row, u32 offset) {
    return offset ^ row * Side::kSwizzleStep / 2 % Side::kSwizzleChunks * kChunkBytes;
  }
};

template <class Config>
inline constexpr bool kStreamsB = requires { Config::kStreamsB; };

template <class Config>
struct Stage {
  using A = OperandTile<Config, typename Config::A>;
  using B = OperandTile<Config, typename Config::B>;

  A a;
  B b;
};

// A thread's chunks of each K tile of one operand. Beyond the operand's last row and the split's
// last chunk, those are read again. So nothing outside the tensor is touched, and every step issues
// the same loads.
template <class Config, class Side>
class Operand {
  using Tile = OperandTile<Config, Side>;
  using Element = typename Side::Element;
  static constexpr u32 kAllChunks = sizeof(Tile) / kChunkBytes;

 public:
  static constexpr int kMostChunks = ceil_div<u32>(kAllChunks, Config::kThreads);
  static constexpr int kFewestChunks = kAllChunks / Config::kThreads;

  HIPKILN_INLINE Operand(const hipkiln_matrix& matrix, const Rows& rows, const Work& work)
      : length_(bytes_of<Element>(work.length_k)) {
    HIPKILN_UNROLL
    for (int i = 0; i < kMostChunks; ++i) {
      const u32 row = rows[Tile::row_at(place(i))];
      rows_[i] = matrix.data + (row * matrix.row_stride + bytes_of<Element>(work.first_k));
    }
  }

  // Calls visit(i, offset in the tile) for each of the thread's chunks.
  template <class Visit>
  HIPKILN_INLINE static void for_each(Visit visit) {
    if (kAllChunks < Config::kThreads && wave_index() >= kAllChunks / arch::kWaveSize) return;
    HIPKILN_UNROLL
    for (int i = 0; i < kMostChunks; ++i) visit(i, place(i));
  }

  HIPKILN_INLINE const u8* source(int i, int step) const {
    const u32 offset = step * Tile::kRowBytes + Tile::column_at(place(i));
    return rows_[i] + least(offset, length_ - kChunkBytes);
  }

  // Once the thread's chunks of that step are in the tile: zeroes those past the end of K.
  HIPKILN_INLINE void trim(Tile& tile, int step) const {
    const u32 remaining = length_ - step * Tile::kRowBytes;
    if (remaining >= Tile::kRowBytes) return;
    _Pragma("unroll 1")
    for (u32 at = place(0); at < sizeof tile; at += Config::kThreads * kChunkBytes) {
      if (Tile::column_at(at) >= remaining) store_lds(tile.bytes + at, Chunk{});
    }
  }

 private:
  HIPKILN_INLINE static u32 place(int i) {
    return (i * Config::kThreads + thread_index() % Config::kThreads) * kChunkBytes;
  }

  const u8* rows_[kMostChunks];
  u32 length_;  // In bytes.
};

}  // namespace hipkiln::gemm
