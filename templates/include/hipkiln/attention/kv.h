// KV addressing: where a sequence's K or V rows lie. These are the Sources of tile/prefetch.h.
//
// Neither reads a key outside Work::keys, because unused cache may hold NaN, and 0 * NaN is NaN.
// Nor do they read past a row that is shorter than the instance's head dim.
#pragma once

#include "hipkiln/attention/extras.h"
#include "hipkiln/tile/rows.h"

namespace hipkiln::attention {

// Rows at a fixed distance: dense or packed. Each tile is one Buffer, so a lane's offsets never
// change, and whatever lies outside comes back as zeros at no cost.
template <class Config>
class DenseKv {
 public:
  using Element = typename Config::Cache;
  struct Location {};
  struct Row {
    Buffer tile;
    u32 offset;
  };
  static_assert(!Config::kNarrowLoads && !kIsInvariant<Config>);

  HIPKILN_INLINE DenseKv(const Args&, const Work& work, const hipkiln_rows& rows, int head_dim)
      : DenseKv(row_of(rows, work.sequence.index, work.sequence.keys.begin, work.kv_head),
                rows.token_stride, head_dim, work.keys.end - 1) {}

  HIPKILN_INLINE DenseKv(const u8* first_row, u32 stride, int head_dim, int last_key)
      : first_row_(first_row),
        stride_(stride),
        row_bytes_(head_dim * Element::kBytes),
        last_key_(last_key) {}

  HIPKILN_INLINE Location locate(int, int = 0) const { return {}; }

  // A tile wholly past the end has the last key alone, so that no Buffer is empty.
  HIPKILN_INLINE Row row(int first_key, u32 row_in_tile, Location) const {
    const u32 first = least(first_key, last_key_);
    const u32 bytes = least<u32>(last_key_ - first, Config::kTileKv - 1) * stride_ + row_bytes_;
    return {{first_row_ + u64(first) * stride_, bytes}, row_in_tile * stride_};
  }

  HIPKILN_INLINE Chunk load(Row row, u32 offset) const {
    if constexpr (arch::kHasBufferLoads) return load_buffer<Chunk>(row.tile, in_tile(row, offset));
    return load_global<Chunk>(clamped(row, offset));
  }

  template <class Lds>
  HIPKILN_INLINE void copy(Row row, u32 offset, Lds* lds) const {
    if constexpr (requires { copy_to_lds(row.tile, offset, lds); }) {
      copy_to_lds(row.tile, in_tile(row, offset), lds);
    } else {
      copy_to_lds(clamped(row, offset), lds);
    }
  }

 private:
  HIPKILN_INLINE u32 in_tile(Row row, u32 offset) const {
    constexpr u32 kPastAnyTile = 1u << 30;
    return offset < row_bytes_ ? row.offset + offset : kPastAnyTile;
  }

  // Where the hardware takes no Buffer, whatever lies outside repeats the tile's last chunk.
  HIPKILN_INLINE const u8* clamped(Row row, u32 offset) const {
    return (const u8*)row.tile.base + least(in_tile(row, offset), row.tile.bytes - kChunkBytes);
  }

  const u8* first_row_;
  u32 stride_, row_bytes_;
  int last_key_;
};

// Rows found one by one, with 64-bit addresses: pages of any size, or without a block table, any
// strides at all. Keys past either end repeat the nearest one, and are masked.
template <class Config>
class PagedKv {
 public:
  using Element = typename Config::Cache;
  using Location = int;  // The page.
  using Row = const u8*;

  HIPKILN_INLINE PagedKv(const Args& args, const Work& work, const hipkiln_rows& rows, int head_dim)
      : args_(args),
        rows_(rows),
        first_row_(row_of(rows, has_pages() ? 0 : work.sequence.index, work.sequence.keys.begin,
                          work.kv_head)),
        pages_(args.block_table.data + work.sequence.index * args.block_table.stride),
        row_bytes_(head_dim * Element::kBytes),
        last_key_(work.keys.end - 1) {
    if constexpr (kIsInvariant<Config>) first_key_ = work.first_visible_key(args);
    if constexpr (kHasMask<Config>) {  // See gather.h.
      if (&rows == &args.v) pages_ += load_constant<i64>(&extras_of(args).value_table_offset);
    }
  }

  HIPKILN_INLINE Location locate(int first_key, int row_in_tile = 0) const {
    return page_at(table_offset(first_key + row_in_tile));
  }

  HIPKILN_INLINE Row row(int first_key, int row_in_tile, Location page) const {
    if constexpr (kIsInvariant<Config>) row_in_tile = most(row_in_tile, first_key_ - first_key);
    const u32 key = least(first_key + row_in_tile, last_key_);
    const u32 slot = key - page_number(key) * args_.page_size;
    // In halves, it takes five instructions. From whole strides, compilers make twice as many.
    const u64 page_stride = rows_.batch_stride, slot_stride = rows_.token_stride;
    const u8* const low =
        first_row_ + u64(u32(page)) * u32(page_stride) + u64(slot) * u32(slot_stride);
    return low + (u64(u32(page) * u32(page_stride >> 32) + slot * u32(slot_stride >> 32)) << 32);
  }

  HIPKILN_INLINE Chunk load(Row row, int offset) const {
#if HIPKILN_FAMILY_CDNA
    if constexpr (requires { Config::kStreamsKv; }) {
      return load_streamed<Chunk>(row + u32(least(offset, row_bytes_ - kChunkBytes)));
    }
#endif
    return load_from_row<Element, Config::kNarrowLoads>(row, offset, row_bytes_);
  }

