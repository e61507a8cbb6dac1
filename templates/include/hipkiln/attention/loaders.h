// The two ways in which a warpgroup that only loads brings Q, K and V into LDS.
#pragma once

#include "hipkiln/attention/kv.h"
#include "hipkiln/attention/route.h"
#include "hipkiln/attention/steps.h"
#include "hipkiln/nvidia/copies.h"
#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln::attention {

using MappedArgs = hipkiln_attention_mapped_args;

// One thread starts tensor copies. Those know only the whole tensor's bounds, so this is only for
// calls whose sequences fill their tensors.
template <class Config>
class DenseLoader {
 public:
  static constexpr int kThreads = 1;
  static constexpr Proxy kWrites = Proxy::kAsync, kQueryWrites = Proxy::kAsync;

  HIPKILN_INLINE DenseLoader(const MappedArgs& maps, const Work& work)
      : maps_(maps),
        work_(work),
        next_key_(Steps<Config>(work.keys).first),
        next_value_(next_key_) {}

  template <class Tile>
  HIPKILN_INLINE void queries(Tile& tile, Mbarrier& landed) const {
    copy(tile, landed, maps_.q_map, work_.rows.begin, work_.heads.begin);
  }

  template <class Tile>
  HIPKILN_INLINE void next_keys(Tile& tile, Mbarrier& landed) {
    copy(tile, landed, maps_.k_map, next_key_, work_.kv_head);
    next_key_ += Steps<Config>::kStride;
  }

  template <class Tile>
  HIPKILN_INLINE void next_values(Tile& tile, Mbarrier& landed) {
    copy(tile, landed, maps_.v_map, next_value_, work_.kv_head);
    next_value_ += Steps<Config>::kStride;
  }

 private:
  template <class Tile>
  HIPKILN_INLINE void copy(Tile& tile, Mbarrier& landed, const void* map, int token,
                           int head) const {
    if (is_elected()) {
      landed.arrive_expecting(sizeof(Tile));
      HIPKILN_UNROLL
      for (int p = 0; p < Tile::kPanels; ++p) {
        copy_box(tile.panel[p], map, landed, p * Tile::kPanelColumns, token, head,
                 work_.sequence.index);
      }
    }
  }

  const MappedArgs& maps_;
  const Work& work_;
  int next_key_, next_value_;
};

// How a warpgroup copies rows chunk by chunk. Eight lanes take a row's panel together.
struct RowChunks {
  static constexpr int kLanes = 8, kAtOnce = kWarpgroupThreads / kLanes;

  HIPKILN_INLINE static u32 place() { return thread_index() % kLanes; }
  HIPKILN_INLINE static u32 row(u32 i) {
    return i * kAtOnce + thread_index() % kWarpgroupThreads / kLanes;
  }

  // The thread's chunk in each panel of its i-th row. Zeros pad the row to the tile's width.
  template <class Tile>
  HIPKILN_INLINE static void copy(Tile& tile, int i, const u8* source, int length) {
    u8* const first = tile.chunk(row(0), place()) + i * kAtOnce * Tile::kRowBytes;
    HIPKILN_UNROLL
    for (int p = 0; p < Tile::kPanels; ++p) {
      const int offset = p * Tile::kRowBytes + place() * kChunkBytes;
      copy_chunk(first + p * sizeof(tile.panel[0]), source + offset,
                 offset < length * Tile::Element::kBytes);
    }
  }
};

// The tiles of K or of V, in any layout that PagedKv knows.
//
// A tile goes by tensor copies where it can, in boxes that each lie on one page. A tile that has
// keys outside the Work must not, since they may be NaN, and goes by chunks. Either way a thread
// needs one page, which it looks up a tile ahead.
template <class Config, int Columns>
class PagedTiles : PagedKv<Config> {
  using Tile = SwizzledTile<Config::kTileKv, Columns, typename Config::Cache>;
  static_assert(Tile::kRows <= kWarpgroupThreads && Tile::kRows % RowChunks::kAtOnce == 0);
  static_assert(Tile::kRows / HIPKILN_FEWEST_BOX_ROWS * Tile::kPanels <= kWarpgroupThreads);

 public:
  HIPKILN_INLINE PagedTiles(const Args& args, const Work& work, const hipkiln_rows& rows,
                            int head_dim, const void* map)
      : PagedKv<Config>(args, work, rows, head_dim),
        work_(work),
        map_(map),
        route_(args, work),
        key_(Steps<Config>(work.keys).first) {
    if constexpr (kIsListed<Config>) key_ = route_(route_.counted = key_);
    has_boxes_ = args.box_rows && (!this->has_pages() || u32(key_) % args.box_rows == 0);
    is_read_once_ = work.rows.size() == i64(work.sequence.queries.size()) * args.group;
    look_up_page();
  }

