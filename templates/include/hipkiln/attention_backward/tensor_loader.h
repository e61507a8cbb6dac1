// How one wave of Hopper's pipeline brings the two pairs' rows into LDS, by tensor copies.
#pragma once

#include "hipkiln/attention_backward/work.h"
#include "hipkiln/nvidia/ring.h"
#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln::attention::backward {

template <class Pass, int Rows>
struct TilePair {
  SwizzledTile<Rows, Pass::kHeadDim, typename Pass::Mma::Element> first;
  SwizzledTile<Rows, Pass::kHeadDimV, typename Pass::Mma::Element> second;
};

// A tensor map knows the tensor's bounds, but not a sequence's. So a tile with rows that may not be
// read lands on a barrier of the loader's own, which then clears those and passes the tile on.
class TensorLoader {
 public:
  struct Source {
    const u8 (&maps)[2][128];
    int batch, origin;
    Span readable;
  };

  HIPKILN_INLINE explicit TensorLoader(Mbarrier& edge) : edge_(edge) {}

  // `copy_more(barrier)` starts the copy of that many further bytes.
  template <class Tiles>
  HIPKILN_INLINE void load(Tiles& tiles, Mbarrier& filled, const Source& from, Step step,
                           u32 more_bytes, auto copy_more) {
    const Span rows = {from.readable.begin - step.first, from.readable.end - step.first};
    const bool is_whole = rows.begin <= 0 && rows.end >= tiles.first.kRows;
    Mbarrier& landed = is_whole ? filled : edge_;
    if (is_elected()) {
      landed.arrive_expecting(sizeof(Tiles) + more_bytes);
      copy(tiles.first, landed, from.maps[0], from, step);
      copy(tiles.second, landed, from.maps[1], from, step);
      copy_more(landed);
    }
    if (is_whole) return;
    edge_.wait(parity_);
    parity_ ^= 1;
    clear(tiles, {0, rows.begin});
    clear(tiles, {rows.end, tiles.first.kRows});
    async_proxy_fence();
    __syncwarp();
    if (is_elected()) filled.arrive();
  }

 private:
  template <class Tile>
  HIPKILN_INLINE static void copy(Tile& tile, Mbarrier& landed, const void* map, const Source& from,
                                  Step step) {
    HIPKILN_UNROLL
    for (int p = 0; p < Tile::kPanels; ++p) {
      copy_box(tile.panel[p], map, landed, p * Tile::kPanelColumns, from.origin + step.first,
               step.head, from.batch);
    }
  }

  template <class Tiles>
  HIPKILN_INLINE static void clear(Tiles& tiles, Span rows) {
    constexpr int kRowBytes = decltype(Tiles::first)::kRowBytes;
    constexpr int kAtOnce = arch::kWaveSize * kChunkBytes;
    _Pragma("unroll 1")
    for (int byte = rows.begin * kRowBytes + lane_index() * kChunkBytes;
         byte < rows.end * kRowBytes; byte += kAtOnce) {
      for (auto& panel : tiles.first.panel) store_lds(panel + byte, Chunk{});
      for (auto& panel : tiles.second.panel) store_lds(panel + byte, Chunk{});
    }
  }

  Mbarrier& edge_;
  u32 parity_ = 0;
};

}  // namespace hipkiln::attention::backward
