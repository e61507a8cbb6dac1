// Moves a tensor's tiles into LDS through registers, so that loads overlap with other work.
#pragma once

#include "hipkiln/tile/words.h"

namespace hipkiln {

// How Threads share a tile of Bundles by Chunks. Runs of lanes read neighbouring chunks; beyond
// that a thread keeps to as few rows as it can, since a row may cost a page lookup.
template <int Threads, int Bundles, int Chunks, int ChunksTogether>
struct TileShare {
  static constexpr u32 kRun = least(ChunksTogether, Chunks & -Chunks);
  static constexpr u32 kDown = least<u32>(Bundles, Threads / kRun);
  static constexpr u32 kAcross = Threads / kDown;
  static constexpr int kBundles = Bundles / kDown;
  static constexpr int kChunks = ceil_div<u32>(Chunks, kAcross);
  static_assert(kBundles * kDown == Bundles && kDown * kAcross == Threads);

  HIPKILN_INLINE static u32 bundle(int b) { return b * kDown + thread_index() / kRun % kDown; }

  HIPKILN_INLINE static u32 chunk(int c) {
    const u32 thread = thread_index() % Threads;
    return c * kAcross + thread / (kRun * kDown) * kRun + thread % kRun;
  }

  HIPKILN_INLINE static bool has_chunk(int c) {
    return (c + 1) * kAcross <= Chunks || chunk(c) < Chunks;
  }
};

// Takes the tiles of a Source, one after another, from the row `first` on.
//
// A Source finds a row in two steps, `locate` and `row`, because the first may be a load itself.
// It is issued a whole tile ahead.
template <class Tile, class Element, class Source, int Threads>
class Staging {
  static constexpr int kChunkLength = kChunkBytes / Source::Element::kBytes;
  using Share = TileShare<Threads, Tile::kRows / Tile::kBundle, Tile::kColumns / kChunkLength,
                          Tile::kChunksTogether>;

 public:
  HIPKILN_INLINE Staging(Source source, int first) : source_(source), next_(first) { locate(); }

  // Starts to load the next tile.
  HIPKILN_INLINE void fetch() {
    for_each_row([&](int b, int i, int row_in_tile) {
      const auto row = source_.row(next_, row_in_tile, locations_[b][i]);
      HIPKILN_UNROLL
      for (int c = 0; c < Share::kChunks; ++c) {
        chunks_[b][c][i] = source_.load(row, Share::chunk(c) * kChunkBytes);
      }
    });
    next_ += Tile::kRows;
    locate();
    end_phase();
  }

  // Writes the tile that was fetched last.
  HIPKILN_INLINE void store(Tile& tile) const {
    HIPKILN_UNROLL
    for (int b = 0; b < Share::kBundles; ++b) {
      HIPKILN_UNROLL
      for (int c = 0; c < Share::kChunks; ++c) {
        Words<kChunkLength * Element::kBytes / 4> rows[Tile::kBundle];
        HIPKILN_UNROLL
        for (int i = 0; i < Tile::kBundle; ++i) {
          rows[i] = widen<Element, typename Source::Element>(chunks_[b][c][i]);
        }
        if (Share::has_chunk(c)) tile.store(Share::bundle(b), Share::chunk(c) * kChunkLength, rows);
      }
    }
  }

 private:
  template <class Visit>
  HIPKILN_INLINE static void for_each_row(Visit visit) {
    HIPKILN_UNROLL
    for (int b = 0; b < Share::kBundles; ++b) {
      HIPKILN_UNROLL
      for (int i = 0; i < Tile::kBundle; ++i) visit(b, i, Tile::source_row(Share::bundle(b), i));
    }
  }

  HIPKILN_INLINE void locate() {
    for_each_row([&](int b, int i, int row) { locations_[b][i] = source_.locate(next_ + row); });
  }

  Source source_;
  int next_;
  typename Source::Location locations_[Share::kBundles][Tile::kBundle];
  Chunk chunks_[Share::kBundles][Share::kChunks][Tile::kBundle];
};

}  // namespace hipkiln
