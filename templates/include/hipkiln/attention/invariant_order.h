// The invariant order. stretches.h says why the way it shares out the work cannot change a result.
//
// A tile holds all the heads that share a KV head. An item is a tile with one part of its keys.
// The batch's items lie on a line, and a persistent grid takes them in rounds. A sequence with many
// queries has one part. One with few has a part for each stretch, or if there are not that many
// slots, the first part takes the stretches that are left over:
//
//   stretches:  | 0 | 1 | 2 | 3 | 4 |
//   3 parts:    | 0         | 1 | 2 |
#pragma once

#include "hipkiln/attention/order.h"
#include "hipkiln/attention/stretches.h"
#include "hipkiln/tile/lanes.h"

namespace hipkiln::attention {

// How a sequence's stretches are grouped into parts.
template <class Config>
struct Parts {
  u32 count, end_stretch;

  HIPKILN_INLINE static Parts of(const Args& args, const Sequence& sequence) {
    const u32 first = u32(sequence.visible_keys(args, 0).begin) / Config::kStretchKeys;
    const u32 end = most(sequence.keys.tiles(Config::kStretchKeys), first + 1);
    const bool is_split = sequence.queries.size() <= args.split_queries;
    return {is_split ? least<u32>(end - first, args.splits) : 1, end};
  }

  HIPKILN_INLINE Span keys(u32 part) const {
    const int end = (end_stretch - (count - 1 - part)) * Config::kStretchKeys;
    return {part ? end - Config::kStretchKeys : 0, end};
  }
};

template <class Config>
class InvariantOrder {
 public:
  static constexpr bool kSplitsKeys = true, kSharesKeys = true;
  static_assert(Config::kStretchKeys % Config::kTileKv == 0);

  template <class Visit>
  HIPKILN_INLINE static void walk(const Args& args, Visit visit) {
    InvariantOrder order;
    while (order.stretches_done_ > 0 || order.find_item(reread(args))) {
      visit(order.take_stretch(reread(args)));
    }
  }

 private:
  HIPKILN_INLINE static u32 tiles_of(const Args& args, const Sequence& sequence) {
    const u32 queries = sequence.belongs_to_launch(args) ? sequence.queries.size() : 0;
    return ceil_div<u32>(queries * args.group, Config::kTileQ);
  }

  // Moves on until `item_` lies within `sequence_`, with a sequence to a lane. False at the end.
  HIPKILN_INLINE bool find_item(const Args& args) {
    for (; sequence_ < args.batch; sequence_ += arch::kWaveSize) {
      const int index = sequence_ + opaque(thread_index()) % arch::kWaveSize;
      const Sequence sequence = Sequence::at(args, least(index, args.batch - 1));
      const u32 own = tiles_of(args, sequence) * Parts<Config>::of(args, sequence).count;
      const LaneSums items = sum_over_lanes(index < args.batch ? own * args.kv_heads : 0);
      const u32 total = uniform(items.total);
      if (item_ < total) {
        const int lane = count_lanes(items.before <= item_) - 1;
        sequence_ += lane;
        item_ -= from_lane(items.before, lane);
        return true;
      }
      item_ -= total;
    }
    return false;
  }

  // The last tiles go first: under a causal mask they are the longest.
  HIPKILN_INLINE Work take_stretch(const Args& args) {
    const Sequence sequence = Sequence::at(args, sequence_);
    const auto parts = Parts<Config>::of(args, sequence);
    const u32 tiles = tiles_of(args, sequence), of_head = item_ / args.kv_heads;
    const int head = item_ % args.kv_heads * args.group, part = of_head / tiles;
    Work work = Work::tile(args, sequence, {head, head + args.group},
                           (tiles - 1 - of_head % tiles) * Config::kTileQ, Config::kTileQ);

    const u32 begin = most(work.keys.begin, parts.keys(part).begin);
    const int end = least(work.keys.end, parts.keys(part).end);
    const int start = (begin / Config::kStretchKeys + stretches_done_) * Config::kStretchKeys;
    const Stretch stretch = {short(parts.count > 1 ? part : Work::kWhole), stretches_done_ == 0,
                             end <= start + Config::kStretchKeys};
    work.keys = {most<int>(start, begin - begin % Config::kTileKv),
                 int(begin) < end ? least(end, start + Config::kStretchKeys) : 0};
    work.split = bit_cast<int>(stretch);

    ++stretches_done_;
    if (stretch.is_last) next_round(args);
    return work;
  }

  // Every other round goes backwards, as in for_each_work.
  HIPKILN_INLINE void next_round(const Args& args) {
    place_ = args.workgroups - 1 - place_;
    item_ += 2 * place_ + 1;
    stretches_done_ = 0;
  }

  u32 place_ = workgroup_index();  // In this round.
  int sequence_ = 0;
  u32 item_ = place_;  // From the start of that sequence. It may reach past the end.
  u32 stretches_done_ = 0;
};

}  // namespace hipkiln::attention