  template <class Lds>
  HIPKILN_INLINE void copy(Row row, int offset, Lds* lds) const {
    copy_to_lds(row + u32(least(offset, row_bytes_ - kChunkBytes)), lds);
  }

 protected:
  static constexpr u32 kTableBytes = HIPKILN_MAX_PAGES * sizeof(int);

  HIPKILN_INLINE bool has_pages() const { return args_.block_table.data; }

  HIPKILN_INLINE u32 page_number(u32 key) const { return key / args_.by_page_size; }

  // Without pages this lies past the Buffer's end, and gets page 0. A branch around the load would
  // make compilers wait for other loads too early.
  HIPKILN_INLINE u32 table_start() const { return has_pages() ? 0 : kTableBytes; }

  HIPKILN_INLINE u32 table_offset(int key) const {
    if constexpr (kIsInvariant<Config>) key = most(key, first_key_);
    const u32 offset = page_number(least(key, last_key_)) * sizeof(int);
    return offset + table_start();
  }

  HIPKILN_INLINE int page_at(u32 offset) const {
    return load_buffer<int>({pages_, kTableBytes}, offset);
  }

  const Args& args_;
  const hipkiln_rows& rows_;
  const u8 *first_row_, *pages_;
  int row_bytes_, last_key_;
  struct Unused {};
  [[no_unique_address]] Either<kIsInvariant<Config>, int, Unused> first_key_;
};

// The same rows, for loops that have no vector instruction to spare.
//
// If the page size is a power of two, a key's page and slot are each the sum of two parts: one from
// the tile, which is scalar, and one from the row in the tile, which a lane works out only once.
// Such a tile is regular. On other pages, or past the last key, a tile goes the long way.
template <class Config>
class RegularPagedKv : PagedKv<Config> {
  using Base = PagedKv<Config>;
  static constexpr u32 kTile = Config::kTileKv;
  static_assert((kTile & (kTile - 1)) == 0 && !Config::kNarrowLoads && !kIsInvariant<Config>);

 public:
  using typename Base::Element;
  using typename Base::Location;
  struct Row {
    const u8* start;
    u32 offset;  // The same in every tile, so a lane adds its chunks' offsets to it only once.
  };

  HIPKILN_INLINE RegularPagedKv(const Args& args, const Work& work, const hipkiln_rows& rows,
                                int head_dim)
      : Base(args, work, rows, head_dim),
        page_stride_(rows.batch_stride),
        slot_stride_(rows.token_stride & kLargestSlotStride),
        slot_mask_(args.page_size - 1),
        page_shift_(args.by_page_size.shift),
        table_start_(this->table_start()),
        phase_(work.keys.begin % kTile) {
    const u32 page_size = args.page_size;
    const bool parts_add_up = (page_size & slot_mask_) == 0 && (page_size <= kTile || phase_ == 0);
    const bool strides_fit =
        u64(rows.batch_stride) >> 32 == 0 && u64(rows.token_stride) <= kLargestSlotStride;
    // A lane's multiply-add takes only one scalar, so this would be copied for every tile.
    if constexpr (Config::kHasAllRegisters && arch::kWaveSize == 64) {
      this->first_row_ = opaque(this->first_row_);
    }
    regular_end_ = parts_add_up && strides_fit ? work.keys.end - int(kTile) + 1 : 0;
  }

  HIPKILN_INLINE Location locate(int first_key, int row_in_tile) const {
    u32 offset = entry(phase_ + row_in_tile) + table_start_ + entry(first_key - phase_);
    if (__builtin_expect(first_key >= regular_end_, false)) {
      offset = this->table_offset(first_key + opaque(row_in_tile));
    }
    return this->page_at(offset);
  }

  HIPKILN_INLINE Row row(int first_key, int row_in_tile, Location page) const {
    const u32 first_slot = (first_key - phase_) & slot_mask_;
    const u8* const tile = this->first_row_ + u64(first_slot) * slot_stride_;
    const u8* start = tile + u64(u32(page)) * page_stride_;
    if (__builtin_expect(first_key >= regular_end_, false)) {
      const int own = opaque(row_in_tile);  // Or what follows from it would be kept in registers.
      start = Base::row(first_key, own, opaque(page)) - offset_of(own);
    }
    return {start, offset_of(row_in_tile)};
  }

  HIPKILN_INLINE Chunk load(Row row, int offset) const {
    return load_global<Chunk>(address(row, offset));
  }

  template <class Lds>
  HIPKILN_INLINE void copy(Row row, int offset, Lds* lds) const {
    copy_to_lds(address(row, offset), lds);
  }

 private:
  static constexpr u32 kLargestSlotStride = (1 << 24) - 1;  // Two tiles of rows then span 32 bits.

  HIPKILN_INLINE const u8* address(Row row, int offset) const {
    return row.start + (row.offset + least(offset, this->row_bytes_ - kChunkBytes));
  }

  HIPKILN_INLINE u32 offset_of(int row) const {
    return ((phase_ + row) & slot_mask_) * slot_stride_;
  }

  HIPKILN_INLINE u32 entry(u32 keys) const { return (keys >> page_shift_) * sizeof(int); }

  // Copies of the arguments, which the even order would otherwise load again after each barrier.
  u32 page_stride_, slot_stride_, slot_mask_, page_shift_, table_start_;
  u32 phase_;  // How far each tile starts past a multiple of the tile's size.
  int regular_end_;
};

}  // namespace hipkiln::attention
