// One K tile of a and of b: how it lies in LDS, and which chunks of it each thread brings there.
#pragma once

#include "hipkiln/gemm/work.h"
#include "hipkiln/tile/mma.h"

namespace hipkiln::gemm {

// Rows are cut into lines of kLineBytes: first come all their first lines, and so on. A copy fills
// LDS in lane order, which rules out padding, so each line's chunks are permuted instead. The
// generator picks a permutation under which reads have no bank conflict.
template <class Config, int Rows>
struct OperandTile {
  static constexpr u32 kLineBytes = Config::kLineBytes;

  alignas(Config::kTileAlignment) u8 bytes[Rows * Config::kTileK];

  // The row, and the offset in it, of the chunk that lies at `place`.
  HIPKILN_INLINE static u32 row_at(u32 place) { return place / kLineBytes % Rows; }
  HIPKILN_INLINE static u32 column_at(u32 place) {
    return place / (Rows * kLineBytes) * kLineBytes + swizzled(row_at(place), place % kLineBytes);
  }

  // The line of that row which holds that panel.
  HIPKILN_INLINE const u8* line(u32 row, u32 panel) const {
    return bytes + (panel * kPanel / kLineBytes * Rows + row) * kLineBytes;
  }

  // The lane's s-th slice of one panel of the Mma::kLines rows from `first_row` on.
  HIPKILN_INLINE auto slice(u32 first_row, u32 panel, int s) const {
    using Mma = typename Config::Mma;
    using Depth = Slices<Mma, kPanel>;
    static_assert(Mma::kLines * Config::kSwizzleStep / 2 % Config::kSwizzleChunks == 0);
    const u8* const own = line(first_row + Mma::line(), panel);
    return gather<Depth::kWords>(s, [&](int piece) {
      const u32 spaced = (Mma::group() * Config::kGroupSpacing + piece) * kChunkBytes;
      const u32 in_panel = Config::kGroupSpacing == 1 ? Depth::offset(piece) : spaced;
      const u32 offset = panel * kPanel % kLineBytes + in_panel;
      return load_lds<Chunk>(own + swizzled(Mma::line(), offset));
    });
  }

 private:
  // Its own inverse.
  HIPKILN_INLINE static u32 swizzled(u32 row, u32 offset) {
    return offset ^ row * Config::kSwizzleStep / 2 % Config::kSwizzleChunks * kChunkBytes;
  }
};

template <class Config>
inline constexpr bool kStreamsB = requires { Config::kStreamsB; };

template <class Config>
struct Stage {
  OperandTile<Config, Config::kTileM> a;
  OperandTile<Config, Config::kTileN> b;
};

// A thread's chunks of each K tile of one operand. Beyond the operand's last row and the split's
// last chunk, those are read again. So nothing outside the tensor is touched, and every step issues
// the same loads.
template <class Config, int Rows>
class Operand {
  using Tile = OperandTile<Config, Rows>;
  static constexpr u32 kAllChunks = sizeof(Tile) / kChunkBytes;

 public:
  static constexpr int kMostChunks = ceil_div<u32>(kAllChunks, Config::kThreads);
  static constexpr int kFewestChunks = kAllChunks / Config::kThreads;

  HIPKILN_INLINE Operand(const hipkiln_matrix& matrix, u32 first_row, int rows, const Work& work)
      : length_(work.length_k) {
    HIPKILN_UNROLL
    for (int i = 0; i < kMostChunks; ++i) {
      const u32 row = least<u32>(first_row + Tile::row_at(place(i)), rows - 1);
      rows_[i] = matrix.data + (row * matrix.row_stride + work.first_k);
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
    const u32 k = step * Config::kTileK + Tile::column_at(place(i));
    return rows_[i] + least(k, length_ - kChunkBytes);
  }

  // Once the thread's chunks of that step are in the tile: zeroes those past the end of K.
  HIPKILN_INLINE void trim(Tile& tile, int step) const {
    const u32 remaining = length_ - step * Config::kTileK;
    if (remaining >= Config::kTileK) return;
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
  u32 length_;
};

}  // namespace hipkiln::gemm
