// The two ways in which the warp_specialized schedule's producer brings Q, K and V into LDS.
#pragma once

#include "hipkiln/attention/kv.h"
#include "hipkiln/nvidia/ring.h"
#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln::attention {

using MappedArgs = hipkiln_attention_mapped_args;

// One thread drives the tensor copy engine. Its bounds are the whole tensor's, so this is only for
// calls whose sequences fill their tensors.
template <class Config>
class TensorMapLoader {
 public:
  using Argument = MappedArgs;
  static constexpr int kThreads = 1;
  static constexpr bool kNeedsProxyFence = false;

  HIPKILN_INLINE static const Args& args_of(const Argument& argument) { return argument.args; }

  HIPKILN_INLINE TensorMapLoader(const Argument& maps, const Work& work)
      : maps_(maps), work_(work) {}

  template <class Tile>
  HIPKILN_INLINE void queries(Tile& tile, Mbarrier& landed) const {
    copy(tile, landed, maps_.q_map, work_.rows.begin, work_.heads.begin);
  }

  template <class Tile>
  HIPKILN_INLINE void keys(Tile& tile, Mbarrier& landed, int first_key) const {
    copy(tile, landed, maps_.k_map, first_key, work_.kv_head);
  }

  template <class Tile>
  HIPKILN_INLINE void values(Tile& tile, Mbarrier& landed, int first_key) const {
    copy(tile, landed, maps_.v_map, first_key, work_.kv_head);
  }

 private:
  template <class Tile>
  HIPKILN_INLINE void copy(Tile& tile, Mbarrier& landed, const void* map, int token,
                           int head) const {
    landed.arrive_expecting(sizeof(Tile));
    HIPKILN_UNROLL
    for (int p = 0; p < Tile::kPanels; ++p) {
      copy_box(tile.panel[p], map, landed, p * Tile::kPanelColumns, token, head,
               work_.sequence.index);
    }
  }

  const MappedArgs& maps_;
  const Work& work_;
};

// The whole warpgroup copies chunks, for any layout that PagedKv knows. Eight lanes take a row's
// panel together. Each of them finds one in eight of their rows, and tells the others.
template <class Config>
class ChunkLoader {
  static constexpr int kLanesPerRow = 8, kRowsAtOnce = kWarpgroupThreads / kLanesPerRow;
  static_assert(Config::kTileKv <= kWarpgroupThreads);

 public:
  using Argument = Args;
  static constexpr int kThreads = kWarpgroupThreads;
  static constexpr bool kNeedsProxyFence = true;

  HIPKILN_INLINE static const Args& args_of(const Argument& argument) { return argument; }

  HIPKILN_INLINE ChunkLoader(const Args& args, const Work& work)
      : args_(args),
        work_(work),
        keys_(args, work, args.k, args.head_dim),
        values_(args, work, args.v, args.head_dim_v),
        page_(keys_.locate(work.keys.begin + own_row())) {}

  template <class Tile>
  HIPKILN_INLINE void queries(Tile& tile, Mbarrier& landed) const {
    _Pragma("unroll 1")  // The producer has few registers.
    for (int i = 0; i < Tile::kRows / kRowsAtOnce; ++i) {
      const int token = work_.sequence.queries.begin + work_.query(row(i)).position;
      copy_row(tile, i, row_of(args_.q, work_.sequence.index, token, work_.heads.begin),
               args_.head_dim);
    }
    landed.arrive_after_copies();
  }

  template <class Tile>
  HIPKILN_INLINE void keys(Tile& tile, Mbarrier& landed, int first_key) const {
    copy_rows(tile, landed, args_.head_dim, keys_.row(first_key, own_row(), page_));
  }

  // Follows `keys` for the same tile, and looks up the next one's pages.
  template <class Tile>
  HIPKILN_INLINE void values(Tile& tile, Mbarrier& landed, int first_key) {
    const u8* const own = values_.row(first_key, own_row(), page_);
    page_ = keys_.locate(first_key + Config::kTileKv + own_row());
    copy_rows(tile, landed, args_.head_dim_v, own);
  }

 private:
  HIPKILN_INLINE static u32 place() { return thread_index() % kLanesPerRow; }
  HIPKILN_INLINE static u32 row(u32 i) {
    return i * kRowsAtOnce + thread_index() % kWarpgroupThreads / kLanesPerRow;
  }
  HIPKILN_INLINE static int own_row() { return row(place()); }

  template <class Tile>
  HIPKILN_INLINE static void copy_rows(Tile& tile, Mbarrier& landed, int head_dim, const u8* own) {
    HIPKILN_UNROLL
    for (int i = 0; i < Tile::kRows / kRowsAtOnce; ++i) {
      copy_row(tile, i, (const u8*)__shfl_sync(kAllLanes, u64(own), i, kLanesPerRow), head_dim);
    }
    landed.arrive_after_copies();
  }

  // The thread's chunk in each panel of its i-th row. Zeros pad the row to the tile's width.
  template <class Tile>
  HIPKILN_INLINE static void copy_row(Tile& tile, int i, const u8* source, int head_dim) {
    u8* const first = tile.chunk(row(0), place()) + i * kRowsAtOnce * Tile::kRowBytes;
    HIPKILN_UNROLL
    for (int p = 0; p < Tile::kPanels; ++p) {
      copy_chunk(first + p * sizeof(tile.panel[0]),
                 source + place() * kChunkBytes + p * Tile::kRowBytes,
                 p * Tile::kPanelColumns + 8 * place() < head_dim);
    }
  }

  const Args& args_;
  const Work& work_;
  PagedKv<Config> keys_, values_;
  int page_;
};

}  // namespace hipkiln::attention
