// A prefill order for devices whose CUs lie on several dies (XCDs), each with its own L2 cache.
#pragma once

#include "hipkiln/attention/order.h"

namespace hipkiln::attention {

// As QueryTiles, but the heads that share K and V go to one die. This assumes that workgroups go
// to the dies in turn; if they do not, only speed is lost.
//
// A mask makes tiles unequal. Sections are then wide enough to last a persistent grid two rounds.
// One goes from its shortest tiles to its longest and the next the other way, and the last ends on
// its shortest. So length changes smoothly all along the order, which lets `for_each_work` even
// it out. The dispatcher sizes the sections, in attention/sections.c.
template <class Config, u32 Xcds>
struct XcdTiles {
  static constexpr bool kSplitsKeys = false, kSharesKeys = false;
  static_assert((Xcds & (Xcds - 1)) == 0);

  HIPKILN_INLINE static Work work(const Args& args, u32 index) {
    const auto [section, first_head, heads, rank, turn] = SectionPlace(args, index);
    const u32 die = turn % Xcds;
    const u32 head = die * (heads / Xcds) + least(die, heads % Xcds) + turn / Xcds;

    const bool upwards = (args.sections.last - section) % 2;
    return QueryTiles<Config>::at(args, first_head + head, upwards ? rank : args.tiles - 1 - rank);
  }

  HIPKILN_INLINE static Assignment assignment(const Args& args) {
    const u32 pairs = args.pairing_workgroups, place = workgroup_index();
    load_together(pairs, args.workgroups, args.work_items);
    if (place < pairs) return {0, 2 * pairs, pairs, place, Xcds};
    const u32 others = args.workgroups - pairs;
    return {2 * pairs, args.work_items, others, place - pairs, others % Xcds ? 1 : Xcds};
  }
};

}  // namespace hipkiln::attention
