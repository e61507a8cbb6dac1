// Tile orders: which Work each workgroup of a launch gets. A pipeline visits its own through
// `for_each_work` or `for_own_work`. There are two kinds of order:
//
// - One that numbers its tiles has `work(args, index)`, and `assignment(args)` for a persistent
//   grid. These are here and in xcd_order.h.
// - One with kSharesKeys divides the work by the lengths on the device, and has
//   `walk(args, visit)`. These are in shares.h and invariant_order.h.
//
// With kSplitsKeys, a Work may have only a part of its tile's keys, and a merge kernel follows.
#pragma once

#include "hipkiln/attention/work.h"

namespace hipkiln::attention {

// In a persistent grid: a run of an order's tiles, how many workgroups share it, and this one's
// place among them. Going backwards, places stay in order within each set of `dies`.
struct Assignment {
  u32 first, end, workgroups, place, dies = 1;
};

// Loads, with one wait, all the argument's fields that it takes to find a tile of prefill.
HIPKILN_INLINE void load_order_together(const Args& args) {
  const hipkiln_sections& all = args.sections;
  const auto with_divisors = [&](auto... by) {
    load_together(by.multiplier..., by.shift..., all.last, all.heads, all.last_heads, args.tiles,
                  args.heads, args.seqlen_q, args.seqlen_k, args.window_left, args.window_right,
                  args.min_seqlen_q, args.max_seqlen_q, args.cu_seqlens_q.data,
                  args.cu_seqlens_k.data, args.seqlens_k.data);
  };
  with_divisors(all.by_tiles, all.by_heads, all.by_last_heads, args.by_heads, args.by_group);
}

// Where a tile of prefill lies in its order. Heads are taken a section at a time, so that the K and
// V in use fit the L2 cache. The section's heads take turns, with one tile of each rank.
struct SectionPlace {
  u32 section, first_head, heads, rank, turn;

  HIPKILN_INLINE SectionPlace(const Args& args, u32 index) {
    const hipkiln_sections all = args.sections;
    load_order_together(args);
    section = least(index / all.by_tiles, all.last);
    first_head = section * all.heads;
    const u32 in_section = index - first_head * args.tiles;
    heads = section == all.last ? all.last_heads : all.heads;
    rank = section == all.last ? in_section / all.by_last_heads : in_section / all.by_heads;
    turn = in_section - rank * heads;
  }
};

// Prefill: a tile holds consecutive queries of one head. Within a section the last tiles go first:
// under a causal mask they are the longest.
template <class Config>
struct QueryTiles {
  static constexpr bool kSplitsKeys = false, kSharesKeys = false;

  HIPKILN_INLINE static Work work(const Args& args, u32 index) {
    const SectionPlace place(args, index);
    return at(args, place.first_head + place.turn, args.tiles - 1 - place.rank);
  }

  HIPKILN_INLINE static Assignment assignment(const Args& args) {
    return {0, args.work_items, args.workgroups, workgroup_index()};
  }

  // Heads count on through the batch, unless it is packed; then tiles do.
  HIPKILN_INLINE static Work at(const Args& args, u32 batch_head, int tile) {
    int sequence = batch_head / args.by_heads;
    const int head = batch_head - sequence * args.heads;
    if (args.cu_seqlens_q.data) {
      const PackedTiles<Config::kTileQ> tiles = {args.cu_seqlens_q};
      sequence = tiles.owner_of(tile, args.batch);
      tile -= tiles.first_of(sequence);
    }
    Work work = Work::tile(args, Sequence::at(args, sequence), {head, head + 1},
                           tile * Config::kTileQ, Config::kTileQ);
    if (tile < 0) work.rows = {};
    return work;
  }
};

// One of `args.splits` shares of a Work's keys, in whole tiles. The cuts follow the lengths on the
// device, so some shares may be empty.
template <class Config>
HIPKILN_INLINE Work split_of(const Args& args, Work work, u32 split) {
  const u32 tiles = work.keys.tiles(Config::kTileKv), splits = args.splits;
  const auto start = [&, first = work.keys.begin](u32 s) {
    return first + int(s * (tiles / splits) + least(s, tiles % splits)) * Config::kTileKv;
  };
  work.keys = {start(split), least(start(split + 1), work.keys.end)};
  work.split = split;
  return work;
}

// Prefill that can also fill a device with only a few tiles.
template <class Config, class Order>
struct SplitTiles : Order {
  static constexpr bool kSplitsKeys = true;

  HIPKILN_INLINE static Work work(const Args& args, u32 index) {
    const Work work = Order::work(args, args.splits == 1 ? index : index / args.splits);
    return args.splits == 1 ? work : split_of<Config>(args, work, index % args.splits);
  }
};

// For a persistent grid: visits this workgroup's share of an order. Tiles are assigned a round at a
// time, every other round backwards, so that whoever got a round's longest gets the next's
// shortest.
template <class Order, class Visit>
HIPKILN_INLINE void for_each_work(const Args& args, Visit visit) {
  if constexpr (Order::kSharesKeys) {
    Order::walk(args, visit);
  } else {
    const auto own = [&] { return Order::assignment(args); };  // Reloaded if registers are short.
    u32 place = own().place;
    for (u32 first = own().first; first + place < own().end; first += own().workgroups) {
      const Work work = Order::work(reread(args), first + place);
      if (work.rows.size() > 0) visit(work);
      place = (own().workgroups - 1 - place) ^ (own().dies - 1);
    }
  }
}

// For any other grid: visits this workgroup's one tile, unless the order gives it a share. It
// passes the argument on, so that a loop does not keep its fields in registers.
template <class Order, class Visit>
HIPKILN_INLINE void for_own_work(const Args& args, Visit visit) {
  if constexpr (Order::kSharesKeys) {
    Order::walk(args, [&](const Work& work) HIPKILN_INLINE_LAMBDA { visit(reread(args), work); });
  } else {
    const Work work = Order::work(args, workgroup_index());
    if (work.rows.size() > 0) visit(args, work);
  }
}

}  // namespace hipkiln::attention
