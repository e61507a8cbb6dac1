// How K reaches the direct_k pipeline. A stream starts on the first tile when it is made, and
// `next(parity)` gives a tile's Operands and starts on the tile after it. The caller then
// spreads `copy(i, parity)`, for each of kCopies, between its matrix instructions.
#pragma once

#include "hipkiln/attention/interleaving.h"
#include "hipkiln/tile/feeds.h"

namespace hipkiln::attention {

// Through two buffers in LDS. Each `next` must follow a barrier that completes the latest fill.
template <class Config, class Feed, int Ahead>
class KeysThroughLds {
 public:
  using Tile = typename Feed::Tile;
  static constexpr int kCopies = Feed::kCopies;
  struct Lds {
    Tile keys[2];
  };

  template <class Source>
  HIPKILN_INLINE KeysThroughLds(Source source, int first, Lds& lds)
      : feed_(source, first), lds_(lds) {
    feed_.prepare();
    refill(feed_, lds.keys[0]);
  }

  HIPKILN_INLINE auto next(int parity) {
    KeyOperands<Config, Tile, Ahead> operands(lds_.keys[parity]);
    feed_.begin_fill(lds_.keys[1 - parity]);
    feed_.prepare();
    return operands;
  }

  HIPKILN_INLINE void copy(int i, int parity) { feed_.copy(i, lds_.keys[1 - parity]); }

 private:
  Feed feed_;
  Lds& lds_;
};

// From memory straight to registers. That needs no LDS and no barrier, but every wave loads all of
// K. Taking an operand starts the load of the one that replaces it, a whole tile ahead of its use.
template <class Config, class Source>
class DirectKeys {
  using Mma = typename Config::Mma;

 public:
  struct Tile {
    using Depth = Slices<Mma, Config::kHeadDim * Mma::Element::kBytes>;
  };
  static constexpr int kCopies = 0;
  static constexpr bool kReloads = true;  // `take` loads from memory.
  struct Lds {};

  HIPKILN_INLINE DirectKeys(Source source, int first, Lds&) : source_(source), next_(first) {
    locate();
    next(0);
    HIPKILN_UNROLL
    for (int i = 0; i < kBlocks * Depth::kCount; ++i) load(i);
  }

  HIPKILN_INLINE DirectKeys& next(int) {
    HIPKILN_UNROLL
    for (int b = 0; b < kBlocks; ++b) rows_[b] = source_.row(next_, line(b), locations_[b]);
    next_ += Config::kTileKv;
    locate();
    return *this;
  }

  HIPKILN_INLINE void copy(int, int) {}

  HIPKILN_INLINE static int block(int i) { return i / Depth::kCount; }
  HIPKILN_INLINE static int slice(int i) { return i % Depth::kCount; }

  template <class Use>
  HIPKILN_INLINE void take(int i, Use use) {
    use(slices_[i]);
    load(i);
  }

 private:
  using Depth = typename Tile::Depth;
  static constexpr int kBlocks = Config::kTileKv / Mma::kLines;
  static_assert(Depth::kPieceBytes == kChunkBytes);

  HIPKILN_INLINE static int line(int b) { return b * Mma::kLines + Mma::line(); }

  HIPKILN_INLINE void locate() {
    HIPKILN_UNROLL
    for (int b = 0; b < kBlocks; ++b) locations_[b] = source_.locate(next_, line(b));
  }

  HIPKILN_INLINE void load(int i) {
    slices_[i] = gather<Depth::kWords>(
        slice(i), [&](int piece) { return source_.load(rows_[block(i)], Depth::offset(piece)); });
  }

  Source source_;
  int next_;
  typename Source::Location locations_[kBlocks];
  typename Source::Row rows_[kBlocks];
  typename Depth::Slice slices_[kBlocks * Depth::kCount];
};

}  // namespace hipkiln::attention
