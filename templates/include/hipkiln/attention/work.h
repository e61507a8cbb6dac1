// What one workgroup computes: a tile of one sequence's queries, against a range of its keys.
#pragma once

#include "hipkiln/attention/config.h"
#include "hipkiln/attention/lookups.h"

namespace hipkiln::attention {

struct Span {
  int begin, end;
  HIPKILN_INLINE int size() const { return end - begin; }

  // How many tiles of that size it takes. An empty span takes none.
  HIPKILN_INLINE u32 tiles(u32 tile_size) const {
    return ceil_div<u32>(most(size(), 0), tile_size);
  }
};

struct Query {
  int position, head;
};

// Where a sequence's queries and keys lie along their tensors' token axis. A packed tensor has a
// batch stride of 0, so the same addressing serves every layout.
struct Sequence {
  int index;
  Span queries, keys;

  HIPKILN_INLINE static Sequence at(const auto& args, int index) {
    const auto tokens = [index](const hipkiln_list& cu_seqlens, int length) {
      if (!cu_seqlens.data) return Span{0, length};
      return Span{lookup<int>(cu_seqlens, index), lookup<int>(cu_seqlens, index + 1)};
    };
    Span keys = tokens(args.cu_seqlens_k, args.seqlen_k);
    if (args.seqlens_k.data) {
      keys.end = least(keys.end, keys.begin + lookup<int>(args.seqlens_k, index));
    }
    return {index, tokens(args.cu_seqlens_q, args.seqlen_q), keys};
  }

  // A query's row of Q, of the output or of the LSE.
  HIPKILN_INLINE u8* row(const hipkiln_rows& rows, Query query) const {
    return row_of(rows, index, queries.begin + query.position, query.head);
  }

  // A call may take several launches, each for the sequences with some numbers of queries.
  HIPKILN_INLINE bool belongs_to_launch(const Args& args) const {
    return args.min_seqlen_q <= queries.size() && queries.size() <= args.max_seqlen_q;
  }

  // The key that a query lines up with: the last query with the last key.
  HIPKILN_INLINE int diagonal(int position) const {
    return position + keys.size() - queries.size();
  }

  // Both ends only grow with the position. An empty span may have end < begin.
  HIPKILN_INLINE Span visible_keys(const auto& args, int position) const {
    return {most(diagonal(position) - args.window_left, 0),
            least(diagonal(position) + args.window_right + 1, keys.size())};
  }
};

// Packed sequences number their tiles together. Allowing each one tile for its ragged end gives a
// numbering that needs no prefix sum, and a grid that the host can size without the lengths.
template <int Rows>
struct PackedTiles {
  const hipkiln_list& cu_seqlens;

  HIPKILN_INLINE int first_of(int sequence) const {
    return lookup<u32>(cu_seqlens, sequence) / Rows + sequence;
  }

  HIPKILN_INLINE int owner_of(int tile, int batch) const {
    int low = 0, high = batch;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (first_of(middle) <= tile ? low : high) = middle;
    }
    return low;
  }
};

struct Work {
  Sequence sequence;
  int kv_head;
  Span heads;  // The sequence's rows run through these heads for each position in turn.
  Span rows;   // Empty if the workgroup has nothing to do.
  Span keys;   // What some row may see, within this split. No other key is ever read.
  int split;   // Which part of the tile's keys those are, or kWhole.
  hipkiln_divisor by_group;  // A tile has one head, or all those of its KV head.

  static constexpr int kWhole = -1;

  // In the invariant order, `keys` starts where a step does, which may be before this key.
  HIPKILN_INLINE int first_visible_key(const Args& args) const {
    return sequence.visible_keys(args, query(0).position).begin;
  }

  // The tile's rows past the end stand in for the last one, and are never stored.
  HIPKILN_INLINE Query query(int row_in_tile) const {
    const u32 row = least(rows.begin + row_in_tile, rows.end - 1);
    const u32 position = heads.size() == 1 ? row : row / by_group;
    return {int(position), int(heads.begin + row - position * heads.size())};
  }

  HIPKILN_INLINE static Work tile(const Args& args, Sequence sequence, Span heads, int first_row,
                                  int tile_rows) {
    const int all_rows =
        sequence.belongs_to_launch(args) ? sequence.queries.size() * heads.size() : 0;
    Work work = {sequence, int(heads.begin / args.by_group), heads,
                 {first_row, least(first_row + tile_rows, all_rows)}, {}, kWhole, args.by_group};
    work.keys = {sequence.visible_keys(args, work.query(0).position).begin,
                 sequence.visible_keys(args, work.query(tile_rows - 1).position).end};
    return work;
  }
};

}  // namespace hipkiln::attention