  HIPKILN_INLINE void next(Tile& tile, Mbarrier& landed) {
    if (goes_by_boxes()) {
      copy_boxes(tile, landed);
    } else {
      copy_chunks(tile, landed);
    }
    key_ += Steps<Config>::kStride;
    if constexpr (kIsListed<Config>) key_ = route_(route_.counted += Config::kTileKv);
    if (Config::kWalksBack) key_ = most(key_, work_.keys.begin);
    look_up_page();
  }

 private:
  HIPKILN_INLINE bool goes_by_boxes() const {
    if constexpr (kIsInvariant<Config>) {
      if (key_ < this->first_key_) return false;
    }
    return has_boxes_ && key_ + Tile::kRows - 1 <= this->last_key_;
  }

  HIPKILN_INLINE void look_up_page() {
    page_ = this->locate(key_, goes_by_boxes() ? box_row() : RowChunks::row(RowChunks::place()));
  }

  // A wave starts its copies one at a time, so the boxes go to the four waves in turn.
  HIPKILN_INLINE static u32 box() { return lane_index() * 4 + wave_index() % 4; }
  HIPKILN_INLINE static u32 box_panel() { return box() % Tile::kPanels; }
  HIPKILN_INLINE int box_row() const { return box() / Tile::kPanels * this->args_.box_rows; }

  HIPKILN_INLINE int box_token() const {
    const u32 key = key_ + box_row();
    return work_.sequence.keys.begin + key - this->page_number(key) * this->args_.page_size;
  }

  HIPKILN_INLINE int box_page() const {
    return this->has_pages() || !this->rows_.batch_stride ? page_ : work_.sequence.index;
  }

  HIPKILN_INLINE void copy_boxes(Tile& tile, Mbarrier& landed) const {
    const bool has_box = box_row() < Tile::kRows;
    landed.arrive_expecting(has_box ? this->args_.box_rows * Tile::kRowBytes : 0);
    if (has_box) {
      const auto copy = [&](auto... policy) {
        copy_box(tile.panel[box_panel()] + box_row() * Tile::kRowBytes, map_, landed,
                 box_panel() * Tile::kPanelColumns, box_token(), work_.kv_head, box_page(),
                 policy...);
      };
      is_read_once_ ? copy(read_once()) : copy();
    }
    __syncwarp();
  }

  // The lanes that take a row together each find one of their rows, and tell the others.
  HIPKILN_INLINE void copy_chunks(Tile& tile, Mbarrier& landed) const {
    const u8* const own = this->row(key_, RowChunks::row(RowChunks::place()), page_);
    HIPKILN_UNROLL
    for (int i = 0; i < Tile::kRows / RowChunks::kAtOnce; ++i) {
      const u8* const row = (const u8*)__shfl_sync(kAllLanes, u64(own), i, RowChunks::kLanes);
      RowChunks::copy(tile, i, row, this->row_bytes_ / Tile::Element::kBytes);
    }
    landed.arrive_after_copies();
  }

  struct Route : Listed<Config> {
    using Listed<Config>::Listed;
    int counted;
  };
  struct NoRoute {
    HIPKILN_INLINE NoRoute(const Args&, const Work&) {}
  };

  const Work& work_;
  const void* map_;
  Either<kIsListed<Config>, Route, NoRoute> route_;
  int key_, page_;
  bool has_boxes_, is_read_once_;
};

// The whole warpgroup loads, for any call. A tile of V may be wider than V.
template <class Config, int ValueColumns = Config::kHeadDimV>
class PagedLoader {
 public:
  static constexpr int kThreads = kWarpgroupThreads;
  static constexpr Proxy kWrites = Proxy::kEither, kQueryWrites = Proxy::kGeneric;

  HIPKILN_INLINE PagedLoader(const MappedArgs& maps, const Work& work)
      : args_(maps.args),
        work_(work),
        keys_(args_, work, args_.k, args_.head_dim, maps.k_map),
        values_(args_, work, args_.v, args_.head_dim_v, maps.v_map) {}

  // Rows past the end are zeros.
  template <class Tile>
  HIPKILN_INLINE void queries(Tile& tile, Mbarrier& landed) const {
    _Pragma("unroll 1")  // The producer has few registers.
    for (int i = 0; i < Tile::kRows / RowChunks::kAtOnce; ++i) {
      const u8* source = args_.q.data;
      const bool exists = RowChunks::row(i) < work_.rows.size();
      if (exists) source = work_.sequence.row(args_.q, work_.query(RowChunks::row(i)));
      RowChunks::copy(tile, i, source, exists ? args_.head_dim : 0);
    }
    landed.arrive_after_copies();
  }

  template <class Tile>
  HIPKILN_INLINE void next_keys(Tile& tile, Mbarrier& landed) {
    keys_.next(tile, landed);
  }

  template <class Tile>
  HIPKILN_INLINE void next_values(Tile& tile, Mbarrier& landed) {
    values_.next(tile, landed);
  }

 private:
  const Args& args_;
  const Work& work_;
  PagedTiles<Config, Config::kHeadDim> keys_;
  PagedTiles<Config, ValueColumns> values_;
};

}  // namespace hipkiln::attention
