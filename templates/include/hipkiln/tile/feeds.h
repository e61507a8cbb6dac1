// Feeds bring the tiles of a Source (see prefetch.h) to where the waves read them, in order.
//
// Each tile takes a `prepare()`, as early as registers allow, and then a `fill(tile)`. Any wave may
// read it after a barrier, if every wave has first waited for LDS and for its own kCopies copies.
// To spread those out, call `begin_fill(tile)` instead, and then `copy(i, tile)` for each.
#pragma once

#include "hipkiln/tile/lds.h"
#include "hipkiln/tile/prefetch.h"
#include "hipkiln/tile/segments.h"

namespace hipkiln {

// Through registers.
template <class Tile_, class Element, class Source, int Threads>
class PrefetchedFeed {
 public:
  using Tile = Tile_;
  static constexpr int kCopies = 0;

  HIPKILN_INLINE PrefetchedFeed(Source source, int first) : prefetcher_(source, first) {}

  HIPKILN_INLINE void prepare() { prefetcher_.fetch(); }

  HIPKILN_INLINE void fill(Tile& tile) {
    prefetcher_.store(tile);
    end_phase();  // The next loads, of any feed, can then have the same registers.
  }

  HIPKILN_INLINE void begin_fill(Tile& tile) { fill(tile); }
  HIPKILN_INLINE void copy(int, Tile&) {}

 private:
  Prefetcher<Tile, Element, Source, Threads> prefetcher_;
};

// By asynchronous copies into a SegmentedTile. A thread keeps to the same rows in every panel.
// With Frugal, `begin_fill` has each destination worked out anew, to save scalar registers.
template <class Tile_, class Source, int Threads, bool Frugal>
class CopiedFeed {
  static constexpr int kSegmentsAtOnce = Threads / Tile_::kSegmentLanes;
  static constexpr int kRows = Tile_::kSegmentsPerPanel / kSegmentsAtOnce;
  static_assert(kRows * kSegmentsAtOnce == Tile_::kSegmentsPerPanel);

 public:
  using Tile = Tile_;
  static constexpr int kCopies = kRows * Tile::kPanels;

  HIPKILN_INLINE CopiedFeed(Source source, int first) : source_(source), next_(first) { locate(); }

  HIPKILN_INLINE void prepare() {}

  HIPKILN_INLINE void fill(Tile& tile) {
    find_rows();
    HIPKILN_UNROLL
    for (int i = 0; i < kCopies; ++i) copy(i, tile);
  }

  HIPKILN_INLINE void begin_fill(Tile&) {
    find_rows();
    if constexpr (Frugal) first_byte_ = opaque_uniform(first_byte_);
  }

  HIPKILN_INLINE void copy(int i, Tile& tile) {
    const int r = i / Tile::kPanels, panel = i % Tile::kPanels;
    const u32 start = first_byte_ + Tile::segment_offset(panel, r * kSegmentsAtOnce);
    const u32 in_segment = lane_ * kChunkBytes;
    source_.copy(rows_[r], panel * Tile::kLineBytes + in_segment % Tile::kLineBytes,
                 copy_destination(tile.bytes + start, in_segment));
  }

 private:
  HIPKILN_INLINE u32 segment(int r) const { return r * kSegmentsAtOnce + first_segment_; }
  HIPKILN_INLINE u32 row(int r) const { return Tile::source_row(segment(r), lane_); }

  HIPKILN_INLINE void find_rows() {
    HIPKILN_UNROLL
    for (int r = 0; r < kRows; ++r) rows_[r] = source_.row(next_, row(r), locations_[r]);
    // Loads return in order, so a lookup behind the copies could not be used until they are done.
    next_ += Tile::kRows;
    locate();
  }

  HIPKILN_INLINE void locate() {
    HIPKILN_UNROLL
    for (int r = 0; r < kRows; ++r) locations_[r] = source_.locate(next_, row(r));
  }

  Source source_;
  int next_;
  u32 lane_ = opaque(thread_index()) % Tile::kSegmentLanes;
  u32 first_segment_ = wave_index() * arch::kWaveSize / Tile::kSegmentLanes % kSegmentsAtOnce;
  u32 first_byte_ = Tile::segment_offset(0, first_segment_);
  typename Source::Location locations_[kRows];
  typename Source::Row rows_[kRows];
};

template <class Feed>
HIPKILN_INLINE void refill(Feed& feed, typename Feed::Tile& tile) {
  feed.fill(tile);
  feed.prepare();
}

// Completes this wave's LDS accesses and all but its latest Pending copies, and meets the others.
template <int Pending, bool HasCopies>
HIPKILN_INLINE void end_transfers() {
  end_phase();
#if HIPKILN_DIRECT_TO_LDS_BYTES == 16
  if constexpr (HasCopies) wait_for_copies<Pending>();
#endif
  wait_for_lds();
  bare_barrier();
  end_phase();
}

}  // namespace hipkiln
