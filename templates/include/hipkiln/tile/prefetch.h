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

  // A persistent kernel would otherwise keep all that follows from it in registers throughout.
  u32 thread = opaque(thread_index()) % Threads;

  HIPKILN_INLINE u32 bundle(int b) const { return b * kDown + thread / kRun % kDown; }

  HIPKILN_INLINE u32 chunk(int c) const {
    return c * kAcross + thread / (kRun * kDown) * kRun + thread % kRun;
  }

  HIPKILN_INLINE bool has_chunk(int c) const {
    return (c + 1) * kAcross <= Chunks || chunk(c) < Chunks;
  }
};

// Takes the tiles of a Source, one after another, from the row `first` on.
//
// A Source knows where a tensor's rows lie; attention/kv.h has examples. It finds a row in two
// steps, because the first may be a load itself, which is therefore issued a whole tile ahead:
//
//   locate(first, row_in_tile)         gives a Location, such as a page, in the tile from `first`
//   row(first, row_in_tile, location)  gives a Row
//   load(row, offset)                  gives the Chunk at that byte of it
//   copy(row, offset, lds)             copies that chunk to LDS instead, for a CopiedFeed
//
// With several Slots, as many tiles can be in flight. The caller takes the slots in turn.
template <class Tile, class Element, class Source, int Threads, int Slots = 1>
class Prefetcher {
  static constexpr int kChunkLength = kChunkBytes / Source::Element::kBytes;
  using Share = TileShare<Threads, Tile::kRows / Tile::kBundle, Tile::kColumns / kChunkLength,
                          Tile::kChunksTogether>;

 public:
  HIPKILN_INLINE Prefetcher(Source source, int first) : source_(source), next_(first) {
    HIPKILN_UNROLL
    for (int slot = 0; slot < Slots; ++slot) locate(slot, first + slot * Tile::kRows);
  }

  // Starts to load the next tile.
  HIPKILN_INLINE void fetch(int slot = 0) {
    for_each_row([&](int b, int i, int row_in_tile) {
      const auto row = source_.row(next_, row_in_tile, locations_[slot][b][i]);
      HIPKILN_UNROLL
      for (int c = 0; c < Share::kChunks; ++c) {
        chunks_[slot][b][c][i] = source_.load(row, share_.chunk(c) * kChunkBytes);
      }
    });
    locate(slot, next_ + Slots * Tile::kRows);
    next_ += Tile::kRows;
    end_phase();
  }

  // Writes the tile that was fetched last into this slot.
  HIPKILN_INLINE void store(Tile& tile, int slot = 0) const {
    HIPKILN_UNROLL
    for (int b = 0; b < Share::kBundles; ++b) {
      HIPKILN_UNROLL
      for (int c = 0; c < Share::kChunks; ++c) {
        Words<kChunkLength * Element::kBytes / 4> rows[Tile::kBundle];
        HIPKILN_UNROLL
        for (int i = 0; i < Tile::kBundle; ++i) {
          rows[i] = widen<Element, typename Source::Element>(chunks_[slot][b][c][i]);
        }
        if (share_.has_chunk(c)) tile.store(share_.bundle(b), share_.chunk(c) * kChunkLength, rows);
      }
    }
  }

 private:
  template <class Visit>
  HIPKILN_INLINE void for_each_row(Visit visit) const {
    HIPKILN_UNROLL
    for (int b = 0; b < Share::kBundles; ++b) {
      HIPKILN_UNROLL
      for (int i = 0; i < Tile::kBundle; ++i) visit(b, i, Tile::source_row(share_.bundle(b), i));
    }
  }

  HIPKILN_INLINE void locate(int slot, int first) {
    for_each_row([&](int b, int i, int row) {
      locations_[slot][b][i] = source_.locate(first, row);
    });
  }

  Share share_;
  Source source_;
  int next_;
  typename Source::Location locations_[Slots][Share::kBundles][Tile::kBundle];
  Chunk chunks_[Slots][Share::kBundles][Share::kChunks][Tile::kBundle];
};

}  // namespace hipkiln
