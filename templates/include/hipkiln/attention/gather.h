// The kernel that turns a call with `key_indices` into one that decodes from pages of one key.
//
// Each query becomes a sequence of its own, and a workgroup writes its row of a block table: the
// keys of its list that every other mask shows too, in their order. So sparse attention runs on the
// usual pipelines. If the queries' rows cannot be read as packed, it copies them, there and back.
#pragma once

#include "hipkiln/attention/extras.h"
#include "hipkiln/tile/lanes.h"

namespace hipkiln::attention {

class Gather {
  using GatherArgs = hipkiln_gather_args;
  static constexpr int kThreads = HIPKILN_PRELUDE_THREADS, kWaves = kThreads / arch::kWaveSize;
  static constexpr int kEach = 8;  // The entries that a thread takes at once.
  struct Lds {
    u32 totals[kThreads];
  };
  static_assert(sizeof(Lds) == HIPKILN_PRELUDE_LDS_BYTES);

 public:
  HIPKILN_INLINE static void run(const GatherArgs& args) {
    admit_next_kernel();
    const Gather self(args);
    if (self.exists()) {
      for (const hipkiln_repacking& copy : args.copies) self.repack(copy, args.only_copies);
    }
    if (args.only_copies) return;
    const u32 length = self.exists() ? self.list_keys(allocate_lds<Lds>()) : 0;
    self.describe(length);
  }

 private:
  HIPKILN_INLINE explicit Gather(const GatherArgs& args) : args_(args) {
    int index = token_ / most(args.seqlen_q, 1);
    if (args.cu_seqlens_q.data) {
      int high = args.batch;
      for (index = 0; high - index > 1;) {
        const int middle = (index + high) / 2;
        (lookup<int>(args.cu_seqlens_q, middle) <= token_ ? index : high) = middle;
      }
    }
    sequence_ = Sequence::at(args, index);
    position_ = token_ - (args.cu_seqlens_q.data ? sequence_.queries.begin : index * args.seqlen_q);
  }

  HIPKILN_INLINE bool exists() const { return u32(position_) < u32(sequence_.queries.size()); }

  // The rows have 4 bytes or a multiple of 8.
  HIPKILN_INLINE void repack(const hipkiln_repacking& copy, bool is_back) const {
    if (!copy.to.data) return;
    const u32 unit = least(copy.row_bytes, 8), units = copy.row_bytes / unit;
    for (u32 i = thread_index(); i < args_.heads * units; i += kThreads) {
      const auto at = [&](const hipkiln_rows& rows, bool is_packed) {
        return row_of(rows, is_packed ? 0 : sequence_.index, is_packed ? token_ : position_,
                      i / units) + i % units * unit;
      };
      const u8* const from = at(copy.from, is_back);
      u8* const to = at(copy.to, !is_back);
      unit == 8 ? store_global(to, load_global<u64>(from))
                : store_global(to, load_global<u32>(from));
    }
  }

  // Writes the query's row of the block table, and returns its length.
  HIPKILN_INLINE u32 list_keys(Lds& lds) const {
    const Span visible = spanned_keys(args_, args_.key_spans, sequence_, position_);
    const u8* const list = list_of(args_.key_indices, sequence_, position_);
    const u8* const mask =
        args_.mask.rows.data ? mask_row(args_.mask, sequence_, {position_, 0}) : nullptr;
    u32 length = 0;
    for (int first = 0; first < args_.count; first += kEach * kThreads) {
      int keys[kEach];
      u32 pages[kEach], shown = 0;
      HIPKILN_UNROLL
      for (int i = 0; i < kEach; ++i) {
        const int entry = first + thread_index() * kEach + i;
        const u8* const address =
            list + u32(least(entry, args_.count - 1)) * args_.key_indices.item_stride;
        keys[i] = entry < args_.count ? load_global<int>(address) : -1;
      }
      HIPKILN_UNROLL
      for (int i = 0; i < kEach; ++i) {
        const bool is_seen = visible.begin <= keys[i] && keys[i] < visible.end &&
                             is_open(args_.mask, mask, sequence_, keys[i]);
        keys[i] = is_seen ? keys[i] : -1;
        pages[i] = is_seen ? page_of(keys[i]) : 0;
        shown += is_seen;
      }
      u32 place = length;
      length += sum_over_workgroup(shown, place, lds);
      HIPKILN_UNROLL
      for (int i = 0; i < kEach; ++i) {
        if (keys[i] >= 0) enter(place++, pages[i], keys[i]);
      }
    }
    return length;
  }

  // Returns the total, and adds the sum of the earlier threads to `before`.
  HIPKILN_INLINE static u32 sum_over_workgroup(u32 value, u32& before, Lds& lds) {
    const LaneSums own = sum_over_lanes(value);
    if (lane_index() == 0) store_lds(&lds.totals[wave_index()], own.total);
    __syncthreads();
    u32 total = 0;
    HIPKILN_UNROLL
    for (u32 wave = 0; wave < kWaves; ++wave) {
      if (wave == wave_index()) before += total + own.before;
      total += load_lds<u32>(&lds.totals[wave]);
    }
    __syncthreads();
    return total;
  }

  // Without a block table, each sequence is one page.
  HIPKILN_INLINE u32 page_of(u32 key) const {
    const hipkiln_list& table = args_.block_table;
    if (!table.data) return sequence_.index;
    return load_global<u32>(table.data + sequence_.index * table.stride +
                            key / args_.by_page_size * 4);
  }

  HIPKILN_INLINE void enter(u32 place, u32 page, u32 key) const {
    const u32 slot = sequence_.keys.begin + key - key / args_.by_page_size * args_.page_size;
    const auto row = [&](hipkiln_units of) {
      return of.first + page * of.per_page + slot * of.per_slot;
    };
    u32* const entry = args_.table + u64(token_) * args_.count + place;
    store_global(entry, row(args_.units[0]));
    if (args_.value_table_offset) {
      store_global((u8*)entry + args_.value_table_offset, row(args_.units[1]));
    }
  }

  // Writes the rest of the new call: the query's descales, its length and its place in the batch.
  // A packed row outside every sequence gets a sequence without a query.
  HIPKILN_INLINE void describe(u32 length) const {
    for (u32 i = thread_index(); args_.token_descales && i < 3 * args_.kv_heads; i += kThreads) {
      const u32 which = i / args_.kv_heads, head = i % args_.kv_heads;
      float descale = 1;
      HIPKILN_UNROLL
      for (u32 n = 0; n < 3; ++n) {
        if (n == which) descale = lookup_or(1, args_.descales[n], sequence_.index, head);
      }
      store_global(args_.token_descales + u64(token_) * 3 * args_.kv_heads + i, descale);
    }
    if (thread_index() > 0) return;
    const hipkiln_list& starts = args_.cu_seqlens_q;
    const int begin = starts.data ? lookup<int>(starts, 0) : 0;
    const int end = starts.data ? lookup<int>(starts, args_.batch) : args_.tokens;
    store_global(args_.lengths + token_, length);
    store_global(args_.starts + token_ + 1, least(most(token_ + 1, begin), end));
    if (token_ > 0) return;
    store_global(args_.starts, begin);
    hipkiln_attention_extras extras = {};
    extras.value_table_offset = args_.value_table_offset;
    store_struct(args_.extras, extras);
  }

  const GatherArgs& args_;
  int token_ = workgroup_index(), position_;
  Sequence sequence_;
};

}  // namespace hipkiln::attention
